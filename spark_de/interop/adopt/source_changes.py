"""Work out in which columns a source has changed the rows that it rewrote. In doubt, a column counts as changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from spark_de.errors import Unsupported
from spark_de.format.metadata import adopted
from spark_de.format.types import Field
from spark_de.interop.adopt import row_sums
from spark_de.interop.adopt.old_rows import Inflow
from spark_de.layout.groups import RangeGroup
from spark_de.values import large
from spark_de.write import cells, source_cells
from spark_de.write.cells import Cells, is_from_source
from spark_de.write.target import Target


class SourceChanges:
    """For the rows of one new file, whose `sums` may be known. It is given one column after another."""

    def __init__(
        self, target: Target, group: RangeGroup, inflows: Sequence[Inflow], sums: np.ndarray | None
    ) -> None:
        self._target = target
        self._group = group
        self._keys = adopted.key_fields(target.schema)
        self._changed: dict[int, np.ndarray] = {}
        #: By the first row id of an inflow whose group has sums, how far those of its rows have moved.
        self._differences: dict[int, tuple[Inflow, np.ndarray]] = {}
        # The same link may lead to other bytes now.
        linked = [f for f in target.schema.fields if f.type.has_blobs and is_from_source(f, group)]
        for inflow in inflows:
            old = inflow.old
            partitions = zip(old.group.partition.values, group.partition.values, strict=True)
            for field, (before, now) in zip(target.schema.partition_fields, partitions, strict=True):
                self._note(field, inflow, np.full(len(inflow.positions), before != now))
            for field in linked if not old.is_intact else ():
                self._note(field, inflow, np.ones(len(inflow.positions), bool))
            old_sums = None if sums is None or old.is_intact else inflow.rows.sums()
            if sums is not None and old_sums is not None:
                self._differences[inflow.first] = inflow, sums[:, inflow.positions] - old_sums

    def compare(self, field: Field, inflow: Inflow, read_column: Callable[[], pa.Table]) -> None:
        """A column of which the old group has nothing of ours. `read_column` gives it for the whole new file."""
        old = inflow.old
        if old.is_intact or inflow.first in self._differences or not self._may_change(field, inflow):
            return
        changed = None
        with suppress(Unsupported):  # a column that cannot be read
            theirs = large.take_rows(read_column(), inflow.positions)
            changed = inflow.rows.differing_from_source(field, theirs)
        self._note(field, inflow, cells.in_any(changed) if changed else np.ones(len(inflow.positions), bool))

    def compare_beside_ours(
        self, field: Field, inflow: Inflow, theirs: pa.Table, ours: pa.Table, is_ours: Cells
    ) -> None:
        """A column that the table has written too. A change to one of our cells does not show."""
        old = inflow.old
        if old.is_intact:
            return
        if changed := inflow.rows.differing_from_source(field, theirs):
            is_null_here = is_ours[field.id] & ours[0].is_null().to_numpy()
            shown = cells.in_any({key: changed[key] & ~is_ours[key] for key in changed})
            self._note(field, inflow, shown & ~is_null_here)
        if inflow.first in self._differences and (kept := inflow.rows.kept(field)):
            hashes = {key: each.hashes for key, each in kept.items()}
            _, difference = self._differences[inflow.first]
            difference -= row_sums.of_column(field, source_cells.hash_cells(field, theirs[0].chunks))
            difference += row_sums.of_column(field, hashes)

    def by_column(self) -> dict[int, np.ndarray]:
        """Once all columns were given: by field id, whether each row of the new file has changed there."""
        schema = self._target.schema
        for inflow, difference in self._differences.values():
            group = inflow.old.group
            found = row_sums.changed_columns(
                difference, [*group.normal[-1].contents.fields.values(), *schema.fields]
            )
            written = inflow.rows.own_fields
            for field in schema.fields:
                if field not in written and self._may_change(field, inflow):
                    self._note(field, inflow, found[field.id])
        return self._changed

    def _may_change(self, field: Field, inflow: Inflow) -> bool:
        if field in self._keys or field.name in self._target.schema.partition_keys or field.type.has_blobs:
            return False
        return is_from_source(field, self._group) or is_from_source(field, inflow.old.group)

    def _note(self, field: Field, inflow: Inflow, is_changed: np.ndarray) -> None:
        if is_changed.any():
            self._changed.setdefault(field.id, np.zeros(len(self._group.rows), bool))[inflow.positions] = (
                is_changed
            )
