"""Space one task's calls, by its share of the job's rate limit."""

from __future__ import annotations

import threading
import time

_PAUSED_SECONDS = 0.02


class Pacer:
    """It lets no call through until it has a share, unless there is no `rate`."""

    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._interval: float | None = None
        self._next = 0.0
        self._turn = threading.Lock()

    @property
    def is_paused(self) -> bool:
        return bool(self._rate) and self._interval is None

    def set_share(self, shares: int, first_wait: float | None) -> None:
        """One of `shares`, whose first call comes after so many intervals. With None for that, it has no share."""
        if not self._rate or first_wait is None:
            self._interval = None
            return
        interval = shares / self._rate
        if self._interval is None:
            self._next = time.monotonic() + first_wait * interval
        self._interval = interval

    def wait(self, stop: threading.Event) -> None:
        """Until a call is due. Threads take turns, so that a smaller share holds from the next call on."""
        with self._turn:
            while (interval := self._interval) is None:
                if stop.wait(_PAUSED_SECONDS):
                    return
            now = time.monotonic()
            due = max(self._next, now)
            self._next = due + interval
            stop.wait(due - now)
