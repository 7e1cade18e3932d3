"""Bind the columns and the filter of a read, and collect its rows in this process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_de import expr
from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.ddl import parse_names
from spark_de.format.features import check_columns
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import as_array
from spark_de.format.types import ROW_ID, Field
from spark_de.layout.splits import Piece, fit_one_task, split
from spark_de.read.blobs import with_bytes
from spark_de.read.deletes import hidden_rows, live_count
from spark_de.read.prefetch import read_ahead
from spark_de.read.scan import planner
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.tasks import Runner, parallelism
from spark_de.values.large import take_rows

Columns = Sequence[str] | str | None


def select(schema: Schema, columns: Columns) -> tuple[Field, ...]:
    """The fields for a list of names, or for one comma-separated text; all of them for None."""
    if isinstance(columns, str):
        columns = [columns] if columns in schema.by_name else parse_names(columns)
    fields = schema.fields if columns is None else tuple(schema.column(name, system=True) for name in columns)
    if not fields:
        raise InvalidInput("The list of columns is empty. Name at least one, or pass None for all.")
    if len({field.id for field in fields}) < len(fields):
        raise InvalidInput(f"A column is named twice in {', '.join(field.name for field in fields)}.")
    check_columns(schema, fields, "read")
    return fields


def expression_schema(schema: Schema) -> pa.Schema:
    """The columns that an expression can name."""
    fields = schema.fields + schema.system_fields
    return pa.schema(
        expr.char_field(field.name, field.type.size) if field.type.kind == "CHAR" else plain
        for field, plain in zip(fields, arrow_schema(fields), strict=True)
    )


def bind_filter(schema: Schema, where: str | None, time_zone: str) -> Expression | None:
    if where is not None and not isinstance(where, str):
        raise InvalidInput(
            f"`where` is Spark SQL text here, not {type(where).__name__}. For Columns use to_df()."
        )
    return None if where is None else expr.parse_filter(where, expression_schema(schema), time_zone)


def wants_descriptors(schema: Schema, blobs: str | None) -> bool:
    if blobs not in (None, "bytes", "descriptor"):
        raise InvalidInput(f"`blobs` is {blobs!r}, but it must be 'bytes' or 'descriptor'.")
    return options.BLOB_AS_DESCRIPTOR(schema.options) if blobs is None else blobs == "descriptor"


def read_table(scan: Scan, pieces: Sequence[Piece], runner: Runner) -> pa.Table:
    """`runner` works in this process."""
    shares = [[piece] for piece in pieces]
    if scan.store.is_local:
        shares = split(pieces, scan.needed, scan.schema, runner.slots, cut=True)
        # Arrow's own threads take a column each, and only slow down busy cores.
        has_many_columns = sum(field.id != ROW_ID.id for field in scan.needed) > 1
        scan = replace(scan, threads=has_many_columns and len(shares) < runner.slots)
    parts: list[list[pa.RecordBatch]] = runner.run([partial(list, scan.batches(share)) for share in shares])
    return pa.Table.from_batches([batch for part in parts for batch in part], scan.arrow_schema)


def first_pieces(scan: Scan, pieces: Sequence[Piece], count: int) -> list[Piece]:
    """Those with the first `count` live rows of whole groups. The last ends where these rows do."""
    found = []
    for piece in pieces:
        if count <= 0:
            break
        live = live_count(scan.store, scan.schema, piece.group)
        if live > count:
            hidden = hidden_rows(scan.store, scan.schema, piece.group.deletion, piece.rows)
            rows = np.setdiff1d(np.asarray(piece.rows[: count + len(hidden)]), hidden)
            found.append(replace(piece, part=range(rows[0], rows[count - 1] + 1)))
        elif live:
            found.append(piece)
        count -= live
    return found


def first_rows(scan: Scan, pieces: Sequence[Piece], count: int) -> pa.Table:
    """Reads one group at a time, no further than it must, and the BLOBs of these rows alone."""
    blobs = [] if scan.descriptors else [field.name for field in scan.fields if field.type.has_blobs]
    lazy = replace(scan, descriptors=True)
    found: list[pa.RecordBatch] = []
    if scan.where is None:
        pieces = first_pieces(scan, pieces, count)
    for piece in pieces if count else ():
        for batch in lazy.batches([piece]):
            found += with_bytes(scan.store, scan.schema, batch[:count], blobs)
            count -= min(len(batch), count)
            if not count:
                return pa.Table.from_batches(found, scan.arrow_schema)
    return pa.Table.from_batches(found, scan.arrow_schema)


def live_rows(state: TableState) -> int:
    return sum(live_count(state.store, state.schema, group) for group in state.groups())


def count(state: TableState, where: Expression | None, runner: Runner) -> int:
    if where is None:
        return live_rows(state)
    scan = Scan(state.store, state.schema, (), where)
    return count_by_group(scan, planner.plan_scan(state, where, for_reading=True), runner).total()


def count_by_group(scan: Scan, pieces: Sequence[Piece], runner: Runner) -> Counter[range]:
    """The rows that the scan gives, for each group that has any."""
    if fit_one_task((piece.group for piece in pieces), scan.needed, scan.schema):
        runner = runner.local
    shares = split(pieces, scan.needed, scan.schema, parallelism(runner), cut=True)
    counts: Counter[range] = Counter()
    for found in runner.run([partial(_count_rows, scan, share) for share in shares]):
        counts.update(found)
    return counts


def _count_rows(scan: Scan, pieces: Sequence[Piece]) -> Counter[range]:
    counts: Counter[range] = Counter()
    streams = read_ahead(scan.store, pieces, lambda piece: scan.batches([piece]), scan.is_small)
    for piece, batches in zip(pieces, streams, strict=True):
        counts[piece.group.rows] += sum(map(len, batches))
    return +counts


def as_row_ids(values: object) -> np.ndarray:
    """Row ids from a list, a range, or an Arrow, NumPy or pandas array."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = as_array(values).to_numpy(zero_copy_only=False)
    array = np.asarray(values)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
        raise InvalidInput("Row ids must be a flat list of whole numbers, none of them NULL.")
    return array.astype(np.int64)


def take(
    state: TableState,
    row_ids: object,
    fields: tuple[Field, ...],
    runner: Runner,
    *,
    descriptors: bool = False,
) -> pa.Table:
    """Rows in the order asked for, repeats included."""
    if not options.DATA_EVOLUTION(state.schema.options):
        raise Unsupported(
            "Reading rows by id needs a table with `data-evolution.enabled`. Use a filter instead."
        )
    asked = as_row_ids(row_ids)
    distinct, order = np.unique(asked, return_inverse=True)
    pieces = planner.live_pieces(state, state.groups(), distinct)
    scan = Scan(state.store, state.schema, fields, descriptors=True, threads=len(pieces) == 1)
    table = read_table(scan, pieces, runner)
    table = table if np.array_equal(asked, distinct) else take_rows(table, order)
    blobs = [field.name for field in fields if field.type.has_blobs]
    if descriptors or not blobs:
        return table

    def fetch(rows: pa.RecordBatch) -> list[pa.RecordBatch]:
        return list(with_bytes(state.store, state.schema, rows, blobs))

    # BLOBs come last, so that putting the rows in order does not copy them.
    shares = table.to_batches(max(len(table) // (2 * runner.slots), 1))
    parts = runner.run([partial(fetch, share) for share in shares])
    return pa.Table.from_batches([batch for part in parts for batch in part], arrow_schema(fields))
