"""Paimon's `.blob` files.

A file is its records, an index of one record length per row, the index's length and a version.
A record is a magic number, the payload, the record's length and a CRC-32 of those three.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from spark_de.errors import CorruptTable, InvalidInput
from spark_de.format.varint import decode_deltas, encode_deltas
from spark_de.storage import Store

NULL = -1
PLACEHOLDER = -2
"""The row's value is in an older file."""

_MAGIC = struct.pack("<i", 1481511375)
_MAGIC_CRC = crc32(_MAGIC)
_TRAILER = struct.Struct("<qI")
_OVERHEAD = len(_MAGIC) + _TRAILER.size
_FOOTER = struct.Struct("<iB")
_VERSION = 1
_MAX_VARINT = 10
_CHUNK = 8 << 20


class BlobFileWriter:
    """Writes one column's values, in row order, to a binary sink."""

    def __init__(self, sink: Any) -> None:
        self._sink = sink
        self._lengths = array("q")
        self.size = 0

    @property
    def rows(self) -> int:
        return len(self._lengths)

    def add(self, payload: bytes | memoryview | pa.Buffer) -> None:
        view = memoryview(payload)
        if view.nbytes > 1 << 14:
            self.add_stream((view,))
        else:
            trailer = self._end_record(view.nbytes, crc32(view, _MAGIC_CRC))
            self._sink.write(b"".join((_MAGIC, view, trailer)))

    def add_stream(self, chunks: Iterable[bytes | memoryview]) -> None:
        """Add one value that arrives in pieces."""
        self._sink.write(_MAGIC)
        length = 0
        crc = _MAGIC_CRC
        for chunk in chunks:
            self._sink.write(chunk)
            length += memoryview(chunk).nbytes
            crc = crc32(chunk, crc)
        self._sink.write(self._end_record(length, crc))

    def add_nulls(self, n: int) -> None:
        self._lengths.extend(array("q", [NULL]) * n)

    def add_placeholders(self, n: int) -> None:
        self._lengths.extend(array("q", [PLACEHOLDER]) * n)

    def finish(self) -> int:
        """Write the index and return the file's size. The sink stays open."""
        index = encode_deltas(np.array(self._lengths, np.int64))
        self._sink.write(index + _FOOTER.pack(len(index), _VERSION))
        self.size += len(index) + _FOOTER.size
        return self.size

    def _end_record(self, length: int, crc: int) -> bytes:
        self._lengths.append(length + _OVERHEAD)
        self.size += length + _OVERHEAD
        return _trailer(length, crc)


def _trailer(length: int, crc: int) -> bytes:
    """What follows a payload, given the CRC of the magic number and the payload."""
    record = length + _OVERHEAD
    return _TRAILER.pack(record, crc32(record.to_bytes(8, "little"), crc))


@dataclass(frozen=True, eq=False)
class BlobIndex:
    """For each row, where its payload starts, and its length, NULL or PLACEHOLDER."""

    offsets: np.ndarray
    lengths: np.ndarray


def _damaged(store: Store, path: str, why: str) -> CorruptTable:
    return CorruptTable(f"The BLOB file {store.url(path)} is damaged: {why}.")


def _read(store: Store, path: str, ranges: Sequence[tuple[int, int]]) -> list[bytes | memoryview]:
    if any(offset < 0 or length < 0 for offset, length in ranges):
        raise _damaged(store, path, "a value lies outside it")
    try:
        parts = store.read_ranges(path, ranges)
    except FileNotFoundError:
        raise CorruptTable(f"The BLOB file {store.url(path)} is missing.") from None
    if any(len(part) != length for part, (_, length) in zip(parts, ranges, strict=True)):
        raise _damaged(store, path, "it is shorter than the table's metadata says")
    return parts


def read_blob_index(store: Store, path: str, file_size: int, row_count: int) -> BlobIndex:
    if not 0 <= row_count <= file_size - _FOOTER.size:
        raise _damaged(store, path, f"{file_size} bytes cannot hold {row_count} rows")
    guess = min(file_size, 4 * row_count + 64)  # enough for values of up to 128 MB
    (tail,) = _read(store, path, [(file_size - guess, guess)])
    index_size, version = _FOOTER.unpack(tail[-_FOOTER.size :])
    if version != _VERSION:
        raise _damaged(store, path, f"it ends with version {version}, not {_VERSION}")
    records_size = file_size - _FOOTER.size - index_size
    if records_size < 0 or not row_count <= index_size <= _MAX_VARINT * row_count:
        raise _damaged(store, path, f"an index of {index_size} bytes does not fit its {row_count} rows")
    if index_size + _FOOTER.size > guess:
        (tail,) = _read(store, path, [(records_size, index_size + _FOOTER.size)])
    try:
        records = decode_deltas(tail[-_FOOTER.size - index_size : -_FOOTER.size])
    except ValueError as error:
        raise _damaged(store, path, f"in its index {error}") from None
    if len(records) != row_count:
        raise _damaged(store, path, f"it holds {len(records)} rows, not {row_count}")
    stored = (records != NULL) & (records != PLACEHOLDER)
    sizes = np.where(stored, records, 0)
    if (stored & ((records < _OVERHEAD) | (records > records_size))).any() or sizes.sum() != records_size:
        raise _damaged(store, path, "the lengths in its index do not add up to its size")
    return BlobIndex(np.cumsum(sizes) - sizes + len(_MAGIC), np.where(stored, records - _OVERHEAD, records))


def read_blobs(
    store: Store, path: str, offsets: Sequence[int] | np.ndarray, lengths: Sequence[int] | np.ndarray
) -> list[bytes | memoryview]:
    """The payloads at these places of a `BlobIndex`, each checked against its CRC."""
    places = list(zip(np.asarray(offsets).tolist(), np.asarray(lengths).tolist(), strict=True))
    if any(length < 0 for _, length in places):
        raise InvalidInput(f"A NULL or a placeholder in {store.url(path)} has no payload to read.")
    records = _read(store, path, [(at - len(_MAGIC), length + _OVERHEAD) for at, length in places])
    payloads: list[bytes | memoryview] = []
    for (offset, length), record in zip(places, records, strict=True):
        view = memoryview(record)
        payload = view[len(_MAGIC) : -_TRAILER.size]
        trailer = _trailer(length, crc32(payload, _MAGIC_CRC))
        if view[: len(_MAGIC)] != _MAGIC or view[-_TRAILER.size :] != trailer:
            raise _damaged(store, path, f"the value at byte {offset} fails its checksum")
        payloads.append(payload)
    return payloads


def check_blobs(store: Store, path: str, index: BlobIndex) -> None:
    """Read every payload for its checksum: small neighbours together, and large ones in pieces."""
    small = np.flatnonzero((index.lengths >= 0) & (index.lengths <= _CHUNK))
    for rows in np.split(small, np.flatnonzero(np.diff(index.offsets[small] // _CHUNK)) + 1):
        read_blobs(store, path, index.offsets[rows], index.lengths[rows])
    for row in np.flatnonzero(index.lengths > _CHUNK):
        for _ in iter_blob(store, path, index.offsets[row], index.lengths[row]):
            pass


def start_records(store: Store, path: str, offsets: Sequence[int]) -> list[bool]:
    """Whether a record's payload starts at each, rather than something inside one."""
    before = store.read_ranges(path, [(max(offset - len(_MAGIC), 0), len(_MAGIC)) for offset in offsets])
    return [each == _MAGIC for each in before]


def iter_blob(store: Store, path: str, offset: int, length: int) -> Iterator[bytes]:
    """One payload in pieces. Damage is raised instead of the last piece."""
    offset = int(offset)
    length = int(length)
    if length <= _CHUNK:
        yield bytes(read_blobs(store, path, [offset], [length])[0])
        return
    end = offset + length
    magic, trailer = _read(store, path, [(offset - len(_MAGIC), len(_MAGIC)), (end, _TRAILER.size)])
    if magic != _MAGIC:
        raise _damaged(store, path, f"no value starts at byte {offset}")
    crc = _MAGIC_CRC
    for at in range(offset, end, _CHUNK):
        (chunk,) = _read(store, path, [(at, min(_CHUNK, end - at))])
        crc = crc32(chunk, crc)
        if at + _CHUNK >= end and trailer != _trailer(length, crc):
            raise _damaged(store, path, f"the value at byte {offset} fails its checksum")
        yield bytes(chunk)
