"""Drop deleted rows from Spark's own Parquet scan, with no Python and no join.

The test is a plain filter on one array. Spark puts a query's own filters behind it, so they never meet a
deleted row, and still prune. A join would have them pushed in front.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from spark_de.layout.groups import RangeGroup
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan.rows import Scan
from spark_de.spark.frames.local import local_frame

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

_MOST_FILES = 1024
_MOST_BYTES = 16 * 2**20  # every task gets the array
_MOST_CONSTANT_WORDS = 2**13
_BLOCK_WORDS = 64
_BLOCK_ROWS = 64 * _BLOCK_WORDS


def fits(groups: Iterable[RangeGroup]) -> bool:
    """Whether the deletes are few enough, or in few enough rows, to be sent to every task."""
    sizes = []
    for group in groups:
        if group.deletion:
            blocks = len(group.rows) // _BLOCK_ROWS + 1
            touched = min(blocks, group.deletion.slot.cardinality or blocks)
            sizes.append(8 * (blocks + touched * _BLOCK_WORDS))
    return len(sizes) <= _MOST_FILES and sum(sizes) <= _MOST_BYTES


def without_deleted(frame: DataFrame, scan: Scan, groups: Mapping[int, RangeGroup], key: str) -> DataFrame:
    """`key` is SQL for the key of a row's group. Either all the groups have deletes, or none."""
    from pyspark.sql import functions as F

    if not any(group.deletion for group in groups.values()):
        return frame
    keys = np.array(list(groups))
    slots = next(
        size for size in count(len(keys), len(keys) // 8 + 1) if len(np.unique(keys % size)) == len(keys)
    )
    numbers = _as_array(scan, groups, slots)
    array = _as_column(frame, numbers)
    row = "_metadata.row_index"
    blocks = array[F.expr(f"{key} % {slots}")]
    words = array[blocks + F.expr(f"{row} DIV {_BLOCK_ROWS}")]
    word = array[words + F.expr(f"shiftright({row}, 6) & {_BLOCK_WORDS - 1}")]
    return frame.where(F.bit_get(word, F.expr(f"int({row} & 63)")) == 0)


def _as_column(frame: DataFrame, numbers: np.ndarray) -> Column:
    """A subquery takes a job of its own, and a constant is printed into every plan."""
    from pyspark.sql import functions as F

    if len(numbers) <= _MOST_CONSTANT_WORDS:
        return F.expr(f"CAST(split('{','.join(map(str, numbers.tolist()))}', ',') AS ARRAY<BIGINT>)")
    table = pa.table({"numbers": pa.ListArray.from_arrays([0, len(numbers)], numbers)})
    return local_frame(frame.sparkSession, table).scalar()


def _as_array(scan: Scan, groups: Mapping[int, RangeGroup], slots: int) -> np.ndarray:
    """A slot says where its group's list of blocks starts, and that list where each block's bits start.

    All blocks without a deleted row share the empty one, which follows the slots.
    """
    head = np.zeros(slots + _BLOCK_WORDS, np.int64)
    parts = [head]
    end = len(head)
    for key, group in groups.items():
        positions = hidden_rows(scan.store, scan.schema, group.deletion, group.rows) - group.rows.start
        touched, places = np.unique(positions // _BLOCK_ROWS, return_inverse=True)
        blocks = np.full(len(group.rows) // _BLOCK_ROWS + 1, slots, np.int64)
        blocks[touched] = end + len(blocks) + np.arange(len(touched)) * _BLOCK_WORDS
        bits = np.zeros(len(touched) * _BLOCK_ROWS, np.bool_)
        bits[places * _BLOCK_ROWS + positions % _BLOCK_ROWS] = True
        words = np.packbits(bits, bitorder="little").view("<i8")
        head[key % slots] = end
        parts += [blocks, words]
        end += len(blocks) + len(words)
    return np.concatenate(parts)
