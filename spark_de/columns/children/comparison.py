"""Compare the rows that a child should have with those that it has, among the rows of some keys. Pure."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.columns.children import facts
from spark_de.columns.children.hashes import Hashes
from spark_de.format.nested import as_array, split_list
from spark_de.layout.ranges import among

_NONE = -1


class Insertions(NamedTuple):
    """The child at some place among those that a parent row has just given, and how often to insert it."""

    parent_ids: np.ndarray
    places: np.ndarray
    times: np.ndarray


class Comparison:
    """Parent rows with equal hashes count as one, whose children are wanted so many times."""

    def __init__(self, parents: Hashes, children: Hashes, known: pa.Table, recipe: int) -> None:
        parents = parents.where(np.argsort(-parents.row_ids))
        hashes, lasts, self._copies = np.unique(parents.rows, return_index=True, return_counts=True)
        self._parents = parents.where(lasts)
        self._children = children.where(np.lexsort((children.row_ids, children.rows)))
        self._facts = known
        outcomes = known["outcome"].to_numpy()
        is_current = known["recipe"].to_numpy() == np.uint64(recipe)
        order = np.lexsort((-known["sequence"].to_numpy(), ~is_current))
        #: For each parent, its last fact of the present recipe; and the best that has rows, of any recipe.
        self._last = self._first_for(hashes, order[is_current[order]])
        self._best = self._first_for(hashes, order[outcomes[order] == facts.GAVE])
        self._outcomes = np.append(outcomes.astype(np.int8), _NONE)[self._last]

    def _first_for(self, parents: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        hashes, firsts = np.unique(self._facts["parent"].to_numpy()[candidates], return_index=True)
        found = np.full(len(parents), _NONE)
        is_known = among(parents, hashes)
        found[is_known] = candidates[firsts[hashes.searchsorted(parents[is_known])]]
        return found

    @cached_property
    def _wanted(self) -> tuple[np.ndarray, np.ndarray]:
        """The hash of each child that a fact names, and the position of its parent."""
        parents = np.flatnonzero(self._best != _NONE)
        lengths, hashes = split_list(as_array(self._facts["children"].take(self._best[parents])))
        return hashes.to_numpy(), np.repeat(parents, lengths)

    @cached_property
    def _quotas(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct hashes of those, and how many rows should have each."""
        hashes, parents = self._wanted
        distinct, places = np.unique(hashes, return_inverse=True)
        return distinct, np.bincount(places, self._copies[parents], len(distinct)).astype(np.int64)

    @cached_property
    def _missing(self) -> tuple[np.ndarray, np.ndarray]:
        hashes, quotas = self._quotas
        present = self._children.rows
        lacking = quotas - (present.searchsorted(hashes, "right") - present.searchsorted(hashes))
        return hashes[lacking > 0], lacking[lacking > 0]

    @cached_property
    def _surplus(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids of the rows to delete, and of those that may still be the children of a row that has no fact yet."""
        children = self._children
        extra = children.where(_ranks(children.rows) >= _looked_up(children.rows, *self._quotas))
        is_open = (self._best == _NONE) & np.isin(
            self._outcomes, (_NONE, facts.FAILED_KEEPING, facts.REFUSED_KEEPING)
        )
        is_held = np.isin(extra.keys, self._parents.keys[is_open])
        return extra.row_ids[~is_held], extra.row_ids[is_held]

    @property
    def surplus(self) -> np.ndarray:
        return self._surplus[0]

    @property
    def held(self) -> int:
        return len(self._surplus[1])

    def due(self) -> np.ndarray:
        """The parent rows to call for: those without a present fact, and one for each row that the child lacks."""
        hashes, parents = self._wanted
        can_give = among(hashes, self._missing[0]) & (self._outcomes[parents] == facts.GAVE)
        hashes = hashes[can_give]
        row_ids = self._parents.row_ids[parents[can_give]]
        order = np.argsort(-row_ids)
        givers = row_ids[order[np.unique(hashes[order], return_index=True)[1]]]
        return np.concatenate([self._parents.row_ids[self._outcomes == _NONE], givers])

    def failed(self, *outcomes: int) -> np.ndarray:
        return np.asarray(self._parents.row_ids[np.isin(self._outcomes, outcomes)])

    def failures(self) -> pa.Table:
        has_failed = self._outcomes > facts.GAVE
        messages = self._facts["message"].take(self._last[has_failed])
        return pa.table({"_ROW_ID": self._parents.row_ids[has_failed], "message": messages})

    def by_version(self) -> Counter[str]:
        """The parent rows, by the version that has given their children."""
        has_rows = self._best != _NONE
        rows = pa.table(
            {"version": self._facts["version"].take(self._best[has_rows]), "n": self._copies[has_rows]}
        )
        sums = rows.group_by("version").aggregate([("n", "sum")])
        return Counter(dict(zip(sums["version"].to_pylist(), sums["n_sum"].to_pylist(), strict=True)))

    def needed_facts(self) -> pa.Table:
        places = np.union1d(self._last, self._best)
        return self._facts.take(places[places != _NONE])

    def insertions(self, offers: pa.Table) -> Insertions:
        """`offers` are the facts whose rows are at hand, with the `row_id` of each parent."""
        offers = offers.sort_by("row_id")
        lengths, items = split_list(as_array(offers["children"]))
        parent_ids = np.repeat(offers["row_id"].to_numpy(), lengths)
        places = np.arange(len(items)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        order = np.argsort(items.to_numpy(), kind="stable")
        hashes = items.to_numpy()[order]
        left = _looked_up(hashes, *self._missing) - _ranks(hashes)
        is_last = np.r_[hashes[1:] != hashes[:-1], True][: len(hashes)]
        times = np.where(is_last, left, np.minimum(left, 1))
        chosen = order[times > 0]
        return Insertions(parent_ids[chosen], places[chosen], times[times > 0])


def _ranks(ordered: np.ndarray) -> np.ndarray:
    """How many equal values come before each."""
    return np.arange(len(ordered)) - ordered.searchsorted(ordered)


def _looked_up(values: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """0 for a value that is not among the sorted keys."""
    return np.where(among(values, keys), np.append(counts, 0)[keys.searchsorted(values)], 0)
