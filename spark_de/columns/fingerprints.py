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
from spark_de.columns.hashable import hashable_batches
from spark_de.columns.marks import MANUAL, REFUSED, Marks
from spark_de.commit import trail
from spark_de.commit.trail import Trail
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile, contents_of
from spark_de.layout.groups import RangeGroup
from spark_de.layout.ranges import among
from spark_de.layout.rowmap import ABSENT, RowMap
from spark_de.layout.splits import Piece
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
    #: Whether every row that was live is in it or among its marks.
    complete: bool
    #: The file with its marks, if it has any.
    marks: str | None = None

    @property
    def is_of_whole_table(self) -> bool:
        """Its recipe then ends with the digest of all rows' inputs."""
        return "_" in self.recipe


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
    #: As for `hashable_batches`. Whatever removes history or sheets must be.
    strict: bool = False

    def _folder(self, log: Log) -> str:
        return folder(log, self.fields[-1].id)

    def sheets(self) -> list[Sheet]:
        return sheets_of(self.log, self.fields[-1].id)

    def seals(self, group: RangeGroup) -> tuple[str, str]:
        return seals_of(group, self.fields)

    def own_sheet(self, group: RangeGroup, sheets: Sequence[Sheet]) -> Sheet | None:
        """The one that was taken from the group's present files."""
        seals = self.seals(group)
        own = (s for s in sheets if s.seal in seals and (s.rows, s.recipe) == (group.rows, self.recipe))
        return max(own, key=lambda sheet: (sheet.complete, sheet.snapshot_id), default=None)

    def take(self, group: RangeGroup, only: np.ndarray | None = None) -> Hashed:
        slots = len(group.rows)
        found = Hashed(np.empty(slots, np.int64), np.empty(slots, np.uint64), np.empty(slots, bool))
        count = 0
        for batch in hashable_batches(
            self.log.store, self.schema, (ROW_ID, *self.fields), [Piece(group, only)], strict=self.strict
        ):
            row_ids, *columns = batch.columns
            own = slice(count, count + len(batch))
            found.row_ids[own] = row_ids.to_numpy()
            found.hashes[own] = hash_rows(columns, len(batch))
            found.is_null[own] = columns[-1].is_null().to_numpy(zero_copy_only=False)
            count = own.stop
        return Hashed(*(each[:count] for each in found))

    def write(self, rows: range, seal: str, hashes: np.ndarray, marks: Marks, complete: bool) -> None:
        stem = f"{self._folder(self.log)}/{rows.start}-{rows.stop}-{self.snapshot_id}-{self.recipe}-{seal}"
        if marks.size:
            marks.write(self.log.store, f"{stem}-marks.arrows")
        ordered = np.sort(hashes)  # `np.unique` takes five times the memory
        table = pa.table({"fingerprint": ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]]})
        sidecar.write_table(self.log.store, f"{stem}-{'all' if complete else 'some'}.arrows", table)

    def record(self, target: Target, finished: Finished, stale: Piece, marks: Marks) -> None:
        """Take them from the group as it will be. `stale` and `marks` are as the refresh found them.

        Its deleted rows cannot come back under new files, so the seal then leaves them out.
        """
        group = stale.group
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
        computed = computed_rows(finished)
        only = stale.only
        is_good = among(row_ids, computed) | (False if only is None else ~among(row_ids, only))
        marks = marks.where((marks.kinds == MANUAL) | ~among(marks.row_ids, computed)).holding(
            row_ids, hashes
        )
        is_refused = np.isin(row_ids, [each.row_id for each in finished.failures if each.is_permanent])
        marks = Marks.joined([marks, Marks.of(REFUSED, row_ids[is_refused], hashes[is_refused])])
        is_marked = among(row_ids, marks.row_ids)
        seal = self.seals(after)[0 if new or not group.deletion else 1]
        self.write(group.rows, seal, hashes[is_good & ~is_marked], marks, bool((is_good | is_marked).all()))

    def adopt(self, other: Fingerprints, fork_ids: RowMap) -> None:
        """Take those of another branch's column with the same definition. `fork_ids` maps their rows to the fork's."""
        own = {(sheet.rows, sheet.seal) for sheet in self.sheets() if sheet.recipe == self.recipe}
        for sheet in other.sheets():
            rows = fork_ids.within(sheet.rows).inverse().span
            # One from the middle of a refresh may have the seal of this line's files, and would be their last word.
            seal = sheet.seal if sheet.complete else digest(sheet.seal)
            if sheet.recipe == other.recipe and rows and (rows, seal) not in own:
                marks = Marks.read(self.log.store, sheet.marks)
                marks = marks._replace(row_ids=fork_ids.apply(marks.row_ids))
                marks = Marks.joined([marks.where(marks.row_ids != ABSENT)])
                for hashes in contents(self.log.store, [sheet]):
                    self.write(rows, seal, hashes, marks, sheet.complete)

    def forget(self) -> None:
        """Delete what this branch has noted under the recipe, but for values that were written by hand."""
        store = self.log.store
        for sheet in self.sheets():
            if sheet.recipe == self.recipe and sheet.path.startswith(self._folder(self.log)):
                manual = Marks.read(store, sheet.marks).only(MANUAL)
                store.delete_files(filter(None, (sheet.path, sheet.marks)))
                if manual.size:
                    self.write(sheet.rows, sheet.seal, manual.hashes[:0], manual, complete=False)

    def prune(self, state: TableState, sheets: Sequence[Sheet]) -> None:
        """Delete those of `sheets` that the live groups no longer need."""
        sheets = [sheet for sheet in sheets if sheet.path.startswith(self._folder(self.log))]
        by_group = by_row_ids(sheets, state.groups())
        kept: set[Sheet] = set()
        unsealed = []
        partly_stale = []
        for group in state.groups():
            near = by_group.get(group.rows, [])
            if own := self.own_sheet(group, near):
                kept.update([own, *near[-_GENERATIONS:]])
                partly_stale += [] if own.complete else [group.rows]
            else:
                unsealed.append(group.rows)
        if unsealed and kept != set(sheets):
            moved = all_moves(state)
            kept.update(meeting(sheets, moved.leading_to(unsealed)[1]), adrift(sheets, state.groups(), moved))
        if partly_stale and kept != set(sheets):  # they tell which version has given the stale values
            origins = all_moves(state).leading_to(partly_stale)[1]
            earlier = (
                each
                for each in meeting(sheets, origins)
                if each.recipe != self.recipe and not each.is_of_whole_table
            )
            kept.update({(each.recipe, each.rows): each for each in earlier}.values())
        unused = set(sheets) - kept
        if unused and adopted.SOURCE_OPTION in self.schema.options:
            unused -= _of_departed_rows(state, unused)
        self.log.store.delete_files(paths(unused) - paths(set(sheets) - unused))


def _of_departed_rows(state: TableState, sheets: Iterable[Sheet]) -> set[Sheet]:
    """The sheets whose row ids have left the table within its history. A sync or a restore may bring the rows back."""
    oldest = TableState(state.log, state.log.find_snapshot(min(state.log.snapshot_ids())), state.schema)
    departed = (sheet for sheet in sheets if not ranges.overlapping(state.groups(), sheet.rows))
    return {
        s for s in departed if s.rows.stop > oldest.next_row_id or ranges.overlapping(oldest.groups(), s.rows)
    }


def sheets_of(log: Log, field_id: int) -> list[Sheet]:
    """Oldest first. A branch also uses those of the main line, from which it took its rows."""
    found = []
    for line in [log.on_branch(None), log] if log.branch else [log]:
        own = folder(line, field_id)
        names = set(log.store.list(own))
        for m in filter(None, map(_NAME.fullmatch, sorted(names))):
            marks = f"{m[0].rpartition('-')[0]}-marks.arrows"
            rows = range(int(m[1]), int(m[2]))
            sheet = Sheet(f"{own}/{m[0]}", rows, int(m[3]), m[4], m[5], complete=m[6] == "all")
            found.append(sheet._replace(marks=f"{own}/{marks}") if marks in names else sheet)
    return sorted(found, key=lambda sheet: sheet.snapshot_id)


def seals_of(group: RangeGroup, fields: Sequence[Field]) -> tuple[str, str]:
    """A digest of the files that provide the fields, and one that also covers the deleted rows."""
    names = [sorted(each.file.name for each in group.providers(field)) for field in fields]
    files = digest(group.anchor.name, names)
    return files, digest(files, group.deletion and (group.deletion.file.name, group.deletion.slot.offset))


def folder(log: Log, field_id: int) -> str:
    return sidecar.folder(log, f"fingerprints/{field_id}")


def paths(sheets: Iterable[Sheet]) -> set[str]:
    """With those of their marks, which two sheets may share."""
    return {path for sheet in sheets for path in (sheet.path, sheet.marks) if path}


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


def are_in(store: Store, sheets: Sequence[Sheet], hashes: np.ndarray) -> np.ndarray:
    """For each hash, whether some sheet has it."""
    is_in = np.ones(len(hashes), bool)
    is_in[unknown(store, sheets, hashes)] = False
    return is_in


def contents(store: Store, sheets: Sequence[Sheet]) -> Iterator[np.ndarray]:
    for sheet in sheets:
        if (table := sidecar.read_table(store, sheet.path)) is not None:
            yield table.column(0).to_numpy()
