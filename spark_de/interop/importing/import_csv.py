"""CSV files as Arrow batches: one pass to choose the types, and one to convert."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from spark_de.errors import InvalidInput, unknown_name
from spark_de.format.metadata.schema import Schema
from spark_de.interop.importing.csv_rows import read_cells
from spark_de.interop.importing.csv_sniff import Layout, sniff
from spark_de.interop.importing.csv_types import Column, allowed_spellings, choose_types
from spark_de.interop.importing.import_text import open_text
from spark_de.storage import Store

_HEAD_LINES = 500
_MAX_CELL_SIZE = 1 << 28


@dataclass(frozen=True, kw_only=True)
class CsvOptions:
    """Each field is the command line's flag of that name."""

    separator: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    empty_rows: str | None = None
    no_header: bool = False
    text: Sequence[str] = ()
    null: Sequence[str] = ()


def read_csv(
    store: Store, paths: Sequence[str], options: CsvOptions, table: Schema | None
) -> tuple[pa.RecordBatchReader, list[str]]:
    """The rows of files that share a header, and remarks for the user."""
    if (options.skip_rows or 0) < 0 or (options.skip_footer or 0) < 0:
        raise InvalidInput("--skip-rows and --skip-footer cannot be negative.")
    if options.empty_rows not in (None, "keep", "skip"):
        raise InvalidInput(f"--empty-rows must be keep or skip, not {options.empty_rows!r}.")
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_SIZE))
    spellings = allowed_spellings(options.date_format, options.decimal)
    layouts = {path: _layout(store, path, options) for path in paths}
    layout = layouts[paths[0]]
    for path in paths:
        if layouts[path].names != layout.names:
            raise InvalidInput(
                f"{store.url(path)} has other columns than {store.url(paths[0])}. Import them one by one."
            )
    names = _column_names(layout, store.url(paths[0]))
    for name in options.text:
        if name not in names:
            raise unknown_name("column", name, names)
    types = {field.name.lower(): field.type for field in table.fields} if table else {}
    columns = [
        Column(name, types.get(name.lower()), spellings, options.null, name in options.text) for name in names
    ]

    def batches(notes: list[str]) -> Iterator[tuple[str, list[pa.Array], pa.Array]]:
        for path in paths:
            url = store.url(path)
            with open_text(store, path, options.encoding) as text:
                parts = read_cells(text, url, layouts[path], options.skip_footer, options.empty_rows, notes)
                for part in filter(len, parts):
                    *cells, lines = (column.combine_chunks() for column in part.columns)
                    yield url, cells, lines

    notes: list[str] = []
    for url, cells, lines in batches(notes):
        for column, values in zip(columns, cells, strict=True):
            column.observe(values, lines, url)
    notes += choose_types(columns, layout)
    if options.date_format and not any(pa.types.is_temporal(column.type) for column in columns):
        raise InvalidInput(f"No column of {store.root} matches --date-format {options.date_format!r}.")
    if layout.title_lines:
        notes.insert(0, f"Took line {layout.title_lines + 1} as the header. --skip-rows chooses another.")
    kept = [i for i, column in enumerate(columns) if layout.names[i] or not column.is_empty]
    schema = pa.schema([(names[i], columns[i].type) for i in kept])
    converted = (
        pa.record_batch([columns[i].convert(cells[i], lines, url) for i in kept], schema=schema)
        for url, cells, lines in batches([])
    )
    return pa.RecordBatchReader.from_batches(schema, converted), notes


def _layout(store: Store, path: str, options: CsvOptions) -> Layout:
    with open_text(store, path, options.encoding) as text:
        head = list(islice(text, (options.skip_rows or 0) + _HEAD_LINES))
    return sniff(head, store.url(path), options.separator, options.skip_rows, not options.no_header)


def _column_names(layout: Layout, url: str) -> list[str]:
    names = [" ".join(name.splitlines()) or f"column_{i}" for i, name in enumerate(layout.names, 1)]
    seen = set()
    for name in names:
        if name.lower() in seen:  # Spark ignores case
            raise InvalidInput(
                f"{url}, line {layout.data_line}: two columns are named `{name}`. Rename one, or pass "
                "--skip-rows if this line is not the header."
            )
        seen.add(name.lower())
    return names
