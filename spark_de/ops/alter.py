"""Schema changes, as functions from a state to its next schema. `create.alter` publishes them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import declarations, options
from spark_de.format.ddl import parse_path, to_ddl
from spark_de.format.defaults import stored_default
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema, find
from spark_de.format.options import column_options, java_rules, retention
from spark_de.format.types import DataType, Field, assign_ids, quote
from spark_de.format.widening import widens
from spark_de.ops.create import refuse_deltas_guards
from spark_de.read.state import TableState

Siblings = tuple[Field, ...]

_INNER_NAMES = {"ARRAY": "element", "MAP": "value"}
_INNER = -1  # stands for their field id


def _parts(field: Field) -> Siblings:
    """A struct's members. Paimon calls what an array holds `element`, and what a map holds `value`."""
    name = _INNER_NAMES.get(field.type.kind)
    return (Field(_INNER, name, field.type.item),) if name else field.type.fields


def _with_parts(field: Field, parts: Siblings) -> Field:
    if field.type.kind in _INNER_NAMES:
        return replace(field, type=replace(field.type, element=parts[0].type))
    return field.with_members(parts)


def _edit(fields: Siblings, parents: Sequence[Field], change: Callable[[Siblings], Siblings]) -> Siblings:
    """Change the list of fields that lies inside `parents`."""
    if not parents:
        return change(fields)
    return tuple(
        _with_parts(f, _edit(_parts(f), parents[1:], change)) if f.id == parents[0].id else f for f in fields
    )


def _path(schema: Schema, name: str) -> tuple[Field, ...]:
    """Unlike `Schema.path`, it also leads through arrays and maps."""
    is_whole = any(each.name.lower() == name.lower() for each in schema.fields)
    first, *rest = [name] if is_whole else parse_path(name)
    path = [schema.column(first, system=True)]
    for part in rest:
        if not _parts(path[-1]):
            raise InvalidInput(f"`{path[-1].name}` is not a struct, so it has no member `{part}`.")
        path.append(find(_parts(path[-1]), part, f"member of `{path[-1].name}` named"))
    return tuple(path)


def _swap(schema: Schema, path: Sequence[Field], new: Field | None) -> Schema:
    def change(siblings: Siblings) -> Siblings:
        return tuple(filter(None, (new if each.id == path[-1].id else each for each in siblings)))

    return replace(schema, fields=_edit(schema.fields, path[:-1], change))


def _place(siblings: Siblings, field: Field, first: bool, after: str | None) -> Siblings:
    if first and after is not None:
        raise InvalidInput("Give either `first` or `after`, not both.")
    others = tuple(each for each in siblings if each.id != field.id)
    index = 0 if first else len(others) if after is None else others.index(find(others, after)) + 1
    return (*others[:index], field, *others[index:])


def has_column(schema: Schema, name: str) -> bool:
    try:
        return bool(_path(schema, name))
    except InvalidInput:
        return False


def _existing(schema: Schema, name: str, verb: str | None = None) -> tuple[Field, ...]:
    path = _path(schema, name)
    if path[-1].id == _INNER:
        raise InvalidInput(
            f"`{name}` is not a column or a member. Change the type of `{path[0].name}` instead."
        )
    if path[0].id not in schema.by_id:
        raise InvalidInput(f"`{path[0].name}` is a system column and cannot be changed.")
    if verb and path[0].name in schema.partition_keys:
        raise InvalidInput(f"`{path[0].name}` is a partition column and cannot be {verb}.")
    return path


def _new_name(schema: Schema, name: str) -> tuple[tuple[Field, ...], str]:
    """A dotted name adds a member if its first part is a struct; otherwise it is the name itself."""
    try:
        *parents, own = parse_path(name)
    except InvalidInput:
        return (), name
    if not parents:
        return (), own if name.startswith("`") else name
    if not any(f.name.lower() == parents[0].lower() and _parts(f) for f in schema.fields):
        return (), name
    path = _path(schema, ".".join(map(quote, parents)))
    if path[-1].type.kind != "ROW":
        raise InvalidInput(f"`{path[-1].name}` is not a struct, so it cannot get a member `{own}`.")
    return path, own


def add_column(schema: Schema, field: Field, *, first: bool = False, after: str | None = None) -> Schema:
    """A new field id, so that the values of a dropped column of that name stay gone."""
    parents, name = _new_name(schema, field.name)
    return _add(schema, parents, replace(field, name=name), first, after)


def add_missing(schema: Schema, fields: Iterable[Field]) -> Schema:
    """Add, as nullable, those of `fields` that the table lacks, and the members that its structs lack."""
    return _add_missing(schema, (), schema.fields + schema.system_fields, fields)


def _add_missing(schema: Schema, parents: Siblings, known: Siblings, fields: Iterable[Field]) -> Schema:
    by_name = {each.name.lower(): each for each in known}
    for field in fields:
        own = by_name.get(field.name.lower())
        if own is None:
            added = replace(field, type=replace(field.type, nullable=True), default_value=None)
            by_name[field.name.lower()] = added
            schema = _add(schema, parents, added, False, None)
        elif own.type.kind == field.type.kind:
            schema = _add_missing(schema, (*parents, own), _parts(own), _given_parts(own, field))
    return schema


def _given_parts(own: Field, given: Field) -> Siblings:
    """Spark calls the members of `struct('a', 'b')` col1 and col2. Those go by position, and are no new members."""
    known, parts = _parts(own), _parts(given)
    names = {each.name.lower() for each in known}
    if not any(each.name == f"col{place}" and each.name not in names for place, each in enumerate(parts, 1)):
        return parts
    is_extension = [each.name for each in parts[: len(known)]] == [each.name for each in known]
    if is_extension:
        return parts
    return tuple(replace(each, name=real.name) for real, each in zip(known, parts, strict=False))


def replace_columns(schema: Schema, fields: Sequence[Field], kept: Collection[str]) -> Schema:
    """For a table whose rows are all replaced. The columns named in `kept` keep their ids and types."""
    for key in schema.partition_keys:
        if key.lower() not in kept:
            raise Unsupported(
                f"The partition column `{key}` cannot be dropped or retyped, as the table's history depends on "
                "it. Drop the table and create it again."
            )
    for field in schema.fields:
        if field.name.lower() not in kept:
            schema = _follow_name(_swap(schema, [field], None), [field], None)
    schema = add_missing(schema, fields)
    return replace(schema, fields=tuple(schema.column(field.name) for field in fields))


def restore_columns(schema: Schema, old: Schema) -> Schema:
    """With the columns and the comment of an earlier schema, and with the options that describe those columns."""
    kept = {key: text for key, text in schema.options.items() if not column_options.describes_columns(key)}
    back = {key: text for key, text in old.options.items() if column_options.describes_columns(key)}
    if old.vector_ids != replace(old, options=kept | back).vector_ids:
        raise InvalidInput(
            f"That version's vectors were stored under another `{options.VECTOR_FORMAT.key}`. Set it back first."
        )
    return replace(schema, fields=old.fields, comment=old.comment, options=kept | back)


def _add(schema: Schema, parents: Sequence[Field], field: Field, first: bool, after: str | None) -> Schema:
    if not field.type.nullable:
        raise InvalidInput(
            f"Existing rows have no value for `{field.name}`, so it cannot be added as NOT NULL."
        )
    field, stored = declarations.new_column(field, schema.options)
    if field.default_value is not None:
        raise InvalidInput(
            f"Existing rows would read `{field.name}` as NULL, not as its default. Add the column without one, then "
            "set the default for new rows, and update the old ones."
        )
    if parents and (field.type.has_blobs or stored != schema.options):
        raise InvalidInput(f"`{field.name}` cannot be declared inside a struct. Add it as a column.")
    ids = count(schema.highest_field_id + 1)
    numbered = assign_ids(field, ids.__next__)
    fields = _edit(schema.fields, parents, lambda siblings: _place(siblings, numbered, first, after))
    return replace(schema, fields=fields, highest_field_id=next(ids) - 1, options=stored)


def drop_column(state: TableState, name: str) -> Schema:
    path = _existing(state.schema, name, "dropped")
    if len(path[-2].type.fields if len(path) > 1 else state.schema.fields) == 1:
        raise InvalidInput(f"`{name}` is the only one left. Drop its struct or its table instead.")
    if path[0] in adopted.key_fields(state.schema):
        raise InvalidInput(f"`{name}` is the key by which the table follows its source. Call detach() first.")
    _check_unindexed(state, path[0], "drop")
    return _follow_name(_swap(state.schema, path, None), path, None)


def rename_column(state: TableState, name: str, new_name: str) -> Schema:
    path = _existing(state.schema, name, "renamed")
    if path[-1].type.has_blobs:
        raise InvalidInput(f"Paimon finds BLOB files by column name, so `{name}` cannot be renamed.")
    return _follow_name(_swap(state.schema, path, replace(path[-1], name=new_name)), path, new_name)


def _follow_name(schema: Schema, path: Sequence[Field], new: str | None) -> Schema:
    """Paimon refuses a schema whose options name a column that it lacks."""
    if len(path) > 1:
        return schema
    return replace(schema, options=column_options.follow(schema.options, path[0].name, new))


def _check_unindexed(state: TableState, field: Field, verb: str) -> None:
    if any(file.covers and field.id in file.covers.field_ids for file in state.index_files):
        raise InvalidInput(f"`{field.name}` has an index. Drop the index before you {verb} the column.")


def alter_column(
    state: TableState,
    name: str,
    *,
    to: DataType | None = None,
    comment: str | None = None,
    nullable: bool | None = None,
    default: str | None = None,
    first: bool = False,
    after: str | None = None,
) -> Schema:
    """`default` is an SQL constant. The text NULL drops the default."""
    path = _existing(state.schema, name, "given another type" if to else None)
    field = path[-1]
    if to is not None:
        _check_unindexed(state, path[0], "retype")
        if field.type.has_blobs and to_ddl(to) != to_ddl(field.type):
            raise InvalidInput(
                f"`{name}` holds BLOBs, so its type cannot change. Add a column of the new type."
            )
        field = replace(field, type=_widened(field.type, to, name))
    if nullable is False and field.type.nullable:
        raise InvalidInput(f"`{name}` may hold NULLs already, so it cannot become NOT NULL.")
    if nullable:
        field = replace(field, type=replace(field.type, nullable=True))
    if default is not None:
        if len(path) > 1:
            raise InvalidInput(
                f"`{name}` is a member of a struct. Give the default to `{path[0].name}` as a whole."
            )
        if not isinstance(default, str):
            raise InvalidInput(f'A default is SQL text, such as "12" or "\'none\'", not {default!r}.')
        field = replace(field, default_value=stored_default(field, default))
    if comment is not None:
        if comment.strip().startswith(("__BLOB", "__VECTOR")):
            raise InvalidInput(
                f"A comment declares a BLOB or a vector only for a new column, and `{name}` exists."
            )
        field = replace(field, description=comment or None)
    schema = _swap(state.schema, path, field)
    if first or after is not None:
        moved = _edit(schema.fields, path[:-1], lambda siblings: _place(siblings, field, first, after))
        schema = replace(schema, fields=moved)
    return schema


def _widened(old: DataType, new: DataType, name: str) -> DataType:
    """`new`, with the field ids and nullability of `old`."""
    if old.kind == new.kind == "ROW" and [f.name for f in old.fields] == [f.name for f in new.fields]:
        pairs = zip(old.fields, new.fields, strict=True)
        return replace(old, fields=tuple(replace(a, type=_widened(a.type, b.type, name)) for a, b in pairs))
    if old.kind == new.kind and old.kind in ("ARRAY", "MAP"):
        key = old.key and new.key and _widened(old.key, new.key, name)
        return replace(old, key=key, element=_widened(old.item, new.item, name))
    if old.fields or old.element or not widens(old, new):
        if to_ddl(old) == to_ddl(new):
            return old
        raise InvalidInput(
            f"`{name}` cannot change from {to_ddl(old)} to {to_ddl(new)}, which could lose values. "
            "Add a column of the new type and fill it with update()."
        )
    return replace(new, nullable=old.nullable)


def set_options(state: TableState, changes: Mapping[str, object]) -> Schema:
    """A value of None removes the option."""
    old = state.schema
    given = options.as_text({key: value for key, value in changes.items() if value is not None})
    refuse_deltas_guards(given)
    unchanged = {key: value for key, value in old.options.items() if key not in changes}
    new = replace(old, options=retention.stated_for_paimon(unchanged | given))
    if options.SNAPSHOTS_MIN.key not in changes:
        new = _with_minimum_lowered(old, new)
    fixed = options.IMMUTABLE | (options.FIXED_ONCE_WRITTEN if state.snapshot else frozenset())
    known = {option.key: option for option in options.ALL}
    faulty = {fault.key for fault in java_rules.faults(old)}
    for key in sorted(fixed.intersection(changes)):
        before, after = (known[key](s.options) if key in known else s.options.get(key) for s in (old, new))
        is_mended = key in faulty and old.blob_ids == new.blob_ids
        if before != after and not is_mended:
            raise InvalidInput(
                f"The option `{key}` is fixed when a table is created. Copy the rows to a new table."
            )
    if options.NESTED_FIELDS(old.options) and not options.NESTED_FIELDS(new.options):
        raise InvalidInput(f"`{options.NESTED_FIELDS.key}` cannot be turned off: files may depend on it.")
    if state.snapshot and old.vector_ids != new.vector_ids:
        raise InvalidInput(
            f"`{options.VECTOR_FORMAT.key}` cannot be added or removed once vectors are stored."
        )
    if state.deletions and not options.DELETION_VECTORS(new.options):
        raise InvalidInput("Turning deletion vectors off would bring rows back. Materialize them first.")
    return new


def _with_minimum_lowered(old: Schema, new: Schema) -> Schema:
    """A minimum of snapshots that equals the maximum, as one that a low maximum brought along, follows it down."""
    least = options.SNAPSHOTS_MIN(old.options)
    most = options.SNAPSHOTS_MAX(new.options)
    if most and most < least == options.SNAPSHOTS_MAX(old.options):
        return replace(new, options={**new.options, options.SNAPSHOTS_MIN.key: str(most)})
    return new
