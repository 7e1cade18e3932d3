"""Read ORC, Avro, Vortex and Lance data files through the same calls as Parquet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from spark_de.errors import Unsupported
from spark_de.expr.zones import to_wall_clock
from spark_de.format import options
from spark_de.format.arrow_types import to_arrow
from spark_de.format.data import foreign_files
from spark_de.format.nested import join_items, join_struct, null_mask, split_items
from spark_de.format.types import DataType, Field
from spark_de.storage import Store

Batches = Iterator[tuple[int, pa.RecordBatch]]


class OrcSource:
    """By default Java stores an instant as if its time in UTC were a local time, and does not say of which zone."""

    def __init__(self, source: pa.NativeFile, fields: Sequence[Field], stored: Mapping[str, str]) -> None:
        from pyarrow import orc

        self._writer_zone = options.ORC_WRITER_ZONE(stored)
        is_legacy = options.ORC_LEGACY_INSTANTS(stored)
        self._shifted = {f.name: f.type for f in fields if is_legacy and _has_instants(f.type)}
        self._file = orc.ORCFile(source)
        self.names = self._file.schema.names
        self.row_count = self._file.nrows

    def read(self, names: Sequence[str], spans: Sequence[range], batch_rows: int) -> Batches:
        position = 0
        for index in range(self._file.nstripes):
            try:
                stripe = self._file.read_stripe(index, list(names))
            except pa.ArrowInvalid as error:
                if "out of range for nanosecond" not in str(error):
                    raise
                raise Unsupported(
                    "pyarrow cannot read ORC timestamps outside the years 1678 to 2261. Leave that column out, "
                    "or have Apache Paimon compact the table with `file.format` = parquet."
                ) from error
            stripe = pa.record_batch(
                {name: self._corrected(name, stripe[name]) for name in stripe.schema.names}
            )
            for offset in range(0, stripe.num_rows, batch_rows):
                yield position + offset, stripe.slice(offset, batch_rows)
            position += stripe.num_rows

    def _corrected(self, name: str, values: pa.Array) -> pa.Array:
        if name not in self._shifted or values.null_count == len(values):
            return values
        if self._writer_zone is None:
            raise Unsupported(
                f"`{name}` has instants in an ORC file, which Java shifts by its machine's time zone. Name the zone of "
                f"the machine that wrote them in the table option `{options.ORC_WRITER_ZONE.key}`, such as UTC."
            )
        return _unshifted(values, self._shifted[name], self._writer_zone)


def _has_instants(of: DataType) -> bool:
    return any(part.kind == "TIMESTAMP_LTZ" for part in of.walk())


def _unshifted(array: pa.Array, of: DataType, zone: str) -> pa.Array:
    if not _has_instants(of):
        return array
    if of.kind == "TIMESTAMP_LTZ":
        micros, nanos = np.divmod(array.cast(pa.int64()).fill_null(0).to_numpy(), 1000)
        is_null = array.is_null().to_numpy(zero_copy_only=False)
        return pa.array(to_wall_clock(micros, zone) * 1000 + nanos, array.type, mask=is_null)
    if of.kind == "ROW":
        types = {member.name: member.type for member in of.fields}
        pairs = zip(array.type.names, array.flatten(), strict=True)
        return join_struct(
            array.type, [_unshifted(part, types[name], zone) for name, part in pairs], null_mask(array)
        )
    lengths, keys, items = split_items(array)
    if keys is None:
        return join_items(lengths, None, _unshifted(items, of.item, zone), null_mask(array))
    sides = [_unshifted(part, side, zone) for part, side in zip((keys, items), of.entry, strict=True)]
    return join_items(lengths, sides[0], sides[1], null_mask(array))


class AvroSource:
    def __init__(self, source: pa.NativeFile, fields: Sequence[Field]) -> None:
        import fastavro

        self._source = source
        self._types = {
            f.name: replace(f.type, kind="BYTES") if f.type.kind == "BLOB" else f.type for f in fields
        }
        blocks = fastavro.block_reader(source)
        definition: Any = blocks.writer_schema
        if isinstance(definition, list):  # Java's column files have a row type that may be null
            definition = definition[-1]
        self.names = [field["name"] for field in definition["fields"]]
        self.row_count = sum(block.num_records for block in blocks)

    def read(self, names: Sequence[str], spans: Sequence[range], batch_rows: int) -> Batches:
        import fastavro

        # Each reader has its own position, as two may be under way at once.
        records: Iterator[Any] = fastavro.reader(self._source.get_stream(0, self._source.size()))
        position = 0
        while rows := list(islice(records, min(batch_rows, 4096))):
            columns = {
                name: pa.array([_plain(row[name], of) for row in rows], to_arrow(of))
                for name, of in self._types.items()
                if name in names
            }
            yield position, pa.record_batch(columns)
            position += len(rows)


def _plain(value: Any, of: DataType) -> Any:
    """Avro stores a map with keys other than text as a list of records."""
    if value is None:
        return None
    if of.kind in ("MAP", "MULTISET"):
        pairs = value.items() if isinstance(value, dict) else (entry.values() for entry in value)
        return [(_plain(key, of.entry[0]), _plain(item, of.entry[1])) for key, item in pairs]
    if of.element is not None:
        return [_plain(item, of.element) for item in value]
    return {f.name: _plain(value[f.name], f.type) for f in of.fields} if of.fields else value


class ForeignSource:
    def __init__(self, store: Store, path: str, format: str, fields: Sequence[Field]) -> None:
        self._file = (store, path, format)
        self.names = [field.name for field in fields]
        self.row_count = foreign_files.count_rows(*self._file)

    def read(self, names: Sequence[str], spans: Sequence[range], batch_rows: int) -> Batches:
        for span in spans:
            position = span.start
            for batch in foreign_files.read_file(*self._file, names, span.start, span.stop):
                yield position, batch
                position += batch.num_rows
