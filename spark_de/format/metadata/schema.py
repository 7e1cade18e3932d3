"""The `schema/schema-N` file."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import Any

from cachetools import RRCache, cached

from spark_de.errors import InvalidInput, unknown_name
from spark_de.format import options
from spark_de.format.ddl import parse_path
from spark_de.format.types import SYSTEM_FIELDS, Field, field_from_json, field_to_json

_KEYS = ("id", "fields", "highestFieldId", "partitionKeys", "primaryKeys", "options", "comment", "timeMillis")
_CACHED_FIELDS = 2**18
#: Those of the schema that was decoded last, as stored and as decoded.
_last_columns: tuple[list[Any], tuple[Field, ...]] = [], ()


@dataclass(frozen=True)
class Schema:
    id: int
    fields: tuple[Field, ...]
    highest_field_id: int
    partition_keys: tuple[str, ...] = ()
    primary_keys: tuple[str, ...] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    comment: str | None = None
    time_millis: int = 0
    other: Mapping[str, Any] = field(default_factory=dict)  # keys we do not use, kept as they are

    @cached_property
    def by_id(self) -> dict[int, Field]:
        return {each.id: each for each in self.fields}

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {each.name: each for each in self.fields}

    @cached_property
    def _lower_names(self) -> frozenset[str]:
        return frozenset(each.name.lower() for each in self.fields + self.system_fields)

    @cached_property
    def partition_fields(self) -> tuple[Field, ...]:
        return tuple(self.by_name[name] for name in self.partition_keys)

    @cached_property
    def system_fields(self) -> tuple[Field, ...]:
        return SYSTEM_FIELDS if options.ROW_TRACKING(self.options) else ()

    @cached_property
    def blob_ids(self) -> frozenset[int]:
        """The columns stored in `.blob` files. Descriptors and views lie in normal files."""
        inline = (
            *options.DESCRIPTOR_FIELDS(self.options),
            *options.names(self.options.get("blob.stored-descriptor-fields", "")),
            *options.VIEW_FIELDS(self.options),
        )
        return frozenset(f.id for f in self.fields if f.type.has_blobs and f.name not in inline)

    @cached_property
    def view_ids(self) -> frozenset[int]:
        """The BLOB columns that point at other tables."""
        views = options.VIEW_FIELDS(self.options)
        return frozenset(f.id for f in self.fields if f.type.kind == "BLOB" and f.name in views)

    @cached_property
    def vector_ids(self) -> frozenset[int]:
        """The columns stored in vector files."""
        if options.VECTOR_FORMAT(self.options) is None:
            return frozenset()
        return frozenset(f.id for f in self.fields if f.type.kind == "VECTOR")

    @cached_property
    def normal_fields(self) -> tuple[Field, ...]:
        return tuple(f for f in self.fields if f.id not in self.blob_ids and f.id not in self.vector_ids)

    def column(self, name: str, *, system: bool = False) -> Field:
        """The column of that name. As in Spark, letter case does not matter."""
        return self.by_name.get(name) or find(self.fields + (self.system_fields if system else ()), name)

    def path(self, text: str) -> tuple[Field, ...]:
        """The column and struct members that a dotted name passes through.

        A column whose own name is `text`, dots and all, comes first.
        """
        first, *rest = [text] if text.lower() in self._lower_names else parse_path(text)
        found = [self.column(first, system=True)]
        for name in rest:
            if found[-1].type.kind != "ROW":
                raise InvalidInput(f"`{found[-1].name}` is not a struct, so it has no member `{name}`.")
            found.append(find(found[-1].type.fields, name, f"member of `{found[-1].name}` named"))
        return tuple(found)


def find(fields: Iterable[Field], name: str, what: str = "column") -> Field:
    fields = tuple(fields)
    matches = [f for f in fields if f.name == name] or [f for f in fields if f.name.lower() == name.lower()]
    if len(matches) > 1:
        raise InvalidInput(
            f"`{name}` may mean {' or '.join(f.name for f in matches)}. Use the exact letter case."
        )
    if not matches:
        raise unknown_name(what, name, (f.name for f in fields))
    return matches[0]


def _decode_columns(raw: list[Any]) -> tuple[Field, ...]:
    """A schema mostly begins with the columns of the one before, and comparing is far quicker than decoding."""
    global _last_columns
    last_raw, last = _last_columns
    same = sum(takewhile(bool, map(eq, raw, last_raw)))
    columns = (*last[:same], *map(field_from_json, raw[same:]))
    _last_columns = raw, columns
    return columns


# Each opening of a table reads its files' schemas, one for each added column, and always in the same order. So a
# full cache drops one at random: the least recently used one would be the next that is needed.
@cached(RRCache(_CACHED_FIELDS, getsizeof=lambda schema: len(schema.fields) + 1), lock=threading.Lock())
def decode_schema(data: bytes) -> Schema:
    raw = json.loads(data)
    version = raw.get("version", 1)
    implied = {"bucket": "1"} if version <= 1 else {}
    implied |= {"file.format": "orc"} if version <= 2 else {}
    schema = Schema(
        int(raw["id"]),
        _decode_columns(raw["fields"]),
        int(raw["highestFieldId"]),
        tuple(raw["partitionKeys"]),
        tuple(raw["primaryKeys"]),
        implied | options.as_text(raw["options"]),
        raw.get("comment"),
        raw.get("timeMillis") or 0,
        {key: value for key, value in raw.items() if key not in _KEYS},
    )
    if len(schema.by_id) != len(schema.fields) or not set(schema.partition_keys) <= set(schema.by_name):
        raise ValueError("its field ids or partition keys do not match its fields")
    return schema


def encode_schema(schema: Schema) -> bytes:
    raw = {
        **schema.other,
        "version": 3,
        "id": schema.id,
        "fields": [field_to_json(each) for each in schema.fields],
        "highestFieldId": schema.highest_field_id,
        "partitionKeys": schema.partition_keys,
        "primaryKeys": schema.primary_keys,
        "options": dict(schema.options),
        "timeMillis": schema.time_millis,
    }
    if schema.comment is not None:  # Java reads a JSON null here as the text "null"
        raw["comment"] = schema.comment
    return json.dumps(raw, indent=2, ensure_ascii=False).encode()
