"""What a commit does to global indexes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import product

from spark_de.commit.change import IndexChange, RowChange
from spark_de.errors import CommitConflict, Unsupported
from spark_de.format import options
from spark_de.format.metadata.index_manifest import DELETION_VECTORS, IndexFile
from spark_de.format.metadata.manifest import Partition
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.state import TableState


def outdated_indexes(
    state: TableState,
    partitions: Collection[Partition],
    fields: Iterable[Field],
    reindexed: Collection[tuple[int, str]] = (),
) -> list[IndexFile]:
    """The index files that an update must drop. Raises if the table forbids that update."""
    names = {field.id: field.name for field in fields}
    hit = [
        (file, names[key])
        for file in state.index_files
        if file.covers and file.partition in partitions and not _is_among(file, reindexed)
        for key in file.covers.field_ids
        if key in names
    ]
    action = options.INDEX_UPDATE_ACTION(state.schema.options)
    if hit and action == "THROW_ERROR":
        file, name = hit[0]
        raise Unsupported(
            f"`{name}` has a {file.kind} index, so the table refuses to update it. Drop the index, or set "
            f"`{options.INDEX_UPDATE_ACTION.key}` to DROP_PARTITION_INDEX or IGNORE."
        )
    return [file for file, _ in hit] if action == "DROP_PARTITION_INDEX" else []


def _is_among(file: IndexFile, indexes: Collection[tuple[int, str]]) -> bool:
    return bool(
        file.covers and len(file.covers.field_ids) == 1 and (file.covers.field_id, file.kind) in indexes
    )


def global_indexes(state: TableState) -> list[IndexFile]:
    return [file for file in state.index_files if file.kind != DELETION_VECTORS]


def indexes_after_rows(change: RowChange, latest: TableState) -> list[IndexFile]:
    written = [edit for edit in change.edits if edit.files]
    gone: set[str] = set()
    for fields in {edit.fields for edit in written}:
        partitions = {edit.partition for edit in written if edit.fields == fields}
        gone.update(file.name for file in outdated_indexes(latest, partitions, fields, change.reindexed))
    written.sort(key=lambda edit: edit.rows.start)
    for file in global_indexes(latest):
        if (
            file.covers
            and _is_among(file, change.reindexed)
            and ranges.overlapping(written, file.covers.rows)
        ):
            gone.add(file.name)
    return [f for f in global_indexes(latest) if f.name not in gone and not change.empties(f.partition)]


def indexes_after_retiring(groups: Iterable[RangeGroup], latest: TableState) -> list[IndexFile]:
    retired = ranges.union(group.rows for group in groups)
    return [
        file
        for file in global_indexes(latest)
        if not (file.covers and any(ranges.common(file.covers.rows, rows) for rows in retired))
    ]


def indexes_after_building(change: IndexChange, latest: TableState) -> list[IndexFile]:
    """Deletion files among them."""
    gone = {file.name for file in change.dropped}
    kept = [file for file in latest.index_files if file.name not in gone]
    for new, old in product(change.added, kept):
        if (
            not new.covers
            or not old.covers
            or (new.kind, new.covers.field_id) != (old.kind, old.covers.field_id)
        ):
            continue
        rows = old.covers.rows
        if ranges.common(new.covers.rows, rows):
            raise CommitConflict(
                f"By snapshot {latest.snapshot_id} another writer indexed row ids "
                f"{ranges.describe([rows])} too. Nothing was committed; run the statement again.",
                latest.snapshot_id,
                ranges=[(rows.start, rows.stop)],
            )
    return [*kept, *change.added]
