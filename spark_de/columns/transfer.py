"""Compare and copy columns between the same rows of two states: two snapshots, or two branches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.columns.own_cells import OwnCells, own_cells
from spark_de.commit import trail
from spark_de.commit.apply.indexes import outdated_indexes
from spark_de.commit.change import RowChange, reads_of
from spark_de.errors import InvalidInput
from spark_de.format.features import check_columns, check_evolvable
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import as_array
from spark_de.format.types import ROW_ID, DataType, Field
from spark_de.layout.groups import RangeGroup
from spark_de.layout.rowmap import ABSENT, RowMap
from spark_de.layout.splits import Piece, split
from spark_de.read.blobs import read_all
from spark_de.read.deletes import hidden_rows, live_rows
from spark_de.read.gather import gather, gather_table, side_by_side
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.tasks import Runner, parallelism
from spark_de.values.sameness import same_rows
from spark_de.write.cells import is_from_source
from spark_de.write.editor import Edit, Editor
from spark_de.write.patch import Assignment
from spark_de.write.source_cells import source_alone
from spark_de.write.target import Target


class Side(NamedTuple):
    """Some columns in a state. Those of two sides correspond by position, and have the same types."""

    state: TableState
    fields: tuple[Field, ...]


class _Meeting(NamedTuple):
    """A group of ours, the ids of its rows in their groups, and the positions of the columns that may differ."""

    ours: RangeGroup
    rows: RowMap
    theirs: list[RangeGroup]
    columns: list[int]


@dataclass(frozen=True)
class _Pair:
    """What a task needs of two sides."""

    store: Store
    our_schema: Schema
    our_fields: tuple[Field, ...]
    their_schema: Schema
    their_fields: tuple[Field, ...]

    def differing(self, meetings: Sequence[_Meeting]) -> set[int]:
        found: set[int] = set()
        for meeting in meetings:
            row_ids, their_ids = self._shared_rows(meeting)
            for index in set(meeting.columns) - found:
                if edits := self._own_cells(meeting, index, row_ids, their_ids):
                    differs = bool(edits[0].differ_from(self.our_fields[index], edits[1]).any())
                else:
                    chunks = side_by_side(
                        self._ours(meeting, [index], row_ids), self._theirs(meeting, [index], their_ids)
                    )
                    field = self.our_fields[index]
                    differs = not all(self._same(field, a.column(1), b.column(1)).all() for a, b in chunks)
                if differs:
                    found.add(index)
        return found

    def copy(self, meetings: Sequence[_Meeting]) -> list[Edit]:
        groups = [each.ours for each in meetings]
        target = Target(self.store, self.our_schema)
        with Editor(target, groups, [(field,) for field in self.our_fields]) as editor:
            for meeting in meetings:
                for assignments in self._assignments(meeting):
                    editor.update(assignments)
            return editor.close()

    def _assignments(self, meeting: _Meeting) -> Iterator[list[Assignment]]:
        """Chunk by chunk, their values of the rows that are live on both sides and differ."""
        row_ids, their_ids = self._shared_rows(meeting)
        laid_over = {}
        for index in meeting.columns:
            if edits := self._own_cells(meeting, index, row_ids, their_ids):
                field = self.our_fields[index]
                source = gather_table(
                    self.store, self.our_schema, [source_alone(meeting.ours)], [field], row_ids
                )
                laid_over[index] = edits[1].over(field, source)[0]
        plain = [index for index in meeting.columns if index not in laid_over]
        start = 0
        our_chunks = self._ours(meeting, meeting.columns, row_ids)
        for ours, theirs in side_by_side(our_chunks, self._theirs(meeting, plain, their_ids)):
            rows = slice(start, start + len(ours))
            given = dict(zip(plain, theirs.columns[1:], strict=True))
            given |= {index: as_array(values[rows]) for index, values in laid_over.items()}
            assignments = []
            for index, own in zip(meeting.columns, ours.columns[1:], strict=True):
                field = self.our_fields[index]
                differs = ~self._same(field, own, given[index])
                if differs.any():
                    assignments.append(
                        Assignment((field,), row_ids[rows][differs], given[index].filter(differs))
                    )
            start = rows.stop
            yield assignments

    def _shared_rows(self, meeting: _Meeting) -> tuple[np.ndarray, np.ndarray]:
        """Our ids and theirs of the rows that are live on both sides."""
        row_ids = live_rows(self.store, self.our_schema, meeting.ours)
        their_ids = meeting.rows.apply(row_ids)
        hidden = [hidden_rows(self.store, self.their_schema, g.deletion, g.rows) for g in meeting.theirs]
        is_shared = ~np.isin(their_ids, np.concatenate([[ABSENT], *hidden]))
        return row_ids[is_shared], their_ids[is_shared]

    def _ours(
        self, meeting: _Meeting, columns: Sequence[int], row_ids: np.ndarray
    ) -> Iterator[pa.RecordBatch]:
        """The row id comes first."""
        fields = [ROW_ID, *(self.our_fields[index] for index in columns)]
        return gather(self.store, self.our_schema, [meeting.ours], fields, row_ids)

    def _theirs(
        self, meeting: _Meeting, columns: Sequence[int], row_ids: np.ndarray
    ) -> Iterator[pa.RecordBatch]:
        fields = [ROW_ID, *(self.their_fields[index] for index in columns)]
        return gather(self.store, self.their_schema, meeting.theirs, fields, row_ids)

    def _own_cells(
        self, meeting: _Meeting, index: int, row_ids: np.ndarray, their_ids: np.ndarray
    ) -> tuple[OwnCells, OwnCells] | None:
        """Ours and theirs, if the column is a source's on both sides."""
        own = self.our_fields[index]
        their = self.their_fields[index]
        if not all(group.is_adopted for group in (meeting.ours, *meeting.theirs)):
            return None
        if not is_from_source(own, meeting.ours) and not any(
            is_from_source(their, g) for g in meeting.theirs
        ):
            return None
        ours = own_cells(Target(self.store, self.our_schema), [meeting.ours], own, row_ids)
        theirs = own_cells(Target(self.store, self.their_schema), meeting.theirs, their, their_ids)
        return (ours, theirs) if ours and theirs else None

    def _same(self, field: Field, ours: pa.Array, theirs: pa.Array) -> np.ndarray:
        same = same_rows([ours], [theirs])
        if field.id in self.our_schema.blob_ids:  # a compaction moves the bytes that descriptors point at
            for row in np.flatnonzero(~same):
                own, other = (read_all(self.store, each.slice(row, 1)) for each in (ours, theirs))
                same[row] = own.equals(other)
        return same


def later_ids(earlier: TableState, later: TableState) -> RowMap:
    """The ids that the rows of `earlier` have in `later`. Raises if some may have moved without a record."""
    pairs, is_whole = trail.pair_up(earlier, later)
    if not is_whole:
        raise InvalidInput(
            f"Rows of snapshot {earlier.snapshot_id} may have got other row ids since, and nothing records which. "
            "That happens with Apache Paimon's upkeep, and with a sync that has no key. Nothing was committed. Read "
            "the values with to_df(), and merge() them by a key."
        )
    return pairs


def _meetings(ours: Side, theirs: Side, shared: RowMap) -> list[_Meeting]:
    found = []
    for group in ours.state.groups():
        rows = shared.within(group.rows)
        others = rows.reached(theirs.state.groups())
        columns = [
            index
            for index, (own, their) in enumerate(zip(ours.fields, theirs.fields, strict=True))
            if any(_source(group, own) != _source(other, their) for other in others)
        ]
        if columns:
            found.append(_Meeting(group, rows, others, columns))
    return found


def _source(group: RangeGroup, field: Field) -> list[tuple[int, str]]:
    return [(field.id, each.file.name) for each in group.providers(field)]


def _shares(ours: Side, theirs: Side, shared: RowMap, slots: int) -> tuple[_Pair, list[list[_Meeting]]]:
    pair = _Pair(ours.state.store, ours.state.schema, ours.fields, theirs.state.schema, theirs.fields)
    meetings = {each.ours.rows: each for each in _meetings(ours, theirs, shared)}
    pieces = [Piece(each.ours) for each in meetings.values()]
    shares = split(pieces, ours.state.schema.fields, ours.state.schema, slots)
    return pair, [[meetings[piece.rows] for piece in share] for share in shares]


def differing(ours: Side, theirs: Side, shared: RowMap, runner: Runner) -> set[int]:
    """The positions of the columns that differ in a row that is live on both sides. `shared` gives their ids."""
    pair, shares = _shares(ours, theirs, shared, parallelism(runner))
    return set().union(*runner.run([partial(pair.differing, share) for share in shares]))


def stage_copy(
    operation: str,
    ours: Side,
    theirs: Side,
    shared: RowMap,
    reindexed: frozenset[tuple[int, str]],
    runner: Runner,
) -> RowChange:
    """Give our rows their values. `shared` gives their ids. Only groups in which a value differs are written."""
    state = ours.state
    check_evolvable(state.schema)
    check_columns(state.schema, ours.fields, "write")
    pair, shares = _shares(ours, theirs, shared, parallelism(runner))
    outdated_indexes(
        state, {each.ours.partition for share in shares for each in share}, ours.fields, reindexed
    )
    edits = tuple(
        edit for found in runner.run([partial(pair.copy, share) for share in shares]) for edit in found
    )
    reads = reads_of(shared.inverse().reached(state.groups()), ours.fields)
    return RowChange(state, operation, edits=edits, reads=reads, reindexed=reindexed)


def replaced_member(own: DataType, theirs: DataType, highest_shared_id: int) -> str | None:
    """A struct member that has the same name on both sides, but was dropped and added again on one."""
    members = {member.name.lower(): member for member in own.fields}
    inner = [(a, b) for a, b in ((own.key, theirs.key), (own.element, theirs.element)) if a and b]
    for their_member in theirs.fields:
        if member := members.get(their_member.name.lower()):
            if member.id != their_member.id and min(member.id, their_member.id) <= highest_shared_id:
                return member.name
            inner.append((member.type, their_member.type))
    return next(filter(None, (replaced_member(*pair, highest_shared_id) for pair in inner)), None)
