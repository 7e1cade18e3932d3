"""Recompute the stale rows of declared columns, each after the columns that it reads."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

from spark_de.backfill import driver, failures
from spark_de.backfill.calls.digest import calling
from spark_de.backfill.calls.faults import Hopeless
from spark_de.backfill.calls.function import Function
from spark_de.backfill.calls.policy import Policy, TooManyFailures
from spark_de.backfill.checkpoint.folder import checkpoints
from spark_de.backfill.driver import BackfillResult, RowsLeft
from spark_de.backfill.job import Evaluate, Job
from spark_de.backfill.run_options import Settings
from spark_de.columns import definitions, freshness, function_changes, members, stale_rows, whole_table
from spark_de.columns.definitions import Declared
from spark_de.columns.freshness import Inquiry
from spark_de.errors import Error, InvalidInput
from spark_de.expr import Expression
from spark_de.format.types import Field
from spark_de.read.scan import query
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner
from spark_de.values.hashing import digest

#: A function with several results goes by any of its columns, or by a tuple of them.
Functions = Mapping[Any, Callable[..., Any]]
#: Surrounds the writing of some columns, and names the indexes that it builds again afterwards.
Reindexing = Callable[[TableState, Sequence[Field]], AbstractContextManager[frozenset[tuple[int, str]]]]


class Engines(NamedTuple):
    runner: Runner
    on_spark: Callable[[TableState, Declared], Evaluate]
    reindexing: Reindexing


class Due(NamedTuple):
    """The work that a refresh of some columns would find."""

    columns: list[Declared]
    job: Job
    rows: int
    calls: int


@dataclass(frozen=True)
class Refresh:
    functions: Functions
    names: Sequence[str] | None
    settings: Settings
    retry_failed: bool = False

    def run(self, state: TableState, engines: Engines) -> BackfillResult:
        began = time.monotonic()
        total = BackfillResult(snapshot_id=state.snapshot_id)
        setbacks: list[Error] = []
        for _, result in self.steps(state, engines, setbacks):
            total = total.then(result)
        if setbacks:
            raise setbacks[0]
        return replace(total, seconds=time.monotonic() - began)

    def steps(
        self, state: TableState, engines: Engines, setbacks: list[Error]
    ) -> Iterator[tuple[list[Declared], BackfillResult]]:
        """One for the columns of each function. `setbacks` gets the errors that hold up no other work."""
        runner = engines.runner
        given = _given(state, self.functions)
        codes = {key: function.code for key, function in given.items()}
        where = query.bind_filter(state.schema, self.settings.where, runner.time_zone)
        state = function_changes.note_members(function_changes.check_declared(state, codes))
        due = _due(state, given, self.names, where, runner)
        for each in due:
            if each.needs_spark:
                engines.on_spark(state, each)  # which raises now, if it is going to
        may_skip = not checkpoints(state.log)  # else a run has to clear away what an earlier one left
        calls = 0
        with ExitStack() as stack:
            for each in due:
                if each.definition.digest and not each.definition.place:
                    stack.enter_context(calling(codes[each.field.id], each.definition.digest))
            for columns in _by_function(due):
                first = columns[0]
                stale_rows.check_unchanged(state, columns)
                if first.definition.reads_all_rows:
                    whole_table.remember(state, first, runner)
                evaluate = engines.on_spark(state, first) if first.needs_spark else None
                job = self._job(state, columns, given.get(first.field.id), evaluate, runner).after(calls)
                result = _Turns(columns, engines, self.retry_failed, setbacks).run(state, job, may_skip)
                state = load_state(state.log)
                if first.definition.sql is not None:
                    result = replace(result, calls=0, retries=0)
                calls += result.calls
                yield columns, result

    def preview(self, state: TableState, runner: Runner) -> Iterator[Due]:
        """Of the table as it is. It writes nothing."""
        given = _given(state, self.functions)
        where = query.bind_filter(state.schema, self.settings.where, runner.time_zone)
        function_changes.check_declared(
            state, {key: each.code for key, each in given.items()}, notes_digests=False
        )
        for columns in _by_function(_due(state, given, self.names, where, runner)):
            first = columns[0]
            job = self._job(
                state, columns, given.get(first.field.id), _never if first.needs_spark else None, runner
            )
            job.bind(state)
            counts = max(
                (
                    stale_rows.counts(state, each, where, runner, retries=self.retry_failed)
                    for each in columns
                ),
                key=sum,
            )
            yield Due(
                columns,
                job,
                sum(counts),
                sum(map(job.calls_for, counts)) if first.definition.sql is None else 0,
            )

    def _job(
        self,
        state: TableState,
        columns: Sequence[Declared],
        function: Function | None,
        evaluate: Evaluate | None,
        runner: Runner,
    ) -> Job:
        first = columns[0]
        own = first.definition
        settings = self.settings
        waits = function is not None and settings.policy.on_error != "null"
        if function is None:  # SQL calls no model and no service
            policy = Policy(on_error=settings.policy.on_error, max_failures=settings.policy.max_failures)
            settings = replace(settings, policy=policy, distinct=False, gpus=None, processes=False)
            function = Function(evaluate or first.sql_function())
        is_vouched_for = not own.digest or own.earlier_digest
        recipe = freshness.fingerprints_of(state, first, runner).recipe
        version = digest(recipe, own.earlier_digest) if own.earlier_digest else recipe
        if own.reads_all_rows:  # two evaluations of a window may break its ties in different ways
            settings = replace(settings, commit_every=None)
        return Job(
            function=function,
            columns=dict.fromkeys(column.field.name for column in columns),
            inputs=[field.name for field in first.inputs],
            time_zone=own.time_zone or runner.time_zone,
            blobs=own.blobs,
            version=version if is_vouched_for else None,
            declared_digest=digest(first.recipe, own.digest),
            declared_as=(own.function or str(own.sql), own.version),
            names=own.names,
            returned=own.returned,
            places=tuple(column.definition.place or 0 for column in columns) if own.returned else None,
            choose=partial(stale_rows.pieces, columns, runner, self.retry_failed),
            marked=partial(stale_rows.marked, columns, runner),
            waiting=partial(stale_rows.waiting, own.inputs, runner) if waits else None,
            evaluate=evaluate,
            **vars(settings),
        )


class _Turns(NamedTuple):
    """Rows that have failed before get a turn of their own, after the others, so that they hold up none of those."""

    columns: Sequence[Declared]
    engines: Engines
    retries: bool
    setbacks: list[Error]

    def run(self, state: TableState, job: Job, may_skip: bool) -> BackfillResult:
        fields = [column.field for column in self.columns]
        job.bind(state)  # refuses the same calls whether or not there is work
        total = BackfillResult(snapshot_id=state.snapshot_id)
        with self.engines.reindexing(state, fields) as reindexed:
            job = replace(job, reindexed=reindexed)
            inquiries = self._inquiries(state)
            if may_skip and _are_settled(inquiries):
                with self.engines.runner.for_calls(job.gpus, processes=False):
                    _prune(state, inquiries)
                return total
            failed = len(failures.failed_rows(state, fields))
            first = self._turn(state, replace(job, skips_failed=bool(failed)), RowsLeft)
            total = total.then(first)
            state = load_state(state.log)
            tried = first.rows_updated + (0 if job.policy.on_error == "null" else first.rows_failed)
            has_room = job.limit is None or tried < job.limit
            if failed and has_room and not _are_settled(self._inquiries(state)):
                policy = replace(job.policy.after(first.calls), max_failures=None)
                again = replace(job, only_failed=True, policy=policy, limit=job.limit and job.limit - tried)
                total = total.then(self._turn(state, again, RowsLeft, InvalidInput))
            state = load_state(state.log)
            _prune(state, self._inquiries(state))
        return total

    def _turn(self, state: TableState, job: Job, *survived: type[Error]) -> BackfillResult:
        prints = [freshness.fingerprints_of(state, column, self.engines.runner) for column in self.columns]
        try:
            return driver.run(
                state, replace(job, on_finished=partial(stale_rows.record, prints)), self.engines.runner
            )
        except Hopeless:
            raise
        except TooManyFailures as error:  # as old failures, these rows will not stop the next run
            failures.add(state, [column.field for column in self.columns], error.refusals)
            raise
        except survived as error:
            self.setbacks.append(error)
            return BackfillResult(snapshot_id=load_state(state.log).snapshot_id)

    def _inquiries(self, state: TableState) -> list[Inquiry]:
        return [Inquiry(state, each, self.engines.runner, retries=self.retries) for each in self.columns]


def _are_settled(inquiries: Sequence[Inquiry]) -> bool:
    """Whether the lists of their fingerprints show that nothing is stale."""
    return all(each.is_settled for each in inquiries)


def _prune(state: TableState, inquiries: Sequence[Inquiry]) -> None:
    for each in inquiries:
        each.prints.prune(state, each.sheets)


def _by_function(due: Sequence[Declared]) -> Iterator[list[Declared]]:
    while due:
        columns = [each for each in due if each.is_computed_with(due[0])]
        due = [each for each in due if each not in columns]
        yield columns


def _never(*given: Any) -> NoReturn:
    raise AssertionError("a dry run evaluates nothing")


def _given(state: TableState, functions: Functions) -> dict[int, Function]:
    """By field id."""
    if not isinstance(functions, Mapping):
        raise InvalidInput('Give the functions by column, as in refresh_columns({"embedding": embed}).')
    everything = definitions.declared(state.schema)
    given: dict[int, Function] = {}
    for key, code in functions.items():
        for column in definitions.named(state.schema, key if isinstance(key, tuple) else [key]):
            if column.definition.sql is not None:
                raise InvalidInput(f"`{column.field.name}` is defined by SQL and takes no function.")
            function = Function.of(code, column.definition.batch_format)
            given |= {each.field.id: function for each in everything if each.is_computed_with(column)}
    return given


def _due(
    state: TableState,
    given: Mapping[int, Function],
    names: Sequence[str] | None,
    where: Expression | None,
    runner: Runner,
) -> list[Declared]:
    """The columns to refresh. Raises before any is written if one of them could not be."""
    everything = definitions.declared(state.schema)
    if names is not None:
        wanted = {each.field.id for each in definitions.named(state.schema, names)}
    else:
        wanted = set(given) or {each.field.id for each in everything}
        out_of_reach: set[int] = set()
        for each in everything:
            if each.field.id in wanted:
                continue
            if each.definition.sql is None or each.dropped or out_of_reach & set(each.definition.inputs):
                out_of_reach.add(each.field.id)
            else:
                wanted.add(each.field.id)
    wanted = {each.field.id for each in definitions.upstream(state.schema, wanted)}
    for each in everything:
        if each.field.id in wanted and each.field.id in given:
            wanted.update(other.field.id for other in everything if other.is_computed_with(each))
    due: list[Declared] = []
    for column in (each for each in everything if each.field.id in wanted):
        name = column.field.name
        if column.dropped:
            raise InvalidInput(
                f"`{name}` reads `{column.dropped[0]}`, which was dropped. Call define_column() again, or "
                "drop_definition()."
            )
        if renamed := members.renamed(column.definition.members, column.inputs):
            raise InvalidInput(
                f"`{name}` of {state.log.label} reads a struct, and {renamed}. Check its function or SQL, and call "
                "define_column() again. To keep the present values, then call accept()."
            )
        if column.definition.sql is not None or column.field.id in given:
            due.append(column)
            continue
        upstream = definitions.upstream(state.schema, column.definition.inputs)
        if any(
            any(stale_rows.counts(state, each, where, runner, with_failed=False))
            for each in (column, *(d for d in due if d in upstream))
        ):
            raise InvalidInput(
                f"`{name}` is stale, and the table stores only the name of its function. Pass it, as in "
                f"refresh_columns({{{name!r}: {column.definition.function}}})."
            )
    return due
