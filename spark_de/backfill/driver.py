"""Drive a backfill: plan from the latest snapshot and the checkpoint, run, commit, and repeat after a conflict."""

from __future__ import annotations

import time
import warnings
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from spark_de.backfill import failures
from spark_de.backfill.advance import advanced
from spark_de.backfill.calls.digest import name_of
from spark_de.backfill.calls.policy import Counts
from spark_de.backfill.checkpoint.folder import Checkpoint, Finished, checkpoints
from spark_de.backfill.checkpoint.runs import Run, already_applied, drop_unless_running, running, writer_of
from spark_de.backfill.executor import Executor
from spark_de.backfill.job import Bound, Job
from spark_de.backfill.plan import Planner, Step
from spark_de.commit.change import Change, CheckpointedChange, RowChange, Scope, WriteResult, reads_of
from spark_de.commit.rerun import run_statement
from spark_de.errors import CommitConflict, Error
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write.target import Target

OPERATION = "BACKFILL"
_ATTEMPTS = 5  # each may call a model again
#: After so many lost races, the groups that are ready no longer wait for the others.
_LOSSES_IN_ONE_PIECE = 2

Steps = Generator[tuple[Step, list[Finished]], None, None]


class Effort(NamedTuple):
    calls: int = 0
    retries: int = 0
    seconds: float = 0.0
    rows_left: int = 0

    @classmethod
    def since(cls, began: float, counts: Counts, planner: Planner) -> Effort:
        return cls(
            counts.calls, counts.retries, time.monotonic() - began, counts.left + planner.rows_over_budget
        )


class Staged(NamedTuple):
    """A whole job's files, which the caller commits."""

    change: RowChange
    results: list[Finished]
    effort: Effort


@dataclass(frozen=True, kw_only=True)
class BackfillResult(WriteResult):
    """The result of a backfill or a refresh. It also has the fields of `WriteResult`.

    Attributes:
        rows_failed: The number of rows on which the function raised. `Table.backfill_errors` lists them.
        rows_left: The number of rows that `max_calls` left for the next run.
        calls: The calls of the function that this run made. Those of a lost executor count as far as it had
            reported them.
        retries: Those of the calls that repeated a failed one, under the option `retries`.
        seconds: The time that the run took. For shards, the sum of their times.
    """

    rows_failed: int = 0
    rows_left: int = 0
    calls: int = 0
    retries: int = 0
    seconds: float = field(default=0.0, compare=False)

    def plus(self, result: WriteResult, failed: int) -> BackfillResult:
        return replace(
            self,
            snapshot_id=result.snapshot_id,
            rows_inserted=self.rows_inserted + result.rows_inserted,
            rows_updated=self.rows_updated + result.rows_updated,
            rows_deleted=self.rows_deleted + result.rows_deleted,
            files_written=self.files_written + result.files_written,
            bytes_written=self.bytes_written + result.bytes_written,
            rows_failed=self.rows_failed + failed,
        )

    def with_effort(self, effort: Effort) -> BackfillResult:
        """This result, with `effort` added to its own."""
        return replace(
            self,
            calls=self.calls + effort.calls,
            retries=self.retries + effort.retries,
            seconds=self.seconds + effort.seconds,
            rows_left=self.rows_left + effort.rows_left,
        )

    def then(self, later: BackfillResult) -> BackfillResult:
        effort = Effort(later.calls, later.retries, later.seconds, later.rows_left)
        return self.plus(later, later.rows_failed).with_effort(effort)


class RowsLeft(CommitConflict):
    """Other writers kept changing some range groups. The rest of the backfill is committed."""


def run(state: TableState, job: Job, runner: Runner) -> BackfillResult:
    bound = job.bind(state)
    with job.function_digest() as function_digest:
        if applied := already_applied(job, bound, function_digest):
            finish(applied.checkpoint)
            drop_unless_running(applied.checkpoint)  # takes the dead run's claim away
            return BackfillResult(snapshot_id=applied.snapshot_id)
        total = _commit_steps(job, bound, function_digest, runner)
    return warned(total, list(job.columns), job.policy.on_error)


def _commit_steps(job: Job, bound: Bound, function_digest: str, runner: Runner) -> BackfillResult:
    began = time.monotonic()
    total = BackfillResult(snapshot_id=bound.state.snapshot_id)
    with (
        runner.for_calls(job.gpus, job.processes) as callers,
        running(job, bound, function_digest, finish) as own,
        closing(_Steps(job, bound, own, runner, callers)) as steps,
    ):
        while not steps.are_done:
            result = steps.commit_next()
            failures.update(steps.bound.state, steps.bound.outputs, steps.results, job.policy.on_error)
            if steps.results:
                total = total.plus(result, count_failures(steps.results))
        if steps.rows_left:
            committed = f"{total.rows_updated} other rows were" if total.rows_updated else "Nothing was"
            again = "the same call again" if job.may_resume else "it again with checkpoint=True"
            raise RowsLeft(
                f"{steps.rows_left} rows of `{next(iter(job.columns))}` are left, as other writers changed their "
                f"range groups {_ATTEMPTS} times while they were computed. {committed} committed. Run {again} "
                "to compute only the rest.",
                columns=job.columns,
                ranges=steps.ranges_left,
            )
    return total.with_effort(Effort.since(began, steps.executor.counts, steps.planner))


class _Steps:
    """The commits of one run. After a conflict, the rest is planned anew from the checkpoint."""

    def __init__(self, job: Job, bound: Bound, own: Run, runner: Runner, callers: Runner) -> None:
        self.bound = bound
        #: The staged files and failures of the last step.
        self.results: list[Finished] = []
        self.are_done = False
        self.rows_left = 0
        self.ranges_left: list[tuple[int, int]] = []
        #: What the next commit is judged against. It follows this run's commits until another writer's comes.
        self._base = bound.state
        self._job = job
        self._checkpoint = own.checkpoint
        self._runner = runner
        self.planner = Planner(job, own.checkpoint)
        self.executor = Executor(job, own, runner, callers)
        self._steps: Steps | None = None
        self._step: Step | None = None
        self._has_staged = False
        self._losses = 0
        self._failed = 0
        self._tried = 0

    def commit_next(self) -> WriteResult:
        self._has_staged = False
        attempts = _ATTEMPTS if self.bound.is_in_place else 2 * _ATTEMPTS
        writer = writer_of(self._checkpoint) if self.bound.is_in_place else None
        committed = run_statement(
            self.bound.state, self._stage, self._runner, attempts=attempts, writer=writer
        )
        result = committed.result
        self.are_done = self._step is None or self._step.is_last
        if self._step:
            self.planner.note_committed(self._step)
        if result.files_written and not self.are_done:
            self._base = advanced(committed.change.base, result.snapshot_id) or committed.change.base
        self._failed += count_failures(self.results)
        self._tried += count_tried(self.results)
        return result

    def close(self) -> None:
        if self._steps:
            self._steps.close()

    def _stage(self, state: TableState, kept: Change | None) -> Change:
        is_again = self._has_staged
        self._has_staged = True  # a second call for the same commit follows a conflict
        if is_again:
            self._bind_again(state)
        if is_again or self._steps is None:
            self._steps = self._planned()
        step, self.results = next(self._steps)
        self._step = step
        self.planner.note_tried(step)
        check_failures(self._job, self.results, step.is_last, self._failed, self._tried)
        return replace(change_of(self._job, self.bound, step, self.results), base=self._base)

    def _bind_again(self, state: TableState) -> None:
        job = self._job
        bound = job.bind(state)
        if job.call_key(bound) != job.call_key(self.bound):
            raise CommitConflict("Another writer replaced a column that the backfill uses. Run it again.")
        self.close()
        self.bound = bound
        self._base = bound.state
        self._checkpoint.open(bound.state, list(job.columns), name_of(job.function.code))
        if self._step and self._step.is_last:
            self._losses += 1

    def _planned(self) -> Steps:
        has_begun = self._step is not None
        may_divide = self._job.commit_every or self._losses >= _LOSSES_IN_ONE_PIECE
        is_divided = bool(has_begun and may_divide and not self.bound.is_in_place)
        plan = self.planner.plan(self.bound, is_divided=is_divided)
        if is_divided and self._losses >= _ATTEMPTS:
            left = plan.without_contested()
            self.rows_left = sum(
                map(len, self._job.reader(self.bound).row_ids([unit.piece for unit in left]))
            )
            self.ranges_left = [(unit.piece.rows.start, unit.piece.rows.stop) for unit in left]
        return self.executor.steps(self.bound, plan)


def count_failures(results: Sequence[Finished]) -> int:
    return sum(len(each.failures) for each in results)


def count_tried(results: Sequence[Finished]) -> int:
    return sum(len(each.computed) + len(each.failures) for each in results)


def check_failures(
    job: Job, results: Sequence[Finished], is_last: bool, failed: int = 0, tried: int = 0
) -> None:
    """Before a commit. `failed` and `tried` count the rows of earlier ones."""
    messages = [each.failures[-1].message for each in results if each.failures]
    failed += count_failures(results)
    tried += count_tried(results)
    if messages and job.policy.is_exceeded(failed, tried, is_final=is_last):
        refusals = [failure for each in results for failure in each.failures if failure.is_permanent]
        raise job.policy.too_many(failed, tried, messages[-1], refusals)


def warned(result: BackfillResult, columns: Sequence[str], on_error: str) -> BackfillResult:
    if result.rows_failed:
        is_kept = on_error != "null"
        tried = result.rows_updated + result.rows_failed if is_kept else result.rows_updated
        outcome = "keep their values" if is_kept else "are NULL now"
        warnings.warn(
            f"The function failed on {result.rows_failed} of {tried} rows, which {outcome}. "
            f"See backfill_errors({columns[0]!r}).",
            stacklevel=5,
        )
    if result.rows_left:
        warnings.warn(
            f"`max_calls` has left {result.rows_left} rows of `{columns[0]}` for the next run.", stacklevel=5
        )
    return result


def finish(checkpoint: Checkpoint) -> None:
    """Drop it, those of its commit, and those that ended runs of the same call left, with any function."""
    call = checkpoint.key.partition("-")[0]
    try:
        commit_key = checkpoint.commit_key()
        checkpoint.drop()
        for each in checkpoints(checkpoint.log):
            if each.key.startswith(call) or each.commit_key() == commit_key:
                drop_unless_running(each)
    except Error as error:
        warnings.warn(
            f"The backfill is committed. Its checkpoint is left for drop_checkpoints(): {error}", stacklevel=4
        )


def change_of(job: Job, bound: Bound, step: Step, results: Sequence[Finished]) -> CheckpointedChange:
    edits = sorted((each.edit for each in results if each.edit.files), key=lambda edit: edit.rows.start)
    return CheckpointedChange(
        bound.state,
        OPERATION,
        edits=tuple(edits),
        reads=reads_of(step.groups, bound.read),
        reindexed=job.reindexed,
        function=job.declared_as or (name_of(job.function.code), job.version),
    )


def stage_all(job: Job, bound: Bound, own: Run, runner: Runner) -> Staged:
    """Compute the whole job as one change."""
    began = time.monotonic()
    planner = Planner(job, own.checkpoint)
    plan = planner.plan(bound)
    with runner.for_calls(job.gpus, job.processes) as callers:
        executor = Executor(job, own, runner, callers)
        ((step, results),) = executor.steps(bound, plan)
    check_failures(job, results, is_last=True)
    return Staged(
        change_of(job, bound, step, results), results, Effort.since(began, executor.counts, planner)
    )


def stage_once(job: Job, bound: Bound, runner: Runner) -> Staged:
    """Stage the job for a transaction, which owns its files and cannot be resumed."""
    state = bound.state
    with running(job, bound, None, Checkpoint.drop) as own:
        try:
            change, results, effort = stage_all(job, bound, own, runner)
        except Exception:
            files = (file for each in own.checkpoint.finished(state) for file in each.edit.files)
            Target(state.store, state.schema).discard(files)
            raise
    scope = Scope(bound.where, "edit")
    staged = RowChange(
        state, OPERATION, edits=change.edits, reads=change.reads, scopes=(scope,), function=change.function
    )
    return Staged(staged, results, effort)
