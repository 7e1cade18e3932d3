"""Range groups: the files over one row range, and which of them provides each field."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from spark_de.errors import CorruptTable
from spark_de.format.metadata import adopted
from spark_de.format.metadata.index_manifest import IndexFile, VectorSlot
from spark_de.format.metadata.manifest import DataFile, Partition
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile


class Deletion(NamedTuple):
    """One deletion vector. `file` comes without its list of slots."""

    file: IndexFile
    slot: VectorSlot


@dataclass(slots=True)
class RangeGroup:
    """`normal` and `dedicated` are each ordered newest first.

    Only this module changes one, while it builds it. A frozen dataclass would take four times as long to make.
    """

    partition: Partition
    first_row_id: int
    row_count: int
    normal: tuple[GroupFile, ...]
    dedicated: tuple[GroupFile, ...] = ()
    deletion: Deletion | None = None

    @property
    def rows(self) -> range:
        return range(self.first_row_id, self.first_row_id + self.row_count)

    @property
    def files(self) -> list[DataFile]:
        return [each.file for each in self.normal + self.dedicated]

    @property
    def anchor(self) -> DataFile:
        """The file that the group's deletion vector is keyed by."""
        return min((each.file for each in self.normal), key=attrgetter("max_sequence", "name"))

    @property
    def is_adopted(self) -> bool:
        """Whether its oldest file belongs to the table's source."""
        return adopted.is_adopted(self.normal[-1].file)

    def provider(self, field_id: int, member_id: int | None = None) -> GroupFile | None:
        """The newest normal file that holds a whole column, or one member of a struct."""
        for each in self.normal:
            if each.contents.holds(field_id, member_id):
                return each
        return None

    def is_split(self, field_id: int) -> bool:
        """Whether some members of a struct were written after the whole of it."""
        for each in self.normal:
            if field_id in each.contents.fields:
                return field_id in each.contents.partial
        return False

    def holders(self, field_id: int, kind: str) -> list[GroupFile]:
        """The `blob` or `vector` files that hold a column, newest first."""
        return [
            each for each in self.dedicated if field_id in each.contents.fields and each.file.kind == kind
        ]

    def segments(self, field_id: int) -> list[tuple[range, GroupFile | None]]:
        """The group's rows in order, each stretch with the normal or vector file that provides it."""
        whole = self.provider(field_id)
        found: list[tuple[range, GroupFile | None]] = []
        for each in self.holders(field_id, "vector"):
            if whole is None or each.file.max_sequence >= whole.file.max_sequence:
                found += [(rows, each) for rows in ranges.subtract(each.rows, (rows for rows, _ in found))]
        if not found:
            return [(self.rows, whole)]
        found += [(rows, whole) for rows in ranges.subtract(self.rows, (rows for rows, _ in found))]
        return sorted(found, key=lambda segment: segment[0].start)

    def providers(self, field: Field) -> list[GroupFile]:
        """Every file that a read of `field` may take values from."""
        if self.is_split(field.id):
            found = [self.provider(field.id, member.id) for member in field.type.fields]
        elif self.dedicated:
            found = [*self.holders(field.id, "blob")] or [each for _, each in self.segments(field.id)]
        else:
            found = [self.provider(field.id)]
        return list({each.file.name: each for each in found if each}.values())


def _illegal(file: DataFile, problem: str) -> CorruptTable:
    return CorruptTable(
        f"{file.name} covers row ids {ranges.describe([file.rows])}, {problem}. The files of one range must "
        "align, so its rows cannot be told. Restore the table to a snapshot from before that file."
    )


def _misaligned(file: DataFile, group: RangeGroup) -> CorruptTable:
    return _illegal(file, f"while {group.normal[0].file.name} covers {ranges.describe([group.rows])}")


def build_groups(files: Iterable[GroupFile], deletions: Mapping[str, Deletion]) -> list[RangeGroup]:
    """Group the files of a Data Evolution table, in row-id order. Refuses an illegal layout."""
    normal = []
    dedicated = []
    for each in files:
        file = each.file
        if not file.row_count:
            continue
        if file.first_row_id is None or file.first_row_id < 0:
            raise CorruptTable(f"{file.name} has no first row id, which a Data Evolution table needs.")
        if file.kind == "normal":
            normal.append(each)
        else:
            dedicated.append(each)
    by_first_row = attrgetter("file.first_row_id")
    normal.sort(key=by_first_row)
    dedicated.sort(key=by_first_row)
    groups = _normal_groups(normal)
    _add_dedicated(groups, dedicated)
    _add_deletions(groups, deletions)
    return groups


def single_file_groups(files: Iterable[GroupFile], deletions: Mapping[str, Deletion]) -> list[RangeGroup]:
    """In a plain append table every file stands alone."""
    groups = [group_of(each) for each in files if each.file.row_count]
    _add_deletions(groups, deletions)
    return groups


def group_of(held: GroupFile) -> RangeGroup:
    """The group of one normal file."""
    file = held.file
    return RangeGroup(file.partition, file.first_row_id or 0, file.row_count, (held,))


def staged_group(partition: Partition, rows: range, files: Sequence[GroupFile]) -> RangeGroup:
    """For reading what a statement has written of a group. The files come newest first."""
    normal = tuple(each for each in files if each.file.kind == "normal")
    dedicated = tuple(each for each in files if each.file.kind != "normal")
    return RangeGroup(partition, rows.start, len(rows), normal, dedicated)


def _normal_groups(files: Sequence[GroupFile]) -> list[RangeGroup]:
    groups: list[RangeGroup] = []
    others: dict[int, list[GroupFile]] = defaultdict(list)
    stop = 0
    for each in files:
        file = each.file
        start = file.first_row_id or 0
        if start >= stop:
            stop = start + file.row_count
            groups.append(RangeGroup(file.partition, start, file.row_count, (each,)))
        elif file.rows == groups[-1].rows and file.partition == groups[-1].partition:
            others[len(groups) - 1].append(each)
        else:
            raise _misaligned(file, groups[-1])
    for index, own in others.items():
        groups[index].normal = _newest_first([*groups[index].normal, *own])
    return groups


def _add_dedicated(groups: Sequence[RangeGroup], files: Sequence[GroupFile]) -> None:
    found: dict[int, list[GroupFile]] = defaultdict(list)
    index = 0
    for each in files:
        rows = each.rows
        while index < len(groups) and groups[index].rows.stop <= rows.start:
            index += 1
        if index == len(groups) or not ranges.contains(groups[index].rows, rows):
            raise _illegal(each.file, "which lie inside no single normal file")
        if each.file.partition != groups[index].partition:
            raise _misaligned(each.file, groups[index])
        found[index].append(each)
    for index, own in found.items():
        groups[index].dedicated = _newest_first(own)


def _add_deletions(groups: Sequence[RangeGroup], deletions: Mapping[str, Deletion]) -> None:
    for group in groups if deletions else ():
        for file in (each.file for each in group.normal):
            if file.name not in deletions:
                continue
            if len(group.normal) > 1 and file is not group.anchor:
                raise CorruptTable(
                    f"{deletions[file.name].file.name} holds a deletion vector for {file.name}, which "
                    "is not the oldest file of its range. Restore the table to an earlier snapshot."
                )
            group.deletion = deletions[file.name]


def _newest_first(files: list[GroupFile]) -> tuple[GroupFile, ...]:
    return tuple(sorted(files, key=attrgetter("file.max_sequence"), reverse=True))
