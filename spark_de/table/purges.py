"""`purge`: delete the rows, erase them, and build again the indexes that had them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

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
from spark_de.ops.edit import clauses
from spark_de.read.deletes import live_count
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.table import children, edits, indexes, reads
from spark_de.table.context import Context


def purge(context: Context, where: str | None, *, dry_run: bool) -> PurgeResult:
    if where is not None and not isinstance(where, str):
        raise InvalidInput(f"`where` is Spark SQL text here, not {type(where).__name__}.")
    state = context.state() if dry_run else context.writable_state()
    check_evolvable(state.schema)
    condition = _in_subset(context, state, where)
    runner = context.runner()
    if dry_run:
        counts = _matching_rows(context, state, where, condition)
        result = erasure.preview(state, Scope(condition, counts, runner), runner)
        blockers = (*result.blockers, *_in_children(context, dry_run=True))
        return replace(result, rows_deleted=sum(counts.values()), blockers=blockers)
    with indexes.keeping_all(context, state):
        had = {group.rows: live_count(state.store, state.schema, group) for group in state.groups()}
        deleted = 0 if where is None else edits.run(context, clauses.delete(where)).rows_deleted
        after = context.state()
        result = erasure.purge(after, Scope(condition, _thinned(had, after), runner), runner)
    blockers = (*result.blockers, *_in_children(context, dry_run=False))
    result = replace(result, rows_deleted=deleted, snapshot_id=context.state().snapshot_id, blockers=blockers)
    if result.blockers:
        raise PurgeBlocked(
            f"The purge is not complete. {' '.join(result.blockers)} Then purge again.", result
        )
    return result


def reorganise(context: Context, where: str | None) -> RenumberResult:
    """Delta's REORG: leave no deleted row or replaced value in the latest snapshot, for expiry to do the rest."""
    state = context.writable_state()
    check_evolvable(state.schema)
    scope = Scope(None, (), context.runner(), partition_filter(state, where, context.runner().time_zone))
    if obstacle := next(beyond_expiry(state, scope), None):
        raise InvalidInput(
            f"REORG and VACUUM would not erase the deleted rows. Nothing was changed. {obstacle}"
        )
    with indexes.keeping_all(context, state):
        moved = materialize(state, where, context.runner(), mapping=False)
        erasure.rewrite_latest(context.state(), scope, context.runner())
        erasure.clean_fingerprints(context.state(), context.runner())
    return replace(moved, snapshot_id=context.state().snapshot_id)


def _in_children(context: Context, *, dry_run: bool) -> Iterator[str]:
    return children.purge_each(context, partial(purge, where=None, dry_run=dry_run), dry_run=dry_run)


def _in_subset(context: Context, state: TableState, where: str | None) -> Expression | None:
    """None for a filter that only Spark can evaluate, which then spares no group."""
    try:
        return reads.bound_filter(context, state, where)
    except Unsupported:
        return None


def _matching_rows(
    context: Context, state: TableState, where: str | None, condition: Expression | None
) -> Counter[range]:
    """How many in each group that has any."""
    if where is None:
        return Counter()
    if condition is not None:
        scan = Scan(state.store, state.schema, (), condition)
        return query.count_by_group(scan, planner.plan_scan(state, condition), context.runner())
    from spark_de.spark.frames.frame import table_frame
    from spark_de.spark.runner.spark_runner import for_each_partition

    starts = np.array([group.rows.start for group in state.groups()])
    rows = table_frame(context.spark(), state, [ROW_ID.name], where, None)
    counts: Counter[range] = Counter()
    for found in for_each_partition(rows, partial(_count_by_start, starts)):
        counts.update({state.groups()[place].rows: count for place, count in found.items()})
    return counts


def _count_by_start(starts: np.ndarray, batches: Iterable[pa.RecordBatch]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for batch in batches:
        counts.update((starts.searchsorted(batch.column(0).to_numpy(), "right") - 1).tolist())
    return counts


def _thinned(had: Mapping[range, int], after: TableState) -> list[range]:
    """The groups that have lost rows. `had` has the number that each had."""
    changed = (group for group in after.groups() if group.deletion)
    return [g.rows for g in changed if live_count(after.store, after.schema, g) != had.get(g.rows)]
