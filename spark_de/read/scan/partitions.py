"""Filters on partition columns alone."""

from __future__ import annotations

import pyarrow as pa

from spark_de.expr import Expression
from spark_de.format.metadata.manifest import Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.values import from_internal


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
