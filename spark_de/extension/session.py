"""Extend one session.

The session object gets our subclass. A DataFrame cannot, as Spark makes new ones all the time. So its class gets
our four writers, each of which is Spark's own unless the DataFrame's session is extended.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any

from spark_de.errors import InvalidInput, Unsupported
from spark_de.extension import queries, targets
from spark_de.extension.hooks import Told, hooked
from spark_de.extension.readers import Reader, StreamReader
from spark_de.extension.writers import StreamWriter, Writer, WriterTo
from spark_de.script.names import Tables, extended
from spark_de.spark import startup
from spark_de.spark.registration import register
from spark_de.spark.unextended import Extended
from spark_de.table.catalog import Catalog, registry_of

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def extend(spark: SparkSession, catalog: Catalog | None = None) -> SparkSession:
    """Teach this session Paimon tables: in `spark.sql`, `spark.table`, `spark.read` and every DataFrame's writers.

    Names are those of `catalog`. Returns the same session. Calling it again changes at most the catalog, and
    other formats and sessions stay as they are.
    """
    if not (hasattr(spark, "read") and hasattr(spark, "dataSource")):
        raise InvalidInput(f"`extend` takes a SparkSession of Spark 4, not a {type(spark).__name__}.")
    registry_of(catalog)
    register(spark)
    _extend(spark, catalog or extended.get(spark))
    return spark


def session() -> SparkSession:
    """The active Spark session, or else a new one that is tuned for this machine and extended."""
    spark = startup.session()
    return extend(spark) if spark in startup.started else spark


def _extend(spark: Any, catalog: Catalog | None) -> None:
    if spark not in extended:
        _hook_writers(spark.range(0).__class__)
    hooked(spark, _Session)
    extended[spark] = catalog


class _Session(Extended):
    """`newSession` copies the class, so each method asks whether this very session is extended."""

    @property
    def read(self) -> Any:
        plain = super().read  # type: ignore[misc]
        return hooked(plain, Reader, _told=Told(self)) if self in extended else plain

    @property
    def readStream(self) -> Any:
        plain = super().readStream  # type: ignore[misc]
        return hooked(plain, StreamReader, _told=Told(self)) if self in extended else plain

    @property
    def catalog(self) -> Any:
        plain = super().catalog  # type: ignore[misc]
        return hooked(copy(plain), _Catalog, _extended=self) if self in extended else plain

    def sql(self, sqlQuery: str, args: Any = None, **kwargs: Any) -> Any:
        if self in extended:
            return queries.sql(self, sqlQuery, args, kwargs)
        return super().sql(sqlQuery, args, **kwargs)  # type: ignore[misc]

    def table(self, tableName: str) -> Any:
        if self in extended and isinstance(tableName, str):
            return self.read.table(tableName)
        return super().table(tableName)  # type: ignore[misc]


class _Catalog:
    _extended: Any

    def tableExists(self, tableName: str, dbName: str | None = None) -> bool:
        tables, place = targets.find(self._extended, tableName if dbName is None else f"{dbName}.{tableName}")
        if place is not None:
            return tables.exists(place)
        return bool(super().tableExists(tableName, dbName))  # type: ignore[misc]

    def databaseExists(self, dbName: str) -> bool:
        if Tables(self._extended).has_database(dbName):
            return True
        return bool(super().databaseExists(dbName))  # type: ignore[misc]

    def refreshTable(self, tableName: str) -> None:
        """Every read of ours sees the latest snapshot anyway."""
        _, place = targets.find(self._extended, tableName)
        if place is None:
            super().refreshTable(tableName)  # type: ignore[misc]


@cache
def _hook_writers(frames: Any) -> None:
    frames.write = property(_for_extended(frames.write.fget, Writer))
    frames.writeStream = property(_for_extended(frames.writeStream.fget, StreamWriter))
    frames.writeTo = _for_extended(frames.writeTo, WriterTo)
    frames.mergeInto = _refusing_ours(frames.mergeInto)


def _refusing_ours(merge_into: Callable[..., Any]) -> Callable[..., Any]:
    """Spark would say that there is no such table."""

    @wraps(merge_into)
    def writer(frame: Any, table: str, condition: Any) -> Any:
        spark = frame.sparkSession
        if spark in extended and targets.find(spark, table)[1] is not None:
            raise Unsupported(
                "A Paimon table has no `mergeInto`. Use MERGE INTO in spark.sql, or Table.merge."
            )
        return merge_into(frame, table, condition)

    return writer


def _for_extended(make: Callable[..., Any], ours: type) -> Callable[..., Any]:
    @wraps(make)
    def writer(frame: Any, *given: Any, **named: Any) -> Any:
        plain = make(frame, *given, **named)
        spark = frame.sparkSession
        if spark not in extended:
            return plain
        name = next(iter((*given, *named.values())), None)
        extend_batch = partial(_extend, catalog=extended[spark])
        return hooked(plain, ours, _told=Told(spark, frame), _name=name, _extend=extend_batch)

    return writer
