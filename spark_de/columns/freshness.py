"""Find the rows of declared columns that are out of date, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_de.backfill import failures
from spark_de.columns.definitions import Declared, declared
from spark_de.columns.fingerprints import Fingerprints, Hashed, Sheet, moved_rows, sort_sheets, unknown
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.rowmap import ABSENT, RowMap
from spark_de.layout.splits import Piece, split
from spark_de.read.deletes import live_rows
from spark_de.read.state import TableState
from spark_de.tasks import Runner, parallelism

_NEW, _CHANGED, _OUTDATED, _FAILED = range(4)
_ROWS_IN_A_PASS = 2**22


@dataclass(frozen=True, kw_only=True)
class Staleness:
    """Why a declared column is out of date, as returned by `Table.stale_columns`. Each row counts once.

    Attributes:
        new_rows: Rows that no refresh has computed yet.
        changed_rows: Rows in which an input changed, or in which another write replaced the output.
        outdated_rows: Rows computed with a different version of the definition.
        failed_rows: Rows on which the function raised.
        stale_inputs: Inputs that are themselves stale. Refreshing them can make more rows stale.
        dropped_inputs: Inputs that no longer exist. Define the column again.
    """

    new_rows: int = 0
    changed_rows: int = 0
    outdated_rows: int = 0
    failed_rows: int = 0
    stale_inputs: tuple[str, ...] = ()
    dropped_inputs: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        """The total number of stale rows."""
        return self.new_rows + self.changed_rows + self.outdated_rows + self.failed_rows


class Stale(NamedTuple):
    """A group's stale rows, None if all its live rows are, and their number for each reason."""

    rows: range
    row_ids: np.ndarray | None
    counts: np.ndarray


class _Case(NamedTuple):
    group: RangeGroup
    near: list[Sheet]
    #: For each of those, the rows of the group that it was taken from.
    covered: list[RowMap]
    own: Sheet | None
    failed: np.ndarray


def fingerprints_of(state: TableState, column: Declared) -> Fingerprints:
    return Fingerprints(
        state.log, state.schema, state.snapshot_id, (*column.inputs, column.field), column.recipe
    )


def find(state: TableState, column: Declared, runner: Runner, *, seal: bool = False) -> list[Stale]:
    """With `seal`, a group that is read and found up to date is marked, so that it is not read again."""
    prints = fingerprints_of(state, column)
    groups = state.groups()
    moved = moved_rows(state)
    by_group, adrift = sort_sheets(prints.sheets(), groups, moved)
    failed = failures.failed_rows(state, [column.field])
    cases = {}
    for group in groups:
        near = by_group.get(group.rows, [])
        own = prints.own_sheet(group, near)
        if not (own and own.complete):
            covered = [moved.within(sheet.rows).inverse().within(group.rows) for sheet in near]
            cases[group.rows] = _Case(group, near, covered, own, failed[ranges.inside(failed, group.rows)])
    sheets = adrift + [sheet for case in cases.values() for sheet in case.near]
    if not any(sheet.recipe == prints.recipe for sheet in sheets):
        runner = runner.local  # no column has to be read
    parts = split(
        [Piece(case.group) for case in cases.values()], prints.fields, state.schema, parallelism(runner)
    )
    tasks = [partial(_judge, prints, [cases[p.group.rows] for p in part], adrift, seal) for part in parts]
    return [each for found in runner.run(tasks) for each in found]


class _Doubt(NamedTuple):
    """The rows of a group that its nearby sheets lack. `hashed` is None if no sheet could have had any."""

    case: _Case
    live: np.ndarray
    hashed: Hashed | None
    positions: np.ndarray


def _judge(prints: Fingerprints, cases: Sequence[_Case], adrift: list[Sheet], seal: bool) -> list[Stale]:
    """Any group may hold the rows of a sheet that is adrift, so many are checked in one pass over those."""
    far = [sheet for sheet in adrift if sheet.recipe == prints.recipe]
    found = []
    doubts: list[_Doubt] = []
    rows = 0
    for case in cases:
        doubts.append(_doubt(prints, case, bool(far)))
        rows += len(case.group.rows)
        if not far or rows >= _ROWS_IN_A_PASS or case is cases[-1]:
            for doubt in _not_adrift(prints, doubts, far):
                if len(doubt.positions):
                    found.append(_stale(prints, doubt, adrift))
                elif seal and doubt.hashed:  # a restore may bring back rows that were not looked at
                    group = doubt.case.group
                    prints.write(group.rows, prints.seals(group)[1], doubt.hashed.hashes, True)
            doubts = []
            rows = 0
    return found


def _doubt(prints: Fingerprints, case: _Case, has_far_sheets: bool) -> _Doubt:
    store = prints.log.store
    group = case.group
    usable = [case.own] if case.own else [sheet for sheet in case.near[::-1] if sheet.recipe == prints.recipe]
    if usable or has_far_sheets:
        hashed = prints.take(group)
        return _Doubt(case, hashed.row_ids, hashed, unknown(store, usable, hashed.hashes))
    live = live_rows(store, prints.schema, group)
    return _Doubt(case, live, None, np.arange(len(live)))


def _not_adrift(prints: Fingerprints, doubts: Sequence[_Doubt], far: Sequence[Sheet]) -> list[_Doubt]:
    """Without the rows that one of `far` has. A group's own sheet is the last word on it."""
    asked = {
        n: each.hashed.hashes[each.positions]
        for n, each in enumerate(doubts)
        if each.hashed and not each.case.own
    }
    settled = list(doubts)
    if far and asked:
        left = unknown(prints.log.store, far, np.concatenate(list(asked.values())))
        start = 0
        for number, hashes in asked.items():
            own = left[ranges.inside(left, range(start, start + len(hashes)))] - start
            settled[number] = doubts[number]._replace(positions=doubts[number].positions[own])
            start += len(hashes)
    return settled


def _stale(prints: Fingerprints, doubt: _Doubt, adrift: Sequence[Sheet]) -> Stale:
    row_ids = doubt.live[doubt.positions]
    reasons = np.full(len(row_ids), _NEW, np.int8)
    if adrift:  # rows that have a value may have been renumbered
        has_value = ~doubt.hashed.is_null[doubt.positions] if doubt.hashed else slice(None)
        reasons[has_value] = _CHANGED if adrift[-1].recipe == prints.recipe else _OUTDATED
    for sheet, rows in zip(doubt.case.near, doubt.case.covered, strict=True):
        reasons[rows.run_of(row_ids) != ABSENT] = _CHANGED if sheet.recipe == prints.recipe else _OUTDATED
    reasons[np.isin(row_ids, doubt.case.failed)] = _FAILED
    some = row_ids if len(row_ids) < len(doubt.live) else None
    return Stale(doubt.case.group.rows, some, np.bincount(reasons, minlength=4))


def stale_columns(state: TableState, runner: Runner) -> dict[str, Staleness]:
    report: dict[str, Staleness] = {}
    for column in declared(state.schema):
        found = [] if column.dropped else find(state, column, runner)
        new, changed, outdated, failed = sum((each.counts for each in found), np.zeros(4, int)).tolist()
        staleness = Staleness(
            new_rows=new,
            changed_rows=changed,
            outdated_rows=outdated,
            failed_rows=failed,
            stale_inputs=tuple(field.name for field in column.inputs if field.name in report),
            dropped_inputs=column.dropped,
        )
        if staleness != Staleness():
            report[column.field.name] = staleness
    return report


def stale_ranges(state: TableState, runner: Runner) -> dict[str, list[range]]:
    """The stale row ids of every declared column, as sorted ranges. A range may span deleted rows."""
    report = {}
    for column in declared(state.schema):
        if column.dropped:
            spans = [group.rows for group in state.groups()]
        else:
            spans = [span for each in find(state, column, runner) for span in _runs(each)]
        report[column.field.name] = ranges.union(spans)
    return report


def _runs(stale: Stale) -> list[range]:
    if stale.row_ids is None:
        return [stale.rows]
    cuts = np.flatnonzero(np.diff(stale.row_ids) > 1)
    firsts = stale.row_ids[np.r_[0, cuts + 1]]
    lasts = stale.row_ids[np.r_[cuts, -1]]
    return list(map(range, firsts.tolist(), (lasts + 1).tolist()))
