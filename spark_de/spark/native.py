"""A DataFrame that Catalyst can prune, which a Python source never is.

Spark's own Parquet reader scans each group's widest file. Every other column is an Arrow UDF of the
row's place in that file, and so is read only if the query uses it.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_de.format.arrow_types import arrow_schema
from spark_de.format.manifest import DataFile
from spark_de.format.nested import relabel
from spark_de.format.paths import data_path
from spark_de.format.types import TIMESTAMPS, DataType, Field, quote
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.blobs import with_bytes
from spark_de.read.damage import expect, reading
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan import Scan
from spark_de.read.stitch import GroupReader
from spark_de.spark import versions
from spark_de.spark.errors import on_worker
from spark_de.spark.types import spark_layout, to_spark_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_MOST_SHAPES = 8
_UDF_BATCH_BYTES = 256 * 2**20
_SKIP_BY_READING = 2**17

#: Which columns the scanned file provides, under which names, and whether the group has deletes.
Shape = tuple[tuple[tuple[int, str], ...], bool]


def native_frame(spark: SparkSession, scan: Scan, pieces: Sequence[Piece]) -> DataFrame | None:
    """None where this cannot work, or would not help."""
    if not pieces or any(piece.only is not None for piece in pieces) or not _usable(spark, scan, pieces):
        return None
    shapes: dict[Shape, dict[int, tuple[RangeGroup, str]]] = {}
    plain = [field for field in scan.fields if _spark_reads(field.type)]
    for group, _ in pieces:
        held = max(group.normal, key=lambda each: sum(group.provider(f.id) is each for f in plain))
        own = [f for f in plain if group.providers(f) == [held] and held.contents.fields[f.id].type == f.type]
        path = data_path(scan.schema, held.file)
        if (
            held.file.format != "parquet"
            or held.file.external_path
            or re.search(r"[*?\[\]{}\\:]", scan.store.url(path))
        ):
            return None
        with reading(scan.store, path):  # Spark would read another file put in its place without a word
            expect("size", scan.store.size(path), held.file.size)
        shape = (tuple((f.id, held.contents.fields[f.id].name) for f in own), group.deletion is not None)
        shapes.setdefault(shape, {})[_key(held.file)] = group, scan.store.url(path)
    names = (name.lower() for columns, _ in shapes for _, name in columns)
    if len(shapes) > _MOST_SHAPES or sum(map(len, shapes.values())) < len(pieces) or "_metadata" in names:
        return None
    frames = (_frame(spark, scan, shape, files) for shape, files in shapes.items())
    return reduce(lambda first, second: first.union(second), frames)


def _usable(spark: SparkSession, scan: Scan, pieces: Sequence[Piece]) -> bool:
    if (
        not scan.store.is_local
        or scan.store.root.startswith("/Volumes/")
        or not versions.has_arrow_udfs(spark)
    ):
        return False
    if any(part.kind == "VARIANT" for field in scan.fields for part in field.type.walk()):
        return False  # an Arrow UDF cannot return one
    if scan.descriptors or not any(field.type.kind == "BLOB" for field in scan.fields):
        return True
    # A UDF must answer for a whole batch of rows at once, so large BLOBs would not fit in memory.
    rows = int(versions.setting(spark, "spark.sql.execution.arrow.maxRecordsPerBatch") or 10_000)
    files = (each.file for piece in pieces for each in piece.group.dedicated if each.file.kind == "blob")
    managed = all(f.id in scan.schema.blob_ids for f in scan.fields if f.type.kind == "BLOB")
    return managed and rows > 0 and all(f.size / f.row_count * rows <= _UDF_BATCH_BYTES for f in files)


def _spark_reads(of: DataType) -> bool:
    odd = ("TIME", "BLOB", "MULTISET")
    return not any(part.kind in odd or (part.kind in TIMESTAMPS and part.size > 6) for part in of.walk())


def _key(file: DataFile) -> int:
    """A number for a file that Spark can compute too, and that is cheaper to send than its name."""
    return (file.size % 2**31 << 32) + zlib.crc32(file.name.encode())


def _frame(
    spark: SparkSession, scan: Scan, shape: Shape, files: dict[int, tuple[RangeGroup, str]]
) -> DataFrame:
    from pyspark.sql import functions as F

    stored, layout = dict(shape[0]), scan.arrow_schema
    physical = pa.schema(
        (stored[f.id], of) for f, of in zip(scan.fields, layout.types, strict=True) if f.id in stored
    )
    frame = (
        spark.read.schema(to_spark_schema(physical if stored else pa.schema([("_none_", pa.int32())])))
        .options(recursiveFileLookup=True, ignoreMissingFiles=False, ignoreCorruptFiles=False)
        .options(datetimeRebaseMode="CORRECTED", int96RebaseMode="CORRECTED")
        .parquet(*(path for _, path in files.values()))
    )
    key = F.expr("shiftleft(_metadata.file_size % 2147483648, 32) + crc32(_metadata.file_name)")
    place, groups = (key, F.col("_metadata.row_index")), {key: group for key, (group, _) in files.items()}
    udf: Any = F.arrow_udf
    if shape[1]:
        # Marked so that Spark moves no expression of the user's in front of it, onto hidden rows.
        frame = frame.where(udf(_as_function(_Visible(scan, groups)), "boolean").asNondeterministic()(*place))
    columns = []
    for field, of in zip(scan.fields, to_spark_schema(layout).fields, strict=True):
        if field.id in stored:
            column = F.col(quote(stored[field.id]))
        else:
            column = udf(_as_function(_Lookup(scan, groups, field)), of.dataType)(*place)
        columns.append(column.alias(field.name))
    return frame.select(columns)


def _as_function(lookup: _ByPlace) -> Any:
    def stitched(keys: pa.Array, positions: pa.Array) -> pa.Array:
        with on_worker():
            return lookup(keys.to_numpy(), positions.to_numpy())

    stitched.__annotations__ = {"keys": pa.Array, "positions": pa.Array, "return": pa.Array}
    return stitched


class _ByPlace:
    """Answers for rows given by their file's key and their position in it."""

    def __init__(self, scan: Scan, groups: dict[int, RangeGroup]) -> None:
        self.scan, self.groups = scan, groups

    def __call__(self, keys: np.ndarray, positions: np.ndarray) -> pa.Array:
        # A scan's rows ascend within a file. Spark may also call this after a shuffle, in any order.
        runs = np.flatnonzero((np.diff(keys) != 0) | (np.diff(positions) <= 0)) + 1
        if len(runs) > 64:
            places, back = np.unique(np.stack([keys, positions]), axis=1, return_inverse=True)
            return self._in_runs(places[0], places[1], np.flatnonzero(np.diff(places[0])) + 1).take(back.ravel())
        return self._in_runs(keys, positions, runs)

    def _in_runs(self, keys: np.ndarray, positions: np.ndarray, runs: np.ndarray) -> pa.Array:
        parts: list[pa.Array] = []
        for start, stop in pairwise([0, *runs, len(keys)]):
            group = self.groups[int(keys[start])]
            parts += self.values(group, positions[start:stop] + group.rows.start)
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def values(self, group: RangeGroup, row_ids: np.ndarray) -> Iterator[pa.Array]:
        raise NotImplementedError


class _Visible(_ByPlace):
    _last: tuple[RangeGroup, np.ndarray] | None = None

    def values(self, group: RangeGroup, row_ids: np.ndarray) -> Iterator[pa.Array]:
        if self._last is None or self._last[0] is not group:
            self._last = group, hidden_rows(self.scan.store, self.scan.schema, group.deletion, group.rows)
        near = self._last[1][ranges.inside(self._last[1], range(row_ids[0], row_ids[-1] + 1))]
        yield pa.array(np.isin(row_ids, near, invert=True))


class _Lookup(_ByPlace):
    """One column, read forwards with a cursor that lasts from one batch to the next."""

    def __init__(self, scan: Scan, groups: dict[int, RangeGroup], field: Field) -> None:
        super().__init__(scan, groups)
        self._field, self._held = field, range(0)
        self._group: RangeGroup | None = None
        self._type = spark_layout(arrow_schema([field], descriptors=scan.descriptors).types[0])

    def values(self, group: RangeGroup, row_ids: np.ndarray) -> Iterator[pa.Array]:
        scan, field = self.scan, self._field
        loaded = [field.name] if field.type.kind == "BLOB" and not scan.descriptors else []
        while len(row_ids):
            first = int(row_ids[0])
            if group is not self._group or not self._held.start <= first < self._held.stop + _SKIP_BY_READING:
                self._batches = GroupReader(scan.store, scan.schema, group, [field]).read(
                    [range(first, group.rows.stop)]
                )
                self._group, self._held = group, range(first, first)
            while first >= self._held.stop:
                start, self._batch = next(self._batches)
                self._held = range(start, start + len(self._batch))
            own, row_ids = np.split(row_ids, [row_ids.searchsorted(self._held.stop)])
            dense = own[-1] - first + 1 == len(own)
            rows = (
                self._batch.slice(first - self._held.start, len(own))
                if dense
                else self._batch.take(own - self._held.start)
            )
            yield from (
                relabel(part.column(0), self._type)
                for part in with_bytes(scan.store, scan.schema, rows, loaded)
            )
