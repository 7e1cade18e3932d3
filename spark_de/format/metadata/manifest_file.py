"""The codec of manifests, which add and remove data files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from itertools import groupby, repeat
from typing import Any

import numpy as np

from spark_de.format.metadata import avro
from spark_de.format.metadata.adopted import DELETION_GUARD, is_adopted
from spark_de.format.metadata.avro import array, maybe, record
from spark_de.format.metadata.avro_columns import Columns, other_column, read_columns
from spark_de.format.metadata.avro_encode import write_columns
from spark_de.format.metadata.binary_row import EMPTY_ROW
from spark_de.format.metadata.manifest import (
    MAX_FILE_ROWS,
    NO_STATS,
    DataFile,
    Entries,
    Entry,
    Partition,
    Stats,
    Traits,
)
from spark_de.format.metadata.manifest_fields import (
    check_fields,
    read_stats_column,
    stats_columns,
    stats_record,
)
from spark_de.format.types import DataType

_FILE = record(
    "DataFile",
    _FILE_NAME="string",
    _FILE_SIZE="long",
    _ROW_COUNT="long",
    _MIN_KEY="bytes",
    _MAX_KEY="bytes",
    _KEY_STATS=stats_record("KeyStats"),
    _VALUE_STATS=stats_record("ValueStats"),
    _MIN_SEQUENCE_NUMBER="long",
    _MAX_SEQUENCE_NUMBER="long",
    _SCHEMA_ID="long",
    _LEVEL="int",
    _EXTRA_FILES=array("string"),
    _CREATION_TIME=maybe(avro.TIMESTAMP),
    _DELETE_ROW_COUNT=maybe("long"),
    _EMBEDDED_FILE_INDEX=maybe("bytes"),
    _FILE_SOURCE=maybe("int"),
    _VALUE_STATS_COLS=maybe(array("string")),
    _EXTERNAL_PATH=maybe("string"),
    _FIRST_ROW_ID=maybe("long"),
    _WRITE_COLS=maybe(array("string")),
    _WRITE_COLS_SEQUENCES=maybe(array("long")),
)


#: The field of a file's record that holds each of these traits.
_TRAIT_FIELDS = {
    "schema_id": "_SCHEMA_ID",
    "write_cols": "_WRITE_COLS",
    "min_sequence": "_MIN_SEQUENCE_NUMBER",
    "max_sequence": "_MAX_SEQUENCE_NUMBER",
    "source": "_FILE_SOURCE",
    "stats_cols": "_VALUE_STATS_COLS",
    "column_sequences": "_WRITE_COLS_SEQUENCES",
    "level": "_LEVEL",
    "delete_row_count": "_DELETE_ROW_COUNT",
    "embedded_index": "_EMBEDDED_FILE_INDEX",
}


class _StatsByName:
    """The statistics of one manifest's files. They take more room than all else, so they wait in its packed bytes."""

    def __init__(self, read: Callable[[], Columns]) -> None:
        self._read = read

    def __call__(self, name: str) -> Stats:
        return self._values[name]

    @cached_property
    def _values(self) -> dict[str, Stats]:
        columns = self._read()
        return dict(zip(columns.values("_FILE", "_FILE_NAME"), _read_stats(columns), strict=True))


def decode_manifest(data: bytes, partition_types: Sequence[DataType]) -> Entries:
    read = partial(read_columns, data, partial(_likely_entries, len(partition_types)))
    columns = read()
    check_fields(columns, _entry_record(_FILE), 2, "manifests")
    of_file = partial(columns.values, "_FILE")
    names = of_file("_FILE_NAME")
    row_counts = of_file("_ROW_COUNT")
    kinds = columns.values("_KIND")
    _check_entries(names, row_counts, kinds)
    can_wait = columns.is_lazy and len(set(names)) == len(names)
    files = map(
        DataFile,
        _read_traits(columns, partition_types),
        names,
        of_file("_FILE_SIZE"),
        row_counts,
        of_file("_FIRST_ROW_ID"),
        repeat(_StatsByName(read)) if can_wait else _read_stats(columns),
        _without_guard(of_file("_EXTRA_FILES")),
        of_file("_CREATION_TIME"),
        of_file("_EXTERNAL_PATH"),
    )
    return Entries([kind == 0 for kind in kinds], list(files))


def _with_guard(file: DataFile) -> tuple[str, ...]:
    return (DELETION_GUARD, *file.extra_files) if is_adopted(file) else file.extra_files


def _without_guard(extra_files: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    if not any(extra_files):
        return extra_files
    return [tuple(name for name in names if name != DELETION_GUARD) for names in extra_files]


def _read_stats(columns: Columns) -> list[Stats]:
    return read_stats_column(columns, "_FILE", "_VALUE_STATS")


def _read_traits(columns: Columns, partition_types: Sequence[DataType]) -> list[Traits]:
    values = {name: columns.values("_FILE", field) for name, field in _TRAIT_FIELDS.items()}
    values["partition"] = columns.values("_PARTITION")
    values["bucket"] = columns.values("_BUCKET")
    values["total_buckets"] = columns.values("_TOTAL_BUCKETS")
    values["other"] = other_column(columns, _FILE, "_FILE")
    partition_of = cache(partial(Partition.decode, types=partition_types))
    known: dict[tuple[Any, ...], Traits] = {}
    traits: list[Traits] = []
    for row, run in groupby(zip(*(values[name] for name in Traits._fields), strict=True)):
        stored, *rest, other = row
        key = (stored, *rest, repr(other))  # a field that we do not know may hold a map
        if key not in known:
            known[key] = Traits._make((partition_of(stored), *rest, other))
        traits += [known[key]] * len(list(run))
    return traits


def _likely_entries(partition_keys: int, data: np.ndarray) -> np.ndarray:
    """An entry starts with version 2, a kind of 0 or 1, the length of its partition, and that row's arity."""
    starts = np.flatnonzero(data[:-16] == 4)
    starts = starts[(data[starts + 1] | 2 == 2) & (data[starts + 2] >= 2 * len(EMPTY_ROW))]
    rows = starts + 3 + (data[starts + 2] > 0x7F)
    expected = partition_keys.to_bytes(4, "big") + b"\0"
    if not partition_keys:  # so many zeros also follow small numbers in statistics
        rows = starts + 2
        expected = bytes([2 * len(EMPTY_ROW)]) + EMPTY_ROW
    return np.asarray(starts[(data[rows[:, None] + np.arange(len(expected))] == list(expected)).all(axis=1)])


def _check_entries(names: list[str], row_counts: list[int], kinds: list[int]) -> None:
    def are_valid(names: list[str], row_counts: list[int], kinds: list[int]) -> bool:
        has_counts = all(0 <= count <= MAX_FILE_ROWS for count in set(row_counts))
        return has_counts and "/" not in "".join(names) and set(kinds) <= {0, 1}

    if not are_valid(names, row_counts, kinds):
        for name, count, kind in zip(names, row_counts, kinds, strict=True):
            if not are_valid([name], [count], [kind]):
                raise ValueError(f"its entry for {name} is not valid")


def _entry_record(file: avro.Definition) -> avro.Definition:
    """Java requires exactly these six fields, in this order."""
    return record(
        "ManifestEntry",
        _VERSION="int",
        _KIND="int",
        _PARTITION="bytes",
        _BUCKET="int",
        _TOTAL_BUCKETS="int",
        _FILE=file,
    )


def encode_manifest(entries: Sequence[Entry]) -> bytes:
    files = [entry.file for entry in entries]
    traits = dict(zip(Traits._fields, zip(*(file.traits for file in files), strict=True), strict=True))
    of_files = {
        "_FILE_NAME": [file.name for file in files],
        "_FILE_SIZE": [file.size for file in files],
        "_ROW_COUNT": [file.row_count for file in files],
        "_MIN_KEY": [EMPTY_ROW] * len(files),
        "_MAX_KEY": [EMPTY_ROW] * len(files),
        "_KEY_STATS": stats_columns([NO_STATS] * len(files)),
        "_VALUE_STATS": stats_columns([file.stats for file in files]),
        "_EXTRA_FILES": [_with_guard(file) for file in files],
        "_CREATION_TIME": [file.created for file in files],
        "_EXTERNAL_PATH": [file.external_path for file in files],
        "_FIRST_ROW_ID": [file.first_row_id for file in files],
        **{field: traits[name] for name, field in _TRAIT_FIELDS.items()},
        **avro.other_columns(traits["other"]),
    }
    columns = {
        "_VERSION": [2] * len(files),
        "_KIND": [0 if entry.added else 1 for entry in entries],
        "_PARTITION": [partition.stored for partition in traits["partition"]],
        "_BUCKET": traits["bucket"],
        "_TOTAL_BUCKETS": traits["total_buckets"],
        "_FILE": of_files,
    }
    return write_columns(_entry_record(avro.extended(_FILE, traits["other"])), columns)
