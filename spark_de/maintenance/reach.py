"""Which files the snapshots, tags and branches of a table still need."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from spark_de.catalog.log import Log, Root
from spark_de.commit.loop import back_off
from spark_de.errors import CorruptTable
from spark_de.format import adopted
from spark_de.format.manifest import DataFile, Manifest
from spark_de.format.paths import data_path, index_path
from spark_de.format.schema import Schema
from spark_de.format.snapshot import Snapshot
from spark_de.maintenance.own_files import is_own, is_own_external

_PASSES = 12


@dataclass(frozen=True, kw_only=True)
class CleanupResult:
    """What was removed, or in a dry run would be. `paths` are relative to the table."""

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
        self._log = log
        self._schema = schema
        self._seen: set[tuple[str | None, ...]] = set()
        self._indexes: set[str | None] = set()
        self._last: set[str] = set()

    def add(self, snapshot: Snapshot) -> None:
        """Cheapest in the order of the snapshots' ids."""
        lists = (snapshot.base_manifest_list, snapshot.delta_manifest_list, snapshot.changelog_manifest_list)
        key = (*lists, snapshot.index_manifest, snapshot.statistics)
        if key in self._seen:
            return
        self._note("manifest", snapshot.base_manifest_list, snapshot.base_manifest_list_size)
        self._note("manifest", snapshot.delta_manifest_list, snapshot.delta_manifest_list_size)
        self._note("manifest", snapshot.changelog_manifest_list, snapshot.changelog_manifest_list_size)
        self._note("manifest", snapshot.index_manifest)
        self._note("statistics", snapshot.statistics)
        self._note(adopted.FOLDER, snapshot.note.get("source"))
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
        for attempt in range(_PASSES):
            try:
                roots = [
                    root for root in self._log.roots() if (root.branch, root.kind, root.name) not in skipped
                ]
                found = self._log.store.together([root.load for root in roots])
                if sum(map(self._add_root, roots, found)) == len(roots):
                    clean += 1
            except CorruptTable:
                if attempt >= 3:  # before that, it may be a lost commit that is about to be withdrawn
                    raise
                back_off(attempt + 2)
            if clean == 2:
                return
        raise CorruptTable(f"The snapshots of {self._log.store.root} keep vanishing. Try again later.")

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
        if adopted.is_adopted(file):
            self._note(adopted.FOLDER, adopted.keys_name(file.name))

    def _note(self, folder: str, name: str | None, size: int | None = None) -> None:
        if name:
            self.files[name] = f"{folder}/{name}", size or 0
