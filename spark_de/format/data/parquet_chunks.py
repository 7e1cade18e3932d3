"""A Parquet file as column chunks, which can move to another file without being decoded.

The numbers are those of the fields in parquet.thrift.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from spark_de.format.data import thrift
from spark_de.format.data.thrift import I64, LIST, STRUCT, Struct

MAGIC = b"PAR1"
#: A chunk's metadata lies in a column, in a row group, in the footer.
_CHUNK_DEPTH = 3


class _File:
    SCHEMA = 2
    ROWS = 3
    ROW_GROUPS = 4
    KEY_VALUES = 5
    CREATED_BY = 6
    COLUMN_ORDERS = 7


class _Element:
    NAME = 4
    CHILDREN = 5


class _RowGroup:
    COLUMNS = 1
    RAW_SIZE = 2
    ROWS = 3
    START = 5
    SIZE = 6


class _Column:
    START = 2
    METADATA = 3


class _Metadata:
    ENCODINGS = 2
    CODEC = 4
    VALUES = 5
    RAW_SIZE = 6
    SIZE = 7
    FIRST_DATA_PAGE = 9
    DICTIONARY_PAGE = 11
    STATISTICS = 12
    #: Those of an index page and a Bloom filter, which stay behind.
    OTHER_PLACES = (10, 14, 15)
    #: Counts of pages and of levels, which are optional.
    OTHER_COUNTS = (13, 16)


class Chunk(NamedTuple):
    """One leaf column of one row group."""

    metadata: Struct

    @property
    def start(self) -> int:
        first = self.metadata.get(_Metadata.DICTIONARY_PAGE) or self.metadata[_Metadata.FIRST_DATA_PAGE]
        return int(first[1])

    @property
    def size(self) -> int:
        return int(self.metadata[_Metadata.SIZE][1])

    @property
    def codec(self) -> int:
        return int(self.metadata[_Metadata.CODEC][1])

    @property
    def raw_size(self) -> int:
        return int(self.metadata[_Metadata.RAW_SIZE][1])

    @property
    def values(self) -> int:
        return int(self.metadata[_Metadata.VALUES][1])

    @property
    def is_loose(self) -> bool:
        """Whether neither a dictionary nor statistics tie its pages together."""
        return not self.metadata.keys() & {_Metadata.DICTIONARY_PAGE, _Metadata.STATISTICS}

    def resized(self, values: int, raw_size: int, size: int) -> Chunk:
        """For a loose one that has lost or gained pages."""
        kept = {key: value for key, value in self.metadata.items() if key not in _Metadata.OTHER_COUNTS}
        sizes = {_Metadata.VALUES: values, _Metadata.RAW_SIZE: raw_size, _Metadata.SIZE: size}
        return Chunk(kept | {key: (I64, value) for key, value in sizes.items()})

    def joined(self, following: Chunk) -> Chunk | None:
        """One chunk with the pages of both, if they are loose, alike and next to each other."""
        are_alike = self.metadata[_Metadata.ENCODINGS] == following.metadata[_Metadata.ENCODINGS]
        are_adjacent = following.start == self.start + self.size
        if not (self.is_loose and following.is_loose and are_alike and are_adjacent):
            return None
        values = self.values + following.values
        return self.resized(values, self.raw_size + following.raw_size, self.size + following.size)

    def moved_to(self, start: int) -> Chunk:
        moved = {key: value for key, value in self.metadata.items() if key not in _Metadata.OTHER_PLACES}
        for key in moved.keys() & {_Metadata.FIRST_DATA_PAGE, _Metadata.DICTIONARY_PAGE}:
            moved[key] = (I64, moved[key][1] - self.start + start)
        return Chunk(moved)


class _TopLevel(NamedTuple):
    """A column. Its `layout` is its part of the schema, and the orders of its leaves' statistics."""

    layout: tuple[list[Struct], list[Struct]]
    leaves: range


class Footer:
    def __init__(self, stored: bytes) -> None:
        """`stored` may go on after the footer."""
        self._fields, _ = thrift.decode(stored, depth=_CHUNK_DEPTH)
        self._columns = self._find_columns()

    @classmethod
    def of_file(cls, data: memoryview) -> Footer:
        return cls(bytes(data[-8 - int.from_bytes(data[-8:-4], "little") :]))

    @property
    def is_bare_arrow(self) -> bool:
        """Whether Arrow's writer made it and left no schema of its own, as we have it do."""
        _, writer = self._fields.get(_File.CREATED_BY, (None, b""))
        return writer.startswith(b"parquet-cpp-arrow") and _File.KEY_VALUES not in self._fields

    @property
    def largest_block(self) -> int:
        """The bytes of the largest row group, before compression."""
        groups = _items(self._fields, _File.ROW_GROUPS)
        return max((group[_RowGroup.RAW_SIZE][1] for group in groups), default=0)

    def fits(self, other: Footer, name: str) -> bool:
        """Whether the other file stores a column of this name in the same way, so that it can take its chunks."""
        if name not in self._columns or self._columns[name].layout != other._columns[name].layout:
            return False
        ours, theirs = (each.chunks(0, name) for each in (self, other))
        return all(a.codec == b.codec for a, b in zip(ours, theirs, strict=True))

    def chunks(self, block: int, name: str) -> list[Chunk]:
        columns = _items(_items(self._fields, _File.ROW_GROUPS)[block], _RowGroup.COLUMNS)
        return [Chunk(columns[leaf][_Column.METADATA][1]) for leaf in self._columns[name].leaves]

    def with_blocks(self, blocks: Sequence[tuple[int, Sequence[Chunk]]]) -> bytes:
        """The end of a file with this schema, whose row groups have these numbers of rows and these chunks."""
        groups = [_row_group(rows, chunks) for rows, chunks in blocks]
        total = sum(rows for rows, _ in blocks)
        data = thrift.encode(
            self._fields | {_File.ROWS: (I64, total), _File.ROW_GROUPS: (LIST, (STRUCT, groups))}
        )
        return data + len(data).to_bytes(4, "little") + MAGIC

    def _find_columns(self) -> dict[str, _TopLevel]:
        """The schema is a tree, listed depth first after its root."""
        elements = _items(self._fields, _File.SCHEMA)
        orders = _items(self._fields, _File.COLUMN_ORDERS) if _File.COLUMN_ORDERS in self._fields else []
        columns = {}
        stop = 1
        leaves = range(0)
        while stop < len(elements):
            start = stop
            leaves = range(leaves.stop, leaves.stop)
            unseen = 1
            while unseen:
                _, children = elements[stop].get(_Element.CHILDREN, (None, 0))
                leaves = range(leaves.start, leaves.stop + (not children))
                unseen += children - 1
                stop += 1
            name = elements[start][_Element.NAME][1].decode()
            columns[name] = _TopLevel((elements[start:stop], orders[leaves.start : leaves.stop]), leaves)
        return columns


def _items(fields: Struct, number: int) -> list[Any]:
    _, (_, items) = fields[number]
    assert isinstance(items, list)
    return items


def _row_group(rows: int, chunks: Sequence[Chunk]) -> Struct:
    columns = [{_Column.START: (I64, 0), _Column.METADATA: (STRUCT, each.metadata)} for each in chunks]
    return {
        _RowGroup.COLUMNS: (LIST, (STRUCT, columns)),
        _RowGroup.RAW_SIZE: (I64, sum(each.raw_size for each in chunks)),
        _RowGroup.ROWS: (I64, rows),
        _RowGroup.START: (I64, chunks[0].start),
        _RowGroup.SIZE: (I64, sum(each.size for each in chunks)),
    }
