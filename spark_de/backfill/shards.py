"""A backfill cut into shards that an outside scheduler runs, and committed once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from spark_de.backfill import driver, failures
from spark_de.backfill.checkpoint.folder import Checkpoint, Finished
from spark_de.backfill.checkpoint.runs import already_applied, committed_in, running, writer_of
from spark_de.backfill.driver import BackfillResult, Effort
from spark_de.backfill.job import Job
from spark_de.catalog.log import Log
from spark_de.commit.change import CheckpointedChange, Read
from spark_de.commit.draft import Draft
from spark_de.commit.loop import commit as commit_change
from spark_de.errors import InvalidInput, NotFound
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.types import Field
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.values.hashing import digest


@dataclass(frozen=True)
class Shard:
    """The staged files of one shard, as returned by `Table.backfill_shard`.

    A shard can be pickled, and contains neither rows nor credentials. Only these fields are public.

    Attributes:
        index: The shard's number, counting from 0.
        count: The total number of shards.
    """

    index: int
    count: int
    call: str = field(repr=False)
    key: str = field(repr=False)
    snapshot: Snapshot | None = field(repr=False)
    schema: Schema = field(repr=False)
    adds_columns: bool = field(repr=False)
    outputs: tuple[Field, ...] = field(repr=False)
    results: tuple[Finished, ...] = field(repr=False)
    reads: tuple[Read, ...] = field(repr=False)
    #: The function's version, or else its digest.
    function_digest: str = field(repr=False)
    is_in_place: bool = field(repr=False)
    on_error: str = field(repr=False)
    function: tuple[str, str | None] | None = field(repr=False)
    #: The snapshot in which an interrupted run of these shards has overwritten their inputs.
    applied_in: int | None = field(repr=False)
    effort: Effort = field(repr=False, compare=False)


def run(state: TableState, job: Job, runner: Runner) -> Shard:
    assert job.shard
    bound = job.bind(state)
    with job.function_digest() as function_digest:
        if applied := already_applied(job, bound, function_digest):
            checkpoint = applied.checkpoint
            change, results, effort = driver.Staged(CheckpointedChange(state, driver.OPERATION), [], Effort())
        else:
            with running(job, bound, function_digest) as own:
                checkpoint = own.checkpoint
                change, results, effort = driver.stage_all(job, bound, own, runner)
    return Shard(
        index=job.shard[0],
        count=job.shard[1],
        call=digest(replace(job, shard=None).call_key(bound), job.version),
        key=checkpoint.key,
        snapshot=state.snapshot,
        schema=bound.state.schema,
        adds_columns=bound.adds_columns,
        outputs=bound.outputs,
        results=tuple(results),
        reads=change.reads,
        function_digest=function_digest,
        is_in_place=bound.is_in_place,
        on_error=job.policy.on_error,
        function=change.function,
        applied_in=applied.snapshot_id if applied else None,
        effort=effort,
    )


def _checked(given: Iterable[Shard]) -> list[Shard]:
    """In order, if they make up one backfill."""
    shards = list(given)
    if not shards or not all(isinstance(each, Shard) for each in shards):
        raise InvalidInput("Pass the list of what backfill_shard() returned for every shard.")
    shards.sort(key=lambda each: each.index)
    first = shards[0]
    if any((each.call, each.count) != (first.call, first.count) for each in shards):
        raise InvalidInput("The shards come from different calls. Only `shard` may differ between them.")
    if [each.index for each in shards] != list(range(first.count)):
        raise InvalidInput(
            f"Each of the shards 0 to {first.count - 1} is needed once, but these are "
            f"{[each.index for each in shards]}."
        )
    if others := [each.index for each in shards if each.function_digest != first.function_digest]:
        raise InvalidInput(
            f"The shards {others} ran another function than shard 0: its code or a value that it uses differs. "
            "Run them again, or give all shards one `version` if the results are the same."
        )
    if any((each.snapshot, each.schema) != (first.snapshot, first.schema) for each in shards):
        raise InvalidInput(
            "The table changed between the shards. Run them again with one `read_version`. "
            "With `version` or checkpoint=True, finished work is kept."
        )
    return shards


def commit(log: Log, given: Iterable[Shard], runner: Runner) -> BackfillResult:
    shards = _checked(given)
    first = shards[0]
    checkpoints = [Checkpoint(log, each.key) for each in shards]
    earlier = (shard.applied_in or committed_in(own) for shard, own in zip(shards, checkpoints, strict=True))
    if first.is_in_place and (snapshot_id := next(filter(None, earlier), None)):
        for checkpoint in checkpoints:
            driver.finish(checkpoint)
        return BackfillResult(snapshot_id=snapshot_id)
    if not all(each.describe() for each in checkpoints):
        raise NotFound(
            "These shards were committed or dropped already, or belong to another table or branch."
        )
    kind = Draft if first.adds_columns else TableState
    state = kind(log, first.snapshot, first.schema)
    results = [each for shard in shards for each in shard.results]
    reads = tuple(read for shard in shards for read in shard.reads)
    edits = tuple(each.edit for each in results if each.edit.files)
    change = CheckpointedChange(state, driver.OPERATION, edits=edits, reads=reads, function=first.function)
    if first.is_in_place:
        for checkpoint in checkpoints:
            checkpoint.commit_with(checkpoints[0])
        change = replace(change, writer=writer_of(checkpoints[0]))
    result = commit_change(change, runner).result
    for on_error in {shard.on_error for shard in shards}:
        own = [each for shard in shards if shard.on_error == on_error for each in shard.results]
        failures.update(state, first.outputs, own, on_error)
    for checkpoint in checkpoints:
        driver.finish(checkpoint)
    total = BackfillResult(snapshot_id=0).plus(result, driver.count_failures(results))
    for shard in shards:
        total = total.with_effort(shard.effort)
    return driver.warned(total, [each.name for each in first.outputs], first.on_error)
