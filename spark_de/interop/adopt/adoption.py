"""Make a table over a source. That is the first sync of a new table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from spark_de.catalog.log import Log
from spark_de.commit.draft import Draft
from spark_de.commit.loop import commit
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.features import check_evolvable
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema, find
from spark_de.format.types import FLOATS, ORDERED
from spark_de.interop import media_files
from spark_de.interop.adopt import columns
from spark_de.interop.adopt.kinds import choice, indexes, shards
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.record import Ledger, Origin
from spark_de.interop.adopt.staging import stage_adoption
from spark_de.interop.adopt.survey import (
    Survey,
    described_files,
    source_fields,
    survey,
)
from spark_de.ops import create
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.tasks import Runner

#: The keys that may be given, of which the first is the default.
_KEYS = {adopted.MEDIA: [[media_files.PATH]], adopted.SHARDS: [[shards.KEY], [shards.SHARD, shards.KEY]]}


def adopt(
    log: Log,
    source: object,
    format: str | None,
    key: Sequence[str],
    table_options: Mapping[str, object] | None,
    runner: Runner,
) -> None:
    if log.chooses_folder:
        raise Unsupported(
            "A REST catalog numbers columns and schemas itself, so it cannot describe a source's files. Adopt them "
            "into a folder or a JDBC catalog, or copy them with import_files."
        )
    origin = choice.new_origin(log.store, source, format)
    key = _key_for(origin, key)
    _check_apart(log.store.root, origin.url)
    exists = InvalidInput(
        f"There is already a table at {log.store.root}. Open it, and call sync() to update it."
    )
    if log.schema_ids():
        raise exists
    create.check_vacant(log)
    log.store.check_writable()
    request = Request(log.store, origin, runner, indexes.folder_for(options.as_text(table_options or {})))
    origin, listing = choice.list_source(request)
    _check_apart(log.store.root, origin.url)
    with indexes.removed_on_failure(request, listing):
        found = survey(log.store, listing, [], runner)
        first, origin = first_schema(origin, found, key, table_options, runner.time_zone)
        state, arrivals = described_files(TableState(log, None, first), first, origin, found)
        if not isinstance(state, Draft):
            state = Draft(log, None, first)
        change = stage_adoption(state, origin, found, arrivals, Ledger({}), "ADOPT", runner)
    if not create.create(log, first):
        change.discard()
        raise exists
    commit(change, runner)


def _key_for(origin: Origin, key: Sequence[str]) -> Sequence[str]:
    """Media files and samples always have one."""
    choices = _KEYS.get(origin.format or "")
    if not choices:
        return key
    if key and sorted(name.lower() for name in key) not in map(sorted, choices):
        listed = " or ".join(map(str, choices))
        raise InvalidInput(f"The key of a {origin.format} source is {listed}. Leave `key` out, or give that.")
    return key or choices[0]


def _check_apart(table: str, source: str) -> None:
    """A table's whole folder goes when it is dropped, and its files would be taken for the source's."""
    inner, outer = sorted((Store(each).real_root + "/" for each in (table, source)), key=len, reverse=True)
    if inner.startswith(outer):
        raise InvalidInput(
            f"The table {table} and its source {source} overlap. Choose a path outside the source."
        )


def first_schema(
    origin: Origin,
    found: Survey,
    key: Sequence[str],
    table_options: Mapping[str, object] | None,
    time_zone: str,
) -> tuple[Schema, Origin]:
    fields, highest_id = columns.numbered(source_fields((), found), -1)
    own = tuple(map(columns.for_users, fields))
    names = {field.name.lower(): mine.name for field, mine in zip(fields, own, strict=True)}
    defined = create.define(own, [names[name.lower()] for name in found.listing.partitions], table_options)
    if [str(field.type) for field in defined.fields] != [str(field.type) for field in own]:
        raise InvalidInput(
            "An adopted column stays as the source stores it, so an option cannot make it a BLOB."
        )
    check_evolvable(defined)
    keys = [find(own, name, "key column") for name in key]
    for field in keys:
        if field.type.kind not in ORDERED or field.type.kind in FLOATS:
            raise InvalidInput(
                f"`{field.name}` has the type {field.type} and cannot be a key. Choose another."
            )
    key_ids = tuple(dict.fromkeys(field.id for field in keys))
    origin = replace(
        origin,
        fields=fields,
        key_ids=key_ids,
        time_zone=time_zone,
        infers_partitions=found.listing.fields is None,
    )
    return origin.stored_in(replace(defined, fields=own, highest_field_id=highest_id)), origin
