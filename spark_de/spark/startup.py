"""Find or start a session."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakSet

from spark_de.errors import Error
from spark_de.spark.source.registration import register
from spark_de.tasks import cpu_count

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

#: The sessions that `session` has started.
started: WeakSet[SparkSession] = WeakSet()
#: Those that only an expression has needed so far. Tasks that need no Spark stay in this process.
unasked: WeakSet[SparkSession] = WeakSet()


def active_session() -> SparkSession | None:
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def session(settings: Mapping[str, str] | None = None) -> SparkSession:
    """The active Spark session, or else a new one that is tuned for this machine and has `settings`."""
    spark = active_session()
    if spark is None:
        spark = _start(settings or {})
        started.add(spark)
    unasked.discard(spark)
    register(spark)
    return spark


def session_for_expressions() -> SparkSession:
    spark = active_session()
    is_unasked = spark is None or spark in unasked
    spark = session()
    if is_unasked:
        unasked.add(spark)
    return spark


def _start(settings: Mapping[str, str]) -> SparkSession:
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.appName("spark-de")
    # Under spark-submit or Spark Connect, someone else has chosen the cluster and its settings.
    if os.environ.keys() & {"SPARK_REMOTE", "PYSPARK_GATEWAY_PORT"}:
        return builder.getOrCreate()
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        where = f"under JAVA_HOME ({home})" if home else "on PATH"
        raise Error(
            f"Spark needs Java 17 or newer, and there is none {where}. Install one, or set JAVA_HOME."
        )
    try:
        with _this_python():
            return builder.config(map={**local_settings(), **settings}).getOrCreate()
    except PySparkRuntimeError as error:
        if error.getCondition() != "JAVA_GATEWAY_EXITED":
            raise
        raise Error(
            "Java exited while starting Spark; its reason is printed above. Spark needs Java 17 or newer."
        ) from None


@contextmanager
def _this_python() -> Iterator[None]:
    """Spark takes the workers' Python from the environment alone, once, as it starts."""
    if "PYSPARK_PYTHON" in os.environ:
        yield
        return
    os.environ["PYSPARK_PYTHON"] = sys.executable
    try:
        yield
    finally:
        del os.environ["PYSPARK_PYTHON"]


def local_settings() -> dict[str, str]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**33
    return {
        "spark.master": f"local[{cpu_count()}]",
        # A laptop's own address comes and goes with its network.
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{max(memory // 4 >> 20, 1024)}m",
        "spark.sql.shuffle.partitions": str(2 * cpu_count()),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "32768",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
        # Listing known local files in a Spark job is slower than doing it on the driver.
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
