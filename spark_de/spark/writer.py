"""`df.write.format("paimon_de")`. Tasks write files; Spark calls `commit` on the driver."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage

from spark_de.commit.change import Writer
from spark_de.commit.draft import drafted
from spark_de.commit.history import keyed_writer
from spark_de.commit.loop import commit
from spark_de.errors import InvalidInput, NotFound
from spark_de.format import options as table_options
from spark_de.format.arrow_types import to_arrow
from spark_de.format.ddl import parse_names
from spark_de.format.features import check_writable
from spark_de.ops import alter, append, create
from spark_de.read.state import TableState, load_state
from spark_de.spark.errors import SentToWorkers, on_worker
from spark_de.spark.options import Options
from spark_de.spark.types import fields_from_spark, to_arrow_schema
from spark_de.spark.zones import needs_zone
from spark_de.tasks import LocalRunner
from spark_de.write.rolling import NewGroup, check_rows, write_rows
from spark_de.write.target import Target

if TYPE_CHECKING:
    from pyspark.sql.types import StructType

#: The table options that one write may override, as they only shape its own files.
_PER_WRITE = {
    option.key
    for option in (
        *(table_options.TARGET_FILE_SIZE, table_options.TARGET_FILE_ROWS, table_options.ROW_GROUP_SIZE),
        *(table_options.COMPRESSION, table_options.ZSTD_LEVEL, table_options.STATS_MODE),
        *(table_options.BLOB_FILE_SIZE, table_options.VECTOR_FILE_SIZE, table_options.BLOCK_SIZE),
    )
}


@dataclass
class Written(WriterCommitMessage):
    groups: list[NewGroup]


class Destination:
    """The table of a batch or streaming write, created here if it is absent."""

    def __init__(self, options: Options, schema: StructType, overwrite: bool) -> None:
        self.state = _open(options, schema)
        rows = to_arrow_schema(schema)
        table = self.state.schema
        given = check_rows(table, rows)
        zone = options.get("timeZone")
        for field_id, position in given.items():
            if (
                zone is None
                and rows.types[position] != pa.null()
                and _zoned(rows.types[position]) != _zoned(to_arrow(table.by_id[field_id].type))
            ):
                raise needs_zone(f"Storing {rows.types[position]} in `{table.by_id[field_id].name}`")
        tuned = replace(table, options={**table.options, **options.table_options})
        check_writable(tuned)
        self.target = Target(self.state.store, tuned, zone or "UTC")
        dynamic = (
            options.parsed("partitionOverwriteMode", table_options.one_of("static", "dynamic")) == "dynamic"
        )
        self.mode: append.Mode = "append" if not overwrite else "dynamic" if dynamic else "overwrite"

    def write(self, batches: Iterable[pa.RecordBatch]) -> Written:
        with on_worker():
            return Written(write_rows(self.target, batches))

    def commit(self, messages: list[Any], writer: Writer | None) -> None:
        change = append.new_rows(self.state, (group for each in messages for group in each.groups), self.mode)
        commit(replace(change, writer=writer), LocalRunner())

    def abort(self, messages: list[Any]) -> None:
        """If every task finished, it was the commit that failed, and it may have landed all the same."""
        if None in messages:
            self.target.discard(
                file for each in filter(None, messages) for group in each.groups for file in group
            )


def _zoned(of: pa.DataType) -> int:
    """How many instants a type holds. Storing one as anything else, or the reverse, needs a zone."""
    own = pa.types.is_timestamp(of) and of.tz is not None
    return own + sum(_zoned(of.field(index).type) for index in range(of.num_fields))


def _open(options: Options, schema: StructType) -> TableState:
    log = options.log()
    partition = options.get("partition")
    keys = parse_names(partition) if partition else []
    with suppress(NotFound):
        return _existing(load_state(log), options, schema, keys)
    create.create(
        log, create.define(fields_from_spark(schema), keys, create.new_options(log, options.table_options))
    )
    return _existing(load_state(log), options, schema, keys)


def _existing(state: TableState, options: Options, schema: StructType, keys: list[str]) -> TableState:
    table = state.schema
    check_writable(table)
    state.store.check_writable()
    if keys and [key.lower() for key in keys] != [key.lower() for key in table.partition_keys]:
        own = ", ".join(table.partition_keys) or "nothing"
        raise InvalidInput(
            f"The table is partitioned by {own}, not by {', '.join(keys)}. Drop the `partition` option."
        )
    for key, value in options.table_options.items():
        if key not in _PER_WRITE and table.options.get(key, "").lower() != value.lower():
            raise InvalidInput(
                f"The table exists, and its `{key}` is not {value!r}. Change it with set_options."
            )
    if options.parsed("mergeSchema", table_options.flag):
        fields = fields_from_spark(schema)
        return drafted(state, lambda latest: alter.add_missing(latest.schema, fields))
    return state


class BatchWriter(SentToWorkers, DataSourceArrowWriter):
    def __init__(self, given: Mapping[str, str], schema: StructType, overwrite: bool) -> None:
        options = Options(given)
        self._writer = keyed_writer(options.get("idempotencyKey"))
        self._destination = Destination(options, schema, overwrite)

    def write(self, iterator: Iterable[pa.RecordBatch]) -> Written:
        return self._destination.write(iterator)

    def commit(self, messages: list[Any]) -> None:
        self._destination.commit(messages, self._writer)

    def abort(self, messages: list[Any]) -> None:
        self._destination.abort(messages)
