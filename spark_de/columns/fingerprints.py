"""Which rows of a declared column are up to date.

A fingerprint is a hash of one row's input values and output value, filed under the recipe that gave that
output. It states a fact about the function, not about a row id or a file. So it stays true whoever
compacts, renumbers, restores or overwrites the rows, and need not be committed together with the data.
Losing one costs a recomputation, never a wrong value.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.backfill.checkpoint.folder import Finished
from spark_de.backfill.checkpoint.saved import computed_rows
from spark_de.catalog.log import Log
from spark_de.commit import trail
from spark_de.commit.trail import Trail
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile, contents_of
from spark_de.layout.groups import RangeGroup
from spark_de.layout.ranges import among
from spark_de.layout.rowmap import RowMap
from spark_de.layout.splits import Piece
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.values.hashing import digest, hash_rows
from spark_de.write import sidecar
from spark_de.write.target import Target

_NAME = re.compile(r"([0-9]{1,18})-([0-9]{1,18})-([0-9]{1,18})-(\w+)-(\w+)-(all|some)\.arrows")
_HASHES_AT_ONCE = 2**20
_GENERATIONS = 4  # older ones serve only after a restore


class Sheet(NamedTuple):
    """A file of sorted fingerprints, taken from `rows` when their files were those that `seal` names."""

    path: str
    rows: range
    snapshot_id: int
    recipe: str
    seal: str
    #: Whether it has every row that was live.
    complete: bool


class Hashed(NamedTuple):
    row_ids: np.ndarray
    hashes: np.ndarray
    is_null: np.ndarray


@dataclass(frozen=True)
class Fingerprints:
    """The fingerprints of one declared column. `fields` are its inputs, then the column itself."""

    log: Log
    schema: Schema
    snapshot_id: int
    fields: tuple[Field, ...]
    recipe: str

    def _folder(self, log: Log) -> str:
        return folder(log, self.fields[-1].id)

    def sheets(self) -> list[Sheet]:
        """Oldest first. A branch also uses those of the main line, from which it took its rows."""
        logs = [self.log.on_branch(None), self.log] if self.log.branch else [self.log]
        found = [
            Sheet(
                f"{self._folder(log)}/{name}",
                range(int(m[1]), int(m[2])),
                int(m[3]),
                m[4],
                m[5],
                m[6] == "all",
            )
            for log in logs
            for name in log.store.list(self._folder(log))
            if (m := _NAME.fullmatch(name))
        ]
        return sorted(found, key=lambda sheet: sheet.snapshot_id)

    def seals(self, group: RangeGroup) -> tuple[str, str]:
        """A digest of the files that provide the fields, and one that also covers the deleted rows."""
        names = [sorted(each.file.name for each in group.providers(field)) for field in self.fields]
        files = digest(group.anchor.name, names)
        return files, digest(files, group.deletion and (group.deletion.file.name, group.deletion.slot.offset))

    def own_sheet(self, group: RangeGroup, sheets: Sequence[Sheet]) -> Sheet | None:
        """The one that was taken from the group's present files."""
        seals = self.seals(group)
        own = (s for s in sheets if s.seal in seals and (s.rows, s.recipe) == (group.rows, self.recipe))
        return max(own, key=lambda sheet: sheet.complete, default=None)

    def take(self, group: RangeGroup) -> Hashed:
        scan = Scan(self.log.store, self.schema, (ROW_ID, *self.fields), batch_rows=4096)
        slots = len(group.rows)
        found = Hashed(np.empty(slots, np.int64), np.empty(slots, np.uint64), np.empty(slots, bool))
        count = 0
        for batch in scan.batches([Piece(group)]):
            row_ids, *columns = batch.columns
            own = slice(count, count + len(batch))
            found.row_ids[own] = row_ids.to_numpy()
            found.hashes[own] = hash_rows(columns, len(batch))
            found.is_null[own] = columns[-1].is_null().to_numpy(zero_copy_only=False)
            count = own.stop
        return Hashed(*(each[:count] for each in found))

    def write(self, rows: range, seal: str, hashes: np.ndarray, complete: bool) -> None:
        extent = "all" if complete else "some"
        name = f"{rows.start}-{rows.stop}-{self.snapshot_id}-{self.recipe}-{seal}-{extent}"
        ordered = np.sort(hashes)  # `np.unique` takes five times the memory
        table = pa.table({"fingerprint": ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]]})
        sidecar.write_table(self.log.store, f"{self._folder(self.log)}/{name}.arrows", table)

    def record(self, target: Target, group: RangeGroup, finished: Finished, stale: Piece | None) -> None:
        """Take them from the group as it will be. Without `stale`, every stale row was computed or has failed.

        Its deleted rows cannot come back under these files, so the seal leaves them out.
        """
        sequence = max(file.max_sequence for file in group.files) + 1
        new = [
            GroupFile(file.changed(max_sequence=sequence), contents_of(file, target.schema))
            for file in finished.edit.files
        ]
        after = replace(
            group,
            normal=(*(each for each in new if each.file.kind == "normal"), *group.normal),
            dedicated=(*(each for each in new if each.file.kind != "normal"), *group.dedicated),
        )
        row_ids, hashes, _ = self.take(after)
        is_good = ~np.isin(row_ids, [failure.row_id for failure in finished.failures])
        if stale:
            only = stale.only
            was_fresh = False if only is None else ~np.isin(row_ids, only)
            is_good &= was_fresh | np.isin(row_ids, computed_rows(finished))
        self.write(group.rows, self.seals(after)[0], hashes[is_good], bool(is_good.all()))

    def adopt(self, other: Fingerprints, fork_ids: RowMap) -> None:
        """Take those of another branch's column with the same definition. `fork_ids` maps their rows to the fork's."""
        own = {(sheet.rows, sheet.seal) for sheet in self.sheets() if sheet.recipe == self.recipe}
        for sheet in other.sheets():
            rows = fork_ids.within(sheet.rows).inverse().span
            if sheet.recipe == other.recipe and rows and (rows, sheet.seal) not in own:
                for hashes in contents(self.log.store, [sheet]):
                    self.write(rows, sheet.seal, hashes, sheet.complete)

    def forget(self) -> None:
        """Delete this branch's sheets of the recipe."""
        for sheet in self.sheets():
            if sheet.recipe == self.recipe and sheet.path.startswith(self._folder(self.log)):
                self.log.store.delete(sheet.path)

    def prune(self, state: TableState, sheets: Sequence[Sheet]) -> None:
        """Delete those of `sheets` that the live groups no longer need."""
        sheets = [sheet for sheet in sheets if sheet.path.startswith(self._folder(self.log))]
        by_group = by_row_ids(sheets, state.groups())
        kept: set[Sheet] = set()
        unsealed = []
        for group in state.groups():
            near = by_group.get(group.rows, [])
            if own := self.own_sheet(group, near):
                kept.update([own, *near[-_GENERATIONS:]])
            else:
                unsealed.append(group.rows)
        if unsealed and kept != set(sheets):
            moved = all_moves(state)
            kept.update(meeting(sheets, moved.leading_to(unsealed)[1]), adrift(sheets, state.groups(), moved))
        unused = set(sheets) - kept
        if unused and adopted.SOURCE_OPTION in self.schema.options:
            unused -= _of_departed_rows(state, unused)
        self.log.store.delete_files(sheet.path for sheet in unused)


def _of_departed_rows(state: TableState, sheets: Iterable[Sheet]) -> set[Sheet]:
    """The sheets whose row ids have left the table within its history. A sync or a restore may bring the rows back."""
    oldest = TableState(state.log, state.log.find_snapshot(min(state.log.snapshot_ids())), state.schema)
    departed = (sheet for sheet in sheets if not ranges.overlapping(state.groups(), sheet.rows))
    return {
        s for s in departed if s.rows.stop > oldest.next_row_id or ranges.overlapping(oldest.groups(), s.rows)
    }


def folder(log: Log, field_id: int) -> str:
    return sidecar.folder(log, f"fingerprints/{field_id}")


def all_moves(state: TableState) -> Trail:
    """They lead from the row ids in the names of sheets to those of `state`."""
    return trail.between(state.log, 0, state.snapshot)


def by_row_ids(sheets: Sequence[Sheet], groups: Sequence[RangeGroup]) -> dict[range, list[Sheet]]:
    """For each group, the sheets that were taken from some of its present row ids."""
    found: dict[range, list[Sheet]] = {}
    for sheet in sheets:
        for group in ranges.overlapping(groups, sheet.rows):
            found.setdefault(group.rows, []).append(sheet)
    return found


def meeting(sheets: Iterable[Sheet], spans: Sequence[range]) -> list[Sheet]:
    """Those that have rows in some spans, which are sorted and apart."""
    return [sheet for sheet in sheets if ranges.meeting(spans, sheet.rows)]


def adrift(sheets: Iterable[Sheet], groups: Sequence[RangeGroup], moved: Trail) -> list[Sheet]:
    """Those whose rows are gone, or have moved without a record. Any group may have them now."""
    present = ranges.union(group.rows for group in groups)
    moves, _ = moved.leading_to(present)
    left = ranges.union(span for move in moves for span in move.origins)
    unmoved = (sheet for sheet in sheets if not ranges.meeting(left, sheet.rows))
    return [sheet for sheet in unmoved if ranges.subtract(sheet.rows, ranges.meeting(present, sheet.rows))]


def unknown(store: Store, sheets: Sequence[Sheet], hashes: np.ndarray) -> np.ndarray:
    """The ascending positions of the hashes that no sheet has."""
    if not sheets or not len(hashes):
        return np.arange(len(hashes))
    order = np.argsort(hashes)  # a search for sorted values stays in the processor's cache
    is_known = np.zeros(len(hashes), bool)
    for known in contents(store, sheets):
        for start in range(0, len(order), _HASHES_AT_ONCE):
            places = order[start : start + _HASHES_AT_ONCE]
            places = places[~is_known[places]]
            is_known[places] = among(hashes[places], known)
        if is_known.all():
            break
    return np.flatnonzero(~is_known)


def contents(store: Store, sheets: Sequence[Sheet]) -> Iterator[np.ndarray]:
    for sheet in sheets:
        if table := sidecar.read_table(store, sheet.path):
            yield table.column(0).to_numpy()
