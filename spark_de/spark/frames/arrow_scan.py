"""A scan as a DataFrame: Python workers stitch the named columns and hand them to Spark as Arrow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de import expr
from spark_de.expr import Expression
from spark_de.format.metadata.schema import Schema
from spark_de.layout.splits import Piece, sizer, split
from spark_de.read.scan import query
from spark_de.read.scan.rows import Scan
from spark_de.spark import versions
from spark_de.spark.frames.columns import spark_schema
from spark_de.spark.runner.parts import map_parts
from spark_de.spark.runner.spark_runner import SparkRunner
from spark_de.spark.types import to_spark_batches
from spark_de.tasks import parallelism

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

#: Spark takes the output of a Python function for as large as its input, which is a range of longs.
_CLAIMED_ROW_BYTES = 8
#: Ascending numbers take almost no space in our files, but do in a broadcast.
LEAST_ROW_BYTES = 4


def pruning_filter(spark: SparkSession, schema: Schema, where: Any) -> Expression | None:
    """What a filter that Spark will evaluate allows us to skip."""
    if not isinstance(where, str) or not versions.has_default_semantics(spark):
        return None
    return expr.pruning_filter(where, query.expression_schema(schema), versions.time_zone(spark))


def scan_frame(
    spark: SparkSession, scan: Scan, pieces: Sequence[Piece], *, whole_groups: bool = False
) -> DataFrame:
    """In row-id order. With `whole_groups`, no group is shared by two partitions."""
    slots = parallelism(SparkRunner(spark))
    return shares_frame(spark, scan, split(pieces, scan.needed, scan.schema, slots, cut=not whole_groups))


def shares_frame(spark: SparkSession, scan: Scan, shares: Sequence[Sequence[Piece]]) -> DataFrame:
    """With a partition for each share."""
    rows = _rows_to_claim(scan, [piece for share in shares for piece in share])
    return map_parts(spark, shares, partial(_read, scan), spark_schema(scan), rows=rows)


def _rows_to_claim(scan: Scan, pieces: Sequence[Piece]) -> int:
    """So many that Spark takes the scan for its stored bytes, as it does a Parquet table when it chooses a join."""
    size = sizer(scan.fields)
    stored = sum(size(piece.group) * piece.size // piece.group.row_count for piece in pieces)
    rows = sum(piece.size for piece in pieces)
    return max(stored, LEAST_ROW_BYTES * rows) // _CLAIMED_ROW_BYTES


def _read(scan: Scan, pieces: Sequence[Piece]) -> Iterator[pa.RecordBatch]:
    return to_spark_batches(scan.batches(pieces))
