"""Work out the deletion files of the next snapshot: unite deletes, and follow moved anchors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from spark_de.format.metadata.index_manifest import DELETION_VECTORS, IndexFile, VectorSlot
from spark_de.format.metadata.manifest import Partition
from spark_de.layout import ranges
from spark_de.layout.groups import Deletion, RangeGroup
from spark_de.read.deletes import hidden_rows
from spark_de.read.state import TableState
from spark_de.write.deletes import write_deletions
from spark_de.write.editor import Edit
from spark_de.write.target import Target

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions

_Source = tuple[Deletion, range]


def next_deletion_files(
    base: TableState,
    edits: Sequence[Edit],
    latest: TableState,
    partitions: set[Partition],
    before: Sequence[RangeGroup],
    after: Sequence[RangeGroup],
) -> tuple[list[IndexFile], list[IndexFile]]:
    """The deletion files of `partitions`, whose groups go from `before` to `after`.

    Gives those that already exist and stay, and those written here.
    """
    staged: dict[range, list[_Source]] = {}
    for edit in edits:
        for group in ranges.overlapping(after, edit.rows) if edit.deletion else ():
            staged.setdefault(group.rows, []).append((edit.deletion, edit.rows))  # type: ignore[arg-type]
    wanted: list[tuple[RangeGroup, list[_Source]]] = []
    usable: dict[str, list[VectorSlot]] = {}
    for group in after:
        old = [(each.deletion, each.rows) for each in ranges.overlapping(before, group.rows) if each.deletion]
        new = staged.get(group.rows, [])
        if new and all(base.deletions.get(d.slot.data_file) == d for d, _ in old) and _covers(new, old):
            old = []  # the task already united its deletes with these
        if sources := old + new:
            wanted.append((group, sources))
            if _fits(group, sources):
                usable.setdefault(sources[0][0].file.name, []).append(sources[0][0].slot)
    # Java reads a deletion file from end to end, so one stays only if all its vectors do.
    candidates = [f for f in latest.index_files if f.kind == DELETION_VECTORS and f.partition in partitions]
    candidates += {edit.deletion.file.name: edit.deletion.file for edit in edits if edit.deletion}.values()
    kept = [
        file._replace(slots=tuple(sorted(usable[file.name], key=lambda slot: slot.offset)))
        for file in candidates
        if file.name in usable
        and len(usable[file.name]) == (len(file.slots) if file.slots else file.row_count)
    ]
    names = {file.name for file in kept}
    vectors: dict[Partition, dict[str, Positions]] = {}
    for group, sources in wanted:
        if not (_fits(group, sources) and sources[0][0].file.name in names):
            hidden = ranges.distinct(hidden_rows(latest.store, latest.schema, *each) for each in sources)
            if len(hidden := hidden[ranges.inside(hidden, group.rows)]):
                vectors.setdefault(group.partition, {})[group.anchor.name] = hidden - group.rows.start
    target = Target(latest.store, latest.schema)
    return kept, [write_deletions(target, partition, each) for partition, each in vectors.items()]


def _covers(new: Sequence[_Source], old: Sequence[_Source]) -> bool:
    return {rows for _, rows in old} <= {rows for _, rows in new}


def _fits(group: RangeGroup, sources: Sequence[_Source]) -> bool:
    deletion, rows = sources[0]
    return len(sources) == 1 and rows == group.rows and deletion.slot.data_file == group.anchor.name
