"""Extend one session: the session object gets our subclass."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.types import quote
from spark_de.sessions import queries, targets
from spark_de.sessions.frame_hooks import hook_frames
from spark_de.sessions.readers import Reader, StreamReader
from spark_de.sessions.recorder import RecordedOptions, hooked
from spark_de.sessions.sql.names import Tables, extended
from spark_de.spark import startup
from spark_de.spark.frames import views
from spark_de.spark.source.registration import register
from spark_de.spark.unextended import Extended
from spark_de.table.catalog import Catalog, registry_of

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def extend(spark: SparkSession, catalog: Catalog | None = None) -> SparkSession:
    """Enable Paimon tables in a session's `spark.sql`, `spark.table`, `spark.read` and DataFrame writers.

    Other formats and other sessions are not affected. Calling it again only changes the catalog, if you pass
    one.

    Args:
        spark: A classic or Spark Connect session.
        catalog: The catalog in which to resolve table names. The default is the directory in the setting
            `spark.paimon_de.warehouse`, or else Spark's own warehouse directory if that is local.

    Returns:
        The same session.

    Examples:
        >>> spark = de.extend(spark, de.Catalog("warehouse"))
        >>> spark.range(3).write.format("paimon_de").saveAsTable("ml.numbers")
        >>> spark.table("ml.numbers").count()
        3
    """
    if not (hasattr(spark, "read") and hasattr(spark, "dataSource")):
        raise InvalidInput(f"`extend` takes a SparkSession of Spark 4, not a {type(spark).__name__}.")
    if catalog is not None:
        registry_of(catalog)  # refuses anything but a Catalog
    register(spark)
    startup.unasked.discard(spark)
    _extend(spark, catalog or extended.get(spark))
    return spark


def session() -> SparkSession:
    """Return the active Spark session, or start a local one.

    Returns:
        The session. A new session is tuned for this machine and extended. An existing session is left as it
        is, so pass it to `extend` if you need that.

    Examples:
        >>> spark = de.session()
        >>> spark.range(3).count()
        3
    """
    spark = startup.session()
    return extend(spark) if spark in startup.started else spark


def _extend(spark: Any, catalog: Catalog | None) -> None:
    if spark not in extended:
        hook_frames(spark.range(0).__class__, _extend)
    hooked(spark, _Session)
    extended[spark] = catalog


class _Session(Extended):
    """`newSession` copies the class, so each method asks whether this very session is extended."""

    @property
    def read(self) -> Any:
        plain = super().read  # type: ignore[misc]
        return hooked(plain, Reader, _recorded=RecordedOptions(self)) if self in extended else plain

    @property
    def readStream(self) -> Any:
        plain = super().readStream  # type: ignore[misc]
        return hooked(plain, StreamReader, _recorded=RecordedOptions(self)) if self in extended else plain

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

    def currentDatabase(self) -> str:
        tables = Tables(self._extended)
        return tables.database if tables.has_left_spark else tables.sparks_database

    def setCurrentDatabase(self, dbName: str) -> None:
        parts = targets.name_parts(dbName) or [dbName]
        self._extended.sql(f"USE {'.'.join(map(quote, parts))}")

    def setCurrentCatalog(self, catalogName: str) -> None:
        self._extended.sql(f"SET CATALOG {quote(catalogName)}")

    def cacheTable(self, tableName: str, *given: Any, **named: Any) -> None:
        if targets.find(self._extended, tableName)[1] is not None:
            raise Unsupported("A Paimon table cannot be cached by name. Call cache() on a DataFrame of it.")
        views.prepare_cache(self._extended, targets.name_parts(tableName))
        super().cacheTable(tableName, *given, **named)  # type: ignore[misc]

    def refreshTable(self, tableName: str) -> None:
        """Every read of ours sees the latest snapshot anyway."""
        _, place = targets.find(self._extended, tableName)
        if place is None:
            super().refreshTable(tableName)  # type: ignore[misc]
