"""Paimon's two serialized references to a BLOB: a descriptor names a file, and a view a cell of another table.

In memory both are a uri, an offset and a length. A view has a uri of its own kind and its row id as the offset,
so that whatever copies descriptors copies views too.

In memory, the uri of a link may end in the checksum of the stamp that its file must still have. That is never stored.
"""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from spark_de.errors import CorruptTable, Unsupported

DESCRIPTOR_MAGIC = b"CSEDBOLB"
VIEW_MAGIC = b"WEIVBOLB"
VIEW_SCHEME = "paimon-view:"

STAMP_MARK = "#stamp="

_STAMPED = re.compile(rf"(?s)(.*){STAMP_MARK}([0-9a-f]{{8}})")
_VIEW_URI = re.compile(rf"(?s){VIEW_SCHEME}(.*)#([0-9]{{1,9}})")


class View(NamedTuple):
    """`table` is `database.table`."""

    table: str
    field_id: int
    row_id: int


def encode_descriptor(uri: str, offset: int, length: int) -> bytes:
    """A reference to bytes in another file. A length of -1 means "to the end"."""
    name = uri.encode()
    return b"\2" + DESCRIPTOR_MAGIC + struct.pack(f"<i{len(name)}sqq", len(name), name, offset, length)


def decode_descriptor(data: bytes | memoryview) -> tuple[str, int, int]:
    """The URI, offset and length in a descriptor of version 1 or 2."""
    data = bytes(data)
    has_magic = data[1:9] == DESCRIPTOR_MAGIC
    if has_magic and data[0] > 2:
        raise Unsupported(f"BLOB descriptors of version {data[0]} are not supported; 1 and 2 are.")
    body = data[9:] if has_magic else data[1:]
    name_size = int.from_bytes(body[:4], "little")
    if data[:1] == (b"\2" if has_magic else b"\1") and len(body) == name_size + 20:
        offset, length = struct.unpack("<qq", body[-16:])
        if offset >= 0 and length >= -1:
            try:
                return body[4:-16].decode(), offset, length
            except UnicodeDecodeError:
                pass
    raise CorruptTable(f"A value of {len(data)} bytes that starts {data[:12]!r} is not a BLOB descriptor.")


def descriptor_text(data: bytes) -> str:
    """A serialized descriptor as Java prints it."""
    uri, offset, length = decode_descriptor(data)
    return f"BlobDescriptor{{version={data[0]}, uri='{uri}', offset={offset}, length={length}}}"


def encode_view(view: View) -> bytes:
    name = view.table.encode()
    return b"\1" + VIEW_MAGIC + struct.pack(f"<i{len(name)}siq", len(name), name, view.field_id, view.row_id)


def decode_view(data: bytes | memoryview) -> View:
    data = bytes(data)
    name_size = int.from_bytes(data[9:13], "little")
    if data[:9] == b"\1" + VIEW_MAGIC and len(data) == name_size + 25:
        field_id, row_id = struct.unpack("<iq", data[-12:])
        if 0 <= field_id < 10**9 and row_id >= 0:
            return View(data[13:-12].decode(errors="replace"), field_id, row_id)
    raise CorruptTable(f"A value of {len(data)} bytes that starts {data[:12]!r} is not a BLOB view.")


def split_stamp(uri: str) -> tuple[str, str | None]:
    match = _STAMPED.fullmatch(uri)
    return (match[1], match[2]) if match else (uri, None)


def as_view(uri: str, offset: int) -> View | None:
    """The view that a descriptor in memory stands for, if it is one."""
    match = _VIEW_URI.fullmatch(uri)
    return View(match[1], int(match[2]), offset) if match else None


def view_descriptor(view: View) -> tuple[str, int, int]:
    return f"{VIEW_SCHEME}{view.table}#{view.field_id}", view.row_id, -1


def is_reference(data: bytes | memoryview) -> bool:
    """Whether bytes given for a BLOB start as a serialized descriptor or view does."""
    return bytes(data[:9]) in (b"\2" + DESCRIPTOR_MAGIC, b"\1" + VIEW_MAGIC)


def decode_reference(data: bytes | memoryview) -> tuple[str, int, int]:
    """The uri, offset and length in memory of a serialized descriptor or view."""
    if bytes(data[1:9]) != VIEW_MAGIC:
        return decode_descriptor(data)
    return view_descriptor(decode_view(data))


def encode_reference(uri: str, offset: int, length: int) -> bytes:
    view = as_view(uri, offset)
    return encode_view(view) if view else encode_descriptor(split_stamp(uri)[0], offset, length)
