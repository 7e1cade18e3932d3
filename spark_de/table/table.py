"""`Table`: the public methods, each of which hands over to the layer that does the work.

The heavier layers are imported where they are used, so that opening a table stays quick.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

import pyarrow as pa

from spark_de.catalog.connect import open_log
from spark_de.catalog.log import Log
from spark_de.catalog.names import warn_if_name
from spark_de.commit.change import WriteResult
from spark_de.errors import InvalidInput, NotFound, Unsupported
from spark_de.format import options as table_options
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.ddl import parse_names
from spark_de.format.features import check_evolvable, check_writable
from spark_de.format.types import Field
from spark_de.ops import alter, changes, clauses, create, system_tables, versions
from spark_de.ops.training import BatchFormat, Dataset, Epoch, Shuffle
from spark_de.read.blobs import open_payload
from spark_de.read.state import TableState, Version
from spark_de.read.stitch import BATCH_ROWS
from spark_de.scan import query
from spark_de.scan.query import Columns, wants_descriptors
from spark_de.table import edits, reads, writes
from spark_de.table.catalog import Catalog, registry_of
from spark_de.table.context import Context
from spark_de.table.merge import MergeBuilder, as_condition, as_expressions
from spark_de.table.reads import Blobs
from spark_de.table.types import as_fields, as_type
from spark_de.values import frames

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import polars as pl
    import pyarrow.dataset
    from pyspark.sql import Column, DataFrame, SparkSession

    from spark_de.adopt.sync import SyncResult
    from spark_de.derive.backfill import BackfillResult
    from spark_de.derive.preview import Preview
    from spark_de.derive.shards import Shard
    from spark_de.derive.staleness import Staleness
    from spark_de.maintenance.compact import CompactionResult
    from spark_de.maintenance.health import Health
    from spark_de.maintenance.purge import PurgeResult
    from spark_de.maintenance.reach import CleanupResult
    from spark_de.maintenance.renumber import RenumberResult
    from spark_de.maintenance.verify import Verified
    from spark_de.search.explain import Plan
    from spark_de.table.transaction import Transaction

Kind = Literal["btree", "vector", "full-text"]
Metric = Literal["l2", "cosine", "dot"]


class Table:
    """A Paimon table at a path, or with `catalog` of that name. Every call sees its latest snapshot.

    Tasks run on `spark`, else on the active session, else in this process, which `local` forces.
    `storage_options` go to the fsspec file system.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        spark: SparkSession | None = None,
        storage_options: Mapping[str, Any] | None = None,
        branch: str | None = None,
        local: bool = False,
        catalog: Catalog | None = None,
    ) -> None:
        self._context = Context(open_log(path, branch, storage_options, registry_of(catalog)), spark, local)
        if spark is not None:
            from spark_de.spark.registration import register

            register(spark)

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        schema: Any,
        *,
        partition_by: Sequence[str] | str = (),
        options: Mapping[str, object] | None = None,
        comment: str | None = None,
        exist_ok: bool = False,
        spark: SparkSession | None = None,
        storage_options: Mapping[str, Any] | None = None,
        branch: str | None = None,
        local: bool = False,
        catalog: Catalog | None = None,
    ) -> Table:
        """Create an empty table from DDL text, a StructType or a pyarrow Schema.

        With `exist_ok`, a table that is already there is opened as it is.
        """
        if catalog is None:
            warn_if_name(path, stacklevel=2)
        table = cls(
            path, spark=spark, storage_options=storage_options, branch=branch, local=local, catalog=catalog
        )
        options = create.new_options(table._log, options)
        keys = parse_names(partition_by) if isinstance(partition_by, str) else partition_by or ()
        is_new = create.create(table._log, create.define(as_fields(schema), keys, options, comment))
        if not is_new and not exist_ok:
            raise InvalidInput(
                f"There is already a table at {table._log.label}. Open it, or pass exist_ok=True."
            )
        return table

    @classmethod
    def adopt(
        cls,
        path: str | os.PathLike[str],
        source: str | os.PathLike[str],
        *,
        key: Sequence[str] | str | None = None,
        options: Mapping[str, object] | None = None,
        spark: SparkSession | None = None,
        storage_options: Mapping[str, Any] | None = None,
        local: bool = False,
        catalog: Catalog | None = None,
    ) -> Table:
        """Make a table whose base files are those of a Parquet folder or a Delta table. No data is copied.

        With `key`, columns that tell the rows apart, `sync` can follow rows that the source rewrites.
        """
        from spark_de.adopt.sync import adopt

        if catalog is None:
            warn_if_name(path, stacklevel=2)
        table = cls(path, spark=spark, storage_options=storage_options, local=local, catalog=catalog)
        options = create.new_options(table._log, options)
        keys = parse_names(key) if isinstance(key, str) else key or ()
        adopt(table._log, os.fspath(source), keys, options, table._context.runner())
        return table

    def sync(self) -> SyncResult:
        """Follow the source in one commit: its new, rewritten and deleted rows, and its new columns."""
        from spark_de.adopt.sync import sync

        return sync(self._context.writable_state(), self._context.runner())

    def detach(self) -> WriteResult:
        """Copy the source's data into the table, and let go of the source."""
        from spark_de.adopt.sync import detach

        return detach(self._context.writable_state(), self._context.runner())

    def transaction(self, *, idempotency_key: str | None = None) -> Transaction:
        """Pin the latest snapshot, to stage several statements and commit them as one."""
        from spark_de.table.transaction import Transaction

        return Transaction(self, idempotency_key)

    def __repr__(self) -> str:
        branch = f", branch={self._log.branch!r}" if self._log.branch else ""
        return f"Table({self._log.label!r}{branch})"

    # Reading

    @property
    def path(self) -> str:
        return self._log.store.root

    @property
    def schema(self) -> pa.Schema:
        return arrow_schema(self._log.latest_schema().fields)

    @property
    def partition_by(self) -> list[str]:
        return list(self._log.latest_schema().partition_keys)

    @property
    def options(self) -> dict[str, str]:
        return dict(self._log.latest_schema().options)

    @property
    def version(self) -> int:
        """The latest snapshot's id; 0 before the first write."""
        return self._state().snapshot_id

    def to_df(
        self,
        columns: Columns = None,
        *,
        where: str | Column | None = None,
        version: Version = None,
        blobs: Blobs = None,
    ) -> DataFrame:
        """A Spark DataFrame, pinned to one snapshot. `where` may be any Spark SQL."""
        from spark_de.spark.frame import table_frame

        return table_frame(self._context.spark(), self._state(version), columns, where, blobs)

    def to_arrow(
        self,
        columns: Columns = None,
        *,
        where: str | None = None,
        version: Version = None,
        blobs: Blobs = None,
    ) -> pa.Table:
        """The rows in row-id order. Starts no JVM, so `where` is limited to the expression subset."""
        scan, pieces = reads.planned_scan(
            self._context, self._state(version), columns, where, blobs, 4 * BATCH_ROWS
        )
        return query.read_table(scan, pieces, self._context.threads())

    def to_batches(
        self,
        columns: Columns = None,
        *,
        where: str | None = None,
        version: Version = None,
        blobs: Blobs = None,
        batch_size: int = BATCH_ROWS,
    ) -> pa.RecordBatchReader:
        """Like `to_arrow`, as a stream of batches of at most `batch_size` rows and about 16 MB a file."""
        if not isinstance(batch_size, int) or batch_size < 1:
            raise InvalidInput(f"`batch_size` is {batch_size!r}, but it must be 1 or more.")
        scan, pieces = reads.planned_scan(
            self._context, self._state(version), columns, where, blobs, batch_size
        )
        return pa.RecordBatchReader.from_batches(scan.arrow_schema, scan.batches(pieces))

    def to_pandas(
        self,
        columns: Columns = None,
        *,
        where: str | None = None,
        version: Version = None,
        blobs: Blobs = None,
    ) -> pd.DataFrame:
        """Like `to_arrow`. Integers with NULLs stay integers, and NaN beside NULL stays NaN."""
        return frames.to_pandas(self.to_arrow(columns, where=where, version=version, blobs=blobs))

    def to_numpy(self, column: str, *, where: str | None = None, version: Version = None) -> np.ndarray:
        """A VECTOR column as a read-only matrix with one row for each table row.

        It is a view of the Arrow data. Only rows that came in several batches are copied, to join them.
        """
        return reads.as_matrix(self.to_arrow([column], where=where, version=version).column(0), column)

    def to_arrow_dataset(
        self, columns: Columns = None, *, version: Version = None, blobs: Blobs = None
    ) -> pyarrow.dataset.Dataset:
        """A lazy pyarrow dataset of one snapshot. DuckDB pushes its columns and filters down into it."""
        from spark_de.handover.arrow_dataset import TableDataset

        return TableDataset(reads.source(self._state(version), columns, blobs))

    def to_polars(
        self, columns: Columns = None, *, version: Version = None, blobs: Blobs = None
    ) -> pl.LazyFrame:
        """A Polars LazyFrame of one snapshot, which reads only the columns and files that its query needs."""
        from spark_de.handover.polars_frame import lazy_frame

        return lazy_frame(reads.source(self._state(version), columns, blobs))

    def head(
        self,
        n: int = 10,
        columns: Columns = None,
        where: str | None = None,
        *,
        version: Version = None,
        blobs: Blobs = None,
    ) -> pa.Table:
        """The first `n` rows that pass `where`. It stops reading there, and starts no JVM."""
        return reads.head(self._context, self._state(version), n, columns, where, blobs)

    def show(
        self, n: int = 10, columns: Columns = None, where: str | None = None, *, version: Version = None
    ) -> None:
        """Print `head`. In a notebook, images are thumbnails. Embeddings are summarised, and other BLOBs not read."""
        from spark_de.display.rows import show

        show(self._log.store, self.head(n, columns, where, version=version, blobs="descriptor"))

    def to_dataset(
        self,
        columns: Columns = None,
        *,
        where: str | None = None,
        version: Version = None,
        blobs: Blobs = None,
        batch_size: int = 1024,
        shuffle: Shuffle = False,
        seed: int = 0,
        shard: tuple[int, int] = (0, 1),
        start: int = 0,
        drop_last: bool = False,
        workers: int = 1,
        batch_format: BatchFormat = "arrow",
        resume: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """Batches for training, pinned to one snapshot: shard `(i, n)`, from batch number `start`.

        `shuffle=True` mixes a few blocks of rows at a time, and "full" all rows. Set `workers` to a data loader's
        number of workers, so that each reads only its own rows. `resume` takes a dataset's `position()`.
        """
        epoch = Epoch.of(version, shuffle, seed, resume)
        state = self._state(epoch.version)
        if not table_options.DATA_EVOLUTION(state.schema.options):
            raise Unsupported("to_dataset needs a table with `data-evolution.enabled`. Use to_batches().")
        return Dataset(
            *reads.planned_scan(self._context, state, columns, where, blobs, BATCH_ROWS),
            replace(epoch, version=state.snapshot_id),
            batch_size=batch_size,
            batch_format=batch_format,
            shard=shard,
            start=start,
            drop_last=drop_last,
            workers=workers,
        )

    def count(self, where: str | None = None, *, version: Version = None) -> int:
        state = self._state(version)
        return query.count(state, reads.bound_filter(self._context, state, where), self._context.runner())

    def take(
        self, row_ids: Any, columns: Columns = None, *, version: Version = None, blobs: Blobs = None
    ) -> pa.Table:
        """The rows with these `_ROW_ID`s, in the order asked for and with repeats kept."""
        state = self._state(version)
        descriptors = query.wants_descriptors(state.schema, blobs)
        fields = query.select(state.schema, columns)
        return query.take(state, row_ids, fields, self._context.threads(), descriptors=descriptors)

    def open_blob(self, descriptor: Any) -> BinaryIO:
        """A value read with `blobs="descriptor"`, as a seekable binary file."""
        return open_payload(self._log.store, *reads.descriptor_parts(descriptor))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_batches().__arrow_c_stream__(requested_schema)

    # Changing rows. With an `idempotency_key`, a write whose key was committed before does nothing.

    def append(self, data: Any, *, idempotency_key: str | None = None) -> WriteResult:
        """Add rows. Columns match by name, and those left out are NULL or their default."""
        return writes.write_rows(self._context, data, "append", idempotency_key)

    def overwrite(
        self,
        data: Any,
        *,
        dynamic: bool | None = None,
        where: str | None = None,
        idempotency_key: str | None = None,
    ) -> WriteResult:
        """Replace all rows, those that pass `where`, or with `dynamic` the partitions that `data` has rows for.

        Every new row must pass `where` too. For a Spark DataFrame, `dynamic` defaults to its session's
        `partitionOverwriteMode`.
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
        """Assign Spark SQL expressions or Columns, writing only those columns of the touched groups."""
        statement = clauses.update(as_expressions(values), as_condition(where))
        return edits.run(self._context, statement, key=idempotency_key)

    def delete(self, where: str | Column, *, idempotency_key: str | None = None) -> WriteResult:
        """Hide the matching rows. A filter on partition columns alone drops their files instead."""
        if where is None:
            raise InvalidInput('delete needs a condition. To remove every row, pass "true".')
        return edits.run(self._context, clauses.delete(as_condition(where)), key=idempotency_key)

    def update_by_row_id(
        self, data: Any, *, read_version: Version = None, idempotency_key: str | None = None
    ) -> WriteResult:
        """Assign the other columns of `data` to the rows in its `_ROW_ID` column.

        With `read_version`, a change to those columns since that version is a conflict.
        """
        statement = clauses.update_by_row_id()
        return edits.run(self._context, statement, data, key=idempotency_key, read_version=read_version)

    def merge(self, source: Any, on: str | Column | Sequence[str]) -> MergeBuilder:
        """Start a MERGE on a key, a list of keys or a condition. The table is `t` there, and the source `s`."""
        return MergeBuilder(self._context, source, on)

    # Columns that a function computes

    def backfill(
        self,
        column: str | Sequence[str],
        function: Callable[..., Any],
        *,
        inputs: Columns,
        dtype: Any = None,
        where: str | None = None,
        only_missing: bool = False,
        only_failed: bool = False,
        batch_size: int | None = None,
        batch_format: Literal["arrow", "pandas", "row"] = "arrow",
        blobs: Blobs = None,
        on_error: Literal["fail", "null", "keep"] = "fail",
        checkpoint: bool = False,
        commit_every: int | None = None,
        version: str | None = None,
        progress: bool | None = None,
        concurrency: int = 1,
        rate_limit: float | None = None,
        retries: int = 0,
        max_failures: float | None = None,
        limit: int | None = None,
        distinct: bool = False,
        gpus: float | None = None,
        processes: bool = False,
    ) -> BackfillResult:
        """Fill columns with what `function` returns for batches of `inputs`, writing only those columns.

        `function` may be a class, of which each worker makes one instance. With `dtype`, an absent column
        is added. After a crash the same call keeps finished groups, and with `checkpoint` finished batches.
        The function counts as the same if its code and captured values are, or else if `version` is.
        `commit_every` commits after about that many rows, rather than once.

        `concurrency` is the calls in flight in each task, `rate_limit` the calls a second of the whole job, and
        `max_failures` a count or a share of rows. `distinct` computes equal inputs once. `gpus` is for each task.
        """
        from spark_de.derive.function import Function
        from spark_de.derive.job import Job
        from spark_de.derive.policy import Policy
        from spark_de.table import backfills

        job = Job(
            function=Function.of(function, batch_format),
            policy=Policy(
                on_error=on_error,
                concurrency=concurrency,
                rate_limit=rate_limit,
                retries=retries,
                max_failures=max_failures,
            ),
            limit=limit,
            distinct=distinct,
            gpus=gpus,
            processes=processes,
            columns=backfills.typed_columns(column, dtype, function, self._context),
            time_zone=self._context.runner().time_zone,
            inputs=inputs,
            where=where,
            only_missing=only_missing,
            only_failed=only_failed,
            batch_size=batch_size,
            blobs=blobs,
            checkpoint=checkpoint,
            commit_every=commit_every,
            version=version,
            progress=progress,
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
        where: str | None = None,
        only_missing: bool = False,
        batch_size: int | None = None,
        batch_format: Literal["arrow", "pandas", "row"] = "arrow",
        blobs: Blobs = None,
        concurrency: int = 1,
        rate_limit: float | None = None,
        retries: int = 0,
        distinct: bool = False,
        gpus: float | None = None,
        processes: bool = False,
    ) -> Preview:
        """Try a `backfill` on a sample, and estimate the calls and the time of all of it. Writes nothing."""
        from spark_de.derive.function import Function
        from spark_de.derive.job import Job
        from spark_de.derive.policy import Policy
        from spark_de.derive.preview import preview
        from spark_de.table import backfills

        job = Job(
            function=Function.of(function, batch_format),
            policy=Policy(on_error="keep", concurrency=concurrency, rate_limit=rate_limit, retries=retries),
            columns=backfills.typed_columns(column, dtype, function, self._context),
            time_zone=self._context.runner().time_zone,
            inputs=inputs,
            where=where,
            only_missing=only_missing,
            batch_size=batch_size,
            blobs=blobs,
            distinct=distinct,
            gpus=gpus,
            processes=processes,
        )
        return preview(self._state(), job, rows, self._context.runner())

    def with_column(self, name: str, expression: str | Column) -> WriteResult:
        """Add or replace a column with Spark SQL or a Column, windows and UDFs included. The type is inferred."""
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
        where: str | None = None,
        only_missing: bool = False,
        batch_size: int | None = None,
        batch_format: Literal["arrow", "pandas", "row"] = "arrow",
        blobs: Blobs = None,
        on_error: Literal["fail", "null", "keep"] = "fail",
        checkpoint: bool = False,
        version: str | None = None,
        progress: bool | None = None,
        concurrency: int = 1,
        rate_limit: float | None = None,
        retries: int = 0,
        max_failures: float | None = None,
        distinct: bool = False,
        gpus: float | None = None,
        processes: bool = False,
    ) -> Shard:
        """Run shard `(i, n)` of a backfill and commit nothing. Pass all `n` results to `commit_shards`.

        All must read one snapshot: give them the same `read_version` if the table may change meanwhile.
        """
        from spark_de.derive import shards
        from spark_de.derive.function import Function
        from spark_de.derive.job import Job
        from spark_de.derive.policy import Policy
        from spark_de.table import backfills

        job = Job(
            function=Function.of(function, batch_format),
            policy=Policy(
                on_error=on_error,
                concurrency=concurrency,
                rate_limit=rate_limit,
                retries=retries,
                max_failures=max_failures,
            ),
            distinct=distinct,
            gpus=gpus,
            processes=processes,
            columns=backfills.typed_columns(column, dtype, function, self._context),
            time_zone=self._context.runner().time_zone,
            shard=backfills.checked_shard(shard),
            inputs=inputs,
            where=where,
            only_missing=only_missing,
            batch_size=batch_size,
            blobs=blobs,
            checkpoint=checkpoint,
            version=version,
            progress=progress,
        )
        return shards.run(self._context.writable_state(read_version), job, self._context.runner())

    def commit_shards(self, shards: Iterable[Shard]) -> BackfillResult:
        """Commit the results of `backfill_shard` as one snapshot."""
        from spark_de.derive.shards import commit

        self._context.writable_state()
        return commit(self._log, shards, self._context.runner())

    def backfill_errors(self, column: str) -> pa.Table:
        """`_ROW_ID` and `message` of the rows on which the function raised, under on_error="null" or "keep"."""
        from spark_de.derive import failures

        state = self._state()
        return failures.report(state, state.schema.column(column))

    def checkpoints(self) -> list[dict[str, Any]]:
        """The backfills that are running or can be resumed. Each keeps its snapshot from expiring."""
        from spark_de.derive.checkpoint import checkpoints

        self._log.latest_schema()
        unknown = dict.fromkeys(("columns", "function", "snapshot_id", "started"))
        return [{"id": each.key, **(each.describe() or unknown)} for each in checkpoints(self._log)]

    def drop_checkpoints(self, *, id: str | None = None) -> int:
        """Abandon one of `checkpoints()`, or all, and count them. Orphan removal then takes their files."""
        from spark_de.derive.checkpoint import checkpoints
        from spark_de.derive.running import drop_unless_running

        self._log.latest_schema()
        chosen = [each for each in checkpoints(self._log) if id in (None, each.key)]
        if id is not None and not chosen:
            raise NotFound(f"The table has no checkpoint {id!r}. See checkpoints().")
        for each in chosen:
            if not drop_unless_running(each):
                each.drop()
        return len(chosen)

    def define_column(
        self,
        name: str | Sequence[str],
        function: Callable[..., Any] | str,
        *,
        inputs: Columns = None,
        dtype: Any = None,
        version: str = "1",
        batch_format: Literal["arrow", "pandas", "row"] = "arrow",
        blobs: Literal["bytes", "descriptor"] = "bytes",
    ) -> None:
        """Declare that columns are computed by a function as `backfill` takes it, or one by row-wise SQL.

        Computes nothing: `refresh_columns` does. The table keeps a function's name and `version`, never its
        code, so give a new version when its results change.
        """
        from spark_de.derive.definitions import Definition
        from spark_de.table import columns

        settings = Definition((), (), str(version), batch_format=batch_format, blobs=blobs)
        columns.define(self._context, name, function, inputs, dtype, settings)

    def drop_definition(self, name: str) -> None:
        """Make a declared column an ordinary one. Its values stay."""
        from spark_de.derive import definitions, fingerprints

        schema = create.alter(self._log, lambda state: definitions.undefine(state.schema, name))
        self._log.store.delete_tree(fingerprints.folder(self._log, schema.column(name).id))

    def stale_columns(self) -> dict[str, Staleness]:
        """The declared columns that are out of date, each with the reasons. Writes nothing."""
        from spark_de.derive.staleness import stale_columns

        return stale_columns(self._state(), self._context.runner())

    def refresh_columns(
        self,
        functions: Mapping[Any, Callable[..., Any]] | None = None,
        *,
        columns: Sequence[str] | str | None = None,
        batch_size: int | None = None,
        on_error: Literal["fail", "null", "keep"] = "fail",
        checkpoint: bool = False,
        commit_every: int | None = None,
        progress: bool | None = None,
        where: str | None = None,
        concurrency: int = 1,
        rate_limit: float | None = None,
        retries: int = 0,
        max_failures: float | None = None,
        limit: int | None = None,
        distinct: bool = False,
        gpus: float | None = None,
        processes: bool = False,
    ) -> BackfillResult:
        """Recompute only the stale rows of declared columns, in dependency order, with a commit for each.

        It covers the columns in `functions` and those defined by SQL, or else `columns`, and what they read.
        """
        from spark_de.derive.job import Settings
        from spark_de.derive.policy import Policy
        from spark_de.derive.refresh import Refresh
        from spark_de.table.columns import refresh

        settings = Settings(
            policy=Policy(
                on_error=on_error,
                concurrency=concurrency,
                rate_limit=rate_limit,
                retries=retries,
                max_failures=max_failures,
            ),
            where=where,
            limit=limit,
            batch_size=batch_size,
            checkpoint=checkpoint,
            commit_every=commit_every,
            progress=progress,
            distinct=distinct,
            gpus=gpus,
            processes=processes,
        )
        names = [columns] if isinstance(columns, str) else columns
        return refresh(self._context, Refresh({} if functions is None else functions, names, settings))

    # The schema. Each call writes one schema and no data. A dotted name reaches a member of a struct.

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
        default: str | None = None,
        first: bool = False,
        after: str | None = None,
    ) -> None:
        """Widen a column's type, comment on it, allow NULLs in it, give it a default, or move it.

        `default` is an SQL constant for new rows that lack a value. "NULL" drops it.
        """
        to = None if dtype is None else as_type(dtype)
        create.alter(
            self._log,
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
        """A value of None returns an option to its default."""
        create.alter(self._log, lambda state: alter.set_options(state, options))

    # History, tags and branches

    def history(self) -> pa.Table:
        """The kept snapshots, newest first: operation, columns written, live rows, writer and function."""
        return system_tables.history(self._log)

    def files(self, *, version: Version = None) -> pa.Table:
        """The live data files, with the columns of Paimon's `$files`."""
        return self.system_table("files", version=version)

    def system_table(self, name: str, *, version: Version = None) -> pa.Table:
        """One of Paimon's metadata tables, such as `snapshots`, `partitions` or `tags`."""
        return system_tables.system_table(self._state(version), name.removeprefix("$"))

    def changes(
        self,
        from_version: int | str,
        to_version: Version = None,
        *,
        columns: Columns = None,
        blobs: Blobs = None,
    ) -> pa.Table:
        """What each snapshot after `from_version` did: rows with `_change_type` insert, update or delete.

        An update lists its `_changed_columns`. A `from_version` of 0 starts from the empty table.
        """
        return changes.changes(self._log, from_version, to_version, columns, blobs).read_all()

    def restore(self, version: int | str, *, columns: Columns = None) -> WriteResult:
        """Commit an earlier version's rows, or only its `columns`, as a new snapshot. The schema stays."""
        if columns is None:
            return versions.restore(self._context.writable_state(), version, self._context.runner())
        from spark_de.table.columns import restore

        return restore(self._context, version, columns)

    def promote(self, columns: Sequence[str] | str, *, branch: str) -> WriteResult:
        """Take columns of a branch, with their definitions, for the rows that both had when it started."""
        from spark_de.table.columns import promote

        return promote(self._context, columns, branch)

    def create_tag(self, name: str, *, version: Version = None) -> None:
        """Name a snapshot, and keep it from expiring."""
        versions.create_tag(self._log, name, version)

    def delete_tag(self, name: str) -> None:
        versions.delete_tag(self._log, name)

    def create_branch(self, name: str, *, version: Version = None) -> None:
        """Start a line of its own from a version. Open it with `Table(path, branch=name)`."""
        versions.create_branch(self._log, name, version)

    def delete_branch(self, name: str) -> None:
        versions.delete_branch(self._log, name)

    # Indexes and search

    def create_index(
        self,
        column: str,
        kind: Kind = "btree",
        *,
        metric: Metric | None = None,
        algorithm: str | None = None,
        options: Mapping[str, object] | None = None,
        where: str | None = None,
    ) -> WriteResult:
        """Index a column: a B-tree for filters, or a vector or full-text index for `search`.

        `metric` (default l2) and `algorithm` (default ivf-flat) are for vectors, and `options` go to the
        index library. An index that exists is refreshed, or replaced if these differ. `where` chooses partitions.
        """
        from spark_de.search import definition
        from spark_de.table import indexes

        schema = self._context.writable_state().schema
        check_evolvable(schema)
        index = definition.requested(schema, column, kind, metric, algorithm, options)
        return indexes.create_index(self._context, index, where)

    def refresh_index(
        self, column: str | None = None, kind: Kind | None = None, *, rebuild: bool = False
    ) -> WriteResult:
        """Index the rows that are new or changed, for one column or all. `rebuild` starts from nothing."""
        from spark_de.search import definition
        from spark_de.table import indexes

        chosen = definition.existing(self._context.writable_state(), column, kind)
        return indexes.refresh_indexes(self._context, chosen, rebuild)

    def drop_index(self, column: str, kind: Kind | None = None, *, where: str | None = None) -> WriteResult:
        """Drop one kind of index of a column, or all, also kinds that only other engines have.

        `where` chooses partitions.
        """
        from spark_de.table import indexes

        return indexes.drop_index(self._context, column, kind, where)

    def search(
        self,
        column: str,
        query: Any,
        k: int = 10,
        *,
        where: str | None = None,
        columns: Columns = None,
        metric: Metric | None = None,
        exact: bool = False,
        probes: int | None = None,
        version: Version = None,
        blobs: Blobs = None,
    ) -> pa.Table:
        """The `k` best live rows that pass `where`, best first, with `_ROW_ID` and `_SCORE`.

        `query` is a vector or text. Rows that are not indexed, or changed since, are searched in the data;
        with `exact`, all are. `columns` defaults to all but a searched vector column. More `probes` give a
        vector index better recall. A list of queries gives `k` rows for each, with its number in `_QUERY`.
        """
        from spark_de.search import search

        state = self._state(version)
        k = search.check_count("k", k)
        probes = None if probes is None else search.check_count("probes", probes)
        condition = reads.bound_filter(self._context, state, where)
        descriptors = wants_descriptors(state.schema, blobs)
        plan = search.plan(state, column, condition, metric, exact)
        fields = search.result_fields(state.schema, columns, column)
        threads = self._context.threads()
        many = search.as_many(plan.index, query)
        queries = [query] if many is None else many
        found = search.search_many(state, plan, queries, k, condition, probes, threads, self._context.runner)
        if many is None:
            return search.as_table(state, found[0], fields, descriptors, threads)
        return search.as_numbered_table(state, found, fields, descriptors, threads)

    def explain(
        self,
        columns: Columns = None,
        *,
        where: str | None = None,
        search: str | None = None,
        version: Version = None,
    ) -> Plan:
        """The groups, files and indexes that a read, or a search of the column `search`, may touch."""
        from spark_de.search.explain import explain
        from spark_de.spark.frame import describe_route

        state = self._state(version)
        condition = reads.bound_filter(self._context, state, where)
        plan = explain(state, columns, condition, search)
        if search is not None:
            return plan
        return replace(plan, route=describe_route(self._context.session(), state, columns, condition))

    # Upkeep

    def compact(self, *, where: str | None = None, dry_run: bool = False) -> CompactionResult:
        """Fold column versions and join small neighbours, in the partitions that `where` chooses.

        Row ids stay, and so do the slots of deleted rows.
        """
        from spark_de.maintenance.compact import compact

        state = self._state() if dry_run else self._context.writable_state()
        return compact(state, where, self._context.runner(), dry_run=dry_run)

    def materialize_deletion_vectors(
        self, *, where: str | None = None, return_mapping: bool = False
    ) -> RenumberResult:
        """Rewrite the groups that have deleted rows without them. Their live rows get new row ids."""
        from spark_de.maintenance.renumber import materialize

        return materialize(
            self._context.writable_state(), where, self._context.runner(), mapping=return_mapping
        )

    def reassign_row_id(self, *, where: str | None = None, return_mapping: bool = False) -> RenumberResult:
        """Give each partition consecutive new row ids, so that `compact` can join its groups."""
        from spark_de.maintenance.renumber import reassign

        return reassign(self._context.writable_state(), where, self._context.runner(), mapping=return_mapping)

    def expire_snapshots(
        self,
        *,
        retain_min: int | None = None,
        retain_max: int | None = None,
        older_than: timedelta | datetime | str | None = None,
        dry_run: bool = False,
    ) -> CleanupResult:
        """Remove old snapshots, and the files that no snapshot, tag or branch needs any more.

        The defaults are the table's `snapshot.*` options: keep 10 snapshots, and those of the last hour.
        """
        from spark_de.maintenance.expire import expire

        state = self._state()
        if not dry_run:
            check_writable(state.schema)
        return expire(state, retain_min, retain_max, older_than, self._context.runner(), dry_run=dry_run)

    def remove_orphan_files(
        self, *, older_than: timedelta | datetime | str = timedelta(days=1), dry_run: bool = False
    ) -> CleanupResult:
        """Remove table files that nothing names. `older_than` must exceed the longest running write."""
        from spark_de.maintenance.orphans import remove_orphans

        state = self._state() if dry_run else self._context.writable_state()
        return remove_orphans(state, older_than, dry_run=dry_run)

    def purge(self, where: str | None = None, *, dry_run: bool = False) -> PurgeResult:
        """Delete the rows that pass `where`, and erase their bytes from every file that the table owns.

        With no `where`, it erases all deleted rows and replaced values. It ends time travel, and rows in the same
        group as a deleted one get new row ids. The result's `blockers` name what still holds the bytes.
        """
        from spark_de.table import purges

        return purges.purge(self._context, where, dry_run=dry_run)

    def verify(self, *, version: Version = None, deep: bool = False) -> Verified:
        """Check ranges, row counts, deletion vectors and every file. Raises `CorruptTable` with all faults.

        It reads sizes and footers; with `deep`, also every value and checksum.
        """
        from spark_de.maintenance.verify import verify

        return verify(self._log, version, self._context.runner(), deep=deep)

    def health(self) -> Health:
        """Read amplification, hidden rows, small groups and snapshots, with advice on what to run."""
        from spark_de.maintenance.health import health

        return health(self._state())

    # Pictures

    def layout_svg(self, *, version: Version = None, stale: bool = True) -> str:
        """A picture of which files provide each column of each row range, with deleted and stale rows.

        Finding stale rows reads the groups that changed since the last refresh; `stale=False` reads none.
        """
        from spark_de.display import page, picture

        runner = self._context.runner() if stale else None
        return picture.draw(page.layout_grid(self._state(version), runner, picture.MOST_BANDS))

    def _repr_html_(self) -> str:
        from spark_de.display.page import page

        return page(repr(self), self._state, self._context.threads())

    @property
    def _log(self) -> Log:
        return self._context.log

    def _state(self, version: Version = None) -> TableState:
        return self._context.state(version)
