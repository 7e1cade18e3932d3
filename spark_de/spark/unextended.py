"""Spark's own methods of a session, for calls that `de.extend` must not catch again."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Extended:
    """In an extended session's class, it stands between our methods and Spark's."""


def unextended(spark: SparkSession) -> SparkSession:
    return cast("SparkSession", super(Extended, spark)) if isinstance(spark, Extended) else spark
