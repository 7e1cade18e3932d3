"""What a backfill asks of a declared column: which rows are stale or marked, and to note those that it has computed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from pyroaring import BitMap64

from spark_de.backfill import failures
from spark_de.backfill.checkpoint.folder import Finished
from spark_de.backfill.outputs import MarksOf, Stale
from spark_de.backfill.stored_piece import stored
from spark_de.columns import definitions
from spark_de.columns.definitions import Declared
from spark_de.columns.fingerprints import Fingerprints
from spark_de.columns.freshness import Inquiry
from spark_de.columns.marks import Marks
from spark_de.columns.verdicts import Verdict, passing
from spark_de.errors import CommitConflict
from spark_de.expr import Expression
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.scan import planner
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.tasks import Runner
from spark_de.write.target import Target


def check_unchanged(state: TableState, columns: Sequence[Declared]) -> None:
    now = {each.field.id: each for each in definitions.declared(state.schema)}
    for column in columns:
        if now.get(column.field.id) != column:
            raise CommitConflict(
                f"Another writer changed how `{column.field.name}` is defined. Refresh again."
            )


def pieces(
    columns: Sequence[Declared],
    runner: Runner,
    retries: bool,
    state: TableState,
    groups: Sequence[RangeGroup],
    scratch: str,
) -> list[Piece]:
    """The rows in which any of them is stale."""
    check_unchanged(state, columns)
    found: dict[range, list[Piece]] = {}
    for column in columns:
        inquiry = Inquiry(state, column, runner, groups, retries=retries)
        for piece in filter(None, inquiry.judge(partial(_piece_or_seal, inquiry.prints, scratch))):
            found.setdefault(piece.group.rows, []).append(piece)
    return [_united(state, scratch, group, found[group.rows]) for group in groups if group.rows in found]


def _piece_or_seal(prints: Fingerprints, scratch: str, verdict: Verdict) -> Piece | None:
    group = verdict.case.group
    if verdict.is_worth_a_sheet:
        verdict.seal(prints)
    if not len(verdict.stale):
        return None
    if len(verdict.stale) == len(verdict.live):
        return Piece(group)
    return stored(prints.log.store, scratch, group, verdict.live[verdict.stale])


def _united(state: TableState, scratch: str, group: RangeGroup, found: Sequence[Piece]) -> Piece:
    """It has the driver's own `group`, where a task has sent a copy."""
    if len(found) == 1:
        found[0].group = group
        return found[0]
    parts = [row_ids for piece in found if (row_ids := piece.only) is not None]
    return (
        stored(state.store, scratch, group, ranges.distinct(parts))
        if len(parts) == len(found)
        else Piece(group)
    )


def waiting(
    inputs: Sequence[int], runner: Runner, state: TableState, groups: Sequence[RangeGroup]
) -> BitMap64:
    """The rows in which a declared column among the inputs, or behind them, is stale."""
    columns = (each for each in definitions.upstream(state.schema, inputs) if not each.dropped)
    found = (own for each in columns for own in Inquiry(state, each, runner, groups).judge(_stale_ids))
    return BitMap64().union(*found, BitMap64())


def _stale_ids(verdict: Verdict) -> BitMap64:
    row_ids = BitMap64(verdict.live[verdict.stale].tolist())
    row_ids.run_optimize()
    return row_ids


def record(prints: Sequence[Fingerprints], target: Target, finished: Finished, stale: Stale) -> None:
    marks: Mapping[int, Any] = stale.marks()
    for each in prints:
        each.record(target, finished, stale.piece, marks.get(each.fields[-1].id, Marks()))


def marked(columns: Sequence[Declared], runner: Runner, state: TableState) -> dict[range, MarksOf]:
    paths: dict[range, dict[int, str]] = {}
    for column in columns:
        for group, sheet in Inquiry(state, column, runner).own:
            if sheet and sheet.marks:
                paths.setdefault(group.rows, {})[column.field.id] = sheet.marks
    return {rows: partial(_read_marks, state.store, own) for rows, own in paths.items()}


def _read_marks(store: Store, paths: Mapping[int, str]) -> dict[int, Marks]:
    return {key: Marks.read(store, path) for key, path in paths.items()}


def counts(
    state: TableState,
    column: Declared,
    where: Expression | None,
    runner: Runner,
    *,
    retries: bool = False,
    with_failed: bool = True,
) -> list[int]:
    """For each group."""
    inquiry = Inquiry(state, column, runner, planner.candidate_groups(state, where), retries=retries)
    left_out = np.empty(0, np.int64) if with_failed else failures.failed_rows(state, [column.field])
    return inquiry.judge(partial(_count_passing, inquiry.prints, where, left_out))


def _count_passing(
    prints: Fingerprints, where: Expression | None, left_out: np.ndarray, verdict: Verdict
) -> int:
    is_counted = passing(prints, verdict, where) & ~ranges.among(verdict.live[verdict.stale], left_out)
    return int(np.count_nonzero(is_counted))
