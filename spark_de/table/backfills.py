"""From the arguments of a backfill to its job, and running that in a table or a transaction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from spark_de.backfill import driver, failures
from spark_de.backfill.calls.function import Function
from spark_de.backfill.driver import BackfillResult
from spark_de.backfill.job import Job
from spark_de.backfill.run_options import Settings
from spark_de.commit.change import Change
from spark_de.errors import InvalidInput
from spark_de.format.types import DataType
from spark_de.internals.spark import is_udf
from spark_de.read.state import TableState
from spark_de.table.context import Context
from spark_de.table.types import as_type
from spark_de.values import records


def new_job(
    context: Context,
    settings: Settings,
    column: str | Sequence[str],
    dtype: Any,
    function: Callable[..., Any],
    batch_format: str,
    **more: Any,
) -> Job:
    """`more` are further fields of the `Job`."""
    return Job(
        function=Function.of(function, batch_format),
        columns=typed_columns(column, dtype, function, context),
        time_zone=context.runner().time_zone,
        **vars(settings),
        **more,
    )


def typed_columns(
    column: str | Sequence[str], dtype: Any, function: Any, context: Context
) -> dict[str, DataType | None]:
    names: list[Any] = list(column) if isinstance(column, list | tuple) else [column]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InvalidInput(f"`column` is a name or a list of distinct names, not {column!r}.")
    if dtype is None and is_udf(function):
        known = {field.name.lower() for field in context.state().schema.fields}
        dtype = {name: of for name, of in _declared_by(function, names).items() if name.lower() not in known}
    if len(names) > 1 and records.is_record_class(dtype):
        members = {each.name: each.type for each in records.fields_of(dtype)}
        if set(members) != set(names):
            raise InvalidInput(
                f"{dtype.__name__} has the fields {list(members)}, but the columns are {names}."
            )
        return {name: members[name] for name in names}
    if not isinstance(dtype, Mapping):
        types = list(dtype) if isinstance(dtype, list | tuple) else [dtype] * len(names)
        if len(types) != len(names):
            raise InvalidInput(f"There are {len(types)} types for {len(names)} columns. Give one for each.")
        dtype = dict(zip(names, types, strict=True))
    if extra := [name for name in dtype if name not in names]:
        raise InvalidInput(f"`dtype` names `{extra[0]}`, which is not among the columns to fill.")
    return {str(name): None if dtype.get(name) is None else as_type(dtype[name]) for name in names}


def _declared_by(udf: Any, names: Sequence[str]) -> dict[str, Any]:
    """A UDF that fills several columns returns a struct of them."""
    if len(names) == 1:
        return {names[0]: udf.returnType}
    members = {each.name.lower(): each.dataType for each in getattr(udf.returnType, "fields", ())}
    return {name: members.get(name.lower()) for name in names}


def checked_shard(shard: Any) -> tuple[int, int]:
    is_pair = isinstance(shard, tuple | list) and len(shard) == 2
    if not is_pair or not all(hasattr(each, "__index__") for each in shard) or not 0 <= shard[0] < shard[1]:
        raise InvalidInput(f"`shard` is {shard!r}, but it must be (i, n) with i from 0 to n - 1.")
    return int(shard[0]), int(shard[1])


def run(context: Context, job: Job) -> BackfillResult:
    if context.holds_back:
        return _stage(context, job)
    return driver.run(context.writable_state(), job, context.runner())


def _stage(context: Context, job: Job) -> BackfillResult:
    if job.checkpoint or job.commit_every:
        raise InvalidInput("A transaction cannot be resumed. Leave out `checkpoint` and `commit_every`.")
    bound = job.bind(context.state())
    if bound.adds_columns:
        context.check_may_alter()
    staged: list[driver.Staged] = []

    def stage(state: TableState, kept: Change | None) -> Change:
        staged.append(driver.stage_once(job, bound, context.runner()))
        return staged[0].change

    result = context.execute(stage)
    ((_, results, effort),) = staged
    context.after_commit(partial(failures.update, bound.state, bound.outputs, results, job.policy.on_error))
    total = BackfillResult(snapshot_id=0).plus(result, driver.count_failures(results)).with_effort(effort)
    return driver.warned(total, list(job.columns), job.policy.on_error)
