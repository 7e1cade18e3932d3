"""Columns that Spark's SQL computes: their types, their inputs, and their values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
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
from spark_de.read.state import TableState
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
        is_row_wise = analysis.is_row_wise(rows, columns)
        is_repeatable = analysis.is_deterministic if is_row_wise else analysis.follows_from_the_rows
        if of is None or not is_repeatable(rows, columns):
            raise InvalidInput(
                f"A declared column must follow from the table's rows alone, and {text!r} does not. For a "
                "subquery, the clock or a random number, use with_column()."
            )
        read = analysis.fields_read(spark, fields, columns, lambda rows: rows.alias("t"))
    return Analysed(tuple(read), of, reads_all_rows=not is_row_wise)


def evaluator(
    spark: SparkSession, state: TableState, column: Declared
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
        def values_in(scan: Scan, pieces: Sequence[Piece]) -> DataFrame:
            assert own.sql is not None
            rows = scan_frame(spark, scan, pieces, whole_groups=True).toDF(ROW_ID.name, *inputs.names)
            return rows.alias("t").select(ROW_ID.name, analysis.as_column(own.sql).alias("value"))

        scan = Scan(inputs.store, inputs.schema, (ROW_ID, *inputs.fields), inputs.where)
        with on_driver():
            if own.reads_all_rows:
                values = values_in(replace(scan, where=None), list(map(Piece, state.groups())))
                values = _in_their_groups(spark, values, replace(scan, fields=(ROW_ID,)), pieces)
            else:
                values = values_in(scan, pieces)
        return for_each_partition(values, write)

    return evaluate


def _in_their_groups(
    spark: SparkSession, values: DataFrame, row_ids: Scan, pieces: Sequence[Piece]
) -> DataFrame:
    """The values of these pieces' rows, in row-id order, with no group in two partitions."""
    from pyspark.sql import functions as F

    wanted = scan_frame(spark, row_ids, pieces, whole_groups=True).withColumn("task", F.spark_partition_id())
    rows = values.join(wanted, ROW_ID.name).repartition("task").sortWithinPartitions(ROW_ID.name)
    return rows.select(ROW_ID.name, "value")
