"""Fit the columns of a source to the table's.

Paimon finds a file's columns by the names and types of the schema that the file was written under. So files
that spell or type a column otherwise than the table get a schema of their own, a *layout*, with the same field ids.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.ddl import to_ddl
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import INTEGERS, TIMESTAMPS, DataType, Field
from spark_de.format.widening import widens
from spark_de.interop.adopt.footers import VOID

Fields = tuple[Field, ...]


def united(known: Fields, found: Fields, where: str) -> Fields:
    """Columns match in any letter case. New ones come last and have no id yet.

    A declared column has its users' name as its description, and loses that once the source no longer lists it.
    """
    by_name = {field.name.lower(): replace(field, description=None) for field in known}
    _check_distinct(found, where)
    for field in found:
        old = by_name.get(field.name.lower())
        if old is None:
            by_name[field.name.lower()] = field
        else:
            of = _wider(old.type, field.type, field.description or field.name, where)
            by_name[field.name.lower()] = replace(old, type=of, description=field.description)
    return tuple(by_name.values())


def listed(known: Fields) -> Fields:
    """Without the columns and members that the source has dropped. One that comes back is another column."""
    is_declared = any(field.description for field in known)
    kept = (field for field in known if field.description or not is_declared)
    return tuple(replace(field, type=_with_members(field.type, listed)) for field in kept)


def rewritten_as(known: Fields, found: Fields) -> Fields:
    """For a source that has replaced all its files, where a column is known by the name that its users see.

    Delta gives the columns of a replaced schema new names in the files. One that has an unrelated type now is left out.
    """
    stored = {field.name.lower(): field for field in found}
    known_names = {field.name.lower() for field in known}
    visible = {_visible_name(f): f for f in found if f.name.lower() not in known_names}
    kept = []
    for old in known:
        new = stored.get(old.name.lower()) or visible.get(_visible_name(old))
        if new is None:
            kept.append(old)
            continue
        with suppress(InvalidInput):
            of = _rewritten_type(old.type, new.type)
            _wider(of, new.type, new.name, "")
            kept.append(replace(old, name=new.name, type=of))
    return tuple(kept)


def _visible_name(field: Field) -> str:
    return (field.description or field.name).lower()


def _rewritten_type(old: DataType, new: DataType) -> DataType:
    if old.kind == new.kind == "ROW":
        members = rewritten_as(old.fields, new.fields)
        return replace(old, fields=members) if len(members) == len(old.fields) else old
    if old.kind == new.kind and old.element:
        key = old.key and new.key and _rewritten_type(old.key, new.key)
        return replace(old, key=key, element=_rewritten_type(old.item, new.item))
    return old


def _with_members(of: DataType, change: Callable[[Fields], Fields]) -> DataType:
    """`change` is applied to the members of the outermost structs in it."""
    if of.fields:
        return replace(of, fields=change(of.fields))
    key = of.key and _with_members(of.key, change)
    return replace(of, key=key, element=of.element and _with_members(of.element, change))


def _check_distinct(fields: Fields, where: str) -> None:
    for members in (fields, *(part.fields for field in fields for part in field.type.walk())):
        if len({member.name.lower() for member in members}) < len(members):
            names = ", ".join(f"`{member.name}`" for member in members)
            raise InvalidInput(f"Some of {names} in {where} differ only in letter case. Rename one.")


def _widens(old: DataType, new: DataType) -> bool:
    """Delta also widens a date to its midnight."""
    return widens(old, new) or (old.kind, new.kind) == ("DATE", "TIMESTAMP")


def _wider(old: DataType, new: DataType, name: str, where: str) -> DataType:
    if VOID in (old, new):
        return new if old == VOID else old
    if old.kind == new.kind == "ROW":
        return replace(old, fields=united(old.fields, new.fields, where))
    if old.kind == new.kind and old.element:
        key = old.key and new.key and _wider(old.key, new.key, name, where)
        return replace(old, key=key, element=_wider(old.item, new.item, name, where))
    if not old.fields and not old.element:
        if _widens(new, old):
            return old
        if _widens(old, new):
            return new
    raise _mismatch(name, new, old, where)


def _mismatch(name: str, found: DataType, wanted: DataType, where: str) -> InvalidInput:
    return InvalidInput(
        f"`{name}` is {_ddl(found)} in {where}, but {_ddl(wanted)} elsewhere, and neither "
        "holds all values of the other. Write it with one type throughout."
    )


def _mapped(of: DataType, change: Callable[[Field], Field], leaf: Callable[[DataType], DataType]) -> DataType:
    """`change` is applied to each member, after its type; `leaf` to each type that has no parts."""
    if not of.fields and not of.element:
        return leaf(of)
    key = of.key and _mapped(of.key, change, leaf)
    element = of.element and _mapped(of.element, change, leaf)
    members = tuple(change(replace(each, type=_mapped(each.type, change, leaf))) for each in of.fields)
    return replace(of, key=key, element=element, fields=members)


def _settled(of: DataType) -> DataType:
    """As Spark has it, in microseconds at least."""

    def leaf(of: DataType) -> DataType:
        return replace(of, size=max(of.size, 6)) if of.kind in TIMESTAMPS else of

    return _mapped(of, lambda field: field, leaf)


def _without_void(of: DataType) -> DataType:
    """A column is text until the source gives it a type."""
    return _mapped(of, lambda field: field, lambda leaf: DataType("STRING") if leaf == VOID else leaf)


def _ddl(of: DataType) -> str:
    return to_ddl(_without_void(_settled(of)))


def unnumbered(field: Field) -> Field:
    return replace(
        field, id=-1, type=_mapped(field.type, lambda member: replace(member, id=-1), lambda of: of)
    )


def numbered(fields: Fields, highest_id: int) -> tuple[Fields, int]:
    """With settled types, and ids for those that have none. Also gives the highest id afterwards."""
    ids = count(highest_id + 1)

    def number(field: Field) -> Field:
        return field if field.id >= 0 else replace(field, id=next(ids))

    typed = [number(replace(field, type=_settled(field.type))) for field in fields]
    return tuple(replace(f, type=_mapped(f.type, number, lambda of: of)) for f in typed), next(ids) - 1


def for_users(field: Field) -> Field:
    """A source's column under the names that its users know."""

    def named(field: Field) -> Field:
        return replace(field, name=field.description or field.name, description=None)

    return named(replace(field, type=_mapped(_without_void(field.type), named, lambda of: of)))


def followed(own: Fields, before: Fields, after: Fields) -> Fields:
    """The table's columns, with how the source's changed from `before` to `after`. Users' own changes stay."""
    result = {field.id: field for field in own}
    earlier = {field.id: field for field in before}
    for new in after:
        old = earlier.get(new.id)
        if old is None:
            result[new.id] = for_users(new)
        elif old.description and not new.description:
            result.pop(new.id, None)
        elif old != new and new.id in result:
            field = result[new.id]
            name = for_users(new).name if field.name == for_users(old).name else field.name
            result[new.id] = replace(field, name=name, type=_grown(field.type, old.type, new.type))
    names = [field.name.lower() for field in result.values()]
    for field in result.values() if len(set(names)) < len(names) else ():
        if names.count(field.name.lower()) > 1:
            raise InvalidInput(
                f"The source now has a column `{field.name}`, and so does the table. Rename or drop the table's, "
                "then sync again."
            )
    return tuple(result.values())


def _grown(own: DataType, old: DataType, new: DataType) -> DataType:
    if old == VOID:
        return for_users(Field(-1, "", new)).type
    if own.kind == "ROW":
        return replace(own, fields=followed(own.fields, old.fields, new.fields))
    if own.element:
        key = own.key and old.key and new.key and _grown(own.key, old.key, new.key)
        return replace(own, key=key, element=_grown(own.item, old.item, new.item))
    return new if _widens(own, new) else own


def as_stored(
    own: Fields,
    source: Fields,
    in_file: Fields,
    names_by_id: Mapping[int, str],
    unreadable: Mapping[str, str],
) -> Fields:
    """The table's columns that a file holds, with the names and types that they have there.

    A source with `names_by_id` finds its columns by Parquet's field ids. `unreadable` has reasons by name,
    as the file or the source has it.
    """
    held = []
    for field, origin, found in _paired(own, source, in_file, names_by_id):
        reason = unreadable.get(origin.name) or unreadable.get(found.name)
        try:
            of = None if reason else _stored_type(field.type, origin.type, found.type, names_by_id)
        except _OtherType:
            of = None
            is_declared = str(field.type) == str(for_users(origin).type)
            other = (
                f"the source declares {_ddl(origin.type)}"
                if is_declared
                else f"the table has made it {_ddl(field.type)}"
            )
            reason = f"It is {_ddl(found.type)} there, but {other}. Write it with one type throughout."
        if reason:
            held.append(adopted.unreadable(field.id, found.name, reason))
        elif of:
            held.append(Field(field.id, found.name, of))
    return tuple(held)


class _OtherType(Exception):
    """A file's values do not fit their column."""


def _paired(
    own: Fields, source: Fields, in_file: Fields, names_by_id: Mapping[int, str]
) -> Iterator[tuple[Field, Field, Field]]:
    """Each field that a file has: as the table, the source and the file have it."""
    origins = {field.id: field for field in source}
    by_name = {(names_by_id.get(f.id, "") if names_by_id else f.name).lower(): f for f in in_file}
    for field in own:
        origin = origins.get(field.id)
        if origin and (found := by_name.get(origin.name.lower())):
            yield field, origin, found


def _stored_type(
    own: DataType, origin: DataType, found: DataType, names_by_id: Mapping[int, str]
) -> DataType | None:
    """None if the file has nothing of it that the table would read."""
    if found == VOID or _lacks_annotation(found, origin):
        return own
    if own.kind == found.kind == "ROW":
        has_ids = any(member.id >= 0 for member in found.fields)  # the members of a Spark ML vector have none
        ids = names_by_id if has_ids else {}
        members = tuple(
            Field(member.id, stored.name, of)
            for member, theirs, stored in _paired(own.fields, origin.fields, found.fields, ids)
            if (of := _stored_type(member.type, theirs.type, stored.type, ids))
        )
        return replace(own, fields=members) if members else None
    if own.kind == found.kind and own.element:
        key = (
            own.key and origin.key and found.key and _stored_type(own.key, origin.key, found.key, names_by_id)
        )
        element = _stored_type(own.item, origin.item, found.item, names_by_id)
        return replace(own, key=key or own.key, element=element) if element else None
    if own.kind in TIMESTAMPS and found.kind in TIMESTAMPS:  # a Delta log, not the file, says which kind
        found = replace(found, kind=own.kind)
    if found.fields or found.element or not _widens(found, own):
        raise _OtherType
    return found


def _lacks_annotation(found: DataType, declared: DataType) -> bool:
    """Whether the file stores the declared type as Parquet does, but does not name it."""
    if declared.kind == "VARIANT":
        names = {member.name for member in found.fields}
        return "metadata" in names and names <= {"metadata", "value", "typed_value"}
    is_small_integer = found.kind == "INT" and declared.kind in INTEGERS[:2]
    return is_small_integer or (found.kind, declared.kind) == ("BYTES", "STRING")


class Layouts:
    """Finds a schema for each file: one that the table has, or one of as few new ones as serve."""

    def __init__(self, own: Schema, earlier: Callable[[], Iterable[Schema]]) -> None:
        self._own = own
        self._earlier = earlier
        self._chosen: dict[Fields, int | None] = {}
        #: They take the ids after that of the table's schema.
        self._new: list[dict[int, Field]] = []

    def choose(self, held: Fields) -> int | None:
        """The id of the schema, or None for the table's own."""
        if held not in self._chosen:
            self._chosen[held] = None if _fits(held, self._own) else self._other(held)
        return self._chosen[held]

    def new_schemas(self) -> Sequence[Schema]:
        return [
            replace(
                self._own, id=self._own.id + 1 + index, fields=(*fields.values(), *self._own.partition_fields)
            )
            for index, fields in enumerate(self._new)
        ]

    def _other(self, held: Fields) -> int:
        for schema in self._earlier():
            if _fits(held, schema) and schema.partition_fields == self._own.partition_fields:
                return schema.id
        for name in {field.name for field in held}.intersection(self._own.partition_keys):
            raise Unsupported(
                f"The source's files store another column under the name of its partition column `{name}`. Read "
                "it with Spark and append the rows."
            )
        given = {field.id: field for field in held}
        for index, fields in enumerate(self._new):
            both = fields | given
            is_distinct = len({field.name.lower() for field in both.values()}) == len(both)
            if is_distinct and both == given | fields:
                fields.update(given)
                return self._own.id + 1 + index
        self._new.append(given)
        return self._own.id + len(self._new)


def _fits(held: Fields, schema: Schema) -> bool:
    pairs = ((field, schema.by_id.get(field.id)) for field in held)
    return all(own and _spelling(own) == _spelling(field) for field, own in pairs)


def _spelling(field: Field) -> tuple[str, str, str | None]:
    return field.name, str(field.type), adopted.why_unreadable(field)
