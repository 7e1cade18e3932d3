"""The `snapshot/snapshot-N` file. A tag is a copy of one."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

#: The commit identifier of a write that is not part of a stream.
BATCH = 2**63 - 1
#: The snapshot property that holds `Snapshot.note`.
NOTE = "spark-de"
_CREATED = "tagCreateTime"
_RETAINED = "tagTimeRetained"
_TAG_KEYS = (_CREATED, _RETAINED)
#: Java's `expire_tags` goes by a tag's own date if the tag has a retention too, and else by its file's.
_LASTING = {_CREATED: [9000, 1, 1, 0, 0, 0], _RETAINED: 86400}


@dataclass(frozen=True)
class Snapshot:
    id: int
    schema_id: int
    base_manifest_list: str
    delta_manifest_list: str
    commit_user: str
    commit_identifier: int
    commit_kind: str
    time_millis: int
    total_record_count: int | None = None
    delta_record_count: int | None = None
    base_manifest_list_size: int | None = None
    delta_manifest_list_size: int | None = None
    changelog_manifest_list: str | None = None
    changelog_manifest_list_size: int | None = None
    changelog_record_count: int | None = None
    index_manifest: str | None = None
    next_row_id: int | None = None
    statistics: str | None = None
    properties: Mapping[str, str] | None = None
    operation: str | None = None
    uuid: str | None = None
    writer_version: str | None = None
    version: int = 1
    other: Mapping[str, Any] = field(default_factory=dict)  # keys we do not use, kept as they are

    @property
    def token(self) -> str:
        """Tells this snapshot from another of the same number, which a rollback can produce."""
        return hashlib.sha256(self.delta_manifest_list.encode()).hexdigest()[:10]

    def untagged(self) -> Snapshot:
        """Without what a tag adds to its snapshot."""
        return replace(self, other={key: value for key, value in self.other.items() if key not in _TAG_KEYS})

    def lasting(self) -> Snapshot:
        """As a tag that Java's `expire_tags` spares, whatever age it is told."""
        return replace(self, other={**self.other, **_LASTING})

    @property
    def is_lasting(self) -> bool:
        return _RETAINED in self.other and self.other.get(_CREATED, [])[:6] == _LASTING[_CREATED]

    @cached_property
    def note(self) -> dict[str, Any]:
        """What spark-de recorded about its own commit; empty for another writer's."""
        try:
            note = json.loads((self.properties or {}).get(NOTE, "{}"))
        except ValueError:
            return {}
        # Paimon's restore copies the properties of the snapshot it returns to.
        return note if isinstance(note, dict) and note.get("id") == self.id else {}


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


_NAMES = {_camel(name): name for name in Snapshot.__dataclass_fields__ if name != "other"}


def decode_snapshot(data: bytes) -> Snapshot:
    raw = {key: value for key, value in json.loads(data).items() if value is not None}
    known = {_NAMES[key]: value for key, value in raw.items() if key in _NAMES}
    snapshot = Snapshot(**known, other={key: value for key, value in raw.items() if key not in _NAMES})
    numbers = (snapshot.id, snapshot.schema_id, snapshot.time_millis, snapshot.next_row_id or 0)
    names = (snapshot.base_manifest_list, snapshot.delta_manifest_list)
    if not all(isinstance(n, int) for n in numbers) or not all(isinstance(n, str) for n in names):
        raise ValueError("its values have the wrong types")
    return snapshot


def encode_snapshot(snapshot: Snapshot) -> bytes:
    raw = {key: getattr(snapshot, name) for key, name in _NAMES.items()} | dict(snapshot.other)
    return json.dumps({key: value for key, value in raw.items() if value is not None}, indent=2).encode()
