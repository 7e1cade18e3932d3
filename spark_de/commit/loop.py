"""The one retry loop: check against the latest snapshot, write metadata, publish, repeat if beaten."""

from __future__ import annotations

import random
import time
from itertools import count

from spark_de.commit import conflicts, history
from spark_de.commit.change import Change, Committed, WriteResult
from spark_de.commit.columns import Placer
from spark_de.commit.delta import Delta, apply_change
from spark_de.commit.manifests import ManifestWriter
from spark_de.commit.snapshots import OutcomeUnknown, publish, write_snapshot
from spark_de.errors import CommitConflict, CorruptTable
from spark_de.format import options
from spark_de.format.features import check_writable
from spark_de.format.paths import index_path
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner
from spark_de.write.target import Target, discard_paths

_DEFAULT_TIMEOUT = 600


def commit(change: Change, runner: Runner) -> Committed:
    """Commit as one snapshot, or not at all. If it surely failed, its staged files are removed."""
    try:
        return try_commit(change, runner)
    except OutcomeUnknown:
        raise
    except Exception:
        change.discard()
        raise


def try_commit(change: Change, runner: Runner) -> Committed:
    """Like `commit`, but a failure leaves the staged files for the caller to reuse or discard."""
    if change.is_empty:
        return Committed(WriteResult(snapshot_id=change.base.snapshot_id))
    base, placer = change.base, Placer(change, runner)
    deadline = time.monotonic() + (options.COMMIT_TIMEOUT(base.schema.options) or _DEFAULT_TIMEOUT)
    staged = change.staged_paths()
    try:
        for attempt in count():
            latest = load_state(base.log)
            if outcome := _attempt(change, latest, placer):
                committed, used = outcome
                break
            if time.monotonic() > deadline:
                raise CommitConflict(
                    f"Other writers kept committing first, up to snapshot {latest.snapshot_id + 1}. "
                    f"Nothing was committed; try again, or raise `{options.COMMIT_TIMEOUT.key}`.",
                    latest.snapshot_id + 1,
                )
            back_off(attempt)
    except OutcomeUnknown:
        raise
    except Exception:
        discard_paths(base.store, _recut_paths(placer, base) - staged)
        raise
    discard_paths(base.store, (staged | _recut_paths(placer, base)) - used)
    return committed


def back_off(attempt: int) -> None:
    time.sleep(random.uniform(0, min(0.01 * 2 ** min(attempt, 10), 1.0)))


def _recut_paths(placer: Placer, base: TableState) -> set[str]:
    target = Target(base.store, base.schema)
    return {path for file in placer.written for path in target.paths(file)}


def _attempt(change: Change, latest: TableState, placer: Placer) -> tuple[Committed, set[str]] | None:
    """The outcome and the paths that the table now uses; None if another writer came first."""
    log, out, delta = latest.log, ManifestWriter(latest), None
    if done := history.committed_as(log, latest.snapshot, change.writer):
        return Committed(WriteResult(snapshot_id=done)), set()
    try:
        check_writable(latest.schema)
        conflicts.check(change, latest)
        delta = apply_change(change, latest, placer)
        if delta.is_empty and not change.forced:
            return Committed(WriteResult(snapshot_id=latest.snapshot_id)), set()
        result, used = _result(change, latest, delta), _used_paths(latest, delta)
        if publish(log, write_snapshot(change, latest, delta, result, out), latest.snapshot):
            return Committed(result, tuple(delta.new_rows)), used
    except OutcomeUnknown:
        raise
    except Exception as error:
        _undo(latest, out, delta)
        if not isinstance(error, CorruptTable):
            raise
        # Files vanish when the snapshot that named them expires.
        if log.latest_snapshot() != latest.snapshot:
            return None
        if expired(change.base):
            raise CommitConflict(
                f"Snapshot {change.base.snapshot_id}, from which this statement was planned, has expired. "
                "Nothing was committed; run the statement again.",
                latest.snapshot_id,
            ) from error
        raise
    _undo(latest, out, delta)
    return None


def expired(state: TableState) -> bool:
    return state.snapshot is not None and state.log.find_snapshot(state.snapshot_id) != state.snapshot


def _undo(latest: TableState, out: ManifestWriter, delta: Delta | None) -> None:
    fresh = [index_path(latest.schema, file) for file in (delta.fresh_index_files if delta else ())]
    discard_paths(latest.store, out.paths + fresh)


def _used_paths(latest: TableState, delta: Delta) -> set[str]:
    target = Target(latest.store, latest.schema)
    data = (path for file in delta.added for path in target.paths(file))
    return {*data, *(index_path(latest.schema, file) for file in delta.index_files or ())}


def _result(change: Change, latest: TableState, delta: Delta) -> WriteResult:
    sizes = []
    if not change.replacement:
        old = {file.name for file in latest.index_files} if delta.index_files else set()
        sizes = [file.size for file in delta.added] + [
            f.size for f in delta.index_files or () if f.name not in old
        ]
    return WriteResult(
        snapshot_id=latest.snapshot_id + 1,
        rows_inserted=delta.rows_inserted,
        rows_updated=sum(edit.updated for edit in change.edits),
        rows_deleted=delta.rows_deleted,
        files_written=len(sizes),
        bytes_written=sum(sizes),
    )
