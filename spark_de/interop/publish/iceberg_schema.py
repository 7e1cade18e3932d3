"""A mirror's columns as Iceberg has them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

import pyarrow as pa
from pyiceberg import types
from pyiceberg.exceptions import ValidationError
from pyiceberg.schema import Schema, index_by_id
from pyiceberg.table import Transaction
from pyiceberg.table.update.schema import UpdateSchema

from spark_de.errors import InvalidInput
from spark_de.interop.publish.files import FIELD_ID
from spark_de.interop.publish.record import Column

_PLAIN = {
    pa.bool_(): types.BooleanType(),
    pa.int32(): types.IntegerType(),
    pa.int64(): types.LongType(),
    pa.float32(): types.FloatType(),
    pa.float64(): types.DoubleType(),
    pa.string(): types.StringType(),
    pa.binary(): types.BinaryType(),
    pa.date32(): types.DateType(),
    pa.time64("us"): types.TimeType(),
    pa.timestamp("us"): types.TimestampType(),
    pa.timestamp("us", "UTC"): types.TimestamptzType(),
}


def of(twins: pa.Schema) -> Schema:
    """The catalog gives the fields other ids."""
    ids = count(1)
    return Schema(*(_field(twin, ids) for twin in twins))


def _field(twin: pa.Field, ids: Iterator[int]) -> types.NestedField:
    comment = (twin.metadata or {}).get(b"comment")
    return types.NestedField(next(ids), twin.name, _type(twin.type, ids), doc=comment and comment.decode())


def _type(twin: pa.DataType, ids: Iterator[int]) -> types.IcebergType:
    if pa.types.is_struct(twin):
        return types.StructType(*(_field(member, ids) for member in twin))
    if pa.types.is_map(twin):
        key = _type(twin.key_type, ids)
        return types.MapType(next(ids), key, next(ids), _type(twin.item_type, ids), value_required=False)
    if pa.types.is_list(twin):
        return types.ListType(next(ids), _type(twin.value_type, ids), element_required=False)
    return types.DecimalType(twin.precision, twin.scale) if pa.types.is_decimal(twin) else _PLAIN[twin]


def is_float(field: types.NestedField) -> bool:
    return isinstance(field.field_type, types.FloatType | types.DoubleType)


def with_ids(twin: pa.Field, field: types.NestedField) -> pa.Field:
    """As a data file holds it."""
    kind = field.field_type
    stored = twin.type
    if isinstance(kind, types.StructType):
        stored = pa.struct(map(with_ids, stored, kind.fields))
    elif isinstance(kind, types.MapType):
        stored = pa.map_(
            with_ids(stored.key_field, kind.key_field), with_ids(stored.item_field, kind.value_field)
        )
    elif isinstance(kind, types.ListType):
        stored = pa.list_(with_ids(stored.value_field.with_name("element"), kind.element_field))
    return pa.field(twin.name, stored, twin.nullable, {FIELD_ID: str(field.field_id)})


def evolve(transaction: Transaction, old: Sequence[Column], new: Sequence[Column], twins: pa.Schema) -> None:
    """A column keeps its id unless Iceberg cannot change its type. Names are freed before they are taken."""
    if list(old) == list(new):
        return
    wanted = {column.id: (column, field) for column, field in zip(new, of(twins).fields, strict=True)}
    kept = set()
    before = dict(zip((column.id for column in old), transaction.table_metadata.schema().fields, strict=True))
    sorted_by = {each.source_id for each in transaction.table_metadata.sort_order().fields}
    with transaction.update_schema() as update:
        for column in old:
            if column.id in wanted and _follow(update, column, *wanted[column.id]):
                kept.add(column.id)
            elif sorted_by.intersection(index_by_id(Schema(before[column.id]))):
                raise InvalidInput(
                    f"The mirror's owner has it sorted by `{column.name}`, which is to be dropped or replaced. Take "
                    "that column out of its sort order first."
                )
            else:
                update.delete_column((column.name,))
    with transaction.update_schema() as update:
        for key, (_, field) in wanted.items():
            if key not in kept:
                update.add_column((field.name,), field.field_type, before.get(key, field).doc)
    with transaction.update_schema() as update:
        for column in reversed(new):
            update.move_first((column.name,))


def _follow(update: UpdateSchema, old: Column, new: Column, field: types.NestedField) -> bool:
    """False if the column has to be made anew."""
    if old.twin != new.twin:
        try:
            update.update_column((old.name,), field.field_type)
        except ValidationError:
            return False
    if old.name != new.name:
        update.rename_column((old.name,), new.name)
    return True
