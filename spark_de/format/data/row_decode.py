"""The rows of a `.row` file to Arrow, with one cursor per row moving in step.

`data` is a byte array and `at` holds a position in it for each value. Each function returns the
values, or None when they are only to be skipped, and the positions after them. Damaged input
raises ValueError or IndexError.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np
import pyarrow as pa

from spark_de.format.data.row_encode import (
    MAX_COMPACT_DECIMAL,
    TICKS_PER_MILLI,
    binary_from,
    binary_parts,
    offsets_of,
    plain_width,
)
from spark_de.format.varint import get_varints

Decoded = tuple[pa.Array, np.ndarray]


def decode_rows(
    data: np.ndarray, at: np.ndarray, types: Sequence[pa.DataType], wanted: Container[int]
) -> tuple[list[pa.Array], np.ndarray]:
    """One array for each field of the rows; None for the fields not wanted."""
    bitmap_size = (len(types) + 7) // 8
    bitmaps = data[np.arange(bitmap_size)[:, None] + at]
    any_null = np.bitwise_or.reduce(bitmaps, axis=1).tolist()
    at = at + bitmap_size
    columns = []
    for index, type_ in enumerate(types):
        byte = index >> 3
        bit = 1 << (index & 7)
        keep = index in wanted
        if any_null[byte] & bit:
            valid = bitmaps[byte] & bit == 0
            values, at[valid] = _decode(data, at[valid], type_, keep)
            columns.append(_spread(values, valid) if keep else None)
        else:
            values, at = _decode(data, at, type_, keep)
            columns.append(values)
    return columns, at


def _width(type_: pa.DataType) -> int:
    if pa.types.is_decimal128(type_):
        return 8 if type_.precision <= MAX_COMPACT_DECIMAL else 0
    return 1 if pa.types.is_boolean(type_) else plain_width(type_)


def _decode(data: np.ndarray, at: np.ndarray, type_: pa.DataType, keep: bool) -> Decoded:
    if not len(at):
        return pa.nulls(0, type_), at
    if width := _width(type_):
        return _from_numbers(_numbers(data, at, width), type_) if keep else None, at + width
    if pa.types.is_timestamp(type_):
        nanos, after = get_varints(data, at + 8)
        return _timestamps(_numbers(data, at, 8), nanos, type_) if keep else None, after
    if pa.types.is_struct(type_):
        fields = list(type_)
        children, after = decode_rows(data, at, [f.type for f in fields], range(len(fields) if keep else 0))
        return pa.StructArray.from_arrays(children, fields=fields) if keep else None, after
    if pa.types.is_map(type_):
        offsets, keys, at = _lists(data, at, type_.key_type, keep)
        item_offsets, items, after = _lists(data, at, type_.item_type, keep)
        if not np.array_equal(offsets, item_offsets) or (keep and keys.null_count):
            raise ValueError("a map's keys do not match its values")
        return pa.MapArray.from_arrays(_int32(offsets), keys, items, type=type_) if keep else None, after
    if pa.types.is_list(type_):
        offsets, values, after = _lists(data, at, type_.value_type, keep)
        return pa.ListArray.from_arrays(_int32(offsets), values, type=type_) if keep else None, after
    sizes, at = get_varints(data, at)
    if pa.types.is_fixed_size_list(type_):
        if (sizes != type_.list_size).any():
            raise ValueError(f"a vector does not have {type_.list_size} elements")
        values, after = _elements(data, at, sizes, type_.value_type, keep)
        return pa.FixedSizeListArray.from_arrays(values, type=type_) if keep else None, after
    if not keep:
        return None, at + sizes
    if pa.types.is_decimal128(type_):
        return _big_decimals(data, at, sizes, type_), at + sizes
    return _slices(data, at, sizes).cast(type_), at + sizes


def _lists(
    data: np.ndarray, at: np.ndarray, element: pa.DataType, keep: bool
) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    counts, at = get_varints(data, at)
    bitmap_sizes = (counts + 7) >> 3
    bitmaps, bitmap_offsets = binary_parts(_slices(data, at, bitmap_sizes))
    bitmaps = bitmaps[: bitmap_offsets[-1]]
    offsets = offsets_of(counts)
    at = at + bitmap_sizes
    if not bitmaps.any():
        return offsets, *_elements(data, at, counts, element, keep)
    bits = np.arange(offsets[-1]) + np.repeat(bitmap_offsets[:-1] * 8 - offsets[:-1], counts)
    valid = np.unpackbits(bitmaps, bitorder="little")[bits] == 0
    values, after = _elements(data, at, np.diff(offsets_of(valid)[offsets]), element, keep)
    return offsets, _spread(values, valid) if keep else None, after


def _elements(
    data: np.ndarray, at: np.ndarray, counts: np.ndarray, type_: pa.DataType, keep: bool
) -> Decoded:
    """`counts` values that follow one another at each position."""
    offsets = offsets_of(counts)
    if offsets[-1] > len(data):
        raise ValueError("a list is longer than its block")
    if width := _width(type_):
        if not keep:
            return None, at + counts * width
        raw = binary_parts(_slices(data, at, counts * width))[0][: offsets[-1] * width]
        return _from_numbers(raw.view(f"<i{width}"), type_), at + counts * width
    starts = np.empty(offsets[-1], np.int64)
    after = at.copy()
    unfinished = np.arange(len(at))
    for index in range(counts.max()):
        unfinished = unfinished[counts[unfinished] > index]
        starts[offsets[unfinished] + index] = here = after[unfinished]
        after[unfinished] = _decode(data, here, type_, keep=False)[1]
    return _decode(data, starts, type_, keep=True)[0] if keep else None, after


def _numbers(data: np.ndarray, at: np.ndarray, width: int) -> np.ndarray:
    at_every_byte: np.ndarray = np.ndarray((len(data) - width + 1,), f"<i{width}", data, strides=(1,))
    return at_every_byte[at]


def _from_numbers(numbers: np.ndarray, type_: pa.DataType) -> pa.Array:
    if pa.types.is_boolean(type_):
        return _array(np.packbits(numbers != 0, bitorder="little"), type_, len(numbers))
    if pa.types.is_decimal128(type_):
        return _array(np.stack([numbers, numbers >> 63], axis=1), type_, len(numbers))
    return _array(numbers, type_, len(numbers))


def _timestamps(millis: np.ndarray, nanos: np.ndarray, type_: pa.DataType) -> pa.Array:
    ticks = TICKS_PER_MILLI[type_.unit]
    values = millis * ticks + nanos // (1_000_000 // ticks)
    if (values // ticks != millis).any():
        raise ValueError(f"a value does not fit {type_}")
    return _array(values, type_, len(values))


def _big_decimals(data: np.ndarray, at: np.ndarray, sizes: np.ndarray, type_: pa.DataType) -> pa.Array:
    if sizes.min() < 1 or sizes.max() > 16:
        raise ValueError("a decimal does not have 1 to 16 bytes")
    source = (sizes - 1)[:, None] - np.arange(16)
    sign = (data[at] >> 7) * np.uint8(0xFF)
    return _array(np.where(source < 0, sign[:, None], data[at[:, None] + source.clip(0)]), type_, len(at))


def _slices(data: np.ndarray, at: np.ndarray, sizes: np.ndarray) -> pa.Array:
    """The given byte ranges, copied by Arrow: they are every other value of a view on `data`."""
    edges = np.empty(2 * len(at), np.int64)
    edges[0::2] = at
    edges[1::2] = at + sizes
    if edges[-1] > len(data) or (edges[1:] < edges[:-1]).any():
        raise ValueError("a value runs past the end of its row")
    return binary_from(data, edges).take(_array(np.arange(0, len(edges), 2), pa.int64(), len(at)))


def _spread(values: pa.Array, valid: np.ndarray) -> pa.Array:
    """The values at the true places of `valid`, with NULLs between."""
    buffers = [pa.py_buffer(np.packbits(valid, bitorder="little")), pa.py_buffer(np.cumsum(valid) - 1)]
    return values.take(pa.Array.from_buffers(pa.int64(), len(valid), buffers))


def _int32(offsets: np.ndarray) -> pa.Array:
    return _array(offsets, pa.int64(), len(offsets)).cast(pa.int32())


def _array(values: np.ndarray, type_: pa.DataType, length: int) -> pa.Array:
    return pa.Array.from_buffers(type_, length, [None, pa.py_buffer(values)])
