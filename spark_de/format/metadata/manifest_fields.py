"""What the codecs of manifests, manifest lists and index manifests share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spark_de.errors import Unsupported
from spark_de.format.metadata import avro
from spark_de.format.metadata.avro import array, maybe, record
from spark_de.format.metadata.avro_columns import Columns
from spark_de.format.metadata.manifest import Stats
from spark_de.format.metadata.tuples import make_all

_STATS_FIELDS = ("_MIN_VALUES", "_MAX_VALUES", "_NULL_COUNTS")


def check_version(version: int, expected: int, what: str) -> None:
    if version != expected:
        raise Unsupported(f"Version {version} of Paimon's {what} is not supported, only {expected}.")


def check_fields(columns: Columns, ours: avro.Definition, version: int, what: str) -> None:
    for found in set(columns.values("_VERSION")) - {None}:
        check_version(found, version, what)
    if missing := avro.missing_fields(columns.definition, ours):
        raise ValueError(f"its rows have no {missing[0]}")


def stats_record(name: str) -> avro.Definition:
    return record(name, _MIN_VALUES="bytes", _MAX_VALUES="bytes", _NULL_COUNTS=maybe(array(maybe("long"))))


def read_stats_column(columns: Columns, *path: str) -> list[Stats]:
    return list(make_all(Stats, *(columns.values(*path, name) for name in _STATS_FIELDS)))


def stats_columns(stats: Sequence[Stats]) -> dict[str, Any]:
    return {name: [each[index] for each in stats] for index, name in enumerate(_STATS_FIELDS)}
