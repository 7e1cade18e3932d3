"""What `Store` needs from each kind of storage."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from spark_de import threads

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

Range = tuple[int, int]
"""An offset and a length."""


@dataclass(frozen=True)
class FileInfo:
    """A file's path, its size in bytes and its last change in epoch seconds."""

    path: str
    size: int
    modified: float
    etag: str | None = None

    @property
    def stamp(self) -> str:
        """Changes when the file is written anew with other bytes."""
        return self.etag.strip('"') if self.etag else str(int(self.modified * 1000))


class Level(NamedTuple):
    """Some of the files below a directory, and prefixes that hold all the others."""

    files: list[FileInfo]
    #: A folder ends in a slash. S3 also gives the starts of names, which hold the paths that are longer.
    prefixes: list[str]


TAIL_SIZE = 64 << 10  # the end of a file, which holds most Parquet footers
PARALLEL_REQUESTS = 32
_COPIED_AT_ONCE = 16 << 20


def temp_name() -> str:
    """A fresh name that listings by Paimon, Hadoop and Spark pass over."""
    return f".{uuid.uuid4().hex}.tmp"


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return threads.in_parallel(function, items, PARALLEL_REQUESTS)


class Backend(ABC):
    """Paths are those of `Location.path`. Errors are the driver's own; `Store` translates them."""

    max_gap = 4096
    """Ranges this close are cheaper to read as one."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def read_ranges(self, path: str, ranges: Sequence[Range]) -> list[bytes]: ...

    @abstractmethod
    def open_input(self, path: str) -> pa.NativeFile | tuple[int, bytes]:
        """A native file; failing that, the size and any last bytes learnt on the way."""

    @abstractmethod
    def open_output(self, path: str) -> Any:
        """A file with `write` and a durable `close`."""

    def discard(self, path: str, file: Any) -> None:
        """Abandon a file from `open_output`."""
        try:
            file.close()
        finally:
            self.delete(path)

    @abstractmethod
    def replace(self, path: str, data: bytes, durable: bool = False) -> None: ...

    @abstractmethod
    def create(self, path: str, data: bytes) -> None:
        """Create the file in one step. Raises FileExistsError, or NotImplementedError if it cannot."""

    @abstractmethod
    def probe_site(self, root: str) -> tuple[Hashable, str]:
        """What identifies the underlying service, and a directory in which to try it out."""

    @abstractmethod
    def size(self, path: str) -> int: ...

    @abstractmethod
    def info(self, path: str) -> FileInfo:
        """With the same stamp as `walk` gives."""

    @abstractmethod
    def children(self, directory: str) -> list[str]: ...

    @abstractmethod
    def walk(self, directory: str) -> Iterator[FileInfo]:
        """Every file below the directory, with paths relative to it."""

    def level(self, directory: str, prefix: str) -> Level:
        """Of the paths that start with `prefix`, which is empty or one that this method has given."""
        return Level(list(self.below(directory, prefix)), [])

    def below(self, directory: str, prefix: str) -> Iterator[FileInfo]:
        """All the files that `level` and its prefixes hold."""
        for file in self.walk(f"{directory}/{prefix}".removesuffix("/")):
            yield replace(file, path=prefix + file.path)

    @abstractmethod
    def delete(self, path: str) -> None: ...

    def delete_files(self, paths: Sequence[str]) -> None:
        """Those that are there."""
        for path in paths:
            with suppress(FileNotFoundError):
                self.delete(path)

    @abstractmethod
    def delete_tree(self, directory: str) -> None: ...

    def rename_tree(self, source: str, target: str) -> None:
        """In one step, to a name that is free. Raises NotImplementedError if it cannot."""
        raise NotImplementedError

    def copy(self, source: str, target: str) -> None:
        file = self.open_output(target)
        for offset in range(0, self.size(source), _COPIED_AT_ONCE):
            file.write(self.read_ranges(source, [(offset, _COPIED_AT_ONCE)])[0])
        file.close()
