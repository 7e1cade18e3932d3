"""Create a child table, or define one anew."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from spark_de.backfill.calls.digest import name_of
from spark_de.backfill.calls.function import Function
from spark_de.backfill.job import with_columns
from spark_de.catalog.log import Log
from spark_de.columns import members
from spark_de.columns.children import facts, lineage, refresh, relatives
from spark_de.columns.children.lineage import Family, Lineage
from spark_de.columns.children.matching import Matching
from spark_de.columns.definitions import DEFAULT_VERSION, whole_digest
from spark_de.errors import InvalidInput, NotFound
from spark_de.format import options
from spark_de.format.ddl import to_ddl
from spark_de.format.features import check_deletable, check_evolvable
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import DataType, Field, quote
from spark_de.ops import alter, create
from spark_de.read.scan import query
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner


@dataclass(frozen=True, kw_only=True)
class Request:
    code: Callable[..., Any]
    inputs: query.Columns
    keep: query.Columns
    outputs: Sequence[Field]
    version: str | None
    batch_format: str
    blobs: str
    partition_by: Sequence[str]
    table_options: Mapping[str, object]


def define(parent: TableState, child: Log, request: Request, runner: Runner) -> None:
    check_evolvable(parent.schema)
    query.wants_descriptors(parent.schema, request.blobs)
    inputs, keep = _read_columns(parent.schema, request)
    kept = [Field(-1, field.name, replace(field.type, nullable=True), field.description) for field in keep]
    wanted = create.define(
        [*kept, *request.outputs], request.partition_by, create.new_options(child, request.table_options)
    )
    check_evolvable(wanted)
    check_deletable(wanted)
    function = Function.of(request.code, request.batch_format)
    function_digest = "" if request.version is not None else whole_digest(function)

    def with_lineage(schema: Schema, token: str, names: Mapping[str, str], swaps: int) -> Schema:
        def ids(fields: Sequence[Field]) -> tuple[int, ...]:
            return tuple(schema.column(names.get(field.name, field.name)).id for field in fields)

        own = Lineage(
            **relatives.address(parent.log, child)._asdict(),
            token=token,
            inputs=tuple(field.id for field in inputs),
            input_names=tuple(field.name for field in inputs),
            keep=tuple(field.id for field in keep),
            kept=ids(keep),
            outputs=ids(request.outputs),
            output_names=tuple(field.name for field in request.outputs),
            function=name_of(function.code),
            version=DEFAULT_VERSION if request.version is None else request.version,
            digest=function_digest,
            batch_format=request.batch_format,
            blobs=request.blobs,
            members=members.of((*inputs, *keep)),
            swaps=swaps,
        )
        return replace(schema, options={**schema.options, lineage.OPTION: own.encode()})

    def redefined(state: TableState) -> Schema:
        before, has_parent = _lineage_of_own_child(state, parent)
        names = _present_names(state, before, keep if has_parent else (), request.outputs, wanted)
        partition_keys = [names[name] for name in wanted.partition_keys]
        if request.partition_by and list(state.schema.partition_keys) != partition_keys:
            raise InvalidInput(f"{child.label} exists with other partition columns. Choose another path.")
        schema = _widened(state, {names[field.name]: field.type for field in kept})
        schema = _with_columns(state.log, schema, {names[field.name]: field.type for field in wanted.fields})
        schema = replace(schema, options={**schema.options, **options.as_text(request.table_options)})
        swaps = before.swaps + members.are_swapped(before.input_names, before.inputs, inputs)
        schema = with_lineage(schema, before.token, names, swaps)
        _check_same_function(before, Family(lineage.find(schema) or before, parent, state), runner)
        return schema

    if child.exists() or not create.create(child, with_lineage(wanted, uuid.uuid4().hex, {}, 0)):
        create.alter(child, redefined)
    own = lineage.find(child.latest_schema())
    assert own
    relatives.enrol(child, parent.log, own.token)


def _read_columns(schema: Schema, request: Request) -> tuple[tuple[Field, ...], tuple[Field, ...]]:
    if request.inputs is None:
        raise InvalidInput('Name the columns that the function reads, as in inputs=["body"].')
    inputs = query.select(schema, request.inputs)
    keep = query.select(schema, request.keep) if request.keep else ()
    if system := [field.name for field in (*inputs, *keep) if field.id not in schema.by_id]:
        raise InvalidInput(f"Maintenance changes `{system[0]}`, so a child table cannot use it.")
    outputs = {field.name.lower() for field in request.outputs}
    if both := [field.name for field in keep if field.name.lower() in outputs]:
        raise InvalidInput(
            f"`{both[0]}` is both in `keep` and in `schema`. Give the function's column another name."
        )
    if not outputs:
        raise InvalidInput("`schema` has no column. Name those that the function gives.")
    return inputs, keep


def _lineage_of_own_child(child: TableState, parent: TableState) -> tuple[Lineage, bool]:
    """Also whether it still has its parent; if not, it may get a new one. A refresh would empty any other table."""
    found = lineage.find(child.schema)
    if found is None:
        raise InvalidInput(
            f"There is already a table at {child.log.label}, and it is no child. Choose another path."
        )
    with suppress(NotFound):
        other = relatives.parent_of(child.log, found)
        if (other.store.real_root, other.branch) != (parent.store.real_root, parent.log.branch):
            raise InvalidInput(
                f"{child.log.label} is a child of {relatives.described(other)}. Choose another path."
            )
        return found, True
    return found, False


def _present_names(
    child: TableState, before: Lineage, keep: Sequence[Field], outputs: Sequence[Field], wanted: Schema
) -> dict[str, str]:
    """Of the wanted columns in the child. One that it lacks by name may be there under another, after a rename."""
    kept_as = dict(zip(before.keep, before.kept, strict=True))
    given_as = dict(zip(before.output_names, before.outputs, strict=True))
    ids = {field.name: kept_as.get(field.id, -1) for field in keep}
    ids |= {field.name: given_as.get(field.name, -1) for field in outputs}
    ids = {name: key for name, key in ids.items() if not alter.has_column(child.schema, quote(name))}
    present = {field.id: field.name for field in child.schema.fields}
    names = {field.name: present.get(ids.get(field.name, -1), field.name) for field in wanted.fields}
    for name, count in Counter(name.lower() for name in names.values()).items():
        if count > 1:
            raise InvalidInput(f"Two columns would be `{name}` of {child.log.label}. Rename that one first.")
    return names


def _with_columns(child: Log, schema: Schema, types: Mapping[str, DataType]) -> Schema:
    for name, of in types.items():
        if alter.has_column(schema, quote(name)) and to_ddl(own := schema.column(name).type) != to_ddl(of):
            raise InvalidInput(
                f"`{name}` of {child.label} has the type {to_ddl(own)}, not {to_ddl(of)}. Alter or drop that column "
                "first."
            )
    return with_columns(schema, types)


def follow_widening(family: Family) -> Family:
    """Give the kept columns the types that they have in the parent now."""
    types = {own.name: theirs.type for own, theirs in zip(family.kept, family.keep, strict=True)}
    if _widened(family.child, types) == family.child.schema:
        return family
    create.alter(family.child.log, lambda latest: _widened(latest, types))
    return replace(family, child=load_state(family.child.log))


def _widened(child: TableState, types: Mapping[str, DataType]) -> Schema:
    """One that cannot be, as with an index, stays as it is."""
    schema = child.schema
    for name, of in types.items():
        with suppress(InvalidInput):
            schema = alter.alter_column(TableState(child.log, child.snapshot, schema), quote(name), to=of)
    return schema


def _check_same_function(before: Lineage, family: Family, runner: Runner) -> None:
    """Refuse a definition under which another function's rows would be up to date."""
    own = family.lineage
    is_other = own.digest and own.digest != before.digest
    if not is_other or (own.function, own.version) != (before.function, before.version):
        return
    earlier = replace(family, lineage=before)
    if Matching(earlier, runner, remembers=False).survey().by_version[own.version]:
        raise refresh.changed(family.child.log.label, own.function, own.version)
    family.child.store.delete_files(facts.own(earlier, facts.paths(earlier)))  # which are of failures alone
    family.child.store.delete(earlier.folder("settled"))
