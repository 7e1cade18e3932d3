"""The lock that Java holds around a commit or a schema change: a row in `paimon_distributed_locks`."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spark_de.catalog.jdbc.database import Database, Session
from spark_de.errors import StorageError
from spark_de.retrying import attempts

TABLE = "paimon_distributed_locks"
COLUMNS = (
    "lock_id VARCHAR({length}) NOT NULL, acquired_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP NOT NULL, "
    "expire_time_seconds BIGINT DEFAULT 0 NOT NULL, PRIMARY KEY (lock_id)"
)
_FIRST_PAUSE_SECONDS = 0.01


@contextmanager
def holding(database: Database, lock_id: str, *, timeout: float, longest_pause: float) -> Iterator[None]:
    """As in Java, `timeout` is how long to wait, and also when others may take the lock from a dead holder."""
    with database.session() as session:
        since = _acquire(session, database, lock_id, timeout, longest_pause)
    try:
        yield
    finally:
        _release(database, lock_id, since)


def _acquire(
    session: Session, database: Database, lock_id: str, timeout: float, longest_pause: float
) -> object:
    """The time in the row, which tells it from a later holder's."""
    insert = f"INSERT INTO {TABLE} (lock_id, expire_time_seconds) VALUES (?, ?) ON CONFLICT DO NOTHING"
    for _ in attempts(timeout=timeout, pause=_FIRST_PAUSE_SECONDS, longest_pause=longest_pause / 2):
        session.change(
            f"DELETE FROM {TABLE} WHERE lock_id = ? AND {database.lock_age} > expire_time_seconds", lock_id
        )
        if session.change(insert, lock_id, max(int(timeout), 1)):
            return session.rows(f"SELECT acquired_at FROM {TABLE} WHERE lock_id = ?", lock_id)[0][0]
    raise StorageError(
        f"Another writer has held the lock {lock_id} for {timeout:g} s. Nothing was committed; try again, or "
        "raise `lock-acquire-timeout`."
    )


def _release(database: Database, lock_id: str, since: object) -> None:
    """It raises nothing, since what was done under the lock stands."""
    for _ in attempts(3, pause=_FIRST_PAUSE_SECONDS):
        with suppress(Exception), database.session() as session:
            session.change(f"DELETE FROM {TABLE} WHERE lock_id = ? AND acquired_at = ?", lock_id, since)
            return
    # Not `warnings`, whose filters may turn this into an error.
    logging.getLogger("spark_de").warning(
        "The lock %s could not be released. Other writers wait until it expires.", lock_id
    )
