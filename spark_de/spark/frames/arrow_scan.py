"""A scan as a DataFrame: Python workers stitch the named columns and hand them to Spark as Arrow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de import expr
from spark_de.expr import Expression
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field, quote
from spark_de.layout.splits import Piece, split
from spark_de.read.scan import query
from spark_de.read.scan.rows import Scan
from spark_de.spark import versions
from spark_de.spark.runner.parts import map_parts
from spark_de.spark.runner.spark_runner import SparkRunner
from spark_de.spark.types import to_spark_batches, to_spark_schema
from spark_de.tasks import parallelism

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType


def pruning_filter(spark: SparkSession, schema: Schema, where: Any) -> Expression | None:
    """What a filter that Spark will evaluate allows us to skip."""
    if not isinstance(where, str) or not versions.has_default_semantics(spark):
        return None
    return expr.pruning_filter(where, query.expression_schema(schema), versions.time_zone(spark))


def scan_frame(
    spark: SparkSession, scan: Scan, pieces: Sequence[Piece], *, whole_groups: bool = False
) -> DataFrame:
    """In row-id order. With `whole_groups`, no group is shared by two partitions."""
    parts = split(pieces, scan.needed, scan.schema, parallelism(SparkRunner(spark)), cut=not whole_groups)
    rows = sum(len(piece.group.rows) for piece in pieces)
    return map_parts(spark, parts, partial(_read, scan), spark_schema(scan), rows=rows)


def _read(scan: Scan, pieces: Sequence[Piece]) -> Iterator[pa.RecordBatch]:
    return to_spark_batches(scan.batches(pieces))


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


def _metadata(field: Field) -> dict[str, str]:
    """The comment, and the mark by which Spark knows a CHAR column and pads what it is compared with."""
    metadata = {} if field.description is None else {"comment": field.description}
    if field.type.kind == "CHAR":
        metadata["__CHAR_VARCHAR_TYPE_STRING"] = f"char({field.type.size})"
    return metadata
