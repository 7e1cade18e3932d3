"""What a driver and its tasks tell each other while they run: small files, since they may share only the store.

Each attempt at a task writes a `Report`, and the driver a `Notice`. A task stops if the notice is gone.
"""

from __future__ import annotations

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from spark_de.backfill.calls.pacer import Pacer
from spark_de.backfill.calls.policy import Counts, Tally
from spark_de.errors import StorageError
from spark_de.storage import Store

#: A turn that the store fails is skipped.
STORE_FAULTS = (FileNotFoundError, StorageError, ValueError)
LEAST_REPORT_SECONDS = 0.2
#: A task that waits for its share of the rate limit asks so many times as often.
_HASTE = 10


@contextmanager
def repeating(action: Callable[[], None], seconds: Callable[[], float]) -> Iterator[None]:
    """Run `action` now and then while the block runs."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds()):
            with suppress(*STORE_FAULTS):
                action()

    thread = threading.Thread(target=repeat, name="spark-de-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


class Notice(NamedTuple):
    #: From one of a task's beats to the next.
    seconds: float
    must_stop: bool = False
    #: The rows that the whole job has tried, once one has failed.
    tried: int = 0
    #: Into how many shares the rate limit is cut, and a number that changes with that.
    shares: int = 0
    epoch: int = 0
    #: The attempts that hold a share, each with the intervals that it waits before its first call.
    admitted: Mapping[str, float] = {}


class Report(NamedTuple):
    counts: Counts
    #: Makes each report differ from the last, which shows in a listing.
    number: int
    #: Of the last notice that the task has obeyed.
    epoch: int
    has_ended: bool
    last_failure: str
    #: Why the task gave up, without credentials.
    error: str


def new_attempt(task: int) -> str:
    return f"{task}-{uuid.uuid4().hex[:8]}"


def task_of(attempt: str) -> str:
    return attempt.partition("-")[0]


@dataclass(frozen=True)
class Channel:
    """The files of one round of tasks."""

    store: Store
    folder: str
    #: Whether running tasks read the notice again. Those that hold no paid answers can be killed by Spark instead.
    is_polled: bool = True
    #: Whether the driver shares out a rate limit.
    is_rationed: bool = False

    @property
    def reports(self) -> str:
        return f"{self.folder}/reports"

    def post(self, notice: Notice) -> None:
        self.store.replace(f"{self.folder}/notice.json", json.dumps(notice).encode())

    def notice(self) -> Notice | None:
        try:
            return Notice(*json.loads(self.store.read(f"{self.folder}/notice.json")))
        except FileNotFoundError:
            return None

    def close(self) -> None:
        with suppress(StorageError):
            self.store.delete(f"{self.folder}/notice.json")

    def send(self, attempt: str, report: Report) -> None:
        self.store.replace(f"{self.reports}/{attempt}.json", json.dumps(report).encode())

    def report_at(self, path: str) -> Report:
        counts, *rest = json.loads(self.store.read(path))
        return Report(Counts(*counts), *rest)


class Heartbeat:
    """Of one attempt at a task."""

    def __init__(
        self, channel: Channel, attempt: str, stop: threading.Event, tally: Tally, pacer: Pacer
    ) -> None:
        self.error = ""
        self._channel = channel
        self._attempt = attempt
        self._stop = stop
        self._tally = tally
        self._pacer = pacer
        self._notice: Notice | None = None
        self._sent = 0
        self._last_sent = time.monotonic()

    @contextmanager
    def beating(self) -> Iterator[None]:
        self._listen()
        if self._stop.is_set():
            yield
            return
        if self._channel.is_rationed:
            self._send(has_ended=False)
        with repeating(self._beat, self._pause):
            yield
        with suppress(*STORE_FAULTS):
            self._listen()  # a report must not bring back a folder that was deleted
            self._send(has_ended=True)

    def _pause(self) -> float:
        seconds = self._notice.seconds if self._notice else LEAST_REPORT_SECONDS
        return seconds / _HASTE if self._pacer.is_paused else seconds

    def _beat(self) -> None:
        epoch = self._notice and self._notice.epoch
        if self._channel.is_polled:
            self._listen()
        if self._notice:
            is_due = time.monotonic() - self._last_sent >= max(self._notice.seconds, LEAST_REPORT_SECONDS)
            if is_due or self._notice.epoch != epoch:
                self._send(has_ended=False)

    def _listen(self) -> None:
        notice = self._channel.notice()
        if notice is None or notice.must_stop:
            self._stop.set()
        if notice:
            self._tally.tried_by_all = notice.tried
        if notice and self._channel.is_rationed:
            self._pacer.set_share(notice.shares, notice.admitted.get(self._attempt))
        self._notice = notice

    def _send(self, *, has_ended: bool) -> None:
        if self._notice is None:
            return
        self._sent += 1
        self._last_sent = time.monotonic()
        tally = self._tally
        report = Report(
            tally.progress(), self._sent, self._notice.epoch, has_ended, tally.last_failure, self.error
        )
        self._channel.send(self._attempt, report)
