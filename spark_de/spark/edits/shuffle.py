"""Bring decided rows to the tasks that write their groups."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import TYPE_CHECKING

from spark_de.layout.splits import Piece, split
from spark_de.ops.edit.actions import ActionWriter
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
    keys = _keys_by_partition(tasks)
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


@cache
def _keys_by_partition(partitions: int) -> list[int]:
    """An INT for each partition that Spark hashes to it. Plain numbers would collide and idle tasks."""
    found: dict[int, int] = {}
    for key in count():
        found.setdefault(_murmur3(key) % partitions, key)
        if len(found) == partitions:
            break
    return [found[index] for index in range(partitions)]


def _murmur3(value: int) -> int:
    """Spark's `hash` of an INT."""

    def rotated(word: int, by: int) -> int:
        word &= 0xFFFFFFFF
        return (word << by | word >> (32 - by)) & 0xFFFFFFFF

    state = (rotated(42 ^ rotated(value * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64 & 0xFFFFFFFF) ^ 4
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & 0xFFFFFFFF
    return state - 2**32 if state >= 2**31 else state
