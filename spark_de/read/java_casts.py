"""Read a column whose type another engine has changed, with the values that Java Paimon's casts give.

They are not Spark's: integers wrap, text is cut, and a decimal that overflows is NULL. Where an instant meets a
local time, Java takes the zone of the machine that reads, and so does this.
"""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de import expr
from spark_de.errors import InvalidInput
from spark_de.expr import decimals
from spark_de.expr.values import from_numpy, map_distinct, to_numpy
from spark_de.format.arrow_types import to_arrow
from spark_de.format.nested import null_mask, split_list
from spark_de.format.types import BINARIES, FLOATS, INTEGERS, TEXTS, TIMESTAMPS, DataType
from spark_de.format.values import NANOS_PER_UNIT

_NUMBERS = ("BOOLEAN", "DECIMAL", *INTEGERS, *FLOATS)
_MOMENTS = ("DATE", "TIME", *TIMESTAMPS)
_DAY_MILLIS = 86_400_000


class NoSuchCast(Exception):
    """Java has no cast between the two types, or has one that is not implemented here."""


def cast(array: pa.Array, old: DataType, new: DataType) -> pa.Array:
    """`array` has the Arrow type of `old`. Raises InvalidInput for a value on which Java fails too."""
    if new.kind in TEXTS:
        text = _as_text(array, old)
        return pc.utf8_slice_codeunits(text, 0, new.size) if new.size else text
    if new.kind in BINARIES and old.kind in (*TEXTS, *BINARIES):
        return _as_bytes(array.cast(pa.binary()), new)
    if new.kind in _NUMBERS and old.kind in (*_NUMBERS, *TEXTS):
        return _as_number(array, old, new)
    if new.kind in ("INT", "BIGINT") and old.kind in TIMESTAMPS:
        seconds = expr.cast(array, pa.timestamp("s", array.type.tz), "UTC").cast(pa.int64())
        return seconds.cast(to_arrow(new), safe=False)
    if new.kind in _MOMENTS and old.kind in (*_MOMENTS, *TEXTS, "INT", "BIGINT"):
        return _as_moment(array, old, new)
    raise NoSuchCast


def _as_bytes(array: pa.Array, new: DataType) -> pa.Array:
    if not new.size:
        return array
    least = new.size if new.kind == "BINARY" else 0
    return map_distinct(array, lambda value: value[: new.size].ljust(least, b"\0"), pa.binary())


def _as_number(array: pa.Array, old: DataType, new: DataType) -> pa.Array:
    target = to_arrow(new)
    if new.kind == "DECIMAL":
        if old.kind == "BOOLEAN":
            array = array.cast(pa.int8())
        elif old.kind == "FLOAT":
            array = array.cast(pa.float64())
        return map_distinct(array.cast(pa.string()), lambda text: _decimal(text, target), target)
    if new.kind not in INTEGERS or old.kind == "BOOLEAN":
        return expr.cast(array, target, "UTC")
    if old.kind in TEXTS:
        return expr.cast(pc.replace_substring_regex(array, r"\.[0-9]*$", ""), target, "UTC")
    if old.kind == "DECIMAL":
        array = map_distinct(array, lambda value: (int(value) + 2**63) % 2**64 - 2**63, pa.int64())
    elif old.kind in FLOATS:
        array = _saturated(array, 63 if new.kind == "BIGINT" else 31)
    return array.cast(target, safe=False)


def _decimal(text: str, target: pa.DataType) -> Decimal | None:
    with suppress(ArithmeticError):
        if (value := Decimal(text)).is_finite():
            try:
                return decimals.fit(value, target)
            except InvalidInput:
                return None
    raise InvalidInput(f"{text[:100]!r} is not a decimal number.")


def _saturated(array: pa.Array, bits: int) -> pa.Array:
    """A float as Java's `long` or `int`: NaN is 0, and a value out of range is the nearest end."""
    values = np.nan_to_num(to_numpy(array).astype(np.float64))
    is_high = values >= 2.0**bits
    whole = np.where(is_high, 0, np.maximum(values, -(2.0**bits))).astype(np.int64)
    whole[is_high] = 2**bits - 1
    return from_numpy(whole, array)


def _as_moment(array: pa.Array, old: DataType, new: DataType) -> pa.Array:
    zone = expr.local_time_zone()
    target = to_arrow(new)
    if old.kind in TEXTS:
        array = _parsed_moments(array, new)
    elif old.kind in INTEGERS:  # seconds, which Java reads as a local time even for an instant
        millis = pc.multiply_checked(array.cast(pa.int64()), 1000).cast(pa.timestamp("ms", "UTC"))
        if new.kind != "TIMESTAMP_LTZ":
            zone = "UTC"
        array = expr.cast(millis, pa.timestamp("ms"), zone)
        zone = "UTC"
    elif old.kind == "TIME":
        array = array.cast(pa.int32()).cast(pa.int64()).cast(pa.timestamp("ms"))
    if new.kind == "TIME":
        millis = expr.cast(array, pa.timestamp("ms"), zone).cast(pa.int64())
        return from_numpy(to_numpy(millis) % _DAY_MILLIS, millis).cast(pa.int32()).cast(target)
    if new.kind == "DATE" or not pa.types.is_timestamp(array.type):
        return expr.cast(array, target, zone)
    array = expr.cast(array, pa.timestamp(array.type.unit, target.tz), zone)
    return expr.cast(_cut(array, new.size), target, zone)


def _parsed_moments(text: pa.Array, new: DataType) -> pa.Array:
    """As local timestamps. Java takes digits alone for the stored number: days, or ticks of the precision."""
    is_number = pc.ascii_is_decimal(text)
    nothing = pa.scalar(None, pa.string())
    spelt = pc.if_else(is_number, nothing, text)
    if new.kind == "TIME":
        spelt = pc.binary_join_element_wise("1970-01-01", spelt, " ")
    if new.size > 6 and pc.match_substring_regex(spelt, r"\.[0-9]{7}").true_count:
        parsed = spelt.cast(pa.timestamp("ns"))
    else:
        parsed = expr.cast(spelt, pa.timestamp("us"), "UTC")
    if not is_number.true_count:
        return parsed
    if new.kind == "TIMESTAMP_LTZ":
        raise InvalidInput(f"{text.filter(is_number)[0].as_py()[:100]!r} is not a timestamp.")
    nanos = {"DATE": _DAY_MILLIS * 10**6, "TIME": 10**6}.get(new.kind, 10 ** (9 - new.size))
    unit = "ns" if nanos < 1000 else parsed.type.unit
    numbers = expr.cast(pc.if_else(is_number, text, nothing), pa.int64(), "UTC")
    counted = pc.multiply_checked(numbers, nanos // NANOS_PER_UNIT[unit]).cast(pa.timestamp(unit))
    return pc.coalesce(parsed.cast(counted.type), counted)


def _cut(array: pa.Array, digits: int) -> pa.Array:
    """Without the digits of a second past these."""
    step = max(10 ** (9 - digits) // NANOS_PER_UNIT[array.type.unit], 1)
    ticks = to_numpy(array.cast(pa.int64()))
    return from_numpy(ticks - ticks % step, array).cast(array.type)


def _as_text(array: pa.Array, old: DataType) -> pa.Array:
    if old.kind in TIMESTAMPS:
        return _timestamp_text(array, old.size)
    if old.kind == "TIME":
        whole = array.cast(pa.string())  # HH:MM:SS.mmm
        if not old.size:
            return pc.utf8_slice_codeunits(whole, 0, 8)
        trimmed = pc.replace_substring_regex(whole, r"(\.[0-9]+?)0*$", r"\1")
        return pc.utf8_slice_codeunits(trimmed, 0, 9 + old.size)
    if old.kind == "ROW":
        pairs = zip(array.flatten(), old.fields, strict=True)
        inner = pc.binary_join_element_wise(*(_part_text(part, member.type) for part, member in pairs), ", ")
        inner = pc.if_else(array.is_valid(), inner, None)
        return pc.binary_join_element_wise("{", inner, "}", "")
    if old.kind in ("ARRAY", "MAP"):
        counts, items = split_list(array)
        if old.kind == "MAP":
            entries = map(_part_text, items.flatten(), old.entry)
            texts = pc.binary_join_element_wise(*entries, " -> ")
        else:
            texts = _part_text(items, old.item)
        offsets = pa.array(np.concatenate(([0], np.cumsum(counts))), pa.int32())
        inner = pc.binary_join(pa.ListArray.from_arrays(offsets, texts, mask=null_mask(array)), ", ")
        opening, closing = "{}" if old.kind == "MAP" else "[]"
        return pc.binary_join_element_wise(opening, inner, closing, "")
    if old.kind not in (*_NUMBERS, *TEXTS, *BINARIES, "DATE"):
        raise NoSuchCast
    return expr.cast(array, pa.string(), "UTC")


def _part_text(array: pa.Array, of: DataType) -> pa.Array:
    return _as_text(array, of).fill_null("null")


def _timestamp_text(array: pa.Array, digits: int) -> pa.Array:
    """With at least `digits` digits of the second."""
    text = expr.cast(array, pa.string(), expr.local_time_zone())
    seconds = pc.replace_substring_regex(text, r"\..*", "")
    unit = NANOS_PER_UNIT[array.type.unit]
    nanos = from_numpy(to_numpy(array.cast(pa.int64())) % (10**9 // unit) * unit, array)
    fraction = pc.ascii_rpad(pc.ascii_rtrim(pc.ascii_lpad(nanos.cast(pa.string()), 9, "0"), "0"), digits, "0")
    return pc.ascii_rtrim(pc.binary_join_element_wise(seconds, fraction, "."), ".")
