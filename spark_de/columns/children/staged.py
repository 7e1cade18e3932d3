"""The function's results. A backfill stages them beside the parent's groups, as a column that is never committed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_de.backfill.calls.function import Failure
from spark_de.backfill.checkpoint.folder import Finished
from spark_de.backfill.checkpoint.saved import SavedGroup, computed_rows
from spark_de.columns.children import facts
from spark_de.columns.children.comparison import Insertions
from spark_de.columns.children.hashes import Hashes, conformed, parent_side, row_hashes
from spark_de.columns.children.lineage import Family
from spark_de.format.nested import as_array, split_list
from spark_de.format.types import DataType, Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.scan import planner
from spark_de.read.scan.rows import Scan
from spark_de.values.plain import lists_of
from spark_de.write.rolling import RollingWriter
from spark_de.write.target import Target


def column_name(family: Family) -> str:
    """Error messages and `jobs()` show it."""
    child = re.sub(r"\W", "_", family.child.log.label.rpartition("/")[2])
    return f"rows_of_{child}_{family.lineage.token[:4]}"


def column_type(family: Family) -> DataType:
    pairs = zip(family.outputs, family.lineage.output_names, strict=True)
    members = tuple(Field(-1, name, _nestable(field.type)) for field, name in pairs)
    return DataType("ARRAY", element=DataType("ROW", nullable=False, fields=members))


def _nestable(of: DataType) -> DataType:
    if of.kind == "BLOB":
        return replace(of, kind="BYTES")
    return replace(of, element=of.element and _nestable(of.element))


def note_failures(family: Family, failures: Sequence[Failure]) -> None:
    """Of a run that commits nothing. The parents keep their children, and are tried again."""
    messages = {each.row_id: each.message for each in failures}
    row_ids = np.array(sorted(messages), np.int64)
    groups = (piece.group for piece in planner.locate(family.parent, family.parent.groups(), row_ids))
    parents = Hashes.joined(parent_side(family).hashes(group, remembers=True) for group in groups)
    parents = parents.where(ranges.among(parents.row_ids, row_ids))
    count = len(parents.row_ids)
    texts: list[str | None] = [messages[each] for each in parents.row_ids.tolist()]
    sequence = facts.next_sequence(facts.paths(family))
    found = facts.new(family, sequence, parents, _no_children(count), [facts.FAILED_KEEPING] * count, texts)
    facts.write(family, sequence, found)


def _no_children(count: int) -> pa.Array:
    return pa.array([[]] * count, facts.SCHEMA.field("children").type)


@dataclass(frozen=True)
class Staged:
    """Of one group of the parent. `target` has the schema with the staged `column`."""

    family: Family
    target: Target
    column: Field
    group: RangeGroup
    finished: Finished
    keeps_on_error: bool

    def facts(self, sequence: int) -> Iterator[pa.Table]:
        """Each with the `row_id` of its parent."""
        parents = parent_side(self.family).hashes(self.group, remembers=True)

        def table(
            row_ids: np.ndarray, children: pa.Array, outcomes: list[int], messages: list[str | None]
        ) -> pa.Table:
            own = parents.where(parents.row_ids.searchsorted(row_ids))
            found = facts.new(self.family, sequence, own, children, outcomes, messages)
            return found.append_column("row_id", pa.array(row_ids))

        computed = computed_rows(self.finished)
        for row_ids, lengths, columns in self._rows(computed[ranges.among(computed, parents.row_ids)]):
            keys = np.repeat(parents.keys[parents.row_ids.searchsorted(row_ids)], lengths)
            children = lists_of(lengths, pa.array(row_hashes(keys, columns)), None)
            yield table(row_ids, children, [facts.GAVE] * len(row_ids), [None] * len(row_ids))
        if failures := self.finished.failures:
            outcomes = [facts.failure(each.is_permanent, self.keeps_on_error) for each in failures]
            row_ids = np.array([each.row_id for each in failures])
            yield table(row_ids, _no_children(len(failures)), outcomes, [each.message for each in failures])

    def write(self, wanted: Insertions, writer: RollingWriter) -> None:
        """`wanted` is in the order of the parents, and of their children."""
        family = self.family
        for row_ids, lengths, columns in self._rows(np.unique(wanted.parent_ids)):
            own = ranges.inside(wanted.parent_ids, range(row_ids[0], row_ids[-1] + 1))
            parents = np.repeat(row_ids.searchsorted(wanted.parent_ids[own]), wanted.times[own])
            places = (np.cumsum(lengths) - lengths)[parents] + np.repeat(
                wanted.places[own], wanted.times[own]
            )
            values = [
                *(each.take(parents) for each in self._kept(row_ids)),
                *(each.take(places) for each in columns),
            ]
            ids = (field.id for field in (*family.kept, *family.outputs))
            writer.write_columns(dict(zip(ids, values, strict=True)), len(places))

    def _rows(self, row_ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, list[pa.Array]]]:
        """Some parents, how many children each has, and the columns of those."""
        found = SavedGroup(self.target, self.finished, [self.column]).find(row_ids) if len(row_ids) else ()
        for own_ids, (lists,) in found:
            lengths, rows = split_list(lists)
            yield own_ids, lengths, conformed(rows.flatten(), self.family.outputs)

    def _kept(self, row_ids: np.ndarray) -> list[pa.Array]:
        parent = self.family.parent
        if not self.family.keep:
            return []
        scan = Scan(parent.store, parent.schema, self.family.keep, checks_stamps=True)
        batches = scan.batches([Piece(self.group, row_ids)])
        return list(map(as_array, pa.Table.from_batches(batches).columns))
