"""The tables that a refresh goes through, and what it is to do in each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from spark_de.backfill.run_options import Settings
from spark_de.columns import definitions, function_changes
from spark_de.columns.children import lineage
from spark_de.columns.definitions import Declared
from spark_de.columns.refresh import Refresh
from spark_de.errors import InvalidInput
from spark_de.read.scan import query
from spark_de.table import children
from spark_de.table.context import Context
from spark_de.table.refresh.functions import Code, Functions, Given


class Member(NamedTuple):
    """A table of the chain, with what it is to refresh."""

    context: Context
    #: For a child's rows.
    code: Code | None
    request: Refresh


def members_of(table: Context, given: Given, settings: Settings, retry_failed: bool) -> list[Member]:
    """Raises before anything is written, if a function or the filter is wrong."""
    chain = children.ancestry(table)
    functions = Functions(given)
    members = []
    names = []
    for context, child in zip(chain, [*chain[1:], None], strict=True):
        state = context.state()
        own = lineage.find(state.schema)
        everything = definitions.declared(state.schema)
        codes = {each: found for each in everything if (found := _code_of(each, everything, functions))}
        code = functions.find(own.function, own.output_names) if own else None
        names += [
            each.function
            for each in (own, *(column.definition for column in everything))
            if each and each.function
        ]
        function_changes.check_declared(
            state, {each.field.id: codes[each] for each in codes}, notes_digests=False
        )
        wanted = everything if child is None else _for_child(context, child, everything, codes)
        if wanted or child or len(chain) == 1:
            _check_filter(context, settings)
        by_name = {each.field.name: codes[each] for each in codes}
        members.append(
            Member(
                context, code, Refresh(by_name, [each.field.name for each in wanted], settings, retry_failed)
            )
        )
    functions.check_all_used(names)
    return members


def _code_of(column: Declared, everything: Sequence[Declared], functions: Functions) -> Code | None:
    name = column.definition.function
    together = [each.field.name for each in everything if each.is_computed_with(column)]
    return None if name is None else functions.find(name, together)


def _for_child(
    parent: Context, child: Context, everything: Sequence[Declared], codes: Collection[Declared]
) -> list[Declared]:
    """Of a parent's columns: those that the child reads, and those that need no function but the given ones."""
    schema = parent.state().schema
    own = lineage.find(child.state().schema)
    assert own
    read = definitions.upstream(schema, (*own.inputs, *own.keep))

    def is_within_reach(column: Declared) -> bool:
        needed = definitions.upstream(schema, [column.field.id])
        return all((each in codes or each.definition.sql) and not each.dropped for each in needed)

    return [each for each in everything if each in read or is_within_reach(each)]


def _check_filter(context: Context, settings: Settings) -> None:
    try:
        query.bind_filter(context.state().schema, settings.where, context.runner().time_zone)
    except InvalidInput as error:
        raise InvalidInput(f"`where` applies to every step, and so to {context.log.label}. {error}") from None
