"""The mirrors that may still hold what a purge has erased from the table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from spark_de.errors import Error, InvalidInput
from spark_de.interop.publish import record as records
from spark_de.interop.publish.difference import Difference
from spark_de.interop.publish.record import Record
from spark_de.interop.publish.selection import Selection
from spark_de.read.scan import query
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.tasks import Runner

_VACUUM = {
    "delta": "VACUUM it",
    "iceberg": "expire its earlier snapshots, and remove its orphan files",
}


def blockers(state: TableState, runner: Runner, *, will_delete: bool) -> Iterator[str]:
    """In a dry run, the table `will_delete` rows that it still has."""
    by_folder: dict[str, list[Record]] = {}
    for record in sorted(records.every(state.store), key=lambda each: -each.number):
        by_folder.setdefault(record.folder, []).append(record)
    for own in by_folder.values():
        try:
            obstacle = _obstacle(state, own, runner, will_delete)
        except Error as error:
            obstacle = (
                f"it cannot be checked. {error} If it is gone for good, delete {own[0].path} of this table."
            )
        if obstacle:
            yield f"mirror {own[0].target}: {obstacle}"


def _obstacle(state: TableState, own: Sequence[Record], runner: Runner, will_delete: bool) -> str | None:
    """Any of a folder's records may be the one that was committed. One that has all its files will do."""
    latest = own[0]
    state.store.check_may_open(latest.folder)
    folder = Store(latest.folder, state.store.options_for(latest.folder))
    present = {file.path for file in folder.walk() if _is_data(file.path)}
    whole = [record for record in own if present <= record.files.keys()]
    is_current = not will_delete and any(not _is_behind(state, each, runner) for each in whole or [latest])
    if not present or (whole and is_current):
        return None
    vacuum = _VACUUM[latest.format]
    if is_current:
        count = len(present - latest.files.keys())
        return f"{count} of its files are not of its last publication. If it was compacted, publish it. Then {vacuum}."
    names = {field.id: field.name for field in (*state.schema.fields, *state.schema.system_fields)}
    columns = [names[column.id] for column in latest.columns if column.id in names]
    return (
        f"it may have erased rows or values. Publish again, as before with columns={columns}, "
        f"where={latest.where!r}{_renames(state, latest)}. Then {vacuum}."
    )


def _renames(state: TableState, record: Record) -> str:
    try:
        query.bind_filter(state.schema, record.where, record.time_zone)
    except InvalidInput:
        return ", but with the names that the filter's columns have now"
    return ""


def _is_data(path: str) -> bool:
    """A change feed is, and neither a log nor Hadoop's checksums are."""
    return path.endswith(".parquet") and not path.startswith("_delta_log/")


def _is_behind(state: TableState, record: Record, runner: Runner) -> bool:
    known = {field.id: field for field in (*state.schema.fields, *state.schema.system_fields)}
    if not record.columns or any(column.id not in known for column in record.columns):
        return bool(record.columns)
    fields = [known[column.id] for column in record.columns]
    try:
        selection = Selection.of(state, fields, record.where, record.time_zone, record.format)
    except InvalidInput:  # a column of the filter has been renamed or dropped
        return True
    if [each.shape for each in selection.columns] != [each.shape for each in record.columns]:
        return True
    return Difference(state, selection, record, record.units, runner).has_lost_rows()
