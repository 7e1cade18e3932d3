"""Which relation a column's name refers to, by Spark's rules.

A DataFrame in a query answers to one word, so `db.t.id` cannot reach it. Such a table gets an alias that nothing
else has, and so does every name that refers to it. Shortening the name to `t.id` could reach another table.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr.sqltext.tree import Name, Relation, Scope, Span, Star, Tree
from spark_de.format.types import SYSTEM_FIELDS

Columns = frozenset[str] | None

_SYSTEM = {field.name.lower() for field in SYSTEM_FIELDS}


class Match(NamedTuple):
    """The first `length` parts of the name are the relation's qualifier."""

    relation: Relation
    length: int


class Resolver:
    """All names are in lower case. `spellings` and `lookup` are asked about tables and functions, and only in need."""

    def __init__(
        self,
        tree: Tree,
        spellings: Callable[[Relation], Iterable[tuple[str, ...]]],
        lookup: Callable[[Relation], Columns],
    ) -> None:
        self._tree = tree
        self._spellings = spellings
        self._lookup = lookup
        self._columns: dict[Relation, Columns] = {}

    def columns(self, relation: Relation) -> Columns:
        """None if they are not known."""
        if relation not in self._columns:
            if relation.renamed is not None:
                self._columns[relation] = frozenset(map(str.lower, relation.renamed))
            elif relation.body is not None:
                self._columns[relation] = self._result(relation.body)
            else:
                self._columns[relation] = self._lookup(relation)
        return self._columns[relation]

    def _result(self, query: Scope) -> Columns:
        outputs = [Star((), (), query)] if query.outputs is None else query.outputs
        names = {each.lower() for each in outputs if isinstance(each, str)}
        for star in (each for each in outputs if isinstance(each, Star)):
            relations = [each for each in query.relations if not star.parts or each.is_called(star.parts[-1])]
            found = [self.columns(each) for each in relations]
            if star.has_except or not found or None in found:
                return None
            names.update(*filter(None, found))
        return frozenset(names)

    def qualified(self, relations: Iterable[Relation], least: int = 1) -> Iterator[tuple[Name, Match]]:
        """The names that refer to one of these tables by its name, and may do so in `least` parts or more."""
        wanted = {each for each in relations if each.alias is None and each.kind == "table"}
        words = {each.parts[-1].lower() for each in wanted}
        for name in (*self._tree.columns, *self._tree.stars):
            if words & set(_qualifiers(name)[least - 1 : 3]) and (match := self._resolve(name, wanted)):
                yield name, match

    def needing_alias(self, relations: Iterable[Relation]) -> set[Relation]:
        """Those tables that some name refers to with their database."""
        return {match.relation for _, match in self.qualified(relations, 2) if match.length > 1}

    def _resolve(self, name: Name, wanted: set[Relation]) -> Match | None:
        """None unless it is one of `wanted`. Inner scopes come first, and in each the longest qualifier."""
        parts = tuple(map(str.lower, name.parts))
        is_certain = True
        for scope in name.scope.chain():
            # ORDER BY and a lateral alias see the select list first.
            is_certain &= parts[0] not in (
                each.lower() for each in scope.outputs or () if isinstance(each, str)
            )
            for length in range(min(3, len(_qualifiers(name))), -1, -1):
                called = [each for each in scope.relations if self._answers_to(each, parts[:length])]
                having = called
                if length < len(parts):
                    having = [each for each in called if self._has(each, parts[length], wanted)]
                    is_certain &= all(self.columns(each) is not None for each in called)
                if not having:
                    continue
                if length == 0 or not wanted.intersection(having):
                    return None
                # USING and NATURAL hide a column, which Spark then takes only if the name can mean nothing else.
                if scope.merged or any(each.used_whole_by for each in having):
                    is_struct = any(parts[0] in (self.columns(each) or ()) for each in scope.relations)
                    is_certain &= len(having) == 1 and not is_struct
                return Match(_sole(name, having, is_certain=is_certain), length)
        return None

    def _has(self, relation: Relation, column: str, ours: set[Relation]) -> bool:
        return column in (self.columns(relation) or ()) or (relation in ours and column in _SYSTEM)

    def _answers_to(self, relation: Relation, qualifier: tuple[str, ...]) -> bool:
        if len(qualifier) < 2:
            return not qualifier or relation.is_called(qualifier[0])
        is_named = relation.alias is None and relation.kind == "table" and relation.is_called(qualifier[-1])
        return is_named and qualifier in self._spellings(relation)


def _qualifiers(name: Name) -> list[str]:
    """The parts that could be a table's name."""
    return [each.lower() for each in (name.parts if isinstance(name, Star) else name.parts[:-1])]


def _sole(name: Name, relations: list[Relation], *, is_certain: bool) -> Relation:
    shown = ".".join(name.parts)
    if len(relations) > 1 and is_certain and not isinstance(name, Star):
        raise InvalidInput(
            f"[AMBIGUOUS_REFERENCE] {shown} is a column of several tables. Give each an alias."
        )
    if len(relations) > 1 or not is_certain:
        raise Unsupported(
            f"spark-de cannot tell for certain which table {shown} refers to. Give the table an alias, and use that."
        )
    return relations[0]


def requalified(
    names: Iterable[tuple[Name, Match]], aliases: Mapping[Relation, str]
) -> Iterator[tuple[Span, str]]:
    for name, (relation, length) in names:
        yield Span(name.spans[0].start, name.spans[length - 1].stop), aliases[relation]
