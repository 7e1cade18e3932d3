"""Conversions between Arrow arrays and internal values.

Internal values are bool, int, float, Decimal, str and bytes; a DATE counts days, a TIME milliseconds
and a timestamp nanoseconds since the epoch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.expr.types import INT, LONG, NANOS_PER


def to_values(array: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(array.type):
        nanos = NANOS_PER[array.type.unit]
        return [None if each is None else each * nanos for each in array.cast(LONG).to_pylist()]
    return (array.cast(INT) if pa.types.is_temporal(array.type) else array).to_pylist()


def from_values(values: Sequence[Any], type_: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(type_):
        nanos = NANOS_PER[type_.unit]
        values = [None if each is None else each // nanos for each in values]
    return pa.array(values, type_)


def map_distinct(array: pa.Array, function: Callable[[Any], Any], type_: pa.DataType) -> pa.Array:
    """Apply a Python function once to each distinct value, for what no Arrow kernel does exactly."""
    encoded = array.dictionary_encode()
    return pa.array([function(each) for each in encoded.dictionary.to_pylist()], type_).take(encoded.indices)


def patch(result: pa.Array, where: pa.Array, source: pa.Array, function: Callable[[Any], Any]) -> pa.Array:
    """`result`, with the rows in `where` worked out from `source` by a Python function instead."""
    if not where.true_count:
        return result
    where = where.fill_null(False)
    return pc.replace_with_mask(result, where, map_distinct(source.filter(where), function, result.type))


def to_numpy(array: pa.Array, null: int = 0) -> np.ndarray:
    return (array.fill_null(null) if array.null_count else array).to_numpy()


def from_numpy(values: np.ndarray, nulls_of: pa.Array) -> pa.Array:
    mask = nulls_of.is_null().to_numpy(zero_copy_only=False) if nulls_of.null_count else None
    return pa.array(values, mask=mask)
