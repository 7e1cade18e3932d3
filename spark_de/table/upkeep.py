"""`maintain`: do what `health` advises."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from spark_de.commit.change import WriteResult
from spark_de.maintenance import compact, renumber
from spark_de.maintenance.expire import expire
from spark_de.maintenance.health import advice
from spark_de.maintenance.plan import plan_worthwhile
from spark_de.maintenance.reach import CleanupResult
from spark_de.read.state import TableState
from spark_de.table import indexes
from spark_de.table.context import Context


@dataclass(frozen=True, kw_only=True)
class MaintenanceResult:
    """What `Table.maintain` did, or would do in a dry run.

    Attributes:
        snapshot_id: The table's latest snapshot.
        done: The advice that it followed, in order.
        left: The advice that it left to you, because it would end time travel or drop computed values.
        bytes_written: The total size of the data files that it wrote.
        bytes_removed: The total size of the files that it deleted.
    """

    snapshot_id: int
    done: tuple[str, ...] = ()
    left: tuple[str, ...] = ()
    bytes_written: int = 0
    bytes_removed: int = 0


def maintain(context: Context, *, dry_run: bool) -> MaintenanceResult:
    """Each step is advised anew, as the one before may have made it due."""
    result = MaintenanceResult(snapshot_id=0)
    for call, step in _STEPS.items():
        state = context.state() if dry_run else context.writable_state()
        due = tuple(each for each in advice(state) if each.startswith(call))
        outcome = step(context, state) if due and not dry_run else None
        result = replace(
            result,
            done=result.done + due,
            bytes_written=result.bytes_written
            + (outcome.bytes_written if isinstance(outcome, WriteResult) else 0),
            bytes_removed=result.bytes_removed
            + (outcome.bytes_removed if isinstance(outcome, CleanupResult) else 0),
        )
    state = context.state()
    left = tuple(each for each in advice(state) if not each.startswith(tuple(_STEPS)))
    return replace(result, snapshot_id=state.snapshot_id, left=left)


def _materialize(context: Context, state: TableState) -> WriteResult:
    with indexes.keeping_all(context, state):
        return renumber.materialize(context.state(), None, context.runner(), mapping=False)


def _reassign(context: Context, state: TableState) -> WriteResult:
    with indexes.keeping_all(context, state):
        return renumber.reassign(context.state(), None, context.runner(), mapping=False)


def _compact(context: Context, state: TableState) -> WriteResult:
    return compact.rewrite(state, TableState.groups, plan_worthwhile, context.runner())


def _expire(context: Context, state: TableState) -> CleanupResult:
    return expire(state, None, None, None, context.runner(), dry_run=False)


_STEPS: dict[str, Callable[[Context, TableState], WriteResult | CleanupResult]] = {
    "materialize_deletion_vectors(": _materialize,
    "reassign_row_id(": _reassign,
    "compact(": _compact,
    "expire_snapshots(": _expire,
}
