"""What a commit asks for, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

from spark_de.expr import Expression
from spark_de.format.metadata import adopted
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.manifest import DataFile, Partition
from spark_de.format.metadata.moves import Part
from spark_de.format.paths import index_path
from spark_de.format.types import Field
from spark_de.layout.groups import RangeGroup
from spark_de.read.deletes import live_count
from spark_de.read.state import TableState
from spark_de.write.editor import Edit
from spark_de.write.rolling import NewGroup
from spark_de.write.target import Target, discard_paths


class Read(NamedTuple):
    """The outcome depends on these fields in these rows, and on the rows still being there."""

    partition: Partition
    rows: range
    fields: tuple[Field, ...]


def reads_of(groups: Iterable[RangeGroup], fields: Iterable[Field]) -> tuple[Read, ...]:
    read = tuple(fields)
    return tuple(Read(group.partition, group.rows, read) for group in groups)


class Rewrite(NamedTuple):
    """The same rows under the same row ids in other files, which bring their own sequence numbers."""

    groups: tuple[RangeGroup, ...]
    removed: tuple[DataFile, ...]
    added: tuple[DataFile, ...]


class Copy(NamedTuple):
    """A group, and the files that hold its live rows; none if it has no live row."""

    group: RangeGroup
    files: NewGroup
    #: Where its rows went. The new ids count from 0.
    moves: tuple[Part, ...]


class Writer(NamedTuple):
    """Who commits. A commit is skipped if this user has committed this or a later identifier."""

    user: str
    identifier: int


class Emptying(NamedTuple):
    """The partitions to empty. A DELETE takes the rows that it saw, and an overwrite all that they hold."""

    holds: Callable[[Partition], bool]
    only_seen: bool


class Unchanged(NamedTuple):
    """The rows that an overwrite replaces must still be as they were in `seen`.

    They are those that may pass `where`, in the partitions for which `holds` is true.
    """

    seen: TableState
    holds: Callable[[Partition], bool]
    where: Expression | None = None


class Scope(NamedTuple):
    """Where a statement looked for rows: among those that pass `where`, which is all if it is None.

    Rows that come there meanwhile count as added after an `edit`. They conflict with a statement that is to
    `replace` all such rows. They also do with one that is to `insert` the keys that it missed, and so do deletes.
    """

    where: Expression | None
    purpose: Literal["edit", "replace", "insert"]


@dataclass(frozen=True)
class Change:
    """A statement's staged work, planned from `base`. Each kind of commit is a subclass."""

    base: TableState
    operation: str
    _: KW_ONLY
    writer: Writer | None = None
    #: The name of the list of a source's files that goes with the snapshot, if that changes; empty for none.
    ledger: str | None = None

    @property
    def is_empty(self) -> bool:
        return False

    def staged_files(self) -> Iterator[DataFile]:
        """The data files that were written for it."""
        return iter(())

    def staged_indexes(self) -> Iterator[IndexFile]:
        return iter(())

    def own_paths(self) -> set[str]:
        """The files under `_spark_de/` that were written for it."""
        return set()

    def disposable_paths(self) -> set[str]:
        """The staged files that are of no use unless it is committed. A file of a source is never among them."""
        target = Target(self.base.store, self.base.schema)
        data = (
            path
            for file in self.staged_files()
            if adopted.is_index(file) or not adopted.is_adopted(file)
            for path in target.paths(file)
        )
        indexes = (index_path(target.schema, file) for file in self.staged_indexes())
        return {*data, *indexes, *self.own_paths()}

    def discard(self, keep: Change | None = None) -> None:
        """Remove the staged files of a change that is known not to have been committed."""
        kept = keep.disposable_paths() if keep else set()
        discard_paths(self.base.store, self.disposable_paths() - kept)


@dataclass(frozen=True, kw_only=True)
class RowChange(Change):
    """Inserts, updates and deletes: what any statement on rows comes to, and any transaction."""

    new_groups: tuple[NewGroup, ...] = ()
    edits: tuple[Edit, ...] = ()
    emptied: tuple[Emptying, ...] = ()
    reads: tuple[Read, ...] = ()
    scopes: tuple[Scope, ...] = ()
    unchanged: tuple[Unchanged, ...] = ()
    #: False if running the statement again could give other values, as with rand().
    repeatable: bool = True
    #: The indexes, by field id and type, that the statement builds again. Their outdated files are dropped.
    reindexed: frozenset[tuple[int, str]] = frozenset()
    #: The name and the version of the function that computed its values.
    function: tuple[str, str | None] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.new_groups or self.edits or self.emptied)

    def staged_files(self) -> Iterator[DataFile]:
        yield from (file for group in self.new_groups for file in group)
        yield from (file for edit in self.edits for file in edit.files)

    def staged_indexes(self) -> Iterator[IndexFile]:
        return (edit.deletion.file for edit in self.edits if edit.deletion)

    def empties(self, partition: Partition) -> bool:
        return any(each.holds(partition) for each in self.emptied)


@dataclass(frozen=True, kw_only=True)
class CheckpointedChange(RowChange):
    """Its files belong to a checkpoint, from which another run may take them, or may have committed them."""

    def disposable_paths(self) -> set[str]:
        return set()


@dataclass(frozen=True, kw_only=True)
class Compaction(Change):
    rewrites: tuple[Rewrite, ...] = ()
    #: Whether the new files lack the values of deleted rows. The index files over them go too.
    blanks: bool = False

    @property
    def is_empty(self) -> bool:
        return not self.rewrites and self.ledger is None

    @property
    def groups(self) -> list[RangeGroup]:
        return [group for rewrite in self.rewrites for group in rewrite.groups]

    def staged_files(self) -> Iterator[DataFile]:
        return (file for rewrite in self.rewrites for file in rewrite.added)


@dataclass(frozen=True, kw_only=True)
class Materialization(Change):
    """Groups that must be exactly as planned give way to copies of their live rows, under new row ids."""

    copies: tuple[Copy, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self.copies

    @property
    def groups(self) -> list[RangeGroup]:
        return [each.group for each in self.copies]

    @property
    def filled(self) -> list[Copy]:
        """Those that have a live row, in the order in which they are numbered."""
        return sorted((each for each in self.copies if each.files), key=lambda each: each.group.rows.start)

    def staged_files(self) -> Iterator[DataFile]:
        return (file for each in self.copies for file in each.files)

    def own_paths(self) -> set[str]:
        return {part.path for each in self.copies for part in each.moves}


@dataclass(frozen=True, kw_only=True)
class Adoption(Change):
    """Files of a source come in, each first in its group. The groups that it touches must be exactly as planned."""

    new_groups: tuple[NewGroup, ...]
    deletion_files: tuple[IndexFile, ...]
    #: The groups whose file the source has dropped, and those in which `edits` hide the rows that it has deleted.
    retired: tuple[RangeGroup, ...]
    thinned: tuple[RangeGroup, ...]
    edits: tuple[Edit, ...]
    #: What was written under `_spark_de/` about the new files.
    records: tuple[str, ...]
    #: For each new group, the rows that it has from others, with new ids from 0. None if nothing tells.
    moves: tuple[tuple[Part, ...], ...] | None
    #: The live rows among those, and how many of these the source has changed.
    rows_moved: int
    rows_updated: int
    rows_carried: int
    source_version: int | None

    @property
    def groups(self) -> list[RangeGroup]:
        return [*self.retired, *self.thinned]

    @property
    def rows_inserted(self) -> int:
        hidden = sum(slot.cardinality or 0 for file in self.deletion_files for slot in file.slots or ())
        return sum(group[0].row_count for group in self.new_groups) - hidden - self.rows_moved

    @property
    def rows_deleted(self) -> int:
        retired = sum(live_count(self.base.store, self.base.schema, group) for group in self.retired)
        return retired + sum(edit.deleted for edit in self.edits) - self.rows_moved

    def staged_files(self) -> Iterator[DataFile]:
        return (file for group in self.new_groups for file in group)

    def staged_indexes(self) -> Iterator[IndexFile]:
        yield from self.deletion_files
        yield from (edit.deletion.file for edit in self.edits if edit.deletion)

    def own_paths(self) -> set[str]:
        return {*self.records, *(part.path for parts in self.moves or () for part in parts)}


@dataclass(frozen=True, kw_only=True)
class Replacement(Change):
    """The table's whole content, from files that exist. Any commit since the base is a conflict."""

    files: Sequence[DataFile]
    index_files: Sequence[IndexFile]
    next_row_id: int
    #: The rows that have other ids in it; None if that is not known.
    moves: tuple[Part, ...] | None

    def own_paths(self) -> set[str]:
        return {part.path for part in self.moves or ()}


@dataclass(frozen=True, kw_only=True)
class IndexChange(Change):
    added: tuple[IndexFile, ...] = ()
    dropped: tuple[IndexFile, ...] = ()
    reads: tuple[Read, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.dropped)

    def staged_indexes(self) -> Iterator[IndexFile]:
        return iter(self.added)


@dataclass(frozen=True)
class Reminder(Change):
    """A snapshot that changes no file, so that what the last one noted outlives its expiry."""


@dataclass(frozen=True)
class Relisting(Change):
    """The same files in fresh manifests. A removed file's entry has its least and greatest values."""


@dataclass(frozen=True, kw_only=True)
class WriteResult:
    """The result of a write.

    Attributes:
        snapshot_id: The snapshot that was committed. If the write changed nothing, this is the table's
            current snapshot, or 0 if there is none.
        rows_inserted: The number of rows added.
        rows_updated: The number of rows updated.
        rows_deleted: The number of rows deleted.
        files_written: The number of new files.
        bytes_written: The total size of the new files.
    """

    snapshot_id: int
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    files_written: int = 0
    bytes_written: int = 0


class Committed(NamedTuple):
    """`new_rows` has the row ids given to each of the change's new groups, in its order."""

    change: Change
    result: WriteResult
    new_rows: tuple[range, ...] = ()
