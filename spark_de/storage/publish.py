"""Create-if-absent: finding out whether a store can do it, and whether an attempt landed."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress

from spark_de.errors import Error, StorageError, Unsupported
from spark_de.retrying import attempts
from spark_de.storage.backend import Backend, temp_name
from spark_de.storage.location import Location

_ATTEMPTS = 4
_obstacles: dict[Hashable, str | None] = {}


def check_create_if_absent(backend: Backend, place: Location) -> None:
    service, directory = backend.probe_site(place.path)
    if service not in _obstacles:
        _obstacles[service] = _probe(backend, f"{directory.rstrip('/')}/{temp_name()}")
    if obstacle := _obstacles[service]:
        raise _refusal(place, obstacle)


def _probe(backend: Backend, path: str) -> str | None:
    """Why the store cannot create-if-absent, or None if it can."""
    try:
        with suppress(FileExistsError):  # the driver repeated a request that had landed
            backend.create(path, b"first")
        backend.create(path, b"second")
    except FileExistsError:
        return None
    except NotImplementedError as error:
        return str(error)
    finally:
        with suppress(Exception):
            backend.delete(path)
    return "the server overwrites despite If-None-Match or its like, as an OSS bucket with versioning does"


def _refusal(place: Location, obstacle: str) -> Unsupported:
    if place.url.startswith("/Volumes/"):
        obstacle += " (a Databricks volume needs the storage options `host` and `token`)"
    return Unsupported(
        f"Cannot write to {place.url} safely. A commit must create a file only if it is absent, but "
        f"{obstacle}, so two writers could overwrite each other's commits. If only one process at a "
        'time writes this table, say so with storage_options={"single_writer": True}.'
    )


def publish(backend: Backend, place: Location, data: bytes) -> bool:
    """Whether the file holds `data`, after creating it if it was absent."""
    failure: Exception | None = None
    for _ in attempts(_ATTEMPTS, pause=0.1):
        try:
            backend.create(place.path, data)
            return True
        except NotImplementedError as error:
            raise _refusal(place, str(error)) from None
        except (Error, PermissionError):
            if failure is None:
                raise
        except Exception as error:
            failure = error
            if place.scheme == "file" and not isinstance(error, FileExistsError):
                break  # even if the file is there, it may not be on disk
        # The request may have landed though its answer was lost, and the file may be our own.
        with suppress(Exception):
            return backend.read(place.path) == data
    raise StorageError(
        f"Cannot tell whether {place.url} was created ({type(failure).__name__}: {failure}). "
        "Look at the table's history before running the statement again."
    )


def publish_alone(backend: Backend, place: Location, data: bytes) -> bool:
    """`publish` for a user who vouches that nobody else writes."""
    try:
        return backend.read(place.path) == data
    except FileNotFoundError:
        backend.replace(place.path, data, durable=True)
        return True
