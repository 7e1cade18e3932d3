"""The state after a step's commit, without planning the whole table again for each of many steps."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import replace

from spark_de.catalog.lineage import follows
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.layout.groups import RangeGroup
from spark_de.read.state import TableState


class _Advanced(TableState):
    def __init__(self, before: TableState, snapshot: Snapshot, groups: list[RangeGroup]) -> None:
        super().__init__(before.log, snapshot, before.schema)
        self._all_groups = groups


def advanced(before: TableState, snapshot_id: int) -> TableState | None:
    """The state after a commit of column files. None if another commit came in between."""
    log = before.log
    snapshot = log.find_snapshot(snapshot_id)
    if not snapshot or not before.snapshot or not follows(snapshot, before.snapshot):
        return None
    if snapshot.schema_id != before.schema.id:
        return None
    groups = list(before.groups())
    files: dict[int, dict[str, DataFile]] = {}
    for manifest in log.delta_manifests(snapshot):
        for is_added, file in log.entries(manifest, before.schema):
            index = bisect_right(groups, file.rows.start, key=lambda group: group.rows.stop)
            own = files.setdefault(index, {each.name: each for each in groups[index].files})
            if is_added:
                own[file.name] = file
            else:
                del own[file.name]
    for index, own in files.items():
        (group,) = before.group(own.values(), {})
        groups[index] = replace(group, deletion=groups[index].deletion)
    log.last_state = _Advanced(before, snapshot, groups)
    return log.last_state
