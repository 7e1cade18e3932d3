"""The methods of `Table` that change rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from spark_de.commit.change import WriteResult
from spark_de.errors import InvalidInput
from spark_de.ops.edit import clauses
from spark_de.read.state import Version
from spark_de.table import edits, writes
from spark_de.table.context import HasContext
from spark_de.table.merge import as_condition, as_expressions

if TYPE_CHECKING:
    from pyspark.sql import Column


class Writing(HasContext):
    def append(self, data: Any, *, idempotency_key: str | None = None) -> WriteResult:
        """Add rows.

        Args:
            data: A Spark or pandas DataFrame, a pyarrow table or reader, a dict of columns, or any Arrow
                stream. Columns are matched by name. Missing columns get their default value, or NULL.
            idempotency_key: If a write with this key was already committed, this one does nothing.

        Returns:
            The new snapshot, and the counts of rows and files.

        Examples:
            >>> t.append({"id": [5], "dt": ["2026-01-03"], "stars": [3]}).rows_inserted
            1
        """
        return writes.write_rows(self._context, data, "append", idempotency_key)

    def overwrite(
        self,
        data: Any,
        *,
        dynamic: bool | None = None,
        where: str | None = None,
        idempotency_key: str | None = None,
    ) -> WriteResult:
        """Replace all rows, the rows that match a filter, or some partitions.

        Args:
            data: The new rows, in any form that `append` accepts.
            dynamic: Replace only the partitions for which `data` has rows. For a Spark DataFrame, the default
                follows the session's `partitionOverwriteMode`.
            where: Replace only the rows that match this filter in the expression subset. Every new row must
                match it too. You cannot combine it with `dynamic`.
            idempotency_key: If a write with this key was already committed, this one does nothing.

        Returns:
            The new snapshot, and the counts of rows and files.

        Examples:
            >>> result = t.overwrite({"id": [9], "dt": ["2026-01-02"]}, dynamic=True)
            >>> t.to_arrow(["id"]).to_pydict()
            {'id': [1, 2, 9]}
        """
        if dynamic and where is not None:
            raise InvalidInput("Give either `dynamic` or `where`, not both.")
        mode = writes.overwrite_mode(data, dynamic)
        return writes.write_rows(self._context, data, mode, idempotency_key, where=where)

    def update(
        self,
        values: Mapping[str, Any],
        *,
        where: str | Column | None = None,
        idempotency_key: str | None = None,
    ) -> WriteResult:
        """Update rows, writing only the assigned columns of the affected range groups.

        Args:
            values: The new value of each column, as a Spark SQL string or a Column. Numbers, booleans and
                None are literals.
            where: The rows to update, as a Spark SQL string or a Column. The default is all rows.
            idempotency_key: If a write with this key was already committed, this one does nothing.

        Returns:
            The new snapshot, and the counts of rows and files.

        Examples:
            >>> t.update({"text": "upper(text)", "stars": 3}, where="id = 2").rows_updated
            1
        """
        statement = clauses.update(as_expressions(values), as_condition(where))
        return edits.run(self._context, statement, key=idempotency_key)

    def delete(self, where: str | Column, *, idempotency_key: str | None = None) -> WriteResult:
        """Mark rows as deleted. A filter on only partition columns drops those partitions' files instead.

        Args:
            where: The rows to delete, as a Spark SQL string or a Column. To delete all rows, pass "true".
            idempotency_key: If a write with this key was already committed, this one does nothing.

        Returns:
            The new snapshot, and the counts of rows and files.

        Examples:
            >>> t.delete("stars < 3").rows_deleted
            2
        """
        if where is None:
            raise InvalidInput('delete needs a condition. To remove every row, pass "true".')
        return edits.run(self._context, clauses.delete(as_condition(where)), key=idempotency_key)

    def update_by_row_id(
        self, data: Any, *, read_version: Version = None, idempotency_key: str | None = None
    ) -> WriteResult:
        """Update rows by their row ids, without a join.

        Args:
            data: A `_ROW_ID` column and the columns to assign, in any form that `append` accepts.
            read_version: The version at which you read the rows. If the assigned columns have changed since
                then, the update raises `CommitConflict`.
            idempotency_key: If a write with this key was already committed, this one does nothing.

        Returns:
            The new snapshot, and the counts of rows and files.

        Examples:
            >>> t.update_by_row_id({"_ROW_ID": [0, 3], "stars": [4, 1]}, read_version=t.version).rows_updated
            2
        """
        statement = clauses.update_by_row_id()
        return edits.run(self._context, statement, data, key=idempotency_key, read_version=read_version)
