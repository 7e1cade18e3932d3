"""Rewrite groups into fewer or better-sized files. Row ids, hidden rows and field versions stay."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import count

from spark_de.commit.change import Change, Compaction, Rewrite, WriteResult
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.format.features import check_evolvable
from spark_de.format.metadata.manifest import FROM_COMPACTION, DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile
from spark_de.layout.groups import RangeGroup
from spark_de.maintenance.plan import Job, Output, plan_compaction, span
from spark_de.maintenance.scope import chosen_groups, partition_filter, run_packed
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write.aligned import rewrite_range
from spark_de.write.target import Target

_PASSES = 8
_REDOS = 5

Planner = Callable[[Sequence[RangeGroup], Schema], list[Job]]


@dataclass(frozen=True, kw_only=True)
class CompactionResult(WriteResult):
    """What `Table.compact` rewrote, or would rewrite in a dry run. It also has the fields of `WriteResult`.

    Attributes:
        groups_rewritten: The number of range groups rewritten.
        files_removed: The number of files replaced. They stay on storage until their snapshots expire.
        bytes_removed: The total size of those files.
        ranges: The half-open row-id ranges that were rewritten.
    """

    groups_rewritten: int = 0
    files_removed: int = 0
    bytes_removed: int = 0
    ranges: tuple[tuple[int, int], ...] = ()


def compact(state: TableState, where: str | None, runner: Runner, *, dry_run: bool) -> CompactionResult:
    check_evolvable(state.schema)

    def scope(state: TableState) -> list[RangeGroup]:
        return chosen_groups(state, partition_filter(state, where, runner.time_zone))

    if dry_run:
        jobs = plan_compaction(scope(state), state.schema)
        return _result(WriteResult(snapshot_id=state.snapshot_id), jobs)
    return rewrite(state, scope, plan_compaction, runner)


def rewrite(
    state: TableState, scope: Callable[[TableState], list[RangeGroup]], plan: Planner, runner: Runner
) -> CompactionResult:
    """Commit what `plan` asks of the groups in `scope`."""
    attempts = count()

    def stage(state: TableState, kept: Change | None) -> Change:
        done = kept if isinstance(kept, Compaction) else Compaction(state, "COMPACT")
        if next(attempts) > _REDOS and done.rewrites:  # groups that keep changing hold up no others
            return done
        taken = {group.rows for group in done.groups}
        due = [group for group in scope(state) if group.rows not in taken]
        return replace(done, rewrites=(*done.rewrites, *_stage(state, due, plan, runner)))

    committed = run_statement(state, stage, runner, attempts=ATTEMPTS)
    assert isinstance(committed.change, Compaction)
    return _result(committed.result, committed.change.rewrites)


def _result(written: WriteResult, parts: Sequence[Job | Rewrite]) -> CompactionResult:
    return CompactionResult(
        **asdict(written),
        groups_rewritten=sum(len(part.groups) for part in parts),
        files_removed=sum(len(part.removed) for part in parts),
        bytes_removed=sum(file.size for part in parts for file in part.removed),
        ranges=tuple(sorted((rows.start, rows.stop) for rows in (span(part.groups) for part in parts))),
    )


def stage_rewrites(
    state: TableState, groups: Sequence[RangeGroup], runner: Runner, *, copy_sources: bool = False
) -> list[Rewrite]:
    return _stage(state, groups, partial(plan_compaction, copy_sources=copy_sources), runner)


def _stage(state: TableState, groups: Sequence[RangeGroup], plan: Planner, runner: Runner) -> list[Rewrite]:
    """Sizes are only estimates until the files exist, so the outputs are planned again until they settle."""
    target = Target(state.store, state.schema)
    current = groups
    written: list[DataFile] = []
    try:
        for _ in range(_PASSES):
            if not (jobs := plan(current, state.schema)):
                break
            outputs = [
                output._replace(groups=ranges.overlapping(job.groups, output.rows))
                for job in jobs
                for output in job.outputs
            ]
            steps = [partial(_write, target, output) for output in outputs]
            added = [f for files in run_packed(runner, steps, [each.size for each in outputs]) for f in files]
            written += added
            gone = {file.name for job in jobs for file in job.removed}
            current = state.group([f for g in current for f in g.files if f.name not in gone] + added, {})
    except BaseException:
        target.discard(written)
        raise
    final = {file.name for group in current for file in group.files}
    target.discard(file for file in written if file.name not in final)
    return list(_differences(groups, current))


def _differences(before: Sequence[RangeGroup], after: Sequence[RangeGroup]) -> Iterator[Rewrite]:
    """One rewrite for each stretch between two boundaries that both layouts have."""
    ends = {group.rows.stop for group in after}
    start = 0
    for stop, group in enumerate(before, 1):
        if group.rows.stop in ends:
            groups = tuple(before[start:stop])
            start = stop
            old = {file.name: file for each in groups for file in each.files}
            new = {f.name: f for each in ranges.overlapping(after, span(groups)) for f in each.files}
            if old.keys() != new.keys():
                removed = tuple(file for name, file in old.items() if name not in new)
                yield Rewrite(groups, removed, tuple(file for name, file in new.items() if name not in old))


def field_versions(groups: Sequence[RangeGroup], fields: Sequence[Field], rows: range) -> tuple[int, ...]:
    """When each field was last written in `rows`; 0 if never."""
    return tuple(
        max((each.version(field.id) for each in _sources(groups, field, rows)), default=0) for field in fields
    )


def _sources(groups: Sequence[RangeGroup], field: Field, rows: range) -> list[GroupFile]:
    return [each for group in groups for each in group.providers(field) if ranges.common(each.rows, rows)]


def _write(target: Target, output: Output) -> list[DataFile]:
    return as_compacted(output, rewrite_range(target, output.groups, output.fields, output.rows))


def as_compacted(output: Output, files: Sequence[DataFile]) -> list[DataFile]:
    """The files that were written for `output`, with the sequence numbers of those that they replace."""
    groups, rows, fields, _ = output
    if files[0].kind == "normal":
        inputs = [each.file for group in groups for each in group.normal]
    else:
        inputs = [each.file for field in fields for each in _sources(groups, field, rows)]
    # Not the new snapshot's id: a write that commits meanwhile must stay the newer.
    inputs = inputs or [groups[0].anchor]
    return [
        file.changed(
            source=FROM_COMPACTION,
            min_sequence=min(each.min_sequence for each in inputs),
            max_sequence=max(each.max_sequence for each in inputs),
            column_sequences=field_versions(groups, fields, rows),
        )
        for file in files
    ]
