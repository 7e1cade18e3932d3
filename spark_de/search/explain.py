"""What a read or a search will touch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from spark_de.expr import Expression
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.read.scan import planner, query, scalar
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.search import search

_SHOWN = 20


class GroupRead(NamedTuple):
    """`candidates` is the number of rows that indexes left, or None where the group is scanned."""

    rows: range
    candidates: int | None
    files: tuple[str, ...]


class IndexRead(NamedTuple):
    column: str
    type: str
    rows: range
    file: str


@dataclass(frozen=True, repr=False)
class Plan:
    """The result of `Table.explain`. Print it for a summary.

    Attributes:
        snapshot_id: The snapshot that would be read.
        groups: The range groups that remain after pruning. Each has its `rows`, the `files` to open, and
            `candidates`, which is the number of rows that indexes selected, or None for a scan.
        indexes: The index files to read. Each has its `column`, `type`, `rows` and `file`.
        total_groups: The number of range groups in the whole table.
        total_files: The number of data files in the whole table.
        route: The scan route that `to_df` would use, and why. It is empty for a search.
    """

    snapshot_id: int
    groups: tuple[GroupRead, ...]
    indexes: tuple[IndexRead, ...]
    total_groups: int
    total_files: int
    route: str = ""

    @property
    def files(self) -> list[str]:
        """The names of the data files to open."""
        return [name for group in self.groups for name in group.files]

    def __repr__(self) -> str:
        indexes = [
            f"{e.type} index on {e.column} {ranges.describe([e.rows])}: {e.file}" for e in self.indexes
        ]
        groups = [
            f"group {ranges.describe([each.rows])}, "
            f"{'scanned' if each.candidates is None else f'{each.candidates} rows by index'}: "
            f"{', '.join(each.files) or 'no file'}"
            for each in self.groups
        ]
        route = [f"as a DataFrame, by {self.route}"] if self.route else []
        head = (
            f"Snapshot {self.snapshot_id}: {len(groups)} of {self.total_groups} range groups, "
            f"{len(self.files)} of {self.total_files} data files, {len(indexes)} index files"
        )
        return "\n  ".join([head, *_some(indexes), *_some(groups), *route])


def _some(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _SHOWN else [*lines[:_SHOWN], f"and {len(lines) - _SHOWN} more"]


def explain(
    state: TableState, columns: query.Columns, where: Expression | None, searched: str | None
) -> Plan:
    groups = planner.candidate_groups(state, where)
    pieces, used = scalar.narrow(state, where, groups, may_omit=searched is None)
    fields = (
        search.result_fields(state.schema, columns, searched)
        if searched
        else query.select(state.schema, columns)
    )
    needed = Scan(state.store, state.schema, fields, where).needed
    counts = {piece.group.rows: None if piece.only is None else piece.size for piece in pieces}
    extra: dict[range, list[Field]] = {}
    if searched is not None:
        planned = search.plan(state, searched, where)
        used = [*used, *planned.files]
        extra = {each.group.rows: [planned.index.column] for each in planned.scanned}
        indexed = {each.group.rows for stretches in planned.files.values() for each in stretches}
        counts = {rows: n for rows, n in counts.items() if rows in extra} | {
            rows: len(rows) if counts[rows] is None else counts[rows] for rows in indexed - extra.keys()
        }
    reads = [
        GroupRead(
            group.rows,
            counts[group.rows],
            _distinct(p.file.name for f in (*needed, *extra.get(group.rows, ())) for p in group.providers(f)),
        )
        for group in (piece.group for piece in pieces)
        if group.rows in counts
    ]
    indexes = tuple(_index_read(state, file) for file in used)
    return Plan(state.snapshot_id, tuple(reads), indexes, len(state.groups()), len(state.files()))


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _index_read(state: TableState, file: IndexFile) -> IndexRead:
    assert file.covers
    return IndexRead(state.schema.by_id[file.covers.field_id].name, file.kind, file.covers.rows, file.name)
