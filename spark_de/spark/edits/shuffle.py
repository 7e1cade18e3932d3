"""Bring decided rows to the tasks that write their groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from spark_de.layout.splits import Piece, split
from spark_de.ops.edit.actions import ActionWriter
from spark_de.spark.runner.partitioning import keys_by_partition
from spark_de.spark.runner.spark_runner import SparkRunner
from spark_de.tasks import parallelism

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

ROW = "__row"
ACTION = "__action"


def by_group(
    frame: DataFrame,
    pieces: Sequence[Piece],
    writer: ActionWriter,
    row_id: Column,
    spread: Column | None = None,
) -> DataFrame:
    """Shuffle and sort by row id, to tasks of about equal work. Rows without one go by `spread`."""
    from pyspark.sql import functions as F

    slots = parallelism(SparkRunner(frame.sparkSession))
    fields = [path[0] for action in writer.actions if action.kind == "update" for path in action.paths]
    starts = [share[0].rows.start for share in split(pieces, fields, writer.target.schema, slots)]
    tasks = max(len(starts), 1 if spread is None else slots)
    keys = keys_by_partition(tasks)
    key = F.expr(_search("__key", starts or [0], keys))
    if spread is not None:
        anywhere = F.get(F.array(*map(F.lit, keys)), F.pmod(spread, F.lit(tasks)).cast("int"))
        key = F.when(F.col("__key").isNull(), anywhere).otherwise(key)
    keyed = frame.withColumn("__key", row_id).withColumn("__key", key)
    return keyed.repartition(tasks, "__key").drop("__key").sortWithinPartitions(row_id)


def _search(column: str, starts: Sequence[int], keys: Sequence[int]) -> str:
    """A binary search, as SQL, for the key of the last start that is not above `column`."""
    if len(starts) == 1:
        return str(keys[0])
    middle = len(starts) // 2
    below = _search(column, starts[:middle], keys)
    above = _search(column, starts[middle:], keys[middle:])
    return f"IF({column} < {starts[middle]}, {below}, {above})"
