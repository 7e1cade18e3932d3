"""The files of a source, before any is opened."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyroaring import FrozenBitMap

from spark_de import expr
from spark_de.errors import InvalidInput, NotFound, Unsupported
from spark_de.format.arrow_types import to_arrow
from spark_de.format.types import DataType, Field
from spark_de.storage import Store
from spark_de.storage.backend import FileInfo

#: As in Spark: names that start with a dot, or with an underscore unless they are those of a partition,
#: and files that Hadoop is still copying.
_PASSED_OVER = re.compile(r"(^|/)(\.|_[^/=]*(/|$))|\._COPYING_$")
_PARQUET_NAME = re.compile(r"(\.(parquet|parq|pq)|(^|/)[^./]+)$", re.IGNORECASE)
#: The files of such a folder include rows that were deleted or never committed.
TABLE_MARKERS = {
    "Delta": re.compile(r"(^|/)_delta_log/"),
    "Hudi": re.compile(r"(^|/)\.hoodie/"),
    "Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json$"),
    "Paimon": re.compile(r"(^|/)schema/schema-\d+$"),
}
_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)
_FRACTION = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)", re.ASCII)
_JAVA_NUMBER = re.compile(r"[+-]?(NaN|Infinity|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[dDfF]?)", re.ASCII)
_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d)?)?", re.ASCII)


class SourceFile(NamedTuple):
    url: str
    size: int
    #: In epoch milliseconds.
    modified: int
    #: The positions of the rows that the source has deleted.
    hidden: FrozenBitMap = FrozenBitMap()
    #: Its ETag or time, for a file that its source may write anew.
    stamp: str = ""


@dataclass(frozen=True)
class Listing:
    files: Sequence[SourceFile]
    #: Each file's partition values, by column, as text.
    partitions: Mapping[str, pa.Array]
    #: The columns, if the source declares them. They are named as in the files, with users' names as descriptions.
    fields: tuple[Field, ...] | None = None
    #: Those names, nested ones too, if the source finds its columns by Parquet's field ids.
    names_by_id: Mapping[int, str] = field(default_factory=dict)
    #: Why a declared column cannot be read.
    unreadable: Mapping[str, str] = field(default_factory=dict)
    #: The source's own number for this state, if it has versions.
    version: int | None = None


def list_folder(store: Store, source: str, known: Container[str] = ()) -> Listing:
    """`source` is a folder of Parquet files, or one such file. The URLs in `known` have been found to be Parquet."""
    prefix = source.rstrip("/") + "/"
    found = {url.removeprefix(prefix): file for url, file in _files_below(store, source)}
    if not found and store.exists(source) and not os.path.isdir(source) and store.size(source):
        return Listing([_source_file(source, store.info(source))], {})
    for kind, marker in (TABLE_MARKERS | {"Spark streaming": re.compile("^_spark_metadata/")}).items():
        if any(map(marker.search, found)):
            raise Unsupported(
                f"{source} holds a {kind} table, whose files include rows that are not part of it. Adopt a Delta "
                "table by its own folder, and read any other kind with its own reader."
            )
    visible = sorted(path for path, file in found.items() if file.size and not _PASSED_OVER.search(path))
    paths = _parquet_among(store, prefix, visible, known)
    if not paths:
        raise NotFound(f"There are no Parquet files in {source}. Check the path and the credentials.")
    folders = [partition_values(path) for path in paths]
    for path, values in zip(paths, folders, strict=True):
        is_alike = [name.lower() for name in values] == [name.lower() for name in folders[0]]
        if not is_alike or path.count("/") != paths[0].count("/"):
            raise InvalidInput(
                f"{prefix}{paths[0]} and {prefix}{path} lie in folders of different kinds, so Spark would not read "
                "both. Move one, or adopt a folder further down."
            )
    columns = zip(*(values.values() for values in folders), strict=True)
    files = [_source_file(prefix + path, found[path]) for path in paths]
    return Listing(
        files, {name: pa.array(texts, pa.string()) for name, texts in zip(folders[0], columns, strict=True)}
    )


def _source_file(url: str, file: FileInfo) -> SourceFile:
    return SourceFile(url, file.size, int(file.modified * 1000), stamp=file.stamp)


def _files_below(store: Store, folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, FileInfo]]:
    """By their URLs. Spark follows links to folders, which a store does not."""
    yield from ((store.url(file.path), file) for file in store.walk(folder))
    above = (*above, os.path.realpath(folder))
    for parent, names, _ in os.walk(folder) if os.path.isabs(folder) else ():
        for link in filter(os.path.islink, (os.path.join(parent, name) for name in names)):
            if os.path.realpath(link) not in above:
                yield from _files_below(store, link, above)


def _parquet_among(store: Store, prefix: str, paths: Sequence[str], known: Container[str]) -> list[str]:
    """Spark reads a file whatever its name, so one with an unusual name is known by its first bytes."""
    unusual = [path for path in paths if not _PARQUET_NAME.search(path) and prefix + path not in known]
    starts = store.together([partial(store.read_range, prefix + path, 0, 4) for path in unusual])
    others = {path for path, start in zip(unusual, starts, strict=True) if start not in (b"PAR1", b"PARE")}
    return [path for path in paths if path not in others]


def partition_values(path: str) -> dict[str, str | None]:
    """The `name=value` folders of a relative path."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in path.split("/")[:-1] if "=" in folder)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def typed_partition(column: Field, texts: pa.Array, time_zone: str, *, is_declared: bool) -> pa.Array:
    """A time without a zone is local, as in Spark. Only a declared type makes one value of two spellings."""
    try:
        values = expr.cast(texts, to_arrow(column.type), time_zone)
    except InvalidInput as error:
        raise InvalidInput(f"A partition of the source does not fit `{column.name}`. {error}") from None
    if not is_declared and (merged := _merged(texts, values)):
        raise InvalidInput(
            f"The source's folders {column.name}={merged[0]} and {column.name}={merged[1]} would be one value of "
            f"the type {column.type}. Rename one, or adopt the source anew, which keeps such names as text."
        )
    return values


def _merged(texts: pa.Array, values: pa.Array) -> list[str]:
    """Texts that give the same value, if any do."""
    spellings = pa.table({"text": texts, "value": values}).group_by("value").aggregate([("text", "distinct")])
    return next((sorted(each) for each in spellings["text_distinct"].to_pylist() if len(each) > 1), [])


def partition_type(name: str, texts: pa.Array) -> DataType:
    """The type that Spark infers from folder names, or text if that would make one value of two, as of 1.1 and 1.10."""
    of = _inferred_type(name, texts)
    return DataType("STRING") if _merged(texts, expr.cast(texts, to_arrow(of), "UTC")) else of


def _inferred_type(name: str, texts: pa.Array) -> DataType:
    values = texts.drop_null().unique().to_pylist()
    if not values:
        return DataType("STRING")
    if all(map(_INTEGER.fullmatch, values)) and all(-(2**63) <= int(each) < 2**63 for each in values):
        return DataType("INT" if all(-(2**31) <= int(each) < 2**31 for each in values) else "BIGINT")
    is_long = any(_INTEGER.fullmatch(each) and abs(int(each)) >= 2**31 for each in values)
    if all(map(_FRACTION.fullmatch, values)) and not is_long:
        return DataType("DOUBLE")
    if all(map(_JAVA_NUMBER.fullmatch, values)):
        raise Unsupported(
            f"Spark takes the folder names of `{name}`, such as {max(values, key=len)!r}, for numbers that it may "
            "round. Copy the rows with import_files(), which keeps such names as text."
        )
    for pattern, of in ((_DAY, DataType("DATE")), (_MOMENT, DataType("TIMESTAMP_LTZ", size=6))):
        if all(map(pattern.fullmatch, values)):
            try:
                expr.cast(texts, to_arrow(of), "UTC")
            except InvalidInput:  # a 31st of February
                break
            return of
    return DataType("STRING")
