"""The files of a folder as rows, for an import and for an adopted folder alike."""

from __future__ import annotations

import mimetypes
import os
import posixpath
import re
from collections.abc import Sequence
from functools import cache

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.storage import FileInfo

PATH, CONTENT = "path", "content"
#: The columns beside `CONTENT`.
FACTS = pa.schema(
    {
        PATH: pa.string(),
        "name": pa.string(),
        "size": pa.int64(),
        "media_type": pa.string(),
        "modified": pa.timestamp("us", "UTC"),
    }
)
CLUTTER = re.compile(r"(^|/)(\.|__MACOSX/|(Thumbs\.db|desktop\.ini)$)")

_NEWER_TYPES = {
    ".avif": "image/avif",
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".mkv": "video/matroska",
    ".ogg": "audio/ogg",
    ".webp": "image/webp",
}


@cache
def _media_types() -> dict[str, str]:
    """Python's own table, not the machine's, so that every machine gives the same rows."""
    return {**mimetypes.MimeTypes().types_map[True], **_NEWER_TYPES}


def facts(files: Sequence[FileInfo]) -> pa.RecordBatch:
    paths = [file.path for file in files]
    check_names(paths)
    endings = (posixpath.splitext(path)[1].lower() for path in paths)
    columns = [
        paths,
        [posixpath.basename(path) for path in paths],
        [file.size for file in files],
        [_media_types().get(ending, "application/octet-stream") for ending in endings],
        [round(file.modified * 1e6) for file in files],
    ]
    return pa.record_batch(columns, FACTS)


def place_of(url: str) -> tuple[str, int, int]:
    """To its end, so that a file that is replaced by a longer one is not cut short."""
    return url, 0, -1


def check_names(paths: Sequence[str]) -> None:
    for path in paths:
        try:
            path.encode()
        except UnicodeEncodeError:
            raise InvalidInput(f"The name {path!a} is not valid UTF-8. Rename the file.") from None


def check_no_linked_folders(root: str, *, is_deep: bool = True) -> None:
    """A listing does not follow them, so their files would be left out."""
    for folder, names, _ in os.walk(root) if os.path.isabs(root) else ():
        names[:] = [name for name in names if not CLUTTER.search(f"{name}/")]
        for path in filter(os.path.islink, (os.path.join(folder, name) for name in names)):
            raise InvalidInput(f"{path} is a link to a folder. Name that folder by itself, or copy it here.")
        if not is_deep:
            return
