"""What the vector and full-text libraries have in common."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from spark_de.errors import Unsupported
from spark_de.search import cache
from spark_de.storage import Store
from spark_de.storage.damage import reading


class Hits(NamedTuple):
    """A higher score is a better match."""

    row_ids: np.ndarray
    scores: np.ndarray


def best(parts: Sequence[Hits], k: int) -> Hits:
    """Best first, and equal scores in row-id order."""
    row_ids = np.concatenate([np.empty(0, np.int64), *(part.row_ids for part in parts)])
    scores = np.concatenate([np.empty(0), *(part.scores for part in parts)])
    order = np.lexsort((row_ids, -scores))[:k]
    return Hits(row_ids[order], scores[order])


def library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise Unsupported(
            f"A {extra} index needs the package {module.replace('_', '-')}: pip install 'spark-de[{extra}]'."
        ) from error


class _Input:
    """An index file, whose parts are kept for later searches. The libraries hide why a read failed."""

    def __init__(self, store: Store, path: str) -> None:
        self._store = store
        self._path = path
        self.used: set[Hashable] = set()
        self.error: Exception | None = None

    def pread_many(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        keys = {span: (self._store.root, self._path, span) for span in spans}
        self.used.update(keys.values())
        parts = {span: cache.find(key) for span, key in keys.items()}
        missing = [span for span, part in parts.items() if part is None]
        for span, part in zip(missing, self._read(missing), strict=True):
            parts[span] = bytes(part)
            cache.keep(keys[span], parts[span], len(part))
        return [parts[span] for span in spans]

    def pread(self, offset: int, length: int) -> bytes:
        return self.pread_many([(offset, length)])[0]

    def _read(self, spans: Sequence[tuple[int, int]]) -> Sequence[bytes | memoryview]:
        try:
            return self._store.read_ranges(self._path, spans)
        except Exception as error:
            self.error = error
            raise


@contextmanager
def opened(reader: Any, store: Store, path: str) -> Iterator[Any]:
    source = _Input(store, path)
    with reading(store, path):
        try:
            with reader(source) as index:
                yield index
        except Exception as error:
            cache.forget(source.used)  # a good copy may be put back
            if source.error and isinstance(error, RuntimeError):
                raise source.error from None
            raise
