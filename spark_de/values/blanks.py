"""The values that a purge leaves in the slots of deleted rows: NULL, or a zero where a column cannot be NULL."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from spark_de.format.arrow_types import is_bytes, is_text, to_arrow
from spark_de.format.nested import join_struct
from spark_de.format.types import DataType
from spark_de.values.sameness import same_rows

_VARIANT_NULL = {"value": b"\x00", "metadata": b"\x01\x00\x00"}


def blanked(values: pa.Array, of: DataType, positions: np.ndarray) -> pa.Array:
    if not len(positions):
        return values
    choice = np.arange(len(values))
    choice[positions] = len(values)
    return pa.concat_arrays([values, _blank(of, values.type)]).take(choice)


def are_blank(values: pa.Array, of: DataType) -> bool:
    present = values.drop_null()
    blank = _blank(of, values.type)
    if not len(present) or blank.null_count:
        return not len(present)
    return bool(same_rows([present], [blank.take(np.zeros(len(present), np.int64))]).all())


def _blank(of: DataType, layout: pa.DataType) -> pa.Array:
    """One value. A vector is never NULL, as pypaimon could not read that."""
    if of.kind == "VECTOR":
        return pa.FixedSizeListArray.from_arrays(pa.repeat(_zero(to_arrow(of.item))[0], of.size), type=layout)
    if of.nullable or of.has_blobs:
        return pa.nulls(1, layout)
    if of.kind == "VARIANT":
        return pa.array([_VARIANT_NULL], layout)
    if of.kind == "ROW":
        members = [_blank(member.type, each.type) for member, each in zip(of.fields, layout, strict=True)]
        return join_struct(layout, members, None)
    if of.kind == "CHAR":  # as it is read, padded
        return pa.array([" " * of.size], layout)
    return pa.array([[]], layout) if of.element else _zero(layout)


def _zero(layout: pa.DataType) -> pa.Array:
    if is_text(layout) or is_bytes(layout):
        return pa.array([b""]).cast(layout)
    return pa.Array.from_buffers(layout, 1, [None, pa.py_buffer(bytes(32))])
