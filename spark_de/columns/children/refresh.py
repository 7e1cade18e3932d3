"""Bring a child's rows up to date: call the function for the parents that are due, and commit the difference."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyroaring import BitMap64

from spark_de.backfill import driver
from spark_de.backfill.calls.digest import calling, digest_of, name_of
from spark_de.backfill.calls.faults import Hopeless
from spark_de.backfill.calls.function import Function
from spark_de.backfill.calls.policy import TooManyFailures
from spark_de.backfill.checkpoint.claims import is_claimed
from spark_de.backfill.checkpoint.folder import Checkpoint, Finished, checkpoints
from spark_de.backfill.checkpoint.runs import running
from spark_de.backfill.driver import BackfillResult, Effort
from spark_de.backfill.executor import Executor
from spark_de.backfill.job import Bound, Job
from spark_de.backfill.plan import Planner
from spark_de.backfill.run_options import Settings
from spark_de.backfill.stored_piece import stored
from spark_de.columns import members, stale_rows
from spark_de.columns.children import hashes, lineage, staged
from spark_de.columns.children.lineage import Family
from spark_de.columns.children.matching import Matching, Survey
from spark_de.columns.children.staged import Staged
from spark_de.commit.change import Change, WriteResult
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.errors import CommitConflict, Error, InvalidInput
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.deletes import live_count
from spark_de.read.scan import planner
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner
from spark_de.values.hashing import digest
from spark_de.write.target import Target


class RowRefresh:
    """Without `code`, it can only delete rows."""

    def __init__(
        self,
        family: Family,
        code: Callable[..., Any] | None,
        settings: Settings,
        runner: Runner,
        *,
        retries: bool,
    ) -> None:
        self._family = family
        self._runner = runner
        self._retries = retries
        self._code = code
        self._job = _job(family, code or _lacking, settings, runner)
        self._job.bind(family.parent)  # refuses the same calls whether or not there is work

    def preview(self) -> tuple[Job, int, int, int]:
        """The job, the parent rows that are due, their calls, and the child's rows that go in any case."""
        survey = (
            Survey() if self._is_settled() else Matching(self._family, self._runner, remembers=False).survey()
        )
        bound = self._job.bind(self._family.parent)
        reader = self._job.reader(bound)
        groups = planner.candidate_groups(bound.state, bound.where)
        pieces = _pieces(survey.due | self._to_retry(survey), bound.state, groups, None)
        counts = [sum(map(len, reader.row_ids([piece]))) for piece in pieces]
        self._check_function(any(counts))
        return self._job, sum(counts), sum(map(self._job.calls_for, counts)), survey.surplus

    def run(self, setbacks: list[Error]) -> BackfillResult:
        """Parents that have failed before get a turn of their own, whose error goes to `setbacks`."""
        total = BackfillResult(snapshot_id=self._family.child.snapshot_id)
        if self._is_settled():
            return total
        survey = Matching(self._family, self._runner).survey()
        self._check_function(bool(survey.due))
        again = self._to_retry(survey) if self._code else BitMap64()
        job = self._job
        own = self._family.lineage
        with calling(job.function.code, own.digest or own.version):
            try:
                total = total.then(self._turn(job, survey.due)) if survey.due else total
            except TooManyFailures as error:  # as old failures, these parents will not stop the next run
                staged.note_failures(self._family, error.refusals)
                raise
            if again and (job.limit is None or total.rows_updated < job.limit):
                policy = replace(job.policy.after(total.calls), max_failures=None)
                try:
                    limit = job.limit and job.limit - total.rows_updated
                    total = total.then(self._turn(replace(job, policy=policy, limit=limit), again))
                except Hopeless:
                    raise
                except InvalidInput as error:
                    setbacks.append(error)
        if not survey.due and not again:
            total = self._tidy(survey, total)
        hashes.prune(self._latest())
        return _warned(total, self._family)

    def _tidy(self, survey: Survey, total: BackfillResult) -> BackfillResult:
        """No call is due."""
        family = self._family
        name = staged.column_name(family)
        for each in checkpoints(family.parent.log):  # of a run that was killed after its commit
            if (each.describe() or {}).get("columns") == [name] and not is_claimed(
                each.log, each.key, patient=True
            ):
                _finish(family.parent, each)
        if survey.surplus:
            return total.plus(commit(family, [], self._runner), 0)
        if not survey.failed:
            family.child.store.replace(family.folder("settled"), hashes.fingerprint(family).encode())
        return total

    def _is_settled(self) -> bool:
        with suppress(FileNotFoundError):
            found = self._family.child.store.read(self._family.folder("settled"))
            return not self._retries and found == hashes.fingerprint(self._family).encode()
        return False

    def _to_retry(self, survey: Survey) -> BitMap64:
        return survey.failed | survey.refused if self._retries else survey.failed

    def _check_function(self, is_needed: bool) -> None:
        own = self._family.lineage
        child = self._family.child.log.label
        if self._code is None and is_needed:
            raise InvalidInput(
                f"The rows of {child} are stale, and the table stores only the name of their function. Pass it, as "
                f"in refresh([{own.function}])."
            )

    def _latest(self) -> Family:
        return replace(self._family, child=load_state(self._family.child.log))

    def _turn(self, job: Job, row_ids: BitMap64) -> BackfillResult:
        """Its `rows_updated` are the parents that it has tried."""
        began = time.monotonic()
        parent = self._family.parent
        job = replace(job, choose=partial(_pieces, row_ids))
        bound = job.bind(parent)
        total = BackfillResult(snapshot_id=self._family.child.snapshot_id)
        with (
            job.function_digest() as function_digest,
            self._runner.for_calls(job.gpus, job.processes) as callers,
            running(job, bound, function_digest, partial(_finish, parent)) as run,
        ):
            plans = Planner(job, run.checkpoint)
            executor = Executor(job, run, self._runner, callers)
            with closing(executor.steps(bound, plans.plan(bound))) as steps:
                for step, results in steps:
                    driver.check_failures(job, results, step.is_last, total.rows_failed, total.rows_updated)
                    written = commit(self._latest(), self._staged(job, bound, results), self._runner)
                    written = replace(written, rows_updated=driver.count_tried(results))
                    total = total.plus(written, driver.count_failures(results))
        return total.with_effort(Effort.since(began, executor.counts, plans))

    def _staged(self, job: Job, bound: Bound, results: Sequence[Finished]) -> list[Staged]:
        target = Target(bound.state.store, bound.state.schema)
        groups = {group.rows: group for group in self._family.parent.groups()}
        keeps = job.policy.on_error != "null"
        ordered = sorted(results, key=lambda each: each.edit.rows.start)
        return [
            Staged(self._family, target, bound.outputs[0], groups[each.edit.rows], each, keeps)
            for each in ordered
        ]


def commit(family: Family, results: Sequence[Staged], runner: Runner, *, erases: bool = False) -> WriteResult:
    def stage(child: TableState, kept: Change | None) -> Change:
        now = replace(family, child=child)
        if lineage.find(child.schema) != family.lineage or any(
            each.family.recipe != now.recipe for each in results
        ):
            raise CommitConflict(f"Another writer changed how {child.log.label} is defined. Refresh again.")
        return Matching(now, runner).stage(results, erases=erases)

    return run_statement(family.child, stage, runner, attempts=ATTEMPTS).result


def check_function(family: Family, code: Callable[..., Any]) -> None:
    own = family.lineage
    if own.digest and digest_of(code).text != own.digest:
        raise changed(family.child.log.label, name_of(code), own.version)


def changed(child: str, function: str, version: str) -> InvalidInput:
    return InvalidInput(
        f"The rows of {child} are declared as `{function}` without a version, and this is not the same function. "
        'Pass the declared one, or call define_child() with a new version, such as version="2", to compute every '
        f'row again, or with version="{version}" to keep the present rows.'
    )


def _job(family: Family, code: Callable[..., Any], settings: Settings, runner: Runner) -> Job:
    own = family.lineage
    if renamed := members.renamed(own.members, (*family.inputs, *family.keep)):
        raise InvalidInput(
            f"The rows of {family.child.log.label} are made of a struct, and {renamed}. Check their function, and "
            "call define_child() again."
        )
    if code is not _lacking:
        check_function(family, code)
    waiting = partial(stale_rows.waiting, own.inputs, runner)
    return Job(
        function=Function.of(code, own.batch_format),
        columns={staged.column_name(family): staged.column_type(family)},
        inputs=[field.name for field in family.inputs],
        time_zone=runner.time_zone,
        blobs=own.blobs,
        version=None if own.digest else family.recipe,
        declared_digest=digest(family.recipe, own.digest),
        names=own.input_names,
        waiting=None if settings.policy.on_error == "null" else waiting,
        **vars(settings),
    )


def _lacking(row: object) -> None:
    raise AssertionError("no function was given")


def _pieces(
    row_ids: BitMap64, state: TableState, groups: Sequence[RangeGroup], scratch: str | None
) -> list[Piece]:
    pieces = []
    for group in groups:
        own = row_ids & BitMap64(group.rows)
        if own and len(own) == live_count(state.store, state.schema, group):
            pieces.append(Piece(group))
        elif own:
            only = np.array(own.to_array(), np.int64)
            pieces.append(stored(state.store, scratch, group, only) if scratch else Piece(group, only))
    return pieces


def _finish(parent: TableState, checkpoint: Checkpoint) -> None:
    """Its staged files are never committed."""
    Target(parent.store, parent.schema).discard(
        f for each in checkpoint.finished(parent) for f in each.edit.files
    )
    driver.finish(checkpoint)


def _warned(result: BackfillResult, family: Family) -> BackfillResult:
    child = family.child.log.label
    if result.rows_failed:
        warnings.warn(
            f"The function for the rows of {child} failed on {result.rows_failed} of {result.rows_updated} parent "
            f"rows. See backfill_errors({family.outputs[0].name!r}).",
            stacklevel=6,
        )
    if result.rows_left:
        warnings.warn(
            f"`max_calls` has left {result.rows_left} parent rows of {child} for the next run.", stacklevel=6
        )
    return result
