"""Why a column of a Parquet file cannot be read as Spark reads it, by us and by Paimon alike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spark_de.errors import Unsupported
from spark_de.format.data.parquet_writers import has_sound_statistics
from spark_de.format.nested import leaf_arrays
from spark_de.internals.arrow import leaf_batches

#: Before these, in days and in microseconds, the calendar of Spark 2 is not today's.
_FIRST_SAFE_DAY = -141_427
_FIRST_SAFE_MICROSECOND = -2_208_988_800 * 10**6
#: Paimon has only signed integers, and reads the stored bits as those.
_SIGNED_LIMITS = {"UINT_32": 2**31, "UINT_64": 2**63}
_FOREIGN_TYPES = ("TIME", "UUID", "FLOAT16", "INTERVAL", "GEOMETRY", "GEOGRAPHY")
_LEGACY_CALENDAR = (
    "It was written with Spark's legacy calendar, and has dates before 1582 or times before 1900, which only "
    "Spark reads rightly. Read it with Spark and append the rows."
)


def is_foreign(column: Any) -> bool:
    return bool(column.logical_type.type in _FOREIGN_TYPES or column.precision > 38)


def obstacle(file: pq.ParquetFile, leaf: int) -> str | None:
    """The cause and the fix, for a column that is not encrypted."""
    column = file.schema.column(leaf)
    if is_foreign(column):
        return f"It has the type {column.logical_type}, which Spark cannot read. Copy the rows with import_files()."
    limit = _SIGNED_LIMITS.get(column.converted_type)
    if limit and any(each >= limit for each in _extremes(file, leaf)):
        return (
            f"It is unsigned, and has values from {limit} on, which Paimon would read as negative. Copy the rows "
            "with import_files()."
        )
    return _LEGACY_CALENDAR if _is_shifted(file, leaf) else None


def check_calendar(file: pq.ParquetFile, url: str) -> None:
    for leaf, column in enumerate(file.schema):
        if _is_shifted(file, leaf):
            raise Unsupported(f"Cannot read `{column.path}` in {url}. {_LEGACY_CALENDAR}")


def chunks_of(metadata: pq.FileMetaData, leaf: int) -> Iterator[tuple[Any, int]]:
    """A column's part of each row group that has rows, with their number."""
    blocks = (metadata.row_group(index) for index in range(metadata.num_row_groups))
    return ((block.column(leaf), block.num_rows) for block in blocks if block.num_rows)


def _is_shifted(file: pq.ParquetFile, leaf: int) -> bool:
    """Spark shifts ancient dates in files that were written with its legacy calendar, and nobody else does."""
    column = file.schema.column(leaf)
    is_int96 = column.physical_type == "INT96"
    if not is_int96 and column.logical_type.type not in ("DATE", "TIMESTAMP"):
        return False
    notes = file.metadata.metadata or {}
    version = notes.get(b"org.apache.spark.version", b"9")
    if is_int96:
        is_legacy = version < b"3.1.0" or b"org.apache.spark.legacyINT96" in notes
    else:
        is_legacy = version < b"3.0.0" or b"org.apache.spark.legacyDateTime" in notes
    return is_legacy and any(each < _first_safe(file, leaf) for each in _extremes(file, leaf))


def _first_safe(file: pq.ParquetFile, leaf: int) -> int:
    logical = file.schema.column(leaf).logical_type
    if logical.type == "DATE":
        return _FIRST_SAFE_DAY
    return _FIRST_SAFE_MICROSECOND // (1000 if "milliseconds" in str(logical) else 1)


def _extremes(file: pq.ParquetFile, leaf: int) -> Iterator[int]:
    """Stored integers among which are the least and the greatest. Without sound statistics, the column is read."""
    column = file.schema.column(leaf)
    stats = [chunk.statistics for chunk, _ in chunks_of(file.metadata, leaf)]
    has_bounds = column.physical_type != "INT96" and all(each and each.has_min_max for each in stats)
    if has_bounds and has_sound_statistics(file.metadata.created_by, column):
        is_unsigned = column.converted_type in _SIGNED_LIMITS
        for each in stats:
            yield from (each.min, each.max) if is_unsigned else (each.min_raw, each.max_raw)
        return
    for batch in leaf_batches(file, leaf):
        for values in leaf_arrays(batch.column(0)):
            for bound in pc.min_max(values).values() if values.null_count < len(values) else ():
                is_nanos = column.physical_type == "INT96" and bound.type.unit == "ns"
                yield (
                    bound.as_py()
                    if pa.types.is_integer(bound.type)
                    else bound.value // (1000 if is_nanos else 1)
                )
