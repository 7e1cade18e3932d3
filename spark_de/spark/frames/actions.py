"""Plan the tables of a DataFrame anew for each action, now that the whole query is known.

Spark makes new DataFrames all the time, so the actions of their class are wrapped. Each is Spark's own unless the
DataFrame reads a table of ours. What is not wrapped gives the same rows from the tables' general plans.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property, wraps
from typing import TYPE_CHECKING, Any

from spark_de.internals import plans
from spark_de.internals.spark import is_remote
from spark_de.read.scan import query
from spark_de.spark.frames import pushdown, routes, table_scan
from spark_de.spark.frames.columns import with_metadata
from spark_de.spark.frames.table_scan import TableScan

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

#: They hand rows over. `take`, `head`, `first` and `foreach` go through them.
_IN_ORDER = (
    *("collect", "toArrow", "toPandas", "toLocalIterator", "tail"),
    *("explain", "checkpoint", "localCheckpoint"),
)
_IS_PLANNED = "_spark_de_is_planned"
#: Classic Spark plans a DataFrame once, so that a second action has the same clock and reuses the shuffles.
_PLAN = "_spark_de_plan"
_WHOLE_TABLE = "_spark_de_whole_table"


def replanned(frame: DataFrame, *, in_order: bool) -> DataFrame:
    """The same rows, for a caller who reads all their columns and builds no other query on them."""
    spark = frame.sparkSession
    if not table_scan.has_scans(spark) or _IS_PLANNED in vars(frame):
        return frame
    plan = plans.plan_of(frame, table_scan.PREFIX)
    tables = [_replaceable(table_scan.find(spark, alias)) for alias in plan.aliases]
    if not any(tables):
        return frame
    all_needs = pushdown.needs_of(spark, plan, tables)
    if any(needs and needs.where for needs in all_needs) and plan.reads_clock():
        return frame

    def exact(table: TableScan, needs: pushdown.Needs) -> DataFrame:
        is_ordered = in_order or table.keeps_order if needs.is_ordered is None else needs.is_ordered
        rows = routes.exact_frame(spark, table, needs, is_ordered=is_ordered)
        return with_metadata(rows, table.scan.fields) if is_remote(spark) else rows

    pairs = zip(tables, all_needs, strict=True)
    planned = plan.replaced([exact(table, needs) if table and needs else None for table, needs in pairs])
    vars(planned)[_IS_PLANNED] = True
    return planned


def _replaceable(table: TableScan | None) -> TableScan | None:
    return None if table is None or table.is_cached else table


def note_whole(frame: DataFrame, table: TableScan) -> None:
    """The DataFrame has all the table's rows, so the manifests have its count."""
    vars(frame)[_WHOLE_TABLE] = table


def keep_plans(frame: DataFrame) -> None:
    """Before a server of Spark Connect caches it."""
    spark = frame.sparkSession
    for alias in plans.aliases_in(frame, table_scan.PREFIX) if table_scan.has_scans(spark) else ():
        if table := table_scan.find(spark, alias):
            table.is_cached = True


def hook_actions(frame: Any) -> None:
    """Of its class, which is that of classic Spark or of Spark Connect."""
    _hook(frame.__class__)


@cache
def _hook(frames: Any) -> None:
    for name in _IN_ORDER:
        setattr(frames, name, _action(getattr(frames, name), in_order=True))
    frames.writeTo = _action(frames.writeTo, in_order=False)
    frames.write = property(_action(frames.write.fget, in_order=False))
    if isinstance(frames.rdd, cached_property):
        frames.rdd.func = _action(frames.rdd.func, in_order=True)
    frames.show = _show(frames.show)
    frames.count = _count(frames.count)
    frames.isEmpty = _is_empty(frames.isEmpty)
    frames.cache = _cache(frames.cache)
    frames.persist = _cache(frames.persist)


def _action(plain: Callable[..., Any], *, in_order: bool) -> Callable[..., Any]:
    @wraps(plain)
    def action(frame: DataFrame, *given: Any, **named: Any) -> Any:
        planned = vars(frame).get(_PLAN) if in_order else None
        if planned is None:
            planned = replanned(frame, in_order=in_order)
        if in_order and planned is not frame and not is_remote(frame):
            vars(frame)[_PLAN] = planned
        result = plain(planned, *given, **named)
        plans.take_execution_info(frame, planned)
        return result

    return action


def _show(plain: Callable[..., None]) -> Callable[..., None]:
    @wraps(plain)
    def show(frame: DataFrame, n: int = 20, *given: Any, **named: Any) -> None:
        if type(n) is int and 0 <= n < 2**31 - 1 and table_scan.has_scans(frame.sparkSession):
            first = frame.limit(n + 1)  # one more tells Spark that there are more
            planned = replanned(first, in_order=True)
            frame = frame if planned is first else planned
        plain(frame, n, *given, **named)

    return show


def _count(plain: Callable[[DataFrame], int]) -> Callable[[DataFrame], int]:
    @wraps(plain)
    def count(frame: DataFrame) -> int:
        if not table_scan.has_scans(frame.sparkSession) or frame.isStreaming:
            return plain(frame)
        table = vars(frame).get(_WHOLE_TABLE)
        if table and not (table.is_cached if is_remote(frame) else frame.is_cached):
            return query.live_rows(table.state)
        counted = frame.groupBy().count()
        rows = counted.collect()
        plans.take_execution_info(frame, counted)
        return int(rows[0][0])

    return count


def _is_empty(plain: Callable[[DataFrame], bool]) -> Callable[[DataFrame], bool]:
    @wraps(plain)
    def is_empty(frame: DataFrame) -> bool:
        return not frame.select().take(1) if table_scan.has_scans(frame.sparkSession) else plain(frame)

    return is_empty


def _cache(plain: Callable[..., DataFrame]) -> Callable[..., DataFrame]:
    @wraps(plain)
    def persist(frame: DataFrame, *given: Any, **named: Any) -> DataFrame:
        vars(frame).pop(_PLAN, None)
        if is_remote(frame):
            keep_plans(frame)
        elif (planned := replanned(frame, in_order=True)) is not frame:
            plans.cache_from(frame, planned, *given, **named)
            return frame
        return plain(frame, *given, **named)

    return persist
