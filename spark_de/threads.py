"""Requests that wait side by side, and reads that start before they are needed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """The results in the order of the items. After an error, no further call starts."""
    if len(items) < 2:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads, "spark-de-request")
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def prefetched(
    fetches: Iterable[tuple[Callable[[], T], int]], threads: int, *, waits: bool = False
) -> Generator[Future[T], None, None]:
    """Start the fetches in order. Each comes with the number that may be under way ahead of the caller.

    With `waits`, closing it waits for the fetches that have started, and the caller must close it. The garbage
    collector may close an abandoned one inside a thread that is starting, where a wait would hang the process.
    """
    started: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(threads, "spark-de-prefetch")
    try:
        for fetch, depth in fetches:
            started.append(pool.submit(fetch))
            while len(started) > depth:
                yield started.popleft()
        while started:
            yield started.popleft()
    finally:
        pool.shutdown(wait=waits, cancel_futures=True)
