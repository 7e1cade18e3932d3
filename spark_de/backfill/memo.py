"""Inputs with their outputs, for `distinct`. A hash finds an entry, and the inputs themselves confirm it."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.backfill.calls.function import Failure
from spark_de.backfill.calls.results import Values
from spark_de.backfill.inputs import Batch
from spark_de.exchange import by_value
from spark_de.format.nested import as_array
from spark_de.layout.ranges import among
from spark_de.storage import Store
from spark_de.values.sameness import same_rows
from spark_de.write import sidecar

_FILES_AT_ONCE = 16
#: A task holds the repeated inputs of so many rows at once, with their outputs.
_STRETCH_ROWS = 2**16


class Entries(NamedTuple):
    """Rows of the memo. The columns are the inputs, then either the outputs or the other fields of a failure."""

    hashes: np.ndarray
    columns: list[pa.Array]
    has_failed: bool

    def take(self, places: np.ndarray) -> Entries:
        return Entries(self.hashes[places], [column.take(places) for column in self.columns], self.has_failed)


@dataclass(frozen=True)
class Memo:
    """Values serve every run of the function, and failures only the `run` that met them."""

    store: Store
    folder: str
    run: str

    def add(self, hashes: np.ndarray, columns: Sequence[pa.Array], *, has_failed: bool = False) -> None:
        arrays = [pa.array(hashes), *columns]
        name = f"{self.run if has_failed else 'values'}-{uuid.uuid4().hex}.arrows"
        table = pa.table(arrays, names=list(map(str, range(len(arrays)))))
        sidecar.write_table(self.store, f"{self.folder}/{name}", table)

    def names(self) -> list[str]:
        pattern = re.compile(rf"(values|{self.run})-\w+\.arrows")
        return list(filter(pattern.fullmatch, self.store.list(self.folder)))

    def entries(self, names: Sequence[str]) -> Iterator[Entries]:
        for start in range(0, len(names), _FILES_AT_ONCE):
            some = names[start : start + _FILES_AT_ONCE]
            reads = [partial(sidecar.read_table, self.store, f"{self.folder}/{name}") for name in some]
            for name, table in zip(some, self.store.together(reads), strict=True):
                if table:
                    hashes, *columns = map(as_array, table.columns)
                    yield Entries(hashes.to_numpy(), columns, has_failed=name.startswith(self.run))

    def of_stretch(self, first_row_id: int) -> Memo:
        """A memo of its own, for one stretch of rows."""
        return replace(self, folder=f"{self.folder}/{first_row_id}")


def stretches(rows: range, row_ids: np.ndarray) -> np.ndarray:
    """For each of some ids in a group with `rows`, the first id of its stretch."""
    return row_ids - (row_ids - rows.start) % _STRETCH_ROWS


class Recall:
    """For the ascending batches of a group. It holds the entries of one stretch at a time."""

    def __init__(self, memos: Memo, rows: range) -> None:
        self._memos = memos
        self._rows = rows
        self._loaded: dict[int, _Lookup] = {}

    def find(self, batch: Batch, hashes: np.ndarray) -> tuple[list[Values], list[Failure]]:
        found: list[Values] = []
        failures: list[Failure] = []
        for first, places in by_value(stretches(self._rows, batch.row_ids)):
            if first not in self._loaded:
                self._loaded = {first: _Lookup(self._memos.of_stretch(first))}
            own = slice(places[0], places[-1] + 1)
            values, failed = self._loaded[first].find(batch.cut(own), hashes[own])
            found += values
            failures += failed
        return found, failures


class _Lookup:
    def __init__(self, memo: Memo) -> None:
        self._files = list(memo.entries(memo.names()))
        sizes = [len(each.hashes) for each in self._files]
        self._starts = np.cumsum([0, *sizes])
        hashes = np.concatenate([np.empty(0, np.uint64), *(each.hashes for each in self._files)])
        self._hashes, self._places = np.unique(hashes, return_index=True)

    def find(self, batch: Batch, hashes: np.ndarray) -> tuple[list[Values], list[Failure]]:
        found: list[Values] = []
        failures: list[Failure] = []
        if not self._files:
            return found, failures
        hits = np.flatnonzero(among(hashes, self._hashes))
        places = self._places[self._hashes.searchsorted(hashes[hits])]
        files = self._starts.searchsorted(places, "right") - 1
        width = batch.inputs.num_columns
        for number in np.unique(files):
            entries = self._files[number]
            rows = hits[files == number]
            columns = [each.take(places[files == number] - self._starts[number]) for each in entries.columns]
            is_same = same_rows(batch.inputs.take(rows).columns, columns[:width])
            values = Values(batch.row_ids[rows], columns[width:]).where(is_same)
            if entries.has_failed:
                failures += map(
                    Failure, values.row_ids.tolist(), *(each.to_pylist() for each in values.columns)
                )
            else:
                found.append(values)
        return found, failures
