"""Bind an edit's expressions in the subset, for tasks to evaluate on Arrow batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from spark_de import expr
from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr import Expression, join
from spark_de.expr.sqltext.names import Reference, rewrite
from spark_de.format.arrow_types import to_arrow
from spark_de.format.types import DataType, Field, quote
from spark_de.ops.edit.clauses import When
from spark_de.ops.edit.edit_plan import BoundClause, EditPlan, FromSource, one_sided_error
from spark_de.ops.edit.source import LocalSource, own_type
from spark_de.read.scan import query
from spark_de.values.conform import check_assignable, conform
from spark_de.write.patch import path_name


@dataclass(frozen=True)
class Inputs:
    """The columns that some expressions read, by the names that they have in those."""

    from_table: dict[str, Field]
    #: Each with its name in the source, and the type that Spark would give it if there is one.
    from_source: dict[str, tuple[str, DataType | None]]
    time_zone: str

    def batch(self, table: pa.RecordBatch | None, source: pa.RecordBatch | None) -> pa.RecordBatch:
        """Rows of the table beside as many rows of the source. A side that is None is left out."""
        columns = {}
        if table is not None:
            columns.update({name: table[field.name] for name, field in self.from_table.items()})
        if source is not None:
            for name, (own, of) in self.from_source.items():
                columns[name] = conform(source[own], of, own, self.time_zone) if of else source[own]
        count = len(source if table is None else table)  # type: ignore[arg-type]
        return pa.record_batch(columns or {"": pa.nulls(count)})


class SubsetClause(NamedTuple):
    #: Its place among all the clauses.
    number: int
    when: When
    condition: Expression | None
    values: tuple[Expression | FromSource, ...]
    inputs: Inputs

    @property
    def constant_bytes(self) -> int:
        parts = (self.condition, *self.values)
        return sum(each.constant_bytes for each in parts if isinstance(each, Expression))

    def without_condition(self) -> SubsetClause:
        used = {name for value in self.values if isinstance(value, Expression) for name in value.columns}
        from_table = {name: field for name, field in self.inputs.from_table.items() if name in used}
        return self._replace(condition=None, inputs=replace(self.inputs, from_table=from_table))


class Join(NamedTuple):
    equalities: tuple[join.Equality, ...]
    #: What a pair with equal keys must also pass.
    rest: Expression | None
    key_inputs: Inputs
    rest_inputs: Inputs


class _Names:
    """The columns that one kind of clause sees. Where both sides have a name, each is `alias.name`."""

    def __init__(self, plan: EditPlan, source: LocalSource | None, when: When, time_zone: str) -> None:
        self._plan = plan
        self._time_zone = time_zone
        table = [] if when == "not matched" else list(query.expression_schema(plan.schema))
        given = [] if source is None or when == "not matched by source" else list(source.table.schema)
        shared = {each.name.lower() for each in table} & {each.name.lower() for each in given}
        #: By alias and name in lower case.
        self.fields: dict[tuple[str, str], pa.Field] = {}
        self._from_table: dict[str, Field] = {}
        self._from_source: dict[str, tuple[str, DataType | None]] = {}
        for each in table:
            name = f"{plan.target_alias}.{each.name}" if each.name.lower() in shared else each.name
            self.fields[plan.target_alias, each.name.lower()] = each.with_name(name)
            self._from_table[name] = plan.target[each.name.lower()]
        for each in given:
            name = f"{plan.source_alias}.{each.name}" if each.name.lower() in shared else each.name
            of = _type_or_none(each)
            self.fields[plan.source_alias, each.name.lower()] = pa.field(
                name, to_arrow(of) if of else each.type
            )
            self._from_source[name] = each.name, of
        self.schema = pa.schema(self.fields.values())
        if len(set(self.schema.names)) < len(table) + len(given):
            raise Unsupported("A column is named like another with its alias.")

    def bind(self, given: object, parse: Callable[[str, pa.Schema, str], Expression]) -> Expression:
        if not isinstance(given, str):
            raise Unsupported("Only Spark can evaluate a Column.")
        return parse(rewrite(given, self._unaliased), self.schema, self._time_zone)

    def inputs(self, expressions: Iterable[Expression | None]) -> Inputs:
        used = sorted({name for each in expressions if each for name in each.columns})
        return Inputs(
            {name: self._from_table[name] for name in used if name in self._from_table},
            {name: self._from_source[name] for name in used if name in self._from_source},
            self._time_zone,
        )

    def as_equality(self, condition: Expression) -> join.Equality | None:
        return join.as_equality(condition, self._from_table.keys())

    def _unaliased(self, name: Reference, spelling: str) -> str:
        side = self._plan.side_of(name)
        if side is None:
            return spelling
        found = self.fields.get((side, name.parts[1]))
        if found is None and name.parts[0] in map(str.lower, self.schema.names):  # a struct of this side
            return spelling
        column = found.name if found is not None else f"{side}.{name.parts[1]}"
        return ".".join(map(quote, (column, *name.parts[2:])))


def bind_clauses(plan: EditPlan, source: LocalSource | None, time_zone: str) -> tuple[SubsetClause, ...]:
    """Raises `Unsupported` for what only Spark can evaluate."""
    names = {when: _Names(plan, source, when, time_zone) for when in {each.when for each in plan.clauses}}
    bound = []
    for number, clause in enumerate(plan.clauses):
        try:
            bound.append(_bind_clause(number, clause, names[clause.when]))
        except InvalidInput as error:
            if source is None or clause.when == "matched":
                raise
            raise one_sided_error(clause.when, error) from None
    return tuple(bound)


def check_values(plan: EditPlan, clauses: Sequence[SubsetClause], source: LocalSource | None) -> None:
    for given, clause in zip(plan.clauses, clauses, strict=True):
        for path, value in zip(given.action.paths, clause.values, strict=True):
            if isinstance(value, FromSource):
                assert source is not None
                of = source.arrow_type(value.name)
            else:
                of = value.type
            check_assignable(of, path[-1].type, path_name(path))


def bind_join(plan: EditPlan, source: LocalSource, time_zone: str) -> Join:
    names = _Names(plan, source, "matched", time_zone)
    if plan.on is not None:
        conditions = list(names.bind(plan.on, expr.parse_filter).conjuncts())
    else:
        conditions = []
        for field, name in plan.keys.items():
            left = names.fields[plan.target_alias, field.name.lower()].name
            right = names.fields[plan.source_alias, name.lower()].name
            conditions.append(join.equal(left, right, names.schema, time_zone))
    found = [(each, names.as_equality(each)) for each in conditions]
    equalities = tuple(equality for _, equality in found if equality)
    if not equalities:
        raise Unsupported("Only Spark can join without an equality between the table and the source.")
    rest = expr.all_of(*(each for each, equality in found if not equality))
    sides = (side for each in equalities for side in (each.left, each.right))
    return Join(equalities, rest, names.inputs(sides), names.inputs([rest]))


def _bind_clause(number: int, clause: BoundClause, names: _Names) -> SubsetClause:
    condition = None if clause.condition is None else names.bind(clause.condition, expr.parse_filter)
    values = tuple(
        each if isinstance(each, FromSource) else names.bind(each, expr.parse_value) for each in clause.values
    )
    inputs = names.inputs([condition, *(each for each in values if isinstance(each, Expression))])
    return SubsetClause(number, clause.when, condition, values, inputs)


def _type_or_none(field: pa.Field) -> DataType | None:
    """None for a column with an untyped part, such as lists that are all empty."""
    try:
        return own_type(field.with_nullable(True))
    except InvalidInput:
        return None
