"""What a backfill does on a worker: read the inputs, call the function, and write the column files."""

from __future__ import annotations

import traceback
import uuid
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.derive.calls import Caller, Pacer, Question
from spark_de.derive.checkpoint import Finished, spare
from spark_de.derive.function import Failure, Function
from spark_de.derive.hashing import hash_rows
from spark_de.derive.inputs import Batch, Inputs
from spark_de.derive.memo import Memo, Recall
from spark_de.derive.outputs import Outputs, row_ids_of
from spark_de.derive.overlap import ahead, behind
from spark_de.derive.policy import Counts, Policy, Tally
from spark_de.derive.pulse import Pulse
from spark_de.derive.results import Expected, Values
from spark_de.derive.saved import SavedBatches, SavedGroup
from spark_de.errors import InvalidInput
from spark_de.layout.splits import Piece
from spark_de.read.ahead import read_ahead
from spark_de.tasks import Cancelled, stop_signal
from spark_de.write.parts import Spill, Spiller

#: Seconds in the function, spent and still expected, from which sharing a group pays for its temporary files.
_MEASURABLE = 0.02
_WORTH_SHARING = 1.0
_BATCHES_AHEAD = 3
_BATCHES_BEHIND = 4


class Unit(NamedTuple):
    """A group, or a part of one that is too large for a single worker.

    With `trial`, such a group stays whole unless its function turns out to be slow.
    """

    piece: Piece
    saved: tuple[Finished, ...] = ()
    trial: bool = False
    #: The hashes of those inputs whose outputs are in the memo.
    recalled: np.ndarray | None = None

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

    def to_raise(self) -> InvalidInput:
        """An error from another process has lost its cause."""
        assert self.error is not None
        if self.error.__cause__ or not self.trace:
            return self.error
        return InvalidInput(f"{self.error}\n\n{self.trace}")


@dataclass
class Outcome:
    finished: list[Finished] = field(default_factory=list)
    #: Trials that were given up. Their files only carry the values so far, and are never committed.
    handed_back: list[Finished] = field(default_factory=list)
    #: The values and the failures of parts, for the tasks that write their whole groups.
    spills: list[Spill] = field(default_factory=list)
    failures: dict[range, list[Failure]] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    stopped: Stopped | None = None
    last_failure: str = ""


@dataclass(frozen=True, kw_only=True)
class Work:
    """`pulse.folder` is for this attempt alone. With `fills_memo`, values go there and no group is written."""

    inputs: Inputs
    function: Function
    policy: Policy
    expected: Expected
    outputs: Outputs
    saves_batches: bool
    memo: Memo | None
    fills_memo: bool = False
    #: Whether a task reads and writes on two more threads, while its own calls the function.
    overlaps: bool = True
    pulse: Pulse
    claim: str
    earlier: Counts

    def run(self, units: Sequence[Unit], index: int, count: int) -> Outcome:
        """As task `index` of `count`."""
        task = _Task(self, units)
        try:
            task.run(index, count)
        except Cancelled:
            task.outcome.stopped = Stopped(None)
        except InvalidInput as error:
            task.stop.set()
            self.pulse.halt()
            task.outcome.stopped = Stopped.by(error)
        task.outcome.counts = task.tally.counts
        task.outcome.last_failure = task.tally.last_failure
        return task.outcome


@dataclass
class _Progress:
    """What a task has done with one unit."""

    unit: Unit
    batches: SavedBatches | None = None
    done: int = 0
    is_given_up: bool = False


@dataclass(eq=False, kw_only=True)
class _Item(Question):
    """The rows of `batch` that still need the function. One without a batch ends its unit."""

    progress: _Progress
    batch: Batch | None = None
    hashes: np.ndarray | None = None
    found: list[Values] = field(default_factory=list)


class _Task:
    def __init__(self, work: Work, units: Sequence[Unit]) -> None:
        self.outcome = Outcome()
        self.tally = Tally()
        self.stop = stop_signal()
        self._work = work
        self._units = units
        self._store = work.inputs.store
        self._saver = ThreadPoolExecutor(1, "spark-de-save")
        self._saving: Future[None] | None = None

    def run(self, index: int, count: int) -> None:
        work = self._work
        with ExitStack() as stack:
            stack.enter_context(work.pulse.in_task(self.stop, self.tally))
            stack.enter_context(self._saver)
            items = ahead(self._items(), _BATCHES_AHEAD) if work.overlaps else self._items()
            stack.enter_context(closing(items))
            is_running = partial(self._store.exists, work.claim)
            instance = work.function.instance(work.expected.time_zone, is_running)
            caller = Caller(
                load=cache(partial(stack.enter_context, instance)),
                batch_format=work.function.batch_format,
                policy=work.policy,
                expected=work.expected,
                pacer=Pacer(work.policy.rate_limit, index, count),
                stop=self.stop,
                tally=self.tally,
                earlier=work.earlier,
            )
            wanted = (each for each in items if not (each.batch and each.progress.is_given_up))
            answers = stack.enter_context(closing(caller.answers(wanted, self._keep)))
            if work.overlaps:
                behind(self._write, self._counted(answers), _BATCHES_BEHIND)
            else:
                self._write(self._counted(answers))
            if self._saving:
                self._saving.result()

    # Reading

    def _items(self) -> Generator[_Item, None, None]:
        work = self._work
        recall = None
        if work.memo and not work.fills_memo:
            wanted = [unit.recalled for unit in self._units if unit.recalled is not None]
            recall = Recall(work.memo, np.unique(np.concatenate(wanted)))
        for stream in read_ahead(self._store, self._units, lambda unit: self._items_of(unit, recall)):
            yield from stream

    def _items_of(self, unit: Unit, recall: Recall | None) -> Iterator[_Item]:
        outputs = self._work.outputs
        progress = _Progress(unit)
        if self._work.saves_batches:
            progress.batches = SavedBatches(outputs.checkpoint, unit.piece.group.rows)
        groups = [SavedGroup(outputs.target, each, outputs.fields) for each in unit.saved if each.computed]
        for batch in self._batches(unit):
            if progress.is_given_up:
                break
            if self.stop.is_set():
                raise Cancelled
            yield self._item(progress, batch, groups, recall)
        yield _Item(np.empty(0, np.int64), None, progress=progress)

    def _batches(self, unit: Unit) -> Iterator[Batch]:
        """A trial starts with a small one, so that a slow function shows early."""
        probe = max(unit.size // 32, 64)
        for number, batch in enumerate(self._work.inputs.batches(unit.piece)):
            if unit.trial and number == 0 and probe < len(batch.row_ids):
                yield batch.cut(slice(probe))
                yield batch.cut(slice(probe, None))
            else:
                yield batch

    def _item(
        self, progress: _Progress, batch: Batch, groups: Sequence[SavedGroup], recall: Recall | None
    ) -> _Item:
        row_ids, inputs = batch
        item = _Item(row_ids, inputs, progress=progress, batch=batch)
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

    def _counted(self, answers: Iterator[_Item]) -> Iterator[_Item]:
        seconds_before = 0.0
        for item in answers:
            progress = item.progress
            unit = progress.unit
            if item.batch:
                done = unit.done_by(int(item.batch.row_ids[-1]))
                seconds = self.tally.counts.seconds - seconds_before
                is_slow = seconds >= _MEASURABLE and seconds * (unit.size - done) / done >= _WORTH_SHARING
                progress.is_given_up = unit.trial and is_slow
            else:
                done = 0 if progress.is_given_up else unit.size
                seconds_before = self.tally.counts.seconds
            self.tally.add(Counts(done=done - progress.done))
            progress.done = done
            yield item

    def _keep(self, item: _Item) -> None:
        """A remote store gets one batch while the next is computed."""
        if item.batch is None or not (self._work.fills_memo or (item.progress.batches and item.answers)):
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
            messages = pa.array([each.message for each in failures])
            memo.add(item.hashes[at], [*item.batch.inputs.take(at).columns, messages], has_failed=True)

    # Writing

    def _write(self, items: Iterator[_Item]) -> None:
        if self._work.fills_memo:
            deque(items, 0)
        for first in items:
            self._write_unit(first.progress, takewhile(lambda item: item.batch, chain([first], items)))

    def _write_unit(self, progress: _Progress, items: Iterator[_Item]) -> None:
        outputs = self._work.outputs
        scratch = self._work.pulse.folder
        group = progress.unit.piece.group
        failures: list[Failure] = []
        values = self._values(items, failures)
        if progress.unit.piece.part:
            spiller = Spiller(self._store, f"{scratch}/values")
            for each in values:
                spiller.write(each.to_batch())
            self.outcome.spills += spiller.close()
            self.outcome.failures.setdefault(group.rows, []).extend(failures)
        elif written := outputs.write(group, values, failures):
            if progress.is_given_up:
                spare(outputs.target, f"{scratch}/{uuid.uuid4().hex}", written.edit.files)
                self.outcome.handed_back.append(written)
            else:
                self.outcome.finished.append(outputs.record(group, written))

    def _values(self, items: Iterator[_Item], failures: list[Failure]) -> Iterator[Values]:
        for item in items:
            failures += item.failures
            parts = item.found + item.answers
            if item.failures and self._work.policy.on_error == "null":
                parts.append(self._work.expected.nulls(row_ids_of(item.failures)))
            if parts:
                yield self._work.outputs.merged(parts)
