"""Carry a table's own values and deletes over to the rows that its source has rewritten."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format import options
from spark_de.format.metadata import moves
from spark_de.format.metadata.manifest import FROM_COMPACTION, DataFile
from spark_de.format.types import Field
from spark_de.interop.adopt import row_sums
from spark_de.interop.adopt.flows import Inflow, Leaving
from spark_de.interop.adopt.matching import Arriving, Matcher
from spark_de.interop.adopt.source_changes import SourceChanges
from spark_de.layout import ranges
from spark_de.layout.contents import contents_of
from spark_de.layout.groups import RangeGroup
from spark_de.layout.rowmap import ABSENT
from spark_de.maintenance.compact import field_versions
from spark_de.maintenance.plan import span
from spark_de.read.deletes import hidden_rows
from spark_de.read.gather import gather_table
from spark_de.read.key_copies import keys_path
from spark_de.read.stitch import BATCH_ROWS
from spark_de.values import large
from spark_de.write import cells, source_cells
from spark_de.write.aligned import write_range
from spark_de.write.cells import Cells, is_from_source, own_fields, without_source
from spark_de.write.source_cells import parts_of
from spark_de.write.target import Target


class Carried(NamedTuple):
    """For one new file."""

    #: Those with our columns.
    files: tuple[DataFile, ...]
    #: The paths of what is kept about it.
    records: tuple[str, ...]
    #: The positions of our deletes.
    deleted: np.ndarray
    #: The rows that it has from old groups, as `format/moves` has them.
    moves: pa.Table
    #: Those of them that were live, those of these that changed, and those from groups with something of ours.
    rows_moved: int
    rows_updated: int
    rows_carried: int


def has_own(target: Target, group: RangeGroup) -> bool:
    return group.deletion is not None or bool(own_fields(target, group))


def count_at_stake(target: Target, old: Leaving) -> int:
    """How many of the rows the table has deleted, or changed a cell of."""
    row_ids = old.row_ids
    is_at_stake = np.isin(row_ids, hidden_rows(target.store, target.schema, old.group.deletion, old.rows))
    for field in own_fields(target, old.group):
        ours = cells.own_values(target, old.group, field, row_ids)
        if not is_from_source(field, old.group):
            is_at_stake |= ours[0].is_valid().to_numpy()
        elif changed := cells.changed_here(target, old.group, field, row_ids, ours, may_read=old.may_be_read):
            is_at_stake |= cells.in_any(changed)
        else:
            return len(row_ids)
    return int(is_at_stake.sum())


@dataclass(frozen=True)
class Carry:
    """A task: find the rows of some new files among the table's, and give them what the table had."""

    matcher: Matcher
    arriving: Sequence[Arriving]
    hashes_rows: bool

    def __call__(self) -> list[Carried]:
        matched = zip(self.arriving, self.matcher.old_row_ids(self.arriving), strict=True)
        return [_NewFile(self, each.group, old_row_ids).carry() for each, old_row_ids in matched]


class _NewFile:
    def __init__(self, task: Carry, group: RangeGroup, old_row_ids: np.ndarray) -> None:
        self._target = target = task.matcher.target
        self._group = group
        self._old_row_ids = old_row_ids
        self._inflows = list(_inflows(task.matcher.leaving, old_row_ids))
        self._records = [keys_path(group.anchor)] if task.matcher.keys else []
        sums = row_sums.compute(target, group) if task.hashes_rows else None
        if sums is not None:
            row_sums.write(target, group, sums)
            self._records.append(row_sums.path_of(group))
        #: The cells that we changed, and in which the source now has the same value.
        self._agreed: Cells = {}
        self._changes = SourceChanges(target, group, self._inflows, sums)

    def carry(self) -> Carried:
        target = self._target
        written = [(inflow, own_fields(target, inflow.old.group)) for inflow in self._inflows]
        columns = {}
        for field in target.schema.fields:
            read_theirs = cache(partial(self._theirs, field))
            for inflow in (each for each, fields in written if field not in fields):
                self._changes.compare(field, inflow, read_theirs)
            with_ours = [each for each, fields in written if field in fields]
            if with_ours and (column := self._column(field, with_ours, read_theirs)):
                columns[field] = column[0]
        return self._outcome(self._write(columns) if columns else ())

    def _column(
        self, field: Field, inflows: Sequence[Inflow], read_theirs: Callable[[], pa.Table]
    ) -> pa.Table | None:
        """Its values in the new file's rows. None if they are all the source's."""
        count = len(self._group.rows)
        values = [cells.own_values(self._target, each.old.group, field, each.row_ids) for each in inflows]
        total = sum(map(len, values))
        places = np.full(count, total)
        places[np.concatenate([each.positions for each in inflows])] = np.arange(total)
        absent = pa.table([pa.nulls(1, values[0][0].type)], schema=values[0].schema)
        ours = large.take_rows(pa.concat_tables([*values, absent]), places)
        if not any(is_from_source(field, group) for group in (self._group, *(i.old.group for i in inflows))):
            return ours
        is_ours = {part.id: np.zeros(count, bool) for part in parts_of(field)}
        for inflow, own in zip(inflows, values, strict=True):
            theirs = large.take_rows(read_theirs(), inflow.positions)
            changed_here = self._changed_here(field, inflow, own, theirs)
            self._changes.compare_beside_ours(field, inflow, theirs, own, changed_here)
            for key, mask in changed_here.items():
                is_ours[key][inflow.positions] = mask
        if not cells.in_any(is_ours).any():
            return None
        differs = cells.differing(field, ours.to_batches(), read_theirs().to_batches())
        self._agreed |= {key: is_ours[key] & ~differs[key] for key in is_ours}
        return cells.merged(field, read_theirs(), ours, is_ours)

    def _changed_here(self, field: Field, inflow: Inflow, ours: pa.Table, theirs: pa.Table) -> Cells:
        old = inflow.old
        if found := cells.changed_here(
            self._target, old.group, field, inflow.row_ids, ours, may_read=old.may_be_read
        ):
            return found
        found = cells.only_written(
            field, old.group, cells.differing(field, ours.to_batches(), theirs.to_batches())
        )
        is_decided = old.is_intact or options.KEEP_OWN_VALUES(self._target.schema.options)
        if not is_decided and cells.in_any(found).any():
            raise _undecidable(field, old)
        return found

    def _theirs(self, field: Field) -> pa.Table:
        positions = np.arange(len(self._group.rows))
        return gather_table(self._target.store, self._target.schema, [self._group], [field], positions)

    def _write(self, columns: Mapping[Field, pa.ChunkedArray]) -> tuple[DataFile, ...]:
        group = self._group
        self._records += source_cells.keep(self._target, group, columns, self._agreed)
        table = pa.table({field.name: values for field, values in columns.items()})
        batches = large.joined_batches(table, BATCH_ROWS)
        files = write_range(self._target, group.partition, list(columns), group.rows, batches)
        return tuple(map(self._with_versions, files))

    def _with_versions(self, file: DataFile) -> DataFile:
        """As after a compaction, each column keeps the version at which the table last wrote it."""
        fields = contents_of(file, self._target.schema).fields.values()
        own = [without_source(each.old.group) for each in self._inflows]
        versions = field_versions(own, list(fields), span(own))
        return file.changed(source=FROM_COMPACTION, column_sequences=versions)

    def _outcome(self, files: tuple[DataFile, ...]) -> Carried:
        target = self._target
        is_deleted = np.zeros(len(self._group.rows), bool)
        was_live = np.zeros(len(self._group.rows), bool)
        for old, row_ids, positions in self._inflows:
            is_hidden = np.isin(
                row_ids, hidden_rows(target.store, target.schema, old.group.deletion, old.rows)
            )
            is_deleted[positions] = is_hidden
            was_live[positions] = ~is_hidden & old.is_in_table
        changed = self._changes.by_column()
        matched = np.flatnonzero(self._old_row_ids != ABSENT)
        return Carried(
            files,
            tuple(self._records),
            np.flatnonzero(is_deleted),
            moves.runs_of_rows(
                self._old_row_ids[matched], matched, {key: changed[key][matched] for key in changed}
            ),
            rows_moved=int(was_live.sum()),
            rows_updated=int((was_live & cells.in_any(changed)).sum()) if changed else 0,
            rows_carried=sum(len(each.row_ids) for each in self._inflows if has_own(target, each.old.group)),
        )


def _inflows(leaving: Sequence[Leaving], old_row_ids: np.ndarray) -> Iterator[Inflow]:
    positions = np.argsort(old_row_ids, kind="stable")[np.count_nonzero(old_row_ids == ABSENT) :]
    row_ids = old_row_ids[positions]
    for old in ranges.overlapping(leaving, range(row_ids[0], row_ids[-1] + 1)) if len(row_ids) else ():
        near = ranges.inside(row_ids, old.rows)
        is_own = np.isin(row_ids[near], old.row_ids)  # a group's rows may have left in several syncs
        if is_own.any():
            yield Inflow(old, row_ids[near][is_own], positions[near][is_own])


def _undecidable(field: Field, old: Leaving) -> InvalidInput:
    return InvalidInput(
        f"The table has updated the source's column `{field.name}`, and has no hashes that tell in which rows. The "
        f"source has since rewritten them, and {old.group.anchor.external_path} is gone, so nothing tells whose "
        "value is the newer. Put that file back. To keep the table's value wherever the two differ, set the option "
        f"`{options.KEEP_OWN_VALUES.key}`."
    )
