"""The workers' half of a general plan: answer for chunks of rows with one array each.

Spark calls a UDF once for each column that the query uses. The calls of a task share what they read here, since
a file must not be fetched anew for each column.
"""

from __future__ import annotations

import pickle
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.nested import relabel
from spark_de.format.types import Field
from spark_de.layout.splits import Piece
from spark_de.read.files import OpenFile
from spark_de.read.scan.rows import Scan
from spark_de.spark.errors import on_worker
from spark_de.spark.runner.parts import unpack
from spark_de.spark.types import spark_layout, to_spark_batches

#: A query that has asked for this many columns is expected to ask for as many again.
_MANY_COLUMNS = 6

#: By task attempt. An entry lasts as long as the task's UDFs.
_tasks: WeakValueDictionary[int, _Task] = WeakValueDictionary()


def chunk_function() -> Any:
    """Its arguments are a field's id, then the columns that a general plan gives each chunk."""
    held: list[_Task] = []

    def chunks(field_ids: pa.Array, *columns: pa.Array) -> pa.Array:
        if not held:
            held.append(_own_task())
        with on_worker():
            return held[0].answer(field_ids[0].as_py(), *columns)

    chunks.__annotations__ = {"field_ids": pa.Array, "columns": pa.Array, "return": pa.Array}
    return chunks


def read_pieces(listed: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """All the columns of the pieces that a general plan lists."""
    with on_worker():
        for batch in listed:
            # A task's pieces have one context.
            scan, shared = _unpacked(batch["context"][0].as_py())
            pieces = [unpack(shared, own)[0] for own in batch["own"].to_pylist()]
            yield from to_spark_batches(scan.batches(pieces))


def _unpacked(context: bytes) -> tuple[Scan, list[object]]:
    scan, shared = pickle.loads(zlib.decompress(context))
    return scan, pickle.loads(shared)


def _own_task() -> _Task:
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context
    return _tasks.setdefault(context.taskAttemptId(), _Task())


class _Task:
    def __init__(self) -> None:
        self._context = b""
        self._pieces: dict[int, _PieceReader] = {}

    def answer(
        self,
        field_id: int,
        contexts: pa.Array,
        owns: pa.Array,
        numbers: pa.Array,
        starts: pa.Array,
        counts: pa.Array,
    ) -> pa.Array:
        """A piece's chunks come in order. Only the first has the scan's context and the piece's own pickle.

        Where a piece has fewer rows than its chunks ask for, the last of them stay short or empty.
        """
        edges = [0, *(np.flatnonzero(np.diff(numbers.to_numpy())) + 1).tolist(), len(numbers)]
        pieces = {}
        for first in edges[:-1]:
            number = numbers[first].as_py()
            if owns[first].is_valid:
                self._meet(contexts[first].as_py(), number, owns[first].as_py())
            pieces[number] = self._pieces[number]
        self._pieces = pieces
        bundle = self._bundle(field_id)
        asked = [counts.to_numpy()[first:stop] for first, stop in pairwise(edges)]
        reads = [
            partial(piece.take, field_id, starts[first].as_py(), int(own.sum()), bundle)
            for piece, first, own in zip(pieces.values(), edges, asked, strict=False)
        ]
        found = self._scan.store.together(reads)
        return self._as_lists(field_id, asked, found)

    def _meet(self, context: bytes, number: int, own: bytes) -> None:
        if context != self._context:
            self._context = context
            self._scan, self._shared = _unpacked(context)
            self._fields: dict[int, Field] = {field.id: field for field in self._scan.fields}
            self._types = dict(zip(self._fields, self._scan.arrow_schema.types, strict=True))
            self._asked: set[int] = set()
            self._knows_all = False
            self._pieces = {}
        if number not in self._pieces:
            self._pieces[number] = _PieceReader(self._scan, *unpack(self._shared, own))

    def _bundle(self, field_id: int) -> list[Field]:
        """The fields to read together with this one. Which ones the query uses is known after the first batch."""
        if field_id in self._asked and not self._knows_all:
            self._knows_all = True
            for piece in self._pieces.values():
                piece.keep_only(self._asked)
        self._asked.add(field_id)
        guessed = []
        if not self._knows_all and len(self._asked) >= _MANY_COLUMNS:
            ids = list(self._fields)
            guessed = ids[ids.index(field_id) :][: len(self._asked)]
        wanted = self._asked if self._knows_all else {field_id, *guessed}
        return [field for key, field in self._fields.items() if key in wanted]

    def _as_lists(self, field_id: int, asked: list[np.ndarray], found: list[list[pa.Array]]) -> pa.Array:
        of = spark_layout(self._types[field_id])
        offsets = [np.zeros(1, np.int64)]
        for counts, arrays in zip(asked, found, strict=True):
            offsets.append(offsets[-1][-1] + np.minimum(np.cumsum(counts), sum(map(len, arrays))))
        arrays = [relabel(array, of) for each in found for array in each] or [pa.nulls(0, of)]
        try:
            values = pa.concat_arrays(arrays)
        except (pa.ArrowInvalid, pa.ArrowCapacityError):
            raise InvalidInput(
                f"`{self._fields[field_id].name}` has over 2 GB in one batch, far more than its files' size "
                "suggests. Name the columns to read with `columns`."
            ) from None
        ends = np.concatenate(offsets).astype(np.int32)
        lists = pa.list_(pa.field("element", of))
        return pa.Array.from_buffers(lists, len(ends) - 1, [None, pa.py_buffer(ends)], children=[values])


class _Column:
    """One column of a piece: what was read of it and is not yet taken, and the read that brings more."""

    def __init__(self, source: Iterator[pa.RecordBatch], neighbours: dict[int, _Column]) -> None:
        self.source: Iterator[pa.RecordBatch] = source
        self.neighbours = neighbours  # by their place in the source's batches, this one included
        self.ahead: deque[pa.Array] = deque()
        self.position = 0


class _PieceReader:
    """Gives the live rows of a piece column by column. `rows` is at least their number."""

    def __init__(self, scan: Scan, piece: Piece, rows: int) -> None:
        self._scan = scan
        self._piece = piece
        self._rows = rows
        self._columns: dict[int, _Column] = {}
        # A batch may span more local files than a process can keep open.
        self._opened: dict[str, OpenFile] | None = None if scan.store.is_local else {}

    def take(self, field_id: int, start: int, count: int, bundle: list[Field]) -> list[pa.Array]:
        """The next `count` values, or those that are left."""
        if field_id not in self._columns or (start == 0 and self._columns[field_id].position):
            self._start([each for each in bundle if each.id == field_id or each.id not in self._columns])
        column = self._columns[field_id]
        if column.position != start:
            raise AssertionError(f"Spark asked for row {start} of a group where {column.position} is next")
        column.position += count
        taken = []
        while count and (column.ahead or self._read_on(column)):
            array = column.ahead.popleft()
            if len(array) > count:
                column.ahead.appendleft(array[count:])
            taken.append(array[:count])
            count -= len(taken[-1])
        if column.position >= self._rows and self._read_on(column):  # which also closes the files
            raise AssertionError(f"the group at row {self._piece.rows.start} has over {self._rows} live rows")
        return taken

    def keep_only(self, field_ids: Collection[int]) -> None:
        """Stop keeping the values of other columns, which were read on a guess."""
        for field_id in self._columns.keys() - field_ids:
            self._columns.pop(field_id).ahead = deque(maxlen=0)

    def _start(self, fields: list[Field]) -> None:
        source = replace(self._scan, fields=tuple(fields)).batches([self._piece], self._opened)
        neighbours: dict[int, _Column] = {}
        for place, field in enumerate(fields):
            neighbours[place] = self._columns[field.id] = _Column(source, neighbours)

    @staticmethod
    def _read_on(column: _Column) -> bool:
        batch = next(column.source, None)
        if batch is None:
            return False
        for place, each in column.neighbours.items():
            each.ahead.append(batch.column(place))
        return True
