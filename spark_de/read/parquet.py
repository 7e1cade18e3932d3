"""Read chosen rows and columns of one Parquet file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.expr import ColumnStats
from spark_de.format.statistics import chunk_stats
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.read.footers import read_footer, stored_footer

BATCH_BYTES = 16 * 2**20
_PREFETCH_BYTES = 64 * 2**20
_PAGE_BYTES = 2**20
#: A read of no more than these first rows of a row group fetches pages, not the whole of it.
_GLANCE_ROWS = 256


class ParquetSource:
    def __init__(self, source: pa.NativeFile, remote: bool, threads: bool, int96_unit: str = "ns") -> None:
        self._source = source
        self._remote = remote
        self._threads = threads
        self._int96_unit = int96_unit
        self._metadata, self._leaves, self.blocks, self.footer_checksum = read_footer(source)
        self._reader = self._open(buffer_size=2**23 if remote else 2**18)
        self.names = self._leaves.keys()
        self.row_count = self.blocks[-1].stop if self.blocks else 0

    def _open(self, buffer_size: int) -> pq.ParquetReader:
        """With a buffer, pages are streamed, so that memory does not grow with the row group. Else it prefetches."""
        reader = pq.ParquetReader()
        reader.open(
            self._source,
            metadata=self._metadata,
            pre_buffer=not buffer_size,
            buffer_size=buffer_size,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=self._int96_unit,
        )
        return reader

    @cached_property
    def _schema(self) -> pa.Schema:
        return self._reader.schema_arrow

    def stored_footer(self) -> bytes:
        return stored_footer(self._source)

    def stats(self, block: int, field: Field) -> ColumnStats | None:
        leaves = self._leaves.get(field.name, ())
        if len(leaves) != 1:
            return None
        chunk = self._metadata.row_group(block).column(leaves[0])
        return chunk_stats(chunk, field.type, self._schema.field(field.name).type, len(self.blocks[block]))

    def read(
        self, names: Sequence[str], spans: Sequence[range], batch_rows: int
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches that cover `spans`, and maybe more, each with its first position."""
        leaves = [leaf for name in names for leaf in self._leaves[name]]
        for index, block in enumerate(self.blocks):
            stop = max((part.stop for span in spans if (part := ranges.common(span, block))), default=None)
            if stop is None:
                continue
            group = self._metadata.row_group(index)
            size = group.total_byte_size
            if size > BATCH_BYTES:
                size = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
            rows = max(1, min(batch_rows, len(block) * BATCH_BYTES // max(size, 1)))
            is_glance = stop - block.start <= batch_rows <= _GLANCE_ROWS and size > _PAGE_BYTES * len(leaves)
            reader = self._reader
            if self._remote and is_glance:
                reader = self._open(buffer_size=_PAGE_BYTES)
            elif self._remote and size <= _PREFETCH_BYTES:
                reader = self._open(buffer_size=0)
            position = block.start
            for batch in reader.iter_batches(rows, [index], leaves, self._threads):
                yield position, batch
                position += batch.num_rows
                if position >= stop:
                    break
