"""Check one snapshot against the files that it names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from spark_de.catalog.log import Log
from spark_de.errors import CorruptTable, NotFound
from spark_de.format import options
from spark_de.format.data import blob
from spark_de.format.features import is_readable, unsupported_column
from spark_de.format.metadata import adopted
from spark_de.format.metadata.index_manifest import DELETION_VECTORS, IndexFile
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.paths import data_path, index_path
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.maintenance.scope import run_packed
from spark_de.read.blobs import BlobColumn, check_linked_files
from spark_de.read.deletes import hidden_rows, live_count
from spark_de.read.files import OpenFile
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState, Version, load_state
from spark_de.read.stitch import BATCH_ROWS
from spark_de.storage.damage import expect, reading
from spark_de.tasks import Runner
from spark_de.write.target import Target

_OPEN_COST = 2**14


@dataclass(frozen=True, kw_only=True)
class Verified:
    """What `Table.verify` checked and found intact.

    Attributes:
        snapshot_id: The snapshot that was checked.
        live_rows: The number of visible rows.
        groups: The number of range groups.
        data_files: The number of data files.
        index_files: The number of index files.
        manifests: The number of manifest files.
    """

    snapshot_id: int
    live_rows: int
    groups: int
    data_files: int
    index_files: int
    manifests: int


class _Faults(list[str]):
    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except CorruptTable as error:
            self.append(str(error))


def verify(log: Log, version: Version, runner: Runner, *, deep: bool) -> Verified:
    while True:
        state = load_state(log.on_branch(log.branch), version)  # a Log of its own has nothing cached
        faults = _Faults()
        summary = _check(state, faults, runner, deep)
        if not faults:
            return summary
        # A snapshot that expired meanwhile proves nothing.
        if version is not None or log.find_snapshot(state.snapshot_id) == state.snapshot:
            distinct = list(dict.fromkeys(faults))
            count = "a fault" if len(distinct) == 1 else f"{len(distinct)} faults"
            raise CorruptTable("\n- ".join([f"Snapshot {state.snapshot_id} has {count}:", *distinct]))


def _check(state: TableState, faults: _Faults, runner: Runner, deep: bool) -> Verified:
    indexes: Sequence[IndexFile] = ()
    with faults.noted():
        indexes = state.index_files
    files = _live_files(state, faults)
    held = []
    groups = []
    for file in files:
        with faults.noted():
            held.append(state.resolve(file))
    if not faults:
        _check_counts(state, files, faults)
    deletions = {}
    with faults.noted():
        deletions = state.deletions
    for cluster in _clusters(state, [each.file for each in held]):
        with faults.noted():
            groups += state.group(cluster, deletions)
    target = Target(state.store, state.schema)
    steps = [
        *(partial(_check_file, target, each, deep) for each in held),
        *(partial(_check_group, target, group, deep) for group in groups),
        *(partial(_check_index_file, target, file) for file in indexes),
    ]
    sizes = [_OPEN_COST + each.file.size * deep for each in held] + [_OPEN_COST] * (len(steps) - len(held))
    faults += [fault for found in run_packed(runner, steps, sizes) for fault in found]
    if not faults:
        anchors = {group.anchor.name for group in groups}
        faults += [
            f"{deletion.file.name} holds a deletion vector for {name}, which anchors no range group."
            for name, deletion in deletions.items()
            if name not in anchors
        ]
    return Verified(
        snapshot_id=state.snapshot_id,
        live_rows=0 if faults else sum(live_count(state.store, state.schema, group) for group in groups),
        groups=len(groups),
        data_files=len(files),
        index_files=len(indexes),
        manifests=0 if faults else len(state.manifests),
    )


def _live_files(state: TableState, faults: _Faults) -> list[DataFile]:
    """No files if a manifest is unreadable, as it may be the one that removes the others' files."""
    before = len(faults)
    with faults.noted():
        for manifest in state.manifests:
            with faults.noted():
                rows = [entry.file.rows for entry in state.log.entries(manifest, state.schema)]
                if manifest.rows is not None and not all(
                    ranges.contains(manifest.rows, r) for r in rows if r
                ):
                    faults.append(f"{manifest.name} holds row ids outside the range recorded for it.")
        if len(faults) == before:
            return state.files()
    return []


def _check_counts(state: TableState, files: Sequence[DataFile], faults: _Faults) -> None:
    if state.snapshot is None:
        return
    name = state.log.snapshot_path(state.snapshot_id)
    total = sum(file.row_count for file in files)
    if state.snapshot.total_record_count not in (None, total):
        faults.append(f"{name} records {state.snapshot.total_record_count} rows, but its files hold {total}.")
    last = max((file.rows.stop for file in files if file.first_row_id is not None), default=0)
    if last > state.next_row_id:
        faults.append(
            f"{name} gives {state.next_row_id} as the next row id, but ids up to {last - 1} are used."
        )


def _clusters(state: TableState, files: Sequence[DataFile]) -> list[list[DataFile]]:
    """Files that overlap, so that each illegal range is reported on its own."""
    if not options.DATA_EVOLUTION(state.schema.options):
        return [list(files)]
    clusters: list[list[DataFile]] = []
    stop = 0
    for file in sorted(files, key=lambda file: file.rows.start):
        if not clusters or file.rows.start >= stop:
            clusters.append([])
        clusters[-1].append(file)
        stop = max(stop, file.rows.stop)
    return clusters


def _check_file(target: Target, held: GroupFile, deep: bool) -> list[str]:
    store = target.store
    file = held.file
    faults = _Faults()
    path = data_path(target.schema, file)
    with faults.noted(), reading(store, path):
        if not adopted.is_adopted(file):  # opening one checks it, and says what to do
            expect("size", store.size(path), file.size)
        if file.kind == "blob":
            index = blob.read_blob_index(store, path, file.size, file.row_count)
            if deep:
                blob.check_blobs(store, path, index)
        elif file.row_count and is_readable(file):
            opened = OpenFile(store, target.schema, held, threads=False)
            # A partition's values are in the manifest, and an adopted file lacks them.
            fields = [f for f in held.contents.fields.values() if f.name not in target.schema.partition_keys]
            stored = {field.name for field in fields if not adopted.why_unreadable(field)}
            if missing := stored - set(opened.source.names):
                raise ValueError(f"it lacks the column `{min(missing)}`")
            readable = [
                f for f in fields if not (unsupported_column(target.schema, f) or adopted.why_unreadable(f))
            ]
            for _ in opened.read(readable, [file.rows], BATCH_ROWS) if deep and readable else ():
                pass
    for extra in target.paths(file)[1:]:
        with faults.noted(), reading(store, extra):
            store.size(extra)
    return list(faults)


def _check_group(target: Target, group: RangeGroup, deep: bool) -> list[str]:
    faults = _Faults()
    with faults.noted():
        hidden_rows(target.store, target.schema, group.deletion, group.rows)
    for field in target.schema.fields:
        if field.id in target.schema.blob_ids:
            with faults.noted():
                BlobColumn(target.store, target.schema, group.holders(field.id, "blob"))
        elif field.name not in target.schema.partition_keys:
            faults += _provider_faults(group, field)
            if deep and field.type.kind == "BLOB":
                faults += _link_faults(target, group, field)
    return list(faults)


def _link_faults(target: Target, group: RangeGroup, field: Field) -> Iterator[str]:
    """For a column that only points at its BLOBs."""
    try:
        for batch in Scan(target.store, target.schema, (field,), descriptors=True).batches([Piece(group)]):
            check_linked_files(target.store, batch.column(0))
    except (CorruptTable, NotFound) as error:
        yield str(error)


def _provider_faults(group: RangeGroup, field: Field) -> Iterator[str]:
    if not field.type.nullable and not group.providers(field):
        yield f"No file holds the NOT NULL column `{field.name}` beside {group.anchor.name}."
    members: list[int | None] = [each.id for each in field.type.fields]
    for member in members or [None]:
        files = [each.file for each in group.normal if each.contents.holds(field.id, member)]
        if len(files) > 1 and files[0].max_sequence == files[1].max_sequence:
            yield f"{files[0].name} and {files[1].name} hold `{field.name}` under the same sequence number."


def _check_index_file(target: Target, file: IndexFile) -> list[str]:
    faults = _Faults()
    path = index_path(target.schema, file)
    with faults.noted(), reading(target.store, path):
        expect("size", target.store.size(path), file.size)
        if file.kind == DELETION_VECTORS and target.store.read_range(path, 0, 1) != b"\x01":
            raise ValueError("it is not a deletion file")
    return list(faults)
