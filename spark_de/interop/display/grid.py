"""A table's layout as a grid: row ranges across, columns down, and in each cell the files that provide it."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from spark_de.format.types import Field
from spark_de.layout.groups import RangeGroup
from spark_de.read.deletes import live_count
from spark_de.read.state import TableState

_UNFOLDED_COLUMNS = 24


class Band(NamedTuple):
    """One range group, or several neighbours where there are too many to show."""

    rows: range
    groups: int
    slots: int
    deleted: int


class Cell(NamedTuple):
    """`provider` indexes `Grid.providers`, and is None where no file holds the column.

    It is the one that gives the most rows; `mixed` says that there are others.
    """

    provider: int | None
    snapshots: tuple[int, int] | None
    mixed: bool
    stale: bool


class Line(NamedTuple):
    """One column, or in a wide table a run of columns that are laid out alike."""

    columns: tuple[str, ...]
    cells: tuple[Cell, ...]

    @property
    def label(self) -> str:
        first = self.columns[0]
        last = self.columns[-1]
        count = len(self.columns)
        return (
            shortened(first, 28)
            if count == 1
            else f"{shortened(first, 10)} … {shortened(last, 10)} ({count})"
        )


@dataclass(frozen=True)
class Grid:
    """A provider stands for all the files that hold the same columns, and is named after those."""

    snapshot_id: int
    bands: list[Band]
    lines: list[Line]
    providers: list[str]


def shortened(text: str, width: int) -> str:
    """On one line, with control characters spelt out."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[: width + 1])
    return shown if len(shown) <= width else shown[: width - 1] + "…"


def build_grid(state: TableState, stale: Mapping[str, list[range]], most_bands: int) -> Grid:
    groups = state.groups()
    schema = state.schema
    count = min(len(groups), most_bands)
    runs = [groups[len(groups) * at // count : len(groups) * (at + 1) // count] for at in range(count)]
    providers: dict[tuple[int, ...], int] = {}
    lines = [
        Line((field.name,), tuple(_cell(run, field, stale.get(field.name, []), providers) for run in runs))
        for field in schema.fields
    ]
    if len(lines) > _UNFOLDED_COLUMNS:
        lines = [
            Line(tuple(line.columns[0] for line in alike), cells)
            for cells, alike in groupby(lines, lambda line: line.cells)
        ]
    names = [[schema.by_id[each].name for each in ids if each in schema.by_id] for ids in providers]
    return Grid(state.snapshot_id, [_band(state, run) for run in runs], lines, list(map(_listed, names)))


def _band(state: TableState, run: Sequence[RangeGroup]) -> Band:
    slots = sum(len(group.rows) for group in run)
    live = sum(live_count(state.store, state.schema, group) for group in run)
    return Band(range(run[0].rows.start, run[-1].rows.stop), len(run), slots, slots - live)


def _cell(
    run: Sequence[RangeGroup], field: Field, stale: list[range], providers: dict[tuple[int, ...], int]
) -> Cell:
    rows: Counter[tuple[int, ...]] = Counter()
    versions = set()
    for group in run:
        files = group.providers(field)
        if not files:
            rows[()] += len(group.rows)
        for each in files:
            rows[tuple(each.contents.fields)] += each.file.row_count
            versions.add(each.version(field.id))
    ((held, _),) = rows.most_common(1)
    return Cell(
        providers.setdefault(held, len(providers)) if held else None,
        (min(versions), max(versions)) if versions else None,
        len(rows) > 1,
        any(_meets(stale, group.rows) for group in run),
    )


def _meets(spans: list[range], rows: range) -> bool:
    at = bisect_right(spans, rows.start, key=lambda span: span.stop)
    return at < len(spans) and spans[at].start < rows.stop


def _listed(names: list[str]) -> str:
    shown = ", ".join(shortened(name, 16) for name in names[:3])
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"
