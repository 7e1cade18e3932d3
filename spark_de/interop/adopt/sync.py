"""Follow an adopted source."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from numbers import Integral

from spark_de.columns.freshness import mark_edits_if_able
from spark_de.commit import history
from spark_de.commit.change import Adoption, Change, RowChange, WriteResult
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.errors import InvalidInput
from spark_de.format.metadata import adopted
from spark_de.interop.adopt.kinds import choice, indexes, media
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.listing import Listing
from spark_de.interop.adopt.record import Origin, origin_of, read_ledger
from spark_de.interop.adopt.restamped import have_same_rows
from spark_de.interop.adopt.schema_changes import followed_schema
from spark_de.interop.adopt.staging import stage_adoption
from spark_de.interop.adopt.survey import (
    Survey,
    described_files,
    survey,
    with_regained_columns,
)
from spark_de.maintenance.scope import run_packed
from spark_de.read.state import TableState, load_state
from spark_de.tasks import Runner
from spark_de.write import source_cells
from spark_de.write.cells import own_fields
from spark_de.write.target import Target

#: Gives the source, which may have moved, and its files.
Lister = Callable[[Request], tuple[Origin, Listing]]


@dataclass(frozen=True, kw_only=True)
class SyncResult(WriteResult):
    """The result of `Table.sync`. It also has the fields of `WriteResult`.

    With a key, the row counts are the source's real changes, and exclude rows that were only copied.

    Attributes:
        files_adopted: The number of source files added to the table.
        files_released: The number of source files that the table no longer reads.
        rows_carried: The number of rewritten rows that kept what the table had stored for them.
    """

    files_adopted: int = 0
    files_released: int = 0
    rows_carried: int = 0


def sync(state: TableState, version: int | str | None, runner: Runner) -> SyncResult:
    if isinstance(version, os.PathLike):
        version = os.fspath(version)
    if isinstance(version, bool) or not isinstance(version, Integral | str | None):
        raise InvalidInput(f"`source_version` is the number or the name of a version, not {version!r}.")
    version = int(version) if isinstance(version, Integral) else version
    mark_edits_if_able(state, runner)
    return _run(state, lambda request: choice.list_source(request._replace(version=version)), runner)


def forget_removed_files(state: TableState, runner: Runner) -> TableState:
    """Rewrite the indexes of a media folder that still name a file that is gone, and our columns beside them."""
    if adopted.source_format(state.schema) != adopted.MEDIA:
        return state
    _run(state, lambda request: (request.origin, media.without_hidden_rows(request)), runner)
    return load_state(state.log)


def _run(state: TableState, lister: Lister, runner: Runner) -> SyncResult:
    def stage(state: TableState, kept: Change | None) -> Change:
        return _stage_sync(state, lister, runner)

    change, result, _ = run_statement(state, stage, runner, attempts=ATTEMPTS)
    if not isinstance(change, Adoption):
        return SyncResult(**asdict(result))
    return SyncResult(
        **asdict(result),
        files_adopted=len(change.new_groups),
        files_released=len(change.retired),
        rows_carried=change.rows_carried,
    )


def preview(state: TableState, runner: Runner) -> WriteResult:
    """The counts of rows that a sync would report. It stages one, and removes its files."""
    change = _stage_sync(state, choice.list_source, runner)
    change.discard()
    if not isinstance(change, Adoption):
        return WriteResult(snapshot_id=state.snapshot_id)
    return WriteResult(
        snapshot_id=state.snapshot_id,
        rows_inserted=change.rows_inserted,
        rows_updated=change.rows_updated,
        rows_deleted=change.rows_deleted,
    )


def _stage_sync(state: TableState, lister: Lister, runner: Runner) -> Change:
    before = origin_of(state)
    ledger = read_ledger(state)
    present = [each for each in ledger.entries if each.last_seen_in is None]
    shown = history.source_version(state.log, state.snapshot) if before.iceberg else None
    request = Request(
        state.store, before, runner, indexes.folder_for(state.schema.options), present, shown_version=shown
    )
    before, listing = lister(request)
    with indexes.removed_on_failure(request, listing):
        found = survey(state.store, listing, present, runner, partial(have_same_rows, state, runner))
        origin, own = followed_schema(state, before, found)
        found = with_regained_columns(state, own, origin, found, runner)
        state, arrivals = described_files(state, origin.stored_in(own), origin, found)
        _keep_missing_hashes(state, found, runner)
        if found.is_unchanged:
            return RowChange(state, "SYNC")
        return stage_adoption(state, origin, found, arrivals, ledger, "SYNC", runner)


def _keep_missing_hashes(state: TableState, found: Survey, runner: Runner) -> None:
    """For the source's columns that were updated without them, while their files are there."""
    target = Target(state.store, state.schema)
    names = {f"{adopted.FOLDER}/{name}" for name in state.store.list(adopted.FOLDER)}
    kept = {seen.name for seen, _ in found.kept}
    due = []
    for group in state.groups():
        fields = own_fields(target, group) if group.anchor.name in kept and len(group.normal) > 1 else []
        if any(not names.issuperset(source_cells.paths(group, field).values()) for field in fields):
            due.append((group, fields))
    steps = [partial(source_cells.keep, target, *each) for each in due]
    run_packed(runner, steps, [group.anchor.size for group, _ in due])
