"""A DataFrame on Spark's own Parquet reader, which scans one file of each group."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from spark_de.format import options
from spark_de.format.arrow_types import to_arrow
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.paths import data_path
from spark_de.format.types import FLOATS, INTEGERS, TEXTS, TIMESTAMPS, DataType, Field, quote
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.padding import has_chars
from spark_de.read.scan.rows import Scan
from spark_de.spark.frames import deletion_filter
from spark_de.spark.frames.arrow_scan import braced
from spark_de.spark.frames.late_materialization import late_columns
from spark_de.spark.types import to_spark_schema
from spark_de.spark.unextended import unextended
from spark_de.storage.damage import expect, reading

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_MOST_SHAPES = 8
_ALL_PARTITIONS = 2**20

#: The field ids that the scanned file provides, with their names in it.
_Stored = tuple[tuple[int, str], ...]


@dataclass
class Shape:
    """Groups that one Parquet scan can serve, and the scanned file of each."""

    stored: dict[int, str]
    groups: list[RangeGroup]
    files: list[DataFile]

    def missing(self, scan: Scan) -> list[Field]:
        """The fields that neither the files nor their folders give."""
        given = {*self.stored, *(key.id for key in _folder_keys(scan, self.groups))}
        return [field for field in scan.fields if field.id not in given]

    def keyed(self) -> tuple[str, dict[int, RangeGroup]]:
        """SQL for a number that tells a row's file, and the groups by that. A name would be copied for each row."""
        sql = "_metadata.file_size"
        keys = [file.size for file in self.files]
        if len(set(keys)) < len(keys):
            sql = "(_metadata.file_size + crc32(_metadata.file_name))"
            keys = [file.size + crc32(file.name.encode()) for file in self.files]
        return sql, dict(zip(keys, self.groups, strict=True))


def find_shapes(scan: Scan, pieces: Sequence[Piece]) -> list[Shape] | None:
    """None where Spark's reader cannot serve these pieces."""
    if not scan.store.is_local or scan.store.root.startswith("/Volumes/") or (scan.where and scan.exact):
        return None
    if any(piece.only is not None for piece in pieces) or not deletion_filter.fits(
        piece.group for piece in pieces
    ):
        return None
    plain = [field for field in scan.fields if _spark_reads(field.type)]
    shapes: dict[tuple[_Stored, bool], Shape] = {}
    choices: dict[object, tuple[int, _Stored]] = {}
    for group in (piece.group for piece in pieces):
        # Groups whose files hold the same columns come to the same answer.
        kinds = tuple((id(each.contents), each.file.kind) for each in group.normal + group.dedicated)
        if kinds not in choices:
            choices[kinds] = _widest(group, plain)
        place, stored = choices[kinds]
        file = group.normal[place].file
        if not _spark_finds(scan, file):
            return None
        alike = (stored, group.deletion is not None)
        if alike not in shapes:
            shapes[alike] = Shape(dict(stored), [], [])
        shapes[alike].groups.append(group)
        shapes[alike].files.append(file)
    names = {name.lower() for shape in shapes.values() for name in shape.stored.values()}
    keys_collide = any(len(shape.keyed()[1]) < len(shape.files) for shape in shapes.values())
    if len(shapes) > _MOST_SHAPES or keys_collide or "_metadata" in names:
        return None
    return list(shapes.values())


def parquet_frame(
    spark: SparkSession, scan: Scan, shapes: Sequence[Shape], large: Sequence[Field]
) -> DataFrame:
    """The fields that a shape is missing are looked up late, the `large` ones in pieces."""
    frames = [_frame(spark, scan, shape, large) for shape in shapes]
    if len(frames) == 1:
        return frames[0]
    # Spark breaks a correlated subquery that it pushes into a union. This stops the push, and merges no partitions.
    return reduce(lambda first, second: first.union(second), frames).coalesce(_ALL_PARTITIONS)


def _widest(group: RangeGroup, fields: Sequence[Field]) -> tuple[int, _Stored]:
    """Which of the group's normal files provides most of `fields` just as they are read."""
    provided: list[list[tuple[int, str]]] = [[] for _ in group.normal]
    for field in fields:
        held = group.provider(field.id)
        if held and held.contents.fields[field.id].type == field.type and group.providers(field) == [held]:
            provided[group.normal.index(held)].append((field.id, held.contents.fields[field.id].name))
    widest = max(provided, key=len)
    return provided.index(widest), tuple(widest)


def _spark_reads(of: DataType) -> bool:
    if has_chars(of):
        return of.kind == "CHAR"
    odd = ("TIME", "BLOB", "MULTISET", "VARIANT")
    return not any(part.kind in odd or (part.kind in TIMESTAMPS and part.size > 6) for part in of.walk())


def _spark_finds(scan: Scan, file: DataFile) -> bool:
    is_hidden = file.name.startswith(("_", "."))
    is_pattern = re.search(r"[*?\[\]{}\\:]", scan.store.url(data_path(scan.schema, file)))
    return file.format == "parquet" and not (file.external_path or is_hidden or is_pattern)


def _uri(scan: Scan, path: str) -> str:
    """Spark would look for a bare path in the cluster's default file system."""
    return f"file:{scan.store.url(path)}"


def _folder_keys(scan: Scan, groups: Iterable[RangeGroup]) -> tuple[Field, ...]:
    """The partition columns, if Spark can take all their values from the folder names, and so prune by them."""
    keys = scan.schema.partition_fields
    kinds = (*INTEGERS, *TEXTS, *(["DATE"] if options.LEGACY_PARTITION_NAMES(scan.schema.options) else []))
    values = {value for group in groups for value in group.partition.values}
    texts = (*(key.name for key in keys), *(value for value in values if isinstance(value, str)))
    plain = all(re.fullmatch(r"-?[0-9]+|[A-Za-z0-9][\w.-]*", text, re.ASCII) for text in texts)
    return keys if plain and None not in values and all(key.type.kind in kinds for key in keys) else ()


def prunes_partitions(scan: Scan, shapes: Sequence[Shape]) -> bool:
    """Whether a later filter on the partition columns skips files."""
    return all(_folder_keys(scan, shape.groups) == scan.schema.partition_fields for shape in shapes)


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


def _frame(spark: SparkSession, scan: Scan, shape: Shape, large: Sequence[Field]) -> DataFrame:
    from pyspark.sql import functions as F

    keys = _folder_keys(scan, shape.groups)
    physical = {}
    sources = {}
    for field in scan.fields:
        if field.id in shape.stored and field not in keys:
            physical[shape.stored[field.id]] = to_arrow(field.type)
            sources[field.id] = _value(quote(shape.stored[field.id]), field.type)
    for field in keys:
        if field.type.kind == "DATE":  # its folder is named by its day number
            physical[field.name] = pa.int32()
            sources[field.id] = f"date_from_unix_date({quote(field.name)})"
        else:
            physical[field.name] = to_arrow(field.type)
            sources[field.id] = _value(quote(field.name), field.type)
    frame = _read(spark, scan, shape, pa.schema(physical or {"_none_": pa.int32()}), by_folder=bool(keys))
    key, groups = shape.keyed()
    frame = deletion_filter.without_deleted(frame, scan, groups, key)
    if missing := shape.missing(scan):
        columns = late_columns(scan, groups, missing, large, (F.expr(key), F.col("_metadata.row_index")))
        frame = frame.withColumns({f"__late{place}": column for place, column in enumerate(columns)})
        sources |= {field.id: f"__late{place}" for place, field in enumerate(missing)}
    # As text, since a Column takes several round trips to the JVM.
    outputs = [f"{sources[field.id]} AS {quote(field.name)}" for field in scan.fields]
    # Through a view, which unlike an alias hides `_metadata`.
    return unextended(spark).sql(f"SELECT {braced(', '.join(outputs))} FROM {{files}}", files=frame)


def _read(spark: SparkSession, scan: Scan, shape: Shape, schema: pa.Schema, *, by_folder: bool) -> DataFrame:
    paths = [data_path(scan.schema, file) for file in shape.files]
    for path, file in zip(paths, shape.files, strict=True):
        with reading(scan.store, path):  # Spark would read another file put in its place without a word
            expect("size", scan.store.size(path), file.size)
    top = _uri(scan, options.DATA_DIRECTORY(scan.schema.options))
    return (
        spark.read.schema(to_spark_schema(schema))
        .options(**({"basePath": top} if by_folder else {"recursiveFileLookup": "true"}))
        .options(ignoreMissingFiles=False, ignoreCorruptFiles=False, datetimeRebaseMode="CORRECTED")
        .option("parquet.page.verify-checksum.enabled", "true")
        .parquet(*(_uri(scan, path) for path in paths))
    )
