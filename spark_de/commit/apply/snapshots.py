"""Write the metadata of the next snapshot."""

from __future__ import annotations

import getpass
import json
import socket
import time
import uuid

from spark_de.commit import history, trail, unseen
from spark_de.commit.apply.delta import Delta
from spark_de.commit.apply.manifests import ManifestWriter
from spark_de.commit.change import (
    Adoption,
    Change,
    Compaction,
    IndexChange,
    Materialization,
    Relisting,
    Reminder,
    Replacement,
    RowChange,
    WriteResult,
)
from spark_de.format import options
from spark_de.format.metadata import moves
from spark_de.format.metadata.manifest import Entry
from spark_de.format.metadata.snapshot import BATCH, NOTE, Snapshot
from spark_de.layout.contents import column_names
from spark_de.read.state import TableState

#: Paimon's `operation` is a closed list, so our own name for it goes into the note.
_PAIMON_OPERATIONS = {"APPEND": "WRITE", "BACKFILL": "UPDATE"} | {
    name: name for name in ("OVERWRITE", "DELETE", "UPDATE", "MERGE")
}


def write_snapshot(
    change: Change, latest: TableState, delta: Delta, result: WriteResult, out: ManifestWriter
) -> Snapshot:
    previous = latest.snapshot
    schema = latest.schema
    base_files = delta.base_files
    base = out.merged() if base_files is None else out.manifests([Entry(True, file) for file in base_files])
    entries = [*(Entry(False, file) for file in delta.removed), *(Entry(True, file) for file in delta.added)]
    base_list, base_size = out.manifest_list(base)
    delta_list, delta_size = out.manifest_list(out.manifests(entries))
    records = sum(file.row_count if added else -file.row_count for added, file in entries)
    total = previous.total_record_count if previous else 0
    if delta.index_files is None:
        index_manifest = previous.index_manifest if previous else None
        index_crc = previous.note.get("index_crc") if previous else None
    else:
        index_manifest, index_crc = out.index_manifest(delta.index_files)
    edits = change.edits if isinstance(change, RowChange) else ()
    written = dict.fromkeys(field for edit in edits for field in edit.fields)
    note = {
        "id": result.snapshot_id,
        "operation": change.operation,
        "columns": list(dict.fromkeys(column_names(list(written), change.base.schema))),
        "rows": [result.rows_inserted, result.rows_updated, result.rows_deleted],
        "index_crc": index_crc,
        "writer": _writer(),
        **history.memory(latest.log, previous, change),
    }
    note["trail"] = head = trail.head(latest.log, previous)
    if delta.moves:
        note["moves"] = trail.record(latest.log, result.snapshot_id, delta.moves, head.last)
        out.paths.append(f"{moves.FOLDER}/{note['moves']}")
    elif delta.moves is not None:
        note["moves"] = ""
    if isinstance(change, Adoption) and change.source_version is not None:
        note["source_version"] = change.source_version
    if isinstance(change, RowChange):
        note["read"] = unseen.dependence(change)
    elif isinstance(change, IndexChange | Reminder):
        note["read"] = {}
    if isinstance(change, RowChange) and change.function:
        note["function"] = change.function
    return Snapshot(
        version=3,
        id=result.snapshot_id,
        schema_id=schema.id,
        base_manifest_list=base_list,
        base_manifest_list_size=base_size,
        delta_manifest_list=delta_list,
        delta_manifest_list_size=delta_size,
        index_manifest=index_manifest,
        commit_user=change.writer.user if change.writer else str(uuid.uuid4()),
        commit_identifier=change.writer.identifier if change.writer else BATCH,
        commit_kind=_kind(change, delta),
        operation=_PAIMON_OPERATIONS.get(change.operation),
        time_millis=max(time.time_ns() // 10**6, previous.time_millis if previous else 0),
        total_record_count=records + (sum(f.row_count for f in latest.files()) if total is None else total),
        delta_record_count=records,
        next_row_id=delta.next_row_id if options.ROW_TRACKING(schema.options) else None,
        statistics=_statistics(change, latest),
        properties={NOTE: json.dumps(note, separators=(",", ":"))},
        uuid=str(uuid.uuid4()),
        writer_version="spark-de",
        other=previous.untagged().other if previous else {},
    )


def _statistics(change: Change, latest: TableState) -> str | None:
    """The file that Paimon's ANALYZE wrote, if it still applies."""
    previous = latest.snapshot
    if previous is None or previous.schema_id != latest.schema.id or isinstance(change, Relisting):
        return None
    return previous.statistics


def _writer() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def _kind(change: Change, delta: Delta) -> str:
    if isinstance(change, Compaction | Materialization | Relisting):
        return "COMPACT"
    if isinstance(change, RowChange) and (change.emptied or any(edit.deletion for edit in change.edits)):
        return "OVERWRITE"
    if isinstance(change, Adoption) and (change.edits or change.deletion_files):
        return "OVERWRITE"
    return "OVERWRITE" if delta.removed or isinstance(change, Replacement) else "APPEND"
