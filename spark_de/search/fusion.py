"""Rank the hits of several searches as one, with Paimon's three rankers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from spark_de.errors import unknown_name
from spark_de.search.libraries import Hits, best

_RRF_OFFSET = 60


def _ranks(scores: np.ndarray) -> np.ndarray:
    return np.arange(1.0, len(scores) + 1)


def _normalised(scores: np.ndarray) -> np.ndarray:
    spread = np.ptp(scores) if len(scores) else 0
    return (scores - scores.min()) / spread if spread else np.ones(len(scores))


#: From a search's scores, best first, to what each of its hits earns.
_RANKERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rrf": lambda scores: 1 / (_RRF_OFFSET + _ranks(scores)),
    "mrr": lambda scores: 1 / _ranks(scores),
    "weighted_score": _normalised,
}


def fuse(searches: Sequence[tuple[Hits, float]], ranker: str, k: int) -> Hits:
    """Each search comes with its weight."""
    if ranker not in _RANKERS:
        raise unknown_name("ranker", ranker, _RANKERS)
    row_ids, places = np.unique(np.concatenate([hits.row_ids for hits, _ in searches]), return_inverse=True)
    earned = np.concatenate([weight * _RANKERS[ranker](hits.scores) for hits, weight in searches])
    return best([Hits(row_ids, np.bincount(places, earned, len(row_ids)))], k)
