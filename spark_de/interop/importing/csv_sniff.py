"""Finds a CSV file's separator and header from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from spark_de.errors import InvalidInput
from spark_de.interop.importing.csv_values import NULL_MARKERS
from spark_de.interop.importing.import_text import quoted

_SEPARATORS = ",;\t|"
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_VALUE = re.compile(r"[-+]?\d[\d.,:/ T-]*")
_MAX_TITLE_ROWS = 30


@dataclass(frozen=True)
class Layout:
    """`names` has "" for an unnamed column. The data starts after line `data_line`."""

    separator: str
    names: tuple[str, ...]
    title_lines: int
    data_line: int
    #: Every name stands in quotes, as programs write it and spreadsheets do not.
    has_quoted_header: bool = False
    #: Spaces stand around some name, as in a file that was typed.
    has_padded_header: bool = False


@dataclass(frozen=True)
class _Row:
    start: int
    stop: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def named(self) -> int:
        """The columns that it would name as a header. pandas leaves its index, the first column, unnamed."""
        return self.filled + (not self.cells[0])

    @property
    def is_split(self) -> bool:
        return len(self.cells) > 1


def sniff(
    head: Sequence[str], url: str, separator: str | None, skip_rows: int | None, header: bool
) -> Layout:
    start = skip_rows or 0
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator.lower(), separator)
        if len(separator) != 1 or separator in '"\r\n':
            raise InvalidInput(f"--separator must be one character or `tab`, not {quoted(separator)}.")
    if not start and head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.I)):  # Excel's
        separator = separator or hint[1]
        start = 1
    separator = separator or max(_SEPARATORS, key=lambda each: _fit(_rows(head, start, each)))
    rows = _rows(head, start, separator)
    if not rows:
        raise InvalidInput(f"{url} has no rows{' after --skip-rows' if skip_rows else ''}.")
    if not header:
        return Layout(separator, ("",) * len(rows[0].cells), 0, rows[0].start)
    if skip_rows is not None:
        return _with_header(rows[0], head, separator, 0)
    index = _header_index(rows)
    row = rows[index]
    if value := next(filter(_VALUE.fullmatch, row.cells), None):
        raise InvalidInput(
            f"{url}, line {row.start + 1}: {quoted(value)} looks like a value, not a column name. Pass "
            f"--no-header if the file has none, --skip-rows {row.start} if this line is the header, or "
            "--skip-rows with the number of lines above the header."
        )
    _check_title(rows, index, url)
    return _with_header(row, head, separator, row.start if index else 0)


def _with_header(row: _Row, head: Sequence[str], separator: str, title_lines: int) -> Layout:
    outside_quotes = "".join("".join(head[row.start : row.stop]).split('"')[::2])
    bare_names = outside_quotes.rstrip("\r\n").split(separator)
    return Layout(
        separator,
        tuple(row.cells),
        title_lines,
        row.stop,
        has_quoted_header=not any(map(str.strip, bare_names)),
        has_padded_header=any(name != name.strip() for name in bare_names),
    )


def _rows(head: Sequence[str], start: int, separator: str) -> list[_Row]:
    """The rows that are not blank."""
    reader = csv.reader(head[start:], delimiter=separator, skipinitialspace=separator != " ")
    rows = []
    line = start
    with suppress(csv.Error):
        for cells in reader:
            rows.append(_Row(line, start + reader.line_num, [cell.strip() for cell in cells]))
            line = rows[-1].stop
    return [row for row in rows if row.filled]


def _fit(rows: list[_Row]) -> tuple[float, int]:
    """How well a separator explains the rows: the share of them with the usual width, then that width."""
    widths = Counter(len(row.cells) for row in rows if row.is_split)
    if not widths:
        return 0, 0
    ((width, count),) = widths.most_common(1)
    splits_most_rows = widths.total() * 2 >= len(rows)
    splits_rows_below_long_title = rows[-1].is_split and count > 1
    if splits_most_rows or splits_rows_below_long_title:
        return count / len(rows), width
    return 0, 0


def _usual_width(rows: list[_Row]) -> int:
    """In a tie the later rows win, since a title comes first."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _header_index(rows: list[_Row]) -> int:
    """The first row that is not a title, a block of export details or a row of group names."""
    width = _usual_width(rows)
    used_columns = len({index for row in rows for index, cell in enumerate(row.cells[:width]) if cell})
    leading = rows[:_MAX_TITLE_ROWS]
    for index in range(1, len(leading)):
        if _follows_export_details(rows[index], rows[:index], used_columns):
            return index
    for index, row in enumerate(leading):
        if row.named * 2 > used_columns:
            return index
    return 0


def _follows_export_details(row: _Row, above: list[_Row], used_columns: int) -> bool:
    """Whether it names every column, after a blank line and rows such as `Exported:,2024-05-01`."""
    follows_blank_line = row.start > above[-1].stop
    names_every_column = row.filled >= used_columns and not any(map(_VALUE.fullmatch, row.cells))
    are_details = all(each.filled <= 2 and each.named < used_columns for each in above)
    return follows_blank_line and names_every_column and are_details


def _check_title(rows: list[_Row], index: int, url: str) -> None:
    """Refuse to skip the rows above `index` if one of them may be a header with unnamed columns.

    A spreadsheet pads a title with separators, so both look like `name,`.
    """
    header = rows[index]
    data = rows[index + 1 :]
    width = _usual_width(rows)
    padded = next((row for row in rows[:index] if len(row.cells) == width), None)
    if padded is None or _names_column_of_values(header, data):
        return
    raise InvalidInput(
        f"{url}, line {padded.start + 1}: {quoted(next(filter(None, padded.cells)))} may be a title, or a header "
        f"that leaves some columns unnamed. Pass --skip-rows {padded.start} if this line is the header, or "
        f"--skip-rows {header.start} if line {header.start + 1} is."
    )


def _names_column_of_values(row: _Row, data: list[_Row]) -> bool:
    """Whether the row has text in a column of mostly numbers or dates, which shows that it is no data row."""
    for index, name in enumerate(row.cells):
        cells = [each.cells[index] for each in data if index < len(each.cells) and each.cells[index]]
        holds_values = sum(bool(_VALUE.fullmatch(cell)) for cell in cells) * 2 > len(cells)
        if holds_values and name and name not in NULL_MARKERS:
            return True
    return False
