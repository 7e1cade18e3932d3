"""Databricks' Unity Catalog volumes.

Their mount has no hard link and no atomic rename, and takes a file only once and in order. The workspace's Files API
can refuse to overwrite, so commits go through that. Where nothing is mounted, as under Databricks Connect, all does.
"""

from __future__ import annotations

import io
import os
import posixpath
import sys
import tempfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, BinaryIO
from urllib.parse import quote

from spark_de.errors import StorageError, Unsupported
from spark_de.internals.databricks import workspace_id
from spark_de.retrying import attempts
from spark_de.storage.backend import Backend, FileInfo, Level, Range, in_parallel
from spark_de.storage.local import LocalBackend

ROOT = "/Volumes/"
#: The storage options that say how to reach the workspace, under the SDK's names.
_LOGIN = ("host", "profile", "token", "client_id", "client_secret", "auth_type")
#: The folders whose files are published through the API. The mount may show such a file late.
_PUBLISHED = ("snapshot", "schema", "tag", "consumer")
_REPLACING_SECONDS = 1

_clients: dict[Hashable, Any] = {}


def workspace_login(path: str, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """The options that are the workspace's, if `path` lies in a volume; None for a folder that is only named so."""
    if not path.startswith(ROOT):
        return None
    if "host" in options or "profile" in options:
        return {name: options[name] for name in _LOGIN if name in options}
    if sys.platform == "darwin" and is_mounted(path):  # a disk
        return None
    has_profile = not is_mounted(path) and os.path.exists(os.path.expanduser("~/.databrickscfg"))
    return {} if has_profile or any(name.startswith("DATABRICKS_") for name in os.environ) else None


def is_mounted(path: str) -> bool:
    return os.path.isdir(ROOT + path.removeprefix(ROOT).partition("/")[0])


def volume_backend(path: str, login: Mapping[str, Any]) -> Backend:
    api = FilesApi(login)
    return _Mounted(api) if is_mounted(path) else api


class FilesApi(Backend):
    max_gap = 256 << 10

    def __init__(self, login: Mapping[str, Any]) -> None:
        self._login = login
        self._key = (os.getpid(), *sorted(login.items()))  # connections die in a fork

    @property
    def is_connected(self) -> bool:
        return self._key in _clients

    @property
    def _client(self) -> Any:
        if not self.is_connected:
            _clients[self._key] = _connect(self._login)
        return _clients[self._key]

    @property
    def _files(self) -> Any:
        """The plain calls, one request each. The SDK's default ones also talk to the cloud's storage."""
        client = self._client
        from databricks.sdk.service.files import FilesAPI

        return FilesAPI(client)

    @contextmanager
    def _translated(self, path: str) -> Iterator[Any]:
        files = self._files
        from databricks.sdk import errors

        try:
            yield files
        except errors.NotFound:
            raise FileNotFoundError(path) from None
        except errors.ResourceConflict:
            raise FileExistsError(path) from None
        except (errors.PermissionDenied, errors.Unauthenticated) as error:
            raise PermissionError(str(error)) from None

    def read(self, path: str) -> bytes:
        with self._translated(path) as files, files.download(path).contents as contents:
            return contents.read()

    def read_ranges(self, path: str, ranges: Sequence[Range]) -> list[bytes]:
        size = self.size(path)
        clipped = [(offset, min(offset + length, size)) for offset, length in ranges]
        return in_parallel(lambda span: self._read_range(path, *span), clipped)

    def _read_range(self, path: str, start: int, stop: int) -> bytes:
        if start >= stop:
            return b""
        headers = {"Accept": "application/octet-stream", "Range": f"bytes={start}-{stop - 1}"}
        if workspace := workspace_id(self._client):
            headers["X-Databricks-Workspace-Id"] = workspace
        with self._translated(path):
            answer = self._client.do("GET", f"/api/2.0/fs/files{quote(path)}", headers=headers, raw=True)
            with answer["contents"] as contents:
                data = contents.read()
        return data if len(data) <= stop - start else data[start:stop]

    def open_input(self, path: str) -> tuple[int, bytes]:
        return self.size(path), b""

    def open_output(self, path: str) -> _Spooled:
        return _Spooled(partial(self._upload, path, overwrite=True))

    def discard(self, path: str, file: Any) -> None:
        file.abandon()

    def replace(self, path: str, data: bytes, durable: bool = False) -> None:
        self._upload(path, io.BytesIO(data), overwrite=True)

    def create(self, path: str, data: bytes) -> None:
        self._upload(path, io.BytesIO(data), overwrite=False)

    def _upload(self, path: str, contents: BinaryIO, *, overwrite: bool) -> None:
        with self._translated(path) as files:
            files.upload(path, contents, overwrite=overwrite)

    def probe_site(self, root: str) -> tuple[Hashable, str]:
        return (self._key, *root.split("/")[:5]), root

    def size(self, path: str) -> int:
        with self._translated(path) as files:
            return int(files.get_metadata(path).content_length)

    def info(self, path: str) -> FileInfo:
        with self._translated(path) as files:
            found = files.get_metadata(path)
        return FileInfo(
            path, int(found.content_length), parsedate_to_datetime(found.last_modified).timestamp()
        )

    def children(self, directory: str) -> list[str]:
        return [entry.name for entry in self._entries(directory)]

    def walk(self, directory: str) -> Iterator[FileInfo]:
        with suppress(FileNotFoundError):
            for entry in self._entries(directory):
                if not entry.is_directory:
                    yield FileInfo(entry.name, entry.file_size or 0, entry.last_modified // 1000)
                    continue
                for file in self.walk(f"{directory}/{entry.name}"):
                    yield FileInfo(f"{entry.name}/{file.path}", file.size, file.modified)

    def _entries(self, directory: str) -> list[Any]:
        with self._translated(directory) as files:
            return list(files.list_directory_contents(directory))

    def delete(self, path: str) -> None:
        with self._translated(path) as files:
            files.delete(path)

    def delete_files(self, paths: Sequence[str]) -> None:
        in_parallel(super().delete_files, [[path] for path in paths])

    def delete_tree(self, directory: str) -> None:
        entries = self._entries(directory)
        self.delete_files([f"{directory}/{entry.name}" for entry in entries if not entry.is_directory])
        for entry in entries:
            if entry.is_directory:
                with suppress(FileNotFoundError):
                    self.delete_tree(f"{directory}/{entry.name}")
        with self._translated(directory) as files:
            files.delete_directory(directory)


def _connect(login: Mapping[str, Any]) -> Any:
    try:
        from databricks.sdk.core import ApiClient, Config
    except ImportError:
        raise Unsupported(
            "A commit to a volume needs Databricks' SDK: pip install 'spark-de[databricks]'"
        ) from None
    try:
        return ApiClient(Config(**login))
    except ValueError as error:
        raise StorageError(
            f"A commit to a volume goes through the workspace's Files API, and this process cannot sign in ({error}). "
            'Give storage_options={"host": ..., "token": ...}, which the paimon_de format calls `storageOptions`.'
        ) from None


class _Spooled:
    """A file that is uploaded in one request when it is closed."""

    def __init__(self, upload: Any) -> None:
        self._upload = upload
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.write = self._file.write
        self.abandon = self._file.close

    def close(self) -> None:
        with self._file:
            self._file.seek(0)
            self._upload(self._file)


def _to_the_second(file: FileInfo) -> FileInfo:
    """The Files API tells one file's time no finer, and a stamp must be the same by either way."""
    return FileInfo(file.path, file.size, int(file.modified))


class _Mounted(LocalBackend):
    """A process that never commits, such as a worker, needs neither the SDK nor credentials."""

    def __init__(self, api: FilesApi) -> None:
        self._api = api

    def _uses_api(self, directory: str) -> bool:
        return self._api.is_connected and posixpath.basename(directory) in _PUBLISHED

    def _way_to(self, path: str) -> Any:
        return self._api if self._uses_api(posixpath.dirname(path)) else super()

    def read(self, path: str) -> bytes:
        """Without a rename, a file that is being replaced is empty for a moment."""
        for _ in attempts(timeout=_REPLACING_SECONDS, pause=0.025, longest_pause=0.025):
            if data := self._way_to(path).read(path):
                break
        return data

    def read_ranges(self, path: str, ranges: Sequence[Range]) -> list[bytes]:
        if not self._uses_api(posixpath.dirname(path)):
            return super().read_ranges(path, ranges)
        data = self._api.read(path)  # it is small
        return [data[offset : offset + length] for offset, length in ranges]

    def size(self, path: str) -> int:
        return self._way_to(path).size(path)

    def info(self, path: str) -> FileInfo:
        return _to_the_second(super().info(path))

    def delete(self, path: str) -> None:
        self._way_to(path).delete(path)

    def children(self, directory: str) -> list[str]:
        return self._api.children(directory) if self._uses_api(directory) else super().children(directory)

    def walk(self, directory: str) -> Iterator[FileInfo]:
        return (
            self._api.walk(directory)
            if self._api.is_connected
            else map(_to_the_second, super().walk(directory))
        )

    def level(self, directory: str, prefix: str) -> Level:
        found = super().level(directory, prefix)
        return found._replace(files=[_to_the_second(file) for file in found.files])

    def delete_tree(self, directory: str) -> None:
        if self._api.is_connected:
            self._api.delete_tree(directory)
        else:
            super().delete_tree(directory)

    def open_output(self, path: str) -> Any:
        """The mount uploads a file when it is closed."""
        os.makedirs(posixpath.dirname(path), exist_ok=True)
        return open(path, "wb", buffering=1 << 18)

    def replace(self, path: str, data: bytes, durable: bool = False) -> None:
        if self._uses_api(posixpath.dirname(path)):
            self._api.replace(path, data)
            return
        with self.open_output(path) as file:
            file.write(data)

    def create(self, path: str, data: bytes) -> None:
        self._api.create(path, data)

    def probe_site(self, root: str) -> tuple[Hashable, str]:
        return self._api.probe_site(root)

    def rename_tree(self, source: str, target: str) -> None:
        raise NotImplementedError

    def copy(self, source: str, target: str) -> None:
        if self._uses_api(posixpath.dirname(source)):
            self._api.replace(target, self._api.read(source))
        else:
            super().copy(source, target)
