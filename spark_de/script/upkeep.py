"""Delta's statements for upkeep."""

from __future__ import annotations

from datetime import timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.script.queries import version_clause
from spark_de.script.target import Target
from spark_de.script.tokens import Cursor

_DELTAS_RETENTION = timedelta(days=7)
_DELTAS_RETENTION_KEY = "delta.deletedFileRetentionDuration"
#: A younger file that no snapshot names may belong to a write that is still running.
_YOUNGEST_ORPHAN = timedelta(days=1)
_MOST_HOURS = 10**9


def optimize(target: Target, cursor: Cursor) -> Any:
    where = cursor.until("ZORDER BY") if cursor.accept("WHERE") else None
    if cursor.sees("ZORDER BY", "FULL"):
        raise Unsupported(
            "Rows keep their order, which their ids depend on. Use a btree index, or sort new rows."
        )
    cursor.end()
    return target.table.compact(where=where)


def vacuum(target: Target, cursor: Cursor) -> Any:
    """Expiry, then orphan removal. A dry run lists the files."""
    age = _DELTAS_RETENTION
    if cursor.accept("RETAIN"):
        hours = cursor.constant()
        if not isinstance(hours, int | float | Decimal) or hours > _MOST_HOURS:
            raise InvalidInput(f"RETAIN takes a number of hours up to {_MOST_HOURS:,}, not {hours!r}.")
        age = timedelta(hours=float(hours))
        cursor.expect("HOURS")
    elif _DELTAS_RETENTION_KEY.lower() in map(str.lower, target.table.options):
        raise Unsupported(f"VACUUM does not follow `{_DELTAS_RETENTION_KEY}`. Write RETAIN n HOURS.")
    dry_run = bool(cursor.accept("DRY RUN"))
    cursor.end()
    table = target.table
    expired = table.expire_snapshots(retain_min=1, older_than=age, dry_run=dry_run)
    orphans = table.remove_orphan_files(older_than=max(age, _YOUNGEST_ORPHAN), dry_run=dry_run)
    if dry_run:
        paths = map(table._log.store.url, (*expired.paths, *orphans.paths))
        return pa.table({"path": pa.array(paths, pa.string())})
    return {
        "snapshots_expired": expired.snapshots_expired,
        "files_removed": expired.files_removed + orphans.files_removed,
        "bytes_removed": expired.bytes_removed + orphans.bytes_removed,
    }


def restore(target: Target, cursor: Cursor) -> Any:
    cursor.accept("TO")
    version = version_clause(cursor, target.table, target.tables)
    if version is None:
        raise cursor.error("VERSION AS OF or TIMESTAMP AS OF")
    cursor.end()
    return target.table.restore(version)


def reorg(target: Target, cursor: Cursor) -> Any:
    where = cursor.until("APPLY") if cursor.accept("WHERE") else None
    cursor.expect("APPLY ( PURGE )")
    cursor.end()
    return target.table.materialize_deletion_vectors(where=where)
