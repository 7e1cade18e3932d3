"""Apply a change to the latest state: the files that the next snapshot adds and removes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from spark_de.commit.apply import indexes
from spark_de.commit.apply.columns import Placer
from spark_de.commit.apply.deletes import next_deletion_files
from spark_de.commit.apply.emptying import spared_groups
from spark_de.commit.change import (
    Adoption,
    Change,
    Compaction,
    IndexChange,
    Materialization,
    Relisting,
    Replacement,
    RowChange,
)
from spark_de.format import options
from spark_de.format.metadata.index_manifest import DELETION_VECTORS, IndexFile
from spark_de.format.metadata.manifest import FROM_COMPACTION, DataFile, Partition
from spark_de.format.metadata.moves import Part
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.deletes import live_count
from spark_de.read.state import TableState
from spark_de.write.editor import Edit
from spark_de.write.rolling import NewGroup


@dataclass
class Delta:
    next_row_id: int
    added: list[DataFile] = field(default_factory=list)
    removed: list[DataFile] = field(default_factory=list)
    #: The next snapshot's index files, if they are not the latest one's.
    index_files: list[IndexFile] | None = None
    #: Those of them that were written for this attempt alone.
    fresh_index_files: list[IndexFile] = field(default_factory=list)
    #: The live files before `added` and `removed`, if the manifests must be written anew.
    base_files: list[DataFile] | None = None
    new_rows: list[range] = field(default_factory=list)
    #: The rows that get other ids, for a kind of commit that can tell.
    moves: Sequence[Part] | None = None
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0

    @property
    def is_empty(self) -> bool:
        return not self.added and not self.removed and self.index_files is None and self.base_files is None

    def new_index_files(self, latest: TableState) -> list[IndexFile]:
        if not self.index_files:
            return []
        old = {file.name for file in latest.index_files}
        return [file for file in self.index_files if file.name not in old]


def apply_change(change: Change, latest: TableState, placer: Placer) -> Delta:
    delta = Delta(latest.next_row_id)
    match change:
        case RowChange():
            _change_rows(change, latest, placer, delta)
        case Compaction():
            delta.added = list(change.staged_files())
            delta.removed = [file for rewrite in change.rewrites for file in rewrite.removed]
            deletions = _follow_deletions(change.base, (), latest, _partitions(change.groups), delta)
            blanked = change.groups if change.blanks else []
            _set_indexes(deletions + indexes.indexes_after_retiring(blanked, latest), latest, delta)
        case Materialization():
            delta.removed = [file for group in change.groups for file in group.files]
            deletions = _follow_deletions(change.base, (), latest, _partitions(change.groups), delta)
            _set_indexes(deletions + indexes.indexes_after_retiring(change.groups, latest), latest, delta)
            _number_new_rows([each.files for each in change.filled], latest, delta)
            delta.added = [file.changed(source=FROM_COMPACTION) for file in delta.added]
            delta.moves = _numbered_moves([each.moves for each in change.filled], delta)
        case Adoption():
            _adopt(change, latest, delta)
        case IndexChange():
            _set_indexes(indexes.indexes_after_building(change, latest), latest, delta)
        case Relisting():
            delta.base_files = latest.files()
        case Replacement():
            return _replace(change, latest)
    return delta


def _change_rows(change: RowChange, latest: TableState, placer: Placer, delta: Delta) -> None:
    """A plain append reads neither manifests nor the index manifest."""
    if change.edits or change.emptied:
        edited = _partitions(change.edits)
        before = latest.groups_in(edited)
        delta.added, delta.removed = placer.place(change, latest, before)
        deletions = _follow_deletions(change.base, change.edits, latest, edited, delta)
        delta.rows_updated = sum(edit.updated for edit in change.edits)
        if any(edit.deletion for edit in change.edits):
            slots = (slot for file in deletions if file.partition in edited for slot in file.slots or ())
            hidden = sum(slot.cardinality or 0 for slot in slots)
            hidden_before = sum(len(group.rows) for group in before) - _live_rows(latest, before)
            delta.rows_deleted = max(hidden - hidden_before, 0)
        if change.emptied:
            _empty_partitions(change, latest, delta)
            deletions = [file for file in deletions if not change.empties(file.partition)]
        _set_indexes(deletions + indexes.indexes_after_rows(change, latest), latest, delta)
    _number_new_rows(change.new_groups, latest, delta)
    delta.rows_inserted = sum(map(len, delta.new_rows))


def _adopt(change: Adoption, latest: TableState, delta: Delta) -> None:
    delta.removed = [file for group in change.retired for file in group.files]
    deletions = _follow_deletions(change.base, change.edits, latest, _partitions(change.groups), delta)
    kept_indexes = indexes.indexes_after_retiring(change.retired, latest)
    _set_indexes([*deletions, *change.deletion_files, *kept_indexes], latest, delta)
    _number_new_rows(change.new_groups, latest, delta)
    # A source's file must be older than the files of ours that come in beside it.
    covered = {group[0].name for group in change.new_groups if len(group) > 1}
    for index, file in enumerate(delta.added):
        if file.name in covered:
            delta.added[index] = file.changed(
                min_sequence=latest.snapshot_id, max_sequence=latest.snapshot_id
            )
    delta.rows_inserted = change.rows_inserted
    delta.rows_updated = change.rows_updated
    delta.rows_deleted = change.rows_deleted
    if change.moves is not None:
        delta.moves = _numbered_moves(change.moves, delta)


def _numbered_moves(staged: Sequence[Sequence[Part]], delta: Delta) -> list[Part]:
    """`staged` has those into each new group."""
    pairs = zip(staged, delta.new_rows, strict=True)
    return [part.shifted(rows.start) for parts, rows in pairs for part in parts]


def _empty_partitions(change: RowChange, latest: TableState, delta: Delta) -> None:
    spared = {file.name for group in spared_groups(change, latest) for file in group.files}
    groups = [g for g in latest.groups() if change.empties(g.partition) and g.anchor.name not in spared]
    delta.removed += [f for f in latest.files() if change.empties(f.partition) and f.name not in spared]
    delta.rows_deleted += _live_rows(latest, groups)


def _follow_deletions(
    base: TableState, edits: Sequence[Edit], latest: TableState, partitions: set[Partition], delta: Delta
) -> list[IndexFile]:
    """All deletion files of the next snapshot, where `delta` changes the groups of `partitions`."""
    others = [f for f in latest.index_files if f.kind == DELETION_VECTORS and f.partition not in partitions]
    before = latest.groups_in(partitions)
    if not latest.deletions and not any(edit.deletion for edit in edits):  # only the touched groups matter
        touched = ranges.union(file.rows for file in delta.added)
        before = list({g.rows: g for rows in touched for g in ranges.overlapping(before, rows)}.values())
        if not delta.removed:  # then any one file of a group stands for its range
            latest.group([*(group.normal[0].file for group in before), *delta.added], {})
            return others
    gone = {file.name for file in delta.removed}
    staying = [file for group in before for file in group.files if file.name not in gone]
    after = latest.group(staying + delta.added, {})  # building the groups is what refuses an illegal range
    kept, delta.fresh_index_files = next_deletion_files(base, edits, latest, partitions, before, after)
    return others + kept + delta.fresh_index_files


def _set_indexes(files: list[IndexFile], latest: TableState, delta: Delta) -> None:
    if {file.name for file in files} != {file.name for file in latest.index_files}:
        delta.index_files = files


def _partitions(parts: Sequence[RangeGroup | Edit]) -> set[Partition]:
    return {each.partition for each in parts}


def _live_rows(state: TableState, groups: Sequence[RangeGroup]) -> int:
    return sum(live_count(state.store, state.schema, group) for group in groups)


def _number_new_rows(groups: Sequence[NewGroup], latest: TableState, delta: Delta) -> None:
    order = list(range(len(groups)))
    if options.GROUP_BY_PARTITION(latest.schema.options):
        first = {groups[index][0].partition: index for index in reversed(order)}
        order.sort(key=lambda index: first[groups[index][0].partition])
    is_tracked = options.ROW_TRACKING(latest.schema.options)
    sequence = latest.snapshot_id + 1
    delta.new_rows = [range(0)] * len(groups)
    for index in order:
        start = delta.next_row_id
        for file in groups[index]:
            first_row_id = start + file.rows.start if is_tracked else None
            delta.added.append(
                file.changed(first_row_id=first_row_id, min_sequence=sequence, max_sequence=sequence)
            )
        delta.next_row_id += groups[index][0].row_count
        delta.new_rows[index] = range(start, delta.next_row_id)


def _replace(new: Replacement, latest: TableState) -> Delta:
    """Java drops a file that any manifest removes, so bringing one back needs fresh manifests."""
    old = {file.identity: file for file in latest.files()}
    wanted = {file.identity: file for file in new.files}
    same_indexes = sorted(f.name for f in new.index_files) == sorted(f.name for f in latest.index_files)
    if old == wanted and same_indexes:
        return Delta(latest.next_row_id)
    latest.group(new.files, {})
    return Delta(
        max(latest.next_row_id, new.next_row_id),
        added=[file for key, file in wanted.items() if key not in old],
        removed=[file for key, file in old.items() if key not in wanted],
        index_files=list(new.index_files),
        base_files=[wanted.get(key, file) for key, file in old.items()],
        moves=new.moves,
    )
