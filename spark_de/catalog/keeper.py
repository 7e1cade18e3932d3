"""Which kind of catalog keeps a table's commits. A REST or JDBC catalog's first write says so in the table's folder.

A commit that went round the first would be replaced by its next one, and one that went round the second would not
hold its lock. The file names no address, since that may hold a password.
"""

from __future__ import annotations

from spark_de.errors import Unsupported
from spark_de.storage import Store

_PATH = "_spark_de/catalog"


def keeper_of(store: Store) -> str | None:
    """REST or JDBC; None if the folder alone keeps the table."""
    try:
        return bytes(store.read_range(_PATH, 0, 16)).decode("ascii", "replace").strip()
    except FileNotFoundError:
        return None


def check_keeper(store: Store, kind: str | None) -> None:
    """Refuse a change that would go round the table's catalog. `kind` is the writer's own, which is recorded."""
    found = keeper_of(store)
    if found is None and kind is not None:
        store.replace(_PATH, kind.encode())
    elif found != kind:
        raise Unsupported(
            f"A {found} catalog keeps the table at {store.root}, and a change that goes round it could be lost. Open "
            f"the table by its name in that catalog. If no catalog keeps it any more, delete {store.url(_PATH)}."
        )
