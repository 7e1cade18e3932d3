"""Two sums for each row of an adopted file. They tell which rows a rewrite has changed once that file is gone.

One adds the hashes of the row's cells, and the other weighs each by its column. If a single column changed, the second
moves by that column's weight times the first, which names it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from spark_de.format.metadata import adopted
from spark_de.format.types import Field
from spark_de.layout.groups import RangeGroup
from spark_de.read.stitch import GroupReader
from spark_de.values.hashing import hash_rows
from spark_de.write import sidecar, source_cells
from spark_de.write.target import Target


def path_of(group: RangeGroup) -> str:
    return f"{adopted.FOLDER}/sums-{group.normal[-1].file.name}"


def compute(target: Target, group: RangeGroup) -> np.ndarray:
    """From the group's adopted file, as two rows of numbers."""
    schema = target.schema
    fields = [
        f for f in schema.fields if f.name not in schema.partition_keys and source_cells.paths(group, f)
    ]
    sums = np.zeros((2, len(group.rows)), np.uint64)
    reader = GroupReader(target.store, schema, source_cells.source_alone(group), fields)
    for start, batch in reader.read([group.rows]):
        own = sums[:, start - group.rows.start :][:, : len(batch)]
        for field, values in zip(fields, batch.columns, strict=True):
            own += of_column(field, source_cells.hash_cells(field, [values]))
    return sums


def of_column(field: Field, hashes: Mapping[int, np.ndarray]) -> np.ndarray:
    """What its cells add to the sums."""
    plain = sum(own * _weight(-key - 1) for key, own in hashes.items())
    return np.stack([plain, plain * _weight(field.id)])


def write(target: Target, group: RangeGroup, sums: np.ndarray) -> None:
    sidecar.write_table(target.store, path_of(group), pa.table({"plain": sums[0], "weighted": sums[1]}))


def read(target: Target, group: RangeGroup) -> np.ndarray | None:
    table = sidecar.read_table(target.store, path_of(group))
    return None if table is None else np.stack([column.to_numpy() for column in table.columns])


def changed_columns(difference: np.ndarray, fields: Sequence[Field]) -> dict[int, np.ndarray]:
    """By field id, the rows in which it may have changed. Where several columns did, that is all of them."""
    plain, weighted = difference
    is_changed = (plain != 0) | (weighted != 0)
    alone = {field.id: is_changed & (weighted == plain * _weight(field.id)) for field in fields}
    in_several = is_changed & ~np.logical_or.reduce([np.zeros_like(is_changed), *alone.values()])
    return {key: mask | in_several for key, mask in alone.items()}


def _weight(number: int) -> np.ndarray:
    """Odd, so that multiplying by it loses nothing."""
    return hash_rows([pa.array([number], pa.int64())], 1) | np.uint64(1)
