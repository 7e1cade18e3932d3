"""How often and how fast a function may be called, and what becomes of the rows on which it fails."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import NamedTuple

from spark_de.backfill.calls.function import Failure
from spark_de.errors import InvalidInput

#: A share of failures is taken of at least so many rows until the job has tried all.
_LEAST_SAMPLE = 100


def check_count(name: str, value: object, least: int = 1) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InvalidInput(f"`{name}` is {value!r}, but it must be a whole number, {least} or more.")


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


class Counts(NamedTuple):
    """`done` counts the rows that were passed, `tried` those that reached the function.

    `left` counts those that the budget kept from it.
    """

    done: int = 0
    tried: int = 0
    failed: int = 0
    calls: int = 0
    seconds: float = 0.0
    retries: int = 0
    left: int = 0

    def plus(self, other: Counts) -> Counts:
        return Counts._make(own + more for own, more in zip(self, other, strict=True))


class TooManyFailures(InvalidInput):
    #: Those that were for good, as far as the driver has heard of them.
    refusals: Sequence[Failure] = ()


class Tally:
    """The counts of one task, to which several threads add. `budget` is the most calls that it may make."""

    def __init__(self, budget: int | None = None) -> None:
        self._budget = budget
        self.counts = Counts()
        #: The rows that the whole job has tried, as last heard.
        self.tried_by_all = 0
        self.last_failure = ""
        self.refusals: list[Failure] = []
        self._tried_and_done = 0
        self._lock = threading.Lock()

    def add(self, more: Counts) -> None:
        with self._lock:
            self.counts = self.counts.plus(more)

    def take_from_budget(self) -> bool:
        """Whether one more call may be made."""
        if self._budget is None:
            return True
        with self._lock:
            self._budget -= 1
            return self._budget >= 0

    def add_done(self, rows: int, tried: int) -> None:
        """A batch of `rows` is done, of which `tried` had reached the function."""
        with self._lock:
            self.counts = self.counts.plus(Counts(done=rows))
            self._tried_and_done += tried

    def progress(self) -> Counts:
        """The counts, in which the rows of an unfinished batch are done as soon as they are tried."""
        with self._lock:
            under_way = max(self.counts.tried - self._tried_and_done, 0)
            return self.counts.plus(Counts(done=under_way))


@dataclass(frozen=True, kw_only=True)
class Policy:
    on_error: str = "fail"
    concurrency: int = 1
    rate_limit: float | None = None
    retries: int = 0
    max_failures: float | None = None
    max_calls: int | None = None

    def __post_init__(self) -> None:
        if self.on_error not in ("fail", "null", "keep"):
            raise InvalidInput(f"`on_error` is {self.on_error!r}, but it must be 'keep', 'fail' or 'null'.")
        check_count("concurrency", 0 if self.concurrency is None else self.concurrency)
        check_count("retries", self.retries, 0)
        check_count("max_calls", self.max_calls, 0)
        if self.rate_limit is not None and not (is_number(self.rate_limit) and self.rate_limit > 0):
            raise InvalidInput(
                f"`rate_limit` is {self.rate_limit!r}, but it must be calls a second, above 0."
            )
        if self.max_failures is not None:
            self._check_max_failures(self.max_failures)

    def _check_max_failures(self, most: float) -> None:
        if not is_number(most) or most < 0 or (most >= 1 and not isinstance(most, Integral)):
            raise InvalidInput(
                f"`max_failures` is {most!r}, but it must be a whole number of rows, or a share below 1."
            )
        if self.on_error == "fail":
            raise InvalidInput(
                'With on_error="fail" the first failure stops the job. `max_failures` needs "keep" or "null".'
            )

    @property
    def calls_a_service(self) -> bool:
        has_bounds = self.max_failures is not None or self.max_calls is not None
        return bool(self.concurrency > 1 or self.rate_limit or self.retries or has_bounds)

    def after(self, calls: int) -> Policy:
        """With what is left of the budget."""
        return self if self.max_calls is None else replace(self, max_calls=max(self.max_calls - calls, 0))

    def is_exceeded(self, failed: int, tried: int, *, is_final: bool = False) -> bool:
        if self.max_failures is None:
            return False
        if self.max_failures >= 1:
            return failed > self.max_failures
        return failed > self.max_failures * (tried if is_final else max(tried, _LEAST_SAMPLE))

    def too_many(
        self, failed: int, tried: int, last: str, refusals: Sequence[Failure] = ()
    ) -> TooManyFailures:
        error = TooManyFailures(
            f"The function failed on {failed} of {tried} rows, more than max_failures={self.max_failures!r} "
            f"allows, so the job stopped and did not commit them. The last failure was {last}"
        )
        error.refusals = refusals
        return error
