"""Declared columns: their lineage, kept in table options that Paimon ignores. Never code."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from dataclasses import field as attribute
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import pyarrow as pa

from spark_de import expr
from spark_de.backfill.calls.digest import digest_of, name_of
from spark_de.backfill.calls.function import Function
from spark_de.backfill.job import with_columns
from spark_de.columns import members
from spark_de.columns.members import Members
from spark_de.errors import CorruptTable, InvalidInput, Unsupported
from spark_de.format.arrow_types import arrow_schema, to_arrow
from spark_de.format.features import check_columns, check_evolvable
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import DataType, Field
from spark_de.ops.edit.actions import assigned_paths
from spark_de.read.scan import query
from spark_de.values.conform import check_assignable
from spark_de.values.hashing import digest

_PREFIX = "spark-de.derived."
DEFAULT_VERSION = "1"
#: The key under which `Definition.earlier_digest` is stored.
_EARLIER_DIGEST = "outline"


@dataclass(frozen=True)
class Definition:
    """`names` are those that the inputs had when it was made, so a rename disturbs no function or SQL."""

    inputs: tuple[int, ...]
    names: tuple[str, ...]
    version: str
    function: str | None = None
    batch_format: str = "arrow"
    blobs: str = "bytes"
    sql: str | None = None
    time_zone: str | None = None
    #: The function digest, or empty if the user gave a version. Release 0.1 stored none.
    digest: str | None = None
    #: The function digest as release 0.1 computed it. It is part of the key of the column's checkpoints.
    earlier_digest: str | None = None
    #: Whether `sql` lies outside the expression subset.
    needs_spark: bool | None = None
    #: Whether `sql` has a window, so that a value depends on other rows too.
    reads_all_rows: bool | None = None
    #: For a function with several results: their names, and the place of this column's.
    returned: tuple[str, ...] | None = None
    place: int | None = None
    #: Those of the inputs, as the values were computed. A refresh notes any that are missing.
    members: Members | None = attribute(default=None, compare=False)
    #: How often it was declared anew after a member had been renamed, or the inputs had swapped names.
    renames: int | None = None

    @property
    def lacks_digest(self) -> bool:
        """Whether release 0.1 stored it, for a function that may have been given no version."""
        return self.sql is None and self.digest is None and self.version == DEFAULT_VERSION


class Analysed(NamedTuple):
    """What some SQL reads, and what it gives."""

    inputs: tuple[Field, ...]
    type: DataType | None
    reads_all_rows: bool = False


@dataclass(frozen=True)
class Declared:
    """A definition with the columns it has in one schema. An input that was dropped is left out."""

    field: Field
    definition: Definition
    inputs: tuple[Field, ...]

    @property
    def dropped(self) -> tuple[str, ...]:
        own = self.definition
        kept = {field.id for field in self.inputs}
        return tuple(name for key, name in zip(own.inputs, own.names, strict=True) if key not in kept)

    @property
    def recipe(self) -> str:
        """Changes whenever the same input values could give another output."""
        own = self.definition
        shapes = [shape(field.type) for field in (*self.inputs, self.field)]
        parts = (own.inputs, own.version, own.function, own.sql, own.time_zone, shapes)
        returned = (own.returned, own.place) if own.returned else ()
        renames = (own.renames,) if own.renames else ()
        return digest(*parts, *returned, *renames)

    def is_computed_with(self, other: Declared) -> bool:
        """Whether one call gives both."""
        if not self.definition.returned:
            return self == other
        return replace(self.definition, place=None) == replace(other.definition, place=None)

    @property
    def needs_spark(self) -> bool:
        """The subset may have grown since the column was declared."""
        if self.definition.needs_spark:
            try:
                self.sql_function()
            except (Unsupported, InvalidInput):
                return True
        return False

    def sql_function(self) -> Callable[[pa.RecordBatch], pa.Array]:
        own = self.definition
        assert own.sql is not None
        named = [replace(field, name=name) for field, name in zip(self.inputs, own.names, strict=True)]
        return expr.parse_value(own.sql, arrow_schema(named), own.time_zone or "UTC").evaluate


def shape(of: DataType) -> list[tuple[object, ...]]:
    return [(part.kind, part.size, part.scale, [member.id for member in part.fields]) for part in of.walk()]


def declared(schema: Schema) -> list[Declared]:
    """The declared columns, each after the columns that it reads."""
    found = {}
    for field in schema.fields:
        if definition := find(schema, field):
            inputs = tuple(schema.by_id[key] for key in definition.inputs if key in schema.by_id)
            found[field.id] = Declared(field, definition, inputs)
    try:
        order = list(TopologicalSorter({k: d.definition.inputs for k, d in found.items()}).static_order())
    except CycleError as error:
        path = " -> ".join(f"`{schema.by_id[key].name}`" for key in error.args[1])
        raise InvalidInput(f"A declared column cannot depend on itself: {path}.") from None
    return [found[key] for key in order if key in found]


def upstream(schema: Schema, field_ids: Iterable[int]) -> list[Declared]:
    """The declared ones of these columns and of those that they depend on, in the order of `declared`."""
    everything = declared(schema)
    wanted = set(field_ids)
    for each in reversed(everything):
        if each.field.id in wanted:
            wanted.update(each.definition.inputs)
    return [each for each in everything if each.field.id in wanted]


def option_of(field: Field) -> str:
    return f"{_PREFIX}{field.id}"


def find(schema: Schema, field: Field) -> Definition | None:
    text = schema.options.get(option_of(field))
    return None if text is None else _decode(text, field)


def _decode(text: str, field: Field) -> Definition:
    try:
        raw = json.loads(text)
        if _EARLIER_DIGEST in raw:
            raw["earlier_digest"] = raw.pop(_EARLIER_DIGEST)
        if "members" in raw:
            raw["members"] = members.decode(raw["members"])
        found = Definition(
            **raw | {key: tuple(raw[key]) for key in ("inputs", "names", "returned") if key in raw}
        )
        if found.returned and found.place not in range(len(found.returned)):
            raise ValueError(found.place)
        texts = (
            *found.names,
            *(found.returned or ()),
            found.version,
            found.digest or "",
            found.function if found.sql is None else found.sql,
        )
        pairs = zip(found.inputs, found.names, strict=True)
        if all(isinstance(each, str) for each in texts) and all(isinstance(key, int) for key, _ in pairs):
            return found
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise CorruptTable(
        f"The option `{option_of(field)}` is not a definition that this release can read. "
        f"Remove it with drop_definition({field.name!r})."
    )


def define_function(
    schema: Schema,
    columns: Mapping[str, DataType | None],
    code: Callable[..., Any],
    inputs: query.Columns,
    settings: Definition,
    *,
    has_version: bool,
) -> Schema:
    """`settings` has everything but the inputs and the function."""
    function = Function.of(code, settings.batch_format)
    query.wants_descriptors(schema, settings.blobs)
    if inputs is None:
        raise InvalidInput('Name the columns that the function reads, as in inputs=["text"].')
    if not columns:
        raise InvalidInput("Name at least one column to declare.")
    fields = query.select(schema, inputs)
    own = replace(
        settings, function=name_of(function.code), digest="" if has_version else whole_digest(function)
    )
    for place, (name, dtype) in enumerate(columns.items()):
        if len(columns) > 1:
            own = replace(own, returned=tuple(columns), place=place)
        schema = _define(schema, name, dtype, fields, own)
    return schema


def whole_digest(function: Function) -> str:
    found = digest_of(function.code)
    if found.opaque:
        raise InvalidInput(
            f"`{name_of(function.code)}` uses a {found.opaque[0]} that cannot be inspected, so a refresh could not "
            'tell whether it changed. Pass version="1", and a new version whenever its results change.'
        )
    return found.text


def define_sql(
    schema: Schema,
    name: str,
    dtype: DataType | None,
    found: Analysed,
    inputs: query.Columns,
    settings: Definition,
) -> Schema:
    if not found.inputs:
        raise InvalidInput("The SQL reads no column. Assign a constant with update().")
    if inputs is not None and set(query.select(schema, inputs)) != set(found.inputs):
        raise InvalidInput(f"The SQL reads {[field.name for field in found.inputs]}. Leave `inputs` out.")
    if dtype is None and not any(field.name.lower() == name.lower() for field in schema.fields):
        dtype = found.type
    own = replace(settings, batch_format="arrow", blobs="bytes", reads_all_rows=found.reads_all_rows or None)
    schema = _define(schema, name, dtype, found.inputs, own)
    if found.type:
        check_assignable(to_arrow(found.type), schema.column(name).type, name)
    return schema


def _define(
    schema: Schema, name: str, dtype: DataType | None, inputs: tuple[Field, ...], settings: Definition
) -> Schema:
    check_evolvable(schema)
    if system := [field.name for field in inputs if field.id not in schema.by_id]:
        raise InvalidInput(f"Maintenance changes `{system[0]}`, so a declared column cannot read it.")
    schema = with_columns(schema, {name: dtype})
    ((output,),) = assigned_paths(schema, [name])
    check_columns(schema, [output], "write")
    definition = replace(
        settings,
        inputs=tuple(field.id for field in inputs),
        names=tuple(field.name for field in inputs),
        members=members.of(inputs) or None,
        renames=_renames(schema, output, inputs),
    )
    schema = with_definition(schema, output, definition)
    declared(schema)
    return schema


def _renames(schema: Schema, output: Field, inputs: tuple[Field, ...]) -> int | None:
    with suppress(CorruptTable):  # the new definition replaces one that cannot be read
        if before := find(schema, output):
            is_swapped = members.are_swapped(before.names, before.inputs, inputs)
            is_renamed = is_swapped or members.renamed(before.members, inputs)
            return (before.renames or 0) + 1 if is_renamed else before.renames
    return None


def with_definition(schema: Schema, field: Field, definition: Definition | None) -> Schema:
    key = option_of(field)
    options = {each: value for each, value in schema.options.items() if each != key}
    if definition:
        raw = asdict(definition)
        raw[_EARLIER_DIGEST] = raw.pop("earlier_digest")
        options[key] = json.dumps({name: each for name, each in raw.items() if each is not None})
    return replace(schema, options=options)


def undefine(schema: Schema, name: str) -> Schema:
    field = schema.column(name)
    if option_of(field) not in schema.options:
        raise _undeclared(name)
    return with_definition(schema, field, None)


def named(schema: Schema, names: Iterable[str]) -> list[Declared]:
    by_id = {each.field.id: each for each in declared(schema)}
    found = []
    for name in names:
        if schema.column(name).id not in by_id:
            raise _undeclared(name)
        found.append(by_id[schema.column(name).id])
    return found


def _undeclared(name: str) -> InvalidInput:
    return InvalidInput(f"`{name}` is not a declared column. Declare it with define_column().")
