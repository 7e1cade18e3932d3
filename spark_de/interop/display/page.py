"""A table shows itself in a notebook."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from html import escape

from spark_de.columns.definitions import declared
from spark_de.columns.staleness import stale_ranges
from spark_de.errors import Error
from spark_de.interop.display import picture
from spark_de.interop.display.grid import Grid, build_grid, shortened
from spark_de.ops import system_tables
from spark_de.read.scan import query
from spark_de.read.state import TableState
from spark_de.tasks import Runner

_SHOWN_SNAPSHOTS = 10
_OPEN_COLUMNS = 15
#: Finding stale rows may read data, which merely showing a larger table should not set off.
_JUDGED_BYTES = 256 * 2**20


def page(title: str, load: Callable[[], TableState], runner: Runner) -> str:
    try:
        body = _body(load(), runner)
    except Error as error:
        body = f"<p>{escape(str(error))}</p>"
    # Without these classes, a notebook reads text between dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{body}</div>'


def layout_grid(state: TableState, runner: Runner | None, most_bands: int) -> Grid:
    """Without a `runner`, no row is marked as stale."""
    return build_grid(state, stale_ranges(state, runner) if runner else {}, most_bands)


def _body(state: TableState, runner: Runner) -> str:
    schema = state.schema
    files = [file for group in state.groups() for file in group.files]
    size = sum(file.size for file in files)
    facts = f"{query.live_rows(state):,} rows, {len(files):,} files, {size:,} bytes."
    is_judged = size <= _JUDGED_BYTES
    if not is_judged and declared(schema):
        facts += " Stale rows are not marked at this size; layout_svg() marks them."
    columns = [
        (field.name, field.type, "partition" * (field.name in schema.partition_keys), field.description)
        for field in schema.fields
    ]
    latest = system_tables.history(state.log, _SHOWN_SNAPSHOTS)
    snapshots = (
        (number, f"{time:%Y-%m-%d %H:%M:%S} UTC", operation, ", ".join(written or ()), *rest)
        for number, time, operation, written, *rest in map(dict.values, latest.to_pylist())
    )
    return (
        f"<p>{escape(schema.comment or '')} {facts}</p>"
        + picture.draw(layout_grid(state, runner if is_judged else None, picture.MOST_BANDS))
        + _section(f"Schema ({len(columns)})", ("column", "type", "", "comment"), columns)
        + _section("Latest snapshots", latest.column_names, list(snapshots))
    )


def _section(title: str, header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    def row(tag: str, values: Iterable[object]) -> str:
        texts = (escape(shortened("" if value is None else str(value), 200)) for value in values)
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left;padding:2px 8px">{text}</{tag}>' for text in texts)
            + "</tr>"
        )

    return (
        f"<details{' open' * (len(rows) <= _OPEN_COLUMNS)}><summary>{title}</summary><table>"
        f"<thead>{row('th', header)}</thead><tbody>{''.join(row('td', each) for each in rows)}</tbody>"
        "</table></details>"
    )
