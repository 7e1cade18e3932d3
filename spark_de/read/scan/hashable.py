"""Read rows in order to tell whether they have changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.paths import data_path
from spark_de.format.types import Field
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.blobs import with_bytes
from spark_de.read.scan.rows import Scan
from spark_de.read.stitch import POSITION
from spark_de.storage import Store
from spark_de.storage.damage import reading

_BATCH_ROWS = 4096


def hashable_batches(
    store: Store, schema: Schema, fields: Sequence[Field], pieces: Iterable[Piece]
) -> Iterator[pa.RecordBatch]:
    """The live rows. A file of an adopted media folder counts by its link and its stamp, and is not opened.

    Its bytes may be other ones than a function has seen, since the folder changes between two syncs.
    """
    scan = Scan(store, schema, tuple(fields), batch_rows=_BATCH_ROWS)
    if adopted.source_format(schema) != adopted.MEDIA:
        yield from scan.batches(pieces)
        return
    for piece in pieces:
        in_index = piece.group.normal[-1].contents.fields if piece.group.is_adopted else {}
        if content := next((f for f in fields if f.type.has_blobs and f.id in in_index), None):
            yield from _with_stamps(store, schema, fields, content, piece)
        else:
            yield from scan.batches([piece])


def _with_stamps(
    store: Store, schema: Schema, fields: Sequence[Field], content: Field, piece: Piece
) -> Iterator[pa.RecordBatch]:
    stamps = _stamps(store, schema, piece.group)
    others = [field.name for field in fields if field.type.has_blobs and field != content]
    scan = Scan(store, schema, (*fields, POSITION), descriptors=True, batch_rows=_BATCH_ROWS)
    for batch in scan.batches([piece]):
        parts = (part.cast(pa.string()) for part in batch[content.name].flatten())
        stamped = pc.binary_join_element_wise(stamps.take(batch.columns[-1]), *parts, " ")
        batch = batch.select(range(len(fields))).set_column(fields.index(content), content.name, stamped)
        yield from with_bytes(store, schema, batch, others)


def _stamps(store: Store, schema: Schema, group: RangeGroup) -> pa.Array:
    index = group.normal[-1].file
    path = data_path(schema, index)
    with reading(store, path), store.open_input(path, index.size) as stream:
        return pq.ParquetFile(stream).read([adopted.STAMP_COLUMN])[0].combine_chunks()
