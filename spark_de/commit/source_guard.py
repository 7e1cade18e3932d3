"""Bring the tables that release 0.1 adopted under the guard of `format.adopted.DELETION_GUARD`.

Their next commit writes all manifests anew. Their older snapshots cannot be changed, so only tags keep Java from
deleting those files. While such a tag is left, an option keeps Java from deleting it, and from committing.
"""

from __future__ import annotations

from dataclasses import replace

from spark_de.catalog.folder import FolderLog
from spark_de.catalog.log import Log
from spark_de.commit import history
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.read.state import TableState

_CALLBACKS = "tag.callbacks"
#: Java fails to load this class, and shows its name.
_NO_SUCH_CLASS = "spark_de.ReadOnlyUntilTheSnapshotsOfRelease01Expire"


def is_due(state: TableState) -> bool:
    """Whether the manifests may list a source's file without the guard."""
    if state.snapshot is None:
        return False
    has_source = adopted.SOURCE_OPTION in state.schema.options or bool(state.snapshot.note.get("source"))
    return has_source and not history.has_deletion_guard(state.log, state.snapshot)


def is_unguarded(snapshot: Snapshot) -> bool:
    return bool(snapshot.note.get("source")) and not snapshot.note.get("guarded")


def lock_old_tags(log: Log, schema: Schema) -> None:
    """Set or lift the option. It goes into every schema, since a branch may start from any."""
    is_locked = _NO_SUCH_CLASS in schema.options.get(_CALLBACKS, "")
    if not (is_locked or history.source_tags(log, history.telling_tags(log))):
        return
    lines = [log.on_branch(name) for name in (None, *log.branch_names())]
    lines.sort(
        key=lambda line: line.branch == log.branch
    )  # its latest schema comes last, so an interruption shows
    tags = (
        line.find_tag(name)
        for line in lines
        for name in (line.tag_names() if is_locked else history.telling_tags(line))
    )
    must_lock = any(tag and is_unguarded(tag) for tag in tags)
    for line in lines if must_lock != is_locked else ():
        assert isinstance(line, FolderLog)
        for old in map(line.schema, line.schema_ids()):
            if (new := _with_lock(old, must_lock)) != old:
                line.replace_schema(new)


def _with_lock(schema: Schema, is_locked: bool) -> Schema:
    options = dict(schema.options)
    classes = [name for name in options.pop(_CALLBACKS, "").split(",") if name not in ("", _NO_SUCH_CLASS)]
    if is_locked:
        classes.append(_NO_SUCH_CLASS)
    if classes:
        options[_CALLBACKS] = ",".join(classes)
    return replace(schema, options=options)
