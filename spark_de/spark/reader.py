"""`spark.read.format("paimon_de")`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition

from spark_de import expr
from spark_de.errors import Error, InvalidInput
from spark_de.expr import Expression
from spark_de.format import options as table_options
from spark_de.format.arrow_types import arrow_schema
from spark_de.layout.splits import Piece, split
from spark_de.ops import system_tables
from spark_de.ops.versions import parse_time
from spark_de.read.scan import Scan
from spark_de.read.state import TableState, load_state, version_at_time, version_in_text
from spark_de.scan import planner, query
from spark_de.spark.errors import SentToWorkers, on_worker
from spark_de.spark.options import Options
from spark_de.spark.scan import spark_schema
from spark_de.spark.types import (
    spark_layout,
    to_arrow_schema,
    to_spark_batches,
    to_spark_schema,
)
from spark_de.spark.zones import in_any_zone
from spark_de.tasks import cpu_count

if TYPE_CHECKING:
    from pyspark.sql.types import StructType


class Request:
    """A read's options, resolved against one snapshot."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.options = Options(given)
        path, self.system = system_tables.split_name(self.options.path)
        self.state = self._pin(path)
        for key, value in self.options.table_options.items():
            if self.state.schema.options.get(key) != value:
                raise InvalidInput(
                    f"`{key}` is not a read option of paimon_de. See its options in the manual."
                )

    def _pin(self, path: str) -> TableState:
        log = self.options.log(path)
        version = self.options.get("versionAsOf")
        moment = self.options.get("timestampAsOf")
        if version is not None and moment is not None:
            raise InvalidInput("Give either `versionAsOf` or `timestampAsOf`, not both.")
        if moment is not None:
            millis = in_any_zone(self.options, "`timestampAsOf`", lambda zone: parse_time(moment, zone))
            return load_state(log, version_at_time(log, millis))
        return load_state(log, None if version is None else version_in_text(log, version))

    @property
    def is_metadata(self) -> bool:
        return self.system not in (None, system_tables.ROW_TRACKING)

    def spark_schema(self) -> StructType:
        if self.is_metadata:
            return to_spark_schema(self._metadata(empty=True).schema)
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

    def reader(self, wanted: StructType) -> DataSourceReader:
        if self.is_metadata:
            return _MetadataReader(self._metadata(empty=False).select(wanted.fieldNames()))
        kind = _PushdownReader if self.options.parsed("pushdown", table_options.flag) else _Reader
        return kind(self.state, self.scan(wanted), to_arrow_schema(wanted))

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

    def __init__(self, state: TableState, scan: Scan, layout: pa.Schema) -> None:
        self._state = state
        self._scan = scan
        self._layout = layout
        self._pruning = scan.where

    def partitions(self) -> list[InputPartition]:
        return partitions(self._scan, planner.plan_scan(self._state, self._pruning, for_reading=True))

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return read(self._scan, self._layout, partition)


class _PushdownReader(_Reader):
    def pushFilters(self, filters: list[Any]) -> Iterable[Any]:
        columns = query.expression_schema(self._scan.schema)
        self._pruning = expr.all_of(self._scan.where, *(_translate(each, columns) for each in filters))
        return filters  # they only prune; Spark still applies them


def _translate(pushed: Any, columns: pa.Schema) -> Expression | None:
    kind = type(pushed).__name__
    path = list(getattr(pushed, "attribute", []))
    signs = {
        "EqualTo": "=",
        "LessThan": "<",
        "LessThanOrEqual": "<=",
        "GreaterThan": ">",
        "GreaterThanOrEqual": ">=",
    }
    if len(path) != 1 or path[0] not in columns.names:
        return None
    if kind == "IsNull":
        return expr.is_null(path[0], columns)
    values = list(pushed.value) if kind == "In" else [getattr(pushed, "value", None)]
    of = columns.field(path[0]).type
    if spark_layout(of) != of or not all(type(value) in (int, str, date) for value in values):
        return None
    try:
        if kind in signs:
            return expr.compare(path[0], signs[kind], pa.scalar(values[0], of), columns)
        return expr.is_in(path[0], pa.array(values, of), columns) if kind == "In" else None
    except (Error, pa.ArrowException, OverflowError):
        return None


class _MetadataReader(SentToWorkers, DataSourceReader):
    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return to_spark_batches(self._table.to_batches())
