"""The heartbeat and cancel flag between a driver and its tasks: small files, since they may share only the store.

The driver cancels the tasks by deleting the file `go`. Each task writes its counts under its own number, so that
a later attempt replaces those of a lost one. The driver writes their sum.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce

from spark_de.backfill.calls.policy import Counts, Tally
from spark_de.errors import StorageError
from spark_de.storage import Store

_LOCAL_SECONDS = 0.05
_REMOTE_SECONDS = 4.0
_LEAST_COUNT_SECONDS = 0.2
#: The tasks of a large job beat less often, so that the store gets no more than this from all of them.
_MOST_BEATS_A_SECOND = 100


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Run `action` now and then while the block runs. A turn that the store fails is skipped."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            with suppress(FileNotFoundError, StorageError, ValueError):
                action()

    thread = threading.Thread(target=repeat, name="spark-de-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@dataclass(frozen=True)
class Heartbeat:
    """For one Spark job of `tasks` tasks."""

    store: Store
    folder: str
    tasks: int = 1

    def start(self) -> None:
        self.store.replace(f"{self.folder}/go", b"")

    def cancel(self) -> None:
        with suppress(StorageError):
            self.store.delete(f"{self.folder}/go")

    @contextmanager
    def in_task(self, index: int, stop: threading.Event, tally: Tally) -> Iterator[None]:
        path = f"{self.folder}/counts/{index}.json"
        last_report = time.monotonic()
        has_reported = False

        def report() -> None:
            nonlocal last_report, has_reported
            if not has_reported:
                self._add_lost_calls(path, tally)
            last_report = time.monotonic()
            has_reported = True
            self.store.replace(path, json.dumps(tally.progress()).encode())
            if tally.counts.failed:
                tally.tried_by_all = self._read(f"{self.folder}/total.json").tried

        def beat(*, is_last: bool = False) -> None:
            if not self.store.exists(f"{self.folder}/go"):
                stop.set()
            elif is_last or time.monotonic() - last_report >= _LEAST_COUNT_SECONDS:
                report()

        with repeating(beat, self._interval):
            yield
        with suppress(FileNotFoundError, StorageError, ValueError):
            if has_reported or tally.counts.failed:
                beat(is_last=True)
            else:
                self._add_lost_calls(path, tally)

    def _add_lost_calls(self, path: str, tally: Tally) -> None:
        """Those of an earlier attempt at the task were paid for too, as far as it reported them."""
        with suppress(FileNotFoundError, ValueError):
            lost = self._read(path)
            tally.add(Counts(calls=lost.calls, retries=lost.retries, seconds=lost.seconds))

    @contextmanager
    def on_driver(self, earlier: Counts, on_counts: Callable[[Counts], None]) -> Iterator[None]:
        """`on_counts` gets the job's counts as they grow."""

        def add_up() -> None:
            folder = f"{self.folder}/counts"
            paths = [f"{folder}/{name}" for name in self.store.list(folder) if name.endswith(".json")]
            found = self.store.together([partial(self._read, path) for path in paths])
            total = reduce(Counts.plus, found, earlier)
            if total.failed:
                self.store.replace(f"{self.folder}/total.json", json.dumps(total).encode())
            on_counts(total)

        with repeating(add_up, max(self._interval, _LEAST_COUNT_SECONDS)):
            yield

    @property
    def _interval(self) -> float:
        least = _LOCAL_SECONDS if self.store.is_local else _REMOTE_SECONDS
        return max(least, self.tasks / _MOST_BEATS_A_SECOND)

    def _read(self, path: str) -> Counts:
        return Counts(*json.loads(self.store.read(path)))
