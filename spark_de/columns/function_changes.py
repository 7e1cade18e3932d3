"""Keep a declared column to one function, unless its user's `version` says otherwise."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from spark_de.backfill.calls.digest import digest_of, name_of
from spark_de.columns import definitions, freshness, members, staleness
from spark_de.columns.definitions import Declared
from spark_de.errors import InvalidInput
from spark_de.format.metadata.schema import Schema
from spark_de.ops import create
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner


def check_declared(
    state: TableState, codes: Mapping[int, Callable[..., Any]], *, notes_digests: bool = True
) -> TableState:
    """Refuse functions, given by field id, that are not the declared ones.

    A definition of release 0.1 gets its function's digest now, so the state that is returned may be newer.
    """
    digests: dict[int, str] = {}
    completed: dict[Declared, str] = {}
    for column in definitions.declared(state.schema):
        own = column.definition
        code = codes.get(column.field.id)
        if code is None:
            continue
        if name_of(code) != own.function:
            raise InvalidInput(
                f"`{column.field.name}` is declared as `{own.function}`, version {own.version!r}, but this is "
                f"`{name_of(code)}`. Pass the declared function, or call define_column() again."
            )
        if (own.digest or own.lacks_digest) and id(code) not in digests:
            found = digest_of(code)
            digests[id(code)] = "" if found.opaque else found.text
        if own.lacks_digest:
            completed[column] = digests[id(code)]
        elif own.digest and own.digest != digests[id(code)]:
            raise _changed(column)
    if not completed or not notes_digests:
        return state
    create.alter(state.log, lambda latest: _with_digests(latest.schema, completed))
    return check_declared(load_state(state.log), codes)


def _with_digests(schema: Schema, digests: Mapping[Declared, str]) -> Schema:
    for column in definitions.declared(schema):
        if column in digests:
            definition = replace(column.definition, digest=digests[column])
            schema = definitions.with_definition(schema, column.field, definition)
    return schema


def note_members(state: TableState) -> TableState:
    """Of structs that have gained some, and of definitions from before release 0.3."""

    def noted(latest: TableState) -> Schema:
        schema = latest.schema
        for column in definitions.declared(schema):
            known = dict(column.definition.members or ())
            if new := tuple(each for each in members.of(column.inputs) if each[0] not in known):
                definition = replace(column.definition, members=(*known.items(), *new))
                schema = definitions.with_definition(schema, column.field, definition)
        return schema

    if noted(state) is state.schema:
        return state
    create.alter(state.log, noted)
    return load_state(state.log)


def redefined(state: TableState, schema: Schema, names: Sequence[str], runner: Runner) -> Schema:
    """`schema` has new definitions for these columns. Refuses one under which another function's rows are fresh."""
    earlier = {each.field.id: each for each in definitions.declared(state.schema)}
    after = TableState(state.log, state.snapshot, schema)
    for column in definitions.named(schema, names):
        own = column.definition
        before = earlier.get(column.field.id)
        is_same_recipe = before is not None and before.recipe == column.recipe
        if before and is_same_recipe and (not own.digest or before.definition.digest in (None, own.digest)):
            kept = replace(own, earlier_digest=before.definition.earlier_digest)
            schema = definitions.with_definition(schema, column.field, kept)
        elif own.digest:
            _start_afresh(after, column, runner)
    return schema


def _start_afresh(state: TableState, column: Declared, runner: Runner) -> None:
    """Fingerprints that hold for no row, as after a first refresh that failed, are deleted."""
    prints = freshness.fingerprints_of(state, column, runner)
    if not any(sheet.recipe == column.recipe for sheet in prints.sheets()):
        return
    if staleness.census(state, column, runner).fresh_rows:
        raise _changed(column)
    prints.forget()


def _changed(column: Declared) -> InvalidInput:
    own = column.definition
    return InvalidInput(
        f"`{column.field.name}` is declared as `{own.function}` without a version, and this is not the same "
        "function: its body, a helper, a global, its instance or the version of Python differs. Pass the declared "
        'function, or call define_column() with a new version, such as version="2", to compute every row again, '
        f'or with version="{own.version}" to keep the present values.'
    )
