"""Sums that tell whether two sets of rows are the same, in whatever order and files they lie."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.exchange import by_value
from spark_de.format.arrow_types import is_list
from spark_de.format.nested import split_list
from spark_de.values.hashing import NULL_HASH, extended, hash_bytes, hash_values

_MODULUS = 2**64
#: Engines write a NaN with other bits than they have read. A NULL item counts as one more kind.
_NAN_BITS, _NULL_BITS = np.uint32(0x7FC00000), np.uint32(0x7FC00001)


class Tally(NamedTuple):
    """Of the rows of a group or a file. Records store it, so its meaning must never change."""

    rows: int = 0
    #: The sum of the rows' hashes.
    checksum: int = 0
    #: The lowest of them. Where that row turns up, the others have most likely gone too.
    witness: int = _MODULUS - 1
    #: The hash of their partition.
    partition: int = 0

    def plus(self, other: Tally) -> Tally:
        rows, checksum = total([self, other])
        return Tally(rows, checksum, min(self.witness, other.witness), self.partition or other.partition)


def total(tallies: Iterable[Tally]) -> tuple[int, int]:
    listed = list(tallies)
    return sum(each.rows for each in listed), sum(each.checksum for each in listed) % _MODULUS


class Counted(NamedTuple):
    """Some rows, and those of the witnesses in question that are among them."""

    tally: Tally = Tally()
    witnesses: frozenset[int] = frozenset()

    def plus(self, other: Counted) -> Counted:
        return Counted(self.tally.plus(other.tally), self.witnesses | other.witnesses)


def count(columns: Mapping[int, pa.Array], keys: Collection[int], witnesses: np.ndarray) -> Counted:
    """The columns go by field id, and have at least one row. `keys` are those of the partition columns."""
    hashes = _row_hashes(columns)
    partition = _row_hashes({key: columns[key][:1] for key in keys})[0] if keys else 0
    tally = Tally(len(hashes), int(hashes.sum()), int(hashes.min()), int(partition))
    return Counted(tally, frozenset(witnesses[np.isin(witnesses, hashes)].tolist()))


def _row_hashes(columns: Mapping[int, pa.Array]) -> np.ndarray:
    """A NULL adds nothing, so a row stays the same when it gains an empty column."""
    sums = np.zeros(len(next(iter(columns.values()))), np.uint64)
    for key, values in columns.items():
        seed = hash_bytes([b"field %d" % key])  # a plain number would cancel out against the same value
        sums += extended(seed, _hash_floats(values) if _is_floats(values.type) else hash_values(values))
        sums -= extended(seed, np.array([NULL_HASH]))
    return extended(sums, np.zeros(1, np.uint64))


def _is_floats(of: pa.DataType) -> bool:
    return is_list(of) and pa.types.is_float32(of.value_type)


def _hash_floats(lists: pa.Array) -> np.ndarray:
    """The bits of each item times a weight for its place, summed. That saves a sixth of publishing embeddings."""
    lengths, items = split_list(lists)
    floats = items.to_numpy(zero_copy_only=False)
    bits = floats.view(np.uint32)
    if (is_nan := np.isnan(floats)).any():
        bits = np.where(is_nan, np.where(items.is_null(), _NULL_BITS, _NAN_BITS), bits)
    weights = hash_values(pa.array(np.arange(lengths.max()))) | np.uint64(1)
    starts = np.cumsum(lengths, dtype=np.int64) - lengths
    sums = np.zeros(len(lists), np.uint64)
    for length, rows in by_value(lengths):
        is_all = length * len(rows) == len(bits)
        matrix = bits.reshape(len(rows), length) if is_all else bits[starts[rows, None] + np.arange(length)]
        sums[rows] = np.einsum("ij,j->i", matrix, weights[:length])
    return np.where(lists.is_null(), NULL_HASH, extended(sums, lengths.astype(np.uint64)))
