"""The payload of one ARRAY<BLOB> or MAP<key, BLOB> value in a BLOB file.

Its head is a magic number, a version, the count and a map's keys. The elements' bytes follow. Its tail is the
keys' lengths, the elements' lengths, and the size of each of those indexes.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from decimal import Context, Decimal
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.format.data.blob import NULL
from spark_de.format.types import BINARIES, TEXTS, DataType
from spark_de.format.values import from_internal, to_internal
from spark_de.format.varint import decode_deltas, encode_deltas
from spark_de.storage import Store

_HEADER = struct.Struct("<ibi")
_MAGIC = {"ARRAY": 1094861634, "MAP": 1296188226}
_VERSION = 1
_KEY_BYTES = {"BOOLEAN": 1, "TINYINT": 1, "SMALLINT": 2, "INT": 4, "DATE": 4, "TIME": 4, "BIGINT": 8}
_MOST_COMPACT_DIGITS = 18
_EXACT = Context(prec=40)


class Elements(NamedTuple):
    """Where the elements of some values lie. `counts` has one entry for each value, the others for each element."""

    counts: np.ndarray
    offsets: np.ndarray
    lengths: np.ndarray
    keys: list[bytes]


def frame(keys: Sequence[bytes] | None, lengths: np.ndarray) -> tuple[bytes, bytes]:
    """The head and the tail around elements of these lengths. An array has no `keys`."""
    head = _HEADER.pack(_MAGIC["ARRAY" if keys is None else "MAP"], _VERSION, len(lengths))
    indexes = [encode_deltas(lengths)]
    if keys is not None:
        head += b"".join(keys)
        indexes.insert(0, encode_deltas(np.array([len(key) for key in keys], np.int64)))
    return head, b"".join(indexes) + struct.pack(f"<{len(indexes)}i", *map(len, indexes))


def read_elements(
    store: Store, path: str, kind: str, starts: Sequence[int], sizes: Sequence[int]
) -> Elements:
    """From the heads and tails of the payloads at these places. Raises ValueError if one is damaged."""
    footer = struct.Struct("<ii" if kind == "MAP" else "<i")
    if any(size < _HEADER.size + footer.size for size in sizes):
        raise ValueError("a list of BLOBs is too short")
    ends = [start + size - footer.size for start, size in zip(starts, sizes, strict=True)]
    edges = store.read_ranges(
        path, [*((at, _HEADER.size) for at in starts), *((at, footer.size) for at in ends)]
    )
    index_sizes = [footer.unpack(each) for each in edges[len(starts) :]]
    if any(min(own) < 0 or sum(own) > size for own, size in zip(index_sizes, sizes, strict=True)):
        raise ValueError("the index of a list of BLOBs lies outside it")
    places = [(end - sum(own), sum(own)) for end, own in zip(ends, index_sizes, strict=True)]
    none = np.empty(0, np.int64)
    offsets = [none]
    lengths = [none]
    key_lengths = []
    for row, index in enumerate(store.read_ranges(path, places)):
        cut = len(index) - index_sizes[row][-1]
        own_keys = decode_deltas(index[:cut])
        own = decode_deltas(index[cut:])
        stored = np.maximum(own, 0)
        first = starts[row] + _HEADER.size + int(own_keys.sum())
        if (
            _HEADER.unpack(edges[row]) != (_MAGIC[kind], _VERSION, len(own))
            or len(own_keys) != (len(own) if kind == "MAP" else 0)
            or (own < NULL).any()
            or (own_keys < 0).any()
            or first + stored.sum() != places[row][0]
        ):
            raise ValueError("a list of BLOBs does not match its index")
        offsets.append(first + np.cumsum(stored) - stored)
        lengths.append(own)
        key_lengths.append(own_keys.tolist())
    counts = np.array([len(own) for own in lengths[1:]], np.int64)
    keys = _read_keys(store, path, starts, key_lengths) if kind == "MAP" else []
    return Elements(counts, np.concatenate(offsets), np.concatenate(lengths), keys)


def _read_keys(store: Store, path: str, starts: Sequence[int], lengths: list[list[int]]) -> list[bytes]:
    places = [(start + _HEADER.size, sum(own)) for start, own in zip(starts, lengths, strict=True)]
    return [
        bytes(data[start:stop])
        for data, own in zip(store.read_ranges(path, places), lengths, strict=True)
        for start, stop in pairwise(accumulate(own, initial=0))
    ]


def encode_keys(keys: pa.Array) -> list[bytes]:
    of = keys.type
    if pa.types.is_string(of) or pa.types.is_binary(of):
        return list(keys.cast(pa.binary()).to_pylist())
    if not pa.types.is_decimal(of):
        return [key.to_bytes((of.bit_width + 7) // 8, "little", signed=True) for key in to_internal(keys)]
    unscaled = [int(key.scaleb(of.scale, _EXACT)) for key in keys.to_pylist()]
    if of.precision <= _MOST_COMPACT_DIGITS:
        return [key.to_bytes(8, "little", signed=True) for key in unscaled]
    return [key.to_bytes(max(key, ~key).bit_length() // 8 + 1, "big", signed=True) for key in unscaled]


def decode_keys(keys: Sequence[bytes], of: DataType) -> pa.Array:
    return from_internal([_decode_key(key, of) for key in keys], of)


def _decode_key(key: bytes, of: DataType) -> Any:
    if of.kind in BINARIES:
        return key
    if of.kind in TEXTS:
        return key.decode()
    if of.kind == "DECIMAL":
        unscaled = int.from_bytes(key, "little" if of.size <= _MOST_COMPACT_DIGITS else "big", signed=True)
        return Decimal(unscaled).scaleb(-of.scale, _EXACT)
    if len(key) != _KEY_BYTES[of.kind]:
        raise ValueError(f"a key of a map of BLOBs has {len(key)} bytes")
    number = int.from_bytes(key, "little", signed=True)
    return bool(number) if of.kind == "BOOLEAN" else number
