"""Thrift's compact protocol, in which Parquet keeps its footer and its page headers.

It needs no schema: each value keeps its type, so fields that we do not know are written back as they were.
Damaged input raises ValueError or IndexError; the caller knows which file to name.
"""

from __future__ import annotations

from typing import Any

from spark_de.format.varint import read_varint, signed_varint, varint

_TRUE = 1
_FALSE = 2
_BYTE = 3
I16 = 4
I32 = 5
I64 = 6
_DOUBLE = 7
_BINARY = 8
LIST = 9
STRUCT = 12
_WHOLE = (I16, I32, I64)
_TRUTHS = (_TRUE, _FALSE)

#: The type and the value of each field, by its number. A list's value is its items' type, and the items.
Struct = dict[int, tuple[int, Any]]


def decode(data: bytes | memoryview, start: int = 0, *, depth: int) -> tuple[Struct, int]:
    """The struct at `start`, and where it ends.

    It is followed through `depth` more structs. The lists and structs in the last stay bytes, which is quicker.
    """
    fields: Struct = {}
    number = 0
    at = start
    while header := data[at]:
        at += 1
        if header >> 4:
            number += header >> 4
        else:
            number, at = _read(data, at, I16, 0)
        kind = header & 15
        value: Any = None  # a field's truth is in its type
        if kind in _WHOLE:  # most are, so they take no further call
            value = data[at]
            if value > 0x7F:
                value, at = read_varint(data, at)
            else:
                at += 1
            value = (value >> 1) ^ -(value & 1)
        elif kind in (LIST, STRUCT) and not depth:
            stop = _skip(data, at, kind)
            value = bytes(data[at:stop])
            at = stop
        elif kind not in _TRUTHS:
            value, at = _read(data, at, kind, depth)
        fields[number] = (kind, value)
    return fields, at + 1


def _read(data: bytes | memoryview, at: int, kind: int, depth: int) -> tuple[Any, int]:
    if kind in _WHOLE:
        zigzag, at = read_varint(data, at)
        return (zigzag >> 1) ^ -(zigzag & 1), at
    if kind == STRUCT:
        return decode(data, at, depth=depth - 1)
    if kind == LIST:
        of, count, at = _list_header(data, at)
        items = []
        for _ in range(count):
            item, at = _read(data, at, of, depth)
            items.append(item)
        return (of, items), at
    start = read_varint(data, at)[1] if kind == _BINARY else at
    stop = _skip(data, at, kind)
    return bytes(data[start:stop]), stop


def _skip(data: bytes | memoryview, at: int, kind: int) -> int:
    """Where the value at `at` ends."""
    if kind in _WHOLE:
        while data[at] > 0x7F:
            at += 1
        return at + 1
    if kind == STRUCT:
        while header := data[at]:
            at = at + 1 if header >> 4 else _skip(data, at + 1, I16)
            if header & 15 not in _TRUTHS:
                at = _skip(data, at, header & 15)
        return at + 1
    if kind == LIST:
        of, count, at = _list_header(data, at)
        for _ in range(count):
            at = _skip(data, at, of)
        return at
    if kind == _BINARY:
        size, at = read_varint(data, at)
        return at + size
    if kind not in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        raise ValueError(f"its metadata has a value of the unknown type {kind}")
    return at + (8 if kind == _DOUBLE else 1)


def _list_header(data: bytes | memoryview, at: int) -> tuple[int, int, int]:
    """The type of the items, their number, and where they start."""
    count, kind = divmod(data[at], 16)
    at += 1
    if count == 15:
        count, at = read_varint(data, at)
    if count > len(data) - at:
        raise ValueError("a list in its metadata is cut short")
    return kind, count, at


def encode(fields: Struct) -> bytes:
    out = bytearray()
    _write(out, STRUCT, fields)
    return bytes(out)


def _write(out: bytearray, kind: int, value: Any) -> None:
    if kind in _WHOLE:
        out += signed_varint(value)
    elif kind != _BINARY and isinstance(value, bytes):
        out += value
    elif kind == STRUCT:
        _write_fields(out, value)
    elif kind == LIST:
        of, items = value
        out.append(min(len(items), 15) << 4 | of)
        if len(items) >= 15:
            out += varint(len(items))
        for item in items:
            _write(out, of, item)
    else:
        out += varint(len(value))
        out += value


def _write_fields(out: bytearray, fields: Struct) -> None:
    last = 0
    for number in sorted(fields):
        kind, value = fields[number]
        if 0 < number - last <= 15:
            out.append((number - last) << 4 | kind)
        else:
            out.append(kind)
            _write(out, I16, number)
        if kind in _WHOLE:
            out += signed_varint(value)
        elif kind not in _TRUTHS:
            _write(out, kind, value)
        last = number
    out.append(0)
