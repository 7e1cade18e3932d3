"""What can stand in a FROM clause: a table, a system table, a search, the change feed, or a given DataFrame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from spark_de.errors import InvalidInput, Unsupported
from spark_de.ops import system_tables
from spark_de.read.scan import query
from spark_de.read.state import Version
from spark_de.sessions.sql import searches
from spark_de.sessions.sql.names import FORMAT, Place, Tables
from spark_de.spark import versions
from spark_de.spark.frames.arrow_scan import pruning_filter
from spark_de.spark.frames.frame import arrow_frame, table_frame
from spark_de.spark.source.options import reopening
from spark_de.spark.unextended import unextended
from spark_de.table.context import context_of
from spark_de.table.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_INCREMENTAL = (
    "paimon_incremental_query",
    "paimon_incremental_between_timestamp",
    "paimon_incremental_to_auto_tag",
)
FUNCTIONS = (*searches.FUNCTIONS, "table_changes", *_INCREMENTAL)


class Readable(NamedTuple):
    """`read` takes the columns that the query may use, None for all, and its WHERE over those.

    One without `columns` is always read whole. `system` columns can be named, and `*` leaves them out.
    """

    read: Callable[[list[str] | None, str | None], DataFrame]
    columns: Sequence[str] = ()
    system: Sequence[str] = ()
    shows_system: bool = False


def of_frame(frame: DataFrame) -> Readable:
    return Readable(lambda columns, hint: frame)


def of_table(tables: Tables, place: Place, table: Table, version: Version) -> Readable:
    state = context_of(table).state(tables.pinned(table) if version is None else version)
    if place.system not in (None, system_tables.ROW_TRACKING):
        return of_frame(arrow_frame(tables.spark, system_tables.system_table(state, str(place.system))))
    schema = state.schema

    def read(columns: list[str] | None, hint: str | None) -> DataFrame:
        if columns == []:
            columns = [schema.normal_fields[0].name]
        return table_frame(tables.spark, state, columns, None, None, hint=hint, ordered=False)

    names = [field.name for field in schema.fields]
    return Readable(read, names, [field.name for field in schema.system_fields], place.system is not None)


def of_call(tables: Tables, place: Place, function: str, arguments: Sequence[Any]) -> Readable:
    if function in _INCREMENTAL:
        raise Unsupported(
            f"{function} is not supported. Use table_changes('table', first_version, last_version)."
        )
    table = tables.open(place)
    if function == "table_changes":
        return of_frame(_change_feed(tables, table, arguments))
    state = context_of(table).state(tables.pinned(table))
    schema = state.schema

    def read(columns: list[str] | None, hint: str | None) -> DataFrame:
        searcher = searches.Searcher(context_of(table), state, pruning_filter(tables.spark, schema, hint))
        names = [field.name for field in schema.fields] if columns is None else columns
        stored = [name for name in names if name != searches.SCORE]
        fields = query.select(schema, stored) if stored else ()
        rows = searcher.rows(searches.call(function, searcher, arguments), fields)
        return arrow_frame(tables.spark, rows.select(names or [searches.SCORE]))

    system = [*(field.name for field in schema.system_fields), searches.SCORE]
    return Readable(read, [field.name for field in schema.fields], system)


def _change_feed(tables: Tables, table: Table, arguments: Sequence[Any]) -> DataFrame:
    """As in Delta, a number is a version and text is a time."""
    if not 1 <= len(arguments) <= 2 or not all(isinstance(each, int | str | datetime) for each in arguments):
        raise InvalidInput("Write table_changes(table, start[, end]), with versions or with timestamps.")
    given = reopening(context_of(table).log) | {
        "readChangeFeed": "true",
        "timeZone": versions.time_zone(tables.spark),
    }
    for end, value in zip(("starting", "ending"), arguments, strict=False):
        # Spark hands a timestamp over in this process's zone.
        text = value.astimezone().isoformat() if isinstance(value, datetime) else str(value)
        given[end + ("Version" if isinstance(value, int) else "Timestamp")] = text
    return unextended(tables.spark).read.format(FORMAT).options(**given).load()
