"""A bound expression, as the rest of spark-de uses it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from spark_de.expr import prune, tree
from spark_de.expr.evaluate import evaluate
from spark_de.expr.intervals import EVERYTHING, Interval


@dataclass(frozen=True)
class Expression:
    root: tree.Node

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.root,)  # without the cached properties

    @property
    def type(self) -> pa.DataType:
        return self.root.type

    @cached_property
    def columns(self) -> frozenset[str]:
        """The top-level columns used, spelt as in the schema."""
        return _names(tree.walk(self.root))

    @cached_property
    def value_columns(self) -> frozenset[str]:
        """The columns used by more than IS [NOT] NULL. The others may arrive with any Arrow type."""
        calls = [node for node in tree.walk(self.root) if isinstance(node, tree.Call) and node.op != "isnull"]
        used = [self.root, *(arg for call in calls for arg in call.args)]
        return _names(used)

    @cached_property
    def constant_bytes(self) -> int:
        """The size of its constant text and bytes, which an evaluation may repeat for each row."""
        values = (node.value for node in tree.walk(self.root) if isinstance(node, tree.Literal))
        texts = (each.encode() if isinstance(each, str) else each for each in values)
        return sum(len(each) for each in texts if isinstance(each, bytes))

    def evaluate(self, batch: pa.RecordBatch) -> pa.Array:
        """One value for each row. Columns are found by name."""
        return evaluate(self.root, batch)

    def conjuncts(self) -> tuple[Expression, ...]:
        """The filters whose AND this is. An earlier one may guard a later one against errors."""
        return tuple(map(Expression, tree.operands("and", self.root)))

    def may_match(self, stats: prune.StatsLookup) -> bool:
        """False only if no row with these statistics can be TRUE."""
        return self._demand.may_match(stats)

    def intervals(self, column: str) -> tuple[Interval, ...] | None:
        """Sorted, disjoint intervals that hold the column's non-NULL value in every TRUE row.

        None if any value may match.
        """
        values, _ = self._demand.allowed(column)
        return None if values == EVERYTHING else values

    def may_match_null(self, column: str) -> bool:
        """False only if no row in which the column is NULL can be TRUE."""
        return self._demand.allowed(column)[1]

    @cached_property
    def _demand(self) -> prune.Demand:
        return prune.demand(self.root)


def _names(nodes: Iterable[tree.Node]) -> frozenset[str]:
    return frozenset(node.name for node in nodes if isinstance(node, tree.Column)) - {tree.HELD}
