"""What a statement did not see: the rows that other writers added or changed after it had read the table."""

from __future__ import annotations

from functools import partial

from spark_de.catalog.lineage import descends_from
from spark_de.commit.change import RowChange, Unchanged
from spark_de.commit.comparison import Comparison
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.layout import prune, ranges
from spark_de.layout.groups import RangeGroup
from spark_de.read.state import TableState


def added_rows(base: TableState, latest: TableState, where: Expression | None) -> list[range]:
    """Those that `latest` has and `base` lacks, unless they surely do not pass `where`."""
    return [rows for _, rows in _added(base, latest, where)]


def changed_rows(rows: Unchanged, latest: TableState) -> list[range]:
    """Those of `rows` that were added, deleted or given other values, by whole groups."""
    base, holds, where = rows
    old = [group for group in base.groups(where) if holds(group.partition)]
    if not options.DATA_EVOLUTION(latest.schema.options):  # without row ids, only the files can tell
        new = [group for group in latest.groups(where) if holds(group.partition)]
        before, after = (
            {(each.anchor.name, each.deletion, len(each.rows)) for each in some} for some in (old, new)
        )
        return ranges.union(range(count) for *_, count in before ^ after)
    found = [span for group, span in _added(base, latest, where) if holds(group.partition)]
    seen = Comparison(base, latest, {group.partition for group in old})
    for group in old:
        now = ranges.overlapping(seen.after, group.rows)
        if _may_pass(where, group, base, base) or any(_may_pass(where, each, base, latest) for each in now):
            is_there = seen.present(group.partition, group.rows) and not any(seen.deletes(group.rows))
            if not is_there or seen.changed(group.rows, base.schema.fields):
                found.append(group.rows)
    return ranges.union(found)


def _added(base: TableState, latest: TableState, where: Expression | None) -> list[tuple[RangeGroup, range]]:
    old = base.groups(where)
    new = latest.groups(where)
    is_related = not base.snapshot or descends_from(base.log, latest.snapshot, base.snapshot)
    if is_related and options.DATA_EVOLUTION(latest.schema.options):
        added = [(group, gap) for group in new for gap in _gaps(group, old)]
    else:
        anchors = {group.anchor.name for group in old}
        added = [(group, group.rows) for group in new if group.anchor.name not in anchors]
    return [(group, rows) for group, rows in added if _may_pass(where, group, base, latest)]


def _may_pass(where: Expression | None, group: RangeGroup, base: TableState, state: TableState) -> bool:
    """For a group of `state`. The filter names its columns as the schema of `base` does."""
    if where is None or base.schema.fields != state.schema.fields:
        return True
    return prune.group_may_match(where, group, state.schema)


def _gaps(group: RangeGroup, old: list[RangeGroup]) -> list[range]:
    return ranges.subtract(group.rows, (each.rows for each in ranges.overlapping(old, group.rows)))


def dependence(change: RowChange) -> dict[str, object]:
    """What its snapshot notes for `may_come_first`. Empty if it looked at no row."""
    if not (change.reads or change.edits or change.emptied or change.scopes):
        return {}
    columns = {field.id for read in change.reads for field in read.fields}
    keys = any(scope.purpose == "insert" for scope in change.scopes)
    if change.unchanged:  # its new rows may be made from any of those that it replaces
        columns = set(change.base.schema.by_id)
        keys = True
    found: dict[str, object] = {"columns": sorted(columns), "keys": keys}
    if change.new_groups and any(scope.purpose == "edit" for scope in change.scopes):
        found["base"] = change.base.snapshot_id  # its rows may count as added right after that
    return found


def may_come_first(change: RowChange, latest: TableState, first_added: int) -> bool:
    """Whether each commit from the one that added the row id `first_added` would have done the same after it.

    A statement that leaves new rows alone counts as made before they came, and so before those commits too.
    """
    log = latest.log
    ids = range(change.base.snapshot_id + 1, latest.snapshot_id + 1)
    next_row_id = change.base.next_row_id
    for snapshot in log.store.together([partial(log.find_snapshot, each) for each in ids]):
        if snapshot is None or _may_precede(snapshot, change.base.snapshot_id):
            return False
        numbered = range(next_row_id, snapshot.next_row_id or 0)
        next_row_id = numbered.stop
        if next_row_id > first_added and not _is_independent(snapshot, len(numbered), change):
            return False
    return True


def _may_precede(snapshot: Snapshot, snapshot_id: int) -> bool:
    """Whether it adds rows and may itself count as made before that snapshot, which a later statement cannot."""
    return bool(snapshot.note.get("read", {}).get("base", snapshot_id) < snapshot_id)


def _is_independent(snapshot: Snapshot, new_rows: int, change: RowChange) -> bool:
    if snapshot.commit_kind in ("COMPACT", "ANALYZE"):
        return True
    read = snapshot.note.get("read")
    if read is None:  # its writer keeps no such record, and pypaimon names no operation either
        only_adds = snapshot.operation is None and snapshot.delta_record_count == new_rows
        return snapshot.commit_kind == "APPEND" and (snapshot.operation == "WRITE" or only_adds)
    if not read:
        return True
    deletes = bool(change.emptied) or any(edit.deletion for edit in change.edits)
    written = {field.id for edit in change.edits for field in edit.fields}
    return not (change.new_groups or written.intersection(read["columns"]) or (deletes and read["keys"]))
