"""Where a table's files lie. Metadata holds bare file names, so folders must be spelt as Java does."""

from __future__ import annotations

import re
from datetime import date, time, timedelta
from typing import Any

import numpy as np

from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr.zones import DAY, DAYS_IN_400_YEARS
from spark_de.format import options
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.manifest import DataFile, Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import FLOATS, TIMESTAMPS, DataType

MAIN = "main"
UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
#: Of a file that spark-de or Paimon is about to rename.
TEMPORARY_NAME = rf"\.([0-9a-f]{{32}}|[^/]+\.{UUID})\.tmp"

_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{}\[\]^]""")
# What Java's Character.isWhitespace accepts: no-break spaces are not blank there.
_BLANK = re.compile("[\t-\r\x1c-\x20\u1680\u2000-\u2006\u2008-\u200a\u2028\u2029\u205f\u3000]*")


def check_name(what: str, name: str) -> str:
    """A tag or branch name, which becomes part of a path."""
    if not isinstance(name, str) or not name.strip() or re.search(r"[/\\\x00-\x1f]", name):
        raise InvalidInput(f"{name!r} cannot name a {what}. Use text without slashes or control characters.")
    return name


def branch_prefix(branch: str | None) -> str:
    return "" if branch in (None, MAIN) else f"branch/branch-{check_name('branch', str(branch))}/"


def bucket_directory(schema: Schema, partition: Partition, bucket: int = 0) -> str:
    top = options.DATA_DIRECTORY(schema.options).strip("/")
    return "/".join(filter(None, (top, partition_directory(schema, partition), f"bucket-{bucket}")))


def partition_directory(schema: Schema, partition: Partition) -> str:
    legacy = options.LEGACY_PARTITION_NAMES(schema.options)
    parts = []
    for field, value in zip(schema.partition_fields, partition.values, strict=True):
        text = "" if value is None else value_text(value, field.type, legacy=legacy)
        if not legacy and field.type.kind in ("DATE", *TIMESTAMPS) and text.startswith(("+", "-")):
            raise Unsupported(
                f"`{field.name}` is {text}. With `partition.legacy-name` off, Paimon has no proper folder name "
                "for a year outside 0 to 9999. Correct the value, or use a table with that option on."
            )
        if _BLANK.fullmatch(text):
            text = options.DEFAULT_PARTITION(schema.options)
        parts.append(f"{_escape(field.name)}={_escape(text)}")
    return "/".join(parts)


def data_path(schema: Schema, file: DataFile, name: str | None = None) -> str:
    """The path of a data file, or of the extra file `name` beside it."""
    if file.external_path:
        return f"{file.external_path.rpartition('/')[0]}/{name}" if name else file.external_path
    return f"{bucket_directory(schema, file.partition, file.traits.bucket)}/{name or file.name}"


def index_path(schema: Schema, file: IndexFile) -> str:
    if file.external_path:
        return file.external_path
    if file.covers is None and options.INDEX_BESIDE_DATA(schema.options):
        return f"{bucket_directory(schema, file.partition, file.bucket)}/{file.name}"
    return f"index/{file.name}"


def value_text(value: Any, of: DataType, *, legacy: bool = False) -> str:
    """An internal value as Java prints it. Legacy names show dates and times as numbers."""
    if of.kind == "BOOLEAN":
        return str(value).lower()
    if of.kind in FLOATS:
        return _float_text(np.float32(value) if of.kind == "FLOAT" else np.float64(value))
    if of.kind == "DECIMAL":
        return f"{value:.{of.scale}f}"
    if of.kind in TIMESTAMPS:
        return _timestamp_text(value, of.size, legacy)
    if of.kind == "DATE" and not legacy:
        return _date_text(value)
    if of.kind == "TIME" and not legacy:
        return _timestamp_text(value * 10**6, of.size, legacy=False)[11:]
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _escape(text: str) -> str:
    return _ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", text)


def _float_text(value: np.floating[Any]) -> str:
    if not np.isfinite(value):
        return "NaN" if np.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return np.format_float_positional(value, trim="0")
    digits, exponent = np.format_float_scientific(value, trim="0").split("e")
    return f"{digits}E{int(exponent)}"


def _date_text(days: int) -> str:
    """Python's dates end with the year 9999, but the calendar repeats every 400 years."""
    cycles, days = divmod(days, DAYS_IN_400_YEARS)
    day = date(1970, 1, 1) + timedelta(days)
    year = day.year + 400 * cycles
    return (f"{year:04}" if 0 <= year <= 9999 else f"{year:+05}") + f"-{day.month:02}-{day.day:02}"


def _timestamp_text(value: int, precision: int, legacy: bool) -> str:
    seconds, nanos = divmod(value, 10**9)
    days, seconds = divmod(seconds, DAY)
    day = _date_text(days)
    fraction = f"{nanos:09d}"
    clock = time(seconds // 3600, seconds // 60 % 60, seconds % 60)
    if not legacy:
        return f"{day} {clock}" + (f".{fraction[:precision]}" if precision else "")
    if nanos:
        return f"{day}T{clock}.{fraction.removesuffix('000').removesuffix('000')}"
    return f"{day}T{clock.isoformat('seconds' if clock.second else 'minutes')}"
