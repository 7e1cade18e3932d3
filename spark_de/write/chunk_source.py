"""A group's file, as a source of column chunks for the file that replaces it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.format import options
from spark_de.format.data.parquet_chunks import MAGIC, Chunk, Footer
from spark_de.format.data.parquet_pages import PagedChunk, checked_pages
from spark_de.format.metadata import adopted
from spark_de.format.nested import as_array
from spark_de.format.types import ORDERED, Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile
from spark_de.layout.groups import RangeGroup
from spark_de.layout.prune import provider_stats
from spark_de.layout.splits import sizer
from spark_de.read.evolve import evolve
from spark_de.read.files import OpenFile
from spark_de.read.parquet import ParquetSource
from spark_de.storage.damage import expect, reading
from spark_de.write.target import Target

#: Fewer bytes are encoded again. Copying them takes up to 1.5 times as long, as Python must rewrite the footer.
_WORTH_COPYING = 4 * 2**20
#: A row group is held in memory while it is copied.
_MOST_BLOCK_BYTES = 128 * 2**20

#: The leaves of one column in one row group, each with its bytes.
Chunks = list[tuple[Chunk, memoryview]]


class Copied(NamedTuple):
    """One column of one row group, with what a manifest says of it and a footer may not."""

    chunks: Chunks
    nulls: int
    may_have_nan: bool


class ChunkSource:
    """A file that holds `fields` for the whole group, in the types that they have now. It is opened on first use."""

    def __init__(self, target: Target, group: RangeGroup, held: GroupFile, fields: Sequence[Field]) -> None:
        self.fields = fields
        self.paged: PagedChunk | None = None
        self._target = target
        self._group = group
        self._file = OpenFile(target.store, target.schema, held, threads=False)
        self._footer: Footer | None = None
        self._has_counts = True  # until a page shows otherwise

    @property
    def blocks(self) -> list[range]:
        """The row ids of each row group."""
        start = self._group.rows.start
        return [range(start + each.start, start + each.stop) for each in self._source.blocks]

    def fitting(self, model: Footer) -> list[Field]:
        """The fields whose chunks can be copied unchanged into a file with the footer `model`."""
        with self._reading():
            footer = self._read_footer()
            chosen = self._target.option(options.ROW_GROUP_SIZE)
            most = min(2 * chosen, _MOST_BLOCK_BYTES) if chosen else _MOST_BLOCK_BYTES
            if not footer.is_bare_arrow or footer.largest_block > most:
                return []
            return [field for field in self.fields if footer.fits(model, field.name)]

    def copy(self, rows: range, fields: Sequence[Field]) -> Iterator[Copied]:
        """`rows` are those of a row group, or of whole pages of the one in `paged`."""
        number = bisect_right(self.blocks, rows.start, key=lambda block: block.stop)
        if self.paged and ranges.contains(self.paged.rows, rows):
            columns: list[Chunks] = [[self.paged.cut(rows)]]
        else:
            columns = self._read_chunks(number, fields)
            with self._reading():
                for _, data in chain.from_iterable(columns):
                    checked_pages(data)
        for field, column in zip(fields, columns, strict=True):
            whole = provider_stats(self._group, field)
            own = self._source.stats(number, field)
            if own and own.null_count is not None:
                nulls = own.null_count
            else:
                nulls = len(rows) if whole and whole.null_count else 0
            yield Copied(column, nulls, may_have_nan=whole is None or whole.max is None)

    def page(self, block: range) -> PagedChunk | None:
        """A row group in pages, if it gives one loose chunk, as embeddings make. It is kept in `paged`."""
        if self.paged and self.paged.rows == block:
            return self.paged
        number = self.blocks.index(block)
        footer = self._read_footer()
        leaves = [chunk for field in self.fields for chunk in footer.chunks(number, field.name)]
        if len(leaves) > 1 or not leaves[0].is_loose or not self._has_counts:
            return None
        ((chunk, data),) = self._read_chunks(number, self.fields)[0]
        with self._reading():
            pages = checked_pages(data)
            self._has_counts = all(page.has_counts for page in pages)
            self.paged = PagedChunk(chunk, data, pages, block) if self._has_counts else None
        return self.paged

    def decode(self, rows: range, model: Footer) -> pa.Array:
        """Some values of `paged`, from their pages alone. `model` is the footer of a file with only that column."""
        assert self.paged is not None
        (field,) = self.fields
        held = self.paged.around(rows)
        chunk, data = self.paged.cut(held)
        file = b"".join((MAGIC, data, model.with_blocks([(len(held), [chunk.moved_to(len(MAGIC))])])))
        with self._reading():
            values = as_array(pq.ParquetFile(pa.BufferReader(file)).read(use_threads=False).column(0))
            expect("number of rows in some pages", len(values), len(held))
            wanted = values.slice(rows.start - held.start, len(rows))
            return evolve(wanted, field.type, field.type, field.name)

    def _read_chunks(self, block: int, fields: Sequence[Field]) -> list[Chunks]:
        with self._reading():
            columns = [self._read_footer().chunks(block, field.name) for field in fields]
            spans = [(chunk.start, chunk.size) for column in columns for chunk in column]
            stored = self._target.store.read_ranges(self._file.path, spans)
            for data, (_, size) in zip(stored, spans, strict=True):
                expect("size of a column", len(data), size)
        parts = iter(stored)
        return [[(chunk, memoryview(next(parts))) for chunk in column] for column in columns]

    def _reading(self) -> AbstractContextManager[None]:
        return reading(self._target.store, self._file.path)

    @property
    def _source(self) -> ParquetSource:
        source = self._file.source
        assert isinstance(source, ParquetSource)
        return source

    def _read_footer(self) -> Footer:
        if self._footer is None:
            self._footer = Footer(self._source.stored_footer())
        return self._footer


def find_chunk_source(target: Target, group: RangeGroup, fields: Sequence[Field]) -> ChunkSource | None:
    """The file that provides most of the bytes of `fields`, if there is one and they are many. Reads nothing."""
    if target.option(options.ROW_SIDECAR) or any(field.type.has_blobs for field in fields):
        return None
    total = sizer(fields)(group)
    if total < _WORTH_COPYING:
        return None
    by_file: dict[str, tuple[GroupFile, list[Field]]] = {}
    for field in fields:
        if held := _sole_provider(target, group, field):
            by_file.setdefault(held.file.name, (held, []))[1].append(field)
    for held, own in by_file.values():
        if 2 * sizer(own)(group) > total:
            return ChunkSource(target, group, held, own)
    return None


def _sole_provider(target: Target, group: RangeGroup, field: Field) -> GroupFile | None:
    (rows, held), *_ = group.segments(field.id)
    if held is None or not rows == held.rows == group.rows or group.is_split(field.id):
        return None
    written = held.contents.fields[field.id]
    if held.file.format != "parquet" or adopted.is_adopted(held.file) or written.type != field.type:
        return None
    if field.id in target.schema.vector_ids:  # their files have no statistics
        return (
            held if held.file.kind == "vector" and target.option(options.VECTOR_FORMAT) == "parquet" else None
        )
    # A footer does not count the NULLs of a nested column, so the manifest must tell them for each row group.
    stats = provider_stats(group, field)
    is_counted = field.type.kind in ORDERED or (stats and stats.null_count in (0, len(rows)))
    return held if is_counted else None
