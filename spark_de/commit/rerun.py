"""The one loop that runs a statement again after a conflict. Work that still stands is kept."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from spark_de.catalog.log import OutcomeUnknown
from spark_de.commit import conflicts, writers
from spark_de.commit.change import (
    Change,
    CheckpointedChange,
    Committed,
    Compaction,
    Materialization,
    Read,
    RowChange,
    Writer,
    WriteResult,
)
from spark_de.commit.comparison import Comparison
from spark_de.commit.loop import expired, races, try_commit
from spark_de.errors import CommitConflict, CorruptTable
from spark_de.layout import ranges
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner

#: Plans a statement from a state, runs its tasks, and gives its whole change. The second argument is
#: what still stands of an earlier attempt, if anything does: the new change includes that work.
Stage = Callable[[TableState, Change | None], Change]

ATTEMPTS = 20

_logger = logging.getLogger("spark_de")


def run_statement(
    state: TableState,
    stage: Stage,
    runner: Runner,
    *,
    attempts: int = 1,
    wait: float = 0,
    writer: Writer | None = None,
) -> Committed:
    """`wait` is the least number of seconds between attempts."""
    if done := writers.committed_as(state.log, state.snapshot, writer):
        return Committed(RowChange(state, ""), WriteResult(snapshot_id=done))
    change: Change | None = None
    try:
        for attempt in races(wait=wait):
            if attempt > 1:
                state = load_state(state.log)
            if failed := change:
                change = _still_right(failed, state)
                failed.discard(keep=change)
            try:
                change = replace(stage(state, change), writer=writer)
                return try_commit(change, runner)
            except (CommitConflict, CorruptTable) as error:
                is_damage = isinstance(error, CorruptTable) and not expired(state)
                is_repeatable = not isinstance(change, RowChange) or change.repeatable
                if is_damage or not is_repeatable or attempt == attempts:
                    raise
                _logger.info("Running the statement again after a conflict in %s: %s", state.log.label, error)
    except OutcomeUnknown:
        raise
    except Exception:
        if change:
            change.discard()
        raise
    raise AssertionError("the attempts ran out without an error")


def _still_right(change: Change, latest: TableState) -> Change | None:
    """The part of a change that running it on `latest` would compute again exactly."""
    if latest.schema != change.base.schema or isinstance(change, CheckpointedChange):
        return None
    if not all(
        latest.store.together([partial(latest.store.exists, path) for path in change.disposable_paths()])
    ):
        return None
    seen = conflicts.compare(change, latest)
    try:
        match change:
            case Compaction():
                return replace(change, base=latest, rewrites=tuple(filter(seen.can_rewrite, change.rewrites)))
            case Materialization():
                copies = tuple(each for each in change.copies if seen.can_retire(each.group))
                return replace(change, base=latest, copies=copies)
            case RowChange(new_groups=(), emptied=()) if all(s.purpose == "edit" for s in change.scopes):
                used = conflicts.dependencies(change)
                spoilt = {read.rows for read in used if not _holds(read, seen)}
                spoilt.update(conflicts.blanked_rows({read.rows for read in used}, seen))
                reads = tuple(read for read in change.reads if read.rows not in spoilt)
                done = {read.rows for read in reads}
                edits = tuple(edit for edit in change.edits if edit.rows in done)
                return replace(change, base=latest, reads=reads, edits=edits)
    except CorruptTable:  # what it was planned from has expired
        pass
    return None


def _holds(read: Read, seen: Comparison) -> bool:
    is_unmoved = [group.rows for group in ranges.overlapping(seen.after, read.rows)] == [read.rows]
    return (
        is_unmoved
        and seen.present(read.partition, read.rows)
        and not seen.changed(read.rows, read.fields)
        and not any(seen.deletes(read.rows))
    )
