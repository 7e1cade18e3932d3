"""Read a group's rows on demand, going forwards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from spark_de.layout import ranges
from spark_de.read.stitch import BATCH_ROWS, GroupReader

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions

#: After a longer gap the read starts again. Three rows of 3 million then take 11 ms instead of 150 ms.
_SKIP_BY_READING = 2**17


class GroupCursor:
    """Holds one batch. Nothing is read until rows are asked for, and going back starts the read again."""

    def __init__(self, reader: GroupReader, batch_rows: int = BATCH_ROWS) -> None:
        self.reader = reader
        self._batch_rows = batch_rows
        self._batches: Iterator[tuple[int, pa.RecordBatch]] | None = None
        self._batch: pa.RecordBatch = None
        self._held = range(0)

    def span(self, rows: range) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches of exactly these rows, each with its first row id."""
        while rows:
            self._move_to(rows.start)
            part = ranges.common(rows, self._held)
            yield part.start, self._batch.slice(part.start - self._held.start, len(part))
            rows = range(part.stop, rows.stop)

    def take(self, row_ids: Positions) -> Iterator[pa.RecordBatch]:
        """Batches of exactly these rows, which ascend."""
        while len(row_ids):
            self._move_to(int(row_ids[0]))
            count = int(row_ids.searchsorted(self._held.stop))
            positions = row_ids[:count] - self._held.start
            if positions[-1] - positions[0] + 1 == count:
                yield self._batch.slice(int(positions[0]), count)
            else:
                yield self._batch.take(positions)
            row_ids = row_ids[count:]

    def _move_to(self, row_id: int) -> None:
        if self._batches is None or not self._held.start <= row_id < self._held.stop + _SKIP_BY_READING:
            self._batches = self.reader.read([range(row_id, self.reader.group.rows.stop)], self._batch_rows)
            self._held = range(row_id, row_id)
        while row_id >= self._held.stop:
            start, self._batch = next(self._batches)
            self._held = range(start, start + len(self._batch))
