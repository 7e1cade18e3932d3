"""Notice that a linked file is not the one that an index was made of.

At the same place in another shard lie the bytes of another sample. So each link to a shard carries its stamp, which is
checked after every read. A link to a media file cannot go astray, and gets one only where a value is computed or copied
from it.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spark_de.format.data.descriptors import STAMP_MARK
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import join_struct
from spark_de.format.paths import data_path
from spark_de.format.types import ROW_ID
from spark_de.layout.groups import RangeGroup
from spark_de.storage import Store
from spark_de.storage.damage import reading


def stamped(descriptors: pa.Array, checksums: pa.Array | str) -> pa.Array:
    uris, offsets, lengths = descriptors.flatten()
    uris = pc.binary_join_element_wise(uris, checksums, STAMP_MARK)
    return join_struct(descriptors.type, [uris, offsets, lengths], descriptors.is_null())


def check_stamp(store: Store, url: str, checksum: str | None) -> None:
    """For use inside `reading`, once the bytes are in hand."""
    if checksum and checksum != adopted.checksum_of(adopted.linked_stamp(store.info(url))):
        raise ValueError("it was written anew or touched")


def indexed_links(schema: Schema, group: RangeGroup) -> set[str]:
    """The names of the columns that link to the source's bytes in a group."""
    in_index = group.normal[-1].contents.fields if adopted.is_index(group.normal[-1].file) else {}
    return {field.name for field in schema.fields if field.type.has_blobs and field.id in in_index}


class MediaStamps:
    """Stamps the links of one group's batches, which have `_ROW_ID`, if the group is of media files."""

    def __init__(self, store: Store, schema: Schema, group: RangeGroup, names: list[str]) -> None:
        index = group.normal[-1].file
        self._first_row_id = group.rows.start
        self._names = indexed_links(schema, group).intersection(
            names if adopted.source_format(schema) == adopted.MEDIA else ()
        )
        if self._names:
            path = data_path(schema, index)
            with reading(store, path), store.open_input(path, index.size) as stream:
                stamps = pq.ParquetFile(stream).read([adopted.STAMP_COLUMN])[0].to_pylist()
            self._checksums = pa.array(map(adopted.checksum_of, stamps), pa.string())

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name in self._names:
            checksums = self._checksums.take(np.subtract(batch[ROW_ID.name], self._first_row_id))
            batch = batch.set_column(
                batch.schema.get_field_index(name), name, stamped(batch[name], checksums)
            )
        return batch
