"""The files of a source, before any is opened."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
from pyroaring import FrozenBitMap

from spark_de.format.types import Field
from spark_de.interop.adopt.footers import Described


class SourceFile(NamedTuple):
    #: For an index, which lies in the table's own folder, its path there.
    url: str
    size: int
    #: In epoch milliseconds.
    modified: int
    #: The positions of the rows that the source has deleted.
    hidden: FrozenBitMap = FrozenBitMap()
    #: What changes with its bytes, such as its ETag or time. For the index of a shard, that of the shard.
    stamp: str = ""


#: The `modified` of a file that is never written twice.
TIMELESS = 1


def _as_it_is(file: SourceFile, footer: Described) -> Described:
    return footer


def _none(deleted_rows: Mapping[str, int]) -> set[str]:
    return set()


@dataclass(frozen=True)
class Listing:
    files: Sequence[SourceFile]
    #: Each file's partition values, by column, as text.
    partitions: Mapping[str, pa.Array] = field(default_factory=dict)
    #: The columns, if the source declares them. They are named as in the files, with users' names as descriptions.
    fields: tuple[Field, ...] | None = None
    #: Those names, nested ones too, if the source finds its columns by Parquet's field ids.
    names_by_id: Mapping[int, str] = field(default_factory=dict)
    #: Why a declared column cannot be read.
    unreadable: Mapping[str, str] = field(default_factory=dict)
    #: The source's own number for this state, if it has versions.
    version: int | None = None
    #: Whether its files are written anew in place, one by one.
    is_folder: bool = False
    #: Whether the files are indexes, which the table has written about the source's files.
    has_indexes: bool = False
    #: A file's footer as the source's own reader understands it.
    as_read: Callable[[SourceFile, Described], Described] = _as_it_is
    #: Those of some removed files whose rows were only rearranged. Each URL comes with its number of hidden rows.
    only_rearranged: Callable[[Mapping[str, int]], set[str]] = _none
