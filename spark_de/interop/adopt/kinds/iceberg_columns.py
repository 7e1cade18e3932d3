"""An Iceberg schema as a source's columns. Each goes by its field id, which no rename changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from spark_de.format.ddl import parse_type
from spark_de.format.types import DataType, Field
from spark_de.interop.adopt.footers import VOID, Described
from spark_de.interop.adopt.listing import SourceFile
from spark_de.interop.adopt.record import field_ids

Json = Mapping[str, Any]
Fields = tuple[Field, ...]

_TYPES = {
    **{
        name: parse_type(name)
        for name in ("boolean", "int", "long", "float", "double", "date", "string", "binary", "variant")
    },
    "fixed": parse_type("binary"),
    "timestamp": DataType("TIMESTAMP", size=6),
    "timestamptz": DataType("TIMESTAMP_LTZ", size=6),
    "timestamp_ns": DataType("TIMESTAMP", size=9),
    "timestamptz_ns": DataType("TIMESTAMP_LTZ", size=9),
    "unknown": VOID,
}
_NOT_IN_FILE = (
    "Iceberg takes its value there from a partition or a default, and not from the file. Have the source write the "
    "file again, as with rewrite_data_files."
)


def _stored_name(field_id: int) -> str:
    return f"field-{field_id}"


class Columns:
    def __init__(self, schema: Json) -> None:
        self.names_by_id: dict[int, str] = {}
        self.unreadable: dict[str, str] = {}
        #: By the id of a column or a member, that of its column.
        self.column_ids: dict[int, int] = {}
        #: Those that are not NULL in the files from before they were added.
        self.with_default: set[int] = set()
        self.fields = self._members(schema["fields"], None)

    def _members(self, members: Sequence[Json], column_id: int | None) -> Fields:
        fields = []
        for member in members:
            own_id = member["id"]
            self.names_by_id[own_id] = _stored_name(own_id)
            self.column_ids[own_id] = own_id if column_id is None else column_id
            if member.get("initial-default") is not None:
                self.with_default.add(own_id)
            of = self._type(member["type"], self.column_ids[own_id])
            fields.append(Field(-1, _stored_name(own_id), of, description=member["name"]))
        return tuple(fields)

    def _type(self, of: Any, column_id: int) -> DataType:
        kind = of if isinstance(of, str) else of["type"]
        if kind == "struct":
            return DataType("ROW", fields=self._members(of["fields"], column_id))
        if kind == "list":
            return DataType("ARRAY", element=self._type(of["element"], column_id))
        if kind == "map":
            key = replace(self._type(of["key"], column_id), nullable=False)
            return DataType("MAP", key=key, element=self._type(of["value"], column_id))
        if kind.startswith("decimal"):
            return parse_type(kind)
        if found := _TYPES.get(kind.partition("[")[0]):
            return found
        self.unreadable[_stored_name(column_id)] = (
            f"Paimon cannot read Iceberg's type {kind} in place. Read it with pyiceberg and append the rows."
        )
        return VOID


class Footers:
    """Gives a footer the ids of the table's name mapping, and marks the columns whose values lie elsewhere."""

    def __init__(
        self, columns: Columns, mapping: Sequence[Json], partition_ids: Mapping[str, frozenset[int]]
    ) -> None:
        self._columns = columns
        self._mapping = mapping
        self._partition_ids = partition_ids
        self._completed = cache(self._complete)

    def __call__(self, file: SourceFile, footer: Described) -> Described:
        fields, unreadable = self._completed(footer.fields, self._partition_ids[file.url])
        return footer._replace(fields=fields, unreadable=footer.unreadable | unreadable)

    def _complete(self, fields: Fields, partition_ids: frozenset[int]) -> tuple[Fields, dict[str, str]]:
        if field_ids(fields) == {-1}:
            fields = _mapped(fields, self._mapping)
        present = field_ids(fields)
        if present == {-1}:
            return fields, {}
        column_ids = self._columns.column_ids
        lacking = ((self._columns.with_default | partition_ids) & column_ids.keys()) - present
        blocked = {column_ids[each] for each in lacking}
        fields += tuple(Field(each, _stored_name(each), VOID) for each in sorted(blocked - present))
        return fields, {field.name: _NOT_IN_FILE for field in fields if field.id in blocked}


def _mapped(fields: Fields, mapping: Sequence[Json]) -> Fields:
    mapped = []
    for field in fields:
        entry = _entry(mapping, field.name)
        field_id = entry.get("field-id")
        mapped.append(
            replace(field, id=-1 if field_id is None else field_id, type=_mapped_type(field.type, entry))
        )
    return tuple(mapped)


def _mapped_type(of: DataType, entry: Json) -> DataType:
    inner = entry.get("fields") or ()
    if of.fields:
        return replace(of, fields=_mapped(of.fields, inner))
    key = of.key and _mapped_type(of.key, _entry(inner, "key"))
    element = of.element and _mapped_type(of.element, _entry(inner, "value" if of.key else "element"))
    return replace(of, key=key, element=element)


def _entry(mapping: Sequence[Json], name: str) -> Json:
    return next((each for each in mapping if name in each["names"]), {})
