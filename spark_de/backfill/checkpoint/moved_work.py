"""The finished work of a backfill whose rows have since got other ids."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from spark_de.backfill.checkpoint.folder import Checkpoint, Finished
from spark_de.commit import trail
from spark_de.commit.comparison import Comparison
from spark_de.format.metadata import moves
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.rowmap import RowMap
from spark_de.read.state import TableState


class MovedGroup(NamedTuple):
    """`saved_ids` maps present row ids to those in the files of `finished`, for rows whose inputs are the same."""

    finished: Finished
    saved_ids: RowMap


class MovedWork:
    def __init__(
        self, state: TableState, checkpoint: Checkpoint, finished: Sequence[Finished], inputs: Sequence[Field]
    ) -> None:
        self._state = state
        self._inputs = inputs
        pinned = (checkpoint.describe() or {}).get("snapshot_id", state.snapshot_id)
        self._moves = trail.between(state.log, pinned, state.snapshot).moves
        self._steps_back = [move.rows.inverse().keeping_others() for move in reversed(self._moves)]
        self._by_group: dict[range, list[MovedGroup]] = {}
        newest_first = sorted(finished, key=lambda each: each.base, reverse=True) if self._moves else []
        for base, same in groupby(newest_first, lambda each: each.base):
            self._add(base, list(same))

    def groups_for(self, group: RangeGroup) -> tuple[MovedGroup, ...]:
        return tuple(self._by_group.get(group.rows, ()))

    def earlier_ids(self, group: RangeGroup) -> tuple[RowMap, ...]:
        """The row ids that the group's rows have had since the checkpoint was opened."""
        found = [RowMap.identity([group.rows])]
        for step in self._steps_back:
            earlier = found[-1].then(step)
            if not found[-1].inverse().then(earlier).moves_nothing:
                found.append(earlier)
        return tuple(found[1:])

    def _add(self, base: tuple[int, str], finished: Sequence[Finished]) -> None:
        snapshot = self._state.log.find_snapshot(base[0])
        later = [move for move in self._moves if move.snapshot_id > base[0]]
        if not later or not snapshot or snapshot.delta_manifest_list != base[1]:
            return
        rows = RowMap.identity(each.edit.rows for each in finished)
        for step in self._steps(base[0], later):
            rows = rows.then(step)
        for each in finished:
            now = rows.within(each.edit.rows)
            for group in () if now.moves_nothing else now.reached(self._state.groups()):
                own = MovedGroup(each, now.inverse().within(group.rows))
                self._by_group.setdefault(group.rows, []).append(own)

    def _steps(self, first_id: int, later: Sequence[trail.Move]) -> Iterator[RowMap]:
        """In turn, the maps that lead to the present ids. Each lacks the rows whose inputs changed on its way."""
        for move in later:
            yield self._unchanged(first_id, move.snapshot_id - 1)
            if move.runs["changed"].null_count:  # a restore, which may have changed any row
                yield RowMap.identity(())
            is_changed = moves.are_changed(move.runs, [field.id for field in self._inputs])
            yield trail.as_map(move.runs.filter(is_changed)).others()
            yield move.rows.keeping_others()
            first_id = move.snapshot_id
        yield self._unchanged(first_id, self._state.snapshot_id)

    def _unchanged(self, first_id: int, last_id: int) -> RowMap:
        """The rows whose inputs are the same in two snapshots, between which none moved."""
        log = self._state.log
        before, after = (
            TableState(log, log.find_snapshot(each), self._state.schema) for each in (first_id, last_id)
        )
        seen = Comparison(before, after, {group.partition for group in before.groups()})
        present = (group for group in before.groups() if ranges.overlapping(seen.after, group.rows))
        return RowMap.identity(group.rows for group in present if not seen.changed(group.rows, self._inputs))
