"""`df.writeStream.format("paimon_de")`: each batch commits once, also when Spark replays it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import datasource

from spark_de.commit.change import Writer
from spark_de.errors import Error, InvalidInput
from spark_de.spark.errors import SentToWorkers
from spark_de.spark.options import Options
from spark_de.spark.writer import Destination, Written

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
        options.warn_unused("idempotencyKey", "A stream commits each batch once by itself. Leave it out.")
        self._schema = schema
        self._user = options.get("commitUser") or _query_id(options)
        self._destination = Destination(options, schema, overwrite)

    def write(self, iterator: Iterator[Any]) -> Written:
        return self._destination.write(iterator if _ARROW else self._batches(iterator))

    def commit(self, messages: list[Any], batchId: int) -> None:
        self._destination.commit(messages, Writer(self._user, batchId))

    def abort(self, messages: list[Any], batchId: int) -> None:
        self._destination.abort(messages)

    def _batches(self, rows: Iterator[Any]) -> Iterable[pa.RecordBatch]:
        from pyspark.sql.conversion import LocalDataToArrowConversion

        while chunk := list(islice(rows, 10_000)):
            yield from LocalDataToArrowConversion.convert(chunk, self._schema, False).to_batches()


def _query_id(options: Options) -> str:
    """A new checkpoint restarts batch ids at 0, and has a new query id, so its batches are not skipped."""
    location = options.get("checkpointLocation")
    try:
        if location:
            return f"spark-de-stream-{json.loads(options.store(location).read('metadata'))['id']}"
    except (OSError, Error, ValueError, KeyError):
        pass
    raise InvalidInput(
        "A stream needs an identity to commit each batch once. Set the option `checkpointLocation` to a folder "
        "that Python can read, or `commitUser` to a name that you change whenever you drop the checkpoint."
    )
