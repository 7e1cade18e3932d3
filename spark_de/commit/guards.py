"""Tags that keep Java's expiry away from files that are still in use.

Java expires on every commit. It deletes what an expiring snapshot removed unless an earlier tag of the same
branch holds it: it looks at no other branch, nor at files that a restore brought back. A tag also keeps the
list of an adopted source's files, and those files themselves in a snapshot of release 0.1 (see `source_guard`).
"""

from __future__ import annotations

import hashlib
import re

from spark_de.catalog.log import Log
from spark_de.commit import history, source_guard
from spark_de.errors import NotFound
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.read.state import state_at

_BRANCH_GUARD = "branched-"
_RESTORE_GUARD = re.compile(r"restored-(?P<id>[0-9]+)(-(?P<token>[0-9a-f]{10}))?(-as-(?P<restore>[0-9]+))?")


def hold(log: Log, name: str, snapshot: Snapshot, version: int | str | None) -> bool:
    """Like `tag_snapshot`, for a guard, which Java's `expire_tags` must spare."""
    return tag_snapshot(log, name, snapshot.lasting(), version)


def tag_snapshot(log: Log, name: str, snapshot: Snapshot, version: int | str | None) -> bool:
    """Tag the snapshot that `version` named, unless the name is taken. Whether the tag now holds it."""
    is_ours = log.find_tag(name) is None and log.publish_tag(name, snapshot)
    if not is_ours:
        found = log.find_tag(name)
        return found is not None and found.token == snapshot.token
    # Expiry removes a snapshot before its files, so one that is still there has them all.
    source = log.find_tag(version) if isinstance(version, str) else log.find_snapshot(snapshot.id)
    if source is None or source.token != snapshot.token:
        log.remove_tag(name)
        raise NotFound(f"Snapshot {snapshot.id} expired just now. Choose a later one.")
    return True


def hold_restored(log: Log, snapshot: Snapshot, version: int | str, restore_id: int) -> None:
    """For a restore that will be the snapshot `restore_id`, or else fail."""
    hold(log, f"restored-{snapshot.id}-{snapshot.token}-as-{restore_id}", snapshot, version)


def restore_tags(log: Log) -> dict[str, int | None]:
    """The tags that `restore` has made, each with the id of the restore if its name has that."""
    found = {}
    for name in log.tag_names():
        match = _RESTORE_GUARD.fullmatch(name)
        held = match and log.find_tag(name)
        if match and held and int(match["id"]) == held.id and match["token"] in (None, held.token):
            found[name] = int(match["restore"]) if match["restore"] else None
    return found


def spent_tags(log: Log, earliest_id: int) -> dict[str, Snapshot]:
    """The guards that hold nothing which expiry could delete, once no snapshot before `earliest_id` is left."""
    spent = spent_source_tags(log, earliest_id)
    for name, restore_id in restore_tags(log).items():
        needed_until = restore_id or history.last_restore(log, log.latest_snapshot())
        if 0 < needed_until <= earliest_id and (held := log.find_tag(name)):
            spent[name] = held
    return spent


def hold_fork(log: Log, branch: str, snapshot: Snapshot, version: int | str | None) -> dict[str, Snapshot]:
    """Hold the files that a new branch shares with `log`. Gives the tags that the branch must start with."""
    name = _guard_name(branch, snapshot)
    hold(log, name, snapshot, version)
    # A branch of a branch also shares files with the lines above, for longer than its parent may live.
    inherited = _guards(log, log.on_branch(None)) if log.branch else {}
    origin = {version: snapshot} if isinstance(version, str) else {}
    return inherited | origin | {name: snapshot.lasting()}


def release_forks(log: Log, names: list[str]) -> None:
    """Delete those of a gone branch's guards that no other branch has."""
    lines = [log.on_branch(each) for each in (None, *log.branch_names())]
    tags = [line.tag_names() for line in lines]
    for name in filter(is_branch_guard, names):
        holders = [line for line, own in zip(lines, tags, strict=True) if name in own]
        if len(holders) == 1:
            holders[0].remove_tag(name)


def fork_of(log: Log, other: Log) -> Snapshot | None:
    """The last snapshot that two lines share."""
    guard_branches(log)
    return max(_guards(log, other).values(), key=lambda snapshot: snapshot.id, default=None)


def is_branch_guard(tag: str) -> bool:
    return tag.startswith(_BRANCH_GUARD)


def sharing_lines(log: Log, tag: str) -> list[Log]:
    """The other branches, main included, that a tag of this one guards."""
    lines = (log.on_branch(each) for each in (None, *log.branch_names()) if each != log.branch)
    return [line for line in lines if tag in line.tag_names() and tag in _guards(log, line)]


def hold_source(log: Log, snapshot_id: int) -> None:
    """Tag a snapshot that brought in files of the source, or back."""
    snapshot = log.find_snapshot(snapshot_id) or log.latest_snapshot()
    if snapshot and not hold(log, f"{history.SOURCE_GUARD}{snapshot.id}", snapshot, snapshot.id):
        hold(log, f"{history.SOURCE_GUARD}{snapshot.id}-{snapshot.token}", snapshot, snapshot.id)


def spent_source_tags(log: Log, earliest_id: int) -> dict[str, Snapshot]:
    """Those that hold nothing which expiry could delete, once no snapshot before `earliest_id` is left."""
    tags = {name: tag for name, tag in history.source_tags(log).items() if tag.id <= earliest_id}
    earliest = log.find_snapshot(earliest_id) if tags else None
    is_detached = earliest is not None and bool(earliest.note) and not earliest.note.get("source")
    return tags if is_detached else dict(list(tags.items())[:-1])


def guard_all(log: Log, schema: Schema) -> None:
    """Add the tags that an interruption left out, or a release that made none."""
    if adopted.SOURCE_OPTION in schema.options and (latest := log.latest_snapshot()):
        tags = history.source_tags(log, history.telling_tags(log))
        held = [(tag.note["source"], tag.note.get("guarded")) for tag in tags.values()]
        if latest.note.get("source") and held[-1:] != [(latest.note["source"], latest.note.get("guarded"))]:
            hold_source(log, latest.id)
    guard_branches(log)
    for line in map(log.on_branch, (None, *log.branch_names())):
        names = history.telling_tags(line)
        of_source = history.source_tags(line, names)
        if not all(tag.is_lasting for tag in of_source.values()):
            of_source = history.source_tags(line)
        # Last comes the oldest, by which the next commit would see that this one was interrupted.
        for name in (*filter(is_branch_guard, names), *restore_tags(line), *reversed(of_source)):
            line.make_lasting(name)
    source_guard.lock_old_tags(log, schema)
    log.is_guarded = True


def guard_branches(log: Log) -> None:
    """Guard the branches that have no tag of ours: Paimon makes them from a user's tag, which may go."""
    main = log.on_branch(None)
    branches = [log.on_branch(name) for name in log.branch_names()]
    for branch in branches:
        others = [line for line in (main, *branches) if line is not branch]
        shared = [(line, guards) for line in others if (guards := _guards(branch, line))]
        for line, guards in shared:
            newest = max(guards, key=lambda name: (guards[name].id, is_branch_guard(name)))
            if not is_branch_guard(newest):
                name = _guard_name(str(branch.branch), guards[newest])
                hold(line, name, guards[newest], newest)
                hold(branch, name, guards[newest], newest)
        if not shared:
            _guard_untagged(branch, others)


def _guard_untagged(branch: Log, others: list[Log]) -> None:
    ids = branch.snapshot_ids()
    first = branch.find_snapshot(ids[0]) if ids else None
    if first is None:
        return
    name = _guard_name(str(branch.branch), first)
    forks = [(line, fork) for line in others if (fork := _fork_in(line, branch, first))]
    for line, fork in forks:
        hold(line, name, fork, fork.id)
    if forks:
        hold(branch, name, first, first.id)


def _guard_name(branch: str, snapshot: Snapshot) -> str:
    """Short whatever the branch is called, and never that of a guard of another snapshot."""
    mark = hashlib.sha256(f"{branch}/{snapshot.token}".encode()).hexdigest()[:6]
    return f"{_BRANCH_GUARD}{branch[:40]}-{snapshot.id}-{mark}"


def _guards(log: Log, other: Log) -> dict[str, Snapshot]:
    """The tags of `log` that `other` has too."""
    found = {}
    for name in set(log.tag_names()).intersection(other.tag_names()):
        own = log.find_tag(name)
        theirs = other.find_tag(name)
        if own and theirs and (is_branch_guard(name) or own.token == theirs.token):
            found[name] = own
    return found


def _fork_in(line: Log, branch: Log, first: Snapshot) -> Snapshot | None:
    """The snapshot of `line` that shares most with a branch's first, if any shares a file."""
    same = line.find_snapshot(first.id)
    if same and same.token == first.token:
        return same
    wanted = _file_names(branch, first)
    best = None
    most = 0
    for snapshot in filter(
        None, (line.find_snapshot(each) for each in line.snapshot_ids() if each <= first.id)
    ):
        shared = len(wanted & _file_names(line, snapshot))
        if shared > most:
            best = snapshot
            most = shared
    return best


def _file_names(log: Log, snapshot: Snapshot) -> set[str]:
    state = state_at(log, snapshot)
    names = {file.name for file in state.files()}
    names.update(file.name for file in state.index_files)
    names.update(manifest.name for manifest in state.manifests)
    return names
