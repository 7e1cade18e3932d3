"""The type that a column has in a mirror."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.arrow_types import field_from_arrow, to_arrow
from spark_de.format.nested import leaf_arrays, relabel
from spark_de.format.types import INTEGERS, TEXTS, TIMESTAMPS, DataType, Field

Format = Literal["delta", "iceberg"]
#: Every engine spells their values alike as text, which is how Delta keeps a partition's.
PARTITION_KINDS = ("BOOLEAN", "DATE", *INTEGERS, *TEXTS)

_WITHOUT_TWIN = {"delta": ("VARIANT", "TIME"), "iceberg": ("VARIANT",)}


def twin_of(field: Field, format: Format) -> pa.Field:
    """Everything is nullable, as a column may become so later."""
    for part in field.type.walk():
        if part.kind in _WITHOUT_TWIN[format]:
            raise Unsupported(
                f"`{field.name}` holds a {part.kind}, for which a plain {format.title()} table has no type. Leave it "
                "out of `columns`, or publish a column that has it as text."
            )
    metadata = {"comment": field.description} if field.description else None
    return pa.field(field.name, _twin(field.type, format), metadata=metadata)


def _twin(of: DataType, format: Format) -> pa.DataType:
    if of.kind == "ROW":
        return pa.struct([(member.name, _twin(member.type, format)) for member in of.fields])
    if of.kind in ("MAP", "MULTISET"):
        return pa.map_(*(_twin(each, format) for each in of.entry))
    if of.element:
        return pa.list_(_twin(of.element, format))
    if of.kind in TIMESTAMPS:
        return pa.timestamp("us", to_arrow(of).tz)
    if of.kind in ("TINYINT", "SMALLINT") and format == "iceberg":
        return pa.int32()
    return {"BLOB": pa.binary(), "TIME": pa.time64("us")}.get(of.kind) or to_arrow(of)


def as_twin(values: pa.Array, field: Field, twin: pa.Field) -> pa.Array:
    has_nanoseconds = any(part.kind in TIMESTAMPS and part.size > 6 for part in field.type.walk())
    if has_nanoseconds and any(map(_has_nanoseconds, leaf_arrays(values))):
        raise InvalidInput(
            f"`{field.name}` has a time with nanoseconds, which the mirror would lose. Leave it out of `columns`, or "
            "publish a column that has it in microseconds."
        )
    return relabel(values, twin.type)


def _has_nanoseconds(values: pa.Array) -> bool:
    if not pa.types.is_timestamp(values.type) or values.type.unit != "ns":
        return False
    return bool(np.any(values.drop_null().view(pa.int64()).to_numpy() % 1000))


def type_name(twin: pa.Field) -> str:
    """The same for all the ways in which Arrow can hold the type."""
    return str(field_from_arrow(twin).type)
