"""`purge`: delete the rows, erase them, and build again the indexes that had them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_de.backfill import failures
from spark_de.columns import definitions, staleness
from spark_de.errors import InvalidInput, PurgeBlocked, Unsupported
from spark_de.expr import Expression
from spark_de.format.features import check_evolvable
from spark_de.format.types import ROW_ID, Field
from spark_de.interop.adopt import sync
from spark_de.interop.publish import leftovers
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
    # A row may have left its values in any other, through a column over the whole table.
    scope = None if _from_other_rows(state) else condition
    runner = context.runner()
    if dry_run:
        counts = _matching_rows(context, state, where, condition)
        result = erasure.preview(state, Scope(scope, counts, runner), runner)
        blockers = (*result.blockers, *_in_derived_data(context, dry_run=True, will_delete=bool(counts)))
        return replace(result, rows_deleted=sum(counts.values()), blockers=blockers)
    with indexes.keeping_all(context, state):
        state = sync.forget_removed_files(state, runner)
        had = {g.rows: live_count(state.store, state.schema, g) for g in state.groups()}
        deleted = 0 if where is None else edits.run(context, clauses.delete(where)).rows_deleted
        after = context.state()
        result = erasure.purge(after, Scope(scope, _thinned(had, after), runner), runner)
    blockers = (*result.blockers, *_in_derived_data(context, dry_run=False, will_delete=False))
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


def _in_derived_data(context: Context, *, dry_run: bool, will_delete: bool) -> Iterator[str]:
    """The blockers in declared columns, children and mirrors. In a dry run, the table `will_delete` some rows."""
    state = context.state()
    runner = context.runner()
    for field in _from_other_rows(state):
        stale = staleness.stale_columns(state, runner, only=field).get(field.name)
        has_values = query.count(state, failures.is_missing(state, [field]), runner) < query.live_rows(state)
        if has_values and (will_delete or (stale and stale.rows)):
            yield f"column {field.name!r}: its values come from other rows too. Refresh it."
    for column in (each for each in definitions.declared(state.schema) if not each.dropped):
        if count := staleness.refused_with_values(state, column, runner):
            yield (
                f"column {column.field.name!r}: {count} rows have failed for good, and keep values that may come from "
                'earlier inputs. Refresh it with retry_failed=True and on_error="null".'
            )
    yield from children.purge_each(context, partial(purge, where=None, dry_run=dry_run), dry_run=dry_run)
    yield from leftovers.blockers(state, runner, will_delete=will_delete)


def _from_other_rows(state: TableState) -> list[Field]:
    """The declared columns over the whole table, and those that read one."""
    return [
        column.field
        for column in definitions.declared(state.schema)
        if any(
            each.definition.reads_all_rows for each in definitions.upstream(state.schema, [column.field.id])
        )
    ]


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
