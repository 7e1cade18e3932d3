"""The methods of `Table` that change its schema. Each writes one schema and no data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from spark_de.format.types import Field
from spark_de.ops import alter, create
from spark_de.table.context import HasContext
from spark_de.table.types import as_type

if TYPE_CHECKING:
    pass


class SchemaChanges(HasContext):
    def add_column(
        self,
        name: str,
        dtype: Any,
        *,
        comment: str | None = None,
        first: bool = False,
        after: str | None = None,
    ) -> None:
        """Add a column, without writing data. It is NULL in existing rows until you fill it.

        Args:
            name: The column's name. A dotted name adds a field to a struct.
            dtype: The type, as a DDL string, a pyarrow type or a Spark type.
            comment: A description of the column.
            first: Put the column first. By default, it goes last.
            after: Put the column after this one.

        Examples:
            >>> t.add_column("score", "double", after="id")
            >>> t.schema.names
            ['id', 'score', 'dt', 'text', 'stars']
        """
        field = Field(-1, name, as_type(dtype), comment)
        create.alter(
            self._context.log, lambda state: alter.add_column(state.schema, field, first=first, after=after)
        )

    def drop_column(self, name: str) -> None:
        """Drop a column, without rewriting data. Partition columns and indexed columns cannot be dropped.

        Args:
            name: The column, or the dotted name of a struct field.

        Examples:
            >>> t.drop_column("text")
            >>> t.schema.names
            ['id', 'dt', 'stars']
        """
        create.alter(self._context.log, lambda state: alter.drop_column(state, name))

    def rename_column(self, old: str, new: str) -> None:
        """Rename a column, without rewriting data. Partition columns and BLOB columns cannot be renamed.

        Args:
            old: The column, or the dotted name of a struct field.
            new: The new name.

        Examples:
            >>> t.rename_column("text", "review")
            >>> t.schema.names
            ['id', 'dt', 'review', 'stars']
        """
        create.alter(self._context.log, lambda state: alter.rename_column(state, old, new))

    def alter_column(
        self,
        name: str,
        *,
        dtype: Any = None,
        comment: str | None = None,
        nullable: bool | None = None,
        default: str | None = None,
        first: bool = False,
        after: str | None = None,
    ) -> None:
        """Change a column's type, comment, nullability, default or position, without rewriting data.

        Args:
            name: The column, or the dotted name of a struct field.
            dtype: A wider type, which must hold every value of the current one.
            comment: A new description.
            nullable: `True` drops a NOT NULL constraint. A constraint cannot be added.
            default: A SQL constant for new rows that omit the column. "NULL" removes the default.
            first: Move the column to the front.
            after: Move the column after this one.

        Examples:
            >>> t.alter_column("stars", dtype="bigint", default="3")
            >>> t.schema.field("stars").type
            DataType(int64)
        """
        to = None if dtype is None else as_type(dtype)
        create.alter(
            self._context.log,
            lambda state: alter.alter_column(
                state,
                name,
                to=to,
                comment=comment,
                nullable=nullable,
                default=default,
                first=first,
                after=after,
            ),
        )

    def set_options(self, options: Mapping[str, object]) -> None:
        """Set or reset table options.

        Args:
            options: The new values, by option name. None resets an option to its default.

        Examples:
            >>> t.set_options({"target-file-size": "64 mb"})
            >>> t.options["target-file-size"]
            '64 mb'
        """
        create.alter(self._context.log, lambda state: alter.set_options(state, options))
