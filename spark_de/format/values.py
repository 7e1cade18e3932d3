"""Between Arrow arrays and the internal values of `binary_row`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from spark_de.format.arrow_types import to_arrow
from spark_de.format.types import TIMESTAMPS, DataType

NANOS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def to_internal(array: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(array.type):
        factor = NANOS_PER_UNIT[array.type.unit]
        return [value and value * factor for value in array.cast(pa.int64()).to_pylist()]
    return list((array.cast(pa.int32()) if pa.types.is_temporal(array.type) else array).to_pylist())


def from_internal(values: Sequence[Any], of: DataType) -> pa.Array:
    target = to_arrow(of)
    if of.kind in TIMESTAMPS:
        values = [value and value // NANOS_PER_UNIT[target.unit] for value in values]
    return pa.array(values, target)
