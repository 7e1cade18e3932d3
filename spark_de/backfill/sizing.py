"""Cut a backfill's work into tasks.

On a cluster the tasks are many and short. Spark then has a reason to grow, late executors find work, slow rows hold up
nobody, and a lost node takes little with it. A function's cost is assumed until the job has measured it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from spark_de.backfill.calls.policy import Counts
from spark_de.backfill.job import Job
from spark_de.backfill.task import Unit
from spark_de.layout import ranges
from spark_de.layout.splits import pack
from spark_de.write import parts

#: The tasks for each slot. A last one that is six times as slow as the average adds a quarter to the job's time.
_WAVES = 24
#: Spark takes about 0.1 s to run an empty Python task.
_SHORTEST_SECONDS = 1
_LONGEST_SECONDS = 120
#: The driver holds a few kilobytes for each.
_MOST_TASKS = 50_000
#: The assumed seconds for a row: of a call for that row alone, of a model, and of vectorised code.
_SINGLE_ROW_SECONDS = 1e-2
_MODEL_SECONDS = 2e-3
_PLAIN_SECONDS = 1e-5
_PARTS_A_LONG_TASK = 16


def one_for_each_slot(units: Sequence[Unit], job: Job, slots: int) -> list[list[Unit]]:
    """For the first seconds on one machine. A cheap function is done by then, in a third of the time of many tasks."""
    rows = sum(unit.size for unit in units)
    count = max(min(slots, rows // job.rows_worth_a_task), 1)
    cut = [part for unit in units for part in _cut(unit, rows / count, job, _PARTS_A_LONG_TASK)]
    return pack(cut, [part.size for part in cut], count)


def by_cost(units: Sequence[Unit], job: Job, slots: int, so_far: Counts) -> list[list[Unit]]:
    """Groups are cut where they are too few or too slow, and packed only where they are known to be quick."""
    rows = sum(unit.size for unit in units)
    if so_far.tried:
        seconds = rows * so_far.seconds / so_far.tried / job.policy.concurrency
        most = min(max(int(seconds / _SHORTEST_SECONDS), slots), _MOST_TASKS)
    else:
        seconds = rows * _assumed_seconds(job)
        most = _MOST_TASKS
    wanted = max(_WAVES * slots, math.ceil(seconds / _LONGEST_SECONDS))
    count = max(min(wanted, most, rows // job.rows_worth_a_task), 1)
    cut = [part for unit in units for part in _cut(unit, rows / count, job, 1)]
    if len(cut) <= most:
        return [[part] for part in cut]
    return pack(cut, [part.size for part in cut], most)


def budgets(shares: Sequence[Sequence[Unit]], job: Job, calls: int | None) -> list[int | None]:
    """The calls that each task may make, in proportion to those that it needs if none fails."""
    if calls is None:
        return [None] * len(shares)
    needs = [sum(job.calls_for(unit.size) for unit in share) for share in shares]
    total = max(sum(needs), 1)
    ends = [needed * calls // total for needed in accumulate(needs, initial=0)]
    return [stop - start for start, stop in pairwise(ends)]


def _assumed_seconds(job: Job) -> float:
    if job.function.batch_format == "row":
        return _SINGLE_ROW_SECONDS
    return _MODEL_SECONDS if job.looks_slow else _PLAIN_SECONDS


def _cut(unit: Unit, task_rows: float, job: Job, parts_a_task: int) -> list[Unit]:
    """A lost task repeats the part that it was computing, so a slow function gets small parts, of whole batches."""
    if not parts.is_large(unit.piece, task_rows):
        return [unit]
    part_batches = int(task_rows / parts_a_task / job.batch_rows)
    if job.looks_slow and part_batches:
        pieces = parts.cut_every(unit.piece, part_batches * job.batch_rows)
    elif parts_a_task == 1:
        pieces = parts.cut_evenly(unit.piece, math.ceil(unit.size / task_rows))
    else:
        pieces = parts.cut(unit.piece, task_rows)
    return [
        unit._replace(
            piece=piece, saved=tuple(s for s in unit.saved if ranges.common(s.edit.rows, piece.rows))
        )
        for piece in pieces
    ]
