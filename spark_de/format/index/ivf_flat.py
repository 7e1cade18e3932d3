"""Decode paimon-vindex's IVF-FLAT files: a header, a directory, and the vectors in lists around centroids."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from spark_de.format.varint import decode_varints

_HEADER = struct.Struct("<4sIiiIqI32s")
_LIST_HEADER = struct.Struct("<qi")
_ENTRY = np.dtype([("offset", "<i8"), ("count", "<i4"), ("id_bytes", "<i4")])
_METRICS = ("l2", "inner_product", "cosine")

HEADER_BYTES = _HEADER.size


class Header(NamedTuple):
    dimension: int
    lists: int
    metric: str
    vectors: int

    @property
    def directory_bytes(self) -> int:
        """The directory follows the header."""
        return self.lists * (4 * self.dimension + _ENTRY.itemsize)


class Place(NamedTuple):
    """Where a list lies in the file."""

    offset: int
    length: int
    vectors: int


def decode_header(data: bytes) -> Header:
    magic, version, dimension, lists, metric, vectors, flags, reserved = _HEADER.unpack(data)
    if (magic, version, flags) != (b"LFVI", 1, 1) or any(reserved):
        raise ValueError("it is no IVF-FLAT index of version 1")
    if dimension < 1 or lists < 1 or vectors < 0 or metric >= len(_METRICS):
        raise ValueError("its header is not valid")
    return Header(dimension, lists, _METRICS[metric], vectors)


def decode_directory(data: bytes, header: Header) -> tuple[np.ndarray, list[Place]]:
    """The centroid and the place of each list."""
    centroids = np.frombuffer(data, "<f4", header.lists * header.dimension)
    places = []
    for offset, count, id_bytes in np.frombuffer(data, _ENTRY, header.lists, centroids.nbytes).tolist():
        if min(offset, count, id_bytes) < 0:
            raise ValueError("its directory is not valid")
        length = _LIST_HEADER.size + id_bytes + 4 * count * header.dimension
        places.append(Place(offset, length if count else 0, count))
    if sum(place.vectors for place in places) != header.vectors:
        raise ValueError("its lists do not add up to its number of vectors")
    return centroids.reshape(header.lists, header.dimension), places


def decode_list(data: bytes | memoryview, place: Place, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Row positions and their vectors. Those are copied, since they are not aligned in the file."""
    if not place.vectors:
        return np.empty(0, np.int64), np.empty((0, dimension), np.float32)
    first, id_bytes = _LIST_HEADER.unpack_from(data)
    start = _LIST_HEADER.size + id_bytes
    steps = decode_varints(data[_LIST_HEADER.size : start])
    if len(data) != place.length or len(steps) != place.vectors:
        raise ValueError("a list does not match its directory")
    matrix = np.frombuffer(data, "<f4", offset=start).reshape(place.vectors, dimension)
    return first + np.cumsum(steps.view(np.int64)), matrix.copy()
