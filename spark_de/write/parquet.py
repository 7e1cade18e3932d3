"""Write one Parquet file that Java Paimon reads, and collect its statistics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spark_de.expr import ColumnStats
from spark_de.format import options
from spark_de.format.arrow_types import to_arrow
from spark_de.format.features import parquet_codec
from spark_de.format.metadata.statistics import chunk_stats
from spark_de.format.nested import join_list, join_struct, null_mask, relabel, split_list
from spark_de.format.types import FLOATS, ORDERED, DataType, Field
from spark_de.write.encodings import DELTA, DICTIONARY, choose_encodings
from spark_de.write.target import Target

ROW_GROUP_BYTES = 32 * 2**20
ROW_GROUP_ROWS = 2**17
_NESTED_IDS = 536870911  # Java numbers list elements and map entries from here


def _physical(name: str, of: DataType, own_id: int, owner: int, depth: int = 0) -> pa.Field:
    """An Arrow field that becomes the Parquet column, with the field ids, that Java would write."""
    step = 1024 * owner + depth + 1
    if of.kind == "ROW":
        stored = pa.struct([_physical(each.name, each.type, each.id, each.id) for each in of.fields])
    elif of.kind in ("MAP", "MULTISET"):
        key = _physical("key", of.entry[0], _NESTED_IDS - step, owner, depth + 1).with_nullable(False)
        stored = pa.map_(key, _physical("value", of.entry[1], _NESTED_IDS + step, owner, depth + 1))
    elif of.element is not None:
        stored = pa.list_(_physical("element", of.element, _NESTED_IDS + step, owner, depth + 1))
    else:
        stored = to_arrow(of)
    return pa.field(name, stored, metadata={"PARQUET:field_id": str(own_id)})


def _leaf_count(of: pa.DataType) -> int:
    """How many Parquet columns a type takes."""
    return sum(_leaf_count(of.field(index).type) for index in range(of.num_fields)) if of.num_fields else 1


def _with_variant_parts(array: pa.Array) -> pa.Array:
    """pyarrow 21 refuses a NULL in the parts of a VARIANT even where the VARIANT itself is NULL."""
    of = array.type
    if pa.types.is_struct(of):
        members = (_with_variant_parts(array.field(place)) for place in range(of.num_fields))
        filled = [
            values.fill_null(b"") if member.type == pa.binary() and not member.nullable else values
            for member, values in zip(of, members, strict=True)
        ]
        return join_struct(of, filled, null_mask(array))
    if pa.types.is_nested(of):
        lengths, items = split_list(array)
        parts = items.flatten() if pa.types.is_map(of) else [items]
        return join_list(of, lengths, list(map(_with_variant_parts, parts)), null_mask(array))
    return array


class ParquetFileWriter:
    """Holds one row group in memory, and opens its file when the first is full."""

    def __init__(
        self, target: Target, path: str, fields: Sequence[Field], file_size: int | None = None
    ) -> None:
        self._target = target
        self._path = path
        self._fields = fields
        self._schema = pa.schema([_physical(field.name, field.type, field.id, field.id) for field in fields])
        chosen = target.option(options.ROW_GROUP_SIZE)
        self._most_rows = 2**24 if chosen else ROW_GROUP_ROWS
        self._most_bytes = max(min(chosen or ROW_GROUP_BYTES, (file_size or 2**62) // 2), 1)
        self._pending: list[pa.RecordBatch] = []
        self._pending_rows = self.buffered = 0
        self._types = {field.id: of for field, of in zip(fields, self._schema.types, strict=True)}
        self._nulls = dict.fromkeys(self._types, 0)
        self._with_nan: set[int] = set()
        self._sink: Any = None
        self._writer: Any = None

    @property
    def size(self) -> int:
        """Bytes in the file so far."""
        return int(self._sink.tell()) if self._sink else 0

    def write(self, columns: Sequence[pa.Array]) -> None:
        stored = [self._stored(field, column) for field, column in zip(self._fields, columns, strict=True)]
        batch = pa.RecordBatch.from_arrays(stored, schema=self._schema)
        row_bytes = batch.nbytes / max(batch.num_rows, 1)
        while batch.num_rows:
            room = min(
                self._most_rows - self._pending_rows, int((self._most_bytes - self.buffered) / row_bytes) + 1
            )
            part = batch.slice(0, room)
            batch = batch.slice(min(room, batch.num_rows))
            self._pending.append(part)
            self._pending_rows += part.num_rows
            self.buffered += int(part.num_rows * row_bytes) + 1
            if self._pending_rows >= self._most_rows or self.buffered >= self._most_bytes:
                self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        table = pa.Table.from_batches(self._pending)
        self._pending = []
        self._pending_rows = 0
        self.buffered = 0
        self._write_block(table)

    def _stored(self, field: Field, column: pa.Array) -> pa.Array:
        """The column as Arrow's writer takes it. Counts what a footer will not tell."""
        has_nan = field.type.kind in FLOATS and pc.is_nan(column).true_count > 0
        self._count(field, column.null_count, has_nan)
        stored = relabel(column, self._types[field.id])
        return (
            _with_variant_parts(stored) if any(of.kind == "VARIANT" for of in field.type.walk()) else stored
        )

    def _count(self, field: Field, nulls: int, may_have_nan: bool) -> None:
        self._nulls[field.id] += nulls
        if may_have_nan and field.type.kind in FLOATS:
            self._with_nan.add(field.id)

    def _write_block(self, table: pa.Table) -> None:
        if self._writer is None:
            self._sink = self._target.store.open_output(self._path)
            self._writer = self._arrow_writer(self._sink, table)
        self._writer.write_table(table, row_group_size=table.num_rows)

    def _finish(self) -> pq.FileMetaData:
        self._writer.close()
        return self._writer.writer.metadata

    def _arrow_writer(self, sink: Any, first: pa.Table) -> pq.ParquetWriter:
        encodings = choose_encodings(first)
        codec = parquet_codec(self._target.schema)
        return pq.ParquetWriter(
            sink,
            first.schema,
            compression=codec,
            compression_level=self._target.option(options.ZSTD_LEVEL) if codec == "zstd" else None,
            use_dictionary=[leaf for leaf, encoding in encodings.items() if encoding == DICTIONARY],
            column_encoding={leaf: encoding for leaf, encoding in encodings.items() if encoding == DELTA},
            write_statistics=[field.name for field in self._fields if field.type.kind in ORDERED],
            store_schema=False,
            store_decimal_as_integer=True,
            write_page_checksum=True,
            write_batch_size=max(1, min(8192, first.num_rows * 2**20 // max(first.nbytes, 1))),
        )

    def close(self) -> tuple[int, list[ColumnStats]]:
        """The file's size and each column's statistics."""
        self.flush()
        metadata = self._finish()
        size = self.size
        self._sink.close()
        leaf = 0
        blocks = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        stats = []
        for field in self._fields:
            of = self._types[field.id]
            parts = [chunk_stats(block.column(leaf), field.type, of, block.num_rows) for block in blocks]
            # Parquet leaves NaN out of its bounds, while to Spark and Paimon it is the largest value.
            low, high = (None, None) if field.id in self._with_nan else _bounds(parts)
            stats.append(ColumnStats(low, high, self._nulls[field.id], metadata.num_rows))
            leaf += _leaf_count(of)
        return size, stats

    def abandon(self) -> None:
        try:
            if self._writer is not None:
                self._writer.close()
        finally:
            if self._sink is not None:
                self._sink.close()


def _bounds(parts: Sequence[ColumnStats | None]) -> tuple[Any, Any]:
    filled = [part for part in parts if part is None or part.null_count != part.row_count]
    known = [part for part in filled if part is not None and part.min is not None and part.max is not None]
    if not known or len(known) < len(filled):
        return None, None
    return min(part.min for part in known), max(part.max for part in known)
