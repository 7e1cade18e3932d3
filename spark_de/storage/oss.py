"""Alibaba's OSS, through its own SDK.

fsspec's `ossfs` wraps the same SDK, but lists a whole folder to learn one size, answers from a stale listing, takes a
range's end as inclusive, and writes by appending, so that readers see half a file.
"""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import tenacity

from spark_de.errors import InvalidInput, Unsupported, unknown_name
from spark_de.storage.backend import PARALLEL_REQUESTS, Backend, FileInfo, Range, in_parallel
from spark_de.storage.location import Location
from spark_de.storage.options import with_scheme

try:
    import oss2
except ImportError:
    raise Unsupported("The driver for oss:// is not installed here: pip install 'spark-de[oss]'") from None

_PART_SIZE = 16 << 20
_DELETED_AT_ONCE = 1000
_LOGIN = {"key": "OSS_ACCESS_KEY_ID", "secret": "OSS_ACCESS_KEY_SECRET", "token": "OSS_SESSION_TOKEN"}
_ENCRYPTION = ("server_side_encryption", "server_side_encryption_key_id", "server_side_data_encryption")
_OPTIONS = (*_LOGIN, "endpoint", "region", "anon", "use_ssl", "cname_enabled", "sld_enabled", *_ENCRYPTION)
#: As in oss-cn-hangzhou-internal.aliyuncs.com, or in cn-hangzhou.oss.aliyuncs.com.
_REGION_IN_ENDPOINT = re.compile(
    r"(?:^|[/.])(?:oss-(?!accelerate)([a-z]{2,3}-[a-z0-9-]+?)(?:-internal|-pub)?|([a-z]{2,3}-[a-z0-9-]+?)(?:-internal)?\.oss)\."
)


def _is_passing(error: BaseException) -> bool:
    """The SDK gives a failure of the connection a negative status."""
    return isinstance(error, oss2.exceptions.OssError) and (
        error.status in (-2, -3, 429) or error.status >= 500
    )


_retried = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_passing),
    stop=tenacity.stop_after_attempt(4),
    wait=tenacity.wait_exponential(0.1),
    reraise=True,
)


@cache
def _session(process: int) -> Any:
    """Connections die in a fork."""
    return oss2.Session(pool_size=PARALLEL_REQUESTS)


@contextmanager
def _missing_as_error(path: str) -> Iterator[None]:
    try:
        yield
    except oss2.exceptions.NotFound as error:
        if isinstance(error, oss2.exceptions.NoSuchBucket):
            raise
        raise FileNotFoundError(path) from None


def _region(options: Mapping[str, Any], endpoint: str) -> str | None:
    """A V4 signature needs it. Only a custom domain or an accelerating endpoint does not name it."""
    if region := options.get("region"):
        return str(region).removeprefix("oss-")
    named = _REGION_IN_ENDPOINT.search(endpoint.lower())
    return named and (named[1] or named[2])


def _encryption_headers(options: Mapping[str, Any]) -> dict[str, str]:
    """As in Paimon, a key's id or a data encryption implies KMS."""
    given = {name: str(options[name]).strip() for name in _ENCRYPTION if name in options}
    if not given:
        return {}
    method = given["server_side_encryption"] = given.get("server_side_encryption", "KMS").upper()
    if "server_side_data_encryption" in given:
        given["server_side_data_encryption"] = given["server_side_data_encryption"].upper()
    if not all(given.values()) or method not in (("KMS",) if len(given) > 1 else ("AES256", "KMS", "SM4")):
        raise InvalidInput(
            "`fs.oss.server-side-encryption` must be AES256, KMS or SM4. A key's id or a data encryption needs KMS, "
            "and none of the three may be blank."
        )
    return {f"x-oss-{name.replace('_', '-')}": value for name, value in given.items()}


def _auth(options: Mapping[str, Any], region: str | None) -> Any:
    if options.get("anon"):
        return oss2.AnonymousAuth()
    login = options if "key" in options else {name: os.environ.get(each) for name, each in _LOGIN.items()}
    if not login.get("key") or not login.get("secret"):
        raise InvalidInput(
            "OSS needs the storage options `fs.oss.accessKeyId` and `fs.oss.accessKeySecret`, or `anon` for a public "
            "bucket."
        )
    provider = oss2.StaticCredentialsProvider(login["key"], login["secret"], login.get("token") or "")
    return oss2.ProviderAuthV4(provider) if region else oss2.ProviderAuth(provider)


class OssBackend(Backend):
    max_gap = 256 << 10

    def __init__(self, place: Location, options: Mapping[str, Any]) -> None:
        for name in options:
            if name not in _OPTIONS:
                raise unknown_name("storage option for OSS named", name, _OPTIONS)
        bucket, _, in_location = place.authority.partition(".")  # Hadoop allows oss://bucket.endpoint/path
        endpoint = options.get("endpoint") or in_location or os.environ.get("OSS_ENDPOINT")
        if not endpoint:
            raise InvalidInput(
                "OSS needs the storage option `fs.oss.endpoint`, such as oss-cn-hangzhou.aliyuncs.com."
            )
        style = {"is_path_style": True} if options.get("sld_enabled") else {}  # only since oss2 2.19
        region = _region(options, endpoint)
        self._bucket = oss2.Bucket(
            _auth(options, region),
            with_scheme(endpoint, options.get("use_ssl", True)),
            bucket,
            is_cname=bool(options.get("cname_enabled")),
            session=_session(os.getpid()),
            app_name="spark-de",
            region=region,
            **style,
        )
        self._service = ("oss", bucket, endpoint)
        self._headers = _encryption_headers(options)

    @_retried
    def read(self, path: str) -> bytes:
        with _missing_as_error(path):
            return self._bucket.get_object(path[1:]).read()

    def read_ranges(self, path: str, ranges: Sequence[Range]) -> list[bytes]:
        return in_parallel(lambda span: self._read_range(path, *span), ranges)

    @_retried
    def _read_range(self, path: str, offset: int, length: int) -> bytes:
        if not length:
            self.size(path)  # a missing file is still an error
            return b""
        # Without this header, OSS answers a range that passes the end with the whole object.
        headers = {"x-oss-range-behavior": "standard"}
        try:
            with _missing_as_error(path):
                result = self._bucket.get_object(path[1:], (offset, offset + length - 1), headers)
        except oss2.exceptions.ServerError as error:
            if error.status == 416:
                return b""
            raise
        data = result.read()
        return data if result.status == 206 else data[offset : offset + length]

    def open_input(self, path: str) -> tuple[int, bytes]:
        return self.size(path), b""

    def open_output(self, path: str) -> _Upload:
        return _Upload(self._bucket, path[1:], self._headers)

    def discard(self, path: str, file: Any) -> None:
        file.abort()

    @_retried
    def replace(self, path: str, data: bytes, durable: bool = False) -> None:
        self._bucket.put_object(path[1:], data, dict(self._headers))

    def create(self, path: str, data: bytes) -> None:
        try:
            self._bucket.put_object(path[1:], data, self._headers | {"x-oss-forbid-overwrite": "true"})
        except oss2.exceptions.ServerError as error:
            if error.code == "FileAlreadyExists":
                raise FileExistsError(path) from None
            if error.status == 403:
                raise PermissionError(error.message) from None
            raise

    def probe_site(self, root: str) -> tuple[Hashable, str]:
        return self._service, root

    @_retried
    def size(self, path: str) -> int:
        return self.info(path).size

    def info(self, path: str) -> FileInfo:
        with _missing_as_error(path):
            found = self._bucket.head_object(path[1:])
            return FileInfo(path, int(found.content_length), found.last_modified, found.etag)

    def children(self, directory: str) -> list[str]:
        return [name.rstrip("/") for name, _ in self._listed(directory, "/") if name]

    def walk(self, directory: str) -> Iterator[FileInfo]:
        for name, entry in self._listed(directory, ""):
            if name and not name.endswith("/"):
                yield FileInfo(name, entry.size, entry.last_modified, entry.etag)

    def _listed(self, directory: str, delimiter: str) -> Iterator[tuple[str, Any]]:
        prefix = f"{directory}/".lstrip("/")
        for entry in oss2.ObjectIterator(self._bucket, prefix, delimiter, max_keys=1000):
            yield entry.key.removeprefix(prefix), entry

    @_retried
    def delete(self, path: str) -> None:
        self._bucket.delete_object(path[1:])

    def delete_files(self, paths: Sequence[str]) -> None:
        for start in range(0, len(paths), _DELETED_AT_ONCE):
            keys = [path[1:] for path in paths[start : start + _DELETED_AT_ONCE]]
            deleted = _retried(self._bucket.batch_delete_objects)(keys).deleted_keys
            super().delete_files([f"/{key}" for key in set(keys).difference(deleted)])  # to learn why not

    def delete_tree(self, directory: str) -> None:
        self.delete_files([f"/{entry.key}" for _, entry in self._listed(directory, "")])


class _Upload:
    """An object that appears, whole, when it is closed. A large one goes up in parts."""

    def __init__(self, bucket: Any, key: str, headers: Mapping[str, str]) -> None:
        self._bucket = bucket
        self._key = key
        self._headers = dict(headers)
        self._buffer = bytearray()
        self._upload_id: str | None = None
        self._parts: list[Any] = []

    def write(self, data: Any) -> None:
        self._buffer += memoryview(data)
        if len(self._buffer) >= _PART_SIZE:
            self._send_part()

    def close(self) -> None:
        if self._upload_id is None:
            _retried(self._bucket.put_object)(self._key, bytes(self._buffer), self._headers)
            return
        if self._buffer:
            self._send_part()
        self._bucket.complete_multipart_upload(self._key, self._upload_id, self._parts)

    def abort(self) -> None:
        if self._upload_id is not None:
            self._bucket.abort_multipart_upload(self._key, self._upload_id)

    def _send_part(self) -> None:
        if self._upload_id is None:
            self._upload_id = _retried(self._bucket.init_multipart_upload)(self._key, self._headers).upload_id
        number = len(self._parts) + 1
        sent = _retried(self._bucket.upload_part)(self._key, self._upload_id, number, bytes(self._buffer))
        self._parts.append(oss2.models.PartInfo(number, sent.etag, size=len(self._buffer), part_crc=sent.crc))
        self._buffer.clear()
