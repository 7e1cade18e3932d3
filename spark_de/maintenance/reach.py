"""Which files the snapshots, tags and branches of a table still need."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from spark_de.catalog.log import Log, Root
from spark_de.commit import trail
from spark_de.commit.loop import races
from spark_de.errors import CorruptTable
from spark_de.format.metadata import adopted, moves
from spark_de.format.metadata.manifest import DataFile, Manifest
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.paths import data_path, index_path
from spark_de.maintenance.own_files import is_own, is_own_external

_PASSES = 12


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


class Reach:
    """The files that some snapshots name: path and recorded size, by file name, which is unique."""

    def __init__(self, log: Log, schema: Schema) -> None:
        self.files: dict[str, tuple[str, int]] = {}
        #: The names of those that lie where a manifest says, rather than in the table's folders.
        self.external: set[str] = set()
        #: The least id of the snapshots.
        self.oldest_id = sys.maxsize
        self._log = log
        self._schema = schema
        self._seen: set[tuple[str | None, ...]] = set()
        self._indexes: set[str | None] = set()
        self._last: set[str] = set()

    def add(self, snapshot: Snapshot) -> None:
        """Cheapest in the order of the snapshots' ids."""
        self.oldest_id = min(self.oldest_id, snapshot.id)
        lists = (snapshot.base_manifest_list, snapshot.delta_manifest_list, snapshot.changelog_manifest_list)
        key = (*lists, snapshot.index_manifest, snapshot.statistics)
        if key in self._seen:
            return
        self._note("manifest", snapshot.base_manifest_list, snapshot.base_manifest_list_size)
        self._note("manifest", snapshot.delta_manifest_list, snapshot.delta_manifest_list_size)
        self._note("manifest", snapshot.changelog_manifest_list, snapshot.changelog_manifest_list_size)
        self._note("manifest", snapshot.index_manifest)
        self._note("statistics", snapshot.statistics)
        for name in snapshot.note.get("source", "").split():
            self._note(adopted.FOLDER, name)
        manifests = self._log.manifests(snapshot)
        names = {each.name for each in manifests}
        # Appending manifests brings no file back, so only the new ones need reading.
        self._add_live(
            [m for m in manifests if m.name not in self._last] if self._last <= names else manifests
        )
        self._last = names
        if snapshot.changelog_manifest_list:
            size = snapshot.changelog_manifest_list_size
            self._add_live(self._log.manifest_list(snapshot.changelog_manifest_list, size))
        if snapshot.index_manifest not in self._indexes:
            for file in self._log.index_files(snapshot, self._schema):
                self.files[file.name] = index_path(self._schema, file), file.size
                if file.external_path:
                    self.external.add(file.name)
            self._indexes.add(snapshot.index_manifest)
        self._seen.add(key)

    def add_readable(self, snapshots: Iterable[Snapshot]) -> None:
        for snapshot in snapshots:
            with suppress(CorruptTable):  # damaged, or an expiry is at work; orphan removal gets the rest
                self.add(snapshot)

    def owns(self, name: str) -> bool:
        """Whether one of `files` is the table's to delete, which an adopted file is not."""
        path = self.files[name][0]
        if name in self.external:
            return is_own_external(self._log.store, self._schema, name, path)
        return is_own(self._schema, name, path)

    def add_roots(self, but_snapshots: Collection[int] = (), but_tags: Collection[str] = ()) -> None:
        """Add every snapshot and tag of every branch, except these of our own branch.

        Others commit, tag and expire meanwhile, so this looks until it has twice seen nothing vanish.
        """
        skipped = {(self._log.branch, "snapshot", str(each)) for each in but_snapshots}
        skipped.update((self._log.branch, "tag", name) for name in but_tags)
        clean = 0
        for attempt in races(_PASSES):
            try:
                roots = [
                    root for root in self._log.roots() if (root.branch, root.kind, root.name) not in skipped
                ]
                found = self._log.store.together([root.load for root in roots])
                if sum(map(self._add_root, roots, found)) == len(roots):
                    clean += 1
            except CorruptTable:
                if attempt > 6:  # before that, it may be a lost commit that is about to be withdrawn
                    raise
            if clean == 2:
                self._add_moves()
                return
        raise CorruptTable(f"The snapshots of {self._log.store.root} keep vanishing. Try again later.")

    def _add_moves(self) -> None:
        """Their parts outlive the snapshots, for as long as a file of moves lists them."""
        for move in trail.kept_after(self._log.store, 0).values():
            for part in move.parts:
                self._note(moves.FOLDER, part.name)

    def _add_root(self, root: Root, snapshot: Snapshot | None) -> bool:
        """False if it was removed meanwhile."""
        if snapshot is None:
            return False
        if root.kind == "changelog":  # Java keeps only the delta of these
            self._note("manifest", snapshot.delta_manifest_list, snapshot.delta_manifest_list_size)
            for name in filter(None, (snapshot.delta_manifest_list, snapshot.changelog_manifest_list)):
                with suppress(CorruptTable):
                    self._add_live(self._log.manifest_list(name, None))
            with suppress(CorruptTable):
                self.add(snapshot)
            return True
        try:
            self.add(snapshot)
        except CorruptTable:
            if root.load() == snapshot:
                raise
            return False
        return True

    def _add_live(self, manifests: list[Manifest]) -> None:
        for each in manifests:
            self._note("manifest", each.name, each.size)
            for name in each.extra_files or ():
                self._note("manifest", name)
        steps = [partial(self._log.entries, each, self._schema) for each in manifests]
        entries = [entry for part in self._log.store.together(steps) for entry in part]
        removed = {file.identity for added, file in entries if not added}
        for added, file in entries:
            if added and (file.name not in self.files or file.extra_files) and file.identity not in removed:
                self._add_data(file)

    def _add_data(self, file: DataFile) -> None:
        self.files[file.name] = data_path(self._schema, file), file.size
        self.files.update({name: (data_path(self._schema, file, name), 0) for name in file.extra_files})
        if file.external_path:
            self.external.update((file.name, *file.extra_files))
        for name in self._records.get(file.name, ()) if adopted.is_adopted(file) else ():
            self._note(adopted.FOLDER, name)

    @cached_property
    def _records(self) -> dict[str, list[str]]:
        """The names of what is kept about each adopted file."""
        found: dict[str, list[str]] = {}
        for match in filter(None, map(adopted.RECORD.fullmatch, self._log.store.list(adopted.FOLDER))):
            found.setdefault(match["file"], []).append(match[0])
        return found

    def _note(self, folder: str, name: str | None, size: int | None = None) -> None:
        if name:
            self.files[name] = f"{folder}/{name}", size or 0
