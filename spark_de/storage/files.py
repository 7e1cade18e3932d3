"""The file objects that a `Store` hands out."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from spark_de.errors import StorageError

_PART_SIZE = 8 << 20


class RangeReader(io.RawIOBase):
    """A remote file that fetches exactly what is read, large reads in parallel parts."""

    def __init__(
        self, url: str, size: int, tail: bytes, fetch: Callable[[list[tuple[int, int]]], list[bytes]]
    ) -> None:
        self._url = url
        self._size = size
        self._tail = tail
        self._fetch = fetch
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._size if size < 0 else min(start + size, self._size)
        if start >= stop:
            return b""
        tail_start = self._size - len(self._tail)
        end = min(stop, tail_start)
        spans = [(at, min(_PART_SIZE, end - at)) for at in range(start, end, _PART_SIZE)]
        parts = self._fetch(spans) if spans else []
        if stop > tail_start:
            parts.append(self._tail[max(0, start - tail_start) : stop - tail_start])
        data = b"".join(parts)
        if len(data) != stop - start:
            raise StorageError(f"{self._url} changed while it was being read.")
        self._position = stop
        return data


class Output:
    """A file being written. `close` makes it durable; an error, or `discard`, removes it."""

    mode = "wb"

    def __init__(self, file: Any, guard: Callable[..., Any], discard: Callable[[], None]) -> None:
        self._file = file
        self._guard = guard
        self._discard = discard
        self._position = 0
        self.closed = False

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError("write to a closed file")
        size = memoryview(data).nbytes
        self._guard(self._file.write, data)
        self._position += size
        return size

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        """Nothing is promised before `close`."""

    def readable(self) -> bool:
        return False

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return False

    def close(self) -> None:
        if self.closed:
            return
        try:
            self._guard(self._file.close)
        except BaseException:
            self.discard()
            raise
        self.closed = True

    def discard(self) -> None:
        if not self.closed:
            self.closed = True
            with suppress(Exception):  # the error that led here matters more
                self._discard()

    def __enter__(self) -> Output:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self.discard()
