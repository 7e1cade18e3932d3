"""Try a backfill on a sample of its rows. Nothing is written."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.backfill import distinct
from spark_de.backfill.calls.caller import CallBatch, Caller
from spark_de.backfill.calls.function import Failure, Function
from spark_de.backfill.calls.pacer import Pacer
from spark_de.backfill.calls.policy import Counts, Policy, Tally, check_count
from spark_de.backfill.calls.results import Expected, Values, in_order
from spark_de.backfill.executor import slots_for
from spark_de.backfill.inputs import Batch, Inputs
from spark_de.backfill.job import Job
from spark_de.backfill.outputs import row_ids_of
from spark_de.backfill.task import Stopped
from spark_de.errors import InvalidInput
from spark_de.format.ddl import parse_type
from spark_de.format.types import ROW_ID
from spark_de.layout import ranges
from spark_de.layout.splits import Piece
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.tasks import Runner

#: A sample comes from at least so many range groups, if there are as many.
_GROUPS = 16
_STAND_IN = parse_type("string")


@dataclass(frozen=True, kw_only=True)
class Preview:
    """The result of `Table.preview`. Print it for a summary and the sampled rows.

    Attributes:
        rows: The sample, with `_ROW_ID`, the inputs, `old_<column>` and `new_<column>` for each output, and
            `error`.
        rows_failed: The number of sampled rows on which the function raised.
        total_rows: The number of rows that the full backfill would compute.
        estimated_calls: The estimated number of calls in the full backfill.
        estimated_seconds: The estimated time that those calls take, excluding reading and writing.
    """

    rows: pa.Table = field(repr=False)
    rows_failed: int
    total_rows: int
    estimated_calls: int
    estimated_seconds: float

    def __str__(self) -> str:
        return f"{self._summary()}\n{self.rows.to_pandas()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._summary()}</p>{self.rows.to_pandas()._repr_html_()}"

    def _summary(self) -> str:
        return (
            f"{len(self.rows):,} of {self.total_rows:,} rows tried, {self.rows_failed:,} failed. All would take "
            f"about {self.estimated_calls:,} calls and {timedelta(seconds=math.ceil(self.estimated_seconds))}."
        )


class _Trial(NamedTuple):
    values: Values
    failures: list[Failure]
    counts: Counts
    batches: int
    loading_seconds: float


def preview(state: TableState, job: Job, rows: int, runner: Runner) -> Preview:
    check_count("rows", rows)
    known = {each.name.lower() for each in state.schema.fields}
    untyped = [name for name, of in job.columns.items() if of is None and name.lower() not in known]
    bound = replace(job, columns={**job.columns, **dict.fromkeys(untyped, _STAND_IN)}).bind(state)
    expected = job.expected(bound.outputs)
    outputs = [each._replace(type=None) if each.name in untyped else each for each in expected.outputs]
    expected = replace(expected, outputs=outputs)
    inputs = job.reader(bound)
    pieces = planner.plan_scan(bound.state, bound.where)
    sample = _sample(inputs, pieces, rows)
    stored = tuple(dict.fromkeys((ROW_ID, *inputs.fields)))
    shown = query.read_table(
        Scan(state.store, inputs.schema, stored, descriptors=inputs.descriptors), sample, runner.local
    )
    row_ids = shown.column(0).to_numpy()
    batch = Batch(row_ids, _one_batch(shown.select(inputs.names)))
    with job.function_digest(), runner.for_calls(job.gpus, job.processes) as callers:
        (trial,) = callers.run([partial(_try, job.function, job.policy, expected, batch, job.batch_rows)])
        slots = slots_for(job, runner, callers)
    if isinstance(trial, Stopped):
        raise trial.to_raise()
    total = query.count(bound.state, bound.where, runner)
    due = distinct.count(inputs, pieces, runner) if job.distinct else total
    old = query.read_table(Scan(state.store, inputs.schema, bound.outputs), sample, runner.local)
    for output, before, after in zip(outputs, old.columns, trial.values.columns, strict=True):
        shown = _beside(
            shown, f"old_{output.name}", before if output.type else pa.nulls(len(after), after.type)
        )
        shown = _beside(shown, f"new_{output.name}", after)
    errors = {each.row_id: each.message for each in trial.failures}
    shown = _beside(shown, "error", pa.array(map(errors.get, row_ids.tolist()), pa.string()))
    calls, seconds = _estimate(job, trial, due, slots)
    return Preview(
        rows=shown,
        rows_failed=len(errors),
        total_rows=total,
        estimated_calls=calls,
        estimated_seconds=seconds,
    )


def _beside(table: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    while name in table.column_names:  # an input has it
        name = f"_{name}"
    return table.append_column(name, column)


def _sample(inputs: Inputs, pieces: Sequence[Piece], rows: int) -> list[Piece]:
    """The same rows each time, so that two functions can be compared."""
    random = np.random.default_rng(0)
    found = [np.empty(0, np.int64)]
    for count, index in enumerate(random.permutation(len(pieces)), 1):
        found += inputs.row_ids([pieces[index]])
        if count >= _GROUPS and sum(map(len, found)) >= rows:
            break
    candidates = np.concatenate(found)
    chosen = np.sort(random.choice(candidates, min(rows, len(candidates)), replace=False))
    own = (Piece(piece.group, chosen[ranges.inside(chosen, piece.rows)]) for piece in pieces)
    return [piece for piece in own if piece.size]


def _one_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def _try(function: Function, policy: Policy, expected: Expected, rows: Batch, size: int) -> _Trial | Stopped:
    batches = [CallBatch(*rows.cut(slice(at, at + size))) for at in range(0, len(rows.row_ids), size)]
    tally = Tally()
    pacer = Pacer(policy.rate_limit)
    pacer.set_share(1, first_wait=0)
    began = time.perf_counter()
    try:
        with function.instance(expected.time_zone, is_running=lambda: True) as instance:
            loading = time.perf_counter() - began
            caller = Caller(
                load=lambda: instance,
                batch_format=function.batch_format,
                policy=policy,
                expected=expected,
                pacer=pacer,
                stop=threading.Event(),
                tally=tally,
            )
            deque(caller.answers(batches, keep=lambda batch: None), 0)
    except InvalidInput as error:
        return Stopped.by(error)
    finally:
        function.release()
    failures = [failure for each in batches for failure in each.failures]
    answers = [values for each in batches for values in each.answers]
    values = in_order([*answers, expected.nulls(row_ids_of(failures))])
    return _Trial(values, failures, tally.counts, len(batches), loading)


def _estimate(job: Job, trial: _Trial, rows: int, slots: int) -> tuple[int, float]:
    """The calls and the seconds for `rows`, if all are like the sample."""
    counts = trial.counts
    if not counts.tried:
        return 0, 0.0
    scale = rows / counts.tried
    if job.function.batch_format == "row":
        calls = round(counts.calls * scale)
    else:
        calls = math.ceil(rows / job.batch_rows) + round((counts.calls - trial.batches) * scale)
    tasks = max(min(slots, rows // job.rows_worth_a_task), 1)
    seconds = counts.seconds * scale / max(min(tasks * job.policy.concurrency, calls), 1)
    if job.policy.rate_limit:
        seconds = max(seconds, calls / job.policy.rate_limit)
    return calls, trial.loading_seconds + seconds
