"""Run a deterministic statement again after a conflict, for the affected groups only."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from spark_de.commit import conflicts, history
from spark_de.commit.change import Change, Committed, Writer, WriteResult
from spark_de.commit.loop import back_off, expired, try_commit
from spark_de.commit.snapshots import OutcomeUnknown
from spark_de.errors import CommitConflict, CorruptTable
from spark_de.layout import ranges
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner

#: Plans a statement from a state and runs its tasks. It may leave out the groups over the given
#: ranges, whose earlier outcome still stands, but its `reads` must name them.
Stage = Callable[[TableState, Collection[range]], Change]

ATTEMPTS = 20


def run_statement(
    state: TableState, stage: Stage, runner: Runner, *, attempts: int = 1, writer: Writer | None = None
) -> Committed:
    if done := history.committed_as(state.log, state.snapshot, writer):
        return Committed(WriteResult(snapshot_id=done))
    kept = Change(state, "")
    try:
        for attempt in range(attempts):
            try:
                fresh = stage(state, {read.rows for read in kept.reads})
                kept = replace(fresh, edits=kept.edits + fresh.edits, writer=writer)
                return try_commit(kept, runner)
            except (CommitConflict, CorruptTable) as error:
                last = attempt + 1 == attempts or not kept.repeatable
                if last or (isinstance(error, CorruptTable) and not expired(state)):
                    raise
            back_off(attempt)
            state, failed = load_state(state.log), kept
            kept = _still_right(failed, state)
            failed.discard(keep=kept)
    except OutcomeUnknown:
        raise
    except Exception:
        kept.discard()
        raise
    raise AssertionError("no attempt was made")


def _still_right(change: Change, latest: TableState) -> Change:
    """The part of a change that running it on `latest` would compute again exactly."""
    if latest.schema != change.base.schema or change.new_groups or change.watched:
        return Change(latest, change.operation)
    seen, spoilt = conflicts.compare(change, latest), set()
    try:
        for partition, rows, fields in conflicts.dependencies(change):
            unmoved = [group.rows for group in ranges.overlapping(seen.after, rows)] == [rows]
            if (
                not unmoved
                or not seen.present(partition, rows)
                or seen.changed(rows, fields)
                or any(seen.deletes(rows))
            ):
                spoilt.add(rows)
    except CorruptTable:  # the base has expired
        return Change(latest, change.operation)
    reads = tuple(read for read in change.reads if read.rows not in spoilt)
    done = {read.rows for read in reads}
    return Change(
        latest, change.operation, reads=reads, edits=tuple(e for e in change.edits if e.rows in done)
    )
