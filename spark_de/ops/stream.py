"""Follow a table's appended rows. New rows are told from column files by their row ids."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from spark_de.catalog.log import Log
from spark_de.errors import CorruptTable, InvalidInput, NotFound
from spark_de.format.metadata import adopted
from spark_de.format.metadata.manifest import Entry
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.types import ROW_ID
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.ops import changes
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState

_WORDS = {"insert": "brought back rows", "delete": "deleted or replaced rows"}


class Offset(NamedTuple):
    """Everything before snapshot `snapshot` was delivered, and its rows below `row_id`.

    With `whole`, that snapshot's rows are all the table's, not just its new ones. `after` identifies
    the snapshot before it. Checkpoints store these names.
    """

    snapshot: int = 0  # 0 until the stream has chosen the snapshot that it starts with
    row_id: int = 0
    whole: bool = False
    after: str = ""


def start_at(log: Log, snapshot_id: int) -> Offset:
    """The offset of a stream that begins with the rows that this snapshot appended."""
    return Offset(1) if snapshot_id == 1 else _past(_kept(log, snapshot_id - 1))


def _past(snapshot: Snapshot) -> Offset:
    return Offset(snapshot.id + 1, snapshot.next_row_id or 0, False, snapshot.token)


def _kept(log: Log, snapshot_id: int) -> Snapshot:
    if snapshot := log.find_snapshot(snapshot_id):
        return snapshot
    raise NotFound(
        f"The stream needs snapshot {snapshot_id}, which the table does not keep. Start a new stream with a "
        "new checkpoint, and keep snapshots for longer than the stream may be stopped."
    )


def _rows_of(state: TableState, at: Offset) -> list[RangeGroup]:
    """The groups that the snapshot of `state` gives to a stream standing at `at`."""
    assert state.snapshot is not None
    if at.whole:
        return [group for group in state.groups() if group.rows.stop > at.row_id]
    if state.snapshot.commit_kind == "COMPACT":  # materializing deletes gives old rows new ids
        return []
    added = [file for is_added, file in _entries(state) if is_added]
    # A group may be half delivered, and then some of its BLOB files end below the offset.
    fresh = ranges.union(file.rows for file in added if file.kind == "normal" and file.rows.stop > at.row_id)
    # Only an adopted file comes with deleted rows.
    deletions = state.deletions if any(map(adopted.is_adopted, added)) else {}
    return state.group((file for file in added if fresh and file.rows.start >= fresh[0].start), deletions)


def _check_unbroken(log: Log, at: Offset, latest: int) -> None:
    previous = log.find_snapshot(at.snapshot - 1) if at.after else None
    if (at.after and latest < at.snapshot - 1) or (previous and previous.token != at.after):
        raise InvalidInput(
            f"The table was rolled back or replaced after the stream read snapshot {at.snapshot - 1}. "
            "Start a new stream with a new checkpoint."
        )


def advance(
    log: Log, schema: Schema, start: Offset | None, last: Snapshot | None, most_rows: int | None
) -> Offset:
    """How far the next batch goes: up to `last`, but at most `most_rows` row ids."""
    if start is not None:
        _check_unbroken(log, start, last.id if last else 0)
    if last is None or (start and start.snapshot > last.id):
        return start or Offset()
    if start is None or most_rows is None:
        return _past(last)
    at = start if start.snapshot else Offset(last.id, 0, True)
    while at.snapshot <= last.id:
        snapshot = _kept(log, at.snapshot)
        for group in _rows_of(TableState(log, snapshot, schema), at):
            rows = range(max(group.rows.start, at.row_id), group.rows.stop)
            if len(rows) > most_rows:
                return at._replace(row_id=rows.start + most_rows)
            most_rows -= len(rows)
        at = _past(snapshot)
    return at


def between(log: Log, scan: Scan, start: Offset, end: Offset, *, skip_changes: bool = False) -> list[Piece]:
    """The rows from one offset to the next, each as the snapshot that brought it had it.

    As in Delta, a commit that changes earlier rows is an error, or with `skip_changes` is left out whole.
    """
    if start == end:
        return []
    _check_unbroken(log, start, end.snapshot)
    at = start if start.snapshot else Offset(end.snapshot - (not end.whole), 0, True)
    pieces: list[Piece] = []
    while at.snapshot < end.snapshot or (at.snapshot == end.snapshot and at.row_id < end.row_id):
        snapshot = _kept(log, at.snapshot)
        state = TableState(log, snapshot, scan.schema)
        change = None if at.whole else _change_in(state, scan, at)
        if change and not skip_changes:
            raise InvalidInput(
                f"Snapshot {snapshot.id} {change}, which a stream of appended rows cannot deliver. To follow changes, "
                "set `readChangeFeed`. To leave such commits out, set `skipChangeCommits`. A change to a column "
                "passes if the option `columns` leaves that column out."
            )
        wanted = range(at.row_id, end.row_id)
        if _is_traced_rewrite(snapshot) and not at.whole:
            pieces += _synced_rows(state, scan, wanted)
        elif not change:
            parts = ((group, ranges.common(group.rows, wanted)) for group in _rows_of(state, at))
            pieces += [Piece(group, part=rows) for group, rows in parts if rows]
        at = _past(snapshot)
    return pieces


def _is_traced_rewrite(snapshot: Snapshot) -> bool:
    """Whether it is a sync that did more than append, and knows which of its rows the table had."""
    note = snapshot.note
    return note.get("operation") == "SYNC" and "moves" in note and snapshot.commit_kind != "APPEND"


def _synced_rows(state: TableState, scan: Scan, wanted: range) -> Iterator[Piece]:
    """Those that are new to the table. A sync joins many commits of the source, so they come even beside a change."""
    for step in _steps(state, replace(scan, fields=(ROW_ID,))):
        if step.kind == "insert" and (rows := ranges.common(step.group.rows, wanted)):
            new = changes.unshared_piece(scan, step).only
            piece = (
                Piece(step.group, part=rows)
                if new is None
                else Piece(step.group, new[ranges.inside(new, rows)])
            )
            if piece.size:
                yield piece


def _steps(state: TableState, scan: Scan) -> Iterator[changes.Step]:
    assert state.snapshot is not None
    return changes.plan(state.log, scan, _kept(state.log, state.snapshot_id - 1), [state.snapshot])


def _change_in(state: TableState, scan: Scan, at: Offset) -> str | None:
    """In words, what the snapshot did to earlier rows, if it shows in the columns and the rows that `scan` reads."""
    snapshot = state.snapshot
    assert snapshot is not None
    if snapshot.id == 1 or snapshot.commit_kind == "COMPACT":
        return None
    if state.log.find_snapshot(snapshot.id - 1) is None and _only_appends(state, at):
        return None
    first_new = _kept(state.log, snapshot.id - 1).next_row_id or 0
    fields = (ROW_ID, *(field for field in scan.needed if field.id != ROW_ID.id))
    whole = replace(scan, fields=fields, where=None)
    for step in _steps(state, whole):
        is_old = step.group.rows.start < first_new
        unshared = changes.unshared(whole, step) if is_old else ()
        try:
            for kind, rows, names in chain(
                unshared, changes.updated(whole, step, preimages=bool(scan.where))
            ):
                if _any_passes(scan, rows):
                    return _WORDS.get(kind) or f"updated `{names[0][0].as_py()}`"
        except CorruptTable:
            if not step.group.is_adopted:
                raise
            return "changed rows that the source no longer has"
    return None


def _only_appends(state: TableState, at: Offset) -> bool:
    """As far as the snapshot itself shows, for when the one before has expired."""
    assert state.snapshot is not None
    if state.snapshot.commit_kind != "APPEND":
        return False
    are_new = [is_added and file.rows.start >= at.row_id for is_added, file in _entries(state)]
    return bool(are_new) and all(are_new)


def _any_passes(scan: Scan, rows: pa.RecordBatch) -> bool:
    """The rows have BLOBs as descriptors. A filter on one counts as passed."""
    if scan.where is None or any(
        field.type.has_blobs and field.name in scan.where.columns for field in scan.needed
    ):
        return True
    return bool(scan.where.evaluate(rows).true_count)


def _entries(state: TableState) -> Iterator[Entry]:
    assert state.snapshot is not None
    for manifest in state.log.delta_manifests(state.snapshot):
        yield from state.log.entries(manifest, state.schema)


def changes_between(log: Log, scan: Scan, start: Offset, end: Offset) -> Iterable[changes.Step]:
    """The same for the change feed, whose offsets lie between snapshots."""
    if start == end:
        return []
    if start.whole or end.whole:
        raise InvalidInput(
            "This checkpoint belongs to a stream of appended rows. Give the change feed a new one."
        )
    _check_unbroken(log, start, end.snapshot)
    if not start.snapshot:
        return changes.plan(log, scan, None, [_kept(log, end.snapshot - 1)])
    first = _kept(log, start.snapshot - 1) if start.snapshot > 1 else None
    return changes.plan(log, scan, first, (_kept(log, each) for each in range(start.snapshot, end.snapshot)))
