"""Parquet footers, decoded once. A wide file's footer takes longer to decode than a column or two."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

_MAGIC = b"PAR1"
_KEPT_FOOTERS = 512
_KEPT_BYTES = 4 * 2**20  # bytes as stored; decoded, they take several times that


class Footer(NamedTuple):
    metadata: pq.FileMetaData
    #: Parquet's column numbers by top-level name.
    leaves: dict[str, list[int]]
    #: The rows of each row group.
    blocks: list[range]
    #: Of the footer's own bytes.
    checksum: int


_lock = threading.Lock()
#: Keyed by the footer's own bytes, so that an entry cannot be stale. The last used comes last.
_kept: dict[bytes, Footer] = {}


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


def read_footer(source: pa.NativeFile) -> Footer:
    stored = stored_footer(source)
    with _lock:
        if footer := _kept.pop(stored, None):
            _kept[stored] = footer
            return footer
    footer = _decode(stored)
    with _lock:
        _kept[stored] = footer
        total = sum(map(len, _kept))
        while total > _KEPT_BYTES or len(_kept) > _KEPT_FOOTERS:
            oldest = next(iter(_kept))
            total -= len(oldest)
            del _kept[oldest]
    return footer


def _decode(stored: bytes) -> Footer:
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(_MAGIC + stored))
    metadata = reader.metadata
    sizes = (metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
    blocks = [range(*span) for span in pairwise(accumulate(sizes, initial=0))]
    return Footer(metadata, leaf_indexes(reader.column_paths), blocks, crc32(stored))
