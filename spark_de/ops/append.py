"""Append and overwrite."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Literal

import pyarrow as pa

from spark_de.commit.change import Emptying, RowChange
from spark_de.format import options
from spark_de.format.manifest import Partition
from spark_de.read.state import TableState
from spark_de.read.stitch import BATCH_ROWS
from spark_de.tasks import Runner
from spark_de.values import large
from spark_de.write.rolling import NewGroup, check_rows, write_rows
from spark_de.write.target import Target

#: `dynamic` replaces only the partitions that get rows.
Mode = Literal["append", "overwrite", "dynamic"]

_BYTES_PER_THREAD = 64 * 2**20
_SMALL_BATCH_BYTES = 2**20


def write_local(target: Target, data: pa.Table | pa.RecordBatchReader, runner: Runner) -> list[NewGroup]:
    """Write data that is already in this process. A large table is shared among threads."""
    check_rows(target.schema, data.schema)
    if not isinstance(data, pa.Table):
        return write_rows(target, data)
    unit = target.option(options.TARGET_FILE_ROWS) or 1
    parts = max(1, min(runner.local.slots, data.nbytes // _BYTES_PER_THREAD))
    step = max(math.ceil(data.num_rows / parts / unit), 1) * unit
    slices = (_batches(target, data.slice(start, step)) for start in range(0, data.num_rows, step))
    written = runner.local.run([partial(write_rows, target, each) for each in slices])
    return [group for part in written for group in part]


def _batches(target: Target, data: pa.Table) -> Iterable[pa.RecordBatch]:
    """With more partitions than open files, each batch may start a file in each, so small ones are joined."""
    batches: list[pa.RecordBatch] = data.to_batches(4 * BATCH_ROWS)
    if target.schema.partition_keys and data.nbytes < len(batches) * _SMALL_BATCH_BYTES:
        with suppress(pa.ArrowException):  # it cannot join every layout
            return list(large.joined_batches(data, 32 * BATCH_ROWS))
    return batches


def new_rows(state: TableState, groups: Iterable[NewGroup], mode: Mode) -> RowChange:
    staged = tuple(groups)
    if mode == "append":
        return RowChange(state, "APPEND", new_groups=staged)
    if mode == "overwrite" or not state.schema.partition_keys:
        return overwriting(state, staged, lambda partition: True)
    if not staged:
        return RowChange(state, "OVERWRITE")
    return overwriting(state, staged, {group[0].partition for group in staged}.__contains__)


def overwriting(
    state: TableState, groups: Iterable[NewGroup], replaced: Callable[[Partition], bool]
) -> RowChange:
    return RowChange(
        state, "OVERWRITE", new_groups=tuple(groups), emptied=(Emptying(replaced, only_seen=False),)
    )
