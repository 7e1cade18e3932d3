"""Where deleted rows and replaced values still lie in the latest snapshot and beside it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from spark_de.backfill.checkpoint.folder import checkpoints
from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr import Expression
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import ROW_ID
from spark_de.layout import prune, ranges
from spark_de.layout.contents import GroupFile, holds_dropped
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.maintenance.purge.blanking import known_blank
from spark_de.read.scan import coverage
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.write import sidecar
from spark_de.write.target import Target


def has_replaced_values(group: RangeGroup, schema: Schema) -> bool:
    """Whether a file of the table's own holds a value that a newer one hides, or one of a dropped column."""
    files = [*(group.normal[:-1] if group.is_adopted else group.normal), *group.dedicated]
    return any(holds_dropped(each.contents, schema) for each in files) or overlap(files)


def overlap(files: Sequence[GroupFile]) -> bool:
    """Whether two of them hold the same cell."""
    if len(files) < 2:
        return False
    stored: dict[int, list[range]] = {}
    for each in files:
        for field in each.contents.fields.values():
            for part in field.type.fields or (field,):
                stored.setdefault(part.id, []).append(each.rows)
    neighbours = (pairwise(sorted(spans, key=lambda rows: rows.start)) for spans in stored.values())
    return any(ranges.common(first, second) for pairs in neighbours for first, second in pairs)


def finder(state: TableState) -> Callable[[RangeGroup], bool]:
    """Tells whether a group may have the values of deleted rows, or replaced values."""
    is_blank = known_blank(state)
    return lambda group: (
        bool(group.deletion and not is_blank(group)) or has_replaced_values(group, state.schema)
    )


def lie_in_source(group: RangeGroup) -> bool:
    """Whether an adopted file holds a deleted row, or a value that a file of the table's own hides."""
    if not group.is_adopted:
        return False
    source = group.normal[-1]
    return group.deletion is not None or any(overlap([source, each]) for each in group.normal[:-1])


def may_hold(target: Target, group: RangeGroup, where: Expression) -> bool:
    """Whether a row of the group passes `where`, deleted or not, with its present values or with earlier ones."""
    schema = target.schema
    fields = [schema.by_name[name] for name in where.columns if name in schema.by_name]
    if any(field.id in schema.blob_ids | schema.vector_ids for field in fields):
        return True
    for newest in range(len(group.normal)):
        if newest and not any(f.id in group.normal[newest - 1].contents.fields for f in fields):
            continue  # without the file before this one, these columns are the same
        earlier = replace(group, normal=group.normal[newest:], deletion=None)
        if not prune.group_may_match(where, earlier, schema):
            continue
        try:
            if any(Scan(target.store, schema, (ROW_ID,), where).batches([Piece(earlier)])):
                return True
        except (InvalidInput, Unsupported):  # an old value on which the filter fails
            return True
    return False


def stale_index_files(state: TableState) -> list[IndexFile]:
    """Those that may have a key which their rows no longer have, or a key of a row that is gone."""
    stale = []
    for file in state.index_files:
        if not file.covers:
            continue
        groups = ranges.overlapping(state.groups(), file.covers.rows)
        fields = [state.schema.by_id.get(key) for key in file.covers.field_ids]
        is_fresh = all(
            field and coverage.is_fresh(file, group, field) for field in fields for group in groups
        )
        if not is_fresh or not groups:
            stale.append(file)
    return stale


def describe(state: TableState) -> Iterator[str]:
    """Each place that may hold deleted rows or replaced values, in words. Reads metadata only."""
    log = state.log
    counts = {
        "range groups with deleted rows or replaced values": sum(map(finder(state), state.groups())),
        "index files that are out of date": len(stale_index_files(state)),
        "removed files whose statistics the manifests still list": sum(m.deleted for m in state.manifests),
        "earlier snapshots": max(len(log.snapshot_ids()) - 1, 0),
        "tags": len(log.tag_names()),
        "branches": len(log.branch_names()),
        "checkpoints of backfills": len(checkpoints(log)),
        "error reports of backfills": len(state.store.list(sidecar.folder(log, "errors"))),
    }
    return (f"{place}: {count}" for place, count in counts.items() if count)
