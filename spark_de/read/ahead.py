"""Start the next read while the current one is in use, to hide a remote store's latency."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")


def read_ahead(streams: Iterable[Iterator[T]]) -> Iterator[Iterator[T]]:
    """The streams in turn, each handed over while a thread fetches the first item of the next.

    An error of that fetch is raised only when its own stream is read.
    """

    def resumed(first: Future[list[T]], rest: Iterator[T]) -> Iterator[T]:
        yield from chain(_drained(first.result()), rest)

    current: Iterator[T] | None = None
    with ThreadPoolExecutor(1, "spark-de-ahead") as pool:
        for stream in streams:
            if current is None:
                current = stream
                continue
            following = resumed(pool.submit(list, islice(stream, 1)), stream)
            yield current
            current = following
        if current is not None:
            yield current


def _drained(items: list[T]) -> Iterator[T]:
    """Keeps no hold on what it has given out."""
    while items:
        yield items.pop()
