"""Write new rows: split by partition, and start a new range group when a file is full."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from types import TracebackType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput
from spark_de.format import options
from spark_de.format.defaults import default_of
from spark_de.format.features import check_columns, unwritable_column
from spark_de.format.metadata.manifest import DataFile, Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import SYSTEM_FIELDS, Field
from spark_de.format.values import to_internal
from spark_de.values import large
from spark_de.values.conform import check_assignable, conform, match_columns
from spark_de.write.aligned import AlignedWriter
from spark_de.write.target import Target

#: The files of one new range group, normal file first. Their row ids count from 0 until the commit.
NewGroup = tuple[DataFile, ...]

_MOST_BUFFERED = 128 * 2**20
_MOST_OPEN = 256  # files


def check_given(schema: Schema, given: Iterable[int]) -> None:
    """Columns that new rows leave out become their default or NULL, unless the table forbids that."""
    ids = set(given)
    for field in schema.fields:
        if field.id not in ids and not field.type.nullable and field.default_value is None:
            raise InvalidInput(
                f"The new rows lack the column `{field.name}`, which is NOT NULL. Add it to them."
            )


def check_rows(schema: Schema, data: pa.Schema) -> dict[int, int]:
    """Match the columns of new rows by name. Gives their positions by field id."""
    for field in SYSTEM_FIELDS:
        if field.name in data.names:
            raise InvalidInput(
                f"The table assigns `{field.name}` itself. Drop that column from the new rows."
            )
    given = match_columns(data.names, schema.fields)
    check_given(schema, given)
    for field_id, position in given.items():
        check_assignable(data.field(position).type, schema.by_id[field_id].type, schema.by_id[field_id].name)
    return given


class RollingWriter:
    """A context manager that removes its files if the work fails."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._schema = target.schema
        self._most_rows = target.option(options.TARGET_FILE_ROWS) or 2**31 - 1
        sizes = (target.option(options.TARGET_FILE_SIZE), target.option(options.VECTOR_FILE_SIZE) or 2**62)
        self._step_bytes = min(sizes) // 2
        self._lacking = [field for field in self._schema.fields if unwritable_column(self._schema, field)]
        self._fields = [field for field in self._schema.fields if field not in self._lacking]
        self._most_open = _MOST_OPEN // (1 + len(self._schema.blob_ids) + bool(self._schema.vector_ids)) or 1
        self._open: dict[Partition, AlignedWriter] = {}
        self._done: list[NewGroup] = []
        self._matched: tuple[pa.Schema, dict[int, int]] | None = None

    def __enter__(self) -> RollingWriter:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if kind:
            for writer in self._open.values():
                writer.abort()
            self._target.discard(file for group in self._done for file in group)

    def write(self, batch: pa.RecordBatch) -> None:
        """Rows whose columns match the table's by name."""
        if self._matched is None or self._matched[0] != batch.schema:
            self._matched = batch.schema, check_rows(self._schema, batch.schema)
        self.write_columns(
            {key: batch.column(position) for key, position in self._matched[1].items()}, len(batch)
        )

    def write_columns(self, given: Mapping[int, pa.Array], count: int) -> None:
        """`count` rows, as columns by field id."""
        defaults = [f.default_value for f in self._schema.fields if f.default_value and f.id not in given]
        step = large.rows_that_repeat(sum(len(text.encode()) for text in defaults))
        for start in range(0, count, step):
            part = given if count <= step else {key: c.slice(start, step) for key, c in given.items()}
            self._write_step(part, min(step, count - start))

    def _write_step(self, given: Mapping[int, pa.Array], count: int) -> None:
        columns = {field.id: self._filled(field, given.get(field.id), count) for field in self._schema.fields}
        for field in self._lacking:  # a column that no file holds is NULL
            if columns.pop(field.id).null_count < count:
                check_columns(self._schema, [field], "write")
        weight = sum(column.nbytes for key, column in columns.items() if key not in self._schema.blob_ids)
        step = max(1, count * self._step_bytes // max(weight, 1))
        for partition, part in _by_partition(self._schema.partition_fields, columns):
            start = 0
            stop = len(next(iter(part.values())))
            while start < stop:
                writer = self._writer(partition)
                rows = min(stop - start, step, self._most_rows - writer.rows)
                writer.write(part if rows == stop else {key: c.slice(start, rows) for key, c in part.items()})
                start += rows
                if writer.full or writer.rows >= self._most_rows:
                    self._finish(partition)
        while sum(writer.buffered for writer in self._open.values()) > _MOST_BUFFERED:
            max(self._open.values(), key=lambda writer: writer.buffered).flush()

    def close(self) -> list[NewGroup]:
        for partition in list(self._open):
            self._finish(partition)
        return self._done

    def _filled(self, field: Field, given: pa.Array | None, count: int) -> pa.Array:
        """A default is for a column that is left out. Unlike in Java, an explicit NULL stays NULL."""
        zone = self._target.time_zone
        if given is None and field.default_value is not None:
            return conform(default_of(field, zone), field.type, field.name, zone).take(
                np.zeros(count, np.int32)
            )
        return conform(pa.nulls(count) if given is None else given, field.type, field.name, zone)

    def _writer(self, partition: Partition) -> AlignedWriter:
        if partition not in self._open:
            if len(self._open) >= self._most_open:
                self._finish(max(self._open.values(), key=attrgetter("rows")).partition)
            self._open[partition] = AlignedWriter(self._target, partition, self._fields, 0, rolling=True)
        return self._open[partition]

    def _finish(self, partition: Partition) -> None:
        self._done.append(self._open[partition].close())
        del self._open[partition]


def write_rows(target: Target, batches: Iterable[pa.RecordBatch]) -> list[NewGroup]:
    with RollingWriter(target) as writer:
        for batch in batches:
            writer.write(batch)
        return writer.close()


def _by_partition(
    keys: Sequence[Field], columns: dict[int, pa.Array]
) -> Iterator[tuple[Partition, dict[int, pa.Array]]]:
    """The rows of each partition, in order of first appearance and keeping their order."""
    if not keys:
        yield Partition.of((), ()), columns
        return
    codes = None
    for key in keys:
        encoded = pc.dictionary_encode(columns[key.id], null_encoding="encode")
        own = encoded.indices.to_numpy().astype(np.int64)
        if codes is not None:
            own = (
                pc.dictionary_encode(codes * len(encoded.dictionary) + own)
                .indices.to_numpy()
                .astype(np.int64)
            )
        codes = own
    assert codes is not None
    counts = np.bincount(codes)
    starts = np.cumsum(counts) - counts
    order = np.argsort(codes, kind="stable") if (np.diff(codes) < 0).any() else None
    firsts = starts if order is None else order[starts]
    values = zip(*(to_internal(columns[key.id].take(firsts)) for key in keys), strict=True)
    for row, start, count in zip(values, starts.tolist(), counts.tolist(), strict=True):
        rows = None if order is None else pa.array(order[start : start + count])
        part = {key: c.slice(start, count) if rows is None else c.take(rows) for key, c in columns.items()}
        yield Partition.of(row, [key.type for key in keys]), part
