"""Make one task's calls: several at once, at a pace, again after an error, and down to the row that fails."""

from __future__ import annotations

import copy
import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from spark_de.backfill.calls import faults
from spark_de.backfill.calls.function import Failure, awaited, describe
from spark_de.backfill.calls.pacer import Pacer
from spark_de.backfill.calls.policy import Counts, Policy, Tally
from spark_de.backfill.calls.results import Expected, Values
from spark_de.errors import InvalidInput, Permanent
from spark_de.tasks import Cancelled
from spark_de.values.frames import to_pandas

#: Batches that may wait, finished, for an earlier one whose last row is still being retried.
_BACKLOG = 16
#: If so many single rows from all over a failed batch fail too, the service is down.
_PROBES = 8
_ROWS_CONVERTED_AT_ONCE = 32
_FIRST_PAUSE = 0.02
_PAUSE_GROWTH = 4
_LONGEST_PAUSE = 60

_logger = logging.getLogger("spark_de")


@dataclass(eq=False)
class CallBatch:
    """Some rows for the function, and what has become of them."""

    row_ids: np.ndarray
    inputs: pa.RecordBatch
    #: Why the function cannot be given its single row.
    unreadable: Exception | None = None
    answers: list[Values] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    #: What a function of one row gave, by position, until it is converted.
    returned: dict[int, Any] = field(default_factory=dict)
    calls: list[Future[None]] = field(default_factory=list)
    is_settled: bool = False


B = TypeVar("B", bound=CallBatch)


class _Raised(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error


class _OverBudget(Exception):
    """The rows that have no answer yet are left as they are."""


@dataclass(kw_only=True)
class Caller:
    """Starts no call once `stop` is set, and sets it on any error. `earlier` counts the job's past tasks."""

    #: Gives the function. It is not called until a row needs that, since it may load a model.
    load: Callable[[], Callable[..., Any]]
    batch_format: str
    policy: Policy
    expected: Expected
    pacer: Pacer
    stop: threading.Event
    tally: Tally
    earlier: Counts = field(default_factory=Counts)
    _errors: list[BaseException] = field(default_factory=list)

    def answers(self, batches: Iterable[B], keep: Callable[[B], None]) -> Generator[B, None, None]:
        """In order. `keep` gets each as soon as it is settled, and after a stop also those half answered."""
        pending: deque[B] = deque()
        pool = ThreadPoolExecutor(self.policy.concurrency, "spark-de-call")
        room = threading.Semaphore(2 * self.policy.concurrency)
        try:
            for batch in batches:
                pending.append(batch)
                if len(batch.row_ids):
                    self.load()
                for call in self._calls(batch):
                    if self.policy.concurrency == 1:
                        call()
                    else:
                        room.acquire()
                        self._check_stop()
                        batch.calls.append(pool.submit(self._on_thread, call, room))
                yield from self._settled(pending, keep, _BACKLOG + self.policy.concurrency)
            yield from self._settled(pending, keep, 0)
        except BaseException:
            self.stop.set()
            pool.shutdown(cancel_futures=True)  # the calls in flight are paid for
            for batch in pending:
                self._salvage(batch, keep)
            raise
        finally:
            pool.shutdown(wait=False)

    def _on_thread(self, call: Callable[[], None], room: threading.Semaphore) -> None:
        try:
            call()
        except BaseException as error:
            self._errors.append(error)
            self.stop.set()
        finally:
            room.release()

    def _check_stop(self) -> None:
        if self.stop.is_set():
            raise next((each for each in self._errors if not isinstance(each, Cancelled)), Cancelled())

    def _settled(self, pending: deque[B], keep: Callable[[B], None], most_left: int) -> Iterator[B]:
        while pending:
            if len(pending) > most_left:
                wait(pending[0].calls)
            over = [each for each in pending if all(call.done() for call in each.calls)]
            if self._errors:
                self._check_stop()
            for batch in over:
                self._settle(batch, keep)
            if not pending[0].is_settled:
                return
            yield pending.popleft()

    def _settle(self, batch: B, keep: Callable[[B], None]) -> None:
        if batch.is_settled:
            return
        batch.is_settled = True
        batch.calls.clear()
        try:
            self._convert_rows(batch)
        finally:
            keep(batch)

    def _salvage(self, batch: B, keep: Callable[[B], None]) -> None:
        with suppress(Exception):  # must not hide why the task stops
            self._settle(batch, keep)

    def _calls(self, batch: CallBatch) -> Iterator[Callable[[], None]]:
        if batch.unreadable:
            self.tally.add(Counts(tried=1))
            yield partial(self._fail, batch, np.array([0]), batch.unreadable)
        elif self.batch_format == "row":
            for position, row in enumerate(_as_rows(batch.inputs, len(batch.row_ids))):
                yield partial(self._call_on_row, batch, position, [row])
        elif len(batch.row_ids):
            yield partial(self._call_on_batch, batch)

    # A function of one row

    def _call_on_row(self, batch: CallBatch, position: int, unused: list[dict[str, Any]]) -> None:
        def row() -> dict[str, Any]:
            return unused.pop() if unused else next(_as_rows(batch.inputs.slice(position, 1), 1))

        self.tally.add(Counts(tried=1))
        try:
            value = self._retried(row, self.policy.retries)
        except _Raised as raised:
            self._fail(batch, np.array([position]), raised.error)
        except _OverBudget:
            self.tally.add(Counts(tried=-1, left=1))
        else:
            batch.returned[position] = _copied(value)

    def _convert_rows(self, batch: CallBatch) -> None:
        """A value that its column cannot hold is that row's failure."""

        def convert(positions: list[int]) -> None:
            columns = self.expected.of_rows([batch.returned[each] for each in positions])
            batch.answers.append(Values(batch.row_ids[positions], columns))

        positions = sorted(batch.returned)
        misfits = []
        try:
            if positions:
                convert(positions)
        except InvalidInput:
            for position in positions:
                try:
                    convert([position])
                except InvalidInput as error:
                    misfits.append((position, error))
        batch.returned.clear()
        for position, misfit in misfits:
            self._fail(batch, np.array([position]), misfit)

    # A function of a batch

    def _call_on_batch(self, batch: CallBatch) -> None:
        count = len(batch.row_ids)
        self.tally.add(Counts(tried=count))
        try:
            error = self._try(batch, range(count), self.policy.retries)
            if error is not None:
                self._find_bad_rows(batch, error)
        except _OverBudget:
            left = count - len(batch.failures) - sum(len(each.row_ids) for each in batch.answers)
            self.tally.add(Counts(tried=-left, left=left))

    def _find_bad_rows(self, batch: CallBatch, error: Exception) -> None:
        rows = np.arange(len(batch.row_ids))
        survives_outage = self.policy.on_error == "keep" or (
            self.policy.retries and self.policy.on_error == "null"
        )
        if survives_outage and not isinstance(error, Permanent):
            self._probe(batch, rows, error)
        else:
            self._halve(batch, rows, error)

    def _probe(self, batch: CallBatch, rows: np.ndarray, error: Exception) -> None:
        """In an outage, halving would make two calls for every row."""
        if len(rows) <= _PROBES:
            self._halve(batch, rows, error)
            return
        for probe in np.linspace(0, len(rows) - 1, _PROBES, dtype=int):
            if self._try(batch, rows[probe : probe + 1], 0) is None:
                self._halve(batch, np.delete(rows, probe), error)
                return
        self._fail(batch, rows, error)

    def _halve(self, batch: CallBatch, rows: np.ndarray, error: Exception) -> None:
        """Only a single row is retried here, so that retries and halving do not multiply."""
        is_fatal = self._is_fatal(error)
        if len(rows) == 1:
            self._fail(batch, rows, error)
            return
        for half in np.split(rows, [len(rows) // 2]):
            try:
                again = self._try(batch, half, self.policy.retries if len(half) == 1 else 0)
            except InvalidInput:
                if not is_fatal:
                    raise
                self._fail(batch, rows, error)
            if again is not None:
                self._halve(batch, half, again)
        if is_fatal and not self.policy.retries:
            self._fail(batch, rows, error)

    def _try(self, batch: CallBatch, rows: range | np.ndarray, retries: int) -> Exception | None:
        is_run = rows[-1] - rows[0] < len(rows)
        part = batch.inputs.slice(rows[0], len(rows)) if is_run else batch.inputs.take(rows)

        def argument() -> Any:
            return to_pandas(pa.table(part)) if self.batch_format == "pandas" else part

        try:
            result = self._retried(argument, retries)
        except _Raised as raised:
            return raised.error
        row_ids = batch.row_ids[rows[0] : rows[-1] + 1] if is_run else batch.row_ids[rows]
        batch.answers.append(Values(row_ids, self.expected.of_batch(result, len(rows))))
        return None

    # Any call

    def _retried(self, argument: Callable[[], Any], retries: int) -> Any:
        """The argument is made anew for each call, which may change it."""
        try:
            return self._call(argument)
        except _Raised as raised:
            if not retries or faults.is_permanent(raised.error):
                raise
            first_failure = [raised]
        import tenacity

        def attempt() -> Any:
            """Setting up retries costs as much as a quick call, so the first is made without."""
            if first_failure:
                raise first_failure.pop()
            self._check_stop()
            return self._call(argument, is_retry=True)

        back_off = tenacity.wait_random_exponential(_FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_GROWTH)

        def pause(state: Any) -> float:
            error = state.outcome.exception().error
            return back_off(state) + min(faults.retry_after(error), _LONGEST_PAUSE)

        def log(state: Any) -> None:
            kind = type(state.outcome.exception().error).__name__  # its message may hold a secret
            _logger.info("The function raised %s. Retrying in %.2f s.", kind, state.next_action.sleep)

        def sleep(seconds: float) -> None:
            self.stop.wait(seconds)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_attempt(retries + 1),
            wait=pause,
            sleep=sleep,
            before_sleep=log,
            reraise=True,
        )
        return retrying(attempt)

    def _call(self, argument: Callable[[], Any], *, is_retry: bool = False) -> Any:
        if not self.tally.take_from_budget():
            raise _OverBudget
        given = argument()
        if self.policy.rate_limit:
            self.pacer.wait(self.stop)
        self._check_stop()
        began = time.perf_counter()
        try:
            return self._completed(self.load()(given))
        except Exception as error:
            if reason := faults.why_hopeless(error):
                name = self.expected.outputs[0].name
                raise faults.Hopeless(
                    f"The function for `{name}` raised {describe(error)}. {reason}"
                ) from error
            raise _Raised(error) from None
        finally:
            self.tally.add(Counts(calls=1, retries=is_retry, seconds=time.perf_counter() - began))

    def _completed(self, result: Any) -> Any:
        """A coroutine or a generator has yet to run, and to raise."""
        if inspect.isawaitable(result):
            result = awaited(result)
        if inspect.isasyncgen(result):
            return awaited(_gathered(result))
        is_lazy = self.batch_format == "row" and isinstance(result, Iterator)
        return list(map(_copied, result)) if is_lazy else result

    def _is_fatal(self, error: Exception) -> bool:
        return self.policy.on_error == "fail" and not isinstance(error, Permanent)

    def _fail(self, batch: CallBatch, rows: np.ndarray, error: Exception) -> None:
        row_ids = batch.row_ids[rows].tolist()
        message = describe(error)
        if self._is_fatal(error):
            place = f"the batch of `_ROW_ID` {row_ids[0]} to" if len(rows) > 1 else "the row with `_ROW_ID`"
            raise InvalidInput(
                f"The function for `{self.expected.outputs[0].name}` failed on {place} {row_ids[-1]} with "
                f'{message}. Correct it, or pass on_error="keep" or "null" to skip and record such rows.'
            ) from error
        is_permanent = len(rows) == 1 and faults.is_permanent(error)
        batch.failures.extend([Failure(row_id, message, is_permanent) for row_id in row_ids])
        self.tally.last_failure = message
        if is_permanent and self.policy.max_failures is not None:
            self.tally.refusals.append(Failure(row_ids[0], message, is_permanent))
        self.tally.add(Counts(failed=len(row_ids)))
        counts = self.earlier.plus(self.tally.counts)
        tried = max(counts.tried, self.tally.tried_by_all)
        if self.policy.is_exceeded(counts.failed, tried):
            raise self.policy.too_many(counts.failed, tried, message) from error


def _as_rows(inputs: pa.RecordBatch, count: int) -> Iterator[dict[str, Any]]:
    for start in range(0, count, _ROWS_CONVERTED_AT_ONCE):
        yield from inputs.slice(start, _ROWS_CONVERTED_AT_ONCE).to_pylist(maps_as_pydicts="lossy")


def _copied(value: Any) -> Any:
    """The function may fill the same buffer again for its next row."""
    if isinstance(value, dict):
        return {key: _copied(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        is_flat = set(map(type, value)) <= {int, float, str}
        return type(value)(value if is_flat else map(_copied, value))
    return copy.copy(value) if isinstance(value, np.ndarray | bytearray) else value


async def _gathered(values: AsyncIterator[Any]) -> list[Any]:
    return [_copied(each) async for each in values]


def _may_pass(raised: BaseException) -> bool:
    return isinstance(raised, _Raised) and not faults.is_permanent(raised.error)
