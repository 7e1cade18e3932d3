"""Read what a query needs of a table: in this process, with Spark's Parquet reader, or in Python workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from spark_de import expr
from spark_de.layout import prune
from spark_de.layout.splits import Piece, fit_one_task, row_widths
from spark_de.read.deletes import live_count
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.spark import versions
from spark_de.spark.frames import parquet_scan
from spark_de.spark.frames.arrow_scan import scan_frame, shares_frame
from spark_de.spark.frames.columns import widened
from spark_de.spark.frames.late_materialization import blob_fields, with_blob_bytes
from spark_de.spark.frames.local import local_frame
from spark_de.spark.frames.pushdown import Needs
from spark_de.spark.frames.table_scan import TableScan
from spark_de.spark.types import to_spark_batches

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

#: This process looks at so many rows in the time that Spark takes to start a Python task.
_MOST_ROWS_HERE = 2**20
#: The rows that it finds become part of the plan.
_MOST_BYTES_HERE = 2**20
_ALL_PARTITIONS = 2**20


def exact_frame(spark: SparkSession, table: TableScan, needs: Needs, *, is_ordered: bool) -> DataFrame:
    """It has the columns of the table's scan, and serves only the query that `needs` are of."""
    whole = table.scan
    pushed = needs.where and expr.pruning_filter(needs.where, query.expression_schema(whole.schema), "UTC")
    # A DataFrame of Python's cannot be without columns.
    fields = needs.fields or query.select(whole.schema, ["_ROW_ID"])
    scan = replace(whole, fields=fields, where=expr.all_of(whole.where, pushed or None))
    is_late = (
        bool(blob_fields(scan)) and versions.has_arrow_udfs(spark) and (needs.is_filtered or needs.limit)
    )
    rows = _rows(spark, table, replace(scan, descriptors=True) if is_late else scan, needs, is_ordered)
    return widened(with_blob_bytes(rows, scan) if is_late else rows, needs.fields, whole)


def describe(scan: Scan, pieces: Sequence[Piece]) -> str:
    """The route of a query that uses all these rows and columns, in any order."""
    if _may_be_small(scan, pieces):
        return "driver: the rows are few"
    shape, others = parquet_scan.divide(scan, pieces)
    if shape is None:
        return "workers: Spark's own reader cannot read these files, or would be slower"
    reason = "one file of each group has all the columns"
    return f"parquet: {reason}" + (f", but for {len(others)} that workers read" if others else "")


def _rows(spark: SparkSession, table: TableScan, scan: Scan, needs: Needs, is_ordered: bool) -> DataFrame:
    # Only the `where` of a read's options has no filter of Spark's behind it.
    must_filter = table.scan.where is not None and table.scan.exact
    filtering = scan if must_filter else _filtering(scan)
    if needs.is_by_position:
        return shares_frame(spark, filtering, [_matching(scan, share) for share in table.shares()])
    pieces = planner.plan_scan(table.state, scan.where, for_reading=True)
    if needs.limit is not None and scan.where is None:
        pieces = query.first_pieces(scan, pieces, needs.limit)
    elif not needs.fields and scan.where is None:
        return spark.range(sum(live_count(scan.store, scan.schema, piece.group) for piece in pieces))
    if _may_be_small(filtering, pieces) and (found := _read_here(filtering, pieces)) is not None:
        return _held_back(local_frame(spark, found), needs)
    if is_ordered or must_filter:
        return scan_frame(spark, filtering, pieces)
    shape, others = parquet_scan.divide(scan, pieces)
    if shape is None or (needs.is_joined and shape.looks_small):
        return scan_frame(spark, filtering, pieces)
    files = parquet_scan.parquet_frame(spark, scan, shape)
    # Spark breaks a correlated subquery that it pushes into a union. This stops the push, and merges no partitions.
    return files.union(scan_frame(spark, filtering, others)).coalesce(_ALL_PARTITIONS) if others else files


def _held_back(rows: DataFrame, needs: Needs) -> DataFrame:
    """Spark computes the columns of rows in a plan at once, even those that the query turns out not to use.

    A sort by nothing delays that until they are dropped, and needs no job. In a correlated subquery, which becomes
    a join, they are dropped only later.
    """
    from pyspark.sql import functions as F

    return rows.coalesce(1) if needs.is_joined else rows.sortWithinPartitions(F.lit(True))


def _filtering(scan: Scan) -> Scan:
    """Drop in Python the rows that Spark's own filter would, unless that means reading a BLOB twice."""
    tested = scan.where.columns if scan.where else ()
    tests_blobs = any(scan.schema.column(name, system=True).type.has_blobs for name in tested)
    return replace(scan, exact=not tests_blobs)


def _matching(scan: Scan, pieces: Sequence[Piece]) -> list[Piece]:
    where = scan.where
    return [each for each in pieces if where is None or prune.group_may_match(where, each.group, scan.schema)]


def _may_be_small(scan: Scan, pieces: Sequence[Piece]) -> bool:
    rows = sum(piece.size for piece in pieces)
    if rows > _MOST_ROWS_HERE or (pieces and blob_fields(scan)):
        return False
    groups = [piece.group for piece in pieces]
    if rows * sum(row_widths(scan.needed, groups)) <= _MOST_BYTES_HERE:
        return len(pieces) <= parquet_scan.FEW_FILES
    stored = [field for field in scan.needed if not field.type.has_blobs]
    return _is_selective(scan) and fit_one_task(groups, stored, scan.schema)


def _is_selective(scan: Scan) -> bool:
    """Whether its filter asks for certain values of a column that is no partition key."""
    if scan.where is None:
        return False
    names = scan.where.columns.difference(scan.schema.partition_keys)
    return any(scan.where.intervals(name) is not None for name in names)


def _read_here(scan: Scan, pieces: Sequence[Piece]) -> pa.Table | None:
    """None as soon as the rows turn out to be too many."""
    found = []
    size = 0
    for batch in replace(scan, threads=True).batches(pieces):
        size += batch.nbytes
        if size > _MOST_BYTES_HERE:
            return None
        found.append(batch)
    empty = pa.RecordBatch.from_pylist([], scan.arrow_schema)
    return pa.Table.from_batches(to_spark_batches(found or [empty]))
