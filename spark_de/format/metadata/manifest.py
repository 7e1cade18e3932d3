"""Data files as manifests describe them, and manifests as manifest lists do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import compress, count, pairwise
from operator import attrgetter, is_not
from typing import Any, ClassVar, NamedTuple

from spark_de.format.metadata import avro
from spark_de.format.metadata.binary_row import EMPTY_ROW, decode_row, encode_row
from spark_de.format.types import DataType

FROM_WRITE = 0
FROM_COMPACTION = 1
MAX_FILE_ROWS = 2**40


@dataclass(frozen=True, slots=True)
class Partition:
    """Equal by value. `stored` keeps the writer's own bytes, which a removal has to repeat."""

    values: tuple[Any, ...] = field(compare=False)
    canonical: bytes
    stored: bytes = field(compare=False)

    @staticmethod
    def of(values: Sequence[Any], types: Sequence[DataType]) -> Partition:
        data = encode_row(values, types)
        return Partition(tuple(values), data, data)

    @staticmethod
    def decode(data: bytes, types: Sequence[DataType]) -> Partition:
        values = decode_row(data, types)
        return Partition(values, encode_row(values, types), data)


class Stats(NamedTuple):
    """Two BinaryRows of bounds, decoded only when a filter asks."""

    min_values: bytes = EMPTY_ROW
    max_values: bytes = EMPTY_ROW
    null_counts: Sequence[int | None] | None = ()


NO_STATS = Stats()


class Traits(NamedTuple):
    """What the files of one write mostly have in common. A decoded manifest holds each combination once."""

    partition: Partition
    schema_id: int
    write_cols: tuple[str, ...] | None = None
    min_sequence: int = 0
    max_sequence: int = 0
    source: int | None = FROM_WRITE
    stats_cols: tuple[str, ...] | None = ()
    column_sequences: tuple[int, ...] | None = None
    bucket: int = 0
    total_buckets: int = -1
    level: int = 0
    delete_row_count: int | None = 0
    embedded_index: bytes | None = None
    other: avro.Other = ()


def _trait(name: str) -> Any:
    return property(attrgetter(f"traits.{name}"))


@dataclass(slots=True, eq=False)
class DataFile:
    """A data file as a manifest describes it. It is never changed; a frozen dataclass would be slow to make."""

    traits: Traits
    name: str
    size: int
    row_count: int
    first_row_id: int | None = None
    #: Its statistics, or a function that finds them in its manifest by its name.
    stored_stats: Stats | Callable[[str], Stats] = NO_STATS
    extra_files: tuple[str, ...] = ()
    created: datetime | None = None
    external_path: str | None = None

    partition: ClassVar[Partition] = _trait("partition")
    schema_id: ClassVar[int] = _trait("schema_id")
    write_cols: ClassVar[tuple[str, ...] | None] = _trait("write_cols")
    min_sequence: ClassVar[int] = _trait("min_sequence")
    max_sequence: ClassVar[int] = _trait("max_sequence")

    @property
    def stats(self) -> Stats:
        return self.stored_stats(self.name) if callable(self.stored_stats) else self.stored_stats

    def changed(self, *, stats: Stats | None = None, **values: Any) -> DataFile:
        """A copy with other values, of its own or among its traits."""
        shared = {name: values.pop(name) for name in values.keys() & Traits._fields}
        traits = self.traits._replace(**shared) if shared else self.traits
        return replace(self, traits=traits, stored_stats=stats or self.stats, **values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DataFile) and self.name == other.name and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return DataFile, self._values()

    def _values(self) -> tuple[Any, ...]:
        known = (self.traits, self.name, self.size, self.row_count, self.first_row_id)
        return (*known, self.stats, self.extra_files, self.created, self.external_path)

    @property
    def rows(self) -> range:
        """Its row ids; its positions, in a table without row ids."""
        first = self.first_row_id or 0
        return range(first, first + self.row_count)

    @property
    def kind(self) -> str:
        """`normal`, `blob` or `vector`."""
        if self.name.endswith((".blob", ".video")):
            return "blob"
        return "vector" if ".vector." in self.name else "normal"

    @property
    def format(self) -> str:
        return self.name.rpartition(".")[2].lower()

    @property
    def identity(self) -> tuple[Any, ...]:
        """What a removal must match. Row ids, sequence numbers and statistics are not part of it."""
        traits = self.traits
        where = (traits.partition.canonical, traits.bucket, traits.level, self.external_path)
        return (self.name, *where, self.extra_files, traits.embedded_index)


class Entry(NamedTuple):
    added: bool
    file: DataFile


@dataclass(frozen=True)
class Entries:
    """A manifest's entries in their order, with no object for each."""

    is_added: list[bool]
    files: list[DataFile]

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Entry]:
        return map(Entry, self.is_added, self.files)

    def of_partitions(self, is_wanted: Callable[[Partition], bool]) -> Entries:
        runs = [run for partition, run in self._runs if is_wanted(partition)]
        return Entries(
            [is_added for run in runs for is_added in self.is_added[run]],
            [file for run in runs for file in self.files[run]],
        )

    @cached_property
    def _runs(self) -> list[tuple[Partition, slice]]:
        """Neighbours of one partition, which has one object in a decoded manifest."""
        places = [file.partition for file in self.files]
        starts = list(compress(count(), map(is_not, places, [None, *places])))
        return [(places[start], slice(start, stop)) for start, stop in pairwise([*starts, len(places)])]

    def added(self) -> Iterable[DataFile]:
        return compress(self.files, self.is_added)

    def removed(self) -> Iterable[DataFile]:
        return () if all(self.is_added) else (file for is_added, file in self if not is_added)


class Manifest(NamedTuple):
    """A manifest as a manifest list describes it. `rows` spans the row ids of its entries."""

    name: str
    size: int
    added: int
    deleted: int
    partition_stats: Stats
    schema_id: int
    rows: range | None = None
    buckets_and_levels: tuple[int | None, ...] = (0, 0, 0, 0)
    total_buckets: int | None = None
    extra_files: tuple[str, ...] | None = None
    other: avro.Other = ()
