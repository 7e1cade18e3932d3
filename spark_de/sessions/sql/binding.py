"""Bind the Paimon tables of a parsed statement to DataFrames that read only what it needs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from spark_de.errors import Error, Unsupported
from spark_de.expr.sqltext.lexer import lex
from spark_de.expr.sqltext.names import spliced
from spark_de.expr.sqltext.tree import Name, Relation, Span, Star, Tree
from spark_de.format.types import quote
from spark_de.sessions.sql.names import FORMAT, PAIMON, Tables
from spark_de.sessions.sql.relations import Readable
from spark_de.sessions.sql.scopes import Columns, Match, Resolver, requalified
from spark_de.spark import versions
from spark_de.spark.errors import on_driver
from spark_de.spark.frames.sealed import FILE_FUNCTIONS, no_file
from spark_de.spark.unextended import unextended

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FILE_COLUMNS = {"__paimon_file_path", "__paimon_row_index", "__paimon_partition", "__paimon_bucket"}
#: In a filter that prunes, it stands for what the table alone cannot tell.
_UNKNOWN = "from_elsewhere()"

Change = tuple[Span, str]


class _System(NamedTuple):
    """The system columns that a table is read with. A DataFrame has no hidden columns, so `*` gets an EXCEPT."""

    in_star: list[str]
    hidden: list[str]


class Binding:
    """`named` are system columns that a statement around this one takes from its `*`.

    `sides` are the target and the source of an edit. They are not read here, but may need an alias.
    """

    def __init__(
        self,
        tables: Tables,
        tree: Tree,
        ours: dict[Relation, Readable],
        named: Sequence[str] = (),
        sides: dict[Relation, Sequence[str]] | None = None,
    ) -> None:
        self.ours = ours
        self._tables = tables
        self._tree = tree
        self._sides = sides or {}
        self._resolver = Resolver(tree, self._spellings, self._lookup)
        self._check_file_names()
        apart = self._resolver.needing_alias([*ours, *self._sides])
        if len({str(each.qualifier).lower() for each in self._sides}) < len(self._sides):
            apart |= {each for each in self._sides if each.alias is None and each.kind == "table"}
        self._aliases = {each: f"{_plain(each.parts[-1])}__{each.span.start}" for each in apart}
        self._matches = dict(self._resolver.qualified(apart))
        self._system = {each: self._system_columns(each, named) for each in ours}

    def alias(self, relation: Relation) -> str | None:
        return self._aliases.get(relation, relation.qualifier)

    def changes(self, name_of: Callable[[Relation], str]) -> list[Change]:
        """What turns the text into SQL for Spark, where each of our tables has the name that `name_of` gives."""
        changes = list(
            requalified(self._matches.items(), {key: quote(each) for key, each in self._aliases.items()})
        )
        for relation in self.ours:
            changes.append((relation.span, name_of(relation)))
            if relation.alias_at is None:
                self._check_unqualified(relation)
            elif relation.alias is None:
                changes.append(
                    (Span(relation.alias_at, relation.alias_at), f" AS {quote(str(self.alias(relation)))} ")
                )
        return [*changes, *self._star_exceptions()]

    def frame(self, relation: Relation, *, whole: bool = False) -> DataFrame:
        readable = self.ours[relation]
        if not readable.columns:
            return readable.read(None, None)
        in_star, hidden = self._system[relation]
        left_out = () if whole else self.left_out(relation)
        columns = [name for name in readable.columns if name not in left_out] + in_star + hidden
        is_plain = (whole or self._reads_all(relation)) and not in_star and not hidden
        return readable.read(None if is_plain else columns, self._filter(relation, columns))

    def left_out(self, relation: Relation) -> set[str]:
        if self._reads_all(relation):
            return set()
        return {name for name in self.ours[relation].columns if name.lower() not in self._spelt}

    # Columns

    @cached_property
    def _spelt(self) -> set[str]:
        """More words than the columns, and never fewer. A session may take "x" for a name."""
        lexemes = lex(self._tree.text)
        names = (each.name or each.text[1:-1].replace('""', '"') for each in lexemes)
        return {name.lower() for name in names}

    @cached_property
    def _has_unspelt_columns(self) -> bool:
        if any(call.parts[-1].lower() == "identifier" for call in self._tree.calls):
            return True
        has_patterns = any(re.search(r"\W", column.parts[-1]) for column in self._tree.columns)
        key = "spark.sql.parser.quotedRegexColumnNames"
        return has_patterns and versions.is_on(self._tables.spark, key)

    def _reads_all(self, relation: Relation) -> bool:
        is_starred = any(self._expands(star, relation) for star in self._tree.stars)
        return is_starred or relation.used_whole_by is not None or self._has_unspelt_columns

    def _expands(self, star: Star, relation: Relation) -> bool:
        if star in self._matches:
            return self._matches[star] == Match(relation, len(star.parts))
        if not star.parts:
            return relation in next((each.relations for each in star.scope.chain() if each.relations), ())
        if len(star.parts) > 1:
            return False
        for scope in star.scope.chain():
            if called := [each for each in scope.relations if each.is_called(star.parts[0])]:
                return relation in called
        return False

    def _system_columns(self, relation: Relation, named: Sequence[str]) -> _System:
        readable = self.ours[relation]
        in_star = [
            each
            for each in readable.system
            if readable.shows_system or (each in named and each.lower() not in self._spelt)
        ]
        hidden = [each for each in readable.system if each not in in_star and self._is_named(relation, each)]
        if hidden and relation.used_whole_by:
            raise Unsupported(
                f"`{hidden[0]}` cannot be named beside {relation.used_whole_by}, which would use it too. "
                "Select it in a subquery, under another name."
            )
        return _System(in_star, hidden)

    def _is_named(self, relation: Relation, system: str) -> bool:
        if system.lower() not in self._spelt:
            return False
        names = (each for each in self._tree.columns if each.parts[-1].lower() == system.lower())
        return any(relation in self._holders(name) for name in names)

    def _holders(self, name: Name) -> list[Relation]:
        """Those of a system column. As in Spark, an ordinary column of that name comes first."""
        if name in self._matches:
            return [self._matches[name].relation]
        column = name.parts[-1].lower()
        for scope in name.scope.chain():
            seen = [
                each for each in scope.relations if len(name.parts) == 1 or each.is_called(name.parts[-2])
            ]
            if any(each.body and column in (self._resolver.columns(each) or ()) for each in seen):
                return []
            if holders := [each for each in seen if each in self.ours or each in self._sides]:
                return holders
        return []

    def _star_exceptions(self) -> Iterator[Change]:
        hiding = {relation: system.hidden for relation, system in self._system.items() if system.hidden}
        for star in self._tree.stars:
            names = ", ".join(
                f"{quote(str(self.alias(relation)))}.{quote(name)}"
                for relation, hidden in hiding.items()
                if self._expands(star, relation)
                for name in hidden
            )
            if names:
                yield (
                    Span(star.except_at, star.except_at),
                    f"{names}, " if star.has_except else f" EXCEPT ({names})",
                )

    # Rows

    def _filter(self, relation: Relation, columns: Sequence[str]) -> str | None:
        """The WHERE of the table's own SELECT, over its columns alone."""
        scope = relation.scope
        if scope.where is None or not relation.takes_filter:
            return None
        own = {name.lower() for name in columns}

        def as_own(name: Name) -> str:
            if name in self._matches:
                holder, length = self._matches[name]
                parts = name.parts[length:] if holder is relation else ()
            elif len(name.parts) == 1:
                parts = () if name.parts[0].lower() in scope.merged else name.parts
            elif relation.is_called(name.parts[0]) and name.parts[1].lower() in own:
                parts = name.parts[1:] if relation not in self._aliases else ()
            else:  # a member of a struct, unless it is another table's column
                parts = name.parts if scope.relations == [relation] else ()
            return ".".join(map(quote, parts)) if parts and parts[0].lower() in own else _UNKNOWN

        changes = [(span, _UNKNOWN) for span, outer in self._tree.subqueries if outer is scope]
        changes += [
            (Span(name.spans[0].start, name.spans[-1].stop), as_own(name))
            for name in self._tree.columns
            if name.scope is scope and scope.where.holds(name.spans[0])
        ]
        return spliced(self._tree.text, changes, scope.where)

    # Refusals

    def _check_file_names(self) -> None:
        stored = {name.lower() for each in self.ours.values() for name in each.columns}
        if not stored:
            return
        if refused := {name.parts[-1].lower() for name in self._tree.columns} & _FILE_COLUMNS - stored:
            raise no_file(min(refused))
        for call in self._tree.calls:
            is_on_sparks = all(
                each.kind == "table" and each not in self.ours for each in call.scope.relations
            )
            if call.parts[-1].lower() in FILE_FUNCTIONS and not is_on_sparks:
                raise no_file(f"{call.parts[-1]}()")

    def _check_unqualified(self, relation: Relation) -> None:
        for name in self._tree.columns:
            if any(map(relation.is_called, name.parts[:-1])) and any(
                relation in scope.relations for scope in name.scope.chain()
            ):
                raise Unsupported(
                    f"After TABLE, a Paimon table cannot qualify {'.'.join(name.parts)}. Write SELECT * FROM."
                )

    # What the resolver asks

    def _spellings(self, relation: Relation) -> list[tuple[str, ...]]:
        *given, table = map(str.lower, relation.parts)
        place = self._tables.find(relation.parts)
        if place and not isinstance(place.table, str):
            database = place.table[0].lower()
        else:
            database = given[-1] if given else self._tables.sparks_database.lower()
        catalogs = given[:1] if len(given) == 2 else ["spark_catalog"]
        catalogs += [PAIMON, FORMAT] if place else []
        return [(database, table), *((catalog, database, table) for catalog in catalogs)]

    def _lookup(self, relation: Relation) -> Columns:
        names: Sequence[str] | None = self._sides.get(relation)
        if relation in self.ours:
            readable = self.ours[relation]
            names = readable.columns or readable.read(None, None).columns
        elif names is None and relation.kind in ("table", "function"):
            with suppress(Error), on_driver():
                text = f"SELECT * FROM {relation.span.of(self._tree.text)}"
                names = unextended(self._tables.spark).sql(text).columns
        return None if names is None else frozenset(map(str.lower, names))


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name)[-40:]
