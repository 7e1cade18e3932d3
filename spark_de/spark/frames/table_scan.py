"""A table in a DataFrame's plan. An alias marks it, so that an action can find it and plan it for the query."""

from __future__ import annotations

import math
import threading
import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from spark_de.layout.splits import Piece, split_into
from spark_de.read.scan import planner
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

PREFIX = "paimon_scan_"

#: Nothing tells when the last plan with an alias is gone. A scan that is forgotten is still read rightly.
_MOST_REMEMBERED = 256
_TASK_ROWS = 2**20

_remembered: WeakKeyDictionary[SparkSession, LRUCache[str, TableScan]] = WeakKeyDictionary()
_lock = threading.Lock()


@dataclass
class TableScan:
    """What a `load` asked for, before any query."""

    state: TableState
    scan: Scan
    #: How many rows there may be, and in how many tasks the general plan reads them.
    rows: int
    tasks: int
    #: Whether even a write gets the rows in row-id order.
    keeps_order: bool
    #: Over Spark Connect. The server finds cached rows by their plan, which must then stay as it is.
    is_cached: bool = False

    @classmethod
    def of(cls, state: TableState, scan: Scan, slots: int, *, keeps_order: bool) -> TableScan:
        # An expiry removes these two at once. The manifests wait for the query, whose filter may spare them.
        state.store.together([lambda: state.manifests, lambda: state.index_files])
        if scan.where and scan.where.columns.intersection(state.schema.partition_keys):
            rows = sum(group.row_count for group in state.groups(scan.where))
        else:
            stored = (state.snapshot and state.snapshot.total_record_count) or 0
            rows = min(stored, state.next_row_id or stored)
        tasks = max(min(slots, rows), math.ceil(rows / _TASK_ROWS), 1)
        return cls(state, scan, rows, tasks, keeps_order)

    def shares(self) -> list[list[Piece]]:
        """The pieces of each task. They depend on no query, since `rand` and `sample` depend on them."""
        pieces = planner.plan_scan(self.state, self.scan.where, for_reading=True)
        shares = split_into(pieces, self.scan.needed, self.tasks)
        return shares + [[]] * (self.tasks - len(shares))


def marked(frame: DataFrame, table: TableScan) -> DataFrame:
    alias = PREFIX + uuid.uuid4().hex
    with _lock:
        _remembered.setdefault(frame.sparkSession, LRUCache(_MOST_REMEMBERED))[alias] = table
    return frame.alias(alias)


def has_scans(spark: SparkSession) -> bool:
    return spark in _remembered


def find(spark: SparkSession, alias: str) -> TableScan | None:
    with _lock:
        return _remembered[spark].get(alias)
