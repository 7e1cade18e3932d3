"""Opens what is to be imported: Parquet, a Delta table, CSV, JSON or a folder of media files."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput, unknown_name
from spark_de.format.metadata.schema import Schema
from spark_de.interop.adopt.kinds.delta import is_delta
from spark_de.interop.adopt.kinds.folder import TABLE_MARKERS
from spark_de.interop.adopt.partitions import partition_values
from spark_de.interop.importing.import_csv import CsvOptions, read_csv
from spark_de.interop.importing.import_delta import read_delta
from spark_de.interop.importing.import_json import read_json_as, read_json_lines
from spark_de.interop.importing.import_media import read_media
from spark_de.interop.importing.import_parquet import read_parquet
from spark_de.interop.importing.import_text import COMPRESSED_SUFFIXES, open_text
from spark_de.interop.media_files import CLUTTER, CONTENT, check_no_linked_folders
from spark_de.storage import FileInfo, Store
from spark_de.tasks import Runner

FORMATS = ("parquet", "delta", "csv", "jsonl", "media")
_ALIASES = {"pq": "parquet", "parq": "parquet", "tsv": "csv", "json": "jsonl", "ndjson": "jsonl"}
_JOB_FILE = re.compile(r"(^|/)_[^/=]*(/|$)")  # _SUCCESS, _temporary/


@dataclass(frozen=True)
class Source:
    """Rows to import, readable once.

    Each of `blob_columns` holds struct<uri, offset, length>, which locates a BLOB's bytes.
    `notes` are decisions that the user should be shown.
    """

    reader: pa.RecordBatchReader
    blob_columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    #: The columns that the source is partitioned by.
    partition_columns: tuple[str, ...] = ()


def open_source(
    path: str | os.PathLike[str],
    runner: Runner,
    options: CsvOptions,
    *,
    format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    table: Schema | None = None,
) -> Source:
    """Open a file or folder. Text is read by the types of the `table`, if there is one.

    Raises InvalidInput, here or while the rows are read, rather than guess or lose a value.
    """
    store = Store(path, storage_options)
    if format is not None:
        format = format.lower()
        if format == "tsv" and not options.separator:
            options = replace(options, separator="\t")
        format = _ALIASES.get(format, format)
        if format not in FORMATS:
            raise unknown_name("--format", format, FORMATS)
    if format in (None, "delta") and is_delta(store, store.root):
        format = "delta"
    elif format == "delta":
        raise InvalidInput(f"{store.root} has no _delta_log, so it is no Delta table. Check the path.")
    elif files := sorted(store.walk(), key=lambda file: file.path):
        format, files = _choose_files(store, files, format)
        paths = [file.path for file in files]
    else:
        format = _single_file_format(store, format, options.encoding)
        paths = [""]

    if format == "csv":
        reader, notes = read_csv(store, paths, options, table)
        return Source(reader, notes=tuple(notes))
    for name, value in vars(options).items():
        if value and (name, format) != ("encoding", "jsonl"):
            raise InvalidInput(
                f"--{name.replace('_', '-')} is for CSV, but {store.root} is read as {format}."
            )
    if format == "jsonl" and table:
        return Source(read_json_as(store, paths, options.encoding, table, runner.time_zone))
    if format == "jsonl":
        reader, notes = read_json_lines(store, paths, options.encoding)
        return Source(reader, notes=tuple(notes))
    if format == "parquet":
        reader, keys = read_parquet(store, paths)
        return Source(reader, partition_columns=tuple(keys))
    if format == "delta":
        reader, keys = read_delta(store, runner)
        return Source(reader, partition_columns=tuple(keys))
    return Source(read_media(store, files), (CONTENT,))


def _format_by_name(path: str) -> str | None:
    stem, suffix = posixpath.splitext(path.lower())
    if suffix in COMPRESSED_SUFFIXES:
        suffix = posixpath.splitext(stem)[1]
    format = _ALIASES.get(suffix[1:], suffix[1:])
    return format if format in ("parquet", "csv", "jsonl") else None


def _single_file_format(store: Store, format: str | None, encoding: str | None) -> str:
    if not store.exists(""):
        raise InvalidInput(f"There is no file or folder {store.root}.")
    if store.is_local and not os.path.isfile(store.root):
        raise InvalidInput(f"{store.root} is an empty folder or a pipe. Name a file, or a folder of files.")
    if format == "media":
        raise InvalidInput(f"--format media takes a folder, but {store.root} is a file.")
    if format := format or _format_by_name(store.root):
        return format
    if store.read_range("", 0, 4) == b"PAR1":
        return "parquet"
    with open_text(store, "", encoding) as text:
        return "jsonl" if re.match(r'\s*(\[\s*)?\{\s*"', text.read(4096)) else "csv"


def _format_in_folder(store: Store, file: FileInfo, wanted: str | None) -> str | None:
    """Spark and Hive give some Parquet files other names, such as `part-0.c000`."""
    format = _format_by_name(file.path)
    if (
        format is None
        and wanted == "parquet"
        and file.size > 4
        and store.read_range(file.path, 0, 4) == b"PAR1"
    ):
        return "parquet"
    return format


def _choose_files(store: Store, files: list[FileInfo], format: str | None) -> tuple[str, list[FileInfo]]:
    for kind, marker in TABLE_MARKERS.items():
        if format != "media" and any(marker.search(file.path) for file in files):
            raise InvalidInput(
                f"{store.root} holds a table ({kind}), whose files include old and deleted rows. "
                "Name a Delta table by its own folder, with no --format. Read another kind with its own reader."
            )
    check_no_linked_folders(store.root)
    files = [file for file in files if not CLUTTER.search(file.path)]
    by_format: dict[str | None, list[FileInfo]] = {}
    for file in files:
        if not _JOB_FILE.search(file.path):
            by_format.setdefault(_format_in_folder(store, file, format), []).append(file)
    if format is None:
        documents = all(re.search(r"\.(md|txt)$|^[^.]*$", file.path) for file in by_format.get(None, []))
        tabular = sorted(name for name in by_format if name)
        if len(by_format) > 1 and (documents or "parquet" in by_format):
            raise InvalidInput(
                f"{store.root} mixes {' and '.join(tabular)} files with others. Pass --format {tabular[0]} "
                "to import the rows of those, or --format media to store every file as a BLOB."
            )
        format = next(iter(by_format), None) if len(by_format) == 1 else None
    format = format or "media"
    if format != "media":
        files = by_format.get(format) or by_format.get(None, [])
    if format in ("csv", "jsonl"):
        files = [file for file in files if file.size]  # Spark writes one for an empty partition
        if partitioned := next((file.path for file in files if partition_values(file.path)), None):
            raise InvalidInput(
                f"{store.url(partitioned)} has column values in its folder names, which only Parquet "
                "imports keep. Read the folder with Spark and append the result."
            )
    if not files:
        raise InvalidInput(f"{store.root} holds no {format} files to import.")
    return format, files
