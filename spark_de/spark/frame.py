"""A table as a DataFrame, for `Table.to_df`, `de.sql` and an extended `spark.read`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.format.options import BLOB_AS_DESCRIPTOR, flag
from spark_de.format.types import quote
from spark_de.layout.splits import Piece
from spark_de.read.scan import Scan
from spark_de.read.state import TableState
from spark_de.scan import planner, query
from spark_de.spark import pending, routes, versions
from spark_de.spark.analysis import mentioned
from spark_de.spark.blob_functions import with_serialized
from spark_de.spark.errors import on_driver
from spark_de.spark.lookups import lookups_frame
from spark_de.spark.native import native_frame
from spark_de.spark.scan import local_frame, pruning_filter, scan_frame, with_char_types
from spark_de.spark.types import to_spark_table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_warned: WeakSet[SparkSession] = WeakSet()


def table_frame(
    spark: SparkSession,
    state: TableState,
    columns: query.Columns,
    where: Any,
    blobs: str | None,
    *,
    hint: str | None = None,
    ordered: bool = True,
) -> DataFrame:
    """`hint` is a filter that the caller will apply itself, and so only prunes.

    Named columns come in row-id order, unless `ordered` is off and Spark's faster reader can give them all.
    """
    schema = state.schema
    if isinstance(where, str) and not where.strip():
        raise InvalidInput("`where` is empty. Write a condition, or leave the argument out.")
    fields = query.select(schema, columns)
    descriptors = query.wants_descriptors(schema, blobs)
    extra = [
        field
        for field in mentioned(spark, schema.fields + schema.system_fields, where)
        if field not in fields
    ]
    pruning = pruning_filter(spark, schema, hint or where)
    scan = Scan(state.store, schema, (*fields, *extra), pruning, exact=False, descriptors=descriptors)
    with on_driver():
        frame = _routed(spark, state, scan, named=columns is not None, ordered=ordered)
        if where is not None:
            frame = frame.where(where)
            if not pending.is_pending(frame):
                _ = frame.schema  # Spark Connect would not look at the filter until the first action
        return frame.select([quote(field.name) for field in fields]) if extra else frame


def requested_frame(spark: SparkSession, options: Mapping[str, str]) -> DataFrame | None:
    """What the data source gives for these options. None for metadata and for the change feed."""
    from spark_de.spark.reader import Request  # which imports pyspark

    request = Request(options)
    request.check_batch()
    if request.is_metadata or request.is_feed:
        return None
    request.options.parsed("pushdown", flag)  # checked, though filters prune here without it
    with on_driver():
        named = request.options.get("columns") is not None
        return _routed(spark, request.state, request.scan(), named=named, ordered=True)


def describe_route(
    spark: SparkSession | None, state: TableState, columns: query.Columns, where: Expression | None
) -> str:
    """How `table_frame` would read. Without a session, as on Spark 4.1 or later."""
    schema = state.schema
    fields = Scan(state.store, schema, query.select(schema, columns), where).needed
    descriptors = query.wants_descriptors(schema, None)
    scan = Scan(state.store, schema, fields, where, exact=False, descriptors=descriptors)
    pieces = planner.plan_scan(state, where, for_reading=True)
    udfs = spark is None or versions.has_arrow_udfs(spark)
    route = routes.choose(scan, pieces, named=columns is not None, ordered=True, udfs=udfs)
    return f"{route.name}: {route.reason}"


def _routed(spark: SparkSession, state: TableState, scan: Scan, *, named: bool, ordered: bool) -> DataFrame:
    pieces = planner.plan_scan(state, scan.where, for_reading=True)
    if named:
        return _built(spark, state, scan, pieces, named=True, ordered=ordered)
    return pending.pending_frame(pending.Source(spark, scan, pieces, partial(_built, spark, state)))


def _built(
    spark: SparkSession,
    state: TableState,
    scan: Scan,
    pieces: Sequence[Piece],
    *,
    named: bool,
    ordered: bool = False,
) -> DataFrame:
    frame = _by_route(spark, scan, pieces, named=named, ordered=ordered)
    if scan.descriptors and BLOB_AS_DESCRIPTOR(state.log.overrides):  # Paimon's setting gets Paimon's form
        return with_serialized(frame, [field for field in scan.fields if field.type.has_blobs])
    return frame


def _by_route(
    spark: SparkSession, scan: Scan, pieces: Sequence[Piece], *, named: bool, ordered: bool
) -> DataFrame:
    route = routes.choose(scan, pieces, named=named, ordered=ordered, udfs=versions.has_arrow_udfs(spark))
    if route.name == "parquet":
        return with_char_types(native_frame(spark, scan, route.shapes, route.large), scan.fields)
    if route.name == "lookups":
        return with_char_types(lookups_frame(spark, scan, pieces, route.large), scan.fields)
    if pieces and not named and spark not in _warned:
        _warned.add(spark)
        warnings.warn(
            "Spark 4.0 will read every column of this table, BLOBs included, even for a query that uses few. "
            "Name the ones you need with `columns`, or use Spark 4.1 or later.",
            stacklevel=2,
        )
    return scan_frame(spark, _filtering(scan), pieces)


def _filtering(scan: Scan) -> Scan:
    """Drop in Python the rows that Spark's own filter would, unless that means reading a BLOB twice."""
    tested = scan.where.columns if scan.where else ()
    if any(scan.schema.column(name, system=True).type.has_blobs for name in tested):
        return scan
    return replace(scan, exact=True)


def arrow_frame(spark: SparkSession, table: pa.Table) -> DataFrame:
    """A small table from this process."""
    return local_frame(spark, to_spark_table(table, versions.time_zone(spark)))
