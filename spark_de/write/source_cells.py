"""Hashes of what an adopted file has in the columns that the table has written too.

A column file covers all rows of its group, changed or not. Against these hashes, the cells that were changed here show
even when the source's file is gone. A *cell* is a row's value in a column, or in one member of a struct. Whether a
struct is NULL is a cell of its own.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.errors import Unsupported
from spark_de.format.metadata import adopted
from spark_de.format.types import Field, field_from_json, field_to_json
from spark_de.layout.groups import RangeGroup
from spark_de.read.evolve import evolve
from spark_de.read.stitch import GroupReader
from spark_de.values.hashing import hash_rows
from spark_de.values.sameness import same_rows
from spark_de.write import sidecar
from spark_de.write.target import Target

_HASH_OF_NULL = hash_rows([pa.nulls(1)], 1)
_FIELD = b"field"


class Kept(NamedTuple):
    """For one column or member, in every row of an adopted file."""

    #: With the type that the values had when they were hashed.
    part: Field
    hashes: np.ndarray
    #: Cells that the table changed, and in which the source has since come to agree.
    is_ours: np.ndarray

    def differs(self, part: Field, cells: pa.Array, positions: np.ndarray) -> np.ndarray:
        """`part` may have been widened since. A value that the old type cannot hold is not the source's."""
        if part.type.fields or part.type == self.part.type:
            return np.asarray(_hashes(cells) != self.hashes[positions])
        narrowed = evolve(cells, part.type, self.part.type, part.name)
        fits = same_rows([evolve(narrowed, self.part.type, part.type, part.name)], [cells])
        return np.asarray(~fits | (_hashes(narrowed) != self.hashes[positions]))


def parts_of(field: Field) -> Iterator[Field]:
    """The field, and its members at every depth. Each has one cell in a row."""
    yield field
    for member in field.type.fields:
        yield from parts_of(member)


def cells_of(field: Field, values: pa.Array) -> Iterator[tuple[int, pa.Array]]:
    """The id and the values of each part of the field. A struct's own values are true or NULL."""
    if not field.type.fields:
        yield field.id, values
        return
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    yield field.id, pa.array(np.ones(len(values), bool), mask=is_null)
    for member, children in zip(field.type.fields, values.flatten(), strict=True):
        yield from cells_of(member, children)


def hash_cells(field: Field, chunks: Iterable[pa.Array]) -> dict[int, np.ndarray]:
    """By the id of each part. NULL has 0."""
    found = {part.id: [np.empty(0, np.uint64)] for part in parts_of(field)}
    for chunk in chunks:
        for key, values in cells_of(field, chunk):
            found[key].append(_hashes(values))
    return {key: np.concatenate(parts) for key, parts in found.items()}


def _hashes(cells: pa.Array) -> np.ndarray:
    return np.asarray(hash_rows([cells], len(cells)) - _HASH_OF_NULL)


def source_alone(group: RangeGroup) -> RangeGroup:
    return replace(group, normal=group.normal[-1:], dedicated=(), deletion=None)


def paths(group: RangeGroup, field: Field) -> dict[int, str]:
    """Where the hashes of each part lie that the group's adopted file has."""
    source = group.normal[-1]
    held = source.contents.fields.get(field.id)
    if held is None or adopted.why_unreadable(held):
        return {}
    ids = {part.id for part in parts_of(held)}
    return {
        part.id: f"{adopted.FOLDER}/cells-{part.id}-{source.file.name}"
        for part in parts_of(field)
        if part.id in ids
    }


def keep(
    target: Target,
    group: RangeGroup,
    fields: Iterable[Field],
    is_ours: Mapping[int, np.ndarray] | None = None,
) -> list[str]:
    """Before the table writes these columns of an adopted group. Gives the paths of the hashes that were missing.

    `is_ours` has, by the id of a part, the cells that stay the table's whatever their values.
    """
    written: list[str] = []
    for field in (target.schema.by_id[each.id] for each in fields):
        missing = {key: path for key, path in paths(group, field).items() if not target.store.exists(path)}
        if not missing:
            continue
        if field.type.has_blobs:
            raise Unsupported(
                f"`{field.name}` links to the source's bytes, and cannot be updated. Write to a column of your own."
            )
        batches = GroupReader(target.store, target.schema, source_alone(group), [field]).read([group.rows])
        hashes = hash_cells(field, (batch.column(0) for _, batch in batches))
        for part in (each for each in parts_of(field) if each.id in missing):
            own = (is_ours or {}).get(part.id, np.zeros(len(group.rows), bool))
            notes = {_FIELD: json.dumps(field_to_json(part))}
            table = pa.table({"hash": hashes[part.id], "is_ours": own}, metadata=notes)
            sidecar.write_table(target.store, missing[part.id], table)
        written += missing.values()
    return written


def kept(target: Target, group: RangeGroup, field: Field) -> dict[int, Kept] | None:
    """By the id of each part. None unless all that the adopted file has were kept, and can still be compared."""
    count = len(group.rows)
    found = {
        part.id: Kept(part, np.zeros(count, np.uint64), np.zeros(count, bool)) for part in parts_of(field)
    }
    for key, path in paths(group, field).items():
        table = sidecar.read_table(target.store, path)
        part = field_from_json(json.loads(table.schema.metadata[_FIELD])) if table else None
        if table is None or part is None or _inner_ids(part) - _inner_ids(found[key].part):
            return None
        found[key] = Kept(part, *(column.to_numpy() for column in table.columns))
    return found


def _inner_ids(part: Field) -> set[int]:
    """The field ids of the members inside an array or a map, which are hashed with it."""
    return set() if part.type.fields else {member.id for of in part.type.walk() for member in of.fields}
