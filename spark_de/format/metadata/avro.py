"""Avro container files of metadata, keeping the fields that newer Paimon releases add."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

from zlib_ng.zlib_ng import crc32

from spark_de.internals.avro import encoded_rows

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZSTD: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
_BLOCK_BYTES = 2**20
_SCHEMA_CHECKSUM = "spark-de.schema-crc32"

#: Fields we do not know: each one's Avro definition as JSON, and its value.
Other = tuple[tuple[str, Any], ...]
Definition = dict[str, Any]

TIMESTAMP = {"type": "long", "logicalType": "timestamp-millis"}
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def record(name: str, **fields: Any) -> Definition:
    """An Avro record. Java assumes that null is the first branch of every union."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            {"name": key, "type": of} | ({"default": None} if isinstance(of, list) else {})
            for key, of in fields.items()
        ],
    }


def maybe(of: Any) -> list[Any]:
    return ["null", of]


def array(of: Any) -> Definition:
    return {"type": "array", "items": of}


def is_record(of: Any) -> bool:
    return isinstance(of, dict) and of["type"] == "record"


def member(definition: Definition, name: str) -> Definition:
    """The record that a field holds, or an empty one if the field is absent."""
    for field in definition["fields"]:
        if field["name"] == name:
            return dict(field["type"][-1] if isinstance(field["type"], list) else field["type"])
    return {"fields": []}


def unknown_fields(theirs: Definition, ours: Definition) -> list[tuple[str, str]]:
    """The names and definitions of the fields in a file that our definition lacks."""
    known = {field["name"] for field in ours["fields"]}
    return [(f["name"], json.dumps(f["type"])) for f in theirs["fields"] if f["name"] not in known]


def missing_fields(theirs: Definition, ours: Definition) -> list[str]:
    """The fields that a file lacks, at any depth, though our definition has no default for them."""
    present = {field["name"]: field["type"] for field in theirs["fields"]}
    missing = []
    for field in ours["fields"]:
        if field["name"] not in present:
            missing += [] if "default" in field else [field["name"]]
        elif is_record(field["type"]) and is_record(present[field["name"]]):
            missing += missing_fields(present[field["name"]], field["type"])
    return missing


def other_values(row: dict[str, Any], unknown: list[tuple[str, str]]) -> Other:
    return tuple((f"{name}:{of}", row[name]) for name, of in unknown if row[name] is not None)


def other_items(other: Other) -> dict[str, Any]:
    return {key.partition(":")[0]: value for key, value in other}


def other_columns(others: Sequence[Other]) -> dict[str, list[Any]]:
    rows = [other_items(other) for other in others] if any(others) else []
    return {name: [row.get(name) for row in rows] for name in {name for row in rows for name in row}}


def extended(definition: Definition, others: Iterable[Other]) -> Definition:
    """A record with room for the unknown fields that some rows carry."""
    added = {}
    for other in others:
        for key, _ in other:
            name, _, text = key.partition(":")
            of = json.loads(text)
            added[name] = of if isinstance(of, list) else maybe(of)
    return definition | {"fields": definition["fields"] + record("", **added)["fields"]}


def read(data: bytes) -> tuple[Definition, Iterator[Any]]:
    definition, blocks = read_blocks(data)
    return definition, rows_of(blocks)


def read_blocks(data: bytes) -> tuple[Definition, Iterable[Any]]:
    """fastavro's blocks, which are decompressed but not decoded."""
    import fastavro  # Spark workers never need it

    blocks = fastavro.block_reader(io.BytesIO(data))
    text = blocks.metadata["avro.schema"]
    if blocks.metadata.get(_SCHEMA_CHECKSUM) not in (None, _checksum(text)):
        raise ValueError("its Avro schema does not match its checksum")
    return json.loads(text), blocks


def rows_of(blocks: Iterable[Any]) -> Iterator[Any]:
    for block in blocks:
        yield from block
        if encoded_rows(block).read(1):  # the count of rows lies outside what the codec's checksum covers
            raise ValueError("a block holds more rows than it says")


def _checksum(schema_text: str) -> str:
    return f"{crc32(schema_text.encode()):08x}"


def container(definition: Definition, rows: Sequence[bytes]) -> bytes:
    """A file of encoded rows. fastavro's own would leave out Zstandard's checksum."""
    import fastavro

    text = json.dumps(definition)
    metadata = {"avro.schema": text, "avro.codec": "zstandard", _SCHEMA_CHECKSUM: _checksum(text)}
    marker = os.urandom(16)
    out = io.BytesIO()
    out.write(b"Obj\x01")
    fastavro.schemaless_writer(out, {"type": "map", "values": "string"}, metadata)
    out.write(marker)
    step = max(len(rows) * _BLOCK_BYTES // max(sum(map(len, rows)), 1), 1)
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        fastavro.schemaless_writer(out, "long", len(block))
        fastavro.schemaless_writer(out, "bytes", zstd.compress(b"".join(block), options=_ZSTD))
        out.write(marker)
    return out.getvalue()
