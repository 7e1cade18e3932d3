"""Columns that Spark's SQL computes: their types, their inputs, and their values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from spark_de.backfill.inputs import Inputs
from spark_de.columns.definitions import Analysed, Declared
from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import ROW_ID, DataType, Field
from spark_de.layout.splits import Piece
from spark_de.read.scan.rows import Scan
from spark_de.spark import analysis, versions
from spark_de.spark.errors import on_driver
from spark_de.spark.frames.arrow_scan import scan_frame
from spark_de.spark.runner.spark_runner import for_each_partition
from spark_de.spark.types import to_spark_schema, type_from_spark

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

T = TypeVar("T")


def _no_rows(spark: SparkSession, fields: Sequence[Field]) -> DataFrame:
    return spark.createDataFrame([], to_spark_schema(arrow_schema(fields))).alias("t")


def type_of(spark: SparkSession, schema: Schema, name: str, expression: str | Column) -> DataType | None:
    """None for a bare NULL."""
    with on_driver():
        rows = _no_rows(spark, schema.fields + schema.system_fields)
        found = rows.select(ROW_ID.name, analysis.as_column(expression)).schema.fields[1:]
    if len(found) != 1:
        raise InvalidInput(f"The expression for `{name}` gives {len(found)} columns. It must give one.")
    of = found[0].dataType
    return None if of.typeName() == "void" else type_from_spark(of, name)


def analyse(spark: SparkSession, schema: Schema, name: str, text: str) -> Analysed:
    of = type_of(spark, schema, name, text)
    fields = schema.fields + schema.system_fields
    with on_driver():
        rows = _no_rows(spark, fields)
        columns = [analysis.as_column(text)]
        if (
            of is None
            or not analysis.is_row_wise(rows, columns)
            or not analysis.is_deterministic(rows, columns)
        ):
            raise InvalidInput(
                f"A declared column must follow from its own row alone, and {text!r} does not. For a window, a "
                "subquery, the clock or a random number, use with_column()."
            )
        read = analysis.fields_read(spark, fields, columns, lambda rows: rows.alias("t"))
    return Analysed(tuple(read), of)


def evaluator(
    spark: SparkSession, column: Declared
) -> Callable[[Inputs, Sequence[Piece], Callable[[Iterable[pa.RecordBatch]], T]], list[T]]:
    own = column.definition
    if own.time_zone != (zone := versions.time_zone(spark)):
        raise InvalidInput(
            f"`{column.field.name}` was declared in the time zone {own.time_zone}, and this session has {zone}. "
            "Set `spark.sql.session.timeZone`, or call define_column() again."
        )

    def evaluate(
        inputs: Inputs, pieces: Sequence[Piece], write: Callable[[Iterable[pa.RecordBatch]], T]
    ) -> list[T]:
        assert own.sql is not None
        scan = Scan(inputs.store, inputs.schema, (ROW_ID, *inputs.fields), inputs.where)
        with on_driver():
            rows = scan_frame(spark, scan, pieces, whole_groups=True).toDF(ROW_ID.name, *inputs.names)
            values = rows.alias("t").select(ROW_ID.name, analysis.as_column(own.sql).alias("value"))
        return for_each_partition(values, write)

    return evaluate
