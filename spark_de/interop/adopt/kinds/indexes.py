"""Write the Parquet files that stand for media files and shards. See `format.metadata.adopted`."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.expr import ColumnStats
from spark_de.format.data.descriptors import encode_descriptor
from spark_de.format.metadata import adopted
from spark_de.format.metadata.manifest import Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.paths import bucket_directory
from spark_de.format.types import BINARIES, DataType
from spark_de.interop.adopt.footers import Described
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.listing import TIMELESS, Listing, SourceFile
from spark_de.read.footers import read_footer
from spark_de.storage import Store
from spark_de.write.target import discard_paths


def links(places: Iterable[tuple[str, int, int] | None]) -> pa.Array:
    """As Paimon stores a URL, an offset and a length."""
    return pa.array([place and encode_descriptor(*place) for place in places], pa.binary())


def write_index(store: Store, folder: str, rows: pa.Table, stamp: str = "") -> SourceFile:
    sink = io.BytesIO()
    pq.write_table(rows, sink, compression="zstd", use_dictionary=False, write_page_checksum=True)
    data = sink.getvalue()
    path = f"{folder}/{adopted.new_name(read_footer(pa.BufferReader(data)).checksum, stamp)}"
    store.write(path, data)
    return SourceFile(path, len(data), TIMELESS)


def as_read(file: SourceFile, footer: Described) -> Described:
    """Its only binary columns are links, whose bounds say nothing about the bytes."""
    fields = [field for field in footer.fields if field.name != adopted.STAMP_COLUMN]
    linked = {field.name for field in fields if field.type.kind in BINARIES}
    return footer._replace(
        fields=tuple(replace(f, type=DataType("BLOB")) if f.name in linked else f for f in fields),
        stats={
            name: ColumnStats(None, None, own.null_count, own.row_count) if name in linked else own
            for name, own in footer.stats.items()
        },
    )


def folder_for(table_options: Mapping[str, str]) -> str:
    return bucket_directory(Schema(0, (), -1, (), (), dict(table_options)), Partition.of((), ()))


@contextmanager
def removed_on_failure(request: Request, listing: Listing) -> Iterator[None]:
    """The indexes that the listing has written, if the block fails."""
    try:
        yield
    except Exception:
        if listing.has_indexes:
            new = {file.url for file in listing.files} - {seen.file.url for seen in request.known}
            discard_paths(request.store, new)
        raise
