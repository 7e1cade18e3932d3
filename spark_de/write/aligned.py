"""Write some columns of one row range: a normal file, a vector file and BLOB files, as they need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa

from spark_de.format import options
from spark_de.format.features import check_columns
from spark_de.format.metadata.manifest import DataFile, Partition
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.cursor import GroupCursor
from spark_de.read.stitch import GroupReader
from spark_de.write.blobs import BlobWriter
from spark_de.write.chunk_source import find_chunk_source
from spark_de.write.columnar import ColumnarWriter
from spark_de.write.splice import SplicingWriter
from spark_de.write.target import Target


class AlignedWriter:
    """Columns must be conformed already. Only BLOB files roll; with `rolling`, `full` says when to stop.

    If the file replaces columns of the group `replaced`, it may take what stays the same from a file of that.
    """

    def __init__(
        self,
        target: Target,
        partition: Partition,
        fields: Sequence[Field],
        first_row_id: int,
        *,
        rolling: bool = False,
        replaced: RangeGroup | None = None,
    ) -> None:
        schema = target.schema
        check_columns(schema, fields, "write")
        size = target.option(options.TARGET_FILE_SIZE)
        kinds = (
            ([f for f in fields if f.id not in schema.blob_ids and f.id not in schema.vector_ids], size),
            (
                [f for f in fields if f.id in schema.vector_ids],
                target.option(options.VECTOR_FILE_SIZE) or size,
            ),
        )
        self.partition = partition
        self.rows = 0
        self._limits = [limit for held, limit in kinds if held]
        is_one_file = len(self._limits) == 1 and not any(field.id in schema.blob_ids for field in fields)
        self._chunk_source = find_chunk_source(target, replaced, fields) if replaced and is_one_file else None
        self.columnar = [
            ColumnarWriter(
                target, partition, held, first_row_id, limit if rolling else None, self._chunk_source
            )
            for held, limit in kinds
            if held
        ]
        self.blobs = {
            f.id: BlobWriter(target, partition, f, first_row_id) for f in fields if f.id in schema.blob_ids
        }

    @property
    def full(self) -> bool:
        return any(writer.size >= limit for writer, limit in zip(self.columnar, self._limits, strict=True))

    @property
    def buffered(self) -> int:
        return sum(writer.buffered for writer in self.columnar)

    def write(self, columns: Mapping[int, pa.Array]) -> None:
        """The next rows, by field id. BLOB columns that are left out are written through `blobs`."""
        for writer in self.columnar:
            writer.write([columns[field.id] for field in writer.fields])
        for field_id in self.blobs.keys() & columns.keys():
            self.blobs[field_id].write(columns[field_id])
        self.rows += len(next(iter(columns.values())))

    @property
    def splicer(self) -> SplicingWriter | None:
        """The writer that copies chunks from the replaced group, or None if no column can be copied."""
        splicer = self.columnar[0].splicer if self._chunk_source else None
        return splicer if splicer and splicer.copyable else None

    def copy(self, block: range, others: Mapping[int, Sequence[pa.Array]]) -> None:
        """The next rows, with the values that they have. `others` has the columns that cannot be copied."""
        self.columnar[0].copy(block, others)
        self.rows += len(block)

    def flush(self) -> None:
        for writer in self.columnar:
            writer.flush()

    def close(self) -> tuple[DataFile, ...]:
        """The normal file comes first, as Paimon expects."""
        return tuple(file for writer in self._all() for file in writer.close())

    def abort(self) -> None:
        for writer in self._all():
            writer.abort()

    def _all(self) -> list[ColumnarWriter | BlobWriter]:
        return [*self.columnar, *self.blobs.values()]


def write_range(
    target: Target,
    partition: Partition,
    fields: Sequence[Field],
    rows: range,
    batches: Iterable[pa.RecordBatch],
) -> tuple[DataFile, ...]:
    """Files for exactly `rows`, from batches whose columns are `fields` in order."""
    writer = AlignedWriter(target, partition, fields, rows.start)
    with _aborting(writer):
        _write_all(writer, fields, batches)
        return _closed(writer, rows)


def rewrite_range(
    target: Target, groups: Sequence[RangeGroup], fields: Sequence[Field], rows: range
) -> tuple[DataFile, ...]:
    """Files with the values that `fields` have in `rows`, which lie in `groups`."""
    first = groups[0]
    writer = AlignedWriter(
        target, first.partition, fields, rows.start, replaced=first if rows == first.rows else None
    )
    with _aborting(writer):
        if splicer := writer.splicer:
            copied = {field.id for field in splicer.copyable}
            others = [field for field in fields if field.id not in copied]
            cursor = GroupCursor(GroupReader(target.store, target.schema, first, others))
            for block in splicer.chunk_source.blocks:
                parts = [batch for _, batch in cursor.span(block)]
                writer.copy(block, {f.id: [part.column(n) for part in parts] for n, f in enumerate(others)})
        else:
            for group in groups:
                reader = GroupReader(target.store, target.schema, group, fields)
                _write_all(
                    writer, fields, (batch for _, batch in reader.read([ranges.common(group.rows, rows)]))
                )
        return _closed(writer, rows)


def _write_all(writer: AlignedWriter, fields: Sequence[Field], batches: Iterable[pa.RecordBatch]) -> None:
    for batch in batches:
        writer.write({field.id: column for field, column in zip(fields, batch.columns, strict=True)})


def _closed(writer: AlignedWriter, rows: range) -> tuple[DataFile, ...]:
    if writer.rows != len(rows):
        raise AssertionError(f"{writer.rows} rows were written for a range of {len(rows)}")
    return writer.close()


@contextmanager
def _aborting(writer: AlignedWriter) -> Iterator[None]:
    try:
        yield
    except BaseException:
        writer.abort()
        raise
