"""Look at the expressions that a DataFrame's step is given, before Spark analyses them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from spark_de.spark.mixins import mixed
from spark_de.values.columns import is_from

Check = Callable[[Iterable[Any]], None]


def expressions_in(arguments: Iterable[Any]) -> Iterator[Any]:
    """The texts and Columns, also inside lists and dicts."""
    for value in arguments:
        if isinstance(value, list | tuple | dict):
            yield from expressions_in(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) or is_from("pyspark.sql", value, "Column"):
            yield value


def before_aggregating(grouped: Any, check: Check) -> Any:
    """The same object. If it is a `GroupedData`, `check` gets the arguments of its `agg`."""
    if is_from("pyspark.sql", grouped, "GroupedData"):
        if not isinstance(grouped, _Grouped):
            grouped.__class__ = mixed(_Grouped, grouped.__class__)
        grouped.spark_de_checks += (check,)
    return grouped


class _Grouped:
    spark_de_checks: tuple[Check, ...] = ()

    def agg(self, *exprs: Any) -> Any:
        for check in self.spark_de_checks:
            check(exprs)
        return super().agg(*exprs)  # type: ignore[misc]

    def pivot(self, *given: Any, **named: Any) -> Any:
        pivoted = super().pivot(*given, **named)  # type: ignore[misc]
        for check in self.spark_de_checks:
            before_aggregating(pivoted, check)
        return pivoted
