"""Keeping a table fast, small and whole."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from spark_de.read.state import Version
from spark_de.table.base import TableBase

if TYPE_CHECKING:
    from spark_de.maintenance.compact import CompactionResult
    from spark_de.maintenance.health import Health
    from spark_de.maintenance.reach import CleanupResult
    from spark_de.maintenance.renumber import RenumberResult
    from spark_de.maintenance.verify import Verified


class Upkeep(TableBase):
    def compact(self, *, where: str | None = None, dry_run: bool = False) -> CompactionResult:
        """Fold column versions and join small neighbours, in the partitions that `where` chooses.

        Row ids stay, and so do the slots of deleted rows.
        """
        from spark_de.maintenance.compact import compact

        state = self._state() if dry_run else self._writable_state()
        return compact(state, where, self._runner(), dry_run=dry_run)

    def materialize_deletion_vectors(
        self, *, where: str | None = None, return_mapping: bool = False
    ) -> RenumberResult:
        """Rewrite the groups that have deleted rows without them. Their live rows get new row ids."""
        from spark_de.maintenance.renumber import materialize

        return materialize(self._writable_state(), where, self._runner(), mapping=return_mapping)

    def reassign_row_id(self, *, return_mapping: bool = False) -> RenumberResult:
        """Give each partition consecutive new row ids, so that `compact` can join its groups."""
        from spark_de.maintenance.renumber import reassign

        return reassign(self._writable_state(), self._runner(), mapping=return_mapping)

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

        state = self._state() if dry_run else self._writable_state()
        return expire(state, retain_min, retain_max, older_than, dry_run=dry_run)

    def remove_orphan_files(
        self, *, older_than: timedelta | datetime | str = timedelta(days=1), dry_run: bool = False
    ) -> CleanupResult:
        """Remove table files that nothing names. `older_than` must exceed the longest running write."""
        from spark_de.maintenance.orphans import remove_orphans

        state = self._state() if dry_run else self._writable_state()
        return remove_orphans(state, older_than, dry_run=dry_run)

    def verify(self, *, version: Version = None, deep: bool = False) -> Verified:
        """Check ranges, row counts, deletion vectors and every file. Raises `CorruptTable` with all faults.

        It reads sizes and footers; with `deep`, also every value and checksum.
        """
        from spark_de.maintenance.verify import verify

        return verify(self._log, version, self._runner(), deep=deep)

    def health(self) -> Health:
        """Read amplification, hidden rows, small groups and snapshots, with advice on what to run."""
        from spark_de.maintenance.health import health

        return health(self._state())
