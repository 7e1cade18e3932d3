"""Recompute the stale rows of declared columns, each after the columns that it reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spark_de.derive import backfill, definitions, outline, staleness
from spark_de.derive.backfill import BackfillResult
from spark_de.derive.checkpoint import Finished
from spark_de.derive.definitions import Declared
from spark_de.derive.fingerprints import Fingerprints
from spark_de.derive.function import Function
from spark_de.derive.hashing import digest
from spark_de.derive.identity import name_of
from spark_de.derive.job import Evaluate, Job, Settings
from spark_de.derive.policy import Policy
from spark_de.errors import CommitConflict, InvalidInput
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.state import TableState, load_state
from spark_de.scan import query
from spark_de.tasks import Runner
from spark_de.write.target import Target

#: A function with several results goes by any of its columns, or by a tuple of them.
Functions = Mapping[Any, Callable[..., Any]]
#: Surrounds the writing of some columns, and names the indexes that it builds again afterwards.
Reindexing = Callable[[Sequence[Field]], AbstractContextManager[frozenset[tuple[int, str]]]]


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
        query.bind_filter(state.schema, self.settings.where, runner.time_zone)
        given = _given(state, self.functions)
        due = _due(state, given, self.names, runner)
        evaluators = {each.field.id: on_spark(each) for each in due if each.definition.needs_spark}
        total = BackfillResult(snapshot_id=state.snapshot_id)
        while due:
            first = due[0]
            columns = [each for each in due if each.is_computed_with(first)]
            due = [each for each in due if each not in columns]
            state = load_state(state.log)
            _check_unchanged(state, columns)
            prints = [staleness.fingerprints_of(state, column) for column in columns]
            job = self._job(columns, given.get(first.field.id), evaluators.get(first.field.id), runner)
            with reindexing([column.field for column in columns]) as reindexed:
                job = replace(job, on_finished=partial(_record, prints), reindexed=reindexed)
                result = backfill.run(state, job, runner)
            total = total.plus(result, result.rows_failed, result.rows_left)
            for each in prints:
                each.prune(load_state(state.log).groups())
        return total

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
        return Job(
            function=function,
            columns=dict.fromkeys(column.field.name for column in columns),
            inputs=[field.name for field in first.inputs],
            time_zone=own.time_zone or runner.time_zone,
            blobs=own.blobs,
            version=digest(first.recipe, own.outline) if own.outline else first.recipe,
            declared_as=(own.function or str(own.sql), own.version),
            names=own.names,
            returned=own.returned,
            places=tuple(column.definition.place or 0 for column in columns) if own.returned else None,
            choose=partial(_stale_pieces, columns, runner),
            evaluate=evaluate,
            **vars(settings),
        )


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
            _check_declared(column, function.code)
            given |= {each.field.id: function for each in everything if each.is_computed_with(column)}
    return given


def _record(
    prints: Sequence[Fingerprints], target: Target, group: RangeGroup, finished: Finished, stale: Piece | None
) -> None:
    for each in prints:
        each.record(target, group, finished, stale)


def _check_declared(column: Declared, code: Callable[..., Any]) -> None:
    own = column.definition
    if name_of(code) != own.function:
        found = f"`{name_of(code)}`"
    elif outline.differs(own.outline, code):
        found = "a function of that name with other code or settings"
    else:
        return
    raise InvalidInput(
        f"`{column.field.name}` is declared as `{own.function}`, version {own.version!r}, but this is {found}. "
        "Pass the declared function, or call define_column() again, with a new `version` if the results change."
    )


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
        if any(staleness.find(state, each, runner) for each in (column, *(d for d in due if d in upstream))):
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


def _stale_pieces(columns: Sequence[Declared], runner: Runner, state: TableState) -> list[Piece]:
    """The rows in which any of them is stale."""
    _check_unchanged(state, columns)
    found: dict[range, list[Any]] = {}
    for column in columns:
        for stale in staleness.find(state, column, runner, seal=True):
            found.setdefault(stale.rows, []).append(stale.row_ids)
    pieces = []
    for group in state.groups():
        if parts := found.get(group.rows):
            is_whole = any(row_ids is None for row_ids in parts)
            pieces.append(Piece(group, None if is_whole else ranges.distinct(parts)))
    return pieces
