"""Dataclasses and pydantic models, as types and as values."""

from __future__ import annotations

import collections.abc
import dataclasses
import datetime as dt
import enum
import types
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from spark_de.errors import InvalidInput
from spark_de.format.ddl import parse_type
from spark_de.format.types import DataType, Field

#: A subclass comes before its base.
_SCALARS = {
    bool: "boolean",
    int: "bigint",
    float: "double",
    str: "string",
    bytes: "binary",
    dt.datetime: "timestamp",
    dt.date: "date",
    dt.time: "time",
}
_LISTS = (list, set, frozenset, collections.abc.Sequence)
_MAPS = (dict, collections.abc.Mapping)


def is_record_class(kind: object) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields"))


def members(record: Any) -> dict[str, Any]:
    kind = type(record)
    names = (
        [each.name for each in dataclasses.fields(kind)]
        if dataclasses.is_dataclass(kind)
        else kind.model_fields
    )
    return {name: getattr(record, name) for name in names}


def fields_of(kind: Any, outer: tuple[type, ...] = ()) -> list[Field]:
    """Every one is nullable. `outer` are the classes that hold this one."""
    title = kind.__name__
    if kind in outer:
        raise InvalidInput(f"{title} contains itself, which no column type can.")
    if dataclasses.is_dataclass(kind):
        try:
            hints = get_type_hints(kind)
        except NameError as error:
            raise InvalidInput(f"The annotations of {title} cannot be resolved: {error}.") from None
        hints = {each.name: hints[each.name] for each in dataclasses.fields(kind)}
    else:
        hints = {name: each.annotation for name, each in kind.model_fields.items()}
    return [
        Field(-1, name, _type_of(hint, f"{title}.{name}", (*outer, kind))) for name, hint in hints.items()
    ]


def _type_of(hint: Any, name: str, outer: tuple[type, ...]) -> DataType:
    origin = get_origin(hint)
    parts = get_args(hint)
    if origin is Annotated or origin in _LISTS or (origin is tuple and parts[1:] == (...,)):
        inner = _type_of(parts[0], name, outer)
        return inner if origin is Annotated else DataType("ARRAY", element=inner)
    if origin in _MAPS:
        key, value = (_type_of(each, name, outer) for each in parts)
        return DataType("MAP", key=key, element=value)
    if is_record_class(hint):
        return DataType("ROW", fields=tuple(fields_of(hint, outer)))
    is_class = origin is None and isinstance(hint, type)
    choices = []
    if origin in (Union, types.UnionType):
        choices = list(parts)
    elif origin is Literal:
        choices = [type(each) for each in parts]
    elif is_class and issubclass(hint, enum.Enum):
        choices = [type(each.value) for each in hint]
    elif is_class and (base := next((each for each in _SCALARS if issubclass(hint, each)), None)):
        return parse_type(_SCALARS[base])
    found = {_type_of(each, name, outer) for each in choices if each is not type(None)}
    if len(found) != 1:
        raise InvalidInput(
            f"`{name}` is annotated as {hint}, which gives no one column type. Pass the type as DDL text."
        )
    return found.pop()
