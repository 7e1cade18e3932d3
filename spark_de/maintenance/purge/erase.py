"""Erase deleted rows and replaced values from every file that a table owns.

Each step finds its work in the table as it is, so a purge that was killed can simply run again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from spark_de.backfill.checkpoint.claims import is_claimed
from spark_de.backfill.checkpoint.folder import checkpoints
from spark_de.backfill.checkpoint.runs import drop_unless_running
from spark_de.columns.freshness import mark_edits
from spark_de.commit import guards, history
from spark_de.commit.change import Change, IndexChange, Relisting
from spark_de.commit.loop import commit
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.format import options
from spark_de.format.features import check_evolvable
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.maintenance import needs
from spark_de.maintenance.compact import rewrite
from spark_de.maintenance.expire import ancestors, pins
from spark_de.maintenance.old_moves import spent_moves
from spark_de.maintenance.orphans import kept_for_backfills
from spark_de.maintenance.plan import Job, plan_compaction
from spark_de.maintenance.purge import leftovers, notes
from spark_de.maintenance.purge.blanking import blank_groups
from spark_de.maintenance.purge.blockers import blockers, holding_branches
from spark_de.maintenance.purge.files import Sweep
from spark_de.maintenance.purge.scope import Scope
from spark_de.maintenance.reach import CleanupResult
from spark_de.maintenance.renumber import ROW_ID_MAP, materialize_groups
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner


@dataclass(frozen=True, kw_only=True)
class PurgeResult(CleanupResult):
    """What `Table.purge` erased, or would erase in a dry run. It also has the fields of `CleanupResult`.

    Attributes:
        snapshot_id: The table's latest snapshot.
        rows_deleted: The number of rows deleted.
        groups_rewritten: The number of range groups rewritten.
        rows_renumbered: Always 0, because a purge moves no rows.
        checkpoints_dropped: The number of backfill checkpoints dropped.
        blockers: What still holds the data, each with what to do before you purge again. Outside a dry run,
            any blocker raises `PurgeBlocked`.
        notice: A sentence that says how far back time travel still goes.
        row_id_map: Always empty, because a purge moves no rows.
    """

    snapshot_id: int
    rows_deleted: int = 0
    groups_rewritten: int = 0
    rows_renumbered: int = 0
    checkpoints_dropped: int = 0
    blockers: tuple[str, ...] = ()
    notice: str = ""
    row_id_map: pa.Table = field(default_factory=ROW_ID_MAP.empty_table, repr=False)


def purge(state: TableState, scope: Scope, runner: Runner) -> PurgeResult:
    """The rows to erase must be deleted already."""
    check_evolvable(state.schema)
    log = state.log
    sweep = Sweep(state, runner)
    sweep.note_pending()
    dropped = _drop_checkpoints(state)
    state, rewritten = rewrite_latest(state, scope, runner)
    if history.source_tags(log) and state.snapshot and state.snapshot.note.get("source"):
        guards.hold_source(log, state.snapshot_id)
    due, tags = _history_to_drop(state, state.snapshot_id, pins(state).values())
    sweep.add_snapshots([*tags.values(), *ancestors(log, due)])
    # A damaged snapshot stops here, while older ones can stand in.
    sweep.note_pending(_needed(state, runner, due, tags)[0])
    if due:
        log.remove_snapshots(due)
    for tag in tags:
        log.remove_tag(tag)
    # Before the snapshots: a backfill drops its list after its commit.
    spared = set(kept_for_backfills(state.store))
    for name in (None, *log.branch_names()):
        log.on_branch(name).latest_snapshot()  # raises if it is lost, and its files would look unused
    staying, oldest_id = _needed(state, runner)
    removed = sweep.doomed(staying, spared)
    clean_fingerprints(load_state(log), runner)
    removed |= spent_moves(state, oldest_id, dry_run=False)
    sweep.remove(removed)
    found = (
        *blockers(state, scope, _live_names(state), state.snapshot_id),
        *sweep.blockers(staying, spared),
        *_unwritable(
            [*scope.with_deleted_rows(state), *_unfoldable(scope.with_replaced_values(state), state.schema)]
        ),
    )
    return PurgeResult(
        snapshot_id=state.snapshot_id,
        groups_rewritten=rewritten,
        checkpoints_dropped=len(dropped),
        snapshots_expired=len(due),
        files_removed=len(due) + len(removed),
        bytes_removed=sum(removed.values()),
        paths=(*map(log.snapshot_path, due), *dropped, *sorted(removed)),
        blockers=found,
        notice=_notice(state),
    )


def rewrite_latest(state: TableState, scope: Scope, runner: Runner) -> tuple[TableState, int]:
    """Erase from the latest snapshot and from the error reports. Gives the clean state, and a count of groups."""
    log = state.log
    mark_edits(state, runner)
    notes.clean_reports(state)
    rewritten = {group.rows for group in scope.without_live_rows(state)}
    materialize_groups(state, scope.without_live_rows, runner, mapping=False)
    rewritten |= blank_groups(load_state(log), scope.with_deleted_rows, runner)
    folded = rewrite(load_state(log), scope.with_replaced_values, _plan, runner)
    rewritten.update(range(*pair) for pair in folded.ranges)
    if folded.ranges:  # so that their new files are known to be blank too
        blank_groups(load_state(log), scope.with_deleted_rows, runner)
    run_statement(load_state(log), _without_stale_indexes, runner, attempts=ATTEMPTS)
    return _with_fresh_manifests(load_state(log), runner), len(rewritten)


def clean_fingerprints(state: TableState, runner: Runner) -> None:
    """Unless a branch or a running backfill still uses them."""
    clean = _live_names(state)
    if not checkpoints(state.log) and not holding_branches(state.log, clean):
        notes.clean_fingerprints(state, runner)


def preview(state: TableState, scope: Scope, runner: Runner) -> PurgeResult:
    """What `purge` would remove of the files that exist now, at most: it keeps those that have no deleted value."""
    check_evolvable(state.schema)
    log = state.log
    groups = scope.groups(state)
    hit = [group for group in groups if scope.is_hit(group) and not group.is_adopted]
    copied = list({group.rows: group for group in (*hit, *scope.with_deleted_rows(state))}.values())
    retired = ranges.union(group.rows for group in copied)
    others = [
        g for g in scope.with_replaced_values(state) if not any(g.rows.start in rows for rows in retired)
    ]
    jobs = _plan(others, state.schema)
    going = {file.name for group in copied for file in group.files}
    going.update(file.name for job in jobs for file in job.removed)
    going.update(file.name for file in leftovers.stale_index_files(state))
    for file in state.index_files:
        is_over_retired = file.covers and any(ranges.common(file.covers.rows, rows) for rows in retired)
        if is_over_retired or (file.slots and all(slot.data_file in going for slot in file.slots)):
            going.add(file.name)
    abandoned = [each for each in checkpoints(log) if not is_claimed(log, each.key)]
    commits = bool(going or any(map(scope.is_hit, groups))) or _needs_fresh_manifests(state)
    earliest = state.snapshot_id + commits
    pinned = [at for name, at in pins(state).items() if name not in {f"spark-de-{a.key}" for a in abandoned}]
    due, tags = _history_to_drop(state, earliest, pinned)
    live = [file for file in state.files() if file.name not in going]
    clean = _live_names(state) - going
    sweep = Sweep(state, runner)
    earlier = ancestors(log, [each for each in due if each < state.snapshot_id])
    sweep.add_snapshots([*tags.values(), *earlier, *filter(None, [state.snapshot])])
    kept, _ = _needed(state, runner, due, tags)
    staying = {*kept, *clean, *(name for file in live for name in file.extra_files)}
    spared = set(kept_for_backfills(state.store, but=[each.folder for each in abandoned]))
    files = sweep.doomed(staying, spared)
    return PurgeResult(
        snapshot_id=state.snapshot_id,
        groups_rewritten=len(copied) + len(jobs),
        checkpoints_dropped=len(abandoned),
        snapshots_expired=len(due),
        files_removed=len(due) + len(files),
        bytes_removed=sum(files.values()),
        paths=(*map(log.snapshot_path, due), *(each.folder for each in abandoned), *sorted(files)),
        blockers=(
            *blockers(state, scope, clean, earliest),
            *sweep.blockers(staying, spared),
            *_unwritable(_unfoldable(others, state.schema)),
        ),
        notice=f"Time travel would end: {len(due)} snapshots would go.",
    )


def _live_names(state: TableState) -> set[str]:
    return {file.name for file in state.files()} | {file.name for file in state.index_files}


def _notice(state: TableState) -> str:
    ids = state.log.snapshot_ids()
    return f"Time travel before snapshot {ids[0]} has ended." if ids else "The table has no snapshots."


def _plan(groups: Iterable[RangeGroup], schema: Schema) -> list[Job]:
    """The compaction of each group that has replaced values by itself, BLOBs included, however few its files."""
    thorough = {options.BLOB_COMPACTION.key: "true", options.COMPACTION_MIN_FILES.key: "2"}
    forced = replace(schema, options={**schema.options, **thorough})
    due = (group for group in groups if leftovers.has_replaced_values(group, schema))
    return [job for group in due for job in plan_compaction([group], forced)]


def _without_stale_indexes(state: TableState, kept: Change | None) -> Change:
    return IndexChange(state, "DROP INDEX", dropped=tuple(leftovers.stale_index_files(state)))


def _needs_fresh_manifests(state: TableState) -> bool:
    """Also if there is history to drop, so that what remains of it shows the purge."""
    if state.snapshot is None:
        return False
    has_dead_entries = any(each.deleted for each in state.manifests)
    is_purged = state.snapshot.note.get("operation") == "PURGE"
    has_history = len(state.log.snapshot_ids()) > 1 and not is_purged
    return has_dead_entries or has_history or state.snapshot.statistics is not None


def _with_fresh_manifests(state: TableState, runner: Runner) -> TableState:
    if not _needs_fresh_manifests(state):
        return state
    committed = commit(Relisting(state, "PURGE"), runner)
    return load_state(state.log, committed.result.snapshot_id)


def _history_to_drop(
    state: TableState, earliest: int, pinned: Iterable[int]
) -> tuple[list[int], dict[str, Snapshot]]:
    """The snapshots before `earliest` that no consumer needs, and the tags that only guarded their files."""
    log = state.log
    stop = min([earliest, *pinned])
    due = [each for each in log.snapshot_ids() if each < stop]
    return due, guards.spent_tags(log, min(stop, state.snapshot_id))


def _drop_checkpoints(state: TableState) -> list[str]:
    """The folders of those that no run is using."""
    return [each.folder for each in checkpoints(state.log) if drop_unless_running(each)]


def _needed(
    state: TableState, runner: Runner, but_snapshots: Collection[int] = (), but_tags: Collection[str] = ()
) -> tuple[set[str], int]:
    """The names of the files that the table's roots need, and the least id of those."""
    files, reach = needs.needed(state.log, state.schema, runner, but_snapshots, but_tags)
    return {file.name for file in files}, reach.oldest_id


def _unfoldable(groups: Iterable[RangeGroup], schema: Schema) -> list[RangeGroup]:
    """Those whose replaced values no compaction of ours would remove."""
    return [group for group in groups if not _plan([group], schema)]


def _unwritable(groups: Sequence[RangeGroup]) -> Iterator[str]:
    if groups:
        yield (
            f"rows {ranges.describe(ranges.union(group.rows for group in groups))}: deleted or replaced values lie in "
            "files that spark-de cannot write anew. Compact the table with the engine that wrote them, and materialize "
            "its deletion vectors there."
        )
