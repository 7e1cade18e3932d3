"""Share one large group among tasks.

A group's file has a single writer. So the task of each part leaves its rows in scratch files, and one more
task writes the group from those. Rows travel as batches whose first column is the row id.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

import pyarrow as pa

from spark_de.errors import CommitConflict, Error
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.parquet import BATCH_BYTES
from spark_de.storage import Store
from spark_de.tasks import Runner
from spark_de.write import sidecar

T = TypeVar("T")


class Spill(NamedTuple):
    """A scratch file, and the first and last row id in it."""

    first: int
    last: int
    path: str


def is_large(piece: Piece, share: float) -> bool:
    """Whether it would hold up the other tasks, each of which has `share` rows."""
    return piece.size > 1.25 * share


def cut(piece: Piece, share: float) -> list[Piece]:
    count = max(round(piece.size / share), 2)
    if abs(piece.size / count - share) >= 0.05 * share:
        count *= 4  # finer parts pack more evenly
    return cut_evenly(piece, count)


def cut_evenly(piece: Piece, count: int) -> list[Piece]:
    return piece.cut_at(sorted({piece.size * step // count for step in range(count + 1)}))


def cut_every(piece: Piece, rows: int) -> list[Piece]:
    return piece.cut_at([*range(0, piece.size, rows), piece.size])


@contextmanager
def scratch_folder(store: Store, folder: str) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(Error):
            store.delete_tree(folder)


class Spiller:
    """Takes the batches of one group, in row-id order."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._folder = folder
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = 0
        self._spills: list[Spill] = []

    def write(self, batch: pa.RecordBatch) -> None:
        if self._pending and (batch.schema != self._pending[0].schema or self._pending_bytes >= BATCH_BYTES):
            self._flush()
        self._pending.append(batch)
        self._pending_bytes += batch.nbytes

    def close(self) -> list[Spill]:
        if self._pending:
            self._flush()
        return self._spills

    def _flush(self) -> None:
        table = pa.Table.from_batches(self._pending)
        path = f"{self._folder}/{uuid.uuid4().hex}.arrows"
        sidecar.write_table(self._store, path, table)
        self._spills.append(Spill(table[0][0].as_py(), table[0][-1].as_py(), path))
        self._pending = []
        self._pending_bytes = 0


def join(
    store: Store,
    groups: Sequence[RangeGroup],
    spills: Iterable[Spill],
    writer_of: Callable[[RangeGroup], Callable[[Iterator[pa.RecordBatch]], T]],
    runner: Runner,
) -> list[T]:
    """One task for each of `groups` that has spilt rows, which gives them to that group's writer."""
    by_group: dict[range, list[Spill]] = {}
    for spill in sorted(spills):
        (group,) = ranges.overlapping(groups, range(spill.first, spill.last + 1))
        by_group.setdefault(group.rows, []).append(spill)
    spilt = [group for group in groups if group.rows in by_group]
    tasks = [partial(_write_group, store, by_group[group.rows], writer_of(group)) for group in spilt]
    return runner.run(tasks) if tasks else []


def _write_group(store: Store, spills: Sequence[Spill], write: Callable[[Iterator[pa.RecordBatch]], T]) -> T:
    def batches() -> Iterator[pa.RecordBatch]:
        for spill in spills:
            table = sidecar.read_table(store, spill.path)
            if table is None:
                raise CommitConflict(
                    "A scratch file or the checkpoint was dropped while the statement ran. Run it again."
                )
            yield from table.to_batches()

    return write(batches())
