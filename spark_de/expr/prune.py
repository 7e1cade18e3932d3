"""What a filter demands of single columns, so that files and index entries can be skipped.

A filter is reduced once to a `Demand`: ANDs and ORs of "this column's value lies in these intervals".
Every row for which the filter is TRUE meets it. What is not understood demands nothing.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Callable
from itertools import repeat
from typing import Any, NamedTuple

import pyarrow as pa

from spark_de.expr import intervals as sets
from spark_de.expr.intervals import EVERYTHING, Interval, Intervals
from spark_de.expr.tree import COMPARISONS, Call, Column, Literal, Node
from spark_de.expr.types import DATETIMES, DOUBLE, NANOS_PER, kind
from spark_de.expr.values import to_values

_DAY = 86_400 * 10**9
_NAN = Interval(math.inf, None, False, False)


class ColumnStats(NamedTuple):
    """`min` and `max` are bounds in internal values, not necessarily values. None means unknown."""

    min: Any
    max: Any
    null_count: int | None
    row_count: int


StatsLookup = Callable[[str], ColumnStats | None]


class Within:
    """The column's value lies in `intervals`, or is NULL if `null`."""

    def __init__(self, column: Column, intervals: Intervals, null: bool) -> None:
        self.name = column.name
        self.intervals = intervals
        self.null = null
        self._highs = [each.high for each in intervals if each.high is not None]
        self._takes_nan = kind(column.type) == "float" and len(self._highs) < len(intervals)

    def may_match(self, lookup: StatsLookup) -> bool:
        stats = lookup(self.name)
        if stats is None:
            return True
        low, high, nulls, rows = stats
        if self.null and nulls != 0:
            return True
        if nulls == rows:
            return False
        if self._takes_nan:
            return True
        index = 0
        if low is not None and low == low:
            index = bisect_left(self._highs, low)
            if index < len(self._highs) and self._highs[index] == low:
                index += not self.intervals[index].high_inclusive
        if index == len(self.intervals):
            return False
        start, _, inclusive, _ = self.intervals[index]
        return start is None or high is None or not (start > high if inclusive else start >= high)

    def allowed(self, name: str) -> tuple[Intervals, bool]:
        return (self.intervals, self.null) if name == self.name else (EVERYTHING, True)


class Combined:
    """All of the parts are met if `every`, else at least one."""

    def __init__(self, every: bool, parts: list[Demand]) -> None:
        self.every = every
        self.parts = parts

    def may_match(self, lookup: StatsLookup) -> bool:
        for part in self.parts:
            if part.may_match(lookup) != self.every:
                return not self.every
        return self.every

    def allowed(self, name: str) -> tuple[Intervals, bool]:
        parts = [part.allowed(name) for part in self.parts]
        if self.every:
            return sets.intersection(values for values, _ in parts), all(null for _, null in parts)
        return sets.union(each for values, _ in parts for each in values), any(null for _, null in parts)


Demand = Within | Combined
_ALWAYS = Combined(True, [])
_NEVER = Combined(False, [])


def demand(node: Node, outcome: bool = True) -> Demand:
    """What holds for every row where the boolean `node` is `outcome`, and so not NULL."""
    if isinstance(node, Literal):
        return _ALWAYS if node.value is outcome else _NEVER
    if isinstance(node, Column):
        return Within(node, (Interval(outcome, outcome),), False)
    op = node.op
    subject = node.args[0]
    last = node.args[-1]
    if op in ("not", "attempt"):
        return demand(subject, outcome != (op == "not"))
    if op in ("and", "or"):
        return Combined((op == "and") == outcome, [demand(arg, outcome) for arg in node.args])
    if op == "isnull" and isinstance(subject, Column):
        return Within(subject, () if outcome else EVERYTHING, outcome)
    if op == "in":
        if not outcome and node.option.null_count:
            return _NEVER
        points = _points(node.option.drop_null())
        return _within(subject, points if outcome else sets.complement(points), False)
    if (op in COMPARISONS or op == "startswith") and isinstance(last, Literal):
        if last.value is None:
            return demand(Call("isnull", (subject,), node.type), outcome) if op == "<=>" else _NEVER
        values = _satisfying(op, last.value)
        return _within(subject, values if outcome else sets.complement(values), op == "<=>" and not outcome)
    return _ALWAYS


def _points(members: pa.Array) -> Intervals:
    values = to_values(members.sort())
    numbers = [value for value in values if value == value]
    # A MERGE has thousands, and this spares a call into Python for each.
    points = tuple(map(tuple.__new__, repeat(Interval), zip(numbers, numbers, repeat(True), repeat(True))))
    if len(points) == len(values):
        return points
    return sets.union((*points, _NAN))


def _satisfying(op: str, value: Any) -> Intervals:
    if op == "startswith":
        stem = value.rstrip("\U0010ffff")
        following = stem and stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))
        return (Interval(value, following or None, True, False),)
    equal = Interval(value, value)
    below = Interval(None, value, False, False)
    if value != value:
        equal = _NAN
        below = Interval(None, math.inf, False, True)
    values = sets.union(
        {"<": [below], ">=": [below], "<=": [below, equal], ">": [below, equal]}.get(op, [equal])
    )
    return sets.complement(values) if op in (">", ">=", "!=") else values


def _within(subject: Node, values: Intervals, null: bool) -> Demand:
    """Carry a demand on a converted column back to the column's own values."""
    while isinstance(subject, Call) and subject.op in ("cast", "pad"):
        if subject.op == "pad":
            before: Intervals | None = _before_padding(values)
        else:
            before = _before_cast(subject.args[0].type, subject.type, values)
        if before is None:
            return _ALWAYS
        subject = subject.args[0]
        values = before
    return Within(subject, values, null) if isinstance(subject, Column) else _ALWAYS


def _before_padding(values: Intervals) -> Intervals:
    """Intervals that hold every text which lies in `values` once it is padded.

    Padding lifts a text past a lower end only if it lacks no more of that end than blanks, or what sorts lower.
    """
    widened = []
    for each in values:
        if each.low is None:
            widened.append(each)
        else:
            stem = re.split(r"[\x00-\x1f]", each.low)[0].rstrip(" ")
            widened.append(each._replace(low=stem, low_inclusive=True))
    return sets.union(widened)


def _before_cast(source: pa.DataType, to: pa.DataType, values: Intervals) -> Intervals | None:
    """Intervals that hold every value whose cast lies in `values`."""
    kinds = kind(source), kind(to)
    if source == to or kinds in (("integer", "integer"), ("binary", "binary")):
        return values
    if kinds == ("float", "float"):
        return values if to == DOUBLE else None
    if kinds == ("decimal", "decimal"):
        return values if to.scale >= source.scale else None
    if kinds[0] == "integer" and (kinds[1] == "decimal" or to == DOUBLE):
        bounds = [bound for each in values for bound in each[:2] if bound is not None]
        if to == DOUBLE and any(abs(bound) >= 2**53 for bound in bounds):
            return None
        return sets.union(map(_whole_numbers, values))
    if kinds[0] in DATETIMES and kinds[1] in DATETIMES:
        return sets.union(_moments(each, source, to) for each in values)
    return None


def _whole_numbers(interval: Interval) -> Interval:
    low, high, low_inclusive, high_inclusive = interval
    if low is not None:
        low = math.ceil(low) if low_inclusive else math.floor(low) + 1
    if high is not None:
        high = math.floor(high) if high_inclusive else math.ceil(high) - 1
    return Interval(low, high, low is not None, high is not None)


def _moments(interval: Interval, source: pa.DataType, to: pa.DataType) -> Interval:
    """A cast rounds down to its unit. Where it also changes the zone, allow a day either way."""
    tick, scale = (_DAY, _DAY) if kind(to) == "date" else (NANOS_PER[to.unit], 1)
    slack = _DAY if bool(getattr(source, "tz", None)) != bool(getattr(to, "tz", None)) else 0
    unit = _DAY if kind(source) == "date" else 1
    low, high, low_inclusive, high_inclusive = interval
    if low is not None:
        low = (low * scale + (0 if low_inclusive else 1) - slack + unit - 1) // unit
    if high is not None:
        high = (high * scale + (tick if high_inclusive else 0) - 1 + slack) // unit
    return Interval(low, high, low is not None, high is not None)
