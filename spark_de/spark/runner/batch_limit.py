"""Lift Spark's byte limit on the Arrow batches that it sends to Python, where no batch can reach it.

To enforce the limit, Spark measures the batch after every row. An append of numeric columns takes 1.6 times the
CPU time with the limit as without it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from spark_de.internals.spark import executed_plan, is_remote
from spark_de.spark import versions
from spark_de.spark.runner.parts import STEP_NAME

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_LIMIT = "spark.sql.execution.arrow.maxBytesPerBatch"
_NO_LIMIT = str(2**31 - 1)
_MOST_BATCH_BYTES = 64 * 2**20  # Spark's own default
_MOST_VALUE_BYTES = 16
_FIXED_WIDTH = re.compile(r"boolean|byte|short|integer|long|float|double|decimal|date|timestamp(_ntz)?|void")
#: The steps of a plan that may send rows to Python. Anything may lie behind an RDD.
_SENDING = re.compile(r"^.*(?:Python|Pandas|Arrow|RDD).*$", re.MULTILINE)


@contextmanager
def without_batch_byte_limit(rows: DataFrame, job: DataFrame) -> Iterator[None]:
    """Use it around the run of `job`, whose last step reads `rows` in Python.

    It sets a local property of this thread, so a limit that the session sets still wins. Spark Connect has no
    local properties, and keeps the limit.
    """
    if is_remote(job) or not (_are_small(rows) and _sends_nothing_else(job)):
        yield
        return
    context = job.sparkSession.sparkContext
    before = context.getLocalProperty(_LIMIT)
    context.setLocalProperty(_LIMIT, before or _NO_LIMIT)
    try:
        yield
    finally:
        context.setLocalProperty(_LIMIT, before)  # type: ignore[arg-type]


def _are_small(rows: DataFrame) -> bool:
    fields = rows.schema.fields
    if not all(_FIXED_WIDTH.fullmatch(field.dataType.typeName()) for field in fields):
        return False
    return len(fields) * _MOST_VALUE_BYTES * versions.udf_batch_rows(rows.sparkSession) <= _MOST_BATCH_BYTES


def _sends_nothing_else(job: DataFrame) -> bool:
    """The limit holds for the whole job, and a user's function may need it."""
    plan = executed_plan(job)
    return sum(f"MapInArrow {STEP_NAME}(" not in step for step in _SENDING.findall(plan)) == 1
