"""The difference of two schemas as Paimon's schema changes, which are all that a REST catalog takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from spark_de.errors import Unsupported
from spark_de.format import options
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import DataType, Field, assign_ids, field_to_json

Change = dict[str, Any]
Path = tuple[str, ...]

#: Paimon lets nobody set these options. It enters a new column whose comment asks for it, and takes a dropped one out.
_DIRECTIVES = {
    options.BLOB_FIELDS.key: "__BLOB_FIELD",
    options.DESCRIPTOR_FIELDS.key: "__BLOB_DESCRIPTOR_FIELD",
    options.VIEW_FIELDS.key: "__BLOB_VIEW_FIELD",
}
_LEAVING = "being dropped"


def changes_between(old: Schema, new: Schema) -> list[Change]:
    """Those that turn `old` into `new`, field ids included."""
    if new.partition_keys != old.partition_keys:
        raise _inexpressible("changes the partition columns")
    difference = _Difference(new)
    difference.compare((), old.fields, new.fields)
    changes = [*difference.changes, *difference.additions(old.highest_field_id)]
    changes += [*difference.last_changes, *_moves(old, new)]
    if new.comment != old.comment:
        changes.append({"action": "updateComment", "comment": new.comment})
    implied = _DIRECTIVES if old.by_id.keys() != new.by_id.keys() else {}
    return changes + [change for change in _option_changes(old, new) if change["key"] not in implied]


def is_applied(stored: Schema, old: Schema, new: Schema) -> bool:
    """Whether `stored` is what the changes from `old` to `new` give. A server may add options of its own."""
    changed = (change["key"] for change in _option_changes(old, new))
    has_options = all(stored.options.get(key, "") == new.options.get(key, "") for key in changed)
    return has_options and stored.fields == new.fields and (stored.comment or None) == (new.comment or None)


class _Difference:
    def __init__(self, new: Schema) -> None:
        self._new = new
        self.changes: list[Change] = []
        #: Those that follow the additions.
        self.last_changes: list[Change] = []
        #: New fields, each with the path of its struct and all members of that.
        self._added: list[tuple[Field, Path, Sequence[Field]]] = []

    def compare(self, parent: Path, old: Sequence[Field], new: Sequence[Field]) -> None:
        before = {field.id: field for field in old}
        after = {field.id: field for field in new}
        kept = [key for key in before if key in after]
        if parent and kept != [key for key in after if key in before]:
            raise _inexpressible("moves a member within its struct")
        dropped = [field for field in old if field.id not in after]
        if not kept:  # one must stay until the new ones are there, and a BLOB cannot be renamed
            last = next(field for field in dropped if not field.type.has_blobs)
            dropped.remove(last)
            self._add("renameColumn", (*parent, last.name), newName=_LEAVING)
            self.last_changes.append({"action": "dropColumn", "fieldNames": [*parent, _LEAVING]})
        for field in dropped:
            self._add("dropColumn", (*parent, field.name))
        self._rename(parent, {before[key].name: after[key].name for key in kept})
        for key in kept:
            self._compare_field((*parent, after[key].name), before[key], after[key])
        self._added += [(field, parent, new) for field in new if field.id not in before]

    def additions(self, highest_id: int) -> Iterator[Change]:
        """The server numbers them in the order in which they come."""
        ids = count(highest_id + 1)
        for field, parent, siblings in sorted(self._added, key=lambda each: each[0].id):
            if assign_ids(field, ids.__next__) != field or not field.type.nullable:
                raise _inexpressible(
                    f"adds `{field.name}` as NOT NULL, or under a field id of its own choice"
                )
            earlier = [each.name for each in siblings[: siblings.index(field)] if each.id < field.id]
            yield {
                "action": "addColumn",
                "fieldNames": [*parent, field.name],
                "dataType": field_to_json(field)["type"],
                "comment": field.description if parent else self._comment(field),
                "move": _move(field.name, earlier[-1] if earlier else None),
            }
            if field.default_value is not None:
                names = [*parent, field.name]
                yield {
                    "action": "updateColumnDefaultValue",
                    "fieldNames": names,
                    "newDefaultValue": field.default_value,
                }

    def _comment(self, column: Field) -> str | None:
        for key, directive in _DIRECTIVES.items():
            if column.name in options.names(self._new.options.get(key, "")):
                return f"{directive};{column.description or ''}"
        return column.description

    def _rename(self, parent: Path, names: dict[str, str]) -> None:
        renames = [(old, new) for old, new in names.items() if old != new]
        if any(new in names for _, new in renames):  # one takes a name that another gives up
            away = [(old, f"{old} (being renamed)") for old, _ in renames]
            renames = away + [(f"{old} (being renamed)", new) for old, new in renames]
        for old, new in renames:
            self._add("renameColumn", (*parent, old), newName=new)

    def _compare_field(self, path: Path, old: Field, new: Field) -> None:
        self._compare_type(path, old.type, new.type)
        if new.description != old.description:
            self._add("updateColumnComment", path, newComment=new.description)
        if new.default_value != old.default_value:
            self._add("updateColumnDefaultValue", path, newDefaultValue=new.default_value)

    def _compare_type(self, path: Path, old: DataType, new: DataType) -> None:
        if new.nullable != old.nullable:
            self._add("updateColumnNullability", path, newNullability=new.nullable)
        if replace(old, nullable=new.nullable) == new:
            return
        if old.kind == new.kind == "ROW":
            self.compare(path, old.fields, new.fields)
        elif old.kind == new.kind and old.kind in ("ARRAY", "MAP") and old.key == new.key:
            self._compare_type((*path, "element" if old.kind == "ARRAY" else "value"), old.item, new.item)
        elif not any(each.fields or each.element for each in (old, new)):
            json = field_to_json(Field(0, "", new))["type"]
            self._add("updateColumnType", path, newDataType=json, keepNullability=True)
        else:
            raise _inexpressible(f"turns `{'.'.join(path)}` from {old} into {new}")

    def _add(self, action: str, path: Path, **details: Any) -> None:
        self.changes.append({"action": action, "fieldNames": list(path), **details})


def _moves(old: Schema, new: Schema) -> Iterator[Change]:
    """Of columns. New ones are added in their places, which is enough unless the others change their order."""
    if [key for key in old.by_id if key in new.by_id] == [key for key in new.by_id if key in old.by_id]:
        return
    # The first goes to the front by way of the second place, since a move to where it stands is an error.
    first, second, *rest = new.by_name
    yield {"action": "updateColumnPosition", "move": _move(first, second)}
    yield {"action": "updateColumnPosition", "move": _move(first, None)}
    for earlier, name in zip((first, second, *rest), (second, *rest), strict=False):
        yield {"action": "updateColumnPosition", "move": _move(name, earlier)}


def _move(name: str, after: str | None) -> dict[str, str | None]:
    return {"fieldName": name, "referenceFieldName": after, "type": "FIRST" if after is None else "AFTER"}


def _option_changes(old: Schema, new: Schema) -> Iterator[Change]:
    for key in old.options:
        if key not in new.options:
            yield {"action": "removeOption", "key": key}
    for key, value in new.options.items():
        if old.options.get(key) != value:
            yield {"action": "setOption", "key": key, "value": value}


def _inexpressible(what: str) -> Unsupported:
    return Unsupported(
        f"A REST catalog has no schema change that {what}. Nothing was changed. Copy the rows into a new table."
    )
