"""One open data file, read as the current schema's fields and checked against its manifest entry."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from spark_de.errors import Unsupported
from spark_de.format import options
from spark_de.format.arrow_types import BLOB_DESCRIPTOR, arrow_schema
from spark_de.format.data import row_sidecar
from spark_de.format.features import check_file
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import as_array
from spark_de.format.paths import data_path
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile
from spark_de.read.evolve import evolve
from spark_de.read.other_formats import AvroSource, ForeignSource, OrcSource
from spark_de.read.parquet import ParquetSource
from spark_de.read.stamps import stamped
from spark_de.storage import Store
from spark_de.storage.damage import expect, reading

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions

_FIX_FOR_SOURCE = (
    "The table adopted this file, and its source has removed or replaced it since. Call sync() to follow the "
    "source, on each branch that is read, or put the file back."
)

Source = ParquetSource | OrcSource | AvroSource | ForeignSource


class TooLargeToTake(Unsupported):
    """The rows do not fit into one batch, and must be read as a stream."""


class OpenFile:
    """Rows are addressed by row id. The file itself is opened on first use."""

    def __init__(self, store: Store, schema: Schema, held: GroupFile, threads: bool) -> None:
        check_file(held.file)
        self.store = store
        self.schema = schema
        self.threads = threads
        self.file = held.file
        self.fields = held.contents.fields
        self.path = data_path(schema, held.file)
        self._source: Source | None = None
        self._is_of_source = adopted.is_adopted(self.file) and not adopted.is_index(self.file)
        #: For the index of a shard.
        self._shard_stamp = adopted.stamp_checksum(self.file.name) if adopted.is_index(self.file) else ""

    @property
    def source(self) -> Source:
        # Before Python 3.12, `cached_property` has one lock for all instances, so files would open in turn.
        if self._source is None:
            with self._reading():
                source = self._open()
                expect("row count", source.row_count, self.file.row_count)
            self._source = source
        return self._source

    def _reading(self) -> AbstractContextManager[None]:
        return reading(self.store, self.path, _FIX_FOR_SOURCE if self._is_of_source else None)

    def _open(self) -> Source:
        fields = list(self.fields.values())
        if self.file.format in ("vortex", "lance"):
            expect("size", self.store.size(self.path), self.file.size)
            return ForeignSource(self.store, self.path, self.file.format, fields)
        stream = self.store.open_input(self.path, self.file.size)
        expect("size", stream.size(), self.file.size)
        if self._is_of_source:
            source = ParquetSource(stream, not self.store.is_on_disk(self.path), self.threads, as_spark=True)
            expect("footer's checksum", source.footer_checksum, adopted.footer_checksum(self.file.name))
            if adopted.is_stamped(self.file.name) and not options.TRUST_FOOTERS(self.schema.options):
                self._check_stamp()
            return source
        if self.file.format == "parquet":
            return ParquetSource(stream, not self.store.is_local, self.threads)
        if self.file.format == "orc":
            return OrcSource(stream, fields, self.schema.options)
        return AvroSource(stream, fields)

    def _check_stamp(self) -> None:
        """A file with other rows, or with its rows in another order, may have the size and the footer that it had."""
        stamp = self.store.info(self.path).stamp
        name = self.file.name
        if not adopted.has_stamp(name, stamp) and not self.store.exists(adopted.restamp_path(name, stamp)):
            raise ValueError("it was written anew or touched")

    def read(
        self, fields: Sequence[Field], spans: Sequence[range], batch_rows: int
    ) -> Iterator[list[pa.Array]]:
        """The columns for exactly the row ids in `spans`, which are sorted and disjoint."""
        wanted = [ranges.shift(span, -self.file.rows.start) for span in spans]
        count = 0
        with self._reading():
            for start, batch in self.source.read(self._names(fields), wanted, batch_rows):
                for span in wanted:
                    if part := ranges.common(span, range(start, start + batch.num_rows)):
                        whole = len(part) == batch.num_rows
                        yield self._evolve(
                            batch if whole else batch.slice(part.start - start, len(part)), fields
                        )
                        count += len(part)
            expect("number of readable rows", count, sum(map(len, wanted)))

    def take(self, fields: Sequence[Field], row_ids: Positions) -> list[pa.Array]:
        """The columns for some row ids, from the sidecar or from the row groups that hold them."""
        positions = row_ids - self.file.rows.start
        if sidecar := self._sidecar(len(positions)):
            with reading(self.store, sidecar):
                layout = arrow_schema(self.fields.values())
                columns = [list(self.fields).index(field.id) for field in fields]
                rows = row_sidecar.read_rows(
                    self.store, sidecar, layout, self.file.row_count, positions, columns
                )
                return self._evolve(rows, fields)
        with self._reading():
            blocks = (
                self.source.blocks if isinstance(self.source, ParquetSource) else [range(self.file.row_count)]
            )
            runs = (positions[ranges.inside(positions, block)] for block in blocks)
            spans = [range(run[0], run[-1] + 1) for run in runs if len(run)]
            taken = []
            size = 0
            for start, batch in self.source.read(self._names(fields), spans, 2**17):
                hits = positions[ranges.inside(positions, range(start, start + batch.num_rows))]
                if len(hits):
                    taken.append(batch.take(np.subtract(hits, start)))
                    size += max((column.get_total_buffer_size() for column in taken[-1].columns), default=0)
                if size >= 2**31:
                    raise TooLargeToTake("A column of these rows holds more than 2 GB. Ask for fewer rows.")
            expect("number of readable rows", sum(map(len, taken)), len(positions))
            return self._evolve(pa.Table.from_batches(taken), fields)

    def _sidecar(self, count: int) -> str | None:
        names = [name for name in self.file.extra_files if name.endswith(".row")]
        if (
            len(names) != 1
            or self.file.kind != "normal"
            or count > options.SIDECAR_MAX_ROWS(self.schema.options)
        ):
            return None
        if count >= self.file.row_count or count > self.file.row_count * options.SIDECAR_MAX_RATIO(
            self.schema.options
        ):
            return None
        readable = row_sidecar.supports(arrow_schema(self.fields.values()))
        return data_path(self.schema, self.file, names[0]) if readable else None

    def _names(self, fields: Sequence[Field]) -> list[str]:
        for field in fields:
            if reason := adopted.why_unreadable(self.fields[field.id]):
                raise Unsupported(
                    f"Cannot read `{field.name}` in {self.store.url(self.path)}. {reason} To read the other "
                    "columns, name them, or drop this one."
                )
        names = [self.fields[field.id].name for field in fields]
        if missing := [name for name in names if name not in self.source.names]:
            raise ValueError(f"it lacks the column `{min(missing)}`")
        return names

    def _evolve(self, data: pa.RecordBatch | pa.Table, fields: Sequence[Field]) -> list[pa.Array]:
        columns = dict(zip(data.schema.names, data.columns, strict=True))
        pairs = ((self.fields[field.id], field) for field in fields)
        found = [evolve(as_array(columns[old.name]), old.type, new.type, new.name) for old, new in pairs]
        if self._shard_stamp:
            return [
                stamped(each, self._shard_stamp) if each.type == BLOB_DESCRIPTOR else each for each in found
            ]
        return found
