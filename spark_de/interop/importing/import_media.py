"""A folder of files as rows that point at each file's bytes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from spark_de.format.arrow_types import BLOB_DESCRIPTOR
from spark_de.interop.media_files import CONTENT, FACTS, check_names, facts, place_of
from spark_de.storage import FileInfo, Store

_SCHEMA = FACTS.append(pa.field(CONTENT, BLOB_DESCRIPTOR))
_BATCH_ROWS = 4096


def read_media(store: Store, files: Sequence[FileInfo]) -> pa.RecordBatchReader:
    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, len(files), _BATCH_ROWS):
            some = files[start : start + _BATCH_ROWS]
            urls = [store.url(file.path) for file in some]
            check_names(urls)
            yield facts(some).append_column(CONTENT, pa.array(map(place_of, urls), BLOB_DESCRIPTOR))

    return pa.RecordBatchReader.from_batches(_SCHEMA, batches())
