"""Arrow UDFs that answer for rows of a file that Spark itself is scanning."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from spark_de.format.arrow_types import arrow_schema
from spark_de.format.nested import relabel
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.blobs import with_bytes
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan import Scan
from spark_de.read.stitch import GroupReader
from spark_de.spark.errors import on_worker
from spark_de.spark.types import spark_layout

_SKIP_BY_READING = 2**17


def as_function(kind: Callable[..., _ByPlace], packed: bytes) -> Any:
    """`packed` is the pickled scan and groups."""
    made: list[_ByPlace] = []

    def stitched(keys: pa.Array, positions: pa.Array) -> pa.Array:
        with on_worker():
            if not made:
                made.append(kind(*pickle.loads(packed)))
            return made[0](keys.to_numpy(), positions.to_numpy())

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
            return self._in_runs(places[0], places[1], np.flatnonzero(np.diff(places[0])) + 1).take(
                back.ravel()
            )
        return self._in_runs(keys, positions, runs)

    def _in_runs(self, keys: np.ndarray, positions: np.ndarray, runs: np.ndarray) -> pa.Array:
        parts: list[pa.Array] = []
        for start, stop in pairwise([0, *runs, len(keys)]):
            group = self.groups[int(keys[start])]
            parts += self.values(group, positions[start:stop] + group.rows.start)
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def values(self, group: RangeGroup, row_ids: np.ndarray) -> Iterator[pa.Array]:
        raise NotImplementedError


class Visible(_ByPlace):
    _last: tuple[RangeGroup, np.ndarray] | None = None

    def values(self, group: RangeGroup, row_ids: np.ndarray) -> Iterator[pa.Array]:
        if self._last is None or self._last[0] is not group:
            self._last = group, hidden_rows(self.scan.store, self.scan.schema, group.deletion, group.rows)
        near = self._last[1][ranges.inside(self._last[1], range(row_ids[0], row_ids[-1] + 1))]
        yield pa.array(np.isin(row_ids, near, invert=True))


class Lookup(_ByPlace):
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
