"""Make one task's calls: several at once, at a pace, again after an error, and down to the row that fails."""

from __future__ import annotations

import inspect
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from spark_de.derive.function import Failure, awaited, describe
from spark_de.derive.policy import Counts, Policy, Tally
from spark_de.derive.results import Expected, Values
from spark_de.errors import InvalidInput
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


@dataclass(eq=False)
class Question:
    """Some rows for the function, and what has become of them."""

    row_ids: np.ndarray
    inputs: pa.RecordBatch
    answers: list[Values] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    #: What a function of one row gave, by position, until it is converted.
    returned: dict[int, Any] = field(default_factory=dict)
    calls: list[Future[None]] = field(default_factory=list)
    is_settled: bool = False


Q = TypeVar("Q", bound=Question)


class _Raised(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error


class Pacer:
    """Spaces the calls of one of `count` tasks, which share a rate and take turns."""

    def __init__(self, rate: float | None, index: int = 0, count: int = 1) -> None:
        self._interval = count / rate if rate else 0.0
        self._next = time.monotonic() + self._interval * index / count
        self._lock = threading.Lock()

    def delay(self) -> float:
        """Books a call, and gives the seconds until it is due."""
        with self._lock:
            now = time.monotonic()
            due = max(self._next, now)
            self._next = due + self._interval
        return due - now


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

    def answers(self, questions: Iterable[Q], keep: Callable[[Q], None]) -> Generator[Q, None, None]:
        """In order. `keep` gets each as soon as it is settled, and after a stop also those half answered."""
        pending: deque[Q] = deque()
        pool = ThreadPoolExecutor(self.policy.concurrency, "spark-de-call")
        room = threading.Semaphore(2 * self.policy.concurrency)
        try:
            for question in questions:
                pending.append(question)
                if len(question.row_ids):
                    self.load()
                for call in self._calls(question):
                    if self.policy.concurrency == 1:
                        call()
                    else:
                        room.acquire()
                        self._check_stop()
                        question.calls.append(pool.submit(self._on_thread, call, room))
                yield from self._settled(pending, keep, _BACKLOG + self.policy.concurrency)
            yield from self._settled(pending, keep, 0)
        except BaseException:
            self.stop.set()
            pool.shutdown(cancel_futures=True)  # the calls in flight are paid for
            for question in pending:
                self._salvage(question, keep)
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

    def _settled(self, pending: deque[Q], keep: Callable[[Q], None], most_left: int) -> Iterator[Q]:
        while pending:
            if len(pending) > most_left:
                wait(pending[0].calls)
            over = [each for each in pending if all(call.done() for call in each.calls)]
            if self._errors:
                self._check_stop()
            for question in over:
                self._settle(question, keep)
            if not pending[0].is_settled:
                return
            yield pending.popleft()

    def _settle(self, question: Q, keep: Callable[[Q], None]) -> None:
        if question.is_settled:
            return
        question.is_settled = True
        question.calls.clear()
        try:
            self._convert_rows(question)
        finally:
            keep(question)

    def _salvage(self, question: Q, keep: Callable[[Q], None]) -> None:
        with suppress(Exception):  # must not hide why the task stops
            self._settle(question, keep)

    def _calls(self, question: Question) -> Iterator[Callable[[], None]]:
        if self.batch_format == "row":
            for position, row in enumerate(_as_rows(question.inputs, len(question.row_ids))):
                yield partial(self._ask_row, question, position, [row])
        elif len(question.row_ids):
            yield partial(self._ask_batch, question)

    # A function of one row

    def _ask_row(self, question: Question, position: int, unused: list[dict[str, Any]]) -> None:
        def row() -> dict[str, Any]:
            return unused.pop() if unused else next(_as_rows(question.inputs.slice(position, 1), 1))

        self.tally.add(Counts(tried=1))
        try:
            value = self._retried(row, self.policy.retries)
        except _Raised as raised:
            self._fail(question, np.array([position]), raised.error)
        else:
            question.returned[position] = value.copy() if isinstance(value, np.ndarray) else value

    def _convert_rows(self, question: Question) -> None:
        """A value that its column cannot hold is that row's failure."""

        def convert(positions: list[int]) -> None:
            columns = self.expected.of_rows([question.returned[each] for each in positions])
            question.answers.append(Values(question.row_ids[positions], columns))

        positions = sorted(question.returned)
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
        question.returned.clear()
        for position, misfit in misfits:
            self._fail(question, np.array([position]), misfit)

    # A function of a batch

    def _ask_batch(self, question: Question) -> None:
        count = len(question.row_ids)
        self.tally.add(Counts(tried=count))
        error = self._try(question, range(count), self.policy.retries)
        if error is None:
            return
        rows = np.arange(count)
        if self.policy.on_error == "keep" or (self.policy.retries and self.policy.on_error == "null"):
            self._probe(question, rows, error)
        else:
            self._halve(question, rows, error)

    def _probe(self, question: Question, rows: np.ndarray, error: Exception) -> None:
        """In an outage, halving would make two calls for every row."""
        if len(rows) <= _PROBES:
            self._halve(question, rows, error)
            return
        for probe in np.linspace(0, len(rows) - 1, _PROBES, dtype=int):
            if self._try(question, rows[probe : probe + 1], 0) is None:
                self._halve(question, np.delete(rows, probe), error)
                return
        self._fail(question, rows, error)

    def _halve(self, question: Question, rows: np.ndarray, error: Exception) -> None:
        """Only a single row is retried here, so that retries and halving do not multiply."""
        is_fatal = self.policy.on_error == "fail"
        if len(rows) == 1:
            self._fail(question, rows, error)
            return
        for half in np.split(rows, [len(rows) // 2]):
            try:
                again = self._try(question, half, self.policy.retries if len(half) == 1 else 0)
            except InvalidInput:
                if not is_fatal:
                    raise
                self._fail(question, rows, error)
            if again is not None:
                self._halve(question, half, again)
        if is_fatal and not self.policy.retries:
            self._fail(question, rows, error)

    def _try(self, question: Question, rows: range | np.ndarray, retries: int) -> Exception | None:
        is_run = rows[-1] - rows[0] < len(rows)
        part = question.inputs.slice(rows[0], len(rows)) if is_run else question.inputs.take(rows)

        def batch() -> Any:
            return to_pandas(pa.table(part), written_back=True) if self.batch_format == "pandas" else part

        try:
            result = self._retried(batch, retries)
        except _Raised as raised:
            return raised.error
        row_ids = question.row_ids[rows[0] : rows[-1] + 1] if is_run else question.row_ids[rows]
        question.answers.append(Values(row_ids, self.expected.of_batch(result, len(rows))))
        return None

    # Any call

    def _retried(self, argument: Callable[[], Any], retries: int) -> Any:
        """The argument is made anew for each call, which may change it."""
        try:
            return self._call(argument)
        except _Raised as raised:
            if not retries:
                raise
            first_failure = [raised]
        import tenacity

        def attempt() -> Any:
            """Setting up retries costs as much as a quick call, so the first is made without."""
            if first_failure:
                raise first_failure.pop()
            return self._call(argument)

        back_off = tenacity.wait_random_exponential(_FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_GROWTH)

        def pause(state: Any) -> float:
            return back_off(state) + _retry_after(state.outcome.exception().error)

        def sleep(seconds: float) -> None:
            self.stop.wait(seconds)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Raised),
            stop=tenacity.stop_after_attempt(retries + 1),
            wait=pause,
            sleep=sleep,
            reraise=True,
        )
        return retrying(attempt)

    def _call(self, argument: Callable[[], Any]) -> Any:
        given = argument()
        if self.policy.rate_limit:
            self.stop.wait(self.pacer.delay())
        self._check_stop()
        began = time.perf_counter()
        try:
            result = self.load()(given)
            return awaited(result) if inspect.isawaitable(result) else result
        except Exception as error:
            raise _Raised(error) from None
        finally:
            self.tally.add(Counts(calls=1, seconds=time.perf_counter() - began))

    def _fail(self, question: Question, rows: np.ndarray, error: Exception) -> None:
        row_ids = question.row_ids[rows].tolist()
        message = describe(error)
        if self.policy.on_error == "fail":
            place = f"the batch of `_ROW_ID` {row_ids[0]} to" if len(rows) > 1 else "the row with `_ROW_ID`"
            raise InvalidInput(
                f"The function for `{self.expected.outputs[0].name}` failed on {place} {row_ids[-1]} with "
                f'{message}. Correct it, or pass on_error="keep" or "null" to skip and record such rows.'
            ) from error
        question.failures.extend([Failure(row_id, message) for row_id in row_ids])
        self.tally.last_failure = message
        self.tally.add(Counts(failed=len(row_ids)))
        counts = self.earlier.plus(self.tally.counts)
        tried = max(counts.tried, self.tally.tried_by_all)
        if self.policy.is_exceeded(counts.failed, tried):
            raise self.policy.too_many(counts.failed, tried, message) from error


def _as_rows(inputs: pa.RecordBatch, count: int) -> Iterator[dict[str, Any]]:
    for start in range(0, count, _ROWS_CONVERTED_AT_ONCE):
        yield from inputs.slice(start, _ROWS_CONVERTED_AT_ONCE).to_pylist(maps_as_pydicts="lossy")


def _retry_after(error: Exception) -> float:
    """The seconds that an HTTP error asks for, as requests, httpx, aiohttp and urllib carry them."""
    holder: Any = getattr(error, "response", error)
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        return max(0.0, min(float(holder.headers["Retry-After"]), _LONGEST_PAUSE))
    return 0.0
