"""Paimon's data types and their JSON form."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from spark_de.errors import Unsupported

MAX_NESTING = 64
MAX_LENGTH = 2**31 - 1

INTEGERS = ("TINYINT", "SMALLINT", "INT", "BIGINT")
FLOATS = ("FLOAT", "DOUBLE")
TEXTS = ("STRING", "VARCHAR", "CHAR")
BINARIES = ("BYTES", "VARBINARY", "BINARY")
TIMESTAMPS = ("TIMESTAMP", "TIMESTAMP_LTZ")
#: The kinds that have an order, and so statistics, and can be partition keys.
ORDERED = frozenset(
    ("BOOLEAN", "DECIMAL", "DATE", "TIME", *INTEGERS, *FLOATS, *TEXTS, *BINARIES, *TIMESTAMPS)
)

_PLAIN = frozenset(("BOOLEAN", "STRING", "BYTES", "DATE", "BLOB", "VARIANT", *INTEGERS, *FLOATS))
_DEFAULT_SIZE = {
    **dict.fromkeys(("CHAR", "VARCHAR", "BINARY", "VARBINARY"), 1),
    **dict.fromkeys(TIMESTAMPS, 6),
    "DECIMAL": 10,
    "TIME": 0,
}
_ALIASES = {"INTEGER": "INT", "DEC": "DECIMAL", "NUMERIC": "DECIMAL"}
_ATOMIC = re.compile(
    r"(\w+)\s*(?:\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\))?\s*(WITH LOCAL TIME ZONE|WITHOUT TIME ZONE)?"
)


@dataclass(frozen=True)
class DataType:
    """A Paimon type. `size` is the length, precision or dimension, where the kind has one."""

    kind: str
    nullable: bool = True
    size: int = 0
    scale: int = 0
    element: DataType | None = None  # also a map's value
    key: DataType | None = None
    fields: tuple[Field, ...] = ()

    @property
    def item(self) -> DataType:
        """The element of an array, multiset or vector, or the value of a map."""
        assert self.element is not None
        return self.element

    @property
    def entry(self) -> tuple[DataType, DataType]:
        """The key and value of a map. A multiset maps its elements to their counts."""
        if self.key is None:
            return self.item, DataType("INT", nullable=False)
        return self.key, self.item

    @cached_property
    def has_blobs(self) -> bool:
        return any(part.kind == "BLOB" for part in self.walk())

    @property
    def is_blob_column(self) -> bool:
        """Whether it is one of the types that a BLOB file holds."""
        return self.kind == "BLOB" or (self.kind in ("ARRAY", "MAP") and self.item.kind == "BLOB")

    def walk(self) -> Iterator[DataType]:
        yield self
        for child in (self.key, self.element, *(field.type for field in self.fields)):
            if child is not None:
                yield from child.walk()

    def __str__(self) -> str:
        if self.kind == "ROW":
            text = f"ROW<{', '.join(f'{quote(field.name)} {field.type}' for field in self.fields)}>"
        elif self.kind == "MAP":
            text = f"MAP<{self.key}, {self.element}>"
        elif self.kind == "VECTOR":
            text = f"VECTOR<{self.element}, {self.size}>"
        elif self.element is not None:
            text = f"{self.kind}<{self.element}>"
        elif self.kind == "DECIMAL":
            text = f"DECIMAL({self.size}, {self.scale})"
        elif self.kind == "TIMESTAMP_LTZ":
            text = f"TIMESTAMP({self.size}) WITH LOCAL TIME ZONE"
        else:
            text = f"{self.kind}({self.size})" if self.kind in _DEFAULT_SIZE else self.kind
        return text if self.nullable else f"{text} NOT NULL"


@dataclass(frozen=True)
class Field:
    """A column or a struct member. Files are matched to it by `id`, never by name."""

    id: int
    name: str
    type: DataType
    description: str | None = None
    default_value: str | None = None  # SQL text; see `defaults`

    def with_members(self, members: tuple[Field, ...]) -> Field:
        return replace(self, type=replace(self.type, fields=members))


ROW_ID = Field(2147483642, "_ROW_ID", DataType("BIGINT", nullable=False))
SEQUENCE_NUMBER = Field(2147483646, "_SEQUENCE_NUMBER", DataType("BIGINT", nullable=False))
SYSTEM_FIELDS = (ROW_ID, SEQUENCE_NUMBER)


def quote(name: str) -> str:
    """A name as a back-ticked SQL identifier."""
    return "`" + name.replace("`", "``") + "`"


def assign_ids(field: Field, next_id: Callable[[], int]) -> Field:
    """Number a new column as Paimon does: itself first, but a nested struct after its members."""

    def number(of: DataType) -> DataType:
        key = of.key and number(of.key)
        element = of.element and number(of.element)
        members = []
        for member in of.fields:
            numbered = number(member.type)
            members.append(replace(member, type=numbered, id=next_id()))
        return replace(of, key=key, element=element, fields=tuple(members))

    return replace(field, id=next_id(), type=number(field.type))


def field_from_json(data: dict[str, Any], depth: int = 0) -> Field:
    return Field(
        int(data["id"]),
        str(data["name"]),
        _type_from_json(data["type"], depth),
        data.get("description"),
        data.get("defaultValue"),
    )


def _type_from_json(data: Any, depth: int) -> DataType:
    if depth > MAX_NESTING:
        raise ValueError(f"its types nest deeper than {MAX_NESTING} levels")
    tag = (data if isinstance(data, str) else data["type"]).strip().upper()
    nullable = not tag.endswith("NOT NULL") and (isinstance(data, str) or data.get("nullable", True))
    tag = tag.removesuffix("NOT NULL").removesuffix("NULL").strip()
    if isinstance(data, dict):
        kind = re.split(r"\W", tag)[0]
        if kind == "ROW":
            return DataType(
                kind, nullable, fields=tuple(field_from_json(f, depth + 1) for f in data["fields"])
            )
        if kind == "MAP":
            key, value = (_type_from_json(data[part], depth + 1) for part in ("key", "value"))
            return DataType(kind, nullable, key=key, element=value)
        if kind in ("ARRAY", "MULTISET", "VECTOR"):
            element = _type_from_json(data["element"], depth + 1)
            return DataType(kind, nullable, int(data.get("length", 0)), element=element)
    match = _ATOMIC.fullmatch(tag)
    kind = _ALIASES.get(match[1], match[1]) if match else tag
    if match and kind in _PLAIN:
        return DataType(kind, nullable)
    if not match or kind not in _DEFAULT_SIZE:
        raise Unsupported(f"The Paimon type {tag} is not supported. Read this table with Apache Paimon.")
    size = int(match[2]) if match[2] else _DEFAULT_SIZE[kind]
    if size == MAX_LENGTH and kind in ("VARCHAR", "VARBINARY"):
        return DataType("STRING" if kind == "VARCHAR" else "BYTES", nullable)
    if match[4] == "WITH LOCAL TIME ZONE":
        kind = "TIMESTAMP_LTZ"
    return DataType(kind, nullable, size, int(match[3] or 0))


def field_to_json(field: Field) -> dict[str, Any]:
    optional = {"description": field.description, "defaultValue": field.default_value}
    data = {"id": field.id, "name": field.name, "type": _type_to_json(field.type)}
    return data | {key: value for key, value in optional.items() if value is not None}


def _type_to_json(of: DataType) -> Any:
    tag = {"type": of.kind if of.nullable else f"{of.kind} NOT NULL"}
    if of.kind == "ROW":
        return tag | {"fields": [field_to_json(field) for field in of.fields]}
    if of.key is not None:
        return tag | {"key": _type_to_json(of.key), "value": _type_to_json(of.item)}
    if of.element is not None:
        length = {"length": of.size} if of.kind == "VECTOR" else {}
        return tag | {"element": _type_to_json(of.element)} | length
    return str(of)
