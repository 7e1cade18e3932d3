"""Draw a layout grid in a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from string import ascii_uppercase

from spark_de.interop.display.grid import Cell, Grid

MOST_BANDS = 24


def draw(grid: Grid) -> Iterator[str]:
    if not grid.bands:
        yield "The table has no rows."
        return
    groups = sum(band.groups for band in grid.bands)
    span = f"[{grid.bands[0].rows.start}, {grid.bands[-1].rows.stop})"
    yield f"Snapshot {grid.snapshot_id}: {groups:,} range group{'s' * (groups > 1)} across, row ids {span}"
    yield ""
    rows = [(line.label, [_mark(cell) for cell in line.cells]) for line in grid.lines]
    if any(band.deleted for band in grid.bands):
        rows.append(("(deleted)", ["x" if band.deleted else "" for band in grid.bands]))
    left = max(len(label) for label, _ in rows)
    width = max(len(m) for _, marks in rows for m in marks)
    for label, marks in rows:
        yield f"{label:{left}}  {' '.join(mark.ljust(width) for mark in marks)}".rstrip()
    yield ""
    for number, name in enumerate(grid.providers):
        yield f"{_letter(number)}  files of {name}"
    used = {character for _, marks in rows for mark in marks for character in mark}
    keys = {".": "not written", "+": "other files too", "*": "has stale rows", "x": "has deleted rows"}
    yield from (f"{mark}  {meaning}" for mark, meaning in keys.items() if mark in used)


def _mark(cell: Cell) -> str:
    return ("." if cell.provider is None else _letter(cell.provider)) + "+" * cell.mixed + "*" * cell.stale


def _letter(number: int) -> str:
    return ascii_uppercase[number % 26] + str(number // 26 or "")
