"""Write some columns of one row range: a normal file, a vector file and BLOB files, as they need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from spark_de.format import options
from spark_de.format.features import check_columns
from spark_de.format.manifest import DataFile, Partition
from spark_de.format.types import Field
from spark_de.write.blobs import BlobWriter
from spark_de.write.columnar import ColumnarWriter
from spark_de.write.target import Target


class AlignedWriter:
    """Columns must be conformed already. Only BLOB files roll; with `rolling`, `full` says when to stop."""

    def __init__(
        self,
        target: Target,
        partition: Partition,
        fields: Sequence[Field],
        first_row_id: int,
        *,
        rolling: bool = False,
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
        self.rows = 0
        self._limits = [limit for held, limit in kinds if held]
        self.columnar = [
            ColumnarWriter(target, partition, held, first_row_id, limit if rolling else None)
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
    try:
        for batch in batches:
            writer.write({field.id: column for field, column in zip(fields, batch.columns, strict=True)})
        if writer.rows != len(rows):
            raise AssertionError(f"{writer.rows} rows were written for a range of {len(rows)}")
        return writer.close()
    except BaseException:
        writer.abort()
        raise
