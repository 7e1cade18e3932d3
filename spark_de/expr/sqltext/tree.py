"""What the parser finds in a statement: its relations, the names that refer to them, and the scopes between.

Nodes hold places in the text. SQL for Spark is cut from that text, as printing a tree could change its meaning.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Span(NamedTuple):
    """Characters of the text, half-open."""

    start: int
    stop: int

    def holds(self, other: Span) -> bool:
        return self.start <= other.start and other.stop <= self.stop

    def of(self, text: str) -> str:
        return text[self.start : self.stop]


@dataclass(eq=False)
class Scope:
    """The relations whose columns an expression sees, before it looks at those of `outer`."""

    outer: Scope | None = None
    relations: list[Relation] = field(default_factory=list)
    where: Span | None = None
    #: In lower case, where USING has made one column of two, whose types may differ.
    merged: set[str] = field(default_factory=set)
    #: The named items of a select list. None if the names of the result are not known.
    outputs: list[str | Star] | None = None

    def chain(self) -> Iterator[Scope]:
        """From the inside out."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.outer

    def so_far(self) -> Scope:
        """What a join condition or a lateral subquery sees."""
        return Scope(self.outer, list(self.relations), merged=set(self.merged))


class AsOf(NamedTuple):
    is_time: bool
    value: Span


@dataclass(eq=False)
class Relation:
    """An item of a FROM clause. A `table` is a name that no WITH defines, and a `query` may be one that does."""

    kind: Literal["table", "function", "query", "other"]
    scope: Scope
    #: With its version or its arguments, and without its sample and its alias.
    span: Span = field(default=Span(0, 0))
    parts: tuple[str, ...] = ()
    alias: str | None = None
    #: Where an alias could be written. None where the grammar takes none.
    alias_at: int | None = None
    #: The names in `alias(a, b)`.
    renamed: list[str] | None = None
    body: Scope | None = None
    arguments: list[Span] = field(default_factory=list)
    as_of: AsOf | None = None
    has_options: bool = False
    #: Whether filtering it by the WHERE of its scope, before its joins, leaves the same result.
    takes_filter: bool = True
    #: The construct that uses all its columns with no `*` written, such as NATURAL.
    used_whole_by: str | None = None

    @property
    def qualifier(self) -> str | None:
        """The one word that may stand before its columns."""
        return self.alias or (self.parts[-1] if self.parts else None)

    def is_called(self, name: str) -> bool:
        return self.qualifier is not None and self.qualifier.lower() == name.lower()


@dataclass(eq=False)
class Name:
    """A dotted name of a column or a function. `spans` has the place of each part."""

    parts: tuple[str, ...]
    spans: tuple[Span, ...]
    scope: Scope


@dataclass(eq=False)
class Star(Name):
    """`parts` are what stands before it. More exceptions can be written at `except_at`."""

    except_at: int = 0
    has_except: bool = False


class Action(NamedTuple):
    """A WHEN clause, or all of an UPDATE or a DELETE. `values` is None for `*`, and `columns` where none is listed."""

    when: Literal["matched", "not matched", "not matched by source"]
    kind: Literal["update", "delete", "insert"]
    condition: Span | None
    columns: list[Span] | None = None
    values: list[Span] | None = None


@dataclass
class Edit:
    """An UPDATE, a DELETE or a MERGE."""

    target: Relation
    actions: list[Action] = field(default_factory=list)
    source: Relation | None = None
    source_span: Span | None = None
    on: Span | None = None
    #: The WITH clause in front.
    prelude: Span | None = None


@dataclass
class Tree:
    text: str
    relations: list[Relation] = field(default_factory=list)
    columns: list[Name] = field(default_factory=list)
    stars: list[Star] = field(default_factory=list)
    calls: list[Name] = field(default_factory=list)
    #: Those in expressions, without their parentheses, each with the scope that it stands in.
    subqueries: list[tuple[Span, Scope]] = field(default_factory=list)
    #: The tables and lasting views that the statement makes or changes.
    written: list[tuple[str, ...]] = field(default_factory=list)
    #: The view that it defines, alters or caches.
    view: tuple[str, ...] | None = None
    #: The outermost scope, if the statement is a query.
    result: Scope | None = None
    edit: Edit | None = None
