"""Filters on partition columns alone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.format.metadata.manifest import Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.values import from_internal
from spark_de.layout.groups import RangeGroup


class PartitionFilter:
    """Whether a filter on partition columns alone holds for a partition."""

    def __init__(self, schema: Schema, where: Expression | None) -> None:
        self._keys = schema.partition_fields
        self._where = where
        self._known: dict[Partition, bool] = {}

    def __call__(self, partition: Partition) -> bool:
        if self._where is None:
            return True
        if partition not in self._known:
            pairs = zip(self._keys, partition.values, strict=True)
            row = {key.name: from_internal([value], key.type) for key, value in pairs}
            holds = self._where.evaluate(pa.record_batch(row or {"": [0]}))
            self._known[partition] = bool(holds[0].as_py())
        return self._known[partition]


def in_matching_partitions(groups: list[RangeGroup], schema: Schema, where: Expression) -> list[RangeGroup]:
    """By the terms on partition columns alone, which statistics cannot judge if they call a function."""
    terms = [
        term for term in where.conjuncts() if term.columns and term.columns <= set(schema.partition_keys)
    ]
    if not terms or not groups:
        return groups
    partitions = list({group.partition for group in groups})
    rows = values_of(partitions, schema)
    holds = np.ones(len(partitions), bool)
    for term in terms:
        with suppress(InvalidInput):  # another term may spare it the rows on which it fails
            holds &= term.evaluate(rows).fill_null(False).to_numpy(zero_copy_only=False)
    kept = set(compress(partitions, holds))
    return [group for group in groups if group.partition in kept]


def values_of(partitions: Sequence[Partition], schema: Schema) -> pa.RecordBatch:
    keys = enumerate(schema.partition_fields)
    return pa.record_batch(
        {
            key.name: from_internal([each.values[place] for each in partitions], key.type)
            for place, key in keys
        }
    )
