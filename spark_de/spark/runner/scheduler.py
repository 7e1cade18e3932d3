"""Count slots, and name and cancel jobs. A classic session does so through a context that Spark Connect lacks."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from spark_de.internals.spark import is_remote
from spark_de.spark import versions
from spark_de.spark.errors import on_driver
from spark_de.tasks import current_job

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_DESCRIPTION = "spark.job.description"
_RECOUNT_SECONDS = 60
#: For each session of Spark Connect: its slots, and when they were counted.
_counted: WeakKeyDictionary[SparkSession, tuple[int, float]] = WeakKeyDictionary()


def slots(spark: SparkSession) -> int:
    """Spark's default parallelism."""
    if not is_remote(spark):
        chosen = versions.setting(spark, "spark.sql.leafNodeDefaultParallelism")
        return int(chosen or spark.sparkContext.defaultParallelism)
    count, counted_at = _counted.get(spark, (0, 0.0))
    if not count or time.monotonic() - counted_at > _RECOUNT_SECONDS:
        count = _count_slots(spark)
        _counted[spark] = count, time.monotonic()
    return count


def _count_slots(spark: SparkSession) -> int:
    """Spark Connect has no call for the default parallelism, but a range is cut by it."""
    last_row = spark.range(2**16).where("id = 65535")
    with on_driver():
        return int(last_row.selectExpr("spark_partition_id()").collect()[0][0]) + 1


@contextmanager
def tagged(spark: SparkSession) -> Iterator[Callable[[], None]]:
    """Gives a function that cancels the block's jobs. A classic session's own tags would serve only this thread."""
    tag = f"spark-de-{uuid.uuid4().hex}"
    interrupt: Callable[[str], object]
    if is_remote(spark):
        add, interrupt, remove = spark.addTag, spark.interruptTag, spark.removeTag
    else:
        context = spark.sparkContext
        add, interrupt, remove = context.addJobTag, context.cancelJobsWithTag, context.removeJobTag

    def cancel() -> None:
        with suppress(Exception):
            interrupt(tag)

    add(tag)
    try:
        yield cancel
    finally:
        with suppress(Exception):
            remove(tag)


@contextmanager
def described(job: DataFrame, work: Any) -> Iterator[None]:
    """For running `job`, whose tasks call `work`. A user's own description stays in front. Spark Connect has none."""
    if is_remote(job):
        yield
        return
    context = job.sparkSession.sparkContext
    users = context.getLocalProperty(_DESCRIPTION)
    ours = f"spark-de: {current_job().name or _subject(work)}"
    context.setLocalProperty(_DESCRIPTION, f"{users} ({ours})" if users else ours)
    try:
        yield
    finally:
        context.setLocalProperty(_DESCRIPTION, users)  # type: ignore[arg-type]


def _subject(work: Any) -> str:
    """The module of a task says what it does, as in "maintenance compact"."""
    while isinstance(work, partial):
        work = work.func
    module = str(getattr(work, "__module__", "task"))
    return " ".join(module.removeprefix("spark_de.").split(".")[-2:])
