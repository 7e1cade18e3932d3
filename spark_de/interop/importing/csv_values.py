"""The ways in which people spell numbers, dates and truth values, and how to read each."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput

NULL_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "-")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAME = "(?P<m>sept|" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS.split()) + r")\.?"
_YEAR = r"(?P<y>\d{4})"
_MONTH = "(?P<m>0?[1-9]|1[0-2])"
_DAY = r"(?P<d>0?[1-9]|[12]\d|3[01])"
_TIME = (
    r"(?:(?:T|,? +)(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d{1,9}))?)?"
    r"(?: ?(?P<half>[ap])m)?(?: ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?))?)?"
)
_TYPOGRAPHIC = str.maketrans("０１２３４５６７８９．，－＋\u2212", "0123456789.,-+-")


@dataclass(frozen=True, eq=False)
class Spelling:
    """`read` turns matching text into the given type, or raises ValueError."""

    kind: str
    example: str
    matches: Callable[[pa.Array], pa.Array]
    read: Callable[[pa.Array, pa.DataType], pa.Array]


def matching(pattern: str) -> Callable[[pa.Array], pa.Array]:
    return partial(pc.match_substring_regex, pattern=f"(?i)^(?:{pattern})$")


def _ascii(values: pa.Array) -> pa.Array:
    unusual = pc.fill_null(pc.match_substring_regex(values, "[０-９．，－＋\u2212]"), False)
    if not unusual.true_count:
        return values
    plain = [value.translate(_TYPOGRAPHIC) for value in values.filter(unusual).to_pylist()]
    return pc.replace_with_mask(values, unusual, pa.array(plain))


def _number(point: str, group: str) -> Spelling:
    groups = f"[{group}'’\u00a0\u202f]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})"
    # Without a fraction, "555 123 456", "(212)" and "12-" are as likely to be codes.
    fraction = rf"(?:{whole}|[1-9]\d{{0,2}}(?: \d{{3}})+)?[{point}]\d+"
    signed = rf"[+-]?(?:(?:{fraction}|{whole}[{point}]?)(?:e[+-]?\d{{1,3}})?|inf|infinity|nan)"
    pattern = matching(rf"{signed}|\({fraction}\)|{fraction}-")

    def read(values: pa.Array, type_: pa.DataType) -> pa.Array:
        if point == "." and type_ != pa.string():
            try:
                return values.cast(type_)
            except pa.ArrowInvalid:
                pass
        values = pc.replace_substring_regex(_ascii(values), rf"^\+|{groups}| ", "")
        values = pc.replace_substring_regex(values, r"^\(?(.*)[)-]$", r"-\1")
        return pc.replace_substring(values, point, ".").cast(type_)

    return Spelling("number", f"1{group}234{point}5", lambda values: pattern(_ascii(values)), read)


def _read_dates(pattern: str, values: pa.Array, type_: pa.DataType) -> pa.Array:
    """Respells the values in ISO 8601 for Arrow, which checks the calendar."""
    found = pc.extract_regex(values, f"(?i)^{pattern}$")
    part = {field.name: column for field, column in zip(found.type, found.flatten(), strict=True)}
    if _MONTH_NAME in pattern:
        names = pa.array(["", *(name[:3] for name in _MONTHS.split())])
        part["m"] = pc.index_in(pc.utf8_lower(pc.utf8_slice_codeunits(part["m"], 0, 3)), names)
    hour = pc.utf8_lpad(part["H"], 1, "0").cast(pa.int32())
    half = pc.utf8_lower(part["half"])
    hour = pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(hour, 12)), 0, hour)
    part["H"] = pc.if_else(pc.equal(half, "p"), pc.add(hour, 12), hour)
    two = {name: pc.utf8_lpad(part[name].cast(pa.string()), 2, "0") for name in "mdHMS"}
    pieces = [part["y"], "-", two["m"], "-", two["d"]]
    if pa.types.is_timestamp(type_):
        digits = 9 if type_.unit == "ns" else 6
        fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(part["f"], digits, "0"), 0, digits)
        zone = pc.replace_substring_regex(part["zone"], "^[A-Za-z]+$", "Z")
        pieces += ["T", two["H"], ":", two["M"], ":", two["S"], ".", fraction, zone]
    return pc.binary_join_element_wise(*pieces, "").cast(type_)


def _date(example: str, pattern: str) -> Spelling:
    return Spelling("date", example, matching(pattern + _TIME), partial(_read_dates, pattern + _TIME))


def date_format_spelling(date_format: str) -> Spelling:
    """Dates as `strptime` reads them."""

    def parse(value: str | None) -> datetime | None:
        try:
            return datetime.strptime(value or "", date_format)
        except (ValueError, re.error):
            return None

    if not re.search("%[Yy]", date_format) or re.search("%[^YymdbBjaAHIMSfpz%]", date_format):
        raise InvalidInput(f"--date-format {date_format!r} is not a strptime format such as '%d/%m/%Y'.")

    def matches(values: pa.Array) -> pa.Array:
        return pa.array([parse(value) is not None for value in values.to_pylist()], pa.bool_())

    def read(values: pa.Array, type_: pa.DataType) -> pa.Array:
        return pa.array([parse(value) for value in values.to_pylist()], type_)

    return Spelling("date", date_format, matches, read)


BOOLEAN = Spelling("boolean", "true", matching("true|false"), lambda v, _: pc.equal(pc.utf8_lower(v), "true"))
TIME = Spelling(
    "time of day",
    "10:30:00",
    matching(r"\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"),
    lambda values, of: (
        pc.binary_join_element_wise("1970-01-01", values, " ").cast(pa.timestamp("ns")).cast(of)
    ),
)
POINT = _number(".", ",")
COMMA = _number(",", ".")
DAY_FIRST = _date("31/01/2024", f"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}")
MONTH_FIRST = _date("01/31/2024", f"{_MONTH}[-/]{_DAY}[-/]{_YEAR}")
DATES = (
    _date("2024-01-31", f"{_YEAR}[-/.年]{_MONTH}[-/.月]{_DAY}日?"),
    DAY_FIRST,
    MONTH_FIRST,
    _date("31 Jan 2024", rf"{_DAY}(?:st|nd|rd|th|\.)?[-/ ]{_MONTH_NAME}[-/, ] ?{_YEAR}"),
    _date("Jan 31, 2024", f"{_MONTH_NAME}[-/ ]{_DAY}(?:st|nd|rd|th)?[-/, ] ?{_YEAR}"),
)
LOOKS_LIKE_DATE = matching(
    rf"(?:\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d|(?:19|20)\d\d[-/]\d\d?[-/]\d\d?"
    rf"|\d\d?[- ]{_MONTH_NAME}[- ]\d\d){_TIME}"
)
HAS_NANOS = matching(r".*:\d\d[.,]\d{6}0*[1-9].*")
HAS_ZONE = matching(r".*:\d\d(?:[.,]\d+)?(?: ?[ap]m)? ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)")
