"""The rows that leave a table's groups in a sync, and where they come in again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spark_de.layout.groups import RangeGroup


class Leaving(NamedTuple):
    """The ascending ids of a group's rows that the source had, and now has elsewhere or not at all."""

    group: RangeGroup
    row_ids: np.ndarray
    #: False if another file has taken the place of the group's.
    may_be_read: bool = True
    #: Whether the source vouches that it has only rearranged these rows.
    is_intact: bool = False
    #: False for rows that an earlier sync has removed.
    is_in_table: bool = True

    @property
    def rows(self) -> range:
        return self.group.rows


class Inflow(NamedTuple):
    """The rows that a new file has from one old group: their ascending ids there, and their new positions."""

    old: Leaving
    row_ids: np.ndarray
    positions: np.ndarray

    @property
    def first(self) -> int:
        return int(self.row_ids[0])

    @property
    def old_positions(self) -> np.ndarray:
        return self.row_ids - self.old.rows.start
