"""`df.write.format("paimon_de")`. Tasks write files; Spark calls `commit` on the driver."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage

from spark_de.commit.change import Writer
from spark_de.commit.draft import drafted
from spark_de.commit.loop import commit
from spark_de.commit.writers import committed_as, keyed_writer
from spark_de.errors import CommitConflict, InvalidInput, NotFound
from spark_de.format import options as table_options
from spark_de.format.arrow_types import to_arrow
from spark_de.format.ddl import parse_names
from spark_de.format.features import check_writable
from spark_de.internals.spark import to_arrow_schema
from spark_de.ops import alter, append, create, replace_where
from spark_de.read.state import TableState, load_state
from spark_de.spark.errors import SentToWorkers, on_driver, on_worker
from spark_de.spark.runner.spark_runner import SparkRunner, for_each_partition
from spark_de.spark.source import settings, task_settings
from spark_de.spark.source.options import FOR_READS, Options
from spark_de.spark.source.provenance import state_seen
from spark_de.spark.source.replacing import with_columns_of
from spark_de.spark.source.zones import in_any_zone, needs_zone
from spark_de.spark.types import fields_from_spark
from spark_de.tasks import LocalRunner, Runner
from spark_de.write.rolling import NewGroup, check_rows, write_rows
from spark_de.write.target import Target

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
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
    #: Where the task wrote, if the session's settings chose otherwise than the options.
    destination: Destination | None = None
    #: That of the streaming query, if the task is part of one.
    query_id: str | None = None


class Destination:
    """The table of a batch or streaming write, created here if it is absent."""

    def __init__(self, options: Options, schema: StructType, overwrite: bool) -> None:
        _check_together(options, overwrite)
        self._options = options
        self._given_schema = schema
        self.state = _open(options, schema)
        rows = to_arrow_schema(schema)
        table = self.state.schema
        given = check_rows(table, rows)
        types = rows.types
        zone = options.get("timeZone")
        for field_id, position in given.items():
            if (
                zone is None
                and types[position] != pa.null()
                and _zoned(types[position]) != _zoned(to_arrow(table.by_id[field_id].type))
            ):
                raise needs_zone(f"Storing {types[position]} in `{table.by_id[field_id].name}`")
        tuned = replace(table, options={**table.options, **self.state.log.overrides, **options.table_options})
        check_writable(tuned)
        self.target = Target(self.state.store, tuned, zone or "UTC")
        dynamic = (
            options.parsed("partitionOverwriteMode", table_options.one_of("static", "dynamic")) == "dynamic"
        )
        self.mode: append.Mode = "append" if not overwrite else "dynamic" if dynamic else "overwrite"
        self._where = options.get("replaceWhere")
        if self._where is not None:
            in_any_zone(options, "`replaceWhere`", partial(replace_where.bind, self.state, self._where))

    def write(self, batches: Iterable[pa.RecordBatch]) -> Written:
        with on_worker():
            return Written(write_rows(self.target, batches))

    def write_as_session_says(self, batches: Iterable[pa.RecordBatch], *, is_stream: bool) -> Written:
        """Spark shows a data source none of the session's settings, but its tasks can see them."""
        with on_worker():
            # A stream that overwrites gives the whole table each time.
            may_be_dynamic = self.mode == "overwrite" and not is_stream
            defaults = task_settings.as_write_options(
                self._options, self.state.log, may_be_dynamic=may_be_dynamic
            )
            chosen = None
            if defaults:
                options = self._options.with_defaults(defaults)
                chosen = Destination(options, self._given_schema, overwrite=self.mode != "append")
        groups = (chosen or self).write(batches).groups
        return Written(groups, chosen, task_settings.query_id())

    def as_chosen(self, messages: list[Any]) -> Destination:
        """Where the tasks of `write_as_session_says` wrote."""
        chosen = [each.destination for each in messages if each and each.destination]
        if any(each.state.schema != chosen[0].state.schema for each in chosen):
            self._discard(messages)
            raise CommitConflict(
                "The schema changed while this write ran. Nothing was committed; run it again."
            )
        return min(chosen, key=lambda each: each.state.snapshot_id, default=self)

    def commit(
        self,
        messages: list[Any],
        writer: Writer | None,
        seen: TableState | None,
        runner: Runner | None = None,
    ) -> None:
        """`seen` is the state of the table from which the rows may have been computed."""
        groups = [group for each in messages for group in each.groups]
        runner = runner or LocalRunner(time_zone=self.target.time_zone)
        log = self.state.log
        if committed_as(log, log.latest_snapshot(), writer):  # which must not change the schema either
            self._discard(messages)
            return
        if self._where is None:
            change = append.new_rows(self.state, groups, self.mode, seen)
        else:
            change = replace_where.stage(self.state, groups, self._where, runner, seen)
        commit(replace(change, writer=writer), runner)

    def abort(self, messages: list[Any]) -> None:
        """If every task finished, it was the commit that failed, and it may have landed all the same."""
        if None in messages:
            self._discard(messages)

    def _discard(self, messages: list[Any]) -> None:
        self.target.discard(
            file for each in filter(None, messages) for group in each.groups for file in group
        )


def _zoned(of: pa.DataType) -> int:
    """How many instants a type holds. Storing one as anything else, or the reverse, needs a zone."""
    own = pa.types.is_timestamp(of) and of.tz is not None
    return own + sum(_zoned(of.field(index).type) for index in range(of.num_fields))


def _check_together(options: Options, overwrite: bool) -> None:
    options.refuse(["where"], "is for reads. To replace only some rows, use `replaceWhere`.")
    options.refuse(FOR_READS, "is for reads. Leave it out of a write.")
    chosen = {
        "`replaceWhere`": options.get("replaceWhere") is not None,
        "`overwriteSchema`": overwrite and options.is_on("overwriteSchema"),
        "dynamic overwrite": (options.get("partitionOverwriteMode") or "").lower() == "dynamic",
    }
    names = [name for name, is_chosen in chosen.items() if is_chosen]
    if len(names) > 1:
        raise InvalidInput(f"A write cannot have both {names[0]} and {names[1]}. Keep one of them.")
    if not overwrite:
        options.refuse(["replaceWhere"], 'is for mode("overwrite").')
        if options.is_on("overwriteSchema"):
            raise InvalidInput(
                '`overwriteSchema` is for mode("overwrite"). To add columns, use `mergeSchema`.'
            )


def create_table(options: Options, schema: StructType) -> bool:
    """False if there is one already."""
    log = options.log()
    given = create.new_options(log, options.table_options)
    first = create.define(fields_from_spark(schema), _partition_keys(options), given, options.get("comment"))
    return create.create(log, first)


def _partition_keys(options: Options) -> list[str]:
    return parse_names(text) if (text := options.get("partition")) else []


def _open(options: Options, schema: StructType) -> TableState:
    log = options.log()
    settings.check_unpinned(options.settings(log))
    with suppress(NotFound):
        return _existing(load_state(log), options, schema)
    create_table(options, schema)
    return _existing(load_state(log), options, schema)


def _existing(state: TableState, options: Options, schema: StructType) -> TableState:
    table = state.schema
    keys = _partition_keys(options)
    check_writable(table)
    state.log.check_keeper()
    state.store.check_writable()
    if keys and [key.lower() for key in keys] != [key.lower() for key in table.partition_keys]:
        own = ", ".join(table.partition_keys) or "nothing"
        raise InvalidInput(
            f"The table is partitioned by {own}, not by {', '.join(keys)}. "
            "Its partitioning cannot change, so leave that out."
        )
    for key, value in options.table_options.items():
        if key not in _PER_WRITE and table.options.get(key, "").lower() != value.lower():
            raise InvalidInput(
                f"The table exists, and its `{key}` is not {value!r}. Change it with set_options."
            )
    if options.is_on("overwriteSchema"):
        return drafted(state, lambda latest: with_columns_of(latest.schema, schema))
    merges = options.parsed("mergeSchema", table_options.flag)
    if merges is None:
        merges = settings.merges_schema(options.settings(state.log), table.options)
    if merges:
        fields = fields_from_spark(schema)
        return drafted(state, lambda latest: alter.add_missing(latest.schema, fields))
    return state


def _writer_of(options: Options) -> Writer | None:
    options.refuse(["commitUser"], "is for writeStream. To write only once, give `idempotencyKey`.")
    app = options.get("txnAppId")
    version = options.parsed("txnVersion", table_options.integer)
    if app is None and version is None:
        return keyed_writer(options.get("idempotencyKey"))
    if not app or version is None or version < 0:
        raise InvalidInput("Give both `txnAppId`, a name, and `txnVersion`, a whole number from 0 on.")
    options.refuse(["idempotencyKey"], "cannot stand beside `txnAppId`. Keep one of them.")
    return Writer(f"spark-de-app-{app}", version)


def save(frame: DataFrame, options: Options, overwrite: bool) -> None:
    """What Spark does with a `BatchWriter`, but without the Python processes that it starts to plan and commit."""
    writer = _writer_of(options)
    with on_driver():
        destination = Destination(options, frame.schema, overwrite)
    seen = state_seen(frame, destination.state) if overwrite else None
    messages = for_each_partition(frame, destination.write)
    destination.commit(messages, writer, seen, SparkRunner(frame.sparkSession))


def _fills_a_new_catalog_table() -> bool:
    """Only a task can tell `saveAsTable` from `save`: its write runs inside the command that creates the table.

    A stream's batches are nested too, and on Databricks it is not known what else is.
    """
    task = TaskContext.get()
    if task is None or task_settings.query_id() or "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return False
    return task.getLocalProperty("spark.sql.execution.root.id") not in (
        None,
        task.getLocalProperty("spark.sql.execution.id"),
    )


class BatchWriter(SentToWorkers, DataSourceArrowWriter):
    def __init__(self, given: Mapping[str, str], schema: StructType, overwrite: bool) -> None:
        options = Options(given)
        self._writer = _writer_of(options)
        self._destination = Destination(options, schema, overwrite)

    def write(self, iterator: Iterable[pa.RecordBatch]) -> Written:
        if _fills_a_new_catalog_table():
            raise InvalidInput(
                "Spark would forget this table's path, so it could not be read back by its name. Call "
                "spark_de.extend(spark) before saveAsTable, or write with save(path)."
            )
        return self._destination.write_as_session_says(iterator, is_stream=False)

    def commit(self, messages: list[Any]) -> None:
        planned = self._destination.state
        destination = self._destination.as_chosen(messages)
        # Nothing tells a data source's writer whether the query reads the table.
        seen = planned if planned.log.branch == destination.state.log.branch else destination.state
        destination.commit(messages, self._writer, seen)

    def abort(self, messages: list[Any]) -> None:
        self._destination.abort(messages)
