"""Which snapshot of a table a DataFrame reads, so that an overwrite can tell what the DataFrame has not seen.

A table's DataFrame carries that in an alias, which stays in the plan of every query that is built on it.
"""

from __future__ import annotations

import hashlib
import re
from typing import TYPE_CHECKING

from spark_de.catalog.log import Log
from spark_de.errors import CommitConflict
from spark_de.internals.spark import analysed_plan
from spark_de.read.state import TableState
from spark_de.spark.errors import on_driver

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

#: How the data source itself shows in a plan, which then does not say what table it reads.
_ANY_TABLE = re.compile(r"RelationV2.*paimon_de")


def marked(frame: DataFrame, state: TableState) -> DataFrame:
    """Whoever asks for a certain version does not mean to see later ones, so that alias names no snapshot."""
    return frame.alias(
        "paimon_version" if state.is_time_travel else f"{_prefix(state.log)}{state.snapshot_id}"
    )


def state_seen(frame: DataFrame, state: TableState) -> TableState | None:
    """The oldest state of this table on which the DataFrame may depend. None if it does not read the table."""
    with on_driver():
        plan = analysed_plan(frame)
    ids = [int(each) for each in re.findall(f"{_prefix(state.log)}([0-9]+)", plan)]
    if not ids:
        return state if _ANY_TABLE.search(plan) else None
    oldest = min(ids)
    if oldest == state.snapshot_id:
        return state
    snapshot = state.log.find_snapshot(oldest) if oldest else None
    if oldest and snapshot is None:
        raise CommitConflict(
            f"The DataFrame reads snapshot {oldest} of the table that it is to overwrite, and that snapshot is gone. "
            "Nothing was committed; read the table again."
        )
    return TableState(state.log, snapshot, state.schema)


def _prefix(log: Log) -> str:
    place = f"{log.store.real_root}/{log.prefix}"
    return f"paimon_{hashlib.sha256(place.encode()).hexdigest()[:12]}_snapshot_"
