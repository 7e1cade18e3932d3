"""From the arguments of a read to its scan."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.format.data.descriptors import decode_reference, is_reference
from spark_de.interop.source import Source
from spark_de.layout.splits import Piece
from spark_de.read.scan import planner, query
from spark_de.read.scan.query import Columns
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.read.stitch import BATCH_ROWS
from spark_de.table.context import Context

#: How BLOB columns are read: as their bytes, or as a struct of uri, offset and length.
Blobs = Literal["bytes", "descriptor"] | None


def bound_filter(context: Context, state: TableState, where: str | None) -> Expression | None:
    return None if where is None else query.bind_filter(state.schema, where, context.runner().time_zone)


def planned_scan(
    context: Context, state: TableState, columns: Columns, where: str | None, blobs: Blobs, batch_rows: int
) -> tuple[Scan, list[Piece]]:
    fields = query.select(state.schema, columns)
    condition = bound_filter(context, state, where)
    descriptors = query.wants_descriptors(state.schema, blobs)
    scan = Scan(
        state.store,
        state.schema,
        fields,
        condition,
        descriptors=descriptors,
        batch_rows=batch_rows,
        threads=True,
    )
    return scan, planner.plan_scan(state, condition, for_reading=True)


def source(state: TableState, columns: Columns, blobs: Blobs) -> Source:
    """A column that cannot be read fails only the queries that use it."""
    fields = state.schema.fields if columns is None else query.select(state.schema, columns)
    return Source(state, fields, query.wants_descriptors(state.schema, blobs))


def head(
    context: Context, state: TableState, n: int, columns: Columns, where: str | None, blobs: Blobs
) -> pa.Table:
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 0:
        raise InvalidInput(f"`n` is {n!r}, but it must be a whole number, 0 or more.")
    return query.first_rows(*planned_scan(context, state, columns, where, blobs, BATCH_ROWS), int(n))


def as_matrix(values: pa.ChunkedArray, column: str) -> np.ndarray:
    if not pa.types.is_fixed_size_list(values.type):
        raise InvalidInput(f"`{column}` is not a VECTOR column. Use to_arrow() or to_pandas() for it.")
    if values.null_count:
        raise InvalidInput(f"`{column}` has NULLs, which a matrix cannot hold. Filter them out with `where`.")
    vectors = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    matrix: np.ndarray = vectors.flatten().to_numpy(zero_copy_only=False)
    return matrix.reshape(len(vectors), vectors.type.list_size)


def descriptor_parts(descriptor: Any) -> tuple[str, int, int]:
    """The uri, offset and length in an Arrow scalar, a Spark Row, a dict or Paimon's encoding."""
    value = descriptor.as_py() if isinstance(descriptor, pa.Scalar) else descriptor
    if isinstance(value, bytes | bytearray) and is_reference(bytes(value[:9])):
        return decode_reference(bytes(value))
    value = value.asDict() if hasattr(value, "asDict") else value
    if not isinstance(value, Mapping) or set(value) != {"uri", "offset", "length"}:
        found = "NULL" if value is None else f"a {type(value).__name__}"
        raise InvalidInput(f'open_blob needs a descriptor, not {found}. Read it with blobs="descriptor".')
    return value["uri"], int(value["offset"]), int(value["length"])
