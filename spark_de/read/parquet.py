"""Read chosen rows and columns of one Parquet file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa

from spark_de.errors import Unsupported
from spark_de.expr import ColumnStats
from spark_de.format.arrow_types import to_arrow
from spark_de.format.metadata.statistics import chunk_stats
from spark_de.format.nested import leaf_arrays
from spark_de.format.types import Field
from spark_de.internals.arrow import ParquetReader, open_parquet
from spark_de.layout import ranges
from spark_de.read.footers import read_footer, stored_footer

BATCH_BYTES = 16 * 2**20
_PREFETCH_BYTES = 64 * 2**20
_PAGE_BYTES = 2**20
#: A remote read of at most these first rows fetches pages: 1 MB, where a row group of embeddings has 31 MB.
_GLANCE_ROWS = 256
#: The microseconds from Julian day 0 to the year 10001. Spark and Arrow overflow differently on an INT96 far outside.
_INT96_TIMES = range(-2_440_588 * 86_400 * 10**6, 253_433_923_200 * 10**6)


class ParquetSource:
    def __init__(self, source: pa.NativeFile, remote: bool, threads: bool, *, as_spark: bool = False) -> None:
        """`as_spark` is for a file of any writer. INT96 is then read as microseconds, in which any year fits."""
        self._source = source
        self._remote = remote
        self._threads = threads
        self._as_spark = as_spark
        self._footer = read_footer(source, as_spark=as_spark)
        self._metadata, self._leaves, self.blocks, self.footer_checksum, _ = self._footer
        self._reader = self._open(buffer_size=2**23 if remote else 2**18)
        self.names = self._leaves.keys()
        self.row_count = self.blocks[-1].stop if self.blocks else 0

    def _open(self, buffer_size: int) -> ParquetReader:
        """With a buffer, pages are streamed, so that memory does not grow with the row group. Else it prefetches."""
        return open_parquet(
            self._source,
            metadata=self._metadata,
            pre_buffer=not buffer_size,
            buffer_size=buffer_size,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us" if self._as_spark else "ns",
        )

    @cached_property
    def _schema(self) -> pa.Schema:
        return self._reader.schema_arrow

    def stored_footer(self) -> bytes:
        return stored_footer(self._source)

    def stats(self, block: int, field: Field) -> ColumnStats | None:
        leaves = self._leaves.get(field.name, ())
        if len(leaves) != 1 or not self._footer.is_sound(leaves[0]):
            return None
        chunk = self._metadata.row_group(block).column(leaves[0])
        return chunk_stats(chunk, field.type, self._schema.field(field.name).type, len(self.blocks[block]))

    def stores_plainly(self, field: Field) -> bool:
        """Whether the column has just the field's type, and no older writer's form of it."""
        leaves = self._leaves.get(field.name, ())
        if not leaves or self._has_int96(field.name) or not all(map(self._footer.is_sound, leaves)):
            return False
        is_unique = [name.lower() for name in self.names].count(field.name.lower()) == 1
        return is_unique and bool(self._schema.field(field.name).type == to_arrow(field.type))

    def read(
        self, names: Sequence[str], spans: Sequence[range], batch_rows: int
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches that cover `spans`, and maybe more, each with its first position."""
        leaves = [leaf for name in names for leaf in self._leaves[name]]
        int96 = [name for name in names if self._has_int96(name)] if self._as_spark else []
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
                for name in int96:
                    _check_years(batch[name], name)
                yield position, batch
                position += batch.num_rows
                if position >= stop:
                    break

    def _has_int96(self, name: str) -> bool:
        return any(self._metadata.schema.column(leaf).physical_type == "INT96" for leaf in self._leaves[name])


def _check_years(column: pa.Array, name: str) -> None:
    for values in leaf_arrays(column):
        if values.type == pa.timestamp("us") and values.null_count < len(values):
            ticks = (values.drop_null() if values.null_count else values).view(pa.int64()).to_numpy()
            if int(ticks.min()) not in _INT96_TIMES or int(ticks.max()) not in _INT96_TIMES:
                raise Unsupported(
                    f"`{name}` has an INT96 timestamp before 4713 BC or after the year 10000, which only Spark reads "
                    "rightly. Leave the column out, or read it with Spark."
                )
