"""Append and overwrite."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

import pyarrow as pa

from spark_de.commit.change import Emptying, RowChange, Scope, Unchanged, reads_of
from spark_de.format import options
from spark_de.format.features import check_deletable
from spark_de.format.metadata import adopted
from spark_de.format.metadata.manifest import Partition
from spark_de.layout.groups import RangeGroup
from spark_de.read.deletes import live_rows
from spark_de.read.state import TableState
from spark_de.read.stitch import BATCH_ROWS
from spark_de.tasks import Runner
from spark_de.values import large
from spark_de.write.editor import Editor
from spark_de.write.rolling import NewGroup, check_rows, write_rows
from spark_de.write.target import Target

#: `dynamic` replaces only the partitions that get rows.
Mode = Literal["append", "overwrite", "dynamic"]

_BYTES_PER_THREAD = 64 * 2**20
#: Smaller batches are joined. An append to 400 partitions then takes a quarter of the time, and of the files.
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


def new_rows(
    state: TableState, groups: Iterable[NewGroup], mode: Mode, seen: TableState | None = None
) -> RowChange:
    """`seen` is the state of the table from which the rows may have been computed."""
    staged = tuple(groups)
    if mode == "append":
        return RowChange(state, "APPEND", new_groups=staged)
    if mode == "overwrite" or not state.schema.partition_keys:
        return overwriting(state, staged, lambda partition: True, seen)
    if not staged:
        return RowChange(state, "OVERWRITE")
    return overwriting(state, staged, {group[0].partition for group in staged}.__contains__, seen)


def overwriting(
    state: TableState,
    groups: Iterable[NewGroup],
    replaced: Callable[[Partition], bool],
    seen: TableState | None,
) -> RowChange:
    unchanged = (Unchanged(seen, replaced),) if seen else ()
    change = RowChange(state, "OVERWRITE", new_groups=tuple(groups), unchanged=unchanged)
    if adopted.SOURCE_OPTION in state.schema.options:
        return _hiding(change, [group for group in state.groups() if replaced(group.partition)])
    return replace(change, emptied=(Emptying(replaced, only_seen=False),))


def _hiding(change: RowChange, groups: Sequence[RangeGroup]) -> RowChange:
    """An adopted table deletes the rows that it replaces. They must stay known, should the source rewrite them."""
    state = change.base
    try:
        check_deletable(state.schema)
        with Editor(Target(state.store, state.schema), groups, ()) as editor:
            for group in groups:
                editor.delete(live_rows(state.store, state.schema, group))
            edits = tuple(editor.close())
    except Exception:
        change.discard()
        raise
    return replace(change, edits=edits, reads=reads_of(groups, ()), scopes=(Scope(None, "replace"),))
