"""The change feed: the rows that each snapshot inserted, deleted or really changed.

It is planned as steps, each of one group, which run here for `Table.changes` and in Spark's tasks for a DataFrame.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.catalog.log import Log
from spark_de.commit.comparison import Comparison
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.nested import as_array
from spark_de.format.snapshot import Snapshot
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.blobs import with_bytes
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan import Scan
from spark_de.read.state import TableState, Version, find_version, load_state
from spark_de.scan import query
from spark_de.values.sameness import same_rows

CHANGE_TYPE = pa.field("_change_type", pa.string())
CHANGED_COLUMNS = pa.field("_changed_columns", pa.list_(pa.string()))


class Step(NamedTuple):
    """The rows of `group` that the groups over the same row ids on the other side of a commit lack.

    After a commit, it also finds the rows that differ from theirs in one of `suspects`.
    """

    snapshot_id: int
    time_millis: int
    kind: Literal["insert", "delete"]
    group: RangeGroup
    others: Sequence[RangeGroup] = ()
    suspects: Sequence[Field] = ()


class Changed(NamedTuple):
    """Rows, with BLOBs as descriptors. An update has the names of each row's changed columns."""

    kind: str
    rows: pa.RecordBatch
    names: pa.Array


def changes(
    log: Log, start: int | str, stop: Version, columns: query.Columns, blobs: str | None
) -> pa.RecordBatchReader:
    """The changes after the version `start`, up to and including `stop`, under the schema of `stop`."""
    last = load_state(log, stop)
    scan = feed_scan(last, columns, blobs)
    first = None if start == 0 else find_version(log, start)
    if first and first.id > last.snapshot_id:
        raise InvalidInput(f"from_version ({first.id}) is after to_version ({last.snapshot_id}). Swap them.")
    snapshots = [find_version(log, each) for each in range(first.id + 1 if first else 1, last.snapshot_id)]
    snapshots += [last.snapshot] if last.snapshot and last.snapshot != first else []
    layout = pa.schema([*scan.arrow_schema, CHANGE_TYPE, CHANGED_COLUMNS, ("_snapshot_id", pa.int64())])

    def batches() -> Iterator[pa.RecordBatch]:
        for step in plan(log, scan, first, snapshots):
            for kind, rows, names in run(scan, step):
                about = [pa.repeat(kind, len(rows)), names, pa.repeat(step.snapshot_id, len(rows))]
                yield from loaded(scan, pa.record_batch([*rows.columns, *about], names=layout.names))

    return pa.RecordBatchReader.from_batches(layout, batches())


def feed_scan(state: TableState, columns: query.Columns, blobs: str | None) -> Scan:
    """Its first field is the row id."""
    if not options.DATA_EVOLUTION(state.schema.options):
        raise Unsupported("The change feed needs a table with `data-evolution.enabled`, whose rows have ids.")
    fields = (ROW_ID, *(field for field in query.select(state.schema, columns) if field.id != ROW_ID.id))
    return Scan(state.store, state.schema, fields, descriptors=query.wants_descriptors(state.schema, blobs))


def plan(log: Log, scan: Scan, first: Snapshot | None, snapshots: Iterable[Snapshot]) -> Iterator[Step]:
    """Each of `snapshots` is compared with the one before it, and the first with `first`."""
    before = TableState(log, first, scan.schema)
    for snapshot in snapshots:
        after = TableState(log, snapshot, scan.schema)
        if before.snapshot is None:
            yield from (Step(snapshot.id, snapshot.time_millis, "insert", group) for group in after.groups())
        elif not renumbers(before, after):
            yield from _steps(before, after, scan.fields)
        before = after


def renumbers(before: TableState, after: TableState) -> bool:
    """Whether a commit only gave old rows new ids, by materializing deletes or reassigning ids."""
    assert after.snapshot is not None
    if after.next_row_id == before.next_row_id:
        return False
    manifests = after.log.delta_manifests(after.snapshot)
    # Java's materialized files look like appended ones; only the commit's kind tells them apart.
    return not manifests or after.snapshot.commit_kind == "COMPACT"


def _steps(before: TableState, after: TableState, fields: Sequence[Field]) -> Iterator[Step]:
    assert after.snapshot is not None
    about = (after.snapshot.id, after.snapshot.time_millis)
    if appended := _only_appended(before, after):
        yield from (Step(*about, "insert", group) for group in appended)
        return
    for group in before.groups():
        others = ranges.overlapping(after.groups(), group.rows)
        if _may_lack(others, group):
            yield Step(*about, "delete", group, others)
    seen = Comparison(before, after, {group.partition for group in after.groups()})
    stored = [field for field in fields if field.id in after.schema.by_id]
    for group in after.groups():
        others = ranges.overlapping(before.groups(), group.rows)
        suspects = seen.changed(group.rows, stored) if others else []
        if suspects or _may_lack(others, group):
            yield Step(*about, "insert", group, others, suspects)


def _only_appended(before: TableState, after: TableState) -> list[RangeGroup]:
    """The groups of a commit that did nothing else. Finding them takes none of the table's other files."""
    assert before.snapshot is not None and after.snapshot is not None
    if before.snapshot.index_manifest != after.snapshot.index_manifest:
        return []
    manifests = after.log.delta_manifests(after.snapshot)
    entries = [entry for manifest in manifests for entry in after.log.entries(manifest, after.schema)]
    if all(is_added and file.rows.start >= before.next_row_id for is_added, file in entries):
        return after.group((file for _, file in entries), {})
    return []


def _may_lack(others: Sequence[RangeGroup], group: RangeGroup) -> bool:
    has_gaps = bool(ranges.subtract(group.rows, (each.rows for each in others)))
    return has_gaps or any(each.deletion not in (None, group.deletion) for each in others)


def run(scan: Scan, step: Step, *, preimages: bool = False) -> Iterator[Changed]:
    """With `preimages`, each batch of updates follows one of the kind `preimage`, with the rows as they were."""
    scan = replace(scan, descriptors=True)
    live = _live(scan, step.group, step.group.rows)
    theirs = [_live(scan, other, step.group.rows) for other in step.others]
    is_shared = np.isin(live, np.concatenate(theirs)) if theirs else np.zeros(len(live), bool)
    for batch in scan.batches([Piece(step.group, live[~is_shared] if theirs else None)]):
        yield Changed(step.kind, batch, pa.nulls(len(batch), CHANGED_COLUMNS.type))
    if not step.suspects or not is_shared.any():
        return
    old_scan = scan if preimages else replace(scan, fields=tuple(step.suspects))
    for batch in scan.batches([Piece(step.group, live[is_shared])]):
        row_ids = batch.column(0).to_numpy()
        pieces = [Piece(other, row_ids[ranges.inside(row_ids, other.rows)]) for other in step.others]
        old = pa.Table.from_batches(old_scan.batches(piece for piece in pieces if piece.size))
        pairs = ((field, as_array(old[field.name]), batch[field.name]) for field in step.suspects)
        cells = np.stack([_field_differs(scan, *pair) for pair in pairs], axis=1)
        rows = np.flatnonzero(cells.any(axis=1))
        if not len(rows):
            continue
        names = _names_of(cells[rows], step.suspects)
        if preimages:
            yield Changed(
                "preimage", pa.record_batch(list(map(as_array, old.take(rows).columns)), old.schema), names
            )
        yield Changed("update", batch.take(rows), names)


def loaded(scan: Scan, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """A batch that holds the rows of a `Changed`, with BLOBs as the scan wants them."""
    blobs = [] if scan.descriptors else [field.name for field in scan.fields if field.type.has_blobs]
    return with_bytes(scan.store, scan.schema, batch, blobs)


def _live(scan: Scan, group: RangeGroup, within: range) -> np.ndarray:
    rows = ranges.common(group.rows, within)
    hidden = hidden_rows(scan.store, scan.schema, group.deletion, group.rows)
    return np.setdiff1d(np.arange(rows.start, rows.stop), hidden, assume_unique=True)


def _names_of(cells: np.ndarray, fields: Sequence[Field]) -> pa.Array:
    offsets = np.concatenate(([0], np.cumsum(cells.sum(axis=1))))
    names = pa.array([field.name for field in fields]).take(np.nonzero(cells)[1])
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), names)


def _field_differs(scan: Scan, field: Field, old: pa.Array, new: pa.Array) -> np.ndarray:
    result = ~same_rows([old], [new])
    if field.id in scan.schema.blob_ids:  # a BLOB in another place may still be the same bytes
        for row in np.flatnonzero(result):
            result[row] = _payload(scan, field, old.slice(row, 1)) != _payload(scan, field, new.slice(row, 1))
    return result


def _payload(scan: Scan, field: Field, descriptor: pa.Array) -> pa.Array:
    return next(
        with_bytes(scan.store, scan.schema, pa.record_batch({field.name: descriptor}), [field.name])
    ).column(0)
