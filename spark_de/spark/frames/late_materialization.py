"""Fetch BLOBs in a step of their own. Spark puts it behind a query's filters, and drops it if it is unused."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de.format.nested import relabel
from spark_de.format.types import Field, quote
from spark_de.read.blobs import with_bytes
from spark_de.read.scan.rows import Scan
from spark_de.spark.errors import on_worker
from spark_de.spark.types import to_spark_batches, to_spark_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def blob_fields(scan: Scan) -> list[Field]:
    """Those whose bytes the scan gives."""
    return [] if scan.descriptors else [field for field in scan.fields if field.type.has_blobs]


def with_blob_bytes(frame: DataFrame, scan: Scan) -> DataFrame:
    """`frame` has the scan's columns, with descriptors for its BLOBs."""
    from pyspark.sql import functions as F

    udf: Any = F.arrow_udf
    fetched = {}
    for field in blob_fields(scan):
        own = replace(scan, fields=(field,), where=None)
        (column,) = to_spark_schema(own.arrow_schema)
        fetched[field.name] = udf(_fetcher(own), column.dataType)(F.col(quote(field.name)))
    return frame.withColumns(fetched) if fetched else frame


def _fetcher(scan: Scan) -> Any:
    """It answers in pieces, which bounds its memory."""
    layout = replace(scan, descriptors=True).arrow_schema

    def fetch_blobs(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        with on_worker():
            for descriptors in batches:
                rows = pa.RecordBatch.from_arrays([relabel(descriptors, layout.types[0])], schema=layout)
                for batch in to_spark_batches(with_bytes(scan.store, scan.schema, rows, layout.names)):
                    yield batch.column(0)

    # Spark tells the kind of a UDF from its annotations, which must not be text.
    fetch_blobs.__annotations__ = {"batches": Iterator[pa.Array], "return": Iterator[pa.Array]}
    return fetch_blobs
