"""Judge a change against the latest state."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from spark_de.commit import history, unseen
from spark_de.commit.change import (
    Adoption,
    Change,
    Compaction,
    IndexChange,
    Materialization,
    Read,
    Replacement,
    RowChange,
    Unchanged,
)
from spark_de.commit.comparison import Comparison
from spark_de.errors import CommitConflict
from spark_de.format import options
from spark_de.format.types import SYSTEM_FIELDS, DataType
from spark_de.format.widening import widens
from spark_de.layout import ranges
from spark_de.layout.contents import column_names
from spark_de.read.state import TableState, state_at

_SEARCHED_SNAPSHOTS = 20
_ADDED = {
    "edit": "depends on what this statement changes, and the table has got the new",
    "replace": "added rows that this overwrite may have had to replace:",
    "insert": "added rows where this merge looked for its keys:",
}


def dependencies(change: Change) -> list[Read]:
    """What it read, and what it wrote."""
    if isinstance(change, RowChange):
        return [*change.reads, *(Read(edit.partition, edit.rows, edit.fields) for edit in change.edits)]
    return list(change.reads) if isinstance(change, IndexChange) else []


def compare(change: Change, latest: TableState) -> Comparison:
    parts = (
        change.groups if isinstance(change, Compaction | Materialization | Adoption) else dependencies(change)
    )
    return Comparison(change.base, latest, (each.partition for each in parts))


def check(change: Change, latest: TableState) -> None:
    """Raise `CommitConflict` unless committing onto `latest` equals some serial order."""
    _check_schema(change, latest)
    for rows in change.unchanged if isinstance(change, RowChange) else ():
        _check_unchanged(rows, latest)
    if latest.snapshot == change.base.snapshot or (last := _judge(change, latest)) is None:
        return
    # Only to name the right snapshot: the first one that the change cannot follow.
    for snapshot_id in range(change.base.snapshot_id + 1, latest.snapshot_id)[:_SEARCHED_SNAPSHOTS]:
        snapshot = latest.log.find_snapshot(snapshot_id)
        if snapshot and (first := _judge(change, state_at(latest.log, snapshot))):
            raise first
    raise last


def conflict(
    latest: TableState, what: str, columns: Sequence[str] = (), spans: Iterable[range] = ()
) -> CommitConflict:
    spans = ranges.union(spans)
    named = f" {', '.join(f'`{name}`' for name in columns)} in" if columns else ""
    where = f"{named} row ids {ranges.describe(spans)}" if spans else named.removesuffix(" in")
    return CommitConflict(
        f"Snapshot {latest.snapshot_id} {what}{where} after this statement was planned. "
        "Nothing was committed; run the statement again.",
        latest.snapshot_id,
        columns,
        ((span.start, span.stop) for span in spans),
    )


def _judge(change: Change, latest: TableState) -> CommitConflict | None:
    seen = compare(change, latest)
    match change:
        case Replacement():
            return conflict(latest, "changed the table")
        case _ if change.ledger is not None and _has_other_ledger(change.base, latest):
            return conflict(latest, "followed the source")
        case Compaction():
            stale = [g.rows for each in change.rewrites if not seen.can_rewrite(each) for g in each.groups]
        case Materialization() | Adoption():
            stale = [group.rows for group in change.groups if not seen.can_retire(group)]
        case RowChange():
            return _judge_reads(change, seen) or _judge_scopes(change, seen)
        case IndexChange():
            return _judge_reads(change, seen)
        case _:
            return None
    return conflict(latest, "changed the files of", spans=stale) if stale else None


def _has_other_ledger(base: TableState, latest: TableState) -> bool:
    return history.ledger(latest.log, latest.snapshot) != history.ledger(latest.log, base.snapshot)


def blanked_rows(spans: Iterable[range], seen: Comparison) -> list[range]:
    """Those in which a purge may have erased values that a statement has read, and would bring back."""
    latest = seen.latest
    if history.last_blanking(latest.log, latest.snapshot) <= seen.base.snapshot_id:
        return []
    groups = (group for rows in spans for group in ranges.overlapping(seen.before, rows))
    return [
        group.rows
        for group in groups
        if not seen.same_group(group)
        and any(now.deletion for now in ranges.overlapping(seen.after, group.rows))
    ]


def _judge_reads(change: RowChange | IndexChange, seen: Comparison) -> CommitConflict | None:
    latest = seen.latest
    reads = dependencies(change)
    if gone := [read.rows for read in reads if not seen.present(read.partition, read.rows)]:
        return conflict(latest, "removed or replaced", spans=gone)
    changed = [(read.rows, fields) for read in reads if (fields := seen.changed(read.rows, read.fields))]
    if changed:
        names = (name for _, fields in changed for name in column_names(fields, change.base.schema))
        return conflict(latest, "changed", list(dict.fromkeys(names)), (rows for rows, _ in changed))
    if back := [rows for rows in {read.rows for read in reads} if seen.deletes(rows).brought_back]:
        return conflict(latest, "brought back deleted rows in", spans=back)
    if erased := blanked_rows({read.rows for read in reads}, seen):
        return conflict(latest, "purged", spans=erased)
    if change.reads and (back := _restored_groups(change.base, latest)):
        return conflict(latest, "brought back", spans=back)
    return None


def _judge_scopes(change: RowChange, seen: Comparison) -> CommitConflict | None:
    latest = seen.latest
    for where, purpose in change.scopes:
        reads = dependencies(change) if purpose == "insert" else []
        if less := [read.rows for read in reads if seen.deletes(read.rows).deleted]:
            return conflict(latest, "deleted rows that this merge looked at, in", spans=less)
        added = unseen.added_rows(change.base, latest, where)
        if added and (purpose != "edit" or not unseen.may_come_first(change, latest, added[0].start)):
            return conflict(latest, _ADDED[purpose], spans=added)
    return None


def _check_unchanged(rows: Unchanged, latest: TableState) -> None:
    if rows.seen.snapshot != latest.snapshot and (spans := unseen.changed_rows(rows, latest)):
        raise CommitConflict(
            f"This overwrite saw snapshot {rows.seen.snapshot_id}, and would lose what was added or changed in "
            f"row ids {ranges.describe(spans)} up to snapshot {latest.snapshot_id}. Nothing was committed; read the "
            "table anew, and run the statement again.",
            latest.snapshot_id,
            ranges=((span.start, span.stop) for span in spans),
        )


def _restored_groups(base: TableState, latest: TableState) -> list[range]:
    """Rows that a restore returned. Unlike appended rows, they cannot count as added after the statement."""
    if history.last_restore(latest.log, latest.snapshot) <= base.snapshot_id:
        return []
    return [rows for rows in unseen.added_rows(base, latest, None) if rows.start < base.next_row_id]


def _shape(of: DataType) -> tuple[object, ...]:
    """A type without its names and comments, whose change disturbs no file."""
    children = tuple(_shape(child) for child in (of.key, of.element) if child)
    return replace(of, key=None, element=None, fields=()), children, {f.id: _shape(f.type) for f in of.fields}


def _holds(new: DataType, old: DataType) -> bool:
    """Whether values written as `old` fit `new`. A restore may have narrowed it."""
    if old.fields:
        members = {member.id: member.type for member in new.fields}
        return all(_holds(members[each.id], each.type) for each in old.fields if each.id in members)
    if old.element:
        pairs = ((new.key, old.key), (new.element, old.element))
        return all(_holds(now, then) for now, then in pairs if now and then)
    return widens(old, new)


def _check_schema(change: Change, latest: TableState) -> None:
    old = change.base.schema
    new = latest.schema
    if old == new:
        return
    if latest.schema_of(min(old.id, new.id)) != old:
        raise conflict(latest, "belongs to another table, which replaced this one")
    if isinstance(change, Replacement | Adoption):
        raise conflict(latest, f"has schema {new.id}, which changed the table")
    used = {field.id for read in dependencies(change) for field in read.fields if field not in SYSTEM_FIELDS}
    altered = [
        old.by_id[key].name
        for key in sorted(used)
        if key not in new.by_id or _shape(new.by_id[key].type) != _shape(old.by_id[key].type)
    ]
    adds_rows = isinstance(change, RowChange) and change.new_groups
    if adds_rows or isinstance(change, Materialization):
        required = (field for field in new.fields if not field.type.nullable)
        altered += [f.name for f in required if f.id not in old.by_id or old.by_id[f.id].type.nullable]
        altered += [
            f.name for f in old.fields if f.id in new.by_id and not _holds(new.by_id[f.id].type, f.type)
        ]
    if altered:
        raise conflict(latest, f"has schema {new.id}, which dropped or changed", altered)
    hides_rows = isinstance(change, RowChange) and any(edit.deletion for edit in change.edits)
    if hides_rows and not options.DELETION_VECTORS(new.options):
        raise conflict(latest, f"has schema {new.id}, which turned deletion vectors off")
