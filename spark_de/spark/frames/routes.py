"""Choose how a scan becomes a DataFrame. The choice needs no Spark, so `explain` can report it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from spark_de.format.types import Field
from spark_de.layout.splits import Piece, row_widths
from spark_de.read.scan.rows import Scan
from spark_de.spark.frames import parquet_scan

#: A smaller table is not worth the listing and the analysis that Spark's own reader needs.
_LEAST_ROWS = 100_000
_LEAST_FILE_ROWS = 50_000
_LEAST_FILE_BYTES = 2 * 2**20  # of the columns in use, decoded
_MOST_GENERATED = 100  # columns, as Spark's `spark.sql.codegen.maxFields`
_FEW_FILES = 32
_LARGE_VALUE = 8192
#: The columns that a group's scanned file may lack. Each is then read by a UDF.
_MOST_LATE = 16
# Lookups cost less for each row than late columns do, but more for each value than Spark's own reader.
_FEW_COLUMNS = 32
_FEW_NESTED_BYTES = 512


class Route(NamedTuple):
    """`large` fields are looked up late, in pieces. `shapes` are for the route `parquet`."""

    name: Literal["parquet", "lookups", "workers"]
    reason: str
    large: Sequence[Field] = ()
    shapes: Sequence[parquet_scan.Shape] = ()


EVERY_COLUMN = Route("workers", "Spark 4.0 has no Arrow UDFs, so every column is read")


def choose(scan: Scan, pieces: Sequence[Piece], *, named: bool, ordered: bool, udfs: bool) -> Route:
    """`named` says that the query uses all the scan's fields, and `udfs` that the session has Arrow UDFs.

    Only named fields can be `ordered`.
    """
    if not pieces:
        return Route("workers", "there is nothing to read")
    if named and ordered:
        return Route("workers", "the columns are named")
    widths = dict(zip(scan.fields, row_widths(scan.fields, (piece.group for piece in pieces)), strict=True))
    if named and not _spark_is_faster(pieces, widths):
        return Route("workers", "the columns are named")
    shapes = parquet_scan.find_shapes(scan, pieces) or []
    missing = {field for shape in shapes for field in shape.missing(scan)}
    if shapes and not missing and (named or not udfs):
        return Route("parquet", "one file of each group has all the columns", shapes=shapes)
    if named:
        return Route("workers", "the columns are named")
    if not udfs:
        return EVERY_COLUMN
    large = [field for field in scan.fields if _is_large(scan, field, widths[field])]
    if not shapes:
        return Route("lookups", "Spark's own reader cannot read these files or rows", large)
    if not parquet_scan.prunes_partitions(scan, shapes):
        return Route("lookups", "Spark cannot read the partitions' folder names", large)
    if any(map(_has_variant, missing)):
        return Route("lookups", "a VARIANT cannot be looked up row by row", large)
    nested = sum(widths[field] for field in scan.fields if field.type.element and field not in missing)
    is_narrow = len(scan.fields) <= _FEW_COLUMNS and nested < _FEW_NESTED_BYTES
    if not _is_worth_listing(pieces) and (is_narrow or len(pieces) > _FEW_FILES):
        return Route("lookups", "the files are small", large)
    elsewhere = missing - set(large)
    if elsewhere and (is_narrow or len(elsewhere) > _MOST_LATE):
        return Route("lookups", "the columns lie in several files of a group", large)
    return Route("parquet", "one file of each group has all or most of the columns", large, shapes)


def _spark_is_faster(pieces: Sequence[Piece], widths: Mapping[Field, int]) -> bool:
    """Its own reader costs more than Python's for each file, and less for each value while it generates code."""
    nested = sum(width for field, width in widths.items() if field.type.element)
    if len(widths) > _MOST_GENERATED and nested < _FEW_NESTED_BYTES:
        return False
    size = sum(piece.size for piece in pieces) * sum(widths.values())
    return _is_worth_listing(pieces) and size >= _LEAST_FILE_BYTES * len(pieces)


def _is_worth_listing(pieces: Sequence[Piece]) -> bool:
    """Not for few rows, which the other routes keep in order, nor for many small files, which Spark lists slowly."""
    rows = sum(piece.size for piece in pieces)
    return rows >= _LEAST_ROWS and (len(pieces) <= _FEW_FILES or rows >= _LEAST_FILE_ROWS * len(pieces))


def _is_large(scan: Scan, field: Field, width: int) -> bool:
    if field.type.has_blobs:
        return not scan.descriptors
    return width >= _LARGE_VALUE and field not in scan.schema.partition_fields and not _has_variant(field)


def _has_variant(field: Field) -> bool:
    return any(part.kind == "VARIANT" for part in field.type.walk())
