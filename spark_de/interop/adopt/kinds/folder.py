"""The files of a Parquet folder."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa

from spark_de.errors import InvalidInput, NotFound, Unsupported
from spark_de.interop.adopt.listing import Listing, SourceFile
from spark_de.interop.adopt.partitions import partition_values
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


def list_folder(store: Store, source: str, known: Container[str] = ()) -> Listing:
    """`source` is a folder of Parquet files, or one such file. The URLs in `known` have been found to be Parquet."""
    prefix = source.rstrip("/") + "/"
    found = files_in(store, source)
    if not found and is_file(store, source):
        return Listing([_source_file(source, store.info(source))], is_folder=True)
    check_no_table(source, found)
    visible = sorted(path for path, file in found.items() if file.size and is_visible(path))
    paths = _parquet_among(store, prefix, visible, known)
    if not paths:
        raise NotFound(
            f"There are no Parquet files in {source}. Check the path and the credentials. For other files, adopt "
            'with format="media" or "webdataset".'
        )
    files = [_source_file(prefix + path, found[path]) for path in paths]
    return Listing(files, partitions_of(prefix, paths), is_folder=True)


def files_in(store: Store, folder: str) -> dict[str, FileInfo]:
    """At any depth, by their relative paths."""
    prefix = folder.rstrip("/") + "/"
    return {url.removeprefix(prefix): file for url, file in _files_below(store, folder)}


def is_file(store: Store, url: str) -> bool:
    return store.exists(url) and not os.path.isdir(url) and store.size(url) > 0


def is_visible(path: str) -> bool:
    return not _PASSED_OVER.search(path)


def check_no_table(source: str, paths: Mapping[str, object]) -> None:
    for kind, marker in (TABLE_MARKERS | {"Spark streaming": re.compile("^_spark_metadata/")}).items():
        if any(map(marker.search, paths)):
            raise Unsupported(
                f"{source} holds a {kind} table, whose files include rows that are not part of it. Adopt a Delta "
                "table by its own folder, and an Iceberg table from its catalog or by a metadata file. Read any "
                "other kind with its own reader."
            )


def partitions_of(prefix: str, paths: Sequence[str]) -> dict[str, pa.Array]:
    folders = [partition_values(path) for path in paths]
    for path, values in zip(paths, folders, strict=True):
        is_alike = [name.lower() for name in values] == [name.lower() for name in folders[0]]
        if not is_alike or path.count("/") != paths[0].count("/"):
            raise InvalidInput(
                f"{prefix}{paths[0]} and {prefix}{path} lie in folders of different kinds, so Spark would not read "
                "both. Move one, or adopt a folder further down."
            )
    columns = zip(*(values.values() for values in folders), strict=True)
    return {name: pa.array(texts, pa.string()) for name, texts in zip(folders[0], columns, strict=True)}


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
