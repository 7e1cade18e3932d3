"""Delta's statements for upkeep."""

from __future__ import annotations

from datetime import timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.options import SNAPSHOTS_MIN, retention
from spark_de.maintenance.orphans import LONGEST_WRITE
from spark_de.sessions.sql.queries import version_of
from spark_de.sessions.sql.statements.target import Target
from spark_de.sessions.sql.tokens import Cursor
from spark_de.table import purges
from spark_de.table.context import context_of

_DELTAS_RETENTION = timedelta(days=7)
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
    table = target.table
    stored = context_of(table).state().schema.options
    least = 1
    if cursor.accept("RETAIN"):
        hours = cursor.constant()
        if not isinstance(hours, int | float | Decimal) or hours > _MOST_HOURS:
            raise InvalidInput(f"RETAIN takes a number of hours up to {_MOST_HOURS:,}, not {hours!r}.")
        age = timedelta(hours=float(hours))
        cursor.expect("HOURS")
    else:
        age = max(_DELTAS_RETENTION, timedelta(seconds=retention.seconds_kept(stored)))
        least = SNAPSHOTS_MIN(stored) if stored.get(SNAPSHOTS_MIN.key) else least
    dry_run = bool(cursor.accept("DRY RUN"))
    cursor.end()
    expired = table.expire_snapshots(retain_min=least, older_than=age, dry_run=dry_run)
    orphans = table.remove_orphan_files(older_than=max(age, LONGEST_WRITE), dry_run=dry_run)
    if dry_run:
        paths = map(context_of(table).log.store.url, (*expired.paths, *orphans.paths))
        return pa.table({"path": pa.array(paths, pa.string())})
    return {
        "snapshots_expired": expired.snapshots_expired,
        "files_removed": expired.files_removed + orphans.files_removed,
        "bytes_removed": expired.bytes_removed + orphans.bytes_removed,
    }


def restore(target: Target, cursor: Cursor) -> Any:
    cursor.accept("TO")
    as_of = cursor.as_of()
    if as_of is None:
        raise cursor.error("VERSION AS OF or TIMESTAMP AS OF")
    cursor.end()
    return target.table.restore(version_of(as_of, cursor.text, target.table, target.tables))


def reorg(target: Target, cursor: Cursor) -> Any:
    where = cursor.until("APPLY") if cursor.accept("WHERE") else None
    cursor.expect("APPLY ( PURGE )")
    cursor.end()
    return purges.reorganise(target.context, where)
