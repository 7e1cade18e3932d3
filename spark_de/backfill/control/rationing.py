"""Share a rate limit among the tasks of a cluster, whose number changes.

The limit is cut into as many shares as tasks run. A new task waits until there is a share that nobody uses: one that
an ended task has left, or one more after all the others have confirmed that theirs are smaller now.
"""

from __future__ import annotations

import time
from collections.abc import Mapping


class Rationing:
    """A share that is unused for `patience` seconds goes to the others. Between two tasks of a slot, it stays."""

    def __init__(self, patience: float) -> None:
        self.shares = 0
        #: Changes with `shares`.
        self.epoch = 0
        #: The attempts that hold a share, each with the intervals that it waits before its first call.
        self.admitted: dict[str, float] = {}
        self._patience = patience
        #: For each of them, the fewest shares into which it may still be cutting the limit.
        self._fewest: dict[str, int] = {}
        self._full_at = time.monotonic()
        self._has_begun = False

    def update(self, running: Mapping[str, int]) -> None:
        """`running` has the epoch that each attempt has confirmed."""
        self._cut(len(running))
        self.admitted = {attempt: wait for attempt, wait in self.admitted.items() if attempt in running}
        self._fewest = {
            attempt: self.shares
            if running[attempt] == self.epoch
            else min(self._fewest[attempt], self.shares)
            for attempt in self.admitted
        }
        free = min(self._fewest.values(), default=self.shares) - len(self.admitted)
        waiting = [attempt for attempt in running if attempt not in self.admitted]
        rest = 1 if self._has_begun else 0  # a share's last holder may have called just now
        for place, attempt in enumerate(waiting[: max(free, 0)]):
            self.admitted[attempt] = rest + place / self.shares
            self._fewest[attempt] = self.shares
            self._has_begun = True

    def _cut(self, tasks: int) -> None:
        now = time.monotonic()
        if tasks < self.shares and now - self._full_at < self._patience:
            return
        self._full_at = now
        if tasks != self.shares:
            self.shares = tasks
            self.epoch += 1
