"""Paimon's types as Spark sees them, and Spark's as Paimon stores them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import VARIANT, field_from_arrow
from spark_de.format.ddl import parse_type
from spark_de.format.nested import relabel
from spark_de.format.types import DataType, Field, assign_ids
from spark_de.internals.spark import from_arrow_schema

if TYPE_CHECKING:
    from pyspark.sql import types as spark_types

_FIRST_BATCH = 1024


def spark_layout(of: pa.DataType) -> pa.DataType:
    """The Arrow type that Spark expects for a column. As in Java Paimon, TIME is an INT of milliseconds."""
    if of == VARIANT:
        return VARIANT
    if pa.types.is_struct(of):
        return pa.struct([(member.name, spark_layout(member.type)) for member in of])
    if pa.types.is_map(of):
        return pa.map_(spark_layout(of.key_type), spark_layout(of.item_type))
    if pa.types.is_nested(of):
        return pa.list_(pa.field("element", spark_layout(of.value_type)))
    if pa.types.is_timestamp(of):
        return pa.timestamp("us", of.tz and "UTC")
    return {pa.time32("ms"): pa.int32(), pa.large_binary(): pa.binary()}.get(of, of)


def _layout(schema: pa.Schema) -> pa.Schema:
    return pa.schema((field.name, spark_layout(field.type)) for field in schema)


def to_spark_schema(schema: pa.Schema) -> spark_types.StructType:
    """Every column is nullable, as in Spark's own file sources."""
    return from_arrow_schema(_layout(schema))


def to_spark_batches(
    batches: Iterable[pa.RecordBatch], exact: pa.Schema | None = None
) -> Iterator[pa.RecordBatch]:
    """Batches in Spark's layout, or in `exact`. The first is small, so that show() answers at once."""
    layout = exact
    first = True
    for batch in batches:
        layout = layout or _layout(batch.schema)
        columns = [relabel(column, of) for column, of in zip(batch.columns, layout.types, strict=True)]
        converted = pa.RecordBatch.from_arrays(columns, schema=layout)
        if first and len(converted) > _FIRST_BATCH:
            yield converted.slice(0, _FIRST_BATCH)
            converted = converted.slice(_FIRST_BATCH)
        first = False
        yield converted


def to_spark_table(table: pa.Table, time_zone: str) -> pa.Table:
    """In-process data in Spark's layout. Refuses values that Spark would cut."""
    from spark_de.values.conform import conform

    columns = []
    for field, column in zip(table.schema, table.columns, strict=True):
        if not pa.types.is_null(field.type):
            numbered = assign_ids(field_from_arrow(field), count().__next__)
            values = conform(column, _micros(numbered.type), field.name, time_zone)
            column = relabel(values, spark_layout(values.type))
        columns.append(column)
    return pa.table(columns, names=table.column_names)


def _micros(of: DataType) -> DataType:
    members = tuple(replace(member, type=_micros(member.type)) for member in of.fields)
    size = 6 if of.kind.startswith("TIMESTAMP") else of.size
    return replace(
        of,
        size=size,
        fields=members,
        key=of.key and _micros(of.key),
        element=of.element and _micros(of.element),
    )


def fields_from_spark(schema: spark_types.StructType, *, keep_not_null: bool = False) -> list[Field]:
    """Spark infers NOT NULL for much that is not meant so, hence it is kept only on request."""
    fields = _members(schema.jsonValue()["fields"])
    return [
        replace(field, type=replace(field.type, nullable=own.nullable or not keep_not_null))
        for field, own in zip(fields, schema.fields, strict=True)
    ]


def type_from_spark(of: spark_types.DataType, name: str) -> DataType:
    return _from_json(of.jsonValue(), name)


def _members(fields: list[dict[str, Any]]) -> list[Field]:
    return [
        Field(
            -1,
            each["name"],
            _from_json(each["metadata"].get("__CHAR_VARCHAR_TYPE_STRING", each["type"]), each["name"]),
            each["metadata"].get("comment"),
        )
        for each in fields
    ]


def _from_json(of: Any, name: str) -> DataType:
    if isinstance(of, str):
        try:
            return parse_type(of)
        except InvalidInput:
            pass
    elif of["type"] == "struct":
        return DataType("ROW", fields=tuple(_members(of["fields"])))
    elif of["type"] == "array":
        return DataType("ARRAY", element=_from_json(of["elementType"], name))
    elif of["type"] == "map":
        key = replace(_from_json(of["keyType"], name), nullable=False)
        return DataType("MAP", key=key, element=_from_json(of["valueType"], name))
    shown = of if isinstance(of, str) else of.get("pyClass", of["type"])
    raise InvalidInput(
        f"Column `{name}` has the Spark type {shown}, which Paimon cannot store. Cast it first."
    )
