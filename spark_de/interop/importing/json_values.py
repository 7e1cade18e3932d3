"""JSON values as the columns of a table that exists. The table's types say how to read each, and nothing is rounded."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.format.arrow_types import to_arrow
from spark_de.format.ddl import to_ddl
from spark_de.format.defaults import default_of
from spark_de.format.metadata.schema import find
from spark_de.format.types import BINARIES, FLOATS, INTEGERS, TEXTS, TIMESTAMPS, DataType, Field
from spark_de.interop.importing.csv_values import DATES, DAY_FIRST, HAS_NANOS, HAS_ZONE, MONTH_FIRST, TIME
from spark_de.interop.importing.digits import exact_numbers, float_column_takes
from spark_de.interop.importing.import_text import quoted
from spark_de.values.conform import conform
from spark_de.values.plain import lists_of, maps_of

_VARIANT_MEMBERS = (Field(0, "value", DataType("BYTES")), Field(1, "metadata", DataType("BYTES")))


class Number(str):
    """A JSON number as it was written."""

    __slots__ = ()


def as_batch(records: Sequence[dict[str, Any]], fields: Sequence[Field], zone: str) -> pa.RecordBatch:
    """A key that a record lacks gives the column's default. Raises ValueError or InvalidInput for a misfit."""
    rows = _with_own_names(records, fields, "column")
    return pa.record_batch({field.name: _column(rows, field, zone) for field in fields})


def _column(rows: Sequence[dict[str, Any]], field: Field, zone: str) -> pa.Array:
    is_given = np.array([field.name in row or field.default_value is None for row in rows], bool)
    values = [row.get(field.name) for row in compress(rows, is_given)]
    column = conform(_array(values, field.type, field.name, zone), field.type, field.name, zone)
    if is_given.all():
        return column
    default = conform(default_of(field, zone), field.type, field.name, zone)
    return pa.concat_arrays([default, column]).take(np.cumsum(is_given) * is_given)


def _with_own_names(
    records: Sequence[dict[str, Any]], fields: Sequence[Field], what: str
) -> Sequence[dict[str, Any]]:
    """Keys match in any letter case."""
    own = {field.name for field in fields}
    names = {key: key if key in own else find(fields, key, what).name for key in set().union(*records)}
    if names.keys() <= own:
        return records
    rows = [{names[key]: value for key, value in record.items()} for record in records]
    if sum(map(len, rows)) < sum(map(len, records)):
        raise ValueError(f"Two keys name the same {what}")
    return rows


def _array(values: list[Any], of: DataType, name: str, zone: str) -> pa.Array:
    present = [each for each in values if each is not None]
    if not present:
        return pa.nulls(len(values))
    mask = pa.array([each is None for each in values])
    if of.kind in ("ROW", "VARIANT"):
        _check_kinds(present, (dict,), of, name)
        members = of.fields or _VARIANT_MEMBERS
        rows = _with_own_names([each or {} for each in values], members, f"member of `{name}` named")
        parts = [_array([row.get(m.name) for row in rows], m.type, f"{name}.{m.name}", zone) for m in members]
        return pa.StructArray.from_arrays(parts, names=[member.name for member in members], mask=mask)
    if of.element is None:
        _check_kinds(present, _kinds_for(of), of, name)
        return _atoms(values, replace(of, nullable=True), name, zone)
    is_map = of.kind in ("MAP", "MULTISET")
    _check_kinds(present, (list, dict) if is_map else (list,), of, name)
    lengths = np.array([len(each or ()) for each in values])
    if not is_map:
        return lists_of(lengths, _array(list(chain.from_iterable(present)), of.item, f"{name}[]", zone), mask)
    pairs = [pair for each in present for pair in (each.items() if isinstance(each, dict) else each)]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and pair[0] is not None for pair in pairs):
        raise ValueError(f"`{name}` takes an object, or a list of pairs of a key and a value")
    keys, items = (_array([pair[at] for pair in pairs], side, name, zone) for at, side in enumerate(of.entry))
    return maps_of(lengths, keys if pairs else pa.array([], to_arrow(of.entry[0])), items, mask)


def _kinds_for(of: DataType) -> tuple[type, ...]:
    """A BLOB takes Base64 alone. An object that looks like a descriptor is data, and opens no file."""
    if of.kind in TEXTS:
        return (str, Number, bool)
    if of.kind in (*INTEGERS, *FLOATS, "DECIMAL"):
        return (str, Number)
    return (bool,) if of.kind == "BOOLEAN" else (str,)


def _check_kinds(values: list[Any], kinds: tuple[type, ...], of: DataType, name: str) -> None:
    for value in values:
        if type(value) not in kinds:
            shown = value if isinstance(value, Number) else json.dumps(value)
            raise ValueError(f"`{name}` has the type {to_ddl(of)} and cannot take {quoted(shown)}")


def _atoms(values: list[Any], of: DataType, name: str, zone: str) -> pa.Array:
    if of.kind == "BOOLEAN":
        return pa.array(values, pa.bool_())
    texts = pa.array([json.dumps(each) if isinstance(each, bool) else each for each in values], pa.string())
    try:
        return _parsed(texts, of, name, zone)
    except ValueError as error:
        raise ValueError(
            f"`{name}` has the type {to_ddl(of)}, which cannot hold this exactly ({error})"
        ) from None


def _parsed(texts: pa.Array, of: DataType, name: str, zone: str) -> pa.Array:
    if of.kind in (*BINARIES, "BLOB"):
        values = [
            None if each is None else base64.b64decode(each, validate=True) for each in texts.to_pylist()
        ]
        return pa.array(values, pa.large_binary())
    if of.kind in FLOATS:
        numbers = texts.cast(pa.float64())
        in_doubt = texts.filter(pc.greater_equal(pc.abs(numbers), 2.0**53))
        if not all(map(float_column_takes, in_doubt.to_pylist())):
            raise ValueError("digits would be lost")
        return numbers
    if of.kind in (*INTEGERS, "DECIMAL"):
        return exact_numbers(texts, to_arrow(of))
    if of.kind == "TIME":
        return TIME.read(texts, to_arrow(of))
    if of.kind in ("DATE", *TIMESTAMPS):
        return _moments(texts, of, name, zone)
    return texts.cast(to_arrow(of))


def _moments(texts: pa.Array, of: DataType, name: str, zone: str) -> pa.Array:
    """Each value may have any of CSV's spellings that can be read in only one way."""
    if pc.and_(DAY_FIRST.matches(texts), MONTH_FIRST.matches(texts)).true_count:
        raise ValueError("it may have the day or the month first; write it as in 2024-01-31")
    unit = "ns" if HAS_NANOS(texts).true_count else "us"
    has_zone = HAS_ZONE(texts)
    result = pa.nulls(len(texts), to_arrow(of))
    for spelling in DATES:
        matches = spelling.matches(texts)
        for own_zone, chosen in (("UTC", pc.and_(matches, has_zone)), (None, pc.and_not(matches, has_zone))):
            moments = spelling.read(texts.filter(chosen), pa.timestamp(unit, own_zone))
            result = pc.replace_with_mask(result, chosen.fill_null(False), conform(moments, of, name, zone))
    if result.null_count > texts.null_count:
        raise ValueError("it is no date like 2024-01-31")
    return result
