"""Carry a table's own values and deletes over to the rows that its source has rewritten."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyroaring import FrozenBitMap

from spark_de.commit import trail
from spark_de.errors import InvalidInput
from spark_de.format import options
from spark_de.format.metadata import adopted, moves
from spark_de.format.metadata.manifest import FROM_COMPACTION, DataFile
from spark_de.format.types import Field
from spark_de.interop.adopt import row_sums
from spark_de.interop.adopt.flows import Leaving
from spark_de.interop.adopt.old_rows import Inflow
from spark_de.interop.adopt.source_changes import SourceChanges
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
    files: tuple[DataFile, ...] = ()
    #: The paths of what is kept about it.
    records: tuple[str, ...] = ()
    #: The positions of our deletes.
    deleted: FrozenBitMap = FrozenBitMap()
    #: The rows that it has from old groups.
    moves: tuple[moves.Part, ...] = ()
    #: Those of them that were live, those of these that changed, and those from groups with something of ours.
    rows_moved: int = 0
    rows_updated: int = 0
    rows_carried: int = 0


def has_own(target: Target, group: RangeGroup) -> bool:
    return group.deletion is not None or bool(own_fields(target, group))


def count_at_stake(target: Target, old: Leaving) -> int:
    """How many of the rows the table has deleted, or changed a cell of."""
    row_ids = old.row_ids()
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


def carry(target: Target, group: RangeGroup, inflows: Sequence[Inflow], *, hashes_rows: bool) -> Carried:
    """Give the rows of a new file what the table had."""
    return _NewFile(target, group, inflows, hashes_rows).carry()


class _NewFile:
    def __init__(
        self, target: Target, group: RangeGroup, inflows: Sequence[Inflow], hashes_rows: bool
    ) -> None:
        self._target = target
        self._group = group
        self._inflows = inflows
        self._records = [keys_path(group.anchor)] if adopted.key_fields(target.schema) else []
        sums = row_sums.compute(target, group) if hashes_rows else None
        if sums is not None:
            row_sums.write(target, group, sums)
            self._records.append(row_sums.path_of(group))
        #: The cells that we changed, and in which the source now has the same value.
        self._agreed: Cells = {}
        self._changes = SourceChanges(target, group, self._inflows, sums)

    def carry(self) -> Carried:
        target = self._target
        written = [(inflow, inflow.rows.own_fields) for inflow in self._inflows]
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
        values = [each.rows.own_values(field) for each in inflows]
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
        if found := inflow.rows.changed_here(field, ours):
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
        old_row_ids = np.full(len(self._group.rows), ABSENT)
        for rows, positions in self._inflows:
            is_deleted[positions] = rows.are_deleted()
            was_live[positions] = ~is_deleted[positions] & rows.old.is_in_table
            old_row_ids[positions] = rows.row_ids
        changed = self._changes.by_column()
        matched = np.flatnonzero(old_row_ids != ABSENT)
        runs = moves.runs_of_rows(
            old_row_ids[matched], matched, {key: changed[key][matched] for key in changed}
        )
        return Carried(
            files,
            tuple(self._records),
            FrozenBitMap(np.flatnonzero(is_deleted).tolist()),
            trail.write_part(target.store, runs),
            rows_moved=int(was_live.sum()),
            rows_updated=int((was_live & cells.in_any(changed)).sum()) if changed else 0,
            rows_carried=sum(
                len(each.positions) for each in self._inflows if has_own(target, each.old.group)
            ),
        )


def _undecidable(field: Field, old: Leaving) -> InvalidInput:
    return InvalidInput(
        f"The table has updated the source's column `{field.name}`, and has no hashes that tell in which rows. The "
        f"source has since rewritten them, and {old.group.anchor.external_path} is gone, so nothing tells whose "
        "value is the newer. Put that file back. To keep the table's value wherever the two differ, set the option "
        f"`{options.KEEP_OWN_VALUES.key}`."
    )
