"""The one way to try again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator


def attempts(
    most: float = math.inf,
    *,
    timeout: float = math.inf,
    pause: float,
    longest_pause: float = math.inf,
    extra_pause: Callable[[], float] = lambda: 0,
) -> Iterator[int]:
    """Count from 1 and pause between the numbers, until `most` attempts or `timeout` seconds are used up.

    The caller leaves the loop once it has succeeded. The pause doubles each time, and chance adds up to as much
    again, so that rivals drift apart. `extra_pause` adds what a server or a user has asked for.
    """
    import tenacity  # most executors never need it

    back_off = tenacity.wait_exponential(pause, longest_pause)
    jitter = tenacity.wait_random_exponential(pause, longest_pause)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_always,
        stop=lambda state: state.attempt_number >= most or (state.seconds_since_start or 0) >= timeout,
        wait=lambda state: back_off(state) + jitter(state) + extra_pause(),
        retry_error_callback=lambda state: None,
    )
    for attempt in retrying:
        yield attempt.retry_state.attempt_number
        attempt.retry_state.set_result(None)
