"""Write a Parquet file of which some column chunks are copied from another, without being decoded.

With a column of embeddings, a compaction then takes a tenth of the CPU time, and an update of one row in each file
a sixth. That update would take three times as long if only whole chunks were copied, and no single pages.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.format.data.parquet_chunks import MAGIC, Chunk, Footer
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.write.chunk_source import Chunks, ChunkSource
from spark_de.write.parquet import ParquetFileWriter
from spark_de.write.target import Target

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions


class SplicingWriter(ParquetFileWriter):
    """Arrow's writer takes no finished chunk. So it encodes into memory, and the file is put together here."""

    def __init__(self, target: Target, path: str, fields: Sequence[Field], chunk_source: ChunkSource) -> None:
        super().__init__(target, path, fields)
        self.chunk_source = chunk_source
        self._blocks: list[tuple[int, list[Chunk]]] = []

    @cached_property
    def copyable(self) -> list[Field]:
        return self.chunk_source.fitting(self._model)

    def copy(self, block: range, others: Mapping[int, Sequence[pa.Array]]) -> None:
        """The next rows, as the chunk source can copy them. `others` has the columns that are not `copyable`, by id."""
        self.flush()
        chunks: dict[str, Chunks] = {}
        for field, copied in zip(self.copyable, self.chunk_source.copy(block, self.copyable), strict=True):
            chunks[field.name] = copied.chunks
            self._count(field, copied.nulls, copied.may_have_nan)
        if encoded := [field for field in self._fields if field.id in others]:
            columns = [pa.chunked_array([self._stored(f, part) for part in others[f.id]]) for f in encoded]
            schema = pa.schema(self._schema.field(field.name) for field in encoded)
            chunks |= self._encoded(pa.table(columns, schema=schema))
        self._append(len(block), (each for field in self._fields for each in chunks[field.name]))

    def untouched(self, rows: range, touched: Sequence[Positions]) -> Iterator[range]:
        """The stretches of `rows` that hold none of those row ids, and that `copy` can take with all columns.

        Each must be copied before the next is asked for.
        """
        for block in self.chunk_source.blocks:
            for gap in _outer_gaps(ranges.common(block, rows), touched):
                if gap == block:
                    yield block
                elif gap and (paged := self.chunk_source.page(block)):
                    yield from filter(None, [paged.inside(gap)])

    def old_values(self, rows: range) -> pa.Array | None:
        """The old values of the file's only column, if the chunk source has read their pages."""
        paged = self.chunk_source.paged
        return (
            self.chunk_source.decode(rows, self._model)
            if paged and ranges.contains(paged.rows, rows)
            else None
        )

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

    def _encoded(self, table: pa.Table) -> dict[str, Chunks]:
        data = self._in_memory(table)
        footer = Footer.of_file(data)
        return {
            name: [(chunk, data[chunk.start : chunk.start + chunk.size]) for chunk in footer.chunks(0, name)]
            for name in table.column_names
        }

    def _append(self, rows: int, chunks: Iterable[tuple[Chunk, memoryview]]) -> None:
        if self._sink is None:
            self._sink = self._target.store.open_output(self._path)
            self._sink.write(MAGIC)
        placed = []
        for chunk, data in chunks:
            placed.append(chunk.moved_to(self._sink.tell()))
            self._sink.write(data)
        if joined := self._joined_to_last(rows, placed):
            self._blocks[-1] = joined
        else:
            self._blocks.append((rows, placed))

    def _joined_to_last(self, rows: int, chunks: Sequence[Chunk]) -> tuple[int, list[Chunk]] | None:
        """Copied and encoded pages make one row group again, or each update would leave more and smaller ones."""
        if not self._blocks or self.chunk_source.paged is None:
            return None
        last_rows, (last,) = self._blocks[-1]
        joined = last.joined(chunks[0])
        if joined is None or joined.raw_size > self._most_bytes or last_rows + rows > self._most_rows:
            return None
        return last_rows + rows, [joined]


def _outer_gaps(rows: range, touched: Sequence[Positions]) -> list[range]:
    """The rows before the first of those row ids and after the last, or all if they hold none."""
    if not rows:
        return []
    own = [ids for each in touched if len(ids := each[ranges.inside(each, rows)])]
    if not own:
        return [rows]
    first = min(int(ids[0]) for ids in own)
    last = max(int(ids[-1]) for ids in own)
    return [range(rows.start, first), range(last + 1, rows.stop)]
