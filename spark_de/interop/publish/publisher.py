"""Keep a copy or a branch of a table from taking over its mirror. A table that has moved keeps it."""

from __future__ import annotations

from spark_de.catalog.log import Log
from spark_de.errors import InvalidInput, StorageError, Unsupported
from spark_de.format.paths import MAIN
from spark_de.interop.publish.record import FOLDER, Record
from spark_de.storage import Store
from spark_de.storage.backend import temp_name


def check_is_ours(log: Log, record: Record) -> None:
    if record.table != log.store.real_root and _is_another_table(log.store, record):
        raise InvalidInput(
            f"{record.target} is published from {record.table}, of which this table is a copy. Choose a new target. "
            f"If the copy is to take over, first remove {FOLDER} from the other table."
        )
    if record.branch != log.branch and record.branch in (None, *log.branch_names()):
        raise InvalidInput(
            f"{record.target} is published from the branch {record.branch or MAIN!r}. Publish from there, or choose "
            "a new target."
        )


def _is_another_table(store: Store, record: Record) -> bool:
    """Two mounts may lead to one folder, so it looks there for a file that it writes here."""
    probe = f"{FOLDER}/{temp_name()}"
    try:
        if not store.list(f"{record.table}/{FOLDER}"):
            return False
        store.write(probe, b"")
        return not store.exists(f"{record.table}/{probe}")
    except (StorageError, Unsupported) as error:
        raise InvalidInput(
            f"{record.target} was last published from {record.table}, and it is unclear whether this table has "
            f"moved from there or is a copy. {error} Publish once with access to both, or choose a new target."
        ) from None
    finally:
        store.delete(probe)
