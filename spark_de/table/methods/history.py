"""The methods of `Table` for history, tags and branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from spark_de.commit.change import WriteResult
from spark_de.ops import changes, refs, system_tables
from spark_de.read.scan.query import Columns
from spark_de.read.state import Version
from spark_de.table.context import HasContext
from spark_de.table.reads import Blobs

if TYPE_CHECKING:
    import pyarrow.dataset


class History(HasContext):
    def history(self) -> pa.Table:
        """List the retained snapshots.

        Returns:
            One row per snapshot, newest first, with its id, commit time, operation, written columns, row
            counts, writer and function.

        Examples:
            >>> result = t.delete("id = 4")
            >>> t.history().select(["snapshot_id", "live_rows"]).to_pylist()
            [{'snapshot_id': 2, 'live_rows': 3}, {'snapshot_id': 1, 'live_rows': 4}]
        """
        return system_tables.history(self._context.log)

    def files(self, *, version: Version = None) -> pa.Table:
        """List the data files of a snapshot.

        Args:
            version: A snapshot id or a tag. The default is the latest snapshot.

        Returns:
            One row per file, with the columns of Paimon's `$files` system table.

        Examples:
            >>> t.files()["record_count"].to_pylist()
            [2, 2]
        """
        return self.system_table("files", version=version)

    def system_table(self, name: str, *, version: Version = None) -> pa.Table:
        """Read one of Paimon's system tables.

        Args:
            name: "files", "snapshots", "schemas", "partitions", "tags", "branches", "options", "manifests" or
                "table_indexes".
            version: A snapshot id or a tag. The default is the latest snapshot.

        Returns:
            The system table, with Paimon's columns.

        Examples:
            >>> t.system_table("partitions").num_rows
            2
        """
        return system_tables.system_table(self._context.state(version), name.removeprefix("$"))

    def changes(
        self,
        from_version: int | str,
        to_version: Version = None,
        *,
        columns: Columns = None,
        blobs: Blobs = None,
    ) -> pa.Table:
        """Read the change feed between two versions into memory.

        Args:
            from_version: The snapshot id or tag after which the changes start. 0 is the empty table.
            to_version: The last snapshot id or tag to include. The default is the latest.
            columns: The columns to return and compare. The default is all columns.
            blobs: Whether to read BLOBs as "bytes", or as a "descriptor" with a URI, offset and length. The
                default is "bytes", unless the table sets `blob-as-descriptor`.

        Returns:
            One row per change, with `_ROW_ID`, the columns, `_change_type` ("insert", "update" or "delete"),
            `_changed_columns` and `_snapshot_id`.

        Examples:
            >>> result = t.update({"stars": 3}, where="id = 2")
            >>> t.changes(1).select(["id", "_change_type", "_changed_columns"]).to_pylist()
            [{'id': 2, '_change_type': 'update', '_changed_columns': ['stars']}]
        """
        return changes.changes(self._context.log, from_version, to_version, columns, blobs).read_all()

    def restore(self, version: int | str, *, columns: Columns = None) -> WriteResult:
        """Commit an earlier version's rows and columns as a new snapshot.

        Args:
            version: The snapshot id or tag to restore.
            columns: Restore only the values of these columns, in the rows that exist in both versions.

        Returns:
            The new snapshot, and the counts of rows and files.

        Examples:
            >>> result = t.delete("stars > 1")
            >>> result = t.restore(1)
            >>> t.count()
            4
        """
        if columns is None:
            return refs.restore(self._context.writable_state(), version, self._context.runner())
        from spark_de.table.columns import restore

        return restore(self._context, version, columns)

    def promote(self, columns: Sequence[str] | str, *, branch: str, allow_stale: bool = False) -> WriteResult:
        """Copy columns and their definitions from a branch, without recomputing them.

        Only rows that existed when the branch was created, and that neither side has deleted, are changed.

        Args:
            columns: The columns to copy. New columns are added to this table.
            branch: The branch to copy from.
            allow_stale: Copy a column even if it is stale or partly filled on the branch.

        Returns:
            The new snapshot, and the counts of rows and files.

        Raises:
            InvalidInput: A column is not finished on the branch.
            CommitConflict: Both sides changed a column, and the results differ.

        Examples:
            >>> t.create_branch("trial")
            >>> result = de.Table(t.path, branch="trial").with_column("score", "stars / 5")
            >>> t.promote(["score"], branch="trial").rows_updated
            4
        """
        from spark_de.table.columns import promote

        return promote(self._context, columns, branch, allow_stale=allow_stale)

    def create_tag(self, name: str, *, version: Version = None) -> None:
        """Name a snapshot, and protect its files from expiry.

        Args:
            name: The tag's name, which you can then pass as a `version`.
            version: The snapshot id or tag to name. The default is the latest snapshot.

        Examples:
            >>> t.create_tag("loaded")
            >>> t.count(version="loaded")
            4
        """
        refs.create_tag(self._context.log, name, version)

    def delete_tag(self, name: str) -> None:
        """Delete a tag. `remove_orphan_files` then deletes the files that only the tag needed.

        Args:
            name: The tag.

        Examples:
            >>> t.create_tag("loaded")
            >>> t.delete_tag("loaded")
        """
        refs.delete_tag(self._context.log, name)

    def create_branch(self, name: str, *, version: Version = None) -> None:
        """Create a branch, which shares the existing files but has its own snapshots and schemas.

        Args:
            name: The branch's name. Open the branch with `Table(path, branch=name)`.
            version: The snapshot id or tag to start from. The default is the latest snapshot.

        Examples:
            >>> t.create_branch("trial")
            >>> de.Table(t.path, branch="trial").count()
            4
        """
        from spark_de.columns.freshness import mark_edits

        mark_edits(self._context.state(), self._context.runner())  # a branch lacks the earlier snapshots
        refs.create_branch(self._context.log, name, version)

    def delete_branch(self, name: str) -> None:
        """Delete a branch. `remove_orphan_files` then deletes the files that only the branch needed.

        Args:
            name: The branch.

        Examples:
            >>> t.create_branch("trial")
            >>> t.delete_branch("trial")
        """
        refs.delete_branch(self._context.log, name)
