"""Read rows by their ids, in any order and from several groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from spark_de.format.arrow_types import arrow_schema
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.cursor import GroupCursor
from spark_de.read.stitch import BATCH_ROWS, GroupReader
from spark_de.storage import Store
from spark_de.values import large


def gather(
    store: Store, schema: Schema, groups: Sequence[RangeGroup], fields: Sequence[Field], row_ids: np.ndarray
) -> Iterator[pa.RecordBatch]:
    """Deleted rows too, with BLOBs as descriptors. Unless the ids ascend, all their rows are held in memory."""
    if (np.diff(row_ids) > 0).all():
        for group in groups:
            if len(own := row_ids[ranges.inside(row_ids, group.rows)]):
                yield from GroupCursor(GroupReader(store, schema, group, fields)).take(own)
        return
    ascending, places = np.unique(row_ids, return_inverse=True)
    rows = gather_table(store, schema, groups, fields, ascending)
    yield from large.joined_batches(large.take_rows(rows, places), BATCH_ROWS)


def gather_table(
    store: Store, schema: Schema, groups: Sequence[RangeGroup], fields: Sequence[Field], row_ids: np.ndarray
) -> pa.Table:
    layout = arrow_schema(fields, descriptors=True)
    return pa.Table.from_batches(gather(store, schema, groups, fields, row_ids), layout)


def side_by_side(
    left: Iterable[pa.RecordBatch], right: Iterable[pa.RecordBatch]
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """Pairs of equal length, out of two streams of the same number of rows."""
    others = iter(right)
    other = None
    for own in left:
        while len(own):
            other = other or next(others)
            count = min(len(own), len(other))
            yield own[:count], other[:count]
            own = own[count:]
            other = other[count:]
