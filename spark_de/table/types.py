"""The ways in which a user may give a type or a schema."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import field_from_arrow
from spark_de.format.ddl import parse_columns, parse_type
from spark_de.format.types import DataType, Field
from spark_de.values import records


def as_type(dtype: Any) -> DataType:
    """DDL text, a pyarrow type, a Spark type, a dataclass or a pydantic model."""
    if isinstance(dtype, str):
        return parse_type(dtype)
    if isinstance(dtype, pa.DataType):
        return field_from_arrow(pa.field("dtype", dtype)).type
    if records.is_record_class(dtype):
        return DataType("ROW", fields=tuple(records.fields_of(dtype)))
    if hasattr(dtype, "jsonValue"):
        from spark_de.spark.types import type_from_spark

        return type_from_spark(dtype, "dtype")
    raise InvalidInput(
        f'A type is DDL text such as "array<float>", a pyarrow or Spark type, a dataclass or a pydantic model, '
        f"not {dtype!r}."
    )


def as_fields(schema: Any) -> list[Field]:
    """DDL text, a pyarrow Schema, a Spark StructType, a dataclass or a pydantic model."""
    if isinstance(schema, str):
        return parse_columns(schema)
    if isinstance(schema, pa.Schema):
        return [field_from_arrow(field) for field in schema]
    if records.is_record_class(schema):
        return records.fields_of(schema)
    if hasattr(schema, "fieldNames"):
        from spark_de.spark.types import fields_from_spark

        return fields_from_spark(schema, keep_not_null=True)
    raise InvalidInput(
        'A schema is DDL text such as "id bigint, name string", a pyarrow Schema, a StructType, a dataclass or '
        "a pydantic model."
    )
