"""What a refresh reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from spark_de.backfill.driver import BackfillResult

Kind = Literal["source", "rows", "column", "index"]


@dataclass(frozen=True, kw_only=True)
class RefreshStep:
    """One step of `Table.refresh`.

    Attributes:
        table: The path or name of the table that it changes.
        kind: "source" for a sync, "rows" for a child's rows, "column" for a declared column, or "index".
        name: The source, the function, or the columns.
        rows: The rows to process: a source's new and changed rows, a child's parent rows, or the rows to compute
            or to index.
        calls: The calls of a function, retries included.
        rows_inserted: The rows that the table gained.
        rows_deleted: The rows that the table lost.
        rows_failed: The rows on which the function raised.
        rows_left: The rows that `max_calls` left for the next run.
        bytes_written: The total size of the new data and index files.
        is_estimate: In a dry run, whether `rows` and `calls` depend on the results of an earlier step.
    """

    table: str
    kind: Kind
    name: str
    rows: int = 0
    calls: int = 0
    rows_inserted: int = 0
    rows_deleted: int = 0
    rows_failed: int = 0
    rows_left: int = 0
    bytes_written: int = 0
    is_estimate: bool = False


@dataclass(frozen=True, kw_only=True)
class RefreshResult(BackfillResult):
    """The result of `Table.refresh`. It also has the fields of `BackfillResult`.

    The counts of inserted, updated and deleted rows are of this table. All others include its parents.

    Attributes:
        steps: Each step, in order, also those that had nothing to do.
    """

    steps: tuple[RefreshStep, ...] = ()
