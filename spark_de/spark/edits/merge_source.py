"""The source of a MERGE as a DataFrame."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from spark_de.errors import CommitConflict, Error
from spark_de.format.arrow_types import is_bytes
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import as_array
from spark_de.format.types import Field, quote
from spark_de.internals.spark import is_remote, to_arrow_schema
from spark_de.ops.edit.edit_plan import cut_to
from spark_de.ops.edit.source import MOST_KEYS, LocalSource
from spark_de.spark import analysis, versions
from spark_de.spark.errors import on_driver
from spark_de.spark.frames.frame import arrow_frame
from spark_de.spark.runner.parts import map_parts
from spark_de.spark.runner.spark_runner import for_each_partition
from spark_de.spark.types import fields_from_spark
from spark_de.storage import Store
from spark_de.values.conform import conform
from spark_de.write import sidecar

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructField, StructType

_BROADCAST_LIMIT = "spark.sql.autoBroadcastJoinThreshold"
#: For files, Spark estimates their compressed size.
_COMPRESSION = 2
_FILE_BYTES = 16 * 2**20


class _Files(NamedTuple):
    """What one task stored. `size` is the bytes in memory."""

    paths: list[str]
    rows: int
    size: int


class FrameSource:
    """A `Source`. Its keys may be asked for only once it is stored, as it must be evaluated just once."""

    def __init__(self, frame: DataFrame, store: Store) -> None:
        self.frame = frame
        self._store = store
        self._scratch: str | None = None
        #: Its rows, once they are in the scratch folder.
        self._files: list[_Files] = []
        with on_driver():
            self.names = list(frame.columns)

    def arrow_type(self, name: str) -> pa.DataType:
        field = self._schema_of(name)
        is_collated = not getattr(field[0].dataType, "isUTF8BinaryCollation", lambda: True)()
        return pa.null() if is_collated else to_arrow_schema(field).types[0]  # its equality is not plain

    def new_column(self, name: str) -> Field:
        return fields_from_spark(self._schema_of(name))[0]

    def may_be_fetched(self) -> bool:
        """Not over Spark Connect, where the rows would leave the cluster, nor where broadcasts are off."""
        spark = self.frame.sparkSession
        if is_remote(self.frame) or versions.setting(spark, _BROADCAST_LIMIT) == "-1":
            return False
        fields = self.frame.schema.fields
        return versions.has_default_semantics(spark) and all(map(_compares_plainly, fields))

    def without_rows(self) -> LocalSource:
        return LocalSource(to_arrow_schema(self.frame.schema).empty_table())

    def fetch(self, names: Sequence[str], most_bytes: int) -> LocalSource | None:
        """These columns, if they are small. Spark's estimate may be far too low, so they are stored and measured.

        If they then prove too large, `frame` reads what was stored: the source is still evaluated once.
        """
        with on_driver():
            frame = self.frame.select([quote(name) for name in names])
            schema = to_arrow_schema(frame.schema)
            if not all(map(_has_known_width, schema.types)):
                return None
            if _COMPRESSION * analysis.estimated_bytes(frame) > most_bytes:
                return None
        self.names = list(names)
        self._store_in_files(frame)
        if sum(each.size for each in self._files) > most_bytes:
            self.frame = self._stored_frame(frame.schema)
            return None
        paths = [path for each in self._files for path in each.paths]
        tables = self._store.together([partial(_read_file, self._store, path) for path in paths])
        return LocalSource(pa.concat_tables(tables) if tables else schema.empty_table())

    def store(self) -> None:
        from pyspark.errors import PySparkException

        if self._scratch:
            return
        try:
            self.frame = self.frame.localCheckpoint()
        except PySparkException:
            if _has_checkpoints(self.frame.sparkSession):  # then it is the source that failed
                raise
            self._store_in_files(self.frame)  # serverless compute caches nothing
            self.frame = self._stored_frame(self.frame.schema)

    def release(self) -> None:
        if self._scratch:
            with suppress(Error):  # orphan removal knows such files
                self._store.delete_tree(self._scratch)

    def _store_in_files(self, frame: DataFrame) -> None:
        self._scratch = f"{sidecar.ROOT}/scratch/{uuid.uuid4().hex}"
        self._files = for_each_partition(frame, partial(_write_files, self._store, self._scratch))

    def _stored_frame(self, schema: StructType) -> DataFrame:
        rows = sum(each.rows for each in self._files)
        parts = [each.paths for each in self._files if each.paths]
        return map_parts(self.frame.sparkSession, parts, partial(_read_files, self._store), schema, rows=rows)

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


def _compares_plainly(field: StructField) -> bool:
    """Arrow knows nothing of a collation, nor of the padding of a CHAR."""
    described = field.json()
    return not any(
        mark in described for mark in ("__COLLATIONS", "__CHAR_VARCHAR_TYPE_STRING", "char(", '"udt"')
    )


def _has_known_width(of: pa.DataType) -> bool:
    """Spark takes an embedding or an image for a few bytes."""
    return not pa.types.is_nested(of) and not is_bytes(of)


def _write_files(store: Store, folder: str, batches: Iterable[pa.RecordBatch]) -> _Files:
    paths = []
    rows = 0
    size = 0
    for table in _gathered(batches):
        paths.append(f"{folder}/{uuid.uuid4().hex}.arrows")
        sidecar.write_table(store, paths[-1], table)
        rows += len(table)
        size += table.nbytes
    return _Files(paths, rows, size)


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= _FILE_BYTES:
            yield pa.Table.from_batches(held)
            held = []
            size = 0
    if held:
        yield pa.Table.from_batches(held)


def _read_files(store: Store, paths: list[str]) -> Iterator[pa.RecordBatch]:
    for path in paths:
        yield from _read_file(store, path).to_batches()


def _read_file(store: Store, path: str) -> pa.Table:
    table = sidecar.read_table(store, path)
    if table is None:
        raise CommitConflict("The stored source was removed while the MERGE ran. Run it again.")
    return table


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
