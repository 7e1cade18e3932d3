"""Deletion files: a version byte, then one checksummed Roaring bitmap per data file."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from zlib_ng.zlib_ng import crc32

from spark_de.format.metadata.index_manifest import VectorSlot

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from pyroaring import FrozenBitMap

    #: Row ids or positions, ascending and unique.
    Positions = NDArray[np.int64]

_MAGIC_32 = struct.pack(">i", 1581511376)
_MAGIC_64 = struct.pack("<i", 1681511377)
FRAME = 8  # the size before a body and the checksum after it


def decode_vector(data: bytes, row_count: int) -> Positions:
    """The positions in the vector at the start of `data`. Its magic tells 32 from 64 bits."""
    from pyroaring import BitMap, BitMap64

    (size,) = struct.unpack_from(">i", data)
    body = data[4 : 4 + size]
    if size < 4 or struct.unpack_from(">I", data, 4 + size)[0] != crc32(body):
        raise ValueError("a deletion vector fails its checksum")
    if body[:4] not in (_MAGIC_32, _MAGIC_64):
        raise ValueError("it holds no deletion vector where one belongs")
    bitmap = (BitMap if body[:4] == _MAGIC_32 else BitMap64).deserialize(body[4:])
    if bitmap and bitmap.max() >= row_count:
        raise ValueError(f"it hides position {bitmap.max()} in a file of {row_count} rows")
    return np.asarray(bitmap.to_array()).astype(np.int64)


def encode_vectors(
    vectors: Mapping[str, Positions | FrozenBitMap], *, wide: bool
) -> tuple[bytes, tuple[VectorSlot, ...]]:
    """A deletion file for positions by data file name, and where each vector lies in it."""
    from pyroaring import BitMap, BitMap64

    out = bytearray(b"\x01")
    slots = []
    for name, given in vectors.items():
        bitmap: BitMap | BitMap64
        positions = given if isinstance(given, np.ndarray) else np.asarray(given.to_array())
        if needs_64 := wide or positions[-1] >= 2**31:
            bitmap = BitMap64(array("Q", positions.astype(np.uint64).tobytes()))
        else:
            bitmap = BitMap(array("I", positions.astype(np.uint32).tobytes()))
        bitmap.run_optimize()
        body = (_MAGIC_64 if needs_64 else _MAGIC_32) + bitmap.serialize()
        slots.append(VectorSlot(name, len(out), len(body) + (FRAME if needs_64 else 0), len(bitmap)))
        out += struct.pack(">i", len(body)) + body + struct.pack(">I", crc32(body))
    return bytes(out), tuple(slots)
