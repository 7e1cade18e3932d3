"""Read the live rows of groups that pass a filter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from spark_de.errors import CorruptTable
from spark_de.expr import Expression
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import ranges
from spark_de.layout.splits import Piece, sizer
from spark_de.read.blobs import check_links, with_bytes
from spark_de.read.deletes import hidden_rows
from spark_de.read.files import OpenFile, TooLargeToTake
from spark_de.read.key_copies import can_stand_in, with_key_copy
from spark_de.read.prefetch import read_ahead
from spark_de.read.scan.skipping import matching_spans
from spark_de.read.stamps import MediaStamps
from spark_de.read.stitch import BATCH_ROWS, GroupReader
from spark_de.storage import Store
from spark_de.values.large import rows_that_repeat

#: Up to this many rows of a group are fetched by position. Three rows of 3 million take 30 ms instead of 210 ms.
_SPARSE = 4096
_SMALL_GROUP_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Scan:
    """What to read, picklable. Hidden rows are dropped before `where` or anything else sees them.

    With `exact` off, `where` only skips row groups and someone else filters the rows. With `checks_stamps`, a media
    file that was replaced since the last sync is an error, as it must be for a copy that is never made again.
    """

    store: Store
    schema: Schema
    fields: tuple[Field, ...]
    where: Expression | None = None
    exact: bool = True
    descriptors: bool = False
    batch_rows: int = BATCH_ROWS
    threads: bool = False
    checks_stamps: bool = False

    @cached_property
    def arrow_schema(self) -> pa.Schema:
        return arrow_schema(self.fields, descriptors=self.descriptors)

    @cached_property
    def needed(self) -> tuple[Field, ...]:
        """`fields`, then the columns that only the filter needs."""
        names = (
            self.where.columns - {field.name for field in self.fields} if self.where and self.exact else ()
        )
        return (*self.fields, *(self.schema.column(name, system=True) for name in sorted(names)))

    def batches(
        self, pieces: Iterable[Piece], opened: dict[str, OpenFile] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Non-empty batches in row-id order. `opened` keeps the files open for another read of the same pieces."""
        where = self.where if self.exact else None
        tested = [field.name for field in self.needed if where and self._tests_bytes(where, field)]
        wanted = [] if self.descriptors else [field.name for field in self.fields if field.type.has_blobs]
        is_stamped = self.checks_stamps and adopted.source_format(self.schema) == adopted.MEDIA
        read = partial(self._stamped if is_stamped else self._live, opened=opened)
        for stream in read_ahead(self.store, pieces, read, self.is_small):
            for batch in stream:
                if where is not None:
                    parts = with_bytes(self.store, self.schema, batch, tested)
                    batch = _keep(
                        batch, pa.concat_arrays([where.evaluate(part) for part in parts]), len(self.fields)
                    )
                if batch.num_rows:
                    check_links(self.store, self.schema, batch)
                    yield from with_bytes(self.store, self.schema, batch, wanted)

    def is_small(self, piece: Piece) -> bool:
        return sizer(self.needed)(piece.group) <= _SMALL_GROUP_BYTES

    def _tests_bytes(self, where: Expression, field: Field) -> bool:
        """A descriptor tells whether a BLOB is NULL, but a view does not."""
        used = where.columns if field.id in self.schema.view_ids else where.value_columns
        return field.type.has_blobs and field.name in used

    def _begin(self, piece: Piece, reader: GroupReader) -> np.ndarray:
        """The group's hidden rows. Meanwhile a remote store opens the files that will surely be read."""
        group = piece.group
        read_hidden = partial(hidden_rows, self.store, self.schema, group.deletion, group.rows)
        is_gone = group.deletion and group.deletion.slot.cardinality == len(group.rows)
        if self.store.is_local or is_gone or self.where is not None or piece.only is not None:
            return read_hidden()
        requests: list[Callable[[], Any]] = [read_hidden]
        requests += [partial(getattr, file, "source") for file in reader.files_for(piece.rows)]
        return np.asarray(self.store.together(requests)[0])

    def _with_keys_if_gone(self, reader: GroupReader) -> GroupReader:
        """If the source's file is gone, its keys can still be read beside the table's own columns."""
        try:
            _ = reader.open(reader.group.normal[-1]).source
        except CorruptTable:
            group = with_key_copy(self.store, self.schema, reader.group, self.needed)
            return GroupReader(self.store, self.schema, group, self.needed, threads=self.threads)
        return reader

    def _stamped(self, piece: Piece, opened: dict[str, OpenFile] | None) -> Iterator[pa.RecordBatch]:
        stamped = MediaStamps(self.store, self.schema, piece.group, [field.name for field in self.needed])
        with_ids = replace(self, fields=tuple(dict.fromkeys((*self.needed, ROW_ID))))
        for batch in with_ids._live(piece, opened):
            yield stamped(batch).select(range(len(self.needed)))

    def _live(self, piece: Piece, opened: dict[str, OpenFile] | None) -> Iterator[pa.RecordBatch]:
        group = piece.group
        only = piece.only
        reader = GroupReader(self.store, self.schema, group, self.needed, threads=self.threads, opened=opened)
        if can_stand_in(self.schema, group, self.needed):
            reader = self._with_keys_if_gone(reader)
        hidden = self._begin(piece, reader)
        if only is not None:
            only = np.setdiff1d(only, hidden, assume_unique=True)
        if len(hidden) == len(group.rows) or (only is not None and not len(only)):
            return
        batch_rows = min(self.batch_rows, rows_that_repeat(self.where.constant_bytes if self.where else 0))
        batch_rows = min(batch_rows, len(piece.rows))  # so that the first few rows take no whole row group
        if only is not None and len(only) <= min(_SPARSE, batch_rows):
            with suppress(TooLargeToTake):
                yield reader.take(only)
                return
        spans = [group.rows] if self.where is None else matching_spans(reader, self.where)
        within = piece.rows if only is None else range(only[0], only[-1] + 1)
        spans = [part for span in spans if (part := ranges.common(span, within))]
        listed = hidden if only is None else only
        for start, batch in reader.read(spans, batch_rows):
            rows = range(start, start + batch.num_rows)
            positions = listed[ranges.inside(listed, rows)] - start if len(listed) else listed
            if only is not None or len(positions):
                mask = np.full(batch.num_rows, only is None)
                mask[positions] = only is not None
                batch = _keep(batch, pa.array(mask), batch.num_columns)
            if batch.num_rows:
                yield batch


def _keep(batch: pa.RecordBatch, mask: pa.Array, columns: int) -> pa.RecordBatch:
    """The first `columns` columns of the rows where `mask` is true."""
    batch = batch.select(range(columns))
    count = mask.true_count
    return batch.filter(mask) if columns and 0 < count < batch.num_rows else batch.slice(0, count)
