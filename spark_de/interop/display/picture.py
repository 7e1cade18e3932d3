"""Draw a layout grid as SVG. It has no script and no style sheet, so it can go into any page."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from itertools import accumulate

from spark_de.interop.display.grid import Band, Cell, Grid, Line

MOST_BANDS = 60
_COLOURS = (
    *("#9cc3e6", "#f6b26b", "#8fd0a4", "#c7aee8", "#f3dc74"),
    *("#f2a7c3", "#7fd4d2", "#cdb49a", "#c3d870", "#a9b1f0"),
)
_INK = "#1f2937"
_FAINT = "#6b7280"
_EMPTY = "#f1f2f4"
_RED = "#d92d20"
_MARGIN = 14
_TOP = 54
_ROW = 22
_PLOT = 660
_LETTER = 7
_HATCH = (
    '<defs><pattern id="spark-de-stale" width="6" height="6" patternUnits="userSpaceOnUse" '
    f'patternTransform="rotate(45)"><rect width="1.4" height="6" fill="{_INK}" opacity="0.55"/></pattern></defs>'
)
_STALE = "url(#spark-de-stale)"


def draw(grid: Grid) -> str:
    left = _MARGIN + 10 + _LETTER * max(len("deleted"), *(len(line.label) for line in grid.lines))
    width = left + _PLOT + _MARGIN
    edges = _edges(grid.bands, left)
    parts = [_text(_MARGIN, 22, _heading(grid), 'font-weight="600"'), *_axis(grid.bands, edges)]
    y = _TOP
    for line in grid.lines:
        parts.append(_text(left - 8, y + 15, line.label, 'text-anchor="end"'))
        for at, (band, cell) in enumerate(zip(grid.bands, line.cells, strict=True)):
            parts += _cell(grid, line, band, cell, edges[at], edges[at + 1] - edges[at], y)
        y += _ROW
    if any(band.deleted for band in grid.bands):
        parts.append(_text(left - 8, y + 13, "deleted", f'text-anchor="end" fill="{_RED}"'))
        for at, band in enumerate(grid.bands):
            parts += _deleted(band, edges[at], edges[at + 1] - edges[at] - 2, y + 5)
        y += _ROW
    x = _MARGIN
    y += 10
    for fill, label in _legend(grid):
        span = 32 + (_LETTER - 1) * len(label)
        if x + span > width:
            x = _MARGIN
            y += 18
        parts += [_box(x, y, 12, 12, fill), _text(x + 17, y + 10, label, 'font-size="11"')]
        x += span
    height = y + 12 + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="system-ui, sans-serif" font-size="12" fill="{_INK}" '
        f'style="max-width:100%;height:auto">{_HATCH}{_box(0, 0, width, height, "#fff")}\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _heading(grid: Grid) -> str:
    if not grid.bands:
        return "The table has no rows."
    groups = sum(band.groups for band in grid.bands)
    joined = groups > len(grid.bands)
    detail = (
        f"They are drawn in {len(grid.bands)} bands."
        if joined
        else "A number is the snapshot that wrote a cell."
    )
    return f"Snapshot {grid.snapshot_id}: {groups:,} range group{'s' * (groups > 1)} by row id. {detail}"


def _edges(bands: list[Band], left: int) -> list[float]:
    """Half the width is shared by rows and half evenly, so that a small group stays visible."""
    slots = sum(band.slots for band in bands)
    widths = (_PLOT / 2 * (band.slots / slots + 1 / len(bands)) for band in bands)
    return list(accumulate(widths, initial=float(left)))


def _axis(bands: list[Band], edges: list[float]) -> Iterator[str]:
    free = 0.0
    for band, x in zip(bands, edges, strict=False):
        label = f"{band.rows.start:,}"
        if free <= x <= edges[-1] - 6 * len(label):
            yield _box(x, _TOP - 16, 1, 14, _FAINT) + _text(
                x + 4, _TOP - 6, label, f'font-size="10" fill="{_FAINT}"'
            )
            free = x + 6 * len(label) + 20


def _cell(grid: Grid, line: Line, band: Band, cell: Cell, x: float, width: float, y: int) -> Iterator[str]:
    snapshots = "–".join(map(str, dict.fromkeys(cell.snapshots or ())))
    source = "not written" if cell.provider is None else f"file of {grid.providers[cell.provider]}"
    tip = f"{line.label}, rows [{band.rows.start}, {band.rows.stop}): {'mostly ' * cell.mixed}{source}"
    tip += f", snapshot {snapshots}" * bool(snapshots) + ", stale" * cell.stale
    yield f"<g><title>{escape(tip)}</title>{_box(x, y, width - 2, _ROW - 2, _colour(cell.provider))}"
    if cell.stale:
        yield _box(x, y, width - 2, _ROW - 2, _STALE)
    if cell.mixed:
        yield _box(x, y + _ROW - 5, width - 2, 3, _FAINT)
    if snapshots and width > 6 * len(snapshots) + 14:
        halo = f'stroke="{_colour(cell.provider)}" stroke-width="6" paint-order="stroke"'
        yield _text(x + width / 2 - 1, y + 14, snapshots, f'text-anchor="middle" font-size="10" {halo}')
    yield "</g>"


def _deleted(band: Band, x: float, width: float, y: int) -> Iterator[str]:
    yield f"<g><title>{band.deleted:,} of {band.slots:,} rows deleted</title>{_box(x, y, width, 8, _EMPTY)}"
    if band.deleted:
        yield _box(x, y, max(3, width * band.deleted / band.slots), 8, _RED)
    yield "</g>"


def _legend(grid: Grid) -> Iterator[tuple[str, str]]:
    for number, name in enumerate(grid.providers[: len(_COLOURS)]):
        yield _colour(number), f"files of {name}"
    if len(grid.providers) > len(_COLOURS):
        yield "none", f"colours repeat for {len(grid.providers) - len(_COLOURS)} more"
    cells = [cell for line in grid.lines for cell in line.cells]
    if any(cell.provider is None for cell in cells):
        yield _EMPTY, "not written"
    if any(cell.mixed for cell in cells):
        yield _FAINT, "underlined: other files too"
    if any(cell.stale for cell in cells):
        yield _STALE, "has stale rows"


def _colour(provider: int | None) -> str:
    return _EMPTY if provider is None else _COLOURS[provider % len(_COLOURS)]


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" rx="2" fill="{fill}"/>'


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(text)}</text>'
