"""Whose files a folder holds. A table is made only where it has the folder to itself, and drops only its own files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from spark_de.errors import InvalidInput, StorageError
from spark_de.format.paths import TEMPORARY_NAME, UUID
from spark_de.storage import Store

_METADATA = (
    r"schema/schema-[0-9]+",
    r"(snapshot|changelog)/((snapshot|changelog)-[0-9]+|LATEST|EARLIEST)",
    r"tag/tag-.+",
    r"(consumer|service)/(consumer|service)-[^/]+",
    r"branch/branch-.+",
    rf"(manifest|index|statistics)/[^/]*{UUID}[^/]*",
    r"_spark_de/.+",
)
_DATA = rf"(.+/)?bucket-([0-9]+|postpone)/([01]+/)*[^/]*{UUID}-[0-9]+(\.[^/]+)?"
#: The paths at which Paimon and spark-de write, whatever the table's options are.
_WRITTEN = re.compile("|".join((*_METADATA, _DATA, rf"(.+/)?{TEMPORARY_NAME}")), re.DOTALL)
#: Hadoop keeps the checksum of a local file beside it.
_CHECKSUM = re.compile(r"(.+/)?\.([^/]+)\.crc")
_INNER_SCHEMA = re.compile(r"(?!branch/)(.+/)schema/schema-[0-9]+")
#: The kinds of table, each with a folder and the names in that which give it away.
_TABLES = {
    "Paimon": ("schema", r"schema-[0-9]+"),
    "Delta": ("_delta_log", r".+"),
    "Iceberg": ("metadata", r".+\.metadata\.json"),
}


def foreign_paths(paths: Iterable[str]) -> list[str]:
    """Those of a table's folder that are not the table's, such as a user's notes or a table inside it."""
    listed = sorted(paths)
    inner_tables = tuple({match[1] for path in listed if (match := _INNER_SCHEMA.fullmatch(path))})
    return [path for path in listed if path.startswith(inner_tables) or not _is_written(path)]


def check_vacant(store: Store) -> None:
    """Raise unless a new table would have the folder to itself. What a killed write has left there does not count."""
    for file in store.walk():
        if not _is_written(file.path) and not _is_hidden(file.path):
            raise InvalidInput(
                f"{store.root} holds other files, such as {file.path}. Choose an empty folder for the table. To use "
                "Parquet or Delta files that exist, give them as the source of Table.adopt or import_files."
            )
    check_outside_tables(store, "Paimon")


def check_outside_tables(store: Store, own_kind: str) -> None:
    """For a new table of that kind, which another writer may just be making."""
    folders = [store.root, *_parents(store.real_root if store.is_local else store.root)]
    kinds = store.together([partial(_kind_of_table, store.unconfined(), folder) for folder in folders])
    for folder, kind in zip(folders, kinds, strict=True):
        if kind and (folder, kind) != (store.root, own_kind):
            raise InvalidInput(
                f"{store.root} lies in the {kind} table {folder}, whose upkeep or removal would delete the new "
                "table's files. Choose a folder outside it."
            )


def _is_written(path: str) -> bool:
    checksum = _CHECKSUM.fullmatch(path)
    return _WRITTEN.fullmatch(checksum.expand(r"\1\2") if checksum else path) is not None


def _is_hidden(path: str) -> bool:
    """By Spark's rule. A stream makes a checkpoint such as `_checkpoint` before it makes its table."""
    return path.startswith(("_", ".")) and "=" not in path


def _parents(url: str) -> Iterator[str]:
    """Up to the bucket, or to the top folders of a disk."""
    while (url := url.rpartition("/")[0]) and not url.endswith("/"):
        yield url


def _kind_of_table(store: Store, folder: str) -> str | None:
    with suppress(StorageError):  # a login may be limited to the table's own folder
        for kind, (metadata, pattern) in _TABLES.items():
            if any(re.fullmatch(pattern, name) for name in store.list(f"{folder}/{metadata}")):
                return kind
    return None
