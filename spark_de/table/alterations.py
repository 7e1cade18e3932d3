"""Changing a table's schema and options. Each call writes one schema file and no data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import field_from_arrow
from spark_de.format.ddl import parse_columns, parse_type
from spark_de.format.types import DataType, Field
from spark_de.ops import alter, create
from spark_de.table.base import TableBase


def as_type(dtype: Any) -> DataType:
    """DDL text, a pyarrow type or a Spark type."""
    if isinstance(dtype, str):
        return parse_type(dtype)
    if isinstance(dtype, pa.DataType):
        return field_from_arrow(pa.field("dtype", dtype)).type
    if hasattr(dtype, "jsonValue"):
        from spark_de.spark.types import type_from_spark

        return type_from_spark(dtype, "dtype")
    raise InvalidInput(
        f'A type is DDL text such as "array<float>", or a pyarrow or Spark type, not {dtype!r}.'
    )


def as_fields(schema: Any) -> list[Field]:
    """DDL text, a pyarrow Schema or a Spark StructType."""
    if isinstance(schema, str):
        return parse_columns(schema)
    if isinstance(schema, pa.Schema):
        return [field_from_arrow(field) for field in schema]
    if hasattr(schema, "fieldNames"):
        from spark_de.spark.types import fields_from_spark

        return fields_from_spark(schema, keep_not_null=True)
    raise InvalidInput(
        'A schema is DDL text such as "id bigint, name string", a pyarrow Schema or a StructType.'
    )


class Alterations(TableBase):
    """A dotted name reaches a member of a struct."""

    def add_column(
        self,
        name: str,
        dtype: Any,
        *,
        comment: str | None = None,
        first: bool = False,
        after: str | None = None,
    ) -> None:
        """Existing rows read it as NULL until it is written."""
        field = Field(-1, name, as_type(dtype), comment)
        create.alter(self._log, lambda state: alter.add_column(state.schema, field, first=first, after=after))

    def drop_column(self, name: str) -> None:
        create.alter(self._log, lambda state: alter.drop_column(state, name))

    def rename_column(self, old: str, new: str) -> None:
        create.alter(self._log, lambda state: alter.rename_column(state, old, new))

    def alter_column(
        self,
        name: str,
        *,
        dtype: Any = None,
        comment: str | None = None,
        nullable: bool | None = None,
        first: bool = False,
        after: str | None = None,
    ) -> None:
        """Widen a column's type, comment on it, allow NULLs in it, or move it."""
        to = None if dtype is None else as_type(dtype)
        create.alter(
            self._log,
            lambda state: alter.alter_column(
                state, name, to=to, comment=comment, nullable=nullable, first=first, after=after
            ),
        )

    def set_options(self, options: Mapping[str, object]) -> None:
        """A value of None returns an option to its default."""
        create.alter(self._log, lambda state: alter.set_options(state, options))
