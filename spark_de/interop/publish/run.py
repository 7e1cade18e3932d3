"""Publish: follow the mirror's upkeep, write what has changed, and commit once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from spark_de.catalog.log import Log
from spark_de.errors import CommitConflict, InvalidInput
from spark_de.format.metadata import adopted
from spark_de.format.types import quote
from spark_de.interop.publish import files, publisher, upkeep
from spark_de.interop.publish import record as records
from spark_de.interop.publish.difference import Difference, Written
from spark_de.interop.publish.mirror import Altered, Folder, Mirror, NewFile
from spark_de.interop.publish.record import Record
from spark_de.interop.publish.selection import Selection, default_fields
from spark_de.interop.publish.twins import PARTITION_KINDS, Format
from spark_de.read.scan import query
from spark_de.read.state import TableState, load_state
from spark_de.retrying import attempts
from spark_de.tasks import Runner, named_jobs
from spark_de.threads import in_parallel

_ATTEMPTS = 10
_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True, kw_only=True)
class PublishResult:
    """What `Table.publish` did.

    Attributes:
        snapshot_id: The snapshot of the table that the mirror now equals.
        mirror_version: The mirror's Delta version, or its Iceberg snapshot id.
        committed: False if the mirror was up to date.
        rows_written: The rows in the mirror's new files.
        files_written: The files that the mirror gained.
        files_removed: The files that it lost. They stay in its directory until it is vacuumed.
        bytes_written: The total size of the new files.
    """

    snapshot_id: int
    mirror_version: int
    committed: bool = False
    rows_written: int = 0
    files_written: int = 0
    files_removed: int = 0
    bytes_written: int = 0


@dataclass(frozen=True)
class Request:
    format: Format
    #: For messages.
    target: str
    open_mirror: Callable[[], Mirror]
    columns: query.Columns
    where: str | None


def publish(log: Log, request: Request, runner: Runner) -> PublishResult:
    publication = _Publication(log, request, runner)
    with named_jobs(f"publish to {request.target}"):
        for _ in attempts(_ATTEMPTS, pause=0.05, longest_pause=5):
            if result := publication.attempt():
                return result
    publication.discard(but=())
    raise CommitConflict(f"Others kept committing to {request.target}. Nothing was published; publish again.")


class _Publication:
    def __init__(self, log: Log, request: Request, runner: Runner) -> None:
        self._log = log
        self._request = request
        self._runner = runner
        #: The files written so far. A later attempt uses them again if they are in the right form and place.
        self._written: Written = {}
        self._form: object = None
        self._folder: Folder | None = None

    def attempt(self) -> PublishResult | None:
        """None if another writer came between. The table is loaded after the mirror, which so never goes back."""
        mirror = self._request.open_mirror()
        state = load_state(self._log)
        selection = self._selection(state)
        try:
            stored, old = self._records(mirror, state, selection)
        except (InvalidInput, FileNotFoundError):
            if self._request.open_mirror().version != mirror.version:
                return None
            raise
        folder, layout = mirror.prepare(old.columns, selection.columns, selection.twins, old.keys)
        self._start_writing(folder, (folder.root, selection.columns, str(layout)))
        if mirror.version is None:
            records.amend(state.store, replace(old, folder=folder.root))
        keeps_files = mirror.keeps_files(old.columns, selection.columns)
        difference = Difference(state, selection, old, old.units if keeps_files else (), self._runner)
        units, added = difference.settle(folder, layout, self._written)
        new = replace(
            old,
            target=self._request.target,
            folder=folder.root,
            table=state.store.real_root,
            branch=self._log.branch,
            snapshot_id=state.snapshot_id,
            columns=selection.columns,
            mirror_ids=files.mirror_ids(layout),
            is_side_table=self._request.columns is None and adopted.SOURCE_OPTION in state.schema.options,
            where=selection.where,
            time_zone=selection.time_zone,
            units=units,
            vectors=difference.vectors,
        )
        if mirror.version is None or new.columns != old.columns or new.files.keys() != old.files.keys():
            return self._commit(mirror, folder, replace(new, number=old.next_number()), old, added)
        if new != stored:
            records.amend(state.store, new)
        self.discard(but=())
        return PublishResult(snapshot_id=state.snapshot_id, mirror_version=mirror.version)

    def discard(self, but: Sequence[NewFile]) -> None:
        """The files written so far that no commit has."""
        unused = {file.path for _, own in self._written.values() for file in own} - {
            file.path for file in but
        }
        if self._folder:
            in_parallel(self._folder.delete, list(unused), _REQUESTS_AT_ONCE)
        self._written = {}

    def _selection(self, state: TableState) -> Selection:
        request = self._request
        fields = (
            default_fields(state) if request.columns is None else query.select(state.schema, request.columns)
        )
        return Selection.of(state, fields, request.where, self._runner.time_zone, request.format)

    def _records(self, mirror: Mirror, state: TableState, selection: Selection) -> tuple[Record, Record]:
        """The one that the mirror names; and the same with the files that the mirror has now."""
        target = self._request.target
        if mirror.version is None:
            keys = _partition_keys(state, selection)
            empty = Record(format=self._request.format, target=target, folder="", keys=keys)
            return empty, empty
        stored = None if mirror.record_number is None else records.find(state.store, mirror.record_number)
        if stored is None:
            raise InvalidInput(
                f"{target} was not published from {self._log.label}, or its record in {records.FOLDER} is lost. "
                "Choose a new target."
            )
        publisher.check_is_ours(self._log, stored)
        if (
            stored.is_side_table
            and self._request.columns is None
            and adopted.SOURCE_OPTION not in state.schema.options
        ):
            raise InvalidInput(
                f"{target} is a side table, and since detach() the default would add the source's columns to it. "
                f"Name the columns, as in columns={[column.name for column in stored.columns]}."
            )
        for column in stored.columns:
            if column.id in stored.keys and column not in selection.columns:
                raise InvalidInput(
                    f"{target} is partitioned by {quote(column.name)}. Keep it in `columns`, or choose a new target."
                )
        try:
            return stored, upkeep.followed(stored, mirror, self._runner)
        except Altered as altered:
            raise InvalidInput(
                f"Someone else has changed {target}: {altered} no longer match what was published. Nothing was "
                "committed. Undo that change, or drop the mirror and publish again."
            ) from None

    def _start_writing(self, folder: Folder, form: object) -> None:
        if form != self._form:
            self.discard(but=())
        self._folder = folder
        self._form = form

    def _commit(
        self, mirror: Mirror, folder: Folder, new: Record, old: Record, added: Sequence[NewFile]
    ) -> PublishResult | None:
        """After an error the commit may have landed, so its files and its record stay."""
        store = self._log.store
        removed = old.files.keys() - new.files.keys()
        records.stage(store, new)
        is_whole = all(in_parallel(folder.exists, [file.path for file in added], _REQUESTS_AT_ONCE))
        version = mirror.commit(new, added, removed) if is_whole else None
        if version is None:
            store.delete(new.path)
            if not is_whole:  # a VACUUM has taken some
                self.discard(but=())
            return None
        self.discard(but=added)
        records.drop_earlier(store, new)
        return PublishResult(
            snapshot_id=new.snapshot_id,
            mirror_version=version,
            committed=True,
            rows_written=sum(file.tally.rows for file in added),
            files_written=len(added),
            files_removed=len(removed),
            bytes_written=sum(file.size for file in added),
        )


def _partition_keys(state: TableState, selection: Selection) -> list[int]:
    """For a new mirror. Any other partition column is an ordinary one there, with one value in each file."""
    keys = []
    for place, name in enumerate(state.schema.partition_keys):
        field = state.schema.by_name[name]
        has_empty_text = any(group.partition.values[place] == "" for group in state.groups())
        if field in selection.fields and field.type.kind in PARTITION_KINDS and not has_empty_text:
            keys.append(field.id)
    return keys if len(keys) < len(selection.fields) else []
