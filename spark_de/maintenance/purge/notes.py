"""Erase what backfills have noted about rows: their error reports and their fingerprints."""

from __future__ import annotations

from functools import partial

import pyarrow as pa

from spark_de.backfill import failures
from spark_de.columns import freshness
from spark_de.columns.definitions import Declared, declared
from spark_de.columns.fingerprints import Fingerprints, by_row_ids, paths
from spark_de.columns.verdicts import Verdict
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write import sidecar


def clean_reports(state: TableState) -> None:
    """Keep the live rows that still count as failed. Every message goes, as it may quote any row of its batch."""
    folder = sidecar.folder(state.log, "errors")
    fields = failures.reported_fields(state)
    of_dropped_columns = set(state.store.list(folder)) - {f"{field.id}.arrows" for field in fields}
    state.store.delete_files(f"{folder}/{name}" for name in of_dropped_columns)
    for field in fields:
        kept = failures.still_failed(state, field)
        failures.store(state, field, kept.set_column(1, "message", pa.repeat(failures.ERASED, len(kept))))


def clean_fingerprints(state: TableState, runner: Runner) -> None:
    """Leave each group one sheet, taken from its present files. Rows that were up to date stay so."""
    state.store.delete_tree(sidecar.folder(state.log, "parent/hashes"))
    before = [file.path for file in state.store.walk(sidecar.folder(state.log, "fingerprints"))]
    columns = (column for column in declared(state.schema) if not column.dropped)
    needed = {path for column in columns for path in _own_sheets(state, column, runner)} if before else set()
    state.store.delete_files(path for path in before if path not in needed)


def _own_sheets(state: TableState, column: Declared, runner: Runner) -> set[str]:
    inquiry = freshness.Inquiry(state, column, runner, strict=True)
    prints = inquiry.prints
    inquiry.judge(partial(_seal, prints))
    near = by_row_ids(prints.sheets(), state.groups())
    own = (prints.own_sheet(group, near.get(group.rows, [])) for group in state.groups())
    return paths(filter(None, own))


def _seal(prints: Fingerprints, verdict: Verdict) -> None:
    is_fresh = not len(verdict.stale)
    is_partly_fresh = len(verdict.stale) < len(verdict.live)
    if verdict.hashed and (is_fresh or (is_partly_fresh and not verdict.case.has_own_sheet)):
        verdict.seal(prints)
