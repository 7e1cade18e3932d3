"""Search an `ivf-flat` file.

paimon-vindex would copy each probed list for each query, which costs more than scoring it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from spark_de.format.index import ivf_flat
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.read.scan.coverage import rows_of
from spark_de.search import cache, exact, vector
from spark_de.search.exact import Block
from spark_de.search.libraries import Hits, best
from spark_de.storage import Store
from spark_de.storage.damage import reading

_ROW_BYTES = 16  # its position and its vector's length
_LIST_BYTES = 1024


class _Lists:
    """Each is read and decoded when it is first probed."""

    def __init__(self, store: Store, path: str, file: IndexFile) -> None:
        self.header = ivf_flat.decode_header(store.read_range(path, 0, ivf_flat.HEADER_BYTES))
        directory = store.read_range(path, ivf_flat.HEADER_BYTES, min(self.header.directory_bytes, file.size))
        centroids, self._places = ivf_flat.decode_directory(directory, self.header)
        if any(place.offset + place.length > file.size for place in self._places):
            raise ValueError("a list is said to lie outside it")
        self.full_bytes = file.size + _ROW_BYTES * self.header.vectors + _LIST_BYTES * self.header.lists
        self._centroids = centroids
        self._rows = len(rows_of(file))
        self._decoded: dict[int, Block] = {}

    def ranked(self, query: np.ndarray) -> list[int]:
        """Their numbers, nearest first. Whatever the metric, a vector is in the list that is nearest by L2."""
        if self.header.metric == "cosine":
            query = query / (np.linalg.norm(query) or 1)
        return list(np.argsort(exact.distances(self._centroids, query, "l2"), kind="stable").tolist())

    def read(self, store: Store, path: str, numbers: Sequence[int]) -> list[Block]:
        missing = {number: self._places[number] for number in numbers if number not in self._decoded}
        parts = store.read_ranges(path, [(place.offset, place.length) for place in missing.values()])
        for (number, place), data in zip(missing.items(), parts, strict=True):
            positions, matrix = ivf_flat.decode_list(data, place, self.header.dimension)
            if positions.min(initial=0) < 0 or positions.max(initial=0) >= self._rows:
                raise ValueError("a list has a row that the file does not cover")
            self._decoded[number] = Block(positions, matrix, exact.norms_of(matrix))
        return [self._decoded[number] for number in numbers]


def probe(
    store: Store,
    path: str,
    file: IndexFile,
    queries: np.ndarray,
    k: int,
    allowed: np.ndarray | None,
    probes: int | None,
) -> list[Hits]:
    """For each query, the best of the file's rows, counted from its start."""
    key = (store.root, path, rows_of(file))
    is_allowed = None
    if allowed is not None:
        is_allowed = np.zeros(len(rows_of(file)), bool)
        is_allowed[allowed] = True
    with reading(store, path):
        lists: _Lists | None = cache.find(key)
        if lists is None:
            lists = _Lists(store, path, file)
            cache.keep(key, lists, lists.full_bytes)
        header = lists.header
        vector.check_dimension(queries, header.dimension)
        count = header.vectors if allowed is None else min(len(allowed), header.vectors)
        if not count:
            return [best([], 0) for _ in queries]
        widths = vector.widths_to_try(header.lists, count / header.vectors, probes)

        def answer(query: np.ndarray) -> Hits:
            ranked = lists.ranked(query)
            for width in widths:
                blocks = lists.read(store, path, ranked[:width])
                found = exact.nearest_in_small(blocks, query, header.metric, k, is_allowed)
                if len(found.row_ids) >= min(k, count):
                    break
            return found

        try:
            return [answer(query) for query in queries]
        except Exception:
            cache.forget([key])  # a good copy may be put back
            raise
