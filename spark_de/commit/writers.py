"""Whether a stream's batch, or a write with an idempotency key, has been committed before.

A snapshot's note answers that for the recent ones. But it has room for few keys, and Paimon's expiry can remove
every snapshot that has a note. So each such commit also has a receipt, a small file that says `pending` from just
before the commit and `committed` from just after it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from spark_de.catalog.lineage import descends_from_token
from spark_de.catalog.log import Log
from spark_de.commit import guards, history
from spark_de.commit.change import Writer
from spark_de.errors import Error, InvalidInput, StorageError
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.write import sidecar

_PENDING = b"pending"
_COMMITTED = b"committed"
#: In the receipt of a commit that only a note knows, by its id alone.
_NO_TOKEN = "unknown"


class Receipt(NamedTuple):
    identifier: int
    snapshot_id: int
    token: str

    def path(self, log: Log, user: str) -> str:
        return f"{_folder(log, user)}/{self.identifier}-{self.snapshot_id}-{self.token}"


def keyed_writer(key: str | None) -> Writer | None:
    if key is None:
        return None
    if not isinstance(key, str) or not key:
        raise InvalidInput(f"An idempotency key is a non-empty string, not {key!r}.")
    return Writer(history.KEY_USER + _digest(key), 0)


def stream_writer(log: Log, name: str | None, query_id: str, batch_id: int) -> Writer:
    """A table may know a stream by its bare name, as a release stored it. That holds up to its next new batch."""
    own = Writer(f"{name or 'spark-de-stream'}-{query_id}", batch_id)
    latest = log.latest_snapshot() if name else None
    named = last_commit(log, latest, name) if name else None
    if not name or not named or named.identifier != batch_id or last_commit(log, latest, own.user):
        return own
    if batch_id == 0:
        raise InvalidInput(
            f"A stream named {name!r} has committed batch 0 as snapshot {named.snapshot_id}, and nothing tells "
            "whether this is the same batch. If the checkpoint is new, give the stream another `commitUser`. If it "
            "is not, start a new stream after the rows of that batch."
        )
    return Writer(name, batch_id)


def committed_as(log: Log, latest: Snapshot | None, writer: Writer | None) -> int | None:
    """The snapshot in which this writer already committed this work, or later work."""
    last = writer and last_commit(log, latest, writer.user)
    return last.snapshot_id if writer and last and last.identifier >= writer.identifier else None


def last_commit(log: Log, latest: Snapshot | None, user: str) -> Receipt | None:
    known = history.writers(log, latest)
    if user in known.last:
        return Receipt(*known.last[user], _NO_TOKEN)
    if not known.forgotten_through:
        return None
    landed = []
    doubtful = []
    for line, receipt in _receipts_of_ancestors(log, user, known.forgotten_through):
        has_landed = _has_landed(log, latest, line, user, receipt)
        if has_landed is None:
            doubtful.append((receipt, line))
        elif has_landed:
            landed.append(receipt)
    last = max(landed, default=None)
    for receipt, line in doubtful:
        if last is None or last.identifier < receipt.identifier:
            raise Error(
                f"An earlier run of this write was interrupted while it committed snapshot {receipt.snapshot_id}, "
                "which has expired, so nothing tells whether it landed. Look for its rows. If they are missing, "
                f"delete {log.store.url(receipt.path(line, user))} and run it again. If they are there, write "
                f"`{_COMMITTED.decode()}` into that file."
            )
    return last


def announce(log: Log, writer: Writer | None, snapshot: Snapshot) -> list[str]:
    """Call it before `snapshot` is published. Gives the paths to remove if that surely fails."""
    if writer is None:
        return []
    path = Receipt(writer.identifier, snapshot.id, snapshot.token).path(log, writer.user)
    log.store.replace(path, _PENDING)
    return [path]


def confirm(log: Log, writer: Writer | None, snapshot: Snapshot) -> None:
    """Call it once `snapshot` is published. The commit stands whatever happens here."""
    if writer is None:
        return
    own = Receipt(writer.identifier, snapshot.id, snapshot.token)
    with suppress(StorageError):
        log.store.replace(own.path(log, writer.user), _COMMITTED)
        if writer.identifier:
            earlier = (each for each in _receipts(log, writer.user) if each.snapshot_id < snapshot.id)
            log.store.delete_files(each.path(log, writer.user) for each in earlier)


def write_missing_receipts(log: Log, latest: Snapshot | None) -> None:
    """For the writers in a note of a release that wrote no receipts."""
    known = history.writers(log, latest)
    if not known.have_receipts:
        paths = [Receipt(*last, _NO_TOKEN).path(log, user) for user, last in known.last.items()]
        log.store.together([partial(log.store.replace, path, _COMMITTED) for path in paths])


def _has_landed(log: Log, latest: Snapshot | None, line: Log, user: str, receipt: Receipt) -> bool | None:
    """None if nothing tells. A rollback may have undone a commit, so the table's history has the first word."""
    if receipt.token != _NO_TOKEN:
        verdict = descends_from_token(log, latest, receipt.snapshot_id, receipt.token)
        if verdict is not None:
            return verdict
    try:
        return log.store.read(receipt.path(line, user)).strip() == _COMMITTED or None
    except FileNotFoundError:  # its writer has lost the race for that snapshot
        return False


def _receipts_of_ancestors(log: Log, user: str, last_id: int) -> Iterator[tuple[Log, Receipt]]:
    """A branch has the commits that its parents had when it began."""
    yield from ((log, each) for each in _receipts(log, user) if each.snapshot_id <= last_id)
    others = (name for name in (None, *log.branch_names()) if name != log.branch) if log.branch else ()
    for line in map(log.on_branch, others):
        receipts = _receipts(line, user)
        if receipts and (fork := guards.fork_of(log, line)):
            yield from ((line, each) for each in receipts if each.snapshot_id <= min(last_id, fork.id))


def _receipts(log: Log, user: str) -> list[Receipt]:
    names = (name.split("-") for name in log.store.list(_folder(log, user)) if not name.startswith("."))
    return [Receipt(int(identifier), int(snapshot_id), token) for identifier, snapshot_id, token in names]


def _folder(log: Log, user: str) -> str:
    return sidecar.folder(log, f"receipts/{_digest(user)}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
