"""Name our jobs in Spark's UI."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from spark_de.internals.spark import is_remote
from spark_de.tasks import current_job

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_DESCRIPTION = "spark.job.description"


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
