"""Read deletion vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spark_de.format.data.deletion_vector import FRAME, decode_vector
from spark_de.format.metadata.schema import Schema
from spark_de.format.paths import index_path
from spark_de.layout.groups import Deletion, RangeGroup
from spark_de.storage import Store
from spark_de.storage.damage import expect, reading

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions


def hidden_rows(store: Store, schema: Schema, deletion: Deletion | None, rows: range) -> Positions:
    """The row ids that a deletion vector over `rows` hides."""
    if deletion is None:
        return np.empty(0, np.int64)
    path = index_path(schema, deletion.file)
    slot = deletion.slot
    with reading(store, path):
        if slot.offset < 1 or not 0 < slot.length <= deletion.file.size - slot.offset:
            raise ValueError("a deletion vector is said to lie outside it")
        positions = decode_vector(bytes(store.read_range(path, slot.offset, slot.length + FRAME)), len(rows))
        expect("number of deleted rows", len(positions), slot.cardinality)
    return positions + rows.start


def live_count(store: Store, schema: Schema, group: RangeGroup) -> int:
    if group.deletion is None:
        return len(group.rows)
    recorded = group.deletion.slot.cardinality
    return len(group.rows) - (recorded or len(hidden_rows(store, schema, group.deletion, group.rows)))


def live_rows(store: Store, schema: Schema, group: RangeGroup) -> Positions:
    """The ascending ids of the group's rows that are not deleted."""
    hidden = hidden_rows(store, schema, group.deletion, group.rows)
    return np.delete(np.arange(group.rows.start, group.rows.stop), hidden - group.rows.start)
