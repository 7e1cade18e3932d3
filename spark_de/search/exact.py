"""Nearest neighbours among the table's own vectors, with NumPy."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.format.types import Field
from spark_de.layout.splits import Piece
from spark_de.read.ahead import read_ahead
from spark_de.read.scan import Scan
from spark_de.search import kept
from spark_de.search.native import Hits, best
from spark_de.search.vector import as_matrix, as_scores

_MANY_QUERIES = 3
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
    return rows * (size * element_bytes + 16) <= kept.KEPT_BYTES * 0.9


def blocks(scan: Scan, pieces: Sequence[Piece], size: int) -> Iterator[Block]:
    """`scan` reads the row ids, then vectors of `size` elements."""
    return (_block(batch, size) for batch in scan.batches(pieces))


def kept_blocks(scan: Scan, pieces: Sequence[Piece], size: int) -> Iterator[Block]:
    """Like `blocks`, where no filter narrows the rows. What an earlier search decoded is not read again."""
    missing = {}
    for piece in pieces:
        key = _key(scan, piece, size)
        if (found := kept.find(key)) is None:
            missing[key] = piece
        else:
            yield from found
    streams = (scan.batches([piece]) for piece in missing.values())
    for key, batches in zip(missing, streams if scan.store.is_local else read_ahead(streams), strict=True):
        parts = [_block(batch, size) for batch in batches]
        joined = [Block(*map(np.concatenate, zip(*parts, strict=True)))] if parts else []
        kept.keep(key, joined, sum(array.nbytes for block in joined for array in block))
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
    return Block(row_ids, matrix, _norms(matrix))


def _norms(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64)))


def nearest(among: Iterable[Block], queries: np.ndarray, metric: str, k: int) -> list[Hits]:
    """For each row of `queries`."""
    found = [best([], k)] * len(queries)
    for block in among:
        for number, rows in enumerate(_candidates(block, queries, metric, k)):
            scores = as_scores(_distances(block.matrix[rows], queries[number], metric), metric)
            found[number] = best([found[number], Hits(block.row_ids[rows], scores)], k)
    return found


def _distances(matrix: np.ndarray, query: np.ndarray, metric: str) -> np.ndarray:
    if metric == "l2":
        offsets = matrix - query
        return np.asarray(np.einsum("ij,ij->i", offsets, offsets))
    products = np.einsum("ij,j->i", matrix, query)
    if metric == "cosine":
        norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) * np.linalg.norm(query)
        products = np.divide(products, norms, out=np.zeros_like(products), where=norms > 0) - 1
    return np.asarray(-products)


def _candidates(block: Block, queries: np.ndarray, metric: str, k: int) -> Iterator[np.ndarray | slice]:
    """For each query, rows among which are its best `k`.

    A product of matrices is far quicker than `_distances`, but how it rounds depends on their shapes. So it only
    shortlists, with room for that, and a row's score is the same whichever rows and queries come with it.
    """
    norms = block.norms
    sizes = _norms(queries)
    if len(norms) <= k or not (_are_ordinary(norms) and _are_ordinary(sizes)):
        yield from [slice(None)] * len(queries)
        return
    rounding = 4 * (queries.shape[1] + 2) * float(np.finfo(np.float32).eps)
    step = max(_PRODUCTS_AT_ONCE // len(norms), 1)
    for start in range(0, len(queries), step):
        some = slice(start, start + step)
        for products, size in zip(_products(queries[some], block.matrix), sizes[some], strict=True):
            scale = norms * size
            if metric == "l2":
                distances = norms**2 - 2 * products
                slack = rounding * ((norms + size) ** 2 + 1e-6)
            elif metric == "cosine":
                distances = -np.divide(products, scale, out=np.zeros_like(norms), where=scale > 0)
                slack = rounding
            else:
                distances = -products
                slack = rounding * scale
            yield np.flatnonzero(distances - slack <= np.partition(distances + slack, k - 1)[k - 1])


def _products(queries: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """For few queries, waking the threads of BLAS costs more than they save."""
    if len(queries) < _MANY_QUERIES:
        return np.asarray(np.einsum("qj,ij->qi", queries, matrix))
    return np.asarray(queries @ matrix.T)


def _are_ordinary(norms: np.ndarray) -> bool:
    return bool(norms.max() < _LONGEST and norms.min(where=norms > 0, initial=1) > _SHORTEST)
