"""Run the tasks of a plan, step by step, and watch them."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from spark_de.backfill import distinct, sizing
from spark_de.backfill.calls.digest import holds_state
from spark_de.backfill.calls.function import Failure
from spark_de.backfill.calls.policy import Counts, TooManyFailures
from spark_de.backfill.checkpoint.folder import Finished, base_of, dropped
from spark_de.backfill.checkpoint.runs import Run
from spark_de.backfill.control import monitor, progress
from spark_de.backfill.control.heartbeat import Channel
from spark_de.backfill.control.status import StatusFile
from spark_de.backfill.job import Bound, Job
from spark_de.backfill.memo import Memo
from spark_de.backfill.outputs import MarksOf, Outputs, Stale
from spark_de.backfill.plan import Plan, Step
from spark_de.backfill.task import Outcome, Round, Unit, Work, run_task
from spark_de.errors import Error, InvalidInput
from spark_de.layout.groups import RangeGroup
from spark_de.tasks import Cancelled, Runner, named_jobs, parallelism
from spark_de.write import parts
from spark_de.write.target import Target

_logger = logging.getLogger("spark_de")
#: On one machine, the work that is left after this long is cut anew, by its measured cost.
_FIRST_ROUND_SECONDS = 2.0


def slots_for(job: Job, runner: Runner, callers: Runner) -> int:
    """How many tasks may call the function at once.

    A process gets a copy of the objects that it holds. Threads would share them, which is right only if the
    user has asked for `concurrency`.
    """
    are_threads = callers is runner.local and callers.slots > 1
    is_shared = are_threads and job.policy.concurrency == 1 and holds_state(job.function.code)
    return 1 if is_shared else callers.slots


class Executor:
    """Runs the tasks of one backfill: those that call the function on `callers`, and all others on `runner`."""

    def __init__(self, job: Job, run: Run, runner: Runner, callers: Runner) -> None:
        self._job = job
        self._run = run
        self._runner = runner
        self._callers = callers
        self._slots = slots_for(job, runner, callers)
        self.counts = Counts()
        self._bar = progress.Bar("", 0, False)
        self._status = StatusFile(run.checkpoint, 0)
        self._marked: Mapping[range, MarksOf] = {}

    def steps(self, bound: Bound, plan: Plan) -> Generator[tuple[Step, list[Finished]], None, None]:
        """Each step with its staged files. The next is computed only when asked for."""
        job = self._job
        units = [unit for step in plan.steps for unit in step.units]
        shown = progress.is_watched() if job.progress is None else job.progress
        self.counts = self.counts._replace(done=0, left=0)
        total = sum(unit.size for unit in units)
        _logger.info(
            "Planned a backfill of %s in %s: %d rows to compute in %d range groups, and %d groups finished earlier.",
            *(", ".join(job.columns), bound.state.log.label, total, len(units)),
            sum(len(step.ready) for step in plan.steps),
        )
        self._bar = progress.Bar(", ".join(job.columns), total, shown)
        self._status = StatusFile(self._run.checkpoint, total)
        self._show(self.counts)
        self._marked = job.marked(bound.state) if job.marked and units else {}
        with closing(self._bar):
            memo = self._fill_memo(bound, plan, units) if job.distinct and units else None
            for step in plan.steps:
                results = list(step.ready)
                if step.units:
                    work = replace(self._work(bound, plan, step.units), memo=memo)
                    results += self._compute(work, step.units)
                    if self._run.checkpoint.describe() is None:  # its files may have been removed as orphans
                        raise dropped()
                yield step, results

    def _show(self, counts: Counts) -> None:
        self._bar.move_to(counts.done)
        self._status.update(counts)

    def _work(self, bound: Bound, plan: Plan, units: Sequence[Unit]) -> Work:
        job = self._job
        state = bound.state
        checkpoint = self._run.checkpoint
        groups = [unit.piece.group.rows for unit in units] if job.on_finished else []
        step = uuid.uuid4().hex
        outputs = Outputs(
            target=Target(state.store, state.schema, job.time_zone),
            fields=bound.outputs,
            checkpoint=checkpoint,
            base=base_of(state),
            run=job.token,
            step=step,
            on_finished=job.on_finished,
            stale={rows: Stale(plan.chosen[rows], self._marked.get(rows, dict)) for rows in groups},
        )
        return Work(
            inputs=job.reader(bound),
            function=job.function,
            policy=job.policy_of_shard(),
            expected=job.expected(bound.outputs),
            outputs=outputs,
            saves_batches=job.saves_batches,
            scratch=f"{checkpoint.folder}/scratch/{step}",
            is_running=partial(state.store.exists, self._run.claim),
        )

    def _fill_memo(self, bound: Bound, plan: Plan, units: Sequence[Unit]) -> Memo | None:
        folder = self._run.checkpoint.folder
        memo = Memo(bound.state.store, f"{folder}/memo", self._job.token)
        work = replace(self._work(bound, plan, []), memo=memo, fills_memo=True)
        fresh = None
        if self._job.marked:  # a declared column
            fresh = distinct.Fresh(
                bound.state.groups(), list(plan.chosen.values()), self._marked, bound.outputs
            )
        scratch = f"{folder}/scratch/{uuid.uuid4().hex}"
        pieces = [unit.piece for unit in units]
        repeats = distinct.Repeats(work.inputs, pieces, fresh, memo, scratch, self._runner)
        by_group = {unit.piece.group.rows: unit for unit in units}
        leaders = [by_group[piece.group.rows]._replace(piece=piece) for piece in repeats.leaders()]
        if leaders:
            rows = sum(unit.size for unit in leaders)
            self._bar.extend(rows)
            self._status.total += rows
            with parts.scratch_folder(work.inputs.store, work.scratch):
                self._call(work, leaders)
            self.counts = self.counts._replace(left=0)  # they are met again
        return repeats.hand_out()

    def _compute(self, work: Work, units: Sequence[Unit]) -> list[Finished]:
        pieces = [unit.piece for unit in units]
        groups = [piece.group for piece in pieces]
        if evaluate := self._job.evaluate:
            found = evaluate(work.inputs, pieces, partial(work.outputs.take, groups))
            self.counts = self.counts.plus(Counts(done=sum(unit.size for unit in units)))
            self._show(self.counts)
            return [each for results in found for each in results]
        with parts.scratch_folder(work.inputs.store, work.scratch):
            outcomes = self._call(work, units)
            whole = [each for outcome in outcomes for each in outcome.finished]
            joined = self._join(work, units, outcomes)
        if any(outcome.spills for outcome in outcomes):
            with suppress(Error):
                work.inputs.store.delete_tree(work.outputs.spill_folder)
        return whole + joined

    def _join(self, work: Work, units: Sequence[Unit], outcomes: Sequence[Outcome]) -> list[Finished]:
        """Write the groups that were computed in parts."""
        groups = [unit.piece.group for unit in units]
        failures: dict[range, list[Failure]] = {}
        for outcome in outcomes:
            for rows, own in outcome.failures.items():
                failures.setdefault(rows, []).extend(own)
        spills = [spill for outcome in outcomes for spill in outcome.spills]

        def writer_of(group: RangeGroup) -> partial[list[Finished]]:
            return partial(work.outputs.of([group]).join, group, failures.get(group.rows, []))

        results = parts.join(work.inputs.store, groups, spills, writer_of, self._runner)
        joined = [each for found in results for each in found]
        written = {each.edit.rows for each in joined}
        all_failed = [group for group in groups if failures.get(group.rows) and group.rows not in written]
        return joined + [each for group in all_failed for each in writer_of(group)([])]

    def _gains_by_overlap(self, work: Work, task_count: int) -> bool:
        """False if busy threads fill the cores already. More threads then make a cheap function a sixth slower."""
        may_wait = self._job.looks_slow or not work.inputs.store.is_local
        are_threads = self._callers is self._runner.local
        return may_wait or not are_threads or task_count < self._callers.slots

    def _call(self, work: Work, units: Sequence[Unit]) -> list[Outcome]:
        job = self._job
        if self._callers.is_cluster:
            shares = sizing.by_cost(units, job, parallelism(self._callers), self.counts)
            return self._round(work, shares, None)
        shares = sizing.one_for_each_slot(units, job, self._slots)
        outcomes = self._round(work, shares, _FIRST_ROUND_SECONDS if self._slots > 1 else None)
        left = [
            unit
            for own, outcome in zip(shares, outcomes, strict=True)
            for unit in own[len(own) - outcome.handed_back :]
        ]
        if left:
            outcomes += self._round(work, sizing.by_cost(left, job, self._slots, self.counts), None)
        return outcomes

    def _round(self, work: Work, shares: Sequence[Sequence[Unit]], time_limit: float | None) -> list[Outcome]:
        """One Spark job, with a task for each share."""
        store = work.inputs.store
        is_cluster = self._callers.is_cluster
        channel = Channel(
            store,
            f"{work.scratch}/{uuid.uuid4().hex[:8]}",
            is_polled=self._job.saves_batches or not is_cluster,
            is_rationed=is_cluster and bool(work.policy.rate_limit),
        )
        round = Round(channel, min(len(shares), self._slots), self.counts, time_limit)
        work = replace(work, overlaps=self._gains_by_overlap(work, len(shares)))
        budgets = sizing.budgets(shares, self._job, work.policy.after(self.counts.calls).max_calls)
        tasks = []
        for index, own in enumerate(shares):
            outputs = work.outputs.of(unit.piece.group for unit in own)
            own_work = work if outputs is work.outputs else replace(work, outputs=outputs)
            tasks.append(partial(run_task, own_work, round, own, index, budgets[index]))
        beat_seconds = monitor.NEAR_SECONDS if store.is_local and not is_cluster else monitor.FAR_SECONDS
        watcher = monitor.Monitor(channel, work.policy, self.counts, beat_seconds, round.at_once)
        name = f"backfill of {', '.join(self._job.columns)} in {self._run.checkpoint.log.label}"
        try:
            with named_jobs(name, work.is_running) as handle, watcher.watching(handle, self._show):
                outcomes = self._callers.run(tasks)
        except Cancelled:
            if watcher.error:
                raise InvalidInput(watcher.error) from None
            counts = watcher.counts()
            raise work.policy.too_many(counts.failed, counts.tried, watcher.last_failure) from None
        self.counts = self.counts.plus(watcher.lost_effort({outcome.attempt for outcome in outcomes}))
        for outcome in outcomes:
            self.counts = self.counts.plus(outcome.counts)
        self._show(self.counts)
        self._raise_if_stopped(work, outcomes)
        return outcomes

    def _raise_if_stopped(self, work: Work, outcomes: Sequence[Outcome]) -> None:
        stops = [outcome.stopped for outcome in outcomes if outcome.stopped]
        counts = self.counts
        last_failures = [outcome.last_failure for outcome in outcomes if outcome.last_failure]
        # A task that stops for its own failures knows only those.
        is_exceeded_together = len(last_failures) > 1 and work.policy.is_exceeded(counts.failed, counts.tried)
        errors = [each for each in stops if each.error and not isinstance(each.error, TooManyFailures)]
        if errors and not is_exceeded_together:
            raise errors[0].to_raise()
        if stops and self._run.checkpoint.describe() is None:
            raise dropped()
        if stops:
            refusals = [each for outcome in outcomes for each in outcome.refusals]
            raise work.policy.too_many(counts.failed, counts.tried, next(iter(last_failures), ""), refusals)
