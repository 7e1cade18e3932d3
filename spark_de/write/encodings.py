"""Choose each Parquet column's encoding from the first values of its file.

Floats stay plain. BYTE_STREAM_SPLIT would suit them, but Spark 4.1 and Paimon 2.0 cannot read it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DICTIONARY = "RLE_DICTIONARY"
DELTA = "DELTA_BINARY_PACKED"
PLAIN = "PLAIN"
_SAMPLE = 4096
_MINIBLOCK = 64  # deltas that share one bit width
#: Wider deltas are hashes or coarse times. Plain values are as small, and are written 1.5 times as fast.
_MOST_DELTA_BITS = 40


def choose_encodings(rows: pa.Table) -> dict[str, str]:
    """The encoding of each leaf, by its dotted path."""
    sample = rows.slice(0, _SAMPLE)
    columns = zip(sample.schema.names, sample.columns, strict=True)
    found: dict[str, str] = {}
    for path, encoding in (
        leaf for name, column in columns for leaf in _leaves(column.combine_chunks(), name)
    ):
        # A column `a.b` and the member `b` of a struct `a` share a path, so they share an encoding.
        found[path] = encoding if found.get(path, encoding) == encoding else PLAIN
    return found


def _leaves(array: pa.Array, path: str) -> Iterator[tuple[str, str]]:
    if pa.types.is_struct(array.type):
        for member, values in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(values, f"{path}.{member.name}")
    elif pa.types.is_map(array.type):
        yield from _leaves(array.keys, f"{path}.key_value.key")
        yield from _leaves(array.items, f"{path}.key_value.value")
    elif pa.types.is_list(array.type):
        yield from _leaves(array.slice(0, _SAMPLE).flatten(), f"{path}.list.element")
    else:
        yield path, _encoding(array.slice(0, _SAMPLE))


def _encoding(sample: pa.Array) -> str:
    """A dictionary pays only where values repeat. Packed deltas decode several times faster than plain values."""
    distinct = len(pc.unique(sample))
    bits = _delta_bits(sample)
    if distinct <= 0.7 * len(sample):
        return DELTA if bits < math.log2(distinct or 1) else DICTIONARY
    return DELTA if bits <= _MOST_DELTA_BITS else PLAIN


def _delta_bits(sample: pa.Array) -> float:
    """About how many bits a value takes as a packed delta. Infinite if Parquet does not store it as an integer."""
    of = sample.type
    if pa.types.is_decimal(of) and of.precision <= 18:
        sample = sample.view(pa.decimal128(of.precision, 0)).cast(pa.int64())
    elif pa.types.is_integer(of) or pa.types.is_date32(of) or (pa.types.is_timestamp(of) and of.unit != "ns"):
        sample = sample.view(pa.type_for_alias(f"int{of.bit_width}"))
    else:
        return math.inf
    deltas = np.diff(sample.drop_null().to_numpy().astype(np.float64))
    if not len(deltas):
        return math.inf
    starts = np.arange(0, len(deltas), _MINIBLOCK)
    spreads = np.maximum.reduceat(deltas, starts) - np.minimum.reduceat(deltas, starts)
    return float(np.ceil(np.log2(spreads + 1)).mean())
