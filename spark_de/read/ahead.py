"""Start the next reads while the current one is in use, to hide a remote store's latency."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from spark_de.storage import Store

Part = TypeVar("Part")
T = TypeVar("T")

_MOST_AHEAD = 4


def read_ahead(
    store: Store,
    parts: Iterable[Part],
    read: Callable[[Part], Iterator[T]],
    is_small: Callable[[Part], bool] = lambda part: False,
) -> Iterator[Iterator[T]]:
    """Each part's stream in turn. On a remote store, a thread meanwhile fetches the first item of the next.

    A small part takes less time to use than to fetch, so several of those are fetched at once.
    An error of a fetch is raised only when its own stream is read.
    """
    if store.is_local:
        yield from map(read, parts)
        return
    waiting: deque[Iterator[T]] = deque()
    with ThreadPoolExecutor(_MOST_AHEAD, "spark-de-ahead") as pool:
        for part in parts:
            stream = read(part)
            if waiting:
                stream = _resumed(pool.submit(list, islice(stream, 1)), stream)
            waiting.append(stream)
            ahead = _MOST_AHEAD if is_small(part) else 1
            while len(waiting) > ahead:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()


def _resumed(first: Future[list[T]], rest: Iterator[T]) -> Iterator[T]:
    yield from chain(_drained(first.result()), rest)


def _drained(items: list[T]) -> Iterator[T]:
    """Keeps no hold on what it has given out."""
    while items:
        yield items.pop()
