"""The driver's side of the heartbeat: add up what the tasks report, share out the rate limit, and stop the job."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial, reduce
from pathlib import PurePosixPath

from spark_de.backfill.calls.policy import Counts, Policy
from spark_de.backfill.control.heartbeat import (
    LEAST_REPORT_SECONDS,
    STORE_FAULTS,
    Channel,
    Notice,
    Report,
    repeating,
    task_of,
)
from spark_de.backfill.control.rationing import Rationing
from spark_de.storage.backend import FileInfo
from spark_de.tasks import JobHandle

#: Between a task's beats: on a disk of the one machine that runs the job, and anywhere else.
NEAR_SECONDS = 0.05
FAR_SECONDS = 5.0
#: The tasks of a large job beat less often, so that the store gets no more than this from all of them.
_MOST_BEATS_A_SECOND = 50
_POLLS_A_BEAT = 5
#: An attempt that has missed so many beats counts as lost.
_MISSED_BEATS = 3
_LEAST_GRACE_SECONDS = 1.0


class Monitor:
    """For one round of tasks, of which `expected` start at once. `earlier` counts the job's past rounds."""

    def __init__(
        self, channel: Channel, policy: Policy, earlier: Counts, least_seconds: float, expected: int
    ) -> None:
        #: Why a task gave up.
        self.error = ""
        self.last_failure = ""
        self._channel = channel
        self._policy = policy
        self._earlier = earlier
        self._least_seconds = least_seconds
        self._notice = Notice(self._beat_seconds(expected))
        self._longest_beat = self._notice.seconds
        self._reports: dict[str, Report] = {}
        #: Of the attempts that have not ended: their files as last read, and when that was.
        self._heard: dict[str, tuple[FileInfo, float]] = {}
        self._rationing = Rationing(least_seconds) if channel.is_rationed else None
        self._stopped_at: float | None = None

    @contextmanager
    def watching(self, job: JobHandle, on_counts: Callable[[Counts], None]) -> Iterator[None]:
        """`on_counts` gets the job's counts as they grow."""
        try:
            self._channel.post(self._notice)
            with repeating(partial(self.poll, job, on_counts), self._pause):
                yield
        except BaseException:
            self._channel.close()
            raise

    def poll(self, job: JobHandle, on_counts: Callable[[Counts], None]) -> None:
        ended = self._read_reports()
        counts = self.counts()
        running = self._running()
        if self._stopped_at is None and (self.error or self._policy.is_exceeded(counts.failed, counts.tried)):
            self._stopped_at = time.monotonic()
        if self._may_kill(running):
            job.cancel()
        self._post(counts, running)
        on_counts(counts)
        self._channel.store.delete_files(ended)

    def counts(self) -> Counts:
        """A task's rows count once, by its furthest attempt. The calls of every attempt were paid for."""
        furthest: dict[str, Counts] = {}
        for attempt, report in self._reports.items():
            known = furthest.get(task_of(attempt), report.counts)
            furthest[task_of(attempt)] = max(known, report.counts, key=lambda counts: counts.done)
        rows = (Counts(each.done, each.tried, each.failed) for each in furthest.values())
        return reduce(Counts.plus, rows, self._earlier).plus(self._effort(()))

    def lost_effort(self, kept: Collection[str]) -> Counts:
        """After the round: the calls of all attempts but those whose results were `kept`."""
        with suppress(*STORE_FAULTS):
            self._read_reports(skipped=kept)
        return self._effort(kept)

    def _effort(self, skipped: Collection[str]) -> Counts:
        found = (report.counts for attempt, report in self._reports.items() if attempt not in skipped)
        efforts = (Counts(calls=each.calls, seconds=each.seconds, retries=each.retries) for each in found)
        return reduce(Counts.plus, efforts, Counts())

    def _read_reports(self, skipped: Collection[str] = ()) -> list[str]:
        """Those that have changed. Gives the paths of the last ones, which need not be listed again."""
        store = self._channel.store
        changed = {}
        for file in store.walk(self._channel.reports):
            path = PurePosixPath(file.path)
            is_known = path.stem in self._heard and self._heard[path.stem][0] == file
            if path.suffix == ".json" and not is_known and path.stem not in skipped:
                changed[path.stem] = file
        reports = store.together([partial(self._channel.report_at, file.path) for file in changed.values()])
        ended = []
        for (attempt, file), report in zip(changed.items(), reports, strict=True):
            self._reports[attempt] = report
            self._heard[attempt] = file, time.monotonic()
            self.error = self.error or report.error
            self.last_failure = report.last_failure or self.last_failure
            if report.has_ended:
                del self._heard[attempt]
                ended.append(file.path)
        return ended

    def _running(self) -> list[str]:
        since = time.monotonic() - _MISSED_BEATS * max(self._longest_beat, LEAST_REPORT_SECONDS)
        return [attempt for attempt, (_, heard) in self._heard.items() if heard > since]

    def _may_kill(self, running: Collection[str]) -> bool:
        """Tasks that poll the notice first get the time to end their calls, and to save the answers."""
        if self._stopped_at is None:
            return False
        if not self._channel.is_polled:
            return True
        grace = max(2 * self._longest_beat, _LEAST_GRACE_SECONDS)
        return not running and time.monotonic() - self._stopped_at > grace

    def _post(self, counts: Counts, running: Collection[str]) -> None:
        notice = self._notice._replace(
            seconds=self._beat_seconds(len(running)),
            must_stop=self._stopped_at is not None,
            tried=counts.tried if counts.failed else 0,
        )
        self._longest_beat = max(self._longest_beat, notice.seconds)
        if rationing := self._rationing:
            rationing.update({attempt: self._reports[attempt].epoch for attempt in running})
            notice = notice._replace(
                shares=rationing.shares, epoch=rationing.epoch, admitted=dict(rationing.admitted)
            )
        if notice != self._notice and self._channel.notice():  # else the checkpoint was dropped
            self._channel.post(notice)
            self._notice = notice

    def _beat_seconds(self, tasks: int) -> float:
        return max(self._least_seconds, tasks // _MOST_BEATS_A_SECOND)

    def _pause(self) -> float:
        return max(self._notice.seconds / _POLLS_A_BEAT, LEAST_REPORT_SECONDS)
