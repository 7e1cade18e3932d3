"""A DataFrame on Spark's own Parquet reader, which scans one file of each group."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from spark_de.format import options
from spark_de.format.arrow_types import to_arrow
from spark_de.format.metadata import adopted
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.paths import data_path
from spark_de.format.types import FLOATS, INTEGERS, TEXTS, TIMESTAMPS, DataType, Field, quote
from spark_de.layout.contents import GroupFile
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece, row_widths
from spark_de.read.files import OpenFile
from spark_de.read.padding import has_chars
from spark_de.read.parquet import ParquetSource
from spark_de.read.scan.rows import Scan
from spark_de.spark.frames.arrow_scan import LEAST_ROW_BYTES
from spark_de.spark.types import to_spark_schema
from spark_de.spark.unextended import unextended
from spark_de.storage.damage import expect, reading

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

#: Spark lists more files than this in a job of its own.
FEW_FILES = 32
#: Of the columns in use, decoded. Spark's reader costs more than Python's for each file, and less for each value.
_LEAST_FILE_BYTES = 2 * 2**20

#: The name that each of a scan's columns has in a file.
_Names = tuple[tuple[int, str], ...]


@dataclass
class Shape:
    """Groups that one Parquet scan can serve, and the scanned file of each."""

    names: dict[int, str]
    #: The partition columns, if the folders' names give them.
    keys: tuple[Field, ...]
    groups: list[RangeGroup]
    files: list[GroupFile]

    @property
    def looks_small(self) -> bool:
        """Whether Spark, which goes by the files' size, might broadcast more rows than fit into memory."""
        rows = sum(group.row_count for group in self.groups)
        return sum(each.file.size for each in self.files) < LEAST_ROW_BYTES * rows


def divide(scan: Scan, pieces: Sequence[Piece]) -> tuple[Shape | None, list[Piece]]:
    """The groups for Spark's reader, and the other pieces."""
    is_reached = scan.store.is_local and not scan.store.root.startswith("/Volumes/")
    if not is_reached or not all(_spark_reads(field.type) for field in scan.fields):
        return None, list(pieces)
    keys = _folder_keys(scan, (piece.group for piece in pieces))
    stored = [field for field in scan.fields if field not in keys]
    shapes: dict[_Names, Shape] = {}
    for piece in pieces:
        is_whole = piece.size == len(piece.group.rows) and piece.group.deletion is None
        held = _provider(piece.group, stored) if is_whole else None
        if held and _spark_finds(scan, held.file):
            names = tuple((field.id, held.contents.fields[field.id].name) for field in stored)
            shape = shapes.setdefault(names, Shape(dict(names), keys, [], []))
            shape.groups.append(piece.group)
            shape.files.append(held)
    largest = max(shapes.values(), key=lambda each: len(each.groups), default=None)
    if (
        largest is None
        or not _pays(scan, largest)
        or not all(_is_plain(scan, each) for each in largest.files)
    ):
        return None, list(pieces)
    taken = {group.rows for group in largest.groups}
    return largest, [piece for piece in pieces if piece.group.rows not in taken]


def _provider(group: RangeGroup, fields: Sequence[Field]) -> GroupFile | None:
    """The one normal file that provides all of `fields` just as they are read."""
    held = group.provider(fields[0].id) if fields else group.normal[0]
    if held is None or held.file.kind != "normal":
        return None
    has_all = all(
        group.providers(field) == [held] and held.contents.fields[field.id].type == field.type
        for field in fields
    )
    return held if has_all else None


def _pays(scan: Scan, shape: Shape) -> bool:
    size = sum(group.row_count for group in shape.groups) * sum(row_widths(scan.fields, shape.groups))
    return len(shape.files) <= FEW_FILES or size >= _LEAST_FILE_BYTES * len(shape.files)


def _is_plain(scan: Scan, held: GroupFile) -> bool:
    """Whether both readers make the same of the file. Raises if another has been put in its place."""
    if not adopted.is_adopted(held.file):
        path = data_path(scan.schema, held.file)
        with reading(scan.store, path):
            expect("size", scan.store.size(path), held.file.size)
        return True
    source = OpenFile(scan.store, scan.schema, held, threads=False).source
    written = [held.contents.fields[field.id] for field in scan.fields if field.id in held.contents.fields]
    return isinstance(source, ParquetSource) and all(
        not adopted.why_unreadable(field) and source.stores_plainly(field) for field in written
    )


def _spark_reads(of: DataType) -> bool:
    if has_chars(of):
        return of.kind == "CHAR"
    odd = ("TIME", "BLOB", "MULTISET", "VARIANT")
    return not any(part.kind in odd or (part.kind in TIMESTAMPS and part.size > 6) for part in of.walk())


def _spark_finds(scan: Scan, file: DataFile) -> bool:
    path = _local_path(scan, data_path(scan.schema, file))
    is_hidden = path.rpartition("/")[2].startswith(("_", "."))
    is_pattern = re.search(r"[*?\[\]{}\\:]", path)
    return file.format == "parquet" and not (is_hidden or is_pattern)


def _local_path(scan: Scan, path: str) -> str:
    """A file of another store keeps its scheme."""
    return re.sub("^file:(//)?", "", scan.store.url(path))


def _uri(scan: Scan, path: str) -> str:
    """Spark would look for a bare path in the cluster's default file system."""
    return f"file:{_local_path(scan, path)}"


def _folder_keys(scan: Scan, groups: Iterable[RangeGroup]) -> tuple[Field, ...]:
    """The partition columns, if Spark can take all their values from the folder names."""
    keys = scan.schema.partition_fields
    groups = list(groups)
    if not set(keys) & set(scan.fields) or any(each.file.external_path for g in groups for each in g.normal):
        return ()
    kinds = (*INTEGERS, *TEXTS, *(["DATE"] if options.LEGACY_PARTITION_NAMES(scan.schema.options) else []))
    values = {value for group in groups for value in group.partition.values}
    texts = (*(key.name for key in keys), *(value for value in values if isinstance(value, str)))
    plain = all(re.fullmatch(r"-?[0-9]+|[A-Za-z0-9][\w.-]*", text, re.ASCII) for text in texts)
    return keys if plain and None not in values and all(key.type.kind in kinds for key in keys) else ()


def _value(column: str, of: DataType) -> str:
    """A stored column as SQL. Spark hands no filter on an expression to Parquet, which would lose rows for these.

    Parquet's bounds leave NaN out, its dictionaries tell -0.0 from 0.0, and Spark cuts a literal to milliseconds
    before it compares it with a column of them.
    """
    if of.kind == "CHAR":
        return f"rpad({column}, greatest({of.size}, length({column})), ' ')"
    return f"coalesce({column}, {column})" if _is_misjudged(of) else column


def _is_misjudged(of: DataType) -> bool:
    if of.kind == "ROW":
        return any(_is_misjudged(member.type) for member in of.fields)
    return of.kind in FLOATS or (of.kind in TIMESTAMPS and of.size <= 3)


def parquet_frame(spark: SparkSession, scan: Scan, shape: Shape) -> DataFrame:
    physical = {}
    values = []
    for field in scan.fields:
        name = shape.names.get(field.id, field.name)
        if field in shape.keys and field.type.kind == "DATE":  # its folder is named by its day number
            physical[name] = pa.int32()
            values.append(f"date_from_unix_date({quote(name)}) AS {quote(field.name)}")
        else:
            physical[name] = to_arrow(field.type)
            values.append(f"{_value(quote(name), field.type)} AS {quote(field.name)}")
    # Spark takes a scan for the share of the files' size that its columns have of their schema.
    first = shape.files[0].contents.fields
    unused = [field for key, field in first.items() if key not in shape.names and _spark_reads(field.type)]
    physical |= {f"spark_de_unused_{field.id}": to_arrow(field.type) for field in unused}
    top = _uri(scan, options.DATA_DIRECTORY(scan.schema.options))
    reader = unextended(spark).read.schema(to_spark_schema(pa.schema(physical)))
    reader = reader.options(
        **({"basePath": top} if shape.keys else {"recursiveFileLookup": "true"}),
        **{"parquet.page.verify-checksum.enabled": "true"},
        ignoreMissingFiles=False,
        ignoreCorruptFiles=False,
        datetimeRebaseMode="CORRECTED",
    )
    paths = (_uri(scan, data_path(scan.schema, each.file)) for each in shape.files)
    return reader.parquet(*paths).selectExpr(*values)
