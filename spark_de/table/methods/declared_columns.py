"""The methods of `Table` for declared columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from spark_de.backfill.run_options import RunOptions, settings_from
from spark_de.ops import create
from spark_de.read.scan.query import Columns
from spark_de.table.context import HasContext

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from spark_de.backfill.driver import BackfillResult
    from spark_de.columns.staleness import Staleness


class DeclaredColumns(HasContext):
    def define_column(
        self,
        name: str | Sequence[str],
        function: Callable[..., Any] | str,
        *,
        inputs: Columns = None,
        dtype: Any = None,
        version: str | None = None,
        batch_format: Literal["arrow", "pandas", "row"] = "arrow",
        blobs: Literal["bytes", "descriptor"] = "bytes",
    ) -> None:
        """Declare how a column is computed, so that `refresh_columns` can keep it up to date.

        This computes nothing, and the table never stores Python code.

        Args:
            name: The column, or a list of columns that one function computes together.
            function: A function as for `backfill`, or a deterministic SQL expression that reads only its own
                row.
            inputs: The columns to pass to the function. SQL does not need them.
            dtype: The type of a column that does not exist yet. For SQL, the default is the expression's
                type.
            version: A label for the function's version. Change it whenever the results change. Without it,
                the table stores a digest of the function, and rejects a changed function.
            batch_format: "arrow", "pandas" or "row", as for `backfill`.
            blobs: Whether the function receives BLOBs as "bytes" or as a "descriptor".

        Examples:
            >>> t.define_column("good", "stars > 3")
            >>> t.refresh_columns().rows_updated
            4
        """
        from spark_de.columns.definitions import DEFAULT_VERSION, Definition
        from spark_de.table import columns

        named = DEFAULT_VERSION if version is None else str(version)
        settings = Definition((), (), named, batch_format=batch_format, blobs=blobs)
        columns.define(
            self._context, name, function, inputs, dtype, settings, has_version=version is not None
        )

    def drop_definition(self, name: str) -> None:
        """Turn a declared column into an ordinary one, and keep its values.

        Args:
            name: The declared column.

        Examples:
            >>> t.define_column("good", "stars > 3")
            >>> t.drop_definition("good")
            >>> t.stale_columns()
            {}
        """
        from spark_de.columns import definitions, fingerprints

        schema = create.alter(self._context.log, lambda state: definitions.undefine(state.schema, name))
        self._context.log.store.delete_tree(fingerprints.folder(self._context.log, schema.column(name).id))

    def stale_columns(self) -> dict[str, Staleness]:
        """Find the declared columns that are out of date, without changing anything.

        Returns:
            The reasons and row counts for each stale column, by name.

        Examples:
            >>> t.define_column("good", "stars > 3")
            >>> t.stale_columns()["good"].new_rows
            4
        """
        from spark_de.columns.staleness import stale_columns

        return stale_columns(self._context.state(), self._context.runner())

    def refresh_columns(
        self,
        functions: Mapping[Any, Callable[..., Any]] | None = None,
        *,
        columns: Sequence[str] | str | None = None,
        **options: Unpack[RunOptions],
    ) -> BackfillResult:
        """Compute the new and stale rows of declared columns, in dependency order, with one commit per column.

        Args:
            functions: The Python function of each column, by column name.
            columns: The columns to refresh. The default is those in `functions`, and the SQL columns that
                need no other function. Declared columns that they depend on are always included.
            **options: Any of the `RunOptions`, which apply to each column in turn.

        Returns:
            The last snapshot, and the counts of updated and failed rows over all columns.

        Raises:
            CommitConflict: Other writers kept changing some of the rows. The other rows were committed.

        Examples:
            >>> def good(row):
            ...     return row["stars"] > 3
            >>> t.define_column("good", good, inputs=["stars"], dtype="boolean", batch_format="row", version="1")
            >>> t.refresh_columns({"good": good}).rows_updated
            4
            >>> result = t.update({"stars": 5}, where="id = 2")
            >>> t.refresh_columns({"good": good}).rows_updated
            1
        """
        from spark_de.columns.refresh import Refresh
        from spark_de.table.columns import refresh

        settings = settings_from(options, "refresh_columns")
        names = [columns] if isinstance(columns, str) else columns
        return refresh(self._context, Refresh({} if functions is None else functions, names, settings))
