"""Read neighbouring ranges of a file as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from spark_de.storage.backend import Range

_MAX_MERGED_READ = 8 << 20
#: Such as the padding and the headers between two members of a tar file.
_FREE_GAP = 4096


def read_coalesced(
    wanted: Sequence[Range], max_gap: int, fetch: Callable[[Sequence[Range]], list[bytes]]
) -> list[bytes | memoryview]:
    """The bytes of each range, in the order asked."""
    spans, homes = _coalesce(wanted, max_gap)
    parts = fetch(spans)
    results: list[bytes | memoryview] = []
    for span, home in zip(wanted, homes, strict=True):
        start = span[0] - spans[home][0]
        whole = span == spans[home]
        results.append(parts[home] if whole else memoryview(parts[home])[start : start + span[1]])
    return results


def affordable_gap(ranges: Sequence[Range]) -> int:
    """The gaps up to this size add up to at most half of the ranges."""
    gaps = sorted(second[0] - sum(first) for first, second in pairwise(sorted(ranges)))
    budget = sum(length for _, length in ranges) // 2
    for gap in gaps:
        budget -= max(gap, 0)
        if budget < 0:
            return max(gap - 1, _FREE_GAP)
    return max(gaps, default=0)


def _coalesce(ranges: Sequence[Range], max_gap: int) -> tuple[list[Range], list[int]]:
    """The spans to read, and for each range the index of the span that holds it."""
    spans: list[Range] = []
    homes = [0] * len(ranges)
    start = end = 0
    for index in sorted(range(len(ranges)), key=ranges.__getitem__):
        offset, length = ranges[index]
        stop = offset + length
        if spans and (stop <= end or (offset - end <= max_gap and stop - start <= _MAX_MERGED_READ)):
            end = max(end, stop)
            spans[-1] = (start, end - start)
        else:
            start = offset
            end = stop
            spans.append((offset, length))
        homes[index] = len(spans) - 1
    return spans, homes
