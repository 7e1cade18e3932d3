"""The MERGE builder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from numbers import Real
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de.commit.change import WriteResult
from spark_de.errors import InvalidInput
from spark_de.ops.clauses import Clause, Kind, Merge, When
from spark_de.sqltext.literals import literal
from spark_de.table import edits
from spark_de.table.context import Context
from spark_de.values.columns import is_from

if TYPE_CHECKING:
    from pyspark.sql import Column


def as_expression(value: Any, what: str) -> str | Column:
    """Spark SQL text or a Column. None, booleans and numbers stand for themselves."""
    if isinstance(value, str) and not value.strip():
        raise InvalidInput(f"{what} is empty. Write an expression, or leave the argument out.")
    if isinstance(value, str) or is_from("pyspark.sql", value, "Column"):
        return value
    if value is None or isinstance(value, Real):
        return literal(value)
    raise InvalidInput(
        f"{what} is a {type(value).__name__}. Pass Spark SQL text or a Column, such as F.lit(value)."
    )


def as_expressions(values: Mapping[str, Any]) -> dict[str, str | Column]:
    if not isinstance(values, Mapping) or not values or not all(isinstance(name, str) for name in values):
        raise InvalidInput('Pass the new values as a dict by column name, such as {"score": "a * 2"}.')
    return {name: as_expression(value, f"The value for `{name}`") for name, value in values.items()}


class MergeBuilder:
    """Each call gives a new builder. For each row, the first clause whose condition holds applies."""

    def __init__(self, context: Context, source: Any, on: str | Column | Sequence[str]) -> None:
        keys = isinstance(on, list | tuple)
        if keys and not (on and all(isinstance(name, str) for name in on)):
            raise InvalidInput('`on` needs at least one key column by name, such as ["id"].')
        # A reader gives its rows once, and a merge that is run again would see an empty source.
        self._source = source.read_all() if isinstance(source, pa.RecordBatchReader) else source
        self._context = context
        self._merge = Merge(tuple(on) if keys else as_expression(on, "The merge condition"))  # type: ignore[arg-type]

    def when_matched_update(
        self, values: Mapping[str, Any], *, condition: str | Column | None = None
    ) -> MergeBuilder:
        return self._add("matched", "update", as_expressions(values), condition)

    def when_matched_update_all(self, *, condition: str | Column | None = None) -> MergeBuilder:
        """Assign every column that the source has."""
        return self._add("matched", "update", None, condition)

    def when_matched_delete(self, *, condition: str | Column | None = None) -> MergeBuilder:
        return self._add("matched", "delete", {}, condition)

    def when_not_matched_insert(
        self, values: Mapping[str, Any], *, condition: str | Column | None = None
    ) -> MergeBuilder:
        return self._add("not matched", "insert", as_expressions(values), condition)

    def when_not_matched_insert_all(self, *, condition: str | Column | None = None) -> MergeBuilder:
        return self._add("not matched", "insert", None, condition)

    def when_not_matched_by_source_update(
        self, values: Mapping[str, Any], *, condition: str | Column | None = None
    ) -> MergeBuilder:
        return self._add("not matched by source", "update", as_expressions(values), condition)

    def when_not_matched_by_source_delete(self, *, condition: str | Column | None = None) -> MergeBuilder:
        return self._add("not matched by source", "delete", {}, condition)

    def with_schema_evolution(self) -> MergeBuilder:
        """Add the assigned source columns that the table lacks."""
        return self._with(self._merge._replace(evolve=True))

    def execute(self, *, idempotency_key: str | None = None) -> WriteResult:
        """Run the merge and commit it as one snapshot."""
        if not self._merge.clauses:
            raise InvalidInput("The merge has no clause. Add one, such as when_matched_update_all().")
        return edits.run(self._context, self._merge, self._source, key=idempotency_key)

    def _add(self, when: When, kind: Kind, values: Mapping[str, Any] | None, condition: Any) -> MergeBuilder:
        return self._with(self._merge.then(Clause(when, kind, values, as_condition(condition))))

    def _with(self, merge: Merge) -> MergeBuilder:
        builder = copy(self)
        builder._merge = merge
        return builder


def as_condition(value: Any) -> str | Column | None:
    return None if value is None else as_expression(value, "The condition")
