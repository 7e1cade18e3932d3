"""Work out which of a record's units still hold, and write the files of the groups that are in none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from spark_de.format.metadata import adopted
from spark_de.interop.publish import files
from spark_de.interop.publish.files import Writer
from spark_de.interop.publish.mirror import Folder, Layout, NewFile
from spark_de.interop.publish.pairing import pair_off
from spark_de.interop.publish.record import Record, Unit
from spark_de.interop.publish.selection import Selection
from spark_de.interop.publish.tally import Counted, total
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece, fit_one_task, split
from spark_de.read.state import TableState
from spark_de.tasks import Runner, parallelism

T = TypeVar("T")

#: By seal.
Written = dict[str, tuple[Counted, list[NewFile]]]


class Difference:
    """Between a table and a record. `units` are those of the record that may stay."""

    def __init__(
        self, state: TableState, selection: Selection, record: Record, units: Sequence[Unit], runner: Runner
    ) -> None:
        self._selection = selection
        self._record = record
        self._runner = runner
        groups, self.vectors = selection.sealed_groups(state, record.vectors)
        self._intact = [unit for unit in units if unit.groups.keys() <= groups.keys()]
        self._doubted = [unit for unit in units if not unit.groups.keys() <= groups.keys()]
        settled = {seal for unit in self._intact for seal in unit.groups}
        self._open = {seal: group for seal, group in groups.items() if seal not in settled}
        tallies = {seal: tally for unit in self._doubted for seal, tally in unit.groups.items()}
        self._witnesses = np.array([tally.witness for tally in tallies.values()], np.uint64)
        self._counted = {
            seal: Counted(tally, frozenset([tally.witness]))
            for seal, tally in tallies.items()
            if seal in groups
        }

    def has_lost_rows(self) -> bool:
        """Whether the mirror may have a row that the table no longer has. It writes nothing."""
        if not any(total(unit.groups.values())[0] for unit in self._doubted):
            return False
        self._count()
        return any(total(unit.groups.values())[0] for unit in self._paired()[1])

    def settle(self, folder: Folder, layout: Layout, written: Written) -> tuple[list[Unit], list[NewFile]]:
        """The units of the next record, and their new files. `written` has those of earlier attempts, and gets more."""
        write = Writer(self._selection, folder, layout, self._witnesses).write
        likely_new = [seal for seal, group in self._open.items() if self._is_written_since(group)]
        written |= self._each(write, [s for s in likely_new if s not in written and s not in self._counted])
        self._counted |= {seal: counted for seal, (counted, _) in written.items()}
        self._count()
        kept, _, new = self._paired()
        written |= self._each(write, [seal for seal in new if seal not in written])
        units = [
            Unit({seal: written[seal][0].tally}, {file.path: file.tally for file in written[seal][1]})
            for seal in new
        ]
        return [*self._intact, *kept, *units], [file for seal in new for file in written[seal][1]]

    def _is_written_since(self, group: RangeGroup) -> bool:
        """It then has most likely changed, and is not worth reading twice. Upkeep keeps the versions of columns."""
        published = {column.id for column in self._record.columns}
        return not self._doubted or any(
            field.id not in published or each.version(field.id) > self._record.snapshot_id
            for field in self._selection.fields
            for each in group.providers(field)
            if not adopted.is_adopted(each.file)
        )

    def _count(self) -> None:
        count = partial(_count_group, self._selection, self._record.keys, self._witnesses)
        self._counted |= self._each(count, [seal for seal in self._open if seal not in self._counted])

    def _paired(self) -> tuple[list[Unit], list[Unit], list[str]]:
        """The doubted units that hold, under their new seals; those that do not; and the groups that are in none."""
        seals = list(self._open)
        counted = [self._counted[seal] for seal in seals]
        pairs = pair_off([list(unit.groups.values()) for unit in self._doubted], counted)
        kept = [
            Unit(
                {seals[place]: counted[place].tally for place in pair.new},
                {path: tally for place in pair.old for path, tally in self._doubted[place].files.items()},
            )
            for pair in pairs
        ]
        old = {place for pair in pairs for place in pair.old}
        new = {place for pair in pairs for place in pair.new}
        return (
            [unit for unit in kept if unit.groups or unit.files],
            [unit for place, unit in enumerate(self._doubted) if place not in old],
            [seal for place, seal in enumerate(seals) if place not in new],
        )

    def _each(self, work: Callable[[RangeGroup], T], seals: Sequence[str]) -> dict[str, T]:
        """As tasks."""
        groups = [self._open[seal] for seal in seals]
        scan = self._selection.scan
        runner = self._runner.local if fit_one_task(groups, scan.needed, scan.schema) else self._runner
        shares = split(list(map(Piece, groups)), scan.needed, scan.schema, parallelism(runner))
        results = runner.run([partial(_for_share, work, share) for share in shares])
        return dict(zip(seals, (each for found in results for each in found), strict=True))


def _for_share(work: Callable[[RangeGroup], T], share: Sequence[Piece]) -> list[T]:
    return [work(piece.group) for piece in share]


def _count_group(
    selection: Selection, keys: Sequence[int], witnesses: np.ndarray, group: RangeGroup
) -> Counted:
    return files.count_rows(selection.batches(group), keys, witnesses)
