"""Read rows in order to tell whether they have changed.

A media file or a member of a shard counts by a digest of its bytes. That is kept beside its index, so the bytes are
read for it once, and a later change of the source does not alter what a snapshot had.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress

import numpy as np
import pyarrow as pa

from spark_de.errors import CorruptTable, StorageError, Unsupported
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import ROW_ID, Field
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.blobs import with_bytes, with_bytes_or_error
from spark_de.read.scan.rows import Scan
from spark_de.read.stamps import MediaStamps, indexed_links
from spark_de.storage import Store
from spark_de.values.hashing import digest, hash_values
from spark_de.write import sidecar

_BATCH_ROWS = 4096
_UNKNOWN = 0


def hashable_batches(
    store: Store, schema: Schema, fields: Sequence[Field], pieces: Iterable[Piece], *, strict: bool = False
) -> Iterator[pa.RecordBatch]:
    """The live rows. Linked bytes that cannot be read count as changed.

    If `strict`, it raises for those that the source has replaced or removed, since a sync may find them unchanged.
    """
    scan = Scan(store, schema, tuple(fields), batch_rows=_BATCH_ROWS)
    if adopted.source_format(schema) not in adopted.LINKED:
        yield from scan.batches(pieces)
        return
    for piece in pieces:
        linked = indexed_links(schema, piece.group).intersection(field.name for field in fields)
        yield from _with_digests(scan, sorted(linked), piece, strict) if linked else scan.batches([piece])


def _with_digests(scan: Scan, linked: list[str], piece: Piece, strict: bool) -> Iterator[pa.RecordBatch]:
    store, schema = scan.store, scan.schema
    digests = _Digests(store, schema, piece.group, linked, strict)
    others = [field.name for field in scan.fields if field.type.has_blobs and field.name not in linked]
    fields = scan.fields if ROW_ID in scan.fields else (*scan.fields, ROW_ID)
    for batch in Scan(store, schema, fields, descriptors=True, batch_rows=_BATCH_ROWS).batches([piece]):
        yield from with_bytes(store, schema, digests.put_into(batch).select(range(len(scan.fields))), others)
    digests.save()


class _Digests:
    """Of some columns, for each row of an index."""

    def __init__(
        self, store: Store, schema: Schema, group: RangeGroup, names: list[str], strict: bool
    ) -> None:
        self._strict = strict
        self._store = store
        self._schema = schema
        self._group = group
        self._index_name = group.normal[-1].file.name
        self._names = names
        self._known = {name: self._load(name) for name in names}
        self._stamped: MediaStamps | None = None
        #: For bytes that cannot be read. A replaced file comes into another index, and so gets another.
        self._stand_in = np.uint64(int(digest(self._index_name)[:16], 16))

    def put_into(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        positions = self._positions(batch)
        is_null = {name: batch[name].is_null().to_numpy(zero_copy_only=False) for name in self._names}
        is_due = np.any(
            [(own[positions] == _UNKNOWN) & ~is_null[name] for name, own in self._known.items()], 0
        )
        if is_due.any():
            self._learn(batch.select([*self._names, ROW_ID.name]).filter(is_due))
        for name, own in self._known.items():
            known = own[positions]
            digests = pa.array(np.where(known == _UNKNOWN, self._stand_in, known), mask=is_null[name])
            batch = batch.set_column(batch.schema.get_field_index(name), name, digests)
        return batch

    def save(self) -> None:
        """A reader may not be allowed to."""
        with suppress(StorageError, Unsupported):
            for name, own in self._known.items() if self._stamped else ():
                sidecar.write_table(self._store, self._path(name), pa.table({"digest": own}))

    def _learn(self, rows: pa.RecordBatch) -> None:
        self._stamped = self._stamped or MediaStamps(self._store, self._schema, self._group, self._names)
        found = with_bytes_or_error(self._store, self._schema, self._stamped(rows), self._names)
        with nullcontext() if self._strict else suppress(CorruptTable):  # which a shard raises
            for batch, error in found:
                if self._strict and isinstance(error, CorruptTable):
                    raise error
                for name, own in self._known.items() if error is None else ():
                    own[self._positions(batch)] = hash_values(batch[name])

    def _positions(self, batch: pa.RecordBatch) -> np.ndarray:
        return np.subtract(batch[ROW_ID.name], self._group.rows.start)

    def _load(self, name: str) -> np.ndarray:
        table = sidecar.read_table(self._store, self._path(name))
        return table[0].to_numpy().copy() if table else np.full(len(self._group.rows), _UNKNOWN, np.uint64)

    def _path(self, name: str) -> str:
        return _path(self._schema.by_name[name].id, self._index_name)


def carry_digests(store: Store, field_id: int, old_index: str, positions: np.ndarray, new_index: str) -> None:
    """To an index that has the rows at some positions of another."""
    if table := sidecar.read_table(store, _path(field_id, old_index)):
        sidecar.write_table(store, _path(field_id, new_index), table.take(positions))


def _path(field_id: int, index_name: str) -> str:
    return f"{adopted.FOLDER}/digests-{field_id}-{index_name}"
