"""Judge the rows of one group, in a task: by their fingerprints, their marks and their history."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from spark_de.columns import fingerprints
from spark_de.columns.fingerprints import Fingerprints, Hashed, Sheet
from spark_de.columns.hand_edits import History, Notes
from spark_de.columns.marks import ACCEPTED, MANUAL, Marks
from spark_de.commit.trail import Move
from spark_de.errors import CorruptTable
from spark_de.expr import Expression
from spark_de.format.types import ROW_ID
from spark_de.layout.groups import RangeGroup
from spark_de.layout.ranges import among
from spark_de.layout.splits import Piece
from spark_de.read.deletes import hidden_rows, live_rows
from spark_de.read.scan.rows import Scan

T = TypeVar("T")


class Case(NamedTuple):
    """A group that no complete sheet was taken from."""

    group: RangeGroup
    #: The sheets to look in, the likeliest first.
    sheets: list[Sheet]
    has_own_sheet: bool
    #: The moves that may have brought its rows, newest first.
    moves: list[Move]
    #: The sheets of any recipe that its rows may have come from, newest first. If they are many, those with marks.
    related: Sequence[Sheet] = ()
    #: Sheets with marks, whose rows may have come here without a record.
    adrift: Sequence[Sheet] = ()


class Verdict(NamedTuple):
    """`stale` has positions among the `live` row ids. `hashed` is None if no sheet could have had any."""

    case: Case
    live: np.ndarray
    hashed: Hashed | None
    stale: np.ndarray
    marks: Marks = Marks()

    @property
    def is_worth_a_sheet(self) -> bool:
        """Whether a sheet would spare reading the group again, or keep marks that no own sheet has."""
        has_new_marks = self.marks.size and not self.case.has_own_sheet
        return bool(self.hashed and (has_new_marks or not len(self.stale)))

    def seal(self, prints: Fingerprints) -> None:
        """Note the fresh rows. The seal covers the deleted rows if one is stale, as a restore may return it."""
        assert self.hashed
        group = self.case.group
        is_fresh = ~among(self.live, self.marks.row_ids)
        is_fresh[self.stale] = False
        hashes = self.hashed.hashes[is_fresh]
        of_files, of_deletes = prints.seals(group)
        hidden = _hidden_if_fresh(prints, self.case)
        if hidden is None:
            prints.write(group.rows, of_deletes, hashes, self.marks, not len(self.stale))
        else:
            prints.write(
                group.rows, of_files, np.concatenate([hashes, hidden]), self.marks, not len(self.stale)
            )


def _hidden_if_fresh(prints: Fingerprints, case: Case) -> np.ndarray | None:
    """The fingerprints of the group's deleted rows, if they are all known. The next delete then costs no read."""
    group = case.group
    if group.deletion is None:
        return np.empty(0, np.uint64)
    with suppress(CorruptTable):  # a linked file may be gone with its row
        row_ids = hidden_rows(prints.log.store, prints.schema, group.deletion, group.rows)
        hashes = prints.take(replace(group, deletion=None), row_ids).hashes
        if not len(fingerprints.unknown(prints.log.store, case.sheets, hashes)):
            return hashes
    return None


@dataclass(frozen=True)
class Judge:
    """In a column over the whole table, equal inputs give different values, so a known one may be an edit too."""

    prints: Fingerprints
    retries: bool
    suspects_all: bool

    def each_of(self, cases: Sequence[Case], outcome: Callable[[Verdict], T]) -> list[T]:
        history = History(self.prints)
        verdicts = (by_near_sheets(self.prints, c) if c.sheets else _all_stale(self.prints, c) for c in cases)
        return [outcome(self.with_marks(each, history)) for each in verdicts]

    def with_marks(self, verdict: Verdict, history: History) -> Verdict:
        """Its marked rows are stale no longer."""
        case = verdict.case
        live = verdict.live
        noted = list(self._noted(case, live))
        edited = live[:0]
        adrift = []
        if not case.has_own_sheet:
            suspects = live if self.suspects_all else live[verdict.stale]
            edited = history.written_by_hand(
                case.group, suspects, case.moves, Notes(self.prints.log.store, case.related)
            )
            adrift = [self._read(sheet) for sheet in case.adrift] if len(verdict.stale) else []
        if not len(edited) and not any(each.size for each in (*noted, *adrift)):
            return verdict
        hashed = verdict.hashed or self.prints.take(case.group)
        found = [Marks.of(MANUAL, edited, hashed.hashes[live.searchsorted(edited)])]
        found += (each.holding(live, hashed.hashes) for each in noted)
        found += (each.by_value(live[verdict.stale], hashed.hashes[verdict.stale]) for each in adrift)
        marks = Marks.joined(found)
        spared = marks.only(MANUAL, ACCEPTED) if self.retries else marks
        stale = verdict.stale[~among(live[verdict.stale], spared.row_ids)]
        return verdict._replace(hashed=hashed, stale=stale, marks=marks)

    def _noted(self, case: Case, live: np.ndarray) -> Iterator[Marks]:
        """The marks that its rows have had, under any of their ids."""
        sheets = [sheet for sheet in (case.sheets if case.has_own_sheet else case.related) if sheet.marks]
        all_ids = [live]
        with suppress(CorruptTable):  # expiry has just removed the record
            for move in case.moves if sheets else ():
                all_ids.append(move.backward(all_ids[-1]))
        for marks in map(self._read, sheets):
            yield from (marks.under(live, earlier_ids) for earlier_ids in all_ids)

    def _read(self, sheet: Sheet) -> Marks:
        marks = Marks.read(self.prints.log.store, sheet.marks)
        return marks if sheet.recipe == self.prints.recipe else marks.only(MANUAL)


def by_near_sheets(prints: Fingerprints, case: Case) -> Verdict:
    hashed = prints.take(case.group)
    return Verdict(
        case, hashed.row_ids, hashed, fingerprints.unknown(prints.log.store, case.sheets, hashed.hashes)
    )


def _all_stale(prints: Fingerprints, case: Case) -> Verdict:
    live = live_rows(prints.log.store, prints.schema, case.group)
    return Verdict(case, live, None, np.arange(len(live)))


def earlier_recipes(prints: Fingerprints, case: Case, hashes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The recipes under which some stale fingerprints were last up to date, each with their positions."""
    store = prints.log.store
    left = np.arange(len(hashes))
    for sheet in case.related:
        if len(left) and sheet.recipe != prints.recipe and not sheet.is_of_whole_table:
            is_known = fingerprints.are_in(store, [sheet], hashes[left])
            is_known |= np.isin(hashes[left], Marks.read(store, sheet.marks).only(ACCEPTED).hashes)
            yield sheet.recipe, left[is_known]
            left = left[~is_known]


def passing(prints: Fingerprints, verdict: Verdict, where: Expression | None) -> np.ndarray:
    """For each stale row, whether the filter is true."""
    row_ids = verdict.live[verdict.stale]
    if where is None or not len(row_ids):
        return np.ones(len(row_ids), bool)
    batches = Scan(prints.log.store, prints.schema, (ROW_ID,), where).batches(
        [Piece(verdict.case.group, row_ids)]
    )
    return among(row_ids, np.concatenate([row_ids[:0], *(batch.column(0).to_numpy() for batch in batches)]))
