"""The error report of a column: the rows on which its function raised, and a hash of the value each kept."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from spark_de import expr
from spark_de.backfill.calls.credentials import in_environment, masked
from spark_de.backfill.calls.function import Failure
from spark_de.backfill.checkpoint.folder import Finished
from spark_de.backfill.checkpoint.saved import computed_rows
from spark_de.commit import trail
from spark_de.format.types import ROW_ID, Field, quote
from spark_de.layout import ranges
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.values.hashing import hash_rows
from spark_de.write import sidecar

#: A message may quote any row of its batch, so a purge leaves this in its place.
ERASED = "(erased by purge)"

_STORED = pa.schema([(ROW_ID.name, pa.int64()), ("message", pa.string()), ("kept", pa.uint64())])
#: A report without this key was written by release 0.1, which masked nothing.
_MASKED = b"masked"
#: The snapshot whose row ids the report has.
_AS_OF = b"snapshot"


def _path(state: TableState, field: Field) -> str:
    return sidecar.folder(state.log, f"errors/{field.id}.arrows")


def is_missing(state: TableState, fields: Sequence[Field]) -> expr.Expression:
    text = " OR ".join(f"{quote(field.name)} IS NULL" for field in fields)
    return expr.parse_filter(text, query.expression_schema(state.schema), "UTC")


def _hashes_of_null(count: int) -> np.ndarray:
    return hash_rows([pa.nulls(count)], count)


def stored(state: TableState, field: Field) -> pa.Table:
    """Under the row ids of `state`, in their order. A report without `kept` is of rows that got NULL."""
    table = sidecar.read_table(state.store, _path(state, field))
    if not table:
        return _STORED.empty_table()
    notes = table.schema.metadata or {}
    if _MASKED not in notes:
        table = table.set_column(1, "message", _masked(table["message"].combine_chunks()))
    if "kept" not in table.column_names:
        table = table.append_column("kept", [_hashes_of_null(len(table))])
    moved = trail.between(state.log, int(notes.get(_AS_OF, 0)), state.snapshot)
    table = table.set_column(0, ROW_ID.name, [moved.forward(table.column(0).to_numpy())])
    return table.replace_schema_metadata().sort_by(ROW_ID.name)


def store(state: TableState, field: Field, rows: pa.Table) -> None:
    """`rows` have the row ids of `state`."""
    if rows:
        notes = {_MASKED: "true", _AS_OF: str(state.snapshot_id)}
        table = rows.sort_by(ROW_ID.name).replace_schema_metadata(notes)
        sidecar.write_table(state.store, _path(state, field), table)
    else:
        state.store.delete(_path(state, field))


def reported_fields(state: TableState) -> list[Field]:
    names = set(state.store.list(sidecar.folder(state.log, "errors")))
    return [field for field in state.schema.fields if f"{field.id}.arrows" in names]


def _masked(messages: pa.Array) -> pa.Array:
    secrets = in_environment()
    encoded = messages.dictionary_encode()
    return pa.array([masked(text, secrets) for text in encoded.dictionary.to_pylist()]).take(encoded.indices)


def _present_hashes(state: TableState, field: Field, row_ids: np.ndarray) -> np.ndarray:
    """The hashes of the values in some ascending rows; 0 where a row is gone."""
    hashes = np.zeros(len(row_ids), np.uint64)
    scan = Scan(state.store, state.schema, (ROW_ID, field))
    for batch in scan.batches(planner.locate(state, state.groups(), row_ids)) if len(row_ids) else ():
        hashes[row_ids.searchsorted(batch.column(0).to_numpy())] = hash_rows(batch.columns[1:], len(batch))
    return hashes


def report(state: TableState, field: Field) -> pa.Table:
    """Without the rows that have since been deleted or given another value."""
    return still_failed(state, field).drop_columns("kept")


def still_failed(state: TableState, field: Field) -> pa.Table:
    rows = stored(state, field)
    present = _present_hashes(state, field, rows.column(0).to_numpy())
    return rows.filter(pa.array(present == rows["kept"].to_numpy(), pa.bool_()))


def failed_rows(state: TableState, fields: Sequence[Field]) -> np.ndarray:
    return np.unique(np.concatenate([report(state, field).column(0).to_numpy() for field in fields]))


def update(state: TableState, fields: Sequence[Field], results: Sequence[Finished], on_error: str) -> None:
    """Add the new failures, and forget the rows that were tried again. `state` is the one that was read."""
    failures = [failure for each in results for failure in each.failures]
    add(state, fields, failures, results, are_null=on_error == "null")


def add(
    state: TableState,
    fields: Sequence[Field],
    failures: Sequence[Failure],
    results: Sequence[Finished] = (),
    *,
    are_null: bool = False,
) -> None:
    ordered = sorted(failures)
    row_ids = np.array([each.row_id for each in ordered], np.int64)
    messages = [each.message for each in ordered]
    for field in fields:
        old = stored(state, field)
        kept = _hashes_of_null(len(row_ids)) if are_null else _present_hashes(state, field, row_ids)
        table = pa.table([row_ids, messages, kept], schema=_STORED)
        if old:
            reported = old.column(0).to_numpy()
            was_tried = ranges.among(reported, row_ids) | _were_computed(reported, results)
            table = pa.concat_tables([table, old.filter(~was_tried)])
        if table or old:
            store(state, field, table)


def _were_computed(row_ids: np.ndarray, results: Sequence[Finished]) -> np.ndarray:
    """For ascending ids. Group by group, since the ids of all computed rows may not fit on the driver."""
    was_computed = np.zeros(len(row_ids), bool)
    for finished in results:
        own = ranges.inside(row_ids, finished.edit.rows)
        if len(row_ids[own]):
            was_computed[own] |= ranges.among(row_ids[own], computed_rows(finished))
    return was_computed
