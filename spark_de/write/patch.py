"""Change some cells of one range group. Writes the assigned columns for its whole range."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput
from spark_de.format import options
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import join_struct
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.cursor import GroupCursor
from spark_de.read.stitch import BATCH_ROWS, GroupReader
from spark_de.values.conform import conform
from spark_de.write import source_cells
from spark_de.write.aligned import AlignedWriter
from spark_de.write.blobs import inline_references
from spark_de.write.splice import SplicingWriter
from spark_de.write.target import Target

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions

#: A column, then the struct members that lead to the assigned value. If that is a struct which is cut to
#: some of its members, the others keep their values.
Path = tuple[Field, ...]

#: Where the rest of a row group may be copied, little is decoded ahead.
_PAGED_BATCH_ROWS = 2048


class Assignment(NamedTuple):
    """New values, of any type that can be stored, for some rows."""

    path: Path
    row_ids: Positions
    values: pa.Array

    def within(self, rows: range) -> Assignment:
        part = ranges.inside(self.row_ids, rows)
        return Assignment(self.path, self.row_ids[part], self.values[part])


def path_name(path: Path) -> str:
    return ".".join(field.name for field in path)


def written_fields(schema: Schema, paths: Iterable[Path]) -> tuple[Field, ...]:
    """The columns that assigning `paths` writes; with nested fields on, a struct may be cut to some members."""
    by_column: dict[int, list[Path]] = {}
    for path in paths:
        by_column.setdefault(path[0].id, []).append(path)
    fields = []
    for field in (each for each in schema.fields if each.id in by_column):
        own = by_column[field.id]
        # Paimon cannot name a member apart from its struct if either name has a dot.
        splittable = all(len(path) > 1 and "." not in path[0].name + path[1].name for path in own)
        if splittable and options.NESTED_FIELDS(schema.options):
            assigned = {path[1].id for path in own}
            fields.append(field.with_members(tuple(m for m in field.type.fields if m.id in assigned)))
        else:
            fields.append(field)
    return tuple(fields)


def _with_shared_vectors(schema: Schema, group: RangeGroup, fields: tuple[Field, ...]) -> tuple[Field, ...]:
    """Java reads a vector column from its oldest file. So that an update can remove the files it
    replaces, it also writes the other columns in them."""
    ids = {field.id for field in fields}
    shared = [each.contents.fields.keys() for each in group.dedicated if each.file.kind == "vector"]
    while more := {key for held in shared if held & ids for key in held} - ids:
        ids |= more
    given = {field.id: field for field in fields}
    return tuple(given.get(field.id, field) for field in schema.fields if field.id in ids)


class GroupPatcher:
    """Rows that get no value, hidden ones included, keep the one they have.

    Old values are read only if such a row comes. A BLOB column gets placeholders instead.
    """

    def __init__(self, target: Target, group: RangeGroup, paths: Iterable[Path]) -> None:
        schema = target.schema
        self.group = group
        self.fields = _with_shared_vectors(schema, group, written_fields(schema, paths))
        if group.is_adopted:
            source_cells.keep(target, group, self.fields)
        self._target = target
        self._position = group.rows.start
        self._columns = [field for field in self.fields if field.id not in schema.blob_ids]
        self._writer = AlignedWriter(target, group.partition, self.fields, group.rows.start, replaced=group)
        self._old: GroupCursor | None = None

    def apply(self, assignments: Sequence[Assignment]) -> None:
        """Each call's rows must come after those of the call before."""
        assignments = [self._conformed(each) for each in assignments if len(each.row_ids)]
        if not assignments:
            return
        rows = range(
            min(int(a.row_ids[0]) for a in assignments), max(int(a.row_ids[-1]) for a in assignments) + 1
        )
        if not ranges.contains(range(self._position, self.group.rows.stop), rows):
            raise AssertionError(f"row ids {rows} are out of order or outside {self.group.rows}")
        for field_id in self._writer.blobs:
            self._write_blobs(field_id, [each for each in assignments if each.path[0].id == field_id])
        assignments = [each for each in assignments if each.path[0].id not in self._writer.blobs]
        whole = {
            a.path[0].id: a.values for a in assignments if self._is_whole(a) and len(a.row_ids) == len(rows)
        }
        if whole and len(whole) == len(self._columns):
            self._copy_until(rows.start, [])
            self._writer.write(whole)
            self._position = rows.stop
        else:
            self._copy_until(rows.stop, assignments)

    def close(self) -> tuple[DataFile, ...]:
        self._copy_until(self.group.rows.stop, [])
        for field_id in self._writer.blobs:
            self._skip_blobs_until(field_id, self.group.rows.stop)
        return self._writer.close()

    def abort(self) -> None:
        self._writer.abort()

    def _is_whole(self, assignment: Assignment) -> bool:
        """Whether its values replace the old ones of a column, with nothing kept of those."""
        return assignment.path == (self._target.schema.by_id[assignment.path[0].id],)

    def _conformed(self, assignment: Assignment) -> Assignment:
        field = assignment.path[-1]
        name = path_name(assignment.path)
        values = conform(assignment.values, field.type, name, self._target.time_zone)
        if field.type.kind == "BLOB" and field.id not in self._writer.blobs:
            values = inline_references(values, field, self._target.schema)
        return assignment._replace(values=values)

    @property
    def _splicer(self) -> SplicingWriter | None:
        """The splicing writer, if it can copy every column."""
        splicer = self._writer.splicer
        return splicer if splicer and len(splicer.copyable) == len(self._columns) else None

    def _copy_until(self, stop: int, assignments: Sequence[Assignment]) -> None:
        rows = range(self._position, stop)
        touched = [each.row_ids for each in assignments]
        for stretch in self._splicer.untouched(rows, touched) if rows and self._splicer else ():
            self._encode_until(stretch.start, assignments)
            self._writer.copy(stretch, {})
            self._position = stretch.stop
            self._old = None  # or it would decode its way past the stretch
        self._encode_until(stop, assignments)

    def _encode_until(self, stop: int, assignments: Sequence[Assignment]) -> None:
        for start, batch in self._old_rows(range(self._position, stop)) if self._columns else ():
            columns = {field.id: column for field, column in zip(self._columns, batch.columns, strict=True)}
            touched = set()
            for each in assignments:
                path, row_ids, values = each.within(range(start, start + batch.num_rows))
                if len(row_ids):
                    columns[path[0].id] = _assign(columns[path[0].id], path[1:], row_ids - start, values)
                    if not self._is_whole(each):
                        touched.add(path[0].id)
            for field_id in touched:
                _check_members(columns[field_id], self._target.schema.by_id[field_id])
            self._writer.write(columns)
        self._position = stop

    def _old_rows(self, rows: range) -> Iterator[tuple[int, pa.RecordBatch]]:
        if not rows:
            return
        if self._splicer and (values := self._splicer.old_values(rows)) is not None:
            yield rows.start, pa.record_batch([values], names=["values"])
            return
        if self._old is None:
            target = self._target
            reader = GroupReader(target.store, target.schema, self.group, self._columns)
            may_be_paged = self._splicer and self._columns[0].type.element
            self._old = GroupCursor(reader, _PAGED_BATCH_ROWS if may_be_paged else BATCH_ROWS)
        yield from self._old.span(rows)

    def _write_blobs(self, field_id: int, assignments: Sequence[Assignment]) -> None:
        runs = []
        for _, row_ids, values in assignments:
            cuts = [0, *(np.flatnonzero(np.diff(row_ids) != 1) + 1), len(row_ids)]
            runs += [(int(row_ids[a]), values[a:b]) for a, b in pairwise(cuts)]
        for start, values in sorted(runs, key=lambda run: run[0]):
            self._skip_blobs_until(field_id, start)
            self._writer.blobs[field_id].write(values)

    def _skip_blobs_until(self, field_id: int, row_id: int) -> None:
        writer = self._writer.blobs[field_id]
        writer.skip(row_id - writer.next_row_id, keep_older=bool(self.group.holders(field_id, "blob")))


def _assign(old: pa.Array, members: Path, positions: Positions, values: pa.Array) -> pa.Array:
    if not members:
        if values.type != old.type:
            values = _with_kept_members(old.take(positions), values)
        first = int(positions[0])
        if positions[-1] - first + 1 == len(positions):
            return pa.concat_arrays([old[:first], values, old[first + len(values) :]])
        if _are_plain_numbers(old) and _are_plain_numbers(values):
            numbers = old.to_numpy(zero_copy_only=False, writable=True)
            numbers[positions] = values.to_numpy()
            return pa.array(numbers, old.type)
        indices = np.arange(len(old))
        indices[positions] = len(old) + np.arange(len(values))
        return pa.concat_arrays([old, values]).take(indices)
    children = old.flatten()
    index = old.type.get_field_index(members[0].name)
    children[index] = _assign(children[index], members[1:], positions, values)
    null = old.is_null().to_numpy(zero_copy_only=False)
    null[positions] = False  # as in Spark, assigning a member of a NULL struct creates the struct
    return join_struct(old.type, children, pa.array(null))


def _are_plain_numbers(values: pa.Array) -> bool:
    """NumPy sets some of those several times faster than Arrow takes them all."""
    return (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)) and not values.null_count


def _with_kept_members(old: pa.Array, new: pa.Array) -> pa.Array:
    """`new`, with the members that it lacks taken from `old`. It is NULL only where both are."""
    if new.type == old.type or not pa.types.is_struct(old.type):
        return new
    given = dict(zip(new.type.names, new.flatten(), strict=True))
    members = [
        _with_kept_members(kept, given[name]) if name in given else kept
        for name, kept in zip(old.type.names, old.flatten(), strict=True)
    ]
    return join_struct(old.type, members, pc.and_(old.is_null(), new.is_null()))


def _check_members(struct: pa.Array, field: Field) -> None:
    children = dict(zip(struct.type.names, struct.flatten(), strict=True))
    for member in field.type.fields:
        child = children.get(member.name)
        if child is not None and not member.type.nullable and child.null_count > struct.null_count:
            raise InvalidInput(
                f"`{field.name}.{member.name}` is NOT NULL. Assign it too where the struct is NULL."
            )
        if child is not None and member.type.kind == "ROW":
            _check_members(child, member)
