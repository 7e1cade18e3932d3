"""Write computed values as the column files of their groups, and note each group in the checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from spark_de.backfill.calls.function import Failure
from spark_de.backfill.calls.results import Values, in_order
from spark_de.backfill.checkpoint.folder import Checkpoint, Finished
from spark_de.format.arrow_types import holds_descriptors
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.blobs import read_all
from spark_de.write.editor import Edit, Editor
from spark_de.write.parts import Spiller
from spark_de.write.patch import Assignment
from spark_de.write.target import Target


class Marked(Protocol):
    """The rows of a declared column that are up to date, though its function did not give their values."""

    @property
    def row_ids(self) -> np.ndarray: ...

    @property
    def manual(self) -> np.ndarray:
        """The ascending ids of those that were written by hand."""


#: Reads those of one group, by field id.
MarksOf = Callable[[], Mapping[int, Marked]]


class Stale(NamedTuple):
    """What a refresh found in a group. Of the rows in `piece`, it may compute only some."""

    piece: Piece
    marks: MarksOf


#: Called on a worker for each finished group.
OnFinished = Callable[[Target, Finished, Stale], None]


@dataclass(frozen=True, kw_only=True)
class Outputs:
    target: Target
    fields: tuple[Field, ...]
    checkpoint: Checkpoint
    base: tuple[int, str]
    run: str
    #: Names this round of tasks, whose attempts find each other's finished groups.
    step: str
    on_finished: OnFinished | None
    stale: Mapping[range, Stale]

    def of(self, groups: Iterable[RangeGroup]) -> Outputs:
        """For a task that writes only these."""
        if not self.stale:
            return self
        return replace(self, stale={group.rows: self.stale[group.rows] for group in groups})

    def write(self, group: RangeGroup, values: Iterable[Values], failures: list[Failure]) -> Finished | None:
        """None if no row came. `failures` may grow until `values` end."""
        computed = BitMap()
        # A function with several results is called for a row in which one of them was written by hand.
        marks = self.stale[group.rows].marks() if self.stale and len(self.fields) > 1 else {}
        with Editor(self.target, [group], [(field,) for field in self.fields]) as editor:
            for row_ids, columns in _noted(values, group.rows, computed):
                pairs = zip(self.fields, columns, strict=True)
                editor.update([_assignment(field, row_ids, column, marks) for field, column in pairs])
            edits = editor.close()
        if not edits and not failures:
            return None
        return self._finished(edits[0] if edits else Edit(group.partition, group.rows), computed, failures)

    def spill(self, piece: Piece, values: Iterable[Values], failures: list[Failure]) -> Finished:
        """Keep a part's values until its group is written. A later run can use them too."""
        computed = BitMap()
        spiller = Spiller(self.target.store, self.spill_folder)
        for each in _noted(values, piece.rows, computed):
            spiller.write(each.to_batch())
        edit = Edit(piece.group.partition, piece.rows)
        finished = replace(self._finished(edit, computed, failures), spills=tuple(spiller.close()))
        self.checkpoint.record(self.target, finished, f"part-{self.step}")
        return finished

    @property
    def spill_folder(self) -> str:
        return f"{self.checkpoint.folder}/parts/{self.step}"

    def _finished(self, edit: Edit, computed: BitMap, failures: Sequence[Failure]) -> Finished:
        computed -= BitMap(failure.row_id - edit.rows.start for failure in failures)
        computed.run_optimize()
        return Finished(edit, computed, tuple(sorted(failures)), self.base, self.run)

    def finish(self, group: RangeGroup, values: Iterable[Values], failures: list[Failure]) -> list[Finished]:
        written = self.write(group, values, failures)
        return [self.record(group, written)] if written else []

    def record(self, group: RangeGroup, finished: Finished) -> Finished:
        if self.on_finished:
            self.on_finished(self.target, finished, self.stale[group.rows])
        self.checkpoint.record(self.target, finished, self.step)
        return finished

    def recorded(self, piece: Piece) -> Finished | None:
        """The group or the part as another attempt at the task has finished it."""
        step = f"part-{self.step}" if piece.part else self.step
        return self.checkpoint.finished_in(step, self.target.schema, piece.rows)

    def join(
        self, group: RangeGroup, failures: list[Failure], batches: Iterable[pa.RecordBatch]
    ) -> list[Finished]:
        """Write a group from what its parts spilt."""
        return self.finish(group, map(Values.of_batch, batches), failures)

    def take(self, groups: Sequence[RangeGroup], batches: Iterable[pa.RecordBatch]) -> list[Finished]:
        """Write whole groups from batches of ascending row ids and their values."""

        def cut() -> Iterator[tuple[RangeGroup, Values]]:
            for batch in filter(len, batches):
                row_ids = batch.column(0).to_numpy()
                for group in ranges.overlapping(groups, range(row_ids[0], row_ids[-1] + 1)):
                    if len(own := batch[ranges.inside(row_ids, group.rows)]):
                        yield group, Values.of_batch(own)

        found = []
        for group, parts in groupby(cut(), key=lambda part: part[0]):
            found += self.finish(group, (values for _, values in parts), [])
        return found

    def merged(self, parts: Sequence[Values]) -> Values:
        return parts[0] if len(parts) == 1 else in_order(list(map(self.with_bytes, parts)))

    def with_bytes(self, values: Values) -> Values:
        """Descriptors that are to be copied become bytes, as saved BLOBs are."""
        store = self.target.store
        columns = list(values.columns)
        for index, field in enumerate(self.fields):
            if field.id in self.target.schema.blob_ids and holds_descriptors(columns[index].type):
                columns[index] = read_all(store, columns[index])
        return Values(values.row_ids, columns)


def _assignment(
    field: Field, row_ids: np.ndarray, values: pa.Array, marks: Mapping[int, Marked]
) -> Assignment:
    if field.id not in marks:
        return Assignment((field,), row_ids, values)
    is_ours = ~ranges.among(row_ids, marks[field.id].manual)
    return Assignment((field,), row_ids[is_ours], values.filter(is_ours))


def _noted(values: Iterable[Values], rows: range, positions: BitMap) -> Iterator[Values]:
    """The same values, whose positions in `rows` it adds to the bitmap."""
    for each in values:
        row_ids = each.row_ids
        if row_ids[-1] - row_ids[0] < len(row_ids):
            positions.add_range(int(row_ids[0]) - rows.start, int(row_ids[-1]) + 1 - rows.start)
        else:
            positions.update((row_ids - rows.start).tolist())
        yield each


def row_ids_of(failures: Iterable[Failure]) -> np.ndarray:
    return np.array(sorted(failure.row_id for failure in failures), np.int64)
