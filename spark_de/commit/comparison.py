"""What became of some rows between two states.

The two states are compared by their files. That needs no writer's own account of what it did, so it
holds for every engine and across restores. Snapshots in between only clear up doubts; without them a
doubt counts as a change.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from spark_de.catalog.lineage import descends_from
from spark_de.commit.change import Rewrite
from spark_de.format.metadata.manifest import FROM_COMPACTION, DataFile, Partition
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile
from spark_de.layout.groups import RangeGroup
from spark_de.read.deletes import hidden_rows
from spark_de.read.state import TableState


class Deletes(NamedTuple):
    """Whether some rows were deleted, and whether some that had been deleted are back."""

    deleted: bool
    brought_back: bool


class Comparison:
    """What became of the rows of some partitions between `base` and `latest`."""

    def __init__(self, base: TableState, latest: TableState, partitions: Iterable[Partition]) -> None:
        self.base = base
        self.latest = latest
        self._partitions = set(partitions)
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
        return not self.base.snapshot or descends_from(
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
        old = ranges.overlapping(self.before, rows)
        new = ranges.overlapping(self.after, rows)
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
        if not self.related or any(each.file.traits.source != FROM_COMPACTION for each in fresh):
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
        version = compacted.version(field.id)
        replaced = _providers(inputs, field, compacted.rows).values()
        return version in known and all(each.version(field.id) <= version for each in replaced)

    @cached_property
    def _steps(self) -> list[Comparison]:
        """The same span of commits, cut before and after each compaction."""
        log = self.base.log
        ids = range(self.base.snapshot_id + 1, self.latest.snapshot_id)
        found = [each for each in log.store.together([partial(log.find_snapshot, n) for n in ids]) if each]
        compactions = {s.id for s in (*found, self.latest.snapshot) if s and s.commit_kind == "COMPACT"}
        cuts = [each for each in found if compactions & {each.id, each.id + 1}]
        if not cuts:
            return []
        between = (TableState(log, each, self.latest.schema) for each in cuts)
        return [self._step(*pair) for pair in pairwise(chain([self.base], between, [self.latest]))]

    def _step(self, base: TableState, latest: TableState) -> Comparison:
        """It holds only the groups that differ, since there may be thousands of steps."""
        whole = Comparison(base, latest, self._partitions)
        old = {group.rows: group for group in whole.before}
        same = {group.rows for group in whole.after if old.get(group.rows) == group}
        bare = [TableState(each.log, each.snapshot, each.schema) for each in (base, latest)]
        step = Comparison(bare[0], bare[1], self._partitions)
        step.before = [group for group in whole.before if group.rows not in same]
        step.after = [group for group in whole.after if group.rows not in same]
        return step

    def deletes(self, rows: range) -> Deletes:
        old = ranges.overlapping(self.before, rows)
        new = ranges.overlapping(self.after, rows)
        if [g.deletion for g in old if g.deletion] == [g.deletion for g in new if g.deletion]:
            return Deletes(deleted=False, brought_back=False)
        was, now = (self._hidden(groups, rows) for groups in (old, new))
        both = len(np.intersect1d(was, now, assume_unique=True))
        return Deletes(deleted=both < len(now), brought_back=both < len(was))

    def same_group(self, group: RangeGroup) -> RangeGroup | None:
        """The latest form of a group whose files are all as they were."""
        for now in ranges.overlapping(self.after, group.rows):
            if now.rows == group.rows and _names(now.files) == _names(group.files):
                return now
        return None

    def can_retire(self, group: RangeGroup) -> bool:
        """Whether a copy of the group's live rows still stands for it."""
        return self.same_group(group) is not None and not any(self.deletes(group.rows))

    def can_rewrite(self, rewrite: Rewrite) -> bool:
        """A rewrite that keeps a group's range can stand beside newer files; one that moves it cannot."""
        group = rewrite.groups[0]
        if any(self.deletes(each.rows).brought_back for each in rewrite.groups):  # it may have blanked those
            return False
        if len(rewrite.groups) > 1 or any(f.kind == "normal" and f.rows != group.rows for f in rewrite.added):
            return all(map(self.same_group, rewrite.groups))
        now = ranges.overlapping(self.after, group.rows)
        planned = _names(group.files)
        if [each.rows for each in now] != [group.rows] or not planned <= _names(now[0].files):
            return False
        return all(
            new.traits.source != FROM_COMPACTION and all(_can_cover(new, output) for output in rewrite.added)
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
