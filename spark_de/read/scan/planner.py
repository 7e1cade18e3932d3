"""Choose the pieces that a read must look at: by a filter, or by row ids."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import prune, ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.collector import collector_paused
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan.coverage import BTREE, usable_files
from spark_de.read.scan.partitions import in_matching_partitions
from spark_de.read.state import TableState


def groups_in_scope(state: TableState, where: Expression | None) -> list[RangeGroup]:
    """The groups that partition values and row ids leave open, which no update can change."""
    groups = state.groups(where)
    if where is None or ROW_ID.name not in where.columns:
        return groups
    return [g for g in groups if prune.may_match(where, g, state.schema, g.rows, lambda name: None)]


def candidate_groups(state: TableState, where: Expression | None) -> list[RangeGroup]:
    """The groups that statistics leave open."""
    if where is None:
        return state.groups()
    groups = [group for group in state.groups(where) if prune.group_may_match(where, group, state.schema)]
    return in_matching_partitions(groups, state.schema, where)


def plan_scan(state: TableState, where: Expression | None, *, for_reading: bool = False) -> list[Piece]:
    """The groups that may hold a row for which `where` is true, in row-id order.

    Only `for_reading` honours the search mode `fast`, in which an indexed filter leaves out unindexed rows.
    """
    groups = candidate_groups(state, where)
    if where is None or not groups or not any(file.covers for file in state.index_files):
        with collector_paused():
            return list(map(Piece, groups))
    from spark_de.read.scan.scalar import narrow

    return narrow(state, where, groups, may_omit=for_reading).pieces


def has_scalar_index(state: TableState, field: Field) -> bool:
    """Whether `plan_scan` could narrow a filter on this column."""
    return bool(usable_files(state, field, BTREE))


def live_pieces(state: TableState, groups: Sequence[RangeGroup], row_ids: np.ndarray) -> list[Piece]:
    """The groups of some ascending, distinct row ids. Raises if one is not a live row."""
    pieces = locate(state, groups, row_ids)
    if sum(piece.size for piece in pieces) < len(row_ids):
        found = live_among(state, groups, row_ids)
        raise InvalidInput(
            f"Snapshot {state.snapshot_id} has no row with `_ROW_ID` {np.setdiff1d(row_ids, found)[0]}: it was "
            "deleted, renumbered or never there. Read the row ids again."
        )
    return pieces


def live_among(state: TableState, groups: Sequence[RangeGroup], row_ids: np.ndarray) -> np.ndarray:
    """The live ones among some ascending, distinct row ids."""
    pieces = locate(state, groups, row_ids)
    return np.concatenate([row_ids[:0], *(piece.only for piece in pieces if piece.only is not None)])


def locate(state: TableState, groups: Sequence[RangeGroup], row_ids: np.ndarray) -> list[Piece]:
    """`live_among`, by group."""
    pieces = []
    for group in ranges.overlapping(groups, range(row_ids[0], int(row_ids[-1]) + 1)) if len(row_ids) else ():
        own = row_ids[ranges.inside(row_ids, group.rows)]
        if len(own) and group.deletion:
            own = np.setdiff1d(own, hidden_rows(state.store, state.schema, group.deletion, group.rows), True)
        if len(own):
            pieces.append(Piece(group, own))
    return pieces
