"""Several statements on one snapshot, committed as one."""

from __future__ import annotations

from dataclasses import replace
from types import TracebackType
from typing import NoReturn

from spark_de.commit.change import Change, WriteResult
from spark_de.commit.combine import combine
from spark_de.commit.history import keyed_writer
from spark_de.commit.loop import commit
from spark_de.commit.rerun import Stage
from spark_de.errors import InvalidInput
from spark_de.read.state import TableState, Version
from spark_de.table.base import TableBase
from spark_de.table.derived import Backfills
from spark_de.table.writes import Writes


class Transaction(Writes, Backfills):
    """Every statement sees the snapshot at which the transaction began, and none sees another.

    A statement's result counts what it staged. As a context manager it commits, or on an error aborts.
    """

    def __init__(self, table: TableBase, idempotency_key: str | None = None) -> None:
        self.__dict__.update(table.__dict__)
        self._base = table._writable_state()
        self._change: Change | None = Change(self._base, "TRANSACTION", writer=keyed_writer(idempotency_key))

    def commit(self) -> WriteResult:
        change, self._change = self._open(), None
        return commit(change, self._runner()).result

    def abort(self) -> None:
        """Remove the staged files. Does nothing once the transaction has ended."""
        change, self._change = self._change, None
        if change:
            change.discard()

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if kind is None and self._change:
            self.commit()
        self.abort()

    def _check_may_alter(self, *args: object, **keywords: object) -> NoReturn:
        raise InvalidInput(
            "Paimon commits a schema apart from data. Change the schema before the transaction."
        )

    add_column = drop_column = rename_column = alter_column = set_options = _check_may_alter

    def _open(self) -> Change:
        if self._change is None:
            raise InvalidInput("This transaction has ended. Start another with transaction().")
        return self._change

    def _state(self, version: Version = None) -> TableState:
        return self._base

    def _execute(
        self, stage: Stage, *, attempts: int = 1, key: str | None = None, state: TableState | None = None
    ) -> WriteResult:
        so_far = self._open()
        if key is not None:
            raise InvalidInput(
                "A transaction commits once, so give the key to transaction(idempotency_key=...)."
            )
        if state is not None and state.snapshot != self._base.snapshot:
            raise InvalidInput(f"A transaction reads only its own snapshot, {self._base.snapshot_id}.")
        change = stage(self._base, ())
        try:
            self._change = combine(so_far, replace(change, base=self._base))
        except InvalidInput:
            change.discard()
            raise
        files = list(change.staged_files())
        return WriteResult(
            snapshot_id=self._base.snapshot_id,
            rows_inserted=sum(group[0].row_count for group in change.new_groups),
            rows_updated=sum(edit.updated for edit in change.edits),
            rows_deleted=sum(edit.deleted for edit in change.edits),
            files_written=len(files),
            bytes_written=sum(file.size for file in files),
        )
