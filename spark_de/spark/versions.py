"""What a session's Spark release and settings allow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spark_de.spark.unextended import unextended

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"
NO_LIMIT = 2**31 - 1
#: The settings that change what an expression means, besides the time zone.
DEFAULT_SEMANTICS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.ansi.doubleQuotedIdentifiers": "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.decimalOperations.allowPrecisionLoss": "true",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.timestampType": "timestamp_ltz",
}


def has_arrow_udfs(spark: SparkSession) -> bool:
    """Spark 4.1 and later, on both ends of a Connect session."""
    from pyspark.sql import functions

    return hasattr(functions, "arrow_udf") and not spark.version.startswith("4.0")


def has_default_semantics(spark: SparkSession) -> bool:
    """Whether expressions mean in this session what they mean in our subset."""
    return all((setting(spark, key) or value).lower() == value for key, value in DEFAULT_SEMANTICS.items())


def udf_batch_rows(spark: SparkSession) -> int:
    """The most rows that a UDF gets at once."""
    rows = int(setting(spark, BATCH_ROWS) or 10_000)
    return rows if rows > 0 else NO_LIMIT


def setting(spark: SparkSession, key: str) -> str | None:
    """None if it is unset, or hidden as on serverless compute."""
    from pyspark.errors import PySparkException

    try:
        return spark.conf.get(key, None)
    except PySparkException:
        return None


def is_local(spark: SparkSession) -> bool:
    """Whether the driver runs the tasks itself. A session that hides its master is taken for a cluster."""
    return (setting(spark, "spark.master") or "").partition("[")[0] == "local"


def is_on(spark: SparkSession, key: str, default: bool = False) -> bool:
    return (setting(spark, key) or str(default)).lower() == "true"


def time_zone(spark: SparkSession) -> str:
    """Unlike `setting`, this gives Spark's default. Only where the setting is hidden does it take a query."""
    from pyspark.errors import PySparkException

    try:
        return str(spark.conf.get("spark.sql.session.timeZone"))
    except PySparkException:
        return str(unextended(spark).sql("SELECT current_timezone()").collect()[0][0])
