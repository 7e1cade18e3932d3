"""The rows that leave a table's groups in a sync, and the files in which they come in again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from pyroaring import FrozenBitMap

from spark_de.layout.groups import RangeGroup


def as_array(positions: FrozenBitMap) -> np.ndarray:
    return np.array(positions.to_array(), np.int64)


class Leaving(NamedTuple):
    """The positions of a group's rows that the source had, and now has elsewhere or not at all."""

    group: RangeGroup
    positions: FrozenBitMap
    #: False if another file has taken the place of the group's.
    may_be_read: bool = True
    #: Whether the source vouches that it has only rearranged these rows.
    is_intact: bool = False
    #: False for rows that an earlier sync has removed.
    is_in_table: bool = True

    @property
    def rows(self) -> range:
        return self.group.rows

    def row_ids(self) -> np.ndarray:
        return as_array(self.positions) + self.rows.start


class Arriving(NamedTuple):
    """A new file as a group whose rows count from 0, and the positions in it that the source has deleted."""

    group: RangeGroup
    hidden: FrozenBitMap
    #: The rows that the table has of this very file, if it takes the file anew.
    same_as: Leaving | None = None
