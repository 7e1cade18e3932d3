"""Bring columns from a branch, with their definitions and fingerprints.

Only the rows of the fork are looked at, under the ids that each line has since given them. Field ids
mean the same columns up to the last schema that both lines have.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from spark_de.catalog.log import Log
from spark_de.columns import definitions, transfer
from spark_de.columns.definitions import Definition
from spark_de.columns.fingerprints import all_moves
from spark_de.columns.freshness import fingerprints_of
from spark_de.columns.staleness import manual_ranges
from spark_de.columns.transfer import Side
from spark_de.commit import guards, history
from spark_de.commit.change import RowChange
from spark_de.commit.draft import drafted
from spark_de.errors import CommitConflict, InvalidInput, NotFound
from spark_de.format.ddl import to_ddl
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.paths import MAIN, check_name
from spark_de.format.types import Field, quote
from spark_de.layout.rowmap import RowMap
from spark_de.ops import alter
from spark_de.ops.edit.actions import assigned_paths
from spark_de.read.scan import query
from spark_de.read.scan.coverage import KINDS
from spark_de.read.state import TableState, load_state
from spark_de.search.definition import fits, index_option, without_index
from spark_de.tasks import Runner
from spark_de.write import sidecar


class _Promoted(NamedTuple):
    """Where a column was last promoted."""

    snapshot_id: int
    token: str
    schema_id: int


class Promotion:
    """Of some columns of `branch` into the line of `log`."""

    def __init__(self, log: Log, branch: str, names: Sequence[str]) -> None:
        source = log.on_branch(check_name("branch", branch))
        if source.branch == log.branch:
            raise InvalidInput(
                f"This table is the branch {branch!r}. Call promote() on the one that is to change."
            )
        if source.branch and branch not in log.branch_names():
            raise NotFound(
                f"The table has no branch {branch!r}. Its branches: {', '.join(log.branch_names()) or 'none'}."
            )
        snapshot = guards.fork_of(log, source)
        if snapshot is None:
            raise InvalidInput(
                f"The branch {branch!r} did not start from these rows. Bring its values with merge()."
            )
        self._log = log
        self._branch = branch
        self.source = load_state(source)
        self.origin = TableState(log, snapshot, _last_common_schema(log, source, snapshot))
        self.fields = whole_columns(self.source.schema, names)
        #: From the fork's row ids to the branch's.
        self._their_ids = transfer.later_ids(self.origin, self.source)

    def existing(self, schema: Schema) -> list[Field]:
        """The promoted columns that `schema` has already."""
        return [own for field in self.fields if (own := self._own(schema, field))]

    def replaced(self, state: TableState) -> list[Field]:
        """The columns that the branch has dropped, and added again with another type. They go, with their values."""
        shared = self.origin.schema.highest_field_id
        pairs = ((self._own(state.schema, field), field) for field in self.fields if field.id > shared)
        return [
            own
            for own, theirs in pairs
            if own
            and own.id <= shared
            and own.id not in self.source.schema.by_id
            and _ddl(own) != _ddl(theirs)
        ]

    def check(self, state: TableState) -> None:
        """Raise what `stage` would raise about the schema, once the replaced columns have no index files."""
        unindexed = TableState(state.log, state.snapshot, state.schema)
        gone = {field.id for field in self.replaced(state)}
        unindexed.index_files = [
            f for f in state.index_files if not (f.covers and gone & set(f.covers.field_ids))
        ]
        drafted(unindexed, self._altered)
        transfer.later_ids(self.origin, state)

    def stage(self, latest: TableState, reindexed: frozenset[tuple[int, str]], runner: Runner) -> RowChange:
        state = drafted(latest, self._altered)
        our_ids = transfer.later_ids(self.origin, state)
        shared = our_ids.inverse().then(self._their_ids)
        if self._their_ids and not shared:
            raise InvalidInput(
                f"None of the rows from which the branch {self._branch!r} started is left here. Nothing was "
                "committed. Bring its values with merge()."
            )
        wanted = [field for field in self.fields if self._takes_values(state, our_ids, field, runner)]
        ours = Side(state, tuple(self._required(state.schema, field) for field in wanted))
        return transfer.stage_copy(
            "PROMOTE", ours, Side(self.source, tuple(wanted)), shared, reindexed, runner
        )

    def follow_up(self, snapshot_id: int, schema: Schema, runner: Runner) -> None:
        """Once it is committed."""
        state = TableState(self._log, self._log.find_snapshot(snapshot_id), schema)
        ours = {each.field.id: each for each in definitions.declared(schema)}
        theirs = {each.field.id: each for each in definitions.declared(self.source.schema)}
        for field in self.fields:
            own = self._required(schema, field)
            if state.snapshot:
                note = json.dumps([snapshot_id, state.snapshot.token, schema.id])
                state.store.replace(self._note_path(field), note.encode())
            if (
                field.id in theirs
                and own.id in ours
                and not ours[own.id].definition.reads_all_rows  # the two lines may have other rows
                and _is_unchanged(ours[own.id].definition, self._translated(schema, field))
            ):
                prints = fingerprints_of(self.source, theirs[field.id], runner)
                fork_ids = all_moves(self.source).follow().then(self._their_ids.inverse())
                fingerprints_of(state, ours[own.id], runner).adopt(prints, fork_ids)

    # The schema

    def _own(self, schema: Schema, theirs: Field) -> Field | None:
        if theirs.id <= self.origin.schema.highest_field_id:
            return schema.by_id.get(theirs.id)
        return next((each for each in schema.fields if each.name.lower() == theirs.name.lower()), None)

    def _required(self, schema: Schema, theirs: Field) -> Field:
        if own := self._own(schema, theirs):
            return own
        raise CommitConflict(
            f"`{theirs.name}` was dropped here after the branch {self._branch!r} started. Nothing was committed. "
            "Give its values a new column on the branch, with with_column(), and promote that.",
            columns=[theirs.name],
        )

    def _altered(self, state: TableState) -> Schema:
        added = [each for each in self.fields if each.id > self.origin.schema.highest_field_id]
        schema = state.schema
        for own in self.replaced(state):
            schema = self._with_new_column(state, schema, own)
        schema = alter.add_missing(schema, added)
        for field in self.fields:
            own = self._required(schema, field)
            if member := transfer.replaced_member(own.type, field.type, self.origin.schema.highest_field_id):
                raise CommitConflict(
                    f"The member `{member}` of `{own.name}` is another one here than on the branch {self._branch!r}, "
                    "as one side has dropped it. Nothing was committed. Give its values a new column on the branch, "
                    "with with_column(), and promote that.",
                    columns=[own.name],
                )
            if _ddl(own) != _ddl(field):
                schema = self._retyped(TableState(state.log, state.snapshot, schema), own, field)
        for field in self.fields:
            schema = self._redefined(schema, field)
        definitions.declared(schema)
        return schema

    def _with_new_column(self, state: TableState, schema: Schema, old: Field) -> Schema:
        """It takes the old one's place, and its part in other definitions and in indexes."""
        theirs = self.source.schema.column(old.name)
        place = schema.fields.index(old)
        indexes = {kind: text for kind in KINDS if (text := schema.options.get(index_option(old, kind)))}
        theirs_indexes = {
            kind: self.source.schema.options.get(index_option(theirs, kind)) for kind in indexes
        }
        readers = [each for each in definitions.declared(schema) if old.id in each.definition.inputs]
        bare = without_index(definitions.with_definition(schema, old, None), old, None)
        without = TableState(state.log, state.snapshot, bare)
        without.index_files = state.index_files
        schema = alter.add_missing(alter.drop_column(without, quote(old.name)), [theirs])
        *others, new = schema.fields
        kept = {
            index_option(new, kind): theirs_indexes[kind] or text
            for kind, text in indexes.items()
            if fits(new, kind)
        }
        schema = replace(
            schema, fields=(*others[:place], new, *others[place:]), options={**schema.options, **kept}
        )
        for each in readers:
            inputs = tuple(new.id if key == old.id else key for key in each.definition.inputs)
            schema = definitions.with_definition(schema, each.field, replace(each.definition, inputs=inputs))
        return schema

    def _retyped(self, state: TableState, own: Field, theirs: Field) -> Schema:
        try:
            return alter.alter_column(state, quote(own.name), to=theirs.type)
        except InvalidInput as error:
            raise InvalidInput(
                f"`{own.name}` is {_ddl(own)} here and {_ddl(theirs)} on the branch {self._branch!r}. Rename or "
                "drop it here first, or give both one type."
            ) from error

    def _redefined(self, schema: Schema, theirs: Field) -> Schema:
        own = self._required(schema, theirs)
        present = definitions.find(schema, own)
        wanted = self._translated(schema, theirs)
        before = definitions.find(self._agreed_schema(theirs), own)
        if wanted == present or _is_unchanged(wanted, before):
            return schema
        if not _is_unchanged(present, before):
            raise self._conflict(own, "was defined anew both here and")
        return definitions.with_definition(schema, own, wanted)

    def _translated(self, schema: Schema, theirs: Field) -> Definition | None:
        """The branch's definition, with this line's field ids."""
        found = definitions.find(self.source.schema, theirs)
        if found is None:
            return None
        inputs = []
        for key, name in zip(found.inputs, found.names, strict=True):
            their_input = self.source.schema.by_id.get(key)
            own = their_input and self._own(schema, their_input)
            if not own:
                raise InvalidInput(
                    f"`{theirs.name}` is computed from `{name}`, which is missing. Promote both."
                )
            inputs.append(own.id)
        shared = tuple(each for each in found.members or () if each[0] <= self.origin.schema.highest_field_id)
        return replace(found, inputs=tuple(inputs), members=shared or None)

    # The values

    def _takes_values(self, state: TableState, our_ids: RowMap, theirs: Field, runner: Runner) -> bool:
        """False if they are the branch's already, or if only this line ever changed them. Raises if both did."""

        def differs(one: Side, other: Side, shared: RowMap) -> bool:
            return bool(transfer.differing(one, other, shared, runner))

        ours = Side(state, (self._required(state.schema, theirs),))
        branch = Side(self.source, (theirs,))
        fork = Side(TableState(self._log, self.origin.snapshot, state.schema), ours.fields)
        promoted_in = self._last_promotion(theirs)
        if promoted_in and self._is_as_promoted(ours, our_ids, promoted_in, runner):
            return True
        if not differs(ours, fork, our_ids.inverse()):
            return True
        if self._has_new_definition(state, theirs):  # which outdates all that a refresh has written here
            corrected = RowMap.identity(manual_ranges(state, ours.fields[0], runner))
            is_as_in_fork = not differs(ours, fork, corrected.then(our_ids.inverse()))
            if is_as_in_fork or not differs(
                ours, branch, corrected.then(our_ids.inverse()).then(self._their_ids)
            ):
                return True
        is_contested = promoted_in or differs(branch, fork, self._their_ids.inverse())
        if is_contested and differs(ours, branch, our_ids.inverse().then(self._their_ids)):
            raise self._conflict(ours.fields[0], "was changed both here and")
        return False

    def _has_new_definition(self, state: TableState, theirs: Field) -> bool:
        own = self._required(state.schema, theirs)
        before = definitions.find(self._agreed_schema(theirs), own)
        wanted = self._translated(state.schema, theirs)
        return bool(before and wanted and not _is_unchanged(wanted, before))

    def _is_as_promoted(self, ours: Side, our_ids: RowMap, promoted_in: _Promoted, runner: Runner) -> bool:
        """Whether this line has left the column alone since its last promotion."""
        state = ours.state
        if snapshot := self._kept_snapshot(promoted_in):
            then = TableState(self._log, snapshot, state.schema)
            shared = our_ids.inverse().then(transfer.later_ids(self.origin, then))
            return not transfer.differing(ours, Side(then, ours.fields), shared, runner)
        (field,) = ours.fields
        providers = (each for group in our_ids.reached(state.groups()) for each in group.providers(field))
        files = (each for each in providers if not adopted.is_adopted(each.file))
        is_restored = history.last_restore(self._log, state.snapshot) > promoted_in.snapshot_id
        return not is_restored and all(each.version(field.id) <= promoted_in.snapshot_id for each in files)

    def _last_promotion(self, theirs: Field) -> _Promoted | None:
        with suppress(FileNotFoundError, ValueError, TypeError):
            snapshot_id, token, schema_id = json.loads(self._log.store.read(self._note_path(theirs)))
            return _Promoted(int(snapshot_id), token, int(schema_id))
        return None

    def _kept_snapshot(self, promoted_in: _Promoted) -> Snapshot | None:
        snapshot = self._log.find_snapshot(promoted_in.snapshot_id)
        return snapshot if snapshot and snapshot.token == promoted_in.token else None

    def _agreed_schema(self, theirs: Field) -> Schema:
        """The one under which both lines last agreed on the column."""
        promoted_in = self._last_promotion(theirs)
        return self._log.schema(promoted_in.schema_id) if promoted_in else self.origin.schema

    def _note_path(self, theirs: Field) -> str:
        return sidecar.folder(self.source.log, f"promoted/{self._log.branch or MAIN}/{theirs.id}.json")

    def _conflict(self, field: Field, what: str) -> CommitConflict:
        return CommitConflict(
            f"`{field.name}` {what} on the branch {self._branch!r}, which started from snapshot "
            f"{self.origin.snapshot_id}. Nothing was committed. Undo one side's change, as with "
            f"restore({self.origin.snapshot_id}, columns=[{field.name!r}]), or start a new branch.",
            columns=[field.name],
        )


def whole_columns(schema: Schema, names: Sequence[str] | str) -> tuple[Field, ...]:
    fields = query.select(schema, names)
    return tuple(path[0] for path in assigned_paths(schema, [quote(field.name) for field in fields]))


def _is_unchanged(now: Definition | None, before: Definition | None) -> bool:
    """The digest that a refresh adds to a definition of release 0.1 is no change."""
    if now and before and before.lacks_digest:
        now = replace(now, digest=None)
    return now == before


def _ddl(field: Field) -> str:
    return to_ddl(replace(field.type, nullable=True))


def _last_common_schema(log: Log, other: Log, fork: Snapshot) -> Schema:
    """A change of the schema writes no snapshot, so it may be later than the fork's own."""
    common = log.schema(fork.schema_id)
    for schema_id in sorted(set(log.schema_ids()) & set(other.schema_ids())):
        if schema_id > common.id:
            schema = log.schema(schema_id)
            if schema != other.schema(schema_id):
                break
            common = schema
    return common
