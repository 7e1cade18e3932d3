"""Bind an edit to one schema: its keys, and the columns that each clause assigns.

A plan has nothing of Spark's to look into. An expression is SQL text, a `FromSource`, or a Column that
is carried along as it was given.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from spark_de.errors import InvalidInput, unknown_name
from spark_de.expr.sqltext.lexer import is_too_deep, lex
from spark_de.expr.sqltext.names import Reference, has_star, own_columns, references, rewrite
from spark_de.format.features import check_evolvable
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import ROW_ID, DataType, Field, quote
from spark_de.ops.edit.actions import Action, assigned_paths
from spark_de.ops.edit.clauses import Clause, Merge, When
from spark_de.ops.edit.source import Source
from spark_de.write.patch import Path
from spark_de.write.rolling import check_given


class FromSource(NamedTuple):
    """A column of the source, just as it is."""

    name: str


class BoundClause(NamedTuple):
    """It has one value for each path of its action."""

    when: When
    condition: Any
    action: Action
    values: tuple[Any, ...]

    @property
    def expressions(self) -> list[Any]:
        return [each for each in (self.condition, *self.values) if each is not None]


@dataclass(frozen=True)
class EditPlan:
    schema: Schema
    operation: str
    #: In lower case, as are the keys of `source`.
    target_alias: str
    source_alias: str
    #: The source's column names. None for an UPDATE or a DELETE.
    source: Mapping[str, str] | None
    #: Columns of the table that are equal to a column of the source in every matched row.
    keys: Mapping[Field, str]
    #: The whole join condition, unless `keys` say all of it.
    on: Any
    clauses: tuple[BoundClause, ...]
    by_row_id: bool
    #: Source columns that a `*` passed over. Unless an expression uses one, it is likely misspelt.
    spare: tuple[str, ...] = ()

    @cached_property
    def target(self) -> dict[str, Field]:
        """The table's columns by their names in lower case, system columns too."""
        return {field.name.lower(): field for field in self.schema.fields + self.schema.system_fields}

    @property
    def expressions(self) -> list[Any]:
        """Those of the clauses."""
        return [each for clause in self.clauses for each in clause.expressions]

    def has(self, when: When) -> bool:
        return any(clause.when == when for clause in self.clauses)

    def side_of(self, name: Reference) -> str | None:
        """The alias that a name starts with. As in Spark, a struct of that name comes only after its columns."""
        first, *rest = name.parts
        is_column = first in self.target or first in (self.source or ())
        for alias, columns in ((self.target_alias, self.target), (self.source_alias, self.source)):
            if rest and first == alias and columns is not None and (rest[0] in columns or not is_column):
                return alias
        return None

    def named_fields(self, text: str) -> list[Field]:
        """The table's columns that SQL text may read: maybe more, and never fewer."""
        if has_star(text):
            return list(self.target.values())
        names = set()
        for name in references(text):
            side = self.side_of(name)
            if side == self.target_alias:
                names.add(name.parts[1])
            # In a subquery, the alias may be hidden and the struct of its name meant.
            struct = self.target.get(name.parts[0])
            if side is None or (struct and any(m.name.lower() == name.parts[1] for m in struct.type.fields)):
                names.add(name.parts[0])
        return [field for key, field in self.target.items() if key in names]

    def row_filter(self) -> str | None:
        """What every edited row passes, over the table's columns. The rest becomes a call that nobody knows."""
        if self.source is None:
            text = self.clauses[0].condition
        else:
            text = None if self.has("not matched by source") else self.on

        def change(name: Reference, spelling: str) -> str:
            side = self.side_of(name)
            if side == self.target_alias:
                return ".".join(map(quote, name.parts[1:]))
            return "from_source()" if side or name.parts[0] in (self.source or ()) else spelling

        return rewrite(text, change) if isinstance(text, str) else None

    def check_spare(self, is_used: Callable[[str], bool]) -> None:
        for name in self.spare:
            if not is_used(name):
                raise unknown_name("column", name, self.schema.by_name)


def new_columns(schema: Schema, merge: Merge, source: Source) -> list[str]:
    """The source columns that a merge with schema evolution assigns, and that the table lacks in whole or in part."""
    known = {field.name.lower(): field.type for field in schema.fields + schema.system_fields}
    return [
        name
        for name in _assigned_columns(merge, source)
        if name.lower() not in known or _lacks_members(known[name.lower()], source.arrow_type(name))
    ]


def _lacks_members(of: DataType, given: pa.DataType) -> bool:
    if of.kind == "ROW" and pa.types.is_struct(given):
        known = {member.name.lower(): member.type for member in of.fields}
        return any(
            member.name.lower() not in known or _lacks_members(known[member.name.lower()], member.type)
            for member in given
        )
    inner = getattr(given, "item_type" if of.kind == "MAP" else "value_type", None)
    return of.element is not None and inner is not None and _lacks_members(of.element, inner)


def _assigned_columns(merge: Merge, source: Source) -> list[str]:
    if any(clause.values is None for clause in merge.clauses):
        return list(source.names)
    assigned = [name for clause in merge.clauses for name in clause.values or ()]
    wanted = {name.strip("`").lower() for name in assigned}
    for name in assigned:
        paths = (each.parts for each in references(name))
        wanted.update(parts[-1] for parts in paths if parts[:-1] in ((), (merge.target_alias.lower(),)))
    return [name for name in source.names if name.lower() in wanted]


def bind(schema: Schema, merge: Merge, source: Source | None) -> EditPlan:
    plan = EditPlan(
        schema=schema,
        operation=merge.operation,
        target_alias=merge.target_alias.lower(),
        source_alias=merge.source_alias.lower(),
        source=None,
        keys={},
        on=None,
        clauses=(),
        by_row_id=merge.by_row_id,
    )
    if source is not None:
        check_evolvable(schema)
        plan = replace(plan, source={name.lower(): name for name in source.names})
        if merge.by_row_id:
            return _by_row_id(plan, source)
        if len(set(map(str.lower, source.names))) < len(source.names):
            raise InvalidInput("The source has two columns of one name. Drop or rename one.")
        plan = _with_keys(plan, merge.on)
    plan = replace(plan, clauses=tuple(_clause(plan, clause, source) for clause in merge.clauses))
    given = plan.source or {}
    is_partial = any(field.name.lower() not in given for field in schema.fields)
    if is_partial and any(clause.values is None for clause in merge.clauses):
        taken = {*plan.keys.values(), *(e.name for e in plan.expressions if isinstance(e, FromSource))}
        spare = [name for key, name in given.items() if key not in plan.target and name not in taken]
        return replace(plan, spare=tuple(spare))
    return plan


def _by_row_id(plan: EditPlan, source: Source) -> EditPlan:
    keys = [name for name in source.names if name.upper() == ROW_ID.name]
    if len(keys) != 1:
        raise InvalidInput(
            "The data needs one `_ROW_ID` column. Read it along with the rows, as in columns=[..., '_ROW_ID']."
        )
    names = [name for name in source.names if name not in keys]
    action = Action("update", assigned_paths(plan.schema, names))
    clause = BoundClause("matched", None, action, tuple(map(FromSource, names)))
    return replace(plan, keys={ROW_ID: keys[0]}, clauses=(clause,))


def _with_keys(plan: EditPlan, on: Any) -> EditPlan:
    source = plan.source or {}
    if isinstance(on, str) and (name := _sole_name(on)) and _is_key(plan, name):
        on = name.parts
    if isinstance(on, tuple):
        for each in on:
            if each.lower() not in source:
                plan.schema.column(each, system=True)
                raise unknown_name("source column", each, source.values())
        return replace(
            plan, keys={plan.schema.column(each, system=True): source[each.lower()] for each in on}
        )
    if not isinstance(on, str):
        return replace(plan, on=on)
    pairs = [_key_pair(plan, text) for text in _conjuncts(on)]
    keys = dict(pair for pair in pairs if pair)
    return replace(plan, keys=keys, on=None if len(keys) == len(pairs) else on)


def _is_key(plan: EditPlan, name: Reference) -> bool:
    """A name alone is a key, unless it is a condition: a BOOLEAN column of one side."""
    field = plan.target.get(name.parts[0])
    if field is None or len(name.parts) > 1:
        return False
    return name.parts[0] in (plan.source or ()) or field.type.kind != "BOOLEAN"


def _conjuncts(text: str) -> Iterator[str]:
    """Parts of a condition that are all true where it is. One that is not simply their AND stays whole."""
    lexemes = lex(text)
    if is_too_deep(lexemes):
        yield text
        return
    depth = 0
    ands = []
    closings = []
    for lexeme in lexemes:
        word = lexeme.text.upper()
        depth += (word == "(") - (word == ")")
        if depth == 0 and word in ("OR", "CASE", "BETWEEN"):
            yield text
            return
        if depth == 0 and word == "AND":
            ands.append(lexeme)
        if depth == 0 and word == ")":
            closings.append(lexeme)
    if ands:
        starts = [0, *(each.stop for each in ands)]
        stops = [*(each.start for each in ands), len(text)]
        for start, stop in zip(starts, stops, strict=True):
            yield from _conjuncts(text[start:stop])
    elif lexemes and lexemes[0].text == "(" and closings == lexemes[-1:]:
        yield from _conjuncts(text[lexemes[0].stop : lexemes[-1].start])
    else:
        yield text


def _key_pair(plan: EditPlan, text: str) -> tuple[Field, str] | None:
    """The two columns of `t.a = s.b`, in either order."""
    signs = [each for each in lex(text) if each.text in ("=", "==")]
    if len(signs) != 1:
        return None
    names = (_sole_name(text[: signs[0].start]), _sole_name(text[signs[0].stop :]))
    sides = {name.parts[0]: name.parts[1] for name in names if name and len(name.parts) == 2}
    field = plan.target.get(sides.get(plan.target_alias, ""))
    column = (plan.source or {}).get(sides.get(plan.source_alias, ""))
    return (field, column) if field and column else None


def _sole_name(text: str) -> Reference | None:
    name = next(references(text), None)
    return name if name and len(lex(text)) == 2 * len(name.parts) - 1 else None


def _clause(plan: EditPlan, clause: Clause, source: Source | None) -> BoundClause:
    is_insert = clause.kind == "insert"
    paths: tuple[Path, ...] = ()
    values: tuple[Any, ...] = ()
    if clause.values is None:
        assert source is not None and plan.source is not None
        pairs = [
            (f, plan.source[f.name.lower()]) for f in plan.schema.fields if f.name.lower() in plan.source
        ]
        if not is_insert:  # keys are equal already, and a struct keeps the members that the source lacks
            pairs = [(field, name) for field, name in pairs if plan.keys.get(field) != name]
            pairs = [(_with_given_members(field, name, source), name) for field, name in pairs]
        paths = tuple((field,) for field, _ in pairs)
        values = tuple(FromSource(name) for _, name in pairs)
    elif clause.kind != "delete":
        names = [_unaliased(plan, name) for name in clause.values]
        paths = assigned_paths(plan.schema, names, inserting=is_insert)
        values = tuple(_value(plan, value, clause.when) for value in clause.values.values())
    if is_insert:
        check_given(plan.schema, (path[0].id for path in paths))
    bound = BoundClause(clause.when, clause.condition, Action(clause.kind, paths), values)
    for expression in bound.expressions:
        if isinstance(expression, str) and source is not None and clause.when != "matched":
            _check_one_sided(plan, expression, clause.when)
    return bound


def _with_given_members(field: Field, name: str, source: Source) -> Field:
    return cut_to(field, source.arrow_type(name)) if field.type.kind == "ROW" else field


def cut_to(field: Field, given: pa.DataType) -> Field:
    """A struct with only the members that values of the type `given` have, at any depth."""
    if field.type.kind != "ROW" or not pa.types.is_struct(given):
        return field
    types = {member.name.lower(): member.type for member in given}
    members = [cut_to(m, types[m.name.lower()]) for m in field.type.fields if m.name.lower() in types]
    return field.with_members(tuple(members)) if len(members) == len(types) > 0 else field


def _value(plan: EditPlan, value: Any, when: When) -> Any:
    name = _sole_name(value) if isinstance(value, str) and when != "not matched by source" else None
    if name and len(name.parts) == 2 and name.parts[0] == plan.source_alias and plan.source:
        return FromSource(plan.source[name.parts[1]]) if name.parts[1] in plan.source else value
    return value


def _unaliased(plan: EditPlan, name: str) -> str:
    """`t.x` as a left-hand side means `x`."""
    head, dot, rest = name.partition(".")
    is_column = plan.target_alias in plan.target or name.lower() in plan.target
    return rest if dot and head.strip("`").lower() == plan.target_alias and not is_column else name


def _check_one_sided(plan: EditPlan, text: str, when: When) -> None:
    absent = plan.target_alias if when == "not matched" else plan.source_alias
    present = plan.source or {} if when == "not matched" else plan.target
    suspects = [name for name in references(text) if len(name.parts) > 1 and name.parts[0] == absent]
    if suspects and absent not in present and own_columns(text) & {name.start for name in suspects}:
        raise InvalidInput(f"A WHEN {when.upper()} clause has no `{absent}` row, but uses it in {text!r}.")


def one_sided_error(when: When, error: InvalidInput) -> InvalidInput:
    whose = "source" if when == "not matched" else "table"
    return InvalidInput(f"In a WHEN {when.upper()} clause, which sees only the {whose}'s row: {error}")
