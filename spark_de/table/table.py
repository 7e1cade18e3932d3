"""`Table`: opening, creating and adopting one. Its other methods are in `methods/`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from spark_de.catalog.connect import open_log
from spark_de.catalog.names import warn_if_name
from spark_de.commit.change import WriteResult
from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.ddl import parse_names
from spark_de.ops import create
from spark_de.read.state import Version
from spark_de.table.catalog import Catalog, registry_of
from spark_de.table.context import Context
from spark_de.table.merge import MergeBuilder, as_alias
from spark_de.table.methods.backfills import Backfills
from spark_de.table.methods.declared_columns import DeclaredColumns
from spark_de.table.methods.history import History
from spark_de.table.methods.maintenance import Maintenance
from spark_de.table.methods.publishing import Publishing
from spark_de.table.methods.reading import Reading
from spark_de.table.methods.schema import SchemaChanges
from spark_de.table.methods.search import Search
from spark_de.table.methods.writing import Writing
from spark_de.table.types import as_fields

if TYPE_CHECKING:
    import pyarrow.dataset
    from pyspark.sql import Column, SparkSession

    from spark_de.interop.adopt.sync import SyncResult
    from spark_de.table.transaction import Transaction


class Table(
    Reading, Writing, Backfills, DeclaredColumns, SchemaChanges, History, Search, Maintenance, Publishing
):
    """A Paimon table, opened by path or by its name in a catalog.

    Every call sees the latest snapshot. Tasks run on `spark`, or else on the active session, or else in this
    process. Opening a table does not check that it exists; the first call that reads it does.

    Args:
        path: The table's directory or URL. With `catalog`, its name, such as "ml.reviews".
        spark: The session on which to run tasks. The default is the active session, if there is one.
        storage_options: Credentials and settings for the fsspec file system.
        branch: The branch to use instead of the main branch.
        local: Run tasks in this process even if there is a Spark session.
        catalog: The catalog in which `path` is a table name.

    Examples:
        >>> de.Table("reviews").count()
        4
    """

    _alias: str | None = None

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
        registry = None if catalog is None else registry_of(catalog)
        self._context = Context(open_log(path, branch, storage_options, registry), spark, local)
        if spark is not None:
            from spark_de.spark.source.registration import register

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
        """Create an empty table.

        Args:
            path: A new or empty directory. With `catalog`, the table's name.
            schema: The columns, as a DDL string, a Spark `StructType` or a pyarrow schema.
            partition_by: The partition columns.
            options: Paimon table options. Row tracking, data evolution and deletion vectors are on by
                default.
            comment: A description of the table.
            exist_ok: If the table already exists, open it unchanged instead of raising.
            spark: The session on which to run tasks. The default is the active session, if there is one.
            storage_options: Credentials and settings for the fsspec file system.
            branch: The branch to use instead of the main branch.
            local: Run tasks in this process even if there is a Spark session.
            catalog: The catalog in which `path` is a table name.

        Returns:
            The table.

        Raises:
            InvalidInput: The table already exists, or the directory contains other files.

        Examples:
            >>> pens = de.Table.create("pens", "id bigint, colour string", partition_by=["colour"])
            >>> pens.count()
            0
        """
        if catalog is None:
            warn_if_name(path, stacklevel=2)
        table = cls(
            path, spark=spark, storage_options=storage_options, branch=branch, local=local, catalog=catalog
        )
        options = create.new_options(table._context.log, options)
        keys = parse_names(partition_by) if isinstance(partition_by, str) else partition_by or ()
        is_new = create.create(table._context.log, create.define(as_fields(schema), keys, options, comment))
        if not is_new and not exist_ok:
            raise InvalidInput(
                f"There is already a table at {table._context.log.label}. Open it, or pass exist_ok=True."
            )
        return table

    @classmethod
    def adopt(
        cls,
        path: str | os.PathLike[str],
        source: str | os.PathLike[str] | Any,
        *,
        format: str | None = None,
        key: Sequence[str] | str | None = None,
        options: Mapping[str, object] | None = None,
        spark: SparkSession | None = None,
        storage_options: Mapping[str, Any] | None = None,
        local: bool = False,
        catalog: Catalog | None = None,
    ) -> Table:
        """Create a table that reads a source's files in place, without copying them.

        The source is never modified. Columns that you write are stored in the new table's directory.

        Args:
            path: A new or empty directory for the table. With `catalog`, the table's name.
            source: A Parquet directory, a Delta table, a pyiceberg table, an Iceberg metadata file, an `hf://` data
                set, or a directory of media files or WebDataset shards.
            format: "media" or "webdataset" for such a directory. "parquet", "delta" and "iceberg" are detected.
            key: Columns that identify a row and are never NULL. With a key, `sync` keeps your columns
                attached to rows that the source rewrites. For media files it is `path`, and for shards `key`.
            options: Paimon table options for the new table.
            spark: The session on which to run tasks. The default is the active session, if there is one.
            storage_options: Credentials and settings for the file systems of both the table and the source.
            local: Run tasks in this process even if there is a Spark session.
            catalog: The catalog in which `path` is a table name.

        Returns:
            The table.

        Examples:
            >>> pd.DataFrame({"id": [1, 2]}).to_parquet("posts.parquet")
            >>> de.Table.adopt("posts", "posts.parquet", key="id").count()
            2
        """
        from spark_de.catalog.iceberg import settings_of
        from spark_de.interop.adopt.adoption import adopt
        from spark_de.interop.adopt.kinds.choice import is_in_catalog

        if is_in_catalog(source):
            storage_options = {
                "iceberg_catalog": settings_of(cast(Any, source).catalog),
                **(storage_options or {}),
            }
        if catalog is None:
            warn_if_name(path, stacklevel=2)
        table = cls(path, spark=spark, storage_options=storage_options, local=local, catalog=catalog)
        options = create.new_options(table._context.log, options)
        keys = parse_names(key) if isinstance(key, str) else key or ()
        adopt(table._context.log, source, format, keys, options, table._context.runner())
        return table

    def sync(self, *, source_version: int | str | None = None) -> SyncResult:
        """Apply the adopted source's new, rewritten and deleted rows, and its schema changes.

        Args:
            source_version: The state of the source to follow: a Delta version, an Iceberg snapshot id or metadata
                file, or a revision of a Hugging Face data set. The default is the latest.

        Returns:
            The counts of changed rows and files.

        Examples:
            >>> pd.DataFrame({"id": [1], "day": ["mon"]}).to_parquet("raw", partition_cols=["day"])
            >>> posts = de.Table.adopt("posts", "raw", key="id")
            >>> pd.DataFrame({"id": [2], "day": ["tue"]}).to_parquet("raw", partition_cols=["day"])
            >>> posts.sync().rows_inserted
            1
        """
        from spark_de.interop.adopt.sync import sync

        return sync(self._context.writable_state(), source_version, self._context.runner())

    def detach(self) -> WriteResult:
        """Copy the adopted source's data into the table, which then no longer depends on the source.

        Row ids, deletes and indexes are preserved.

        Returns:
            The new snapshot, and the files written.

        Examples:
            >>> pd.DataFrame({"id": [1, 2]}).to_parquet("posts.parquet")
            >>> de.Table.adopt("posts", "posts.parquet").detach().files_written
            1
        """
        from spark_de.interop.adopt.detach import detach

        return detach(self._context.writable_state(), self._context.runner())

    def transaction(self, *, idempotency_key: str | None = None) -> Transaction:
        """Start a transaction, which commits several statements as one snapshot.

        Args:
            idempotency_key: If a commit with this key already exists, the transaction commits nothing.

        Returns:
            The transaction, pinned to the latest snapshot. Use it as a context manager.

        Examples:
            >>> with t.transaction() as tx:
            ...     deleted = tx.delete("stars < 2")
            ...     added = tx.append({"id": [5], "dt": ["2026-01-03"]})
            >>> t.version
            2
        """
        from spark_de.table.transaction import Transaction

        return Transaction(self, idempotency_key)

    def __repr__(self) -> str:
        branch = f", branch={self._context.log.branch!r}" if self._context.log.branch else ""
        return f"Table({self._context.log.label!r}{branch})"

    @property
    def path(self) -> str:
        """The path or URL of the table's directory."""
        return self._context.log.store.root

    @property
    def schema(self) -> pa.Schema:
        """The current columns, as an Arrow schema."""
        return arrow_schema(self._context.log.latest_schema().fields)

    @property
    def partition_by(self) -> list[str]:
        """The names of the partition columns."""
        return list(self._context.log.latest_schema().partition_keys)

    @property
    def options(self) -> dict[str, str]:
        """A copy of the table options. Change them with `set_options`."""
        return dict(self._context.log.latest_schema().options)

    @property
    def version(self) -> int:
        """The id of the latest snapshot, or 0 before the first write."""
        return self._context.state().snapshot_id

    def alias(self, name: str) -> Table:
        """Name the table for use in the expressions of a merge.

        Args:
            name: The alias, which replaces the default `t`.

        Returns:
            A `Table` for the same data, with that alias.

        Examples:
            >>> merge = t.alias("old").merge({"id": [1], "stars": [3]}, "old.id = s.id")
            >>> merge.when_matched_update({"stars": "old.stars - s.stars"}).execute().rows_updated
            1
        """
        table = copy(self)
        table._alias = as_alias(name)
        return table

    def merge(
        self, source: Any, on: str | Column | Sequence[str], *, source_alias: str | None = None
    ) -> MergeBuilder:
        """Start a MERGE of a source into this table.

        In expressions, the table is `t`, unless it has an `alias`. The source is `s`, unless it is a
        DataFrame with an alias or you pass `source_alias`.

        Args:
            source: The source rows, in any form that `append` accepts.
            on: A key column, a list of key columns, or a join condition.
            source_alias: The source's name in expressions.

        Returns:
            A builder. Add clauses to it, and then call `execute`.

        Examples:
            >>> source = {"id": [1, 9], "dt": ["2026-01-01", "2026-01-02"], "stars": [3, 4]}
            >>> result = t.merge(source, "id").when_matched_update_all().when_not_matched_insert_all().execute()
            >>> result.rows_updated, result.rows_inserted
            (1, 1)
        """
        return MergeBuilder(self._context, source, on, self._alias, source_alias)

    def layout_svg(self, *, version: Version = None, stale: bool = True) -> str:
        """Draw which files provide each column of each row range, and where rows are deleted or stale.

        Args:
            version: A snapshot id or a tag. The default is the latest snapshot.
            stale: Whether to mark stale rows. Finding them reads the range groups that changed since the last
                refresh.

        Returns:
            An SVG document.

        Examples:
            >>> "<svg" in t.layout_svg()
            True
        """
        from spark_de.interop.display import page, picture

        runner = self._context.runner() if stale else None
        return picture.draw(page.layout_grid(self._context.state(version), runner, picture.MOST_BANDS))

    def _repr_html_(self) -> str:
        from spark_de.interop.display.page import page

        return page(repr(self), self._context.state, self._context.threads())
