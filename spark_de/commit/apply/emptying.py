"""Which groups go when a commit empties partitions."""

from __future__ import annotations

from collections.abc import Sequence

from spark_de.commit.change import RowChange
from spark_de.commit.comparison import Comparison
from spark_de.commit.conflicts import conflict
from spark_de.format import options
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.state import TableState


def spared_groups(change: RowChange, latest: TableState) -> list[RangeGroup]:
    """The groups that came into a DELETE's partitions after it was planned, and so must stay.

    Raises `CommitConflict` if they cannot be told from the rows that it saw.
    """
    if not any(each.only_seen for each in change.emptied) or latest.snapshot == change.base.snapshot:
        return []
    overwrites = [each for each in change.emptied if not each.only_seen]
    partitions = {
        partition
        for partition in {group.partition for group in latest.groups()}
        if change.empties(partition) and not any(each.holds(partition) for each in overwrites)
    }
    seen = Comparison(change.base, latest, partitions)
    has_row_ids = options.DATA_EVOLUTION(latest.schema.options)
    spared = _unseen_ranges(seen) if has_row_ids else _unseen_files(seen)
    # The deletion files of an emptied partition go whole.
    if hiding := [group.rows for group in spared if group.deletion]:
        raise conflict(latest, "added and then deleted rows in", spans=hiding)
    return spared


def _unseen_ranges(seen: Comparison) -> list[RangeGroup]:
    moved = [group.rows for group in seen.before if not seen.present(group.partition, group.rows)]
    if moved:
        raise conflict(seen.latest, "removed or replaced", spans=moved)
    unseen = []
    for group in seen.after:
        known = [each.rows for each in ranges.overlapping(seen.before, group.rows)]
        if not known:
            unseen.append(group)
        elif gaps := ranges.subtract(group.rows, known):
            raise conflict(seen.latest, "joined the rows to delete with the new", spans=gaps)
        elif seen.deletes(group.rows).brought_back:
            raise conflict(seen.latest, "brought back deleted rows in", spans=[group.rows])
    return unseen


def _unseen_files(seen: Comparison) -> list[RangeGroup]:
    known = _anchors(seen.before)
    if not known <= _anchors(seen.after):
        raise conflict(seen.latest, "rewrote the files to delete")
    return [group for group in seen.after if group.anchor.name not in known]


def _anchors(groups: Sequence[RangeGroup]) -> set[str]:
    return {group.anchor.name for group in groups}
