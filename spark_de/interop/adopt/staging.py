"""Stage the commit in which a source's new files come into the table, and those that it has dropped leave."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from pyroaring import FrozenBitMap

from spark_de.commit import trail
from spark_de.commit.change import Adoption
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.features import check_deletable
from spark_de.format.metadata import adopted, moves
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.manifest import Partition
from spark_de.interop.adopt import carry, delta_log, matching, row_sums
from spark_de.interop.adopt.carry import Carried, Carry
from spark_de.interop.adopt.flows import Leaving
from spark_de.interop.adopt.listing import SourceFile
from spark_de.interop.adopt.matching import Arriving, Matcher
from spark_de.interop.adopt.record import Origin, Seen, write_ledger
from spark_de.interop.adopt.survey import Arrival, Survey
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup, group_of
from spark_de.layout.rowmap import ABSENT, RowMap
from spark_de.layout.splits import pack
from spark_de.maintenance.scope import run_packed
from spark_de.read.key_copies import keys_path
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write.deletes import write_deletions
from spark_de.write.editor import Editor
from spark_de.write.target import Target, discard_paths

#: A task holds the keys of all its new files.
_KEYS_PER_TASK = 2**23
_KEYS_WORTH_A_TASK = 2**16


def stage_adoption(
    state: TableState,
    origin: Origin,
    found: Survey,
    arrivals: Sequence[Arrival],
    absent: Sequence[Seen],
    operation: str,
    runner: Runner,
) -> Adoption:
    """`absent` are the files from which earlier syncs have lost rows that may yet come back."""
    target = Target(state.store, state.schema)
    keys = adopted.key_fields(state.schema)
    is_folder = found.listing.fields is None
    groups = {group.anchor.name: group for group in state.groups() if group.is_adopted}
    retired = dict(_retired(state, origin, found, groups))
    thinned = list(_thinned(found, groups))
    arriving = list(_arriving(state, found, arrivals, retired))
    if thinned or any(len(each.hidden) for each in arriving):
        check_deletable(state.schema)
    departed = [(seen, retired[seen.name]) for seen in found.gone if seen.name in retired]
    kept = {seen.name: seen for seen, _ in found.kept}
    departed += [(kept[each.group.anchor.name], each) for each in thinned]
    departed = [(seen._replace(last_seen_in=state.snapshot_id), each) for seen, each in departed]
    departed += _waiting(state, absent)
    leaving = sorted((each for _, each in departed), key=lambda each: each.rows.start)
    placed = {each.same_as.rows for each in arriving if each.same_as}
    unplaced = [each for each in leaving if each.rows not in placed]
    if arriving and not keys:
        _check_nothing_lost(target, unplaced, runner)
    staying = [groups[seen.name] for seen, _ in found.kept if seen.name in groups] if is_folder else []
    chosen = options.HASH_SOURCE_ROWS(state.schema.options)
    hashes_rows = bool(keys) and (is_folder if chosen is None else chosen)
    carried = _carry(Matcher(target, keys, leaving, staying), arriving, hashes_rows, runner)
    with Editor(target, [each.group for each in thinned], ()) as editor:
        for each in thinned:
            editor.delete(each.row_ids)
        edits = editor.close()
    seen = [old._replace(file=now) for old, now in found.kept]
    seen += [Seen(source, file.name, file.row_count) for source, file in arrivals]
    highest_id = origin.highest_id
    seen = [each._replace(highest_id=highest_id) for each in seen]
    if keys:
        seen += _still_absent(target, departed, carried)
    return Adoption(
        state,
        operation,
        ledger=write_ledger(state.store, seen),
        new_groups=tuple(
            (each.group.anchor, *own.files) for each, own in zip(arriving, carried, strict=True)
        ),
        deletion_files=tuple(_write_deletions(target, arriving, carried)),
        retired=tuple(each.group for each in retired.values()),
        thinned=tuple(each.group for each in thinned),
        edits=tuple(edits),
        records=tuple(path for each in carried for path in each.records),
        moves=tuple(each.moves for each in carried) if keys or not unplaced else None,
        rows_moved=sum(each.rows_moved for each in carried),
        rows_updated=sum(each.rows_updated for each in carried),
        rows_carried=sum(each.rows_carried for each in carried),
        source_version=found.listing.version,
    )


def _positions(hidden: FrozenBitMap) -> np.ndarray:
    return np.array(hidden.to_array(), np.int64)


def _rows_left_in(group: RangeGroup, file: SourceFile) -> np.ndarray:
    return np.delete(np.arange(group.rows.start, group.rows.stop), _positions(file.hidden))


def _group_of(seen: Seen, groups: dict[str, RangeGroup]) -> RangeGroup:
    if seen.name not in groups:
        raise Unsupported(
            f"The source has changed {seen.file.url}, whose rows the table has overwritten, or Apache Paimon has "
            "copied. They can no longer be followed. Call detach(), or restore() an earlier version."
        )
    return groups[seen.name]


def _retired(
    state: TableState, origin: Origin, found: Survey, groups: dict[str, RangeGroup]
) -> Iterator[tuple[str, Leaving]]:
    """The rows of each file that is gone, by its name."""
    gone = [each for each in found.gone if each.name in groups or len(each.file.hidden) < each.row_count]
    intact = {seen.file.url for seen in found.again.values()}
    replaced = {file.url for file in found.listing.files} - intact
    deleted_rows = {
        each.file.url: len(each.file.hidden) for each in gone if each.file.url not in intact | replaced
    }
    if found.listing.version is not None and found.new and deleted_rows:
        intact |= delta_log.only_rearranged(state.store, origin.url, found.listing.version, deleted_rows)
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
            thinned.append(Leaving(group, _positions(newly) + group.rows.start))
    return sorted(thinned, key=lambda each: each.rows.start)


def _arriving(
    state: TableState, found: Survey, arrivals: Sequence[Arrival], retired: dict[str, Leaving]
) -> Iterator[Arriving]:
    """A file without rows is only noted."""
    again = {seen.file.url: retired.get(seen.name) for seen in found.again.values()}
    for source, file in arrivals:
        if len(source.hidden) < file.row_count:
            yield Arriving(group_of(state.resolve(file)), _positions(source.hidden), again.get(source.url))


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
    target: Target, departed: Sequence[tuple[Seen, Leaving]], carried: Sequence[Carried]
) -> Iterator[Seen]:
    """A source that is being loaded anew lacks rows for a while. All other rows of their files count as hidden."""
    taken = trail.as_map(moves.joined(each.moves for each in carried))
    for seen, old in departed:
        missing = old.row_ids[taken.run_of(old.row_ids) == ABSENT]
        if len(missing) and carry.has_own(target, old.group):
            hidden = FrozenBitMap(missing - old.rows.start).flip(0, seen.row_count)
            yield seen._replace(file=seen.file._replace(hidden=FrozenBitMap(hidden)))


def _check_nothing_lost(target: Target, leaving: Sequence[Leaving], runner: Runner) -> None:
    at_stake = [each for each in leaving if carry.has_own(target, each.group)]
    steps = [partial(carry.count_at_stake, target, each) for each in at_stake]
    if count := sum(run_packed(runner, steps, [8 * len(each.row_ids) for each in at_stake])):
        copied = f" If it has only copied or touched its files, set the option `{options.TRUST_FOOTERS.key}`."
        raise InvalidInput(
            f"The source has rewritten rows, {count:,} of which have values or deletes of the table's own. Without a "
            "key they cannot be found again, so nothing was changed. Drop those columns and sync, or adopt the "
            f"source anew with `key`.{'' if all(each.may_be_read for each in at_stake) else copied}"
        )


def _carry(
    matcher: Matcher, arriving: Sequence[Arriving], hashes_rows: bool, runner: Runner
) -> list[Carried]:
    target = matcher.target
    if not matcher.keys and not any(each.same_as for each in arriving):
        return [Carried((), (), np.empty(0, np.int64), moves.joined(()), 0, 0, 0)] * len(arriving)
    sizes = [len(each.group.rows) for each in arriving]
    count = max(min(runner.slots, sum(sizes) // _KEYS_WORTH_A_TASK), sum(sizes) // _KEYS_PER_TASK + 1)
    tasks = [Carry(matcher, share, hashes_rows) for share in pack(arriving, sizes, count)]
    carried: list[Carried] = []
    try:
        carried = [each for share in (runner if count > 1 else runner.local).run(tasks) for each in share]
        _check_taken_once(matcher, trail.as_map(moves.joined(each.moves for each in carried)))
    except Exception:
        target.discard(file for each in carried for file in each.files)
        records = (
            path for each in arriving for path in (keys_path(each.group.anchor), row_sums.path_of(each.group))
        )
        discard_paths(target.store, {*records, *(path for each in carried for path in each.records)})
        raise
    return carried


def _check_taken_once(matcher: Matcher, taken: RowMap) -> None:
    twice = taken.sources[1:][taken.sources[1:] < (taken.sources + taken.lengths)[:-1]]
    if len(twice):
        old = ranges.overlapping(matcher.leaving, range(twice[0], twice[0] + 1))[0]
        raise matching.not_unique(matching.old_keys(matcher.target, matcher.keys, old.group, twice[:1]))


def _write_deletions(
    target: Target, arriving: Sequence[Arriving], carried: Sequence[Carried]
) -> list[IndexFile]:
    vectors: dict[Partition, dict[str, np.ndarray]] = {}
    for each, own in zip(arriving, carried, strict=True):
        if len(hidden := ranges.distinct([each.hidden, own.deleted])):
            vectors.setdefault(each.group.partition, {})[each.group.anchor.name] = hidden
    return [write_deletions(target, partition, own) for partition, own in vectors.items()]
