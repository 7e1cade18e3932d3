"""What a purge may not remove, and so still holds bytes that it was to erase."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from spark_de.backfill.checkpoint.claims import is_claimed
from spark_de.backfill.checkpoint.folder import checkpoints
from spark_de.catalog.log import Log
from spark_de.commit import guards, history
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.paths import MAIN
from spark_de.maintenance.expire import pins
from spark_de.maintenance.purge.scope import Scope
from spark_de.read.state import TableState, state_at

_SOURCE = (
    "adopted source: its files are never rewritten, so their rows stay there, and in the table's columns "
    "and keys beside them. Erase the rows in the source and sync(), or detach()."
)


def blockers(state: TableState, scope: Scope, clean: Collection[str], earliest: int) -> Iterator[str]:
    """Each with what to do about it. The files named in `clean` stay, as do the snapshots from `earliest` on."""
    log = state.log
    own_tags = {*guards.restore_tags(log), *history.source_tags(log)}
    for root in (each for each in log.roots() if each.branch == log.branch):
        is_users_tag = (
            root.kind == "tag" and root.name not in own_tags and not guards.is_branch_guard(root.name)
        )
        if is_users_tag and _holds_more(log, root.load(), clean):
            yield f"tag {root.name!r}: it keeps an earlier version. Call delete_tag({root.name!r})."
        elif root.kind == "changelog":
            yield f"changelog {root.name}: Apache Paimon keeps it for streaming. Have Paimon expire it."
    for branch in holding_branches(log, clean):
        fix = (
            f"Call delete_branch({branch!r})"
            if branch
            else f"Purge it too, after delete_branch({log.branch!r})"
        )
        yield f"branch {branch or MAIN!r}: it has versions of its own. {fix}."
    backfills = {f"spark-de-{each.key}": each for each in checkpoints(log)}
    for checkpoint in backfills.values():
        if is_claimed(log, checkpoint.key):
            yield f"checkpoint {checkpoint.key!r}: its backfill is running. Let it finish, or stop it."
    for name, pinned in pins(state).items():
        if name not in backfills and pinned < earliest:
            yield f"consumer {name!r}: it has yet to read snapshot {pinned}. Let it catch up, or remove it."
    if scope.in_source(state):
        yield _SOURCE


def beyond_expiry(state: TableState, scope: Scope) -> Iterator[str]:
    """What would keep the leftovers in `scope` past any expiry, though nobody asked to keep them."""
    if scope.in_source(state):
        yield _SOURCE
    if checkpoints(state.log):
        yield "checkpoint: a backfill holds an earlier version. Let it finish, or call drop_checkpoints()."


def holding_branches(log: Log, clean: Collection[str]) -> list[str | None]:
    """The other branches that have more than the files named in `clean`."""
    found = []
    for root in log.roots():
        is_open = root.branch != log.branch and root.branch not in found
        if is_open and _holds_more(log.on_branch(root.branch), root.load(), clean):
            found.append(root.branch)
    return found


def _holds_more(log: Log, snapshot: Snapshot | None, clean: Collection[str]) -> bool:
    """Whether it has a file that the table has not, or the statistics of one."""
    if snapshot is None:
        return False
    then = state_at(log, snapshot)
    if snapshot.statistics or any(each.deleted for each in then.manifests):
        return True
    names = [file.name for file in then.files()] + [file.name for file in then.index_files if file.covers]
    return any(name not in clean for name in names)
