"""BLOB references, as functions for Spark."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from spark_de.errors import CorruptTable, InvalidInput
from spark_de.format.data import descriptors
from spark_de.format.types import Field, quote
from spark_de.spark.errors import on_worker

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_registered: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()


_DESCRIPTOR = "struct<uri: string, offset: bigint, length: bigint>"


def _path_to_descriptor(path: str | None) -> tuple[str, int, int] | None:
    return None if path is None else (path, 0, -1)


def _descriptor_to_string(value: Any) -> str | None:
    with on_worker():
        try:
            return None if value is None else descriptors.descriptor_text(_serialized(value))
        except (CorruptTable, TypeError):
            raise InvalidInput(
                "sys.descriptor_to_string got a value that is no BLOB descriptor. To read a BLOB column as "
                "descriptors, SET spark.paimon.blob-as-descriptor=true."
            ) from None


def _blob_view(table: str, field_id: int, row_id: int | None) -> tuple[str, int, int] | None:
    return None if row_id is None else descriptors.view_descriptor(descriptors.View(table, field_id, row_id))


def _serialized(value: Any) -> Any:
    """Of a struct of uri, offset and length, or of an array or a map of them."""
    if isinstance(value, tuple):
        return descriptors.encode_reference(*value)
    if isinstance(value, list):
        return list(map(_serialized, value))
    if isinstance(value, Mapping):
        return {key: _serialized(each) for key, each in value.items()}
    return value


def _in_paimons_form(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: _serialized(function(*arguments))


_FUNCTIONS: dict[str, tuple[Any, str]] = {
    "path_to_descriptor": (_path_to_descriptor, _DESCRIPTOR),
    "serialized_path_to_descriptor": (_in_paimons_form(_path_to_descriptor), "binary"),
    "descriptor_to_string": (_descriptor_to_string, "string"),
    "blob_view": (_blob_view, _DESCRIPTOR),
    "serialized_blob_view": (_in_paimons_form(_blob_view), "binary"),
}


def registered(spark: SparkSession, function: str) -> str:
    """Its name in the session."""
    from pyspark.sql import functions as F

    name = f"spark_de_{function}"
    known = _registered.setdefault(spark, set())
    if name not in known:
        spark.udf.register(name, F.udf(*_FUNCTIONS[function], useArrow=False))
        known.add(name)
    return name


def with_serialized(frame: DataFrame, blobs: list[Field]) -> DataFrame:
    """The descriptors in these columns as the bytes that Paimon gives."""
    from pyspark.sql import functions as F
    from pyspark.sql.types import ArrayType, BinaryType, DataType, MapType

    columns = {}
    for field in blobs:
        given = frame.schema[field.name].dataType
        of: DataType = BinaryType()
        if isinstance(given, ArrayType):
            of = ArrayType(of)
        elif isinstance(given, MapType):
            of = MapType(given.keyType, of)
        columns[field.name] = F.udf(_serialized, of, useArrow=False)(quote(field.name))
    return frame.withColumns(columns) if columns else frame
