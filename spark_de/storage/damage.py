"""Turn whatever a decoder raises into an error that names the file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from spark_de.errors import CorruptTable, Error
from spark_de.storage import Store

_FIX_IF_MISSING = (
    "If snapshots were expired or the table was replaced meanwhile, read it again; otherwise put the file back or "
    "restore an earlier snapshot."
)
_FIX_IF_DAMAGED = "Put back a good copy, or restore an earlier snapshot."


@contextmanager
def reading(store: Store, path: str, fix: str | None = None) -> Iterator[None]:
    """`fix` replaces the advice that suits a file of the table's own."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except FileNotFoundError:
        raise CorruptTable(f"{store.url(path)} is missing. {fix or _FIX_IF_MISSING}") from None
    except Exception as error:
        raise CorruptTable(
            f"{store.url(path)} is damaged or belongs elsewhere ({error or type(error).__name__}). "
            f"{fix or _FIX_IF_DAMAGED}"
        ) from error


def expect(what: str, found: int, recorded: int | None) -> None:
    """For use inside `reading`."""
    if recorded is not None and found != recorded:
        raise ValueError(f"its {what} is {found}, but the table records {recorded}")
