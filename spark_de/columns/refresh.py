"""Recompute the stale rows of declared columns, each after the columns that it reads."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spark_de.backfill import driver
from spark_de.backfill.calls.digest import calling
from spark_de.backfill.calls.function import Function
from spark_de.backfill.calls.policy import Policy
from spark_de.backfill.checkpoint.folder import Finished, checkpoints
from spark_de.backfill.driver import BackfillResult, Effort, RowsLeft
from spark_de.backfill.job import Evaluate, Job
from spark_de.backfill.run_options import Settings
from spark_de.backfill.stored_piece import stored
from spark_de.columns import definitions, freshness, function_changes
from spark_de.columns.definitions import Declared
from spark_de.columns.fingerprints import Fingerprints
from spark_de.errors import CommitConflict, InvalidInput
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.scan import query
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner
from spark_de.values.hashing import digest
from spark_de.write.target import Target

#: A function with several results goes by any of its columns, or by a tuple of them.
Functions = Mapping[Any, Callable[..., Any]]
#: Surrounds the writing of some columns, and names the indexes that it builds again afterwards.
Reindexing = Callable[[TableState, Sequence[Field]], AbstractContextManager[frozenset[tuple[int, str]]]]


@dataclass(frozen=True)
class Refresh:
    functions: Functions
    names: Sequence[str] | None
    settings: Settings

    def run(
        self,
        state: TableState,
        runner: Runner,
        on_spark: Callable[[Declared], Evaluate],
        reindexing: Reindexing,
    ) -> BackfillResult:
        began = time.monotonic()
        query.bind_filter(state.schema, self.settings.where, runner.time_zone)
        given = _given(state, self.functions)
        codes = {key: function.code for key, function in given.items()}
        state = function_changes.check_declared(state, codes)
        due = _due(state, given, self.names, runner)
        evaluators = {each.field.id: on_spark(each) for each in due if each.definition.needs_spark}
        total = BackfillResult(snapshot_id=state.snapshot_id)
        left: list[RowsLeft] = []
        may_skip = not checkpoints(state.log)  # else a run has to clear away what an earlier one left
        with ExitStack() as stack:
            for each in due:
                if each.definition.digest and not each.definition.place:
                    stack.enter_context(calling(codes[each.field.id], each.definition.digest))
            while due:
                first = due[0]
                columns = [each for each in due if each.is_computed_with(first)]
                due = [each for each in due if each not in columns]
                job = self._job(columns, given.get(first.field.id), evaluators.get(first.field.id), runner)
                if may_skip and _is_settled(state, columns, job, runner, reindexing):
                    continue
                outcome = _refreshed(state, columns, job, runner, reindexing)
                state = load_state(state.log)
                if isinstance(outcome, RowsLeft):
                    left.append(outcome)
                else:
                    total = total.plus(outcome, outcome.rows_failed)
                    if first.definition.sql is None:
                        total = total.with_effort(Effort(outcome.calls, outcome.retries))
        if left:
            raise left[0]
        return total.with_effort(Effort(seconds=time.monotonic() - began))

    def _job(
        self,
        columns: Sequence[Declared],
        function: Function | None,
        evaluate: Evaluate | None,
        runner: Runner,
    ) -> Job:
        first = columns[0]
        own = first.definition
        settings = self.settings
        if function is None:  # SQL calls no model and no service
            policy = Policy(on_error=settings.policy.on_error, max_failures=settings.policy.max_failures)
            settings = replace(settings, policy=policy, distinct=False, gpus=None, processes=False)
            function = Function(evaluate or first.sql_function())
        is_vouched_for = not own.digest or own.earlier_digest
        version = digest(first.recipe, own.earlier_digest) if own.earlier_digest else first.recipe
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
            choose=partial(_stale_pieces, columns, runner),
            evaluate=evaluate,
            **vars(settings),
        )


def _is_settled(
    state: TableState, columns: Sequence[Declared], job: Job, runner: Runner, reindexing: Reindexing
) -> bool:
    """Whether the lists of their fingerprints show that nothing is stale. It then does what follows any refresh."""
    _check_unchanged(state, columns)
    job.bind(state)  # refuses the same calls whether or not there is work
    inquiries = [freshness.Inquiry(state, column) for column in columns]
    if not all(each.is_settled for each in inquiries):
        return False
    with runner.for_calls(job.gpus, processes=False), reindexing(state, [column.field for column in columns]):
        for each in inquiries:
            each.prints.prune(state, each.sheets)
    return True


def _refreshed(
    state: TableState, columns: Sequence[Declared], job: Job, runner: Runner, reindexing: Reindexing
) -> BackfillResult | RowsLeft:
    """Rows that are left hold up neither the indexes of these columns nor the next columns."""
    _check_unchanged(state, columns)
    prints = [freshness.fingerprints_of(state, column) for column in columns]
    outcome: BackfillResult | RowsLeft
    with reindexing(state, [column.field for column in columns]) as reindexed:
        job = replace(job, on_finished=partial(_record, prints), reindexed=reindexed)
        try:
            outcome = driver.run(state, job, runner)
        except RowsLeft as error:
            outcome = error
    for each in prints:
        each.prune(load_state(state.log), each.sheets())
    return outcome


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


def _record(
    prints: Sequence[Fingerprints], target: Target, group: RangeGroup, finished: Finished, stale: Piece | None
) -> None:
    for each in prints:
        each.record(target, group, finished, stale)


def _due(
    state: TableState, given: Mapping[int, Function], names: Sequence[str] | None, runner: Runner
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
    for each in reversed(everything):
        if each.field.id in wanted:
            wanted.update(each.definition.inputs)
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
        if column.definition.sql is not None or column.field.id in given:
            due.append(column)
            continue
        upstream = _upstream(column, everything)
        if any(
            freshness.count_stale(state, each, runner)
            for each in (column, *(d for d in due if d in upstream))
        ):
            raise InvalidInput(
                f"`{name}` is stale, and the table stores only the name of its function. Pass it, as in "
                f"refresh_columns({{{name!r}: {column.definition.function}}})."
            )
    return due


def _upstream(column: Declared, everything: Sequence[Declared]) -> list[Declared]:
    direct = [each for each in everything if each.field.id in column.definition.inputs]
    return direct + [far for each in direct for far in _upstream(each, everything)]


def _check_unchanged(state: TableState, columns: Sequence[Declared]) -> None:
    now = {each.field.id: each for each in definitions.declared(state.schema)}
    for column in columns:
        if now.get(column.field.id) != column:
            raise CommitConflict(
                f"Another writer changed how `{column.field.name}` is defined. Refresh again."
            )


def _stale_pieces(
    columns: Sequence[Declared], runner: Runner, state: TableState, groups: Sequence[RangeGroup], scratch: str
) -> list[Piece]:
    """The rows in which any of them is stale."""
    _check_unchanged(state, columns)
    found: dict[range, list[Piece]] = {}
    for column in columns:
        inquiry = freshness.Inquiry(state, column, groups)
        for piece in filter(None, inquiry.judge(partial(_piece_or_seal, inquiry.prints, scratch), runner)):
            found.setdefault(piece.group.rows, []).append(piece)
    return [_united(state, scratch, group, found[group.rows]) for group in groups if group.rows in found]


def _piece_or_seal(prints: Fingerprints, scratch: str, verdict: freshness.Verdict) -> Piece | None:
    """A group that was read and found up to date is sealed, so that it is not read again."""
    group = verdict.case.group
    if not len(verdict.stale):
        if verdict.hashed:
            verdict.seal(prints)
        return None
    if len(verdict.stale) == len(verdict.live):
        return Piece(group)
    return stored(prints.log.store, scratch, group, verdict.live[verdict.stale])


def _united(state: TableState, scratch: str, group: RangeGroup, pieces: Sequence[Piece]) -> Piece:
    """It has the driver's own `group`, where a task has sent a copy."""
    if len(pieces) == 1:
        pieces[0].group = group
        return pieces[0]
    parts = [row_ids for piece in pieces if (row_ids := piece.only) is not None]
    return (
        stored(state.store, scratch, group, ranges.distinct(parts))
        if len(parts) == len(pieces)
        else Piece(group)
    )
