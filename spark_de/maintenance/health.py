"""How well a table is laid out, and what to run. Reads metadata only."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from spark_de.backfill.checkpoint.folder import forgotten
from spark_de.format import options
from spark_de.maintenance.expire import due_snapshots
from spark_de.maintenance.plan import is_small, plan_worthwhile
from spark_de.maintenance.purge import leftovers
from spark_de.maintenance.renumber import plan_shifts
from spark_de.read.deletes import live_count
from spark_de.read.scan import query
from spark_de.read.state import TableState

_MANY_HIDDEN = 0.2
_MANY_SCATTERED = 8


@dataclass(frozen=True, kw_only=True)
class Health:
    """The result of `Table.health`.

    Attributes:
        snapshot_id: The snapshot that was measured.
        live_rows: The number of visible rows.
        hidden_rows: The number of deleted rows that are still stored.
        groups: The number of range groups.
        small_groups: The number of range groups that are small enough for compaction to merge.
        data_files: The number of data files.
        data_bytes: The total size of the data files.
        read_amplification: The mean number of normal files that a full read opens per range group.
        worst_read_amplification: The highest such number in any range group.
        snapshots: The number of retained snapshots.
        manifests: The number of manifest files.
        advice: The maintenance that is due, in order. Each entry is a call, a colon and the reason.
        leftovers: The places that may still contain deleted rows or replaced values, which `purge` erases.
    """

    snapshot_id: int
    live_rows: int
    hidden_rows: int
    groups: int
    small_groups: int
    data_files: int
    data_bytes: int
    read_amplification: float
    worst_read_amplification: int
    snapshots: int
    manifests: int
    advice: tuple[str, ...]
    leftovers: tuple[str, ...] = ()


def health(state: TableState) -> Health:
    schema = state.schema
    groups = state.groups()
    slots = sum(len(group.rows) for group in groups)
    live = sum(live_count(state.store, schema, group) for group in groups)
    opened = [
        len({each.file.name for field in schema.normal_fields for each in group.providers(field)})
        for group in groups
    ]
    return Health(
        snapshot_id=state.snapshot_id,
        live_rows=live,
        hidden_rows=slots - live,
        groups=len(groups),
        small_groups=sum(is_small(group, schema) for group in groups),
        data_files=sum(len(group.files) for group in groups),
        data_bytes=sum(file.size for group in groups for file in group.files),
        read_amplification=sum(opened) / len(groups) if groups else 1.0,
        worst_read_amplification=max(opened, default=1),
        snapshots=len(state.log.snapshot_ids()),
        manifests=len(state.manifests),
        advice=tuple(advice(state)),
        leftovers=tuple(leftovers.describe(state)),
    )


def advice(state: TableState) -> Iterator[str]:
    """In the order in which to run them. Each starts with the call."""
    schema = state.schema
    groups = state.groups()
    slots = sum(len(group.rows) for group in groups)
    live = query.live_rows(state)
    if options.DATA_EVOLUTION(schema.options):
        if slots - live > _MANY_HIDDEN * slots and not any(g.deletion and g.is_adopted for g in groups):
            yield (
                f"materialize_deletion_vectors(): {(slots - live) / slots:.0%} of the stored rows are "
                "deleted. It changes row ids."
            )
        shifts = plan_shifts(state)[0]
        scattered = [group for group in groups if group.rows in shifts and is_small(group, schema)]
        runs = {(g.partition, shifts[g.rows]) for g in scattered}
        if len(runs) - len({partition for partition, _ in runs}) >= _MANY_SCATTERED:
            yield (
                f"reassign_row_id(): {len(scattered)} small groups cannot be joined, as their row ids are "
                "not consecutive. It changes row ids; compact afterwards."
            )
        if jobs := plan_worthwhile(groups, schema):
            files = sum(len(job.removed) for job in jobs)
            outputs = sum(len(job.outputs) for job in jobs)
            yield f"compact(): {files} files would give way to about {outputs}."
    yield from (text for _, text in forgotten(state.log))
    if due := due_snapshots(state):
        yield f"expire_snapshots(): {len(due)} snapshots are past the table's retention."
    if _keeps_replaced_blobs(state):
        yield "purge(): no other call frees the bytes of replaced BLOBs. It ends time travel."


def _keeps_replaced_blobs(state: TableState) -> bool:
    columns = (group.holders(key, "blob") for group in state.groups() for key in state.schema.blob_ids)
    return not options.BLOB_COMPACTION(state.schema.options) and any(map(leftovers.overlap, columns))
