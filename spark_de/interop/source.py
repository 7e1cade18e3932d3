"""One snapshot, read with another engine's columns and filter."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from spark_de.expr import Expression
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.types import Field
from spark_de.read.blobs import with_bytes
from spark_de.read.scan import planner
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.read.stitch import BATCH_ROWS


class Filter(NamedTuple):
    """The engine itself decides which rows pass, so that the filter keeps that engine's meaning."""

    columns: Collection[str]
    #: Gives the rows that pass, of a batch that has those columns and maybe more.
    apply: Callable[[pa.RecordBatch], pa.RecordBatch]
    #: True at least wherever the filter is. It only skips files and row groups.
    pruning: Expression | None


@dataclass(frozen=True)
class Source:
    state: TableState
    fields: tuple[Field, ...]
    descriptors: bool

    @property
    def schema(self) -> pa.Schema:
        return arrow_schema(self.fields, descriptors=self.descriptors)

    def batches(
        self, columns: Sequence[str], where: Filter | None, batch_rows: int = BATCH_ROWS
    ) -> Iterator[pa.RecordBatch]:
        """Those columns of the rows that pass. A BLOB is fetched only once its row has."""
        state = self.state
        tested = where.columns if where else ()
        pruning = where.pruning if where else None
        fields = tuple(field for field in self.fields if field.name in columns or field.name in tested)
        blobs = [] if self.descriptors else [field.name for field in fields if field.type.has_blobs]
        early = [name for name in blobs if name in tested]
        late = [name for name in blobs if name not in tested]
        scan = Scan(
            state.store,
            state.schema,
            fields,
            pruning,
            exact=False,
            descriptors=True,
            batch_rows=batch_rows,
            threads=True,
        )
        for batch in scan.batches(planner.plan_scan(state, pruning)):
            for part in with_bytes(state.store, state.schema, batch, early):
                passed = where.apply(part) if where else part
                if passed.num_rows:
                    yield from with_bytes(state.store, state.schema, passed.select(columns), late)
