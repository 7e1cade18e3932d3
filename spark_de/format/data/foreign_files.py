"""Vortex and Lance data files, which hold vector columns when `vector.file.format` names them."""

from __future__ import annotations

import importlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from spark_de.errors import CorruptTable, Error, StorageError, Unsupported
from spark_de.storage import Store

_MODULES = {"vortex": "vortex", "lance": "lance.file"}
# Paimon bundles older readers than these packages' defaults write for.
_VORTEX_EDITION = "core2025.10.0"
_LANCE_VERSION = "2.0"
_BATCH_ROWS = 8192
_COPY_SIZE = 8 << 20
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_./:=-]+")  # Lance reads any other character as URL syntax


def _library(format: str) -> Any:
    if format not in _MODULES:
        raise Unsupported(f"The file format `{format}` is not supported here. Use vortex or lance.")
    try:
        return importlib.import_module(_MODULES[format])
    except ImportError:
        python = "Python 3.11 or later and " if format == "vortex" and sys.version_info < (3, 11) else ""
        raise Unsupported(
            f"{format.title()} files need {python}another package: pip install 'spark-de[{format}]'"
        ) from None


class ForeignFileWriter:
    """Spools batches to the local temporary folder; `close` streams the finished file to the store."""

    def __init__(self, store: Store, path: str, format: str, schema: pa.Schema) -> None:
        self._library = _library(format)
        if format == "lance" and (dotted := [name for name in schema.names if "." in name]):
            raise Unsupported(f"Lance cannot store `{dotted[0]}`: its name has a dot. Rename the column.")
        self._store = store
        self._path = path
        self._format = format
        self._folder = tempfile.TemporaryDirectory(prefix="spark-de-")
        self._spool = os.path.join(self._folder.name, "spool")
        if format == "lance":
            self._writer = self._library.LanceFileWriter(self._spool, schema, version=_LANCE_VERSION)
        else:
            self._writer = pa.ipc.new_stream(self._spool, schema)

    def write(self, batch: pa.RecordBatch) -> None:
        if len(batch):
            self._writer.write_batch(batch)

    def close(self) -> None:
        if self._writer is None:
            return
        writer = self._writer
        self._writer = None
        with self._folder:
            writer.close()
            with self._store.open_output(self._path) as sink, pa.OSFile(self._spool) as spool:
                if self._format == "lance":
                    shutil.copyfileobj(spool, sink, _COPY_SIZE)
                else:
                    self._library.io.write_to(pa.ipc.open_stream(spool), sink, edition=_VORTEX_EDITION)


def open_writer(store: Store, path: str, format: str, schema: pa.Schema) -> ForeignFileWriter:
    return ForeignFileWriter(store, path, format, schema)


def count_rows(store: Store, path: str, format: str) -> int:
    with _opened(store, path, format, None) as (_, _, rows):
        return rows


def read_file(
    store: Store, path: str, format: str, columns: Sequence[str], start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    """Rows `start` to `stop` of the named columns, in that order."""
    columns = list(columns)
    with _opened(store, path, format, columns) as (file, names, rows):
        if missing := [name for name in columns if name not in names]:
            raise CorruptTable(f"The data file {store.url(path)} has no column `{missing[0]}`.")
        if stop > rows:
            raise CorruptTable(f"The data file {store.url(path)} holds {rows} rows, fewer than {stop}.")
        if start >= stop:
            return
        if format == "lance":
            batches = file.read_range(start, stop - start, batch_size=_BATCH_ROWS, batch_readahead=2)
            batches = batches.to_batches()
        else:
            scan = file.to_repeated_scan(columns, batch_size=_BATCH_ROWS)
            batches = scan.execute(row_range=(start, stop)).to_arrow()
        for batch in batches:
            batch = batch.select(columns)
            schema = pa.schema([field.with_type(_without_views(field.type)) for field in batch.schema])
            yield batch if schema == batch.schema else batch.cast(schema)


def _without_views(type_: pa.DataType) -> pa.DataType:
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(type_, type_)


@contextmanager
def _opened(
    store: Store, path: str, format: str, columns: list[str] | None
) -> Iterator[tuple[Any, list[str], int]]:
    """The library's reader, the file's column names and its row count."""
    library = _library(format)
    url = store.url(path)
    try:
        with ExitStack() as stack:
            if format == "vortex":
                source = stack.enter_context(store.open_input(path))
                file = library.open_readable(source, without_segment_cache=True)
                yield file, file.dtype.to_arrow_schema().names, len(file)
            else:
                yield _open_lance(library, *_lance_source(store, path, stack), columns)
        return
    except FileNotFoundError:
        raise CorruptTable(f"The data file {url} is missing.") from None
    except Error:
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # from Rust
            raise
        why = store.scrub(str(error))
    if "StorageError" in why or "Generic S3 error" in why:
        raise StorageError(f"Cannot read {url}: {why}")
    raise CorruptTable(f"The data file {url} is damaged or is not a {format.title()} file: {why}")


def _open_lance(
    library: Any, uri: str, options: dict[str, str] | None, columns: list[str] | None
) -> tuple[Any, list[str], int]:
    file = library.LanceFileReader(uri, storage_options=options)
    metadata = file.metadata()
    names = metadata.schema.names
    if columns and set(columns) < set(names) and all(name.isidentifier() for name in columns):
        file = library.LanceFileReader(uri, storage_options=options, columns=columns)
    return file, names, metadata.num_rows


def _lance_source(store: Store, path: str, stack: ExitStack) -> tuple[str, dict[str, str] | None]:
    """Where Lance, which does its own I/O, can read the file: in place if possible, else a copy."""
    store.size(path)  # a missing file or a refused login gets the usual error
    url = store.url(path)
    if _PLAIN_NAME.fullmatch(url) and (options := store.native_s3_options(path)) is not None:
        return "s3://" + url.partition("://")[2], options
    stand_in = os.path.join(stack.enter_context(tempfile.TemporaryDirectory(prefix="spark-de-")), "file")
    if os.path.isabs(url):
        if _PLAIN_NAME.fullmatch(url):
            return url, None
        os.symlink(url, stand_in)
    else:
        with store.open_input(path) as source, open(stand_in, "wb") as copy:
            shutil.copyfileobj(source, copy, 4 * _COPY_SIZE)
    return stand_in, None
