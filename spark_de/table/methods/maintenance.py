"""The methods of `Table` for maintenance."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from spark_de.format.features import check_writable
from spark_de.read.state import Version
from spark_de.table.context import HasContext

if TYPE_CHECKING:
    from spark_de.maintenance.compact import CompactionResult
    from spark_de.maintenance.health import Health
    from spark_de.maintenance.purge.erase import PurgeResult
    from spark_de.maintenance.reach import CleanupResult
    from spark_de.maintenance.renumber import RenumberResult
    from spark_de.maintenance.verify import Verified
    from spark_de.table.upkeep import MaintenanceResult


class Maintenance(HasContext):
    def compact(self, *, where: str | None = None, dry_run: bool = False) -> CompactionResult:
        """Merge the column files of each range group, and merge small neighbouring groups.

        Row ids do not change, and deleted rows keep their positions.

        Args:
            where: A filter on partition columns. The default is all partitions.
            dry_run: Only report what would be rewritten.

        Returns:
            The range groups and files that were rewritten.

        Examples:
            >>> result = t.update({"stars": 3}, where="id = 2")
            >>> t.compact().groups_rewritten
            1
        """
        from spark_de.maintenance.compact import compact

        state = self._context.state() if dry_run else self._context.writable_state()
        return compact(state, where, self._context.runner(), dry_run=dry_run)

    def materialize_deletion_vectors(
        self, *, where: str | None = None, return_mapping: bool = False
    ) -> RenumberResult:
        """Rewrite range groups without their deleted rows. The remaining rows get new row ids.

        The space is freed when the older snapshots expire. To erase data, use `purge`.

        Args:
            where: A filter on partition columns. The default is all partitions.
            return_mapping: Also return the old and new id of each row that moved, which takes 16 bytes per
                row.

        Returns:
            The number of rows that moved, and their mapping if you asked for it.

        Examples:
            >>> result = t.delete("id = 1")
            >>> t.materialize_deletion_vectors(return_mapping=True).row_id_map.to_pylist()
            [{'old_row_id': 1, 'new_row_id': 4}]
        """
        from spark_de.maintenance.renumber import materialize

        return materialize(
            self._context.writable_state(), where, self._context.runner(), mapping=return_mapping
        )

    def reassign_row_id(self, *, where: str | None = None, return_mapping: bool = False) -> RenumberResult:
        """Make each partition's row ids consecutive, so that `compact` can merge its range groups.

        This writes only metadata.

        Args:
            where: A filter on partition columns. The default is all partitions.
            return_mapping: Also return the old and new id of each row that moved, which takes 16 bytes per
                row.

        Returns:
            The number of rows that moved, and their mapping if you asked for it.

        Examples:
            >>> result = t.append({"id": [5], "dt": ["2026-01-01"]})
            >>> t.reassign_row_id().rows_renumbered
            3
        """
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
        """Remove old snapshots, and the files that no remaining snapshot, tag or branch needs.

        The defaults come from the table's `snapshot.*` options. Unless you change those, the last 10
        snapshots and those of the last 7 days are kept.

        Args:
            retain_min: Always keep this many snapshots.
            retain_max: Keep at most this many snapshots, regardless of age.
            older_than: Expire snapshots that were replaced before this time. Pass an age, such as "7 d" or a
                `timedelta`, or a `datetime`.
            dry_run: Only report what would be removed.

        Returns:
            The snapshots and files that were removed.

        Examples:
            >>> result = t.delete("id = 4")
            >>> t.expire_snapshots(retain_max=1).snapshots_expired
            1
        """
        from spark_de.maintenance.expire import expire

        state = self._context.state()
        if not dry_run:
            check_writable(state.schema)
        return expire(state, retain_min, retain_max, older_than, self._context.runner(), dry_run=dry_run)

    def remove_orphan_files(
        self, *, older_than: timedelta | datetime | str = timedelta(days=1), dry_run: bool = False
    ) -> CleanupResult:
        """Remove the table's unreferenced files, such as those left by killed writers.

        Args:
            older_than: Remove only files older than this age or `datetime`. It must exceed your longest
                write, because uncommitted files look like orphans.
            dry_run: Only report what would be removed.

        Returns:
            The files that were removed.

        Examples:
            >>> t.remove_orphan_files(older_than="3 d", dry_run=True).paths
            ()
        """
        from spark_de.maintenance.orphans import remove_orphans

        state = self._context.state() if dry_run else self._context.writable_state()
        return remove_orphans(state, older_than, self._context.runner(), dry_run=dry_run)

    def purge(self, where: str | None = None, *, dry_run: bool = False) -> PurgeResult:
        """Delete rows, and erase their bytes from every file that the table owns.

        This removes all earlier snapshots, so it ends time travel. Row ids do not change. The table's children
        are purged too.

        Args:
            where: The rows to erase, as a SQL filter. Their earlier values are erased too.
                Without it, all deleted rows, replaced values and dropped columns are erased.
            dry_run: Only report what would be erased, and what would block it.

        Returns:
            What was erased.

        Raises:
            PurgeBlocked: The rows were deleted, but something, such as a tag, still holds their bytes.

        Examples:
            >>> t.purge("id = 2").rows_deleted
            1
        """
        from spark_de.table import purges

        return purges.purge(self._context, where, dry_run=dry_run)

    def verify(self, *, version: Version = None, deep: bool = False) -> Verified:
        """Check the integrity of a snapshot's row ranges, row counts, deletion vectors and files.

        Args:
            version: A snapshot id or a tag. The default is the latest snapshot.
            deep: Also read every value and checksum. By default, only file sizes and footers are read.

        Returns:
            Counts of what was checked.

        Raises:
            CorruptTable: Something is missing or damaged. The message lists every problem.

        Examples:
            >>> t.verify(deep=True).live_rows
            4
        """
        from spark_de.maintenance.verify import verify

        return verify(self._context.log, version, self._context.runner(), deep=deep)

    def maintain(self, *, dry_run: bool = False) -> MaintenanceResult:
        """Do what `health` advises: materialize deletes, reassign row ids, compact, and expire snapshots.

        It never purges, and drops no checkpoint. Row ids can change.

        Args:
            dry_run: Only report what is due.

        Returns:
            The advice that it followed, and the advice that it left.

        Examples:
            >>> result = t.delete("id < 3")
            >>> t.maintain().done[0].partition(":")[0]
            'materialize_deletion_vectors()'
        """
        from spark_de.table.upkeep import maintain

        return maintain(self._context, dry_run=dry_run)

    def health(self) -> Health:
        """Measure the table's layout from its metadata, and recommend maintenance.

        Returns:
            The measurements, and the calls that are due.

        Examples:
            >>> result = t.update({"stars": 3})
            >>> t.health().read_amplification
            2.0
        """
        from spark_de.maintenance.health import health

        return health(self._context.state())
