"""A function or some SQL finds its inputs and their members by name, so a rename can mislead it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from spark_de.format.types import Field

#: Field ids with their names.
Members = tuple[tuple[int, str], ...]


def of(fields: Iterable[Field]) -> Members:
    """At any depth."""
    parts = (part for field in fields for part in field.type.walk())
    return tuple((member.id, member.name) for part in parts for member in part.fields)


def decode(raw: Iterable[Sequence[object]]) -> Members:
    return tuple((int(str(key)), str(name)) for key, name in raw)


def renamed(declared: Members | None, fields: Iterable[Field]) -> str | None:
    """Says which one, if any has another name now."""
    now = dict(of(fields))
    for key, name in declared or ():
        if now.get(key, name) != name:
            return f"the struct field `{name}` is now called `{now[key]}`"
    return None


def are_swapped(names: Sequence[str], field_ids: Sequence[int], fields: Iterable[Field]) -> bool:
    """Whether one of the names that some columns had is now that of another."""
    earlier = dict(zip(names, field_ids, strict=True))
    return any(earlier.get(field.name, field.id) != field.id for field in fields)
