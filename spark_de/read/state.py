"""One snapshot with its schema, live files and deletes. Every plan starts from one."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain, groupby, repeat
from numbers import Integral
from operator import attrgetter
from typing import Any

from spark_de.catalog.iceberg import Address
from spark_de.catalog.iceberg_login import borrow_login
from spark_de.catalog.lineage import names_as_ancestor
from spark_de.catalog.log import Log
from spark_de.errors import CorruptTable, InvalidInput, NotFound
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.features import check_scannable, options_choosing_rows
from spark_de.format.metadata import adopted
from spark_de.format.metadata.index_manifest import DELETION_VECTORS, IndexFile
from spark_de.format.metadata.manifest import DataFile, Entries, Manifest, Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.options.external_paths import named_places
from spark_de.format.options.overrides import overridden
from spark_de.layout import prune
from spark_de.layout.contents import Contents, GroupFile, contents_of
from spark_de.layout.groups import Deletion, RangeGroup, build_groups, single_file_groups
from spark_de.read.collector import collector_paused

Version = int | str | None


class TableState:
    """Immutable. Manifests are read when first needed, and only those of the partitions asked for."""

    #: Whether it was asked for by its version.
    is_time_travel = False

    def __init__(self, log: Log, snapshot: Snapshot | None, schema: Schema) -> None:
        self.log = log
        self.store = log.store
        self.snapshot = snapshot
        self.schema = overridden(schema, log.overrides)
        self.store.confine(named_places(self.schema.options))
        if "iceberg" in (source := adopted.source_of(schema)):
            with suppress(TypeError, KeyError):  # a sync says that the option is damaged
                borrow_login(self.store, source["url"], Address(**source["iceberg"]))
        self._schemas = {schema.id: schema}
        #: The schemas up to the snapshot's own that have been read so far. Other states may share them.
        self._settled_schemas: dict[int, Schema] = _settled_schemas(log.last_state, snapshot)
        self._contents: dict[tuple[Any, ...], Contents] = {}
        self._all_groups: list[RangeGroup] | None = None
        self._selected: tuple[object, list[RangeGroup]] = (None, [])

    def __reduce__(self) -> tuple[Any, ...]:
        return TableState, (self.log, self.snapshot, self.schema)

    @property
    def snapshot_id(self) -> int:
        """0 before the first commit."""
        return self.snapshot.id if self.snapshot else 0

    @property
    def next_row_id(self) -> int:
        return (self.snapshot and self.snapshot.next_row_id) or 0

    @cached_property
    def manifests(self) -> list[Manifest]:
        return self.log.manifests(self.snapshot) if self.snapshot else []

    @cached_property
    def index_files(self) -> list[IndexFile]:
        """Deletion files and global index files."""
        return self.log.index_files(self.snapshot, self.schema) if self.snapshot else []

    @cached_property
    def deletions(self) -> dict[str, Deletion]:
        """Deletion vectors by the name of their data file."""
        found: dict[str, Deletion] = {}
        for file in self.index_files:
            bare = file._replace(slots=None)
            for slot in (file.slots or ()) if file.kind == DELETION_VECTORS else ():
                if slot.data_file in found:
                    raise CorruptTable(f"{file.name} holds a second deletion vector for {slot.data_file}.")
                found[slot.data_file] = Deletion(bare, slot)
        return found

    def schema_of(self, schema_id: int) -> Schema:
        is_settled = self.snapshot is not None and schema_id <= self.snapshot.schema_id
        known = self._settled_schemas if is_settled and schema_id not in self._schemas else self._schemas
        if schema_id not in known:
            known[schema_id] = self.log.schema(schema_id)
        return known[schema_id]

    def resolve(self, file: DataFile) -> GroupFile:
        (resolved,) = self._resolve_all([file])
        return resolved

    def files(self) -> list[DataFile]:
        """All live data files."""
        with collector_paused():
            return self._live(self._entries(self.manifests))

    def groups(self, where: Expression | None = None) -> list[RangeGroup]:
        """The groups, in row-id order, of the partitions in which `where` may hold."""
        if where is None or not where.columns.intersection(self.schema.partition_keys):
            if self._all_groups is None:
                with collector_paused():
                    self._all_groups = self._group_with_deletes(self.files)
            return self._all_groups
        return self._select(
            where,
            lambda bounds: where.may_match(bounds.get),
            lambda partition: where.may_match(prune.partition_stats(partition, self.schema)),
        )

    def groups_in(self, partitions: Collection[Partition]) -> list[RangeGroup]:
        if not partitions or not self.schema.partition_keys:
            return self.groups() if partitions else []
        wanted = frozenset(partitions)
        return self._select(wanted, partial(prune.may_hold_any, wanted), wanted.__contains__)

    def group(self, files: Iterable[DataFile], deletions: dict[str, Deletion]) -> list[RangeGroup]:
        if options_choosing_rows(self.schema, self.log.branch):
            check_scannable(self.log.latest_schema(), self.log.branch)  # it may have been removed since
        build = build_groups if options.DATA_EVOLUTION(self.schema.options) else single_file_groups
        return build(self._resolve_all(files), deletions)

    def _resolve_all(self, files: Iterable[DataFile]) -> Iterator[GroupFile]:
        """Neighbours mostly hold the same columns, which are then looked up once."""
        for key, same in groupby(files, attrgetter("traits.schema_id", "traits.write_cols")):
            run = list(same)
            if key not in self._contents:
                self._contents[key] = contents_of(run[0], self.schema_of(run[0].schema_id))
            yield from map(GroupFile, run, repeat(self._contents[key]))

    def _select(
        self, key: object, may_hold: Callable[[prune.Bounds], bool], is_wanted: Callable[[Partition], bool]
    ) -> list[RangeGroup]:
        """The steps of one statement ask the same in turn, so the last answer is kept under its `key`."""
        last_key, groups = self._selected
        if key is not last_key and not (isinstance(key, frozenset) and key == last_key):
            groups = self._groups_of(may_hold, is_wanted)
            self._selected = (key, groups)
        return groups

    def _groups_of(
        self, may_hold: Callable[[prune.Bounds], bool], is_wanted: Callable[[Partition], bool]
    ) -> list[RangeGroup]:
        if self._all_groups is not None:
            kept = set(filter(is_wanted, {group.partition for group in self._all_groups}))
            return [group for group in self._all_groups if group.partition in kept]
        manifests = [each for each in self.manifests if may_hold(self.log.bounds(each, self.schema))]
        is_wanted = cache(is_wanted)

        def read_files() -> list[DataFile]:
            return self._live([entries.of_partitions(is_wanted) for entries in self._entries(manifests)])

        with collector_paused():
            return self._group_with_deletes(read_files)

    def _group_with_deletes(self, read_files: Callable[[], list[DataFile]]) -> list[RangeGroup]:
        """A remote store fetches the index manifest beside the others."""
        requests: list[Callable[[], Any]] = [read_files, lambda: self.deletions]
        files, deletions = self.store.together(requests)
        return self.group(files, deletions)

    def _entries(self, manifests: list[Manifest]) -> list[Entries]:
        return self.store.together([partial(self.log.entries, each, self.schema) for each in manifests])

    def _live(self, lists: list[Entries]) -> list[DataFile]:
        # As in Java, a removal cancels its file wherever in the list it stands.
        removed = {file.identity for entries in lists for file in entries.removed()}
        files = list(chain.from_iterable(entries.added() for entries in lists))
        if names := {identity[0] for identity in removed}:
            files = [file for file in files if file.name not in names or file.identity not in removed]
        if not self.store.is_local:  # together, since each added column has brought a schema
            self.store.together([partial(self.schema_of, key) for key in {file.schema_id for file in files}])
        if len({file.name for file in files}) < len(files):
            seen = set()
            for file in files:
                if file.identity in seen:
                    raise CorruptTable(f"The manifests of snapshot {self.snapshot_id} add {file.name} twice.")
                seen.add(file.identity)
        return files


def _settled_schemas(last: TableState | None, snapshot: Snapshot | None) -> dict[int, Schema]:
    """Each added column brings a schema, so a statement takes over those that the one before has read.

    Their numbers mean the same only along one line of snapshots: a table may be made anew, or follow a branch.
    """
    if last is None or last.snapshot is None or snapshot is None:
        return {}
    if snapshot == last.snapshot:
        return last._settled_schemas
    return dict(last._settled_schemas) if names_as_ancestor(snapshot, last.snapshot) else {}


def load_state(log: Log, version: Version = None) -> TableState:
    """The latest state, or the one at a snapshot id or tag under the schema it had then."""
    if version is not None:
        return state_at(log, find_version(log, version))
    snapshot = log.latest_snapshot()
    schema = log.latest_schema()
    if snapshot and snapshot.schema_id > schema.id:
        schema = log.schema(snapshot.schema_id)  # names the missing file
    state: TableState | None = log.last_state
    if state is None or state.snapshot != snapshot or state.schema != schema:
        state = log.last_state = TableState(log, snapshot, schema)
    return state


def state_at(log: Log, snapshot: Snapshot) -> TableState:
    state = TableState(log, snapshot, log.schema(snapshot.schema_id))
    state.is_time_travel = True
    return state


def find_version(log: Log, version: int | str) -> Snapshot:
    if isinstance(version, bool) or not isinstance(version, Integral | str):
        raise InvalidInput(f"A version is a snapshot id (int) or a tag (str), not {version!r}.")
    if snapshot := log.find_tag(version) if isinstance(version, str) else log.find_snapshot(version):
        return snapshot
    log.latest_schema()  # a missing table is the better message
    if isinstance(version, str):
        raise NotFound(f"The table has no tag {version!r}. Its tags: {', '.join(log.tag_names()) or 'none'}.")
    ids = log.snapshot_ids()
    if ids and ids[0] < version < ids[-1]:
        raise CorruptTable(f"{log.store.url(log.snapshot_path(version))} is missing. Put it back.")
    kept = f"It keeps snapshots {ids[0]} to {ids[-1]}." if ids else "It has no snapshots yet."
    raise NotFound(f"The table has no snapshot {version}; it may have expired. {kept}")


def version_in_text(log: Log, text: str) -> int | str:
    """A version given as text is a tag if there is one of that name, else a snapshot id."""
    return int(text) if text.isascii() and text.isdigit() and log.find_tag(text) is None else text


def version_at_time(log: Log, millis: int) -> int:
    """The snapshot that was the latest at a moment."""
    ids = log.snapshot_ids()
    index = bisect_right(ids, millis, key=lambda each: find_version(log, each).time_millis)
    if not index:
        log.latest_schema()
        raise NotFound(
            "The table keeps no snapshot from that time or earlier. See history() for their times."
        )
    return ids[index - 1]


def first_version_since(log: Log, millis: int) -> int:
    """The first snapshot at or after a moment, even if it is still to come."""
    ids = log.snapshot_ids()
    index = bisect_left(ids, millis, key=lambda each: find_version(log, each).time_millis)
    if not index and ids and ids[0] > 1:
        raise NotFound(
            "The snapshots from that time may have expired. See history() for the times of the kept ones."
        )
    return ids[index - 1] + 1 if index else 1
