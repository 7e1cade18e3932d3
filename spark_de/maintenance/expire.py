"""Remove old snapshots, and then the files that nothing else needs."""

from __future__ import annotations

import json
import time
import warnings
from contextlib import suppress
from datetime import timedelta
from functools import partial

from spark_de.backfill.checkpoint.folder import forgotten
from spark_de.catalog.lineage import follows
from spark_de.catalog.log import Log
from spark_de.columns.freshness import mark_edits, oldest_unmarked
from spark_de.commit import guards, history, source_guard
from spark_de.commit.change import Reminder
from spark_de.commit.loop import commit
from spark_de.errors import CorruptTable, Error, InvalidInput, StorageError
from spark_de.format import options
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.options import retention
from spark_de.maintenance import needs
from spark_de.maintenance.ages import Age, cutoff
from spark_de.maintenance.old_moves import spent_moves
from spark_de.maintenance.reach import CleanupResult, Reach
from spark_de.read.state import TableState
from spark_de.storage.damage import reading
from spark_de.tasks import Runner

_NEVER = 2**63


def due_snapshots(
    state: TableState,
    retain_min: int | None = None,
    retain_max: int | None = None,
    older_than: Age | None = None,
    *,
    despite_pins: bool = False,
) -> list[int]:
    """The ids to expire, by Paimon's rule: a snapshot's age counts from when the next one replaced it."""
    log = state.log
    table_options = state.schema.options
    least, most = _retained(state, retain_min, retain_max)
    kept_for = timedelta(seconds=retention.seconds_kept(table_options))
    before = cutoff(kept_for if older_than is None else older_than) * 1000
    stop = min(state.snapshot_id - least + 1, _NEVER if despite_pins else _first_pinned(state))
    due = []
    for snapshot_id in log.snapshot_ids()[: options.EXPIRE_LIMIT(table_options)]:
        if snapshot_id >= stop:
            break
        if snapshot_id > state.snapshot_id - most:
            following = log.find_snapshot(snapshot_id + 1)
            if following and following.time_millis > before:
                break
        due.append(snapshot_id)
    return due


def _retained(state: TableState, least: int | None, most: int | None) -> tuple[int, int]:
    """An argument overrides the table's option for the other bound where the two disagree."""
    for name, value in (("retain_min", least), ("retain_max", most)):
        if value is not None and (isinstance(value, bool) or not isinstance(value, int) or value < 1):
            raise InvalidInput(f"`{name}` is {value!r}, but it must be a whole number, 1 or more.")
    low = least or min(options.SNAPSHOTS_MIN(state.schema.options), most or _NEVER)
    high = most or max(options.SNAPSHOTS_MAX(state.schema.options) or _NEVER, least or 0)
    if high < low:
        raise InvalidInput(
            f"At least {low} snapshots but at most {high} are to be kept. Correct `retain_min` and "
            f"`retain_max`, or `{options.SNAPSHOTS_MIN.key}` and `{options.SNAPSHOTS_MAX.key}`."
        )
    return low, high


def _first_pinned(state: TableState) -> int:
    return min(pins(state).values(), default=_NEVER)


def pins(state: TableState) -> dict[str, int]:
    """The oldest snapshot that each consumer still needs."""
    store = state.store
    lifetime = options.CONSUMER_TIME(state.schema.options)
    found = {}
    for file in store.walk(f"{state.log.prefix}consumer"):
        name = file.path.rpartition("/")[2]
        abandoned = lifetime is not None and file.modified < time.time() - lifetime
        if name.startswith("consumer-") and not abandoned:
            with reading(store, file.path), suppress(FileNotFoundError):
                position = json.loads(store.read_range(file.path, 0, 2**16))
                found[name.removeprefix("consumer-")] = int(position["nextSnapshot"])
    return found


def expire(
    state: TableState,
    retain_min: int | None,
    retain_max: int | None,
    older_than: Age | None,
    runner: Runner,
    *,
    dry_run: bool,
) -> CleanupResult:
    """It needs to write nothing, so that it can free a full disk."""
    log = state.log
    due = due_snapshots(state, retain_min, retain_max, older_than)
    for pinned, advice in forgotten(log):
        if any(
            each >= pinned
            for each in due_snapshots(state, retain_min, retain_max, older_than, despite_pins=True)
        ):
            warnings.warn(f"Some snapshots are kept past their time. {advice}", stacklevel=3)
    if due and not dry_run:
        with suppress(StorageError):
            guards.guard_all(log, state.schema)
        due = _without_unmarked_edits(state, due, runner)
        due = due and _without_forgetting(state, due, runner)
    if not due:
        return CleanupResult()
    expiring = ancestors(log, due)
    doomed = Reach(log, state.schema)
    spent = guards.spent_tags(log, due[-1] + 1)
    doomed.add_readable([*spent.values(), *expiring])
    # A damaged snapshot stops here, while older ones can stand in.
    found, kept = needs.unneeded(doomed, Reach(log, state.schema), runner, but_snapshots=due, but_tags=spent)
    if not dry_run:
        log.remove_snapshots(due)  # oldest first, and before their files: commits and new tags rely on both
        for tag in spent:
            log.remove_tag(tag)
        pinned = _first_pinned(state)
        candidates = partial(iter, found)
        still_read = [each for each in expiring if each.id >= pinned]
        found, kept = needs.unneeded(lambda _: [candidates], kept, runner, also=still_read)
    files = {file.path: file.size for file in found if needs.is_owned(log, state.schema, file)}
    files |= spent_moves(state, kept.oldest_id, dry_run=dry_run)
    if not dry_run:
        log.store.delete_files(files)
    if spent and not dry_run:
        with suppress(StorageError):
            source_guard.lock_old_tags(log, log.latest_schema())
    return CleanupResult(
        snapshots_expired=len(due),
        files_removed=len(due) + len(files),
        bytes_removed=sum(files.values()),
        paths=(*map(log.snapshot_path, due), *sorted(files)),
    )


def _without_forgetting(state: TableState, due: list[int], runner: Runner) -> list[int]:
    """Those of `due` that can go while the table still knows its streams and idempotency keys."""
    remembering = history.last_remembered_in(state.log, state.snapshot)
    if remembering <= due[-1]:
        try:
            commit(Reminder(state, "EXPIRE"), runner)
        except StorageError:
            return [each for each in due if each < remembering]
    return due


def ancestors(log: Log, due: list[int]) -> list[Snapshot]:
    """Those that are part of the table's history, oldest first.

    A slow writer can take a number that an earlier expiry freed. It notices and tries again with the
    same data files, which must therefore stay.
    """
    if not due:
        return []
    found = log.store.together([partial(_readable, log, each) for each in (*due, due[-1] + 1)])
    chain: list[Snapshot] = []
    for snapshot in reversed(found):
        if snapshot is None or (chain and not follows(chain[-1], snapshot)):
            break
        chain.append(snapshot)
    return chain[:0:-1]


def _readable(log: Log, snapshot_id: int) -> Snapshot | None:
    with suppress(CorruptTable):
        return log.find_snapshot(snapshot_id)
    return None


def _without_unmarked_edits(state: TableState, due: list[int], runner: Runner) -> list[int]:
    """The history tells which values were written by hand, until they are marked."""
    try:
        mark_edits(state, runner)
    except Error as error:
        oldest = oldest_unmarked(state)
        if any(each >= oldest for each in due):
            warnings.warn(
                f"Some snapshots are kept past their time, until a refresh has noted their corrections. {error}",
                stacklevel=4,
            )
        return [each for each in due if each < oldest]
    return due
