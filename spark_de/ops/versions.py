"""Tags, branches and restore."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from spark_de import expr
from spark_de.catalog.log import Fork, Log
from spark_de.commit import guards, history
from spark_de.commit.change import Change, Replacement, WriteResult
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.errors import InvalidInput, NotFound
from spark_de.format import options
from spark_de.format.features import check_writable
from spark_de.format.index_manifest import IndexFile
from spark_de.format.paths import MAIN, check_name, data_path, index_path
from spark_de.format.snapshot import Snapshot
from spark_de.read.state import TableState, Version, find_version, load_state
from spark_de.storage.damage import reading
from spark_de.tasks import Runner
from spark_de.write import sidecar


def parse_time(text: str, time_zone: str) -> int:
    """A timestamp as Spark reads it, in milliseconds since the epoch."""
    moment = expr.cast(pa.array([text]), pa.timestamp("us", "UTC"), time_zone)
    return int(moment.cast(pa.int64())[0].as_py() // 1000)


def _snapshot(log: Log, version: Version) -> Snapshot | None:
    check_writable(log.latest_schema())
    log.store.check_writable()
    return log.latest_snapshot() if version is None else find_version(log, version)


def create_tag(log: Log, name: str, version: Version) -> None:
    snapshot = _snapshot(log, version)
    if snapshot is None:
        raise InvalidInput("The table has no snapshot to tag yet. Write to it first.")
    if not guards.hold(log, name, snapshot, version):
        raise InvalidInput(f"There is already a tag {name!r}. Delete it first, or choose another name.")


def delete_tag(log: Log, name: str) -> None:
    snapshot = find_version(log, check_name("tag", name))
    if name in history.source_tags(log):
        raise InvalidInput(
            f"The tag {name!r} keeps Apache Paimon from deleting the source's files. expire_snapshots() removes it "
            "once it is no longer needed."
        )
    for line in guards.sharing_lines(log, name):
        if guards.is_branch_guard(name):
            raise InvalidInput(
                f"The tag {name!r} keeps Apache Paimon from expiring files that two branches share. "
                f"It goes with delete_branch({log.branch or line.branch!r})."
            )
        guards.replace_guard(log, line, name, snapshot)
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
    names = log.branch_names()
    if check_name("branch", name) not in names:
        raise NotFound(f"The table has no branch {name!r}. Its branches: {', '.join(names) or 'none'}.")
    branch = log.on_branch(name)
    tags = branch.tag_names()
    log.remove_branch(name)
    guards.release_forks(log, tags)
    _forget_own_files(branch)


def _forget_own_files(branch: Log) -> None:
    """Its checkpoints, error reports and fingerprints."""
    branch.store.delete_tree(sidecar.folder(branch, ""))


def restore(state: TableState, version: int | str, runner: Runner) -> WriteResult:
    """Commit an earlier snapshot's content as a new snapshot. The schema stays as it is."""

    def stage(latest: TableState, kept: Change | None) -> Change:
        old = load_state(latest.log, version)
        if old.deletions and not options.DELETION_VECTORS(latest.schema.options):
            raise InvalidInput(
                f"Snapshot {old.snapshot_id} has deleted rows, but deletion vectors are off now. "
                'Turn them on with set_options({"deletion-vectors.enabled": "true"}), then restore it.'
            )
        index_files = [file for file in old.index_files if _still_fits(file, old, latest)]
        _hold_returning(old, version, index_files, latest)
        return Replacement(
            latest,
            "RESTORE",
            files=old.files(),
            index_files=index_files,
            next_row_id=old.next_row_id,
            ledger=history.ledger(old.log, old.snapshot) or "",
        )

    return run_statement(state, stage, runner, attempts=ATTEMPTS).result


def _still_fits(file: IndexFile, old: TableState, latest: TableState) -> bool:
    """An index holds its keys in the type that its column had."""
    for field_id in file.covers.field_ids if file.covers else ():
        then = old.schema.by_id.get(field_id)
        now = latest.schema.by_id.get(field_id)
        if not then or not now or replace(then.type, nullable=True) != replace(now.type, nullable=True):
            return False
    return True


def _hold_returning(
    old: TableState, version: int | str, index_files: list[IndexFile], latest: TableState
) -> None:
    assert old.snapshot is not None
    live = {file.name for file in latest.files()} | {file.name for file in latest.index_files}
    returning = [data_path(old.schema, file) for file in old.files() if file.name not in live]
    returning += [index_path(old.schema, file) for file in index_files if file.name not in live]
    if returning:
        guards.hold_restored(latest.log, old.snapshot, version)
    for path in returning:
        with reading(latest.store, path, "Put it back, or restore another version."):
            latest.store.size(path)
