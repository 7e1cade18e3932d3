"""A stream of appended rows, without Spark."""

from spark_de.ops import stream
from spark_de.read.scan import query
from spark_de.read.scan.rows import Scan
from spark_de.table.context import context_of


class Follower:
    """Delivers the rows of a table batch by batch, as `readStream` does."""

    def __init__(self, table, columns=None, *, where=None, limit=None, skip_changes=False):
        self._table = table
        self.columns = columns
        self._where = where
        self._limit = limit
        self._skip_changes = skip_changes
        self.offset = stream.Offset()
        self.rows = []

    def drain(self):
        """Gives all rows so far, as tuples."""
        state = context_of(self._table).state()
        where = query.bind_filter(state.schema, self._where, "UTC")
        scan = Scan(state.store, state.schema, query.select(state.schema, self.columns), where)
        while True:
            end = stream.advance(state.log, state.schema, self.offset, state.snapshot, self._limit)
            if end == self.offset:
                return self.rows
            pieces = stream.between(state.log, scan, self.offset, end, skip_changes=self._skip_changes)
            batch = [tuple(row.values()) for part in scan.batches(pieces) for row in part.to_pylist()]
            assert self._limit is None or len(batch) <= self._limit
            self.rows += batch
            self.offset = end
