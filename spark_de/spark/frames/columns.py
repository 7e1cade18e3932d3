"""A scan's columns as Spark sees them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from spark_de.format.types import Field, quote
from spark_de.read.scan.rows import Scan
from spark_de.spark.types import to_spark_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.types import StructType

_NOT_READ = "raise_error('spark-de has left out a column that the query uses. Please report this.')"


def braced(text: str) -> str:
    """Text for a query in which `spark.sql` fills in DataFrames."""
    return text.replace("{", "{{").replace("}", "}}")


def spark_schema(scan: Scan) -> StructType:
    schema = to_spark_schema(scan.arrow_schema)
    for column, field in zip(schema, scan.fields, strict=True):
        column.metadata = _metadata(field)
    return schema


def with_metadata(frame: DataFrame, fields: Iterable[Field]) -> DataFrame:
    """Mark the columns as `spark_schema` does."""
    from pyspark.sql import functions as F

    marked = {
        field.name: F.col(quote(field.name)).alias(field.name, metadata=metadata)
        for field in fields
        if (metadata := _metadata(field))
    }
    return frame.select([marked.get(name, quote(name)) for name in frame.columns]) if marked else frame


def widened(frame: DataFrame, read: Iterable[Field], whole: Scan) -> DataFrame:
    """With all the columns of `whole`. The optimizer drops those that are not `read`, or the query fails."""
    ids = {field.id for field in read}
    if all(field.id in ids for field in whole.fields):
        return frame
    values = [
        quote(field.name)
        if field.id in ids
        else f"CAST({_NOT_READ} AS {_ddl(column.dataType.jsonValue())}) AS {quote(field.name)}"
        for field, column in zip(whole.fields, spark_schema(whole), strict=True)
    ]
    return frame.selectExpr(*values)


def _ddl(of: str | Mapping[str, Any]) -> str:
    """Of a type in JSON. PySpark's `simpleString` does not quote names."""
    if isinstance(of, str):
        return of
    if of["type"] == "array":
        return f"array<{_ddl(of['elementType'])}>"
    if of["type"] == "map":
        return f"map<{_ddl(of['keyType'])}, {_ddl(of['valueType'])}>"
    members = (f"{quote(each['name'])}: {_ddl(each['type'])}" for each in of["fields"])
    return f"struct<{', '.join(members)}>"


def _metadata(field: Field) -> dict[str, str]:
    """The comment, and the mark by which Spark knows a CHAR column and pads what it is compared with."""
    metadata = {} if field.description is None else {"comment": field.description}
    if field.type.kind == "CHAR":
        metadata["__CHAR_VARCHAR_TYPE_STRING"] = f"char({field.type.size})"
    return metadata
