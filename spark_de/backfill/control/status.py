"""What a running backfill tells other processes of its progress."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

from spark_de.backfill.calls.policy import Counts
from spark_de.backfill.checkpoint.claims import is_claimed
from spark_de.backfill.checkpoint.folder import Checkpoint, checkpoints
from spark_de.catalog.log import Log
from spark_de.errors import StorageError

_LEAST_SECONDS_BETWEEN = 1.0


@dataclass(frozen=True)
class JobStatus:
    """A running backfill, refresh or shard, as listed by `Table.jobs`.

    The figures are a few seconds old. They leave out the range groups that an earlier run finished.

    Attributes:
        id: The id of its checkpoint.
        columns: The columns that it fills.
        function: The name of its function.
        rows_done: The rows that are finished, failed ones included.
        rows_total: The rows that it has to go through. None while it is planning.
        rows_failed: The rows on which the function raised.
        calls: The calls of the function so far.
        retries: Those of the calls that repeated a failed one.
        rows_per_second: The average rate so far. None until some rows are done.
        seconds_left: The remaining time at that rate. None until some rows are done.
        updated: When the job reported these figures.
    """

    id: str
    columns: tuple[str, ...]
    function: str
    rows_done: int = 0
    rows_total: int | None = None
    rows_failed: int = 0
    calls: int = 0
    retries: int = 0
    rows_per_second: float | None = None
    seconds_left: float | None = None
    updated: datetime | None = None


class StatusFile:
    """Written by the driver of one plan."""

    def __init__(self, checkpoint: Checkpoint, total: int) -> None:
        self.total = total
        self._checkpoint = checkpoint
        self._began = time.monotonic()
        self._written = -_LEAST_SECONDS_BETWEEN

    def update(self, counts: Counts) -> None:
        """A job does not fail because it cannot report."""
        seconds = time.monotonic() - self._began
        if seconds - self._written < _LEAST_SECONDS_BETWEEN:
            return
        self._written = seconds
        raw = {"counts": counts, "total": self.total, "seconds": seconds, "updated": time.time()}
        with suppress(StorageError):
            self._checkpoint.log.store.replace(_path(self._checkpoint), json.dumps(raw).encode())


def running_jobs(log: Log) -> list[JobStatus]:
    found = (_status(each) for each in checkpoints(log) if is_claimed(log, each.key))
    return [each for each in found if each]


def _status(checkpoint: Checkpoint) -> JobStatus | None:
    """None if the job has ended meanwhile."""
    job = checkpoint.describe()
    if job is None:
        return None
    names = checkpoint.key, tuple(job["columns"]), job["function"]
    try:
        raw = json.loads(checkpoint.log.store.read(_path(checkpoint)))
    except (FileNotFoundError, ValueError):
        return JobStatus(*names)
    counts = Counts(*raw["counts"])
    done = min(counts.done, raw["total"])
    rate = done / raw["seconds"] if done and raw["seconds"] else None
    return JobStatus(
        *names,
        rows_done=done,
        rows_total=raw["total"],
        rows_failed=counts.failed,
        calls=counts.calls,
        retries=counts.retries,
        rows_per_second=rate,
        seconds_left=(raw["total"] - done) / rate if rate else None,
        updated=datetime.fromtimestamp(raw["updated"], timezone.utc),
    )


def _path(checkpoint: Checkpoint) -> str:
    return f"{checkpoint.folder}/status.json"
