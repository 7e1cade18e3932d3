"""What a commit asks for, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spark_de.expr import Expression
from spark_de.format.index_manifest import IndexFile
from spark_de.format.manifest import DataFile, Partition
from spark_de.format.paths import index_path
from spark_de.format.types import Field
from spark_de.layout.groups import RangeGroup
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


class Replacement(NamedTuple):
    """The table's whole content. With `exclusive`, any commit since the base is a conflict."""

    files: Sequence[DataFile]
    index_files: Sequence[IndexFile]
    next_row_id: int
    exclusive: bool


class Writer(NamedTuple):
    """Who commits. A commit is skipped if this user has committed this or a later identifier."""

    user: str
    identifier: int


@dataclass(frozen=True)
class Change:
    """A statement's staged work, planned from `base`."""

    base: TableState
    operation: str
    new_groups: tuple[NewGroup, ...] = ()
    edits: tuple[Edit, ...] = ()
    reads: tuple[Read, ...] = ()
    #: No row may be added or deleted in the partitions that one of these allows; None allows all.
    watched: tuple[Expression | None, ...] = ()
    #: The partitions to empty first, whatever they hold when the commit lands.
    dropped: Callable[[Partition], bool] | None = None
    rewrites: tuple[Rewrite, ...] = ()
    #: Groups that must be exactly as planned, and whose live rows `new_groups` hold under new row ids.
    retired: tuple[RangeGroup, ...] = ()
    replacement: Replacement | None = None
    added_indexes: tuple[IndexFile, ...] = ()
    dropped_indexes: tuple[IndexFile, ...] = ()
    writer: Writer | None = None
    #: False if running the statement again could give other values, as with rand().
    repeatable: bool = True
    #: Commit a snapshot even if no file changes.
    forced: bool = False

    @property
    def is_empty(self) -> bool:
        parts = (self.new_groups, self.edits, self.dropped, self.rewrites, self.retired, self.replacement)
        return not any((*parts, self.added_indexes, self.dropped_indexes, self.forced))

    def staged_files(self) -> Iterator[DataFile]:
        yield from (file for group in self.new_groups for file in group)
        yield from (file for edit in self.edits for file in edit.files)
        yield from (file for rewrite in self.rewrites for file in rewrite.added)

    def staged_paths(self) -> set[str]:
        target = Target(self.base.store, self.base.schema)
        indexes = (*self.added_indexes, *(edit.deletion.file for edit in self.edits if edit.deletion))
        data = (path for file in self.staged_files() for path in target.paths(file))
        return {*data, *(index_path(target.schema, file) for file in indexes)}

    def discard(self, keep: Change | None = None) -> None:
        """Remove the staged files of a change that is known not to have been committed."""
        discard_paths(self.base.store, self.staged_paths() - (keep.staged_paths() if keep else set()))


@dataclass(frozen=True, kw_only=True)
class WriteResult:
    """What a write did. If it changed nothing, `snapshot_id` is the table's current snapshot (0 if none)."""

    snapshot_id: int
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    files_written: int = 0
    bytes_written: int = 0


class Committed(NamedTuple):
    """`new_rows` has the row ids given to each of the change's new groups, in its order."""

    result: WriteResult
    new_rows: tuple[range, ...] = ()
