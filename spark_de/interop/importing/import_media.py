"""A folder of files as rows that point at each file's bytes."""

from __future__ import annotations

import mimetypes
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.storage import FileInfo, Store

BLOB_COLUMN = "content"
_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "name": pa.string(),
        "size": pa.int64(),
        "media_type": pa.string(),
        "modified": pa.timestamp("us", "UTC"),
        BLOB_COLUMN: pa.struct({"uri": pa.string(), "offset": pa.int64(), "length": pa.int64()}),
    }
)
_BATCH_ROWS = 4096
_NEWER_TYPES = {
    ".avif": "image/avif",
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".mkv": "video/matroska",
    ".ogg": "audio/ogg",
    ".webp": "image/webp",
}


def read_media(store: Store, files: Sequence[FileInfo]) -> pa.RecordBatchReader:
    # Python's own table, not the machine's, so that every machine gives the same rows.
    media_types = {**mimetypes.MimeTypes().types_map[True], **_NEWER_TYPES}

    def row(file: FileInfo) -> dict[str, Any]:
        url = store.url(file.path)
        name = posixpath.basename(url)
        try:
            url.encode()
        except UnicodeEncodeError:
            raise InvalidInput(f"The name {url!a} is not valid UTF-8. Rename the file.") from None
        return {
            "path": file.path,
            "name": name,
            "size": file.size,
            "media_type": media_types.get(posixpath.splitext(name)[1].lower(), "application/octet-stream"),
            "modified": round(file.modified * 1e6),
            # To its end, so that a file that is replaced by a longer one is not cut short.
            BLOB_COLUMN: {"uri": url, "offset": 0, "length": -1},
        }

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, len(files), _BATCH_ROWS):
            yield pa.RecordBatch.from_pylist(
                [row(file) for file in files[start : start + _BATCH_ROWS]], _SCHEMA
            )

    return pa.RecordBatchReader.from_batches(_SCHEMA, batches())
