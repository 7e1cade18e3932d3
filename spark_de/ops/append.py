"""Append and overwrite."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

import pyarrow as pa

from spark_de.commit.change import Change
from spark_de.format import options
from spark_de.format.manifest import Partition
from spark_de.read.state import TableState
from spark_de.read.stitch import BATCH_ROWS
from spark_de.tasks import LocalRunner
from spark_de.write.rolling import NewGroup, check_rows, write_rows
from spark_de.write.target import Target

#: `dynamic` replaces only the partitions that get rows.
Mode = Literal["append", "overwrite", "dynamic"]

_BYTES_PER_THREAD = 64 * 2**20


def write_local(target: Target, data: pa.Table | pa.RecordBatchReader) -> list[NewGroup]:
    """Write data that is already in this process. A large table is shared among threads."""
    check_rows(target.schema, data.schema)
    if not isinstance(data, pa.Table):
        return write_rows(target, data)
    runner, unit = LocalRunner(), target.option(options.TARGET_FILE_ROWS) or 1
    parts = max(1, min(runner.slots, data.nbytes // _BYTES_PER_THREAD))
    step = max(math.ceil(data.num_rows / parts / unit), 1) * unit
    slices = (data.slice(start, step).to_batches(4 * BATCH_ROWS) for start in range(0, data.num_rows, step))
    return [
        group for part in runner.run([partial(write_rows, target, each) for each in slices]) for group in part
    ]


def new_rows(state: TableState, groups: Iterable[NewGroup], mode: Mode) -> Change:
    staged = tuple(groups)
    dropped: Callable[[Partition], bool] | None = None
    if mode == "overwrite" or (mode == "dynamic" and not state.schema.partition_keys):
        dropped = _every
    elif mode == "dynamic" and staged:
        dropped = {group[0].partition for group in staged}.__contains__
    return Change(state, "APPEND" if mode == "append" else "OVERWRITE", new_groups=staged, dropped=dropped)


def _every(partition: Partition) -> bool:
    return True
