"""What the snapshots, tags and branches of a table name, down to their manifests."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from spark_de.catalog.log import Log, Root
from spark_de.commit import trail
from spark_de.commit.loop import races
from spark_de.errors import CorruptTable
from spark_de.format.metadata import adopted, moves
from spark_de.format.metadata.manifest import Manifest
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.paths import index_path

PASSES = 12
#: So often, what looks damaged may be a lost commit that is about to be withdrawn.
PATIENT_PASSES = 6


@dataclass(frozen=True, kw_only=True)
class CleanupResult:
    """What `Table.expire_snapshots` or `Table.remove_orphan_files` removed, or would remove in a dry run.

    Attributes:
        snapshots_expired: The number of snapshots removed.
        files_removed: The number of files removed.
        bytes_removed: The total size of those files.
        paths: The removed files, relative to the table's directory.
    """

    snapshots_expired: int = 0
    files_removed: int = 0
    bytes_removed: int = 0
    paths: tuple[str, ...] = field(default=(), repr=False)


class File(NamedTuple):
    """Its name is unique, and its size the recorded one."""

    name: str
    path: str
    size: int
    #: Whether it lies where a manifest says, rather than in the table's folders.
    is_external: bool = False


class Reach:
    """Of some snapshots. It reads no manifest's entries: `needs` does that, in tasks."""

    def __init__(self, log: Log, schema: Schema) -> None:
        self.log = log
        self.schema = schema
        #: Every file but the data files, by name.
        self.metadata: dict[str, File] = {}
        self.manifests: dict[str, Manifest] = {}
        #: For each manifest, the numbers of the sets that it is in. A file counts if some set adds and keeps it.
        self.sets: dict[str, set[int]] = {}
        #: The manifests without which nothing may be deleted.
        self.required: set[str] = set()
        #: The least id of the snapshots.
        self.oldest_id = sys.maxsize
        self._numbers = count()
        self._roots: list[tuple[Root, Snapshot]] = []
        self._seen: set[tuple[object, ...]] = set()
        self._indexes: set[str | None] = set()
        self._last: set[str] = set()

    def sequel(self) -> Reach:
        """An empty one, which may leave out what this one has."""
        sequel = Reach(self.log, self.schema)
        sequel.oldest_id = self.oldest_id
        sequel._seen = set(self._seen)
        sequel._indexes = set(self._indexes)
        sequel._last = self._last
        return sequel

    def add_readable(self, snapshots: Iterable[Snapshot]) -> None:
        for snapshot in snapshots:
            with suppress(CorruptTable):  # damaged, or an expiry is at work; orphan removal gets the rest
                self._add(snapshot, is_required=False)

    def add_roots(self, but_snapshots: Collection[int] = (), but_tags: Collection[str] = ()) -> None:
        """Add every snapshot and tag of every branch, except these of our own branch.

        Others commit, tag and expire meanwhile, so this looks until it has twice seen nothing vanish.
        """
        skipped = {(self.log.branch, "snapshot", str(each)) for each in but_snapshots}
        skipped.update((self.log.branch, "tag", name) for name in but_tags)
        clean = 0
        for attempt in races(PASSES):
            try:
                roots = [
                    root for root in self.log.roots() if (root.branch, root.kind, root.name) not in skipped
                ]
                found = self.log.store.together([root.load for root in roots])
                if sum(map(self._add_root, roots, found)) == len(roots):
                    clean += 1
            except CorruptTable:
                if attempt > PATIENT_PASSES:
                    raise
            if clean == 2:
                self._add_moves()
                return
        raise vanishing(self.log)

    def has_lost_a_root(self) -> bool:
        return any(root.load() != snapshot for root, snapshot in self._roots)

    def _add_root(self, root: Root, snapshot: Snapshot | None) -> bool:
        """False if it was removed meanwhile."""
        if snapshot is None:
            return False
        if root.kind == "changelog":  # Java keeps only the delta of these
            self._note("manifest", snapshot.delta_manifest_list, snapshot.delta_manifest_list_size)
            for name in filter(None, (snapshot.delta_manifest_list, snapshot.changelog_manifest_list)):
                with suppress(CorruptTable):
                    self._add_set(self.log.manifest_list(name, None))
            self.add_readable([snapshot])
            return True
        try:
            self._add(snapshot, is_required=True)
        except CorruptTable:
            if root.load() == snapshot:
                raise
            return False
        self._roots.append((root, snapshot))
        return True

    def _add(self, snapshot: Snapshot, *, is_required: bool) -> None:
        """Cheapest in the order of the snapshots' ids."""
        self.oldest_id = min(self.oldest_id, snapshot.id)
        lists = (snapshot.base_manifest_list, snapshot.delta_manifest_list, snapshot.changelog_manifest_list)
        key = (*lists, snapshot.index_manifest, snapshot.statistics, is_required)
        if key in self._seen:
            return
        self._note("manifest", snapshot.base_manifest_list, snapshot.base_manifest_list_size)
        self._note("manifest", snapshot.delta_manifest_list, snapshot.delta_manifest_list_size)
        self._note("manifest", snapshot.changelog_manifest_list, snapshot.changelog_manifest_list_size)
        self._note("manifest", snapshot.index_manifest)
        self._note("statistics", snapshot.statistics)
        for name in snapshot.note.get("source", "").split():
            self._note(adopted.FOLDER, name)
        manifests = self.log.manifests(snapshot)
        names = {each.name for each in manifests}
        # Appending manifests brings no file back, so only the new ones need reading.
        self._add_set(
            [m for m in manifests if m.name not in self._last] if self._last <= names else manifests
        )
        self._last = names
        changelog = []
        if snapshot.changelog_manifest_list:
            size = snapshot.changelog_manifest_list_size
            changelog = self.log.manifest_list(snapshot.changelog_manifest_list, size)
            self._add_set(changelog)
        if is_required:
            self.required.update(names, (each.name for each in changelog))
        if snapshot.index_manifest not in self._indexes:
            for file in self.log.index_files(snapshot, self.schema):
                path = index_path(self.schema, file)
                self.metadata[file.name] = File(file.name, path, file.size, bool(file.external_path))
            self._indexes.add(snapshot.index_manifest)
        self._seen.add(key)

    def _add_set(self, manifests: Iterable[Manifest]) -> None:
        number = next(self._numbers)
        for each in manifests:
            self.manifests[each.name] = each
            self.sets.setdefault(each.name, set()).add(number)
            self._note("manifest", each.name, each.size)
            for name in each.extra_files or ():
                self._note("manifest", name)

    def _add_moves(self) -> None:
        """Their parts outlive the snapshots, for as long as a file of moves lists them."""
        for move in trail.kept_after(self.log.store, 0).values():
            for part in move.parts:
                self._note(moves.FOLDER, part.name)

    def _note(self, folder: str, name: str | None, size: int | None = None) -> None:
        if name:
            self.metadata[name] = File(name, f"{folder}/{name}", size or 0)


def vanishing(log: Log) -> CorruptTable:
    return CorruptTable(f"The snapshots of {log.store.root} keep vanishing. Try again later.")
