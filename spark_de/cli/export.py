"""`spark-de export`: stream a table's rows into one file."""

from __future__ import annotations

import posixpath
import sys
import uuid
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from spark_de.cli.commands import chosen_version, open_table
from spark_de.cli.output import as_json
from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import is_bytes, is_text
from spark_de.storage import Store
from spark_de.table.context import context_of

_BY_SUFFIX = {".parquet": "parquet", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r])"


def run(arguments: Namespace) -> None:
    table = open_table(arguments)
    name = arguments.file
    by_name = _BY_SUFFIX.get(posixpath.splitext(name)[1].lower())
    format = arguments.format or (("jsonl" if arguments.json else "csv") if name == "-" else by_name)
    if format is None:
        raise InvalidInput(f"End {name} in .parquet, .csv or .jsonl, or pass --format.")
    reader = table.to_batches(
        arguments.columns, where=arguments.where, version=chosen_version(table, arguments), blobs="bytes"
    )
    for field in reader.schema if format == "csv" else ():
        if pa.types.is_nested(field.type) or is_bytes(field.type):
            raise InvalidInput(
                f"CSV cannot hold `{field.name}` ({field.type}). Choose other --columns, or another --format."
            )
    if format != "csv" and (arguments.escape_formulas or arguments.keep_formulas):
        raise InvalidInput(
            f"--escape-formulas and --keep-formulas are for CSV, not {format}. Leave them out."
        )
    if format == "csv" and not arguments.keep_formulas:
        reader = _for_spreadsheets(reader, escape=arguments.escape_formulas)
    if name == "-":
        if arguments.target_option:
            raise InvalidInput("--target-option is for a file, not for standard output. Leave it out.")
        _write(reader, format, sys.stdout.buffer)
        return
    own = context_of(table).log.store
    place = Store(name, dict(arguments.target_option) or own.options_for(name))
    with _new_file(place, arguments.overwrite) as file:
        rows = _write(reader, format, file)
    name = name if place.is_local else place.root
    done = f"Exported {rows:,} row{'s' * (rows != 1)} to {name}."
    print(as_json({"rows": rows, "path": name}) if arguments.json else done)


def _for_spreadsheets(reader: pa.RecordBatchReader, *, escape: bool) -> pa.RecordBatchReader:
    """Text that a spreadsheet would compute gets an apostrophe before it, or else is refused."""

    def checked(texts: pa.Array, place: str) -> pa.Array:
        if escape:
            return pc.replace_substring_regex(texts, _FORMULA, r"'\0", max_replacements=1)
        if pc.match_substring_regex(texts, _FORMULA).true_count:
            raise InvalidInput(
                f"Some text in {place} starts as a formula does, and a spreadsheet may run it. Pass "
                "--escape-formulas to put an apostrophe before it, or --keep-formulas to write it as it is."
            )
        return texts

    names = checked(pa.array(reader.schema.names), "the header").to_pylist()
    schema = pa.schema(zip(names, reader.schema.types, strict=True))

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in reader:
            pairs = zip(batch.columns, batch.schema.names, strict=True)
            columns = [checked(each, f"`{name}`") if is_text(each.type) else each for each, name in pairs]
            yield pa.record_batch(columns, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _new_file(place: Store, overwrite: bool) -> AbstractContextManager[Any]:
    """It gets its name only once it is whole."""
    return _local_file(place.root, overwrite) if place.is_local else _remote_file(place, overwrite)


@contextmanager
def _remote_file(place: Store, overwrite: bool) -> Iterator[Any]:
    if place.list("") and not place.exists(""):
        raise InvalidInput(f"{place.root} is a folder. Name a file.")
    if place.exists("") and not overwrite:
        raise InvalidInput(f"{place.root} exists. Pass --overwrite to replace it.")
    with place.open_whole("") as file:
        yield file


@contextmanager
def _local_file(name: str, overwrite: bool) -> Iterator[BinaryIO]:
    path = Path(name).resolve()
    if not path.parent.is_dir():
        raise InvalidInput(f"There is no folder {path.parent}.")
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{name} is not a plain file. Name one, or - for standard output.")
    if path.exists() and not overwrite:
        raise InvalidInput(f"{name} exists. Pass --overwrite to replace it.")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write(reader: pa.RecordBatchReader, format: str, file: BinaryIO) -> int:
    rows = 0
    if format == "jsonl":
        for batch in reader:
            file.write("".join(f"{as_json(row)}\n" for row in batch.to_pylist()).encode())
            rows += batch.num_rows
        return rows
    schema = reader.schema
    with (
        csv.CSVWriter(file, schema)
        if format == "csv"
        else parquet.ParquetWriter(file, schema, compression="zstd")
    ) as writer:
        for batch in reader:
            writer.write_batch(batch)
            rows += batch.num_rows
    return rows
