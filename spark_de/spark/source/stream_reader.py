"""`spark.readStream.format("paimon_de")`: appended rows or the change feed, once each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options as table_options
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.internals.spark import to_arrow_schema
from spark_de.ops import stream
from spark_de.ops.stream import Offset
from spark_de.spark.errors import SentToWorkers
from spark_de.spark.source import settings
from spark_de.spark.source.reader import Request, partitions, read

if TYPE_CHECKING:
    from pyspark.sql.types import StructType

try:
    from pyspark.sql.streaming.datasource import SupportsTriggerAvailableNow
except ImportError:  # before Spark 4.2, which also never says where a batch starts
    _BASES: Any = (DataSourceStreamReader,)
else:
    _BASES = (DataSourceStreamReader, SupportsTriggerAvailableNow)


class StreamReader(SentToWorkers, *_BASES):  # type: ignore[misc]
    def __init__(self, request: Request, schema: StructType) -> None:
        options = request.options
        is_pinned = any(
            map(options.get, ("versionAsOf", "timestampAsOf", "endingVersion", "endingTimestamp"))
        )
        paimons = options.table_options | options.settings(request.state.log)
        if request.is_metadata or is_pinned or paimons.keys() & settings.VERSION_KEYS:
            raise InvalidInput(
                "A stream follows a table's rows. To begin in its past, set `startingVersion`."
            )
        if not table_options.DATA_EVOLUTION(request.state.schema.options):
            raise Unsupported("Streaming needs a table with `data-evolution.enabled`, whose rows have ids.")
        self._check_session = request.session_check()
        self._skips_changes = options.is_on("skipChangeCommits")
        self._log = request.state.log
        self._feed = request.feed() if request.is_feed else None
        self._scan = self._feed.scan if self._feed else request.scan(schema)
        self._layout = self._feed.checked_layout(schema) if self._feed else to_arrow_schema(schema)
        self._most_rows = options.parsed("maxRowsPerTrigger", table_options.count)
        if self._most_rows and len(_BASES) == 1:
            raise Unsupported("`maxRowsPerTrigger` needs Spark 4.2 or later. Drop the option.")
        self._first = request.first_version()
        self._last: list[Snapshot | None] = []

    def initialOffset(self) -> dict[str, Any]:
        return (stream.start_at(self._log, self._first) if self._first else Offset())._asdict()

    def prepareForTriggerAvailableNow(self) -> None:
        self._last = [self._log.latest_snapshot()]

    def latestOffset(self, start: dict[str, Any] | None = None, limit: object = None) -> dict[str, Any]:
        last = self._last[0] if self._last else self._log.latest_snapshot()
        at = Offset(**start) if start else None
        return stream.advance(self._log, self._scan.schema, at, last, self._most_rows)._asdict()

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> list[InputPartition]:
        if self._feed:
            steps = stream.changes_between(self._log, self._scan, Offset(**start), Offset(**end))
            return self._feed.partitions(steps)
        pieces = stream.between(
            self._log, self._scan, Offset(**start), Offset(**end), skip_changes=self._skips_changes
        )
        return partitions(self._scan, pieces) or [InputPartition(None)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        self._check_session()
        if self._feed:
            return self._feed.read(partition, self._layout)
        return read(self._scan, self._layout, partition)
