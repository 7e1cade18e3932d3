"""Decide what a backfill still has to compute."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from pyroaring import BitMap64

from spark_de.backfill import failures
from spark_de.backfill.checkpoint.folder import Checkpoint, Finished
from spark_de.backfill.checkpoint.moved_work import MovedWork
from spark_de.backfill.checkpoint.saved import computed_rows, saved_rows
from spark_de.backfill.job import Bound, Job
from spark_de.backfill.task import Unit
from spark_de.commit.apply.indexes import outdated_indexes
from spark_de.commit.comparison import Comparison
from spark_de.errors import CorruptTable
from spark_de.format.features import check_evolvable
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.ranges import among
from spark_de.layout.splits import Piece, pack
from spark_de.read.deletes import live_rows
from spark_de.read.scan import planner
from spark_de.read.state import TableState
from spark_de.write.target import Target


@dataclass
class Step:
    """One commit: the groups it read, the work that is done for them, and the work to do."""

    groups: list[RangeGroup] = field(default_factory=list)
    ready: list[Finished] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)
    rows: int = 0
    is_last: bool = False


@dataclass
class Plan:
    steps: list[Step]
    #: The rows to compute in each group, before any limit, and for a declared column before `where`.
    chosen: dict[range, Piece]
    #: The last step of a divided plan: the groups that other writers have changed or added.
    contested: Step | None = None

    def without_contested(self) -> list[Unit]:
        """Give them up, and say which they are."""
        if self.contested is None:
            return []
        self.steps = self.steps[:-1] or [Step()]
        self.steps[-1].is_last = True
        return self.contested.units


class Planner:
    """Plans one run, at first and after each conflict."""

    def __init__(self, job: Job, checkpoint: Checkpoint) -> None:
        self._job = job
        self._checkpoint = checkpoint
        self._committed: list[range] = []
        #: The groups of the first plan that have not been computed yet.
        self._untried: set[range] | None = None
        #: The rows that `limit` and `max_calls` chose in the first plan.
        self._allowed: np.ndarray | None = None
        #: The rows that it left out for `max_calls`.
        self.rows_over_budget = 0

    def note_tried(self, step: Step) -> None:
        if self._untried:
            self._untried -= {unit.piece.group.rows for unit in step.units}

    def note_committed(self, step: Step) -> None:
        self._committed += [group.rows for group in step.groups]

    def plan(self, bound: Bound, *, is_divided: bool = False) -> Plan:
        """If `is_divided`, what is ready gets a first commit of its own, and what is contested a last one."""
        job = self._job
        scope = self._scope(bound)
        chosen = {piece.group.rows: piece for piece in self._pieces(bound, scope)}
        pieces = [chosen[group.rows] for group in scope if group.rows in chosen]
        pieces = self._limited(bound, self._by_failure(bound, self._without_waiting(bound, pieces)))
        check_evolvable(bound.state.schema)
        outdated_indexes(bound.state, {each.group.partition for each in pieces}, bound.outputs, job.reindexed)
        by_group = {piece.group.rows: piece for piece in pieces}
        earlier = _Earlier(bound, self._checkpoint, scope, job.token)
        ready = Step()
        steps = [Step()]
        contested = Step()
        for group in scope:
            if job.commit_every and steps[-1].rows >= job.commit_every:
                steps.append(Step())
            piece = by_group.get(group.rows)
            work = earlier.work_for(piece) if piece else None
            step = steps[-1]
            if is_divided and not isinstance(work, Unit):
                step = ready
            elif is_divided and self._is_contested(group):
                step = contested
            step.groups.append(group)
            if isinstance(work, Unit):
                step.units.append(work)
            elif work:
                step.ready.append(work)
            if piece and work:
                step.rows += piece.size
        if self._untried is None:
            self._untried = {unit.piece.group.rows for step in steps for unit in step.units}
        steps = [step for step in (ready, *steps, contested) if step.groups] or [Step()]
        steps[-1].is_last = True
        return Plan(steps, chosen, contested if contested.groups else None)

    def _scope(self, bound: Bound) -> list[RangeGroup]:
        scope = planner.groups_in_scope(bound.state, bound.where)
        if self._job.shard:
            index, count = self._job.shard
            shards = pack(scope, [len(group.rows) for group in scope], count)
            scope = shards[index] if index < len(shards) else []
        done = ranges.union(self._committed)
        return [group for group in scope if not _is_within(group.rows, done)]

    def _pieces(self, bound: Bound, scope: Sequence[RangeGroup]) -> list[Piece]:
        job = self._job
        state = bound.state
        if job.choose:  # with `distinct`, any row that is up to date may lend its value
            groups = state.groups() if job.distinct else scope
            return job.choose(state, groups, f"{self._checkpoint.folder}/scratch/rows")
        if job.only_failed:
            return planner.locate(
                state, state.groups(bound.where), failures.failed_rows(state, bound.outputs)
            )
        return planner.plan_scan(state, bound.where)

    def _is_contested(self, group: RangeGroup) -> bool:
        untried = self._untried or set()
        return group.rows not in untried and not any(ranges.common(group.rows, rows) for rows in untried)

    def _without_waiting(self, bound: Bound, pieces: list[Piece]) -> list[Piece]:
        state = bound.state
        waiting = (
            self._job.waiting(state, [each.group for each in pieces])
            if self._job.waiting and pieces
            else None
        )
        if not waiting:
            return pieces
        found = []
        for piece in pieces:
            if own := waiting & BitMap64(piece.rows):
                only = piece.only
                stale = live_rows(state.store, state.schema, piece.group) if only is None else only
                found.append(Piece(piece.group, stale[~among(stale, np.array(own.to_array(), np.int64))]))
            else:
                found.append(piece)
        return [piece for piece in found if piece.size]

    def _by_failure(self, bound: Bound, pieces: list[Piece]) -> list[Piece]:
        """For a refresh: the stale rows that have not failed before, or those that have."""
        job = self._job
        if not job.choose or not (job.skips_failed or job.only_failed):
            return pieces
        state = bound.state
        failed = failures.failed_rows(state, bound.outputs)
        found = []
        for piece in pieces:
            if len(failed[ranges.inside(failed, piece.rows)]):
                only = piece.only
                stale = live_rows(state.store, state.schema, piece.group) if only is None else only
                found.append(Piece(piece.group, stale[among(stale, failed) == job.only_failed]))
            elif job.skips_failed:
                found.append(piece)
        return [piece for piece in found if piece.size]

    def _allowed_rows(self, bound: Bound, pieces: list[Piece], limit: int) -> np.ndarray:
        job = self._job
        reader = job.reader(bound)
        failed = (
            failures.failed_rows(bound.state, bound.outputs) if job.only_missing else np.empty(0, np.int64)
        )
        # Saved answers cost no call, and go with the checkpoint at the end of this run.
        saved = failed[:0] if job.limit else saved_rows(self._checkpoint, bound.state)
        allowed = _first_rows((some[~among(some, saved)] for some in reader.row_ids(pieces)), limit, failed)
        if limit != job.limit and len(allowed) == limit:
            wanted = sum(np.count_nonzero(~among(some, saved)) for some in reader.row_ids(pieces))
            self.rows_over_budget = int(min(wanted, job.limit or wanted)) - limit
        return ranges.distinct([allowed, saved])

    def _limited(self, bound: Bound, pieces: list[Piece]) -> list[Piece]:
        """A budget goes to the first groups, so that few are written. With `distinct`, no count of rows follows."""
        job = self._job
        limit = job.limit
        if job.policy.max_calls is not None and not job.distinct:
            affordable = job.policy.max_calls * job.rows_a_call
            if affordable < (limit or sum(piece.size for piece in pieces)) or self._allowed is not None:
                limit = min(affordable, limit or affordable)
        if limit is None:
            return pieces
        if self._allowed is None:
            self._allowed = self._allowed_rows(bound, pieces, limit)
        limited = []
        for piece in pieces:
            own = self._allowed[ranges.inside(self._allowed, piece.rows)]
            if len(own) and (only := piece.only) is not None:
                own = np.intersect1d(own, only, assume_unique=True)
            if len(own):
                limited.append(Piece(piece.group, own))
        return limited


def _is_within(rows: range, spans: Sequence[range]) -> bool:
    """`spans` are sorted and apart."""
    return any(ranges.contains(span, rows) for span in ranges.meeting(spans, rows))


def _first_rows(row_ids: Iterable[np.ndarray], count: int, failed: np.ndarray) -> np.ndarray:
    """Those that have `failed` come last, or they would use up the limit of every run."""
    found = []
    retried = [failed[:0]]
    for some in row_ids:
        has_failed = among(some, failed)
        retried.append(some[has_failed])
        found.append(some[~has_failed][:count])
        count -= len(found[-1])
        if not count:
            break
    return ranges.distinct([*found, np.concatenate(retried)[:count]])


class _Earlier:
    """Judges finished groups by what became of the table since the snapshot that each was read from."""

    def __init__(self, bound: Bound, checkpoint: Checkpoint, scope: Sequence[RangeGroup], run: str) -> None:
        recorded = checkpoint.finished(bound.state)
        are_whole = bound.state.store.together([partial(_has_files, bound.state, each) for each in recorded])
        finished = [each for each, is_whole in zip(recorded, are_whole, strict=True) if is_whole]
        self._moved = MovedWork(bound.state, checkpoint, finished, bound.inputs)
        self._bound = bound
        self._state = bound.state
        self._run = run
        self._by_group: dict[range, list[Finished]] = {}
        self._comparisons: dict[tuple[int, str], Comparison | None] = {}
        self._partitions = {group.partition for group in scope}
        for each in sorted(finished, key=lambda each: (-each.base[0], len(each.failures))):
            for group in ranges.overlapping(scope, each.edit.rows):
                self._by_group.setdefault(group.rows, []).append(each)

    def work_for(self, piece: Piece) -> Unit | Finished | None:
        """What to compute, or else the files to commit; None if an earlier run committed them."""
        saved = tuple(filter(self._holds, self._by_group.get(piece.group.rows, ())))  # newest first
        whole = next((each for each in saved if self._is_complete(each, piece)), None)
        if whole and _is_committed(whole, piece.group):
            return None
        if whole and self._fits(whole):
            return whole
        moved = tuple(self._moved.groups_for(piece.group))
        return Unit(piece, saved, moved=moved, earlier_ids=self._moved.earlier_ids(piece.group))

    def _is_complete(self, finished: Finished, piece: Piece) -> bool:
        """Whether it computed the very rows that are wanted now. Failed rows wait for the next run."""
        seen = self._since(finished)
        rows = finished.edit.rows
        if seen is None or finished.spills or rows != piece.group.rows:
            return False
        if seen.changed(rows, self._bound.read) or seen.deletes(rows).brought_back:
            return False
        if finished.run == self._run:
            return True
        only = piece.only
        is_covered = only is None or np.isin(only, computed_rows(finished)).all()
        return bool(is_covered and not finished.failures)

    def _fits(self, finished: Finished) -> bool:
        """Whether its files can be committed as they are."""
        seen = self._since(finished)
        edit = finished.edit
        schema = self._state.schema
        has_same_id = all(file.schema_id == schema.id for file in edit.files)
        has_same_fields = all(schema.by_id.get(field.id) == field for field in edit.fields)
        return (
            has_same_id and has_same_fields and seen is not None and not seen.changed(edit.rows, edit.fields)
        )

    def _holds(self, finished: Finished) -> bool:
        """Whether its inputs are unchanged."""
        seen = self._since(finished)
        edit = finished.edit
        try:
            return (
                seen is not None
                and seen.present(edit.partition, edit.rows)
                and not seen.changed(edit.rows, self._bound.inputs)
            )
        except CorruptTable:
            return False

    def _since(self, finished: Finished) -> Comparison | None:
        if finished.base not in self._comparisons:
            state = self._state
            snapshot = state.log.find_snapshot(finished.base[0])
            self._comparisons[finished.base] = (
                Comparison(TableState(state.log, snapshot, state.schema), state, self._partitions)
                if snapshot and snapshot.delta_manifest_list == finished.base[1]
                else None
            )
        return self._comparisons[finished.base]


def _has_files(state: TableState, finished: Finished) -> bool:
    target = Target(state.store, state.schema)
    try:
        if finished.spills:  # they go together, once their groups are written
            return target.store.exists(finished.spills[0].path)
        return all(target.store.size(target.paths(file)[0]) == file.size for file in finished.edit.files)
    except (FileNotFoundError, CorruptTable):
        return False


def _is_committed(finished: Finished, group: RangeGroup) -> bool:
    providers = [each.file for field in finished.edit.fields for each in group.providers(field)]
    newest = max((file.max_sequence for file in providers), default=0)
    names = {file.name for file in providers if file.max_sequence == newest}
    return bool(names) and {file.name for file in finished.edit.files} <= names
