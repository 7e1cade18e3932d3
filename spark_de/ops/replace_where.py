"""Replace the rows that pass a filter by new rows that pass it too, in one commit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from spark_de.commit.change import RowChange, Scope, Unchanged
from spark_de.commit.staged import count_passing
from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.ops import append
from spark_de.ops.edit import clauses, edit_plan, planner
from spark_de.ops.edit.in_tasks import InTasks
from spark_de.read.scan import query
from spark_de.read.scan.partitions import PartitionFilter
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write.rolling import NewGroup


def bind(state: TableState, where: str, time_zone: str) -> Expression:
    """Call it before any row is written, too."""
    condition = query.bind_filter(state.schema, where, time_zone)
    assert condition is not None
    if system := condition.columns - state.schema.by_name.keys():
        raise InvalidInput(f"New rows have no `{min(system)}` yet, so it cannot choose the rows to replace.")
    return condition


def stage(
    state: TableState, groups: Sequence[NewGroup], where: str, runner: Runner, seen: TableState | None = None
) -> RowChange:
    """`seen` is the state from which the rows may have been computed. If it raises, their files are removed."""
    written = RowChange(state, "OVERWRITE", new_groups=tuple(groups))
    try:
        condition = bind(state, where, runner.time_zone)
        if condition.columns <= set(state.schema.partition_keys):
            holds = PartitionFilter(state.schema, condition)
            _check(sum(group[0].row_count for group in groups if not holds(group[0].partition)), where)
            return append.overwriting(state, groups, holds, seen or state)
        _check(
            sum(group[0].row_count for group in groups) - count_passing(state, groups, condition, runner),
            where,
        )
        plan = edit_plan.bind(state.schema, clauses.delete(where), None)
        deletes = planner.stage(state, plan, InTasks(state, plan, None, runner), None)
    except Exception:
        written.discard()
        raise
    return replace(
        deletes,
        operation=written.operation,
        new_groups=written.new_groups,
        scopes=(Scope(condition, "replace"),),
        unchanged=(Unchanged(seen, lambda partition: True, condition),) if seen else (),
    )


def _check(outside: int, where: str) -> None:
    if outside:
        raise InvalidInput(
            f"{outside} of the new rows do not pass {where!r}, which chooses the rows to replace. Nothing was "
            "committed. Filter the new rows, or widen the condition."
        )
