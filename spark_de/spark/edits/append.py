"""Write a DataFrame's rows as new range groups."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from spark_de.internals.spark import to_arrow_schema
from spark_de.read.state import TableState
from spark_de.spark import versions
from spark_de.spark.errors import on_driver
from spark_de.spark.frames.actions import replanned
from spark_de.spark.runner.spark_runner import for_each_partition
from spark_de.write.rolling import NewGroup, check_rows, write_rows
from spark_de.write.target import Target

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def write_frame(state: TableState, frame: DataFrame) -> list[NewGroup]:
    frame = replanned(frame, in_order=False)
    with on_driver():
        check_rows(state.schema, to_arrow_schema(frame.schema))
    target = Target(state.store, state.schema, versions.time_zone(frame.sparkSession))
    return [group for part in for_each_partition(frame, partial(write_rows, target)) for group in part]
