"""The methods of `Table` for declared columns and child tables."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from spark_de.backfill.run_options import RunOptions, settings_from
from spark_de.format.ddl import parse_names
from spark_de.ops import create
from spark_de.read.scan.query import Columns
from spark_de.table.context import HasContext, with_context
from spark_de.table.types import as_fields

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from spark_de.backfill.driver import BackfillResult
    from spark_de.columns.inventory import Declaration
    from spark_de.columns.staleness import Staleness
    from spark_de.table.refresh.functions import Given
    from spark_de.table.refresh.results import RefreshResult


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
            function: A function as for `backfill`, or a deterministic SQL expression. It may have a window, and
                is then stale when any row's inputs change.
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

    def define_child(
        self,
        path: str | os.PathLike[str],
        function: Callable[..., Any],
        *,
        inputs: Columns,
        schema: Any,
        keep: Columns = (),
        version: str | None = None,
        batch_format: Literal["arrow", "pandas", "row"] = "row",
        blobs: Literal["bytes", "descriptor"] = "bytes",
        partition_by: Sequence[str] | str = (),
        options: Mapping[str, object] | None = None,
    ) -> Self:
        """Declare a table whose rows a function gives for each row of this one, such as chunks, frames or pages.

        The child is empty until you `refresh` it. If it exists, it is defined anew and keeps its rows.

        Args:
            path: A new or empty directory. If this table was opened in a catalog, also a name there.
            function: It receives a row's `inputs` as a dict, and returns or yields any number of rows, as dicts,
                dataclasses or pydantic models. It can be `async`, or a class, as for `backfill`.
            inputs: The columns to pass to the function.
            schema: The columns that the function gives, in any form that `Table.create` accepts.
            keep: The columns to copy from each row to its children. Include a key.
            version: A label for the function's version, as for `define_column`.
            batch_format: With "arrow" or "pandas", the function receives a batch, and returns a list of rows for
                each of its rows.
            blobs: Whether the function receives BLOBs as "bytes" or as a "descriptor".
            partition_by: The child's partition columns.
            options: Paimon table options for the child.

        Returns:
            The child.

        Examples:
            >>> def split(row):
            ...     return [{"word": word} for word in row["text"].split()[:2]]
            >>> words = t.define_child("words", split, inputs=["text"], schema="word string", keep=["id"], version="1")
            >>> words.refresh([split]).calls
            4
        """
        from spark_de.columns.children.define import Request
        from spark_de.table import children

        request = Request(
            code=function,
            inputs=inputs,
            keep=keep,
            outputs=as_fields(schema),
            version=None if version is None else str(version),
            batch_format=batch_format,
            blobs=blobs,
            partition_by=parse_names(partition_by) if isinstance(partition_by, str) else partition_by or (),
            table_options=options or {},
        )
        return with_context(self, children.define(self._context, path, request))

    def definitions(self) -> list[Declaration]:
        """List what the table has declared, and how many rows each version has computed.

        Returns:
            A child table's rows, and then each declared column.

        Examples:
            >>> t.define_column("good", "stars > 3")
            >>> result = t.refresh()
            >>> t.definitions()[0].rows_by_version
            {'1': 4}
        """
        from spark_de.columns import inventory
        from spark_de.table import children

        runner = self._context.runner()
        family = children.family_of(self._context)
        rows = [inventory.of_rows(family, runner)] if family else []
        return rows + inventory.of_columns(self._context.state(), runner)

    def accept(self, column: str, *, where: str | None = None) -> int:
        """Have the present values of a declared column count as up to date, so that a refresh keeps them.

        A row that has never been computed stays stale.

        Args:
            column: The declared column. Other results of the same function are accepted with it.
            where: A SQL filter for the rows. The default is all rows.

        Returns:
            The number of rows that were stale, and no longer are.

        Examples:
            >>> t.define_column("good", "stars > 3")
            >>> result = t.refresh()
            >>> t.define_column("good", "stars > 4")
            >>> t.accept("good", where="id < 3")
            2
        """
        from spark_de.columns.accept import accept
        from spark_de.table.reads import bound_filter

        state = self._context.writable_state()
        return accept(state, column, bound_filter(self._context, state, where), self._context.runner())

    def refresh(
        self,
        functions: Given = None,
        *,
        dry_run: bool = False,
        retry_failed: bool = False,
        **options: Unpack[RunOptions],
    ) -> RefreshResult:
        """Bring the table up to date: its source or its parents, its rows, its declared columns and its indexes.

        Args:
            functions: A list of functions or a module, matched by their declared names, or a dict by column.
            dry_run: Only report the rows and calls of each step.
            retry_failed: Also try the rows on which a function has failed for good.
            **options: Any of the `RunOptions`. `max_calls` covers all steps together, and the others apply to each.

        Returns:
            Each step, and the totals.

        Raises:
            InvalidInput: A function raised, or is missing.

        Examples:
            >>> def good(row):
            ...     return row["stars"] > 3
            >>> t.define_column("good", good, inputs=["stars"], dtype="boolean", batch_format="row", version="1")
            >>> t.refresh([good], dry_run=True).calls
            4
        """
        from spark_de.table.refresh.chain import members_of
        from spark_de.table.refresh.dry_run import DryRun
        from spark_de.table.refresh.run import Run

        settings = settings_from(options, "refresh")
        members = members_of(self._context, functions, settings, retry_failed)
        return (DryRun if dry_run else Run)(settings, retry_failed).through(members)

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
        retry_failed: bool = False,
        **options: Unpack[RunOptions],
    ) -> BackfillResult:
        """Compute the new and stale rows of declared columns, in dependency order, with one commit per column.

        Args:
            functions: The Python function of each column, by column name.
            columns: The columns to refresh. The default is those in `functions`, and the SQL columns that
                need no other function. Declared columns that they depend on are always included.
            retry_failed: Also try the rows on which a function has failed for good.
            **options: Any of the `RunOptions`. `max_calls` covers all columns together, and the others apply to each.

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
        from spark_de.table.columns import engines

        settings = settings_from(options, "refresh_columns")
        names = [columns] if isinstance(columns, str) else columns
        request = Refresh({} if functions is None else functions, names, settings, retry_failed)
        return request.run(self._context.writable_state(), engines(self._context))
