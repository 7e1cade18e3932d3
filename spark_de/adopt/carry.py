"""Carry a table's own columns and deletes over to the rows that its source has rewritten.

The old rows are found by a copy of their keys, so the source's old files need not exist any more.
"""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.errors import CorruptTable, InvalidInput
from spark_de.format import adopted
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.manifest import DataFile
from spark_de.format.nested import as_array
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan import Scan
from spark_de.read.stitch import BATCH_ROWS
from spark_de.storage.damage import reading
from spark_de.values import large
from spark_de.values.sameness import same_rows
from spark_de.write.aligned import write_range
from spark_de.write.target import Target

_OLD = "_ROW_ID"
_NEW = "_SEQUENCE_NUMBER"  # a name that no key can have


class Leaving(NamedTuple):
    """The ascending ids of a group's rows that the source had, and now has elsewhere or not at all."""

    group: RangeGroup
    row_ids: np.ndarray

    @property
    def rows(self) -> range:
        return self.group.rows


class Arriving(NamedTuple):
    """A new file as a group whose rows count from 0, and the positions in it that the source has deleted."""

    group: RangeGroup
    hidden: np.ndarray


class Carried(NamedTuple):
    """For one new file: the files with our columns, the positions of our deletes, and the old rows that it took."""

    files: tuple[DataFile, ...]
    deleted: np.ndarray
    old_row_ids: np.ndarray


def own_fields(target: Target, group: RangeGroup) -> list[Field]:
    """The columns that the table has written in a group of adopted rows."""
    stored = (field for field in target.schema.fields if field.name not in target.schema.partition_keys)
    return [f for f in stored if any(not adopted.is_adopted(each.file) for each in group.providers(f))]


def keys_path(file: DataFile) -> str:
    return f"{adopted.FOLDER}/{adopted.keys_name(file.name)}"


def count_at_stake(target: Target, leaving: Leaving) -> int:
    """How many of the rows the table has deleted, or given a value."""
    hidden = hidden_rows(target.store, target.schema, leaving.group.deletion, leaving.rows)
    count = int(np.isin(leaving.row_ids, hidden).sum())
    if fields := own_fields(target, leaving.group):
        scan = Scan(target.store, target.schema, tuple(fields), descriptors=True)
        for batch in scan.batches([Piece(leaving.group, leaving.row_ids)]):
            has_value = [column.is_valid().to_numpy(zero_copy_only=False) for column in batch.columns]
            count += int(np.logical_or.reduce(has_value).sum())
    return count


@dataclass(frozen=True)
class Carry:
    """A task: copy the keys of some new files, and give their rows what the table had for those keys."""

    target: Target
    keys: tuple[Field, ...]
    arriving: Sequence[Arriving]
    #: In row-id order.
    leaving: Sequence[Leaving]

    def __call__(self) -> list[Carried]:
        keys = [self._copy_keys(each) for each in self.arriving]
        old_row_ids = self._find(pa.concat_tables(keys))
        ends = np.cumsum([len(each) for each in keys])
        return [
            self._carry(each.group, found)
            for each, found in zip(self.arriving, np.split(old_row_ids, ends[:-1]), strict=True)
        ]

    def _copy_keys(self, arriving: Arriving) -> pa.Table:
        """Gives them too, with NULL for the rows that the source has deleted."""
        file = arriving.group.anchor
        keys = self._read(arriving.group, self.keys, None)
        is_live = np.ones(len(keys), bool)
        is_live[arriving.hidden] = False
        for name in keys.column_names:
            if keys[name].filter(is_live).null_count:
                raise InvalidInput(
                    f"The key `{name}` is NULL in a row of {file.external_path}. Choose a key that every row has."
                )
        copy = io.BytesIO()
        pq.write_table(keys, copy, compression="zstd", use_dictionary=False, write_page_checksum=True)
        self.target.store.write(keys_path(file), copy.getvalue())
        return keys if is_live.all() else keys.take(pa.array(np.arange(len(keys)), mask=~is_live))

    def _find(self, keys: pa.Table) -> np.ndarray:
        """The old row id of each key; -1 for a new one."""
        found = np.full(len(keys), -1)
        places = keys.append_column(_NEW, pa.array(np.arange(len(keys))))
        for old in self._old_keys(at_least=len(keys)):
            pairs = places.join(old, keys.column_names, join_type="inner")
            matched = pairs[_NEW].to_numpy()
            is_repeated = (found[matched] >= 0) | (np.bincount(matched, minlength=1)[matched] > 1)
            if is_repeated.any():
                raise not_unique(pairs.select(keys.column_names).filter(is_repeated))
            found[matched] = pairs[_OLD].to_numpy()
        return found

    def _old_keys(self, at_least: int) -> Iterator[pa.Table]:
        """Several groups at a time, since each join goes through all the new keys."""
        run = []
        for each in self.leaving:
            keys = old_keys(self.target, self.keys, each.group, each.row_ids)
            run.append(keys.append_column(_OLD, pa.array(each.row_ids)))
            if sum(map(len, run)) >= at_least or each is self.leaving[-1]:
                yield pa.concat_tables(run)
                run = []

    def _carry(self, group: RangeGroup, old_row_ids: np.ndarray) -> Carried:
        taken = ranges.distinct([old_row_ids[old_row_ids >= 0]])
        origins = [Leaving(each.group, taken[ranges.inside(taken, each.rows)]) for each in self.leaving]
        origins = [each for each in origins if len(each.row_ids)]
        hidden = [
            hidden_rows(self.target.store, self.target.schema, o.group.deletion, o.rows) for o in origins
        ]
        deleted = np.flatnonzero(np.isin(old_row_ids, np.concatenate([taken[:0], *hidden])))
        ids = {field.id for each in origins for field in own_fields(self.target, each.group)}
        fields = [field for field in self.target.schema.fields if field.id in ids]
        files: tuple[DataFile, ...] = ()
        if fields:
            places = np.where(old_row_ids >= 0, taken.searchsorted(old_row_ids), len(taken))
            columns = [self._column(field, group, origins, places) for field in fields]
            batches = large.joined_batches(pa.table(columns, names=[f.name for f in fields]), BATCH_ROWS)
            files = write_range(self.target, group.partition, fields, group.rows, batches)
        return Carried(files, deleted, old_row_ids[old_row_ids >= 0])

    def _column(
        self, field: Field, group: RangeGroup, origins: Sequence[Leaving], places: np.ndarray
    ) -> pa.ChunkedArray:
        """`places` has, for each new row, the place of its old one among `origins`, or the one after the last."""
        if any(_is_from_source(field, each) for each in (group, *(origin.group for origin in origins))):
            return self._merged(field, group, origins, places)
        old = [self._read(each.group, [field], each.row_ids) for each in origins]
        absent = pa.table([pa.nulls(1, old[0][0].type)], schema=old[0].schema)
        return large.take_rows(pa.concat_tables([*old, absent]), places)[0]

    def _merged(
        self, field: Field, group: RangeGroup, origins: Sequence[Leaving], places: np.ndarray
    ) -> pa.ChunkedArray:
        """A column of the source's that the table has updated: our value where we changed it, else the new."""
        new = self._read(group, [field], None)
        parts = [new]
        choice = np.arange(len(new))
        first = 0
        for each in origins:
            rows = np.flatnonzero((places >= first) & (places < first + len(each.row_ids)))
            if field in own_fields(self.target, each.group):
                ours = large.take_rows(self._read(each.group, [field], each.row_ids), places[rows] - first)
                theirs = self._source_values(field, each, places[rows] - first)
                compared = large.take_rows(new, rows) if theirs is None else theirs
                is_changed = ~same_rows([as_array(ours[0])], [as_array(compared[0])])
                if theirs is None and is_changed.any():
                    raise InvalidInput(
                        f"The table has updated the source's column `{field.name}` in rows that the source has since "
                        f"rewritten, and {each.group.anchor.external_path} is gone, so nothing tells whose value "
                        "is the newer. Put that file back, or restore() the table to before the update; then sync."
                    )
                choice[rows[is_changed]] = sum(map(len, parts)) + np.flatnonzero(is_changed)
                parts.append(ours)
            first += len(each.row_ids)
        return large.take_rows(pa.concat_tables(parts), choice)[0]

    def _source_values(self, field: Field, old: Leaving, order: np.ndarray) -> pa.Table | None:
        """What the source's old file has; None if that is gone."""
        base = replace(old.group, normal=old.group.normal[-1:], dedicated=())
        try:
            return large.take_rows(self._read(base, [field], old.row_ids), order)
        except CorruptTable:
            return None

    def _read(self, group: RangeGroup, fields: Sequence[Field], row_ids: np.ndarray | None) -> pa.Table:
        """Deleted rows too."""
        scan = Scan(self.target.store, self.target.schema, tuple(fields), descriptors=True)
        return pa.Table.from_batches(
            scan.batches([Piece(replace(group, deletion=None), row_ids)]), scan.arrow_schema
        )


def old_keys(target: Target, keys: Sequence[Field], group: RangeGroup, row_ids: np.ndarray) -> pa.Table:
    path = keys_path(group.anchor)
    with reading(target.store, path), target.store.open_input(path) as stream:
        stored = pq.read_table(stream, page_checksum_verification=True)
        layout = arrow_schema(keys)
        return stored.rename_columns(layout.names).cast(layout).take(row_ids - group.rows.start)


def not_unique(keys: pa.Table) -> InvalidInput:
    named = " and ".join(f"{name} = {value!r}" for name, value in keys.slice(0, 1).to_pylist()[0].items())
    return InvalidInput(
        f"Several rows of the source have or had the key {named}, so it cannot tell which values belong to which. "
        "Nothing was changed. Adopt the source anew with a key that is unique."
    )


def _is_from_source(field: Field, group: RangeGroup) -> bool:
    return field.id in group.normal[-1].contents.fields
