"""The methods of `Table` that read rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options as table_options
from spark_de.interop.training.batches import BatchFormat, Dataset, Epoch, Shuffle
from spark_de.read.payloads import open_payload
from spark_de.read.scan import query
from spark_de.read.scan.query import Columns
from spark_de.read.state import Version
from spark_de.read.stitch import BATCH_ROWS
from spark_de.table import reads
from spark_de.table.context import HasContext
from spark_de.table.reads import Blobs
from spark_de.values import frames

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import polars as pl
    import pyarrow.dataset
    from pyspark.sql import Column, DataFrame


class Reading(HasContext):
    def to_df(
        self,
        columns: Columns = None,
        *,
        where: str | Column | None = None,
        version: Version = None,
        blobs: Blobs = None,
    ) -> DataFrame:
        """Read the table as a Spark DataFrame, with column pruning and predicate pushdown.

        If there is no Spark session, this starts one.

        Args:
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            where: A filter, as any Spark SQL or a Column.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.

        Returns:
            A DataFrame that is pinned to one snapshot.

        Examples:
            >>> t.to_df(["id"], where="stars = 5").collect()
            [Row(id=1)]
        """
        from spark_de.spark.frames.frame import table_frame

        return table_frame(
            self._context.spark_for_frames(), self._context.state(version), columns, where, blobs
        )

    def to_arrow(
        self,
        columns: Columns = None,
        *,
        where: str | None = None,
        version: Version = None,
        blobs: Blobs = None,
    ) -> pa.Table:
        """Read rows into memory as an Arrow table, without a JVM.

        Args:
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            where: A SQL filter in the expression subset.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.

        Returns:
            The rows, in row-id order.

        Examples:
            >>> t.to_arrow(["id", "stars"], where="stars > 3").to_pydict()
            {'id': [1, 3], 'stars': [5, 4]}
        """
        scan, pieces = reads.planned_scan(
            self._context, self._context.state(version), columns, where, blobs, 4 * BATCH_ROWS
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
        """Stream rows as Arrow batches, without a JVM.

        Args:
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            where: A SQL filter in the expression subset.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.
            batch_size: The maximum rows per batch. A batch also ends at about 16 MB per file.

        Returns:
            A reader of the rows, in row-id order.

        Examples:
            >>> sum(batch.num_rows for batch in t.to_batches(["text"], batch_size=1000))
            4
        """
        if not isinstance(batch_size, int) or batch_size < 1:
            raise InvalidInput(f"`batch_size` is {batch_size!r}, but it must be 1 or more.")
        scan, pieces = reads.planned_scan(
            self._context, self._context.state(version), columns, where, blobs, batch_size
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
        """Read rows into a pandas DataFrame, without a JVM.

        No value is lost: an integer column with NULLs gets a nullable dtype, and a float column that contains
        NaN gets an Arrow dtype.

        Args:
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            where: A SQL filter in the expression subset.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.

        Returns:
            The rows, in row-id order.

        Examples:
            >>> t.to_pandas(["id", "stars"], where="stars > 3")
               id  stars
            0   1      5
            1   3      4
        """
        return frames.to_pandas(self.to_arrow(columns, where=where, version=version, blobs=blobs))

    def to_numpy(self, column: str, *, where: str | None = None, version: Version = None) -> np.ndarray:
        """Read a vector column as a NumPy matrix.

        The matrix is a view of the Arrow data, which is copied only to concatenate several batches.

        Args:
            column: A column of type `vector`.
            where: A SQL filter in the expression subset.
            version: A snapshot id or a tag. The default is the latest snapshot.

        Returns:
            A read-only matrix with one row per table row.

        Examples:
            >>> points = de.Table.create("points", "xy vector<float, 2>")
            >>> result = points.append({"xy": [[0, 1], [2, 3], [4, 5]]})
            >>> points.to_numpy("xy").shape
            (3, 2)
        """
        return reads.as_matrix(self.to_arrow([column], where=where, version=version).column(0), column)

    def to_arrow_dataset(
        self, columns: Columns = None, *, version: Version = None, blobs: Blobs = None
    ) -> pyarrow.dataset.Dataset:
        """Expose the table as a lazy pyarrow dataset, into which DuckDB can push projections and filters.

        Args:
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.

        Returns:
            A dataset that is pinned to one snapshot.

        Examples:
            >>> import duckdb
            >>> reviews = t.to_arrow_dataset()
            >>> duckdb.sql("SELECT max(id) FROM reviews WHERE stars > 3").fetchall()
            [(3,)]
        """
        from spark_de.interop.arrow_dataset import TableDataset

        return TableDataset(reads.source(self._context.state(version), columns, blobs))

    def to_polars(
        self, columns: Columns = None, *, version: Version = None, blobs: Blobs = None
    ) -> pl.LazyFrame:
        """Expose the table as a Polars LazyFrame, with column pruning and predicate pushdown.

        Args:
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.

        Returns:
            A LazyFrame that is pinned to one snapshot.

        Examples:
            >>> import polars as pl
            >>> t.to_polars().filter(pl.col("stars") > 3).select("id").collect()["id"].to_list()
            [1, 3]
        """
        from spark_de.interop.polars_frame import lazy_frame

        return lazy_frame(reads.source(self._context.state(version), columns, blobs))

    def head(
        self,
        n: int = 10,
        columns: Columns = None,
        where: str | None = None,
        *,
        version: Version = None,
        blobs: Blobs = None,
    ) -> pa.Table:
        """Read the first rows, without a JVM. Reading stops as soon as there are enough.

        Args:
            n: The maximum number of rows.
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            where: A SQL filter in the expression subset.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.

        Returns:
            The first `n` matching rows.

        Examples:
            >>> t.head(1, ["text"], where="stars < 3").to_pylist()
            [{'text': 'fell apart in a week'}]
        """
        return reads.head(self._context, self._context.state(version), n, columns, where, blobs)

    def show(
        self, n: int = 10, columns: Columns = None, where: str | None = None, *, version: Version = None
    ) -> None:
        """Print the first rows, without a JVM.

        Embeddings are summarized, and BLOBs are shown by their size. In a notebook, images are drawn as
        thumbnails.

        Args:
            n: The maximum number of rows.
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            where: A SQL filter in the expression subset.
            version: A snapshot id or a tag. The default is the latest snapshot.

        Examples:
            >>> t.show(2, ["id", "stars"])
            id  stars
             1      5
             2      1
        """
        from spark_de.interop.display.rows import show

        show(self._context.log.store, self.head(n, columns, where, version=version, blobs="descriptor"))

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
        """Return deterministic, resumable batches for a training loop.

        Args:
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            where: A SQL filter in the expression subset.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.
            batch_size: The number of rows per batch.
            shuffle: `True` mixes a few blocks of rows at a time. "full" shuffles all rows, after a first
                scan.
            seed: The seed of the shuffle. Change it for each epoch.
            shard: `(i, n)` selects the share of rank `i` out of `n`.
            start: The number of the batch to start from.
            drop_last: Return only full batches, and the same number in every shard.
            workers: The data loader's number of workers, so that each reads only its own rows.
            batch_format: "arrow" for record batches, or "numpy" or "torch" for a dict of columns.
            resume: A value from `Dataset.position`, to continue that epoch with any number of ranks.

        Returns:
            A sequence of batches that is pinned to one snapshot.

        Examples:
            >>> data = t.to_dataset(["id"], batch_size=2, batch_format="numpy")
            >>> [batch["id"].tolist() for batch in data]
            [[1, 2], [3, 4]]
        """
        epoch = Epoch.of(version, where, shuffle, seed, resume)
        state = self._context.state(epoch.version)
        if not table_options.DATA_EVOLUTION(state.schema.options):
            raise Unsupported("to_dataset needs a table with `data-evolution.enabled`. Use to_batches().")
        return Dataset(
            *reads.planned_scan(self._context, state, columns, epoch.where, blobs, BATCH_ROWS),
            replace(epoch, version=state.snapshot_id),
            batch_size=batch_size,
            batch_format=batch_format,
            shard=shard,
            start=start,
            drop_last=drop_last,
            workers=workers,
        )

    def count(self, where: str | None = None, *, version: Version = None) -> int:
        """Count rows.

        Args:
            where: A SQL filter in the expression subset.
            version: A snapshot id or a tag. The default is the latest snapshot.

        Returns:
            The number of matching rows, excluding deleted ones.

        Examples:
            >>> t.count("stars > 3")
            2
        """
        state = self._context.state(version)
        return query.count(state, reads.bound_filter(self._context, state, where), self._context.runner())

    def take(
        self, row_ids: Any, columns: Columns = None, *, version: Version = None, blobs: Blobs = None
    ) -> pa.Table:
        """Fetch rows by row id.

        Args:
            row_ids: A list or an array of `_ROW_ID` values. A deleted or unknown id is an error.
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.

        Returns:
            The rows in the requested order, including duplicates.

        Examples:
            >>> t.take([3, 0, 3], ["id"]).to_pydict()
            {'id': [4, 1, 4]}
        """
        state = self._context.state(version)
        descriptors = query.wants_descriptors(state.schema, blobs)
        fields = query.select(state.schema, columns)
        return query.take(state, row_ids, fields, self._context.threads(), descriptors=descriptors)

    def open_blob(self, descriptor: Any) -> BinaryIO:
        """Open a BLOB as a file, to read parts of it without loading all of it.

        Args:
            descriptor: A value that was read with `blobs="descriptor"`.

        Returns:
            A seekable binary file.

        Examples:
            >>> clips = de.Table.create("clips", "id int, audio blob")
            >>> result = clips.append({"id": [1], "audio": [b"RIFF and more"]})
            >>> with clips.open_blob(clips.head(1, blobs="descriptor")["audio"][0]) as file:
            ...     file.read(4)
            b'RIFF'
        """
        return open_payload(self._context.log.store, *reads.descriptor_parts(descriptor))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_batches().__arrow_c_stream__(requested_schema)
