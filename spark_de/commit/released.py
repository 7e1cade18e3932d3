"""The snapshots of deleted tags and branches.

A young file that nothing names may belong to a write that is about to commit. One that these snapshots name
does not, so a purge may remove it at once.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable
from contextlib import suppress

from spark_de.catalog.log import Log
from spark_de.errors import CorruptTable
from spark_de.format.metadata.snapshot import Snapshot, decode_snapshot, encode_snapshot
from spark_de.storage import Store
from spark_de.storage.damage import reading
from spark_de.write import sidecar

FOLDER = f"{sidecar.ROOT}/released"


def note(log: Log, snapshots: Iterable[Snapshot | None]) -> None:
    with suppress(CorruptTable):  # a damaged branch can still be deleted
        texts = [encode_snapshot(each).decode() for each in snapshots if each]
        log.store.replace(f"{FOLDER}/{uuid.uuid4()}.json", json.dumps(texts).encode())


def noted(store: Store) -> dict[str, list[Snapshot]]:
    """By the path of their note."""
    found = {}
    for path in (f"{FOLDER}/{name}" for name in store.list(FOLDER) if name.endswith(".json")):
        with reading(store, path), suppress(FileNotFoundError):
            found[path] = [decode_snapshot(text.encode()) for text in json.loads(store.read(path))]
    return found
