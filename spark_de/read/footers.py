"""Parquet footers, decoded once. A wide file's footer takes longer to decode than a column or two."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache, cached
from zlib_ng.zlib_ng import crc32

from spark_de.format.data import thrift
from spark_de.format.data.parquet_writers import has_sound_statistics
from spark_de.internals.arrow import ParquetReader, open_parquet

_MAGIC = b"PAR1"
#: The key under which Arrow notes its own types, as Thrift stores it, and one of its length that means nothing.
_ARROW_NOTES = b"\x18\x0cARROW:schema"
_NO_NOTES = b"\x18\x0cARROW:unused"
_CACHED_BYTES = 4 * 2**20  # bytes as stored; decoded, they take several times that


class Footer(NamedTuple):
    metadata: pq.FileMetaData
    #: Parquet's column numbers by top-level name.
    leaves: dict[str, list[int]]
    #: The rows of each row group.
    blocks: list[range]
    #: Of the footer's own bytes.
    checksum: int
    #: The numbers of the encrypted columns. Asking pyarrow for the chunk of one ends the process.
    encrypted: frozenset[int]

    def is_sound(self, leaf: int) -> bool:
        """Whether a column's statistics can be relied on."""
        column = self.metadata.schema.column(leaf)
        return leaf not in self.encrypted and has_sound_statistics(self.metadata.created_by, column)


#: Keyed by the footer's own bytes, so that an entry cannot be stale. It holds at most 512.
_cache: LRUCache[Any, Footer] = LRUCache(
    _CACHED_BYTES, getsizeof=lambda footer: max(footer.metadata.serialized_size, _CACHED_BYTES // 512)
)


def leaf_indexes(paths: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """Parquet's column numbers by top-level name. By name, pyarrow would take a dot for nesting."""
    leaves: dict[str, list[int]] = {}
    for number, path in enumerate(paths):
        leaves.setdefault(path[0], []).append(number)
    return leaves


def stored_footer(source: pa.NativeFile) -> bytes:
    size = source.size()
    end = source.read_at(8, size - 8) if size >= 12 else b""
    length = int.from_bytes(end[:4], "little") + 8
    if end[4:] != _MAGIC or length > size - 4:
        raise ValueError("it does not end in a plain Parquet footer")
    return bytes(source.read_at(length, size - length))


def read_footer(source: pa.NativeFile, *, as_spark: bool = False) -> Footer:
    """With `as_spark`, columns have Parquet's own types, whatever Arrow layout the writer has noted."""
    return _decode(stored_footer(source), as_spark)


@cached(_cache, lock=threading.Lock())
def _decode(stored: bytes, as_spark: bool) -> Footer:
    reader = _without_arrow_notes(stored) if as_spark else _opened(stored)
    metadata = reader.metadata
    sizes = (metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
    blocks = [range(*span) for span in pairwise(accumulate(sizes, initial=0))]
    is_signed = metadata.serialized_size < len(stored) - 8  # as the footer of an encrypted file is
    encrypted = _encrypted_columns(stored) if is_signed else frozenset()
    return Footer(metadata, leaf_indexes(reader.column_paths), blocks, crc32(stored), encrypted)


def _opened(stored: bytes) -> ParquetReader:
    return open_parquet(pa.BufferReader(_MAGIC + stored))


def _without_arrow_notes(stored: bytes) -> ParquetReader:
    """pyarrow has no switch for that. The keys come after all names and statistics, which may have the same bytes."""
    before, found, after = stored.rpartition(_ARROW_NOTES)
    if found:
        reader = _opened(before + _NO_NOTES + after)
        if _NO_NOTES[2:] in (reader.metadata.metadata or {}):
            return reader
    return _opened(stored)


def _encrypted_columns(stored: bytes) -> frozenset[int]:
    row_groups, columns, crypto_metadata = 4, 1, 8
    _, (_, blocks) = thrift.decode(stored, depth=2)[0][row_groups]
    chunks = (each for block in blocks for each in enumerate(block[columns][1][1]))
    return frozenset(leaf for leaf, chunk in chunks if crypto_metadata in chunk)
