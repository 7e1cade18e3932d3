"""Turn the filters that Spark pushes into a scan back into SQL.

Spark prints them in prefix form, and their values without quotes: `Or(EqualTo(c,a),In(c, [b,c]))`. The columns have
names that no value holds, so each test can be found by its column, and the operators before it tell where the value
of the previous test ends. What stays in doubt lets every row pass.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from spark_de.expr.sqltext.literals import literal
from spark_de.format.types import FLOATS, INTEGERS, TEXTS, DataType, Field, quote

_OPERANDS = {"And": 2, "Or": 2, "Not": 1}
_COMPARISONS = {
    "EqualTo": "=",
    "EqualNullSafe": "<=>",
    "LessThan": "<",
    "LessThanOrEqual": "<=",
    "GreaterThan": ">",
    "GreaterThanOrEqual": ">=",
}
_TEXT_TESTS = {"StringStartsWith": "startswith", "StringEndsWith": "endswith", "StringContains": "contains"}
#: A subquery's stand-in, what a setting has redacted, or bytes that are no text.
_NOT_THE_VALUE = re.compile(r"#\d|\(redacted\)|\ufffd")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(E[+-]?\d+)?")
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = re.compile(rf"({_DAY})[ T](\d\d:\d\d)(:\d\d)?(?:\.(\d{{1,6}})0*)?(Z?)")
#: Before that, Spark prints a day in another calendar.
_FIRST_YEAR = "1583"
_ANY_ROW = "true"


class _Test(NamedTuple):
    kind: str
    column: str
    #: What follows the column's name.
    rest: str


class _Operator(NamedTuple):
    name: str
    operands: list[_Operator | _Test]


class _Doubt(Exception):
    pass


def as_sql(
    printed: str, mark: str, columns: Mapping[str, Field], server_zone: Callable[[], tzinfo | None]
) -> str | None:
    """A filter that is true for every row that all the `printed` ones keep. None if that is any row.

    `columns` are by their printed names, which start with `mark`.
    `server_zone` gives the zone in which the JVM prints times, if known.
    """
    try:
        filters = list(_parsed(printed, mark))
    except _Doubt:
        return None
    writer = _Writer(columns, server_zone)
    parts = [text for each in filters if (text := writer.sql(each, holds=True)) != _ANY_ROW]
    return " AND ".join(parts) or None


def _parsed(printed: str, mark: str) -> Iterator[_Operator | _Test]:
    starts = list(re.finditer(rf"(?:^|, ?)((?:And\(|Or\(|Not\()*)(\w+)\(({mark}\w+)", printed))
    if not starts or starts[0].start() or len(starts) != printed.count(mark):
        raise _Doubt
    ends = [*(each.start() for each in starts[1:]), len(printed)]
    unfinished: list[_Operator] = []
    for start, end in zip(starts, ends, strict=True):
        unfinished += (_Operator(name, []) for name in start[1].split("(")[:-1])
        closed = 0
        while closed < len(unfinished) and _lacks_one(unfinished[-1 - closed]):
            closed += 1
        rest = printed[start.end() : end]
        if not rest.endswith(")" * (closed + 1)):
            raise _Doubt
        node: _Operator | _Test = _Test(start[2], start[3], rest[: -closed - 1])
        for _ in range(closed):
            unfinished[-1].operands.append(node)
            node = unfinished.pop()
        if unfinished:
            unfinished[-1].operands.append(node)
        else:
            yield node
    if unfinished:
        raise _Doubt


def _lacks_one(operator: _Operator) -> bool:
    return len(operator.operands) + 1 == _OPERANDS[operator.name]


class _Writer:
    def __init__(self, columns: Mapping[str, Field], server_zone: Callable[[], tzinfo | None]) -> None:
        self._columns = columns
        self._server_zone = server_zone

    def sql(self, node: _Operator | _Test, *, holds: bool) -> str:
        """True wherever the node's value is `holds`."""
        if isinstance(node, _Test):
            try:
                return self._test(node, holds=holds)
            except _Doubt:
                return _ANY_ROW
        if node.name == "Not":
            return self.sql(node.operands[0], holds=not holds)
        word = " AND " if (node.name == "And") == holds else " OR "
        return f"({word.join(self.sql(each, holds=holds) for each in node.operands)})"

    def _test(self, test: _Test, *, holds: bool) -> str:
        column, of, rest = self._subject(test)
        if test.kind in ("IsNull", "IsNotNull") and not rest:
            return f"{column} IS {'' if (test.kind == 'IsNull') == holds else 'NOT '}NULL"
        if not rest.startswith(",") or _NOT_THE_VALUE.search(rest):
            raise _Doubt
        if test.kind == "In" and rest.startswith(", [") and rest.endswith("]"):
            return self._among(column, of, rest[3:-1].split(","), holds=holds)
        if test.kind in _COMPARISONS:
            return self._compared(column, of, _COMPARISONS[test.kind], rest[1:], holds=holds)
        if test.kind in _TEXT_TESTS and of.kind in TEXTS:
            return f"{'' if holds else 'NOT '}{_TEXT_TESTS[test.kind]}({column}, {literal(rest[1:])})"
        raise _Doubt

    def _subject(self, test: _Test) -> tuple[str, DataType, str]:
        """A column or a member of one, its type, and what follows its name."""
        if test.column not in self._columns:
            raise _Doubt
        field = self._columns[test.column]
        column = quote(field.name)
        rest = test.rest
        while member := re.match(r"\.(\w+)", rest):
            named = [each for each in field.type.fields if each.name == member[1]]
            if not named:
                raise _Doubt
            field = named[0]
            column += f".{quote(field.name)}"
            rest = rest[member.end() :]
        if field.type.has_blobs:
            raise _Doubt
        return column, field.type, rest

    def _among(self, column: str, of: DataType, values: list[str], *, holds: bool) -> str:
        if of.kind in TEXTS:
            if not holds:
                raise _Doubt
            # A comma may be part of a value. Each value still starts with one of these, and then a comma.
            texts = f"{column} IN ({', '.join(map(literal, values))})"
            longer = [f"startswith({column}, {literal(each + ',')})" for each in values[:-1]]
            return f"({' OR '.join([texts, *longer])})"
        bounds = [self._bounds(of, each) for each in values if each != "null"]
        if bounds and all(low == high for low, high in bounds):
            return f"{column} {'' if holds else 'NOT '}IN ({', '.join(low for low, _ in bounds)})"
        if not bounds or not holds:
            raise _Doubt
        return f"({' OR '.join(f'{column} BETWEEN {low} AND {high}' for low, high in bounds)})"

    def _compared(self, column: str, of: DataType, operator: str, value: str, *, holds: bool) -> str:
        if value == "null":
            raise _Doubt
        low, high = self._bounds(of, value)
        if low == high:
            return f"{'' if holds else 'NOT '}({column} {operator} {low})"
        if operator in ("=", "<=>"):
            return f"{column} BETWEEN {low} AND {high}" if holds else _ANY_ROW
        is_upper_bound = operator.startswith("<") == holds
        return f"{column} <= {high}" if is_upper_bound else f"{column} >= {low}"

    def _bounds(self, of: DataType, value: str) -> tuple[str, str]:
        """Two constants that the value lies between, most often the same."""
        if of.kind == "TIMESTAMP_LTZ":
            return self._moments(value)
        constant = _constant(of, value)
        return constant, constant

    def _moments(self, value: str) -> tuple[str, str]:
        clock, is_utc = _clock(value)
        zone = timezone.utc if is_utc else self._server_zone()
        if zone is timezone.utc:
            slack = timedelta(0)
        elif zone is not None and clock.year >= 1970:
            slack = timedelta(hours=2)  # the clocks may have been put back
        else:
            slack = timedelta(days=1)
        try:
            moment = clock.replace(tzinfo=zone or timezone.utc).astimezone(timezone.utc)
            low, high = (f"TIMESTAMP '{each.isoformat(' ')}'" for each in (moment - slack, moment + slack))
        except OverflowError:
            raise _Doubt from None
        return low, high


def _constant(of: DataType, value: str) -> str:
    is_number = _NUMBER.fullmatch(value)
    if of.kind in TEXTS:
        return literal(value)
    if (of.kind in INTEGERS and is_number) or (of.kind == "BOOLEAN" and value in ("true", "false")):
        return value
    if of.kind == "DECIMAL" and is_number:
        return f"{value}BD"
    if of.kind in FLOATS and (is_number or value in ("NaN", "Infinity", "-Infinity")):
        return f"CAST('{value}' AS {of.kind})"
    if of.kind == "DATE" and re.fullmatch(_DAY, value) and value > _FIRST_YEAR:
        return f"DATE '{value}'"
    if of.kind == "TIMESTAMP":
        return f"TIMESTAMP_NTZ '{_clock(value)[0].isoformat(' ')}'"
    raise _Doubt


def _clock(value: str) -> tuple[datetime, bool]:
    """The time that is printed, and whether it is marked as UTC."""
    found = _MOMENT.fullmatch(value)
    if not found or value < _FIRST_YEAR:
        raise _Doubt
    day, minute, second, fraction, mark = found.groups()
    return datetime.fromisoformat(f"{day} {minute}{second or ':00'}.{fraction or '':0<6}"), bool(mark)
