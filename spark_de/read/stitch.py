"""Stitch the files of a range group into batches, by position and without copying columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from spark_de.errors import CorruptTable
from spark_de.format.arrow_types import arrow_schema, to_arrow
from spark_de.format.features import check_columns
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import join_struct
from spark_de.format.types import ROW_ID, SEQUENCE_NUMBER, DataType, Field
from spark_de.format.values import from_internal
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile
from spark_de.layout.groups import RangeGroup
from spark_de.read.blobs import BlobColumn
from spark_de.read.files import OpenFile
from spark_de.read.padding import has_chars, padded
from spark_de.storage import Store

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions

BATCH_ROWS = 32_768
#: Not a column of any table: a row's place in its group.
POSITION = Field(-2, "\0position", DataType("BIGINT"))


@dataclass
class _Lane:
    """Fields that come from the same files: each stretch of rows, with its provider if it has one."""

    segments: list[tuple[range, GroupFile | None]]
    fields: list[Field]


class GroupReader:
    """Gives `fields` for every slot of a group, hidden rows included, with BLOBs as descriptors.

    Only the files that provide a wanted field are opened.
    """

    def __init__(
        self,
        store: Store,
        schema: Schema,
        group: RangeGroup,
        fields: Sequence[Field],
        *,
        threads: bool = False,
        opened: dict[str, OpenFile] | None = None,
    ) -> None:
        check_columns(schema, fields, "read")
        self.store = store
        self.schema = schema
        self.group = group
        self.fields = fields
        self.threads = threads
        self._with_chars = [
            index for index, field in enumerate(fields) if has_chars(field.type) and not field.type.has_blobs
        ]
        self.arrow_schema = arrow_schema(fields, descriptors=True)
        self._partition = dict(
            zip((f.id for f in schema.partition_fields), group.partition.values, strict=True)
        )
        self._files = {} if opened is None else opened
        self._blobs: dict[int, BlobColumn] = {}
        lanes: dict[tuple[str | None, ...], _Lane] = {}
        for field in {field.id: field for field in fields}.values():
            for segments, part in self._sources(field):
                key = tuple(held.file.name if held else None for _, held in segments)
                lanes.setdefault(key, _Lane(segments, [])).fields.append(part)
        self._lanes = list(lanes.values())

    def _sources(self, field: Field) -> list[tuple[list[tuple[range, GroupFile | None]], Field]]:
        group = self.group
        if field.id in self._partition:
            return []
        providers = group.providers(field)
        if not providers and not field.type.nullable and field.id in self.schema.by_id:
            raise CorruptTable(
                f"No file holds the NOT NULL column `{field.name}` beside {group.anchor.name}."
            )
        if field.id in self.schema.blob_ids:
            if files := group.holders(field.id, "blob"):
                self._blobs[field.id] = BlobColumn(self.store, self.schema, files)
            return []
        if not group.is_split(field.id):
            return [(group.segments(field.id), field)] if providers else []
        members = field.type.fields
        return [
            (
                [(group.rows, held)],
                field.with_members(tuple(m for m in members if group.provider(field.id, m.id) is held)),
            )
            for held in providers
        ]

    def open(self, held: GroupFile) -> OpenFile:
        if held.file.name not in self._files:
            self._files[held.file.name] = OpenFile(self.store, self.schema, held, self.threads)
        return self._files[held.file.name]

    def files_for(self, rows: range) -> list[OpenFile]:
        """The normal and vector files that a read of these rows will open."""
        segments = (segment for lane in self._lanes for segment in lane.segments)
        files = [self.open(held) for own, held in segments if held and ranges.common(own, rows)]
        return list(dict.fromkeys(files))

    def read(
        self, spans: Sequence[range], batch_rows: int = BATCH_ROWS
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches over sorted, disjoint row-id ranges, each with its first row id."""
        streams = [self._stream(lane, spans, batch_rows) for lane in self._lanes]
        heads: list[list[pa.Array]] = [[] for _ in streams]
        for span in spans:
            start = span.start
            while start < span.stop:
                heads = [head or next(stream) for head, stream in zip(heads, streams, strict=True)]
                count = min(span.stop - start, batch_rows, *(len(head[0]) for head in heads))
                parts = [
                    head if len(head[0]) == count else [c.slice(0, count) for c in head] for head in heads
                ]
                heads = [[] if len(head[0]) == count else [c.slice(count) for c in head] for head in heads]
                yield start, self._assemble(range(start, start + count), parts)
                start += count

    def take(self, row_ids: Positions) -> pa.RecordBatch:
        for lane in self._lanes:  # before threads share them
            for _, held in lane.segments:
                if held:
                    self.open(held)
        takes = [partial(self._take, lane, row_ids) for lane in self._lanes]
        parts = self.store.together(takes) if self.threads else [take() for take in takes]
        return self._assemble(row_ids, parts)

    def _stream(self, lane: _Lane, spans: Sequence[range], batch_rows: int) -> Iterator[list[pa.Array]]:
        for rows, held in lane.segments:
            wanted = [part for span in spans if (part := ranges.common(span, rows))]
            if held and wanted:
                yield from self.open(held).read(lane.fields, wanted, batch_rows)
            elif wanted:
                total = sum(map(len, wanted))
                for done in range(0, total, 1024):
                    yield _nulls(lane.fields, min(1024, total - done))

    def _take(self, lane: _Lane, row_ids: Positions) -> list[pa.Array]:
        parts = [
            self.open(held).take(lane.fields, wanted) if held else _nulls(lane.fields, len(wanted))
            for rows, held in lane.segments
            if len(wanted := row_ids[ranges.inside(row_ids, rows)])
        ]
        return (
            parts[0] if len(parts) == 1 else [pa.concat_arrays(chunks) for chunks in zip(*parts, strict=True)]
        )

    def _assemble(self, row_ids: Positions | range, parts: Sequence[Sequence[pa.Array]]) -> pa.RecordBatch:
        found: dict[int, list[pa.Array]] = {}
        for lane, columns in zip(self._lanes, parts, strict=True):
            for field, column in zip(lane.fields, columns, strict=True):
                found.setdefault(field.id, []).append(column)
        columns = [
            self._column(field, of, row_ids, found.get(field.id, []))
            for field, of in zip(self.fields, self.arrow_schema.types, strict=True)
        ]
        for index in self._with_chars:
            columns[index] = padded(columns[index], self.fields[index].type)
        if not columns:
            return pa.record_batch({"": pa.nulls(len(row_ids))}).select([])
        return pa.RecordBatch.from_arrays(columns, schema=self.arrow_schema)

    def _column(
        self, field: Field, of: pa.DataType, row_ids: Positions | range, stored: list[pa.Array]
    ) -> pa.Array:
        count = len(row_ids)
        if field.id == POSITION.id:
            return _longs(_listed(row_ids) - self.group.rows.start)
        if field.id in (ROW_ID.id, SEQUENCE_NUMBER.id):
            sequence = self.group.normal[0].file.max_sequence
            implied = _longs(_listed(row_ids) if field.id == ROW_ID.id else np.full(count, sequence))
            # Rewritten files of plain row-tracking tables store these two.
            return stored[0].fill_null(implied) if stored else implied
        if len(stored) == 1 and stored[0].type == of:
            return stored[0]
        if stored:
            return _join_members(field, stored)
        if field.id in self._partition:
            return pa.repeat(from_internal([self._partition[field.id]], field.type)[0], count)
        return (
            self._blobs[field.id].locate(_listed(row_ids))[0]
            if field.id in self._blobs
            else pa.nulls(count, of)
        )


def _listed(row_ids: Positions | range) -> Positions:
    return np.arange(row_ids.start, row_ids.stop) if isinstance(row_ids, range) else row_ids


def _longs(values: np.ndarray) -> pa.Array:
    """`pa.array` would import pandas, which takes a new worker longer than most scans."""
    buffer = pa.py_buffer(np.ascontiguousarray(values, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(values), [None, buffer], 0)


def _nulls(fields: Sequence[Field], count: int) -> list[pa.Array]:
    return [pa.nulls(count, to_arrow(field.type)) for field in fields]


def _join_members(field: Field, parts: list[pa.Array]) -> pa.Array:
    """One struct from files that each hold some members. It is NULL only if it is NULL in all."""
    import pyarrow.compute as pc

    found = {m.name: column for part in parts for m, column in zip(part.type, part.flatten(), strict=True)}
    count = len(parts[0])
    of = to_arrow(field.type)
    members = [found[m.name] if m.name in found else pa.nulls(count, m.type) for m in of]
    return join_struct(of, members, reduce(pc.and_, (part.is_null() for part in parts)))
