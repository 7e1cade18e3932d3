"""What our snapshots note about the ones before them, so that it outlives their expiry.

`lineage` identifies the last snapshots. `writers` holds the last commit of each stream and of the recent
idempotency keys. Any others committed no later than the snapshot `forgotten`, and have receipts (see `writers`).
`restored` is the id of the last restore, and `blanked` that of the last commit that blanked deleted rows.
`source` names the lists of the files that an adopted table has seen, and `followed` the source's version that has
them, unless a restore has come since.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from spark_de.catalog.log import Log
from spark_de.commit.change import Adoption, Change, Compaction
from spark_de.format.metadata.adopted import SOURCE_OPTION
from spark_de.format.metadata.snapshot import Snapshot

SOURCE_GUARD = "adopted-"
KEY_USER = "spark-de-key-"

_SOURCE_TAG = re.compile(rf"{SOURCE_GUARD}([0-9]{{1,18}})(-\w+)?")
_LINEAGE = 100
_KEYS = 100


class Writers(NamedTuple):
    """What the newest note knows of streams and idempotency keys."""

    #: The identifier and the snapshot of each one's last commit.
    last: dict[str, tuple[int, int]]
    #: It may lack those whose last commit was this snapshot or an earlier one.
    forgotten_through: int
    have_receipts: bool


def _recall(log: Log, latest: Snapshot | None) -> tuple[list[str], dict[str, Any]]:
    """The tokens of `latest` and its ancestors, and our newest note."""
    tokens = []
    for snapshot in log.ancestry(latest):
        tokens.append(snapshot.token)
        if snapshot.note:
            return tokens + snapshot.note.get("lineage", "").split(), snapshot.note
    return tokens, {}


def writers(log: Log, latest: Snapshot | None) -> Writers:
    return _writers(latest, *_recall(log, latest))


def _writers(latest: Snapshot | None, tokens: list[str], note: dict[str, Any]) -> Writers:
    if latest and not note:  # all of ours may have expired
        return Writers({}, latest.id - len(tokens), have_receipts=True)
    last = {user: (identifier, at) for user, (identifier, at) in note.get("writers", {}).items()}
    return Writers(last, note.get("forgotten", 0), bool(note.get("receipts")))


def last_restore(log: Log, latest: Snapshot | None) -> int:
    return int(_recall(log, latest)[1].get("restored", 0))


def last_blanking(log: Log, latest: Snapshot | None) -> int:
    return int(_recall(log, latest)[1].get("blanked", 0))


def ledger(log: Log, latest: Snapshot | None) -> str | None:
    return _ledger(log, latest, _recall(log, latest)[1])


def _ledger(log: Log, latest: Snapshot | None, note: dict[str, Any]) -> str | None:
    if latest and not note:  # Paimon has expired every snapshot of ours, but not its tag
        earlier = [each for each in source_tags(log).values() if each.id <= latest.id]
        note = earlier[-1].note if earlier else {}
    return note.get("source")


def source_version(log: Log, latest: Snapshot | None) -> int | None:
    return _recall(log, latest)[1].get("followed")


def has_deletion_guard(log: Log, latest: Snapshot | None) -> bool:
    """Whether its manifests are known to list every adopted file with the guard."""
    return bool(_recall(log, latest)[1].get("guarded"))


def telling_tags(log: Log) -> list[str]:
    """The names of all tags, but of those that each sync adds only the first and the last two.

    One that release 0.1 made shows among these when this release first commits.
    """
    names = log.tag_names()
    numbered = sorted((int(match[1]), name) for name in names if (match := _SOURCE_TAG.fullmatch(name)))
    left_out = {name for _, name in numbered[1:-2]}
    return [name for name in names if name not in left_out]


def source_tags(log: Log, among: Iterable[str] | None = None) -> dict[str, Snapshot]:
    """The tags that hold a source's files, oldest first."""
    names = (name for name in (log.tag_names() if among is None else among) if name.startswith(SOURCE_GUARD))
    found = [(name, tag) for name in names if (tag := log.find_tag(name)) and tag.note.get("source")]
    return dict(sorted(found, key=lambda pair: pair[1].id))


def memory(log: Log, latest: Snapshot | None, change: Change) -> dict[str, Any]:
    """The part of the note that the snapshot after `latest` carries on."""
    tokens, note = _recall(log, latest)
    last, forgotten_through, _ = _writers(latest, tokens, note)
    snapshot_id = latest.id + 1 if latest else 1
    if change.writer:
        last[change.writer.user] = (change.writer.identifier, snapshot_id)
    keys = [user for user in last if user.startswith(KEY_USER)]
    for user in keys[:-_KEYS]:
        forgotten_through = max(forgotten_through, last.pop(user)[1])
    restored = snapshot_id if change.operation == "RESTORE" else note.get("restored")
    blanked = snapshot_id if isinstance(change, Compaction) and change.blanks else note.get("blanked")
    source = _ledger(log, latest, note) if change.ledger is None else change.ledger
    followed = note.get("followed") if change.ledger is None else None
    carried = {
        "lineage": " ".join(tokens[:_LINEAGE]),
        "writers": last,
        "forgotten": forgotten_through,
        "receipts": bool(last),
        "restored": restored,
        "blanked": blanked,
        "source": source,
        "followed": change.source_version if isinstance(change, Adoption) else followed,
        "guarded": bool(source) or SOURCE_OPTION in change.base.schema.options,
    }
    return {key: value for key, value in carried.items() if value}


def last_remembered_in(log: Log, latest: Snapshot | None) -> float:
    """The id of the snapshot without which `latest` would forget its writers; infinite if it knows none."""
    ours = next((snapshot for snapshot in log.ancestry(latest) if snapshot.note), None)
    return ours.id if ours and ours.note.get("writers") else math.inf
