"""Prepare `distinct`, in two exchanges by the hash of the inputs, so that no process holds all of them.

The first finds the inputs that repeat. The first row of each *leads*: it is computed for the memo, unless the memo or a
row that is up to date has its value. The second then gives each stretch of rows the entries that it will ask for.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.backfill.checkpoint.folder import dropped
from spark_de.backfill.inputs import Inputs
from spark_de.backfill.memo import Entries, Memo, stretches
from spark_de.backfill.outputs import MarksOf
from spark_de.backfill.stored_piece import stored
from spark_de.exchange import Mail, Stage, by_hash, by_value
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.ranges import among
from spark_de.layout.splits import Piece, fit_one_task, split
from spark_de.read.blobs import with_bytes
from spark_de.read.stitch import BATCH_ROWS
from spark_de.tasks import Runner, parallelism, task_count
from spark_de.values import large
from spark_de.values.hashing import hash_rows
from spark_de.write import sidecar

_ROWS_WORTH_A_BUCKET = 2**18
_MOST_ROWS_A_BUCKET = 2**21
_MEMO_FILES_A_STEP = 64
#: For each hash in a stretch of a group: its first row, and how many have it.
_SIGHTING = np.dtype([("hash", "u8"), ("group", "i4"), ("stretch", "i8"), ("first", "i8"), ("count", "i8")])

_Kind = Literal["due", "fresh", "remembered"]


class Fresh(NamedTuple):
    """The rows of a declared column that are up to date: those of `groups` that are neither `stale` nor `marked`."""

    groups: Sequence[RangeGroup]
    stale: Sequence[Piece]
    marked: Mapping[range, MarksOf]
    outputs: tuple[Field, ...]


@dataclass(frozen=True)
class _Plan:
    inputs: Inputs
    memo: Memo
    #: A folder for the leaders' ids, for what each bucket wants, and for the stretches' memos.
    scratch: str
    buckets: int

    def wanted_path(self, bucket: int) -> str:
        return f"{self.scratch}/wanted/{bucket}.arrows"

    @property
    def stretch_memos(self) -> Memo:
        return replace(self.memo, folder=f"{self.scratch}/stretches")


class Repeats:
    """Of the inputs of some `pieces`, one for each group."""

    def __init__(
        self,
        inputs: Inputs,
        pieces: Sequence[Piece],
        fresh: Fresh | None,
        memo: Memo,
        scratch: str,
        runner: Runner,
    ) -> None:
        self._due = {piece.group.rows: piece for piece in pieces}
        self._stale = {piece.group.rows: piece for piece in fresh.stale} if fresh else {}
        self._marked = fresh.marked if fresh else {}
        self._outputs = fresh.outputs if fresh else ()
        self._groups = list(fresh.groups) if fresh else [piece.group for piece in pieces]
        self._runner, self._tasks, buckets = _spread(inputs, self._groups, runner)
        self._plan = _Plan(replace(inputs, batch_size=BATCH_ROWS), memo, scratch, buckets)

    def leaders(self) -> list[Piece]:
        """The rows to compute for the memo. It also copies there the values that fresh rows can lend."""
        plan = self._plan
        senders = []
        for number, group in enumerate(self._groups):
            due = self._due.get(group.rows)
            fresh = (
                (group, self._stale.get(group.rows), self._marked.get(group.rows, dict))
                if self._outputs
                else None
            )
            senders.append(partial(_send_sightings, plan, number, due, fresh))
        senders += [partial(_send_remembered, plan, names) for names in self._memo_files()]
        buckets = [partial(_choose, plan, bucket) for bucket in range(plan.buckets)]
        groups = [partial(_lead, plan, group, self._outputs) for group in self._groups]
        stages = [Stage(senders, self._tasks), Stage(buckets, plan.buckets), Stage(groups, self._tasks)]
        return [piece for piece in self._runner.exchange(stages) if piece]

    def hand_out(self) -> Memo | None:
        """Once the leaders are computed. Gives the memo whose stretches `Recall` reads, unless nothing repeats."""
        plan = self._plan
        senders = [partial(_send_entries, plan, names) for names in self._memo_files()]
        if not senders:
            return None
        buckets = [partial(_deal, plan, bucket) for bucket in range(plan.buckets)]
        groups = [partial(_keep_entries, plan)] * len(self._groups)
        self._runner.exchange(
            [Stage(senders, self._tasks), Stage(buckets, plan.buckets), Stage(groups, self._tasks)]
        )
        return plan.stretch_memos

    def _memo_files(self) -> list[list[str]]:
        names = self._plan.memo.names()
        return [
            names[start : start + _MEMO_FILES_A_STEP] for start in range(0, len(names), _MEMO_FILES_A_STEP)
        ]


def count(inputs: Inputs, pieces: Sequence[Piece], runner: Runner) -> int:
    """Of the different inputs."""
    if not pieces:
        return 0
    runner, tasks, buckets = _spread(inputs, [piece.group for piece in pieces], runner)
    senders = [
        partial(_send_hashes, replace(inputs, batch_size=BATCH_ROWS), buckets, piece) for piece in pieces
    ]
    return sum(runner.exchange([Stage(senders, tasks), Stage([_count_hashes] * buckets, buckets)]))


def _send_hashes(inputs: Inputs, buckets: int, piece: Piece) -> Mail:
    hashes = np.unique(_hashed(inputs, piece)[1])
    return ((bucket, hashes[places]) for bucket, places in by_hash(hashes, buckets))


def _count_hashes(messages: Sequence[np.ndarray]) -> int:
    return len(np.unique(np.concatenate(messages))) if messages else 0


def _spread(inputs: Inputs, groups: Sequence[RangeGroup], runner: Runner) -> tuple[Runner, int, int]:
    """Where to run, the tasks that read the groups, and the buckets."""
    rows = sum(len(group.rows) for group in groups)
    if rows <= _ROWS_WORTH_A_BUCKET and fit_one_task(groups, inputs.fields, inputs.schema):
        runner = runner.local
    buckets = task_count(runner, rows, _ROWS_WORTH_A_BUCKET, _MOST_ROWS_A_BUCKET)
    shares = split(list(map(Piece, groups)), inputs.fields, inputs.schema, parallelism(runner))
    return runner, max(len(shares), buckets), buckets


def _hashed(inputs: Inputs, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    """Its row ids, and the hashes of their inputs."""
    row_ids = [np.empty(0, np.int64)]
    hashes = [np.empty(0, np.uint64)]
    for batch in (each for each in inputs.batches(piece) if not each.error):
        row_ids.append(batch.row_ids)
        hashes.append(hash_rows(batch.inputs.columns, len(batch.row_ids)))
    return np.concatenate(row_ids), np.concatenate(hashes)


# Finding the leaders


def _send_sightings(
    plan: _Plan, number: int, due: Piece | None, fresh: tuple[RangeGroup, Piece | None, MarksOf] | None
) -> Mail:
    """`fresh` has the group, its stale rows and its marks, if the others may lend their values."""
    if due:
        yield from _sightings(plan, "due", number, due.group, *_hashed(plan.inputs, due))
    if fresh:
        group, stale, marks = fresh
        left_out = stale.only if stale else np.empty(0, np.int64)
        if left_out is not None:
            row_ids, hashes = _hashed(replace(plan.inputs, where=None), Piece(group))
            is_fresh = ~np.isin(
                row_ids, np.concatenate([left_out, *(each.row_ids for each in marks().values())])
            )
            yield from _sightings(plan, "fresh", number, group, row_ids[is_fresh], hashes[is_fresh])


def _sightings(
    plan: _Plan, kind: _Kind, number: int, group: RangeGroup, row_ids: np.ndarray, hashes: np.ndarray
) -> Mail:
    found = [np.empty(0, _SIGHTING)]
    for stretch, places in by_value(stretches(group.rows, row_ids)):
        distinct, firsts, counts = np.unique(hashes[places], return_index=True, return_counts=True)
        own = np.empty(len(distinct), _SIGHTING)
        own["hash"] = distinct
        own["group"] = number
        own["stretch"] = stretch
        own["first"] = row_ids[places[firsts]]
        own["count"] = counts
        found.append(own)
    sightings = np.concatenate(found)
    for bucket, places in by_hash(sightings["hash"], plan.buckets):
        yield bucket, (kind, sightings[places])


def _send_remembered(plan: _Plan, names: Sequence[str]) -> Mail:
    hashes = np.concatenate([np.empty(0, np.uint64), *(each.hashes for each in plan.memo.entries(names))])
    for bucket, places in by_hash(hashes, plan.buckets):
        yield bucket, ("remembered", hashes[places])


def _choose(plan: _Plan, bucket: int, messages: Sequence[tuple[_Kind, np.ndarray]]) -> Mail:
    """Tells each group which of its rows lead and which lend, and notes which stretch wants which entry."""

    def all_of(kind: _Kind, dtype: Any) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype), *(found for own, found in messages if own == kind)])

    due = all_of("due", _SIGHTING)
    fresh = all_of("fresh", _SIGHTING)
    hashes, firsts, places = np.unique(due["hash"], return_index=True, return_inverse=True)
    repeats = np.bincount(places, due["count"], len(hashes)) > 1
    is_remembered = among(hashes, np.sort(all_of("remembered", np.uint64)))
    lenders = fresh[np.unique(fresh["hash"], return_index=True)[1]]
    lenders = lenders[among(lenders["hash"], hashes[~is_remembered])]
    is_known = is_remembered | among(hashes, lenders["hash"])
    wanted = due[(repeats | is_known)[places]]
    columns = {name: np.ascontiguousarray(wanted[name]) for name in ("hash", "group", "stretch")}
    sidecar.write_table(plan.memo.store, plan.wanted_path(bucket), pa.table(columns))
    for kind, chosen in (("due", due[firsts[repeats & ~is_known]]), ("fresh", lenders)):
        for group, own in by_value(chosen["group"]):
            yield group, (kind, chosen["first"][own])


def _lead(
    plan: _Plan, group: RangeGroup, outputs: tuple[Field, ...], messages: Sequence[tuple[_Kind, np.ndarray]]
) -> Piece | None:
    lenders = ranges.distinct(row_ids for kind, row_ids in messages if kind == "fresh")
    if len(lenders):
        _copy_to_memo(plan, Piece(group, lenders), outputs)
    leaders = ranges.distinct(row_ids for kind, row_ids in messages if kind == "due")
    return stored(plan.memo.store, f"{plan.scratch}/leaders", group, leaders) if len(leaders) else None


def _copy_to_memo(plan: _Plan, piece: Piece, outputs: tuple[Field, ...]) -> None:
    inputs = plan.inputs
    both = inputs.fields + outputs
    reader = replace(
        inputs, where=None, fields=both, names=tuple(field.name for field in both), descriptors=True
    )
    blobs = inputs.blobs + [field.name for field in outputs if field.id in inputs.schema.blob_ids]
    for batch in reader.batches(piece):
        for rows in with_bytes(inputs.store, inputs.schema, batch.inputs, blobs):
            plan.memo.add(hash_rows(rows.columns[: len(inputs.fields)], len(rows)), rows.columns)


# Handing out the entries


def _send_entries(plan: _Plan, names: Sequence[str]) -> Mail:
    for entries in _joined(list(plan.memo.entries(names))):
        for bucket, places in by_hash(entries.hashes, plan.buckets):
            yield bucket, entries.take(places)


def _deal(plan: _Plan, bucket: int, messages: Sequence[Entries]) -> Mail:
    table = sidecar.read_table(plan.memo.store, plan.wanted_path(bucket))
    if table is None:
        raise dropped()
    hashes, groups, starts = (column.to_numpy() for column in table.columns)
    for entries in _joined(messages):
        known, firsts = np.unique(entries.hashes, return_index=True)
        hits = np.flatnonzero(among(hashes, known))
        for stretch, own in by_value(starts[hits]):
            places = firsts[known.searchsorted(hashes[hits[own]])]
            yield int(groups[hits[own[0]]]), (stretch, entries.take(places))


def _keep_entries(plan: _Plan, messages: Sequence[tuple[int, Entries]]) -> None:
    by_stretch: dict[int, list[Entries]] = {}
    for stretch, entries in messages:
        by_stretch.setdefault(stretch, []).append(entries)
    for stretch, parts in by_stretch.items():
        for hashes, columns, has_failed in _joined(parts):
            plan.stretch_memos.of_stretch(stretch).add(hashes, columns, has_failed=has_failed)


def _joined(parts: Sequence[Entries]) -> Iterator[Entries]:
    """Fewer and larger ones, as far as their types and Arrow's limits allow."""
    alike: dict[tuple[bool, pa.Schema], list[pa.RecordBatch]] = {}
    for hashes, columns, has_failed in parts:
        batch = pa.record_batch([hashes, *columns], names=list(map(str, range(len(columns) + 1))))
        alike.setdefault((has_failed, batch.schema), []).append(batch)
    for (has_failed, _), batches in alike.items():
        table = pa.Table.from_batches(batches)
        for batch in large.joined_batches(table, len(table)):
            yield Entries(batch.column(0).to_numpy(), batch.columns[1:], has_failed)
