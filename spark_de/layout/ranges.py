"""Half-open row-id ranges, as Python `range` objects."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions


class HasRows(Protocol):
    @property
    def rows(self) -> range: ...


R = TypeVar("R", bound=HasRows)


def common(a: range, b: range) -> range:
    """The rows in both; empty, and so false, if there are none."""
    return range(max(a.start, b.start), min(a.stop, b.stop))


def contains(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def shift(rows: range, by: int) -> range:
    return range(rows.start + by, rows.stop + by)


def union(ranges: Iterable[range]) -> list[range]:
    """Sorted, with touching ranges joined."""
    joined: list[range] = []
    for rows in sorted(filter(None, ranges), key=lambda each: each.start):
        if joined and rows.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, rows.stop))
        else:
            joined.append(rows)
    return joined


def subtract(rows: range, others: Iterable[range]) -> list[range]:
    gaps = []
    start = rows.start
    for other in union(common(rows, each) for each in others):
        gaps.append(range(start, other.start))
        start = other.stop
    return list(filter(None, (*gaps, range(start, rows.stop))))


def overlapping(items: Sequence[R], rows: range) -> Sequence[R]:
    """The items that meet `rows`, out of ones that are sorted and disjoint."""
    first = bisect_right(items, rows.start, key=lambda item: item.rows.stop)
    return items[first : bisect_right(items, rows.stop - 1, key=lambda item: item.rows.start)]


def meeting(spans: Sequence[range], rows: range) -> Sequence[range]:
    """Like `overlapping`, for bare ranges."""
    first = bisect_right(spans, rows.start, key=lambda span: span.stop)
    return spans[first : bisect_right(spans, rows.stop - 1, key=lambda span: span.start)]


def inside(row_ids: Positions, rows: range) -> slice:
    """Where the ids that lie in `rows` stand in an ascending array."""
    return slice(int(row_ids.searchsorted(rows.start)), int(row_ids.searchsorted(rows.stop)))


def among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Which of `values` are in a sorted array."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered[np.minimum(ordered.searchsorted(values), len(ordered) - 1)] == values


def distinct(parts: Iterable[Positions]) -> Positions:
    """The ids of some arrays, ascending and once each. `np.unique` would hash them, which takes far longer."""
    row_ids = np.sort(np.concatenate([np.empty(0, np.int64), *parts]), kind="stable")
    is_first = np.ones(len(row_ids), bool)
    is_first[1:] = row_ids[1:] != row_ids[:-1]
    return row_ids[is_first]


def describe(ranges: Iterable[range]) -> str:
    parts = [f"[{rows.start}, {rows.stop})" for rows in ranges]
    return ", ".join(parts[:5]) + (f" and {len(parts) - 5} more" if len(parts) > 5 else "")
