"""Write manifests and manifest lists, and merge small manifests so that their number stays bounded."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from zlib_ng.zlib_ng import crc32

from spark_de.commit import history, source_guard
from spark_de.expr import ColumnStats
from spark_de.format import options
from spark_de.format.metadata import adopted
from spark_de.format.metadata.index_manifest import IndexFile, encode_index_manifest
from spark_de.format.metadata.manifest import Entry, Manifest
from spark_de.format.metadata.manifest_file import encode_manifest
from spark_de.format.metadata.manifest_list import encode_manifest_list
from spark_de.format.metadata.statistics import pack_stats
from spark_de.read.state import TableState

# Small enough that a query for one partition of a large commit decodes little else.
_ENTRIES_PER_MANIFEST = 4096


class ManifestWriter:
    """Writes the metadata of one attempt to commit, and remembers the paths in case it loses."""

    def __init__(self, latest: TableState) -> None:
        self._latest = latest
        self.paths: list[str] = []

    def manifests(self, entries: Sequence[Entry]) -> list[Manifest]:
        if len(entries) > _ENTRIES_PER_MANIFEST:
            entries = sorted(
                entries, key=lambda entry: [(v is not None, v) for v in entry.file.partition.values]
            )
        starts = range(0, len(entries), _ENTRIES_PER_MANIFEST)
        return [self._manifest(entries[start : start + _ENTRIES_PER_MANIFEST]) for start in starts]

    def manifest_list(self, manifests: Sequence[Manifest]) -> tuple[str, int]:
        return self._write("manifest-list", encode_manifest_list(manifests))

    def index_manifest(self, files: Sequence[IndexFile]) -> tuple[str | None, int | None]:
        """Its name and checksum."""
        if not files:
            return None, None
        data = encode_index_manifest(files)
        return self._write("index-manifest", data)[0], crc32(data)

    def merged(self) -> list[Manifest]:
        """The latest snapshot's manifests, with the newest small ones merged once there are many.

        An older manifest joins only if it is no larger than the newer ones together, so each entry is
        rewritten a logarithmic number of times. Everything is rewritten when a third of it is dead.
        """
        manifests = self._latest.manifests
        schema = self._latest.schema
        added = sum(each.added for each in manifests)
        deleted = sum(each.deleted for each in manifests)
        if deleted > max(added // 3, 256) or source_guard.is_due(self._latest):
            return self._all_anew()
        most = options.MANIFEST_SIZE(schema.options)
        count = options.MANIFEST_MERGE_COUNT(schema.options)
        small = [
            each for each in manifests if each.size < most and _entries(each) < _ENTRIES_PER_MANIFEST // 2
        ]
        if len(small) < max(count, 2):
            return manifests
        small.sort(key=_entries)
        chosen = small[: max(len(small) - count // 2, 2)]
        for each in small[len(chosen) :]:
            if _entries(each) > sum(map(_entries, chosen)) // 2:
                break
            chosen.append(each)
        return self._merge(manifests, {each.name for each in chosen})

    def _all_anew(self) -> list[Manifest]:
        return self.manifests([Entry(True, file) for file in self._latest.files()])

    def _merge(self, manifests: list[Manifest], names: set[str]) -> list[Manifest]:
        """Other readers replay manifests in order, so a removal must stay after the addition it cancels."""
        log = self._latest.log
        schema = self._latest.schema
        chosen = [each for each in manifests if each.name in names]
        entries = [entry for each in chosen for entry in log.entries(each, schema)]
        has_adopted = any(adopted.is_adopted(file) for _, file in entries)
        if has_adopted and not history.has_deletion_guard(log, self._latest.snapshot):
            return (
                self._all_anew()
            )  # to Java, a removal without the guard would not cancel an addition with it
        removals = {file.identity: Entry(False, file) for added, file in entries if not added}
        additions = {file.identity: Entry(True, file) for added, file in entries if added}
        live = [entry for key, entry in additions.items() if key not in removals]
        pending = [entry for key, entry in removals.items() if key not in additions]
        rest = [each for each in manifests if each.name not in names]
        if not any(each.deleted for each in rest):
            return rest + self.manifests(live + pending)
        return self.manifests(live) + rest + self.manifests(pending)

    def _manifest(self, entries: Sequence[Entry]) -> Manifest:
        files = [entry.file for entry in entries]
        keys = self._latest.schema.partition_fields
        columns = []
        for index in range(len(keys)):
            values = [value for file in files if (value := file.partition.values[index]) is not None]
            # NaN is the largest.
            ordered = sorted(values, key=lambda value: (value != value, value)) or [None]
            columns.append(ColumnStats(ordered[0], ordered[-1], len(files) - len(values), len(files)))
        rows = range(min(file.rows.start for file in files), max(file.rows.stop for file in files))
        buckets = [file.traits.bucket for file in files]
        levels = [file.traits.level for file in files]
        added = sum(entry.added for entry in entries)
        return Manifest(
            *self._write("manifest", encode_manifest(entries)),
            added=added,
            deleted=len(entries) - added,
            partition_stats=pack_stats([key.type for key in keys], columns),
            schema_id=max(file.schema_id for file in files),
            rows=None if any(file.first_row_id is None for file in files) else rows,
            buckets_and_levels=(min(buckets), max(buckets), min(levels), max(levels)),
        )

    def _write(self, kind: str, data: bytes) -> tuple[str, int]:
        name = f"{kind}-{uuid.uuid4()}-0"
        self.paths.append(f"manifest/{name}")
        self._latest.store.write(self.paths[-1], data)
        return name, len(data)


def _entries(manifest: Manifest) -> int:
    return manifest.added + manifest.deleted
