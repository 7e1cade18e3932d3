"""Bring a column from the type it was written with to the type it is read as, by field id."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.arrow_types import BLOB_DESCRIPTOR, to_arrow
from spark_de.format.data.descriptors import decode_reference
from spark_de.format.nested import join_list, join_struct, null_mask, split_list
from spark_de.format.types import DataType
from spark_de.format.widening import widens
from spark_de.read import java_casts
from spark_de.read.variants import unshredded


def evolve(array: pa.Array, written: DataType, wanted: DataType, name: str) -> pa.Array:
    """`array` has whatever physical type the file chose for `written`. BLOBs come as descriptors."""
    if wanted.kind == "BLOB":
        values = [value and decode_reference(value) for value in array.to_pylist()]
        return pa.array(values, BLOB_DESCRIPTOR)
    if isinstance(array, pa.ExtensionArray):  # the writer of an adopted file may have asked Arrow for one
        array = array.storage
    target = to_arrow(wanted)
    if written == wanted and array.type == target:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), target)
    if written.kind == wanted.kind == "ROW":
        by_id = {member.id: member for member in written.fields}
        physical = dict(zip((member.name for member in array.type), array.flatten(), strict=True))
        members = [
            evolve(physical[by_id[each.id].name], by_id[each.id].type, each.type, name)
            if each.id in by_id
            else pa.nulls(len(array), to_arrow(each.type))
            for each in wanted.fields
        ]
        return join_struct(target, members, null_mask(array))
    if written.kind == wanted.kind and wanted.element is not None:
        return _evolve_items(array, written, wanted, name)
    if written.kind == wanted.kind == "VARIANT":
        return unshredded(array)
    if not widens(written, wanted):
        return _cast(evolve(array, written, written, name), written, wanted, name)
    if pa.types.is_integer(array.type) and wanted.kind == "DECIMAL":
        array = array.cast(pa.decimal128(20, 0))
    return array.cast(target)


def _cast(array: pa.Array, written: DataType, wanted: DataType, name: str) -> pa.Array:
    old = replace(written, nullable=True)
    new = replace(wanted, nullable=True)
    changed = f"The column `{name}` was changed from {old} to {new}"
    try:
        return java_casts.cast(array, written, wanted)
    except java_casts.NoSuchCast:
        raise Unsupported(
            f"{changed}, which spark-de cannot read. Compact the table with Apache Paimon, which rewrites the "
            "old files."
        ) from None
    except (InvalidInput, pa.ArrowInvalid) as error:
        raise InvalidInput(
            f"{changed}, and an old value does not convert: {error} Change the type back with Apache Paimon, or "
            "read a version from before."
        ) from None


def _evolve_items(array: pa.Array, written: DataType, wanted: DataType, name: str) -> pa.Array:
    lengths, flat = split_list(array)
    if wanted.kind == "VECTOR" and (lengths == wanted.size).sum() != len(array) - array.null_count:
        raise ValueError(f"a vector in `{name}` does not have {wanted.size} elements")
    if wanted.kind in ("MAP", "MULTISET"):
        pairs = zip(flat.flatten(), written.entry, wanted.entry, strict=True)
        items = [evolve(part, old, new, name) for part, old, new in pairs]
    else:
        items = [evolve(flat, written.item, wanted.item, name)]
    return join_list(to_arrow(wanted), lengths, items, null_mask(array))
