"""Sharded, shuffled, resumable batches of one snapshot."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.types import ROW_ID
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.blobs import with_bytes
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan import Scan
from spark_de.values.large import take_rows

_BLOCK_ROWS = 2**14
_WINDOW_ROWS = 2**16


class _Block(NamedTuple):
    """Some consecutive row ids. `kept` is a packed bit for each, or None if all are wanted."""

    group: RangeGroup
    rows: range
    size: int
    kept: np.ndarray | None

    def row_ids(self) -> np.ndarray:
        row_ids = np.arange(self.rows.start, self.rows.stop)
        return (
            row_ids if self.kept is None else row_ids[np.unpackbits(self.kept, count=len(row_ids)).view(bool)]
        )


def _blocks(scan: Scan, piece: Piece) -> Iterator[_Block]:
    group = piece.group
    filtered = scan.where is not None
    if filtered:
        batches = replace(scan, fields=(ROW_ID,)).batches([piece])
        listed = np.concatenate([np.empty(0, np.int64), *(batch.column(0).to_numpy() for batch in batches)])
    else:
        listed = hidden_rows(scan.store, scan.schema, group.deletion, group.rows)
    for start in group.rows[::_BLOCK_ROWS]:
        rows = range(start, min(start + _BLOCK_ROWS, group.rows.stop))
        kept = np.full(len(rows), not filtered)
        kept[listed[ranges.inside(listed, rows)] - start] = filtered
        if size := int(kept.sum()):
            yield _Block(group, rows, size, None if size == len(rows) else np.packbits(kept))


class Dataset:
    """A sequence of Arrow batches: `len(d)`, `d[i]`, iteration, and the Arrow C stream protocol.

    Batch `i` depends only on the arguments, so a run resumes at an index. It is picklable, and so is a
    map-style dataset for `torch.utils.data.DataLoader(d, batch_size=None)`.

    Shuffling orders blocks of rows at random, then mixes the rows of a few blocks at a time.
    """

    def __init__(
        self,
        scan: Scan,
        pieces: list[Piece],
        *,
        version: int,
        batch_size: int,
        seed: int | None,
        shard: tuple[int, int],
        start: int,
        drop_last: bool,
        workers: int,
    ) -> None:
        index, shards = shard
        if batch_size < 1 or workers < 1 or start < 0 or not 0 <= index < shards or (seed or 0) < 0:
            raise InvalidInput(
                "`batch_size` and `workers` must be 1 or more, `start` and `seed` 0 or more, "
                "and `shard` a pair (i, n) with 0 <= i < n."
            )
        #: The snapshot that is read. Pass it as `version` to resume on the same rows.
        self.version = version
        self.schema = scan.arrow_schema
        self._scan = replace(scan, where=None, descriptors=True, threads=False)
        self._loaded = [] if scan.descriptors else [f.name for f in scan.fields if f.type.has_blobs]
        self._blocks = [block for piece in pieces for block in _blocks(scan, piece)]
        if seed is not None:
            self._blocks = [
                self._blocks[i] for i in np.random.default_rng(seed).permutation(len(self._blocks))
            ]
        self._starts = np.cumsum([0, *(block.size for block in self._blocks)])
        total = int(self._starts[-1])
        self._rows = range(total * index // shards, total * (index + 1) // shards)
        if drop_last:  # the same number of batches in every shard
            self._rows = self._rows[: total // shards // batch_size * batch_size]
        self._size = batch_size
        self._seed = seed
        self._start = start
        self._workers = workers
        self._count = -(-len(self._rows) // batch_size)
        self._per_window = max(_WINDOW_ROWS // batch_size, 1)
        self._held: dict[int, pa.Table] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_held": {}}

    def __len__(self) -> int:
        return max(self._count - self._start, 0)

    def __getitem__(self, index: int) -> pa.RecordBatch:
        window, place = self._locate(range(len(self))[index] + self._start)
        if window not in self._held:
            if len(self._held) >= self._workers or self._held.keys() & {window - self._workers}:
                self._held.pop(next(iter(self._held)))
            self._held[window] = self._window(window)
        try:  # a copy, so that pickling a batch does not take its window along
            rows = pa.concat_batches(self._held[window].slice(place * self._size, self._size).to_batches())
        except pa.ArrowInvalid as error:
            raise InvalidInput(
                "A column of one batch holds more than 2 GB. Use a smaller `batch_size`."
            ) from error
        parts = list(with_bytes(self._scan.store, self._scan.schema, rows, self._loaded))
        return parts[0] if len(parts) == 1 else pa.concat_batches(parts)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (self[index] for index in range(len(self)))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, iter(self)).__arrow_c_stream__(requested_schema)

    def _locate(self, index: int) -> tuple[int, int]:
        """A loader hands out batches to its workers in turn, so each turn takes from another window."""
        round_size = self._per_window * self._workers
        done, within = divmod(index, round_size)
        if (done + 1) * round_size > self._count:
            return divmod(index, self._per_window)
        return done * self._workers + within % self._workers, within // self._workers

    def _window(self, number: int) -> pa.Table:
        size = self._per_window * self._size
        span = self._rows[number * size : (number + 1) * size]
        pieces = []
        for index in range(
            self._starts.searchsorted(span.start, "right") - 1, self._starts.searchsorted(span.stop)
        ):
            block = self._blocks[index]
            first = self._starts[index]
            pieces.append(Piece(block.group, block.row_ids()[max(span.start - first, 0) : span.stop - first]))
        table = pa.Table.from_batches(self._scan.batches(pieces), self._scan.arrow_schema)
        if self._seed is None:
            return table
        return take_rows(table, np.random.default_rng([self._seed, span.start]).permutation(len(span)))
