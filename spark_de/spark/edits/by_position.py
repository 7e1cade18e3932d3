"""Match a query's columns to a table's by position, as INSERT does. So it goes for the members of structs too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from spark_de.errors import InvalidInput
from spark_de.format.types import DataType, Field, quote

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def by_position(rows: DataFrame, fields: Sequence[Field]) -> DataFrame:
    """The rows under the names of `fields`."""
    from pyspark.sql import functions as F

    names = [field.name for field in fields]
    given = rows.schema.fields
    if len(given) != len(names):
        raise InvalidInput(
            f"The query gives {len(given)} columns for the {len(names)} columns {', '.join(names)}."
        )
    rows = rows.toDF(*names)
    for own, field in zip(given, fields, strict=True):
        renamed = _with_members_of(own.dataType, field.type, field.name)
        if renamed != own.dataType:
            rows = rows.withColumn(field.name, F.col(quote(field.name)).cast(renamed))
    return rows


def _with_members_of(own: Any, of: DataType, column: str) -> Any:
    """The Spark type `own` with the member names of `of`. A struct of another size keeps its names."""
    from pyspark.sql.types import ArrayType, MapType, StructField, StructType

    if isinstance(own, ArrayType) and of.kind == "ARRAY":
        return ArrayType(_with_members_of(own.elementType, of.item, column), own.containsNull)
    if isinstance(own, MapType) and of.kind == "MAP":
        key, value = of.entry
        return MapType(
            _with_members_of(own.keyType, key, column),
            _with_members_of(own.valueType, value, column),
            own.valueContainsNull,
        )
    if not isinstance(own, StructType) or of.kind != "ROW" or len(own.fields) != len(of.fields):
        return own
    _check_order(own.names, [member.name for member in of.fields], column)
    return StructType(
        [
            StructField(member.name, _with_members_of(given.dataType, member.type, column), given.nullable)
            for given, member in zip(own.fields, of.fields, strict=True)
        ]
    )


def _check_order(given: Sequence[str], members: Sequence[str], column: str) -> None:
    """Spark would go by position here, and all other writes go by name."""
    lower_given = [name.lower() for name in given]
    lower_members = [name.lower() for name in members]
    if lower_given != lower_members and sorted(lower_given) == sorted(lower_members):
        raise InvalidInput(
            f"A struct for `{column}` has the members {', '.join(given)}, but the table's order is "
            f"{', '.join(members)}. Put them in that order, or write INSERT ... BY NAME."
        )
