"""Publishing to other formats."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from spark_de.table.context import HasContext

if TYPE_CHECKING:
    from spark_de.interop.publish.run import PublishResult


class Publishing(HasContext):
    def publish(
        self,
        target: str | os.PathLike[str],
        *,
        format: str | None = None,
        columns: Sequence[str] | str | None = None,
        where: str | None = None,
        catalog: Any = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> PublishResult:
        """Make a plain Delta or Iceberg table equal to some columns and rows of this one, in one commit.

        It writes only the range groups that have changed since the last call.

        Args:
            target: The Delta table's directory or URL, or the Iceberg table's name. The first call creates it.
            format: "delta" or "iceberg". The default is Delta, unless there is a `catalog`.
            columns: The columns to publish. The default is all but BLOBs. For an adopted table, it is the key and
                the columns that the source does not have.
            where: A filter in the expression subset. The default is all rows.
            catalog: The pyiceberg catalog of an Iceberg table.
            storage_options: Credentials and settings for a Delta table's file system. The default is this table's.

        Returns:
            The mirror's version, and what was written.

        Raises:
            InvalidInput: The target was not published from this table, or someone else has changed it.
            Unsupported: The format has no type for a column.

        Examples:
            >>> t.publish("for_analysts", columns=["id", "stars"]).rows_written
            4
            >>> t.publish("for_analysts", columns=["id", "stars"]).committed
            False
        """
        from spark_de.table.mirrors import publish

        return publish(self._context, target, format, columns, where, catalog, storage_options)
