"""Choose the partitions that upkeep works on, and share its steps among tasks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import pack
from spark_de.read.scan import query
from spark_de.read.scan.partitions import PartitionFilter
from spark_de.read.state import TableState
from spark_de.tasks import Runner, Task, parallelism

T = TypeVar("T")

_TASKS_PER_SLOT = 4
_WORTH_A_TASK = 2**20
_MOST_BYTES_A_TASK = 2**30


def partition_filter(state: TableState, where: str | None, time_zone: str) -> Expression | None:
    bound = query.bind_filter(state.schema, where, time_zone)
    if bound and (others := bound.columns - set(state.schema.partition_keys)):
        keys = ", ".join(state.schema.partition_keys) or "this table has none"
        raise InvalidInput(
            f"`where` chooses whole partitions here, but `{min(others)}` is not a partition column ({keys})."
        )
    return bound


def chosen_groups(state: TableState, where: Expression | None) -> list[RangeGroup]:
    matches = PartitionFilter(state.schema, where)
    return [group for group in state.groups(where) if matches(group.partition)]


def run_packed(runner: Runner, steps: Sequence[Task[T]], sizes: Sequence[int]) -> list[T]:
    """Run many steps as few tasks, since each task has a fixed cost."""
    count = min(parallelism(runner) * _TASKS_PER_SLOT, sum(sizes) // _WORTH_A_TASK + 1)
    count = max(count, sum(sizes) // _MOST_BYTES_A_TASK)
    tasks = [partial(_in_turn, part) for part in pack(steps, sizes, count)]
    return [result for results in (runner.run(tasks) if tasks else ()) for result in results]


def _in_turn(steps: Sequence[Task[T]]) -> list[T]:
    return [step() for step in steps]
