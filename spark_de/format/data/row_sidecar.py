"""Paimon's `.row` files: a data file's rows again, laid out for fetching a few of them.

A file is zstd blocks, an index of their sizes and first rows, and a footer. A block is its rows,
the offset of each, and their count.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from spark_de.errors import CorruptTable, InvalidInput, Unsupported
from spark_de.format.data.row_decode import decode_rows
from spark_de.format.data.row_encode import binary_parts, encode_rows, offsets_of, plain_width
from spark_de.format.varint import decode_deltas, encode_deltas, encode_varints, get_varints
from spark_de.storage import Store

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FOOTER = struct.Struct("<qiqiB3x4s")
_MAGIC = b"SWOR"
_VERSION = 1
# Paimon writes 64 KiB and reads any size. Fetching a row costs one block's decompression.
_BLOCK_SIZE = 4096
# Below 0, zstd builds no Huffman table for each block: a tenth more space, for fetches that are a sixth quicker.
_ZSTD_LEVEL = -1
_MAX_BLOCK_SIZE = 2**31 - 1
_MAX_ZSTD_RATIO = 1 << 15
_WORKING_SET = 16 << 20
_TAIL_GUESS = 64 << 10


def supports(schema: pa.Schema) -> bool:
    return len(schema) > 0 and all(map(_supported, schema.types))


def _supported(type_: pa.DataType) -> bool:
    if pa.types.is_struct(type_):
        return supports(pa.schema(list(type_)))
    if pa.types.is_map(type_):
        return _supported(type_.key_type) and _supported(type_.item_type)
    if pa.types.is_list(type_):
        return _supported(type_.value_type)
    if pa.types.is_fixed_size_list(type_):
        return type_.list_size > 0 and (type_.value_type == pa.bool_() or plain_width(type_.value_type) > 0)
    if pa.types.is_timestamp(type_):
        return type_.unit != "s"
    simple = type_ in (pa.bool_(), pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
    return simple or pa.types.is_decimal128(type_) or plain_width(type_) > 0


def _require_support(schema: pa.Schema) -> None:
    if not supports(schema):
        columns = ", ".join(
            f"`{field.name}` ({field.type})" for field in schema if not _supported(field.type)
        )
        raise Unsupported(f"A row sidecar cannot hold {columns or 'rows without columns'}.")


class RowFileWriter:
    """Writes batches of one schema to a binary sink."""

    def __init__(self, sink: Any, schema: pa.Schema) -> None:
        _require_support(schema)
        self._sink = sink
        self._types = schema.types
        parameter = zstd.CompressionParameter
        self._compressor = zstd.ZstdCompressor(
            options={parameter.compression_level: _ZSTD_LEVEL, parameter.checksum_flag: 1}
        )
        self._pending = pa.nulls(0, pa.large_binary())
        self._blocks: list[tuple[int, int, int]] = []
        self._rows = 0

    def write(self, batch: pa.RecordBatch) -> None:
        if batch.schema.types != self._types:
            raise InvalidInput(f"A row sidecar of {self._types} cannot take a batch of {batch.schema.types}.")
        step = max(1, len(batch) * _WORKING_SET // max(1, batch.nbytes))
        for start in range(0, len(batch), step):
            rows = encode_rows(batch.slice(start, step).columns)
            self._pending = pa.concat_arrays([self._pending, rows])
            self._write_blocks(last=False)

    def finish(self) -> int:
        """Write the index and return the file's size. The sink stays open."""
        self._write_blocks(last=True)
        columns = np.array(self._blocks, np.int64).reshape(-1, 3).T
        index = b"".join(encode_varints(np.array([len(part)])) + part for part in map(encode_deltas, columns))
        index_offset = int(columns[0].sum())
        footer = _FOOTER.pack(self._rows, len(self._blocks), index_offset, len(index), _VERSION, _MAGIC)
        self._sink.write(index + footer)
        return index_offset + len(index) + len(footer)

    def _write_blocks(self, last: bool) -> None:
        count = len(self._pending)
        if not count:
            return
        data, offsets = binary_parts(self._pending)
        filled = offsets + 4 * np.arange(count + 1)
        frames = []
        start = 0
        while start < count:
            stop = int(filled.searchsorted(filled[start] + _BLOCK_SIZE - 4))
            if stop > count and not last:
                break
            stop = min(stop, count)
            if filled[stop] - filled[start] + 4 > _MAX_BLOCK_SIZE:
                raise InvalidInput("A row of 2 GB or more does not fit a row sidecar. Store it as a BLOB.")
            trailer = (offsets[start : stop + 1] - offsets[start]).astype("<i4")
            trailer[-1] = stop - start
            block = data[offsets[start] : offsets[stop]].tobytes() + trailer.tobytes()
            frames.append(self._compressor.compress(block, zstd.ZstdCompressor.FLUSH_FRAME))
            self._blocks.append((len(frames[-1]), len(block), self._rows))
            self._rows += stop - start
            start = stop
        self._sink.write(b"".join(frames))
        self._pending = self._pending.slice(start)


@dataclass(frozen=True, eq=False)
class _Blocks:
    """`offsets` and `first_rows` have one more entry, for the end."""

    offsets: np.ndarray
    raw_sizes: np.ndarray
    first_rows: np.ndarray


def read_rows(
    store: Store, path: str, schema: pa.Schema, row_count: int, positions: np.ndarray, columns: Sequence[int]
) -> pa.RecordBatch:
    """The given columns of `schema`, the file's whole schema, at sorted and unique positions."""
    _require_support(schema)
    positions = np.asarray(positions, np.int64)
    result = pa.schema([schema.field(index) for index in columns])
    if not len(positions):
        return pa.RecordBatch.from_pylist([], result)
    if positions[0] < 0 or positions[-1] >= row_count or (positions[1:] <= positions[:-1]).any():
        raise InvalidInput(f"Row positions must be sorted, unique and between 0 and {row_count - 1}.")
    if not len(result):
        return pa.record_batch({"position": positions}).select([])
    try:
        blocks = _read_index(store, path, row_count)
        homes = blocks.first_rows.searchsorted(positions, side="right") - 1
        bytes_so_far = np.cumsum(blocks.raw_sizes[homes] * (np.diff(homes, prepend=-1) > 0))
        cuts = [0, *(np.flatnonzero(np.diff(bytes_so_far // _WORKING_SET)) + 1), len(homes)]
        types = schema.types
        wanted = set(columns)
        batches = []
        for start, stop in pairwise(cuts):
            data, at, ends = _load(store, path, blocks, homes[start:stop], positions[start:stop])
            arrays, after = decode_rows(data, at, types, wanted)
            if not np.array_equal(after, ends):
                raise ValueError("its rows do not match the table's schema")
            batches.append(pa.RecordBatch.from_arrays([arrays[index] for index in columns], schema=result))
    except FileNotFoundError:
        raise CorruptTable(f"The row sidecar {store.url(path)} is missing.") from None
    except (ValueError, IndexError, OSError) as error:  # Arrow reports bad zstd data as an OSError
        why = "a value runs past the end of its data" if isinstance(error, IndexError) else error
        raise CorruptTable(f"The row sidecar {store.url(path)} is damaged: {why}.") from None
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _read_index(store: Store, path: str, row_count: int) -> _Blocks:
    with store.open_input(path) as file:
        size = file.size()
        if size < _FOOTER.size:
            raise ValueError("it is too short to hold a footer")
        tail_size = min(size, _TAIL_GUESS)
        tail = file.read_at(tail_size, size - tail_size)
        rows, count, index_offset, index_size, version, magic = _FOOTER.unpack(tail[-_FOOTER.size :])
        if magic != _MAGIC or version != _VERSION:
            raise ValueError("it does not end with the footer of a version 1 row file")
        if rows != row_count:
            raise ValueError(f"it holds {rows} rows, not {row_count}")
        fits = 0 < count <= rows and 0 < index_size <= 30 * count + 15 and index_offset > 0
        if not fits or index_offset + index_size + _FOOTER.size != size:
            raise ValueError("its footer does not match its size")
        if index_offset < size - tail_size:
            tail = file.read_at(size - tail_size - index_offset, index_offset) + tail
    index = np.frombuffer(tail, np.uint8)[-_FOOTER.size - index_size : -_FOOTER.size]
    parts = []
    for _ in range(3):
        (length,), (start,) = get_varints(index, np.zeros(1, np.int64))
        parts.append(decode_deltas(index[start : start + length]))
        index = index[start + length :]
    if any(len(part) != count for part in parts):
        raise ValueError(f"its index does not list {count} blocks")
    sizes, raw_sizes, first_rows = parts
    blocks = _Blocks(offsets_of(sizes), raw_sizes, np.append(first_rows, rows))
    counts = np.diff(blocks.first_rows)
    sound = (sizes > 0) & (sizes <= size) & (counts > 0) & (counts <= raw_sizes // 5)
    sound &= raw_sizes <= np.minimum(sizes * _MAX_ZSTD_RATIO, _MAX_BLOCK_SIZE)
    if first_rows[0] != 0 or blocks.offsets[-1] != index_offset or not sound.all():
        raise ValueError("its index lists impossible blocks")
    return blocks


def _load(
    store: Store, path: str, blocks: _Blocks, homes: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The blocks `homes`, decompressed end to end, and where each row starts and ends in them."""
    needed, slots = np.unique(homes, return_inverse=True)
    starts = blocks.offsets[needed]
    ranges = list(zip(starts.tolist(), (blocks.offsets[needed + 1] - starts).tolist(), strict=True))
    edges = offsets_of(blocks.raw_sizes[needed])
    frames = b"".join(store.read_ranges(path, ranges))
    data = np.frombuffer(pa.Codec("zstd").decompress(frames, int(edges[-1])), np.uint8)
    int32_at: np.ndarray = np.ndarray((len(data) - 3,), "<i4", data, strides=(1,))

    block_start = edges[slots]
    block_end = edges[slots + 1]
    counts = blocks.first_rows[homes + 1] - blocks.first_rows[homes]
    within = positions - blocks.first_rows[homes]
    table = block_end - 4 - 4 * counts
    at = block_start + int32_at[table + 4 * within]
    ends = np.where(within + 1 < counts, block_start + int32_at[table + 4 * within + 4], table)
    if not ((int32_at[block_end - 4] == counts) & (block_start <= at) & (at < ends) & (ends <= table)).all():
        raise ValueError("a block does not match the index")
    return data, at, ends
