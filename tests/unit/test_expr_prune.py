"""Pruning skips what it can, and never a row that matches."""

import math
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spark_de import expr
from spark_de.expr import ColumnStats, Interval
from spark_de.expr.values import from_values, to_values

ZONE = "Pacific/Kiritimati"
HOUR = 3600 * 10**9
NUMBERS = ["-1", "0", "-0.0D", "1", "1.5", "2", "0.1", "0.1F", "9007199254740992D", "CAST('NaN' AS DOUBLE)"]
MOMENTS = [
    "DATE '1970-01-02'",
    "TIMESTAMP '1970-01-01 00:00:00Z'",
    "TIMESTAMP_NTZ '1970-01-01 00:00:00.000001'",
]
INSTANTS = [-14 * HOUR, -(10**6), 0, 10**6, 10 * HOUR, 11 * HOUR, 24 * HOUR, 34 * HOUR, 40 * HOUR]
COLUMNS = {  # type, values, literals
    "id": (pa.int64(), [-1, 0, 1, 2, 3, 2**53, 2**53 + 1], NUMBERS),
    "f": (pa.float32(), [-math.inf, -0.0, 0.0, 0.1, 1.5, math.inf, math.nan], NUMBERS),
    "m": (pa.decimal128(5, 2), [Decimal(each) for each in ("-1", "0.1", "1.5", "1.51")], NUMBERS),
    "s": (
        pa.string(),
        ["", "a", "ab", "a\U0010ffffz", "b", "é"],
        ["''", "'a'", "'ab'", "'a\U0010ffff'", "'b'"],
    ),
    "b": (pa.bool_(), [True, False], ["true", "false"]),
    "dt": (pa.date32(), [-1, 0, 1, 2], MOMENTS),
    "ns": (pa.timestamp("ns", "UTC"), [*INSTANTS, -1, 1, 999, 1000], MOMENTS),
    "ms": (pa.timestamp("ms"), INSTANTS, MOMENTS),
}
SCHEMA = pa.schema({name: type_ for name, (type_, _, _) in COLUMNS.items()})


@st.composite
def predicates(draw, names):
    name = draw(st.sampled_from(names))
    a, b = (draw(st.sampled_from([*COLUMNS[name][2], "NULL"])) for _ in range(2))
    op = draw(st.sampled_from(["=", "!=", "<", "<=", ">", ">=", "<=>"]))
    forms = [f"{name} {op} {a}", f"{a} {op} {name}", f"{name} IN ({a}, {b})", f"{name} BETWEEN {a} AND {b}"]
    forms += {
        "s": [f"s LIKE {a} || '%'", f"s LIKE {a} || '_'"],
        "b": ["b", "b IS FALSE"],
        "ns": [f"CAST(ns AS DATE) {op} {a}"],
        "ms": [f"CAST(ms AS DATE) {op} {a}"],
        "m": [f"CAST(m AS DECIMAL(5, 1)) {op} {a}", f"CAST(m AS INT) {op} {a}"],
    }.get(name, [])
    return draw(st.sampled_from([*forms, f"{name} IS NULL"]))


@st.composite
def cases(draw):
    names = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=2, unique=True))
    text = st.recursive(
        predicates(names),
        lambda inner: (
            st.builds("NOT ({})".format, inner)
            | st.builds("({}) {} ({})".format, inner, st.sampled_from(["AND", "OR"]), inner)
        ),
        max_leaves=4,
    )
    rows = draw(st.lists(st.tuples(*(st.sampled_from([*COLUMNS[n][1], None]) for n in names)), min_size=8))
    columns = {name: from_values([row[n] for row in rows], COLUMNS[name][0]) for n, name in enumerate(names)}
    return draw(text), pa.record_batch(columns)


def statistics(values, nan_is_maximum):
    known = [each for each in values if each is not None and each == each]
    low, high = min(known, default=None), max(known, default=None)
    if nan_is_maximum and any(each != each for each in values):
        high = math.nan
    return ColumnStats(low, high, values.count(None), len(values))


def holds(interval, value):
    low, high, low_inclusive, high_inclusive = interval
    if value != value:
        return high is None
    above = low is None or value > low or (low_inclusive and value == low)
    return above and (high is None or value < high or (high_inclusive and value == high))


@settings(max_examples=400, deadline=None, derandomize=True)
@given(cases(), st.booleans())
def test_a_matching_row_is_never_ruled_out(case, nan_is_maximum):
    text, batch = case
    exact = expr.parse_filter(text, SCHEMA, ZONE)
    loose = expr.pruning_filter(f"rand() < 2 AND ({text})", SCHEMA, ZONE)
    matches = exact.evaluate(batch).to_pylist()
    assert loose.evaluate(batch).to_pylist() == matches
    columns = {name: to_values(batch[name]) for name in batch.schema.names}
    for row in (row for row, match in enumerate(matches) if match):
        for expression in (exact, loose):
            for start in (row, max(row - 1, 0), 0):
                stats = {
                    name: statistics(each[start : row + 1], nan_is_maximum) for name, each in columns.items()
                }
                assert expression.may_match(stats.get)
            for name, values in columns.items():
                intervals = expression.intervals(name)
                if values[row] is None:
                    assert expression.may_match_null(name)
                elif intervals is not None:
                    assert sum(holds(each, values[row]) for each in intervals) == 1


@pytest.mark.parametrize(
    ("text", "stats", "expected"),
    [
        ("id > 5", (0, 5, 0, 9), False),
        ("id >= 5", (0, 5, 0, 9), True),
        ("id < 0.5", (1, None, None, 9), False),
        ("id > 5", (None, None, None, 9), True),
        ("id IN (1, 10)", (2, 9, 0, 9), False),
        ("id != 3", (3, 3, 2, 9), False),
        ("id NOT IN (3, NULL)", (0, 9, 0, 9), False),
        ("id IS NULL", (0, 9, 0, 9), False),
        ("id IS NOT NULL", (None, None, 9, 9), False),
        ("f > 5", (0.0, 1.0, 0, 9), True),
        ("f < 0", (-0.0, 1.0, 0, 9), False),
        ("f = 5", (0.0, 1.0, 0, 9), False),
        ("f = 5", (math.nan, math.nan, 0, 9), True),
        ("s LIKE 'ab%z'", ("ac", "b", 0, 9), False),
        ("dt = '1970-01-03'", (0, 1, 0, 9), False),
        ("ns > TIMESTAMP '1970-01-01 00:00:01Z'", (0, 10**9, 0, 9), False),
    ],
)
def test_statistics_rule_out_what_they_can(text, stats, expected):
    assert expr.parse_filter(text, SCHEMA, ZONE).may_match(lambda name: ColumnStats(*stats)) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id IN (7, 2, 7) AND s = 'a'", (Interval(2, 2), Interval(7, 7))),
        ("id >= 2 AND id < 9 OR id BETWEEN 5 AND 12", (Interval(2, 12),)),
        ("NOT id <= 3", (Interval(3, None, False, False),)),
        ("id > 3 AND id < 2", ()),
        ("id = 1 OR s = 'a'", None),
    ],
)
def test_intervals_are_sorted_and_merged(text, expected):
    assert expr.parse_filter(text, SCHEMA, ZONE).intervals("id") == expected


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("id = 1 AND s RLIKE 'a' AND b", {"id", "b"}),
        ("((udf(s) AND (id BETWEEN 1 AND 2)) AND exists(a, x -> x AND b))", {"id"}),
        ("ns > now() - INTERVAL 1 DAY AND id IS DISTINCT FROM 1", {"id"}),
        ("ns > now() - INTERVAL 1 DAY OR b AND id = 1", None),
        ("id = 1 AND b OR udf(s)", None),
        ("NOT (id = 1 AND udf(s))", None),
        ("udf(s) BETWEEN false AND b", None),
        ("CASE WHEN udf(s) AND b AND id = 1 THEN b END", None),
        ("(SELECT max(b) FROM t WHERE b AND id = 1)", None),
        ("(WITH t AS (SELECT 1) SELECT max(b) FROM t WHERE b AND id = 1)", None),
        ("udf(' AND b AND ') -- AND b", None),
    ],
)
def test_pruning_keeps_only_conjuncts_that_the_text_implies(text, kept):
    expression = expr.pruning_filter(text, SCHEMA, ZONE)
    assert (expression and expression.columns) == kept


def test_a_pruning_filter_does_not_fail_for_want_of_a_dropped_guard():
    expression = expr.pruning_filter("nonzero(id) AND 1 / id > 0 AND id < 5", SCHEMA, ZONE)
    assert expression.evaluate(pa.record_batch({"id": [0, 1, 5]})).to_pylist() == [True, True, False]
