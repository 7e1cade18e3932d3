"""One branch of one table, as a catalog keeps it.

`Log` is the seam: whatever loads or publishes a schema, a snapshot, a tag or a branch does so through it.
Manifests lie in the table's folder under every catalog, so reading them is the same for all.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from zlib_ng.zlib_ng import crc32

from spark_de.errors import CorruptTable, NotFound, StorageError
from spark_de.format.metadata.index_manifest import IndexFile, decode_index_manifest
from spark_de.format.metadata.manifest import Entries, Manifest
from spark_de.format.metadata.manifest_file import decode_manifest
from spark_de.format.metadata.manifest_list import decode_manifest_list
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.paths import MAIN, branch_prefix
from spark_de.layout.prune import Bounds, manifest_bounds
from spark_de.storage import Store
from spark_de.storage.damage import expect, reading

T = TypeVar("T")

MAX_JSON_BYTES = 64 * 2**20
MAX_AVRO_BYTES = 2**30
_CACHED_ENTRIES = 300_000
_CACHED_BOUNDS = 10_000


class OutcomeUnknown(StorageError):
    """The snapshot may have been saved, so the files that it names must stay."""


def outcome_unknown(snapshot: Snapshot, cause: Exception) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"Cannot tell whether snapshot {snapshot.id} was saved ({cause}). The table is whole either way; "
        "look at history() before repeating the statement, or give it an idempotency key."
    )


class Overtaken(Exception):
    """A catalog applied a schema's changes after another writer's, so its number and new field ids are not as planned.

    Unless `is_complete`, some of its options were held back.
    """

    def __init__(self, *, is_complete: bool) -> None:
        super().__init__()
        self.is_complete = is_complete


class Fork(NamedTuple):
    """What a new branch starts with: its parent's schemas up to one, a snapshot, and tags."""

    schema_id: int
    snapshot: Snapshot | None
    tags: dict[str, Snapshot]


class Root(NamedTuple):
    """A snapshot, tag or changelog, whose files must stay. `load` gives None once it is gone."""

    branch: str | None
    kind: str
    name: str
    load: Callable[[], Snapshot | None]


class Log(ABC):
    """Manifests never change, so their entries are cached. Pickling drops the cache."""

    #: Whether the catalog picks the table's folder, which is then unknown until the table exists.
    chooses_folder = False

    def __init__(self, store: Store | None, branch: str | None = None) -> None:
        self._store = store
        self.branch = None if branch == MAIN else branch
        #: Where in the table's folder this branch has its own files.
        self.prefix = branch_prefix(branch)
        #: The options that the catalog gives to a new table.
        self.table_defaults: Mapping[str, str] = {}
        #: Options for the statements that run through this log. They are never stored.
        self.overrides: Mapping[str, str] = {}
        self.last_state: Any = None
        #: Whether this process has seen to the tags that hold back Java's expiry.
        self.is_guarded = False
        self._entries: dict[str, Entries] = {}
        self._bounds: dict[str, Bounds] = {}
        self._lock = threading.Lock()

    @property
    def store(self) -> Store:
        """The table's folder."""
        if self._store is None:
            self._store = self._find_store()
        return self._store

    def _find_store(self) -> Store:
        """For a log that was made without one."""
        raise NotImplementedError

    @property
    def label(self) -> str:
        """What the user calls the table: its name, or else its path."""
        return self.store.root

    @abstractmethod
    def create(self, schema: Schema) -> bool:
        """Make the table, with its first schema. False if there is one already."""

    def exists(self) -> bool:
        return bool(self.schema_ids())

    @abstractmethod
    def check_keeper(self) -> None:
        """Raise Unsupported if a change through this log would go round the table's catalog."""

    @abstractmethod
    def drop(self) -> None:
        """Remove the table and its files. Other files in its folder stay."""

    @abstractmethod
    def no_table(self) -> NotFound:
        """The error to raise if the table does not exist."""

    @abstractmethod
    def on_branch(self, branch: str | None) -> Log:
        """A branch of the same table, with nothing cached. None is the main one."""

    @abstractmethod
    def schema_ids(self) -> list[int]:
        """Ascending. There are none if the table or the branch does not exist."""

    @abstractmethod
    def schema(self, schema_id: int) -> Schema: ...

    @abstractmethod
    def latest_schema(self) -> Schema:
        """It may be ahead of the latest snapshot's, as a schema change writes no snapshot."""

    @abstractmethod
    def publish_schema(self, schema: Schema) -> bool:
        """False if another writer took its number; may raise `Overtaken`."""

    @abstractmethod
    def snapshot_ids(self) -> list[int]:
        """Ascending."""

    @abstractmethod
    def find_snapshot(self, snapshot_id: int) -> Snapshot | None: ...

    @abstractmethod
    def latest_snapshot(self) -> Snapshot | None: ...

    @abstractmethod
    def publish_snapshot(self, snapshot: Snapshot, parent: Snapshot | None) -> bool:
        """Whether it now follows `parent`. False if another writer came first; may raise `OutcomeUnknown`."""

    @abstractmethod
    def remove_snapshots(self, oldest: Sequence[int]) -> None:
        """Their files stay. It must work where nothing can be written."""

    @abstractmethod
    def tag_names(self) -> list[str]: ...

    @abstractmethod
    def find_tag(self, name: str) -> Snapshot | None: ...

    @abstractmethod
    def publish_tag(self, name: str, snapshot: Snapshot) -> bool:
        """Whether this very call made the tag. It is dated now, unless `snapshot` is lasting."""

    @abstractmethod
    def make_lasting(self, name: str) -> None:
        """Date a tag anew, so that Java's `expire_tags` spares it."""

    @abstractmethod
    def remove_tag(self, name: str) -> None: ...

    @abstractmethod
    def branch_names(self) -> list[str]: ...

    @abstractmethod
    def publish_branch(self, name: str, fork: Fork) -> bool:
        """Whether this very call made the branch, from this one. Nobody sees it until it is whole."""

    @abstractmethod
    def remove_branch(self, name: str) -> None: ...

    @abstractmethod
    def created_at(self) -> float:
        """When this branch was made, in epoch seconds."""

    @abstractmethod
    def roots(self) -> Iterator[Root]:
        """Those of every branch. Within a branch, tags come first and then snapshots, oldest first."""

    def snapshot_path(self, snapshot_id: int) -> str:
        """For messages and reports."""
        return f"{self.prefix}snapshot/snapshot-{snapshot_id}"

    def ancestry(self, snapshot: Snapshot | None) -> Iterator[Snapshot]:
        """A snapshot and those before it, newest first, as far as they are kept."""
        while snapshot:
            yield snapshot
            snapshot = self.find_snapshot(snapshot.id - 1) if snapshot.id > 1 else None

    def manifest_list(self, name: str, size: int | None) -> list[Manifest]:
        return self._decode(name, size, decode_manifest_list)

    def delta_manifests(self, snapshot: Snapshot) -> list[Manifest]:
        return self.manifest_list(snapshot.delta_manifest_list, snapshot.delta_manifest_list_size)

    def manifests(self, snapshot: Snapshot) -> list[Manifest]:
        read_base = partial(self.manifest_list, snapshot.base_manifest_list, snapshot.base_manifest_list_size)
        try:
            base, delta = self.store.together([read_base, partial(self.delta_manifests, snapshot)])
        except CorruptTable as error:  # the snapshot may be the one that belongs elsewhere
            raise CorruptTable(f"{error} It is named by {self.snapshot_path(snapshot.id)}.") from None
        return base + delta

    def entries(self, manifest: Manifest, schema: Schema) -> Entries:
        def decode(data: bytes) -> Entries:
            entries = decode_manifest(data, [field.type for field in schema.partition_fields])
            expect("number of entries", len(entries), manifest.added + manifest.deleted)
            return entries

        if (entries := self._entries.get(manifest.name)) is None:
            entries = self._decode(manifest.name, manifest.size, decode)
            with self._lock:
                if len(self._entries) % 64 == 63 and sum(map(len, self._entries.values())) > _CACHED_ENTRIES:
                    self._entries.clear()
                self._entries[manifest.name] = entries
        return entries

    def bounds(self, manifest: Manifest, schema: Schema) -> Bounds:
        """One statement asks for those of every manifest several times."""
        if (bounds := self._bounds.get(manifest.name)) is None:
            if len(self._bounds) > _CACHED_BOUNDS:
                self._bounds.clear()
            bounds = self._bounds[manifest.name] = manifest_bounds(manifest, schema)
        return bounds

    def index_files(self, snapshot: Snapshot, schema: Schema) -> list[IndexFile]:
        if snapshot.index_manifest is None:
            return []

        def decode(data: bytes) -> list[IndexFile]:
            # Paimon records no size for this file, and a cut at a block's end is valid Avro.
            expect("checksum", crc32(data), snapshot.note.get("index_crc"))
            return decode_index_manifest(data, [field.type for field in schema.partition_fields])

        return self._decode(snapshot.index_manifest, None, decode)

    def _decode(self, name: str, size: int | None, decode: Callable[[bytes], T]) -> T:
        path = f"manifest/{name}"
        with reading(self.store, path):
            data = self._read(path, MAX_AVRO_BYTES, size)
            expect("size", len(data), size)
            return decode(data)

    def _read(self, path: str, limit: int, size: int | None = None) -> bytes:
        if size is None and self.store.is_local:
            size = self.store.size(path)
        if (size or 0) <= limit:
            data = bytes(self.store.read_range(path, 0, (limit if size is None else size) + 1))
            if len(data) <= limit:
                return data
        raise ValueError(f"it is larger than the limit of {limit >> 20} MiB")
