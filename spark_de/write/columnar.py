"""Write one normal or vector file, with its row sidecar where the table wants one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from spark_de.format import options
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.data import foreign_files, row_sidecar
from spark_de.format.metadata.manifest import DataFile, Partition
from spark_de.format.metadata.statistics import file_stats
from spark_de.format.types import Field
from spark_de.layout.contents import is_partial, write_cols_of
from spark_de.read.blobs import serialized
from spark_de.write.blobs import inline_references
from spark_de.write.chunk_source import ChunkSource
from spark_de.write.parquet import ParquetFileWriter
from spark_de.write.splice import SplicingWriter
from spark_de.write.target import Target


class ColumnarWriter:
    """`fields` are all normal or all vector columns. `file_size` is the size it should roll near."""

    def __init__(
        self,
        target: Target,
        partition: Partition,
        fields: Sequence[Field],
        first_row_id: int,
        file_size: int | None,
        chunk_source: ChunkSource | None = None,
    ) -> None:
        self.fields = fields
        self._target = target
        self._rows = 0
        self._raw_bytes = 0
        self._vectors = fields[0].id in target.schema.vector_ids
        kind = target.option(options.VECTOR_FORMAT) if self._vectors else "parquet"
        assert kind is not None
        self._file = target.new_file(partition, f"vector.{kind}" if self._vectors else kind, first_row_id)
        self._layout = arrow_schema(fields)
        (path,) = target.paths(self._file)
        self.splicer = SplicingWriter(target, path, fields, chunk_source) if chunk_source else None
        self._parquet: ParquetFileWriter | None = self.splicer
        if kind == "parquet" and not chunk_source:
            self._parquet = ParquetFileWriter(target, path, fields, file_size)
        self._foreign = (
            None if self._parquet else foreign_files.open_writer(target.store, path, kind, self._layout)
        )
        self._sidecar_sink: Any = None
        if not self._vectors and target.option(options.ROW_SIDECAR) and row_sidecar.supports(self._layout):
            self._file = self._file.changed(extra_files=(f"{self._file.name}.row",))
            self._sidecar_sink = target.store.open_output(f"{path}.row")
            self._sidecar = row_sidecar.RowFileWriter(self._sidecar_sink, self._layout)

    @property
    def size(self) -> int:
        return self._parquet.size if self._parquet else self._raw_bytes

    @property
    def buffered(self) -> int:
        return self._parquet.buffered if self._parquet else 0

    def write(self, columns: Sequence[pa.Array]) -> None:
        columns = [
            serialized(inline_references(column, field, self._target.schema))
            if field.type.kind == "BLOB"
            else column
            for field, column in zip(self.fields, columns, strict=True)
        ]
        self._rows += len(columns[0])
        if self._parquet:
            self._parquet.write(columns)
        if self._foreign or self._sidecar_sink:
            batch = pa.RecordBatch.from_arrays(columns, schema=self._layout)
            self._raw_bytes += batch.nbytes
            (self._foreign or self._sidecar).write(batch)

    def copy(self, block: range, others: Mapping[int, Sequence[pa.Array]]) -> None:
        assert self.splicer is not None
        self.splicer.copy(block, others)
        self._rows += len(block)

    def flush(self) -> None:
        if self._parquet:
            self._parquet.flush()

    def close(self) -> list[DataFile]:
        schema = self._target.schema
        file = self._file.changed(row_count=self._rows, write_cols=write_cols_of(self.fields, schema))
        if self._sidecar_sink:
            self._sidecar.finish()
            self._sidecar_sink.close()
        if self._foreign:
            self._foreign.close()
            return [file.changed(size=self._target.store.size(self._target.paths(file)[0]))]
        assert self._parquet is not None
        size, columns = self._parquet.close()
        if self._vectors or any(is_partial(field, schema) for field in self.fields):
            return [file.changed(size=size)]
        stats, names = file_stats(self.fields, columns, schema.options)
        return [file.changed(size=size, stats=stats, stats_cols=names)]

    def abort(self) -> None:
        with suppress(Exception):
            if self._parquet:
                self._parquet.abandon()
        for each in filter(None, (self._foreign, self._sidecar_sink)):
            with suppress(Exception):
                each.close()
        self._target.discard([self._file])
