"""Open one BLOB as a file."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa

from spark_de.errors import InvalidInput, NotFound
from spark_de.format.arrow_types import BLOB_DESCRIPTOR
from spark_de.format.data.descriptors import as_view, split_stamp
from spark_de.read.blobs import FIX_FOR_LINK
from spark_de.read.stamps import check_stamp
from spark_de.read.views import resolved
from spark_de.storage import Store
from spark_de.storage.damage import reading


def open_payload(
    store: Store, uri: str, offset: int, length: int, buffer_size: int = io.DEFAULT_BUFFER_SIZE
) -> BinaryIO:
    """One BLOB as a seekable file that reads only what is asked for."""
    if as_view(uri, offset):
        target = resolved(store, pa.array([(uri, offset, length)], BLOB_DESCRIPTOR))[0].as_py()
        if target is None:
            raise NotFound("This BLOB view points at a NULL, so there is nothing to open.")
        return open_payload(store, **target)
    uri, checksum = split_stamp(uri)

    def check() -> None:
        with reading(store, uri, FIX_FOR_LINK):
            check_stamp(store, uri, checksum)

    check()
    try:
        source = store.open_input(uri)
    except FileNotFoundError:
        raise NotFound(f"A BLOB descriptor points at {store.url(uri)}, which does not exist.") from None
    size = source.size()
    if offset + max(length, 0) > size:
        source.close()
        raise InvalidInput(
            f"A BLOB descriptor points past the end of {store.url(uri)}, which has {size} bytes."
        )
    return io.BufferedReader(
        _Window(source, offset, size - offset if length < 0 else length, check), buffer_size
    )


class _Window(io.RawIOBase):
    def __init__(self, source: pa.NativeFile, offset: int, length: int, check: Callable[[], None]) -> None:
        self._source = source
        self._check = check
        self._offset = offset
        self._length = length
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._length)[whence]
        if position < 0:
            raise ValueError(f"negative seek position {position}")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._next(self._length)

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, most: int) -> bytes:
        count = min(most, self._length - self._position)
        data = bytes(self._source.read_at(count, self._offset + self._position)) if count > 0 else b""
        if data:
            self._check()
        self._position += len(data)
        return data

    def close(self) -> None:
        self._source.close()
        super().close()
