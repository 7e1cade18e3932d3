"""Find the rows of a declared column that are out of date.

A group is checked against the few sheets that its rows came from. Where those are many or unknown, as after the source
has shuffled its rows, the fingerprints of both sides meet in an exchange, so that each sheet is still read once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spark_de.columns import fingerprints
from spark_de.columns.definitions import Declared
from spark_de.columns.fingerprints import Fingerprints, Hashed, Sheet
from spark_de.commit.trail import Move, Trail
from spark_de.exchange import Mail, Stage, by_hash
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.ranges import among
from spark_de.layout.splits import Piece, split
from spark_de.read.deletes import live_rows
from spark_de.read.state import TableState
from spark_de.tasks import Runner, parallelism, task_count

T = TypeVar("T")

_MOST_SHEETS_A_GROUP = 32
_HASHES_WORTH_A_TASK = 2**18
_MOST_HASHES_A_TASK = 2**22


class Case(NamedTuple):
    """A group that no complete sheet was taken from."""

    group: RangeGroup
    #: The sheets to look in, the likeliest first.
    sheets: list[Sheet]
    has_own_sheet: bool
    #: The moves that may have brought its rows, newest first.
    moves: list[Move]


class Verdict(NamedTuple):
    """`stale` has positions among the `live` row ids. `hashed` is None if no sheet could have had any."""

    case: Case
    live: np.ndarray
    hashed: Hashed | None
    stale: np.ndarray

    def seal(self, prints: Fingerprints) -> None:
        """Note the rows that are up to date. The seal covers the deletes, as a restore may bring rows back."""
        assert self.hashed
        group = self.case.group
        fresh = np.delete(self.hashed.hashes, self.stale)
        prints.write(group.rows, prints.seals(group)[1], fresh, not len(self.stale))


def fingerprints_of(state: TableState, column: Declared) -> Fingerprints:
    return Fingerprints(
        state.log, state.schema, state.snapshot_id, (*column.inputs, column.field), column.recipe
    )


class Inquiry:
    """About one column in some groups, by default all. It reads nothing but the list of sheets until it judges."""

    def __init__(
        self, state: TableState, column: Declared, groups: Sequence[RangeGroup] | None = None
    ) -> None:
        self.prints = fingerprints_of(state, column)
        self.sheets = self.prints.sheets()
        self._state = state
        groups = state.groups() if groups is None else groups
        near = fingerprints.by_row_ids(self.sheets, groups)
        own = ((group, self.prints.own_sheet(group, near.get(group.rows, []))) for group in groups)
        self._open = [(group, sheet) for group, sheet in own if not (sheet and sheet.complete)]

    @property
    def is_settled(self) -> bool:
        """Whether every group is known to be up to date."""
        return not self._open

    def judge(self, outcome: Callable[[Verdict], T], runner: Runner) -> list[T]:
        """`outcome` runs in the tasks, for each group that is not known to be up to date."""
        if self.is_settled:
            return []
        moved = fingerprints.all_moves(self._state) if self.sheets else Trail([], is_whole=True)
        usable = [sheet for sheet in self.sheets if sheet.recipe == self.prints.recipe]
        far = set(fingerprints.adrift(usable, self._state.groups(), moved))
        starts = np.array([sheet.rows.start for sheet in usable], np.int64)
        stops = np.array([sheet.rows.stop for sheet in usable], np.int64)
        is_crowded = np.zeros(len(usable), bool)
        alone = []
        together = []
        for group, own in self._open:
            moves, origins = moved.leading_to([group.rows])
            if own:  # which is the last word on its group
                alone.append(Case(group, [own], True, moves))
                continue
            is_near = np.logical_or.reduce([(starts < rows.stop) & (rows.start < stops) for rows in origins])
            if is_near.sum() > _MOST_SHEETS_A_GROUP:
                is_crowded |= is_near
                together.append(Case(group, [], False, moves))
            else:
                near = [usable[place] for place in np.flatnonzero(is_near)[::-1]]
                (together if far else alone).append(Case(group, near, False, moves))
        far.update(usable[place] for place in np.flatnonzero(is_crowded))
        found = self._judge_alone(alone, outcome, runner)
        return found + self._judge_together(together, sorted(far), outcome, runner)

    def _judge_alone(self, cases: Sequence[Case], outcome: Callable[[Verdict], T], runner: Runner) -> list[T]:
        if not any(case.sheets for case in cases):
            runner = runner.local  # no column has to be read
        by_rows = {case.group.rows: case for case in cases}
        shares = ([by_rows[piece.group.rows] for piece in share] for share in self._shares(cases, runner))
        results = runner.run([partial(_judge, self.prints, share, outcome) for share in shares])
        return [each for found in results for each in found]

    def _judge_together(
        self, cases: Sequence[Case], far: Sequence[Sheet], outcome: Callable[[Verdict], T], runner: Runner
    ) -> list[T]:
        if not cases:
            return []
        sizes = [len(case.group.rows) for case in cases] + [len(sheet.rows) for sheet in far]
        buckets = task_count(runner, sum(sizes), _HASHES_WORTH_A_TASK, _MOST_HASHES_A_TASK)
        tasks = max(buckets, len(self._shares(cases, runner)))
        senders = [partial(_send_doubts, self.prints, buckets, *each) for each in enumerate(cases)]
        senders += [partial(_send_known, self.prints, buckets, sheet) for sheet in far]
        judges = [partial(_settle, case, outcome) for case in cases]
        stages = [Stage(senders, tasks, sizes), Stage([_look_up] * buckets, buckets), Stage(judges, tasks)]
        return (runner if tasks > 1 else runner.local).exchange(stages)

    def _shares(self, cases: Sequence[Case], runner: Runner) -> list[list[Piece]]:
        pieces = [Piece(case.group) for case in cases]
        return split(pieces, self.prints.fields, self._state.schema, parallelism(runner))


def _judge(prints: Fingerprints, cases: Sequence[Case], outcome: Callable[[Verdict], T]) -> list[T]:
    return [
        outcome(_by_near_sheets(prints, case) if case.sheets else _all_stale(prints, case)) for case in cases
    ]


def _by_near_sheets(prints: Fingerprints, case: Case) -> Verdict:
    hashed = prints.take(case.group)
    return Verdict(
        case, hashed.row_ids, hashed, fingerprints.unknown(prints.log.store, case.sheets, hashed.hashes)
    )


def _all_stale(prints: Fingerprints, case: Case) -> Verdict:
    live = live_rows(prints.log.store, prints.schema, case.group)
    return Verdict(case, live, None, np.arange(len(live)))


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
    _, _, hashed, stale = _by_near_sheets(prints, case)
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


def _settle(case: Case, outcome: Callable[[Verdict], T], messages: Sequence[Any]) -> T:
    (hashed,) = (each for each in messages if isinstance(each, Hashed))
    stale = ranges.distinct(each for each in messages if isinstance(each, np.ndarray))
    return outcome(Verdict(case, hashed.row_ids, hashed, stale))


def count_stale(state: TableState, column: Declared, runner: Runner) -> int:
    return sum(Inquiry(state, column).judge(_count, runner))


def _count(verdict: Verdict) -> int:
    return len(verdict.stale)
