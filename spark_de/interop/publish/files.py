"""Write and read a mirror's data files, in tasks."""

from __future__ import annotations

import re
import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.backfill.overlap import ahead
from spark_de.errors import InvalidInput
from spark_de.format.nested import relabel
from spark_de.interop.publish import statistics, tally
from spark_de.interop.publish.mirror import Folder, Layout, LiveFile, NewFile
from spark_de.interop.publish.selection import BATCH_ROWS, Selection
from spark_de.interop.publish.statistics import Statistics
from spark_de.interop.publish.tally import Counted
from spark_de.layout.groups import RangeGroup
from spark_de.write.encodings import DICTIONARY, choose_encodings
from spark_de.write.parquet import ROW_GROUP_BYTES, ROW_GROUP_ROWS

NAME = re.compile(r"spark-de-[0-9a-f]{32}\.parquet")
FIELD_ID = b"PARQUET:field_id"

_FILE_BYTES = 512 * 2**20

Columns = Mapping[int, pa.Array]


def count_rows(batches: Iterable[Columns], keys: Sequence[int], witnesses: np.ndarray) -> Counted:
    return reduce(Counted.plus, (tally.count(each, keys, witnesses) for each in batches), Counted())


def count_file(
    folder: Folder, layout: Layout, twins: Mapping[int, pa.Field], witnesses: np.ndarray, file: LiveFile
) -> Counted:
    """Of a file that another engine has written."""

    def column(batch: pa.RecordBatch, key: int) -> pa.Array:
        twin = twins[key]
        if twin.name in file.constants:
            return pa.repeat(pa.scalar(file.constants[twin.name], pa.string()).cast(twin.type), len(batch))
        wanted = _identity(layout.stored[key], layout.stored[key])
        places = [n for n, held in enumerate(batch.schema) if _identity(held, layout.stored[key]) == wanted]
        return relabel(batch.column(places[0]), twin.type) if places else pa.nulls(len(batch), twin.type)

    with folder.open_input(file.path) as stream:
        batches = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us").iter_batches(BATCH_ROWS)
        columns = ({key: column(batch, key) for key in twins} for batch in batches if batch.num_rows)
        return count_rows(columns, layout.keys, witnesses)


def mirror_ids(layout: Layout) -> list[str]:
    def of(field: pa.Field) -> Iterator[str]:
        if own := (field.metadata or {}).get(FIELD_ID):
            yield own.decode()
        for place in range(field.type.num_fields):
            yield from of(field.type.field(place))

    return [each for field in layout.stored.values() for each in of(field)]


def _identity(field: pa.Field, like: pa.Field) -> object:
    """Its id if `like` has one, and otherwise its name."""
    return (field.metadata or {}).get(FIELD_ID) if FIELD_ID in (like.metadata or {}) else field.name


class _Block(NamedTuple):
    """The rows of one row group."""

    rows: pa.Table
    partition: Mapping[int, object]
    counted: Counted


@dataclass(frozen=True)
class Writer:
    """Picklable."""

    selection: Selection
    folder: Folder
    layout: Layout
    witnesses: np.ndarray

    def write(self, group: RangeGroup) -> tuple[Counted, list[NewFile]]:
        """Another thread reads and counts the next block meanwhile, which takes about as long as encoding one."""
        counted = Counted()
        files = []
        with closing(ahead(self._blocks(group), 1)) as blocks:
            for first in blocks:
                own, file = self._write_file(first, blocks)
                counted = counted.plus(own)
                files.append(file)
        return counted, files

    def _blocks(self, group: RangeGroup) -> Generator[_Block, None, None]:
        for batches in _row_groups(self.selection.batches(group)):
            partition = {key: statistics.plain(batches[0][key])[0].as_py() for key in self.layout.keys}
            self._check_partition(partition)
            yield _Block(
                self._stored(batches), partition, count_rows(batches, self.layout.keys, self.witnesses)
            )

    def _write_file(self, first: _Block, others: Iterator[_Block]) -> tuple[Counted, NewFile]:
        """It takes blocks until it is full."""
        path = f"spark-de-{uuid.uuid4().hex}.parquet"
        counted = Counted()
        stored = self.layout.stored
        stats = {key: Statistics() for key, field in stored.items() if not pa.types.is_nested(field.type)}
        with self.folder.open_output(path) as sink:
            with closing(_parquet_writer(sink, first.rows)) as writer:
                for block in chain([first], others):
                    counted = counted.plus(block.counted)
                    stats = {key: own.plus(block.rows[stored[key].name]) for key, own in stats.items()}
                    writer.write_table(block.rows, row_group_size=len(block.rows))
                    if sink.tell() >= _FILE_BYTES:
                        break
            size = sink.tell()
        finished = {key: own.finished() for key, own in stats.items()}
        return counted, NewFile(path, size, counted.tally, first.partition, finished)

    def _stored(self, block: Sequence[Columns]) -> pa.Table:
        stored = self.layout.stored
        columns = [
            pa.chunked_array([relabel(each[key], stored[key].type) for each in block]) for key in stored
        ]
        return pa.table(columns, schema=pa.schema(stored.values()))

    def _check_partition(self, partition: Mapping[int, object]) -> None:
        for key, value in partition.items():
            if value == "" and key not in self.layout.stored:
                raise InvalidInput(
                    f"`{self.selection.schema.by_id[key].name}` is empty in some rows, and Delta reads an empty "
                    "partition value as NULL. Leave those rows out with `where`, or publish to a new target, which "
                    "will not be partitioned by it."
                )


def _row_groups(batches: Iterable[Columns]) -> Iterator[list[Columns]]:
    block: list[Columns] = []
    rows = size = 0
    for columns in batches:
        block.append(columns)
        rows += len(next(iter(columns.values())))
        size += sum(each.nbytes for each in columns.values())
        if rows >= ROW_GROUP_ROWS or size >= ROW_GROUP_BYTES:
            yield block
            block = []
            rows = size = 0
    if block:
        yield block


def _parquet_writer(sink: object, first: pa.Table) -> pq.ParquetWriter:
    """Only with encodings that every reader has.

    Floats get neither bounds nor a dictionary. By those, Spark would skip a NaN, or one zero in a search for the other.
    """
    bounded = (pa.types.is_integer, pa.types.is_string, pa.types.is_temporal, pa.types.is_decimal)
    floats = {field.name for field in first.schema if pa.types.is_floating(field.type)}
    encodings = choose_encodings(first)
    return pq.ParquetWriter(
        sink,
        first.schema,
        compression="zstd",
        use_dictionary=[leaf for leaf in encodings.keys() - floats if encodings[leaf] == DICTIONARY],
        write_statistics=[field.name for field in first.schema if any(test(field.type) for test in bounded)],
        store_schema=False,
        store_decimal_as_integer=True,
        write_batch_size=max(1, min(8192, first.num_rows * 2**20 // max(first.nbytes, 1))),
    )
