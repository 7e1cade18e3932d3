"""The rows of a Delta table, read as a table that adopted it would read them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from spark_de.catalog.folder import FolderLog
from spark_de.interop.adopt.adoption import first_schema
from spark_de.interop.adopt.kinds.delta import list_delta
from spark_de.interop.adopt.record import Origin
from spark_de.interop.adopt.survey import described_files, survey
from spark_de.layout.groups import group_of
from spark_de.layout.splits import Piece
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.tasks import Runner


def read_delta(store: Store, runner: Runner) -> tuple[pa.RecordBatchReader, list[str]]:
    """The rows, and the partition columns."""
    found = survey(store, list_delta(store, store.root), [], runner)
    schema, origin = first_schema(Origin(store.root), found, (), None, runner.time_zone)
    state, arrivals = described_files(TableState(FolderLog(store), None, schema), schema, origin, found)

    def pieces() -> Iterator[Piece]:
        for source, file in arrivals:
            live = np.delete(np.arange(file.row_count), source.hidden.to_array()) if source.hidden else None
            yield Piece(group_of(state.resolve(file)), live)

    scan = Scan(store, state.schema, state.schema.fields)
    reader = pa.RecordBatchReader.from_batches(scan.arrow_schema, scan.batches(pieces()))
    return reader, list(schema.partition_keys)
