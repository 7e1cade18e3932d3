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
from spark_de.format.options import BLOB_AS_DESCRIPTOR
from spark_de.format.types import quote
from spark_de.layout.splits import Piece
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.spark import versions
from spark_de.spark.analysis import mentioned
from spark_de.spark.errors import on_driver
from spark_de.spark.frames import deferred, routes, sealed, views
from spark_de.spark.frames.arrow_scan import pruning_filter, scan_frame, with_metadata
from spark_de.spark.frames.blob_functions import with_serialized
from spark_de.spark.frames.local import local_frame
from spark_de.spark.frames.parquet_scan import parquet_frame
from spark_de.spark.frames.udf_scan import udf_frame
from spark_de.spark.source.provenance import marked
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
            if not deferred.is_deferred(frame):
                _ = frame.schema  # Spark Connect would not look at the filter until the first action
        return frame.select([quote(field.name) for field in fields]) if extra else frame


def requested_frame(
    spark: SparkSession, options: Mapping[str, str], name: str | None = None
) -> DataFrame | None:
    """What the data source gives for these options, qualified by `name`. None for metadata and the change feed."""
    from spark_de.spark.source.reader import Request  # which imports pyspark

    def frame_of(request: Request) -> DataFrame:
        with on_driver():
            named = request.options.get("columns") is not None
            return _routed(spark, request.state, request.scan(), named=named, ordered=True, qualifier=name)

    def start_following() -> views.Latest:
        seen = first.state
        columns = [quote(field.name) for field in first.scan().fields]

        def latest() -> DataFrame | None:
            nonlocal seen
            now = Request(options)
            if (now.state.snapshot, now.state.schema) == (seen.snapshot, seen.schema):
                return None
            rows = frame_of(now).select(columns)
            seen = now.state
            return rows

        return latest

    first = Request(options)
    first.check_batch()
    if first.is_metadata or first.is_feed:
        return None
    return sealed.follow(frame_of(first), start_following)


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


def _routed(
    spark: SparkSession,
    state: TableState,
    scan: Scan,
    *,
    named: bool,
    ordered: bool,
    qualifier: str | None = None,
) -> DataFrame:
    pieces = planner.plan_scan(state, scan.where, for_reading=True)
    choose = partial(_route, spark)
    build = partial(_built, spark, state, qualifier)
    if named:
        return build(scan, pieces, choose(scan, pieces, named=True, ordered=ordered))
    return deferred.deferred_frame(deferred.Source(spark, scan, pieces, choose, build))


def _route(
    spark: SparkSession, scan: Scan, pieces: Sequence[Piece], *, named: bool, ordered: bool
) -> routes.Route:
    return routes.choose(scan, pieces, named=named, ordered=ordered, udfs=versions.has_arrow_udfs(spark))


def _built(
    spark: SparkSession,
    state: TableState,
    qualifier: str | None,
    scan: Scan,
    pieces: Sequence[Piece],
    route: routes.Route,
) -> DataFrame:
    """The alias on top keeps Spark from resolving a name among the route's working columns."""
    frame = _by_route(spark, scan, pieces, route)
    if scan.descriptors and BLOB_AS_DESCRIPTOR(state.log.overrides):  # Paimon's setting gets Paimon's form
        frame = with_serialized(frame, [field for field in scan.fields if field.type.has_blobs])
    frame = marked(frame, state)
    return sealed.seal(frame.alias(qualifier) if qualifier else frame)


def _by_route(spark: SparkSession, scan: Scan, pieces: Sequence[Piece], route: routes.Route) -> DataFrame:
    if route.name == "parquet":
        return with_metadata(parquet_frame(spark, scan, route.shapes, route.large), scan.fields)
    if route.name == "lookups":
        return with_metadata(udf_frame(spark, scan, pieces, route.large), scan.fields)
    if route is routes.EVERY_COLUMN and spark not in _warned:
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
