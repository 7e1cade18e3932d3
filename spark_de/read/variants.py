"""Put shredded VARIANT values together again, as Parquet's specification of shredding lays down.

Each level of a shredded value is a struct. `typed_value` holds it if it has the shredded type, and `value` holds
it, or an object's remaining members, in the variant encoding.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from decimal import Context
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from spark_de.errors import Unsupported
from spark_de.format.arrow_types import VARIANT, is_bytes, is_text
from spark_de.format.nested import join_struct, null_mask, split_list

_NULL = b"\0"
_SHORT_STRING = 1
_OBJECT = 2
_ARRAY = 3
#: The encoding's number for each type of fixed width, and its layout.
_FIXED = {
    pa.int8(): (3, "<b"),
    pa.int16(): (4, "<h"),
    pa.int32(): (5, "<i"),
    pa.int64(): (6, "<q"),
    pa.float64(): (7, "<d"),
    pa.float32(): (14, "<f"),
}
_EXACT = Context(prec=40)


def unshredded(array: pa.Array) -> pa.Array:
    """A column of variants as `value` and `metadata`, however its file has laid it out."""
    metadata = array.field("metadata")
    if "typed_value" not in array.type.names:
        return join_struct(VARIANT, [array.field("value"), metadata], null_mask(array))
    values = [value or _NULL for value in _values(array, metadata.to_pylist())]
    return join_struct(VARIANT, [pa.array(values, pa.binary()), metadata.fill_null(b"")], null_mask(array))


def _values(level: pa.Array, metadata: Sequence[bytes]) -> list[bytes | None]:
    """The encoded value of each row. None is a member that its object lacks."""
    parts = dict(zip(level.type.names, level.flatten(), strict=True))
    values = parts["value"].to_pylist() if "value" in parts else [None] * len(level)
    if "typed_value" not in parts:
        return values
    typed = parts["typed_value"]
    rows = np.flatnonzero(typed.is_valid().to_numpy(zero_copy_only=False)).tolist()
    typed = typed.drop_null()
    own = [metadata[row] for row in rows]
    if pa.types.is_struct(typed.type):
        encoded = _objects(typed, [values[row] for row in rows], own)
    elif pa.types.is_nested(typed.type):
        encoded = _arrays(typed, own)
    else:
        encoded = _scalars(typed)
    for row, value in zip(rows, encoded, strict=True):
        values[row] = value
    return values


def _arrays(typed: pa.Array, metadata: Sequence[bytes]) -> Iterator[bytes]:
    counts, items = split_list(typed)
    repeated = [own for own, count in zip(metadata, counts, strict=True) for _ in range(count)]
    elements = [value or _NULL for value in _values(items, repeated)]
    for start, stop in pairwise(accumulate(counts.tolist(), initial=0)):
        offsets = list(accumulate(map(len, elements[start:stop]), initial=0))
        width = _width(offsets[-1])
        is_large = stop - start > 255
        header = bytes([is_large << 4 | (width - 1) << 2 | _ARRAY])
        count = _packed([stop - start], 4 if is_large else 1)
        yield b"".join((header, count, _packed(offsets, width), *elements[start:stop]))


def _objects(typed: pa.Array, rests: Sequence[bytes | None], metadata: Sequence[bytes]) -> Iterator[bytes]:
    columns = [_values(member, metadata) for member in typed.flatten()]
    names = typed.type.names
    for row, rest in enumerate(rests):
        keys, ids = _dictionary(metadata[row])
        members = dict(_members(rest)) if rest else {}
        members |= {
            ids[name]: own[row] or _NULL for name, own in zip(names, columns, strict=True) if own[row]
        }
        # Spark looks for a member by bisection, in the order of Java's strings.
        order = sorted(members, key=lambda key: keys[key].encode("utf-16-be"))
        offsets = list(accumulate((len(members[key]) for key in order), initial=0))
        id_width = _width(max(order, default=0))
        width = _width(offsets[-1])
        is_large = len(order) > 255
        header = bytes([is_large << 6 | (id_width - 1) << 4 | (width - 1) << 2 | _OBJECT])
        count = _packed([len(order)], 4 if is_large else 1)
        index = _packed(order, id_width) + _packed(offsets, width)
        yield b"".join((header, count, index, *(members[key] for key in order)))


def _members(value: bytes) -> Iterator[tuple[int, bytes]]:
    """The key ids and values of an encoded object. The values may lie in any order."""
    if value[0] & 3 != _OBJECT:
        raise ValueError("the rest of a shredded VARIANT object is not an object")
    width = (value[0] >> 2 & 3) + 1
    id_width = (value[0] >> 4 & 3) + 1
    at = 5 if value[0] >> 6 & 1 else 2
    count = int.from_bytes(value[1:at], "little")
    ids = _unpacked(value, at, count, id_width)
    offsets = _unpacked(value, at + count * id_width, count + 1, width)
    data = value[at + count * id_width + (count + 1) * width :]
    stops = dict(pairwise(sorted(offsets)))
    return ((key, data[start : stops[start]]) for key, start in zip(ids, offsets, strict=False))


@lru_cache(maxsize=64)
def _dictionary(metadata: bytes) -> tuple[list[str], dict[str, int]]:
    """The keys that a variant's objects use, and the id of each."""
    width = (metadata[0] >> 6) + 1
    count, *_ = _unpacked(metadata, 1, 1, width)
    offsets = _unpacked(metadata, 1 + width, count + 1, width)
    data = metadata[1 + width * (count + 2) :]
    keys = [data[start:stop].decode() for start, stop in pairwise(offsets)]
    return keys, {key: number for number, key in enumerate(keys)}


def _scalars(typed: pa.Array) -> Iterator[bytes]:
    of = typed.type
    if pa.types.is_boolean(of):
        return (_primitive(1 if value else 2, b"") for value in typed.to_pylist())
    if is_text(of):
        return map(_string, typed.cast(pa.binary()).to_pylist())
    if is_bytes(of):
        return (_primitive(15, _packed([len(value)], 4) + value) for value in typed.to_pylist())
    if pa.types.is_decimal(of):
        number, size = (8, 4) if of.precision <= 9 else (9, 8) if of.precision <= 18 else (10, 16)
        digits = (int(value.scaleb(of.scale, _EXACT)) for value in typed.to_pylist())
        return (
            _primitive(number, bytes([of.scale]) + n.to_bytes(size, "little", signed=True)) for n in digits
        )
    if pa.types.is_date32(of):
        number = 11
        layout = "<i"
        typed = typed.cast(pa.int32())
    elif pa.types.is_timestamp(of):
        number = 12 if of.tz else 13
        layout = "<q"
        typed = typed.cast(pa.timestamp("us", of.tz)).cast(pa.int64())
    elif of in _FIXED:
        number, layout = _FIXED[of]
    else:
        raise Unsupported(
            f"spark-de cannot read VARIANT values that are shredded as {of}. Leave the column out."
        )
    return (_primitive(number, struct.pack(layout, value)) for value in typed.to_pylist())


def _string(text: bytes) -> bytes:
    if len(text) < 64:
        return bytes([len(text) << 2 | _SHORT_STRING]) + text
    return _primitive(16, _packed([len(text)], 4) + text)


def _primitive(number: int, body: bytes) -> bytes:
    return bytes([number << 2]) + body


def _width(largest: int) -> int:
    return max((largest.bit_length() + 7) // 8, 1)


def _packed(numbers: Sequence[int], width: int) -> bytes:
    return b"".join(number.to_bytes(width, "little") for number in numbers)


def _unpacked(data: bytes, at: int, count: int, width: int) -> list[int]:
    if at + count * width > len(data):
        raise ValueError("a VARIANT value is cut short")
    return [int.from_bytes(data[i : i + width], "little") for i in range(at, at + count * width, width)]
