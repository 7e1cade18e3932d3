"""What a commit adds to each partition. A REST catalog keeps its list of partitions from that."""

from __future__ import annotations

from collections import defaultdict
from typing import Any
from urllib.parse import unquote

from spark_de.catalog.log import Log
from spark_de.format.metadata.manifest import Entry, Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.paths import partition_directory


def partition_statistics(log: Log, snapshot: Snapshot) -> list[dict[str, Any]]:
    schema = log.schema(snapshot.schema_id)
    by_partition: dict[Partition, list[Entry]] = defaultdict(list)
    for manifest in log.delta_manifests(snapshot):
        for entry in log.entries(manifest, schema):
            by_partition[entry.file.partition].append(entry)
    return [
        {
            "spec": _spec(schema, partition),
            "recordCount": sum(file.row_count if added else -file.row_count for added, file in entries),
            "fileSizeInBytes": sum(file.size if added else -file.size for added, file in entries),
            "fileCount": sum(1 if added else -1 for added, _ in entries),
            "lastFileCreationTime": snapshot.time_millis,
            "totalBuckets": entries[0].file.traits.total_buckets,
        }
        for partition, entries in by_partition.items()
    ]


def _spec(schema: Schema, partition: Partition) -> dict[str, str]:
    """The values as the partition's folder spells them."""
    parts = partition_directory(schema, partition).split("/")
    return {
        key: unquote(part.partition("=")[2]) for key, part in zip(schema.partition_keys, parts, strict=False)
    }
