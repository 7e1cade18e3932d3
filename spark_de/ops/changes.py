"""The change feed: the rows that each snapshot inserted, deleted or really changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.catalog.log import Log
from spark_de.commit.comparison import Comparison
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.nested import as_array, split_list
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.blobs import with_bytes
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan import Scan
from spark_de.read.state import TableState, Version, find_version, load_state
from spark_de.scan import planner, query
from spark_de.tasks import Runner

_ABOUT = pa.schema(
    [("_change_type", pa.string()), ("_changed_columns", pa.list_(pa.string())), ("_snapshot_id", pa.int64())]
)


def changes(
    log: Log, start: int | str, stop: Version, columns: query.Columns, blobs: str | None, runner: Runner
) -> pa.RecordBatchReader:
    """The changes after the version `start`, up to and including `stop`, under the schema of `stop`."""
    last = load_state(log, stop)
    if not options.DATA_EVOLUTION(last.schema.options):
        raise Unsupported("The change feed needs a table with `data-evolution.enabled`, whose rows have ids.")
    first = None if start == 0 else find_version(log, start)
    if first and first.id > last.snapshot_id:
        raise InvalidInput(f"from_version ({first.id}) is after to_version ({last.snapshot_id}). Swap them.")
    chosen = query.select(last.schema, columns)
    fields = (ROW_ID, *(field for field in chosen if field.id != ROW_ID.id))
    descriptors = query.wants_descriptors(last.schema, blobs)
    layout = pa.schema([*arrow_schema(fields, descriptors=descriptors), *_ABOUT])
    snapshots = [find_version(log, each) for each in range(first.id + 1 if first else 1, last.snapshot_id)]
    snapshots += [last.snapshot] if last.snapshot and last.snapshot != first else []

    def batches() -> Iterator[pa.RecordBatch]:
        before = TableState(log, first, last.schema)
        loaded = [] if descriptors else [field.name for field in fields if field.type.has_blobs]
        for snapshot in snapshots:
            after = TableState(log, snapshot, last.schema)
            for batch, kind, names in (
                () if renumbers(before, after) else _step(before, after, fields, runner)
            ):
                about = [pa.repeat(kind, len(batch)), names, pa.repeat(pa.scalar(snapshot.id), len(batch))]
                whole = pa.record_batch([*batch.columns, *about], names=layout.names)
                yield from with_bytes(log.store, last.schema, whole, loaded)
            before = after

    return pa.RecordBatchReader.from_batches(layout, batches())


def renumbers(before: TableState, after: TableState) -> bool:
    """Whether a commit only gave old rows new ids, by materializing deletes or reassigning ids."""
    assert after.snapshot is not None
    if after.next_row_id == before.next_row_id:
        return False
    manifests = after.log.delta_manifests(after.snapshot)
    # Java's materialized files look like appended ones; only the commit's kind tells them apart.
    return not manifests or after.snapshot.commit_kind == "COMPACT"


def _live(state: TableState, group: RangeGroup) -> np.ndarray:
    hidden = hidden_rows(state.store, state.schema, group.deletion, group.rows)
    return np.setdiff1d(np.arange(group.rows.start, group.rows.stop), hidden, assume_unique=True)


def _step(
    before: TableState, after: TableState, fields: tuple[Field, ...], runner: Runner
) -> Iterator[tuple[pa.RecordBatch, str, pa.Array]]:
    scan = Scan(after.store, after.schema, fields, descriptors=True)
    seen = Comparison(before, after, {group.partition for group in after.groups()})
    for kind, state, other in (("delete", before, after), ("insert", after, before)):
        for group in state.groups():
            if list(ranges.overlapping(other.groups(), group.rows)) == [group]:
                continue
            live = _live(state, group)
            both = planner.live_among(other, other.groups(), live)
            for batch in scan.batches([Piece(group, np.setdiff1d(live, both, assume_unique=True))]):
                yield batch, kind, pa.nulls(len(batch), _ABOUT.types[1])
            suspects = (
                seen.changed(group.rows, (f for f in fields if f.id in after.schema.by_id))
                if len(both)
                else []
            )
            if kind == "insert" and suspects:
                yield from _updates(before, scan, Piece(group, both), suspects, runner)


def _updates(
    before: TableState, scan: Scan, piece: Piece, suspects: Sequence[Field], runner: Runner
) -> Iterator[tuple[pa.RecordBatch, str, pa.Array]]:
    names = pa.array([field.name for field in suspects])
    for batch in scan.batches([piece]):
        old = query.take(before, batch.column(0), tuple(suspects), runner, descriptors=True)
        pairs = ((field, as_array(old[field.name]), batch[field.name]) for field in suspects)
        cells = np.stack([_field_differs(scan, *pair) for pair in pairs], axis=1)
        rows = np.flatnonzero(cells.any(axis=1))
        if len(rows):
            offsets = np.concatenate(([0], np.cumsum(cells[rows].sum(axis=1))))
            changed = pa.ListArray.from_arrays(
                pa.array(offsets, pa.int32()), names.take(np.nonzero(cells[rows])[1])
            )
            yield batch.take(rows), "update", changed


def _field_differs(scan: Scan, field: Field, old: pa.Array, new: pa.Array) -> np.ndarray:
    result = differs(old, new)
    if field.id in scan.schema.blob_ids:  # a BLOB in another place may still be the same bytes
        for row in np.flatnonzero(result):
            result[row] = _payload(scan, field, old.slice(row, 1)) != _payload(scan, field, new.slice(row, 1))
    return result


def _payload(scan: Scan, field: Field, descriptor: pa.Array) -> pa.Array:
    return next(
        with_bytes(scan.store, scan.schema, pa.record_batch({field.name: descriptor}), [field.name])
    ).column(0)


def differs(a: pa.Array, b: pa.Array) -> np.ndarray:
    """Row by row, for any type. NULL equals NULL, and NaN equals NaN."""
    valid = [each.is_valid().to_numpy(zero_copy_only=False) for each in (a, b)]
    if pa.types.is_struct(a.type):
        inner = np.logical_or.reduce([differs(x, y) for x, y in zip(a.flatten(), b.flatten(), strict=True)])
    elif pa.types.is_nested(a.type):
        inner = split_list(a)[0] != split_list(b)[0]
        rows = np.flatnonzero(~inner)
        (lengths, left) = split_list(a.take(rows))
        (_, right) = split_list(b.take(rows))
        inner[np.repeat(rows, lengths)[differs(left, right)]] = True
    else:
        unequal = pc.not_equal(a, b)
        if pa.types.is_floating(a.type):
            unequal = pc.and_not(unequal, pc.and_(pc.is_nan(a), pc.is_nan(b)))
        inner = unequal.fill_null(False).to_numpy(zero_copy_only=False)
    return np.asarray((valid[0] != valid[1]) | (valid[0] & inner))
