"""The keys of a B-tree index file: little-endian numbers or UTF-8, ordered by value and not by bytes."""

from __future__ import annotations

import struct
from collections.abc import Callable
from decimal import Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.format.types import FLOATS, TEXTS, TIMESTAMPS, DataType
from spark_de.format.values import NANOS_PER_UNIT
from spark_de.format.varint import encode_varints, read_varint, varint_sizes

_NUMBERS = {"BOOLEAN": "<?", "TINYINT": "<b", "SMALLINT": "<h", "INT": "<i", "DATE": "<i", "TIME": "<i"}
_NUMBERS |= {"BIGINT": "<q", "FLOAT": "<f", "DOUBLE": "<d"}
_LONG_DIGITS = 18
_EXACT = Context(prec=80)

KINDS = frozenset((*_NUMBERS, *TEXTS, *TIMESTAMPS, "DECIMAL"))


def byte_strings(data: Any, offsets: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def varints(values: np.ndarray) -> pa.Array:
    return byte_strings(encode_varints(values), np.r_[0, np.cumsum(varint_sizes(values))])


def joined(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))


def _fixed(numbers: np.ndarray) -> pa.Array:
    return byte_strings(numbers.tobytes(), np.arange(len(numbers) + 1) * numbers.itemsize)


def _canonical(values: pa.Array) -> np.ndarray:
    numbers: np.ndarray = values.to_numpy().copy()
    numbers[np.isnan(numbers)] = np.nan
    return numbers


def sort_order(values: pa.Array, of: DataType) -> np.ndarray:
    """A stable order of values without NULLs. As in Java, -0.0 is below 0.0 and NaN above all."""
    if of.kind in FLOATS:
        bits = _canonical(values).astype(np.float64).view(np.int64)
        values = pa.array(np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits))
    return np.asarray(pc.sort_indices(values).to_numpy(), np.int64)


def encode_keys(values: pa.Array, of: DataType) -> pa.Array:
    if of.kind in TEXTS:
        return values.cast(pa.large_binary())
    if of.kind in FLOATS:
        return _fixed(_canonical(values))
    if of.kind in TIMESTAMPS:
        unit = NANOS_PER_UNIT[values.type.unit]
        ticks = values.cast(pa.int64()).to_numpy()
        millis, rest = np.divmod(ticks * max(unit // 10**6, 1), max(10**6 // unit, 1))
        return _fixed(millis) if of.size <= 3 else joined(_fixed(millis), varints(rest * unit))
    if of.kind == "DECIMAL" and of.size <= _LONG_DIGITS:
        words = np.frombuffer(values.buffers()[1], "<i8", 2 * len(values), 16 * values.offset)
        return _fixed(words[::2])
    if of.kind == "DECIMAL":  # as Java's BigInteger.toByteArray
        numbers = (int(each.scaleb(of.scale, _EXACT)) for each in values.to_pylist())
        keys = [n.to_bytes((~n if n < 0 else n).bit_length() // 8 + 1, "big", signed=True) for n in numbers]
        return pa.array(keys, pa.large_binary())
    values = values.cast(pa.int32()) if pa.types.is_temporal(values.type) else values
    return _fixed(values.to_numpy(zero_copy_only=False))


def comparable(value: Any, of: DataType) -> Any:
    """An internal value, in the form that `key_reader` gives."""
    if of.kind in TEXTS:
        return value.encode(errors="surrogatepass")
    return (value != value, 0 if value != value else value) if of.kind in FLOATS else value


def key_reader(of: DataType) -> Callable[[bytes], Any]:
    """From a key to something that compares as Spark compares the values."""
    if of.kind in TEXTS:
        return bytes
    unpack = struct.Struct(_NUMBERS.get(of.kind, "<q")).unpack
    if of.kind in TIMESTAMPS and of.size > 3:
        return lambda key: unpack(key[:8])[0] * 10**6 + read_varint(key, 8)[0]
    if of.kind in TIMESTAMPS:
        return lambda key: unpack(key)[0] * 10**6
    if of.kind == "DECIMAL":
        order: Any = "little" if of.size <= _LONG_DIGITS else "big"
        return lambda key: Decimal(int.from_bytes(key, order, signed=True)).scaleb(-of.scale, _EXACT)
    if of.kind in FLOATS:
        return lambda key: comparable(unpack(key)[0], of)
    return lambda key: unpack(key)[0]
