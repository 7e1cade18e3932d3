"""Local disks and mounts, through the operating system alone."""

from __future__ import annotations

import errno
import io
import os
import shutil
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from spark_de.storage.backend import Backend, FileInfo, Level, Range, temp_name

if TYPE_CHECKING:
    import pyarrow as pa

_NOT_OFFERED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}
_NO_LINKS = _NOT_OFFERED | {errno.EPERM, errno.EXDEV, errno.EMLINK}


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise


def _sync_directory(directory: str) -> None:
    if os.name == "nt":  # Windows cannot open a directory
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _make_directory(directory: str) -> None:
    parent = os.path.dirname(directory)
    if os.path.exists(directory) or parent == directory:
        return
    _make_directory(parent)
    with suppress(FileExistsError):
        os.mkdir(directory)
    _sync_directory(parent)


class _DurableFile:
    def __init__(self, path: str) -> None:
        self._directory = os.path.dirname(path)
        _make_directory(self._directory)
        self._file = io.BufferedWriter(io.FileIO(path, "w"), 1 << 18)
        self.write = self._file.write

    def close(self) -> None:
        with self._file:
            self._file.flush()
            _sync(self._file.fileno())
        _sync_directory(self._directory)


@contextmanager
def _staged(path: str, data: bytes, durable: bool) -> Iterator[str]:
    """A complete temporary file beside `path`, for the caller to give its final name."""
    directory = os.path.dirname(path)
    _make_directory(directory)
    temp = os.path.join(directory, temp_name())
    try:
        with open(temp, "xb") as file:
            file.write(data)
            if durable:
                file.flush()
                _sync(file.fileno())
        yield temp
    finally:
        with suppress(OSError):
            os.unlink(temp)
    if durable:
        _sync_directory(directory)


class LocalBackend(Backend):
    def read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.readall()

    def read_ranges(self, path: str, ranges: Sequence[Range]) -> list[bytes]:
        parts = []
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            for offset, length in ranges:
                length = max(0, min(length, size - offset))
                file.seek(min(offset, size))
                data = file.read(length)
                while len(data) < length and (more := file.read(length - len(data))):
                    data += more
                parts.append(data)
        return parts

    def open_input(self, path: str) -> pa.NativeFile:
        import pyarrow as pa

        return pa.OSFile(path)

    def open_output(self, path: str) -> _DurableFile:
        return _DurableFile(path)

    def replace(self, path: str, data: bytes, durable: bool = False) -> None:
        with _staged(path, data, durable) as temp:
            os.replace(temp, path)

    def create(self, path: str, data: bytes) -> None:
        with _staged(path, data, durable=True) as temp:
            try:
                os.link(temp, path)
            except OSError as error:
                if error.errno in _NO_LINKS:
                    raise NotImplementedError("its file system has no hard links") from None
                raise

    def probe_site(self, root: str) -> tuple[Hashable, str]:
        while not os.path.exists(root) and root != os.path.dirname(root):
            root = os.path.dirname(root)
        return (os.stat(root).st_dev, os.access(root, os.W_OK)), root

    def size(self, path: str) -> int:
        return os.stat(path).st_size

    def info(self, path: str) -> FileInfo:
        status = os.stat(path)
        return FileInfo(path, status.st_size, status.st_mtime)

    def children(self, directory: str) -> list[str]:
        return os.listdir(directory)

    def walk(self, directory: str) -> Iterator[FileInfo]:
        pending = [""]
        while pending:
            prefix = pending.pop()
            with suppress(FileNotFoundError, NotADirectoryError):
                files, folders = _level(directory, prefix)
                pending += folders
                yield from files

    def level(self, directory: str, prefix: str) -> Level:
        return _level(directory, prefix)

    def delete(self, path: str) -> None:
        os.unlink(path)

    def rename_tree(self, source: str, target: str) -> None:
        _make_directory(os.path.dirname(target))
        os.rename(source, target)
        _sync_directory(os.path.dirname(target))

    def delete_tree(self, directory: str) -> None:
        while os.path.lexists(directory):
            with suppress(FileNotFoundError):  # someone else is deleting here too
                shutil.rmtree(directory)


def _level(directory: str, prefix: str) -> Level:
    """Of the folder `prefix` in `directory`. A link to a folder is not followed."""
    found = Level([], [])
    for entry in list(os.scandir(os.path.join(directory, prefix))):
        if entry.is_dir(follow_symlinks=False):
            found.prefixes.append(f"{prefix}{entry.name}/")
        elif entry.is_file():
            with suppress(FileNotFoundError):
                status = entry.stat()
                found.files.append(FileInfo(prefix + entry.name, status.st_size, status.st_mtime))
    return found
