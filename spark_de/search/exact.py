"""Nearest neighbours among decoded vectors, with NumPy."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.format.types import Field
from spark_de.layout.splits import Piece
from spark_de.read.prefetch import read_ahead
from spark_de.read.scan.rows import Scan
from spark_de.search import cache
from spark_de.search.libraries import Hits, best
from spark_de.search.vector import as_matrix, as_scores

_PRODUCTS_AT_ONCE = 2**22
#: Between these lengths, a product of two vectors neither overflows nor underflows in 32 bits.
_SHORTEST = 1e-15
_LONGEST = 1e15


class Block(NamedTuple):
    """Live rows that have a vector, those vectors, and their lengths."""

    row_ids: np.ndarray
    matrix: np.ndarray
    norms: np.ndarray


def fit_in_memory(column: Field, rows: int, size: int) -> bool:
    """A pass over more than can be kept would only push out what the next pass needs first."""
    element_bytes = 8 if column.type.item.kind == "DOUBLE" else 4
    return rows * (size * element_bytes + 16) <= cache.KEPT_BYTES * 0.9


def blocks(scan: Scan, pieces: Sequence[Piece], size: int) -> Iterator[Block]:
    """`scan` reads the row ids, then vectors of `size` elements."""
    return (_block(batch, size) for batch in scan.batches(pieces))


def kept_blocks(scan: Scan, pieces: Sequence[Piece], size: int) -> Iterator[Block]:
    """Like `blocks`, where no filter narrows the rows. What an earlier search decoded is not read again."""
    missing = {}
    for piece in pieces:
        key = _key(scan, piece, size)
        if (found := cache.find(key)) is None:
            missing[key] = piece
        else:
            yield from found
    streams = read_ahead(scan.store, missing.values(), lambda piece: scan.batches([piece]))
    for key, batches in zip(missing, streams, strict=True):
        parts = [_block(batch, size) for batch in batches]
        joined = [Block(*map(np.concatenate, zip(*parts, strict=True)))] if parts else []
        cache.keep(key, joined, sum(array.nbytes for block in joined for array in block))
        yield from joined


def _key(scan: Scan, piece: Piece, size: int) -> Hashable:
    """All that decides which rows the piece has, and what their vectors are."""
    sources = tuple(
        (rows, held.file.name, held.file.external_path, held.rows, held.contents.fields[field.id])
        for field in scan.fields
        for rows, held in piece.group.segments(field.id)
        if held
    )
    return scan.store.root, scan.fields, size, piece.rows, sources, piece.group.deletion


def _block(batch: pa.RecordBatch, size: int) -> Block:
    row_ids, matrix = as_matrix(batch.column(0).to_numpy(), batch.column(1), size, batch.schema.names[1])
    return Block(row_ids, matrix, norms_of(matrix))


def norms_of(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64)))


def nearest(among: Iterable[Block], queries: np.ndarray, metric: str, k: int) -> list[Hits]:
    """For each row of `queries`."""
    found = [best([], k)] * len(queries)
    for block in among:
        for number, products in enumerate(_products(queries, block.matrix)):
            query = queries[number]
            rows = _shortlist(products, block.norms, query, metric, k)
            scores = as_scores(distances(block.matrix[rows], query, metric), metric)
            found[number] = best([found[number], Hits(block.row_ids[rows], scores)], k)
    return found


def nearest_in_small(
    among: Sequence[Block], query: np.ndarray, metric: str, k: int, is_allowed: np.ndarray | None
) -> Hits:
    """For many small blocks, which share one shortlist. `is_allowed` is indexed by row id."""
    row_ids = np.concatenate([block.row_ids for block in among])
    norms = np.concatenate([block.norms for block in among])
    products = _row_products([block.matrix for block in among], query)
    rows = np.arange(len(row_ids)) if is_allowed is None else np.flatnonzero(is_allowed[row_ids])
    rows = rows[_shortlist(products[rows], norms[rows], query, metric, k)]
    starts = np.cumsum([0, *(len(block.row_ids) for block in among)])
    owners = starts.searchsorted(rows, "right") - 1
    places = zip(owners.tolist(), (rows - starts[owners]).tolist(), strict=True)
    matrix = np.array([among[owner].matrix[row] for owner, row in places]).reshape(len(rows), len(query))
    return best([Hits(row_ids[rows], as_scores(distances(matrix, query, metric), metric))], k)


def distances(matrix: np.ndarray, query: np.ndarray, metric: str) -> np.ndarray:
    if metric == "l2":
        offsets = matrix - query
        return np.asarray(np.einsum("ij,ij->i", offsets, offsets))
    products = np.einsum("ij,j->i", matrix, query)
    if metric == "cosine":
        norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) * np.linalg.norm(query)
        products = np.divide(products, norms, out=np.zeros_like(products), where=norms > 0) - 1
    return np.asarray(-products)


def _shortlist(products: np.ndarray, norms: np.ndarray, query: np.ndarray, metric: str, k: int) -> np.ndarray:
    """Rows among which are the best `k`, from their vectors' lengths and products with the query.

    Products are far quicker than `distances`, but how they round depends on how many are made at once. So they only
    shortlist, with room for that, and a row's score is the same whichever rows and queries come with it.
    """
    (size,) = norms_of(query[None])
    if len(norms) <= k or not _are_ordinary(np.append(norms, size)):
        return np.arange(len(norms))
    rounding = 4 * (len(query) + 2) * float(np.finfo(np.float32).eps)
    scale = norms * size
    if metric == "l2":
        estimates = norms**2 - 2 * products
        slack = rounding * ((norms + size) ** 2 + 1e-6)
    elif metric == "cosine":
        estimates = -products / np.maximum(scale, _SHORTEST**2)
        slack = rounding
    else:
        estimates = -products
        slack = rounding * scale
    return np.flatnonzero(estimates - slack <= np.partition(estimates + slack, k - 1)[k - 1])


def _products(queries: np.ndarray, matrix: np.ndarray) -> Iterator[np.ndarray]:
    """The products of each query in turn with the rows of `matrix`."""
    step = max(_PRODUCTS_AT_ONCE // max(len(matrix), 1), 1)
    for start in range(0, len(queries), step):
        with np.errstate(all="ignore"):  # `_shortlist` does not use products that overflow
            products = queries[start : start + step] @ matrix.T
        yield from products


def _row_products(matrices: Sequence[np.ndarray], query: np.ndarray) -> np.ndarray:
    """One dot product for each row, which for small matrices wakes no thread of BLAS."""
    with np.errstate(all="ignore"):
        return np.concatenate([matrix[:, None] @ query for matrix in matrices]).ravel()


def _are_ordinary(norms: np.ndarray) -> bool:
    return bool(norms.max() < _LONGEST and norms[norms > 0].min(initial=1) > _SHORTEST)
