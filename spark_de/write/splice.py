"""Write a Parquet file of which some column chunks are copied from another, without being decoded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.format.parquet_chunks import MAGIC, Chunk, Footer
from spark_de.format.types import Field
from spark_de.write.donor import Donor
from spark_de.write.parquet import ParquetFileWriter
from spark_de.write.target import Target

_Chunks = list[tuple[Chunk, bytes | memoryview]]


class SplicingWriter(ParquetFileWriter):
    """Arrow's writer takes no finished chunk. So it encodes into memory, and the file is put together here."""

    def __init__(self, target: Target, path: str, fields: Sequence[Field], donor: Donor) -> None:
        super().__init__(target, path, fields)
        self.donor = donor
        self._blocks: list[tuple[int, list[Chunk]]] = []

    @cached_property
    def copyable(self) -> list[Field]:
        return self.donor.fitting(self._model)

    def copy(self, block: range, others: Mapping[int, Sequence[pa.Array]]) -> None:
        """The next rows, a row group of the donor's. `others` has the columns that are not `copyable`, by id."""
        self.flush()
        chunks: dict[str, _Chunks] = {}
        for field, copied in zip(self.copyable, self.donor.copy(block, self.copyable), strict=True):
            chunks[field.name] = copied.chunks
            self._count(field, copied.nulls, copied.may_have_nan)
        if encoded := [field for field in self._fields if field.id in others]:
            columns = [pa.chunked_array([self._stored(f, part) for part in others[f.id]]) for f in encoded]
            schema = pa.schema(self._schema.field(field.name) for field in encoded)
            chunks |= self._encoded(pa.table(columns, schema=schema))
        self._append(len(block), (each for field in self._fields for each in chunks[field.name]))

    def _write_block(self, table: pa.Table) -> None:
        self._append(len(table), (each for chunks in self._encoded(table).values() for each in chunks))

    def _finish(self) -> pq.FileMetaData:
        end = self._model.with_blocks(self._blocks)
        self._sink.write(end)
        return pq.read_metadata(pa.BufferReader(MAGIC + end))

    @cached_property
    def _model(self) -> Footer:
        """The footer of a file with these columns and no row."""
        return Footer.of_file(self._in_memory(self._schema.empty_table()))

    def _in_memory(self, table: pa.Table) -> memoryview:
        sink = pa.BufferOutputStream()
        with self._arrow_writer(sink, table) as writer:
            writer.write_table(table, row_group_size=max(len(table), 1))
        return memoryview(sink.getvalue()).cast("B")

    def _encoded(self, table: pa.Table) -> dict[str, _Chunks]:
        data = self._in_memory(table)
        footer = Footer.of_file(data)
        return {
            name: [(chunk, data[chunk.start : chunk.start + chunk.size]) for chunk in footer.chunks(0, name)]
            for name in table.column_names
        }

    def _append(self, rows: int, chunks: Iterable[tuple[Chunk, bytes | memoryview]]) -> None:
        if self._sink is None:
            self._sink = self._target.store.open_output(self._path)
            self._sink.write(MAGIC)
        placed = []
        for chunk, data in chunks:
            placed.append(chunk.moved_to(self._sink.tell()))
            self._sink.write(data)
        self._blocks.append((rows, placed))
