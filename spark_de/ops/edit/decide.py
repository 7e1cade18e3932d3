"""A task that decides the rows of some groups in the subset, and writes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.layout import ranges
from spark_de.layout.splits import Piece
from spark_de.ops.edit.actions import ActionWriter, Staged
from spark_de.ops.edit.clauses import When
from spark_de.ops.edit.edit_plan import FromSource
from spark_de.ops.edit.matching import Matches
from spark_de.ops.edit.subset import SubsetClause
from spark_de.read.scan.rows import Scan
from spark_de.read.stitch import BATCH_ROWS
from spark_de.values import large

#: The row id of a source row that matches nothing.
UNMATCHED = -1


class _Rows(NamedTuple):
    """Rows of one kind, with the sides that they have and that are read."""

    row_ids: np.ndarray
    table: pa.RecordBatch | None
    source: pa.RecordBatch | None

    def where(self, mask: np.ndarray) -> _Rows:
        if mask.all():
            return self
        sides = (None if side is None else side.filter(mask) for side in (self.table, self.source))
        return _Rows(self.row_ids[mask], *sides)


class _Decision(NamedTuple):
    number: int
    row_ids: np.ndarray
    values: list[pa.Array]


@dataclass(frozen=True)
class Decide:
    """`scan` gives the row id first. Without one, the rows are those of `matches`: all matched, or none."""

    writer: ActionWriter
    clauses: Sequence[SubsetClause]
    scan: Scan | None
    pieces: Sequence[Piece]
    matches: Matches
    source: pa.Table

    def __call__(self) -> Staged:
        return self.writer(self._batch(each) for each in self._decisions() if each)

    def _decisions(self) -> Iterator[list[_Decision]]:
        row_ids, positions = self.matches
        is_run = len(positions) and positions[-1] - positions[0] + 1 == len(positions)
        is_run = is_run and (np.diff(positions) == 1).all()
        source = (
            self.source.slice(positions[0], len(positions))
            if is_run
            else large.take_rows(self.source, positions)
        )
        most_rows = min(BATCH_ROWS, large.rows_that_repeat(sum(each.constant_bytes for each in self.clauses)))
        if self.scan is None:
            for own, batch in _in_batches(row_ids, source, most_rows):
                when: When = "not matched" if own[0] == UNMATCHED else "matched"
                yield self._choose(when, _Rows(own, None, batch))
            return
        for table in replace(self.scan, batch_rows=most_rows).batches(self.pieces):
            ours = _Rows(table.column(0).to_numpy(), table, None)
            span = ranges.inside(row_ids, range(ours.row_ids[0], ours.row_ids[-1] + 1))
            last = UNMATCHED  # the last matched row stays among ours, since the next source rows may match it too
            for own, batch in _in_batches(row_ids[span], source[span], most_rows):
                places = ours.row_ids.searchsorted(own)
                assert ours.table is not None
                matched = self._choose("matched", _Rows(own, ours.table.take(places), batch))
                is_alone = np.arange(len(ours.row_ids)) < places[-1]
                is_alone[places] = False
                is_alone[0] &= ours.row_ids[0] != last
                yield matched + self._choose("not matched by source", ours.where(is_alone))
                last = own[-1]
                ours = ours.where(ours.row_ids >= last)
            yield self._choose("not matched by source", ours.where(ours.row_ids > last))

    def _choose(self, when: When, rows: _Rows) -> list[_Decision]:
        """A condition sees only the rows that no earlier clause took, and a value only those of its own."""
        decisions = []
        for clause in (each for each in self.clauses if each.when == when):
            if not len(rows.row_ids):
                break
            applies = np.ones(len(rows.row_ids), bool)
            if clause.condition is not None:
                holds = clause.condition.evaluate(clause.inputs.batch(rows.table, rows.source))
                applies = holds.fill_null(False).to_numpy(zero_copy_only=False)
            if applies.any():
                own = rows.where(applies)
                decisions.append(_Decision(clause.number, own.row_ids, _values(clause, own)))
            if applies.all():
                break
            rows = rows.where(~applies)
        return decisions

    def _batch(self, decisions: Sequence[_Decision]) -> pa.RecordBatch:
        """In the form that `ActionWriter` takes."""
        row_ids = np.concatenate([each.row_ids for each in decisions])
        numbers = np.concatenate([np.full(len(each.row_ids), each.number, np.int32) for each in decisions])
        if len(decisions) > 1:
            order = np.argsort(row_ids, kind="stable")
            row_ids = row_ids[order]
            numbers = numbers[order]
        given = {each.number: each.values for each in decisions}
        is_new = row_ids == UNMATCHED
        columns = [pa.array(row_ids, mask=is_new if is_new.any() else None), pa.array(numbers)]
        for number, action in enumerate(self.writer.actions):
            if number not in given:
                columns += [pa.nulls(len(row_ids))] * len(action.paths)
            elif len(decisions) == 1:
                columns += given[number]
            else:
                is_own = numbers == number
                places = pa.array(np.cumsum(is_own) - 1, mask=~is_own)
                columns += [values.take(places) for values in given[number]]
        return pa.record_batch(columns, names=[str(index) for index in range(len(columns))])


def _values(clause: SubsetClause, rows: _Rows) -> list[pa.Array]:
    inputs = clause.inputs.batch(rows.table, rows.source)
    values = []
    for value in clause.values:
        if isinstance(value, FromSource):
            assert rows.source is not None
            values.append(rows.source[value.name])
        else:
            values.append(value.evaluate(inputs))
    return values


def _in_batches(
    row_ids: np.ndarray, source: pa.Table, most_rows: int
) -> Iterable[tuple[np.ndarray, pa.RecordBatch]]:
    start = 0
    for batch in large.joined_batches(source, most_rows):
        yield row_ids[start : start + len(batch)], batch
        start += len(batch)
