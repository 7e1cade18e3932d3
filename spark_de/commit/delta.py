"""Apply a change to the latest state: the files that the next snapshot adds and removes."""

from __future__ import annotations

from dataclasses import dataclass, field

from spark_de.commit.change import Change, Replacement
from spark_de.commit.columns import Placer
from spark_de.commit.deletes import next_deletion_files
from spark_de.commit.indexes import next_global_indexes
from spark_de.format import options
from spark_de.format.index_manifest import DELETION_VECTORS, IndexFile
from spark_de.format.manifest import FROM_COMPACTION, DataFile
from spark_de.read.deletes import live_count
from spark_de.read.state import TableState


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
    rows_inserted: int = 0
    rows_deleted: int = 0

    @property
    def is_empty(self) -> bool:
        return not self.added and not self.removed and self.index_files is None and self.base_files is None


def apply_change(change: Change, latest: TableState, placer: Placer) -> Delta:
    if change.replacement:
        return _replace(change.replacement, latest)
    delta = Delta(latest.next_row_id)
    if change.dropped:
        dropped = [group for group in latest.groups() if change.dropped(group.partition)]
        delta.removed += [file for file in latest.files() if change.dropped(file.partition)]
        delta.rows_deleted += sum(live_count(latest.store, latest.schema, group) for group in dropped)
    deletion_files = [
        file
        for file in (latest.index_files if _touches_indexes(change) else ())
        if file.kind == DELETION_VECTORS and not (change.dropped and change.dropped(file.partition))
    ]
    rewritten = (*change.retired, *(group for rewrite in change.rewrites for group in rewrite.groups))
    if partitions := {edit.partition for edit in change.edits} | {group.partition for group in rewritten}:
        before = latest.groups_in(partitions)
        added, removed = placer.place(latest, before)
        added += [file for rewrite in change.rewrites for file in rewrite.added]
        removed += [file for rewrite in change.rewrites for file in rewrite.removed]
        removed += [file for group in change.retired for file in group.files]
        gone = {file.name for file in removed}
        # Building the groups is what refuses an illegal range.
        after = latest.group([f for group in before for f in group.files if f.name not in gone] + added, {})
        kept, delta.fresh_index_files = next_deletion_files(change, latest, partitions, before, after)
        deletion_files = [file for file in deletion_files if file.partition not in partitions]
        deletion_files += kept + delta.fresh_index_files
        delta.added += added
        delta.removed += removed
        if any(edit.deletion for edit in change.edits):
            hidden = sum(
                slot.cardinality or 0 for f in kept + delta.fresh_index_files for slot in f.slots or ()
            )
            earlier = sum(len(g.rows) - live_count(latest.store, latest.schema, g) for g in before)
            delta.rows_deleted += max(hidden - earlier, 0)
    _number_new_rows(change, latest, delta)
    if _touches_indexes(change):
        files = deletion_files + next_global_indexes(change, latest)
        delta.index_files = files if {f.name for f in files} != {f.name for f in latest.index_files} else None
    return delta


def _touches_indexes(change: Change) -> bool:
    """A plain append reads neither manifests nor the index manifest."""
    parts = (change.edits, change.dropped, change.rewrites, change.retired)
    return any((*parts, change.added_indexes, change.dropped_indexes))


def _number_new_rows(change: Change, latest: TableState, delta: Delta) -> None:
    table_options, order = latest.schema.options, list(range(len(change.new_groups)))
    if options.GROUP_BY_PARTITION(table_options):
        first = {group[0].partition: index for index, group in reversed(list(enumerate(change.new_groups)))}
        order.sort(key=lambda index: first[change.new_groups[index][0].partition])
    tracked, sequence = options.ROW_TRACKING(table_options), latest.snapshot_id + 1
    delta.new_rows = [range(0)] * len(order)
    for index in order:
        files, start = change.new_groups[index], delta.next_row_id
        for file in files:
            delta.added.append(
                file._replace(
                    first_row_id=start + file.rows.start if tracked else None,
                    min_sequence=sequence,
                    max_sequence=sequence,
                    source=FROM_COMPACTION if change.retired else file.source,
                )
            )
        delta.new_rows[index] = range(start, start + files[0].row_count)
        delta.next_row_id += files[0].row_count
        delta.rows_inserted += 0 if change.retired else files[0].row_count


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
    )
