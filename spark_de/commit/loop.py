"""Publish one change: check it against the latest snapshot, write metadata, and repeat if beaten."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from spark_de.catalog.log import Log, OutcomeUnknown
from spark_de.commit import conflicts, guards, source_guard, writers
from spark_de.commit.apply.columns import Placer
from spark_de.commit.apply.delta import Delta, apply_change
from spark_de.commit.apply.manifests import ManifestWriter
from spark_de.commit.apply.snapshots import write_snapshot
from spark_de.commit.change import Adoption, Change, Committed, Compaction, Reminder, Replacement, WriteResult
from spark_de.commit.draft import with_published_schema
from spark_de.errors import CommitConflict, CorruptTable
from spark_de.format import options
from spark_de.format.features import check_writable
from spark_de.format.metadata import adopted
from spark_de.format.paths import index_path
from spark_de.read.state import TableState, load_state
from spark_de.retrying import attempts
from spark_de.storage import Store
from spark_de.tasks import Runner
from spark_de.write.target import Target, discard_paths

_logger = logging.getLogger("spark_de")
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
    change = with_published_schema(change)
    base = change.base
    if change.is_empty and change.writer is None and not source_guard.is_due(base):
        return Committed(change, WriteResult(snapshot_id=base.snapshot_id))
    placer = Placer(runner)
    try:
        committed, used = _until_published(change, placer)
    except OutcomeUnknown:
        raise
    except Exception:
        discard_paths(base.store, _recut_paths(change, placer))
        raise
    discard_paths(base.store, (change.disposable_paths() | _recut_paths(change, placer)) - used)
    _guard(base.log, change, committed.result.snapshot_id)
    return committed


def races(most: float = math.inf, *, timeout: float = math.inf, wait: float = 0) -> Iterator[int]:
    """Attempts to get ahead of other writers, at least `wait` seconds apart."""
    return attempts(most, timeout=timeout, pause=0.004, longest_pause=0.4, extra_pause=lambda: wait)


def expired(state: TableState) -> bool:
    return state.snapshot is not None and state.log.find_snapshot(state.snapshot_id) != state.snapshot


def _guard(log: Log, change: Change, snapshot_id: int) -> None:
    """The commit stands whatever happens here, and the next one makes up for a failure."""
    try:
        if change.ledger:
            guards.hold_source(log, snapshot_id)
        if not log.is_guarded:
            guards.guard_all(log, change.base.schema)
    except Exception as error:
        log.is_guarded = False
        if change.ledger:  # not `warnings`, whose filters may turn this into an error
            _logger.warning(
                "The source's files are not yet tagged against Apache Paimon's expiry (%s). Commit once more with "
                "spark-de before Paimon writes to the table.",
                error,
            )


def _until_published(change: Change, placer: Placer) -> tuple[Committed, set[str]]:
    timeout = options.COMMIT_TIMEOUT(change.base.schema.options) or _DEFAULT_TIMEOUT
    for _ in races(timeout=timeout):
        latest = load_state(change.base.log)
        if outcome := _attempt(change, latest, placer):
            _log_commit(change, outcome[0].result)
            return outcome
        _logger.info(
            "Another writer took snapshot %d of %s. Retrying.", latest.snapshot_id + 1, latest.log.label
        )
    raise CommitConflict(
        f"Other writers kept committing first, up to snapshot {latest.snapshot_id + 1}. "
        f"Nothing was committed; try again, or raise `{options.COMMIT_TIMEOUT.key}`.",
        latest.snapshot_id + 1,
    )


def _log_commit(change: Change, result: WriteResult) -> None:
    _logger.info(
        "%s of %s is at snapshot %d: %d rows inserted, %d updated and %d deleted, in %d files.",
        *(change.operation, change.base.log.label, result.snapshot_id),
        *(result.rows_inserted, result.rows_updated, result.rows_deleted, result.files_written),
    )


def _recut_paths(change: Change, placer: Placer) -> set[str]:
    """Those written by the commit itself. A re-cut also passes on staged files that fit as they are."""
    target = Target(change.base.store, change.base.schema)
    staged = {file.name for file in change.staged_files()}
    return {path for file in placer.written if file.name not in staged for path in target.paths(file)}


def _attempt(change: Change, latest: TableState, placer: Placer) -> tuple[Committed, set[str]] | None:
    """The outcome and the paths that the table now uses; None if another writer came first."""
    log = latest.log
    if done := writers.committed_as(log, latest.snapshot, change.writer):
        return Committed(change, WriteResult(snapshot_id=done)), set()
    out = ManifestWriter(latest)
    delta = None
    receipts: list[str] = []
    try:
        check_writable(latest.schema)
        conflicts.check(change, latest)
        delta = apply_change(change, latest, placer)
        # A writer's identifier is recorded even so, as its replay might find rows to change.
        is_noted = change.writer or isinstance(change, Reminder | Adoption | Compaction)
        if delta.is_empty and not is_noted and not source_guard.is_due(latest):
            return Committed(change, WriteResult(snapshot_id=latest.snapshot_id)), set()
        writers.write_missing_receipts(log, latest.snapshot)
        result = _result(change, latest, delta)
        new_paths = _new_paths(latest, delta)
        requests: list[Callable[[], Any]] = [partial(write_snapshot, change, latest, delta, result, out)]
        requests += [partial(_check_present, log.store, path) for path in new_paths]
        snapshot = log.store.together(requests)[0]
        receipts = writers.announce(log, change.writer, snapshot)
        if log.publish_snapshot(snapshot, latest.snapshot):
            writers.confirm(log, change.writer, snapshot)
            return Committed(change, result, tuple(delta.new_rows)), new_paths | change.own_paths()
    except OutcomeUnknown:
        raise
    except Exception as error:
        _undo(latest, out.paths + receipts, delta)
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
    _undo(latest, out.paths + receipts, delta)
    return None


def _undo(latest: TableState, written: list[str], delta: Delta | None) -> None:
    fresh = [index_path(latest.schema, file) for file in (delta.fresh_index_files if delta else ())]
    discard_paths(latest.store, written + fresh)


def _new_paths(latest: TableState, delta: Delta) -> set[str]:
    """The files that the next snapshot names and the latest one does not."""
    target = Target(latest.store, latest.schema)
    data = (path for file in delta.added for path in target.paths(file))
    indexes = (index_path(latest.schema, file) for file in delta.new_index_files(latest))
    return {*data, *indexes}


def _check_present(store: Store, path: str) -> None:
    if not store.exists(path):
        raise CommitConflict(
            f"{store.url(path)} was removed before it could be committed, most likely as an orphan. Nothing was "
            "committed; run the statement again, and keep `older_than` above the time that a write takes."
        )


def _result(change: Change, latest: TableState, delta: Delta) -> WriteResult:
    sizes = []
    if not isinstance(change, Replacement):
        sizes += [file.size for file in delta.added if not adopted.is_adopted(file)]
        sizes += [file.size for file in delta.new_index_files(latest)]
    return WriteResult(
        snapshot_id=latest.snapshot_id + 1,
        rows_inserted=delta.rows_inserted,
        rows_updated=delta.rows_updated,
        rows_deleted=delta.rows_deleted,
        files_written=len(sizes),
        bytes_written=sum(sizes),
    )
