"""A MERGE as it was written, before its names are resolved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from spark_de.errors import InvalidInput

When = Literal["matched", "not matched", "not matched by source"]
Kind = Literal["update", "delete", "insert"]


class Clause(NamedTuple):
    """Expressions are Spark SQL text or Columns. `values` of None assigns all the source's columns."""

    when: When
    kind: Kind
    values: Mapping[str, Any] | None
    condition: Any = None


class Merge(NamedTuple):
    """`on` is an expression, or a tuple of key columns that both sides have."""

    on: Any
    clauses: tuple[Clause, ...] = ()
    evolve: bool = False
    target_alias: str = "t"
    source_alias: str = "s"

    def then(self, clause: Clause) -> Merge:
        if any(each.when == clause.when and each.condition is None for each in self.clauses):
            raise InvalidInput(
                f"An earlier WHEN {clause.when.upper()} clause has no condition, so this one could never apply. "
                "Give the earlier one a condition, or put it last."
            )
        return self._replace(clauses=(*self.clauses, clause))

    def has(self, when: When) -> bool:
        return any(clause.when == when for clause in self.clauses)
