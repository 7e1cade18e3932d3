"""Edge values, and every way to read them. Spark on its own table of the same rows says what is right."""

import datetime
from decimal import Decimal

import pyarrow as pa
from pyspark.sql import functions as F

import spark_de as de
from spark_de.spark.frames import deferred, parquet_scan, routes

NAN, INF = float("nan"), float("inf")
UTC = datetime.timezone.utc
DDL = "id int, x double, f float, n bigint, c char(4), d decimal(9, 2), ts timestamp(3), s struct<x: double>"
_MOMENT = datetime.datetime(2026, 3, 8, 7, tzinfo=UTC)  # New York's clocks jump then
_HOUR = datetime.timedelta(hours=1)
_FILES = [  # so that a file's bounds and dictionary mislead: NaN beside one number, one zero alone
    [(NAN, 2**63 - 1, "kg", "0.01", _MOMENT), (2.0, 0, "kg", "0.01", _MOMENT)],
    [(-0.0, -(2**63), "", "-9999999.99", _MOMENT - _HOUR), (None, None, None, None, None)],
    [(NAN, 1, "a b", "1.50", datetime.datetime(1969, 12, 31, 23, 59, 59, 999000, UTC))],
    [
        (0.0, -1, "kg\t", "0.00", _MOMENT + _HOUR),
        (INF, 2, "wxyz", "2", _MOMENT),
        (-INF, 3, "é", "3", _MOMENT),
    ],
]
FILTERS = [
    *(f"{x} {test}" for x in ("x", "s.x") for test in ("> 100", "!= 2", "= 0", "= 'NaN'", "< 0")),
    *("x IN (0, 7)", "x >= 0", "NOT x <= 2", "f >= 100F", "f = 0F", "f <=> -0F", "x IS NULL"),
    *("n = 9223372036854775807", "n < -9223372036854775807", "n > 1.5", "d = 0.01", "d < 0.005"),
    *(
        "c = 'kg'",
        "'kg' < c",
        "c <= 'kg'",
        "c != 'kg      '",
        "c = ''",
        "c IN ('kg', 'é      ')",
        "c IN ('kg', NULL)",
    ),
    *("c LIKE 'kg'", "c LIKE 'kg %'", "length(c) = 4", "c BETWEEN 'kg' AND 'kg'", "nullif(c, 'kg') IS NULL"),
    *("CASE c WHEN 'kg' THEN true END", "c IS NULL", "c || '' = 'kg'"),
    *("ts = '2026-03-08 03:00:00'", "ts < '2026-03-08 03:00:00.0005'", "ts != '2026-03-08 03:00:00.0005'"),
    *("ts < '1970-01-01 00:00:00Z'", "CAST(ts AS DATE) = '2026-03-08'"),
]


def edge_files():
    """Arrow tables, each to be appended on its own. CHAR values are not padded."""
    ids = iter(range(100))
    types = [pa.int32(), pa.float64(), pa.float32(), pa.int64(), pa.string(), pa.decimal128(9, 2)]
    types += [pa.timestamp("ms", "UTC"), pa.struct([("x", pa.float64())])]
    schema = pa.schema(zip(("id", "x", "f", "n", "c", "d", "ts", "s"), types, strict=True))
    for rows in _FILES:
        full = [(next(ids), x, x, n, c, d and Decimal(d), ts, {"x": x}) for x, n, c, d, ts in rows]
        yield pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in full], schema)


def matches(frame, filters=FILTERS):
    """The ids that each filter keeps. Each is a scan of its own, of the one DataFrame."""
    return _collected({text: frame.where(text) for text in filters})


def narrowed(frame):
    """As `matches`, where each scan is built for its filter and its columns, as it is for an action."""
    return _collected({text: deferred.for_all_columns(frame.where(text).select("id")) for text in FILTERS})


def _collected(frames):
    found = {text: [] for text in frames}
    scans = [frame.select(F.lit(text), "id") for text, frame in frames.items()]
    while len(scans) > 1:
        scans = [*scans[2:], scans[0].union(scans[1])]
    for text, key in scans[0].collect():
        found[text].append(key)
    return {text: sorted(keys) for text, keys in found.items()}


def judged(frame):
    """As `matches`, in one scan that no filter is pushed into."""
    rows = frame.selectExpr("id", *FILTERS).collect()
    return {text: sorted(row[0] for row in rows if row[place]) for place, text in enumerate(FILTERS, 1)}


def right_answers(spark):
    rows = spark.createDataFrame(pa.concat_tables(edge_files())).withColumn("c", F.rpad("c", 4, " "))
    return judged(rows.withMetadata("c", {"__CHAR_VARCHAR_TYPE_STRING": "char(4)"}))


def by_subset(path, spark):
    table = de.Table(path, spark=spark, local=True)
    return {text: sorted(table.to_arrow(["id"], where=text)["id"].to_pylist()) for text in FILTERS}


def by_route(path, spark, name, monkeypatch):
    table = de.Table(path, spark=spark)
    with monkeypatch.context() as patch:
        if name == "parquet":
            patch.setattr(routes, "_LEAST_ROWS", 0)
            assert table.explain().route.startswith("parquet")
            return matches(table.to_df())
        if name == "lookups":
            patch.setattr(parquet_scan, "find_shapes", lambda *given: None)
            return judged(table.to_df())
    if name == "workers":
        return judged(table.to_df(table.schema.names))
    return judged(spark.read.format("paimon_de").load(str(path)))


def in_new_york(spark, ansi=True):
    session = spark.newSession()
    de.register(session)
    session.conf.set("spark.sql.session.timeZone", "America/New_York")
    session.conf.set("spark.sql.ansi.enabled", ansi)
    return session


def assert_same(found, right, route):
    wrong = [f"{text}: {found[text]}, not {keys}" for text, keys in right.items() if found[text] != keys]
    assert not wrong, f"{route}: {wrong}"


def assert_all_routes_agree(path, spark, monkeypatch, ansi_modes=(False, True)):
    """For a table of `edge_files`. It has B-tree indexes afterwards."""
    for ansi in ansi_modes:
        session = in_new_york(spark, ansi)
        right = right_answers(session)
        assert_same(by_subset(path, session), right, f"subset, {ansi=}")
        for name in ("parquet", "lookups", "workers", "source"):
            assert_same(by_route(path, session, name, monkeypatch), right, f"{name}, {ansi=}")
    assert_same(narrowed(de.Table(path, spark=session).to_df()), right, "narrowed")
    table = de.Table(path, local=True)
    for column in ("x", "f", "n", "c", "d", "ts"):
        table.create_index(column)
    assert table.explain(where="c = 'kg'").indexes
    assert_same(by_subset(path, session), right, "index")
    return right
