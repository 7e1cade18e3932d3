"""The rows of a training batch, read so that a process holds only a window of them. BLOBs stay descriptors."""

from __future__ import annotations

import hashlib
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.errors import StorageError
from spark_de.format.types import ROW_ID
from spark_de.interop.training.epochs import Setup, Share, permuted
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece, fixed_bytes, row_widths
from spark_de.read.blobs import descriptor_lengths
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan.rows import Scan
from spark_de.read.stitch import GroupReader
from spark_de.threads import in_parallel
from spark_de.values.large import take_rows

WINDOW_BYTES = 64 * 2**20
_BLOCKS_AT_ONCE = 8
_SAMPLED_GROUPS = 4
_SAMPLED_ROWS = 64


def row_bytes(scan: Scan, pieces: Sequence[Piece]) -> int:
    """About what a row takes in memory. File sizes miss what compresses well, so some rows are read too."""
    groups = [piece.group for piece in pieces]
    widths = dict(zip(scan.fields, row_widths(scan.fields, groups), strict=True))
    varying = [field for field in scan.fields if fixed_bytes(field.type) is None]
    for group in _spread(groups) if varying else ():
        reader = GroupReader(scan.store, scan.schema, group, varying)
        _, batch = next(reader.read([group.rows[:_SAMPLED_ROWS]], _SAMPLED_ROWS))
        for field, column in zip(varying, batch.columns, strict=True):
            widths[field] = max(widths[field], column.nbytes // len(batch))
    return sum(widths.values())


def blob_bytes(scan: Scan, pieces: Sequence[Piece]) -> int:
    """About what the BLOBs of a row take, by some rows."""
    blobs = [field for field in scan.fields if field.type.has_blobs and field.id not in scan.schema.view_ids]

    def sampled(group: RangeGroup) -> int:
        _, batch = next(GroupReader(scan.store, scan.schema, group, blobs).read([group.rows[:_SAMPLED_ROWS]]))
        return sum(int(descriptor_lengths(scan.store, column).sum()) for column in batch.columns) // len(
            batch
        )

    groups = _spread([piece.group for piece in pieces])
    return max(scan.store.together([partial(sampled, group) for group in groups]), default=0)


def _spread(groups: Sequence[RangeGroup]) -> Sequence[RangeGroup]:
    return groups[:: -(-len(groups) // _SAMPLED_GROUPS)] if groups else ()


class Block(NamedTuple):
    """Some consecutive row ids. `kept` is a packed bit for each, or None if all are wanted."""

    group: RangeGroup
    rows: range
    size: int
    kept: np.ndarray | None

    def row_ids(self) -> np.ndarray:
        row_ids = np.arange(self.rows.start, self.rows.stop)
        if self.kept is None:
            return row_ids
        return row_ids[np.unpackbits(self.kept, count=len(row_ids)).view(bool)]


def blocks_of(scan: Scan, piece: Piece, block_rows: int) -> Iterator[Block]:
    group = piece.group
    filtered = scan.where is not None
    if filtered:
        batches = replace(scan, fields=(ROW_ID,)).batches([piece])
        listed = np.concatenate([np.empty(0, np.int64), *(batch.column(0).to_numpy() for batch in batches)])
    else:
        listed = hidden_rows(scan.store, scan.schema, group.deletion, group.rows)
    for start in group.rows[::block_rows]:
        rows = range(start, min(start + block_rows, group.rows.stop))
        kept = np.full(len(rows), not filtered)
        kept[listed[ranges.inside(listed, rows)] - start] = filtered
        if size := int(kept.sum()):
            yield Block(group, rows, size, None if size == len(rows) else np.packbits(kept))


def row_id_digest(blocks: Sequence[Block]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(f"{block.rows.start} {block.rows.stop} {block.size};".encode())
        digest.update(b"" if block.kept is None else block.kept.tobytes())
    return digest.hexdigest()[:32]


class BlockShuffle:
    """Blocks in a random order, and the rows of a few blocks mixed. With no `seed`, the table's own order.

    The windows are those of the epoch's `first` run, so that a later one finds the same row in each slot.
    """

    def __init__(
        self, scan: Scan, blocks: list[Block], seed: int | None, first: Setup, drops_anywhere: bool
    ) -> None:
        if seed is not None:
            blocks = [blocks[at] for at in np.random.default_rng(seed).permutation(len(blocks))]
        self._scan = scan
        self._blocks = blocks
        self._starts = np.cumsum([0, *(block.size for block in blocks)])
        self._seed = seed
        self._first = first
        self._drops_anywhere = drops_anywhere
        #: The last window of each of a loader's workers that this process has stood in for.
        self._held: dict[int, tuple[range, pa.Table]] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_held": {}}

    def rows(self, share: Share, batch: int) -> pa.Table:
        parts = []
        for slots in share.slots_of(batch):
            while slots:
                span, table = self._window_with(slots.start, batch % share.setup.workers)
                parts.append(table.slice(slots.start - span.start, len(slots)))
                slots = slots[len(parts[-1]) :]
        return pa.concat_tables(parts)

    def _window_with(self, slot: int, worker: int) -> tuple[range, pa.Table]:
        for span, table in list(self._held.values()):
            if slot in span:
                return span, table
        self._held.pop(worker, None)
        span = self._span_of(slot)
        window = self._held[worker] = span, self._read(span)
        return window

    def _first_share_with(self, slot: int) -> Share:
        total = int(self._starts[-1])
        return Share((range(total),), self._first, ((slot + 1) * self._first.shards - 1) // total)

    def _span_of(self, slot: int) -> range:
        share = self._first_share_with(slot)
        if slot not in share.places:
            return range(share.places.stop, share.allotted.stop)
        size = self._first.turn_batches * self._first.batch_size
        start = (slot - share.places.start) // size * size
        return share.places[start : start + size]

    def _positions(self, span: range) -> np.ndarray:
        """Which of the blocks' rows a window holds, in ascending order.

        `drop_last` leaves out a rank's last slots. They get rows from anywhere in its share, since the last rows of
        the blocks would be much the same in every epoch.
        """
        slots = np.arange(span.start, span.stop)
        share = self._first_share_with(span.start)
        count = len(share.allotted) - len(share.places)
        if self._seed is None or not count or not self._drops_anywhere:
            return slots
        random = np.random.default_rng([self._seed, share.rank, count])
        dropped = share.allotted.start + np.sort(random.choice(len(share.allotted), count, replace=False))
        if span.start not in share.places:
            return dropped
        return np.asarray(slots + (dropped - np.arange(count)).searchsorted(slots, "right"))

    def _read(self, span: range) -> pa.Table:
        positions = self._positions(span)
        pieces = []
        for at in np.unique(self._starts.searchsorted(positions, "right") - 1):
            block = self._blocks[at]
            own = positions[ranges.inside(positions, range(self._starts[at], self._starts[at + 1]))]
            pieces.append(Piece(block.group, block.row_ids()[own - self._starts[at]]))
        batches: Iterable[pa.RecordBatch] = self._scan.batches(pieces)
        if not self._scan.descriptors:  # the members of shards, for which it mostly waits
            batches = chain(
                *in_parallel(lambda piece: list(self._scan.batches([piece])), pieces, _BLOCKS_AT_ONCE)
            )
        table = pa.Table.from_batches(batches, self._scan.arrow_schema)
        if self._seed is None:
            return table
        return take_rows(table, np.random.default_rng([self._seed, span.start]).permutation(len(span)))


class FullShuffle:
    """Any row in any slot.

    Parquet is slow to read at random. So a process scans the table once for all the batches that it will be asked
    for, and deals their rows into windows. More than one window go through a temporary file.
    """

    def __init__(self, scan: Scan, blocks: list[Block], seed: int, window_rows: int) -> None:
        self._scan = scan
        self._blocks = blocks
        self._seed = seed
        self._window_rows = window_rows
        #: By process too, since a forked one must not share a file's position.
        self._hands: dict[tuple[int, range], _Hand] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_hands": {}}

    def rows(self, share: Share, batch: int, expected: range) -> pa.Table:
        """`expected` has the batches of this process, `batch` among them."""
        size = share.setup.batch_size
        key = (os.getpid(), expected)
        if key not in self._hands:
            window = max(self._window_rows // size, 1) * size
            self._hands[key] = _Hand(self._deal(share, expected), window, len(expected) * size > window)
        return self._hands[key].rows(expected.index(batch) * size, size)

    def _deal(self, share: Share, expected: range) -> Iterator[pa.RecordBatch]:
        """The rows of those batches in row-id order. A last column says where each comes among them."""
        size = share.setup.batch_size
        total = sum(block.size for block in self._blocks)
        seen = 0
        for _, blocks in groupby(self._blocks, key=lambda block: block.group.rows):
            row_ids = []
            turns = []
            for block in blocks:
                offsets = share.offsets_of(permuted(np.arange(seen, seen + block.size), total, self._seed))
                seen += block.size
                batches, within = np.divmod(offsets, size)
                number, other = np.divmod(batches - expected.start, expected.step)
                is_ours = (offsets >= 0) & (number >= 0) & (other == 0)
                row_ids.append(block.row_ids()[is_ours])
                turns.append((number * size + within)[is_ours])
            pending = np.concatenate(turns)
            for batch in self._scan.batches([Piece(block.group, np.concatenate(row_ids))]):
                yield batch.append_column("\0turn", pa.array(pending[: len(batch)]))
                pending = pending[len(batch) :]


class _Hand:
    """Rows that came in any order, each with its turn, to be read in the order of their turns."""

    def __init__(self, batches: Iterator[pa.RecordBatch], window: int, spills: bool) -> None:
        self._window = window
        self._places: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._lock = threading.Lock()
        self._held: tuple[int, pa.Table] | None = None
        if not spills:
            self._held = 0, _in_turn(list(batches))
            return
        try:
            self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115  it lives as long as this object
            for batch in batches:
                self._spill(batch)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"A full shuffle cannot keep its rows in {tempfile.gettempdir()}: {error}. Point TMPDIR at a larger "
                "disk, or use shuffle=True."
            ) from error

    def rows(self, first: int, count: int) -> pa.Table:
        number, offset = divmod(first, self._window)
        with self._lock:
            if self._held is None or self._held[0] != number:
                self._held = None
                self._held = number, _in_turn([self._stored(*place) for place in self._places[number]])
            return self._held[1].slice(offset, count)

    def _spill(self, batch: pa.RecordBatch) -> None:
        self._schema = batch.schema
        windows = batch.columns[-1].to_numpy() // self._window
        order = np.argsort(windows, kind="stable")
        windows = windows[order]
        batch = batch.take(order)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(windows)) + 1), len(windows)]):
            data = batch[start:stop].serialize()
            self._places[int(windows[start])].append((self._file.tell(), len(data)))
            self._file.write(data)

    def _stored(self, offset: int, length: int) -> pa.RecordBatch:
        self._file.seek(offset)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(length)), self._schema)


def _in_turn(batches: list[pa.RecordBatch]) -> pa.Table:
    table = pa.Table.from_batches(batches)
    last = table.num_columns - 1
    return take_rows(table.remove_column(last), np.argsort(table.column(last).to_numpy()))
