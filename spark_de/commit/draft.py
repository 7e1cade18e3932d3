"""Change the schema with a write.

The statement is planned and run on a `Draft`, whose schema is published just before its snapshot. So a
statement that fails on its data leaves no column behind.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from spark_de.catalog.log import Log, Overtaken
from spark_de.commit.change import Change, RowChange
from spark_de.errors import CommitConflict
from spark_de.format.features import checked
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.layout.contents import contents_of, write_cols_of
from spark_de.read.state import TableState, load_state

Alteration = Callable[[TableState], Schema]


class Draft(TableState):
    """A state under a schema that is not published yet. `alteration`, if it is known, made that schema.

    `layouts` take the numbers just before it. They only describe adopted files, and are never the latest schema.
    """

    def __init__(
        self,
        log: Log,
        snapshot: Snapshot | None,
        schema: Schema,
        alteration: Alteration | None = None,
        layouts: Sequence[Schema] = (),
    ) -> None:
        super().__init__(log, snapshot, schema)
        self.alteration = alteration
        self.layouts = layouts
        self._schemas.update((each.id, each) for each in layouts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Draft, (self.log, self.snapshot, self.schema, self.alteration, self.layouts)


def drafted(state: TableState, alteration: Alteration) -> TableState:
    """The state under the schema that `alteration` gives, checked; the same state if nothing changes."""
    schema = alteration(state)
    if schema == state.schema:
        return state
    schema = checked(schema, state.schema)
    if schema == state.schema:  # it differed only in spelling
        return state
    return Draft(state.log, state.snapshot, replace(schema, id=state.schema.id + 1), alteration)


def published(draft: Draft) -> TableState | None:
    """The same state once its schema is the table's. None if another schema took its number."""
    log = draft.log
    if draft.layouts and log.latest_schema().id >= draft.layouts[0].id:
        return None
    if not _publish(log, draft.schema):
        return None
    for layout in reversed(draft.layouts):
        if not _publish(log, layout):
            # Another writer changed the schema just now, and ours would hide that change.
            _publish(log, replace(log.schema(layout.id), id=draft.schema.id + 1))
            return None
    return TableState(log, draft.snapshot, log.schema(draft.schema.id))


def _publish(log: Log, schema: Schema) -> bool:
    """Another run of the same statement may have published the same one."""
    with suppress(Overtaken):
        if log.publish_schema(schema):
            return True
    return replace(log.schema(schema.id), time_millis=0, other={}) == replace(schema, time_millis=0, other={})


def with_published_schema(change: Change) -> Change:
    """The change, based on a schema that the table has."""
    while isinstance(change.base, Draft):
        if state := published(change.base):
            return replace(change, base=state)
        change = _on_latest_schema(change, change.base)
    return change


def _on_latest_schema(change: Change, draft: Draft) -> Change:
    """New rows depend on nothing but their columns' names and types, so they can follow another schema."""
    beaten = CommitConflict(
        "Another writer changed the schema while this statement ran. Nothing was committed; run it again."
    )
    if not isinstance(change, RowChange) or change.edits or change.reads or draft.alteration is None:
        raise beaten
    latest = TableState(draft.log, draft.snapshot, load_state(draft.log).schema)
    state = drafted(latest, draft.alteration)
    old = draft.schema
    new = state.schema
    for field in old.fields:
        now = new.by_name.get(field.name)
        if now is None or str(now.type) != str(field.type):
            raise beaten

    def relabelled(file: DataFile) -> DataFile:
        held = [new.by_name[field.name] for field in contents_of(file, old).fields.values()]
        return file.changed(schema_id=new.id, write_cols=write_cols_of(held, new))

    groups = tuple(tuple(map(relabelled, group)) for group in change.new_groups)
    return replace(change, base=state, new_groups=groups)
