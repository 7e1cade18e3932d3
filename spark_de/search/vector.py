"""Vectors and their metrics, and the index files of paimon-vindex."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format import options
from spark_de.format.index.btree import encode_bitmap
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import split_list
from spark_de.format.paths import index_path
from spark_de.search.libraries import Hits, best, library, opened
from spark_de.search.vector_settings import SAMPLE_RATIO
from spark_de.storage import Store

#: Our names, and Paimon's.
METRICS = {"l2": "l2", "cosine": "cosine", "dot": "inner_product", "inner_product": "inner_product"}
DEFAULT_METRIC = "l2"

_PROBED_SHARE = 0.35
_LEAST_PROBES = 32


def vindex() -> Any:
    return library("paimon_vindex", "vector")


def metric_named(name: str) -> str:
    if not isinstance(name, str) or name.lower() not in METRICS:
        raise InvalidInput(f"`metric` is {name!r}, but it must be 'l2', 'cosine' or 'dot'.")
    return METRICS[name.lower()]


def as_query(query: Any) -> np.ndarray:
    with suppress(TypeError, ValueError), np.errstate(over="ignore"):
        values = np.asarray(query.as_py() if isinstance(query, pa.Scalar) else query, np.float32)
        values = values[0] if values.ndim == 2 and len(values) == 1 else values
        if values.ndim == 1 and len(values) and np.isfinite(values).all():
            return values
    raise InvalidInput(
        "The query of a vector column is one vector, a flat list or array of finite numbers, or several of one length."
    )


def as_matrix(
    row_ids: np.ndarray, vectors: pa.Array, size: int | None, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a vector of finite numbers, and those vectors. `size` defaults to the first's."""
    lengths, items = split_list(vectors)
    present = vectors.is_valid().to_numpy(zero_copy_only=False)
    row_ids = row_ids[present]
    lengths = lengths[present]
    size = size or max(int(lengths[0]) if len(lengths) else 0, 1)
    if len(wrong := np.flatnonzero(lengths != size)):
        raise InvalidInput(
            f"`{name}` has {lengths[wrong[0]]} elements in the row with `_ROW_ID` {row_ids[wrong[0]]}, where "
            f"{size} are expected. The query and all vectors must have one length."
        )
    matrix = items.to_numpy(zero_copy_only=False).reshape(len(row_ids), size)
    if np.isfinite(matrix).all():
        return row_ids, matrix
    finite = np.isfinite(matrix).all(axis=1)
    return row_ids[finite], matrix[finite]


def as_scores(distances: np.ndarray, metric: str) -> np.ndarray:
    """As Paimon gives them. The L2 distance is squared."""
    distances = distances.astype(np.float64)
    return 1 / (1 + distances) if metric == "l2" else 1 - distances if metric == "cosine" else -distances


def build(
    index_type: str, settings: Mapping[str, str], positions: np.ndarray, matrix: np.ndarray
) -> tuple[bytes, bytes]:
    """The file, and its entry in the index manifest."""
    native = vindex()
    out = io.BytesIO()
    chosen = {**settings, "index.type": index_type.replace("-", "_")}
    sample = _sample(matrix, chosen.pop(SAMPLE_RATIO, "1"))
    try:
        with (
            native.VectorIndexTrainer.train(chosen, sample) as training,
            native.VectorIndexWriter(training) as writer,
        ):
            writer.add_vectors(positions, matrix)
            writer.write(out)
    except RuntimeError as error:
        raise InvalidInput(f"Cannot build the {index_type} index: {error}. Check its options.") from error
    return out.getvalue(), json.dumps({"metric": settings["metric"]}).encode()


def _sample(matrix: np.ndarray, share: str) -> np.ndarray:
    with suppress(ValueError):
        if options.ratio(share) == 1:
            return matrix
        if 0 < options.ratio(share) < 1:
            count = math.ceil(len(matrix) * options.ratio(share))
            return np.asarray(matrix[np.linspace(0, len(matrix) - 1, count).astype(np.int64)])
    raise InvalidInput(f"`{SAMPLE_RATIO}` is {share!r}, but it must be above 0 and at most 1.")


def metric_of(store: Store, schema: Schema, file: IndexFile) -> str:
    """Paimon records it only inside the file."""
    with suppress(ValueError, KeyError, TypeError):
        return METRICS[json.loads((file.covers and file.covers.index_meta) or b"")["metric"]]
    with opened(vindex().VectorIndexReader, store, index_path(schema, file)) as index:
        return str(index.metadata().metric)


def check_dimension(queries: np.ndarray, dimension: int) -> None:
    if queries.shape[1] != dimension:
        raise InvalidInput(f"The query has {queries.shape[1]} elements, but the vectors have {dimension}.")


def widths_to_try(lists: int, allowed_share: float, probes: int | None) -> list[int]:
    """How many lists to probe. A filter thins every list, so more of them are needed to see as many rows."""
    usual = max(_LEAST_PROBES, lists * _PROBED_SHARE) / allowed_share
    return sorted({min(probes or math.ceil(usual), lists), lists})


def probe(
    store: Store, path: str, queries: np.ndarray, k: int, allowed: np.ndarray | None, probes: int | None
) -> list[Hits | None]:
    """For each query, one file's best rows by its estimates, counted from its start. None if it found too few."""
    native = vindex()
    with opened(native.VectorIndexReader, store, path) as index:
        about = index.metadata()
        check_dimension(queries, about.dimension)
        count = about.total_vectors if allowed is None else min(len(allowed), about.total_vectors)
        k = min(k, count)
        bitmap = None if allowed is None else encode_bitmap(allowed)
        if not k:
            return [best([], 0) for _ in queries]
        if about.index_type == "diskann":
            tries = [native.SearchParams.diskann(k, max(probes or 200, k))]
        else:
            widths = widths_to_try(about.nlist, count / about.total_vectors, probes)
            tries = [native.SearchParams.ivf(k, width) for width in widths]
        return [_first_full_answer(index, about, query, tries, bitmap) for query in queries]


def _first_full_answer(
    index: Any, about: Any, query: np.ndarray, tries: list[Any], bitmap: bytes | None
) -> Hits | None:
    for each in tries:
        try:
            positions, distances = index.search(query, each, bitmap)
        except RuntimeError as error:
            # This is how some index types say that they found fewer than k.
            if "result length mismatch" not in str(error):
                raise
            continue
        found = positions >= 0
        if found.all() or (each is tries[-1] and about.index_type != "diskann"):
            return Hits(positions[found], as_scores(distances[found], about.metric))
    return None
