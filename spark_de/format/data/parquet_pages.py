"""The pages of a Parquet column chunk. The numbers are those of the fields in parquet.thrift."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

from spark_de.format.data import thrift
from spark_de.format.data.parquet_chunks import Chunk
from spark_de.format.data.thrift import Struct


class _Header:
    RAW_SIZE = 2
    SIZE = 3
    CHECKSUM = 4
    COUNTS = 8


class _Counts:
    VALUES = 1
    ROWS = 3


class Page(NamedTuple):
    header: Struct
    #: Where it lies in its chunk, header included.
    span: range

    @property
    def has_counts(self) -> bool:
        """Only data pages of version 2 say how many rows they hold, and never divide one."""
        return _Header.COUNTS in self.header

    @property
    def rows(self) -> int:
        return int(self.header[_Header.COUNTS][1][_Counts.ROWS][1])

    @property
    def values(self) -> int:
        return int(self.header[_Header.COUNTS][1][_Counts.VALUES][1])

    @property
    def raw_size(self) -> int:
        """Its bytes before compression, header included."""
        return len(self.span) + int(self.header[_Header.RAW_SIZE][1] - self.header[_Header.SIZE][1])


def checked_pages(chunk: memoryview) -> list[Page]:
    """Raises ValueError if a page does not match its checksum."""
    pages = []
    start = 0
    while start < len(chunk):
        header, body = thrift.decode(chunk, start, depth=1)
        stop = body + header[_Header.SIZE][1]
        if not body <= stop <= len(chunk):
            raise ValueError("a page does not end inside its column")
        if _Header.CHECKSUM in header and header[_Header.CHECKSUM][1] % 2**32 != crc32(chunk[body:stop]):
            raise ValueError("a page does not match its checksum")
        pages.append(Page(header, range(start, stop)))
        start = stop
    return pages


class PagedChunk:
    """A loose chunk whose pages have counts, so that it can be cut between any two. `rows` are its row ids."""

    def __init__(self, chunk: Chunk, data: memoryview, pages: Sequence[Page], rows: range) -> None:
        self.rows = rows
        self._chunk = chunk
        self._data = data
        self._pages = pages
        self._cuts = list(accumulate((page.rows for page in pages), initial=rows.start))
        # No checksum covers a header.
        is_whole = self._cuts[-1] == rows.stop and sum(page.values for page in pages) == chunk.values
        if not is_whole or any(page.rows < 0 for page in pages):
            raise ValueError("the pages of a column do not hold the rows of their row group")

    def inside(self, rows: range) -> range:
        """The rows of the pages that lie wholly in `rows`. There may be none."""
        start = self._cuts[bisect_left(self._cuts, rows.start)]
        return range(start, self._cuts[bisect_right(self._cuts, rows.stop) - 1])

    def around(self, rows: range) -> range:
        """The rows of the pages that hold some of `rows`."""
        start = self._cuts[bisect_right(self._cuts, rows.start) - 1]
        return range(start, self._cuts[bisect_left(self._cuts, rows.stop)])

    def cut(self, rows: range) -> tuple[Chunk, memoryview]:
        """The rows of whole pages, as a chunk of their own."""
        pages = self._pages[self._cuts.index(rows.start) : self._cuts.index(rows.stop)]
        data = self._data[pages[0].span.start : pages[-1].span.stop]
        values = sum(page.values for page in pages)
        return self._chunk.resized(values, sum(page.raw_size for page in pages), len(data)), data
