"""Compare and copy columns between two states that share row ids: two snapshots, or two branches."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.commit.change import RowChange, reads_of
from spark_de.commit.indexes import outdated_indexes
from spark_de.format.features import check_columns, check_evolvable
from spark_de.format.schema import Schema
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece, split
from spark_de.read.blobs import read_all
from spark_de.read.cursor import GroupCursor
from spark_de.read.deletes import hidden_rows
from spark_de.read.state import TableState
from spark_de.read.stitch import GroupReader
from spark_de.storage import Store
from spark_de.tasks import Runner
from spark_de.values.sameness import same_rows
from spark_de.write.editor import Edit, Editor
from spark_de.write.patch import Assignment
from spark_de.write.target import Target

_CHUNK_ROWS = 8192


class Side(NamedTuple):
    """Some columns in a state. Those of two sides correspond by position, and have the same types."""

    state: TableState
    fields: tuple[Field, ...]


class _Meeting(NamedTuple):
    """Row ids that one group of each side has, and the positions of the columns whose files differ there."""

    rows: range
    ours: RangeGroup
    theirs: RangeGroup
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
            for differences in self._differences(meeting) if set(meeting.columns) - found else ():
                found.update(differences)
                if found.issuperset(meeting.columns):
                    break
        return found

    def copy(self, meetings: Sequence[_Meeting]) -> list[Edit]:
        groups = list({each.ours.rows: each.ours for each in meetings}.values())
        target = Target(self.store, self.our_schema)
        with Editor(target, groups, [(field,) for field in self.our_fields]) as editor:
            for meeting in meetings:
                for differences in self._differences(meeting):
                    editor.update(list(differences.values()))
            return editor.close()

    def _differences(self, meeting: _Meeting) -> Iterator[dict[int, Assignment]]:
        """Chunk by chunk, their values of the rows that are live on both sides and differ."""
        row_ids = np.arange(meeting.rows.start, meeting.rows.stop)
        cursors = []
        for schema, fields, group in (
            (self.our_schema, self.our_fields, meeting.ours),
            (self.their_schema, self.their_fields, meeting.theirs),
        ):
            hidden = hidden_rows(self.store, schema, group.deletion, group.rows)
            row_ids = np.setdiff1d(row_ids, hidden, assume_unique=True)
            cursors.append(
                GroupCursor(GroupReader(self.store, schema, group, [fields[n] for n in meeting.columns]))
            )
        for start in range(0, len(row_ids), _CHUNK_ROWS):
            chunk = row_ids[start : start + _CHUNK_ROWS]
            for ours, theirs in _side_by_side(cursors[0], cursors[1], chunk):
                found = {}
                for index, own, other in zip(meeting.columns, ours.columns, theirs.columns, strict=True):
                    field = self.our_fields[index]
                    differs = ~self._same(field, own, other)
                    if differs.any():
                        found[index] = Assignment((field,), chunk[: len(own)][differs], other.filter(differs))
                chunk = chunk[len(ours) :]
                yield found

    def _same(self, field: Field, ours: pa.Array, theirs: pa.Array) -> np.ndarray:
        same = same_rows([ours], [theirs])
        if field.id in self.our_schema.blob_ids:  # a compaction moves the bytes that descriptors point at
            for row in np.flatnonzero(~same):
                own, other = (read_all(self.store, each.slice(row, 1)) for each in (ours, theirs))
                same[row] = own.equals(other)
        return same


def _side_by_side(
    ours: GroupCursor, theirs: GroupCursor, row_ids: np.ndarray
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    for own in ours.take(row_ids):
        wanted = row_ids[: len(own)]
        row_ids = row_ids[len(own) :]
        for other in theirs.take(wanted):
            yield own[: len(other)], other
            own = own[len(other) :]


def _meetings(ours: Side, theirs: Side, shared: range) -> dict[range, list[_Meeting]]:
    """By our group."""
    found: dict[range, list[_Meeting]] = {}
    their_groups = theirs.state.groups()
    for group in ranges.overlapping(ours.state.groups(), shared):
        for other in ranges.overlapping(their_groups, ranges.common(group.rows, shared)):
            columns = [
                index
                for index, (own, their) in enumerate(zip(ours.fields, theirs.fields, strict=True))
                if _source(group, own) != _source(other, their)
            ]
            if columns and other.partition == group.partition:
                rows = ranges.common(ranges.common(group.rows, other.rows), shared)
                found.setdefault(group.rows, []).append(_Meeting(rows, group, other, columns))
    return found


def _source(group: RangeGroup, field: Field) -> list[tuple[int, str]]:
    return [(field.id, each.file.name) for each in group.providers(field)]


def _shares(ours: Side, theirs: Side, shared: range, slots: int) -> tuple[_Pair, list[list[_Meeting]]]:
    pair = _Pair(ours.state.store, ours.state.schema, ours.fields, theirs.state.schema, theirs.fields)
    meetings = _meetings(ours, theirs, shared)
    pieces = [Piece(own[0].ours) for own in meetings.values()]
    shares = split(pieces, ours.state.schema.fields, ours.state.schema, slots)
    return pair, [[each for piece in share for each in meetings[piece.rows]] for share in shares]


def differing(ours: Side, theirs: Side, shared: range, runner: Runner) -> set[int]:
    """The positions of the columns that differ in some of the `shared` rows that are live on both sides."""
    pair, shares = _shares(ours, theirs, shared, runner.slots)
    return set().union(*runner.run([partial(pair.differing, share) for share in shares]))


def stage_copy(
    operation: str,
    ours: Side,
    theirs: Side,
    shared: range,
    reindexed: frozenset[tuple[int, str]],
    runner: Runner,
) -> RowChange:
    """Give our `shared` rows their values. Only groups in which one differs are written."""
    state = ours.state
    check_evolvable(state.schema)
    check_columns(state.schema, ours.fields, "write")
    pair, shares = _shares(ours, theirs, shared, runner.slots)
    outdated_indexes(
        state, {each.ours.partition for share in shares for each in share}, ours.fields, reindexed
    )
    edits = tuple(
        edit for found in runner.run([partial(pair.copy, share) for share in shares]) for edit in found
    )
    reads = reads_of(ranges.overlapping(state.groups(), shared), ours.fields)
    return RowChange(state, operation, edits=edits, reads=reads, reindexed=reindexed)


def warn_if_renumbered(origin: TableState, *later: TableState) -> None:
    """Rows of `origin` are gone, and others have come that may be the same ones under new ids."""
    for state in later:
        groups = state.groups()
        has_new_rows = bool(groups) and groups[-1].rows.stop > origin.next_row_id
        covered = ((each.rows, ranges.overlapping(groups, each.rows)) for each in origin.groups())
        gone = [gap for rows, now in covered for gap in ranges.subtract(rows, (group.rows for group in now))]
        if has_new_rows and gone:
            warnings.warn(
                f"The row ids {ranges.describe(ranges.union(gone))} of snapshot {origin.snapshot_id} were deleted, "
                "overwritten or renumbered since. Rows that have new ids cannot be matched, and keep their values.",
                stacklevel=4,
            )
            return
