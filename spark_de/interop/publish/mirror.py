"""What publishing asks of Delta and of Iceberg."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from spark_de.interop.publish.record import Column, Record
from spark_de.interop.publish.statistics import Statistics
from spark_de.interop.publish.tally import Tally

#: Under these names, a mirror says which snapshot it shows, and which record describes its files.
SNAPSHOT_KEY = "spark-de.snapshot-id"
RECORD_KEY = "spark-de.record"


class Folder(Protocol):
    """Where a mirror's data files are. Picklable. A path is relative to `root`, or else a full one."""

    @property
    def root(self) -> str: ...

    def open_output(self, path: str) -> AbstractContextManager[Any]: ...

    def open_input(self, path: str) -> Any: ...

    def exists(self, path: str) -> bool: ...

    def delete(self, path: str) -> None: ...


class LiveFile(NamedTuple):
    """A file that the mirror has, whoever wrote it."""

    path: str
    #: The columns that the file need not hold, by name, as text.
    constants: Mapping[str, str | None] = {}


class NewFile(NamedTuple):
    path: str
    size: int
    tally: Tally
    #: Both by the field ids of our table. Dates are numbers.
    partition: Mapping[int, Any]
    statistics: Mapping[int, Statistics]


class Layout(NamedTuple):
    """How the mirror's files hold the published columns."""

    #: By the field ids of our table. A field has a Parquet field id if the format finds it by that.
    stored: Mapping[int, pa.Field]
    #: The partition columns.
    keys: Sequence[int]


class Mirror(Protocol):
    """As it was when it was opened. It need not exist yet."""

    #: None before its first commit.
    version: int | None
    record_number: int | None

    def columns(self) -> tuple[pa.Schema, list[str]]:
        """As they are, with the names of the partition columns."""

    def files(self) -> Iterator[LiveFile]:
        """Raises `Altered` if some of their rows are marked as deleted."""

    def existing(self, record: Record) -> tuple[Folder, Layout]:
        """For reading the files that it has."""

    def keeps_files(self, old: Sequence[Column], new: Sequence[Column]) -> bool:
        """Whether files with the old columns read rightly under the new ones."""

    def prepare(
        self, old: Sequence[Column], new: Sequence[Column], twins: pa.Schema, keys: Sequence[int]
    ) -> tuple[Folder, Layout]:
        """For writing files with the new columns. Nothing shows before the commit."""

    def commit(self, record: Record, added: Sequence[NewFile], removed: Collection[str]) -> int | None:
        """Its new version, or None if another writer has committed since it was opened."""


class Altered(Exception):
    """Someone else has changed the mirror. The text says what."""
