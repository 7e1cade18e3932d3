"""Replay a Delta log, as Delta's protocol lays down. It is read through the user's store, as the files are."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.errors import InvalidInput, NotFound
from spark_de.storage import Store
from spark_de.storage.location import is_absolute, parse

#: One line of a commit, or one row of a checkpoint: its kind, and its members.
Action = tuple[str, dict[str, Any]]

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(
    r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.([0-9a-fA-F-]{36}))?\.(?:parquet|json)"
)
_ADD_MEMBERS = ("path", "partitionValues", "size", "modificationTime", "deletionVector")
_OF_FILES = ("add", "remove")
_COMMITS_AT_ONCE = 64


@dataclass
class DeltaSnapshot:
    source: str
    version: int
    protocol: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    #: The `add` actions that hold, by the file's URL and its deletion vector.
    files: dict[tuple[str, Any], dict[str, Any]] = field(default_factory=dict)

    def apply(self, actions: Iterable[Action]) -> None:
        for kind, action in actions:
            if kind == "add":
                self.files[self._key(action)] = action
            elif kind == "remove":
                self.files.pop(self._key(action), None)
            elif kind == "protocol":
                self.protocol = action
            elif kind == "metaData":
                self.metadata = action

    def _key(self, action: dict[str, Any]) -> tuple[str, Any]:
        vector = action.get("deletionVector")
        place = vector and (vector["storageType"], vector["pathOrInlineDv"], vector.get("offset"))
        return resolved(self.source, action["path"]), place


def resolved(folder: str, uri: str) -> str:
    """The URL of a path in the log. One that starts with a slash lies on the folder's own store."""
    path = unquote(uri)
    if uri.startswith("/"):
        return folder.removesuffix(parse(folder)[0].path) + path
    return parse(path if is_absolute(uri) else f"{folder}/{path}")[0].url


def replay(store: Store, source: str, version: int | None = None) -> DeltaSnapshot:
    """The latest version unless one is given. A damaged checkpoint is passed over if the commits allow."""
    folder = f"{source}/_delta_log"
    names = store.list(folder)
    commits = {int(found[1]) for found in map(_COMMIT.fullmatch, names) if found}
    checkpoints = _whole_checkpoints(names)
    latest = max([*commits, *(number for number, _ in checkpoints)], default=None)
    if latest is None:
        raise NotFound(f"The Delta log of {source} has no commit. Check the path.")
    if version is None:
        version = latest
    elif not 0 <= version <= latest:
        raise NotFound(f"The Delta table {source} has no version {version}. Its latest is {latest}.")
    obstacle = None
    for start, parts in [*(each for each in checkpoints if each[0] <= version), (-1, [])]:
        later = range(start + 1, version + 1)
        if missing := next(([number] for number in later if number not in commits), None):
            obstacle = obstacle or f"it lacks the commit {missing[0]}"
            break
        snapshot = DeltaSnapshot(source, version)
        try:
            for part in parts:
                snapshot.apply(_in_checkpoint(store, folder, f"{folder}/{part}"))
        except (ValueError, KeyError, OSError, pa.ArrowException):
            obstacle = obstacle or f"its checkpoint {start} is damaged"
            continue
        snapshot.apply(_in_commits(store, folder, later))
        if snapshot.protocol and snapshot.metadata:
            return snapshot
        obstacle = obstacle or "it lacks the table's protocol or metadata"
    raise damaged(source, f"{obstacle}, so version {version} cannot be put together")


def latest_files(store: Store, source: str) -> list[str]:
    """Those of the log's folder that the latest version is put together from."""
    folder = f"{source}/_delta_log"
    names = store.list(folder)
    start, parts = next(iter(_whole_checkpoints(names)), (0, []))
    commits = [found[0] for found in map(_COMMIT.fullmatch, names) if found and int(found[1]) >= start]
    sidecars = store.list(f"{folder}/_sidecars") if "_sidecars" in names else []
    return [*parts, *commits, *(f"_sidecars/{name}" for name in sidecars)]


def only_rearranged(store: Store, source: str, version: int, deleted_rows: Mapping[str, int]) -> set[str]:
    """Those of some removed files whose rows have since passed only through commits that change no data.

    `deleted_rows` has the URL of each, with the number of rows that its deletion vector hid.
    """
    folder = f"{source}/_delta_log"
    kept = {int(found[1]) for found in map(_COMMIT.fullmatch, store.list(folder)) if found}
    unseen = dict(deleted_rows)
    changed: set[str] = set()
    found = set()
    while unseen and version in kept:
        actions = [
            each for each in _in_commits(store, folder, range(version, version + 1)) if each[0] in _OF_FILES
        ]
        added = {resolved(source, action["path"]) for kind, action in actions if kind == "add"}
        is_pure = added.isdisjoint(changed) and not any(
            action.get("dataChange", True) for _, action in actions
        )
        for action in (action for kind, action in actions if kind == "remove"):
            url = resolved(source, action["path"])
            count = (action.get("deletionVector") or {}).get("cardinality", 0)
            if unseen.pop(url, None) == count and is_pure:
                found.add(url)
            if not is_pure:
                changed.add(url)
        version -= 1
    return found


def damaged(source: str, cause: str) -> InvalidInput:
    return InvalidInput(
        f"Cannot read the Delta log of {source}: {cause}. If it is being written, try again; otherwise mend it "
        "with Delta."
    )


def _whole_checkpoints(names: Sequence[str]) -> list[tuple[int, list[str]]]:
    """The version and the files of each that has all its parts, newest first."""
    parts = defaultdict(list)
    for found in filter(None, map(_CHECKPOINT.fullmatch, names)):
        version, count, unique = found.groups()
        parts[int(version), int(count or 1), count, unique].append(found[0])
    whole = [(version, own) for (version, count, *_), own in parts.items() if len(own) == count]
    return sorted(whole, reverse=True)


def _in_commits(store: Store, folder: str, versions: range) -> Iterator[Action]:
    for start in range(0, len(versions), _COMMITS_AT_ONCE):
        paths = [f"{folder}/{version:020}.json" for version in versions[start : start + _COMMITS_AT_ONCE]]
        for text in store.together([partial(store.read, path) for path in paths]):
            yield from _in_json(text)


def _in_checkpoint(store: Store, folder: str, path: str) -> Iterator[Action]:
    """Its `remove` actions are only notes for VACUUM."""
    for kind, action in _in_json(store.read(path)) if path.endswith(".json") else _in_parquet(store, path):
        if kind == "sidecar":
            sidecar = action["path"].rpartition("/")[2]  # it always lies in this folder
            yield from _in_parquet(store, resolved(f"{folder}/_sidecars", sidecar))
        elif kind != "remove":
            yield kind, action


def _in_json(text: bytes) -> Iterator[Action]:
    for line in filter(bytes.strip, text.splitlines()):
        yield from ((kind, action) for kind, action in json.loads(line).items() if action is not None)


def _in_parquet(store: Store, path: str) -> Iterator[Action]:
    wanted = ["protocol", "metaData", "sidecar", *(f"add.{member}" for member in _ADD_MEMBERS)]
    with store.open_input(path) as stream:
        for batch in pq.ParquetFile(stream).iter_batches(columns=wanted):
            for kind, actions in zip(batch.schema.names, batch.columns, strict=True):
                yield from ((kind, action) for action in actions.drop_null().to_pylist())
