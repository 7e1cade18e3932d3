"""An edit as it was written, before its names are resolved.

Every edit is a MERGE. An UPDATE or a DELETE is one without a source, in which no row is matched.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from spark_de.errors import InvalidInput
from spark_de.format.types import ROW_ID

When = Literal["matched", "not matched", "not matched by source"]
Kind = Literal["update", "delete", "insert"]


class Clause(NamedTuple):
    """Expressions are Spark SQL text or Columns. `values` of None assigns all the source's columns."""

    when: When
    kind: Kind
    values: Mapping[str, Any] | None
    condition: Any = None


class Merge(NamedTuple):
    """`on` is an expression, a tuple of key columns that both sides have, or None without a source."""

    on: Any
    clauses: tuple[Clause, ...] = ()
    evolve: bool = False
    target_alias: str = "t"
    source_alias: str = "s"
    #: What the history calls it.
    operation: str = "MERGE"
    #: Whether the source is row ids and values, and each must be that of a live row.
    by_row_id: bool = False

    def then(self, clause: Clause) -> Merge:
        if any(each.when == clause.when and each.condition is None for each in self.clauses):
            raise InvalidInput(
                f"An earlier WHEN {clause.when.upper()} clause has no condition, so this one could never apply. "
                "Give the earlier one a condition, or put it last."
            )
        return self._replace(clauses=(*self.clauses, clause))


def update(values: Mapping[str, Any], where: Any, alias: str = "t") -> Merge:
    clause = Clause("not matched by source", "update", values, where)
    return Merge(None, (clause,), target_alias=alias, operation="UPDATE")


def delete(where: Any, alias: str = "t") -> Merge:
    clause = Clause("not matched by source", "delete", {}, where)
    return Merge(None, (clause,), target_alias=alias, operation="DELETE")


def update_by_row_id() -> Merge:
    return Merge((ROW_ID.name,), (Clause("matched", "update", None),), operation="UPDATE", by_row_id=True)
