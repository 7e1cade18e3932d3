"""Columns that are looked up row by row, and so only for rows that the other columns' filters have kept."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_de.format.arrow_types import arrow_schema
from spark_de.format.types import Field
from spark_de.layout.groups import RangeGroup
from spark_de.read.blobs import with_bytes
from spark_de.read.cursor import GroupCursor
from spark_de.read.scan.rows import Scan
from spark_de.read.stitch import GroupReader
from spark_de.spark.errors import on_worker
from spark_de.spark.types import to_spark_batches, to_spark_schema

if TYPE_CHECKING:
    from pyspark.sql import Column


def late_columns(
    scan: Scan, groups: Mapping[int, RangeGroup], fields: Sequence[Field], large: Sequence[Field], place: Any
) -> list[Column]:
    """A UDF call for each of `fields`. `place` is two Columns: a key of `groups`, and a position in that group.

    The `large` fields answer in pieces, which bounds their memory but takes a Python worker for each.
    """
    from pyspark.sql import functions as F

    udf: Any = F.arrow_udf
    packed = pickle.dumps((scan, groups))
    layout = to_spark_schema(arrow_schema(fields, descriptors=scan.descriptors))
    return [
        udf(_function(packed, field, in_pieces=field in large), column.dataType)(*place)
        for field, column in zip(fields, layout, strict=True)
    ]


def _function(packed: bytes, field: Field, *, in_pieces: bool) -> Any:
    made: list[_Lookup] = []

    def values(keys: pa.Array, positions: pa.Array) -> Iterator[pa.Array]:
        with on_worker():
            if not made:
                made.append(_Lookup(field, *pickle.loads(packed)))
            for batch in to_spark_batches(made[0].rows(keys.to_numpy(), positions.to_numpy())):
                yield batch.column(0)

    def looked_up(keys: pa.Array, positions: pa.Array) -> pa.Array:
        return pa.concat_arrays(list(values(keys, positions)))

    def streamed(places: Iterator[tuple[pa.Array, pa.Array]]) -> Iterator[pa.Array]:
        for keys, positions in places:
            yield from values(keys, positions)

    # Spark tells the kind of a UDF from its annotations, which must not be text.
    looked_up.__annotations__ = {"keys": pa.Array, "positions": pa.Array, "return": pa.Array}
    streamed.__annotations__ = {"places": Iterator[tuple[pa.Array, pa.Array]], "return": Iterator[pa.Array]}
    return streamed if in_pieces else looked_up


class _Lookup:
    """One column, with a cursor that lasts from one batch to the next."""

    def __init__(self, field: Field, scan: Scan, groups: Mapping[int, RangeGroup]) -> None:
        self._field = field
        self._scan = scan
        self._groups = groups
        self._cursor: GroupCursor | None = None

    def rows(self, keys: np.ndarray, positions: np.ndarray) -> Iterator[pa.RecordBatch]:
        scan = self._scan
        blobs = [self._field.name] if self._field.type.has_blobs and not scan.descriptors else []
        runs = np.flatnonzero((np.diff(keys) != 0) | (np.diff(positions) <= 0)) + 1
        for start, stop in pairwise([0, *runs, len(keys)]):
            group = self._groups[int(keys[start])]
            if self._cursor is None or self._cursor.reader.group is not group:
                self._cursor = GroupCursor(GroupReader(scan.store, scan.schema, group, [self._field]))
            for batch in self._cursor.take(positions[start:stop] + group.rows.start):
                yield from with_bytes(scan.store, scan.schema, batch, blobs)
