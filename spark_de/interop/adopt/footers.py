"""What a Parquet file's footer says of it, read as Spark would read the file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.errors import InvalidInput, NotFound
from spark_de.expr import ColumnStats
from spark_de.format.arrow_types import field_from_arrow, is_list
from spark_de.format.data import thrift
from spark_de.format.metadata.statistics import chunk_stats
from spark_de.format.types import FLOATS, ORDERED, DataType, Field
from spark_de.interop.adopt.obstacles import chunks_of, is_foreign, obstacle
from spark_de.layout.splits import pack
from spark_de.read.footers import Footer, read_footer, stored_footer
from spark_de.storage import Store
from spark_de.tasks import Runner, task_count

#: The type of a column that has no value and no type, which fits any other. No real column has this length.
VOID = DataType("CHAR", size=0)

_FOOTERS_WORTH_A_TASK = 256
_MOST_FOOTERS_A_TASK = 8192
_SPARKS_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
#: Numbers of Thrift fields: in the footer, in an element of its schema, and in a logical type.
_SCHEMA = 2
_NAME, _CHILD_COUNT, _LOGICAL_TYPE = 4, 5, 10
_VARIANT = 16
_ENCRYPTED = "It is encrypted. Read it with Spark and its keys, and append the rows."


class Described(NamedTuple):
    row_count: int
    checksum: int
    #: With Parquet's field ids, or else -1.
    fields: tuple[Field, ...]
    stats: dict[str, ColumnStats]
    #: The cause and the fix, for each column that cannot be read.
    unreadable: dict[str, str]


def describe_all(store: Store, urls: Sequence[str], runner: Runner) -> list[Described]:
    count = task_count(runner, len(urls), _FOOTERS_WORTH_A_TASK, _MOST_FOOTERS_A_TASK)
    if count < 2:
        return _describe_some(store, urls)
    tasks = [partial(_describe_some, store, share) for share in pack(urls, [1] * len(urls), count)]
    return [each for share in runner.run(tasks) for each in share]


def _describe_some(store: Store, urls: Sequence[str]) -> list[Described]:
    described = store.together([partial(_describe, store, url) for url in urls], urls[0] if urls else "")
    layouts: dict[tuple[Field, ...], tuple[Field, ...]] = {}  # so that each is sent back once
    return [each._replace(fields=layouts.setdefault(each.fields, each.fields)) for each in described]


def _describe(store: Store, url: str) -> Described:
    try:
        with store.open_input(url) as stream:
            footer = read_footer(stream, as_spark=True)
            file = pq.ParquetFile(stream, metadata=footer.metadata, coerce_int96_timestamp_unit="us")
            schema = file.schema_arrow
            fields = _members(schema, iter(file.schema), _sparks_schema(footer) or _annotations(file, stream))
            unreadable = {
                name: reason
                for name, leaves in footer.leaves.items()
                for leaf in leaves
                if (reason := _ENCRYPTED if leaf in footer.encrypted else obstacle(file, leaf))
            }
    except FileNotFoundError:
        raise NotFound(
            f"The source lists {url}, which does not exist. If it is being rewritten, try again."
        ) from None
    except (ValueError, OSError, pa.ArrowException) as error:
        raise InvalidInput(f"Cannot read {url} as Parquet ({error}). Move it out of the source.") from None
    rows = sum(map(len, footer.blocks))  # some writers left the file's own count at 0
    stats = {
        field.name: _stats(footer, field, stored.type, rows)
        for field, stored in zip(fields, schema, strict=True)
    }
    return Described(rows, footer.checksum, fields, stats, unreadable)


def _sparks_schema(footer: Footer) -> Any:
    """Only it tells a VARIANT from a struct in the files of Spark 4.0."""
    text = (footer.metadata.metadata or {}).get(_SPARKS_SCHEMA, b"")
    with suppress(ValueError):  # Spark too passes over one that it cannot parse
        return json.loads(text) if b'"variant"' in text else None
    return None


def _annotations(file: pq.ParquetFile, stream: pa.NativeFile) -> Any:
    """The groups that Parquet itself marks as VARIANT, in the form of Spark's schema. pyarrow does not give them."""
    if not any(leaf.name == "metadata" for leaf in file.schema):
        return None
    elements = iter(thrift.decode(stored_footer(stream), depth=2)[0][_SCHEMA][1][1])

    def member() -> dict[str, Any]:
        element = {number: value for number, (_, value) in next(elements).items()}
        parts = [member() for _ in range(element.get(_CHILD_COUNT, 0))]
        of: Any = {"fields": parts}
        if _VARIANT in element.get(_LOGICAL_TYPE, ()):
            of = "variant"
        elif len(parts) == 1 and (
            inner := _part(parts[0]["type"], "fields")
        ):  # also a list's or a map's group
            of |= {"elementType": inner[0]["type"], "valueType": inner[-1]["type"]}
        return {"name": element[_NAME].decode(), "type": of}

    return member()["type"]


def _part(noted: Any, key: str) -> Any:
    return noted.get(key) if isinstance(noted, dict) else None


def _members(members: Any, leaves: Iterator[Any], noted: Any) -> tuple[Field, ...]:
    """`leaves` are the Parquet columns from the first member's on. `noted` is Spark's JSON for the type, if any."""
    types = {_part(each, "name"): _part(each, "type") for each in _part(noted, "fields") or ()}
    return tuple(
        Field(
            int((member.metadata or {}).get(b"PARQUET:field_id", -1)),
            member.name,
            _type(member.type, leaves, types.get(member.name)),
        )
        for member in members
    )


def _type(of: pa.DataType, leaves: Iterator[Any], noted: Any) -> DataType:
    if isinstance(of, pa.BaseExtensionType):
        return _type(of.storage_type, leaves, noted)
    if pa.types.is_struct(of):
        members = _members(of, leaves, noted)
        return DataType("VARIANT") if noted == "variant" else DataType("ROW", fields=members)
    if pa.types.is_map(of):
        key = replace(_type(of.key_type, leaves, _part(noted, "keyType")), nullable=False)
        return DataType("MAP", key=key, element=_type(of.item_type, leaves, _part(noted, "valueType")))
    if is_list(of):
        return DataType("ARRAY", element=_type(of.value_type, leaves, _part(noted, "elementType")))
    leaf = next(leaves)
    if pa.types.is_null(of) or is_foreign(leaf):
        return VOID
    if leaf.physical_type == "INT96":
        return DataType("TIMESTAMP_LTZ", size=6)
    return field_from_arrow(pa.field(leaf.name, of)).type


def _stats(footer: Footer, field: Field, stored: pa.DataType, rows: int) -> ColumnStats:
    if pa.types.is_null(stored):
        return ColumnStats(None, None, rows, rows)
    if (
        field.type == VOID
        or field.type.kind not in ORDERED
        or not footer.is_sound(footer.leaves[field.name][0])
    ):
        return ColumnStats(None, None, None, rows)
    chunks = chunks_of(footer.metadata, footer.leaves[field.name][0])
    parts = [chunk_stats(chunk, field.type, stored, count) for chunk, count in chunks]
    known = [part for part in parts if part is not None and part.null_count is not None]
    if len(known) < len(parts):
        return ColumnStats(None, None, None, rows)
    nulls = sum(part.null_count or 0 for part in known)
    filled = [part for part in known if part.null_count != part.row_count]
    # A float's bounds leave out NaN, which to Spark and Paimon is the greatest value.
    if (
        not filled
        or field.type.kind in FLOATS
        or any(part.min is None or part.max is None for part in filled)
    ):
        return ColumnStats(None, None, nulls, rows)
    return ColumnStats(min(part.min for part in filled), max(part.max for part in filled), nulls, rows)
