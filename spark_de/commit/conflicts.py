"""Judge a change against the latest state.

The two states are compared by their files. That needs no writer's own account of what it did, so it
holds for every engine and across restores. Snapshots in between only clear up doubts; without them a
doubt is a conflict.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from spark_de.commit import history
from spark_de.commit.change import Change, Read, Rewrite
from spark_de.errors import CommitConflict
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.manifest import FROM_COMPACTION, DataFile, Partition
from spark_de.format.types import SYSTEM_FIELDS, DataType, Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile, column_names
from spark_de.layout.groups import RangeGroup
from spark_de.read.deletes import hidden_rows
from spark_de.read.state import TableState, state_at

_SEARCHED_SNAPSHOTS = 20
_RETRACED_SNAPSHOTS = 1000
_RETRACED_COMPACTIONS = 20


class Comparison:
    """What became of the rows of some partitions between `base` and `latest`."""

    def __init__(self, base: TableState, latest: TableState, partitions: Iterable[Partition]) -> None:
        self.base, self.latest, self._partitions = base, latest, set(partitions)
        # Thousands of planned groups may have been joined into one, which is then looked at only once.
        self._repeating: dict[tuple[str, int], bool] = {}
        self._hidden_rows: dict[tuple[object, ...], np.ndarray] = {}

    @cached_property
    def before(self) -> list[RangeGroup]:
        return self.base.groups_in(self._partitions)

    @cached_property
    def after(self) -> list[RangeGroup]:
        return self.latest.groups_in(self._partitions)

    @cached_property
    def related(self) -> bool | None:
        """Whether `latest` descends from `base`; None if that is no longer recorded."""
        return not self.base.snapshot or history.descends_from(
            self.base.log, self.latest.snapshot, self.base.snapshot
        )

    def present(self, partition: Partition, rows: range) -> bool:
        """Whether these row ids still stand for the same rows."""
        now = ranges.overlapping(self.after, rows)
        if ranges.subtract(rows, (group.rows for group in now if group.partition == partition)):
            return False
        if self.related:
            return True
        # A rollback hands out row ids again, so only the very same files vouch for the rows.
        return [g.anchor for g in now] == [g.anchor for g in ranges.overlapping(self.before, rows)]

    def changed(self, rows: range, fields: Iterable[Field]) -> list[Field]:
        """Those of `fields` that may have other values in `rows` now."""
        old, new = ranges.overlapping(self.before, rows), ranges.overlapping(self.after, rows)
        if [(g.normal, g.dedicated) for g in old] == [(g.normal, g.dedicated) for g in new]:
            return []
        return [field for field in fields if not self._unchanged(field, rows)]

    def _unchanged(self, field: Field, rows: range) -> bool:
        verdict = self._same_values(field, rows)
        if verdict is None:  # a compaction mixed these rows or members with newer ones
            return bool(self._steps) and all(step._same_values(field, rows) for step in self._steps)
        return verdict

    def _same_values(self, field: Field, rows: range) -> bool | None:
        """None if the two states alone cannot tell."""
        old, new = (_providers(groups, field, rows) for groups in (self.before, self.after))
        fresh = [each for name, each in new.items() if name not in old]
        if not fresh:
            return old.keys() == new.keys()
        if not self.related or any(each.file.source != FROM_COMPACTION for each in fresh):
            return False
        for name, each in old.items():
            if name not in new and ranges.subtract(ranges.common(each.rows, rows), (f.rows for f in fresh)):
                return False
        for each in fresh:
            if (key := (each.file.name, field.id)) not in self._repeating:
                self._repeating[key] = self._repeats(each, field)
        return all(self._repeating[each.file.name, field.id] for each in fresh) or None

    def _repeats(self, compacted: GroupFile, field: Field) -> bool:
        """It repeats the base's values if its version is one that the base had, and no older."""
        inputs = ranges.overlapping(self.before, ranges.overlapping(self.after, compacted.rows)[0].rows)
        files = [each for group in inputs for each in group.normal + group.dedicated]
        known = {0, *(each.file.max_sequence for each in files)}
        known.update(each.version(field.id) for each in files if field.id in each.contents.fields)
        version, replaced = compacted.version(field.id), _providers(inputs, field, compacted.rows).values()
        return version in known and all(each.version(field.id) <= version for each in replaced)

    @cached_property
    def _steps(self) -> list[Comparison]:
        """The same span of commits, cut before and after each compaction; none if there are too many."""
        ids = range(self.base.snapshot_id + 1, self.latest.snapshot_id)
        if len(ids) > _RETRACED_SNAPSHOTS:
            return []
        found = [each for each in map(self.base.log.find_snapshot, ids) if each]
        compactions = {s.id for s in (*found, self.latest.snapshot) if s and s.commit_kind == "COMPACT"}
        cuts = (each for each in found if compactions & {each.id, each.id + 1})
        between = [TableState(self.base.log, each, self.latest.schema) for each in cuts]
        if not between or len(compactions) > _RETRACED_COMPACTIONS:
            return []
        return [Comparison(*pair, self._partitions) for pair in pairwise([self.base, *between, self.latest])]

    def deletes(self, rows: range) -> tuple[bool, bool]:
        """Whether some of `rows` were deleted, and whether some were brought back."""
        old, new = ranges.overlapping(self.before, rows), ranges.overlapping(self.after, rows)
        if [g.deletion for g in old if g.deletion] == [g.deletion for g in new if g.deletion]:
            return False, False
        was, now = (self._hidden(groups, rows) for groups in (old, new))
        both = len(np.intersect1d(was, now, assume_unique=True))
        return both < len(now), both < len(was)

    def same_group(self, group: RangeGroup) -> RangeGroup | None:
        """The latest form of a group whose files are all as they were."""
        for now in ranges.overlapping(self.after, group.rows):
            if now.rows == group.rows and _names(now.files) == _names(group.files):
                return now
        return None

    def stale(self, change: Change) -> list[range]:
        """The groups that a change rewrites or retires from files that no longer stand for them."""
        stale = [g.rows for each in change.rewrites if not self._still_applies(each) for g in each.groups]
        return stale + [g.rows for g in change.retired if not self.same_group(g) or any(self.deletes(g.rows))]

    def _still_applies(self, rewrite: Rewrite) -> bool:
        """A rewrite that keeps a group's range can stand beside newer files; one that moves it cannot."""
        group = rewrite.groups[0]
        if len(rewrite.groups) > 1 or any(f.kind == "normal" and f.rows != group.rows for f in rewrite.added):
            return all(map(self.same_group, rewrite.groups))
        now, planned = ranges.overlapping(self.after, group.rows), _names(group.files)
        if [each.rows for each in now] != [group.rows] or not planned <= _names(now[0].files):
            return False
        return all(
            new.source != FROM_COMPACTION and all(_can_cover(new, output) for output in rewrite.added)
            for new in now[0].files
            if new.name not in planned
        )

    def _hidden(self, groups: Sequence[RangeGroup], rows: range) -> np.ndarray:
        parts = [np.empty(0, np.int64)]
        for deletion, span in ((each.deletion, each.rows) for each in groups if each.deletion):
            if (key := (deletion.file.name, deletion.slot, span)) not in self._hidden_rows:
                self._hidden_rows[key] = hidden_rows(self.base.store, self.base.schema, deletion, span)
            parts.append(self._hidden_rows[key][ranges.inside(self._hidden_rows[key], rows)])
        return np.concatenate(parts)


def _names(files: Iterable[DataFile]) -> set[str]:
    return {file.name for file in files}


def _can_cover(new: DataFile, output: DataFile) -> bool:
    """Whether every reader prefers `new` to a compaction's output. Java may take the older vector file."""
    return new.kind != output.kind or (new.kind != "vector" and new.max_sequence > output.max_sequence)


def _providers(groups: Sequence[RangeGroup], field: Field, rows: range) -> dict[str, GroupFile]:
    found = (each for group in ranges.overlapping(groups, rows) for each in group.providers(field))
    return {each.file.name: each for each in found if ranges.common(each.rows, rows)}


def dependencies(change: Change) -> list[Read]:
    """What it read, and what it wrote."""
    return [*change.reads, *(Read(edit.partition, edit.rows, edit.fields) for edit in change.edits)]


def compare(change: Change, latest: TableState) -> Comparison:
    groups = (*change.retired, *(group for rewrite in change.rewrites for group in rewrite.groups))
    partitions = [read.partition for read in dependencies(change)] + [group.partition for group in groups]
    return Comparison(change.base, latest, partitions)


def check(change: Change, latest: TableState) -> None:
    """Raise `CommitConflict` unless committing onto `latest` equals some serial order."""
    _check_schema(change, latest)
    if latest.snapshot == change.base.snapshot or (last := _judge(change, latest)) is None:
        return
    # Only to name the right snapshot: the first one that the change cannot follow.
    for snapshot_id in range(change.base.snapshot_id + 1, latest.snapshot_id)[:_SEARCHED_SNAPSHOTS]:
        snapshot = latest.log.find_snapshot(snapshot_id)
        if snapshot and (conflict := _judge(change, state_at(latest.log, snapshot))):
            raise conflict
    raise last


def _conflict(
    latest: TableState, what: str, columns: Sequence[str] = (), spans: Iterable[range] = ()
) -> CommitConflict:
    spans = ranges.union(spans)
    named = f" {', '.join(f'`{name}`' for name in columns)} in" if columns else ""
    where = f"{named} row ids {ranges.describe(spans)}" if spans else named.removesuffix(" in")
    return CommitConflict(
        f"Snapshot {latest.snapshot_id} {what}{where} after this statement was planned. "
        "Nothing was committed; run the statement again.",
        latest.snapshot_id,
        columns,
        ((span.start, span.stop) for span in spans),
    )


def _judge(change: Change, latest: TableState) -> CommitConflict | None:
    seen, reads = compare(change, latest), dependencies(change)
    if change.replacement and change.replacement.exclusive:
        return _conflict(latest, "changed the table")
    if gone := [read.rows for read in reads if not seen.present(read.partition, read.rows)]:
        return _conflict(latest, "removed or replaced", spans=gone)
    changed = [(read.rows, fields) for read in reads if (fields := seen.changed(read.rows, read.fields))]
    if changed:
        names = dict.fromkeys(
            name for _, fields in changed for name in column_names(fields, change.base.schema)
        )
        return _conflict(latest, "changed", list(names), (rows for rows, _ in changed))
    deletes = [(rows, *seen.deletes(rows)) for rows in {read.rows for read in reads}]
    if back := [rows for rows, _, returned in deletes if returned]:
        return _conflict(latest, "brought back deleted rows in", spans=back)
    if change.reads and (back := _restored_groups(change.base, latest)):
        return _conflict(latest, "brought back", spans=back)
    if change.watched and (less := [rows for rows, deleted, _ in deletes if deleted]):
        return _conflict(latest, "deleted rows that this merge looked at, in", spans=less)
    if added := [rows for where in change.watched for rows in _added_rows(change.base, latest, where)]:
        return _conflict(latest, "added rows where this merge looked for its keys:", spans=added)
    stale = seen.stale(change)
    return _conflict(latest, "changed the files of", spans=stale) if stale else None


def _restored_groups(base: TableState, latest: TableState) -> list[range]:
    """Rows that a restore returned. Unlike appended rows, they cannot count as added after the statement."""
    if history.last_restore(latest.log, latest.snapshot) <= base.snapshot_id:
        return []
    return [rows for rows in _added_rows(base, latest, None) if rows.start < base.next_row_id]


def _added_rows(base: TableState, latest: TableState, where: Expression | None) -> list[range]:
    old = base.groups(where)
    related = not base.snapshot or history.descends_from(base.log, latest.snapshot, base.snapshot)
    if not related:
        anchors = {group.anchor.name for group in old}
        return [group.rows for group in latest.groups(where) if group.anchor.name not in anchors]
    known = ((group.rows, ranges.overlapping(old, group.rows)) for group in latest.groups(where))
    return [gap for rows, groups in known for gap in ranges.subtract(rows, (group.rows for group in groups))]


def _shape(of: DataType) -> tuple[object, ...]:
    """A type without its names and comments, whose change disturbs no file."""
    children = tuple(_shape(child) for child in (of.key, of.element) if child)
    return replace(of, key=None, element=None, fields=()), children, {f.id: _shape(f.type) for f in of.fields}


def _check_schema(change: Change, latest: TableState) -> None:
    old, new = change.base.schema, latest.schema
    if old == new:
        return
    if latest.schema_of(min(old.id, new.id)) != old:
        raise _conflict(latest, "belongs to another table, which replaced this one")
    used = {field.id for read in dependencies(change) for field in read.fields if field not in SYSTEM_FIELDS}
    altered = [
        old.by_id[key].name
        for key in sorted(used)
        if key not in new.by_id or _shape(new.by_id[key].type) != _shape(old.by_id[key].type)
    ]
    if change.new_groups:
        required = (field for field in new.fields if not field.type.nullable)
        altered += [f.name for f in required if f.id not in old.by_id or old.by_id[f.id].type.nullable]
    if altered:
        raise _conflict(latest, f"has schema {new.id}, which dropped or changed", altered)
    if any(edit.deletion for edit in change.edits) and not options.DELETION_VECTORS(new.options):
        raise _conflict(latest, f"has schema {new.id}, which turned deletion vectors off")
