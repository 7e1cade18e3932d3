"""Cut, join and reorder rows so that no Arrow array outgrows its 2 GB of text, bytes or list elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.format.arrow_types import is_bytes, is_text
from spark_de.format.nested import split_list

#: Far enough below the limit that a few such batches can still be joined.
MOST_BYTES = 256 * 2**20


def rows_that_repeat(constant_bytes: int) -> int:
    """How many rows a batch may have if each gets its own copy of some constants."""
    return max(MOST_BYTES // 4 // max(constant_bytes, 1), 1)


def cut(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Slices of bounded size, unless a single row is larger."""
    if len(batch) < 2 or batch.get_total_buffer_size() <= MOST_BYTES or batch.nbytes <= MOST_BYTES:
        yield batch
        return
    yield from cut(batch[: len(batch) // 2])
    yield from cut(batch[len(batch) // 2 :])


def joined_batches(table: pa.Table, most_rows: int) -> Iterator[pa.RecordBatch]:
    """The rows in order, in batches of `most_rows` wherever their size allows."""
    for start in range(0, len(table), most_rows):
        part = table.slice(start, most_rows)
        if len(part) > 1 and part.nbytes > MOST_BYTES:
            yield from joined_batches(part, (len(part) + 1) // 2)
        else:
            yield from part.combine_chunks().to_batches()


def take_rows(table: pa.Table, positions: np.ndarray) -> pa.Table:
    """`Table.take` for any size. Arrow's own joins all chunks first, and gives its result as one."""
    if not len(positions):
        return table.slice(0, 0)
    if all(map(pa.types.is_primitive, table.schema.types)):
        return table.take(positions)
    repeats = int(np.bincount(positions).max())
    if table.get_total_buffer_size() * repeats <= 4 * MOST_BYTES:
        return table.take(positions)
    batches = table.to_batches()
    starts = np.cumsum([0, *map(len, batches)])
    sizes = np.concatenate([sum(map(_row_sizes, batch.columns)) for batch in batches])
    shares = np.cumsum(sizes[positions]) // MOST_BYTES
    edges = [0, *(np.flatnonzero(np.diff(shares)) + 1), len(positions)]
    parts = [_gather(batches, starts, positions[start:stop]) for start, stop in pairwise(edges)]
    return pa.Table.from_batches(parts, table.schema)


def split_rows(table: pa.Table, parts: Sequence[np.ndarray]) -> Iterator[pa.Table]:
    """The rows at each of some arrays of positions. Unlike a slice, such a table pickles without the others' rows."""
    ordered = take_rows(table, np.concatenate(parts))
    start = 0
    for positions in parts:
        yield take_rows(ordered.slice(start, len(positions)), np.arange(len(positions)))
        start += len(positions)


def _gather(batches: list[pa.RecordBatch], starts: np.ndarray, positions: np.ndarray) -> pa.RecordBatch:
    distinct, order = np.unique(positions, return_inverse=True)
    edges = distinct.searchsorted(starts)
    parts = [
        batch.take(distinct[first:last] - start)
        for batch, start, (first, last) in zip(batches, starts[:-1], pairwise(edges), strict=True)
        if first < last
    ]
    return pa.concat_batches(parts).take(order)


def _row_sizes(array: pa.Array) -> np.ndarray:
    """About how many bytes each row takes."""
    fixed = np.full(len(array), 8, np.int64)
    if is_text(array.type) or is_bytes(array.type):
        return fixed + np.asarray(pc.binary_length(array).fill_null(0))
    if pa.types.is_struct(array.type):
        return sum(map(_row_sizes, array.flatten()), fixed)
    if not pa.types.is_nested(array.type):
        return fixed
    lengths, items = split_list(array)
    if pa.types.is_primitive(items.type):
        return fixed * (lengths + 1)
    before = np.concatenate(([0], np.cumsum(_row_sizes(items))))
    ends = np.cumsum(lengths)
    return fixed + np.asarray(before[ends] - before[ends - lengths])
