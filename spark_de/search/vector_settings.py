"""Paimon's names for the settings of a vector index, as those of the library that builds it."""

from __future__ import annotations

from collections.abc import Mapping

#: Not the library's: the share of a file's vectors that its lists are trained on.
SAMPLE_RATIO = "train.sample-ratio"

_DISKANN = (
    *("build-preset", "max-degree", "build-search-list-size", "alpha", "seed"),
    *("memory-budget-bytes", "storage-layout", "raw-vector-encoding", "build-distance"),
)
_RENAMED = {
    "distance.metric": "metric",
    "index.dimension": "dimension",
    "pq.use-opq": "use-opq",
    **{name: f"diskann.{name}" for name in _DISKANN},
}
_ALIKE = (
    *("nlist", "expected-vector-count", "pq.m", "pq.code-ratio", "pq.bits", "rq.bits", "target-recall"),
    *("max-bytes-per-vector", "deployment-profile", SAMPLE_RATIO, *_RENAMED.values()),
)


def given(settings: Mapping[str, str], index_type: str, column: str) -> dict[str, str]:
    """Those of a call. A key may also have no prefix, and the library judges it."""
    prefixes = (f"{index_type}.", f"fields.{column}.")
    bare = {_RENAMED.get(key, key): value for key, value in settings.items() if not key.startswith(prefixes)}
    return _prefixed(settings, index_type, column) | bare


def stored(table_options: Mapping[str, str], index_type: str, column: str) -> dict[str, str]:
    """Those among a table's options."""
    return {
        key: value for key, value in _prefixed(table_options, index_type, column).items() if key in _ALIKE
    }


def _prefixed(settings: Mapping[str, str], index_type: str, column: str) -> dict[str, str]:
    """A column's setting wins over that of the index type."""
    found: dict[str, str] = {}
    for prefix in (f"{index_type}.", f"fields.{column}."):
        names = {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
        found |= {_RENAMED.get(name, name): value for name, value in names.items()}
    return found
