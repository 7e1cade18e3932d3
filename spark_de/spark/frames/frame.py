"""A table as a DataFrame, for `Table.to_df`, `de.sql` and an extended `spark.read`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.format.options import BLOB_AS_DESCRIPTOR
from spark_de.format.types import quote
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.spark import versions
from spark_de.spark.analysis import mentioned
from spark_de.spark.errors import on_driver
from spark_de.spark.frames import actions, routes, sealed, table_scan, views
from spark_de.spark.frames.arrow_scan import pruning_filter
from spark_de.spark.frames.blob_functions import with_serialized
from spark_de.spark.frames.general_scan import general_frame
from spark_de.spark.frames.local import local_frame
from spark_de.spark.frames.table_scan import TableScan
from spark_de.spark.runner.spark_runner import SparkRunner
from spark_de.spark.source.provenance import marked
from spark_de.spark.types import to_spark_table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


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

    Even a write gets named columns in row-id order, unless `ordered` is off.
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
        frame = _loaded(spark, state, scan, named=columns is not None, ordered=ordered)
        if where is not None:
            frame = frame.where(where)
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
            return _loaded(spark, request.state, request.scan(), named=named, ordered=True, qualifier=name)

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


def describe_route(state: TableState, columns: query.Columns, where: Expression | None) -> str:
    """How a DataFrame would read these rows and columns."""
    schema = state.schema
    fields = Scan(state.store, schema, query.select(schema, columns), where).needed
    scan = Scan(state.store, schema, fields, where, descriptors=query.wants_descriptors(schema, None))
    return routes.describe(scan, planner.plan_scan(state, where, for_reading=True))


def _loaded(
    spark: SparkSession,
    state: TableState,
    scan: Scan,
    *,
    named: bool,
    ordered: bool,
    qualifier: str | None = None,
) -> DataFrame:
    """The aliases on top also keep Spark from resolving a name among the plan's working columns."""
    table = TableScan.of(state, scan, SparkRunner(spark).slots, keeps_order=named and ordered)
    frame = general_frame(spark, table, prunes=not named and versions.has_arrow_udfs(spark))
    actions.hook_actions(frame)
    frame = table_scan.marked(frame, table)
    if scan.descriptors and BLOB_AS_DESCRIPTOR(state.log.overrides):  # Paimon's setting gets Paimon's form
        frame = with_serialized(frame, [field for field in scan.fields if field.type.has_blobs])
    frame = marked(frame, state)
    frame = sealed.seal(frame.alias(qualifier) if qualifier else frame)
    if scan.where is None:
        actions.note_whole(frame, table)
    return frame


def arrow_frame(spark: SparkSession, table: pa.Table) -> DataFrame:
    """A small table from this process."""
    return local_frame(spark, to_spark_table(table, versions.time_zone(spark)))
