"""Edge values, and every way to read them. Spark on its own table of the same rows says what is right."""

import datetime
from decimal import Decimal

import pyarrow as pa

import spark_de as de

ALL = ("driver", "workers", "parquet", "general")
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
    *(
        "n NOT IN (0, 1)",
        "n NOT IN (0, NULL)",
        "NOT (n <=> 1)",
        "NOT (n > 0 AND x > 0)",
        "n = 1 OR n % 2 = 0",
    ),
    *(
        "d IN (1.5, 2)",
        "x NOT IN (0, CAST('NaN' AS DOUBLE))",
        "x > '-Infinity'",
        "s IS NULL",
        "s.x IS NOT NULL",
    ),
]


def force(route, monkeypatch):
    """Tiny tables are read on the driver. `parquet` leaves to the workers what Spark's reader cannot read."""
    if route == "general":
        monkeypatch.setattr("spark_de.spark.frames.table_scan.has_scans", lambda spark: False)
    elif route != "driver":
        from spark_de.spark.frames import routes

        plain = routes._rows
        monkeypatch.setattr(routes, "_may_be_small", lambda *given: False)
        monkeypatch.setattr(routes, "_rows", lambda *given: plain(*given[:-1], route == "workers"))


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
    """The ids that each filter keeps. Each is pushed into a scan of its own."""
    return {text: sorted(row.id for row in frame.where(text).select("id").collect()) for text in filters}


def judged(frame):
    """As `matches`, in one scan that no filter is pushed into."""
    rows = frame.selectExpr("id", *FILTERS).collect()
    return {text: sorted(row[0] for row in rows if row[place]) for place, text in enumerate(FILTERS, 1)}


def right_answers(spark):
    from pyspark.sql import functions as F

    rows = spark.createDataFrame(pa.concat_tables(edge_files())).withColumn("c", F.rpad("c", 4, " "))
    return judged(rows.withMetadata("c", {"__CHAR_VARCHAR_TYPE_STRING": "char(4)"}))


def by_subset(path, spark):
    table = de.Table(path, spark=spark, local=True)
    return {text: sorted(table.to_arrow(["id"], where=text)["id"].to_pylist()) for text in FILTERS}


def by_route(path, spark, name, monkeypatch):
    """A Python task is slow, and is given the same filter as the driver, so only that gets each on its own."""
    if name == "source":
        return judged(spark.read.format("paimon_de").load(str(path)))
    with monkeypatch.context() as patch:
        force(name, patch)
        frame = de.Table(path, spark=spark).to_df()
        return matches(frame) if name in ("driver", "parquet") else judged(frame)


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
        for name in (*ALL, "source"):
            assert_same(by_route(path, session, name, monkeypatch), right, f"{name}, {ansi=}")
    table = de.Table(path, local=True)
    for column in ("x", "f", "n", "c", "d", "ts"):
        table.create_index(column)
    assert table.explain(where="c = 'kg'").indexes
    assert_same(by_subset(path, session), right, "index")
    assert_same(by_route(path, session, "driver", monkeypatch), right, "index under a DataFrame")
    return right
