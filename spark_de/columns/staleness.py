"""Tell how many rows of the declared columns are out of date, and why."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_de.backfill import failures
from spark_de.columns import fingerprints
from spark_de.columns.definitions import Declared, declared
from spark_de.columns.fingerprints import Sheet
from spark_de.columns.freshness import Inquiry, Verdict
from spark_de.errors import CorruptTable
from spark_de.layout import ranges
from spark_de.read.state import TableState
from spark_de.tasks import Runner

_NEW, _CHANGED, _OUTDATED, _FAILED = range(4)
_NO_SHEET = -1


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


class _Coverage(NamedTuple):
    """For the row ids from each of `starts` on, the last sheet that was taken from them.

    It is given as twice its snapshot's id, plus one if it has the present recipe.
    """

    starts: np.ndarray
    marks: np.ndarray

    @classmethod
    def of(cls, sheets: Sequence[Sheet], recipe: str) -> _Coverage:
        starts = np.unique([0, *(edge for sheet in sheets for edge in (sheet.rows.start, sheet.rows.stop))])
        marks = np.full(len(starts), _NO_SHEET)
        for sheet in sheets:
            own = marks[ranges.inside(starts, sheet.rows)]
            np.maximum(own, 2 * sheet.snapshot_id + (sheet.recipe == recipe), out=own)
        is_first = np.r_[True, np.diff(marks) != 0]
        return cls(starts[is_first], marks[is_first])

    def at(self, row_ids: np.ndarray) -> np.ndarray:
        return self.marks[self.starts.searchsorted(row_ids, "right") - 1]


def stale_columns(state: TableState, runner: Runner) -> dict[str, Staleness]:
    report: dict[str, Staleness] = {}
    for column in declared(state.schema):
        found = [] if column.dropped else _by_reason(state, column, runner)
        new, changed, outdated, failed = sum(found, np.zeros(4, int)).tolist()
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


def _by_reason(state: TableState, column: Declared, runner: Runner) -> list[np.ndarray]:
    inquiry = Inquiry(state, column)
    if inquiry.is_settled:
        return []
    unplaced = _NEW
    if adrift := fingerprints.adrift(inquiry.sheets, state.groups(), fingerprints.all_moves(state)):
        unplaced = _CHANGED if adrift[-1].recipe == column.recipe else _OUTDATED
    coverage = _Coverage.of(inquiry.sheets, column.recipe)
    failed = failures.failed_rows(state, [column.field])
    return inquiry.judge(partial(_count_reasons, coverage, unplaced, failed), runner)


def _count_reasons(coverage: _Coverage, unplaced: int, failed: np.ndarray, verdict: Verdict) -> np.ndarray:
    """`unplaced` is the reason for a row that has a value, but no sheet under any of its ids."""
    row_ids = earlier_ids = verdict.live[verdict.stale]
    marks = coverage.at(row_ids)
    with suppress(CorruptTable):  # expiry has just removed the record
        for move in verdict.case.moves:
            earlier_ids = move.backward(earlier_ids)
            marks = np.maximum(marks, coverage.at(earlier_ids))
    reasons = np.where(marks % 2, _CHANGED, _OUTDATED)
    has_value = ~verdict.hashed.is_null[verdict.stale] if verdict.hashed else True
    reasons = np.where(marks == _NO_SHEET, np.where(has_value, unplaced, _NEW), reasons)
    reasons[np.isin(row_ids, failed[ranges.inside(failed, verdict.case.group.rows)])] = _FAILED
    return np.bincount(reasons, minlength=4)


def stale_ranges(state: TableState, runner: Runner) -> dict[str, list[range]]:
    """The stale row ids of every declared column, as sorted ranges. A range may span deleted rows."""
    report = {}
    for column in declared(state.schema):
        if column.dropped:
            spans = [group.rows for group in state.groups()]
        else:
            spans = [span for found in Inquiry(state, column).judge(_runs, runner) for span in found]
        report[column.field.name] = ranges.union(spans)
    return report


def _runs(verdict: Verdict) -> list[range]:
    row_ids = verdict.live[verdict.stale]
    if not len(row_ids):
        return []
    if len(row_ids) == len(verdict.live):
        return [verdict.case.group.rows]
    cuts = np.flatnonzero(np.diff(row_ids) > 1)
    firsts = row_ids[np.r_[0, cuts + 1]]
    lasts = row_ids[np.r_[cuts, -1]]
    return list(map(range, firsts.tolist(), (lasts + 1).tolist()))
