"""Read chosen rows and columns of one Parquet file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.expr import ColumnStats
from spark_de.format.statistics import chunk_stats
from spark_de.format.types import Field
from spark_de.layout import ranges

BATCH_BYTES = 16 * 2**20
_PREFETCH_BYTES = 64 * 2**20


def leaf_count(of: pa.DataType) -> int:
    """How many Parquet columns a type takes."""
    of = getattr(of, "storage_type", of)
    return sum(leaf_count(of.field(index).type) for index in range(of.num_fields)) if of.num_fields else 1


def leaf_indexes(schema: pa.Schema) -> dict[str, range]:
    """Parquet's column numbers by top-level name. By name, pyarrow would take a dot for nesting."""
    ends = list(accumulate(map(leaf_count, schema.types), initial=0))
    return {name: range(*span) for name, span in zip(schema.names, pairwise(ends), strict=True)}


class ParquetSource:
    def __init__(self, source: pa.NativeFile, remote: bool, threads: bool) -> None:
        self._source, self._remote, self._threads = source, remote, threads
        self._metadata = None
        file = self._open(prefetch=False)
        self._metadata, self._schema = file.metadata, file.schema_arrow
        self._leaves = leaf_indexes(self._schema)
        self.names = self._schema.names
        sizes = (self._metadata.row_group(index).num_rows for index in range(self._metadata.num_row_groups))
        #: The rows of each row group.
        self.blocks = [range(*span) for span in pairwise(accumulate(sizes, initial=0))]
        self.row_count = self.blocks[-1].stop if self.blocks else 0

    def _open(self, prefetch: bool) -> pq.ParquetFile:
        # Without prefetching, pages are streamed, so that memory does not grow with the row group.
        return pq.ParquetFile(
            self._source,
            metadata=self._metadata,
            pre_buffer=prefetch,
            buffer_size=0 if prefetch else 2**23 if self._remote else 2**18,
            page_checksum_verification=True,
        )

    def stats(self, block: int, field: Field) -> ColumnStats | None:
        assert self._metadata is not None
        leaves = self._leaves.get(field.name, ())
        if len(leaves) != 1:
            return None
        chunk = self._metadata.row_group(block).column(leaves[0])
        return chunk_stats(chunk, field.type, self._schema.field(field.name).type, len(self.blocks[block]))

    def read(
        self, names: Sequence[str], spans: Sequence[range], batch_rows: int
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches that cover `spans`, and maybe more, each with its first position."""
        assert self._metadata is not None
        leaves = [leaf for name in names for leaf in self._leaves[name]]
        streaming = self._open(prefetch=False)
        for index, block in enumerate(self.blocks):
            stop = max((part.stop for span in spans if (part := ranges.common(span, block))), default=None)
            if stop is None:
                continue
            group = self._metadata.row_group(index)
            size = group.total_byte_size
            if size > BATCH_BYTES:
                size = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
            rows = max(1, min(batch_rows, len(block) * BATCH_BYTES // max(size, 1)))
            file = self._open(prefetch=True) if self._remote and size <= _PREFETCH_BYTES else streaming
            position = block.start
            for batch in file.reader.iter_batches(rows, [index], leaves, self._threads):
                yield position, batch
                position += batch.num_rows
                if position >= stop:
                    break
