"""The rows of a MERGE's source by key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.format.nested import as_array
from spark_de.ops.edit.subset import Join
from spark_de.read.stitch import BATCH_ROWS
from spark_de.values import large

#: The number of a key that the source lacks.
_ABSENT = -1
#: A table with this many slots for each row takes as much memory as a hash table.
#: A MERGE of 3 million rows by an integer id takes three times as long with hashing.
_MOST_SLOTS_PER_ROW = 8


class _ByOffset(NamedTuple):
    """Numbers whole numbers that lie close together, which ids mostly do, without hashing them."""

    low: int
    size: int

    def numbers(self, values: pa.ChunkedArray) -> np.ndarray:
        keys = (values.fill_null(0) if values.null_count else values).to_numpy()
        numbers = np.subtract(keys, self.low, dtype=np.int64)
        np.putmask(numbers, numbers.view(np.uint64) >= self.size, _ABSENT)  # a key below wraps around
        if values.null_count:
            numbers[values.is_null().to_numpy()] = _ABSENT
        return numbers


class _ByHash(NamedTuple):
    known: pa.Array
    matches_null: bool

    @property
    def size(self) -> int:
        return len(self.known)

    def numbers(self, values: pa.ChunkedArray) -> np.ndarray:
        if (spread := _close_together(values)) and not self.known.null_count:
            places = spread.numbers(pa.chunked_array([self.known]))
            inside = np.flatnonzero(places != _ABSENT)
            table = np.full(spread.size, _ABSENT, np.int32 if self.size < 2**31 else np.int64)
            table[places[inside]] = inside
            return np.concatenate(
                [table.take(each.to_numpy() - np.int64(spread.low)) for each in values.chunks]
            )
        found = pc.index_in(values, value_set=self.known, skip_nulls=not self.matches_null)
        return np.asarray(found.fill_null(_ABSENT))


_Numbering = _ByOffset | _ByHash


class KeyIndex:
    """Each key gets a number, column by column, and a table has one source row for each number."""

    def __init__(self, join: Join, source: pa.Table) -> None:
        self._join = join
        #: For each column, and where there is one, that which renumbers the combinations so far.
        self._numberings: list[tuple[_Numbering, _Numbering | None]] = []
        numbers, size = self._number_source(source)
        positions = np.arange(len(source), dtype=np.int32 if len(source) < 2**31 else np.int64)
        self._slots = np.full(size, _ABSENT, positions.dtype)
        self._slots[numbers] = positions
        repeats = np.flatnonzero(self._slots[numbers] != positions)
        #: The source rows that lost their slot to another with the same key, sorted by key.
        self._repeats = repeats[np.argsort(numbers[repeats], kind="stable")]
        self._repeated_numbers = numbers[self._repeats]

    @property
    def hashed_keys(self) -> int:
        """How many values each probe puts into hash tables before it looks at a row."""
        return sum(each.size for pair in self._numberings for each in pair if isinstance(each, _ByHash))

    def probe(self, rows: Sequence[pa.RecordBatch]) -> tuple[np.ndarray, np.ndarray]:
        """The pairs with equal keys: ascending places among `rows`, and positions in the source."""
        places, numbers = self._candidates([self._join.key_inputs.batch(each, None) for each in rows])
        positions = self._slots.take(numbers)
        places, numbers, positions = _where(positions != _ABSENT, places, numbers, positions)
        if not len(self._repeats):
            return places, positions
        firsts = self._repeated_numbers.searchsorted(numbers)
        counts = self._repeated_numbers.searchsorted(numbers, "right") - firsts
        steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        positions = np.concatenate([positions, self._repeats[np.repeat(firsts, counts) + steps]])
        places = np.concatenate([places, np.repeat(places, counts)])
        order = np.lexsort((positions, places))
        return places[order], positions[order]

    def _number_source(self, source: pa.Table) -> tuple[np.ndarray, int]:
        """The number of each row's key, and a bound on those numbers."""
        inputs = self._join.key_inputs
        batches = [inputs.batch(None, each) for each in large.joined_batches(source, 32 * BATCH_ROWS)]
        numbers = None
        size = 1
        for equality in self._join.equalities:
            values = pa.chunked_array([_comparable(equality.right.evaluate(each)) for each in batches])
            numbering, own = _numbered(values, matches_null=equality.matches_null)
            numbers = own if numbers is None else numbers * numbering.size + own
            size *= numbering.size
            renumbering = None
            if size > _MOST_SLOTS_PER_ROW * len(source):
                renumbering, numbers = _numbered(pa.chunked_array([numbers]), matches_null=False)
                size = renumbering.size
            self._numberings.append((numbering, renumbering))
        assert numbers is not None
        return numbers, size

    def _candidates(self, batches: Sequence[pa.RecordBatch]) -> tuple[np.ndarray, np.ndarray]:
        """The places of the rows whose key has a number, and those numbers. Each column rules out more rows."""
        places = None
        numbers = np.empty(0, np.int64)
        for equality, (numbering, renumbering) in zip(self._join.equalities, self._numberings, strict=True):
            values = pa.chunked_array([_comparable(equality.left.evaluate(each)) for each in batches])
            if places is None:
                numbers = numbering.numbers(values)
                places = np.flatnonzero(numbers != _ABSENT)
                numbers = numbers if len(places) == len(numbers) else numbers[places]
            else:
                own = numbering.numbers(values if len(places) == len(values) else values.take(places))
                places, numbers, own = _where(own != _ABSENT, places, numbers, own)
                numbers = np.multiply(numbers, numbering.size, dtype=np.int64) + own
            if renumbering:
                numbers = renumbering.numbers(pa.chunked_array([numbers]))
                places, numbers = _where(numbers != _ABSENT, places, numbers)
        assert places is not None
        return places, numbers


def _where(mask: np.ndarray, *arrays: np.ndarray) -> Sequence[np.ndarray]:
    return arrays if mask.all() else [each[mask] for each in arrays]


def _numbered(values: pa.ChunkedArray, *, matches_null: bool) -> tuple[_Numbering, np.ndarray]:
    """A numbering of these values, and their numbers."""
    if by_offset := _close_together(values):
        return by_offset, by_offset.numbers(values)
    encoded = pc.dictionary_encode(as_array(values), null_encoding="encode")
    return _ByHash(encoded.dictionary, matches_null), encoded.indices.to_numpy().astype(np.int64)


def _close_together(values: pa.ChunkedArray) -> _ByOffset | None:
    if not pa.types.is_signed_integer(values.type) or values.null_count or not len(values):
        return None
    ends = pc.min_max(values).as_py()
    size = ends["max"] - ends["min"] + 1
    return _ByOffset(ends["min"], size) if size <= _MOST_SLOTS_PER_ROW * len(values) else None


def _comparable(values: pa.Array) -> pa.Array:
    """To Spark both zeros are one key, and so is every NaN."""
    if pa.types.is_null(values.type):
        return values.cast(pa.int8())
    if not pa.types.is_floating(values.type):
        return values
    nan = pa.scalar(float("nan"), values.type)
    return pc.if_else(pc.is_nan(values), nan, pc.add(values, pa.scalar(0, values.type)))
