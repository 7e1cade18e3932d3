"""A source's column as `promote` and `restore` see it: only the cells that the table changed.

The others follow the source, which the two sides may have seen at different times, and whose old files may be gone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.format.arrow_types import arrow_schema
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.values import large
from spark_de.write import cells
from spark_de.write.source_cells import parts_of
from spark_de.write.target import Target


class OwnCells(NamedTuple):
    """For some rows: the values in the table's own files, and by the place of each part whether they count."""

    values: pa.Table
    is_ours: list[np.ndarray]

    def over(self, field: Field, source: pa.Table) -> pa.Table:
        """`field` has this column's type, though maybe other ids."""
        masks = dict(zip((part.id for part in parts_of(field)), self.is_ours, strict=True))
        return cells.merged(field, source, self.values, masks)

    def differ_from(self, field: Field, other: OwnCells) -> np.ndarray:
        values = cells.differing(field, self.values.to_batches(), other.values.to_batches()).values()
        triples = zip(self.is_ours, other.is_ours, values, strict=True)
        return np.asarray(np.logical_or.reduce([(a != b) | (a & differs) for a, b, differs in triples]))


def own_cells(
    target: Target, groups: Sequence[RangeGroup], field: Field, row_ids: np.ndarray
) -> OwnCells | None:
    """In adopted groups. None if nothing tells which they are."""
    ascending, places = np.unique(row_ids, return_inverse=True)
    values = [arrow_schema([field], descriptors=True).empty_table()]
    masks = {part.id: [np.empty(0, bool)] for part in parts_of(field)}
    for group in groups:
        own_ids = ascending[ranges.inside(ascending, group.rows)]
        values.append(cells.own_values(target, group, field, own_ids))
        found = dict.fromkeys(masks, np.zeros(len(own_ids), bool))
        if field in cells.own_fields(target, group):
            found = cells.changed_here(target, group, field, own_ids, values[-1]) or {}
        if not found:
            return None
        for key, mask in found.items():
            masks[key].append(mask)
    is_ours = [np.concatenate(parts)[places] for parts in masks.values()]
    return OwnCells(large.take_rows(pa.concat_tables(values), places), is_ours)
