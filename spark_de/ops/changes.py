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
from spark_de.commit import trail
from spark_de.commit.comparison import Comparison
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.metadata import moves
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.rowmap import ABSENT, RowMap
from spark_de.layout.splits import Piece
from spark_de.read.blobs import with_bytes
from spark_de.read.deletes import hidden_rows
from spark_de.read.gather import gather, side_by_side
from spark_de.read.key_copies import with_key_copy
from spark_de.read.scan import query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState, Version, find_version, load_state
from spark_de.values.sameness import same_rows

CHANGE_TYPE = pa.field("_change_type", pa.string())
CHANGED_COLUMNS = pa.field("_changed_columns", pa.list_(pa.string()))


class Step(NamedTuple):
    """The rows of `group` that `others`, the groups with its rows on the other side of a commit, lack.

    After a commit, it also finds the rows that differ from theirs in one of `suspects`.
    """

    snapshot_id: int
    time_millis: int
    kind: Literal["insert", "delete"]
    group: RangeGroup
    others: Sequence[RangeGroup] = ()
    #: The ids that its rows have in `others`, if the commit moved some.
    moved: RowMap | None = None
    suspects: Sequence[Field] = ()
    #: The commit's runs into the group, if they say which columns changed.
    runs: pa.Table | None = None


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
    layout = feed_layout(
        scan.arrow_schema, [CHANGE_TYPE, CHANGED_COLUMNS, pa.field("_snapshot_id", pa.int64())]
    )

    def batches() -> Iterator[pa.RecordBatch]:
        for step in plan(log, scan, first, snapshots):
            for kind, rows, names in run(scan, step):
                about = [pa.repeat(kind, len(rows)), names, pa.repeat(step.snapshot_id, len(rows))]
                yield from loaded(scan, pa.record_batch([*rows.columns, *about], names=layout.names))

    return pa.RecordBatchReader.from_batches(layout, batches())


def feed_layout(columns: Iterable[pa.Field], own: Sequence[pa.Field]) -> pa.Schema:
    """The table's columns, followed by the feed's own."""
    listed = list(columns)
    if taken := {each.name.lower() for each in listed} & {each.name.lower() for each in own}:
        raise InvalidInput(
            f"The change feed has its own column `{min(taken)}`. Leave the table's out of `columns`, or rename it."
        )
    return pa.schema([*listed, *own])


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
        elif not trail.renumbers(log, before.snapshot, snapshot):
            yield from _steps(before, after, scan.fields)
        before = after


def _steps(before: TableState, after: TableState, fields: Sequence[Field]) -> Iterator[Step]:
    assert after.snapshot is not None
    about = (after.snapshot.id, after.snapshot.time_millis)
    if appended := _only_appended(before, after):
        yield from (Step(*about, "insert", group) for group in appended)
        return
    move = trail.move_of(after.store, after.snapshot)
    forward = move.rows.keeping_others() if move else None
    backward = move.rows.inverse().keeping_others() if move else None
    for group in before.groups():
        others, moved = _counterparts(group, after.groups(), forward)
        if moved or _may_lack(others, group):
            yield Step(*about, "delete", group, others, moved)
    seen = Comparison(before, after, {group.partition for group in after.groups()})
    stored = [field for field in fields if field.id in after.schema.by_id]
    for group in after.groups():
        others, moved = _counterparts(group, before.groups(), backward)
        step = Step(*about, "insert", group, others, moved)
        if move and moved:
            yield _with_suspects(step, move.into(group.rows), stored)
        elif (suspects := seen.changed(group.rows, stored) if others else []) or _may_lack(others, group):
            yield step._replace(suspects=suspects)


def _counterparts(
    group: RangeGroup, groups: Sequence[RangeGroup], row_map: RowMap | None
) -> tuple[Sequence[RangeGroup], RowMap | None]:
    own = row_map.within(group.rows) if row_map else None
    if own is None or own.moves_nothing:
        return ranges.overlapping(groups, group.rows), None
    return own.reached(groups), own


def _with_suspects(step: Step, runs: pa.Table, fields: Sequence[Field]) -> Step:
    if runs["changed"].null_count:
        return step._replace(suspects=fields)
    return step._replace(suspects=[f for f in fields if moves.are_changed(runs, [f.id]).any()], runs=runs)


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
    yield from unshared(scan, step)
    yield from updated(scan, step, preimages=preimages)


def unshared_piece(scan: Scan, step: Step) -> Piece:
    """The rows that the commit inserted or deleted."""
    if not step.others:
        return Piece(step.group)
    live, theirs = _paired(scan, step)
    return Piece(step.group, live[theirs == ABSENT])


def unshared(scan: Scan, step: Step) -> Iterator[Changed]:
    piece = unshared_piece(scan, step)
    for batch in replace(scan, descriptors=True).batches([piece] if piece.size else []):
        yield Changed(step.kind, batch, pa.nulls(len(batch), CHANGED_COLUMNS.type))


def updated(scan: Scan, step: Step, *, preimages: bool) -> Iterator[Changed]:
    if not step.suspects:
        return
    live, theirs = _paired(scan, step)
    is_due = theirs != ABSENT
    if step.runs is not None:
        is_due[is_due] = _recorded(step, live[is_due]).any(axis=1)
    new = _gather(scan, [step.group], scan.fields, live[is_due])
    old_fields = scan.fields if preimages else step.suspects if step.runs is None else (ROW_ID,)
    for batch, old in side_by_side(new, _gather(scan, step.others, old_fields, theirs[is_due])):
        if step.runs is None:
            pairs = ((field, old[field.name], batch[field.name]) for field in step.suspects)
            cells = np.stack([_field_differs(scan, *pair) for pair in pairs], axis=1)
        else:
            cells = _recorded(step, batch.column(0).to_numpy())
        rows = np.flatnonzero(cells.any(axis=1))
        if len(rows):
            names = _names_of(cells[rows], step.suspects)
            if preimages:
                yield Changed("preimage", old.take(rows), names)
            yield Changed("update", batch.take(rows), names)


def _gather(
    scan: Scan, groups: Sequence[RangeGroup], fields: Sequence[Field], row_ids: np.ndarray
) -> Iterator[pa.RecordBatch]:
    """Without a source's file, if its keys are all that is needed."""
    readable = [with_key_copy(scan.store, scan.schema, group, fields) for group in groups]
    return gather(scan.store, scan.schema, readable, fields, row_ids)


def _paired(scan: Scan, step: Step) -> tuple[np.ndarray, np.ndarray]:
    """The group's live rows, and the id under which each is live on the other side, or `ABSENT`."""
    live = _live(scan, step.group, step.group.rows)
    theirs = step.moved.apply(live) if step.moved else live
    span = range(theirs.min(), theirs.max() + 1) if len(theirs) else range(0)
    there = np.concatenate([live[:0], *(_live(scan, other, span) for other in step.others)])
    return live, np.where(np.isin(theirs, there), theirs, ABSENT)


def _recorded(step: Step, row_ids: np.ndarray) -> np.ndarray:
    """For some moved rows and each of the suspects, whether the commit says that it changed."""
    assert step.runs is not None
    runs = step.runs["new"].to_numpy().searchsorted(row_ids, "right") - 1
    return np.stack([moves.are_changed(step.runs, [field.id])[runs] for field in step.suspects], axis=1)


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
