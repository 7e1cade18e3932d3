"""Erase deleted rows and replaced values from every file that a table owns.

Each step finds its work in the table as it is, so a purge that was killed can simply run again.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa

from spark_de.commit import guards, history
from spark_de.commit.change import Change, IndexChange, Relisting
from spark_de.commit.loop import commit
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.derive.checkpoint import checkpoints
from spark_de.derive.claims import is_claimed
from spark_de.derive.running import drop_unless_running
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.features import check_evolvable
from spark_de.format.schema import Schema
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.maintenance import leftovers, purge_notes
from spark_de.maintenance.compact import rewrite
from spark_de.maintenance.expire import pins
from spark_de.maintenance.orphans import kept_for_backfills
from spark_de.maintenance.own_files import is_own_external, looks_written, table_files
from spark_de.maintenance.plan import Job, plan_compaction
from spark_de.maintenance.purge_blockers import blockers
from spark_de.maintenance.reach import CleanupResult, Reach
from spark_de.maintenance.renumber import materialize_groups
from spark_de.read.state import TableState, load_state
from spark_de.storage import Store
from spark_de.storage.location import is_absolute
from spark_de.tasks import Runner
from spark_de.write import sidecar

#: The files in external paths that are about to go. No listing of the table's folder would find them again.
_PENDING = f"{sidecar.ROOT}/purging.txt"


@dataclass(frozen=True, kw_only=True)
class PurgeResult(CleanupResult):
    """What was erased, or in a dry run would be. The erasure is complete only if `blockers` is empty."""

    snapshot_id: int
    rows_deleted: int = 0
    groups_rewritten: int = 0
    rows_renumbered: int = 0
    checkpoints_dropped: int = 0
    #: What still holds the bytes, each as its kind and name, a colon, and what to do before purging again.
    blockers: tuple[str, ...] = ()
    #: How far back time travel still goes.
    notice: str = ""
    #: `old_row_id` and `new_row_id` of each live row that moved. A dry run has none.
    row_id_map: pa.Table | None = field(default=None, repr=False)


class Scope:
    """The groups that a purge rewrites. `where` spares those that never had a row for which it is true."""

    def __init__(self, where: Expression | None, hit: Iterable[range]) -> None:
        self._where = where
        #: The rows of the groups in which the purge deletes rows.
        self._hit = set(hit)
        self._judged: dict[tuple[str, ...], bool] = {}

    def groups(self, state: TableState) -> list[RangeGroup]:
        return [group for group in state.groups() if group.rows in self._hit or self._is_due(state, group)]

    def with_deleted_rows(self, state: TableState) -> list[RangeGroup]:
        return [group for group in self.groups(state) if group.deletion and not group.is_adopted]

    def with_replaced_values(self, state: TableState) -> list[RangeGroup]:
        return [group for group in self.groups(state) if leftovers.has_replaced_values(group, state.schema)]

    def is_hit(self, group: RangeGroup) -> bool:
        return group.rows in self._hit

    def _is_due(self, state: TableState, group: RangeGroup) -> bool:
        if not leftovers.has_leftovers(group, state.schema):
            return False
        if self._where is None:
            return True
        key = tuple(file.name for file in group.files)
        if key not in self._judged:
            self._judged[key] = leftovers.may_hold(state, group, self._where)
        return self._judged[key]


def purge(state: TableState, scope: Scope, runner: Runner) -> PurgeResult:
    """The rows to erase must be deleted already."""
    check_evolvable(state.schema)
    log = state.log
    doomed = _owned_files(state)
    _note_pending(state.store, doomed)
    dropped = _drop_checkpoints(state)
    purge_notes.clean_reports(state)
    rewritten = len(scope.with_deleted_rows(state))
    moved = materialize_groups(state, scope.with_deleted_rows, runner, mapping=True)
    purge_notes.renumber_reports(load_state(log), moved.row_id_map)
    rewritten += rewrite(load_state(log), scope.with_replaced_values, _plan, runner).groups_rewritten
    run_statement(load_state(log), _without_stale_indexes, runner, attempts=ATTEMPTS)
    state = _with_fresh_manifests(load_state(log), runner)
    if history.source_tags(log) and state.snapshot and state.snapshot.note.get("source"):
        guards.hold_source(log, state.snapshot_id)
    named = _reach(state)
    doomed |= _own_files(named)
    _note_pending(state.store, doomed)
    due, tags = _history_to_drop(state, state.snapshot_id, pins(state).values())
    # A damaged snapshot stops here, while older ones can stand in.
    kept = _reach(state, due, tags)
    if due:
        log.remove_snapshots(due)
    for tag in tags:
        log.remove_tag(tag)
    removed = _sweep(state, doomed)
    found = (
        *blockers(state, _live_names(state), state.snapshot_id),
        *_strays(state, named, kept.files),
        *_unfoldable(scope.with_replaced_values(state), state.schema),
    )
    if not any(each.startswith(("branch", "checkpoint")) for each in found):  # these still use fingerprints
        purge_notes.clean_fingerprints(load_state(log), runner)
    return PurgeResult(
        snapshot_id=state.snapshot_id,
        groups_rewritten=rewritten,
        rows_renumbered=moved.rows_renumbered,
        row_id_map=moved.row_id_map,
        checkpoints_dropped=len(dropped),
        snapshots_expired=len(due),
        files_removed=len(due) + len(removed),
        bytes_removed=sum(removed.values()),
        paths=(*map(log.snapshot_path, due), *dropped, *sorted(removed)),
        blockers=found,
        notice=_notice(state),
    )


def preview(state: TableState, scope: Scope) -> PurgeResult:
    """What `purge` would remove of the files that exist now."""
    check_evolvable(state.schema)
    log = state.log
    groups = scope.groups(state)
    copied = [group for group in groups if (group.deletion or scope.is_hit(group)) and not group.is_adopted]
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
    named = _reach(state)
    kept = _reach(state, due, tags)
    staying = {*kept.files, *clean, *(name for file in live for name in file.extra_files)}
    spared = set(kept_for_backfills(state.store, but=[each.folder for each in abandoned]))
    files = {
        path: size
        for path, size in (_owned_files(state) | _own_files(named)).items()
        if _name(path) not in staying and path not in spared
    }
    return PurgeResult(
        snapshot_id=state.snapshot_id,
        groups_rewritten=len(copied) + len(jobs),
        checkpoints_dropped=len(abandoned),
        snapshots_expired=len(due),
        files_removed=len(due) + len(files),
        bytes_removed=sum(files.values()),
        paths=(*map(log.snapshot_path, due), *(each.folder for each in abandoned), *sorted(files)),
        blockers=(
            *blockers(state, clean, earliest),
            *_strays(state, named, staying),
            *_unfoldable(others, state.schema),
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


def _history_to_drop(state: TableState, earliest: int, pinned: Iterable[int]) -> tuple[list[int], list[str]]:
    """The snapshots before `earliest` that no consumer needs, and the tags that only guarded their files."""
    log = state.log
    stop = min([earliest, *pinned])
    due = [each for each in log.snapshot_ids() if each < stop]
    tags = list(guards.spent_source_tags(log, min(stop, state.snapshot_id)))
    return due, tags + (leftovers.restore_tags(log) if stop == earliest else [])


def _drop_checkpoints(state: TableState) -> list[str]:
    """The folders of those that no run is using."""
    return [each.folder for each in checkpoints(state.log) if drop_unless_running(each)]


def _owned_files(state: TableState) -> dict[str, int]:
    """The size of every data and metadata file that can be found, named by a snapshot or not."""
    store = state.store
    ours = table_files(state.schema)
    files = {file.path: file.size for file in store.walk() if ours.fullmatch(file.path)}
    listed = list(kept_for_backfills(store))
    with suppress(FileNotFoundError):
        listed += store.read(_PENDING).decode().split("\n")
    files |= {path: 0 for path in listed if is_own_external(store, state.schema, _name(path), path)}
    return files


def _reach(state: TableState, but_snapshots: Collection[int] = (), but_tags: Collection[str] = ()) -> Reach:
    reach = Reach(state.log, state.schema)
    reach.add_roots(but_snapshots, but_tags)
    return reach


def _own_files(reach: Reach) -> dict[str, int]:
    return {path: size for name, (path, size) in reach.files.items() if reach.owns(name)}


def _strays(state: TableState, named: Reach, staying: Collection[str]) -> list[str]:
    """A blocker for each file that should go, but lies in an external path that the table no longer has."""
    paths = [named.files[name][0] for name in named.external if name not in staying and not named.owns(name)]
    return [
        f"file {path!r}: it is outside `data-file.external-paths`, and a purge forgets it. Delete it yourself."
        for path in sorted(paths)
        if looks_written(state.schema, path)
    ]


def _unfoldable(groups: Iterable[RangeGroup], schema: Schema) -> list[str]:
    """A blocker for the groups with replaced values that no compaction of ours would remove."""
    stuck = [group.rows for group in groups if not _plan([group], schema)]
    if not stuck:
        return []
    return [
        f"rows {ranges.describe(stuck)}: replaced values lie in files that spark-de cannot write anew. "
        "Compact the table with the engine that wrote them."
    ]


def _note_pending(store: Store, paths: Collection[str]) -> None:
    if outside := [path for path in paths if is_absolute(path)]:
        store.replace(_PENDING, "\n".join(outside).encode())


def _sweep(state: TableState, doomed: dict[str, int]) -> dict[str, int]:
    """Delete those of `doomed` that nothing names. A write that staged one before the purge then conflicts."""
    store = state.store
    # Before the snapshots: a backfill drops its list after its commit.
    spared = set(kept_for_backfills(store))
    for name in (None, *state.log.branch_names()):
        state.log.on_branch(name).latest_snapshot()  # raises if it is lost, and its files would look unused
    kept = _reach(state)
    files = {
        path: size for path, size in doomed.items() if path not in spared and _name(path) not in kept.files
    }
    store.delete_files(files)
    store.delete(_PENDING)
    _remove_empty_partitions(state, files)
    return files


def _remove_empty_partitions(state: TableState, removed: Iterable[str]) -> None:
    """A partition's folder is named after its values. Only a disk has empty folders."""
    store = state.store
    urls = {store.url(path.rpartition("/")[0]) for path in removed if is_absolute(path) and "=" in path}
    if store.is_local and state.schema.partition_keys:
        urls.update(folder for folder, inner, files in os.walk(store.root) if not inner and not files)
    for folder in filter(os.path.isabs, urls):
        with suppress(OSError):  # it is not empty
            while re.search(r"/[^/]+=[^/]*(/bucket-[0-9]+(/[01]+)*)?$", folder) and folder != store.root:
                os.rmdir(folder)
                folder = os.path.dirname(folder)


def _name(path: str) -> str:
    return path.rpartition("/")[2]
