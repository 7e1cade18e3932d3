"""Stage the commit in which a source's new files come into the table, and those that it has dropped leave."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from pyroaring import BitMap, FrozenBitMap

from spark_de.commit.change import Adoption
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.features import check_deletable
from spark_de.format.metadata import adopted
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.manifest import Partition
from spark_de.interop.adopt import carry, matching, row_sums
from spark_de.interop.adopt.carry import Carried
from spark_de.interop.adopt.flows import Arriving, Leaving
from spark_de.interop.adopt.listing import SourceFile
from spark_de.interop.adopt.matching import Checks, Matched
from spark_de.interop.adopt.record import Ledger, Origin, Seen, write_ledger
from spark_de.interop.adopt.survey import Arrival, Survey
from spark_de.layout.groups import RangeGroup, group_of
from spark_de.maintenance.scope import run_packed
from spark_de.read.key_copies import keys_path
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write.deletes import write_deletions
from spark_de.write.editor import Editor
from spark_de.write.target import Target, discard_paths


def stage_adoption(
    state: TableState,
    origin: Origin,
    found: Survey,
    arrivals: Sequence[Arrival],
    ledger: Ledger,
    operation: str,
    runner: Runner,
) -> Adoption:
    target = Target(state.store, state.schema)
    keys = adopted.key_fields(state.schema)
    is_folder = found.listing.is_folder
    groups = {group.anchor.name: group for group in state.groups() if group.is_adopted}
    retired = dict(_retired(found, groups))
    thinned = list(_thinned(found, groups))
    arriving = list(_arriving(state, found, arrivals, retired))
    if thinned or any(len(each.hidden) for each in arriving):
        check_deletable(state.schema)
    departed = [(seen, retired[seen.name]) for seen in found.gone if seen.name in retired]
    kept = {seen.name: seen for seen, _ in found.kept}
    departed += [(kept[each.group.anchor.name], each) for each in thinned]
    departed = [(seen._replace(last_seen_in=state.snapshot_id), each) for seen, each in departed]
    departed += _waiting(state, [each for each in ledger.entries if each.last_seen_in is not None])
    departed.sort(key=lambda pair: pair[1].rows.start)
    leaving = [each for _, each in departed]
    placed = {each.same_as.rows for each in arriving if each.same_as}
    unplaced = [each for each in leaving if each.rows not in placed]
    if arriving and not keys:
        _check_nothing_lost(target, unplaced, runner)
    staying = [groups[seen.name] for seen, _ in found.kept if seen.name in groups] if is_folder else []
    carried, missing = _match(target, leaving, staying, arriving, _checks(state, found), runner)
    with Editor(target, [each.group for each in thinned], ()) as editor:
        for each in thinned:
            editor.delete(each.row_ids())
        edits = editor.close()
    seen = [old._replace(file=now) for old, now in found.kept]
    seen += [Seen(source, file.name, file.row_count) for source, file in arrivals]
    highest_id = origin.highest_id
    seen = [each._replace(highest_id=highest_id) for each in seen]
    if keys:
        seen += _still_absent(departed, missing)
    name, new_list = write_ledger(state.store, seen, ledger)
    return Adoption(
        state,
        operation,
        ledger=name,
        new_groups=tuple(
            (each.group.anchor, *own.files) for each, own in zip(arriving, carried, strict=True)
        ),
        deletion_files=tuple(_write_deletions(target, arriving, carried)),
        retired=tuple(each.group for each in retired.values()),
        thinned=tuple(each.group for each in thinned),
        edits=tuple(edits),
        records=(new_list, *(path for each in carried for path in each.records)),
        moves=tuple(each.moves for each in carried) if keys or not unplaced else None,
        rows_moved=sum(each.rows_moved for each in carried),
        rows_updated=sum(each.rows_updated for each in carried),
        rows_carried=sum(each.rows_carried for each in carried),
        source_version=found.listing.version,
    )


def _checks(state: TableState, found: Survey) -> Checks:
    listing = found.listing
    chosen = options.HASH_SOURCE_ROWS(state.schema.options)
    hashes_rows = listing.is_folder and not listing.has_indexes if chosen is None else chosen
    return Checks(
        hashes_rows=hashes_rows and bool(adopted.key_fields(state.schema)),
        has_samples=listing.is_folder and listing.has_indexes,
    )


def _rows_left_in(group: RangeGroup, file: SourceFile) -> FrozenBitMap:
    positions = BitMap(file.hidden).flip(0, len(group.rows))
    positions.run_optimize()
    return FrozenBitMap(positions)


def _group_of(seen: Seen, groups: dict[str, RangeGroup]) -> RangeGroup:
    if seen.name not in groups:
        raise Unsupported(
            f"The source has changed {seen.file.url}, whose rows the table has overwritten, or Apache Paimon has "
            "copied. They can no longer be followed. Call detach(), or restore() an earlier version."
        )
    return groups[seen.name]


def _retired(found: Survey, groups: dict[str, RangeGroup]) -> Iterator[tuple[str, Leaving]]:
    """The rows of each file that is gone, by its name."""
    gone = [each for each in found.gone if each.name in groups or len(each.file.hidden) < each.row_count]
    intact = {seen.file.url for seen in found.again.values()}
    replaced = {file.url for file in found.listing.files} - intact
    deleted_rows = {
        each.file.url: len(each.file.hidden) for each in gone if each.file.url not in intact | replaced
    }
    if found.new and deleted_rows:
        intact |= found.listing.only_rearranged(deleted_rows)
    for seen in gone:
        group = _group_of(seen, groups)
        url = seen.file.url
        rows = _rows_left_in(group, seen.file)
        yield seen.name, Leaving(group, rows, may_be_read=url not in replaced, is_intact=url in intact)


def _thinned(found: Survey, groups: dict[str, RangeGroup]) -> list[Leaving]:
    """The rows that the source has newly deleted in the files that stay, in row-id order."""
    thinned = []
    for seen, now in found.kept:
        if newly := now.hidden - seen.file.hidden:
            group = _group_of(seen, groups)
            thinned.append(Leaving(group, FrozenBitMap(newly)))
    return sorted(thinned, key=lambda each: each.rows.start)


def _arriving(
    state: TableState, found: Survey, arrivals: Sequence[Arrival], retired: dict[str, Leaving]
) -> Iterator[Arriving]:
    """A file without rows is only noted."""
    again = {seen.file.url: retired.get(seen.name) for seen in found.again.values()}
    for source, file in arrivals:
        if len(source.hidden) < file.row_count:
            yield Arriving(group_of(state.resolve(file)), source.hidden, again.get(source.url))


def _waiting(state: TableState, absent: Sequence[Seen]) -> Iterator[tuple[Seen, Leaving]]:
    """The rows that have not come back yet, as far as the history still has them."""
    for snapshot_id in {each.last_seen_in or 0 for each in absent}:
        then = TableState(state.log, state.log.find_snapshot(snapshot_id), state.schema)
        groups = {group.anchor.name: group for group in then.groups()}
        for seen in absent:
            if seen.last_seen_in == snapshot_id and (group := groups.get(seen.name)):
                yield (
                    seen,
                    Leaving(group, _rows_left_in(group, seen.file), may_be_read=False, is_in_table=False),
                )


def _still_absent(
    departed: Sequence[tuple[Seen, Leaving]], missing: Mapping[int, FrozenBitMap]
) -> Iterator[Seen]:
    """A source that is being loaded anew lacks rows for a while. All other rows of their files count as hidden."""
    for number, positions in missing.items():
        seen, _ = departed[number]
        if positions:
            yield seen._replace(
                file=seen.file._replace(hidden=FrozenBitMap(positions.flip(0, seen.row_count)))
            )


def _check_nothing_lost(target: Target, leaving: Sequence[Leaving], runner: Runner) -> None:
    at_stake = [each for each in leaving if carry.has_own(target, each.group)]
    steps = [partial(carry.count_at_stake, target, each) for each in at_stake]
    if count := sum(run_packed(runner, steps, [8 * len(each.positions) for each in at_stake])):
        copied = f" If it has only copied or touched its files, set the option `{options.TRUST_FOOTERS.key}`."
        raise InvalidInput(
            f"The source has rewritten rows, {count:,} of which have values or deletes of the table's own. Without a "
            "key they cannot be found again, so nothing was changed. Drop those columns and sync, or adopt the "
            f"source anew with `key`.{'' if all(each.may_be_read for each in at_stake) else copied}"
        )


def _match(
    target: Target,
    leaving: Sequence[Leaving],
    staying: Sequence[RangeGroup],
    arriving: Sequence[Arriving],
    checks: Checks,
    runner: Runner,
) -> Matched:
    keys = adopted.key_fields(target.schema)
    if not arriving or not (keys or any(each.same_as for each in arriving)):
        missing = {n: old.positions for n, old in enumerate(leaving) if carry.has_own(target, old.group)}
        return Matched([Carried()] * len(arriving), missing)
    try:
        return matching.match(target, keys, leaving, staying, arriving, checks, runner)
    except Exception:
        groups = [each.group for each in arriving]
        discard_paths(target.store, [*(keys_path(g.anchor) for g in groups), *map(row_sums.path_of, groups)])
        raise


def _write_deletions(
    target: Target, arriving: Sequence[Arriving], carried: Sequence[Carried]
) -> list[IndexFile]:
    vectors: dict[Partition, dict[str, FrozenBitMap]] = {}
    for each, own in zip(arriving, carried, strict=True):
        if hidden := each.hidden | own.deleted:
            vectors.setdefault(each.group.partition, {})[each.group.anchor.name] = hidden
    return [write_deletions(target, partition, own) for partition, own in vectors.items()]
