"""Start the next reads while the current one is in use, to hide a remote store's latency."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from spark_de.storage import Store
from spark_de.threads import prefetched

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
    fetches = ((partial(_started, read(part)), _MOST_AHEAD if is_small(part) else 1) for part in parts)
    yield from map(_awaited, prefetched(fetches, threads=_MOST_AHEAD + 1))


def _started(stream: Iterator[T]) -> Iterator[T]:
    """The same stream, with its first item fetched."""
    return chain(_drained(list(islice(stream, 1))), stream)


def _awaited(stream: Future[Iterator[T]]) -> Iterator[T]:
    yield from stream.result()


def _drained(items: list[T]) -> Iterator[T]:
    """Keeps no hold on what it has given out."""
    while items:
        yield items.pop()
