"""Object stores and other remote file systems, through fsspec."""

from __future__ import annotations

import posixpath
import re
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from typing import Any

import fsspec

from spark_de.errors import Unsupported
from spark_de.storage.backend import (
    PARALLEL_REQUESTS,
    TAIL_SIZE,
    Backend,
    FileInfo,
    Level,
    Range,
    in_parallel,
    temp_name,
)
from spark_de.storage.location import HUB, OBJECT_STORES, Location
from spark_de.storage.options import s3_arguments
from spark_de.storage.s3_listing import S3Directory

_EXTRAS = {"s3": "s3", "gs": "gcs", "abfs": "azure", HUB: "huggingface"}
_PART_SIZE = 16 << 20
_DELETED_AT_ONCE = 1000
_MEMORY_LOCK = threading.Lock()


def _driver(protocol: str) -> Any:
    try:
        driver = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        fix = f"pip install 'spark-de[{_EXTRAS[protocol]}]'" if protocol in _EXTRAS else str(error)
        raise Unsupported(f"The driver for {protocol}:// is not installed here: {fix}") from None
    except ValueError:
        raise Unsupported(
            f"{protocol}:// is not a known kind of storage. Use a local path, s3://, gs://, abfss://, "
            "oss://, hdfs:// or a protocol registered with fsspec."
        ) from None
    if driver.__module__.startswith("adlfs"):
        _check_adlfs(version("adlfs"))
    return driver


def _check_adlfs(installed: str) -> None:
    if tuple(map(int, re.findall("[0-9]+", installed)[:2])) < (2026, 8):
        raise Unsupported(
            f"adlfs {installed} cannot delete one file, or signs in anonymously by default. "
            "Upgrade it: pip install 'adlfs>=2026.8'"
        )


def _modified(info: Mapping[str, Any]) -> float | None:
    for name in ("LastModified", "last_modified", "mtime", "updated", "created"):
        value = info.get(name)
        if isinstance(value, str):
            value = datetime.fromisoformat(value.replace("Z", "+00:00"))
        if value is not None:
            return value.timestamp() if isinstance(value, datetime) else float(value)
    return None


class RemoteBackend(Backend):
    """Uses only fsspec's single-file calls, since the others expand `*?[]` in names."""

    max_gap = 256 << 10

    def __init__(self, place: Location, options: Mapping[str, Any]) -> None:
        self._protocol = place.protocol
        self._flat = place.protocol in (*OBJECT_STORES, "memory")
        self._base = f"{place.protocol}://{place.authority}"
        self._bucket = place.authority
        driver = _driver(place.protocol)
        if place.protocol == "s3":
            options = s3_arguments(options, PARALLEL_REQUESTS)
        self._fs = driver(
            **{**driver._get_kwargs_from_urls(self._base), **options, "use_listings_cache": False}
        )
        endpoint = options.get("endpoint_url") or options.get("client_kwargs", {}).get("endpoint_url")
        self._service = (self._base, endpoint)

    def _key(self, path: str) -> str:
        key: str = self._fs._strip_protocol(self._base + path)
        if not key.endswith(path.strip("/")) or "?versionid=" in path.lower():
            raise Unsupported(f"The {self._protocol} driver cannot address the name {path!r}. Rename it.")
        return key

    def read(self, path: str) -> bytes:
        if self._protocol == "s3":  # without a range, s3fs first asks for the size
            return self._read(path, 0, None)
        return self._fs.cat_file(self._key(path))

    def _read(self, path: str, start: int, end: int | None) -> bytes:
        try:
            if self._protocol == HUB:  # or it would ask for the size first, and read megabytes ahead
                with self._fs.open(self._key(path), cache_type="none", size=end) as file:
                    file.seek(start)
                    return file.read()
            return self._fs.cat_file(self._key(path), start=start, end=end)
        except (FileNotFoundError, PermissionError):
            raise
        except Exception as error:
            if self._protocol == HUB and getattr(getattr(error, "response", None), "status_code", 0) == 404:
                raise FileNotFoundError(path) from None
            # Each driver has its own error for a range that starts past the end.
            if "range" in str(error).lower() and max(start, 0) >= self.size(path):
                return b""
            raise

    def read_ranges(self, path: str, ranges: Sequence[Range]) -> list[bytes]:
        def read(span: Range) -> bytes:
            offset, length = span
            return self._read(path, offset, offset + length) if length else b""

        if not any(length for _, length in ranges):
            self.size(path)  # a missing file is still an error
        if self._fs.async_impl:
            return in_parallel(read, ranges)
        return [read(span) for span in ranges]  # a blocking driver need not be thread-safe

    def open_input(self, path: str) -> tuple[int, bytes]:
        if self._protocol != "s3":
            return self.size(path), b""
        tail = self._read(path, -TAIL_SIZE, None)
        return len(tail) if len(tail) < TAIL_SIZE else self.size(path), tail

    def open_output(self, path: str) -> Any:
        key = self._key(path)
        if not self._flat:
            self._fs.makedirs(posixpath.dirname(key), exist_ok=True)
        return self._fs.open(key, "wb", block_size=_PART_SIZE)

    def discard(self, path: str, file: Any) -> None:
        if self._protocol not in OBJECT_STORES:
            super().discard(path, file)
            return
        try:
            file.discard()
        finally:
            file.closed = True  # or collecting it would upload the part written so far

    def replace(self, path: str, data: bytes, durable: bool = False) -> None:
        if self._flat:
            self._fs.pipe_file(self._key(path), data)
            return
        temp = posixpath.join(posixpath.dirname(path), temp_name())
        with self.open_output(temp) as file:
            file.write(data)
        if type(self._fs).mv is fsspec.AbstractFileSystem.mv:  # no rename; this `mv` expands patterns
            self._fs.cp_file(self._key(temp), self._key(path))
            self.delete(temp)
        else:
            self._fs.mv(self._key(temp), self._key(path))

    def create(self, path: str, data: bytes) -> None:
        if self._protocol in OBJECT_STORES:
            try:
                self._fs.pipe_file(self._key(path), data, mode="create")
            except OSError as error:
                status = getattr(error.__cause__, "response", None)
                code = status.get("Error", {}).get("Code") if isinstance(status, dict) else None
                if code == "PreconditionFailed":
                    raise FileExistsError(path) from None
                if code == "NotImplemented":
                    raise NotImplementedError("the server rejects conditional puts") from None
                raise
        elif self._protocol == "memory":
            with _MEMORY_LOCK:
                self._fs.pipe_file(self._key(path), data, mode="create")
        else:
            raise NotImplementedError(f"the {self._protocol} driver has no such operation")

    def probe_site(self, root: str) -> tuple[Hashable, str]:
        return self._service, root

    def size(self, path: str) -> int:
        return int(self._fs.info(self._key(path))["size"] or 0)

    def _below(self, key: str, name: str) -> str:
        """The part of a listed name below the directory `key`; empty for the directory itself."""
        prefix = key.strip("/")
        name = name.strip("/")
        if not prefix:
            return name
        return name[len(prefix) + 1 :] if name.startswith(prefix + "/") else ""

    def children(self, directory: str) -> list[str]:
        key = self._key(directory)
        self._fs.invalidate_cache(key)
        return list({self._below(key, name) for name in self._fs.ls(key, detail=False)} - {""})

    def walk(self, directory: str) -> Iterator[FileInfo]:
        key = self._key(directory)
        self._fs.invalidate_cache()
        found = self._fs.find(key, detail=True)
        for name, info in found.items() if isinstance(found, dict) else ():  # adlfs gives a list for a file
            if (path := self._below(key, name)) and info["type"] == "file" and not name.endswith("/"):
                yield self._described(path, name, info)

    def level(self, directory: str, prefix: str) -> Level:
        if self._protocol == "s3":
            return S3Directory(self._fs, self._bucket, directory).level(prefix)
        key = self._key(f"{directory}/{prefix}".removesuffix("/"))
        self._fs.invalidate_cache(key)
        found = Level([], [])
        for info in self._fs.ls(key, detail=True):
            name = info["name"]
            if (path := self._below(key, name)) and info["type"] == "directory":
                found.prefixes.append(f"{prefix}{path}/")
            elif info["type"] == "directory" and name.endswith("/"):  # as in `a//b`, which no path can name
                return super().level(directory, prefix)
            elif path and not name.endswith("/"):
                found.files.append(self._described(prefix + path, name, info))
        return found

    def below(self, directory: str, prefix: str) -> Iterator[FileInfo]:
        if self._protocol == "s3":
            return S3Directory(self._fs, self._bucket, directory).below(prefix)
        return super().below(directory, prefix)

    def info(self, path: str) -> FileInfo:
        key = self._key(path)
        return self._described(path, key, self._fs.info(key))

    def _described(self, path: str, key: str, info: Mapping[str, Any]) -> FileInfo:
        modified = _modified(info)
        if modified is None:
            modified = self._fs.modified(key).timestamp()
        return FileInfo(path, int(info["size"]), modified, info.get("ETag") or info.get("etag"))

    def delete(self, path: str) -> None:
        self._fs.rm_file(self._key(path))

    def delete_files(self, paths: Sequence[str]) -> None:
        one_by_one = super().delete_files
        if self._protocol == "s3":
            lots = [paths[at : at + _DELETED_AT_ONCE] for at in range(0, len(paths), _DELETED_AT_ONCE)]
            paths = [path for left in in_parallel(self._delete_from_s3, lots) for path in left]
        if self._fs.async_impl:
            in_parallel(one_by_one, [[path] for path in paths])
        else:
            one_by_one(paths)

    def _delete_from_s3(self, paths: Sequence[str]) -> Sequence[str]:
        """In one request. Gives those that it did not delete: some servers lack the call, and XML some characters."""
        plain = [path for path in paths if path.isprintable()]
        if len(plain) < 2:
            return paths
        objects = [{"Key": self._key(path).removeprefix(f"{self._bucket}/")} for path in plain]
        try:
            answer = self._fs.call_s3(
                "delete_objects", Bucket=self._bucket, Delete={"Objects": objects, "Quiet": True}
            )
        except OSError:
            return paths
        refused = [f"/{error['Key']}" for error in answer.get("Errors", ())]
        return refused + [path for path in paths if not path.isprintable()]

    def copy(self, source: str, target: str) -> None:
        if self._protocol in ("s3", "gs"):  # within the service; Azure's copy returns before it is done
            self._fs.cp_file(self._key(source), self._key(target))
        else:
            super().copy(source, target)

    def delete_tree(self, directory: str) -> None:
        self.delete_files([f"{directory}/{file.path}" for file in self.walk(directory)])
        # What is left is empty folders, or the marker objects that stand for them.
        for folder in sorted(self._fs.find(self._key(directory), withdirs=True), reverse=True):
            if self._protocol not in OBJECT_STORES:
                self._fs.rmdir(folder)
            elif "/" in folder.strip("/"):
                with suppress(FileNotFoundError):
                    self._fs.rm_file(folder if self._protocol == "abfs" else folder.rstrip("/") + "/")
