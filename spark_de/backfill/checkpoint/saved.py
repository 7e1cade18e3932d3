"""Values that an earlier run computed: in the files of finished groups and parts, and in checkpointed batches."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.backfill.calls.results import Values
from spark_de.backfill.checkpoint.folder import Checkpoint, Finished
from spark_de.format.nested import as_array
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile, contents_of
from spark_de.layout.groups import staged_group
from spark_de.layout.rowmap import ABSENT, RowMap
from spark_de.read.blobs import with_bytes
from spark_de.read.cursor import GroupCursor
from spark_de.read.gather import gather_table
from spark_de.read.state import TableState
from spark_de.read.stitch import GroupReader
from spark_de.storage import Store
from spark_de.values import large
from spark_de.write import sidecar
from spark_de.write.target import Target

_ROWS_PER_FOLDER = 1 << 20
_BATCH_NAME = re.compile(r"([0-9]{1,18})-([0-9]{1,18})-\w+\.arrows")


def computed_rows(finished: Finished) -> np.ndarray:
    return np.frombuffer(finished.computed.to_array(), np.uint32).astype(np.int64) + finished.edit.rows.start


def saved_rows(checkpoint: Checkpoint, state: TableState) -> np.ndarray:
    """The ascending ids of the rows that may have an answer in it."""
    names = (file.path.rpartition("/")[2] for file in state.store.walk(f"{checkpoint.folder}/batches"))
    spans = [np.arange(int(each[1]), int(each[2]) + 1) for each in map(_BATCH_NAME.fullmatch, names) if each]
    return ranges.distinct([np.empty(0, np.int64), *spans, *map(computed_rows, checkpoint.finished(state))])


class SavedGroup:
    """Reads staged files, whose columns may have had other ids in a schema that was never published.

    `saved_ids` maps the present row ids to theirs, if the rows have moved. Their values are then held in memory.
    """

    def __init__(
        self, target: Target, finished: Finished, outputs: Sequence[Field], saved_ids: RowMap | None = None
    ) -> None:
        edit = finished.edit
        own = {field.name: field for field in edit.fields}
        keys = tuple(field for field in target.schema.partition_fields if field.name not in own)
        schema = replace(target.schema, fields=edit.fields + keys)
        files = [GroupFile(file, contents_of(file, schema)) for file in edit.files]
        group = staged_group(edit.partition, edit.rows, files)
        fields = [own[field.name] for field in outputs]
        self._cursor = GroupCursor(GroupReader(target.store, schema, group, fields))
        self._row_ids = computed_rows(finished)
        self._moved: pa.Table | None = None
        if saved_ids is not None:
            theirs = saved_ids.target_ids()
            is_computed = np.isin(theirs, self._row_ids)
            self._row_ids = saved_ids.source_ids()[is_computed]
            self._moved = gather_table(target.store, schema, [group], fields, theirs[is_computed])

    def find(self, row_ids: np.ndarray) -> Iterator[Values]:
        """Each call's rows must come after those of the call before."""
        near = self._row_ids[ranges.inside(self._row_ids, range(row_ids[0], row_ids[-1] + 1))]
        wanted = np.intersect1d(row_ids, near, assume_unique=True)
        reader = self._cursor.reader
        blobs = [field.name for field in reader.fields if field.id in reader.schema.blob_ids]
        if self._moved is None:
            batches = self._cursor.take(wanted)
        else:
            batches = large.take_rows(self._moved, self._row_ids.searchsorted(wanted)).to_batches()
        for batch in filter(len, batches):
            for part in with_bytes(reader.store, reader.schema, batch, blobs):
                yield Values(wanted[: len(part)], part.columns)
                wanted = wanted[len(part) :]


class SavedPart:
    """Reads the spills of a part whose group was never written. `saved_ids` is as for a `SavedGroup`."""

    def __init__(self, store: Store, finished: Finished, saved_ids: RowMap | None = None) -> None:
        self._store = store
        self._finished = finished
        self._saved_ids = saved_ids
        self._read = lru_cache(1)(self._computed_in)

    def find(self, row_ids: np.ndarray) -> Iterator[Values]:
        theirs = row_ids if self._saved_ids is None else self._saved_ids.apply(row_ids)
        for spill in self._finished.spills:
            if ((spill.first <= theirs) & (theirs <= spill.last)).any() and (table := self._read(spill.path)):
                saved = table.column(0).to_numpy()
                is_saved = np.isin(theirs, saved)
                found = row_ids[is_saved]
                for batch in large.take_rows(table, saved.searchsorted(theirs[is_saved])).to_batches():
                    yield Values(found[: len(batch)], batch.columns[1:])
                    found = found[len(batch) :]

    def _computed_in(self, path: str) -> pa.Table | None:
        """Without the NULLs of failed rows."""
        table = sidecar.read_table(self._store, path)
        return table and table.filter(np.isin(table.column(0).to_numpy(), computed_rows(self._finished)))


def saved_work(
    target: Target, finished: Finished, outputs: Sequence[Field], saved_ids: RowMap | None = None
) -> SavedGroup | SavedPart:
    if finished.spills:
        return SavedPart(target.store, finished, saved_ids)
    return SavedGroup(target, finished, outputs, saved_ids)


class _Listed(NamedTuple):
    first: int
    last: int
    path: str


class SavedBatches:
    """The checkpointed batches of one group. Each row comes with a hash of the inputs it was made from.

    Each of `earlier_ids` maps the group's row ids to those that it had. Batches under those are held in memory.
    """

    def __init__(self, checkpoint: Checkpoint, rows: range, earlier_ids: Sequence[RowMap] = ()) -> None:
        self._store = checkpoint.log.store
        self._folder = f"{checkpoint.folder}/batches"
        found = self._listed(rows)
        self._firsts = np.array([each.first for each in found], np.int64)
        self._lasts = np.array([each.last for each in found], np.int64)
        self._paths = [each.path for each in found]
        self._moved = [batch for each in earlier_ids for batch in self._under(each.inverse())]

    def find(self, row_ids: np.ndarray, hashes: np.ndarray) -> Iterator[Values]:
        numbers = np.flatnonzero((self._firsts <= row_ids[-1]) & (self._lasts >= row_ids[0]))
        own = filter(None, (self._read(self._paths[number]) for number in numbers))
        for saved, made_from in chain(own, self._moved):
            at = np.minimum(row_ids.searchsorted(saved.row_ids), len(row_ids) - 1)
            if (is_wanted := (row_ids[at] == saved.row_ids) & (hashes[at] == made_from)).any():
                yield saved.where(is_wanted)

    def _listed(self, rows: range) -> list[_Listed]:
        """The saved batches that start near these rows."""
        return [
            _Listed(int(match[1]), int(match[2]), f"{self._folder}/{block}/{name}")
            for block in range(rows.start // _ROWS_PER_FOLDER, (rows.stop - 1) // _ROWS_PER_FOLDER + 1)
            for name in self._store.list(f"{self._folder}/{block}")
            if (match := _BATCH_NAME.fullmatch(name))
        ]

    def _read(self, path: str) -> tuple[Values, np.ndarray] | None:
        table = sidecar.read_table(self._store, path)
        if not table:
            return None
        ids, *columns, made_from = map(as_array, table.columns)
        return Values(ids.to_numpy(), columns), made_from.to_numpy()

    def _under(self, present_ids: RowMap) -> Iterator[tuple[Values, np.ndarray]]:
        """The batches under some earlier ids, with the present ones."""
        span = present_ids.span
        for first, last, path in self._listed(range(max(span.start - _ROWS_PER_FOLDER, 0), span.stop)):
            if present_ids.within(range(first, last + 1)) and (batch := self._read(path)):
                saved, made_from = batch
                row_ids = present_ids.apply(saved.row_ids)
                order = np.argsort(row_ids)[np.count_nonzero(row_ids == ABSENT) :]
                yield Values(row_ids[order], [each.take(order) for each in saved.columns]), made_from[order]

    def save(self, values: Values, hashes: np.ndarray) -> None:
        if len(hashes):
            first, last = values.row_ids[[0, -1]]
            path = f"{self._folder}/{first // _ROWS_PER_FOLDER}/{first}-{last}-{uuid.uuid4().hex}.arrows"
            batch = values.to_batch().append_column("inputs", pa.array(hashes))
            sidecar.write_table(self._store, path, pa.table(batch))
