"""The change feed for Spark, with the columns and the kinds of change that Delta's has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition

from spark_de.catalog.log import Log
from spark_de.errors import InvalidInput
from spark_de.format import options
from spark_de.internals.spark import to_arrow_schema
from spark_de.layout.splits import pack, sizer
from spark_de.ops import changes
from spark_de.ops.changes import Step
from spark_de.read.scan.rows import Scan
from spark_de.read.state import find_version
from spark_de.spark.errors import SentToWorkers, on_worker
from spark_de.spark.types import to_spark_batches, to_spark_schema
from spark_de.tasks import cpu_count

if TYPE_CHECKING:
    from pyspark.sql.types import StructType

_KINDS = {"preimage": "update_preimage", "update": "update_postimage"}
_VERSION = pa.field("_commit_version", pa.int64())
_TIME = pa.field("_commit_timestamp", pa.timestamp("us", "UTC"))


class Feed:
    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        row_id, *columns = scan.arrow_schema
        added = [changes.CHANGE_TYPE, _VERSION, _TIME, row_id, changes.CHANGED_COLUMNS]
        self.layout = changes.feed_layout(columns, added)

    def checked_layout(self, wanted: StructType) -> pa.Schema:
        if wanted.simpleString() != to_spark_schema(self.layout).simpleString():
            raise InvalidInput("The change feed takes no schema. Choose its columns with `columns`.")
        return to_arrow_schema(wanted)

    def steps(self, log: Log, versions: range) -> Iterator[Step]:
        first = find_version(log, versions.start - 1) if versions.start > 1 else None
        return changes.plan(log, self.scan, first, (find_version(log, each) for each in versions))

    def partitions(self, steps: Iterable[Step]) -> list[InputPartition]:
        listed = list(steps)
        size = sizer(self.scan.fields)
        sizes = [size(step.group) for step in listed]
        count = max(cpu_count(), sum(sizes) // options.SPLIT_SIZE(self.scan.schema.options))
        return [InputPartition(share) for share in pack(listed, sizes, count)] or [InputPartition([])]

    def read(self, partition: InputPartition, layout: pa.Schema) -> Iterator[pa.RecordBatch]:
        with on_worker():
            for step in partition.value:
                yield from to_spark_batches(self._batches(step), layout)

    def _batches(self, step: Step) -> Iterator[pa.RecordBatch]:
        constants = [
            pa.scalar(step.snapshot_id, _VERSION.type),
            pa.scalar(step.time_millis * 1000, _TIME.type),
        ]
        for kind, rows, names in changes.run(self.scan, step, preimages=True):
            row_ids, *columns = rows.columns
            about = [pa.repeat(each, len(rows)) for each in (_KINDS.get(kind, kind), *constants)]
            batch = pa.record_batch([*columns, *about, row_ids, names], names=self.layout.names)
            yield from changes.loaded(self.scan, batch)


class FeedReader(SentToWorkers, DataSourceReader):
    def __init__(
        self, feed: Feed, log: Log, versions: range, wanted: StructType, check_session: Callable[[], None]
    ) -> None:
        self._feed = feed
        self._check_session = check_session
        self._log = log
        self._versions = versions
        self._layout = feed.checked_layout(wanted)

    def partitions(self) -> list[InputPartition]:
        return self._feed.partitions(self._feed.steps(self._log, self._versions))

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        self._check_session()
        return self._feed.read(partition, self._layout)
