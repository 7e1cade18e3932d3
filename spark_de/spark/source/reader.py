"""`spark.read.format("paimon_de")`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition

from spark_de.errors import InvalidInput
from spark_de.format import options as table_options
from spark_de.format.arrow_types import arrow_schema
from spark_de.internals.spark import to_arrow_schema
from spark_de.layout.splits import Piece, split
from spark_de.ops import changes, system_tables
from spark_de.ops.refs import parse_time
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState, first_version_since, load_state, version_at_time, version_in_text
from spark_de.spark.errors import SentToWorkers, on_worker
from spark_de.spark.frames.columns import spark_schema
from spark_de.spark.source import settings, task_settings
from spark_de.spark.source.feed import Feed, FeedReader
from spark_de.spark.source.options import FOR_WRITES, Options
from spark_de.spark.source.zones import in_any_zone
from spark_de.spark.types import to_spark_batches, to_spark_schema
from spark_de.tasks import cpu_count

if TYPE_CHECKING:
    from pyspark.sql.types import StructType

_FOR_WRITES = "is for writes. Leave it out of a read, which filters by `where`."


class Request:
    """A read's options, resolved against one snapshot."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.options = Options(given)
        self.options.refuse(FOR_WRITES, _FOR_WRITES)
        path, self.system = system_tables.split_name(self.options.path)
        self.is_feed = self.options.is_on("readChangeFeed")
        if self.is_feed:
            self.options.refuse(
                ("versionAsOf", "timestampAsOf", "where", "maxRowsPerTrigger", "skipChangeCommits"),
                "does not apply to the change feed. Leave it out.",
            )
            if self.system:
                raise InvalidInput(f"${self.system} is a system table, which has no change feed.")
        else:
            self.options.refuse(("endingVersion", "endingTimestamp"), "needs `readChangeFeed`.")
        self.state = self._pin(path)
        self._check_partition()
        for key, value in self.options.table_options.items():
            if key not in settings.VERSION_KEYS and self.state.schema.options.get(key) != value:
                raise InvalidInput(
                    f"`{key}` is not a read option of paimon_de. See its options in the manual."
                )

    def _check_partition(self) -> None:
        """It may only repeat the table's partitioning, as the options that created the table do."""
        named = [name.strip(" `").lower() for name in (self.options.get("partition") or "").split(",")]
        if named != [key.lower() for key in self.state.schema.partition_keys]:
            self.options.refuse(["partition"], _FOR_WRITES)

    def _pin(self, path: str) -> TableState:
        """The feed has the schema of its last snapshot."""
        log = self.options.log(path)
        names = ("endingVersion", "endingTimestamp") if self.is_feed else ("versionAsOf", "timestampAsOf")
        version, moment = map(self.options.get, names)
        if version is not None and moment is not None:
            raise InvalidInput(f"Give either `{names[0]}` or `{names[1]}`, not both.")
        paimons = {
            key: text for key, text in self.options.table_options.items() if key in settings.VERSION_KEYS
        }
        if paimons and (version or moment):
            raise InvalidInput(f"`{min(paimons)}` chooses a version too. Leave it out.")
        if moment is not None:
            return load_state(log, version_at_time(log, self._millis(names[1])))
        if version is not None:
            return load_state(log, version_in_text(log, version))
        chosen = paimons or self.options.settings(log)
        pinned = in_any_zone(self.options, "`scan.timestamp`", partial(settings.version, log, chosen))
        return load_state(log, pinned)

    def _millis(self, option: str) -> int:
        return in_any_zone(self.options, f"`{option}`", partial(parse_time, str(self.options.get(option))))

    def first_version(self) -> int | None:
        """The snapshot with which a stream or the feed starts. Delta's first version, 0, is our 1."""
        given = self.options.get("startingVersion")
        if self.options.get("startingTimestamp") is not None:
            self.options.refuse(["startingVersion"], "cannot stand beside `startingTimestamp`. Keep one.")
            return first_version_since(self.state.log, self._millis("startingTimestamp"))
        if given is not None and given.lower() == "latest":
            return self.state.snapshot_id + 1
        return 1 if given == "0" else self.options.parsed("startingVersion", table_options.count)

    @property
    def is_metadata(self) -> bool:
        return self.system not in (None, system_tables.ROW_TRACKING)

    def spark_schema(self) -> StructType:
        if self.is_metadata:
            return to_spark_schema(self._metadata(empty=True).schema)
        if self.is_feed:
            return to_spark_schema(self.feed().layout)
        scan = self.scan()
        blobs = ", ".join(f"`{field.name}`" for field in scan.fields if field.type.has_blobs)
        if blobs and not scan.descriptors and self.options.get("columns") is None:
            # This process is Spark's, and has no warning filters.
            print(
                f"spark-de: Spark will read every BLOB in {blobs}, even for a query that does not use them. "
                "Call spark_de.extend(spark) first, or name the columns you need with `columns`.",
                file=sys.stderr,
            )
        return spark_schema(scan)

    def scan(self, wanted: StructType | None = None) -> Scan:
        """With `wanted`, its columns, which must have the table's types."""
        schema = self.state.schema
        where = self.options.get("where")
        columns = self.options.get("columns") if wanted is None else wanted.fieldNames()
        fields = query.select(schema, columns)
        if columns is None and self.system == system_tables.ROW_TRACKING:
            fields += query.select(schema, ["_ROW_ID", "_SEQUENCE_NUMBER"])
        condition = in_any_zone(self.options, "`where`", lambda zone: query.bind_filter(schema, where, zone))
        descriptors = query.wants_descriptors(schema, self.options.get("blobs"))
        scan = Scan(self.state.store, schema, fields, condition, descriptors=descriptors)
        if wanted is None:
            return scan
        for own, theirs in zip(to_spark_schema(scan.arrow_schema), wanted, strict=False):
            if own.dataType.simpleString().lower() != theirs.dataType.simpleString().lower():
                raise InvalidInput(
                    f"`{own.name}` has the type {own.dataType.simpleString()} in the table, not "
                    f"{theirs.dataType.simpleString()}. Leave the schema out."
                )
        return scan

    def session_check(self) -> Callable[[], None]:
        """For tasks to call: they alone see the settings of a session that is not extended."""
        return partial(task_settings.check_read, self.options, self.state.log)

    def feed(self) -> Feed:
        return Feed(changes.feed_scan(self.state, self.options.get("columns"), self.options.get("blobs")))

    def check_batch(self) -> None:
        self.options.refuse(["maxRowsPerTrigger"], "is for readStream. For fewer rows, call limit().")
        self.options.refuse(["skipChangeCommits"], "is for readStream. Leave it out.")
        if not self.is_feed:
            self.options.refuse(
                ("startingVersion", "startingTimestamp"),
                "is for a stream, or for a read with `readChangeFeed`.",
            )
        elif (first := self.first_version()) is None:
            raise InvalidInput("The change feed needs the option `startingVersion` or `startingTimestamp`.")
        elif first > self.state.snapshot_id + 1:
            raise InvalidInput(
                f"The change feed is to start with snapshot {first}, but ends with {self.state.snapshot_id}."
            )

    def reader(self, wanted: StructType) -> DataSourceReader:
        self.check_batch()
        if self.is_feed:
            versions = range(self.first_version() or 1, self.state.snapshot_id + 1)
            return FeedReader(self.feed(), self.state.log, versions, wanted, self.session_check())
        if self.is_metadata:
            return _MetadataReader(self._metadata(empty=False).select(wanted.fieldNames()))
        return _Reader(self, self.scan(wanted), to_arrow_schema(wanted))

    def _metadata(self, empty: bool) -> pa.Table:
        name = str(self.system)
        columns = self.options.get("columns")
        where = self.options.get("where")
        if columns is not None or where is not None:
            raise InvalidInput(
                f"`columns` and `where` do not apply to ${name}. Use select() and where() on it."
            )
        return (
            arrow_schema(system_tables.system_fields(name)).empty_table()
            if empty
            else system_tables.system_table(self.state, name)
        )


def partitions(scan: Scan, pieces: Sequence[Piece]) -> list[InputPartition]:
    """Spark does not tell a source how many cores it has, so the driver's stand in as the least."""
    return list(map(InputPartition, split(pieces, scan.needed, scan.schema, cpu_count(), cut=True)))


def read(scan: Scan, layout: pa.Schema, partition: InputPartition | None) -> Iterator[pa.RecordBatch]:
    """With no partitions, Spark calls this once with None."""
    with on_worker():
        yield from to_spark_batches(scan.batches(partition.value or () if partition else ()), layout)


class _Reader(SentToWorkers, DataSourceReader):
    """It has no `pushFilters`: Spark keeps the last filtered plan on a loaded DataFrame, so a later
    query on it would lose the rows that an earlier one's filter let us skip."""

    def __init__(self, request: Request, scan: Scan, layout: pa.Schema) -> None:
        self._state = request.state
        self._check_session = request.session_check()
        self._scan = scan
        self._layout = layout

    def partitions(self) -> list[InputPartition]:
        return partitions(self._scan, planner.plan_scan(self._state, self._scan.where, for_reading=True))

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        self._check_session()
        return read(self._scan, self._layout, partition)


class _MetadataReader(SentToWorkers, DataSourceReader):
    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return to_spark_batches(self._table.to_batches())
