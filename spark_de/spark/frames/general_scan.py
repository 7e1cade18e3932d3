"""A table's plan for whatever uses it without an action of PySpark's, such as MLlib. It knows nothing of the query.

One task lists the pieces as rows, with their partitions' values, so a filter on those drops pieces. A piece
becomes a row for each chunk of its rows. Each column is a UDF that gives a chunk's values as an array, and
Spark drops the calls that a query does not use. Last, the JVM turns chunks into rows.
"""

from __future__ import annotations

import hashlib
import math
import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from spark_de.format.arrow_types import arrow_schema
from spark_de.format.types import Field, quote
from spark_de.format.values import from_internal
from spark_de.layout import ranges
from spark_de.layout.splits import Piece, row_widths
from spark_de.read.deletes import hidden_rows, live_count
from spark_de.read.padding import padded
from spark_de.read.scan.rows import Scan
from spark_de.read.stitch import POSITION
from spark_de.spark import versions
from spark_de.spark.errors import on_worker
from spark_de.spark.frames.columns import braced, spark_schema, with_metadata
from spark_de.spark.frames.late_materialization import with_blob_bytes
from spark_de.spark.frames.table_scan import TableScan
from spark_de.spark.frames.udf_chunks import chunk_function, read_pieces
from spark_de.spark.runner.partitioning import keys_by_partition
from spark_de.spark.runner.parts import pack, rows_taken_for
from spark_de.spark.types import to_spark_batches, to_spark_schema
from spark_de.spark.unextended import unextended

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import DataType

# A UDF answers for a whole batch of chunks at once, so the size of a chunk bounds its memory.
_BATCH_BYTES = 512 * 2**20
# Where Spark generates no code, as for over 100 columns, it copies a chunk for each of its rows.
_MOST_CHUNK_ROWS = 32
#: Spark guesses a step's size from its columns, and so takes a column for this much smaller than the pieces.
_SHRINKAGE = 20
_PIECE_COLUMNS = {
    "task": pa.int32(),
    "number": pa.int64(),
    "size": pa.int64(),
    "chunks": pa.int64(),
    "context": pa.binary(),
    "own": pa.binary(),
}

_registered: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()


def general_frame(spark: SparkSession, table: TableScan, *, prunes: bool) -> DataFrame:
    """In row-id order. Unless it `prunes`, which takes Arrow UDFs, it reads all the scan's columns."""
    scan = table.scan
    if not prunes:
        return _pieces(spark, table, scan, ()).mapInArrow(read_pieces, spark_schema(scan))
    keys = [field for field in scan.schema.partition_fields if field in scan.fields]
    fields = (*(field for field in scan.fields if field not in keys), POSITION)
    chunked = replace(scan, fields=fields, descriptors=True)
    values = {field.id: f"key{place}" for place, field in enumerate(keys)}
    values |= {field.id: f"field{place}[`row`]" for place, field in enumerate(fields)}
    outputs = [f"{values[field.id]} AS {quote(field.name)}" for field in scan.fields]
    rows = unextended(spark).sql(_query(spark, chunked, outputs), pieces=_pieces(spark, table, chunked, keys))
    return with_metadata(with_blob_bytes(rows, scan), scan.fields)


def _pieces(spark: SparkSession, table: TableScan, scan: Scan, keys: Sequence[Field]) -> DataFrame:
    key_columns = {f"key{place}": of for place, of in enumerate(arrow_schema(keys).types)}
    layout = pa.schema(_PIECE_COLUMNS | key_columns)
    batch_rows = versions.udf_batch_rows(spark)

    def list_pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with on_worker():
            for _ in batches:
                yield from to_spark_batches(_piece_rows(table, scan, keys, layout, batch_rows))

    pieces = rows_taken_for(spark, 1, _SHRINKAGE * table.rows).mapInArrow(
        list_pieces, to_spark_schema(layout)
    )
    return pieces.repartition(table.tasks, "task").sortWithinPartitions("number")


def _piece_rows(
    table: TableScan, scan: Scan, keys: Sequence[Field], layout: pa.Schema, batch_rows: int
) -> Iterator[pa.RecordBatch]:
    """A batch for each task. Where rows are wide, most chunks are empty."""
    listed = 0
    for task, pieces in zip(keys_by_partition(table.tasks), table.shares(), strict=True):
        if not pieces:
            continue
        sizes = scan.store.together([partial(_live_rows, scan, each) for each in pieces])
        width = sum(row_widths(scan.fields, (piece.group for piece in pieces)))
        chunk_rows = min(_BATCH_BYTES / width / min(batch_rows, sum(sizes) + 1), _MOST_CHUNK_ROWS)
        shared, own = pack(list(zip(pieces, sizes, strict=True)))
        columns: list[Any] = [
            [task] * len(pieces),
            range(listed, listed + len(pieces)),
            sizes,
            [math.ceil(size / chunk_rows) for size in sizes],
            [zlib.compress(pickle.dumps((scan, shared)), 1)] * len(pieces),
            own,
        ]
        for field in keys:
            place = scan.schema.partition_fields.index(field)
            values = from_internal([piece.group.partition.values[place] for piece in pieces], field.type)
            columns.append(padded(values, field.type))
        listed += len(pieces)
        yield pa.record_batch(columns, schema=layout)


def _live_rows(scan: Scan, piece: Piece) -> int:
    group = piece.group
    if piece.size == len(group.rows):
        return live_count(scan.store, scan.schema, group)
    hidden = hidden_rows(scan.store, scan.schema, group.deletion, group.rows)
    if piece.only is None:
        return piece.size - len(hidden[ranges.inside(hidden, piece.rows)])
    return len(np.setdiff1d(piece.only, hidden, assume_unique=True))


def _query(spark: SparkSession, scan: Scan, outputs: Sequence[str]) -> str:
    """As one text, since building a Column takes several round trips to the JVM."""
    layout = to_spark_schema(scan.arrow_schema)
    functions = {of: _register(spark, of) for of in {column.dataType for column in layout}}
    calls = ", ".join(
        f"{functions[column.dataType]}({field.id}, first_context, first_own, number, skipped, length) AS field{place}"
        for place, (field, column) in enumerate(zip(scan.fields, layout, strict=True))
    )
    # Without a filter the rows are counted here, so a query that uses no column reads none.
    length = "length" if scan.where is None else f"size(field{len(scan.fields) - 1})"
    return f"""
        SELECT {braced(", ".join(outputs))} FROM (
          SELECT *, {calls} FROM (
            SELECT *, IF(chunk = 0, context, NULL) AS first_context, IF(chunk = 0, own, NULL) AS first_own,
              size * chunk DIV chunks AS skipped, int(size * (chunk + 1) DIV chunks - size * chunk DIV chunks) AS length
            FROM (SELECT * FROM {{pieces}} WHERE size > 0)
            LATERAL VIEW explode(sequence(0L, chunks - 1)) numbers AS chunk
        ))
        LATERAL VIEW posexplode(array_repeat(0, {length})) places AS `row`, unused"""


def _register(spark: SparkSession, of: DataType) -> str:
    """The name of the session's function for columns of one type. It holds nothing of any table."""
    from pyspark.sql import functions as F
    from pyspark.sql.types import ArrayType

    name = f"spark_de_{hashlib.sha256(of.json().encode()).hexdigest()[:16]}"
    known = _registered.setdefault(spark, set())
    if name not in known:
        udf: Any = F.arrow_udf
        spark.udf.register(name, udf(chunk_function(), ArrayType(of)))
        known.add(name)
    return name
