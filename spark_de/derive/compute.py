"""Run the tasks of a plan, step by step, and watch them."""

from __future__ import annotations

import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from spark_de.derive import distinct, progress
from spark_de.derive.checkpoint import Finished, base_of
from spark_de.derive.function import Failure
from spark_de.derive.job import Bound, Job
from spark_de.derive.memo import Memo
from spark_de.derive.outputs import Outputs
from spark_de.derive.plan import Plan, Step, share
from spark_de.derive.policy import Counts
from spark_de.derive.pulse import Pulse
from spark_de.derive.running import Run
from spark_de.derive.task import Outcome, Unit, Work
from spark_de.errors import CommitConflict
from spark_de.tasks import Runner
from spark_de.write import parts
from spark_de.write.target import Target

_DROPPED = "The checkpoint was dropped while the backfill ran. Run it again."


class Computer:
    """For one run. The tasks that call the function go to `callers`, and all others to `runner`."""

    def __init__(self, job: Job, run: Run, runner: Runner, callers: Runner) -> None:
        self._job = job
        self._run = run
        self._runner = runner
        self._callers = callers
        self._counts = Counts()
        self._bar = progress.Bar("", 0, False)

    def steps(self, bound: Bound, plan: Plan) -> Generator[tuple[Step, list[Finished]], None, None]:
        """Each step with its staged files. The next is computed only when asked for."""
        job = self._job
        units = [unit for step in plan.steps for unit in step.units]
        shown = progress.is_watched() if job.progress is None else job.progress
        self._counts = self._counts._replace(done=0)
        self._bar = progress.Bar(", ".join(job.columns), sum(unit.size for unit in units), shown)
        with closing(self._bar):
            recalled = self._fill_memo(bound, plan, units) if job.distinct and units else {}
            for step in plan.steps:
                results = list(step.ready)
                if step.units:
                    own = [unit._replace(recalled=recalled.get(unit.piece.group.rows)) for unit in step.units]
                    results += self._compute(self._work(bound, plan, own), own)
                    if self._run.checkpoint.describe() is None:  # its files may have been removed as orphans
                        raise CommitConflict(_DROPPED)
                yield step, results

    def _work(self, bound: Bound, plan: Plan, units: Sequence[Unit]) -> Work:
        job = self._job
        state = bound.state
        checkpoint = self._run.checkpoint
        is_narrowed = job.on_finished and (job.where or job.limit)
        outputs = Outputs(
            target=Target(state.store, state.schema, job.time_zone),
            fields=bound.outputs,
            checkpoint=checkpoint,
            base=base_of(state),
            run=job.token,
            on_finished=job.on_finished,
            stale={u.piece.group.rows: plan.chosen[u.piece.group.rows] for u in units} if is_narrowed else {},
        )
        is_counting = self._bar.is_shown or job.policy.max_failures is not None
        return Work(
            inputs=job.reader(bound),
            function=job.function,
            policy=job.policy_of_shard(),
            expected=job.expected(bound.outputs),
            outputs=outputs,
            saves_batches=job.saves_batches,
            memo=Memo(state.store, f"{checkpoint.folder}/memo", job.token) if job.distinct else None,
            pulse=Pulse(state.store, f"{checkpoint.folder}/scratch/{uuid.uuid4().hex}", is_counting),
            claim=self._run.claim,
            earlier=self._counts,
        )

    def _fill_memo(self, bound: Bound, plan: Plan, units: Sequence[Unit]) -> dict[range, np.ndarray]:
        work = replace(self._work(bound, plan, []), fills_memo=True)
        assert work.memo
        fresh = None
        if self._job.choose:
            fresh = distinct.Fresh(bound.state.groups(), list(plan.chosen.values()), bound.outputs)
        leaders, recalled = distinct.prepare(work.inputs, units, work.memo, fresh, self._runner)
        if leaders:
            self._bar.extend(sum(unit.size for unit in leaders))
            with self._scratch(work):
                self._call(work, leaders, trial=False)
        return recalled

    def _compute(self, work: Work, units: Sequence[Unit]) -> list[Finished]:
        pieces = [unit.piece for unit in units]
        groups = [piece.group for piece in pieces]
        if evaluate := self._job.evaluate:
            found = evaluate(work.inputs, pieces, partial(work.outputs.take, groups))
            self._counts = self._counts.plus(Counts(done=sum(unit.size for unit in units)))
            self._bar.move_to(self._counts.done)
            return [each for results in found for each in results]
        tried: dict[range, Finished] = {}
        try:
            with self._scratch(work):
                outcomes = self._call(work, units, trial=not self._job.looks_slow)
                tried = {each.edit.rows: each for outcome in outcomes for each in outcome.handed_back}
                slow = [
                    unit._replace(saved=(tried[unit.piece.group.rows], *unit.saved))
                    for unit in units
                    if unit.piece.group.rows in tried
                ]
                if slow:
                    outcomes += self._call(replace(work, earlier=self._counts), slow, trial=False)
                return [each for outcome in outcomes for each in outcome.finished] + self._join(
                    work, units, outcomes
                )
        finally:
            work.outputs.target.discard(file for each in tried.values() for file in each.edit.files)

    def _join(self, work: Work, units: Sequence[Unit], outcomes: Sequence[Outcome]) -> list[Finished]:
        """Write the groups that were computed in parts."""
        groups = [unit.piece.group for unit in units]
        failures: dict[range, list[Failure]] = {}
        for outcome in outcomes:
            for rows, own in outcome.failures.items():
                failures.setdefault(rows, []).extend(own)
        spills = [spill for outcome in outcomes for spill in outcome.spills]
        write = partial(work.outputs.join, failures)
        joined = [
            each
            for found in parts.join(work.inputs.store, groups, spills, write, self._runner)
            for each in found
        ]
        written = {each.edit.rows for each in joined}
        all_failed = [group for group in groups if failures.get(group.rows) and group.rows not in written]
        return joined + [each for group in all_failed for each in write(group, [])]

    @contextmanager
    def _scratch(self, work: Work) -> Iterator[None]:
        with parts.scratch_folder(work.pulse.store, work.pulse.folder):
            try:
                work.pulse.start()
                yield
            except BaseException:
                work.pulse.halt()
                raise

    def _gains_by_overlap(self, work: Work, task_count: int) -> bool:
        """Where threads that wait for nothing fill the cores, more would only contend for the interpreter lock."""
        may_wait = self._job.looks_slow or not work.inputs.store.is_local
        are_threads = self._callers is self._runner.local
        return may_wait or not are_threads or task_count < self._callers.slots

    def _call(self, work: Work, units: Sequence[Unit], *, trial: bool) -> list[Outcome]:
        policy = work.policy
        shares = share(units, self._callers.slots, self._job.rows_worth_a_task, trial=trial)
        work = replace(work, overlaps=self._gains_by_overlap(work, len(shares)))
        tasks = [partial(work.run, own, index, len(shares)) for index, own in enumerate(shares)]

        def hear(counts: Counts) -> None:
            self._bar.move_to(counts.done)
            if policy.is_exceeded(counts.failed, counts.tried):
                work.pulse.halt()

        with work.pulse.on_driver(self._counts, hear):
            outcomes = self._callers.run(tasks)
        for outcome in outcomes:
            self._counts = self._counts.plus(outcome.counts)
        self._bar.move_to(self._counts.done)
        stops = [outcome.stopped for outcome in outcomes if outcome.stopped]
        if failed := [each for each in stops if each.error]:
            raise failed[0].to_raise()
        if stops and self._run.checkpoint.describe() is None:
            raise CommitConflict(_DROPPED)
        if stops:
            last = next((each.last_failure for each in outcomes if each.last_failure), "")
            raise policy.too_many(self._counts.failed, self._counts.tried, last)
        return outcomes
