"""Column statistics in manifests and in Parquet footers, as internal values."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from spark_de.expr import ColumnStats
from spark_de.format import options
from spark_de.format.metadata.binary_row import arity, encode_row, read_value, scaled
from spark_de.format.metadata.manifest import Stats
from spark_de.format.types import ORDERED, TEXTS, TIMESTAMPS, DataType, Field
from spark_de.format.values import NANOS_PER_UNIT


def read_stats(stats: Stats, index: int, of: DataType, row_count: int) -> ColumnStats | None:
    """One column's statistics. Ones that cannot be decoded rule nothing out."""
    lows, highs, null_counts = stats
    if index >= arity(lows):
        return None
    nulls = null_counts[index] if null_counts and index < len(null_counts) else None
    if of.kind not in ORDERED:
        return ColumnStats(None, None, nulls, row_count)
    try:
        low = read_value(lows, index, of)
        high = read_value(highs, index, of)
    except (ValueError, IndexError, struct.error):
        return None
    if high is not None and of.kind in TIMESTAMPS and of.size > 6:
        high += 999  # pypaimon cuts its bounds to microseconds
    return ColumnStats(low, high, nulls, row_count)


def pack_stats(types: Sequence[DataType], columns: Sequence[ColumnStats]) -> Stats:
    lows = [each.min for each in columns]
    highs = [each.max for each in columns]
    return Stats(
        encode_row(lows, types), encode_row(highs, types), tuple(each.null_count for each in columns)
    )


def file_stats(
    fields: Sequence[Field], columns: Sequence[ColumnStats], table_options: Mapping[str, str]
) -> tuple[Stats, tuple[str, ...] | None]:
    """A file's statistics as the table's modes want them, and the columns they cover (None for all)."""
    default = options.STATS_MODE(table_options)
    kept = []
    values = []
    for field, exact in zip(fields, columns, strict=True):
        own = table_options.get(f"fields.{field.name}.stats-mode")
        mode = options.STATS_MODE({options.STATS_MODE.key: own}) if own else default
        if mode == "none":
            continue
        low, high = (None, None) if mode == "counts" else (exact.min, exact.max)
        if isinstance(mode, int) and isinstance(high, str | bytes) and low is not None:
            high = _upper_bound(high, mode)
            low = None if high is None else low[:mode]
        kept.append(field)
        values.append(ColumnStats(low, high, exact.null_count, exact.row_count))
    names = None if len(kept) == len(fields) else tuple(field.name for field in kept)
    return pack_stats([field.type for field in kept], values), names


def _upper_bound(value: str | bytes, length: int) -> str | bytes | None:
    """The shortest value of at most `length` units that is not below `value`."""
    if len(value) <= length:
        return value
    for end in reversed(range(length)):
        if isinstance(value, bytes):
            if value[end] < 0xFF:
                return value[:end] + bytes([value[end] + 1])
        elif (code := ord(value[end])) < 0x10FFFF:
            return value[:end] + chr(0xE000 if code == 0xD7FF else code + 1)
    return None


def chunk_stats(chunk: Any, of: DataType, physical: pa.DataType, row_count: int) -> ColumnStats | None:
    """The statistics of an atomic column in one Parquet row group."""
    stats = chunk.statistics
    if stats is None or of.kind not in ORDERED:
        return None
    nulls = stats.null_count if stats.has_null_count else None
    if not stats.has_min_max or stats.physical_type == "INT96":
        return ColumnStats(None, None, nulls, row_count)
    return ColumnStats(
        _internal(stats.min_raw, of, physical), _internal(stats.max_raw, of, physical), nulls, row_count
    )


def _internal(raw: Any, of: DataType, physical: pa.DataType) -> Any:
    if of.kind == "DECIMAL":
        return scaled(
            int.from_bytes(raw, "big", signed=True) if isinstance(raw, bytes) else raw, physical.scale
        )
    if of.kind in TIMESTAMPS or of.kind == "TIME":
        if not hasattr(physical, "unit"):
            return None
        return raw * NANOS_PER_UNIT[physical.unit] // (10**6 if of.kind == "TIME" else 1)
    if of.kind in TEXTS:
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return None
    return raw
