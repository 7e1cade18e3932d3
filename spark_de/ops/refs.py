"""Tags, branches and restore."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from spark_de import expr
from spark_de.catalog.log import Fork, Log
from spark_de.commit import guards, history, released, trail
from spark_de.commit.change import Change, Replacement, WriteResult
from spark_de.commit.draft import drafted
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.errors import CorruptTable, InvalidInput, NotFound
from spark_de.format import options
from spark_de.format.features import check_writable
from spark_de.format.metadata import adopted, moves
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.paths import MAIN, check_name, data_path, index_path
from spark_de.layout.groups import RangeGroup
from spark_de.ops import alter
from spark_de.read.blobs import check_linked_files
from spark_de.read.stamps import indexed_links
from spark_de.read.state import TableState, Version, find_version, load_state
from spark_de.read.stitch import GroupReader
from spark_de.storage.damage import reading
from spark_de.tasks import Runner
from spark_de.write import sidecar


def parse_time(text: str, time_zone: str) -> int:
    """A timestamp as Spark reads it, in milliseconds since the epoch."""
    moment = expr.cast(pa.array([text]), pa.timestamp("us", "UTC"), time_zone)
    return int(moment.cast(pa.int64())[0].as_py() // 1000)


def _snapshot(log: Log, version: Version) -> Snapshot | None:
    check_writable(log.latest_schema())
    log.check_keeper()
    log.store.check_writable()
    return log.latest_snapshot() if version is None else find_version(log, version)


def create_tag(log: Log, name: str, version: Version) -> None:
    snapshot = _snapshot(log, version)
    if snapshot is None:
        raise InvalidInput("The table has no snapshot to tag yet. Write to it first.")
    if not guards.tag_snapshot(log, name, snapshot.untagged(), version):
        raise InvalidInput(f"There is already a tag {name!r}. Delete it first, or choose another name.")


def delete_tag(log: Log, name: str) -> None:
    log.check_keeper()
    snapshot = find_version(log, check_name("tag", name))
    if name in history.source_tags(log):
        raise InvalidInput(
            f"The tag {name!r} keeps Apache Paimon from deleting the source's files. expire_snapshots() removes it "
            "once it is no longer needed."
        )
    if guards.is_branch_guard(name) and (lines := guards.sharing_lines(log, name)):
        raise InvalidInput(
            f"The tag {name!r} keeps Apache Paimon from expiring files that two branches share. "
            f"It goes with delete_branch({log.branch or lines[0].branch!r})."
        )
    if name in guards.restore_tags(log):
        raise InvalidInput(
            f"The tag {name!r} keeps Apache Paimon from expiring files that a restore brought back. "
            "expire_snapshots() removes it once it is no longer needed."
        )
    guards.guard_branches(log)
    released.note(log, [snapshot])
    log.remove_tag(name)


def create_branch(log: Log, name: str, version: Version, *, empty: bool = False) -> None:
    """The branch shares the data and manifests that exist; only schemas, one snapshot and tags are copied."""
    if check_name("branch", name) == MAIN or name.isdigit():
        raise InvalidInput(f"Paimon does not allow a branch named {name!r}. Choose another name.")
    taken = InvalidInput(f"There is already a branch {name!r}. Delete it first, or choose another name.")
    snapshot = _snapshot(log, version)
    branch = log.on_branch(name)
    if branch.schema_ids():
        raise taken
    _forget_own_files(branch)  # another engine may have deleted a branch of this name
    if snapshot is None or empty:
        fork = Fork(log.latest_schema().id, None, {})
    else:
        schema_id = log.latest_schema().id if version is None else snapshot.schema_id
        fork = Fork(schema_id, snapshot, guards.hold_fork(log, name, snapshot, version))
    if not log.publish_branch(name, fork):
        guards.release_forks(log, list(fork.tags))
        raise taken


def delete_branch(log: Log, name: str) -> None:
    log.check_keeper()
    names = log.branch_names()
    if check_name("branch", name) not in names:
        raise NotFound(f"The table has no branch {name!r}. Its branches: {', '.join(names) or 'none'}.")
    branch = log.on_branch(name)
    tags = branch.tag_names()
    released.note(log, (root.load() for root in log.roots() if root.branch == name))
    log.remove_branch(name)
    guards.release_forks(log, tags)
    _forget_own_files(branch)


def _forget_own_files(branch: Log) -> None:
    """Its checkpoints, error reports and fingerprints."""
    branch.store.delete_tree(sidecar.folder(branch, ""))


def restore(state: TableState, version: int | str, runner: Runner) -> WriteResult:
    """Commit an earlier snapshot's rows and columns as a new snapshot."""

    def stage(latest: TableState, kept: Change | None) -> Change:
        old = load_state(latest.log, version)
        if old.deletions and not options.DELETION_VECTORS(latest.schema.options):
            raise InvalidInput(
                f"Snapshot {old.snapshot_id} has deleted rows, but deletion vectors are off now. "
                'Turn them on with set_options({"deletion-vectors.enabled": "true"}), then restore it.'
            )
        ledger = history.ledger(old.log, old.snapshot)
        if ledger and not history.ledger(latest.log, latest.snapshot) and _is_detached(latest):
            raise InvalidInput(
                f"Snapshot {old.snapshot_id} reads the files of a source from which the table has been detached. "
                "Restore some `columns`, or overwrite the table with the rows of that version."
            )
        base = drafted(latest, lambda now: alter.restore_columns(now.schema, old.schema))
        _hold_returning(old, version, latest)
        return Replacement(
            base,
            "RESTORE",
            files=old.files(),
            index_files=old.index_files,
            next_row_id=old.next_row_id,
            ledger=ledger or "",
            moves=_moves_back(old, latest),
        )

    return run_statement(state, stage, runner, attempts=ATTEMPTS).result


def _is_detached(state: TableState) -> bool:
    return not any(group.is_adopted for group in state.groups())


def _moves_back(old: TableState, latest: TableState) -> tuple[moves.Part, ...] | None:
    """The rows that have moved since return to their ids."""
    found = trail.between(latest.log, old.snapshot_id, latest.snapshot)
    if not found.is_whole and not trail.pair_up(old, latest)[1]:
        return None
    back = found.follow(group.rows for group in old.groups()).inverse()
    has_moved = back.sources != back.targets
    runs = (each[has_moved] for each in (back.sources, back.targets, back.lengths))
    return trail.write_part(latest.store, moves.joined([moves.runs(*runs, are_unchanged=False)]))


def _hold_returning(old: TableState, version: int | str, latest: TableState) -> None:
    assert old.snapshot is not None
    live = {file.name for file in latest.files()} | {file.name for file in latest.index_files}
    returning = [data_path(old.schema, file) for file in old.files() if file.name not in live]
    returning += [index_path(old.schema, file) for file in old.index_files if file.name not in live]
    for group in old.groups():
        if group.is_adopted and group.anchor.name not in live:
            _check_source_file(old, group)
    if returning:
        guards.hold_restored(latest.log, old.snapshot, version, latest.snapshot_id + 1)
    for path in returning:
        with reading(latest.store, path, "Put it back, or restore another version, or only some `columns`."):
            latest.store.size(path)


def _check_source_file(old: TableState, group: RangeGroup) -> None:
    """A folder may have another file under the same name by now."""
    try:
        _ = GroupReader(old.store, old.schema, group, ()).open(group.normal[-1]).source
        if adopted.source_format(old.schema) == adopted.SHARDS:
            fields = [old.schema.by_name[name] for name in indexed_links(old.schema, group)]
            for links in GroupReader(old.store, old.schema, group, fields).take(np.array([group.rows.start])):
                check_linked_files(old.store, links)
    except CorruptTable as error:
        gone = group.anchor.external_path or "a shard"
        raise InvalidInput(
            f"The source has rewritten or removed {gone} since snapshot {old.snapshot_id}. "
            "Nothing was changed. Restore a later version, or only some `columns`."
        ) from error
