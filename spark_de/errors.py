"""The errors spark-de raises: one class for each thing a caller can do about it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base class of every exception that spark-de raises."""


class InvalidInput(Error, ValueError):
    """An argument, expression or value is wrong. Correct it and call again. This is also a `ValueError`."""


class NotFound(Error):
    """The table, snapshot, tag, branch or index does not exist."""


class Unsupported(Error):
    """The table or statement uses a feature that spark-de does not implement."""


class CorruptTable(Error):
    """A file of the table is missing, is damaged, or does not match the metadata. Run `Table.verify`."""


class StorageError(Error):
    """The file system or object store failed or refused a request."""


class CommitConflict(Error):
    """Another writer changed data that the statement read or wrote. Run the statement again.

    Nothing was committed, apart from the finished part of a backfill or a refresh.

    Attributes:
        snapshot_id: The other writer's snapshot, or None if it is not known.
        columns: The names of the conflicting columns.
        ranges: The conflicting row ids, as half-open ranges.
    """

    def __init__(
        self,
        message: str,
        snapshot_id: int | None = None,
        columns: Iterable[str] = (),
        ranges: Iterable[tuple[int, int]] = (),
    ) -> None:
        super().__init__(message)
        self.snapshot_id = snapshot_id
        self.columns = tuple(columns)
        self.ranges = tuple(ranges)


class PurgeBlocked(Error):
    """A purge deleted its rows, but something still holds their bytes. Resolve that, and purge again.

    Attributes:
        blockers: What still holds the bytes, each with what to do about it.
        result: A `PurgeResult` that says what the purge did.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
        self.blockers: tuple[str, ...] = result.blockers if result else ()


class Permanent(Error):
    """Raise this in a function to give up on a row.

    The row is recorded as failed, and the job goes on. A refresh tries it again only when its inputs or the
    function's version change.
    """


def unknown_name(what: str, name: str, known: Iterable[str]) -> InvalidInput:
    """The error for a misspelt name, with the nearest right one."""
    by_lower = {each.lower(): each for each in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if near:
        return InvalidInput(f"There is no {what} `{name}`. Did you mean `{by_lower[near[0]]}`?")
    choices = list(by_lower.values())
    listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return InvalidInput(f"There is no {what} `{name}`. Choose from: {listed or '(none)'}.")
