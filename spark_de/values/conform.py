"""Store assignment: fit values to a column's type as Spark's ANSI rules allow, and lose nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from spark_de import expr
from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import BLOB_DESCRIPTOR, is_bytes, is_list, is_text, to_arrow
from spark_de.format.ddl import to_ddl
from spark_de.format.metadata.schema import find
from spark_de.format.nested import as_array, join_items, join_list, join_struct, null_mask, split_list
from spark_de.format.types import BINARIES, FLOATS, INTEGERS, TEXTS, TIMESTAMPS, DataType, Field
from spark_de.format.values import NANOS_PER_UNIT
from spark_de.values.plain import owned, plain


def match_columns(names: Sequence[str], fields: Sequence[Field], what: str = "column") -> dict[int, int]:
    """The position in `names` of each field that it gives, by field id."""
    by_name = {field.name: field for field in fields}
    found: dict[int, int] = {}
    for position, name in enumerate(names):
        field = by_name.get(name) or find(fields, name, what)
        if found.setdefault(field.id, position) != position:
            raise InvalidInput(f"The data holds `{field.name}` twice. Drop one of the two.")
    return found


def check_assignable(source: pa.DataType, of: DataType, name: str) -> None:
    """Raise what `conform` would raise for any values of the type `source`."""
    conform(pa.nulls(0, source), of, name, "UTC")


def conform(values: pa.Array | pa.ChunkedArray, of: DataType, name: str, time_zone: str) -> pa.Array:
    """`values` in the column's Arrow type. A BLOB column takes bytes, or descriptors to copy from."""
    array = plain(_joined(values, name), of, name)
    if not of.nullable and array.null_count:
        raise InvalidInput(f"`{name}` is NOT NULL, but a value for it is NULL. Fill or drop those rows.")
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), to_arrow(of))
    if of.kind == "BLOB" and pa.types.is_struct(array.type) and array.type.names == BLOB_DESCRIPTOR.names:
        return _descriptors(array, name)
    fitted = (
        _nested(array, of, name, time_zone)
        if pa.types.is_nested(array.type)
        else _atomic(array, of, name, time_zone)
    )
    if fitted is None:
        fix = "A map is a dict or a list of pairs." if of.kind == "MAP" else "Cast them first."
        raise InvalidInput(f"`{name}` has the type {to_ddl(of)} and cannot take {array.type} values. {fix}")
    return fitted


def _too_large(name: str) -> InvalidInput:
    return InvalidInput(
        f"One batch of `{name}` holds more than 2 GB. Use a smaller `batch_size` or smaller values."
    )


def _joined(values: pa.Array | pa.ChunkedArray, name: str) -> pa.Array:
    try:
        return as_array(values)
    except pa.ArrowInvalid as error:
        raise _too_large(name) from error


def _as_bytes_or_text(array: pa.Array, target: pa.DataType, name: str) -> pa.Array:
    if target != pa.large_binary() and array.get_total_buffer_size() >= 2**31:
        if array.nbytes >= 2**31:
            raise _too_large(name)
        array = owned(array)  # the offsets of a slice count from the start of the whole
    return array.cast(target)


def _descriptors(array: pa.Array, name: str) -> pa.Array:
    members = [part.cast(member.type) for part, member in zip(array.flatten(), BLOB_DESCRIPTOR, strict=True)]
    bad = pc.or_(pc.less(members[1], 0), pc.less(members[2], -1))
    if any(part.null_count > array.null_count for part in members) or pc.any(bad).as_py():
        raise InvalidInput(
            f"A descriptor for `{name}` needs a uri, an offset from 0, and a length (-1 for all)."
        )
    return join_struct(BLOB_DESCRIPTOR, members, null_mask(array))


def _nested(array: pa.Array, of: DataType, name: str, zone: str) -> pa.Array | None:
    target = to_arrow(of)
    if (
        pa.types.is_struct(array.type)
        and of.kind == "VARIANT"
        and sorted(array.type.names) == ["metadata", "value"]
    ):
        members = [array.field(member.name).cast(pa.binary()).fill_null(b"") for member in target]
        return join_struct(target, members, null_mask(array))
    if pa.types.is_struct(array.type) and of.kind == "ROW":
        unnamed = array.type.names == [f"col{number + 1}" for number in range(len(of.fields))]  # struct(1, 2)
        own = [member.name for member in of.fields]
        names = own if unnamed and set(array.type.names) != set(map(str.lower, own)) else array.type.names
        given = match_columns(names, of.fields, f"member of `{name}` named")
        parts = array.flatten()
        members = []
        for member in of.fields:
            part = parts[given[member.id]] if member.id in given else pa.nulls(len(array))
            path = f"{name}.{member.name}"
            if not member.type.nullable and part.null_count > array.null_count:
                conform(part, member.type, path, zone)
            members.append(conform(part, replace(member.type, nullable=True), path, zone))
        return join_struct(target, members, null_mask(array))
    if _holds_entries(array.type) and of.kind in ("MAP", "MULTISET"):
        lengths, entries = split_list(array)
        if entries.flatten()[0].null_count:
            raise InvalidInput(f"A key of the map `{name}` is NULL. Fill or drop those entries.")
        items = [
            conform(part, side, name, zone) for part, side in zip(entries.flatten(), of.entry, strict=True)
        ]
        return join_items(lengths, items[0], items[1], null_mask(array))
    if not is_list(array.type) or of.kind not in ("ARRAY", "VECTOR"):
        return None
    lengths, elements = split_list(array)
    if of.kind == "VECTOR":
        wrong = lengths[(lengths != of.size) & array.is_valid().to_numpy(zero_copy_only=False)]
        if len(wrong):
            raise InvalidInput(f"`{name}` holds vectors of {of.size} elements, but a value has {wrong[0]}.")
        numbers = conform(elements, replace(of.item, nullable=False), f"{name}[]", zone)
        return join_list(target, lengths, [numbers], null_mask(array))
    return join_items(lengths, None, conform(elements, of.item, f"{name}[]", zone), null_mask(array))


def _holds_entries(of: pa.DataType) -> bool:
    """A map, or the list of structs that stands for one in libraries without maps."""
    if is_list(of) and pa.types.is_struct(of.value_type):
        return bool(of.value_type.names == ["key", "value"])
    return bool(pa.types.is_map(of))


def _atomic(array: pa.Array, of: DataType, name: str, zone: str) -> pa.Array | None:
    if pa.types.is_float16(array.type):  # Arrow computes little with these
        array = array.cast(pa.float32())
    source = array.type
    target = to_arrow(of)
    numeric = pa.types.is_integer(source) or pa.types.is_floating(source) or pa.types.is_decimal(source)
    dated = pa.types.is_date(source) or pa.types.is_timestamp(source)
    if of.kind in TEXTS and (is_text(source) or numeric or dated or pa.types.is_boolean(source)):
        text = _as_bytes_or_text(array, target, name) if is_text(source) else expr.cast(array, target, zone)
        return _text(text, of, name)
    if is_bytes(source) and (of.kind in BINARIES or of.kind == "BLOB"):
        array = _as_bytes_or_text(array, target, name)
        if of.size:
            _refuse_where(pc.greater(pc.binary_length(array), of.size), array, of, name)
        return array
    if dated and (of.kind == "DATE" or of.kind in TIMESTAMPS):
        return _moment(array, of, name, zone)
    if source == target:
        return array
    if of.kind == "TIME" and pa.types.is_integer(source):  # how Spark shows a TIME: milliseconds of the day
        _refuse_where(pc.or_(pc.less(array, 0), pc.greater_equal(array, 86_400_000)), array, of, name)
        return array.cast(pa.int32()).cast(target)
    if of.kind == "TIME" and pa.types.is_time(source):
        return _exact(array, target, of, name)
    if numeric and (of.kind in INTEGERS or of.kind in FLOATS or of.kind == "DECIMAL"):
        return _number(array, of, name)
    return None


def _refuse_where(lost: pa.Array, array: pa.Array, of: DataType, name: str) -> None:
    if pc.any(lost).as_py():
        first = array.filter(lost)[0]
        try:
            value = str(first)
        except (OverflowError, ValueError):  # a year that Python cannot print
            value = f"{first.value} ({first.type})"
        raise InvalidInput(
            f"`{name}` has the type {to_ddl(of)}, which cannot hold {value[:80]!r} exactly. "
            "Round or cast the values yourself, or widen the column with alter_column."
        )


def _exact(array: pa.Array, target: pa.DataType, of: DataType, name: str) -> pa.Array:
    """Arrow's checked cast, naming the first value that it would change."""
    try:
        return array.cast(target)
    except pa.ArrowInvalid:
        if len(array) == 1:
            _refuse_where(pa.array([True]), array, of, name)
    middle = len(array) // 2
    return pa.concat_arrays([_exact(half, target, of, name) for half in (array[:middle], array[middle:])])


def _number(array: pa.Array, of: DataType, name: str) -> pa.Array:
    source = array.type
    target = to_arrow(of)
    if pa.types.is_decimal(source) and of.kind in FLOATS:
        # Through text, since Arrow's own decimal-to-float cast is not correctly rounded.
        result = _exact(array.cast(pa.string()), target, of, name)
        _refuse_where(pc.is_inf(result), array, of, name)
        return result
    if pa.types.is_decimal(source):
        return _exact(array, target, of, name)
    if of.kind == "DECIMAL" and pa.types.is_integer(source):
        return _exact(array.cast(pa.decimal128(20, 0)), target, of, name)
    if of.kind == "DECIMAL":
        # A float stands for the shortest decimal that prints it: 0.1 fits one decimal place.
        return _exact(_exact(array.cast(pa.string()), pa.decimal256(76, 38), of, name), target, of, name)
    if of.kind in INTEGERS:
        return _exact(array, target, of, name)
    result = array.cast(target, safe=False)
    if pa.types.is_integer(source):
        _refuse_where(pc.not_equal(result.cast(source, safe=False), array), array, of, name)
    elif source.bit_width > target.bit_width:  # fewer digits are what FLOAT means; overflow is not
        _refuse_where(pc.and_(pc.is_inf(result), pc.is_finite(array)), array, of, name)
    return result


def _text(array: pa.Array, of: DataType, name: str) -> pa.Array:
    if not of.size:
        return array
    _refuse_where(pc.greater(pc.utf8_length(pc.utf8_rtrim(array, " ")), of.size), array, of, name)
    array = pc.utf8_slice_codeunits(array, 0, of.size)  # as in Spark, only blanks may be cut
    return pc.utf8_rpad(array, of.size) if of.kind == "CHAR" else array


def _moment(array: pa.Array, of: DataType, name: str, zone: str) -> pa.Array:
    target = to_arrow(of)
    if pa.types.is_date(array.type):
        array = _exact(array, pa.date32(), of, name)
        if of.kind == "DATE":
            return array
        array = _exact(array, pa.timestamp("us"), of, name)
    unit = "ns" if array.type.unit == "ns" else "us"
    if bool(array.type.tz) != (of.kind == "TIMESTAMP_LTZ"):
        array = _exact(array, pa.timestamp(unit, array.type.tz and "UTC"), of, name)
        array = expr.cast(array, pa.timestamp(unit, None if array.type.tz else "UTC"), zone)
    step = (86_400 * 10**9 if of.kind == "DATE" else 10 ** (9 - of.size)) // NANOS_PER_UNIT[array.type.unit]
    if step > 1:
        ticks = array.cast(pa.int64()).fill_null(0).to_numpy()
        _refuse_where(pa.array(ticks % step != 0), array, of, name)
    return _exact(array, target, of, name)
