"""Paimon's B-tree index file: sorted blocks of keys with their rows, a bitmap of NULLs, and a block index.

Damaged input raises ValueError; the caller knows which file to name.
"""

from __future__ import annotations

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64
from zlib_ng.zlib_ng import crc32

from spark_de.errors import Unsupported
from spark_de.format.index import btree_keys
from spark_de.format.index.btree_keys import byte_strings, joined, varints
from spark_de.format.types import DataType
from spark_de.format.varint import decode_varints, encode_varints, read_varint, varint_sizes

#: Where the Bloom filter, the block index and the NULL bitmap lie, then the version and the magic number.
_FOOTER = struct.Struct("<QIQQIQIII")
_VERSION = 1
_MAGIC = 0x50425449
_TRAILER = 5
_BLOCK_BYTES = 32 * 1024
_ALIGNED = 0
_UNALIGNED = 1
_PLAIN, _ZSTD, _LZ4 = range(3)

#: Low and high, None for unbounded, and whether each is included.
Span = tuple[Any, Any, bool, bool]
ReadRanges = Callable[[Sequence[tuple[int, int]]], Sequence[bytes | memoryview]]


class Summary(NamedTuple):
    """What the index manifest says of a file. The keys are None if it has only NULLs."""

    first: bytes | None
    last: bytes | None
    has_nulls: bool


def encode_summary(summary: Summary) -> bytes:
    keys = b"".join(struct.pack("<I", len(key or b"")) + (key or b"") for key in summary[:2])
    return keys + bytes((summary.has_nulls, 1, 0b11 if summary.first is None else 0))


def decode_summary(data: bytes) -> Summary:
    keys = []
    at = 0
    for _ in range(2):
        (size,) = struct.unpack_from("<I", data, at)
        keys.append(data[at + 4 : at + 4 + size])
        at += 4 + size
    has_nulls = data[at] == 1
    flagged = len(data) >= at + 3 and data[at + 1] == 1
    absent = data[at + 2] if flagged else has_nulls and not any(keys)
    return Summary(None, None, has_nulls) if absent else Summary(keys[0], keys[1], has_nulls)


def encode_btree(values: pa.Array, positions: np.ndarray, of: DataType) -> tuple[bytes, Summary]:
    """`positions` are ascending row ids, counted from the start of the file's range."""
    valid = values.is_valid().to_numpy(zero_copy_only=False)
    out = bytearray()
    present = values.drop_null()
    last_keys = pa.array([], pa.large_binary())
    handles = []
    summary = Summary(None, None, bool(values.null_count))
    if len(present):
        order = btree_keys.sort_order(present, of)
        keys, postings = _postings(btree_keys.encode_keys(present.take(order), of), positions[valid][order])
        entries = _entries(keys, postings)
        sizes = pc.binary_length(entries).to_numpy()
        cuts = np.r_[0, np.flatnonzero(np.diff(np.cumsum(sizes + 4) // _BLOCK_BYTES)) + 1, len(keys)]
        for start, stop in pairwise(cuts):
            handles.append(encode_varints(np.array(_append_block(out, entries[start:stop]))))
        last_keys = keys.take(cuts[1:] - 1)
        summary = summary._replace(first=keys[0].as_py(), last=keys[-1].as_py())
    nulls = 0, 0
    if summary.has_nulls:
        bitmap = encode_bitmap(positions[~valid])
        nulls = len(out), len(bitmap)
        out += bitmap + struct.pack("<I", crc32(bitmap))
    index = _append_block(out, _entries(last_keys, pa.array(handles, pa.large_binary())))
    return bytes(out + _FOOTER.pack(0, 0, 0, *index, *nulls, _VERSION, _MAGIC)), summary


def encode_bitmap(positions: np.ndarray) -> bytes:
    """A portable 64-bit Roaring bitmap."""
    bitmap = BitMap64(array("Q", positions.astype(np.uint64).tobytes()))
    bitmap.run_optimize()
    return bytes(bitmap.serialize())


def _postings(keys: pa.Array, positions: np.ndarray) -> tuple[pa.Array, pa.Array]:
    """The distinct ones of sorted keys, each with its number of rows and those rows."""
    changes = pc.not_equal(keys[1:], keys[:-1]).to_numpy(zero_copy_only=False)
    starts = np.r_[0, np.flatnonzero(changes) + 1, len(keys)]
    rows = byte_strings(encode_varints(positions), np.r_[0, np.cumsum(varint_sizes(positions))][starts])
    return keys.take(starts[:-1]), joined(varints(np.diff(starts)), rows)


def _entries(keys: pa.Array, values: pa.Array) -> pa.Array:
    key_sizes, value_sizes = (varints(pc.binary_length(each).to_numpy()) for each in (keys, values))
    return joined(key_sizes, keys, value_sizes, values)


def _append_block(out: bytearray, entries: pa.Array) -> tuple[int, int]:
    """Returns its offset and size."""
    block = b""
    if len(entries):
        _, ends, data = entries.buffers()
        offsets = np.frombuffer(ends, np.int64, len(entries) + 1, 8 * entries.offset)
        block = (
            data[offsets[0] : offsets[-1]].to_pybytes() + (offsets[:-1] - offsets[0]).astype("<i4").tobytes()
        )
    block += struct.pack("<IBB", len(entries), _UNALIGNED, _PLAIN)
    handle = len(out), len(block) - 1
    out += block + struct.pack("<I", crc32(block))
    return handle


class _Block:
    """A sequence of comparable keys, decoded only where a search looks."""

    def __init__(self, stored: bytes | memoryview, read_key: Callable[[bytes], Any]) -> None:
        if len(stored) < _TRAILER or crc32(stored[:-4]) != int.from_bytes(stored[-4:], "little"):
            raise ValueError("a block fails its checksum")
        self._data = data = _decompress(bytes(stored[:-_TRAILER]), stored[-_TRAILER])
        self._read_key = read_key
        number, layout = struct.unpack("<IB", data[-5:])
        self._starts: Sequence[int] = (
            range(0, len(data) - 5, number)
            if layout == _ALIGNED
            else memoryview(data[len(data) - 5 - 4 * number : -5]).cast("I")
        )

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: int) -> Any:
        size, at = read_varint(self._data, self._starts[number])
        return self._read_key(self._data[at : at + size])

    def value(self, number: int) -> bytes:
        size, at = read_varint(self._data, self._starts[number])
        size, at = read_varint(self._data, at + size)
        return self._data[at : at + size]

    def between(self, span: Span) -> tuple[int, int]:
        low, high, with_low, with_high = span
        return (
            0 if low is None else (bisect_left if with_low else bisect_right)(self, low),
            len(self) if high is None else (bisect_right if with_high else bisect_left)(self, high),
        )


def _decompress(data: bytes, codec: int) -> bytes:
    if codec == _PLAIN:
        return data
    if codec not in (_ZSTD, _LZ4):
        raise Unsupported(f"B-tree blocks with the compression {codec}")
    size, at = read_varint(data, 0)
    if size > 2**31:
        raise ValueError("a block is said to be larger than 2 GiB")
    name, payload = ("zstd", data[at:]) if codec == _ZSTD else ("lz4_raw", data[at + 8 :])
    return bytes(pa.decompress(payload, size, name, asbytes=True))


def find_rows(
    read: ReadRanges, size: int, of: DataType, spans: Sequence[Span], nulls: bool, limit: int
) -> np.ndarray | None:
    """The rows, in no order, whose keys lie in the disjoint `spans`; None if there are more than `limit`."""
    *_, index_at, index_size, nulls_at, nulls_size, version, magic = _FOOTER.unpack(
        read([(max(size - _FOOTER.size, 0), _FOOTER.size)])[0]
    )
    if magic != _MAGIC or max(index_at + index_size, nulls_at + nulls_size) > size:
        raise ValueError("it has no B-tree footer")
    if version != _VERSION:
        raise Unsupported(f"version {version} of B-tree files")
    found = [np.empty(0, np.int64)]
    if nulls and nulls_size:
        data = bytes(read([(nulls_at, nulls_size + 4)])[0])
        if crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
            raise ValueError("its bitmap of NULLs fails its checksum")
        bitmap = BitMap64.deserialize(data[:-4])
        if (limit := limit - len(bitmap)) < 0:
            return None
        found.append(np.frombuffer(bitmap.to_array(), np.int64))
    if spans:
        read_key = btree_keys.key_reader(of)
        index = _Block(read([(index_at, index_size + _TRAILER)])[0], read_key)
        if (postings := _postings_in(read, index, read_key, spans, limit)) is None:
            return None
        found.append(decode_varints(postings).view(np.int64))
    return np.concatenate(found)


def _postings_in(
    read: ReadRanges, index: _Block, read_key: Callable[[bytes], Any], spans: Sequence[Span], limit: int
) -> bytes | None:
    wanted: dict[int, list[Span]] = {}
    least = 0
    for span in spans:
        first, last = index.between((*span[:3], True))  # each block is listed under its last key
        for number in range(first, min(last + 1, len(index))):
            wanted.setdefault(number, []).append(span)
            # A row takes a few bytes, and a key seldom more than a hundred.
            least += _handle(index, number)[1] // 128 if first < number < last else 0
            if least > limit:
                return None
    postings = []
    numbers = list(wanted)
    for at in range(0, len(numbers), 64):
        some = numbers[at : at + 64]
        for number, stored in zip(some, read([_handle(index, each) for each in some]), strict=True):
            block = _Block(stored, read_key)
            for entry in (entry for span in wanted[number] for entry in range(*block.between(span))):
                value = block.value(entry)
                count, start = read_varint(value, 0)
                if (limit := limit - count) < 0:
                    return None
                postings.append(value[start:])
    return b"".join(postings)


def _handle(index: _Block, number: int) -> tuple[int, int]:
    value = index.value(number)
    offset, at = read_varint(value, 0)
    return offset, read_varint(value, at)[0] + _TRAILER
