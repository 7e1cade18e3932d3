"""Make the format known to a session."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_registered: WeakSet[SparkSession] = WeakSet()


def register(spark: SparkSession) -> None:
    """Register the `paimon_de` data source with a session. Calling it again does nothing.

    You need this only if the package is not installed where Spark's driver runs, as with Spark Connect.

    Args:
        spark: The session.

    Examples:
        >>> de.register(spark)
        >>> spark.read.format("paimon_de").load(t.path).columns
        ['id', 'dt', 'text', 'stars']
    """
    if spark not in _registered:
        from pyspark.errors import AnalysisException

        from spark_de.spark.source.data_source import PaimonDataSource

        try:
            spark.dataSource.register(PaimonDataSource)
        except AnalysisException as error:
            # Spark 4.0 refuses a format that it has found among the installed packages.
            if "DATA_SOURCE_ALREADY_EXISTS" not in str(error):
                raise
        _registered.add(spark)
