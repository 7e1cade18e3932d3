"""Read new rows that are written but not committed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from spark_de.expr import Expression
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece, split
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.tasks import Runner, parallelism
from spark_de.write.rolling import NewGroup


def count_passing(
    state: TableState, groups: Sequence[NewGroup], condition: Expression | None, runner: Runner
) -> int:
    """How many pass `condition` as they were stored, so after casts and with defaults."""
    if condition is None or not groups:
        return sum(files[0].row_count for files in groups)
    stored: list[RangeGroup] = []
    start = state.next_row_id
    for files in groups:
        stored += state.group([file.changed(first_row_id=start + file.rows.start) for file in files], {})
        start += files[0].row_count
    scan = Scan(state.store, state.schema, (), condition)
    shares = split(list(map(Piece, stored)), scan.needed, state.schema, parallelism(runner))
    return sum(runner.run([partial(_count, scan, share) for share in shares]))


def _count(scan: Scan, pieces: Sequence[Piece]) -> int:
    return sum(len(batch) for batch in scan.batches(pieces))
