"""Which rank trains on which part of an epoch, and what is left when a run stops. No I/O.

An epoch is a sequence of *slots*, one for each row. The shuffle decides which row a slot holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spark_de.layout import ranges

_ROUNDS = 8


class Setup(NamedTuple):
    """How a run shares out the slots that are left."""

    shards: int
    batch_size: int
    drop_last: bool
    #: Batches come in turn from this many stretches of `turn_batches` each, one for each of a loader's workers.
    workers: int
    turn_batches: int


@dataclass(frozen=True)
class Share:
    """One rank's batches. A *place* counts through the slots that are `left`."""

    left: tuple[range, ...]
    setup: Setup
    rank: int

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.left)])

    @cached_property
    def allotted(self) -> range:
        """Its places, with those that `drop_last` leaves out."""
        total = int(self._firsts[-1])
        return range(total * self.rank // self.setup.shards, total * (self.rank + 1) // self.setup.shards)

    @cached_property
    def places(self) -> range:
        if not self.setup.drop_last:
            return self.allotted
        # The same in every rank.
        batches = int(self._firsts[-1]) // self.setup.shards // self.setup.batch_size
        return self.allotted[: batches * self.setup.batch_size]

    @property
    def batches(self) -> int:
        return -(-len(self.places) // self.setup.batch_size)

    def slots_of(self, batch: int) -> list[range]:
        number = int(self._in_place_order(np.array(batch)))
        size = self.setup.batch_size
        return self._slots(self.places[number * size : (number + 1) * size])

    def offsets_of(self, slots: np.ndarray) -> np.ndarray:
        """Where some slots come among this rank's places; -1 for those that do not."""
        starts = np.array([each.start for each in self.left])
        stops = np.array([each.stop for each in self.left])
        which = np.maximum(starts.searchsorted(slots, "right") - 1, 0)
        offsets = self._firsts[which] + slots - starts[which] - self.places.start
        is_left = (slots >= starts[which]) & (slots < stops[which])
        return np.where(is_left & (offsets >= 0) & (offsets < len(self.places)), offsets, -1)

    def untouched(self, done: int) -> list[range]:
        """The slots that are not in its first `done` batches."""
        size = self.setup.batch_size
        numbers = np.sort(self._in_place_order(np.arange(min(done, self.batches))))
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
        used = [self.places[int(run[0]) * size : (int(run[-1]) + 1) * size] for run in runs if len(run)]
        return [slots for places in ranges.subtract(self.allotted, used) for slots in self._slots(places)]

    def _in_place_order(self, batches: np.ndarray) -> np.ndarray:
        """A loader hands out batches to its workers in turn, so each turn takes from another stretch."""
        workers = self.setup.workers
        round_size = self.setup.turn_batches * workers
        rounds, within = np.divmod(batches, round_size)
        turned = (rounds * workers + within % workers) * self.setup.turn_batches + within // workers
        return np.where((rounds + 1) * round_size > self.batches, batches, turned)

    def _slots(self, places: range) -> list[range]:
        first = int(self._firsts.searchsorted(places.start, "right")) - 1
        stop = int(self._firsts.searchsorted(places.stop))
        return [
            self.left[at][max(places.start - self._firsts[at], 0) : places.stop - self._firsts[at]]
            for at in range(first, stop)
        ]


def slots_left(rows: int, runs: Sequence[tuple[Setup, int]]) -> tuple[range, ...]:
    """After earlier runs, in each of which every rank trained on so many batches."""
    left: tuple[range, ...] = (range(rows),)
    for setup, done in runs:
        shares = (Share(left, setup, rank) for rank in range(setup.shards))
        left = tuple(slots for share in shares for slots in share.untouched(done))
    return left


def permuted(numbers: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Where some of `range(count)` go in a random permutation that is never held in memory.

    A Feistel network permutes the next power of four. What lands beyond `count` goes through it again.
    """
    half = np.uint64(max(((count - 1).bit_length() + 1) // 2, 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.SeedSequence(seed).generate_state(_ROUNDS, np.uint64)
    result = numbers.astype(np.uint64)
    pending = np.arange(len(result))
    while len(pending):
        high = result[pending] >> half
        low = result[pending] & mask
        for key in keys:
            mixed = (low ^ key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            high, low = low, high ^ ((mixed >> np.uint64(32)) & mask)
        result[pending] = (high << half) | low
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)
