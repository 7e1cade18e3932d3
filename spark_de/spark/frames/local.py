"""A DataFrame of rows that this process holds."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import pyarrow as pa

from spark_de.spark import versions
from spark_de.spark.types import to_spark_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_changing_the_limit = threading.Lock()


def local_frame(spark: SparkSession, table: pa.Table) -> DataFrame:
    """`table` must be in Spark's layout already."""
    rows = table if table.num_rows else []
    schema = to_spark_schema(table.schema)
    with _changing_the_limit:
        limit = versions.setting(spark, versions.BATCH_ROWS)
        if limit is None or int(limit) > 0:
            return spark.createDataFrame(rows, schema)
        # To Spark that means no limit, but PySpark hands it to Arrow as a batch size.
        spark.conf.set(versions.BATCH_ROWS, str(versions.NO_LIMIT))
        try:
            return spark.createDataFrame(rows, schema)
        finally:
            spark.conf.set(versions.BATCH_ROWS, limit)
