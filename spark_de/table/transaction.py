"""Several statements on one snapshot, committed as one."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import TracebackType
from typing import Concatenate, NoReturn, ParamSpec, TypeVar

from spark_de.commit.change import RowChange, Writer, WriteResult
from spark_de.commit.combine import combine
from spark_de.commit.loop import commit
from spark_de.commit.rerun import Stage
from spark_de.commit.writers import keyed_writer
from spark_de.errors import InvalidInput
from spark_de.read.state import TableState, Version
from spark_de.table.context import Context, context_of, with_context
from spark_de.table.table import Table

P = ParamSpec("P")
T = TypeVar("T")


class _Staging(Context):
    """Every statement starts from one snapshot, and its change joins those before it."""

    holds_back = True

    def __init__(self, table: Context, writer: Writer | None) -> None:
        super().__init__(table.log, table.given_session, table.is_local)
        self._base = table.writable_state()
        #: None once the transaction has ended.
        self.change: RowChange | None = RowChange(self._base, "TRANSACTION", writer=writer)
        self.follow_ups: list[Callable[[], None]] = []

    def state(self, version: Version = None) -> TableState:
        return self._base

    def check_may_alter(self) -> NoReturn:
        raise InvalidInput(
            "Paimon commits a schema apart from data. Change the schema before the transaction."
        )

    def after_commit(self, action: Callable[[], None]) -> None:
        self.follow_ups.append(action)

    def so_far(self) -> RowChange:
        if self.change is None:
            raise InvalidInput("This transaction has ended. Start another with transaction().")
        return self.change

    def execute(
        self,
        stage: Stage,
        *,
        attempts: int = 1,
        wait: float = 0,
        key: str | None = None,
        state: TableState | None = None,
    ) -> WriteResult:
        so_far = self.so_far()
        if key is not None:
            raise InvalidInput(
                "A transaction commits once, so give the key to transaction(idempotency_key=...)."
            )
        if state is not None and state.snapshot != self._base.snapshot:
            raise InvalidInput(f"A transaction reads only its own snapshot, {self._base.snapshot_id}.")
        change = stage(self._base, None)
        assert isinstance(change, RowChange)
        try:
            self.change = combine(so_far, change, self.runner())
        except Exception:
            change.discard()
            raise
        so_far.discard(keep=self.change)
        files = list(change.staged_files())
        return WriteResult(
            snapshot_id=self._base.snapshot_id,
            rows_inserted=sum(group[0].row_count for group in change.new_groups),
            rows_updated=sum(edit.updated for edit in change.edits),
            rows_deleted=sum(edit.deleted for edit in change.edits),
            files_written=len(files),
            bytes_written=sum(file.size for file in files),
        )


def _staged(method: Callable[Concatenate[Table, P], T]) -> Callable[Concatenate[Transaction, P], T]:
    """A method of `Table`, called on the table that a transaction holds."""

    @wraps(method)
    def on_own_table(self: Transaction, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return method(self._table, *arguments, **keywords)

    return on_own_table


class Transaction:
    """Several statements that commit as one snapshot, as returned by `Table.transaction`.

    `append`, `overwrite`, `update`, `delete`, `update_by_row_id`, `merge` and `backfill` work as on a
    `Table`, except that they stage their changes and take no idempotency key. Every statement reads the
    snapshot at which the transaction began, so one that would need to see an earlier statement's changes is
    rejected.

    As a context manager, a transaction commits at the end of the block, and aborts on an exception.

    Examples:
        >>> with t.transaction(idempotency_key="2026-01-03") as tx:
        ...     updated = tx.update({"text": "upper(text)"})
        ...     added = tx.append({"id": [5], "dt": ["2026-01-03"]})
        >>> t.version, t.count()
        (2, 5)
    """

    def __init__(self, table: Table, idempotency_key: str | None = None) -> None:
        self._staging = _Staging(context_of(table), keyed_writer(idempotency_key))
        self._table = with_context(table, self._staging)

    append = _staged(Table.append)
    overwrite = _staged(Table.overwrite)
    update = _staged(Table.update)
    delete = _staged(Table.delete)
    update_by_row_id = _staged(Table.update_by_row_id)
    merge = _staged(Table.merge)
    backfill = _staged(Table.backfill)

    def commit(self) -> WriteResult:
        """Commit the staged statements, and end the transaction.

        Returns:
            The new snapshot, and the counts of rows and files.

        Raises:
            CommitConflict: Another writer changed data that a statement read or wrote.

        Examples:
            >>> tx = t.transaction()
            >>> staged = tx.delete("id = 4")
            >>> tx.commit().rows_deleted
            1
        """
        change = self._staging.so_far()
        self._staging.change = None
        result = commit(change, self._staging.runner()).result
        for action in self._staging.follow_ups:
            action()
        return result

    def abort(self) -> None:
        """Remove the staged files, and end the transaction. If it has already ended, do nothing.

        Examples:
            >>> tx = t.transaction()
            >>> staged = tx.delete("id = 4")
            >>> tx.abort()
            >>> t.count()
            4
        """
        if change := self._staging.change:
            self._staging.change = None
            change.discard()

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if kind is None and self._staging.change:
            self.commit()
        self.abort()
