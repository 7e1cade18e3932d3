"""The source of a MERGE as a DataFrame."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from spark_de.errors import CommitConflict, Error
from spark_de.format.nested import as_array
from spark_de.format.schema import Schema
from spark_de.format.types import Field, quote
from spark_de.ops.edit_plan import cut_to
from spark_de.ops.source import MOST_KEYS
from spark_de.spark import versions
from spark_de.spark.errors import on_driver
from spark_de.spark.frame import arrow_frame
from spark_de.spark.parts import map_parts
from spark_de.spark.runner import for_each_partition
from spark_de.spark.types import fields_from_spark, to_arrow_schema
from spark_de.storage import Store
from spark_de.values.conform import conform
from spark_de.write import sidecar

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType


class FrameSource:
    """A `Source`. Its keys may be asked for only once it is stored, as it must be evaluated just once."""

    def __init__(self, frame: DataFrame, store: Store) -> None:
        self.frame = frame
        self._store = store
        self._scratch: str | None = None
        with on_driver():
            self.names = list(frame.columns)

    def arrow_type(self, name: str) -> pa.DataType:
        field = self._schema_of(name)
        is_collated = not getattr(field[0].dataType, "isUTF8BinaryCollation", lambda: True)()
        return pa.null() if is_collated else to_arrow_schema(field).types[0]  # its equality is not plain

    def new_column(self, name: str) -> Field:
        return fields_from_spark(self._schema_of(name))[0]

    def store(self) -> None:
        from pyspark.errors import PySparkException

        try:
            self.frame = self.frame.localCheckpoint()
        except PySparkException:
            if _has_checkpoints(self.frame.sparkSession):  # then it is the source that failed
                raise
            self._store_in_files()

    def release(self) -> None:
        if self._scratch:
            with suppress(Error):  # orphan removal knows such files
                self._store.delete_tree(self._scratch)

    def _store_in_files(self) -> None:
        """For serverless compute, which caches nothing."""
        self._scratch = f"{sidecar.ROOT}/scratch/{uuid.uuid4().hex}"
        schema = self.frame.schema
        written = for_each_partition(self.frame, partial(_write_files, self._store, self._scratch))
        rows = sum(count for _, count in written)
        parts = [paths for paths, _ in written if paths]
        self.frame = map_parts(
            self.frame.sparkSession, parts, partial(_read_files, self._store), schema, rows=rows
        )

    def key_values(self, name: str) -> pa.Array:
        from pyspark.sql import functions as F

        column = self.frame.select(F.col(quote(name)).alias("key")).dropna()
        values = as_array(column.distinct().limit(MOST_KEYS + 1).toArrow()["key"])
        if len(values) <= MOST_KEYS:
            return values
        ends = column.agg(F.min("key"), F.max("key")).toArrow()
        return pa.concat_arrays([values, *map(as_array, ends.columns)])

    def _schema_of(self, name: str) -> StructType:
        from pyspark.sql.types import StructType

        return StructType([self.frame.schema[name]])


def _has_checkpoints(spark: SparkSession) -> bool:
    from pyspark.errors import PySparkException

    try:
        spark.range(1).localCheckpoint()
    except PySparkException:
        return False
    return True


def _write_files(store: Store, folder: str, batches: Iterable[pa.RecordBatch]) -> tuple[list[str], int]:
    """The paths of the files, and the number of their rows."""
    paths = []
    rows = 0
    for batch in batches:
        paths.append(f"{folder}/{uuid.uuid4().hex}.arrows")
        sidecar.write_table(store, paths[-1], pa.Table.from_batches([batch]))
        rows += len(batch)
    return paths, rows


def _read_files(store: Store, paths: list[str]) -> Iterator[pa.RecordBatch]:
    for path in paths:
        table = sidecar.read_table(store, path)
        if table is None:
            raise CommitConflict("The stored source was removed while the MERGE ran. Run it again.")
        yield from table.to_batches()


def as_frame(spark: SparkSession, table: pa.Table, schema: Schema) -> DataFrame:
    """Lists that are all empty, and members that are all NULL, have no type; they take the table's."""
    fields = {field.name.lower(): field for field in schema.fields}
    for index, given in enumerate(table.schema):
        if _has_untyped_part(given.type) and (field := fields.get(given.name.lower())):
            of = replace(cut_to(field, given.type).type, nullable=True)
            values = conform(table.column(index), of, given.name, versions.time_zone(spark))
            table = table.set_column(index, given.name, values)
    return arrow_frame(spark, table)


def _has_untyped_part(of: pa.DataType) -> bool:
    parts = [of.field(index).type for index in range(of.num_fields)]
    return any(pa.types.is_null(part) or _has_untyped_part(part) for part in parts)
