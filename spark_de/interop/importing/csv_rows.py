"""Splits a CSV file's data lines into batches of text cells that know their line numbers."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from functools import reduce
from itertools import chain, islice, tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from spark_de.errors import InvalidInput
from spark_de.interop.importing.csv_sniff import Layout
from spark_de.interop.importing.import_text import quoted

_CHUNK_SIZE = 8 << 20
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|итого|合计|总计|合計)\s*:?", re.I)


def is_quoted(cells: pa.Array) -> pa.Array:
    """A cell that stood in quotes keeps the opening one. No other cell can start with a quote."""
    return pc.starts_with(cells, '"')


def unquoted(cells: pa.Array) -> pa.Array:
    marked = is_quoted(cells)
    return pc.if_else(marked, pc.utf8_slice_codeunits(cells, 1), cells) if marked.true_count else cells


def read_cells(
    text: io.TextIOWrapper,
    url: str,
    layout: Layout,
    skip_footer: int | None,
    empty_rows: str | None,
    notes: list[str],
) -> Iterator[pa.Table]:
    """Tables of one string column for each name in the layout, then `line`. See `is_quoted` for the cells."""
    held = None
    for table in _without_empty_rows(_split(text, url, layout), url, layout, empty_rows, notes):
        table = table if held is None else pa.concat_tables([held, table])
        ready = max(0, len(table) - (skip_footer or 1))
        yield _checked(table.slice(0, ready), url, layout)
        held = table.slice(ready)
    if held and not skip_footer:
        *cells, line, _ = (column[0].as_py() for column in held.columns)
        label = next(filter(None, (cell.removeprefix('"').strip() for cell in cells)), "")
        if skip_footer is None and _TOTAL.fullmatch(label):
            raise InvalidInput(
                f"{url}, line {line}: {quoted(label)} looks like a row of totals. "
                "Pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it."
            )
        yield _checked(held, url, layout)


def _without_empty_rows(
    tables: Iterator[pa.Table], url: str, layout: Layout, choice: str | None, notes: list[str]
) -> Iterator[pa.Table]:
    """A row of empty cells is a spreadsheet's spacing, or a program's row of NULLs.

    It is taken for spacing, unless the header is in quotes, or it lies between the values of a single column.
    """
    width = len(layout.names)
    first_empty = None
    for table in tables:
        filled = (pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in table.columns[:width])
        is_filled = reduce(pc.or_, filled, pc.greater(table["width"], width))
        is_null_row = pc.and_not(pc.equal(table["width"], width), is_filled)
        if choice == "keep":
            yield table.filter(pc.or_(is_filled, is_null_row))
            continue
        rows = table.filter(is_filled)
        first_empty = first_empty or pc.min(table["line"].filter(is_null_row)).as_py()
        if choice is None and first_empty:
            is_between_values = width == 1 and len(rows) and rows["line"][-1].as_py() > first_empty
            if layout.has_quoted_header or is_between_values:
                raise InvalidInput(
                    f"{url}, line {first_empty}: an empty row may be a row of NULLs, or only spacing. Pass "
                    "--empty-rows keep or --empty-rows skip."
                )
        yield rows
    if choice is None and first_empty and width > 1:
        notes.append(
            f"Left out the empty rows of {url}, from line {first_empty}. --empty-rows keep makes them NULLs."
        )


def _checked(table: pa.Table, url: str, layout: Layout) -> pa.Table:
    width = len(layout.names)
    named = max((index + 1 for index, name in enumerate(layout.names) if name), default=width)
    widths = table["width"].to_numpy()
    misfits = np.flatnonzero((widths < named) | (widths > width))
    if len(misfits):
        *cells, line, found = (column[misfits[0]].as_py() for column in table.columns)
        row = layout.separator.join(cell.removeprefix('"') for cell in cells[:found])
        raise InvalidInput(
            f"{url}, line {line}: {quoted(row)} has {found} fields, not "
            f"{width}. Put quotes around a value that holds {layout.separator!r}, or pass --separator, "
            "--skip-rows (lines above the header) or --skip-footer (rows below the data)."
        )
    return table.drop_columns("width")


def _split(text: io.TextIOWrapper, url: str, layout: Layout) -> Iterator[pa.Table]:
    names = [str(index) for index in range(len(layout.names))]
    done = layout.data_line
    for _ in range(done):
        text.readline()
    while lines := text.readlines(_CHUNK_SIZE):
        table = _split_regular(lines, names, layout.separator, done)
        if table is None:
            table, done = _split_any(lines, text, names, layout.separator, done, url)
        else:
            done += len(lines)
        yield table


def _split_regular(lines: list[str], names: list[str], separator: str, done: int) -> pa.Table | None:
    """Arrow's fast parser, for a chunk in which each line is one well-formed row. It halves an import's time."""
    chunk = "".join(lines).encode()
    if not separator.isascii():
        return None
    if b'"' in chunk:
        mark = f"\\x{ord(separator):02x}"
        field = f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
        if not pc.all(pc.match_substring_regex(lines, f"^{field}(?:{mark}{field})*\r?\n?$")).as_py():
            return None
        marked = pc.replace_substring_regex([chunk], '"((?:[^"]|"")*)"', r'"""\1"')
        chunk = marked[0].as_py()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(chunk),
            arrow_csv.ReadOptions(column_names=names, block_size=len(chunk) + 1),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    table = table.append_column("line", pa.array(np.arange(len(lines)) + done + 1))
    return table.append_column("width", pa.array(np.full(len(lines), len(names))))


def _split_any(
    lines: list[str], rest: Iterator[str], names: list[str], separator: str, done: int, url: str
) -> tuple[pa.Table, int]:
    """The chunk's rows, reading on to finish the last, and the number of lines read in all."""
    source, copy = tee(chain(lines, rest))
    reader = csv.reader(source, delimiter=separator, skipinitialspace=separator != " ", strict=True)
    width = len(names)
    rows = []
    starts = []
    widths = []
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            raise InvalidInput(
                f"{url}, line {done + start + 1}: {quoted(lines[start].strip())} has a quote that is not "
                f'closed properly ({error}). Inside quotes write "" for a quote, or check --separator.'
            ) from None
        cells = _as_written(cells or [""], "".join(islice(copy, reader.line_num - start)), separator)
        while len(cells) > width and not cells[-1].removeprefix('"').strip():
            cells.pop()
        rows.append(cells if len(cells) == width else (cells + [""] * width)[:width])
        starts.append(done + start + 1)
        widths.append(len(cells))
    columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
    return pa.table([*columns, starts, widths], [*names, "line", "width"]), done + reader.line_num


def _as_written(cells: list[str], row: str, separator: str) -> list[str]:
    """Gives each cell back what Python's reader drops: its opening quote, or else the spaces before it."""
    if '"' not in row:
        return row.rstrip("\r\n").split(separator)
    found = []
    start = 0
    for cell in cells:
        at = start
        while separator != " " and row.startswith(" ", at):
            at += 1
        if row.startswith('"', at):
            found.append('"' + cell)
            start = at + len(cell) + cell.count('"') + 3
        else:
            found.append(row[start:at] + cell)
            start = at + len(cell) + 1
    return found
