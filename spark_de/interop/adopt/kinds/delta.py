"""The files and columns of a Delta table, from its log."""

from __future__ import annotations

import json
import struct
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyroaring import FrozenBitMap

from spark_de.errors import Error, Unsupported
from spark_de.format.data import delta_vectors
from spark_de.format.data.deletion_vector import FRAME
from spark_de.format.ddl import parse_type
from spark_de.format.types import DataType, Field
from spark_de.interop.adopt.footers import VOID
from spark_de.interop.adopt.kinds.delta_log import DeltaSnapshot, damaged, only_rearranged, replay, resolved
from spark_de.interop.adopt.listing import Listing, SourceFile
from spark_de.storage import Store

_READER_VERSION = 3
#: Those that we follow, or that concern only the log or a type that blocks its own column.
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
    *("variantShredding", "variantShredding-preview", "geospatial"),
}
_ATOMIC_TYPES = {
    *("boolean", "byte", "short", "integer", "long", "float", "double", "decimal", "string", "binary"),
    *("date", "timestamp", "timestamp_ntz", "variant"),
}


def is_delta(store: Store, source: str) -> bool:
    return bool(store.list(f"{source}/_delta_log"))


def list_delta(store: Store, source: str, version: int | None = None) -> Listing:
    try:
        return _listing(store, replay(store, source, version))
    except Error:
        raise
    except FileNotFoundError as error:
        raise damaged(source, f"{error.filename} is missing") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise damaged(source, f"an action is not as the protocol has it ({error})") from None
    except (ValueError, OverflowError, struct.error) as error:
        raise damaged(source, f"a file of it is damaged ({error})") from None


def _listing(store: Store, snapshot: DeltaSnapshot) -> Listing:
    _check_protocol(snapshot)
    if not snapshot.metadata.get("schemaString"):
        raise damaged(snapshot.source, "its metadata has no schema")
    columns = _Columns(_mapping_mode(snapshot))
    fields = columns.members(json.loads(snapshot.metadata["schemaString"])["fields"])
    adds = [(url, add) for (url, _), add in snapshot.files.items()]
    adds.sort(key=lambda each: (each[1].get("modificationTime") or 0, each[0]))
    if twice := [url for url, count in Counter(url for url, _ in adds).items() if count > 1]:
        raise damaged(snapshot.source, f"it lists {twice[0]} twice")
    hidden = _hidden_rows(store, snapshot.source, dict(adds))
    files = [
        SourceFile(url, add["size"], add.get("modificationTime") or 0, hidden.get(url, FrozenBitMap()))
        for url, add in adds
    ]
    stored = {str(field.description).lower(): field.name for field in fields}
    keys = [stored[name.lower()] for name in snapshot.metadata.get("partitionColumns") or ()]
    for key in columns.unreadable.keys() & keys:
        raise Unsupported(
            f"{snapshot.source} is partitioned by `{key}`, which cannot be read: {columns.unreadable[key]}"
        )
    values = [
        {name.lower(): text for name, text in dict(add["partitionValues"] or {}).items()} for _, add in adds
    ]
    partitions = {key: pa.array([own[key.lower()] or None for own in values], pa.string()) for key in keys}
    return Listing(
        files,
        partitions,
        fields,
        columns.names_by_id,
        columns.unreadable,
        snapshot.version,
        only_rearranged=partial(only_rearranged, store, snapshot.source, snapshot.version),
    )


def _check_protocol(snapshot: DeltaSnapshot) -> None:
    features = set(snapshot.protocol.get("readerFeatures") or ())
    needed = [f"the feature {name}" for name in sorted(features - _READER_FEATURES)]
    if (version := snapshot.protocol["minReaderVersion"]) > _READER_VERSION:
        needed.append(f"a reader of version {version}")
    if needed:
        raise Unsupported(
            f"The Delta table {snapshot.source} needs {needed[0]}. Read it with Spark and append the rows."
        )


def _mapping_mode(snapshot: DeltaSnapshot) -> str:
    settings = dict(snapshot.metadata.get("configuration") or {})
    mode = str(settings.get("delta.columnMapping.mode", "none")).lower()
    if mode not in ("none", "name", "id"):
        raise Unsupported(
            f"The Delta table {snapshot.source} maps its columns by {mode!r}. Read it with Spark and append the rows."
        )
    return mode


def _hidden_rows(store: Store, source: str, adds: dict[str, dict[str, Any]]) -> dict[str, FrozenBitMap]:
    """By the data file's URL. Whoever writes a remote log chooses its paths, so they are confined as a table's."""
    confined = Store(source, store.options)
    confined.confine([])

    def read(vector: dict[str, Any]) -> FrozenBitMap:
        kind = vector["storageType"]
        text = vector["pathOrInlineDv"]
        if kind == "i":
            positions = delta_vectors.inline_positions(text, vector["sizeInBytes"])
        else:
            url = f"{source}/{delta_vectors.file_path(text)}" if kind == "u" else resolved(source, text)
            confined.check_may_open(url)
            framed = store.read_range(url, vector.get("offset") or 0, vector["sizeInBytes"] + FRAME)
            positions = delta_vectors.stored_positions(framed)
        if len(positions) != vector["cardinality"]:
            raise ValueError(
                f"a deletion vector has {len(positions)} rows instead of {vector['cardinality']}"
            )
        return positions

    for url in adds:
        confined.check_may_open(url)
    vectors = {url: add["deletionVector"] for url, add in adds.items() if add.get("deletionVector")}
    return dict(zip(vectors, store.together([partial(read, each) for each in vectors.values()]), strict=True))


class _Columns:
    """Turns Delta's schema into fields that have their physical names, and users' names as descriptions."""

    def __init__(self, mode: str) -> None:
        self._mode = mode
        self.names_by_id: dict[int, str] = {}
        self.unreadable: dict[str, str] = {}

    def members(self, members: list[dict[str, Any]], column: str | None = None) -> tuple[Field, ...]:
        fields = []
        for member in members:
            stored = member["name"]
            if self._mode != "none":
                stored = member["metadata"]["delta.columnMapping.physicalName"]
            if self._mode == "id":
                self.names_by_id[member["metadata"]["delta.columnMapping.id"]] = stored
            of = self._type(member["type"], column or stored)
            fields.append(Field(-1, stored, of, description=member["name"]))
        return tuple(fields)

    def _type(self, of: Any, column: str) -> DataType:
        kind = of if isinstance(of, str) else of["type"]
        if kind == "struct":
            return DataType("ROW", fields=self.members(of["fields"], column))
        if kind == "array":
            return DataType("ARRAY", element=self._type(of["elementType"], column))
        if kind == "map":
            key = replace(self._type(of["keyType"], column), nullable=False)
            return DataType("MAP", key=key, element=self._type(of["valueType"], column))
        if kind == "udt":  # such as a vector of Spark ML; its class is never loaded
            return _Columns("none")._type(of["sqlType"], column)
        if kind.partition("(")[0] in _ATOMIC_TYPES:
            return parse_type(kind)
        if kind != "void":
            self.unreadable[column] = f"Paimon has no type for Delta's {kind}."
        return VOID
