"""A table among its parent and its children."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from spark_de.catalog.connect import open_log
from spark_de.catalog.log import Log
from spark_de.catalog.names import warn_if_name
from spark_de.catalog.registry import NamedLog
from spark_de.columns.children import lineage, relatives
from spark_de.columns.children.define import Request
from spark_de.columns.children.define import define as define_table
from spark_de.columns.children.lineage import Family
from spark_de.columns.children.matching import Matching
from spark_de.columns.children.refresh import commit
from spark_de.errors import CorruptTable, Error, PurgeBlocked
from spark_de.format.types import ROW_ID
from spark_de.read.state import TableState
from spark_de.table.context import Context


def define(context: Context, path: Any, request: Request) -> Context:
    log = context.log
    if isinstance(log, NamedLog) and isinstance(path, str) and "/" not in path:
        child = open_log(path, None, None, log.registry)
    else:
        warn_if_name(path, stacklevel=3)
        child = open_log(path, None, log.store.options, None)
    define_table(context.writable_state(), child, request, context.runner())
    return _beside(context, child)


def _beside(context: Context, log: Log) -> Context:
    return Context(log, context.given_session, context.is_local)


def parent_of(context: Context) -> Context | None:
    own = lineage.find(context.state().schema)
    return _beside(context, relatives.parent_of(context.log, own)) if own else None


def ancestry(context: Context) -> list[Context]:
    """The table comes last."""
    chain = [context]
    while parent := parent_of(chain[0]):
        if any(each.log.store == parent.log.store for each in chain):
            raise CorruptTable(f"{context.log.label} is among its own parents. Call define_child() again.")
        chain.insert(0, parent)
    return chain


def family_of(context: Context) -> Family | None:
    parent = parent_of(context)
    child = context.state()
    own = lineage.find(child.schema)
    return Family(own, parent.state(), child) if parent and own else None


def failures(context: Context, state: TableState, column: str) -> pa.Table | None:
    """Of the parent's rows. None unless the column is one that a child's function gives."""
    own = lineage.find(state.schema)
    family = family_of(context) if own and state.schema.column(column).id in own.outputs else None
    if family is None:
        return None
    none = pa.schema({ROW_ID.name: pa.int64(), "message": pa.string()}).empty_table()
    found = Matching(family, context.runner(), remembers=False).survey().failures
    return pa.concat_tables([none, *found]).sort_by(ROW_ID.name)


def purge_each(context: Context, purge: Callable[[Context], Any], *, dry_run: bool) -> Iterator[str]:
    """Once the parent's rows are deleted. Gives what still holds their children."""
    lost = {}
    found = set()
    for listing, token, address in relatives.children_of(context.log):
        label = address.name or address.location
        try:
            child = _beside(context, relatives.opened(address, context.log))
            label = child.log.label
            own = lineage.find(child.state().schema) if child.log.exists() else None
            if own is None or own.token != token:
                lost[token] = (
                    f"{label}: it is no longer there. If it was moved, refresh it. {_if_gone(listing)}"
                )
                continue
            found.add(token)
            family = _family_under(context, child)
            blockers = list(_purged(child, family, purge, dry_run)) if family else []
        except Error as error:
            blockers = [f"{error} {_if_gone(listing)}"]
        yield from (f"child table {label}: {each}" for each in blockers)
    yield from (f"child table {text}" for token, text in lost.items() if token not in found)


def _if_gone(listing: str) -> str:
    return f"If it is gone for good, delete the file {listing} of this table."


def _family_under(parent: Context, child: Context) -> Family | None:
    """None if it has another parent, as the child of a table that was copied alone has."""
    family = family_of(child)
    is_ours = family and family.parent.store.real_root == parent.log.store.real_root
    return family if is_ours and family and family.parent.log.branch == parent.log.branch else None


def _purged(child: Context, family: Family, purge: Callable[[Context], Any], dry_run: bool) -> Iterator[str]:
    runner = child.runner()
    if not dry_run:
        child.writable_state()
        commit(family, [], runner, erases=True)
    if held := Matching(replace(family, child=child.state()), runner, remembers=False).survey().held:
        yield (
            f"{held} of its rows come from earlier values of the parent. Call refresh() on it. If their parents "
            'fail, pass retry_failed=True and on_error="null".'
        )
    try:
        yield from purge(child).blockers
    except PurgeBlocked as blocked:
        yield from blocked.blockers
