"""The rows of a declared column that a refresh leaves alone, though the function did not give their values.

Unlike a fingerprint, a mark is about one row: another with the same values is not meant. It holds for as long as that
row has the fingerprint that it was marked with.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.layout.ranges import among
from spark_de.storage import Store
from spark_de.write import sidecar

#: Written by hand. That holds under every version of the function.
MANUAL = 0
#: Named to `accept`.
ACCEPTED = 1
#: The function has failed for good.
REFUSED = 2


class Marks(NamedTuple):
    """By ascending row id."""

    row_ids: np.ndarray = np.empty(0, np.int64)
    hashes: np.ndarray = np.empty(0, np.uint64)
    kinds: np.ndarray = np.empty(0, np.uint8)

    @classmethod
    def of(cls, kind: int, row_ids: np.ndarray, hashes: np.ndarray) -> Marks:
        return cls(row_ids, hashes, np.full(len(row_ids), kind, np.uint8))

    @classmethod
    def joined(cls, parts: Iterable[Marks]) -> Marks:
        """A row keeps the first of its marks."""
        all_marks = cls(*map(np.concatenate, zip(cls(), *parts, strict=True)))
        return all_marks.where(np.unique(all_marks.row_ids, return_index=True)[1])

    @classmethod
    def read(cls, store: Store, path: str | None) -> Marks:
        table = sidecar.read_table(store, path) if path else None
        return cls(*(column.to_numpy() for column in table.columns)) if table else cls()

    def write(self, store: Store, path: str) -> None:
        sidecar.write_table(store, path, pa.table(self._asdict()))

    @property
    def size(self) -> int:
        return len(self.row_ids)

    @property
    def manual(self) -> np.ndarray:
        return self.only(MANUAL).row_ids

    def where(self, chosen: np.ndarray) -> Marks:
        return Marks(*(each[chosen] for each in self))

    def only(self, *kinds: int) -> Marks:
        return self.where(np.isin(self.kinds, kinds))

    def under(self, row_ids: np.ndarray, earlier_ids: np.ndarray) -> Marks:
        """Those of the rows that had `earlier_ids` when they were marked, and now have `row_ids`."""
        is_marked = among(earlier_ids, self.row_ids)
        own = self.where(self.row_ids.searchsorted(earlier_ids[is_marked]))
        return own._replace(row_ids=row_ids[is_marked])

    def holding(self, row_ids: np.ndarray, hashes: np.ndarray) -> Marks:
        """Those that still hold, given the fingerprints of the live rows."""
        live = self.where(among(self.row_ids, row_ids))
        return live.where(hashes[row_ids.searchsorted(live.row_ids)] == live.hashes)

    def by_value(self, row_ids: np.ndarray, hashes: np.ndarray) -> Marks:
        """For those of some rows that have one of these fingerprints, where nothing tells which row is which."""
        known, firsts = np.unique(self.hashes, return_index=True)
        is_marked = among(hashes, known)
        return self.where(firsts[known.searchsorted(hashes[is_marked])])._replace(row_ids=row_ids[is_marked])
