"""`Store`: one table directory, wherever it lives."""

from __future__ import annotations

import builtins
import errno
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from spark_de.errors import Error, InvalidInput, StorageError, Unsupported
from spark_de.storage import publish, volumes
from spark_de.storage.backend import TAIL_SIZE, Backend, FileInfo, Level, Range, temp_name
from spark_de.storage.coalescing import affordable_gap, read_coalesced
from spark_de.storage.confinement import bucket_of, holds, owners_buckets
from spark_de.storage.files import Output, RangeReader
from spark_de.storage.hadoop_names import in_drivers_names
from spark_de.storage.local import LocalBackend
from spark_de.storage.location import HUB, OBJECT_STORES, Location, is_absolute, parse, parse_root
from spark_de.storage.options import native_s3_options, typed_options
from spark_de.storage.secrets import is_secret, scrub, secret_values
from spark_de.threads import in_parallel

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

_LOCAL = LocalBackend()
_REQUESTS_AT_ONCE = 16


class Lender(Protocol):
    """It must be picklable."""

    def login_for(self, place: Location) -> Mapping[str, Any]:
        """The driver's options as of now. None for a place that is not the lender's."""


class Store:
    """The files under a table's directory. Picklable, equal by root, and silent about credentials.

    Every `path` is literal, and either relative to the root, absolute, or a full URI. A missing
    file raises FileNotFoundError and any other failure StorageError.
    """

    def __init__(
        self, location: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> None:
        if storage_options is not None and not isinstance(storage_options, Mapping):
            raise InvalidInput("storage_options must be a dict of option names and values.")
        self._place, login = parse_root(location)
        self._options = {**login, **typed_options(storage_options or {})}
        self._single_writer = self._options.pop("single_writer", False)
        self._allowed = [parse_root(each)[0] for each in self._options.pop("allowed_locations", ())]
        #: The settings or the name of the catalog of an adopted Iceberg table.
        self.iceberg_catalog: Mapping[str, Any] | str | None = self._options.pop("iceberg_catalog", None)
        #: Who gives the login for an adopted source's files, if the options do not.
        self.lender: Lender | None = None
        #: The other buckets that the table's owner has named. None while no path comes from a table's metadata.
        self._named: set[Location] | None = None
        #: The `Registry` that gave the table, in which its BLOB views find their tables.
        self.catalog: Any = None
        self._why_read_only: str | None = None
        self._credentials: Callable[[], Mapping[str, str]] | None = None
        self._seen_secrets: set[str] = set()
        self._backends: dict[object, Backend] = {}
        self.root = self._place.url
        self.is_local = self._place.scheme == "file"
        #: How to reach the workspace, if the root lies in a Databricks volume.
        self._workspace = volumes.workspace_login(self.root, self._options)
        if self._workspace is not None:
            self.is_local = volumes.is_mounted(self.root)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_backends": {}, "_seen_secrets": set(), "_named": copy(self._named)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and other.root == self.root

    def __hash__(self) -> int:
        return hash(self.root)

    def __repr__(self) -> str:
        return f"Store({self.root!r})"

    @property
    def real_root(self) -> str:
        """The root as it is spelt for comparing: without links, and under the driver's own scheme."""
        if self._place.scheme == "file":
            return os.path.realpath(self.root).rstrip("/")
        return self._place.protocol + self.root.removeprefix(self._place.scheme).rstrip("/")

    @property
    def options(self) -> dict[str, Any]:
        """The `storage_options` with which `root` opens again, credentials included."""
        own = {
            "single_writer": self._single_writer,
            "allowed_locations": [place.url for place in self._allowed],
            "iceberg_catalog": self.iceberg_catalog,
        }
        return self._options | {name: value for name, value in own.items() if value}

    def options_for(self, location: str | os.PathLike[str]) -> dict[str, Any]:
        """Those for another root: the same, unless they are for another kind of service."""
        return self.options if self._shares_login_with(parse_root(location)[0]) else {}

    def folder(self, directory: str) -> Store:
        """A folder below this one, with the same credentials and connections."""
        store = copy(self)
        store._backends = self._backends
        store._place = self._place.child(directory)
        store.root = store._place.url
        return store

    def read_only(self, reason: str) -> Store:
        """The same folder, where any change raises Unsupported with `reason`."""
        store = self.folder("")
        store._why_read_only = reason
        return store

    def with_credentials(self, current: Callable[[], Mapping[str, str]]) -> Store:
        """The same folder, where each request asks `current` for further options. It must be picklable."""
        store = self.folder("")
        store._credentials = current
        return store

    def confine(self, named: Iterable[str]) -> None:
        """From now on, a remote store opens only its own bucket, those of `named`, and what its user allows."""
        if self._place.scheme != "file" or self._workspace is not None:
            if self._named is None:
                self._named = {bucket_of(self._place)}
            self._named.update(owners_buckets(self._place, named))

    def unconfined(self) -> Store:
        """The same folder, for paths that the caller gives."""
        store = self.folder("")
        store._named = None
        return store

    def check_may_open(self, path: str) -> None:
        if self._named is None:
            return
        place = self._resolve(path)[0]
        if not any(holds(folder, place) for folder in (*self._named, *self._allowed)):
            by_owner = (
                "" if place.scheme == "file" else ", or in the table's option `spark-de.allowed-locations`"
            )
            raise Unsupported(
                f"The table at {self.root} points at {scrub(place.url)}, which it may not open with your "
                f"permissions. If you trust it, name that folder in the storage option `allowed_locations`{by_owner}."
            )

    def url(self, path: str) -> str:
        """The absolute local path or the full URI, without credentials."""
        return self._resolve(path)[0].url

    def is_on_disk(self, path: str) -> bool:
        """A local table may point at a remote file."""
        return self.is_local and (os.path.isabs(path) or self._resolve(path)[0].scheme == "file")

    def read(self, path: str) -> bytes:
        return self._run("read", path, lambda backend, at: backend.read(at))

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        """The bytes at `offset`; fewer than `length` at the end of the file."""
        return self._fetch(path, self._checked(path, [(offset, length)]))[0]

    def read_ranges(
        self, path: str, ranges: Sequence[Range], *, is_sparing: bool = False
    ) -> builtins.list[bytes | memoryview]:
        """The bytes of each (offset, length), in the order asked. Neighbours are read together.

        If it `is_sparing`, the bytes between them add at most half to those asked for.
        """
        wanted = self._checked(path, ranges)
        if not wanted:
            return []
        max_gap = self._run("read", path, lambda backend, _: backend.max_gap)
        if is_sparing:
            max_gap = min(max_gap, affordable_gap(wanted))
        return read_coalesced(wanted, max_gap, partial(self._fetch, path))

    def open_input(self, path: str, likely_size: int | None = None) -> pa.NativeFile:
        """The file, for random access. A right `likely_size` saves a request; a wrong one does no harm."""
        import pyarrow as pa

        opened = self._confirm_size(path, likely_size) or self._run(
            "read", path, lambda backend, at: backend.open_input(at)
        )
        if not isinstance(opened, tuple):
            return opened
        size, tail = opened
        if len(tail) == size:
            return pa.BufferReader(tail)
        return pa.PythonFile(RangeReader(self.url(path), size, tail, partial(self._fetch, path)), mode="r")

    def open_output(self, path: str) -> Output:
        """A new file to stream into. It is durable once closed."""
        backend, at, file = self._run("write", path, lambda b, at: (b, at, b.open_output(at)))
        return Output(file, partial(self._guard, "write", path), partial(backend.discard, at, file))

    @contextmanager
    def open_whole(self, path: str) -> Iterator[Output]:
        """Like `open_output`, but an error while writing leaves an earlier file of that name as it is."""
        place = self._resolve(path)[0]
        if place.protocol in OBJECT_STORES:  # which show an object only once it is closed
            with self.open_output(path) as file:
                yield file
            return
        temporary = f"{place.url.rpartition('/')[0]}/{temp_name()}"
        try:
            with self.open_output(temporary) as file:
                yield file
            self._run("write", temporary, lambda backend, at: backend.copy(at, place.path))
        finally:
            self.delete(temporary)

    def write(self, path: str, data: bytes) -> None:
        """Durably write a file under a name that nobody else uses."""
        with self.open_output(path) as file:
            file.write(data)

    def replace(self, path: str, data: bytes) -> None:
        """Overwrite a file so that no reader sees part of it. A crash may lose the change."""
        self._run("write", path, lambda backend, at: backend.replace(at, bytes(data)))

    def publish(self, path: str, data: bytes) -> bool:
        """Create the file in one step unless it exists. False if it exists with other content.

        A file with the very same content counts as the caller's own, from a request that was
        repeated. Raises StorageError when the outcome cannot be learnt.
        """
        place = self._resolve(path)[0]
        if self._single_writer:
            return self._run("write", path, lambda b, _: publish.publish_alone(b, place, bytes(data)))
        if place.scheme != "file":  # a server may ignore the condition silently; a disk cannot
            self._check_writable(path.rpartition("/")[0] if is_absolute(path) else "")
        return self._run("write", path, lambda backend, _: publish.publish(backend, place, bytes(data)))

    def check_writable(self) -> None:
        """Raise Unsupported if `publish` would not be safe here."""
        self._check_allowed()
        if not self._single_writer:
            self._check_writable("")

    def exists(self, path: str) -> bool:
        try:
            self.size(path)
        except FileNotFoundError:
            return False
        return True

    def size(self, path: str) -> int:
        return self._run("read", path, lambda backend, at: backend.size(at))

    def info(self, path: str) -> FileInfo:
        return self._run("read", path, lambda backend, at: backend.info(at))

    def list(self, directory: str) -> builtins.list[str]:
        """The sorted names of the files and folders in a directory; none if it is absent."""
        try:
            return sorted(self._run("list", directory, lambda backend, at: backend.children(at)))
        except FileNotFoundError:
            return []

    def walk(self, directory: str = "") -> Iterator[FileInfo]:
        """Every file below a directory, in no order. Paths are relative if they lie under the root."""
        prefix = (self.url(directory).rstrip("/") + "/").removeprefix(self.root.rstrip("/") + "/")
        files = self._run("list", directory, lambda backend, at: backend.walk(at))
        while some := self._guard("list", directory, lambda: [*islice(files, 1024)]):
            yield from (FileInfo(prefix + file.path, file.size, file.modified, file.etag) for file in some)

    def level(self, directory: str, prefix: str) -> Level:
        """The relative paths that start with `prefix`, which is empty or one that this method has given."""
        try:
            return self._run("list", directory, lambda backend, at: backend.level(at, prefix))
        except FileNotFoundError:
            return Level([], [])

    def below(self, directory: str, prefix: str) -> builtins.list[FileInfo]:
        """All the files that `level` and its prefixes hold."""
        return self._run("list", directory, lambda backend, at: list(backend.below(at, prefix)))

    def delete(self, path: str) -> None:
        """Remove a file if it is there."""
        with suppress(FileNotFoundError):
            self._run("delete", path, lambda backend, at: backend.delete(at))

    def delete_files(self, paths: Iterable[str]) -> None:
        """Remove those of the files that are there, in as few requests as the store allows."""
        by_service = defaultdict(builtins.list)
        for path in paths:
            self.check_may_open(path)
            place = self._resolve(path)[0]
            by_service[place.scheme, place.authority].append(path)
        for group in by_service.values():
            self._delete_together(group)

    def delete_tree(self, directory: str) -> None:
        """Remove a directory and everything in it, if it is there."""
        with suppress(FileNotFoundError):
            self._run("delete", directory, lambda backend, at: backend.delete_tree(at))

    def move_tree(self, source: str, target: str, *, last: str) -> None:
        """Give a directory a new name. An object store must copy it, and then does its folder `last` last."""
        if file := next(self.walk(target), None):
            raise InvalidInput(f"{self.url(file.path)} is in the way. Remove it, or choose another name.")
        destination = self._resolve(target)[0].path

        def rename(backend: Backend, at: str) -> bool:
            try:
                backend.rename_tree(at, destination)
            except NotImplementedError:
                return False
            return True

        if not self._run("write", source, rename):
            self._copy_tree(source, target, last)
            self.delete_tree(f"{source}/{last}")
            self.delete_tree(source)

    def together(self, requests: Sequence[Callable[[], T]], near: str = "/") -> builtins.list[T]:
        """The results of independent requests, in their order. A remote store gets several at once.

        `near` is where they go, if that may be outside the table.
        """
        if self.is_on_disk(near):
            return [request() for request in requests]
        return in_parallel(lambda request: request(), requests, _REQUESTS_AT_ONCE)

    def native_s3_options(self, path: str) -> dict[str, str] | None:
        """Credentials for a library with its own S3 client; None if it could not reach `path`."""
        place, login = self._resolve(path)
        if place.protocol != "s3" or self._place.protocol not in ("s3", "file"):
            return None
        return native_s3_options(self._options_for(place, {**self._renewed(), **login}))

    def scrub(self, text: str) -> str:
        """Another library's message, without this store's credentials."""
        return scrub(text, self._secrets())

    def _delete_together(self, paths: Sequence[str]) -> None:
        places = [self._resolve(path)[0].path for path in paths]
        self._run("delete", paths[0], lambda backend, _: backend.delete_files(places))

    def _copy_tree(self, source: str, target: str, last: str) -> None:
        def copy_file(path: str) -> None:
            destination = self._resolve(target + path.removeprefix(source))[0].path
            self._run("write", path, lambda backend, at: backend.copy(at, destination))

        files = set(self.walk(source))
        late = {file for file in files if file.path.startswith(f"{source}/{last}/")}
        try:
            for some in (files - late, late):
                self.together([partial(copy_file, file.path) for file in some])
            if set(self.walk(source)) != files:
                raise StorageError(f"{self.url(source)} was written while it was copied. It keeps its name.")
        except BaseException:
            self.delete_tree(target)
            raise

    def _renewed(self) -> Mapping[str, Any]:
        if self._credentials is None:
            return {}
        renewed = typed_options(self._credentials())
        self._seen_secrets.update(secret_values(renewed))
        return renewed

    def _lent(self, place: Location) -> Mapping[str, Any]:
        if self.lender is None or holds(self._place, place):
            return {}
        lent = typed_options(self.lender.login_for(place))
        self._seen_secrets.update(secret_values(lent))
        return lent

    def _secrets(self) -> builtins.list[str]:
        return [*secret_values(self.options), *self._seen_secrets]

    def _check_allowed(self) -> None:
        if self._why_read_only:
            raise Unsupported(self._why_read_only)

    def _confirm_size(self, path: str, size: int | None) -> tuple[int, bytes] | None:
        """An object's last bytes, asked for with one to spare, also show where it ends."""
        if not size or size < 0 or self._resolve(path)[0].protocol not in OBJECT_STORES:
            return None
        start = max(size - TAIL_SIZE, 0)
        tail = self.read_range(path, start, size - start + 1)
        return (size, tail) if len(tail) == size - start else None

    def _check_writable(self, directory: str) -> None:
        place = self._resolve(directory)[0]
        self._run("write", directory, lambda backend, _: publish.check_create_if_absent(backend, place))

    def _checked(self, path: str, ranges: Sequence[Range]) -> builtins.list[Range]:
        checked = [(int(offset), int(length)) for offset, length in ranges]
        if any(offset < 0 or length < 0 for offset, length in checked):
            raise InvalidInput(f"Cannot read a negative offset or length of {scrub(self.url(path))}.")
        return checked

    def _fetch(self, path: str, spans: Sequence[Range]) -> builtins.list[bytes]:
        return self._run("read", path, lambda backend, at: backend.read_ranges(at, spans))

    def _resolve(self, path: str) -> tuple[Location, dict[str, str]]:
        return parse(path) if is_absolute(path) else (self._place.child(path), {})

    def _options_for(self, place: Location, more: Mapping[str, Any]) -> dict[str, Any]:
        own = {name: value for name, value in self._options.items() if name not in (self._workspace or ())}
        translate = partial(in_drivers_names, place.protocol, place.authority)
        return translate(own) | translate(more, are_vended=True)

    def _file_backend(self, path: str) -> Backend:
        if self._workspace is None or not path.startswith(volumes.ROOT):
            return _LOCAL
        if (key := (os.getpid(), volumes.ROOT)) not in self._backends:
            self._backends[key] = volumes.volume_backend(path, self._workspace)
        return self._backends[key]

    def _shares_login_with(self, place: Location) -> bool:
        """A URI read from a table must not be able to send our password to a host of its choice."""
        if place.protocol == self._place.protocol:
            return place.protocol in (*OBJECT_STORES, "hdfs") or place.authority == self._place.authority
        return self._place.scheme == "file" and place.protocol in (
            *OBJECT_STORES,
            HUB,
        )  # a disk takes no options itself

    def _backend(self, place: Location, login: dict[str, str]) -> Backend:
        if place.scheme == "file":
            return self._file_backend(place.path)
        lent = self._lent(place)
        renewed = lent or self._renewed()
        # Connections die in a fork.
        key = (os.getpid(), place.scheme, place.authority, *login.values(), *renewed.values())
        if key not in self._backends:
            options = (
                self._options_for(place, {**renewed, **login}) if self._shares_login_with(place) else login
            )
            if any(map(is_secret, lent)):  # two logins do not mix
                options = {name: value for name, value in options.items() if not _is_of_login(name)}
            options = {**options, **lent}
            if place.protocol == "hdfs":
                from spark_de.storage.hdfs import HdfsBackend

                self._backends[key] = HdfsBackend(place, options)
            elif place.protocol == "oss":
                from spark_de.storage.oss import OssBackend

                self._backends[key] = OssBackend(place, options)
            else:
                from spark_de.storage.remote import RemoteBackend

                self._backends[key] = RemoteBackend(place, options)
        return self._backends[key]

    def _run(self, verb: str, path: str, action: Callable[[Backend, str], T]) -> T:
        if verb in ("write", "delete"):
            self._check_allowed()
        self.check_may_open(path)
        place, login = self._resolve(path)
        return self._guard(verb, path, lambda: action(self._backend(place, login), place.path))

    def _guard(self, verb: str, path: str, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return function(*arguments)
        except Exception as error:
            translated = self._translate(verb, path, error)
        raise translated  # outside the handler, so that the driver's error is not chained to it

    def _translate(self, verb: str, path: str, error: Exception) -> Exception:
        place, login = self._resolve(path)
        secrets = [*self._secrets(), *secret_values(login)]
        url = scrub(place.url)
        if isinstance(error, Error):
            return type(error)(scrub(str(error), secrets))
        absent = isinstance(error, (FileNotFoundError, NotADirectoryError))
        if verb != "write" and (absent or getattr(error, "errno", None) == errno.ENOTDIR):
            return FileNotFoundError(errno.ENOENT, "No such file", url)
        return StorageError(f"Cannot {verb} {url}: {type(error).__name__}: {scrub(str(error), secrets)}")


def _is_of_login(name: str) -> bool:
    return is_secret(name) or name.lower().endswith(("anon", "profile", "provider"))
