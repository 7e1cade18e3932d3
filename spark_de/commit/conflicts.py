"""Judge a change against the latest state.

The two states are compared by their files. That needs no snapshot in between, and no writer's own
account of what it did, so it holds for every engine, after expiry, and across restores.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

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


class Comparison:
    """What became of the rows of some partitions between `base` and `latest`."""

    def __init__(self, base: TableState, latest: TableState, partitions: Iterable[Partition]) -> None:
        self.base, self.latest, self._partitions = base, latest, set(partitions)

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
        return [f for f in fields if self._differ(f, _providers(old, f, rows), _providers(new, f, rows))]

    def _differ(self, field: Field, old: dict[str, GroupFile], new: dict[str, GroupFile]) -> bool:
        fresh = [each for name, each in new.items() if name not in old]
        if not fresh:
            return old.keys() != new.keys()
        if not self.related or any(each.file.source != FROM_COMPACTION for each in fresh):
            return True
        # A compacted file repeats old values if its version is one that the base already had.
        newest = max((each.version(field.id) for each in old.values()), default=0)
        if max(each.version(field.id) for each in new.values()) < newest:
            return True
        spans = ranges.union(each.rows for each in fresh)
        inputs = (
            p
            for span in spans
            for p in _providers(ranges.overlapping(self.before, span), field, span).values()
        )
        ceiling = max(self.base.snapshot_id, newest, *(each.version(field.id) for each in inputs))
        return any(each.version(field.id) > ceiling for each in fresh)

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

    def still_applies(self, rewrite: Rewrite) -> bool:
        """A rewrite that keeps a group's range can stand beside newer files; one that moves it cannot."""
        rows = range(rewrite.groups[0].rows.start, rewrite.groups[-1].rows.stop)
        if any(file.kind == "normal" and file.rows != rewrite.groups[0].rows for file in rewrite.added):
            return all(map(self.same_group, rewrite.groups))
        now = ranges.overlapping(self.after, rows)
        unmoved = [group.rows for group in now] == [group.rows for group in rewrite.groups]
        live = _names(file for group in now for file in group.files)
        unknown = [
            f
            for g in now
            for f in g.files
            if f.name not in _names(f for g in rewrite.groups for f in g.files)
        ]
        # Anything new must outrank the output, which another compaction's output may not.
        outranks = all(file.source != FROM_COMPACTION for file in unknown)
        return unmoved and _names(rewrite.removed) <= live and outranks

    def _hidden(self, groups: Sequence[RangeGroup], rows: range) -> np.ndarray:
        parts = [hidden_rows(self.base.store, self.base.schema, g.deletion, g.rows) for g in groups]
        hidden = np.concatenate([np.empty(0, np.int64), *parts])
        return hidden[ranges.inside(hidden, rows)]


def _names(files: Iterable[DataFile]) -> set[str]:
    return {file.name for file in files}


def _providers(groups: Sequence[RangeGroup], field: Field, rows: range) -> dict[str, GroupFile]:
    return {p.file.name: p for group in groups for p in group.providers(field) if ranges.common(p.rows, rows)}


def dependencies(change: Change) -> list[Read]:
    """What it read, and what it wrote."""
    return [*change.reads, *(Read(edit.partition, edit.rows, edit.fields) for edit in change.edits)]


def compare(change: Change, latest: TableState) -> Comparison:
    groups = (*change.retired, *(group for rewrite in change.rewrites for group in rewrite.groups))
    return Comparison(change.base, latest, (each.partition for each in (*dependencies(change), *groups)))


def check(change: Change, latest: TableState) -> None:
    """Raise `CommitConflict` unless committing onto `latest` equals some serial order."""
    _check_schema(change, latest)
    if latest.snapshot == change.base.snapshot or _judge(change, latest) is None:
        return
    # Only to name the right snapshot: the first one that the change cannot follow.
    for snapshot_id in range(change.base.snapshot_id + 1, latest.snapshot_id)[:_SEARCHED_SNAPSHOTS]:
        snapshot = latest.log.find_snapshot(snapshot_id)
        if snapshot and (conflict := _judge(change, state_at(latest.log, snapshot))):
            raise conflict
    raise _judge(change, latest) or AssertionError("a verdict changed")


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
    if change.watched and (less := [rows for rows, deleted, _ in deletes if deleted]):
        return _conflict(latest, "deleted rows that this merge looked at, in", spans=less)
    if added := [rows for where in change.watched for rows in _added_rows(change.base, latest, where)]:
        return _conflict(latest, "added rows where this merge looked for its keys:", spans=added)
    stale = [g.rows for rewrite in change.rewrites if not seen.still_applies(rewrite) for g in rewrite.groups]
    stale += [g.rows for g in change.retired if not seen.same_group(g) or any(seen.deletes(g.rows))]
    return _conflict(latest, "changed the files of", spans=stale) if stale else None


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
