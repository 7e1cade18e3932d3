"""Values to and from strings, as Spark's CAST writes and reads them."""

from __future__ import annotations

import re
from datetime import date
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput
from spark_de.expr import decimals, zones
from spark_de.expr.types import BOOLEAN, DOUBLE, LONG, STRING, kind, sql_name, unsupported
from spark_de.expr.values import from_numpy, map_distinct, patch, to_numpy

_BLANKS = "".join(map(chr, range(33)))
_BLANKS_AND_DELETE = _BLANKS + "\x7f"
_BOOLEANS = dict.fromkeys(("t", "true", "y", "yes", "1"), True) | dict.fromkeys(
    ("f", "false", "n", "no", "0"), False
)
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_DATE = re.compile(r"([+-]?\d{4,7})(?:-(\d\d?)(?:-(\d\d?)(?:[ T].*)?)?)?", re.ASCII | re.DOTALL)
_TIMESTAMP = re.compile(
    r"([+-]?\d{4,6})(?:-(\d\d?)(?:-(\d\d?)"
    r"(?:[ T](\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))? *([A-Za-z+-].*)?)?)?)?)?)?",
    re.ASCII,
)
_RELATIVE = re.compile(r"(epoch|now|today|tomorrow|yesterday)\b|T\d|\d\d?:", re.IGNORECASE)


def format_values(array: pa.Array) -> pa.Array:
    """A timestamp must already be the wall clock, in microseconds."""
    family = kind(array.type)
    try:
        text = array.cast(STRING)
    except pa.ArrowInvalid:
        raise unsupported("a STRING that is not valid UTF-8") from None
    if family == "float":
        size = pc.abs(array).cast(DOUBLE)
        plain = pc.or_(pc.and_(pc.greater_equal(size, 1e-3), pc.less(size, 1e7)), pc.equal(size, 0))
        dotted = pc.if_else(pc.match_substring(text, "."), text, pc.binary_join_element_wise(text, ".0", ""))
        return patch(dotted, pc.invert(plain), text, partial(_scientific, type_=array.type))
    if family == "decimal":
        return patch(text, pc.match_substring(text, "E"), text, lambda each: f"{Decimal(each):f}")
    if family in ("timestamp", "time"):
        text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    if family in ("timestamp", "date"):
        if pc.starts_with(text, "<").true_count:
            raise unsupported("the text of a date beyond the year 32767")
        return patch(text, pc.equal(pc.find_substring(text, "-"), 5), text, "+{}".format)
    return text


def _scientific(shortest: str, type_: pa.DataType) -> str:
    if shortest in ("nan", "inf", "-inf"):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[shortest]
    number = Decimal(shortest)
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    if len(digits) == 1:  # Java writes two digits at least, the nearest two: 4.9E-324
        digits, exponent = f"{abs(pa.scalar(float(shortest), type_).as_py()):.1e}".replace(".", "").split("e")
    else:
        exponent = str(number.adjusted())
    return f"{'-' if number < 0 else ''}{digits[0]}.{digits[1:]}E{int(exponent)}"


def parse_values(array: pa.Array, to: pa.DataType, time_zone: str) -> pa.Array:
    """Timestamps come back in microseconds."""
    family = kind(to)
    text = pc.ascii_trim(array, _BLANKS if family in ("float", "decimal") else _BLANKS_AND_DELETE)
    if family == "integer":
        _require(text, r"[+-]?\d+", to)
        return pc.ascii_ltrim(text, "+").cast(to)
    if family == "float":
        if pc.match_substring_regex(text, "^[+-]?0[xX]").true_count:
            raise unsupported("a hexadecimal floating-point string")
        _require(text, rf"{_NUMBER}[dDfF]?|[+-]?NaN|(?i:nan|[+-]?inf(?:inity)?)", to)
        return pc.replace_substring_regex(text, r"^\+|([\d.])[dDfF]$", r"\1").cast(to)
    if family == "decimal":
        if pc.invert(pc.string_is_ascii(text)).true_count:
            raise unsupported("a DECIMAL written in characters other than ASCII")
        _require(text, _NUMBER, to)
        return map_distinct(text, lambda each: decimals.fit(Decimal(each), to), to)
    if family == "boolean":
        _require(text, f"(?i:{'|'.join(_BOOLEANS)})", to)
        return map_distinct(pc.ascii_lower(text), _BOOLEANS.get, BOOLEAN)
    if family == "date":
        return map_distinct(text, partial(_parse_date, to=to), to)
    if _matches(text, r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d:\d\d(?:\.\d{1,6})?)?").false_count:
        return map_distinct(text, partial(_parse_timestamp, to=to, time_zone=time_zone), to)
    micros = text.cast(pa.timestamp("us")).cast(LONG)
    return (from_numpy(zones.to_instant(to_numpy(micros), time_zone), micros) if to.tz else micros).cast(to)


def names_a_zone(timestamp: str) -> bool:
    match = _TIMESTAMP.fullmatch(timestamp.strip(_BLANKS_AND_DELETE))
    return bool(match and match[8])


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def _require(text: pa.Array, pattern: str, to: pa.DataType) -> None:
    good = _matches(text, pattern)
    if good.false_count:
        raise _malformed(text.filter(pc.invert(good))[0].as_py(), to)


def _malformed(text: str, to: pa.DataType) -> Exception:
    if pa.types.is_temporal(to) and _RELATIVE.match(text):
        return unsupported(f"the relative date or time {text!r}")
    return InvalidInput(f"The string {text[:100]!r} is not a valid {sql_name(to)}. Correct the value.")


def _days(year: str, month: str | None, day: str | None) -> int:
    cycles, year_in_cycle = divmod(int(year), 400)
    ordinal = date(400 + year_in_cycle, int(month or 1), int(day or 1)).toordinal()
    return ordinal + (cycles - 1) * zones.DAYS_IN_400_YEARS - date(1970, 1, 1).toordinal()


def _parse_date(text: str, to: pa.DataType) -> int:
    match = _DATE.fullmatch(text)
    try:
        if match and abs(days := _days(*match.groups())) < 2**31:
            return days
    except ValueError:
        pass
    raise _malformed(text, to)


def _parse_timestamp(text: str, to: pa.DataType, time_zone: str) -> int:
    match = _TIMESTAMP.fullmatch(text)
    if not match:
        raise _malformed(text, to)
    hour, minute, second = (int(each or 0) for each in match.group(4, 5, 6))
    try:
        seconds = _days(*match.group(1, 2, 3)) * zones.DAY + hour * 3600 + minute * 60 + second
    except ValueError:
        raise _malformed(text, to) from None
    if hour > 23 or minute > 59 or second > 59 or abs(seconds) > 2**63 // zones.MICROS - zones.DAY:
        raise _malformed(text, to)
    if match[8] and re.fullmatch("[A-Z]{3}", match[8]) and match[8] not in ("UTC", "GMT"):
        raise unsupported(f"the abbreviated time zone {match[8]}")
    rules = zones.zone(match[8] or time_zone)
    if to.tz:
        seconds -= zones.offset_of_wall_clock(seconds, rules)
    return seconds * zones.MICROS + int((match[7] or "").ljust(6, "0")[:6])
