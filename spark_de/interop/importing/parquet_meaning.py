"""What the writer of a Parquet file meant, where it says so in the footer and Arrow does not listen."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.format.arrow_types import is_list
from spark_de.format.nested import relabel

_SPARKS_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_UNNAMED_LEVEL = "__index_level_"


class Meaning:
    def __init__(self, file: pq.ParquetFile) -> None:
        self._file = file
        pandas = file.schema_arrow.pandas_metadata or {}
        #: pandas stores an index of evenly spaced integers as its start and step alone.
        self._ranges = [
            each for each in pandas.get("index_columns", ()) if isinstance(each, dict) and each["name"]
        ]
        self._ranges = [each for each in self._ranges if str(each["name"]) not in file.schema_arrow.names]
        #: It stores a period as a count of such periods.
        types = {each["field_name"]: each["numpy_type"] or "" for each in pandas.get("columns", ())}
        self._periods = {name: of for name, of in types.items() if of.startswith("period[")}
        leaves = iter(self._leaf_types())
        fields = [field.with_type(_with_leaves(field.type, leaves)) for field in file.schema_arrow]
        fields = [pa.field(f.name, pa.string()) if f.name in self._periods else f for f in fields]
        self._stored = [field for field in fields if not _is_row_number(field)]
        self.schema = pa.schema([*self._stored, *((str(each["name"]), pa.int64()) for each in self._ranges)])

    def batches(self, batch_rows: int) -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in self._file.iter_batches(batch_rows):
            columns = [self._column(batch[field.name], field) for field in self._stored]
            rows = np.arange(done, done + len(batch))
            columns += [pa.array(each["start"] + each["step"] * rows) for each in self._ranges]
            yield pa.record_batch(columns, schema=self.schema)
            done += len(batch)

    def _column(self, values: pa.Array, field: pa.Field) -> pa.Array:
        if field.name not in self._periods:
            return relabel(values, field.type)
        import pandas as pd

        counts = values.storage if isinstance(values, pa.ExtensionArray) else values
        dtype = pd.api.types.pandas_dtype(self._periods[field.name])
        periods = pd.arrays.PeriodArray(counts.fill_null(0).to_numpy(), dtype=dtype)
        return pa.array(
            list(map(str, periods)), pa.string(), mask=counts.is_null().to_numpy(zero_copy_only=False)
        )

    def _leaf_types(self) -> Iterator[Callable[[pa.DataType], pa.DataType]]:
        """For each Parquet column, from the type that Arrow gives it to the one that was meant."""
        notes = self._file.metadata.metadata or {}
        zones: list[Any] = ["UTC" if _SPARKS_SCHEMA in notes else None] * len(self._file.schema)
        if b"ARROW:schema" in notes:
            written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(notes[b"ARROW:schema"])))
            own = [getattr(leaf, "tz", None) for field in written for leaf in _leaves(field.type)]
            zones = own if len(own) == len(zones) else zones
        for number, (leaf, zone) in enumerate(zip(self._file.schema, zones, strict=True)):
            if leaf.physical_type == "INT96" and zone:
                yield lambda of: pa.timestamp(of.unit, "UTC")
            elif leaf.converted_type == "UINT_64" and self._exceeds_bigint(number):
                yield lambda of: pa.decimal128(20, 0)
            else:
                yield lambda of: of

    def _exceeds_bigint(self, leaf: int) -> bool:
        metadata = self._file.metadata
        stats = (
            metadata.row_group(index).column(leaf).statistics for index in range(metadata.num_row_groups)
        )
        return any(each is not None and each.has_min_max and each.max >= 2**63 for each in stats)


def _is_row_number(field: pa.Field) -> bool:
    """An unnamed pandas index of integers only says which rows a filter kept."""
    return field.name.startswith(_UNNAMED_LEVEL) and bool(pa.types.is_integer(field.type))


def _leaves(of: pa.DataType) -> Iterator[pa.DataType]:
    of = getattr(of, "storage_type", of)
    if not of.num_fields:
        yield of
    for index in range(of.num_fields):
        yield from _leaves(of.field(index).type)


def _with_leaves(of: pa.DataType, changes: Iterator[Callable[[pa.DataType], pa.DataType]]) -> pa.DataType:
    """The same type, unless one of the next `changes` makes a leaf another."""
    if isinstance(of, pa.BaseExtensionType):
        _with_leaves(of.storage_type, changes)
        return of
    if not of.num_fields:
        return next(changes)(of)
    parts = [of.field(index) for index in range(of.num_fields)]
    changed = [part.with_type(_with_leaves(part.type, changes)) for part in parts]
    if changed == parts:
        return of
    if is_list(of):
        return pa.list_(changed[0])
    return pa.map_(*changed[0].type) if pa.types.is_map(of) else pa.struct(changed)
