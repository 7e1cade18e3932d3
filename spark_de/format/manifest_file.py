"""The codec of manifests, which add and remove data files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import repeat

import numpy as np

from spark_de.format import avro
from spark_de.format.avro import array, maybe, record
from spark_de.format.avro_columns import Columns, other_column, read_columns
from spark_de.format.avro_encode import write_columns
from spark_de.format.binary_row import EMPTY_ROW
from spark_de.format.manifest import MAX_FILE_ROWS, DataFile, Entries, Entry, Partition, Stats, StoredStats
from spark_de.format.manifest_fields import check_fields, read_stats_column, stats_columns, stats_record
from spark_de.format.tuples import make_all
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


class _StatsColumn:
    """The statistics of one manifest's files. They take more room than all else, so they wait in its packed bytes."""

    def __init__(self, read: Callable[[], Columns]) -> None:
        self._read = read

    def __call__(self, index: int) -> Stats:
        return self._values[index]

    @cached_property
    def _values(self) -> list[Stats]:
        return read_stats_column(self._read(), "_FILE", "_VALUE_STATS")


def decode_manifest(data: bytes, partition_types: Sequence[DataType]) -> Entries:
    read = partial(read_columns, data, partial(_likely_entries, len(partition_types)))
    columns = read()
    check_fields(columns, _entry_record(_FILE), 2, "manifests")
    stored = columns.values("_PARTITION")
    partitions = {each: Partition.decode(each, partition_types) for each in set(stored)}
    of_file = partial(columns.values, "_FILE")
    names = of_file("_FILE_NAME")
    row_counts = of_file("_ROW_COUNT")
    kinds = columns.values("_KIND")
    _check_entries(names, row_counts, kinds)
    stats: Iterable[Stats | StoredStats]
    if columns.is_lazy:
        stats = map(StoredStats, repeat(_StatsColumn(read)), range(len(columns)))
    else:
        stats = read_stats_column(columns, "_FILE", "_VALUE_STATS")
    files = make_all(
        DataFile,
        map(partitions.__getitem__, stored),
        names,
        of_file("_FILE_SIZE"),
        row_counts,
        of_file("_SCHEMA_ID"),
        of_file("_FIRST_ROW_ID"),
        of_file("_WRITE_COLS"),
        of_file("_MIN_SEQUENCE_NUMBER"),
        of_file("_MAX_SEQUENCE_NUMBER"),
        of_file("_FILE_SOURCE"),
        stats,
        of_file("_VALUE_STATS_COLS"),
        of_file("_WRITE_COLS_SEQUENCES"),
        of_file("_EXTRA_FILES"),
        of_file("_CREATION_TIME"),
        of_file("_EXTERNAL_PATH"),
        columns.values("_BUCKET"),
        columns.values("_TOTAL_BUCKETS"),
        of_file("_LEVEL"),
        of_file("_DELETE_ROW_COUNT"),
        of_file("_EMBEDDED_FILE_INDEX"),
        other_column(columns, _FILE, "_FILE"),
    )
    return Entries([kind == 0 for kind in kinds], list(files))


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
    column = dict(zip(DataFile._fields, zip(*files, strict=True), strict=True))
    of_files = {
        "_FILE_NAME": column["name"],
        "_FILE_SIZE": column["size"],
        "_ROW_COUNT": column["row_count"],
        "_MIN_KEY": [EMPTY_ROW] * len(files),
        "_MAX_KEY": [EMPTY_ROW] * len(files),
        "_KEY_STATS": stats_columns([Stats()] * len(files)),
        "_VALUE_STATS": stats_columns(column["stats"]),
        "_MIN_SEQUENCE_NUMBER": column["min_sequence"],
        "_MAX_SEQUENCE_NUMBER": column["max_sequence"],
        "_SCHEMA_ID": column["schema_id"],
        "_LEVEL": column["level"],
        "_EXTRA_FILES": column["extra_files"],
        "_CREATION_TIME": column["created"],
        "_DELETE_ROW_COUNT": column["delete_row_count"],
        "_EMBEDDED_FILE_INDEX": column["embedded_index"],
        "_FILE_SOURCE": column["source"],
        "_VALUE_STATS_COLS": column["stats_cols"],
        "_EXTERNAL_PATH": column["external_path"],
        "_FIRST_ROW_ID": column["first_row_id"],
        "_WRITE_COLS": column["write_cols"],
        "_WRITE_COLS_SEQUENCES": column["column_sequences"],
        **avro.other_columns(column["other"]),
    }
    columns = {
        "_VERSION": [2] * len(files),
        "_KIND": [0 if entry.added else 1 for entry in entries],
        "_PARTITION": [partition.stored for partition in column["partition"]],
        "_BUCKET": column["bucket"],
        "_TOTAL_BUCKETS": column["total_buckets"],
        "_FILE": of_files,
    }
    return write_columns(_entry_record(avro.extended(_FILE, column["other"])), columns)
