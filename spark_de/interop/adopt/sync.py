"""Adopt a source, follow it, and let go of it. Adopting is the first sync of a new table."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from numbers import Integral

from spark_de.catalog.log import Log
from spark_de.commit import history
from spark_de.commit.change import Adoption, Change, Compaction, RowChange, WriteResult
from spark_de.commit.draft import Draft
from spark_de.commit.loop import commit
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.features import check_evolvable
from spark_de.format.metadata import adopted
from spark_de.format.metadata.manifest import Partition
from spark_de.format.metadata.schema import Schema, find
from spark_de.format.options import column_options
from spark_de.format.paths import bucket_directory
from spark_de.format.types import FLOATS, ORDERED
from spark_de.interop import media_files
from spark_de.interop.adopt import columns
from spark_de.interop.adopt.kinds import choice, media, shards
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.listing import Listing
from spark_de.interop.adopt.record import Ledger, Origin, origin_of, read_ledger
from spark_de.interop.adopt.restamped import have_same_rows
from spark_de.interop.adopt.staging import stage_adoption
from spark_de.interop.adopt.survey import (
    Survey,
    described_files,
    source_fields,
    survey,
    with_partition_types,
    with_regained_columns,
)
from spark_de.maintenance.compact import stage_rewrites
from spark_de.maintenance.scope import run_packed
from spark_de.ops import create
from spark_de.read.state import TableState, load_state
from spark_de.storage import Store
from spark_de.tasks import Runner
from spark_de.write import source_cells
from spark_de.write.cells import own_fields
from spark_de.write.target import Target, discard_paths

#: Gives the source, which may have moved, and its files.
Lister = Callable[[Request], tuple[Origin, Listing]]

#: The keys that may be given, of which the first is the default.
_KEYS = {adopted.MEDIA: [[media_files.PATH]], adopted.SHARDS: [[shards.KEY], [shards.SHARD, shards.KEY]]}


@dataclass(frozen=True, kw_only=True)
class SyncResult(WriteResult):
    """The result of `Table.sync`. It also has the fields of `WriteResult`.

    With a key, the row counts are the source's real changes, and exclude rows that were only copied.

    Attributes:
        files_adopted: The number of source files added to the table.
        files_released: The number of source files that the table no longer reads.
        rows_carried: The number of rewritten rows that kept what the table had stored for them.
    """

    files_adopted: int = 0
    files_released: int = 0
    rows_carried: int = 0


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
    request = Request(log.store, origin, runner, _index_folder(options.as_text(table_options or {})))
    origin, listing = choice.list_source(request)
    _check_apart(log.store.root, origin.url)
    with _removing_new_indexes(request, listing):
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


def _index_folder(table_options: Mapping[str, str]) -> str:
    return bucket_directory(Schema(0, (), -1, (), (), dict(table_options)), Partition.of((), ()))


@contextmanager
def _removing_new_indexes(request: Request, listing: Listing) -> Iterator[None]:
    """If the block fails."""
    try:
        yield
    except Exception:
        if listing.has_indexes:
            new = {file.url for file in listing.files} - {seen.file.url for seen in request.known}
            discard_paths(request.store, new)
        raise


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


def sync(state: TableState, version: int | str | None, runner: Runner) -> SyncResult:
    if isinstance(version, os.PathLike):
        version = os.fspath(version)
    if isinstance(version, bool) or not isinstance(version, Integral | str | None):
        raise InvalidInput(f"`source_version` is the number or the name of a version, not {version!r}.")
    version = int(version) if isinstance(version, Integral) else version
    return _run(state, lambda request: choice.list_source(request._replace(version=version)), runner)


def forget_removed_files(state: TableState, runner: Runner) -> TableState:
    """Rewrite the indexes of a media folder that still name a file that is gone, and our columns beside them."""
    if adopted.source_format(state.schema) != adopted.MEDIA:
        return state
    _run(state, lambda request: (request.origin, media.without_hidden_rows(request)), runner)
    return load_state(state.log)


def _run(state: TableState, lister: Lister, runner: Runner) -> SyncResult:
    def stage(state: TableState, kept: Change | None) -> Change:
        return _stage_sync(state, lister, runner)

    change, result, _ = run_statement(state, stage, runner, attempts=ATTEMPTS)
    if not isinstance(change, Adoption):
        return SyncResult(**asdict(result))
    return SyncResult(
        **asdict(result),
        files_adopted=len(change.new_groups),
        files_released=len(change.retired),
        rows_carried=change.rows_carried,
    )


def preview(state: TableState, runner: Runner) -> WriteResult:
    """The counts of rows that a sync would report. It stages one, and removes its files."""
    change = _stage_sync(state, choice.list_source, runner)
    change.discard()
    if not isinstance(change, Adoption):
        return WriteResult(snapshot_id=state.snapshot_id)
    return WriteResult(
        snapshot_id=state.snapshot_id,
        rows_inserted=change.rows_inserted,
        rows_updated=change.rows_updated,
        rows_deleted=change.rows_deleted,
    )


def _stage_sync(state: TableState, lister: Lister, runner: Runner) -> Change:
    before = origin_of(state)
    ledger = read_ledger(state)
    present = [each for each in ledger.entries if each.last_seen_in is None]
    shown = history.source_version(state.log, state.snapshot) if before.iceberg else None
    request = Request(
        state.store, before, runner, _index_folder(state.schema.options), present, shown_version=shown
    )
    before, listing = lister(request)
    with _removing_new_indexes(request, listing):
        found = survey(state.store, listing, present, runner, partial(have_same_rows, state, runner))
        origin, own = _followed_schema(state, before, found)
        found = with_regained_columns(state, own, origin, found, runner)
        state, arrivals = described_files(state, origin.stored_in(own), origin, found)
        _keep_missing_hashes(state, found, runner)
        if found.is_unchanged:
            return RowChange(state, "SYNC")
        return stage_adoption(state, origin, found, arrivals, ledger, "SYNC", runner)


def _followed_schema(state: TableState, before: Origin, found: Survey) -> tuple[Origin, Schema]:
    """The source's columns now, and the table's."""
    listed = known = columns.listed(before.fields)
    found = with_partition_types(found, known) if before.infers_partitions else found
    if not found.kept and not found.again:
        known = columns.rewritten_as(listed, source_fields((), found))
    retyped = {field.id for field in listed} - {field.id for field in known}
    fields, highest_id = columns.numbered(source_fields(known, found), state.schema.highest_field_id)
    staying = tuple(field for field in state.schema.fields if field.id not in retyped)
    own = replace(state.schema, fields=columns.followed(staying, known, fields), highest_field_id=highest_id)
    own = _with_options_followed(state.schema, own)
    if any(own.by_id.get(field.id) != field for field in state.schema.partition_fields):
        raise Unsupported("The source has renamed or retyped a partition column. Adopt it anew.")
    _check_indexed_types(state, own)
    _check_no_cell_lost(state, own)
    for key in (each for each in adopted.key_fields(state.schema) if each.id not in own.by_id):
        raise Unsupported(
            f"The source has dropped the key `{key.name}`, or given it an unrelated type. Nothing was changed. Adopt "
            "it anew, and merge your columns into the new table; they can still be read beside the old key."
        )
    return replace(before, fields=fields), own


def _check_no_cell_lost(state: TableState, own: Schema) -> None:
    """A column that the source drops, or gives an unrelated type, takes the table's own cells with it."""
    target = Target(state.store, state.schema)
    gone = state.schema.by_id.keys() - own.by_id.keys()
    groups = (group for group in state.groups() if group.is_adopted) if gone else ()
    for field in (each for group in groups for each in own_fields(target, group) if each.id in gone):
        raise InvalidInput(
            f"The source has dropped `{field.name}` or given it an unrelated type, and the table has updated that "
            "column. Nothing was changed. Drop it here too, then sync."
        )


def _keep_missing_hashes(state: TableState, found: Survey, runner: Runner) -> None:
    """For the source's columns that were updated without them, while their files are there."""
    target = Target(state.store, state.schema)
    names = {f"{adopted.FOLDER}/{name}" for name in state.store.list(adopted.FOLDER)}
    kept = {seen.name for seen, _ in found.kept}
    due = []
    for group in state.groups():
        fields = own_fields(target, group) if group.anchor.name in kept and len(group.normal) > 1 else []
        if any(not names.issuperset(source_cells.paths(group, field).values()) for field in fields):
            due.append((group, fields))
    steps = [partial(source_cells.keep, target, *each) for each in due]
    run_packed(runner, steps, [group.anchor.size for group, _ in due])


def detach(state: TableState, runner: Runner) -> WriteResult:
    """Row ids, deletes and indexes stay, as they do in any compaction."""
    if adopted.SOURCE_OPTION not in state.schema.options:
        origin_of(state)
    if adopted.source_format(state.schema) in adopted.LINKED:
        raise Unsupported(
            "This table links to its source's bytes, and Paimon cannot turn a link into a stored BLOB. To do without "
            "the source, create a table with `blob` columns and append this one's rows."
        )

    def stage(state: TableState, kept: Change | None) -> Change:
        done = kept if isinstance(kept, Compaction) else Compaction(state, "DETACH", ledger="")
        taken = {group.rows for group in done.groups}
        due = [group for group in state.groups() if group.is_adopted and group.rows not in taken]
        rewrites = stage_rewrites(state, due, runner, copy_sources=True)
        return replace(done, rewrites=(*done.rewrites, *rewrites))

    result = run_statement(state, stage, runner, attempts=ATTEMPTS).result
    create.alter(state.log, _without_origin)
    return result


def _without_origin(state: TableState) -> Schema:
    kept = {key: value for key, value in state.schema.options.items() if key != adopted.SOURCE_OPTION}
    return replace(state.schema, options=kept)


def _check_apart(table: str, source: str) -> None:
    """A table's whole folder goes when it is dropped, and its files would be taken for the source's."""
    inner, outer = sorted((Store(each).real_root + "/" for each in (table, source)), key=len, reverse=True)
    if inner.startswith(outer):
        raise InvalidInput(
            f"The table {table} and its source {source} overlap. Choose a path outside the source."
        )


def _check_indexed_types(state: TableState, own: Schema) -> None:
    for field_id in {key for file in state.index_files if file.covers for key in file.covers.field_ids}:
        field = state.schema.by_id.get(field_id)
        now = own.by_id.get(field_id)
        if field and (now is None or now.type != field.type):
            raise InvalidInput(
                f"The source has widened or dropped `{field.name}`, which has an index. Drop the index first."
            )


def _with_options_followed(before: Schema, after: Schema) -> Schema:
    """Paimon refuses a schema whose options name a column that it lacks."""
    followed = after.options
    for field in before.fields:
        name = after.by_id[field.id].name if field.id in after.by_id else None
        if name != field.name:
            followed = column_options.follow(followed, field.name, name)
    return replace(after, options=followed)
