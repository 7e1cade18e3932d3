"""Read a function's inputs in batches of the size that it asked for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.errors import Error
from spark_de.expr import Expression
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import ROW_ID, Field
from spark_de.layout.splits import Piece
from spark_de.read.blobs import with_bytes_or_error
from spark_de.read.parquet import BATCH_BYTES
from spark_de.read.scan.rows import Scan
from spark_de.read.stamps import MediaStamps
from spark_de.read.stitch import BATCH_ROWS
from spark_de.storage import Store


class Batch(NamedTuple):
    row_ids: np.ndarray
    inputs: pa.RecordBatch
    #: For a single row: why a file that it links to cannot be read. Its inputs are then descriptors.
    error: Error | None = None

    def cut(self, rows: slice) -> Batch:
        return Batch(self.row_ids[rows], self.inputs[rows])


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The function sees `fields` under `names`."""

    store: Store
    schema: Schema
    fields: tuple[Field, ...]
    names: tuple[str, ...]
    where: Expression | None
    batch_size: int
    descriptors: bool

    @property
    def blobs(self) -> list[str]:
        """The columns that come as bytes."""
        return [] if self.descriptors else [field.name for field in self.fields if field.type.has_blobs]

    def batches(self, piece: Piece) -> Iterator[Batch]:
        fields = self.fields if ROW_ID in self.fields else (*self.fields, ROW_ID)
        rows = self.batch_size * max(BATCH_ROWS // self.batch_size, 1)
        scan = Scan(self.store, self.schema, fields, self.where, descriptors=True, batch_rows=rows)
        stamped = MediaStamps(self.store, self.schema, piece.group, self.blobs)
        for run in _runs(_cut(scan.batches([piece]), self.batch_size), self.batch_size):
            joined = run[0] if len(run) == 1 else pa.concat_batches(run)
            for batch, error in with_bytes_or_error(self.store, self.schema, stamped(joined), self.blobs):
                inputs = batch.select(range(len(self.fields))).rename_columns(self.names)
                yield Batch(batch.column(fields.index(ROW_ID)).to_numpy(), inputs, error)

    def row_ids(self, pieces: Sequence[Piece]) -> Iterator[np.ndarray]:
        """The ids of the rows that the function would get."""
        for batch in Scan(self.store, self.schema, (ROW_ID,), self.where).batches(pieces):
            yield batch.column(0).to_numpy()


def _cut(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Slices that add up to `size` in turn. Large batches stay whole, since joining them would copy."""
    room = size
    for batch in batches:
        while len(batch):
            part = batch[:room]
            batch = batch[room:]
            room -= len(part)
            if room == 0 or size >= BATCH_ROWS:
                room = size
            yield part


def _runs(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Consecutive batches of one schema, up to `most_rows` and a bounded size."""
    run: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if run and (rows + len(batch) > most_rows or batch.schema != run[0].schema):
            yield run
            run = []
            rows = size = 0
        run.append(batch)
        rows += len(batch)
        if rows < most_rows:
            size += batch.nbytes
        if rows == most_rows or size >= BATCH_BYTES:
            yield run
            run = []
            rows = size = 0
    if run:
        yield run
