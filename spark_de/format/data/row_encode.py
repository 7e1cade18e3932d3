"""Arrow to the rows of a `.row` file, a column at a time.

A row or struct is a null bitmap and then its non-null fields. A list is a varint count, a null
bitmap and its non-null elements; a map is two lists; a vector is a list without the bitmap.
Every function here returns one `large_binary` value for each input value.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput
from spark_de.format.varint import encode_varints, varint_sizes

MAX_COMPACT_DECIMAL = 18
TICKS_PER_MILLI = {"us": 1000, "ns": 1_000_000}
_BYTES = pa.large_binary()


def plain_width(type_: pa.DataType) -> int:
    """The width of a type that Arrow and a row store alike, else 0."""
    plain = (
        pa.types.is_signed_integer(type_)
        or type_ in (pa.float32(), pa.float64(), pa.date32(), pa.time32("ms"))
        or (pa.types.is_timestamp(type_) and type_.unit == "ms")
    )
    return type_.byte_width if plain else 0


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def binary_from(data: object, offsets: np.ndarray) -> pa.Array:
    """The pieces of a buffer between int64 offsets, without a copy."""
    return pa.Array.from_buffers(_BYTES, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def binary_parts(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and the offsets of a `large_binary` array."""
    _, offsets, data = array.buffers()
    return (
        np.frombuffer(data or b"", np.uint8),
        np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset),
    )


def encode_rows(columns: Sequence[pa.Array]) -> pa.Array:
    bitmaps = np.zeros((len(columns[0]), (len(columns) + 7) // 8), np.uint8)
    for index, column in enumerate(columns):
        if column.null_count:
            bitmaps[:, index >> 3] |= _nulls(column).view(np.uint8) << (index & 7)
    return _join(_fixed(bitmaps), *map(_encode, columns))


def _encode(array: pa.Array) -> pa.Array:
    """Each value's bytes; none for a NULL."""
    if array.null_count == len(array):
        return binary_from(b"", np.zeros(len(array) + 1, np.int64))
    encoded = _encode_slots(array)
    return pc.if_else(array.is_valid(), encoded, pa.scalar(b"", _BYTES)) if array.null_count else encoded


def _encode_slots(array: pa.Array) -> pa.Array:
    type_ = array.type
    if plain_width(type_):
        return _fixed(_raw(array))
    if pa.types.is_boolean(type_):
        return _fixed(_raw(array.cast(pa.int8())))
    if pa.types.is_timestamp(type_):
        ticks = TICKS_PER_MILLI[type_.unit]
        millis, rest = np.divmod(_raw(array).view(np.int64), ticks)
        return _join(_fixed(millis), _varints(rest.ravel() * (1_000_000 // ticks)))
    if pa.types.is_decimal128(type_):
        raw = _raw(array)
        return _fixed(raw[:, :8]) if type_.precision <= MAX_COMPACT_DECIMAL else _big_integers(raw[:, ::-1])
    if pa.types.is_struct(type_):
        return encode_rows(array.flatten())
    if pa.types.is_fixed_size_list(type_):
        if array.flatten().null_count:
            raise InvalidInput("A vector cannot hold a NULL element. Make the whole vector NULL instead.")
        size = type_.list_size
        offsets = np.arange(len(array) + 1) * size
        values = array.values.slice(array.offset * size, len(array) * size)
        return _join(_varints(np.diff(offsets)), _elements(values, offsets))
    if pa.types.is_list(type_) or pa.types.is_map(type_):
        offsets = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)
        values = array.values.slice(offsets[0], offsets[-1] - offsets[0])
        offsets = offsets.astype(np.int64) - offsets[0]
        children = values.flatten() if pa.types.is_map(type_) else [values]
        return _join(*(_lists(child, offsets) for child in children))
    return _with_length(binary_from(*binary_parts(array.cast(_BYTES))))


def _lists(values: pa.Array, offsets: np.ndarray) -> pa.Array:
    counts = np.diff(offsets)
    bitmap_offsets = offsets_of((counts + 7) >> 3)
    bitmaps = np.zeros(bitmap_offsets[-1], np.uint8)
    if values.null_count:
        nulls = np.flatnonzero(_nulls(values))
        owners = np.searchsorted(offsets, nulls, side="right") - 1
        bits = nulls - offsets[owners]
        np.bitwise_or.at(bitmaps, bitmap_offsets[owners] + (bits >> 3), (1 << (bits & 7)).astype(np.uint8))
    return _join(_varints(counts), binary_from(bitmaps, bitmap_offsets), _elements(values, offsets))


def _elements(values: pa.Array, offsets: np.ndarray) -> pa.Array:
    if len(values) and not values.null_count and (width := plain_width(values.type)):
        return binary_from(_raw(values).ravel(), offsets * width)
    data, starts = binary_parts(_encode(values))
    return binary_from(data, starts[offsets])


def _big_integers(big_endian: np.ndarray) -> pa.Array:
    """Two's complement without the leading bytes that only repeat the sign."""
    sign_of_next = (big_endian[:, 1:] >> 7) * np.uint8(0xFF)
    needed = np.ones(big_endian.shape, bool)
    needed[:, :-1] = np.logical_or.accumulate(big_endian[:, :-1] != sign_of_next, axis=1)
    return _with_length(binary_from(big_endian[needed], offsets_of(needed.sum(axis=1))))


def _nulls(array: pa.Array) -> np.ndarray:
    return array.is_null().to_numpy(zero_copy_only=False)


def _raw(array: pa.Array) -> np.ndarray:
    width = array.type.byte_width
    data = np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width)
    return data.reshape(-1, width)


def _fixed(matrix: np.ndarray) -> pa.Array:
    width = matrix.shape[1] * matrix.itemsize
    return binary_from(matrix.ravel(), np.arange(len(matrix) + 1) * width)


def _varints(values: np.ndarray) -> pa.Array:
    return binary_from(encode_varints(values), offsets_of(varint_sizes(values)))


def _with_length(values: pa.Array) -> pa.Array:
    return _join(_varints(np.diff(binary_parts(values)[1])), values)


def _join(*parts: pa.Array) -> pa.Array:
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, pa.scalar(b"", _BYTES))
