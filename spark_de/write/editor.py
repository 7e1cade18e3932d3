"""Route a stream of updates and deletes, in row-id order, to the range groups that they touch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from types import TracebackType
from typing import TYPE_CHECKING

from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.manifest import DataFile, Partition
from spark_de.format.paths import index_path
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import Deletion, RangeGroup
from spark_de.read.deletes import hidden_rows
from spark_de.write.deletes import write_deletions
from spark_de.write.patch import Assignment, GroupPatcher, Path
from spark_de.write.target import Target, discard_paths

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions


@dataclass(frozen=True)
class Edit:
    """What a statement staged for one existing group.

    `files` hold `fields` for all of `rows`. `deletion` hides the rows deleted now and before.
    """

    partition: Partition
    rows: range
    files: tuple[DataFile, ...] = ()
    fields: tuple[Field, ...] = ()
    deletion: Deletion | None = None
    updated: int = 0
    deleted: int = 0


class Editor:
    """A context manager that removes its files if the work fails. Untouched groups get no file.

    Row ids must be those of live rows in `groups`, ascending from one call to the next.
    """

    def __init__(self, target: Target, groups: Sequence[RangeGroup], paths: Iterable[Path]) -> None:
        self._target = target
        self._groups = groups
        self._paths = tuple(paths)
        self._patcher: GroupPatcher | None = None
        self._updated = 0
        self._edits: dict[range, Edit] = {}
        self._hidden: dict[range, tuple[RangeGroup, list[Positions]]] = {}
        self._deletion_files: list[IndexFile] = []

    def __enter__(self) -> Editor:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if kind:
            if self._patcher:
                self._patcher.abort()
            self._target.discard(file for edit in self._edits.values() for file in edit.files)
            discard_paths(
                self._target.store, (index_path(self._target.schema, f) for f in self._deletion_files)
            )

    def update(self, assignments: Sequence[Assignment]) -> None:
        distinct = list({id(each.row_ids): each.row_ids for each in assignments}.values())
        if not distinct:
            return
        row_ids = distinct[0] if len(distinct) == 1 else ranges.distinct(distinct)
        for group, count in self._touched(row_ids):
            if self._patcher is None or self._patcher.group is not group:
                self._finish_group()
                if group.rows in self._edits:
                    raise AssertionError(f"the rows of {group.rows} did not arrive together")
                self._patcher = GroupPatcher(self._target, group, self._paths)
            self._patcher.apply([each.within(group.rows) for each in assignments])
            self._updated += count

    def delete(self, row_ids: Positions) -> None:
        for group, _ in self._touched(row_ids):
            own = row_ids[ranges.inside(row_ids, group.rows)].copy()
            self._hidden.setdefault(group.rows, (group, []))[1].append(own)

    def close(self) -> list[Edit]:
        self._finish_group()
        by_partition: dict[Partition, list[tuple[RangeGroup, list[Positions]]]] = {}
        for group, parts in self._hidden.values():
            by_partition.setdefault(group.partition, []).append((group, parts))
        for partition, deletes in by_partition.items():
            self._write_deletes(partition, deletes)
        return list(self._edits.values())

    def _touched(self, row_ids: Positions) -> list[tuple[RangeGroup, int]]:
        if not len(row_ids):
            return []
        groups = ranges.overlapping(self._groups, range(row_ids[0], row_ids[-1] + 1))
        counts = [(group, len(row_ids[ranges.inside(row_ids, group.rows)])) for group in groups]
        if sum(count for _, count in counts) != len(row_ids):
            raise AssertionError("some row ids lie in none of the planned groups")
        return [(group, count) for group, count in counts if count]

    def _finish_group(self) -> None:
        if patcher := self._patcher:
            group = patcher.group
            self._edits[group.rows] = Edit(
                group.partition, group.rows, patcher.close(), patcher.fields, None, self._updated
            )
        self._patcher = None
        self._updated = 0

    def _write_deletes(self, partition: Partition, deletes: list[tuple[RangeGroup, list[Positions]]]) -> None:
        vectors = {}
        counts = []
        for group, parts in deletes:
            before = hidden_rows(self._target.store, self._target.schema, group.deletion, group.rows)
            after = ranges.distinct([before, *parts])
            vectors[group.anchor.name] = after - group.rows.start
            counts.append(len(after) - len(before))
        file = write_deletions(self._target, partition, vectors)
        self._deletion_files.append(file)
        for (group, _), slot, count in zip(deletes, file.slots or (), counts, strict=True):
            edit = self._edits.get(group.rows) or Edit(partition, group.rows)
            self._edits[group.rows] = replace(
                edit, deletion=Deletion(file._replace(slots=None), slot), deleted=count
            )
