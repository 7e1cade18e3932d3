"""DESCRIBE and SHOW for one table, with the columns that Spark or Delta gives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.expr.sqltext.literals import literal
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.ddl import to_ddl
from spark_de.format.metadata.schema import Schema
from spark_de.format.paths import value_text
from spark_de.format.types import Field, quote
from spark_de.ops import system_tables
from spark_de.read.scan import query
from spark_de.read.scan.partitions import PartitionFilter
from spark_de.read.state import TableState
from spark_de.sessions.sql.names import FORMAT
from spark_de.sessions.sql.statements import dml
from spark_de.sessions.sql.statements.definition import property_key
from spark_de.sessions.sql.statements.target import Target
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark import versions
from spark_de.spark.types import to_spark_schema


def _texts(names: str, rows: Iterable[Sequence[str | None]]) -> pa.Table:
    layout = pa.schema((name, pa.string()) for name in names.split())
    return pa.Table.from_pylist([dict(zip(layout.names, row, strict=True)) for row in rows], layout)


def _state(target: Target) -> TableState:
    return target.context.state(target.tables.pinned(target.table))


def _fields(target: Target, schema: Schema) -> Sequence[Field]:
    if target.place.system == system_tables.ROW_TRACKING:
        return schema.fields + schema.system_fields
    return system_tables.system_fields(target.place.system) if target.place.system else schema.fields


def _column_rows(fields: Sequence[Field]) -> list[tuple[str, str, str | None]]:
    pairs = zip(fields, to_spark_schema(arrow_schema(fields)), strict=True)
    return [(field.name, column.dataType.simpleString(), field.description) for field, column in pairs]


def table(target: Target, cursor: Cursor) -> pa.Table:
    schema = _state(target).schema
    if cursor.at_name and not cursor.sees("PARTITION", "AS JSON"):
        (row,) = _column_rows([schema.path(".".join(map(quote, cursor.dotted())))[-1]])
        cursor.end()
        values = [value or "NULL" for value in row]
        return _texts("info_name info_value", zip(("col_name", "data_type", "comment"), values, strict=True))
    cursor.end()
    rows = _column_rows(_fields(target, schema))
    if schema.partition_keys and not target.place.system:
        rows += [("# Partition Information", "", ""), ("# col_name", "data_type", "comment")]
        rows += _column_rows(schema.partition_fields)
    if target.verb.endswith(("EXTENDED", "FORMATTED")):
        about = {
            "Name": target.context.log.label,
            "Comment": schema.comment,
            "Location": target.table.path,
            "Provider": FORMAT,
            "Table Properties": f"[{','.join(f'{key}={value}' for key, value in sorted(schema.options.items()))}]",
        }
        rows += [("", "", ""), ("# Detailed Table Information", "", "")]
        rows += [(key, value, "") for key, value in about.items() if value]
    return _texts("col_name data_type comment", rows)


def columns(target: Target, cursor: Cursor) -> pa.Table:
    cursor.end()
    return _texts("col_name", ([field.name] for field in _fields(target, _state(target).schema)))


def partitions(target: Target, cursor: Cursor) -> pa.Table:
    state = _state(target)
    schema = state.schema
    chosen = dml.equal(dml.partition_spec(cursor, schema))
    cursor.end()
    holds = PartitionFilter(
        schema, query.bind_filter(schema, chosen, versions.time_zone(target.tables.spark))
    )

    def text(field: Field, value: Any) -> str:
        return f"{field.name}={'null' if value is None else value_text(value, field.type)}"

    found = filter(holds, {file.partition for file in state.files() if schema.partition_keys})
    return _texts(
        "partition", sorted(["/".join(map(text, schema.partition_fields, each.values))] for each in found)
    )


def definition(target: Target, cursor: Cursor) -> pa.Table:
    """It makes the same table again when it is run."""
    cursor.end()
    schema = _state(target).schema
    place = target.place.table
    name = ".".join(map(quote, (FORMAT, place) if isinstance(place, str) else place))
    lines = [f"CREATE TABLE {name} (", ",\n".join(f"  {_declaration(each)}" for each in schema.fields) + ")"]
    lines.append(f"USING {FORMAT}")
    if schema.partition_keys:
        lines.append(f"PARTITIONED BY ({', '.join(map(quote, schema.partition_keys))})")
    if schema.comment:
        lines.append(f"COMMENT {literal(schema.comment)}")
    # Ours name this table's field ids and its source.
    stored = sorted(item for item in schema.options.items() if not item[0].startswith("spark-de."))
    lines += [
        "TBLPROPERTIES (",
        ",\n".join(f"  {literal(key)} = {literal(text)}" for key, text in stored) + ")",
    ]
    return _texts("createtab_stmt", [["\n".join(lines) + "\n"]])


def _declaration(field: Field) -> str:
    words = [quote(field.name), to_ddl(field.type)]
    if not field.type.nullable:
        words.append("NOT NULL")
    if field.default_value is not None:
        words.append(f"DEFAULT {field.default_value}")
    if field.description:
        words.append(f"COMMENT {literal(field.description)}")
    return " ".join(words)


def properties(target: Target, cursor: Cursor) -> pa.Table:
    stored = _state(target).schema.options
    keys = cursor.listed(lambda: property_key(cursor)) if cursor.sees("(") else sorted(stored)
    cursor.end()
    absent = f"Table {target.context.log.label} does not have property: "
    return _texts("key value", ((key, stored[key] if key in stored else absent + key) for key in keys))


def tags(target: Target, cursor: Cursor) -> pa.Table:
    cursor.end()
    return _texts(
        "tag_name", ([name] for name in sorted(target.table.system_table("tags")["tag_name"].to_pylist()))
    )


def history(target: Target, cursor: Cursor) -> pa.Table:
    limit = cursor.constant() if cursor.accept("LIMIT") else None
    cursor.end()
    if not isinstance(limit, int | None):
        raise InvalidInput(f"LIMIT takes a whole number, not {limit!r}.")
    rows = system_tables.history(target.context.log, limit)
    return rows.rename_columns({"snapshot_id": "version", "commit_time": "timestamp"})


def detail(target: Target, cursor: Cursor) -> pa.Table:
    cursor.end()
    state = _state(target)
    files = state.files()
    text = pa.string()
    about = {
        "format": pa.array([FORMAT]),
        "name": pa.array([None if isinstance(target.place.table, str) else state.log.label], text),
        "description": pa.array([state.schema.comment], text),
        "location": pa.array([target.table.path]),
        "partitionColumns": pa.array([state.schema.partition_keys], pa.list_(text)),
        "numFiles": pa.array([len(files)]),
        "sizeInBytes": pa.array([sum(file.size for file in files)]),
        "properties": pa.array([sorted(state.schema.options.items())], pa.map_(text, text)),
    }
    return pa.table(about)


def refresh(target: Target, cursor: Cursor) -> None:
    """Every statement sees the latest snapshot anyway."""
    cursor.end()
    _state(target)
