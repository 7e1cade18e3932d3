"""A backfill cut into shards that an outside scheduler runs, and committed once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from spark_de.catalog.log import Log
from spark_de.commit.change import CheckpointedChange, Read
from spark_de.commit.draft import Draft
from spark_de.commit.loop import commit as commit_change
from spark_de.derive import backfill, failures
from spark_de.derive.backfill import BackfillResult
from spark_de.derive.checkpoint import Checkpoint, Finished
from spark_de.derive.hashing import digest
from spark_de.derive.identity import identify_roughly
from spark_de.derive.job import Job
from spark_de.derive.running import running
from spark_de.errors import InvalidInput, NotFound
from spark_de.format.schema import Schema
from spark_de.format.snapshot import Snapshot
from spark_de.format.types import Field
from spark_de.read.state import TableState
from spark_de.tasks import Runner


@dataclass(frozen=True)
class Shard:
    """The staged files of one shard. Picklable, and holds neither rows nor credentials."""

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
    #: The function before and after the run, since it may load a model or count its calls.
    function: frozenset[str] = field(default=frozenset(), repr=False)
    on_error: str = field(default="null", repr=False)
    function_name: tuple[str, str | None] | None = field(default=None, repr=False)


def run(state: TableState, job: Job, runner: Runner) -> Shard:
    assert job.shard
    bound = job.bind(state)
    before = _function_mark(job)
    with running(job, bound, job.identity()) as own:
        change, results = backfill.stage_all(job, bound, own, runner)
    return Shard(
        index=job.shard[0],
        count=job.shard[1],
        call=digest(replace(job, shard=None).call_key(bound), job.version),
        key=own.checkpoint.key,
        snapshot=state.snapshot,
        schema=bound.state.schema,
        adds_columns=bound.adds_columns,
        outputs=bound.outputs,
        results=tuple(results),
        reads=change.reads,
        function=frozenset((before, _function_mark(job))),
        on_error=job.policy.on_error,
        function_name=change.function,
    )


def _function_mark(job: Job) -> str:
    return identify_roughly(job.function.code) if job.version is None else str(job.version)


def _check_one_function(shards: list[Shard]) -> None:
    """Each shard's function must be one that another started or ended with."""
    others = [each for each in shards if each.function]
    known = others[0].function if others else frozenset()
    while linked := [each for each in others if each.function & known]:
        known = known.union(*(each.function for each in linked))
        others = [each for each in others if not each.function <= known]
    if others:
        raise InvalidInput(
            f"The shards {[each.index for each in others]} ran another function than the rest: its code, a value "
            "that it captures or a library differs. Run them again, or give all shards one `version` if the "
            "results are the same."
        )


def commit(log: Log, given: Iterable[Shard], runner: Runner) -> BackfillResult:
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
    _check_one_function(shards)
    if any((each.snapshot, each.schema) != (first.snapshot, first.schema) for each in shards):
        raise InvalidInput(
            "The table changed between the shards. Run them again with one `read_version`; "
            "finished work is kept."
        )
    checkpoints = [Checkpoint(log, each.key) for each in shards]
    if not all(each.describe() for each in checkpoints):
        raise NotFound(
            "These shards were committed or dropped already, or belong to another table or branch."
        )
    kind = Draft if first.adds_columns else TableState
    state = kind(log, first.snapshot, first.schema)
    results = [each for shard in shards for each in shard.results]
    reads = tuple(read for shard in shards for read in shard.reads)
    edits = tuple(each.edit for each in results if each.edit.files)
    change = CheckpointedChange(
        state, backfill.OPERATION, edits=edits, reads=reads, function=first.function_name
    )
    result = commit_change(change, runner).result
    for on_error in {shard.on_error for shard in shards}:
        own = [each for shard in shards if shard.on_error == on_error for each in shard.results]
        failures.update(state, first.outputs, own, on_error)
    for checkpoint in checkpoints:
        backfill.finish(checkpoint)
    total = BackfillResult(snapshot_id=0).plus(result, backfill.count_failures(results))
    return backfill.warned(total, [each.name for each in first.outputs], first.on_error)
