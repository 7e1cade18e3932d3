"""Prepare `distinct`: see which inputs repeat, and which of them have a value already."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_de.backfill.inputs import Inputs
from spark_de.backfill.memo import Memo, among
from spark_de.backfill.task import Unit
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece, split
from spark_de.read.blobs import with_bytes
from spark_de.read.stitch import BATCH_ROWS
from spark_de.tasks import Runner, parallelism
from spark_de.values.hashing import hash_rows

_NO_HASHES = np.empty(0, np.uint64)


class Hashed(NamedTuple):
    """Rows in order, with the hashes of their inputs."""

    row_ids: np.ndarray
    hashes: np.ndarray


class Fresh(NamedTuple):
    """The rows of a declared column that are up to date: those of `groups` that are not `stale`."""

    groups: Sequence[RangeGroup]
    stale: Sequence[Piece]
    outputs: tuple[Field, ...]


class Prepared(NamedTuple):
    """`leaders` have the first row of each repeated input that is still to be computed for the memo."""

    leaders: list[Unit]
    #: For each group, the sorted hashes that it will find in the memo.
    recalled: dict[range, np.ndarray]


def hash_inputs(inputs: Inputs, pieces: Sequence[Piece], runner: Runner) -> Hashed:
    shares = split(pieces, inputs.fields, inputs.schema, parallelism(runner))
    large_batches = replace(inputs, batch_size=BATCH_ROWS)
    return _joined(runner.run([partial(_hash, large_batches, share) for share in shares]))


def _hash(inputs: Inputs, pieces: Sequence[Piece]) -> Hashed:
    batches = (batch for piece in pieces for batch in inputs.batches(piece))
    return _joined([Hashed(row_ids, hash_rows(rows.columns, len(rows))) for row_ids, rows in batches])


def _joined(parts: Sequence[Hashed]) -> Hashed:
    row_ids = np.concatenate([np.empty(0, np.int64), *(part.row_ids for part in parts)])
    return Hashed(row_ids, np.concatenate([_NO_HASHES, *(part.hashes for part in parts)]))


def prepare(
    inputs: Inputs, units: Sequence[Unit], memo: Memo, fresh: Fresh | None, runner: Runner
) -> Prepared:
    units = sorted(units, key=lambda unit: unit.piece.rows.start)
    due = hash_inputs(inputs, [unit.piece for unit in units], runner)
    wanted, firsts, repeats = np.unique(due.hashes, return_index=True, return_counts=True)
    tasks = [partial(_remembered, memo, wanted)]
    if fresh and len(wanted):
        tasks += _copying_tasks(inputs, fresh, memo, wanted, parallelism(runner))
    is_known = np.isin(wanted, np.concatenate(runner.run(tasks)))
    leading = np.sort(due.row_ids[firsts[(repeats > 1) & ~is_known]])
    is_recalled = ((repeats > 1) | is_known)[wanted.searchsorted(due.hashes)]
    prepared = Prepared([], {})
    for unit in units:
        group = unit.piece.group
        own = ranges.inside(due.row_ids, group.rows)
        prepared.recalled[group.rows] = np.unique(due.hashes[own][is_recalled[own]])
        if len(leaders := leading[ranges.inside(leading, group.rows)]):
            prepared.leaders.append(unit._replace(piece=Piece(group, leaders)))
    return prepared


def _remembered(memo: Memo, wanted: np.ndarray) -> np.ndarray:
    return np.concatenate([_NO_HASHES, *(entries.hashes for entries in memo.entries(wanted))])


def _copying_tasks(
    inputs: Inputs, fresh: Fresh, memo: Memo, wanted: np.ndarray, slots: int
) -> list[partial[np.ndarray]]:
    stale = {piece.group.rows: piece.only for piece in fresh.stale}
    pieces = [Piece(g) for g in fresh.groups if g.rows not in stale or stale[g.rows] is not None]
    tasks = []
    for share in split(pieces, inputs.fields + fresh.outputs, inputs.schema, slots):
        own = {piece.group.rows: stale.get(piece.group.rows) for piece in share}
        tasks.append(partial(_copy_fresh, inputs, fresh.outputs, share, own, memo, wanted))
    return tasks


def _copy_fresh(
    inputs: Inputs,
    outputs: tuple[Field, ...],
    pieces: Sequence[Piece],
    stale: dict[range, np.ndarray | None],
    memo: Memo,
    wanted: np.ndarray,
) -> np.ndarray:
    """Put one fresh row for each wanted hash into the memo, and give the hashes found."""
    any_row = replace(inputs, where=None, batch_size=BATCH_ROWS)
    both = inputs.fields + outputs
    with_outputs = replace(any_row, fields=both, names=tuple(field.name for field in both), descriptors=True)
    blobs = inputs.blobs + [field.name for field in outputs if field.id in inputs.schema.blob_ids]
    is_found = np.zeros(len(wanted), bool)
    for piece in pieces:
        row_ids, hashes = _hash(any_row, [piece])
        is_of_use = among(hashes, wanted)
        if (left_out := stale[piece.group.rows]) is not None:
            is_of_use &= ~np.isin(row_ids, left_out)
        places, firsts = np.unique(wanted.searchsorted(hashes[is_of_use]), return_index=True)
        samples = np.sort(row_ids[is_of_use][firsts[~is_found[places]]])
        is_found[places] = True
        for batch in with_outputs.batches(Piece(piece.group, samples)) if len(samples) else ():
            for rows in with_bytes(inputs.store, inputs.schema, batch.inputs, blobs):
                memo.add(hash_rows(rows.columns[: len(inputs.fields)], len(rows)), rows.columns)
    return wanted[is_found]
