"""Replace the rows that pass a filter by new rows that pass it too, in one commit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from spark_de.commit.change import RowChange
from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece, pack
from spark_de.ops import append, clauses, edit, edit_plan
from spark_de.ops.in_tasks import InTasks
from spark_de.read.scan import Scan
from spark_de.read.state import TableState
from spark_de.scan import query
from spark_de.scan.partitions import PartitionFilter
from spark_de.tasks import Runner
from spark_de.write.rolling import NewGroup


def bind(state: TableState, where: str, time_zone: str) -> Expression:
    """Call it before any row is written, too."""
    condition = query.bind_filter(state.schema, where, time_zone)
    assert condition is not None
    if system := condition.columns - state.schema.by_name.keys():
        raise InvalidInput(f"New rows have no `{min(system)}` yet, so it cannot choose the rows to replace.")
    return condition


def stage(state: TableState, groups: Sequence[NewGroup], where: str, runner: Runner) -> RowChange:
    """If it raises, the files of `groups` are removed."""
    written = RowChange(state, "OVERWRITE", new_groups=tuple(groups))
    try:
        condition = bind(state, where, runner.time_zone)
        if condition.columns <= set(state.schema.partition_keys):
            holds = PartitionFilter(state.schema, condition)
            _check(sum(group[0].row_count for group in groups if not holds(group[0].partition)), where)
            return append.overwriting(state, groups, holds)
        _check(_rows_outside(state, groups, condition, runner), where)
        plan = edit_plan.bind(state.schema, clauses.delete(where), None)
        deletes = edit.stage(state, plan, InTasks(state, plan, None, runner), None)
    except Exception:
        written.discard()
        raise
    return replace(deletes, operation=written.operation, new_groups=written.new_groups)


def _check(outside: int, where: str) -> None:
    if outside:
        raise InvalidInput(
            f"{outside} of the new rows do not pass {where!r}, which chooses the rows to replace. Nothing was "
            "committed. Filter the new rows, or widen the condition."
        )


def _rows_outside(
    state: TableState, groups: Sequence[NewGroup], condition: Expression, runner: Runner
) -> int:
    """As they were stored, so after casts and with defaults."""
    numbered = ([file.changed(first_row_id=file.rows.start) for file in files] for files in groups)
    stored = [group for files in numbered for group in state.group(files, {})]
    sizes = [len(group.rows) for group in stored]
    scan = Scan(state.store, state.schema, (), condition)
    tasks = [partial(_count, scan, share) for share in pack(stored, sizes, runner.slots)]
    return sum(sizes) - sum(runner.run(tasks))


def _count(scan: Scan, groups: Sequence[RangeGroup]) -> int:
    return sum(len(batch) for batch in scan.batches(map(Piece, groups)))
