"""Adopt a source, follow it, and let go of it. Adopting is the first sync of a new table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from spark_de.adopt import carry, columns
from spark_de.adopt.carry import Arriving, Carried, Carry, Leaving
from spark_de.adopt.listing import SourceFile
from spark_de.adopt.record import Origin, Seen, origin_of, read_ledger, write_ledger
from spark_de.adopt.survey import Arrival, Survey, described_files, source_fields, survey
from spark_de.catalog.log import Log
from spark_de.commit.change import Adoption, Change, Compaction, RowChange, WriteResult
from spark_de.commit.draft import Draft
from spark_de.commit.loop import commit
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import adopted, column_options
from spark_de.format.features import check_deletable, check_evolvable
from spark_de.format.index_manifest import IndexFile
from spark_de.format.manifest import Partition
from spark_de.format.schema import Schema, find
from spark_de.format.types import FLOATS, ORDERED, Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup, group_of
from spark_de.layout.splits import pack
from spark_de.maintenance.compact import stage_rewrites
from spark_de.maintenance.scope import run_packed
from spark_de.ops import create
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.tasks import Runner
from spark_de.write.deletes import write_deletions
from spark_de.write.editor import Editor
from spark_de.write.target import Target, discard_paths

#: A task holds the keys of all its new files.
_KEYS_PER_TASK = 2**23
_KEYS_WORTH_A_TASK = 2**16


@dataclass(frozen=True, kw_only=True)
class SyncResult(WriteResult):
    """A rewritten row counts as deleted and as inserted. `rows_carried` of them kept what the table had."""

    files_adopted: int = 0
    files_released: int = 0
    rows_carried: int = 0


def adopt(
    log: Log, source: str, key: Sequence[str], table_options: Mapping[str, object] | None, runner: Runner
) -> None:
    if log.chooses_folder:
        raise Unsupported(
            "A REST catalog numbers columns and schemas itself, so it cannot describe a source's files. Adopt them "
            "into a folder or a JDBC catalog, or copy them with import_files."
        )
    url = Store(source).root
    _check_apart(log.store.root, url)
    exists = InvalidInput(
        f"There is already a table at {log.store.root}. Open it, and call sync() to update it."
    )
    if log.schema_ids():
        raise exists
    log.store.check_writable()
    found = survey(log.store, url, [], runner)
    first, origin = first_schema(url, found, key, table_options, runner.time_zone)
    state, arrivals = described_files(TableState(log, None, first), first, origin, found)
    if not isinstance(state, Draft):
        state = Draft(log, None, first)
    change = _stage(state, origin, found, arrivals, "ADOPT", runner)
    if not create.create(log, first):
        change.discard()
        raise exists
    commit(change, runner)


def first_schema(
    url: str, found: Survey, key: Sequence[str], table_options: Mapping[str, object] | None, time_zone: str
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
    origin = Origin(url, fields, tuple(dict.fromkeys(field.id for field in keys)), time_zone)
    return origin.stored_in(replace(defined, fields=own, highest_field_id=highest_id)), origin


def sync(state: TableState, runner: Runner) -> SyncResult:
    def stage(state: TableState, kept: Change | None) -> Change:
        before = origin_of(state.schema)
        found = survey(state.store, before.url, read_ledger(state), runner)
        fields, highest_id = columns.numbered(
            source_fields(before.fields, found), state.schema.highest_field_id
        )
        origin = replace(before, fields=fields)
        own = replace(
            state.schema,
            fields=columns.followed(state.schema.fields, before.fields, fields),
            highest_field_id=highest_id,
        )
        own = _with_options_followed(state.schema, own)
        if any(own.by_id.get(field.id) != field for field in state.schema.partition_fields):
            raise Unsupported("The source has renamed or retyped a partition column. Adopt it anew.")
        _check_indexed_types(state, own)
        state, arrivals = described_files(state, origin.stored_in(own), origin, found)
        return (
            RowChange(state, "SYNC")
            if found.is_unchanged
            else _stage(state, origin, found, arrivals, "SYNC", runner)
        )

    change, result, _ = run_statement(state, stage, runner, attempts=ATTEMPTS)
    if not isinstance(change, Adoption):
        return SyncResult(**asdict(result))
    return SyncResult(
        **asdict(result),
        files_adopted=len(change.new_groups),
        files_released=len(change.retired),
        rows_carried=change.rows_carried,
    )


def detach(state: TableState, runner: Runner) -> WriteResult:
    """Row ids, deletes and indexes stay, as they do in any compaction."""
    origin_of(state.schema)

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
    options = after.options
    for field in before.fields:
        name = after.by_id[field.id].name if field.id in after.by_id else None
        if name != field.name:
            options = column_options.follow(options, field.name, name)
    return replace(after, options=options)


def _stage(
    state: TableState,
    origin: Origin,
    found: Survey,
    arrivals: Sequence[Arrival],
    operation: str,
    runner: Runner,
) -> Adoption:
    target = Target(state.store, state.schema)
    arriving = [
        Arriving(group_of(state.resolve(file)), _positions(source))
        for source, file in arrivals
        if len(source.hidden) < file.row_count  # a file without rows is only noted
    ]
    retired, thinned = _leaving(state, found)
    keys = _key_fields(state.schema, origin)
    at_stake = [
        each for each in sorted(retired + thinned, key=lambda each: each.rows.start) if _has_own(target, each)
    ]
    if thinned or any(len(each.hidden) for each in arriving):
        check_deletable(state.schema)
    if arriving and at_stake and not keys:
        _check_nothing_lost(target, at_stake, runner)
    carried = _carry(target, keys, arriving, at_stake, runner)
    with Editor(target, [each.group for each in thinned], ()) as editor:
        for each in thinned:
            editor.delete(each.row_ids)
        edits = editor.close()
    seen = [old._replace(file=now) for old, now in found.kept]
    seen += [Seen(source, file.name, file.row_count) for source, file in arrivals]
    return Adoption(
        state,
        operation,
        ledger=write_ledger(state.store, seen),
        new_groups=tuple(
            (each.group.anchor, *own.files) for each, own in zip(arriving, carried, strict=True)
        ),
        deletion_files=tuple(_write_deletions(target, arriving, carried)),
        retired=tuple(each.group for each in retired),
        thinned=tuple(each.group for each in thinned),
        edits=tuple(edits),
        key_copies=tuple(carry.keys_path(each.group.anchor) for each in arriving if keys),
        rows_carried=sum(len(each.old_row_ids) for each in carried),
    )


def _positions(file: SourceFile) -> np.ndarray:
    return np.array(file.hidden.to_array(), np.int64)


def _leaving(state: TableState, found: Survey) -> tuple[list[Leaving], list[Leaving]]:
    """The rows of the files that are gone, and those that the source has newly deleted in the others."""
    groups = {group.anchor.name: group for group in state.groups() if group.is_adopted}

    def group_of(seen: Seen) -> RangeGroup:
        if seen.name not in groups:
            raise Unsupported(
                f"The source has changed {seen.file.url}, whose rows the table has overwritten, or Apache Paimon has "
                "copied. They can no longer be followed. Call detach(), or restore() an earlier version."
            )
        return groups[seen.name]

    retired = []
    for seen in (
        each for each in found.gone if each.name in groups or len(each.file.hidden) < each.row_count
    ):
        group = group_of(seen)
        retired.append(
            Leaving(group, np.delete(np.arange(len(group.rows)), _positions(seen.file)) + group.rows.start)
        )
    thinned = []
    for seen, now in found.kept:
        if newly := now.hidden - seen.file.hidden:
            group = group_of(seen)
            thinned.append(Leaving(group, np.array(newly.to_array(), np.int64) + group.rows.start))
    return retired, sorted(thinned, key=lambda each: each.rows.start)


def _has_own(target: Target, leaving: Leaving) -> bool:
    return leaving.group.deletion is not None or bool(carry.own_fields(target, leaving.group))


def _key_fields(schema: Schema, origin: Origin) -> tuple[Field, ...]:
    """Empty once one of them is dropped."""
    keys = tuple(schema.by_id[key] for key in origin.key_ids if key in schema.by_id)
    return keys if len(keys) == len(origin.key_ids) else ()


def _check_nothing_lost(target: Target, leaving: Sequence[Leaving], runner: Runner) -> None:
    steps = [partial(carry.count_at_stake, target, each) for each in leaving]
    if count := sum(run_packed(runner, steps, [8 * len(each.row_ids) for each in leaving])):
        raise InvalidInput(
            f"The source has rewritten rows, {count:,} of which have values or deletes of the table's own. Without a "
            "key they cannot be found again, so nothing was changed. Drop those columns and sync, or adopt the "
            "source anew with `key`."
        )


def _carry(
    target: Target,
    keys: tuple[Field, ...],
    arriving: Sequence[Arriving],
    leaving: Sequence[Leaving],
    runner: Runner,
) -> list[Carried]:
    nothing = np.empty(0, np.int64)
    if not keys:
        return [Carried((), nothing, nothing)] * len(arriving)
    sizes = [len(each.group.rows) for each in arriving]
    count = max(min(runner.slots, sum(sizes) // _KEYS_WORTH_A_TASK), sum(sizes) // _KEYS_PER_TASK + 1)
    tasks = [Carry(target, keys, share, leaving) for share in pack(arriving, sizes, count)]
    carried: list[Carried] = []
    try:
        carried = [each for share in (runner if count > 1 else runner.local).run(tasks) for each in share]
        taken = np.sort(np.concatenate([nothing, *(each.old_row_ids for each in carried)]))
        if len(twice := taken[1:][np.diff(taken) == 0]):
            (old,) = ranges.overlapping(leaving, range(twice[0], twice[0] + 1))
            raise carry.not_unique(carry.old_keys(target, keys, old.group, twice[:1]))
    except Exception:
        target.discard(file for each in carried for file in each.files)
        discard_paths(target.store, (carry.keys_path(each.group.anchor) for each in arriving))
        raise
    return carried


def _write_deletions(
    target: Target, arriving: Sequence[Arriving], carried: Sequence[Carried]
) -> list[IndexFile]:
    vectors: dict[Partition, dict[str, np.ndarray]] = {}
    for each, own in zip(arriving, carried, strict=True):
        if len(hidden := ranges.distinct([each.hidden, own.deleted])):
            vectors.setdefault(each.group.partition, {})[each.group.anchor.name] = hidden
    return [write_deletions(target, partition, own) for partition, own in vectors.items()]
