"""Find the rows of a declared column that are out of date.

A group is checked against the few sheets that its rows came from. Where those are many or unknown, as after the source
has shuffled its rows, the fingerprints of both sides meet in an exchange, so that each sheet is still read once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spark_de.columns import fingerprints, whole_table
from spark_de.columns.definitions import Declared, declared
from spark_de.columns.fingerprints import Fingerprints, Hashed, Sheet
from spark_de.columns.hand_edits import History
from spark_de.columns.marks import Marks
from spark_de.columns.verdicts import Case, Judge, Verdict, by_near_sheets
from spark_de.errors import CorruptTable, StorageError, Unsupported
from spark_de.exchange import Mail, Stage, by_hash
from spark_de.format.metadata import adopted
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.ranges import among
from spark_de.layout.splits import Piece, split
from spark_de.read.deletes import hidden_rows
from spark_de.read.state import TableState
from spark_de.tasks import Runner, parallelism, task_count

T = TypeVar("T")

_MOST_SHEETS_A_GROUP = 32
_MOST_RELATED = 256
_HASHES_WORTH_A_TASK = 2**18
_MOST_HASHES_A_TASK = 2**22


def fingerprints_of(state: TableState, column: Declared, runner: Runner) -> Fingerprints:
    recipe = column.recipe
    if column.definition.reads_all_rows:
        recipe += f"_{whole_table.inputs_digest(state, column, runner)}"
    return Fingerprints(state.log, state.schema, state.snapshot_id, (*column.inputs, column.field), recipe)


class Inquiry:
    """About one column in some groups, by default all. It reads nothing but the list of sheets until it judges.

    With `retries`, a row on which the function has failed for good is stale again.
    """

    def __init__(
        self,
        state: TableState,
        column: Declared,
        runner: Runner,
        groups: Sequence[RangeGroup] | None = None,
        *,
        retries: bool = False,
        strict: bool = False,
    ) -> None:
        self.prints = replace(fingerprints_of(state, column, runner), strict=strict)
        self.sheets = self.prints.sheets()
        self._state = state
        self._runner = runner
        self._judge = Judge(self.prints, retries, bool(column.definition.reads_all_rows))
        groups = state.groups() if groups is None else groups
        near = fingerprints.by_row_ids(self.sheets, groups)
        #: Each group with the sheet that was taken from its present files.
        self.own = [(group, self.prints.own_sheet(group, near.get(group.rows, []))) for group in groups]
        self._open = [
            (group, sheet)
            for group, sheet in self.own
            if not (sheet and sheet.complete) or (retries and sheet.marks)
        ]

    @property
    def is_settled(self) -> bool:
        """Whether every group is known to be up to date."""
        return not self._open

    def settled_marks(self) -> Iterator[Marks]:
        """Those of the live rows in the groups that `judge` passes over."""
        store = self._state.store
        for group, sheet in self.own:
            if sheet and sheet.complete and sheet.marks:
                marks = Marks.read(store, sheet.marks)
                hidden = hidden_rows(store, self._state.schema, group.deletion, group.rows)
                yield marks.where(~among(marks.row_ids, hidden))

    def with_possible_edits(self) -> list[RangeGroup]:
        """The groups in which values may have been written by hand, and not marked yet."""
        history = History(self.prints)
        return [group for group, sheet in self._open if not sheet and history.last_edit(group)]

    def judge(self, outcome: Callable[[Verdict], T]) -> list[T]:
        """`outcome` runs in the tasks, for each group that is not known to be up to date."""
        if self.is_settled:
            return []
        moved = fingerprints.all_moves(self._state)
        adrift = fingerprints.adrift(self.sheets, self._state.groups(), moved)
        far = {sheet for sheet in adrift if sheet.recipe == self.prints.recipe}
        marked_adrift = [sheet for sheet in adrift if sheet.marks]
        starts = np.array([sheet.rows.start for sheet in self.sheets], np.int64)
        stops = np.array([sheet.rows.stop for sheet in self.sheets], np.int64)
        is_usable = np.array([sheet.recipe == self.prints.recipe for sheet in self.sheets], bool)
        has_marks = np.array([bool(sheet.marks) for sheet in self.sheets], bool)
        is_crowded = np.zeros(len(self.sheets), bool)
        alone = []
        together = []
        for group, own in self._open:
            moves, origins = moved.leading_to([group.rows])
            is_near = np.logical_or.reduce([(starts < rows.stop) & (rows.start < stops) for rows in origins])
            related = self._newest_first(is_near if is_near.sum() <= _MOST_RELATED else is_near & has_marks)
            case = Case(group, [], False, moves, related, marked_adrift)
            if own:  # which is the last word on its group
                alone.append(case._replace(sheets=[own], has_own_sheet=True))
            elif (is_near & is_usable).sum() > _MOST_SHEETS_A_GROUP:
                is_crowded |= is_near & is_usable
                together.append(case)
            else:
                (together if far else alone).append(
                    case._replace(sheets=self._newest_first(is_near & is_usable))
                )
        far.update(self._newest_first(is_crowded))
        return self._judge_alone(alone, outcome) + self._judge_together(
            together, sorted(far, key=lambda sheet: sheet.path), outcome
        )

    def _newest_first(self, is_wanted: np.ndarray) -> list[Sheet]:
        return [self.sheets[place] for place in np.flatnonzero(is_wanted)[::-1]]

    def _judge_alone(self, cases: Sequence[Case], outcome: Callable[[Verdict], T]) -> list[T]:
        history = History(self.prints)
        reads_columns = any(case.related or case.sheets or history.last_edit(case.group) for case in cases)
        runner = self._runner if reads_columns else self._runner.local
        by_rows = {case.group.rows: case for case in cases}
        shares = ([by_rows[piece.group.rows] for piece in share] for share in self._shares(cases, runner))
        results = runner.run([partial(self._judge.each_of, share, outcome) for share in shares])
        return [each for found in results for each in found]

    def _judge_together(
        self, cases: Sequence[Case], far: Sequence[Sheet], outcome: Callable[[Verdict], T]
    ) -> list[T]:
        if not cases:
            return []
        runner = self._runner
        sizes = [len(case.group.rows) for case in cases] + [len(sheet.rows) for sheet in far]
        buckets = task_count(runner, sum(sizes), _HASHES_WORTH_A_TASK, _MOST_HASHES_A_TASK)
        tasks = max(buckets, len(self._shares(cases, runner)))
        senders = [partial(_send_doubts, self.prints, buckets, *each) for each in enumerate(cases)]
        senders += [partial(_send_known, self.prints, buckets, sheet) for sheet in far]
        judges = [partial(_settle, self._judge, case, outcome) for case in cases]
        stages = [Stage(senders, tasks, sizes), Stage([_look_up] * buckets, buckets), Stage(judges, tasks)]
        return (runner if tasks > 1 else runner.local).exchange(stages)

    def _shares(self, cases: Sequence[Case], runner: Runner) -> list[list[Piece]]:
        pieces = [Piece(case.group) for case in cases]
        return split(pieces, self.prints.fields, self._state.schema, parallelism(runner))


class _Known(NamedTuple):
    hashes: np.ndarray


class _Doubts(NamedTuple):
    """Rows of the case with this number."""

    number: int
    positions: np.ndarray
    hashes: np.ndarray


class _Rows(NamedTuple):
    """All rows of a case, which a bucket only passes on, so that their columns are read once."""

    number: int
    hashed: Hashed


def _send_doubts(prints: Fingerprints, buckets: int, number: int, case: Case) -> Mail:
    _, _, hashed, stale, _ = by_near_sheets(prints, case)
    assert hashed
    yield number % buckets, _Rows(number, hashed)
    for bucket, places in by_hash(hashed.hashes[stale], buckets):
        yield bucket, _Doubts(number, stale[places], hashed.hashes[stale[places]])


def _send_known(prints: Fingerprints, buckets: int, sheet: Sheet) -> Mail:
    for hashes in fingerprints.contents(prints.log.store, [sheet]):
        for bucket, places in by_hash(hashes, buckets):
            yield bucket, _Known(hashes[places])


def _look_up(messages: Sequence[_Known | _Doubts | _Rows]) -> Mail:
    """Sends each case its rows, and the positions of those that no sheet has."""
    known = np.sort(
        np.concatenate([np.empty(0, np.uint64), *(m.hashes for m in messages if isinstance(m, _Known))])
    )
    for message in messages:
        if isinstance(message, _Rows):
            yield message.number, message.hashed
        elif isinstance(message, _Doubts):
            yield message.number, message.positions[~among(message.hashes, known)]


def _settle(judge: Judge, case: Case, outcome: Callable[[Verdict], T], messages: Sequence[Any]) -> T:
    (hashed,) = (each for each in messages if isinstance(each, Hashed))
    stale = ranges.distinct(each for each in messages if isinstance(each, np.ndarray))
    return outcome(judge.with_marks(Verdict(case, hashed.row_ids, hashed, stale), History(judge.prints)))


def count_stale(state: TableState, column: Declared, runner: Runner) -> int:
    return sum(Inquiry(state, column, runner).judge(_count))


def _count(verdict: Verdict) -> int:
    return len(verdict.stale)


def mark_edits(state: TableState, runner: Runner) -> None:
    """Before the history goes that tells which values were written by hand."""
    for column in declared(state.schema):
        if not column.dropped and (groups := Inquiry(state, column, runner).with_possible_edits()):
            inquiry = Inquiry(state, column, runner, groups, strict=True)
            inquiry.judge(partial(_seal_if_worth_it, inquiry.prints))


def mark_edits_if_able(state: TableState, runner: Runner) -> None:
    """Of an adopted table, whose source may remove a row or its old inputs at any time, or may have already."""
    if adopted.SOURCE_OPTION in state.schema.options:
        with suppress(CorruptTable, StorageError, Unsupported):
            mark_edits(state, runner)


def oldest_unmarked(state: TableState) -> int:
    """The snapshot after which values may have been written by hand, and not marked."""
    since = [state.snapshot_id]
    for column in (each for each in declared(state.schema) if not each.dropped):
        sheets = fingerprints.sheets_of(state.log, column.field.id)
        near = fingerprints.by_row_ids(sheets, state.groups())
        history = History(Fingerprints(state.log, state.schema, 0, (*column.inputs, column.field), ""))
        for group in state.groups():
            marked_in = max((sheet.snapshot_id for sheet in near.get(group.rows, ())), default=0)
            if history.last_edit(group) > marked_in:
                since.append(marked_in)
    return min(since)


def _seal_if_worth_it(prints: Fingerprints, verdict: Verdict) -> None:
    if verdict.is_worth_a_sheet:
        verdict.seal(prints)
