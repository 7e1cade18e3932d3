"""A table's metadata as Arrow tables, with the columns of Paimon's system tables."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

import pyarrow as pa

from spark_de.catalog.lineage import follows
from spark_de.catalog.log import Log
from spark_de.errors import unknown_name
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.ddl import parse_columns
from spark_de.format.metadata.manifest import DataFile, Partition, Stats
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.metadata.statistics import read_stats
from spark_de.format.paths import data_path, value_text
from spark_de.format.types import Field, field_to_json
from spark_de.read.deletes import live_count
from spark_de.read.scan import query
from spark_de.read.state import TableState, state_at

Rows = Iterable[Sequence[Any]]

#: The table's own columns plus `_ROW_ID` and `_SEQUENCE_NUMBER`: a scan, not metadata.
ROW_TRACKING = "row_tracking"
_TABLES: dict[str, tuple[str, Callable[[TableState], Rows]]] = {}


def _table(name: str, columns: str) -> Callable[[Callable[[TableState], Rows]], Callable[[TableState], Rows]]:
    def register(rows: Callable[[TableState], Rows]) -> Callable[[TableState], Rows]:
        _TABLES[name] = columns, rows
        return rows

    return register


def split_name(location: str) -> tuple[str, str | None]:
    """`/data/t$files` is the table `/data/t` and the system table `files`."""
    path, _, name = location.rpartition("$")
    return (path, name.lower()) if path and name.lower() in (*_TABLES, ROW_TRACKING) else (location, None)


def system_fields(name: str) -> list[Field]:
    if name not in _TABLES:
        raise unknown_name("system table", name, _TABLES)
    return parse_columns(_TABLES[name][0])


def system_table(state: TableState, name: str) -> pa.Table:
    return _arrow(system_fields(name), _TABLES[name][1](state))


def _arrow(fields: Sequence[Field], rows: Rows) -> pa.Table:
    schema = arrow_schema(fields)
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def _local(millis: int) -> datetime:
    return datetime.fromtimestamp(millis / 1000)


def _wall(moment: datetime | None) -> datetime | None:
    return moment and moment.replace(tzinfo=None)


def _text(value: Any, field: Field) -> str:
    return "null" if value is None else value_text(value, field.type)


def partition_text(schema: Schema, values: Sequence[Any]) -> str:
    return "{" + ", ".join(map(_text, values, schema.partition_fields)) + "}"


def _snapshots(log: Log) -> Iterator[Snapshot]:
    return filter(None, map(log.find_snapshot, log.snapshot_ids()))


def _stats_texts(state: TableState, file: DataFile) -> list[str]:
    held = list(state.resolve(file).contents.fields.values())
    by_name = {field.name: field for field in held}
    names = file.traits.stats_cols
    covered = held if names is None else [by_name.get(name) for name in names]
    known = {f.id: (f, read_stats(file.stats, i, f.type, file.row_count)) for i, f in enumerate(covered) if f}
    texts: list[list[str]] = [[], [], []]
    for field in sorted(state.schema.fields, key=lambda each: each.name):
        written, stats = known.get(field.id, (field, None))
        nulls = "null" if stats is None or stats.null_count is None else str(stats.null_count)
        for text, value in zip(
            texts,
            (nulls, _text(stats and stats.min, written), _text(stats and stats.max, written)),
            strict=True,
        ):
            text.append(f"{field.name}={value}")
    return ["{" + ", ".join(text) + "}" for text in texts]


@_table(
    "files",
    "partition string, bucket int, file_path string, file_format string, schema_id long, level int, "
    "record_count long, file_size_in_bytes long, min_key string, max_key string, null_value_counts string, "
    "min_value_stats string, max_value_stats string, min_sequence_number long, max_sequence_number long, "
    "creation_time timestamp_ntz(3), deleteRowCount long, file_source string, first_row_id long, "
    "write_cols array<string>",
)
def _files(state: TableState) -> Rows:
    for file in sorted(state.files(), key=lambda each: (each.rows.start, each.max_sequence)):
        traits = file.traits
        yield (
            *(partition_text(state.schema, file.partition.values), traits.bucket),
            *(state.store.url(data_path(state.schema, file)), file.format, file.schema_id, traits.level),
            *(file.row_count, file.size, None, None, *_stats_texts(state, file)),
            *(file.min_sequence, file.max_sequence, _wall(file.created), traits.delete_row_count),
            *({0: "APPEND", 1: "COMPACT", None: None}.get(traits.source), file.first_row_id, file.write_cols),
        )


@_table(
    "snapshots",
    "snapshot_id long, schema_id long, commit_user string, commit_identifier long, commit_kind string, "
    "commit_time timestamp_ntz(3), base_manifest_list string, delta_manifest_list string, "
    "changelog_manifest_list string, total_record_count long, delta_record_count long, "
    "changelog_record_count long, watermark long, next_row_id long, operation string, writer_version string",
)
def _snapshot_rows(state: TableState) -> Rows:
    for each in _snapshots(state.log):
        yield (
            *(each.id, each.schema_id, each.commit_user, each.commit_identifier, each.commit_kind),
            *(_local(each.time_millis), each.base_manifest_list, each.delta_manifest_list),
            *(each.changelog_manifest_list, each.total_record_count, each.delta_record_count),
            *(each.changelog_record_count, each.other.get("watermark"), each.next_row_id),
            *(each.operation, each.writer_version),
        )


@_table(
    "schemas",
    "schema_id long, fields string, partition_keys string, primary_keys string, options string, "
    "comment string, update_time timestamp_ntz(3)",
)
def _schemas(state: TableState) -> Rows:
    for each in map(state.schema_of, state.log.schema_ids()):
        parts = (
            list(map(field_to_json, each.fields)),
            each.partition_keys,
            each.primary_keys,
            dict(each.options),
        )
        texts = (json.dumps(part, separators=(",", ":"), ensure_ascii=False) for part in parts)
        yield each.id, *texts, each.comment, _local(each.time_millis)


@_table(
    "partitions",
    "partition string, record_count long, file_size_in_bytes long, file_count long, "
    "last_update_time timestamp_ntz(3), created_at timestamp_ntz(3), created_by string, updated_by string, "
    "options string, total_buckets int, done boolean, deleted_record_count long",
)
def _partitions(state: TableState) -> Rows:
    files: dict[Partition, list[DataFile]] = {}
    hidden: dict[Partition, int] = {}
    for group in state.groups():
        files.setdefault(group.partition, []).extend(group.files)
        gone = len(group.rows) - live_count(state.store, state.schema, group)
        hidden[group.partition] = hidden.get(group.partition, 0) + gone
    for partition, own in files.items():
        pairs = zip(state.schema.partition_fields, partition.values, strict=True)
        newest = max(filter(None, (_wall(file.created) for file in own)), default=None)
        yield (
            "/".join(f"{field.name}={_text(value, field)}" for field, value in pairs),
            *(sum(file.row_count for file in own), sum(file.size for file in own), len(own), newest),
            *(None, None, None, None, own[0].traits.total_buckets, False, hidden[partition]),
        )


@_table(
    "tags",
    "tag_name string, snapshot_id long, schema_id long, commit_time timestamp_ntz(3), record_count long, "
    "create_time timestamp_ntz(3), time_retained string",
)
def _tags(state: TableState) -> Rows:
    for name in state.log.tag_names():
        if tag := state.log.find_tag(name):
            made = tag.other.get("tagCreateTime")
            kept = tag.other.get("tagTimeRetained")
            about = (made and _to_the_millisecond(*made), kept and f"PT{kept:.0f}S")
            yield name, tag.id, tag.schema_id, _local(tag.time_millis), tag.total_record_count, *about


def _to_the_millisecond(
    year: int, month: int, day: int, hour: int, minute: int, second: int = 0, nanosecond: int = 0
) -> datetime:
    """From Java's parts of a time, which leave out zeros at the end."""
    return datetime(year, month, day, hour, minute, second, nanosecond // 10**6 * 1000)


@_table("branches", "branch_name string, create_time timestamp_ntz(3)")
def _branches(state: TableState) -> Rows:
    for name in state.log.branch_names():
        made = state.log.on_branch(name).created_at()
        yield name, _local(int(made * 1000))


@_table("options", "key string, value string")
def _options(state: TableState) -> Rows:
    return state.schema.options.items()


@_table(
    "manifests",
    "file_name string, file_size long, num_added_files long, num_deleted_files long, schema_id long, "
    "min_partition_stats string, max_partition_stats string, min_row_id long, max_row_id long",
)
def _manifests(state: TableState) -> Rows:
    def bounds(stats: Stats) -> list[str]:
        keys = [read_stats(stats, i, field.type, 0) for i, field in enumerate(state.schema.partition_fields)]
        return [
            partition_text(state.schema, [key and getattr(key, end) for key in keys])
            for end in ("min", "max")
        ]

    for each in state.manifests:
        rows = (each.rows[0], each.rows[-1]) if each.rows else (None, None)
        yield (
            each.name,
            each.size,
            each.added,
            each.deleted,
            each.schema_id,
            *bounds(each.partition_stats),
            *rows,
        )


@_table(
    "table_indexes",
    "partition string, bucket int, index_type string, file_name string, file_size long, row_count long, "
    "dv_ranges array<struct<f0: string, f1: int, f2: int, _CARDINALITY: long>>, row_range_start long, "
    "row_range_end long, index_field_id int, index_field_name string",
)
def _table_indexes(state: TableState) -> Rows:
    for file in state.index_files:
        covers = file.covers
        field = file.covers and state.schema.by_id.get(file.covers.field_id)
        about = (covers.rows[0], covers.rows[-1], covers.field_id) if covers else (None, None, None)
        where = (partition_text(state.schema, file.partition.values), file.bucket)
        yield (
            *where,
            file.kind,
            file.name,
            file.size,
            file.row_count,
            file.slots,
            *about,
            field and field.name,
        )


_HISTORY = """snapshot_id long, commit_time timestamp(3), operation string, columns array<string>, live_rows long,
    rows_inserted long, rows_updated long, rows_deleted long, writer string, engine string, function string,
    function_version string, source_version long"""


def history(log: Log, limit: int | None = None) -> pa.Table:
    """One row for each kept snapshot, or for the last `limit`, newest first."""
    log.latest_schema()
    rows = []
    previous: Snapshot | None = None
    live = 0
    for snapshot in filter(None, map(log.find_snapshot, log.snapshot_ids()[::-1][:limit][::-1])):
        gained = _rows_gained(previous, snapshot)
        live = query.live_rows(state_at(log, snapshot)) if gained is None else live + gained
        note = snapshot.note
        inserted, updated, deleted = note.get("rows", (None, None, None))
        function, version = note.get("function", (None, None))
        rows.append(
            {
                "snapshot_id": snapshot.id,
                "commit_time": datetime.fromtimestamp(snapshot.time_millis / 1000, timezone.utc),
                "operation": note.get("operation") or snapshot.operation or snapshot.commit_kind,
                "columns": note["columns"]
                if "columns" in note
                else _written_columns(state_at(log, snapshot)),
                "live_rows": live,
                "rows_inserted": inserted,
                "rows_updated": updated,
                "rows_deleted": deleted,
                "writer": note.get("writer") or snapshot.commit_user,
                "engine": snapshot.writer_version,
                "function": function,
                "function_version": None if version is None else str(version),
                "source_version": note.get("source_version"),
            }
        )
        previous = snapshot
    return pa.Table.from_pylist(rows[::-1], arrow_schema(parse_columns(_HISTORY)))


def _rows_gained(previous: Snapshot | None, snapshot: Snapshot) -> int | None:
    """From the two snapshots alone, where they tell. Planning the table for each would take quadratic time."""
    if previous is None or not follows(snapshot, previous):
        return None
    if "rows" in snapshot.note:
        inserted, _, deleted = snapshot.note["rows"]
        return None if snapshot.note.get("operation") == "RESTORE" else int(inserted - deleted)
    if snapshot.commit_kind != "APPEND" or snapshot.index_manifest != previous.index_manifest:
        return None
    if not snapshot.next_row_id:  # without row ids, every file holds new rows
        return snapshot.delta_record_count
    return None if previous.next_row_id is None else snapshot.next_row_id - previous.next_row_id


def _written_columns(state: TableState) -> list[str]:
    """The columns that another writer's commit gave to rows that existed."""
    assert state.snapshot is not None
    previous = state.log.find_snapshot(state.snapshot_id - 1)
    manifests = state.log.delta_manifests(state.snapshot)
    added = (
        file
        for each in manifests
        for new, file in state.log.entries(each, state.schema)
        if new and not file.traits.source
    )
    updates = (file for file in added if previous and file.rows.start < (previous.next_row_id or 0))
    return list(
        dict.fromkeys(f.name for file in updates for f in state.resolve(file).contents.fields.values())
    )
