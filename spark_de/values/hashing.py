"""A 64-bit hash of each row's values, whatever batch or file they came in.

Stored fingerprints and the hashes of a source's cells depend on it, so it must never change.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from spark_de.format.nested import split_list
from spark_de.values.sameness import float_bits

NULL_HASH = np.uint64(0xA0761D6478BD642F)
_STEP = np.uint64(0x9E3779B97F4A7C15)
#: So many stay in the processor's cache, which for embeddings halves the time.
_ITEMS_AT_ONCE = 2**15


def digest(*parts: object) -> str:
    """A short name for some plain values."""
    return blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


def hash_rows(columns: Iterable[pa.Array], count: int) -> np.ndarray:
    hashes = np.zeros(count, np.uint64)
    for column in columns:
        hashes = extended(hashes, hash_values(column))
    return hashes


def extended(row_hashes: np.ndarray, value_hashes: np.ndarray) -> np.ndarray:
    """The hashes of the same rows with one more column."""
    return _mix(_mix(row_hashes + _STEP) ^ value_hashes)


def _mix(values: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64, a bijection."""
    values = values ^ (values >> np.uint64(30))
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def hash_values(array: pa.Array) -> np.ndarray:
    if array.null_count == len(array):
        return np.full(len(array), NULL_HASH)
    if array.null_count:
        hashes = np.full(len(array), NULL_HASH)
        valid = array.is_valid()
        hashes[valid.to_numpy(zero_copy_only=False)] = hash_values(array.filter(valid))
        return hashes
    of = array.type
    if pa.types.is_struct(of):
        return hash_rows(array.flatten(), len(array))
    if pa.types.is_nested(of):
        lengths, items = split_list(array)
        step = max(len(array) * _ITEMS_AT_ONCE // max(len(items), 1), 1)
        ends = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        parts = ((lengths[at : at + step], ends[at]) for at in range(0, len(array), step))
        return np.concatenate([_hash_lists(own, items.slice(start, own.sum())) for own, start in parts])
    if pa.types.is_floating(of):
        return _mix(float_bits(array) + _STEP)
    if pa.types.is_temporal(of):
        array = array.view(pa.int64() if of.bit_width == 64 else pa.int32())
    if pa.types.is_integer(array.type) or pa.types.is_boolean(of):
        return _mix(array.to_numpy(zero_copy_only=False).astype(np.int64).view(np.uint64) + _STEP)
    text = array.cast(pa.string()) if pa.types.is_decimal(of) else array
    encoded = text.cast(pa.large_binary()).dictionary_encode()  # ten times as fast where values repeat
    return hash_bytes(encoded.dictionary.to_pylist())[encoded.indices.to_numpy()]


def _hash_lists(lengths: np.ndarray, items: pa.Array) -> np.ndarray:
    ends = np.cumsum(lengths, dtype=np.int64)
    positions = (np.arange(len(items)) - np.repeat(ends - lengths, lengths)).view(np.uint64)
    sums = np.zeros(len(items) + 1, np.uint64)
    np.cumsum(_mix(hash_values(items) + positions * _STEP), out=sums[1:])
    return _mix(sums[ends] - sums[ends - lengths] + lengths.astype(np.uint64))


def hash_bytes(values: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join([blake2b(each, digest_size=8).digest() for each in values]), "<u8")
