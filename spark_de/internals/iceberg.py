"""Private names of pyiceberg."""

from __future__ import annotations

from typing import Any


def staged_io(transaction: Any) -> Any:
    """The `FileIO` of a table that is yet to be created. Only it has the credentials that a catalog has vended."""
    return transaction._table.io
