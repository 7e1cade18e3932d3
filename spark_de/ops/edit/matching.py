"""Find the pairs of a table row and a source row that a join condition holds for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.layout import ranges
from spark_de.layout.splits import Piece
from spark_de.ops.edit.key_index import KeyIndex
from spark_de.ops.edit.subset import Join
from spark_de.read.scan.rows import Scan
from spark_de.read.stitch import BATCH_ROWS
from spark_de.values import large

_LEAST_PROBED_ROWS = 2**18


class Matches(NamedTuple):
    """Ascending row ids, each beside the position of a source row that it matches."""

    row_ids: np.ndarray
    positions: np.ndarray

    def within(self, rows: range) -> Matches:
        part = ranges.inside(self.row_ids, rows)
        return Matches(self.row_ids[part], self.positions[part])


def concat(parts: Iterable[Matches]) -> Matches:
    nothing = np.empty(0, np.int64)
    return Matches(*map(np.concatenate, zip(Matches(nothing, nothing), *parts, strict=True)))


@dataclass(frozen=True)
class FindMatches:
    """A task. `scan` gives the row id first, and `source` has the columns that the rest of the join reads."""

    scan: Scan
    pieces: Sequence[Piece]
    join: Join
    index: KeyIndex
    source: pa.Table

    def __call__(self) -> Matches:
        return concat(matches for batches in self._runs() for matches in self._matches(batches))

    def _runs(self) -> Iterator[list[pa.RecordBatch]]:
        """A probe takes at least as many rows as it has to hash keys of the source."""
        least = max(self.index.hashed_keys, _LEAST_PROBED_ROWS)
        run = []
        rows = 0
        for batch in self.scan.batches(self.pieces):
            run.append(batch)
            rows += len(batch)
            if rows >= least or batch.nbytes * len(run) > large.MOST_BYTES:
                yield run
                run = []
                rows = 0
        if run:
            yield run

    def _matches(self, batches: list[pa.RecordBatch]) -> Iterator[Matches]:
        table = pa.Table.from_batches(batches)
        places, positions = self.index.probe(batches)
        row_ids = table.column(0).to_numpy()[places]
        if self.join.rest is None:
            yield Matches(row_ids, positions)
            return
        ours = table.combine_chunks()
        for start in range(0, len(places), BATCH_ROWS):
            part = slice(start, start + BATCH_ROWS)
            (left,) = ours.take(places[part]).to_batches()
            right = self.source.take(positions[part]).to_batches()[0] if self.source.num_columns else None
            holds = self.join.rest.evaluate(self.join.rest_inputs.batch(left, right))
            is_match = holds.fill_null(False).to_numpy(zero_copy_only=False)
            yield Matches(row_ids[part][is_match], positions[part][is_match])
