"""Lets Spark find the `paimon_de` format without a call to `spark_de.register`."""

from spark_de.spark.source.data_source import PaimonDataSource as DefaultSource

__all__ = ["DefaultSource"]
