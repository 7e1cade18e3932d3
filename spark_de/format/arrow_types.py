"""Paimon types as Arrow types, and back."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.types import BINARIES, MAX_NESTING, TEXTS, TIMESTAMPS, DataType, Field

#: Where a BLOB's bytes lie. A length of -1 means "to the end of the file".
BLOB_DESCRIPTOR = pa.struct([("uri", pa.string()), ("offset", pa.int64()), ("length", pa.int64())])
VARIANT = pa.struct(
    [
        pa.field("value", pa.binary(), nullable=False),
        pa.field("metadata", pa.binary(), nullable=False, metadata={b"variant": b"true"}),
    ]
)

_SIMPLE = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
}
_TO_ARROW = {
    **_SIMPLE,
    **dict.fromkeys(TEXTS, pa.string()),
    **dict.fromkeys(BINARIES, pa.binary()),
    "TIME": pa.time32("ms"),
    "BLOB": pa.large_binary(),
    "VARIANT": VARIANT,
}
_FROM_ARROW = {
    **{arrow: kind for kind, arrow in _SIMPLE.items()},
    pa.uint8(): "SMALLINT",
    pa.uint16(): "INT",
    pa.uint32(): "BIGINT",
    pa.uint64(): "BIGINT",
    pa.float16(): "FLOAT",
    pa.date64(): "DATE",
}


def is_text(of: pa.DataType) -> bool:
    return of in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(of: pa.DataType) -> bool:
    return of in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(of)


def is_list(of: pa.DataType) -> bool:
    return bool(pa.types.is_list(of) or pa.types.is_large_list(of) or pa.types.is_fixed_size_list(of))


@lru_cache(maxsize=4096)
def to_arrow(of: DataType) -> pa.DataType:
    """The Arrow type of values in memory. Members are nullable there; writers enforce NOT NULL."""
    if of.kind in _TO_ARROW:
        return _TO_ARROW[of.kind]
    if of.kind == "DECIMAL":
        return pa.decimal128(of.size, of.scale)
    if of.kind in TIMESTAMPS:
        unit = "ms" if of.size <= 3 else "us" if of.size <= 6 else "ns"
        return pa.timestamp(unit, "UTC" if of.kind == "TIMESTAMP_LTZ" else None)
    if of.kind == "ROW":
        return pa.struct([(field.name, to_arrow(field.type)) for field in of.fields])
    if of.kind in ("MAP", "MULTISET"):
        return pa.map_(*map(to_arrow, of.entry))
    return pa.list_(to_arrow(of.item), of.size if of.kind == "VECTOR" else -1)


def as_descriptors(of: DataType) -> pa.DataType:
    """The Arrow type of a column whose BLOBs, if it has any, come as descriptors."""
    if not of.is_blob_column:
        return to_arrow(of)
    if of.kind == "BLOB":
        return BLOB_DESCRIPTOR
    return pa.map_(to_arrow(of.key), BLOB_DESCRIPTOR) if of.key else pa.list_(BLOB_DESCRIPTOR)


def holds_descriptors(of: pa.DataType) -> bool:
    """Whether the values of a BLOB column are descriptors rather than bytes."""
    if pa.types.is_map(of):
        return bool(of.item_type == BLOB_DESCRIPTOR)
    return bool((of.value_type if is_list(of) else of) == BLOB_DESCRIPTOR)


def arrow_schema(fields: Iterable[Field], *, descriptors: bool = False) -> pa.Schema:
    """The schema of batches that hold `fields`, with BLOBs as bytes or as descriptors."""
    convert = as_descriptors if descriptors else to_arrow
    return pa.schema((field.name, convert(field.type)) for field in fields)


def field_from_arrow(field: pa.Field, depth: int = 0) -> Field:
    """A column for an Arrow field. Its ids are assigned when it joins a schema."""
    comment = (field.metadata or {}).get(b"comment")
    return Field(-1, field.name, _from_arrow(field, depth), comment and comment.decode())


def _from_arrow(field: pa.Field, depth: int) -> DataType:
    of = field.type
    nullable = field.nullable
    if depth > MAX_NESTING:
        raise InvalidInput(f"Column `{field.name}` nests deeper than {MAX_NESTING} levels. Flatten it.")
    if isinstance(of, pa.BaseExtensionType) and of.extension_name == "arrow.bool8":
        return DataType("BOOLEAN", nullable)
    if isinstance(of, pa.BaseExtensionType):
        return _from_arrow(field.with_type(of.storage_type), depth)
    if pa.types.is_dictionary(of) or pa.types.is_run_end_encoded(of):
        return _from_arrow(field.with_type(of.value_type), depth)
    if of in _FROM_ARROW:
        return DataType(_FROM_ARROW[of], nullable)
    if is_text(of) or is_bytes(of):
        return DataType("STRING" if is_text(of) else "BYTES", nullable)
    if pa.types.is_decimal(of) and 0 <= of.scale <= of.precision <= 38:
        return DataType("DECIMAL", nullable, of.precision, of.scale)
    if pa.types.is_time(of):
        return DataType("TIME", nullable, 3)
    if pa.types.is_timestamp(of):
        precision = {"s": 0, "ms": 3, "us": 6, "ns": 9}[of.unit]
        return DataType("TIMESTAMP_LTZ" if of.tz else "TIMESTAMP", nullable, precision)
    if pa.types.is_map(of):
        key = _from_arrow(of.key_field.with_name(field.name), depth + 1)
        value = _from_arrow(of.item_field.with_name(field.name), depth + 1)
        return DataType("MAP", nullable, key=key, element=value)
    if is_list(of) or pa.types.is_list_view(of) or pa.types.is_large_list_view(of):
        element = _from_arrow(of.value_field.with_name(field.name), depth + 1)
        if pa.types.is_fixed_size_list(of) and element.kind in _SIMPLE and element.kind != "DATE":
            return DataType("VECTOR", nullable, of.list_size, element=element)
        return DataType("ARRAY", nullable, element=element)
    if pa.types.is_struct(of):
        if any(b"variant" in (member.metadata or {}) for member in of):
            return DataType("VARIANT", nullable)
        return DataType("ROW", nullable, fields=tuple(field_from_arrow(m, depth + 1) for m in of))
    raise InvalidInput(
        f"Column `{field.name}` has the type {of}, which Paimon cannot store. "
        "Cast it to another type, or create the table with an explicit schema first."
    )
