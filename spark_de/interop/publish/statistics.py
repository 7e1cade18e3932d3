"""The bounds and counts of a mirror's file, by which its readers skip it."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_LONGEST_BOUND = 32
_LAST_BEFORE_SURROGATES = 0xD7FF


class Statistics(NamedTuple):
    """Of a column that has no parts. A bound of None is unknown."""

    low: Any = None
    high: Any = None
    nulls: int = 0
    has_nan: bool = False

    def plus(self, values: pa.ChunkedArray) -> Statistics:
        has_nan = self.has_nan or (
            pa.types.is_floating(values.type) and bool(pc.any(pc.is_nan(values)).as_py())
        )
        counted = self._replace(nulls=self.nulls + values.null_count, has_nan=has_nan)
        if has_nan:  # which is the largest value to Spark, and has no order for others
            return counted._replace(low=None, high=None)
        if values.null_count == len(values) or pa.types.is_binary(values.type):
            return counted
        low, high = (bound.as_py() for bound in pc.min_max(plain(values)).values())
        if self.low is None:
            return counted._replace(low=low, high=high)
        return counted._replace(low=min(self.low, low), high=max(self.high, high))

    def finished(self) -> Statistics:
        """Long texts are cut, and a zero covers both of its signs."""
        if isinstance(self.low, str):
            return self._replace(low=self.low[:_LONGEST_BOUND], high=_cut_upwards(self.high))
        if isinstance(self.low, float):
            return self._replace(low=self.low or -0.0, high=self.high or 0.0)
        return self


def plain(values: Any) -> Any:
    """Dates and times as the numbers that they are stored as, since Python's own end at the year 9999."""
    if not pa.types.is_temporal(values.type):
        return values
    return values.cast(pa.int64() if values.type.bit_width == 64 else pa.int32())


def _cut_upwards(text: str) -> str | None:
    if len(text) <= _LONGEST_BOUND:
        return text
    for place in reversed(range(_LONGEST_BOUND)):
        if (code := ord(text[place])) not in (_LAST_BEFORE_SURROGATES, sys.maxunicode):
            return text[:place] + chr(code + 1)
    return None
