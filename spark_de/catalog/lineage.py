"""Which snapshots a snapshot descends from. Numbers cannot tell, since a rollback reuses them."""

from __future__ import annotations

from spark_de.catalog.log import Log
from spark_de.format.metadata.snapshot import Snapshot


def _ancestors(snapshot: Snapshot) -> list[str]:
    """The tokens that it records, its parent's first."""
    return snapshot.note.get("lineage", "").split()


def follows(snapshot: Snapshot, parent: Snapshot) -> bool:
    """Whether `snapshot` was committed on top of `parent`, as far as it tells."""
    lineage = _ancestors(snapshot)
    return snapshot.id == parent.id + 1 and (not lineage or lineage[0] == parent.token)


def names_as_ancestor(snapshot: Snapshot, earlier: Snapshot) -> bool:
    """Whether its own record shows that. It goes back some commits, and Paimon's snapshots have none."""
    return earlier.token in _ancestors(snapshot)


def descends_from(log: Log, latest: Snapshot | None, earlier: Snapshot) -> bool | None:
    """Whether `earlier` is `latest` or one of its ancestors; None if that is no longer recorded."""
    return descends_from_token(log, latest, earlier.id, earlier.token)


def descends_from_token(log: Log, latest: Snapshot | None, snapshot_id: int, token: str) -> bool | None:
    if latest is None or latest.id < snapshot_id:
        return False
    snapshot: Snapshot | None = latest
    while snapshot:
        lineage = [snapshot.token, *_ancestors(snapshot)]
        if snapshot.id - snapshot_id < len(lineage):
            return bool(lineage[snapshot.id - snapshot_id] == token)
        oldest = log.find_snapshot(snapshot.id - len(lineage) + 1) if len(lineage) > 2 else None
        snapshot = oldest if oldest and oldest.token == lineage[-1] else log.find_snapshot(snapshot.id - 1)
    return None
