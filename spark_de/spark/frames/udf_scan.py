"""A DataFrame that Catalyst can prune on any store.

It starts from one row for each piece, with the partition's values, so a filter on those drops pieces. A piece
becomes a row for each chunk of its rows. Each column is a UDF that gives a chunk's values as an array, and
Spark drops the calls that a query does not use. Last, the JVM turns chunks into rows.
"""

from __future__ import annotations

import hashlib
import pickle
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from spark_de.format.types import Field, quote
from spark_de.format.values import from_internal
from spark_de.layout import ranges
from spark_de.layout.splits import Piece, row_widths, split
from spark_de.read.deletes import hidden_rows, live_count
from spark_de.read.padding import padded
from spark_de.read.scan.rows import Scan
from spark_de.read.stitch import POSITION
from spark_de.spark import versions
from spark_de.spark.frames.arrow_scan import braced
from spark_de.spark.frames.late_materialization import late_columns
from spark_de.spark.frames.local import local_frame
from spark_de.spark.frames.udf_chunks import chunk_function
from spark_de.spark.runner.parts import over_tasks, pack, with_size_hint
from spark_de.spark.runner.spark_runner import SparkRunner
from spark_de.spark.types import to_spark_batches, to_spark_schema
from spark_de.spark.unextended import unextended

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import DataType

# A UDF answers for a whole batch of chunks at once, so the size of a chunk bounds its memory.
_BATCH_BYTES = 512 * 2**20
_BATCH_ROWS = 2**20
# Where Spark generates no code, as for over 100 columns, it copies a chunk for each of its rows.
_MOST_CHUNK_ROWS = 32
_LONGEST_TASK = 16  # in split rows
# From this size on, the first rows get a task of their own, so that show() need not wait for a whole batch.
_WORTH_A_HEAD = 64 * 2**20
_HEAD_ROWS = 1024
_MOST_REPEATED = 2**21  # bytes of context in all split rows; sending it once takes a subquery

_NUMBER = "__spark_de_piece"
_POSITION = "__spark_de_position"

_registered: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()


def udf_frame(spark: SparkSession, scan: Scan, pieces: Sequence[Piece], late: Sequence[Field]) -> DataFrame:
    """In row-id order. The `late` fields are too large to come in chunks."""
    from pyspark.sql import functions as F

    keys = [field for field in scan.schema.partition_fields if field in scan.fields]
    skipped = {field.id for field in (*keys, *late)}
    chunked = replace(scan, fields=(*(f for f in scan.fields if f.id not in skipped), POSITION))
    width = sum(row_widths(chunked.fields, (piece.group for piece in pieces)))
    slots = SparkRunner(spark).slots
    tasks = split(pieces, chunked.fields, scan.schema, slots, cut=True)
    head = _cut_head(tasks[0]) if width * sum(piece.size for piece in pieces) >= _WORTH_A_HEAD else []
    pieces = [*head, *(piece for task in tasks for piece in task)]
    table, context = _split_rows(chunked, pieces, keys)
    is_repeated = len(context) * len(pieces) <= _MOST_REPEATED
    if is_repeated:
        table = table.append_column("context", pa.repeat(context, len(pieces)))
    split_rows = _shared_out(spark, table.slice(len(head)), [len(task) for task in tasks], slots)
    if head:
        split_rows = _as_frame(spark, table.slice(0, 1), [0]).union(split_rows)
    if not is_repeated:
        split_rows = split_rows.withColumn(
            "context", local_frame(spark, pa.table({"context": [context]})).scalar()
        )
    values = {field.id: f"key{place}" for place, field in enumerate(keys)}
    values |= {field.id: f"field{place}[`row`]" for place, field in enumerate(chunked.fields)}
    outputs = [f"{values.get(field.id, 'NULL')} AS {quote(field.name)}" for field in scan.fields]
    if not late:
        return unextended(spark).sql(_query(spark, chunked, width, outputs), split_rows=split_rows)
    outputs += [f"number AS {_NUMBER}", f"{values[POSITION.id]} AS {_POSITION}"]
    frame = unextended(spark).sql(_query(spark, chunked, width, outputs), split_rows=split_rows)
    groups = {number: piece.group for number, piece in enumerate(pieces)}
    columns = late_columns(scan, groups, late, late, (F.col(_NUMBER), F.col(_POSITION)))
    frame = frame.withColumns({field.name: column for field, column in zip(late, columns, strict=True)})
    return frame.drop(_NUMBER, _POSITION)


def _cut_head(task: list[Piece]) -> list[Piece]:
    """Takes the first rows out of the task."""
    first = task[0]
    if first.only is not None or first.size <= _HEAD_ROWS:
        return [task.pop(0)] if len(task) > 1 else []
    task[0] = replace(first, part=first.rows[_HEAD_ROWS:])
    return [replace(first, part=first.rows[:_HEAD_ROWS])]


def _split_rows(scan: Scan, pieces: Sequence[Piece], keys: Sequence[Field]) -> tuple[pa.Table, bytes]:
    """A row for each piece, and the context that all of them need."""
    rows = scan.store.together([partial(_live_rows, scan, each) for each in pieces])
    shared, own = pack(list(zip(pieces, rows, strict=True)))
    context = zlib.compress(pickle.dumps((scan, shared)), 1)
    columns = {"number": range(len(pieces)), "size": rows, "own": own}
    for place, field in enumerate(keys):
        at = scan.schema.partition_fields.index(field)
        values = from_internal([piece.group.partition.values[at] for piece in pieces], field.type)
        columns[f"key{place}"] = padded(values, field.type)
    return pa.Table.from_batches(to_spark_batches([pa.record_batch(columns)])), context


def _live_rows(scan: Scan, piece: Piece) -> int:
    group = piece.group
    if piece.size == len(group.rows):
        return live_count(scan.store, scan.schema, group)
    hidden = hidden_rows(scan.store, scan.schema, group.deletion, group.rows)
    if piece.only is None:
        return piece.size - len(hidden[ranges.inside(hidden, piece.rows)])
    return len(np.setdiff1d(piece.only, hidden, assume_unique=True))


def _shared_out(spark: SparkSession, table: pa.Table, task_sizes: list[int], slots: int) -> DataFrame:
    """Left to itself, Spark first filters the split rows, and then gives each slot an equal number of them."""
    count = len(task_sizes)
    split_rows = _as_frame(spark, table, np.repeat(np.arange(count), task_sizes))
    rows = table["size"].to_numpy()
    shares = [share.sum() for share in np.array_split(rows, min(slots, count))]
    is_uneven = max(shares) > 1.6 * np.mean(shares) + _BATCH_ROWS
    if is_uneven or count > _LONGEST_TASK * slots:
        return with_size_hint(over_tasks(split_rows, count, "task", "number"), int(rows.sum()))
    return with_size_hint(split_rows, int(rows.sum())).coalesce(min(slots, count))


def _as_frame(spark: SparkSession, split_rows: pa.Table, tasks: Any) -> DataFrame:
    return local_frame(spark, split_rows.append_column("task", pa.array(tasks, pa.int64())))


def _query(spark: SparkSession, scan: Scan, width: int, outputs: Sequence[str]) -> str:
    """As one text, since building a Column takes several round trips to the JVM."""
    batch = versions.udf_batch_rows(spark)
    step = max(1, min(min(_BATCH_BYTES // width, _BATCH_ROWS) // batch, _MOST_CHUNK_ROWS))
    layout = to_spark_schema(scan.arrow_schema)
    functions = {of: _register(spark, of) for of in {column.dataType for column in layout}}
    calls = ", ".join(
        f"{functions[column.dataType]}({field.id}, first_context, first_own, number, skipped, length) AS field{place}"
        for place, (field, column) in enumerate(zip(scan.fields, layout, strict=True))
    )
    # Without a filter the rows are counted here, so a query that uses no column needs no worker.
    length = "length" if scan.where is None else f"size(field{len(scan.fields) - 1})"
    return f"""
        SELECT {braced(", ".join(outputs))} FROM (
          SELECT *, {calls} FROM (
            SELECT *, IF(skipped = 0, context, NULL) AS first_context, IF(skipped = 0, own, NULL) AS first_own,
              int(least({step}, size - skipped)) AS length
            FROM (SELECT * FROM {{split_rows}} WHERE size > 0)
            LATERAL VIEW explode(sequence(0L, size - 1, {step})) chunks AS skipped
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
