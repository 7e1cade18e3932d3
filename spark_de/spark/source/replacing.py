"""The schema of a table whose rows a DataFrame replaces, columns and all."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spark_de.format.arrow_types import arrow_schema
from spark_de.format.metadata.schema import Schema
from spark_de.ops import alter
from spark_de.spark.types import fields_from_spark, to_spark_schema

if TYPE_CHECKING:
    from pyspark.sql.types import StructType


def with_columns_of(table: Schema, rows: StructType) -> Schema:
    """A column stays what it is, a BLOB for one, if Spark would read it as the type that `rows` has."""
    given = {field.name.lower(): field.dataType.simpleString() for field in rows}
    read_as = to_spark_schema(arrow_schema(table.fields))
    kept = {
        field.name.lower()
        for field in read_as
        if given.get(field.name.lower()) == field.dataType.simpleString()
    }
    return alter.replace_columns(table, fields_from_spark(rows), kept)
