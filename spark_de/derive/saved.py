"""Values that an earlier run computed: in the files of finished groups, and in checkpointed batches."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from spark_de.derive.checkpoint import Checkpoint, Finished
from spark_de.derive.results import Values
from spark_de.format.nested import as_array
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile, contents_of
from spark_de.layout.groups import staged_group
from spark_de.read.blobs import with_bytes
from spark_de.read.cursor import GroupCursor
from spark_de.read.stitch import GroupReader
from spark_de.write import sidecar
from spark_de.write.target import Target

_ROWS_PER_FOLDER = 1 << 20


def computed_rows(finished: Finished) -> np.ndarray:
    return np.frombuffer(finished.computed.to_array(), np.uint32).astype(np.int64) + finished.edit.rows.start


class SavedGroup:
    """Reads staged files, whose columns may have had other ids in a schema that was never published."""

    def __init__(self, target: Target, finished: Finished, outputs: Sequence[Field]) -> None:
        edit = finished.edit
        own = {field.name: field for field in edit.fields}
        keys = tuple(field for field in target.schema.partition_fields if field.name not in own)
        schema = replace(target.schema, fields=edit.fields + keys)
        files = [GroupFile(file, contents_of(file, schema)) for file in edit.files]
        group = staged_group(edit.partition, edit.rows, files)
        fields = [own[field.name] for field in outputs]
        self._cursor = GroupCursor(GroupReader(target.store, schema, group, fields))
        self._row_ids = computed_rows(finished)

    def find(self, row_ids: np.ndarray) -> Iterator[Values]:
        """Each call's rows must come after those of the call before."""
        near = self._row_ids[ranges.inside(self._row_ids, range(row_ids[0], row_ids[-1] + 1))]
        wanted = np.intersect1d(row_ids, near, assume_unique=True)
        reader = self._cursor.reader
        blobs = [field.name for field in reader.fields if field.id in reader.schema.blob_ids]
        for batch in self._cursor.take(wanted):
            for part in with_bytes(reader.store, reader.schema, batch, blobs):
                yield Values(wanted[: len(part)], part.columns)
                wanted = wanted[len(part) :]


class SavedBatches:
    """The checkpointed batches of one group. Each row comes with a hash of the inputs it was made from."""

    def __init__(self, checkpoint: Checkpoint, rows: range) -> None:
        self._store = checkpoint.log.store
        self._folder = f"{checkpoint.folder}/batches"
        found = [
            (int(match[1]), int(match[2]), f"{self._folder}/{block}/{name}")
            for block in range(rows.start // _ROWS_PER_FOLDER, (rows.stop - 1) // _ROWS_PER_FOLDER + 1)
            for name in self._store.list(f"{self._folder}/{block}")
            if (match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})-\w+\.arrows", name))
        ]
        self._firsts, self._lasts = (np.array([each[at] for each in found], np.int64) for at in (0, 1))
        self._paths = [each[2] for each in found]

    def find(self, row_ids: np.ndarray, hashes: np.ndarray) -> Iterator[Values]:
        for number in np.flatnonzero((self._firsts <= row_ids[-1]) & (self._lasts >= row_ids[0])):
            if table := sidecar.read_table(self._store, self._paths[number]):
                ids, *columns, made_from = map(as_array, table.columns)
                saved = Values(ids.to_numpy(), columns)
                at = np.minimum(row_ids.searchsorted(saved.row_ids), len(row_ids) - 1)
                yield saved.where((row_ids[at] == saved.row_ids) & (hashes[at] == made_from.to_numpy()))

    def save(self, values: Values, hashes: np.ndarray) -> None:
        if len(hashes):
            first, last = values.row_ids[[0, -1]]
            path = f"{self._folder}/{first // _ROWS_PER_FOLDER}/{first}-{last}-{uuid.uuid4().hex}.arrows"
            batch = values.to_batch().append_column("inputs", pa.array(hashes))
            sidecar.write_table(self._store, path, pa.table(batch))
