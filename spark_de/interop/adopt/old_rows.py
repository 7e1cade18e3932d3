"""What a table has about some rows of an old group, for the new file that has them now."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.errors import CorruptTable, InvalidInput, Unsupported
from spark_de.format.metadata import adopted
from spark_de.format.types import Field
from spark_de.interop.adopt import row_sums
from spark_de.interop.adopt.flows import Leaving
from spark_de.read.deletes import hidden_rows
from spark_de.read.gather import gather
from spark_de.values import large
from spark_de.write import cells, source_cells
from spark_de.write.cells import Cells
from spark_de.write.source_cells import Kept
from spark_de.write.target import Target

Hashes = dict[int, np.ndarray]


class OldRows:
    """`row_ids` ascend. Each thing is read from the group's files when it is asked for, unless it is `known`."""

    def __init__(
        self,
        target: Target,
        old: Leaving,
        row_ids: np.ndarray,
        known: Mapping[tuple[str, int], Any] | None = None,
    ) -> None:
        self.old = old
        self.row_ids = row_ids
        self._target = target
        self._known = known or {}
        self._positions = row_ids - old.rows.start

    @cached_property
    def own_fields(self) -> list[Field]:
        return cells.own_fields(self._target, self.old.group)

    def are_deleted(self) -> np.ndarray:
        """By the table itself."""
        target = self._target

        def read() -> np.ndarray:
            hidden = hidden_rows(target.store, target.schema, self.old.group.deletion, self.old.rows)
            return np.isin(self.row_ids, hidden)

        return self._get("deleted", 0, read)

    def sums(self) -> np.ndarray | None:
        def read() -> np.ndarray | None:
            sums = row_sums.read(self._target, self.old.group)
            return None if sums is None else sums[:, self._positions]

        return self._get("sums", 0, read)

    def own_values(self, field: Field) -> pa.Table:
        return self._get(
            "values", field.id, lambda: cells.own_values(self._target, self.old.group, field, self.row_ids)
        )

    def changed_here(self, field: Field, ours: pa.Table) -> Cells | None:
        """The cells that are the table's own, given its `own_values`. None if nothing tells."""
        old = self.old
        return self._get(
            "changed",
            field.id,
            lambda: cells.changed_here(
                self._target, old.group, field, self.row_ids, ours, may_read=old.may_be_read
            ),
        )

    def kept(self, field: Field) -> dict[int, Kept] | None:
        """The hashes that the table keeps of the source's cells in these rows."""

        def read() -> dict[int, Kept] | None:
            return next(
                split_known(source_cells.kept(self._target, self.old.group, field), [self._positions])
            )

        return self._get("kept", field.id, read)

    def differing_from_source(self, field: Field, values: pa.Table) -> Cells | None:
        """Where `values` are not what the old file had in these rows. None if nothing tells."""
        old = self.old
        if (kept := self._known.get(("kept", field.id))) and not cells.is_unreadable(field, old.group):
            with suppress(InvalidInput, Unsupported):  # a value does not convert to the type of the hashes
                return cells.differing_from_hashes(field, kept, np.arange(len(values)), values)
        if ("source", field.id) not in self._known:
            return cells.differing_from_source(
                self._target, old.group, field, self.row_ids, values, may_read=old.may_be_read
            )
        if (hashes := self._known["source", field.id]) is None:
            return None
        new = source_cells.hash_cells(field, values[0].chunks)
        return {key: new[key] != hashes[key] for key in new}

    def _hashed_source(self, field: Field) -> Hashes | None:
        source = [source_cells.source_alone(self.old.group)]
        if self.old.may_be_read:
            with suppress(CorruptTable, Unsupported):
                batches = gather(self._target.store, self._target.schema, source, [field], self.row_ids)
                return source_cells.hash_cells(field, (batch.column(0) for batch in batches))
        return None

    def _get(self, what: str, field_id: int, read: Callable[[], Any]) -> Any:
        return self._known[what, field_id] if (what, field_id) in self._known else read()

    def read_ahead(self, *, has_sums: bool) -> dict[tuple[str, int], Any]:
        """All that a new file will ask for, if it `has_sums` of its own or not."""
        schema = self._target.schema
        group = self.old.group
        sums = self.sums() if has_sums and not self.old.is_intact else None
        known: dict[tuple[str, int], Any] = {("deleted", 0): self.are_deleted(), ("sums", 0): sums}
        for field in self.own_fields:
            known["values", field.id] = ours = self.own_values(field)
            if cells.is_from_source(field, group):
                known["changed", field.id] = self.changed_here(field, ours)
        if self.old.is_intact:
            return known
        constant = {field.id for field in (*adopted.key_fields(schema), *schema.partition_fields)}
        compared = [field for field in schema.fields if field.id not in constant] if sums is None else []
        for field in dict.fromkeys([*self.own_fields, *compared]):
            known["kept", field.id] = kept = self.kept(field)
            if not kept:
                known["source", field.id] = self._hashed_source(field)
        return known


class Inflow(NamedTuple):
    """Some old rows, and their positions in a new file."""

    rows: OldRows
    positions: np.ndarray

    @property
    def old(self) -> Leaving:
        return self.rows.old

    @property
    def first(self) -> int:
        return int(self.rows.row_ids[0])


def split_known(value: Any, parts: Sequence[np.ndarray]) -> Iterator[Any]:
    """What `read_ahead` gave, or some of it, for the rows at each array of places."""
    match value:
        case np.ndarray():
            return (value[..., places] for places in parts)
        case pa.Table():
            return large.split_rows(value, parts)
        case Kept():
            return (Kept(value.part, value.hashes[places], value.is_ours[places]) for places in parts)
        case dict():
            split = {key: split_known(each, parts) for key, each in value.items()}
            return ({key: next(each) for key, each in split.items()} for _ in parts)
    return repeat(None)
