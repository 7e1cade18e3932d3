"""Which rows an index covers, and for which of them it still tells the truth."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spark_de.format import options
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.manifest import FROM_COMPACTION
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.state import TableState

BTREE, VECTOR, FULL_TEXT = KINDS = ("btree", "vector", "full-text")
#: Paimon's index types for each kind. The first is the default.
TYPES = {
    BTREE: ("btree",),
    VECTOR: ("ivf-flat", "ivf-sq", "ivf-pq", "ivf-rq", "diskann"),
    FULL_TEXT: ("full-text",),
}
MODES = {
    BTREE: options.SCALAR_SEARCH_MODE,
    VECTOR: options.VECTOR_SEARCH_MODE,
    FULL_TEXT: options.TEXT_SEARCH_MODE,
}

_SOURCE = struct.Struct(">4siq")


def source_meta(snapshot_id: int) -> bytes:
    return _SOURCE.pack(b"DEIX", 1, snapshot_id)


def scanned_snapshot(file: IndexFile) -> int | None:
    """The snapshot that the file was built from, if its writer recorded that."""
    data = (file.covers and file.covers.source_meta) or b""
    return _SOURCE.unpack(data)[2] if len(data) == _SOURCE.size and data[:8] == source_meta(0)[:8] else None


def rows_of(file: IndexFile) -> range:
    assert file.covers
    return file.covers.rows


def search_mode(schema: Schema, kind: str) -> str | None:
    return MODES[kind](schema.options) or options.SEARCH_MODE(schema.options)


def index_files(state: TableState, column: Field, kind: str) -> list[IndexFile]:
    """Those over this column alone."""
    return [
        file
        for file in state.index_files
        if file.covers and file.covers.field_ids == (column.id,) and file.kind in TYPES[kind]
    ]


def usable_files(state: TableState, column: Field, kind: str) -> list[IndexFile]:
    table = state.schema.options
    enabled = options.INDEXES_ENABLED(table) and options.DATA_EVOLUTION(table)
    return index_files(state, column, kind) if enabled else []


def is_fresh(file: IndexFile, group: RangeGroup, column: Field) -> bool:
    """Whether the column has not been written in this group since the file was built."""
    built_from = scanned_snapshot(file)
    anchor = group.anchor
    if built_from is None:  # it can vouch only for the values that the rows were created with
        if anchor.traits.source == FROM_COMPACTION:
            return False
        built_from = anchor.max_sequence
    versions = (each.version(column.id) for each in group.providers(column))
    return max(versions, default=anchor.min_sequence) <= built_from


class Stretch(NamedTuple):
    group: RangeGroup
    rows: range


@dataclass
class Coverage:
    """Each row of some groups is under fresh files, or `changed` since it was indexed, or `unindexed`."""

    fresh: dict[IndexFile, list[Stretch]] = field(default_factory=dict)
    changed: list[Stretch] = field(default_factory=list)
    unindexed: list[Stretch] = field(default_factory=list)


def assess(files: Iterable[IndexFile], groups: Sequence[RangeGroup], column: Field) -> Coverage:
    """Several files may share a range, each with some of its keys. One stale file spoils the range."""
    over: dict[range, list[tuple[IndexFile, range]]] = {}
    for file in files:
        for group in ranges.overlapping(groups, rows_of(file)):
            if group.partition == file.partition:
                over.setdefault(group.rows, []).append((file, ranges.common(group.rows, rows_of(file))))
    found = Coverage()
    for group in groups:
        parts = over.get(group.rows, [])
        changed = ranges.union(rows for file, rows in parts if not is_fresh(file, group, column))
        found.changed += [Stretch(group, rows) for rows in changed]
        found.unindexed += [Stretch(group, gap) for gap in ranges.subtract(group.rows, (r for _, r in parts))]
        for file, rows in parts:
            for part in ranges.subtract(rows, changed):
                found.fresh.setdefault(file, []).append(Stretch(group, part))
    return found
