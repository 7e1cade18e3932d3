"""Partition values that a source gives as text, typed as Spark types them."""

from __future__ import annotations

import re
from urllib.parse import unquote

import pyarrow as pa

from spark_de import expr
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.arrow_types import to_arrow
from spark_de.format.types import DataType, Field

_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)
_FRACTION = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)", re.ASCII)
_JAVA_NUMBER = re.compile(r"[+-]?(NaN|Infinity|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[dDfF]?)", re.ASCII)
_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d)?)?", re.ASCII)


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
