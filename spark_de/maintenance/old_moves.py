"""The files of moves that nothing needs any more."""

from __future__ import annotations

from spark_de.backfill import failures
from spark_de.columns import fingerprints
from spark_de.columns.definitions import declared
from spark_de.commit import trail
from spark_de.errors import StorageError
from spark_de.format.metadata import moves
from spark_de.read.state import TableState, load_state


def spent_moves(state: TableState, oldest_id: int, *, dry_run: bool) -> dict[str, int]:
    """Their sizes by path, once no snapshot or tag of any branch is older than `oldest_id`.

    Error reports are given their present row ids first. A declared column keeps the moves since its last refresh.
    """
    log = state.log
    sizes = {file.path: file.size for file in log.store.walk(moves.FOLDER)}
    numbers = {path: number for path in sizes if (number := moves.snapshot_id_in(path.rpartition("/")[2]))}
    if not any(number <= oldest_id for number in numbers.values()):
        return {}
    lines = [load_state(log.on_branch(name)) for name in (None, *log.branch_names())]
    last_spent = min(oldest_id, *(_last_refreshed(line) for line in lines))
    recorded = trail.kept_after(log.store, 0).values()
    parts = {part.path for move in recorded if move.snapshot_id <= last_spent for part in move.parts}
    # A commit that lost a race may have left a second file, with the same parts.
    parts -= {part.path for move in recorded if move.snapshot_id > last_spent for part in move.parts}
    paths = [*(path for path, number in numbers.items() if number <= last_spent), *parts]
    spent = {path: sizes[path] for path in paths if path in sizes}
    try:
        for line in lines if spent and not dry_run else ():
            for field in failures.reported_fields(line):
                failures.store(line, field, failures.stored(line, field))
    except StorageError:  # the disk may be full
        return {}
    return spent


def _last_refreshed(state: TableState) -> int:
    """The oldest snapshot at which a declared column last had fingerprints taken."""
    columns = (column for column in declared(state.schema) if not column.dropped)
    sheets = (fingerprints.sheets_of(state.log, column.field.id) for column in columns)
    return min((own[-1].snapshot_id for own in sheets if own), default=state.snapshot_id)
