"""The methods of `Table` for indexes and search."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from spark_de.commit.change import WriteResult
from spark_de.format.features import check_evolvable
from spark_de.read.scan.query import Columns, wants_descriptors
from spark_de.read.state import Version
from spark_de.table import reads
from spark_de.table.context import HasContext
from spark_de.table.reads import Blobs

if TYPE_CHECKING:
    import pyarrow.dataset

    from spark_de.search.explain import Plan

Kind = Literal["btree", "vector", "full-text"]
Metric = Literal["l2", "cosine", "dot"]


class Search(HasContext):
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
        """Index a column. If the index exists, refresh it, or replace it if the settings differ.

        Args:
            column: The column to index.
            kind: "btree" for filters, or "vector" or "full-text" for `search`.
            metric: A vector index's metric: "l2" (the default), "cosine" or "dot".
            algorithm: A vector index's algorithm: "ivf-flat" (the default), "ivf-sq", "ivf-pq", "ivf-rq" or
                "diskann".
            options: Settings for the index library, such as `{"nlist": 256}`.
            where: A filter on partition columns, to index only some partitions.

        Returns:
            The new snapshot, and the index files written.

        Examples:
            >>> result = t.create_index("id")
            >>> t.explain(where="id = 3").indexes[0].type
            'btree'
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
        """Index the rows that are new or have changed.

        Args:
            column: The indexed column. The default is all indexed columns.
            kind: The kind of index. The default is all kinds.
            rebuild: Rebuild every index file, which also merges small ones.

        Returns:
            The new snapshot, and the index files written.

        Examples:
            >>> result = t.create_index("id")
            >>> result = t.append({"id": [5], "dt": ["2026-01-03"]})
            >>> t.refresh_index().files_written
            1
        """
        from spark_de.search import definition
        from spark_de.table import indexes

        chosen = definition.existing(self._context.writable_state(), column, kind)
        return indexes.refresh_indexes(self._context, chosen, rebuild)

    def drop_index(self, column: str, kind: Kind | None = None, *, where: str | None = None) -> WriteResult:
        """Drop a column's indexes.

        Args:
            column: The indexed column.
            kind: The kind of index. The default is all kinds, including those that only other engines
                support.
            where: A filter on partition columns, to drop the index files of only some partitions.

        Returns:
            The new snapshot.

        Examples:
            >>> result = t.create_index("id")
            >>> result = t.drop_index("id")
            >>> t.system_table("table_indexes").num_rows
            0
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
        """Find the nearest vectors or the best text matches.

        Rows that are not indexed, or that changed after indexing, are scanned.

        Args:
            column: The vector or string column to search.
            query: A vector, a string, or a dict in the full-text query language. For a batch of queries, pass
                a list or a matrix.
            k: The number of rows to return for each query.
            where: A SQL filter in the expression subset, applied before ranking.
            columns: The columns to return. The default is all except a searched vector column.
            metric: "l2", "cosine" or "dot". The default is the index's metric, or else "l2".
            exact: Ignore the index, and scan every row.
            probes: The number of IVF lists to search per index file, or DiskANN's search width. Higher values
                improve recall.
            version: A snapshot id or a tag. The default is the latest snapshot.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.

        Returns:
            The top rows, best first, with `_ROW_ID` and `_SCORE`. For a batch, `_QUERY` is the query's
            position.

        Examples:
            >>> points = de.Table.create("points", "id int, xy vector<float, 2>")
            >>> result = points.append({"id": [1, 2, 3], "xy": [[0, 0], [1, 1], [5, 5]]})
            >>> points.search("xy", [4.0, 4.0], 2)["id"].to_pylist()
            [3, 2]
        """
        from spark_de.search import search

        state = self._context.state(version)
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
        """Show which range groups, files and indexes a read or a search may use.

        Args:
            columns: The columns to read, as a list or a comma-separated string. The default is all columns.
            where: A SQL filter in the expression subset.
            search: The column of a search to explain, instead of a read.
            version: A snapshot id or a tag. The default is the latest snapshot.

        Returns:
            The plan. Print it for a summary.

        Examples:
            >>> plan = t.explain(["text"], where="dt = '2026-01-01'")
            >>> len(plan.files), plan.total_files
            (1, 2)
        """
        from spark_de.search.explain import explain
        from spark_de.spark.frames.frame import describe_route

        state = self._context.state(version)
        condition = reads.bound_filter(self._context, state, where)
        plan = explain(state, columns, condition, search)
        if search is not None:
            return plan
        return replace(plan, route=describe_route(state, columns, condition))
