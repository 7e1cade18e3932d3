"""Carry out a stream of decided rows: each says which row id to update or delete, or is an insert.

UPDATE, DELETE and MERGE all end here, whoever evaluated their expressions.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.metadata.manifest import Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.format.values import to_internal
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.ops.edit.clauses import Kind
from spark_de.read.stitch import GroupReader
from spark_de.values.conform import conform
from spark_de.write.editor import Edit, Editor
from spark_de.write.parts import Spill, Spiller
from spark_de.write.patch import Assignment, Path, path_name
from spark_de.write.rolling import NewGroup, RollingWriter
from spark_de.write.target import Target


class Action(NamedTuple):
    """`paths` are the columns it assigns. An update may assign a partition column its own value."""

    kind: Kind
    paths: tuple[Path, ...] = ()


class Staged(NamedTuple):
    edits: list[Edit]
    new_groups: list[NewGroup]
    spills: list[Spill]


class _Claims(NamedTuple):
    """Row ids, each beside the number of the action that applies to it."""

    row_ids: np.ndarray
    chosen: np.ndarray


def assigned_paths(schema: Schema, names: Iterable[str], *, inserting: bool = False) -> tuple[Path, ...]:
    """Resolve the left-hand sides of assignments."""
    paths = tuple(schema.path(name) for name in names)
    if not paths:
        raise InvalidInput("No column is assigned. Name at least one.")
    by_column: dict[int, list[Path]] = {}
    for path in paths:
        if path[0].id not in schema.by_id:
            raise InvalidInput(f"`{path[0].name}` is a system column and cannot be assigned.")
        if inserting and len(path) > 1:
            raise InvalidInput(
                f"An insert gives whole columns. Assign `{path[0].name}`, not `{path_name(path)}`."
            )
        if not inserting and path[0].name in schema.partition_keys:
            raise _moved(path[0])
        for other in by_column.setdefault(path[0].id, []):
            if other[: len(path)] == path[: len(other)]:
                raise InvalidInput(
                    f"`{path_name(other)}` and `{path_name(path)}` assign the same value twice."
                )
        by_column[path[0].id].append(path)
    return paths


def _moved(field: Field) -> InvalidInput:
    return InvalidInput(
        f"`{field.name}` is a partition column and cannot be updated. Delete the rows and insert them anew."
    )


@dataclass(frozen=True)
class ActionWriter:
    """Takes batches of: row id, action number, then one column for each path of each action in order.

    Row ids ascend, and are NULL for inserts. `keys` name a row when two actions claim it.
    """

    target: Target
    groups: Sequence[RangeGroup]
    actions: tuple[Action, ...]
    keys: tuple[Field, ...]
    #: The groups that several tasks share. Their rows are left in the folder `scratch`.
    shared: Sequence[range]
    scratch: str

    def of(self, pieces: Iterable[Piece]) -> ActionWriter:
        """The same for a task that has only these pieces."""
        groups = {piece.group.rows: piece.group for piece in pieces}
        return replace(
            self, groups=list(groups.values()), shared=[rows for rows in self.shared if rows in groups]
        )

    def join(self, group: RangeGroup, batches: Iterable[pa.RecordBatch]) -> Staged:
        """Write a shared group from the rows that its tasks left."""
        return replace(self, groups=[group], shared=())(batches)

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Staged:
        fixed = self.target.schema.partition_keys
        updated = (path for action in self.actions if action.kind == "update" for path in action.paths)
        paths = [path for path in updated if path[0].name not in fixed]
        spillers = {rows: Spiller(self.target.store, self.scratch) for rows in self.shared}
        last_claim = _Claims(np.array([-1]), np.array([0]))
        with Editor(self.target, self.groups, paths) as editor, RollingWriter(self.target) as inserts:
            for batch in _unshared(batches, spillers):
                row_ids = batch.column(0).fill_null(-1).to_numpy()
                chosen = batch.column(1).to_numpy()
                claimed = row_ids >= 0 if batch.column(0).null_count else slice(None)
                last_claim = self._check_distinct(last_claim, _Claims(row_ids[claimed], chosen[claimed]))
                assignments = []
                for action, rows, values in self._by_action(batch, chosen):
                    own = row_ids if len(rows) == len(batch) else row_ids[rows]
                    if action.kind == "insert":
                        columns = {path[0].id: each for path, each in zip(action.paths, values, strict=True)}
                        inserts.write_columns(columns, len(rows))
                    elif action.kind == "delete":
                        editor.delete(own)
                    else:
                        assignments += [
                            Assignment(p, own, v) for p, v in zip(action.paths, values, strict=True)
                        ]
                for each in assignments:
                    if each.path[0].name in fixed:
                        self._check_unmoved(each)
                editor.update([each for each in assignments if each.path[0].name not in fixed])
            spills = [spill for spiller in spillers.values() for spill in spiller.close()]
            return Staged(editor.close(), inserts.close(), spills)

    def _by_action(
        self, batch: pa.RecordBatch, chosen: np.ndarray
    ) -> Iterator[tuple[Action, np.ndarray, list[pa.Array]]]:
        """Each action that applies to some rows, with their positions and its values for them."""
        columns = iter(batch.columns[2:])
        for number, action in enumerate(self.actions):
            values = list(islice(columns, len(action.paths)))
            rows = np.flatnonzero(chosen == number)
            if len(rows) == len(batch):
                yield action, rows, values
            elif len(rows):
                yield action, rows, [each.take(rows) for each in values]

    def _check_distinct(self, last: _Claims, claims: _Claims) -> _Claims:
        """Gives the last claim, for the check of the next batch."""
        row_ids, chosen = map(np.concatenate, zip(last, claims, strict=True))
        repeats = np.flatnonzero(row_ids[1:] <= row_ids[:-1])
        if (row_ids[repeats] != row_ids[repeats + 1]).any():
            raise AssertionError("row ids did not arrive in order")
        is_delete = np.array([action.kind == "delete" for action in self.actions])
        # Deleting a row twice is not ambiguous.
        ambiguous = row_ids[repeats][~(is_delete[chosen[repeats]] & is_delete[chosen[repeats + 1]])]
        if len(ambiguous):
            raise InvalidInput(
                f"Several source rows match the row with {self._name(int(ambiguous[0]))}, so its new value is "
                "ambiguous. Keep one source row for each key."
            )
        return _Claims(row_ids[-1:], chosen[-1:])

    def _name(self, row_id: int) -> str:
        (group,) = ranges.overlapping(self.groups, range(row_id, row_id + 1))
        if not self.keys:
            return f"_ROW_ID = {row_id}"
        row = GroupReader(self.target.store, self.target.schema, group, self.keys).take(np.array([row_id]))
        return " and ".join(f"{name} = {value!r}" for name, value in row.to_pylist()[0].items())

    def _check_unmoved(self, assignment: Assignment) -> None:
        field = assignment.path[0]
        row_ids = assignment.row_ids
        index = self.target.schema.partition_keys.index(field.name)
        for group in ranges.overlapping(self.groups, range(row_ids[0], row_ids[-1] + 1)):
            given = conform(
                assignment.within(group.rows).values.unique(), field.type, field.name, self.target.time_zone
            )
            own = group.partition.values[index]
            if any(
                Partition.of([v], [field.type]) != Partition.of([own], [field.type])
                for v in to_internal(given)
            ):
                raise _moved(field)


def _unshared(
    batches: Iterable[pa.RecordBatch], spillers: Mapping[range, Spiller]
) -> Iterator[pa.RecordBatch]:
    """Hands the rows of shared groups to their spillers, and gives the others."""
    for batch in batches:
        for rows, spiller in spillers.items():
            row_ids = batch.column(0).fill_null(-1).to_numpy()
            inside = (row_ids >= rows.start) & (row_ids < rows.stop)
            if inside.any():
                spiller.write(batch.filter(inside))
                batch = batch.filter(~inside)
        if len(batch):
            yield batch
