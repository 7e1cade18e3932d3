"""Find the rows of a source's new files among those that the table has, and give them what the table had.

It is an exchange of four stages, so that each file is read once however the source has mixed its rows:

1. Each file sends its keys to buckets, by their hash.
2. Each bucket joins the new keys to the old, and sends the pairs to the old groups.
3. Each old group sends its rows to the new files that have them.
4. Each new file writes the table's columns for its rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pyroaring import FrozenBitMap

from spark_de.errors import InvalidInput
from spark_de.exchange import Mail, Stage, by_hash, by_value
from spark_de.format.types import Field
from spark_de.interop.adopt import carry
from spark_de.interop.adopt.carry import Carried
from spark_de.interop.adopt.flows import Arriving, Leaving, as_array
from spark_de.interop.adopt.old_rows import Inflow, OldRows, split_known
from spark_de.layout import prune
from spark_de.layout.groups import RangeGroup
from spark_de.read.gather import gather_table
from spark_de.read.key_copies import encode_keys, keys_path, read_keys
from spark_de.tasks import Runner, task_count
from spark_de.values import large
from spark_de.values.hashing import hash_rows
from spark_de.write.source_cells import source_alone
from spark_de.write.target import Target

_KEYS_WORTH_A_TASK = 2**16
_MOST_KEYS_A_TASK = 2**21
#: Up to so many new files read an old group themselves. That spares the shuffle a rewrite that mixes few rows.
_MOST_READERS = 4
#: The columns beside the keys, which go by their numbers here.
_NEW = ("file", "position")
_OLD = ("group", "old position")

#: A new row is `placed` if its position tells which it was. A `deleted` one matches only if no live one does.
_Kind = Literal["new", "placed", "live", "deleted", "staying"]


class Matched(NamedTuple):
    #: For each new file.
    carried: list[Carried]
    #: For each leaving group with something of the table's own, by its number: the positions that no new file has.
    missing: dict[int, FrozenBitMap]


class Checks(NamedTuple):
    hashes_rows: bool
    #: Whether the rows are samples of shards. Nobody chose their key, so it is tested before a sync relies on it.
    has_samples: bool


@dataclass(frozen=True)
class _Plan:
    target: Target
    keys: tuple[Field, ...]
    buckets: int
    checks: Checks
    #: The number of new files, which is also that of the step that gathers the missing rows.
    files: int


def match(
    target: Target,
    keys: tuple[Field, ...],
    leaving: Sequence[Leaving],
    staying: Sequence[RangeGroup],
    arriving: Sequence[Arriving],
    checks: Checks,
    runner: Runner,
) -> Matched:
    """`leaving` are in row-id order. The keys of `staying` must not come a second time."""
    near = _may_hold(staying, keys, [each.group for each in arriving])
    old_sizes = [len(each.positions) for each in leaving]
    new_sizes = [len(each.group.rows) for each in arriving]
    sizes = [*new_sizes, *old_sizes, *(len(group.rows) for group in near)]
    if sum(new_sizes) < 2 * _KEYS_WORTH_A_TASK and sum(sizes) < _MOST_KEYS_A_TASK:
        runner = runner.local
    tasks = task_count(runner, sum(sizes), _KEYS_WORTH_A_TASK, _MOST_KEYS_A_TASK)
    plan = _Plan(target, keys, tasks if leaving or near or checks.has_samples else 0, checks, len(arriving))
    senders = [
        *(partial(_send_new, plan, *each) for each in enumerate(arriving)),
        *(partial(_send_old, plan, *each) for each in enumerate(leaving)),
        *(partial(_send_staying, plan, group) for group in near),
    ]
    taken_anew = {id(each.same_as): (number, each.hidden) for number, each in enumerate(arriving)}
    old = [partial(_hand_over, plan, n, each, taken_anew.get(id(each))) for n, each in enumerate(leaving)]
    new = [partial(_take_in, plan, each.group) for each in arriving]
    stages = [Stage(senders, tasks, sizes)]
    stages += [Stage([partial(_join, plan)] * tasks, tasks)] if plan.buckets else []
    stages += [Stage(old, tasks, old_sizes)] if old else []
    *carried, missing = runner.exchange([*stages, Stage([*new, dict], tasks, [*new_sizes, 0])])
    return Matched(carried, missing)


def _may_hold(
    staying: Sequence[RangeGroup], keys: Sequence[Field], new: Sequence[RangeGroup]
) -> list[RangeGroup]:
    """Those whose statistics allow for a key of the new files."""
    near = list(staying) if keys else []
    for key in keys if near else ():
        bounds = [_bounds(group, key) for group in new]
        known = [each for each in bounds if each]
        if len(known) == len(bounds):
            least, greatest = min(low for low, _ in known), max(high for _, high in known)
            pairs = ((group, _bounds(group, key)) for group in near)
            near = [group for group, own in pairs if not own or (own[0] <= greatest and least <= own[1])]
    return near


def _bounds(group: RangeGroup, key: Field) -> tuple[Any, Any] | None:
    stats = prune.provider_stats(source_alone(group), key)
    return None if stats is None or stats.min is None or stats.max is None else (stats.min, stats.max)


# 1. The keys


def _send_new(plan: _Plan, number: int, arriving: Arriving) -> Mail:
    """It also keeps a copy of them."""
    if not plan.keys:
        return
    store = plan.target.store
    group = arriving.group
    keys = gather_table(store, plan.target.schema, [group], plan.keys, np.arange(len(group.rows)))
    live = arriving.hidden.flip(0, len(group.rows))
    for name in keys.column_names:
        if keys[name].null_count and keys[name].take(as_array(live)).null_count:
            raise InvalidInput(
                f"The key `{name}` is NULL in a row of {group.anchor.external_path}. Choose a key that every row has."
            )
    store.replace(keys_path(group.anchor), encode_keys(keys))
    placed = live & arriving.same_as.positions if arriving.same_as else FrozenBitMap()
    yield from _to_buckets(plan, "new", keys, as_array(live - placed), _NEW, number)
    yield from _to_buckets(plan, "placed", keys, as_array(placed), _NEW, number)


def _send_old(plan: _Plan, number: int, old: Leaving) -> Mail:
    """So deleting all but one of the rows with a key settles which is meant."""
    if not plan.keys:
        return
    keys = _keys_of(plan, old.group)
    positions = as_array(old.positions)
    is_deleted = OldRows(plan.target, old, old.row_ids()).are_deleted()
    yield from _to_buckets(plan, "live", keys, positions[~is_deleted], _OLD, number)
    yield from _to_buckets(plan, "deleted", keys, positions[is_deleted], _OLD, number)


def _send_staying(plan: _Plan, group: RangeGroup) -> Mail:
    return _to_buckets(plan, "staying", _keys_of(plan, group), np.arange(len(group.rows)), _OLD, 0)


def _keys_of(plan: _Plan, group: RangeGroup) -> pa.Table:
    return read_keys(plan.target.store, plan.keys, group.normal[-1].file)


def _to_buckets(
    plan: _Plan, kind: _Kind, keys: pa.Table, positions: np.ndarray, names: tuple[str, str], number: int
) -> Mail:
    if not plan.buckets or not len(positions):
        return
    rows = large.take_rows(keys, positions).rename_columns(_numbered(plan.keys))
    hashes = np.concatenate([hash_rows(batch.columns, len(batch)) for batch in rows.to_batches()])
    rows = rows.append_column(names[0], pa.repeat(pa.scalar(number, pa.int32()), len(rows)))
    rows = rows.append_column(names[1], pa.array(positions))
    buckets, parts = zip(*by_hash(hashes, plan.buckets), strict=True)
    for bucket, own in zip(buckets, large.split_rows(rows, parts), strict=True):
        yield bucket, (kind, own)


def _numbered(keys: Sequence[Field]) -> list[str]:
    return list(map(str, range(len(keys))))


# 2. The join


def _join(plan: _Plan, messages: Sequence[tuple[_Kind, pa.Table]]) -> Mail:
    """Each message to an old group has the new files' numbers, the positions there, and the old positions."""
    keys = plan.keys
    names = _numbered(keys)

    def rows_of(*kinds: _Kind) -> pa.Table | None:
        tables = [table for kind, table in messages if kind in kinds]
        return pa.concat_tables(tables) if tables else None

    if (staying := rows_of("staying")) and (arriving := rows_of("new", "placed")):
        _check_new(keys, arriving.join(staying, names, join_type="left semi").select(names))
    new = rows_of("new")
    if new and plan.checks.has_samples:
        counts = new.group_by(names).aggregate([([], "count_all")])
        _check_single(keys, counts.filter(counts["count_all"].to_numpy() > 1).select(names))
    for kind in ("live", "deleted"):
        if not new or not (old := rows_of(kind)):
            continue
        pairs = new.join(old, names, join_type="inner").sort_by([(name, "ascending") for name in _NEW + _OLD])
        files, positions, groups, old_positions = (pairs[name].to_numpy() for name in _NEW + _OLD)
        is_repeat = np.zeros(len(pairs), bool)
        is_repeat[1:] = (np.diff(files) == 0) & (np.diff(positions) == 0)
        if kind == "live" and is_repeat.any():
            raise _not_unique(keys, pairs.select(names).filter(is_repeat))
        found = np.stack([files, positions, old_positions])[:, ~is_repeat]  # any deleted row keeps it deleted
        for group, places in by_value(groups[~is_repeat]):
            yield group, found[:, places]
        if kind == "live" and rows_of("deleted"):
            new = new.join(old, names, join_type="left anti")


def _check_new(keys: Sequence[Field], twice: pa.Table) -> None:
    """A folder that is being compacted has its rows twice, until the old files are removed."""
    if twice:
        raise InvalidInput(
            f"A new file of the source has the key {_named(keys, twice)}, and an older one still has it too. "
            "Nothing was changed. If the folder is being rewritten, sync when that has ended. If not, remove one of "
            "the two rows from the source."
        )


def _check_single(keys: Sequence[Field], twice: pa.Table) -> None:
    if twice:
        raise InvalidInput(
            f"Several samples have {_named(keys, twice)}. Nothing was changed. If each shard numbers its own "
            'samples, adopt with key=["shard", "key"]. Within a shard, the members of a sample must be neighbours.'
        )


# 3. The old groups


def _hand_over(
    plan: _Plan,
    number: int,
    old: Leaving,
    taken_anew: tuple[int, FrozenBitMap] | None,
    messages: list[np.ndarray],
) -> Mail:
    """`taken_anew` has the number and the hidden positions of the new file that is this very one."""
    if taken_anew:
        same = as_array(old.positions - taken_anew[1])
        messages = [*messages, np.stack([np.full(len(same), taken_anew[0]), same, same])]
    pairs = np.concatenate([np.empty((3, 0), np.int64), *messages], axis=1)
    files, positions, old_positions = pairs[:, np.argsort(pairs[2], kind="stable")]
    if len(twice := old_positions[1:][np.diff(old_positions) == 0]):
        raise _not_unique(plan.keys, _keys_of(plan, old.group).take(twice[:1]))
    if carry.has_own(plan.target, old.group):
        yield plan.files, (number, old.positions - FrozenBitMap(old_positions.tolist()))
    row_ids = old_positions + old.rows.start
    takers = list(by_value(files))
    known = {}
    if len(takers) > _MOST_READERS:
        known = OldRows(plan.target, old, row_ids).read_ahead(has_sums=plan.checks.hashes_rows)
    without_positions = old._replace(positions=FrozenBitMap())
    shares = split_known(known, [places for _, places in takers])
    for (file, places), share in zip(takers, shares, strict=True):
        yield file, (without_positions, row_ids[places], share, positions[places])


# 4. The new files


def _take_in(plan: _Plan, group: RangeGroup, messages: Sequence[Any]) -> Carried:
    inflows = [
        Inflow(OldRows(plan.target, old, row_ids, known), positions)
        for old, row_ids, known, positions in messages
    ]
    return carry.carry(plan.target, group, inflows, hashes_rows=plan.checks.hashes_rows)


def _not_unique(keys: Sequence[Field], rows: pa.Table) -> InvalidInput:
    return InvalidInput(
        f"Several rows of the source have or had the key {_named(keys, rows)}, so it cannot tell which values belong "
        "to which. Nothing was changed. Remove the repeats from the source, and delete all but one of those rows "
        "here, by `_ROW_ID`. Or adopt the source anew with a key that is unique."
    )


def _named(keys: Sequence[Field], rows: pa.Table) -> str:
    pairs = zip(keys, rows.columns, strict=True)
    return " and ".join(f"{key.name} = {values[0].as_py()!r}" for key, values in pairs)
