"""The methods of `Table` that fill columns with a function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from spark_de.backfill.run_options import NOT_FOR_A_PREVIEW, NOT_FOR_A_SHARD, RunOptions, settings_from
from spark_de.commit.change import WriteResult
from spark_de.errors import NotFound
from spark_de.read.scan.query import Columns
from spark_de.read.state import Version
from spark_de.table.context import HasContext
from spark_de.table.reads import Blobs

if TYPE_CHECKING:
    import pyarrow.dataset
    from pyspark.sql import Column
    from typing_extensions import Unpack

    from spark_de.backfill.control.status import JobStatus
    from spark_de.backfill.driver import BackfillResult
    from spark_de.backfill.preview import Preview
    from spark_de.backfill.shards import Shard


class Backfills(HasContext):
    def backfill(
        self,
        column: str | Sequence[str],
        function: Callable[..., Any],
        *,
        inputs: Columns,
        dtype: Any = None,
        only_missing: bool = False,
        only_failed: bool = False,
        batch_format: Literal["arrow", "pandas", "row"] = "arrow",
        blobs: Blobs = None,
        version: str | None = None,
        **options: Unpack[RunOptions],
    ) -> BackfillResult:
        """Compute columns with a Python function, writing only those columns.

        An interrupted backfill resumes if you repeat it with the same `version`, or with `checkpoint=True`
        and an unchanged function.

        Args:
            column: The output column, or a list of them.
            function: A function, an `async` function, a class, or a scalar `pandas_udf` or `arrow_udf`. It
                receives a batch of `inputs`, and returns one value per row. Each worker creates one instance
                of a class.
            inputs: The columns to pass to the function. You can include `_ROW_ID`.
            dtype: The type of an output column that does not exist yet. For several columns, pass a list or a
                dict.
            only_missing: Compute only the rows in which an output is NULL.
            only_failed: Compute only the rows listed in `backfill_errors`.
            batch_format: What the function receives: "arrow" for a RecordBatch, "pandas" for a DataFrame, or
                "row" for one row as a dict.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.
            version: A label for the function's version. A later call with the same label reuses finished
                work.
            **options: Any of the `RunOptions`, such as `where`, `on_error`, `rate_limit` and `checkpoint`.

        Returns:
            The last snapshot, and the counts of updated and failed rows.

        Raises:
            InvalidInput: The function raised, or returned a value that does not fit the column.
            CommitConflict: Other writers kept changing some of the rows.

        Examples:
            >>> import pyarrow.compute as pc
            >>> def length(batch):
            ...     return pc.utf8_length(batch["text"])
            >>> t.backfill("length", length, inputs=["text"], dtype="int").rows_updated
            4
        """
        from spark_de.table import backfills

        job = backfills.new_job(
            self._context,
            settings_from(options, "backfill"),
            column,
            dtype,
            function,
            batch_format,
            inputs=inputs,
            only_missing=only_missing,
            only_failed=only_failed,
            blobs=blobs,
            version=version,
        )
        return backfills.run(self._context, job)

    def preview(
        self,
        column: str | Sequence[str],
        function: Callable[..., Any],
        *,
        inputs: Columns,
        rows: int = 100,
        dtype: Any = None,
        only_missing: bool = False,
        batch_format: Literal["arrow", "pandas", "row"] = "arrow",
        blobs: Blobs = None,
        **options: Unpack[RunOptions],
    ) -> Preview:
        """Try a backfill on a sample, and estimate the calls and time of the full run. Nothing is written.

        Args:
            column: The output column, or a list of them.
            function: The function, as for `backfill`.
            inputs: The columns to pass to the function.
            rows: The size of the sample.
            dtype: The type of a new output column. By default, it is inferred from the results.
            only_missing: Consider only the rows in which an output is NULL.
            batch_format: "arrow", "pandas" or "row", as for `backfill`.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.
            **options: The `RunOptions` that apply to a preview, such as `where`, `concurrency` and
                `rate_limit`.

        Returns:
            The sampled rows with their old and new values, and the estimates.

        Examples:
            >>> trial = t.preview("good", lambda row: row["stars"] > 3, inputs="stars", batch_format="row", rows=2)
            >>> len(trial.rows), trial.total_rows
            (2, 4)
        """
        from spark_de.backfill.preview import preview
        from spark_de.table import backfills

        settings = settings_from(options, "preview", NOT_FOR_A_PREVIEW)
        job = backfills.new_job(
            self._context,
            replace(settings, policy=replace(settings.policy, on_error="keep")),
            column,
            dtype,
            function,
            batch_format,
            inputs=inputs,
            only_missing=only_missing,
            blobs=blobs,
        )
        return preview(self._context.state(), job, rows, self._context.runner())

    def with_column(self, name: str, expression: str | Column) -> WriteResult:
        """Add or replace a column with a SQL expression, writing only that column.

        Args:
            name: The column. A new column gets the expression's type.
            expression: A Spark SQL string or a Column. It can use window functions and UDFs.

        Returns:
            The new snapshot, and the counts of rows and files.

        Examples:
            >>> t.with_column("score", "stars / 5").rows_updated
            4
        """
        from spark_de.table import columns

        return columns.with_column(self._context, name, expression)

    def backfill_shard(
        self,
        column: str | Sequence[str],
        function: Callable[..., Any],
        *,
        shard: tuple[int, int],
        inputs: Columns,
        read_version: Version = None,
        dtype: Any = None,
        only_missing: bool = False,
        batch_format: Literal["arrow", "pandas", "row"] = "arrow",
        blobs: Blobs = None,
        version: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Shard:
        """Compute one shard of a backfill, for a scheduler other than Spark. Nothing is committed.

        Args:
            column: The output column, or a list of them.
            function: The function, as for `backfill`.
            shard: `(i, n)` selects shard `i` out of `n`, counting from 0.
            inputs: The columns to pass to the function.
            read_version: The snapshot to read. All shards must read the same one, so pass it if the table can
                change in the meantime.
            dtype: The type of an output column that does not exist yet.
            only_missing: Compute only the rows in which an output is NULL.
            batch_format: "arrow", "pandas" or "row", as for `backfill`.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.
            version: A label for the function's version, as for `backfill`.
            **options: Any of the `RunOptions` except `commit_every`, `limit` and `max_calls`.

        Returns:
            The shard's staged files. Pass all `n` shards to `commit_shards`.

        Examples:
            >>> def same(batch):
            ...     return batch["stars"]
            >>> t.backfill_shard("copy", same, inputs="stars", dtype="int", shard=(0, 2), read_version=t.version)
            Shard(index=0, count=2)
        """
        from spark_de.backfill import shards
        from spark_de.table import backfills

        job = backfills.new_job(
            self._context,
            settings_from(options, "backfill_shard", NOT_FOR_A_SHARD),
            column,
            dtype,
            function,
            batch_format,
            shard=backfills.checked_shard(shard),
            inputs=inputs,
            only_missing=only_missing,
            blobs=blobs,
            version=version,
        )
        return shards.run(self._context.writable_state(read_version), job, self._context.runner())

    def commit_shards(self, shards: Iterable[Shard]) -> BackfillResult:
        """Commit the shards of a backfill as one snapshot.

        Args:
            shards: The results of `backfill_shard`, one for each shard.

        Returns:
            The new snapshot, and the counts of updated and failed rows.

        Examples:
            >>> def same(batch):
            ...     return batch["stars"]
            >>> shards = [t.backfill_shard("copy", same, inputs="stars", dtype="int", shard=(i, 2)) for i in (0, 1)]
            >>> t.commit_shards(shards).rows_updated
            4
        """
        from spark_de.backfill.shards import commit

        self._context.writable_state()
        return commit(self._context.log, shards, self._context.runner())

    def backfill_errors(self, column: str) -> pa.Table:
        """List the rows on which a function raised, under `on_error="null"` or `on_error="keep"`.

        Args:
            column: The output column of the backfill or refresh. For a column that a child table's function
                gives, the rows are the parent's.

        Returns:
            A table with the columns `_ROW_ID` and `message`.

        Examples:
            >>> def odds(row):
            ...     return 1 / (5 - row["stars"])
            >>> result = t.backfill("odds", odds, inputs="stars", dtype="double", batch_format="row", on_error="null")
            >>> t.backfill_errors("odds")["_ROW_ID"].to_pylist()
            [0]
        """
        from spark_de.backfill import failures
        from spark_de.table import children

        state = self._context.state()
        of_parent = children.failures(self._context, state, column)
        return failures.report(state, state.schema.column(column)) if of_parent is None else of_parent

    def jobs(self) -> list[JobStatus]:
        """List the backfills and refreshes that are running on this table, in any process.

        Returns:
            One status per job, with its rows done, rate, failures and time left.

        Examples:
            >>> t.jobs()
            []
        """
        from spark_de.backfill.control.status import running_jobs

        self._context.log.latest_schema()
        return running_jobs(self._context.log)

    def checkpoints(self) -> list[dict[str, Any]]:
        """List the backfills that are running or can be resumed. Each stops its snapshot from expiring.

        Returns:
            One dict per checkpoint, with `id`, `columns`, `function`, `snapshot_id` and `started` (Unix
            time).

        Examples:
            >>> t.checkpoints()
            []
        """
        from spark_de.backfill.checkpoint.folder import checkpoints

        self._context.log.latest_schema()
        unknown = dict.fromkeys(("columns", "function", "snapshot_id", "started"))
        return [{"id": each.key, **(each.describe() or unknown)} for each in checkpoints(self._context.log)]

    def drop_checkpoints(self, *, id: str | None = None) -> int:
        """Abandon unfinished backfills. `remove_orphan_files` then deletes their staged files.

        Args:
            id: The id of one of `checkpoints()`. The default is all of them.

        Returns:
            The number of checkpoints dropped.

        Examples:
            >>> t.drop_checkpoints()
            0
        """
        from spark_de.backfill.checkpoint.folder import checkpoints
        from spark_de.backfill.checkpoint.runs import drop_unless_running

        self._context.log.latest_schema()
        chosen = [each for each in checkpoints(self._context.log) if id in (None, each.key)]
        if id is not None and not chosen:
            raise NotFound(f"The table has no checkpoint {id!r}. See checkpoints().")
        for each in chosen:
            if not drop_unless_running(each):
                each.drop()
        return len(chosen)
