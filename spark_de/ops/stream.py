"""Follow a table's appended rows. New rows are told from column files by their row ids."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from spark_de.catalog.log import Log
from spark_de.errors import InvalidInput, NotFound
from spark_de.format.schema import Schema
from spark_de.format.snapshot import Snapshot
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.ops import changes
from spark_de.read.scan import Scan
from spark_de.read.state import TableState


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
    entries = (
        e for each in state.log.delta_manifests(state.snapshot) for e in state.log.entries(each, state.schema)
    )
    added = [file for new, file in entries if new]
    # A group may be half delivered, and then some of its BLOB files end below the offset.
    fresh = ranges.union(file.rows for file in added if file.kind == "normal" and file.rows.stop > at.row_id)
    return state.group((file for file in added if fresh and file.rows.start >= fresh[0].start), {})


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


def between(log: Log, schema: Schema, start: Offset, end: Offset) -> list[Piece]:
    """The rows from one offset to the next, each as the snapshot that brought it had it."""
    if start == end:
        return []
    _check_unbroken(log, start, end.snapshot)
    at = start if start.snapshot else Offset(end.snapshot - (not end.whole), 0, True)
    pieces = []
    while at.snapshot < end.snapshot or (at.snapshot == end.snapshot and at.row_id < end.row_id):
        snapshot = _kept(log, at.snapshot)
        for group in _rows_of(TableState(log, snapshot, schema), at):
            if rows := ranges.common(group.rows, range(at.row_id, end.row_id)):
                pieces.append(Piece(group, part=rows))
        at = _past(snapshot)
    return pieces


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
