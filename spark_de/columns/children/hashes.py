"""The hashes of the rows of both tables. Those of a group are kept until its files change, so it is read once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.columns.children.lineage import Family
from spark_de.columns.fingerprints import seals_of
from spark_de.columns.hashable import hashable_batches
from spark_de.errors import InvalidInput
from spark_de.format.types import ROW_ID, Field
from spark_de.layout.groups import RangeGroup
from spark_de.layout.ranges import among
from spark_de.layout.splits import Piece
from spark_de.read.deletes import live_rows
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.values.conform import conform
from spark_de.values.hashing import digest, extended, hash_rows, hash_values
from spark_de.write import sidecar


class Hashes(NamedTuple):
    """A row and its children have the same `key`, which is the hash of the columns that are kept."""

    row_ids: np.ndarray = np.empty(0, np.int64)
    keys: np.ndarray = np.empty(0, np.uint64)
    rows: np.ndarray = np.empty(0, np.uint64)

    @classmethod
    def joined(cls, parts: Iterable[Hashes]) -> Hashes:
        return cls(*map(np.concatenate, zip(cls(), *parts, strict=True)))

    def where(self, chosen: np.ndarray) -> Hashes:
        return Hashes(*(each[chosen] for each in self))


def conformed(columns: Sequence[pa.Array], fields: Sequence[Field]) -> list[pa.Array]:
    return [
        conform(column, field.type, field.name, "UTC") for column, field in zip(columns, fields, strict=True)
    ]


def row_hashes(keys: np.ndarray, columns: Iterable[pa.Array]) -> np.ndarray:
    for column in columns:
        keys = extended(keys, hash_values(column))
    return keys


@dataclass(frozen=True)
class Side:
    """One of the two tables. A row's hash is of the columns in `key`, and then of the `others`."""

    family: Family
    state: TableState
    key: tuple[Field, ...]
    others: tuple[Field, ...]

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(dict.fromkeys((*self.key, *self.others)))

    def name_of(self, group: RangeGroup) -> str:
        """Of the file with its hashes. A file's rows get other ids when the table is renumbered."""
        return f"{digest(self.family.layout, seals_of(group, self.fields)[0], group.rows.start)}.arrows"

    def hashes(self, group: RangeGroup, *, remembers: bool) -> Hashes:
        """Of the live rows."""
        store = self.family.child.store
        path = f"{self.family.folder('hashes')}/{self.name_of(group)}"
        live = live_rows(self.state.store, self.state.schema, group)
        if table := sidecar.read_table(store, path):
            known = Hashes(*(column.to_numpy() for column in table.columns))
            known = known.where(among(known.row_ids, live))
            if len(known.row_ids) == len(live):  # else a restore has brought rows back
                return known
        found = Hashes.joined(map(self._of_batch, self._batches(group)))
        if remembers:
            sidecar.write_table(store, path, pa.table(found._asdict()))
        return found

    def _batches(self, group: RangeGroup) -> Iterable[pa.RecordBatch]:
        store, schema = self.state.store, self.state.schema
        fields = (*self.fields, ROW_ID)
        if any(field.type.has_blobs for field in self.key):  # the other table has its bytes
            return Scan(store, schema, fields, batch_rows=4096, checks_stamps=True).batches([Piece(group)])
        return hashable_batches(store, schema, fields, [Piece(group)])

    def _of_batch(self, batch: pa.RecordBatch) -> Hashes:
        try:
            kept = conformed([batch[field.name] for field in self.key], self.family.kept)
        except InvalidInput as error:
            raise InvalidInput(
                f"{self.family.child.log.label} cannot keep a value of its parent. {error}"
            ) from None
        keys = hash_rows(kept, len(batch))
        return Hashes(
            batch[ROW_ID.name].to_numpy(), keys, row_hashes(keys, (batch[f.name] for f in self.others))
        )


def parent_side(family: Family) -> Side:
    return Side(family, family.parent, family.keep, family.inputs)


def child_side(family: Family) -> Side:
    return Side(family, family.child, family.kept, family.outputs)


def known_names(family: Family) -> set[str]:
    return set(family.child.store.list(family.folder("hashes")))


def prune(family: Family) -> None:
    """Delete those of groups that are gone."""
    sides = (parent_side(family), child_side(family))
    needed = {side.name_of(group) for side in sides for group in side.state.groups()}
    unused = (name for name in known_names(family) - needed if name.endswith(".arrows"))
    family.child.store.delete_files(f"{family.folder('hashes')}/{name}" for name in unused)


def fingerprint(family: Family) -> str:
    """Of all the files that a comparison of the two tables would read."""
    sides = (parent_side(family), child_side(family))
    return digest(
        family.recipe, *([seals_of(group, side.fields) for group in side.state.groups()] for side in sides)
    )
