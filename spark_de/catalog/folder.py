"""The catalog that is only a folder: each schema, snapshot and tag is a file that is created if absent."""

from __future__ import annotations

import json
import random
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from spark_de.catalog.keeper import check_keeper
from spark_de.catalog.lineage import descends_from
from spark_de.catalog.log import MAX_JSON_BYTES, Fork, Log, Root, outcome_unknown
from spark_de.catalog.ownership import foreign_paths
from spark_de.errors import CorruptTable, Error, NotFound, StorageError
from spark_de.format.features import check_readable
from spark_de.format.metadata.schema import Schema, decode_schema, encode_schema
from spark_de.format.metadata.snapshot import Snapshot, decode_snapshot, encode_snapshot
from spark_de.format.options.external_paths import named_places
from spark_de.format.paths import check_name
from spark_de.retrying import attempts
from spark_de.storage.damage import expect, reading

_ATTEMPTS = 3
_FIRST_PAUSE_SECONDS = 0.1
_ROOT_NAMES = {"tag": ".+", "snapshot": "[0-9]+", "changelog": "[0-9]+"}


class FolderLog(Log):
    #: The kind of catalog through which alone the table may be changed, if this log belongs to one.
    _keeper: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FolderLog, (self.store, self.branch)

    def on_branch(self, branch: str | None) -> FolderLog:
        return FolderLog(self.store, branch)

    def create(self, schema: Schema) -> bool:
        self.store.check_writable()
        return not self.schema_ids() and not self.snapshot_ids() and self.publish_schema(schema)

    def check_keeper(self) -> None:
        check_keeper(self.store, self._keeper)

    def drop(self) -> None:
        """The schemas go last, so that an interrupted drop leaves a table to drop again."""
        self.check_keeper()
        paths = {file.path for file in self.store.walk()}
        foreign = foreign_paths(paths)
        own = paths.difference(foreign)
        # Without these, nothing half removed can be read.
        first = {path for path in own if path.startswith(("branch/", "tag/", "manifest/"))}
        last = {path for path in own if path.startswith("schema/")}
        for some in (first, own - first - last, last):
            self.store.delete_files(some)
        if not foreign:
            self.store.delete_tree("")

    def no_table(self) -> NotFound:
        return NotFound(
            f"There is no Paimon table at {self.store.root}. Check the path, or create the table. "
            "A name such as ml.reviews needs a catalog."
        )

    def schema_ids(self) -> list[int]:
        ids = self._numbers("schema")
        is_half_made = self.branch is not None and 0 not in ids
        return [] if is_half_made else ids

    def schema(self, schema_id: int) -> Schema:
        path = self._schema_path(schema_id)
        with reading(self.store, path):
            schema = decode_schema(self._read(path, MAX_JSON_BYTES))
            expect("id", schema.id, schema_id)
        check_readable(schema)
        self.store.confine(named_places(schema.options))
        return schema

    def latest_schema(self) -> Schema:
        if ids := self.schema_ids():
            return self.schema(ids[-1])
        if self.branch and self.on_branch(None).schema_ids():
            raise NotFound(f"The table {self.label} has no branch {self.branch!r}. Create it first.")
        if self._has_lost_schemas():
            missing = self.store.url(self._schema_path(0))
            raise CorruptTable(f"{missing} is missing. Put the schema folder back.")
        raise self.no_table()

    def publish_schema(self, schema: Schema) -> bool:
        self.check_keeper()
        if schema.id == 0:
            self._check_usable(named_places(schema.options))
        path = self._schema_path(schema.id)
        data = encode_schema(replace(schema, time_millis=time.time_ns() // 10**6))
        try:
            return self.store.publish(path, data)
        except StorageError:
            with suppress(FileNotFoundError, StorageError):
                return self.store.read(path) == data  # the request may have landed before it failed
            raise

    def replace_schema(self, schema: Schema) -> None:
        """Only for options that change no reader's result, since others keep the schemas that they have read."""
        self.check_keeper()
        self.store.replace(self._schema_path(schema.id), encode_schema(schema))

    def snapshot_ids(self) -> list[int]:
        return self._numbers("snapshot")

    def find_snapshot(self, snapshot_id: int) -> Snapshot | None:
        path = self.snapshot_path(snapshot_id)
        snapshot = self._snapshot_at(path)
        if snapshot:
            with reading(self.store, path):
                expect("id", snapshot.id, snapshot_id)
        return snapshot

    def latest_snapshot(self) -> Snapshot | None:
        """The LATEST hint saves a listing, but may lag or be absent."""
        hint = self._hint("LATEST")
        for candidate in range(hint, hint + 4) if hint else ():
            if not self._has_snapshot(candidate + 1):
                if snapshot := self.find_snapshot(candidate):
                    return snapshot
                break
        for _ in range(10):  # what was listed may expire before it is read
            hint = self._hint("LATEST")
            listed = max(self.snapshot_ids(), default=0)
            if not listed and not hint:
                return None
            if snapshot := self.find_snapshot(max(listed, hint)):
                return snapshot
        raise CorruptTable(
            f"{self.store.url(self.snapshot_path(max(listed, hint)))} is missing, though it is the latest "
            f"snapshot. Put it back, or delete {self._hint_path('LATEST')} to go on without its changes."
        )

    def publish_snapshot(self, snapshot: Snapshot, parent: Snapshot | None) -> bool:
        self.check_keeper()
        try:
            landed = self._create_snapshot(snapshot) and self._continues(snapshot, parent)
        except Exception as error:
            raise outcome_unknown(snapshot, error) from error
        if landed:
            self._set_hint("LATEST", snapshot.id)
            if parent is None:
                self._set_hint("EARLIEST", snapshot.id)
        return landed

    def remove_snapshots(self, oldest: Sequence[int]) -> None:
        self.check_keeper()
        # The hint goes first, as it lets a commit notice that it took a freed number.
        is_hinted = self._set_hint("EARLIEST", oldest[-1] + 1)
        for snapshot_id in oldest:
            self.store.delete(self.snapshot_path(snapshot_id))
        if not is_hinted:  # a full disk has a little room now
            self._set_hint("EARLIEST", oldest[-1] + 1)

    def tag_names(self) -> list[str]:
        names = self.store.list(f"{self.prefix}tag")
        return sorted(name.removeprefix("tag-") for name in names if name.startswith("tag-"))

    def find_tag(self, name: str) -> Snapshot | None:
        return self._snapshot_at(self._tag_path(name))

    def publish_tag(self, name: str, snapshot: Snapshot) -> bool:
        self.check_keeper()
        now = datetime.now()
        created = snapshot.other["tagCreateTime"][:6] if snapshot.is_lasting else now.timetuple()[:6]
        # Down to random nanoseconds, the time tells our file from another caller's tag of the same snapshot.
        nanoseconds = now.microsecond * 1000 + random.SystemRandom().randrange(1, 1000)
        tag = replace(snapshot, other={**snapshot.other, "tagCreateTime": [*created, nanoseconds]})
        return self.store.publish(self._tag_path(name), encode_snapshot(tag))

    def make_lasting(self, name: str) -> None:
        tag = self.find_tag(name)
        if tag and not tag.is_lasting:
            self.store.replace(self._tag_path(name), encode_snapshot(tag.lasting()))

    def remove_tag(self, name: str) -> None:
        self.check_keeper()
        self.store.delete(self._tag_path(name))

    def branch_names(self) -> list[str]:
        return [name for name in self._branch_folders() if self.on_branch(name).schema_ids()]

    def publish_branch(self, name: str, fork: Fork) -> bool:
        """One file claims the name and lists the branch's files, so that anyone can finish writing them."""
        self.check_keeper()
        branch = self.on_branch(name)
        branch._clear_remains()
        claim = {
            "id": uuid.uuid4().hex,
            "parent": self.branch,
            "schemaId": fork.schema_id,
            "snapshot": fork.snapshot and encode_snapshot(fork.snapshot.untagged()).decode(),
            "tags": {tag: encode_snapshot(snapshot).decode() for tag, snapshot in fork.tags.items()},
        }
        is_ours = self.store.publish(branch._claim_path, json.dumps(claim).encode())
        if not branch.schema_ids():
            branch._write_claimed()
        return is_ours

    def remove_branch(self, name: str) -> None:
        """The branch ends with its first schema. What an interruption leaves after that is only remains."""
        self.check_keeper()
        branch = self.on_branch(name)
        self.store.delete(branch._claim_path)
        self.store.delete(branch._schema_path(0))
        self.store.delete_tree(branch.prefix)

    def created_at(self) -> float:
        return min(file.modified for file in self.store.walk(f"{self.prefix}schema"))

    def roots(self) -> Iterator[Root]:
        for line in map(self.on_branch, (None, *self._branch_folders())):
            for kind, pattern in _ROOT_NAMES.items():
                listed = self.store.list(line.prefix + kind)
                names = [name for name in listed if re.fullmatch(f"{kind}-{pattern}", name, re.DOTALL)]
                for name in sorted(names, key=lambda name: (len(name), name)):
                    load = partial(self._snapshot_at, f"{line.prefix}{kind}/{name}")
                    yield Root(line.branch, kind, name.removeprefix(f"{kind}-"), load)

    def _check_usable(self, places: Sequence[str]) -> None:
        """No table is made over a source, or with external paths, that it could not open."""
        self.store.confine(places)
        for place in places:
            self.store.check_may_open(place)

    def _has_lost_schemas(self) -> bool:
        return bool(self.snapshot_ids())

    def _create_snapshot(self, snapshot: Snapshot) -> bool:
        path = self.snapshot_path(snapshot.id)
        data = encode_snapshot(snapshot)
        failure: Exception | None = None
        for _ in attempts(_ATTEMPTS, pause=_FIRST_PAUSE_SECONDS):
            if failure and (found := self.find_snapshot(snapshot.id)):  # the request may have landed
                return found.token == snapshot.token
            try:
                is_created = self.store.publish(path, data)
            except Exception as error:
                failure = error
            else:
                return is_created or (failure is not None and self._is_recorded(snapshot))
        assert failure is not None
        raise failure

    def _continues(self, snapshot: Snapshot, parent: Snapshot | None) -> bool:
        """A number is free again once its snapshot has expired, and one made there is no part of the table."""
        found = parent and self.find_snapshot(parent.id)
        # The hint unmasks a parent that was itself made in a freed number, and that a stale LATEST led to.
        if parent and found and found.token == parent.token and self._hint("EARLIEST") <= parent.id:
            return True
        if self._is_recorded(snapshot):
            return True
        self.store.delete(self.snapshot_path(snapshot.id))
        with suppress(Exception):
            self._set_hint("LATEST", max(self.snapshot_ids()))
        return False

    def _is_recorded(self, snapshot: Snapshot) -> bool:
        for _ in range(10):  # what was listed may expire before it is read
            newest = self.find_snapshot(max(self.snapshot_ids(), default=0))
            if newest and (verdict := descends_from(self, newest, snapshot)) is not None:
                return verdict
        raise StorageError("the snapshots around it have expired")

    def _clear_remains(self) -> None:
        """Remove what an interrupted removal left. Files that come after the listing are another creator's."""
        paths = [file.path for file in self.store.walk(self.prefix)]
        if paths and not self.store.exists(self._claim_path) and not self.schema_ids():
            for path in paths:
                if not path.endswith(".tmp"):
                    self.store.delete(path)

    def _write_claimed(self) -> None:
        files = {}
        with reading(self.store, self._claim_path):
            try:
                claim = json.loads(self.store.read(self._claim_path))
            except FileNotFoundError:
                raise NotFound(
                    f"Another writer deleted the branch {self.branch!r}. Create it again."
                ) from None
            for tag, text in claim["tags"].items():
                files[self._tag_path(tag)] = text.encode()
            if text := claim["snapshot"]:
                files[self.snapshot_path(decode_snapshot(text.encode()).id)] = text.encode()
            parent = self.on_branch(claim["parent"])
            # The first schema comes last, as it is what makes the branch exist.
            for schema_id in reversed([each for each in parent.schema_ids() if each <= claim["schemaId"]]):
                files[self._schema_path(schema_id)] = self.store.read(parent._schema_path(schema_id))
        for path, data in files.items():
            self.store.publish(path, data)

    def _branch_folders(self) -> list[str]:
        return [
            name.removeprefix("branch-") for name in self.store.list("branch") if name.startswith("branch-")
        ]

    @property
    def _claim_path(self) -> str:
        return f"{self.prefix}_spark_de_claim.json"

    def _set_hint(self, name: str, snapshot_id: int) -> bool:
        """Whether it was written. Every reader copes with a hint that is stale or absent."""
        with suppress(Error):
            self.store.replace(self._hint_path(name), str(snapshot_id).encode())
            return True
        return False

    def _hint(self, name: str) -> int:
        """What LATEST or EARLIEST says; 0 if nothing."""
        try:
            return max(int(self.store.read_range(self._hint_path(name), 0, 32)), 0)
        except (FileNotFoundError, ValueError):
            return 0

    def _has_snapshot(self, snapshot_id: int) -> bool:
        """By reading: asked whether a name exists, an object store's driver also looks for a folder."""
        try:
            self.store.read_range(self.snapshot_path(snapshot_id), 0, 1)
        except FileNotFoundError:
            return False
        return True

    def _numbers(self, kind: str) -> list[int]:
        matches = (re.fullmatch(rf"{kind}-([0-9]+)", name) for name in self.store.list(self.prefix + kind))
        return sorted(int(match[1]) for match in matches if match)

    def _snapshot_at(self, path: str) -> Snapshot | None:
        with reading(self.store, path):
            try:
                return decode_snapshot(self._read(path, MAX_JSON_BYTES))
            except FileNotFoundError:
                return None

    def _schema_path(self, schema_id: int) -> str:
        return f"{self.prefix}schema/schema-{schema_id}"

    def _tag_path(self, name: str) -> str:
        return f"{self.prefix}tag/tag-{check_name('tag', name)}"

    def _hint_path(self, name: str) -> str:
        return f"{self.prefix}snapshot/{name}"
