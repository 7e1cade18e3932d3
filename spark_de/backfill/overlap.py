"""Read and write on other threads, so that a task's own thread is left to the function.

A backfill of embeddings by a model that leaves the CPU free, as on a GPU, takes a third longer without this.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import repeat
from queue import SimpleQueue
from typing import Any, TypeVar

from spark_de.tasks import Cancelled
from spark_de.threads import prefetched

T = TypeVar("T")
R = TypeVar("R")

_END: Any = object()
_BROKEN: Any = object()


def ahead(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """The same items, of which up to `depth` are fetched before they are asked for."""
    with closing(prefetched(repeat((partial(next, items, _END), depth)), threads=1, waits=True)) as coming:
        while (item := next(coming).result()) is not _END:
            yield item


def behind(consume: Callable[[Iterator[T]], R], items: Iterable[T], depth: int) -> R:
    """`consume(items)`, up to `depth` items behind. If they break off, it gets those so far, then an error."""
    queue: SimpleQueue[T] = SimpleQueue()
    room = threading.Semaphore(depth)

    def received() -> Iterator[T]:
        while (item := queue.get()) is not _END:
            if item is _BROKEN:
                raise Cancelled
            room.release()
            yield item

    with ThreadPoolExecutor(1, "spark-de-write") as pool:
        try:
            result = pool.submit(consume, received())
            result.add_done_callback(lambda _: room.release())
            for item in items:
                room.acquire()
                if result.done():
                    break
                queue.put(item)
            queue.put(_END)
        except BaseException:
            queue.put(_BROKEN)
            raise
    return result.result()
