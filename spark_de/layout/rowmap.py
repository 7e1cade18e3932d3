"""A map from row ids to row ids, kept as runs of consecutive ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from spark_de.layout import ranges

#: Stands for the id of a row that a map does not have.
ABSENT = -1
_END = 2**62


@dataclass(frozen=True, eq=False)
class RowMap:
    """Run `n` takes `lengths[n]` ids from `sources[n]` on to those from `targets[n]` on. The sources ascend."""

    sources: np.ndarray
    targets: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of_runs(cls, sources: np.ndarray, targets: np.ndarray, lengths: np.ndarray) -> RowMap:
        """They may come in any order, and be empty."""
        order = np.flatnonzero(lengths > 0)
        order = order[np.argsort(sources[order], kind="stable")]
        return cls(sources[order], targets[order], lengths[order])

    @classmethod
    def identity(cls, spans: Iterable[range]) -> RowMap:
        joined = ranges.union(spans)
        starts = np.array([span.start for span in joined], np.int64)
        return cls(starts, starts, np.array([len(span) for span in joined], np.int64))

    def __len__(self) -> int:
        """The number of rows."""
        return int(self.lengths.sum())

    @property
    def span(self) -> range:
        """From the first source id to the last."""
        if not len(self.sources):
            return range(0)
        return range(int(self.sources[0]), int(self.sources[-1] + self.lengths[-1]))

    @property
    def moves_nothing(self) -> bool:
        return bool((self.sources == self.targets).all())

    def inverse(self) -> RowMap:
        return RowMap.of_runs(self.targets, self.sources, self.lengths)

    def within(self, rows: range) -> RowMap:
        """For these source ids alone."""
        first = max(int(self.sources.searchsorted(rows.start, "right")) - 1, 0)
        near = slice(first, int(self.sources.searchsorted(rows.stop)))
        sources = self.sources[near]
        starts = np.maximum(sources, rows.start)
        stops = np.minimum(sources + self.lengths[near], rows.stop)
        return RowMap.of_runs(starts, self.targets[near] + starts - sources, stops - starts)

    def others(self) -> RowMap:
        """Every id that this map lacks, to itself."""
        starts = np.concatenate([[0], self.sources + self.lengths])
        return RowMap.of_runs(starts, starts, np.concatenate([self.sources, [_END]]) - starts)

    def keeping_others(self) -> RowMap:
        """Every id that this map lacks stays as it is."""
        others = self.others()
        return RowMap.of_runs(
            np.concatenate([self.sources, others.sources]),
            np.concatenate([self.targets, others.targets]),
            np.concatenate([self.lengths, others.lengths]),
        )

    def then(self, other: RowMap) -> RowMap:
        """First this map, then `other`. A row that either one lacks is left out."""
        ends = self.targets + self.lengths
        other_ends = other.sources + other.lengths
        first = other_ends.searchsorted(self.targets, "right")
        counts = other.sources.searchsorted(ends) - first
        own = np.repeat(np.arange(len(counts)), counts)
        theirs = _counted_from(first, counts)
        starts = np.maximum(self.targets[own], other.sources[theirs])
        return RowMap(
            self.sources[own] + starts - self.targets[own],
            other.targets[theirs] + starts - other.sources[theirs],
            np.minimum(ends[own], other_ends[theirs]) - starts,
        )

    def run_of(self, row_ids: np.ndarray) -> np.ndarray:
        """The number of the run that has each source id, or `ABSENT`."""
        if not len(self.sources):
            return np.full(len(row_ids), ABSENT)
        runs = self.sources.searchsorted(row_ids, "right") - 1
        return np.where((runs >= 0) & (row_ids - self.sources[runs] < self.lengths[runs]), runs, ABSENT)

    def apply(self, row_ids: np.ndarray) -> np.ndarray:
        """The target of each id, or `ABSENT`."""
        runs = self.run_of(row_ids)
        found = runs != ABSENT
        targets = np.full(len(row_ids), ABSENT, np.int64)
        targets[found] = row_ids[found] + self.targets[runs[found]] - self.sources[runs[found]]
        return targets

    def source_ids(self) -> np.ndarray:
        return _counted_from(self.sources, self.lengths)

    def target_ids(self) -> np.ndarray:
        """In the order of their sources."""
        return _counted_from(self.targets, self.lengths)

    def reached(self, items: Sequence[ranges.R]) -> list[ranges.R]:
        """Those that have a target id, out of items that are sorted and disjoint."""
        if not len(self.targets):
            return []
        ends = self.targets + self.lengths
        near = ranges.overlapping(items, range(int(self.targets.min()), int(ends.max())))
        starts = np.array([each.rows.start for each in near], np.int64)
        stops = np.array([each.rows.stop for each in near], np.int64)
        opened = np.bincount(stops.searchsorted(self.targets, "right"), minlength=len(near) + 1)
        closed = np.bincount(starts.searchsorted(ends), minlength=len(near) + 1)
        return [near[place] for place in np.flatnonzero(np.cumsum(opened - closed)[:-1]).tolist()]


def _counted_from(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[n]` consecutive numbers from each `starts[n]`."""
    ends = np.cumsum(counts)
    return np.arange(counts.sum(), dtype=np.int64) + np.repeat(starts - (ends - counts), counts)
