"""Tell how many rows of the declared columns are out of date, and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from spark_de.backfill import failures
from spark_de.columns import fingerprints
from spark_de.columns.definitions import Declared, declared, upstream
from spark_de.columns.fingerprints import Fingerprints, Sheet
from spark_de.columns.freshness import Inquiry, fingerprints_of
from spark_de.columns.marks import MANUAL, REFUSED, Marks
from spark_de.columns.verdicts import Verdict, earlier_recipes
from spark_de.errors import CorruptTable
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.tasks import Runner

_REASONS = 5
_NEW, _CHANGED, _OUTDATED, _FAILED, _MANUAL = range(_REASONS)
_NO_SHEET = -1


@dataclass(frozen=True, kw_only=True)
class Staleness:
    """Why a declared column is out of date, as returned by `Table.stale_columns`. Each row counts once.

    Attributes:
        new_rows: Rows that no refresh has computed yet.
        changed_rows: Rows in which an input changed, or whose output was set to NULL or written by another function.
        outdated_rows: Rows computed with a different version of the definition.
        failed_rows: Rows on which the function raised.
        manual_rows: Rows whose value was written by hand. They are not stale.
        stale_inputs: Inputs that are themselves stale. Refreshing them can make more rows stale.
        dropped_inputs: Inputs that no longer exist. Define the column again.
    """

    new_rows: int = 0
    changed_rows: int = 0
    outdated_rows: int = 0
    failed_rows: int = 0
    manual_rows: int = 0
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
    codes: np.ndarray

    @classmethod
    def of(cls, sheets: Sequence[Sheet], recipe: str) -> _Coverage:
        starts = np.unique([0, *(edge for sheet in sheets for edge in (sheet.rows.start, sheet.rows.stop))])
        codes = np.full(len(starts), _NO_SHEET)
        for sheet in sheets:
            own = codes[ranges.inside(starts, sheet.rows)]
            np.maximum(own, 2 * sheet.snapshot_id + sheet.recipe.startswith(recipe), out=own)
        is_first = np.r_[True, np.diff(codes) != 0]
        return cls(starts[is_first], codes[is_first])

    def at(self, row_ids: np.ndarray) -> np.ndarray:
        return self.codes[self.starts.searchsorted(row_ids, "right") - 1]


class Census(NamedTuple):
    """All rows of a column."""

    staleness: Staleness
    fresh_rows: int
    #: Of the outdated ones, by their recipe, as far as that is known.
    by_recipe: Counter[str]


def stale_columns(state: TableState, runner: Runner, only: Field | None = None) -> dict[str, Staleness]:
    """With `only`, that column and those that it depends on."""
    report: dict[str, Staleness] = {}
    for column in upstream(state.schema, [only.id]) if only else declared(state.schema):
        found = Staleness() if column.dropped else _by_reason(state, column, runner, reads_all=False)[0]
        stale_inputs = tuple(field.name for field in column.inputs if field.name in report)
        if found.rows or stale_inputs or column.dropped:
            report[column.field.name] = replace(
                found, stale_inputs=stale_inputs, dropped_inputs=column.dropped
            )
    return report


def census(state: TableState, column: Declared, runner: Runner) -> Census:
    if column.dropped:
        return Census(Staleness(changed_rows=query.live_rows(state)), 0, Counter())
    found, by_recipe = _by_reason(state, column, runner, reads_all=True)
    return Census(found, query.live_rows(state) - found.rows - found.manual_rows, by_recipe)


def _by_reason(
    state: TableState, column: Declared, runner: Runner, *, reads_all: bool
) -> tuple[Staleness, Counter[str]]:
    """Unless it `reads_all`, a group that has no sheet of the present recipe is not read to find its recipes."""
    inquiry = Inquiry(state, column, runner)
    counts = sum(map(_count_marks, inquiry.settled_marks()), np.zeros(_REASONS, int))
    by_recipe: Counter[str] = Counter()
    if not inquiry.is_settled:
        unplaced = _NEW
        if adrift := fingerprints.adrift(inquiry.sheets, state.groups(), fingerprints.all_moves(state)):
            unplaced = _CHANGED if adrift[-1].recipe.startswith(column.recipe) else _OUTDATED
        coverage = _Coverage.of(inquiry.sheets, column.recipe)
        failed = failures.failed_rows(state, [column.field])
        for own, recipes in inquiry.judge(
            partial(_count_reasons, inquiry.prints, coverage, unplaced, failed, reads_all)
        ):
            counts += own
            by_recipe += recipes
    new, changed, outdated, failed_rows, manual = counts.tolist()
    found = Staleness(
        new_rows=new,
        changed_rows=changed,
        outdated_rows=outdated,
        failed_rows=failed_rows,
        manual_rows=manual,
    )
    return found, by_recipe


def _count_marks(marks: Marks) -> np.ndarray:
    counts = np.zeros(_REASONS, int)
    counts[_FAILED] = marks.only(REFUSED).size
    counts[_MANUAL] = marks.only(MANUAL).size
    return counts


def _count_reasons(
    prints: Fingerprints,
    coverage: _Coverage,
    unplaced: int,
    failed: np.ndarray,
    reads_all: bool,
    verdict: Verdict,
) -> tuple[np.ndarray, Counter[str]]:
    """`unplaced` is the reason for a row that has a value, but no sheet under any of its ids."""
    case = verdict.case
    row_ids = earlier_ids = verdict.live[verdict.stale]
    last_sheets = coverage.at(row_ids)
    with suppress(CorruptTable):  # expiry has just removed the record
        for move in case.moves:
            earlier_ids = move.backward(earlier_ids)
            last_sheets = np.maximum(last_sheets, coverage.at(earlier_ids))
    reasons = np.where(last_sheets % 2, _CHANGED, _OUTDATED)
    hashed = verdict.hashed or (prints.take(case.group) if reads_all and case.related else None)
    has_value = ~hashed.is_null[verdict.stale] if hashed else True
    reasons = np.where(last_sheets == _NO_SHEET, np.where(has_value, unplaced, _NEW), reasons)
    has_failed = np.isin(row_ids, failed[ranges.inside(failed, case.group.rows)])
    by_recipe: Counter[str] = Counter()
    for recipe, places in earlier_recipes(prints, case, hashed.hashes[verdict.stale]) if hashed else ():
        reasons[places] = _OUTDATED
        by_recipe[recipe] += int(np.count_nonzero(~has_failed[places]))
    reasons[has_failed] = _FAILED
    return np.bincount(reasons, minlength=_REASONS) + _count_marks(verdict.marks), by_recipe


def stale_ranges(state: TableState, runner: Runner) -> dict[str, list[range]]:
    """The stale row ids of every declared column, as sorted ranges. A range may span deleted rows."""
    report = {}
    for column in declared(state.schema):
        if column.dropped:
            spans = [group.rows for group in state.groups()]
        else:
            spans = [span for found in Inquiry(state, column, runner).judge(_runs) for span in found]
        report[column.field.name] = ranges.union(spans)
    return report


def manual_ranges(state: TableState, field: Field, runner: Runner) -> list[range]:
    """The ids of the rows in which a declared column was written by hand."""
    (column,) = (each for each in declared(state.schema) if each.field.id == field.id)
    manual = _all_marks(state, column, runner).manual
    return ranges.union(range(row_id, row_id + 1) for row_id in manual.tolist())


def carry_corrections(state: TableState, schema: Schema, runner: Runner) -> None:
    """To the columns that `schema` declares with other inputs, for which their marks would not hold."""
    earlier = {each.field.id: each for each in declared(state.schema) if not each.dropped}
    after = TableState(state.log, state.snapshot, schema)
    for column in declared(schema):
        before = earlier.get(column.field.id)
        if before is None or before.definition.inputs == column.definition.inputs:
            continue
        with suppress(CorruptTable):  # the source has removed their inputs
            _mark_as_manual(after, column, _all_marks(state, before, runner).manual, runner)


def _mark_as_manual(state: TableState, column: Declared, row_ids: np.ndarray, runner: Runner) -> None:
    pieces = planner.locate(state, state.groups(), row_ids)
    if not pieces:
        return
    prints = fingerprints_of(state, column, runner)
    for piece in pieces:
        hashed = prints.take(piece.group, piece.only)
        marks = Marks.of(MANUAL, hashed.row_ids, hashed.hashes)
        prints.write(piece.group.rows, "carried", hashed.hashes[:0], marks, complete=False)


def refused_with_values(state: TableState, column: Declared, runner: Runner) -> int:
    """The rows on which the function has failed for good, and which have kept an earlier value."""
    if not failures.failed_rows(state, [column.field]).size:
        return 0
    refused = _all_marks(state, column, runner).only(REFUSED).row_ids
    scan = Scan(state.store, state.schema, (column.field,), descriptors=True)
    batches = scan.batches(planner.locate(state, state.groups(), refused))
    return sum(len(batch) - batch.column(0).null_count for batch in batches)


def _all_marks(state: TableState, column: Declared, runner: Runner) -> Marks:
    inquiry = Inquiry(state, column, runner)
    return Marks.joined([*inquiry.settled_marks(), *inquiry.judge(attrgetter("marks"))])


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
