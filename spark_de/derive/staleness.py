"""Find the rows of declared columns that are out of date, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_de.derive import failures
from spark_de.derive.definitions import Declared, declared
from spark_de.derive.fingerprints import Fingerprints, Sheet, sort_sheets, unknown
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece, split
from spark_de.read.deletes import hidden_rows
from spark_de.read.state import TableState
from spark_de.tasks import LocalRunner, Runner

_NEW, _CHANGED, _OUTDATED, _FAILED = range(4)


@dataclass(frozen=True, kw_only=True)
class Staleness:
    """Why a declared column is out of date. Each row counts once."""

    #: Never computed.
    new_rows: int = 0
    #: An input changed, or something else overwrote the output.
    changed_rows: int = 0
    #: Computed by another version of the definition.
    outdated_rows: int = 0
    #: The function raised on them.
    failed_rows: int = 0
    #: Inputs that are stale themselves; refreshing them may make more rows stale.
    stale_inputs: tuple[str, ...] = ()
    #: Inputs that no longer exist. The column must be defined anew.
    dropped_inputs: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        return self.new_rows + self.changed_rows + self.outdated_rows + self.failed_rows


class Stale(NamedTuple):
    """A group's stale rows, None if all its live rows are, and their number for each reason."""

    rows: range
    row_ids: np.ndarray | None
    counts: np.ndarray


class _Case(NamedTuple):
    group: RangeGroup
    near: list[Sheet]
    own: Sheet | None
    failed: np.ndarray


def fingerprints_of(state: TableState, column: Declared) -> Fingerprints:
    return Fingerprints(
        state.log, state.schema, state.snapshot_id, (*column.inputs, column.field), column.recipe
    )


def find(state: TableState, column: Declared, runner: Runner, *, seal: bool = False) -> list[Stale]:
    """With `seal`, a group that is read and found up to date is marked, so that it is not read again."""
    prints, groups = fingerprints_of(state, column), state.groups()
    by_group, adrift = sort_sheets(prints.sheets(), groups)
    failed, cases = failures.failed_rows(state, [column.field]), {}
    for group in groups:
        near = by_group.get(group.rows, [])
        own = prints.own_sheet(group, near)
        if not (own and own.complete):
            cases[group.rows] = _Case(group, near, own, failed[ranges.inside(failed, group.rows)])
    if not any(sheet.recipe == prints.recipe for case in cases.values() for sheet in case.near + adrift):
        runner = LocalRunner()  # no column has to be read
    parts = split([Piece(case.group) for case in cases.values()], prints.fields, state.schema, runner.slots)
    tasks = [partial(_judge, prints, [cases[p.group.rows] for p in part], adrift, seal) for part in parts]
    return [each for found in runner.run(tasks) for each in found]


def _judge(prints: Fingerprints, cases: Sequence[_Case], adrift: list[Sheet], seal: bool) -> list[Stale]:
    store, found = prints.log.store, []
    for group, near, own, failed in cases:
        usable = (
            [own] if own else [s for s in dict.fromkeys(near[::-1] + adrift) if s.recipe == prints.recipe]
        )
        if usable:
            live, hashes, is_null = prints.take(group)
            at = unknown(store, usable, hashes)
            row_ids, is_null = live[at], is_null[at]
            if seal and not len(at):  # a restore may bring back rows that were not looked at
                prints.write(group.rows, prints.seals(group)[1], hashes, True)
        else:
            hidden = hidden_rows(store, prints.schema, group.deletion, group.rows)
            live = row_ids = np.delete(
                np.arange(group.rows.start, group.rows.stop), hidden - group.rows.start
            )
            is_null = np.zeros(len(row_ids), bool)
        if len(row_ids):
            reasons = np.full(len(row_ids), _NEW, np.int8)
            if adrift:  # rows that have a value may have been renumbered
                reasons[~is_null] = _CHANGED if adrift[-1].recipe == prints.recipe else _OUTDATED
            for sheet in near:
                reason = _CHANGED if sheet.recipe == prints.recipe else _OUTDATED
                reasons[ranges.inside(row_ids, sheet.rows)] = reason
            reasons[np.isin(row_ids, failed)] = _FAILED
            some = row_ids if len(row_ids) < len(live) else None
            found.append(Stale(group.rows, some, np.bincount(reasons, minlength=4)))
    return found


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
    firsts, lasts = stale.row_ids[np.r_[0, cuts + 1]], stale.row_ids[np.r_[cuts, -1]]
    return list(map(range, firsts.tolist(), (lasts + 1).tolist()))
