"""Which cells of a source's column are the table's own, and how they are laid over the source's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import CorruptTable, InvalidInput, Unsupported
from spark_de.format.metadata import adopted
from spark_de.format.nested import join_struct
from spark_de.format.types import Field
from spark_de.layout.groups import RangeGroup
from spark_de.read.gather import gather, gather_table, side_by_side
from spark_de.values.sameness import same_rows
from spark_de.write import source_cells
from spark_de.write.source_cells import Kept, cells_of, parts_of
from spark_de.write.target import Target

#: By the id of a column or a member, whether something holds for its cell in each of some rows.
Cells = dict[int, np.ndarray]


def own_fields(target: Target, group: RangeGroup) -> list[Field]:
    """The columns that the table has written in a group of adopted rows."""
    stored = (field for field in target.schema.fields if field.name not in target.schema.partition_keys)
    return [f for f in stored if any(not adopted.is_adopted(each.file) for each in group.providers(f))]


def is_from_source(field: Field, group: RangeGroup) -> bool:
    return field.id in group.normal[-1].contents.fields


def own_values(target: Target, group: RangeGroup, field: Field, row_ids: np.ndarray) -> pa.Table:
    """From the table's own files alone."""
    return gather_table(target.store, target.schema, [without_source(group)], [field], row_ids)


def without_source(group: RangeGroup) -> RangeGroup:
    return replace(group, normal=group.normal[:-1])


def differing_from_source(
    target: Target, group: RangeGroup, field: Field, row_ids: np.ndarray, values: pa.Table, *, may_read: bool
) -> Cells | None:
    """Where `values` are not what the group's adopted file has in these rows. None if nothing tells."""
    if not is_unreadable(field, group) and (kept := source_cells.kept(target, group, field)):
        with suppress(InvalidInput, Unsupported):  # a value does not convert to the type of the hashes
            return differing_from_hashes(field, kept, row_ids - group.rows.start, values)
    if may_read:
        with suppress(CorruptTable, Unsupported):
            theirs = gather(target.store, target.schema, [source_cells.source_alone(group)], [field], row_ids)
            return differing(field, values.to_batches(), theirs)
    return None


def differing_from_hashes(
    field: Field, kept: Mapping[int, Kept], positions: np.ndarray, values: pa.Table
) -> Cells:
    found = {part.id: [np.empty(0, bool)] for part in parts_of(field)}
    for chunk in values[0].chunks:
        own = positions[: len(chunk)]
        positions = positions[len(chunk) :]
        for part, (key, cells) in zip(parts_of(field), cells_of(field, chunk), strict=True):
            found[key].append(kept[key].differs(part, cells, own))
    return {key: np.concatenate(parts) for key, parts in found.items()}


def changed_here(
    target: Target,
    group: RangeGroup,
    field: Field,
    row_ids: np.ndarray,
    ours: pa.Table,
    *,
    may_read: bool = True,
) -> Cells | None:
    """The cells that are the table's own, given its `own_values`. None if nothing tells."""
    found = differing_from_source(target, group, field, row_ids, ours, may_read=may_read)
    if found is None:
        return None
    kept = source_cells.kept(target, group, field) or {}
    for key, each in kept.items():
        found[key] |= each.is_ours[row_ids - group.rows.start]
    return only_written(field, group, found)


def differing(field: Field, left: Iterable[pa.RecordBatch], right: Iterable[pa.RecordBatch]) -> Cells:
    found = {part.id: [np.empty(0, bool)] for part in parts_of(field)}
    for one, other in side_by_side(left, right):
        pairs = zip(cells_of(field, one.column(0)), cells_of(field, other.column(0)), strict=True)
        for (key, own), (_, theirs) in pairs:
            found[key].append(~same_rows([own], [theirs]))
    return {key: np.concatenate(parts) for key, parts in found.items()}


def only_written(field: Field, group: RangeGroup, cells: Cells) -> Cells:
    """Without the members of a struct that still come from the source's file."""
    theirs = (m for m in field.type.fields if group.provider(field.id, m.id) is group.normal[-1])
    return cells | {part.id: np.zeros_like(cells[part.id]) for member in theirs for part in parts_of(member)}


def in_any(cells: Cells) -> np.ndarray:
    return np.asarray(np.logical_or.reduce(list(cells.values())))


def merged(field: Field, theirs: pa.Table, ours: pa.Table, is_ours: Cells) -> pa.Table:
    """Our value in the cells that are ours, and else theirs."""
    chunks = []
    start = 0
    for their_rows, own in side_by_side(theirs.to_batches(), ours.to_batches()):
        masks = {key: mask[start : start + len(own)] for key, mask in is_ours.items()}
        chunks.append(_merged(field, their_rows.column(0), own.column(0), masks))
        start += len(own)
    return pa.table([pa.chunked_array(chunks, theirs[0].type)], names=[field.name])


def _merged(field: Field, theirs: pa.Array, ours: pa.Array, is_ours: Mapping[int, np.ndarray]) -> pa.Array:
    """A struct that has a member of ours is not NULL."""
    chosen = is_ours[field.id]
    if not field.type.fields:
        rows = np.arange(len(theirs))
        return pa.concat_arrays([theirs, ours]).take(np.where(chosen, rows + len(theirs), rows))
    triples = zip(field.type.fields, theirs.flatten(), ours.flatten(), strict=True)
    members = [_merged(member, their_values, own, is_ours) for member, their_values, own in triples]
    is_empty = theirs.is_null()
    for member in members:
        is_empty = pc.and_(is_empty, member.is_null())
    return join_struct(theirs.type, members, pc.if_else(chosen, ours.is_null(), is_empty))


def is_unreadable(field: Field, group: RangeGroup) -> bool:
    held = group.normal[-1].contents.fields.get(field.id)
    return bool(held and adopted.why_unreadable(held))
