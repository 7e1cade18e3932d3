"""Ask Spark's optimizer what a query needs of each of its tables.

Spark tells a Python source neither its columns nor its limit. So the query is first planned with a Parquet
source in the place of each table, and what Spark pushes into those is read off the printed plan. Nothing runs.
"""

from __future__ import annotations

import re
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timezone, tzinfo
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from spark_de.errors import Error
from spark_de.format.types import Field
from spark_de.internals.plans import Plan, formatted_plan, scan_filters
from spark_de.internals.spark import is_remote
from spark_de.read.scan.rows import Scan
from spark_de.spark.analysis import BY_POSITION
from spark_de.spark.errors import on_driver
from spark_de.spark.frames import partition_filters, pushed_filters
from spark_de.spark.frames.columns import spark_schema, with_metadata
from spark_de.spark.frames.table_scan import TableScan
from spark_de.spark.unextended import unextended

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

#: The start of every stand-in's column names, which no value in a query holds.
_MARK = f"c{uuid.uuid4().hex[:12]}"
_TREE_LINE = re.compile(r"(?m)^([ :+*-]*)(\w+)[^\n]*?\((\d+)\)(?:, Statistics.*)?$")
_DETAILS = re.compile(r"(?m)^\((\d+)\) \w.*\n")
_SAMPLE = re.compile(r"(?m)^\(\d+\) Sample\b")
_BY_ORDER = re.compile(r"\b(partial_)?(collect_list|array_agg|listagg|first|last|any_value|m(in|ax)_by)\(")

_MOST_STAND_INS = 256

_stand_ins: WeakKeyDictionary[SparkSession, dict[tuple[str, int], DataFrame]] = WeakKeyDictionary()
_server_zones: WeakKeyDictionary[SparkSession, tzinfo | None] = WeakKeyDictionary()


class Needs(NamedTuple):
    fields: tuple[Field, ...]
    #: SQL that is true for every row that the query can use.
    where: str | None
    #: The query filters the rows, perhaps by more than `where`.
    is_filtered: bool
    #: The query uses no more than this many rows, and those are the first.
    limit: int | None
    #: Whether the result shows the rows' order. None: only if the action hands rows over.
    is_ordered: bool | None
    #: The result depends on how the rows are shared among tasks.
    is_by_position: bool
    is_joined: bool


class _Step(NamedTuple):
    name: str
    details: str


def needs_of(spark: SparkSession, plan: Plan, tables: Sequence[TableScan | None]) -> list[Needs | None]:
    """For each of the plan's parts. None where Spark's plan does not show it."""
    from pyspark.errors import PySparkException

    try:
        stand_ins = [
            _stand_in(spark, each.scan, number) if each else None for number, each in enumerate(tables)
        ]
        query = plan.replaced(stand_ins)
        text = formatted_plan(query)
    except PySparkException:  # if the query is at fault, Spark says so again, with the real names
        return [None] * len(tables)
    if re.search(r"\d+ more characters$", text.rstrip()):
        return [None] * len(tables)
    paths = list(_paths(text))
    return [_needs(query, text, paths, each, number) if each else None for number, each in enumerate(tables)]


def _name(number: int, place: int | str) -> str:
    return f"{_MARK}_{number}_{place}"


def _stand_in(spark: SparkSession, scan: Scan, number: int) -> DataFrame:
    """Making one takes longer than planning a short query, so a session keeps them."""
    known = _stand_ins.setdefault(spark, {})
    key = (spark_schema(scan).json(), number)
    if key not in known:
        if len(known) >= _MOST_STAND_INS:
            known.clear()
        known[key] = _new_stand_in(spark, scan, number)
    return known[key]


def _new_stand_in(spark: SparkSession, scan: Scan, number: int) -> DataFrame:
    """A filter on one more column makes it known even to a query that uses none."""
    from pyspark.sql.types import BooleanType, StructType

    schema = StructType()
    for place, column in enumerate(spark_schema(scan)):
        schema.add(_name(number, place), column.dataType)
    schema.add(_name(number, "x"), BooleanType())
    # Without a path Spark logs a warning, which a classic session shows. Any file will do, as none is opened.
    paths = [] if is_remote(spark) else [f"file:/{Path(sys.executable).as_posix().lstrip('/')}"]
    reader = unextended(spark).read.schema(schema).option("__globPaths__", False)
    rows = reader.parquet(*paths).where(f"{_name(number, 'x')} IS NOT NULL")
    return with_metadata(
        rows.drop(_name(number, "x")).toDF(*(each.name for each in scan.fields)), scan.fields
    )


def _paths(text: str) -> Iterator[list[_Step]]:
    """For each scan in a formatted plan: itself, and then the steps that its rows go through."""
    _, *numbered = _DETAILS.split(text)
    details: dict[str, str] = {}
    for number, own in zip(numbered[::2], numbered[1::2], strict=True):
        details.setdefault(number, own)
    above: list[tuple[int, _Step]] = []
    seen = set()
    for indent, name, number in _TREE_LINE.findall(text):
        depth = len(indent.removesuffix("* "))
        while above and above[-1][0] >= depth:
            above.pop()
        above.append((depth, _Step(name, details.get(number, ""))))
        if name == "Scan" and number not in seen:
            seen.add(number)
            yield [step for _, step in reversed(above)]


def _needs(
    query: DataFrame, text: str, paths: list[list[_Step]], table: TableScan, number: int
) -> Needs | None:
    """The optimizer may have made several scans of one part, as for a CTE that is used twice."""
    own = [path for path in paths if _name(number, "x") in path[0].details]
    filters = re.compile(r"(?s)\nPushedFilters: \[(.*)\]\nReadSchema: struct<" + _MARK)
    printed = [filters.search(path[0].details) for path in own]
    if not own or not all(printed) or len(own) != text.count(f"IsNotNull({_name(number, 'x')})"):
        return None
    used = set(re.findall(rf"{_name(number, '')}\d+", text))
    columns = {_name(number, place): field for place, field in enumerate(table.scan.fields)}
    columns = {name: field for name, field in columns.items() if name in used}
    zone = partial(_server_zone, query.sparkSession)
    wheres = [pushed_filters.as_sql(each[1], _MARK, columns, zone) for each in printed if each]
    limits = [_limit(path) for path in own]
    orders = {_is_ordered(path) for path in own}
    return Needs(
        tuple(columns.values()),
        _both(_either(wheres), _on_partitions(query, own, table, columns, number)),
        is_filtered=not all(_keeps_all(path[1:]) for path in own),
        limit=None if None in limits else max(each or 0 for each in limits),
        is_ordered=True if True in orders else None if None in orders else False,
        is_by_position=bool(BY_POSITION.search(text) or _SAMPLE.search(text)),
        is_joined=any(step.name.endswith(("Join", "CartesianProduct")) for path in own for step in path),
    )


def _on_partitions(
    query: DataFrame,
    paths: Sequence[Sequence[_Step]],
    table: TableScan,
    columns: Mapping[str, Field],
    number: int,
) -> str | None:
    """Only if Spark has filters on partition columns that it has not pushed."""
    partition_fields = table.state.schema.partition_fields
    keys = {
        n: f for n, f in columns.items() if f in partition_fields and f.type.kind in partition_filters.KINDS
    }
    if not keys or is_remote(query):
        return None
    key = re.compile(rf"\b({'|'.join(keys)})\b")
    tested = (step.details for path in paths for step in path[1:3] if step.name == "Filter")
    conditions = "".join(each.split("\n\n")[0].partition("\nCondition : ")[2] for each in tested)
    pushed = "".join(
        path[0].details.partition("\nPushedFilters: ")[2].partition("\nReadSchema")[0] for path in paths
    )
    if len(key.findall(conditions)) <= len(key.findall(pushed)):
        return None
    scans = list(scan_filters(query, _name(number, "x")))
    if len(scans) != len(paths):
        return None
    terms = (partition_filters.as_sql(query.sparkSession, table.state, keys, filters) for filters in scans)
    return _either([" AND ".join(own) or None for own in terms])


def _both(first: str | None, second: str | None) -> str | None:
    return f"({first}) AND ({second})" if first and second else first or second


def _either(wheres: Sequence[str | None]) -> str | None:
    if None in wheres:
        return None
    return wheres[0] if len(set(wheres)) == 1 else " OR ".join(f"({each})" for each in wheres)


def _is_own_filter(step: _Step) -> bool:
    return bool(
        re.search(rf"\nCondition : isnotnull\({_MARK}_\d+_x#\d+\)\s*$", step.details.split("\n\n")[0])
    )


def _keeps_all(steps: Sequence[_Step]) -> bool:
    return all(step.name != "Filter" or _is_own_filter(step) for step in steps)


def _limit(path: Sequence[_Step]) -> int | None:
    for step in path[1:]:
        if step.name in ("CollectLimit", "LocalLimit"):
            found = re.search(r"\nArguments: (\d+)", step.details)
            return int(found[1]) if found else None
        if step.name not in ("Project", "ColumnarToRow") and not _is_own_filter(step):
            return None
    return None


def _is_ordered(path: Sequence[_Step]) -> bool | None:
    for step in path[1:]:
        if step.name.endswith(("Limit", "Tail")) or step.name in ("TakeOrderedAndProject", "Window"):
            return True
        if step.name.endswith(("Aggregate", "Join")):
            return bool(_BY_ORDER.search(step.details))
    return None


def _server_zone(spark: SparkSession) -> tzinfo | None:
    """The JVM's own, which need not be the session's. None if the server does not tell."""
    if spark not in _server_zones:
        zone: tzinfo | None = None
        with suppress(Error, ZoneInfoNotFoundError, ValueError), on_driver():
            asked = unextended(spark).sql("SELECT java_method('java.time.ZoneId', 'systemDefault')")
            name = asked.collect()[0][0]
            zone = timezone.utc if name in ("UTC", "Etc/UTC", "GMT", "Z") else ZoneInfo(name)
        _server_zones[spark] = zone
    return _server_zones[spark]
