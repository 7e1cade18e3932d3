"""`purge`: delete the rows, erase them, and build again the indexes that had them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

import numpy as np

from spark_de.errors import InvalidInput, PurgeBlocked, Unsupported
from spark_de.expr import Expression
from spark_de.format.features import check_evolvable
from spark_de.format.types import ROW_ID
from spark_de.maintenance.purge import erase as erasure
from spark_de.maintenance.purge.blockers import beyond_expiry
from spark_de.maintenance.purge.erase import PurgeResult
from spark_de.maintenance.purge.scope import Scope
from spark_de.maintenance.renumber import RenumberResult, materialize
from spark_de.maintenance.scope import partition_filter
from spark_de.ops import create
from spark_de.ops.edit import clauses
from spark_de.read.deletes import live_count
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.search import definition
from spark_de.table import edits, indexes, reads
from spark_de.table.context import Context


def purge(context: Context, where: str | None, *, dry_run: bool) -> PurgeResult:
    if where is not None and not isinstance(where, str):
        raise InvalidInput(f"`where` is Spark SQL text here, not {type(where).__name__}.")
    state = context.state() if dry_run else context.writable_state()
    check_evolvable(state.schema)
    condition = _in_subset(context, state, where)
    if dry_run:
        row_ids = _matching_rows(context, state, where, condition)
        hit = [piece.group.rows for piece in planner.locate(state, state.groups(), row_ids)]
        return replace(erasure.preview(state, Scope(condition, hit)), rows_deleted=len(row_ids))
    with _reindexing(context, state):
        had = {group.rows: live_count(state.store, state.schema, group) for group in state.groups()}
        deleted = 0 if where is None else edits.run(context, clauses.delete(where)).rows_deleted
        after = context.state()
        result = erasure.purge(after, Scope(condition, _thinned(had, after)), context.runner())
    result = replace(result, rows_deleted=deleted, snapshot_id=context.state().snapshot_id)
    if result.blockers:
        raise PurgeBlocked(
            f"The purge is not complete. {' '.join(result.blockers)} Then purge again.", result
        )
    return result


def reorganise(context: Context, where: str | None) -> RenumberResult:
    """Delta's REORG: leave no deleted row or replaced value in the latest snapshot, for expiry to do the rest."""
    state = context.writable_state()
    check_evolvable(state.schema)
    scope = Scope(None, (), partition_filter(state, where, context.runner().time_zone))
    if obstacle := next(beyond_expiry(state, scope), None):
        raise InvalidInput(
            f"REORG and VACUUM would not erase the deleted rows. Nothing was changed. {obstacle}"
        )
    with _reindexing(context, state):
        moved = materialize(state, where, context.runner(), mapping=False)
        erasure.rewrite_latest(context.state(), scope, context.runner())
        erasure.clean_fingerprints(context.state(), context.runner())
    return replace(moved, snapshot_id=context.state().snapshot_id)


@contextmanager
def _reindexing(context: Context, state: TableState) -> Iterator[None]:
    # Another engine's index is known only by its files, which are about to go.
    known = definition.existing(state, None, None)
    if known:
        create.alter(context.log, lambda now: reduce(definition.with_index, known, now.schema))
    yield
    if known:
        indexes.refresh_indexes(context, known, rebuild=False)


def _in_subset(context: Context, state: TableState, where: str | None) -> Expression | None:
    """None for a filter that only Spark can evaluate, which then spares no group."""
    try:
        return reads.bound_filter(context, state, where)
    except Unsupported:
        return None


def _matching_rows(
    context: Context, state: TableState, where: str | None, condition: Expression | None
) -> np.ndarray:
    if where is None:
        return np.empty(0, np.int64)
    if condition is None:
        from spark_de.spark.frames.frame import table_frame

        rows = table_frame(context.spark(), state, [ROW_ID.name], where, None).toArrow()
    else:
        scan = Scan(state.store, state.schema, (ROW_ID,), condition)
        rows = query.read_table(scan, planner.plan_scan(state, condition), context.threads())
    return np.sort(rows.column(0).to_numpy())


def _thinned(had: Mapping[range, int], after: TableState) -> list[range]:
    """The groups that have lost rows. `had` has the number that each had."""
    changed = (group for group in after.groups() if group.deletion)
    return [g.rows for g in changed if live_count(after.store, after.schema, g) != had.get(g.rows)]
