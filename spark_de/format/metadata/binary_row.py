"""Paimon's BinaryRow, which holds partition values and statistics.

Values are *internal values*: DATE is days, TIME is milliseconds, and a timestamp is nanoseconds
since the epoch. The rest are bool, int, float, Decimal, str and bytes.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from spark_de.format.types import BINARIES, TEXTS, TIMESTAMPS, DataType

EMPTY_ROW = bytes(12)

_FIXED = {
    kind: struct.Struct("<" + code)
    for kind, code in zip(
        ("BOOLEAN", "TINYINT", "SMALLINT", "INT", "BIGINT", "FLOAT", "DOUBLE", "DATE", "TIME"),
        "?bhiqfdii",
        strict=True,
    )
}
_LONG = _FIXED["BIGINT"]
_POINTER = struct.Struct("<II")  # a length or the nanoseconds, then the offset
_NANOS_PER_MILLI = 1_000_000


def scaled(unscaled: int, scale: int) -> Decimal:
    """A decimal from its digits, without the rounding that Decimal arithmetic applies."""
    return Decimal(f"{unscaled}e{-scale}")


def _unscaled(value: Decimal, scale: int) -> int:
    numerator, denominator = value.as_integer_ratio()
    return int(numerator * 10**scale // denominator)


def _header_size(arity: int) -> int:
    return (arity + 71) // 64 * 8


def arity(data: bytes) -> int:
    return int.from_bytes(data[:4], "big")


def read_value(data: bytes, index: int, of: DataType) -> Any:
    """One field of a stored row."""
    count = arity(data)
    if index >= count:
        raise ValueError(f"a row of {count} values has no value {index + 1}")
    if data[4 + (index + 8) // 8] >> (index % 8) & 1:
        return None
    slot = 4 + _header_size(count) + 8 * index
    if of.kind in _FIXED:
        return _FIXED[of.kind].unpack_from(data, slot)[0]
    if of.kind == "DECIMAL" and of.size <= 18:
        return scaled(_LONG.unpack_from(data, slot)[0], of.scale)
    if of.kind in TIMESTAMPS and of.size <= 3:
        return _LONG.unpack_from(data, slot)[0] * _NANOS_PER_MILLI
    low, offset = _POINTER.unpack_from(data, slot)
    if of.kind in TIMESTAMPS:
        return _LONG.unpack_from(data, 4 + offset)[0] * _NANOS_PER_MILLI + low
    start, length = (slot, data[slot + 7] & 0x7F) if data[slot + 7] & 0x80 else (4 + offset, low)
    if start + length > len(data):
        raise ValueError("a value lies outside its row")
    raw = data[start : start + length]
    if of.kind == "DECIMAL":
        return scaled(int.from_bytes(raw, "big", signed=True), of.scale)
    return raw.decode() if of.kind in TEXTS else raw


def decode_row(data: bytes, types: Sequence[DataType]) -> tuple[Any, ...]:
    if arity(data) != len(types):
        raise ValueError(f"a row holds {arity(data)} values where {len(types)} belong")
    return tuple(read_value(data, index, of) for index, of in enumerate(types))


def encode_row(values: Sequence[Any], types: Sequence[DataType]) -> bytes:
    """The bytes Java writes, which it compares bytewise to tell partitions apart."""
    header = _header_size(len(types))
    row = bytearray(header + 8 * len(types))
    for index, (value, of) in enumerate(zip(values, types, strict=True)):
        slot = header + 8 * index
        if value is None:
            row[(index + 8) // 8] |= 1 << (index % 8)
        if of.kind == "DECIMAL" and of.size > 18:
            raw = b""
            if value is not None:
                digits = _unscaled(value, of.scale)
                raw = digits.to_bytes((digits + (digits < 0)).bit_length() // 8 + 1, "big", signed=True)
            _POINTER.pack_into(row, slot, len(raw), len(row))
            row += raw.ljust(16, b"\0")
        elif of.kind in TIMESTAMPS and of.size > 3:
            millis, nanos = divmod(value or 0, _NANOS_PER_MILLI)
            _POINTER.pack_into(row, slot, nanos, len(row))
            row += _LONG.pack(millis)
        elif value is None:
            continue
        elif of.kind in TEXTS or of.kind in BINARIES:
            raw = value.encode() if isinstance(value, str) else value
            if len(raw) <= 7:
                row[slot : slot + 8] = raw.ljust(7, b"\0") + bytes([0x80 | len(raw)])
            else:
                _POINTER.pack_into(row, slot, len(raw), len(row))
                row += raw + bytes(-len(raw) % 8)
        elif of.kind == "DECIMAL":
            _LONG.pack_into(row, slot, _unscaled(value, of.scale))
        elif of.kind in TIMESTAMPS:
            _LONG.pack_into(row, slot, value // _NANOS_PER_MILLI)
        else:
            _FIXED[of.kind].pack_into(row, slot, value)
    return len(types).to_bytes(4, "big") + row
