"""Which fields a data file holds, resolved through the schema it was written under."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from spark_de.errors import CorruptTable, Unsupported
from spark_de.format import options
from spark_de.format.metadata.manifest import FROM_COMPACTION, DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import BINARIES, SYSTEM_FIELDS, TEXTS, DataType, Field


def _weight(of: DataType) -> int:
    if of.fields:
        return sum(_weight(member.type) for member in of.fields)
    if of.element is not None:
        return (of.size or 32) * _weight(of.element)
    return 4 if of.kind in TEXTS or of.kind in BINARIES else 1


@dataclass(frozen=True)
class Contents:
    """`fields` are as the file's own schema has them, by id, in physical order.

    A struct in `partial` lists only the members that the file holds.
    """

    fields: dict[int, Field]
    partial: frozenset[int] = frozenset()

    @cached_property
    def position(self) -> dict[int, int]:
        return {field_id: index for index, field_id in enumerate(self.fields)}

    @cached_property
    def weights(self) -> dict[int, int]:
        """Rough ones, for sharing a file's size among its columns."""
        return {field_id: _weight(field.type) for field_id, field in self.fields.items()}

    @cached_property
    def weight(self) -> int:
        return max(sum(self.weights.values()), 1)

    def holds(self, field_id: int, member_id: int | None = None) -> bool:
        if field_id not in self.partial:
            return field_id in self.fields
        return any(member.id == member_id for member in self.fields[field_id].type.fields)


@dataclass(slots=True)
class GroupFile:
    """A data file together with what it holds."""

    file: DataFile
    contents: Contents

    @property
    def rows(self) -> range:
        return self.file.rows

    def version(self, field_id: int) -> int:
        """The sequence number of the last write to a field; at worst a later one."""
        sequences = self.file.traits.column_sequences
        is_compacted = self.file.traits.source == FROM_COMPACTION
        if is_compacted and sequences and len(sequences) == len(self.contents.fields):
            return sequences[self.contents.position[field_id]]
        return self.file.max_sequence


def contents_of(file: DataFile, schema: Schema) -> Contents:
    """`schema` is the file's own."""
    if file.write_cols is None:
        fields = schema.normal_fields if options.OMIT_WRITE_COLS(schema.options) else schema.fields
        return Contents({field.id: field for field in fields})
    known = {field.name: field for field in SYSTEM_FIELDS} | schema.by_name
    held: dict[int, Field] = {}
    partial = set()
    for name in file.write_cols:
        if name in known:
            held[known[name].id] = known[name]
            continue
        head, _, tail = name.partition(".")
        members = {member.name: member for member in known[head].type.fields} if head in known else {}
        if tail.partition(".")[0] not in members or not options.NESTED_FIELDS(schema.options):
            raise CorruptTable(
                f"{file.name} is said to hold `{name}`, which schema-{schema.id} does not have."
            )
        if tail not in members:
            raise Unsupported(f"{file.name} holds `{name}`: struct members split more than one level deep.")
        struct = known[head]
        earlier = held[struct.id].type.fields if struct.id in partial else ()
        held[struct.id] = struct.with_members((*earlier, members[tail]))
        partial.add(struct.id)
    return Contents(held, frozenset(partial))


def write_cols_of(fields: Sequence[Field], schema: Schema) -> tuple[str, ...] | None:
    """The reverse of `contents_of`, for a new normal file."""
    if tuple(fields) == (schema.normal_fields if options.OMIT_WRITE_COLS(schema.options) else schema.fields):
        return None
    return column_names(fields, schema)


def column_names(fields: Sequence[Field], schema: Schema) -> tuple[str, ...]:
    """Column names, with `struct.member` for a struct of which only some members are meant."""
    names = []
    for field in fields:
        if is_partial(field, schema):
            names += [f"{field.name}.{member.name}" for member in field.type.fields]
        else:
            names.append(field.name)
    return tuple(names)


def holds_dropped(contents: Contents, schema: Schema) -> bool:
    """Whether a file holds a column, or a member of a struct, that the table no longer has."""
    for field in contents.fields.values():
        now = schema.by_id.get(field.id)
        if now is None and field.id not in (each.id for each in SYSTEM_FIELDS):
            return True
        if now and now.type != field.type and _member_ids(field) - _member_ids(now):
            return True
    return False


def _member_ids(field: Field) -> set[int]:
    return {member.id for part in field.type.walk() for member in part.fields}


def is_partial(field: Field, schema: Schema) -> bool:
    return len(field.type.fields) < len(schema.by_id.get(field.id, field).type.fields)
