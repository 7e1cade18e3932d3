"""Erase what backfills have noted about rows: their error reports and their fingerprints."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.derive import failures, staleness
from spark_de.derive.definitions import Declared, declared
from spark_de.format.schema import Schema
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write import sidecar

_ERASED = "(erased by purge)"


def _reports(state: TableState) -> Iterator[tuple[str, Field | None, pa.Table | None]]:
    """Every file among the error reports, with its column and its rows where it has them."""
    folder = sidecar.folder(state.log, "errors")
    by_name = {f"{field.id}.arrows": field for field in state.schema.fields}
    for name in state.store.list(folder):
        yield f"{folder}/{name}", by_name.get(name), sidecar.read_table(state.store, f"{folder}/{name}")


def clean_reports(state: TableState) -> None:
    """Keep the live rows that still count as failed. A message goes if it may quote a replaced value."""
    for path, field, stored in _reports(state):
        kept = None
        if field and stored:
            kept = stored.filter(pc.is_in(stored[ROW_ID.name], failures.report(state, field)[ROW_ID.name]))
        if not field or not kept:
            state.store.delete(path)
            continue
        row_ids = kept[ROW_ID.name].to_numpy()
        may_quote = np.zeros(len(kept), bool)
        for group in ranges.overlapping(state.groups(), range(row_ids[0], row_ids[-1] + 1)):
            may_quote[ranges.inside(row_ids, group.rows)] = _may_have_other_inputs(group, state.schema, field)
        messages = pc.if_else(may_quote, _ERASED, kept["message"])
        cleaned = kept.set_column(kept.column_names.index("message"), "message", messages)
        if cleaned != stored:
            sidecar.write_table(state.store, path, cleaned)


def _may_have_other_inputs(group: RangeGroup, schema: Schema, failed: Field) -> bool:
    """Whether any other column was written, or dropped, since the group's rows were."""
    members = sum(len(part.fields) for field in schema.fields for part in field.type.walk())
    if len(schema.fields) + members <= schema.highest_field_id:
        return True
    others = (field for field in schema.fields if field.id != failed.id)
    return any(each.version(f.id) > group.anchor.min_sequence for f in others for each in group.providers(f))


def renumber_reports(state: TableState, row_id_map: pa.Table) -> None:
    for path, _, stored in _reports(state):
        if stored and row_id_map:
            old = stored[ROW_ID.name]
            new = row_id_map["new_row_id"].take(pc.index_in(old, row_id_map["old_row_id"]))
            moved = stored.set_column(0, ROW_ID.name, pc.coalesce(new, old))
            sidecar.write_table(state.store, path, moved.sort_by(ROW_ID.name))


def clean_fingerprints(state: TableState, runner: Runner) -> None:
    """Leave each group one sheet, taken from its present files. Rows that were up to date stay so."""
    before = [file.path for file in state.store.walk(sidecar.folder(state.log, "fingerprints"))]
    columns = (column for column in declared(state.schema) if not column.dropped)
    needed = {path for column in columns for path in _own_sheets(state, column, runner)} if before else set()
    state.store.delete_files(path for path in before if path not in needed)


def _own_sheets(state: TableState, column: Declared, runner: Runner) -> list[str]:
    prints = staleness.fingerprints_of(state, column)
    stale = {each.rows: each.row_ids for each in staleness.find(state, column, runner, seal=True)}
    sheets = prints.sheets()
    for group in state.groups():
        some = stale.get(group.rows)
        if some is not None and not prints.own_sheet(group, sheets):
            row_ids, hashes, _ = prints.take(group)
            prints.write(group.rows, prints.seals(group)[1], hashes[~np.isin(row_ids, some)], False)
    sheets = prints.sheets()
    return [sheet.path for group in state.groups() if (sheet := prints.own_sheet(group, sheets))]
