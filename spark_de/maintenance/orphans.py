"""Remove files that no snapshot names: what crashed writers and deleted tags leave behind."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from spark_de.errors import InvalidInput
from spark_de.maintenance import needs
from spark_de.maintenance.ages import Age, cutoff
from spark_de.maintenance.own_files import table_files
from spark_de.maintenance.reach import CleanupResult, File, Reach
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.storage.damage import reading
from spark_de.tasks import Runner
from spark_de.write import sidecar

#: A younger file that no snapshot names may belong to a write that is still running.
LONGEST_WRITE = timedelta(days=1)


def remove_orphans(state: TableState, older_than: Age, runner: Runner, *, dry_run: bool) -> CleanupResult:
    store = state.store
    before = cutoff(older_than)
    ours = table_files(state.schema)
    if before > time.time():
        raise InvalidInput("`older_than` lies in the future, where it would cover files still being written.")
    # Lists before snapshots: a backfill drops its list only after it has committed the files.
    spared = set(kept_for_backfills(store))
    logs = [state.log.on_branch(name) for name in (None, *state.log.branch_names())]
    # Raises if a latest snapshot is lost. Without any snapshot, nothing tells an orphan from the table.
    if not [log for log in logs if log.latest_snapshot()]:
        return CleanupResult()
    found, _ = needs.unneeded(partial(_listings, store, ours, before), Reach(state.log, state.schema), runner)
    orphans = [file for file in found if file.path not in spared]
    if not dry_run:
        state.log.check_keeper()
        store.delete_files(file.path for file in orphans)
    return CleanupResult(
        files_removed=len(orphans),
        bytes_removed=sum(file.size for file in orphans),
        paths=tuple(sorted(file.path for file in orphans)),
    )


def _listings(store: Store, ours: re.Pattern[str], before: float, on_spark: bool) -> list[needs.Listing]:
    """On Spark, one for each folder at the top, which is mostly a partition."""
    return [partial(_old_files, store, ours, before, name) for name in (store.list("") if on_spark else [""])]


def _old_files(store: Store, ours: re.Pattern[str], before: float, name: str) -> Iterator[File]:
    with suppress(FileNotFoundError):  # a temporary file at the top has been renamed
        for file in [replace(store.info(name), path=name)] if ours.fullmatch(name) else store.walk(name):
            if file.modified <= before and ours.fullmatch(file.path):
                yield File(file.path.rpartition("/")[2], file.path, file.size)


def kept_for_backfills(store: Store, *, but: Iterable[str] = ()) -> Iterable[str]:
    """The paths that checkpoints list, except those in some folders."""
    skipped = tuple(f"{folder}/" for folder in but)
    for file in store.walk(sidecar.ROOT):
        if file.path.endswith(".keep") and not file.path.startswith(skipped):
            with reading(store, file.path), suppress(FileNotFoundError):
                yield from re.split("\r?\n", store.read(file.path).decode())
