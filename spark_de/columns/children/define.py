"""Create a child table, or define one anew."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from spark_de.backfill.calls.digest import name_of
from spark_de.backfill.calls.function import Function
from spark_de.backfill.job import with_columns
from spark_de.catalog.log import Log
from spark_de.columns.children import facts, lineage, refresh, relatives
from spark_de.columns.children.lineage import Family, Lineage
from spark_de.columns.children.matching import Matching
from spark_de.columns.definitions import DEFAULT_VERSION, whole_digest
from spark_de.errors import InvalidInput, NotFound
from spark_de.format import options
from spark_de.format.features import check_deletable, check_evolvable
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.ops import create
from spark_de.read.scan import query
from spark_de.read.state import TableState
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

    def with_lineage(schema: Schema, token: str) -> Schema:
        own = Lineage(
            **relatives.address(parent.log, child)._asdict(),
            token=token,
            inputs=tuple(field.id for field in inputs),
            input_names=tuple(field.name for field in inputs),
            keep=tuple(field.id for field in keep),
            kept=tuple(schema.column(field.name).id for field in keep),
            outputs=tuple(schema.column(field.name).id for field in request.outputs),
            output_names=tuple(field.name for field in request.outputs),
            function=name_of(function.code),
            version=DEFAULT_VERSION if request.version is None else request.version,
            digest=function_digest,
            batch_format=request.batch_format,
            blobs=request.blobs,
        )
        return replace(schema, options={**schema.options, lineage.OPTION: own.encode()})

    def redefined(state: TableState) -> Schema:
        before = _lineage_of_own_child(state, parent)
        if list(state.schema.partition_keys) != list(wanted.partition_keys) and request.partition_by:
            raise InvalidInput(f"{child.label} exists with other partition columns. Choose another path.")
        schema = with_columns(state.schema, {field.name: field.type for field in wanted.fields})
        schema = replace(schema, options={**schema.options, **options.as_text(request.table_options)})
        schema = with_lineage(schema, before.token)
        _check_same_function(before, Family(lineage.find(schema) or before, parent, state), runner)
        return schema

    if child.exists() or not create.create(child, with_lineage(wanted, uuid.uuid4().hex)):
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


def _lineage_of_own_child(child: TableState, parent: TableState) -> Lineage:
    """A child whose parent is gone may get a new one. A refresh would delete the rows of any other table."""
    found = lineage.find(child.schema)
    if found is None:
        raise InvalidInput(
            f"There is already a table at {child.log.label}, and it is no child. Choose another path."
        )
    with suppress(NotFound):
        other = relatives.parent_of(child.log, found)
        if (other.store.real_root, other.branch) != (parent.store.real_root, parent.log.branch):
            raise InvalidInput(f"{child.log.label} is a child of {other.label}. Choose another path.")
    return found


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
