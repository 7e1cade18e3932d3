"""Find the values of a declared column that were written by hand since its last refresh.

The table's history tells: the commit that gave the row its value was a plain write, and the row's inputs have not
changed since. A refresh marks such rows, and so does whatever removes history.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.columns.definitions import declared, option_of
from spark_de.columns.fingerprints import Fingerprints, Sheet, are_in
from spark_de.columns.hashable import hashable_batches
from spark_de.columns.marks import Marks
from spark_de.commit.trail import Move
from spark_de.errors import CorruptTable
from spark_de.format.metadata.manifest import FROM_COMPACTION
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import prune, ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.scan import planner
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.values.hashing import NULL_HASH, extended, hash_rows, hash_values

#: An overwrite is not among them: it most often copies the column beside inputs that it has changed.
_PLAIN_WRITES = ("APPEND", "UPDATE", "MERGE", "TRANSACTION")
_STATES_AT_ONCE = 4


class _Rows(NamedTuple):
    """Present ids, ascending, and the hashes of the present values."""

    row_ids: np.ndarray
    values: np.ndarray

    def where(self, mask: np.ndarray) -> _Rows:
        return _Rows(self.row_ids[mask], self.values[mask])


class Notes(NamedTuple):
    """The sheets that a group's rows may have come from."""

    store: Store
    sheets: Sequence[Sheet]

    def were_given(self, recipe: str | None, hashes: np.ndarray) -> np.ndarray:
        """Whether the function has given these fingerprints under one recipe."""
        return are_in(self.store, [sheet for sheet in self.sheets if sheet.recipe == recipe], hashes)

    def are_known(self, hashes: np.ndarray) -> np.ndarray:
        """Under any recipe, or as marks."""
        is_known = are_in(self.store, self.sheets, hashes)
        for sheet in self.sheets:
            is_known |= np.isin(hashes, Marks.read(self.store, sheet.marks).hashes)
        return is_known


class History:
    """Of one column, as far as its snapshots are kept."""

    def __init__(self, prints: Fingerprints) -> None:
        self._log = prints.log
        self._schema = prints.schema
        self._strict = prints.strict
        self._empty = TableState(prints.log, None, prints.schema)
        *self._inputs, self._column = prints.fields
        self._snapshot = lru_cache(None)(prints.log.find_snapshot)
        self._declares = lru_cache(None)(self._is_declared_in)
        self._state = lru_cache(_STATES_AT_ONCE)(self._load)

    def last_edit(self, group: RangeGroup) -> int:
        """The snapshot that last wrote the column in the group. 0 if there is nothing to find there or before."""
        stats = prune.provider_stats(group, self._column)
        if stats and stats.null_count == len(group.rows):
            return 0
        newest = max(group.providers(self._column), key=lambda each: each.version(self._column.id))
        version = newest.version(self._column.id)
        snapshot = self._snapshot(version) if version > 0 else None
        if snapshot is None or not self._declares(snapshot.schema_id):
            return 0
        is_refresh = (
            snapshot.note.get("operation") == "BACKFILL" and newest.file.traits.source != FROM_COMPACTION
        )
        return 0 if is_refresh else version

    def written_by_hand(
        self,
        group: RangeGroup,
        row_ids: np.ndarray,
        moves: Sequence[Move],
        notes: Notes,
    ) -> np.ndarray:
        """Those of some live rows. `moves` lead to them, newest first."""
        version = self.last_edit(group) if len(row_ids) else 0
        if not version:
            return row_ids[:0]
        rows = _Rows(row_ids, self._values([group], row_ids))
        found = [row_ids[:0]]
        ahead = [(version, rows.where(rows.values != NULL_HASH))]
        while ahead:
            version, rows = ahead.pop()
            before = self._state(version - 1)
            if before is None or not len(rows.row_ids):
                continue
            groups = _near(before, group, moves)
            earlier_ids = _ids_in(version - 1, moves, rows.row_ids)
            earlier_values = self._values(groups, earlier_ids)
            is_written = earlier_values != rows.values
            if is_written.any() and _is_plain_write(self._snapshot(version)):
                is_edit = is_written & self._were_there(group, rows.row_ids, version, moves)
                edited = rows.where(is_edit)
                found.append(
                    self._with_same_inputs(group, edited, version, moves, earlier_values[is_edit], notes)
                )
            ahead += self._further_back(version, groups, rows.where(~is_written), earlier_ids[~is_written])
        return ranges.distinct(found)

    def _were_there(
        self, group: RangeGroup, row_ids: np.ndarray, version: int, moves: Sequence[Move]
    ) -> np.ndarray:
        """A row that had left its source at the time has its value from a later sync."""
        then = self._state(version)
        earlier_ids = _ids_in(version, moves, row_ids)
        return self._values(_near(then, group, moves) if then else [], earlier_ids) != NULL_HASH

    def _further_back(
        self, version: int, groups: Sequence[RangeGroup], rows: _Rows, earlier_ids: np.ndarray
    ) -> Iterator[tuple[int, _Rows]]:
        for piece in planner.locate(self._empty, groups, np.unique(earlier_ids)):
            if 0 < (earlier := self.last_edit(piece.group)) < version:
                own = piece.group.rows
                yield earlier, rows.where((own.start <= earlier_ids) & (earlier_ids < own.stop))

    def _with_same_inputs(
        self,
        group: RangeGroup,
        rows: _Rows,
        version: int,
        moves: Sequence[Move],
        replaced_values: np.ndarray,
        notes: Notes,
    ) -> np.ndarray:
        """Those whose inputs are as in that snapshot, unless the function of that time had given the same value."""
        row_ids = rows.row_ids
        inputs = partial(self._hashes, self._inputs, lambda batch: hash_rows(batch.columns, len(batch)))
        present = inputs([group], row_ids, strict=self._strict)
        try:
            then = self._state(version)
            groups = _near(then, group, moves) if then else []
            is_same = inputs(groups, _ids_in(version, moves, row_ids), strict=True) == present
        except CorruptTable:  # the source has removed or replaced its old files
            is_same = notes.are_known(extended(present, replaced_values))
        is_functions = notes.were_given(self._recipe_in(version), extended(present, rows.values))
        return np.asarray(row_ids[is_same & ~is_functions])

    def _values(self, groups: Sequence[RangeGroup], row_ids: np.ndarray) -> np.ndarray:
        return self._hashes([self._column], lambda batch: hash_values(batch.column(0)), groups, row_ids)

    def _hashes(
        self,
        fields: Sequence[Field],
        of_batch: Callable[[pa.RecordBatch], np.ndarray],
        groups: Sequence[RangeGroup],
        row_ids: np.ndarray,
        *,
        strict: bool = False,
    ) -> np.ndarray:
        """For ids in any order. A row that is not there counts as NULL."""
        ascending, places = np.unique(row_ids, return_inverse=True)
        hashes = np.full(len(ascending), NULL_HASH)
        pieces = planner.locate(self._empty, groups, ascending)
        for batch in hashable_batches(
            self._log.store, self._schema, (*fields, ROW_ID), pieces, strict=strict
        ):
            own = ascending.searchsorted(batch.column(len(fields)).to_numpy())
            hashes[own] = of_batch(batch.select(range(len(fields))))
        return np.asarray(hashes[places])

    def _recipe_in(self, snapshot_id: int) -> str | None:
        snapshot = self._snapshot(snapshot_id)
        columns = declared(self._log.schema(snapshot.schema_id)) if snapshot else ()
        return next((each.recipe for each in columns if each.field.id == self._column.id), None)

    def _is_declared_in(self, schema_id: int) -> bool:
        return option_of(self._column) in self._log.schema(schema_id).options

    def _load(self, snapshot_id: int) -> TableState | None:
        snapshot = self._snapshot(snapshot_id) if snapshot_id else None
        return TableState(self._log, snapshot, self._schema) if snapshot or not snapshot_id else None


def _near(state: TableState, group: RangeGroup, moves: Sequence[Move]) -> list[RangeGroup]:
    """The groups in which its rows may have been. A source may move a row to another partition."""
    return state.groups() if moves else state.groups_in([group.partition])


def _ids_in(snapshot_id: int, moves: Sequence[Move], row_ids: np.ndarray) -> np.ndarray:
    for move in moves:
        if move.snapshot_id > snapshot_id:
            row_ids = move.backward(row_ids)
    return row_ids


def _is_plain_write(snapshot: Snapshot | None) -> bool:
    if snapshot is None:
        return False
    if snapshot.note:
        return snapshot.note.get("operation") in _PLAIN_WRITES
    return snapshot.commit_kind == "APPEND" or snapshot.operation in _PLAIN_WRITES
