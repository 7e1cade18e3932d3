"""The source of a MERGE, as far as planning needs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from spark_de import expr
from spark_de.expr import Expression
from spark_de.format.arrow_types import field_from_arrow, is_text
from spark_de.format.nested import as_array
from spark_de.format.types import INTEGERS, TIMESTAMPS, DataType, Field, assign_ids

MOST_KEYS = 10_000


class Source(Protocol):
    @property
    def names(self) -> Sequence[str]: ...

    def arrow_type(self, name: str) -> pa.DataType: ...

    def new_column(self, name: str) -> Field:
        """What schema evolution adds for one of its columns."""

    def key_values(self, name: str) -> pa.Array:
        """A key's distinct values. If there are more than `MOST_KEYS`, more than that with the least and greatest."""


class LocalSource:
    """Data in this process."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    @property
    def names(self) -> Sequence[str]:
        return list(self.table.column_names)

    def arrow_type(self, name: str) -> pa.DataType:
        return self.table.schema.field(name).type

    def new_column(self, name: str) -> Field:
        return Field(-1, name, _as_in_a_data_frame(own_type(self.table.schema.field(name))))

    def key_values(self, name: str) -> pa.Array:
        values = as_array(self.table[name]).drop_null()
        return values.unique() if len(values) <= 20 * MOST_KEYS else values


def own_type(field: pa.Field) -> DataType:
    """The type of a column that could hold a source's column. Raises if there is none."""
    return assign_ids(field_from_arrow(field), count().__next__).type


def _as_in_a_data_frame(of: DataType) -> DataType:
    """So that a merge adds the same column whether its source is a Spark DataFrame or not."""
    if of.kind in TIMESTAMPS:
        return DataType(of.kind, size=6)
    if of.kind == "VECTOR":
        return DataType("ARRAY", element=replace(of.item, nullable=True))
    members = tuple(replace(member, type=_as_in_a_data_frame(member.type)) for member in of.fields)
    key = of.key and replace(_as_in_a_data_frame(of.key), nullable=False)
    element = of.element and _as_in_a_data_frame(of.element)
    return replace(of, nullable=True, fields=members, key=key, element=element)


def key_filter(field: Field, source: Source, name: str, columns: pa.Schema) -> Expression | None:
    """A filter that a row passes if its `field` equals the source's column `name` in some row."""
    # Only for types in which Spark's equality is plain equality of values, without a cast or padding.
    theirs = source.arrow_type(name)
    is_plain = (
        (field.type.kind in INTEGERS and pa.types.is_signed_integer(theirs))
        or (field.type.kind in ("STRING", "VARCHAR") and is_text(theirs))
        or (field.type.kind == "DATE" and theirs == pa.date32())
    )
    if not is_plain:
        return None
    values = source.key_values(name)
    if len(values) <= MOST_KEYS:
        return expr.is_in(field.name, _plain_text(values), columns)
    low, high = _plain_text(pa.array(list(pc.min_max(values).values()), values.type))
    return expr.all_of(
        expr.compare(field.name, ">=", low, columns), expr.compare(field.name, "<=", high, columns)
    )


def _plain_text(values: pa.Array) -> pa.Array:
    return values.cast(pa.string()) if is_text(values.type) else values
