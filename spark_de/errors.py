"""The errors spark-de raises: one class for each thing a caller can do about it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Base of every error that spark-de raises."""


class InvalidInput(Error, ValueError):
    """An argument, expression or value is wrong. Correct it and call again."""


class NotFound(Error):
    """The table, snapshot, tag, branch or index does not exist."""


class Unsupported(Error):
    """The table or statement uses a feature that spark-de does not implement."""


class CorruptTable(Error):
    """A file of the table is missing, damaged or not what the metadata says."""


class StorageError(Error):
    """The file system or object store failed or refused a request."""


class CommitConflict(Error):
    """Another writer changed what this statement read or wrote. Nothing was committed.

    `snapshot_id` is the other writer's snapshot; `ranges` are half-open row-id ranges.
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


def unknown_name(what: str, name: str, known: Iterable[str]) -> InvalidInput:
    """The error for a misspelt name, with the nearest right one."""
    by_lower = {each.lower(): each for each in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if near:
        return InvalidInput(f"There is no {what} `{name}`. Did you mean `{by_lower[near[0]]}`?")
    choices = list(by_lower.values())
    listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return InvalidInput(f"There is no {what} `{name}`. Choose from: {listed or '(none)'}.")
