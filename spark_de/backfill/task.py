"""What a backfill does on a worker: read the inputs, call the function, and write the column files."""

from __future__ import annotations

import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.backfill.calls import credentials
from spark_de.backfill.calls.caller import CallBatch, Caller
from spark_de.backfill.calls.function import Failure, Function
from spark_de.backfill.calls.pacer import Pacer
from spark_de.backfill.calls.policy import Counts, Policy, Tally
from spark_de.backfill.calls.results import Expected, Values
from spark_de.backfill.checkpoint.folder import Finished
from spark_de.backfill.checkpoint.moved_work import MovedGroup
from spark_de.backfill.checkpoint.saved import SavedBatches, SavedGroup, SavedPart, saved_work
from spark_de.backfill.control.heartbeat import Channel, Heartbeat, new_attempt
from spark_de.backfill.inputs import Batch, Inputs
from spark_de.backfill.memo import Memo, Recall
from spark_de.backfill.outputs import Outputs, row_ids_of
from spark_de.backfill.overlap import ahead, behind
from spark_de.backfill.stored_piece import loaded
from spark_de.errors import InvalidInput
from spark_de.layout.rowmap import RowMap
from spark_de.layout.splits import Piece
from spark_de.read.prefetch import read_ahead
from spark_de.tasks import Cancelled, stop_signal
from spark_de.values.hashing import hash_rows
from spark_de.write.parts import Spill

_BATCHES_AHEAD = 3
#: Computed and not yet written, so lost with the task.
_BATCHES_BEHIND = 2


class Unit(NamedTuple):
    """A group, or a part of one that is too large for a single worker."""

    piece: Piece
    saved: tuple[Finished, ...] = ()
    #: Finished groups that have some of its rows under other ids, and all the ids that its rows have had.
    moved: tuple[MovedGroup, ...] = ()
    earlier_ids: tuple[RowMap, ...] = ()

    @property
    def size(self) -> int:
        return self.piece.size

    def done_by(self, row_id: int) -> int:
        if self.piece.only is None:
            return row_id + 1 - self.piece.rows.start
        return int(self.piece.only.searchsorted(row_id, "right"))


class Stopped(NamedTuple):
    """Why a task gave up: None if it was told to. It is not raised there, or Spark would run it again."""

    error: InvalidInput | None
    trace: str = ""

    @classmethod
    def by(cls, error: InvalidInput) -> Stopped:
        cause = error.__cause__
        return cls(error, "".join(traceback.format_exception(cause)) if cause else "")

    def to_store(self) -> str:
        """As `to_raise` words it, for a file that every reader of the table may see."""
        cause = self.error and self.error.__cause__
        trace = credentials.masked(self.trace, credentials.within_reach(cause)) if cause else ""
        return f"{self.error}\n\n{trace}".strip()

    def to_raise(self) -> InvalidInput:
        """An error from another process has lost its cause."""
        assert self.error is not None
        if self.error.__cause__ or not self.trace:
            return self.error
        return InvalidInput(f"{self.error}\n\n{self.trace}")


@dataclass
class Outcome:
    attempt: str
    finished: list[Finished] = field(default_factory=list)
    #: The values and the failures of parts, for the tasks that write their whole groups.
    spills: list[Spill] = field(default_factory=list)
    failures: dict[range, list[Failure]] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    stopped: Stopped | None = None
    last_failure: str = ""
    refusals: list[Failure] = field(default_factory=list)
    #: How many of its last units the task has handed back, since it ran out of time.
    handed_back: int = 0


@dataclass(frozen=True, kw_only=True)
class Work:
    """With `fills_memo`, values go to the memo and to no group."""

    inputs: Inputs
    function: Function
    policy: Policy
    expected: Expected
    outputs: Outputs
    saves_batches: bool
    #: For `distinct`: the memo to fill, or else the one whose stretches have the values of repeated inputs.
    memo: Memo | None = None
    fills_memo: bool = False
    #: Whether a task reads and writes on two more threads, while its own calls the function.
    overlaps: bool = True
    #: A folder for the heartbeats.
    scratch: str
    #: Whether the run that this work belongs to is still going.
    is_running: Callable[[], bool]


class Round(NamedTuple):
    """What the tasks of one Spark job have in common."""

    channel: Channel
    #: How many run at once, where that cannot change.
    at_once: int
    #: The counts of the job's past rounds.
    earlier: Counts
    #: After so many seconds, a task begins no further unit.
    time_limit: float | None


def run_task(work: Work, round: Round, units: Sequence[Unit], index: int, budget: int | None) -> Outcome:
    return _Task(work, round, units, index, budget).run()


@dataclass
class _Progress:
    """What a task has done with one unit."""

    unit: Unit
    batches: SavedBatches | None = None
    done: int = 0
    #: The unit as another attempt at the task has finished it.
    earlier: Finished | None = None


@dataclass(eq=False, kw_only=True)
class _Item(CallBatch):
    """The rows of `batch` that still need the function. One without a batch ends its unit."""

    progress: _Progress
    batch: Batch | None = None
    hashes: np.ndarray | None = None
    found: list[Values] = field(default_factory=list)


class _Task:
    def __init__(
        self, work: Work, round: Round, units: Sequence[Unit], index: int, budget: int | None
    ) -> None:
        self.outcome = Outcome(new_attempt(index))
        self.tally = Tally(budget)
        self.stop = stop_signal()
        self._work = work
        self._round = round
        self._units = units
        self._store = work.inputs.store
        self._saver = ThreadPoolExecutor(1, "spark-de-save")
        self._saving: Future[None] | None = None
        self._pacer = Pacer(work.policy.rate_limit)
        if not round.channel.is_rationed:  # a later task waits in full, as it follows another in its slot
            self._pacer.set_share(round.at_once, first_wait=min(index / round.at_once, 1))

    def run(self) -> Outcome:
        outcome = self.outcome
        heartbeat = Heartbeat(self._round.channel, outcome.attempt, self.stop, self.tally, self._pacer)
        with heartbeat.beating():
            try:
                self._compute()
            except Cancelled:
                outcome.stopped = Stopped(None)
            except InvalidInput as error:
                self.stop.set()
                outcome.stopped = Stopped.by(error)
                heartbeat.error = outcome.stopped.to_store()
        outcome.counts = self.tally.counts
        outcome.last_failure = self.tally.last_failure
        outcome.refusals = self.tally.refusals
        return outcome

    def _compute(self) -> None:
        work = self._work
        if self.stop.is_set():
            raise Cancelled
        with ExitStack() as stack:
            stack.enter_context(self._saver)
            items = ahead(self._items(), _BATCHES_AHEAD) if work.overlaps else self._items()
            stack.enter_context(closing(items))
            instance = work.function.instance(work.expected.time_zone, work.is_running)
            caller = Caller(
                load=cache(partial(stack.enter_context, instance)),
                batch_format=work.function.batch_format,
                policy=work.policy,
                expected=work.expected,
                pacer=self._pacer,
                stop=self.stop,
                tally=self.tally,
                earlier=self._round.earlier,
            )
            answers = stack.enter_context(closing(caller.answers(self._in_time(items), self._keep)))
            if work.overlaps:
                behind(self._write, self._counted(answers), _BATCHES_BEHIND)
            else:
                self._write(self._counted(answers))
            if self._saving:
                self._saving.result()

    # Reading

    def _items(self) -> Generator[_Item, None, None]:
        for stream in read_ahead(self._store, self._units, self._items_of):
            yield from stream

    def _items_of(self, unit: Unit) -> Iterator[_Item]:
        unit = unit._replace(piece=loaded(unit.piece))
        memo = self._work.memo
        recall = Recall(memo, unit.piece.group.rows) if memo and not self._work.fills_memo else None
        outputs = self._work.outputs
        progress = _Progress(unit, earlier=self._finished_earlier(unit))
        if progress.earlier:
            yield _Item(np.empty(0, np.int64), None, progress=progress)
            return
        if self._work.saves_batches:
            progress.batches = SavedBatches(outputs.checkpoint, unit.piece.group.rows, unit.earlier_ids)
        groups = [saved_work(outputs.target, each, outputs.fields) for each in unit.saved if each.computed]
        groups += [
            saved_work(outputs.target, finished, outputs.fields, saved_ids.within(unit.piece.rows))
            for finished, saved_ids in unit.moved
            if finished.computed
        ]
        for batch in self._work.inputs.batches(unit.piece):
            if self.stop.is_set():
                raise Cancelled
            yield self._item(progress, batch, groups, recall)
        yield _Item(np.empty(0, np.int64), None, progress=progress)

    def _finished_earlier(self, unit: Unit) -> Finished | None:
        """Spark runs a task again when its executor is lost, and a second time beside one that is slow."""
        return None if self._work.fills_memo else self._work.outputs.recorded(unit.piece)

    def _item(
        self,
        progress: _Progress,
        batch: Batch,
        groups: Sequence[SavedGroup | SavedPart],
        recall: Recall | None,
    ) -> _Item:
        row_ids, inputs, error = batch
        item = _Item(row_ids, inputs, unreadable=error, progress=progress, batch=batch)
        if error:
            return item
        found = [values for group in groups for values in group.find(row_ids)]
        failures: list[Failure] = []
        if progress.batches or self._work.memo:
            item.hashes = hash_rows(inputs.columns, len(row_ids))
            if progress.batches:
                found += progress.batches.find(row_ids, item.hashes)
            if recall:
                recalled, failures = recall.find(batch, item.hashes)
                found += recalled
        if not found and not failures:
            return item
        is_due = np.ones(len(row_ids), bool)
        for values in found:
            at = row_ids.searchsorted(values.row_ids)
            if is_due[at].any():
                item.found.append(values.where(is_due[at]))
            is_due[at] = False
        item.failures = [each for each in failures if is_due[row_ids.searchsorted(each.row_id)]]
        is_due[row_ids.searchsorted(row_ids_of(failures))] = False
        if not is_due.all():
            item.row_ids = row_ids[is_due]
            item.inputs = inputs.filter(is_due)
        return item

    # On the task's own thread

    def _in_time(self, items: Iterator[_Item]) -> Iterator[_Item]:
        began = time.monotonic()
        limit = self._round.time_limit
        left = len(self._units)
        for item in items:
            yield item
            if item.batch is None:
                left -= 1
                if limit is not None and time.monotonic() - began > limit:
                    self.outcome.handed_back = left
                    return

    def _counted(self, answers: Iterator[_Item]) -> Iterator[_Item]:
        for item in answers:
            progress = item.progress
            unit = progress.unit
            done = unit.done_by(int(item.batch.row_ids[-1])) if item.batch else unit.size
            self.tally.add_done(done - progress.done, tried=len(item.row_ids))
            progress.done = done
            yield item

    def _keep(self, item: _Item) -> None:
        """A remote store gets one batch while the next is computed."""
        if (
            item.batch is None
            or item.unreadable
            or not (self._work.fills_memo or (item.progress.batches and item.answers))
        ):
            return
        save = self._remember if self._work.fills_memo else self._save
        if self._store.is_local:
            save(item)
            return
        if self._saving:
            self._saving.result()
        self._saving = self._saver.submit(save, item)

    def _save(self, item: _Item) -> None:
        assert item.batch and item.progress.batches and item.hashes is not None
        values = self._work.outputs.merged(item.answers)
        item.progress.batches.save(values, item.hashes[item.batch.row_ids.searchsorted(values.row_ids)])

    def _remember(self, item: _Item) -> None:
        memo = self._work.memo
        outputs = self._work.outputs
        assert memo and item.batch and item.hashes is not None
        if parts := item.found + item.answers:
            values = outputs.with_bytes(outputs.merged(parts))
            at = item.batch.row_ids.searchsorted(values.row_ids)
            memo.add(item.hashes[at], [*item.batch.inputs.take(at).columns, *values.columns])
        if failures := sorted(item.failures):
            at = item.batch.row_ids.searchsorted(row_ids_of(failures))
            _, *facts = map(pa.array, zip(*failures, strict=True))
            memo.add(item.hashes[at], [*item.batch.inputs.take(at).columns, *facts], has_failed=True)

    # Writing

    def _write(self, items: Iterator[_Item]) -> None:
        if self._work.fills_memo:
            deque(items, 0)
        for first in items:
            if first.progress.earlier:
                self._take_over(first.progress.unit, first.progress.earlier)
            else:
                self._write_unit(first.progress, takewhile(lambda item: item.batch, chain([first], items)))

    def _take_over(self, unit: Unit, earlier: Finished) -> None:
        self._add(unit, earlier)
        tried = len(earlier.computed) + len(earlier.failures)
        self.tally.add(Counts(tried=tried, failed=len(earlier.failures)))
        self.tally.add_done(0, tried=tried)
        if earlier.failures:
            self.tally.last_failure = earlier.failures[-1].message

    def _add(self, unit: Unit, finished: Finished) -> None:
        if unit.piece.part:
            self.outcome.spills += finished.spills
            self.outcome.failures.setdefault(unit.piece.group.rows, []).extend(finished.failures)
        else:
            self.outcome.finished.append(finished)

    def _write_unit(self, progress: _Progress, items: Iterator[_Item]) -> None:
        outputs = self._work.outputs
        piece = progress.unit.piece
        failures: list[Failure] = []
        values = self._values(items, failures)
        if piece.part:
            self._add(progress.unit, outputs.spill(piece, values, failures))
        elif written := outputs.write(piece.group, values, failures):
            self._add(progress.unit, outputs.record(piece.group, written))

    def _values(self, items: Iterator[_Item], failures: list[Failure]) -> Iterator[Values]:
        for item in items:
            failures += item.failures
            parts = item.found + item.answers
            if item.failures and self._work.policy.on_error == "null":
                parts.append(self._work.expected.nulls(row_ids_of(item.failures)))
            if parts:
                yield self._work.outputs.merged(parts)
