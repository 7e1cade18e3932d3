"""Find a child's parent, and a parent's children."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from spark_de.catalog.connect import open_log
from spark_de.catalog.log import Log
from spark_de.catalog.registry import NamedLog
from spark_de.columns.children.lineage import Lineage, find
from spark_de.errors import Error, NotFound
from spark_de.storage.damage import reading
from spark_de.values.hashing import digest
from spark_de.write import sidecar

_URL = re.compile(r"(\w+://[^/]*)?(.*)", re.DOTALL)


class Address(NamedTuple):
    """Of one table, as another keeps it. A relative location lets the two be moved or copied together."""

    location: str
    name: str | None
    branch: str | None


def address(of: Log, seen_from: Log) -> Address:
    if isinstance(seen_from, NamedLog):  # its folder may not be known yet
        return Address(of.store.root, str(of.name) if isinstance(of, NamedLog) else None, of.branch)
    (bucket, path), (own_bucket, own_path) = _split(of), _split(seen_from)
    is_near = bucket == own_bucket and not isinstance(of, NamedLog)
    return Address(posixpath.relpath(path, own_path) if is_near else of.store.root, None, of.branch)


def opened(found: Address, seen_from: Log) -> Log:
    """With the same credentials, and only where that table may point."""
    if found.name and isinstance(seen_from, NamedLog):
        return open_log(found.name, found.branch, None, seen_from.registry)
    location = found.location
    if location.startswith(".."):
        bucket, path = _split(seen_from)
        location = bucket + posixpath.normpath(f"{path}/{location}")
    seen_from.store.check_may_open(location)
    return open_log(location, found.branch, seen_from.store.options, None)


def _split(log: Log) -> tuple[str, str]:
    found = _URL.fullmatch(log.store.real_root if log.store.is_local else log.store.root)
    assert found
    return found[1] or "", found[2] or "/"


def parent_of(child: Log, lineage: Lineage) -> Log:
    parent = opened(Address(lineage.location, lineage.name, lineage.branch), child)
    if parent.exists() and any(name.startswith(lineage.token) for name in parent.store.list(_folder(parent))):
        return parent
    if lineage.branch and parent.on_branch(None).exists():
        raise NotFound(
            f"The parent of {child.label} was the branch {lineage.branch!r}, which has been deleted. Drop the child, "
            "or call define_child() again."
        )
    raise NotFound(
        f"The parent of {child.label} is no longer at {parent.label}. Open it where it is now, and call "
        "define_child() again."
    )


def described(log: Log) -> str:
    return f"the branch {log.branch!r} of {log.label}" if log.branch else log.label


def enrol(child: Log, parent: Log, token: str) -> None:
    """So that a purge of the parent finds it, also once it is moved or copied, or the parent's branch is deleted."""
    found = json.dumps(address(child.on_branch(None), parent))
    for folder in {_folder(parent), _folder(parent.on_branch(None))}:
        path = f"{folder}/{token}-{digest(found)}.json"
        if not parent.store.exists(path):
            parent.store.replace(path, found.encode())


def enrol_again(child: Log) -> None:
    """After a rename. Otherwise a purge of its parent names it as a blocker, until its next refresh."""
    with suppress(Error):
        if own := find(child.latest_schema()):
            enrol(child, parent_of(child, own), own.token)


@contextmanager
def leaving(child: Log) -> Iterator[None]:
    """The block drops a table. Its parent, if it has one within reach, then no longer lists it."""
    listings = []
    with suppress(Error):
        if own := find(child.latest_schema()):
            parent = parent_of(child, own)
            listed = (*children_of(parent), *children_of(parent.on_branch(None)))
            listings = list({path for path, token, _ in listed if token == own.token})
    yield
    if listings:
        with suppress(Error):
            parent.store.delete_files(listings)


def children_of(parent: Log) -> Iterator[tuple[str, str, Address]]:
    """Each with the file that lists it, and its token. Some may have been moved."""
    for name in parent.store.list(_folder(parent)):
        if name.endswith(".json"):
            path = f"{_folder(parent)}/{name}"
            with reading(parent.store, path):
                found = Address(*json.loads(parent.store.read(path)))
            yield path, name.partition("-")[0], found


def _folder(parent: Log) -> str:
    return sidecar.folder(parent, "children")
