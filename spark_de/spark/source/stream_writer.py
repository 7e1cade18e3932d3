"""`df.writeStream.format("paimon_de")`: each batch commits once, also when Spark replays it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import datasource

from spark_de.commit.writers import stream_writer
from spark_de.errors import Unsupported
from spark_de.internals.spark import rows_to_arrow
from spark_de.spark.errors import SentToWorkers
from spark_de.spark.source.options import Options
from spark_de.spark.source.writer import Destination, Written

if TYPE_CHECKING:
    from pyspark.sql.types import StructType

# Spark 4.0 hands a streaming writer rows, not Arrow batches.
_ARROW = hasattr(datasource, "DataSourceStreamArrowWriter")
_Base: Any = datasource.DataSourceStreamArrowWriter if _ARROW else datasource.DataSourceStreamWriter


class StreamWriter(SentToWorkers, _Base):
    def __init__(self, given: Mapping[str, str], schema: StructType, overwrite: bool) -> None:
        options = Options(given)
        options.refuse(
            ("replaceWhere", "overwriteSchema", "txnAppId", "txnVersion"),
            "is not for a stream. Use foreachBatch.",
        )
        options.refuse(["idempotencyKey"], "is not for a stream, which commits each batch once by itself.")
        self._schema = schema
        self._name = options.get("commitUser")
        self._destination = Destination(options, schema, overwrite)

    def write(self, iterator: Iterator[Any]) -> Written:
        batches = iterator if _ARROW else self._batches(iterator)
        return self._destination.write_as_session_says(batches, is_stream=True)

    def commit(self, messages: list[Any], batchId: int) -> None:
        destination = self._destination.as_chosen(messages)
        # A new checkpoint restarts batch ids at 0, and has a new query id.
        query_id = next((each.query_id for each in messages), None)
        if query_id is None:
            raise Unsupported(
                "This Spark does not tell a task its streaming query, so a batch could be written twice. Use "
                "foreachBatch, with `txnAppId` and `txnVersion`."
            )
        is_empty = destination.mode == "append" and not any(each.groups for each in messages)
        if is_empty and batchId:
            return
        writer = stream_writer(destination.state.log, self._name, query_id, batchId)
        destination.commit(messages, writer, seen=None)

    def abort(self, messages: list[Any], batchId: int) -> None:
        self._destination.abort(messages)

    def _batches(self, rows: Iterator[Any]) -> Iterable[pa.RecordBatch]:
        while chunk := list(islice(rows, 10_000)):
            yield from rows_to_arrow(chunk, self._schema).to_batches()
