"""Delta's deletion vectors. Each lies in the log itself, or in a file that is laid out like Paimon's."""

from __future__ import annotations

import base64
import struct
import uuid

from pyroaring import BitMap64, FrozenBitMap

from spark_de.format.data.deletion_vector import decode_vector

#: Z85 is Base85 with another alphabet.
_FROM_Z85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
_PORTABLE = struct.pack("<i", 1681511377)
_UUID_LENGTH = 20
_MOST_ROWS = 2**32


def file_path(encoded: str) -> str:
    """The path in the table's folder that a prefix and a UUID stand for."""
    prefix = encoded[:-_UUID_LENGTH]
    name = f"deletion_vector_{uuid.UUID(bytes=_decoded(encoded[-_UUID_LENGTH:]))}.bin"
    return f"{prefix}/{name}" if prefix else name


def inline_positions(encoded: str, size: int) -> FrozenBitMap:
    body = _decoded(encoded)[:size]
    if not body.startswith(_PORTABLE):
        raise ValueError("a deletion vector is not in the portable format")
    return FrozenBitMap(iter(BitMap64.deserialize(body[len(_PORTABLE) :])))


def stored_positions(framed: bytes) -> FrozenBitMap:
    return FrozenBitMap(decode_vector(framed, _MOST_ROWS).tolist())


def _decoded(text: str) -> bytes:
    return base64.b85decode(text.translate(_FROM_Z85))
