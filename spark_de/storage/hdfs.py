"""HDFS, through Arrow's libhdfs binding. fsspec's wrapper around it would cut names at `?` and `#`."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.fs as arrow_fs

from spark_de.errors import StorageError
from spark_de.storage.backend import Backend, FileInfo, Range, temp_name
from spark_de.storage.location import Location


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


class HdfsBackend(Backend):
    max_gap = 64 << 10

    def __init__(self, place: Location, options: Mapping[str, Any]) -> None:
        user, _, address = place.authority.rpartition("@")
        host, _, port = address.partition(":")
        if place.scheme == "viewfs":
            host = f"viewfs://{host}"
        self._service = (place.scheme, address)
        arguments: dict[str, Any] = {"host": host or "default", "port": int(port or 0), "user": user or None}
        arguments["replication"] = 0  # the cluster's dfs.replication; Arrow's own default is 3
        arguments |= {name: value for name, value in options.items() if "." not in name}
        if hadoops := {name: _as_text(value) for name, value in options.items() if "." in name}:
            arguments["extra_conf"] = hadoops | arguments.get("extra_conf", {})
        try:
            self._fs = arrow_fs.HadoopFileSystem(**arguments)
        except OSError as error:
            raise StorageError(
                f"Cannot connect to {place.url}: {error}. HDFS needs Hadoop's libhdfs: set JAVA_HOME, "
                "HADOOP_HOME, and CLASSPATH to the output of `hadoop classpath --glob`."
            ) from None

    def read(self, path: str) -> bytes:
        with self.open_input(path) as file:
            return file.read()

    def read_ranges(self, path: str, ranges: Sequence[Range]) -> list[bytes]:
        with self.open_input(path) as file:
            size = file.size()
            return [file.read_at(min(n, size - at), at) if at < size else b"" for at, n in ranges]

    def open_input(self, path: str) -> pa.NativeFile:
        return self._fs.open_input_file(path)

    def open_output(self, path: str) -> pa.NativeFile:
        self._fs.create_dir(posixpath.dirname(path))
        return self._fs.open_output_stream(path, compression=None)

    @contextmanager
    def _staged(self, path: str, data: bytes) -> Iterator[str]:
        """A complete file of the same name as `path`, in a temporary folder beside it."""
        directory, name = posixpath.split(path)
        folder = posixpath.join(directory, temp_name())
        try:
            with self.open_output(f"{folder}/{name}") as file:
                file.write(data)
            yield f"{folder}/{name}"
        finally:
            with suppress(OSError):
                self._fs.delete_dir(folder)

    def replace(self, path: str, data: bytes, durable: bool = False) -> None:
        with self._staged(path, data) as temp:
            self._fs.move(temp, path)

    def create(self, path: str, data: bytes) -> None:
        # Moving a file onto a file makes Arrow delete the target. Moving it into a directory is
        # HDFS's own atomic rename, which fails when the name is taken.
        with self._staged(path, data) as temp:
            try:
                self._fs.move(temp, posixpath.dirname(path))
            except OSError:
                if self._fs.get_file_info(path).is_file:
                    raise FileExistsError(path) from None
                raise

    def probe_site(self, root: str) -> tuple[Hashable, str]:
        return self._service, root

    def size(self, path: str) -> int:
        return self.info(path).size

    def info(self, path: str) -> FileInfo:
        info = self._fs.get_file_info(path or "/")
        if info.type == arrow_fs.FileType.NotFound:
            raise FileNotFoundError(path)
        return FileInfo(path, info.size or 0, (info.mtime_ns or 0) / 1e9)

    def _list(self, directory: str, recursive: bool) -> list[Any]:
        selector = arrow_fs.FileSelector(directory or "/", allow_not_found=True, recursive=recursive)
        return self._fs.get_file_info(selector)

    def children(self, directory: str) -> list[str]:
        return [info.base_name for info in self._list(directory, recursive=False)]

    def walk(self, directory: str) -> Iterator[FileInfo]:
        for info in self._list(directory, recursive=True):
            if info.is_file:
                yield FileInfo(posixpath.relpath(info.path, directory or "/"), info.size, info.mtime_ns / 1e9)

    def delete(self, path: str) -> None:
        self.size(path)  # libhdfs does not say why a delete failed
        self._fs.delete_file(path)

    def rename_tree(self, source: str, target: str) -> None:
        with suppress(FileNotFoundError):  # HDFS would move the source into an empty folder of that name
            self.delete_tree(target)
        self._fs.create_dir(posixpath.dirname(target))
        self._fs.move(source, target)

    def delete_tree(self, directory: str) -> None:
        self.size(directory)
        self._fs.delete_dir(directory)
