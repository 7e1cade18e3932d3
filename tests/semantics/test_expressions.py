"""Every supported form against Spark: the same type, the same values, and errors in the same rows."""

from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PySparkException

from spark_de.errors import InvalidInput
from spark_de.expr import parse_value
from spark_de.expr.values import to_values
from tests.semantics.edge_values import PAIRED, ZONE, edge_table

TABLE = edge_table()
BATCH = TABLE.to_batches()[0]

NUMBER_TYPES = ["boolean", "tinyint", "int", "bigint", "float", "double", "decimal(5,1)", "decimal(38,10)"]
DATETIME_TYPES = ["date", "timestamp", "timestamp_ntz"]
MIXED = [("y", "l"), ("i", "f"), ("l", "d"), ("f", "d"), ("l", "m"), ("f", "m"), ("m", "w"), ("w", "z")]


def forms(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(" ; ")]


GROUPS = {
    "comparisons": [
        *(f"{a} {op} {a}2" for a in PAIRED for op in ("<", "<=>")),
        *(f"d {op} d2" for op in ("=", "==", "!=", "<>", "<=", ">", ">=")),
        *(f"{a} {op} {b}2" for a, b in [*MIXED, *combinations(["dt", "ts", "nt"], 2)] for op in ("=", ">")),
        *forms(
            """
        f = 0.1 ; f = 0.1F ; d > 5 ; 5 >= d ; d = 0 ; d < 'NaN' ; i = 2.5 ; i > 2.5 ; l < 1e19 ; m = 2.5
        w = 1 ; z > 0.5 ; w < 9223372036854775807 ; y = 300 ; i = '5' ; d = '2.5' ; m = '2.5' ; b = 'yes'
        s = 1 ; s > 1.5 ; s = x2 ; dt = '2024-02-29' ; dt < '2024-02-29 12:00:00'
        ts >= '2024-11-03 01:30:00' ; nt = '2024-03-10 02:30:00' ; ts > DATE '2024-02-29' ; date_text = dt
        i = NULL ; NULL <=> NULL ; i IS DISTINCT FROM l2 ; d IS NOT DISTINCT FROM d2 ; i BETWEEN -1 AND l2
        d NOT BETWEEN 0 AND d2
        """
        ),
    ],
    "logic": forms("""
        b AND b2 ; b OR b2 ; NOT b ; !b ; NOT b AND b2 OR b ; b AND NULL ; b IS TRUE ; b IS NOT FALSE
        NOT i = 1 ; NOT i IS NULL ; i + i2 IS NOT NULL ; arr IS NULL ; isnull(st) ; isnotnull(mp)
        (i < 1) = b2 ; i IN (1, 2) ; i NOT IN (1, NULL) ; i IN (NULL) ; NULL IN (1) ; i IN (i2, 5)
        i IN (1, 2.5, 5L) ; i IN ('1', 2) ; f IN (0.1, 1) ; f IN (0.1F, -0.0F)
        d IN (0, CAST('nan' AS DOUBLE)) ; m IN (2.5, 5) ; s IN ('a', '') ; s NOT IN ('😀é') ; x IN (X'61')
        dt IN ('2024-02-29', DATE '1970-01-01') ; b IN (true) ; ts IN ('2024-02-29')
        l IN (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, NULL) ; i IN (1 + 1, -(7))
        d IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, CAST('nan' AS DOUBLE))
        i2 != 0 AND 10 / i2 > 1 ; i2 = 0 OR 10 % i2 = 0 ; IF(i2 = 0, -1, i div i2) ; coalesce(i, 1 / i2)
        CASE WHEN i2 = 0 THEN 0 WHEN 5 / i2 > 1 THEN 1.5 ELSE i + i2 END ; CASE i WHEN 1 THEN 'a' END
        CASE WHEN b THEN 1 / 0 END ; l + (1 div i2) ; (1 div i) / l2 ; nullif(i, l2) ; nullif(d, 0)
        nvl(i, f2) ; coalesce(NULL, y, h2) ; coalesce(w, z2) ; coalesce(i, m2) ; coalesce(m, 1)
        coalesce(s, 1) ; ifnull(dt, ts2) ; coalesce(dt, nt2) ; IF(b, arr, NULL) ; IF(b, st, NULL)
        coalesce(mp, mp) ; IF(NULL, 1, 2)
        """),
    "arithmetic": [
        *(f"{a} {op} {a}2" for a in ("y", "l", "f", "d", "m", "w", "z") for op in "+-*/%"),
        *(f"{a} {op} {b}2" for a, b in MIXED for op in "+*/%"),
        *(f"{a} div {b}2" for a, b in ("yy", "ii", "ll", "mm", "im", "mi")),
        *(f"{name}({a})" for a in "ylfdm" for name in ("-", "abs")),
        *(f"{name}({a})" for a in "ylmwz" for name in ("floor", "ceil")),
        *(f"round({a})" for a in "ylfdmwz"),
        # Past BIGINT, Spark 4.0 saturates and 4.3 fails.
        *(f"IF(abs({a}) < 9e18 OR isnan({a}), {name}({a}), 0)" for a in "fd" for name in ("floor", "ceil")),
        *(f"IF(w < 1e19, {name}(w), NULL)" for name in ("-", "abs")),
        *forms("""
        5 / 2 ; 1 + 2 * 3 - 4 % 3 ; 7 div 2 * 2 ; 2 * 7 div 2 ; i - -1 ; - - i ; +i ; y + 1 ; y + 1Y ; m + 1
        m * 100 ; m / 3 ; 3 / m ; m * 2L ; m * 2Y ; m * 2S ; m * -10 ; m * (1 + 1) ; m * CAST(2 AS INT)
        m * -(2) ; m * (2) ; i * 1.5 ; 1 / 3.0 ; f * 2 ; f + 0.5 ; i + NULL ; m + NULL ; NULL * m ; m / NULL
        i / NULL ; 0.05 * 0.0 ; sqrt(d) ; sqrt(i) ; sqrt(w) ; isnan(f) ; isnan(i) ; round(m, 1)
        round(m, 5) ; round(w, 6) ; round(i, 2) ; round(fraction) ; round(fraction, 2) ; round(fraction, 10)
        round(CAST(fraction AS FLOAT), 2) ; round(0.5) ; greatest(d, d2) ; least(d, d2)
        greatest(i, m2, NULL) ; least(s, s2) ; greatest(dt, ts2) ; least(b, b2)
        """),
    ],
    "casts": [
        *(
            f"CAST({a} AS {to})"
            for a in ("b", "l", "f", "d", "m", "w", "z", "number_text")
            for to in NUMBER_TYPES
        ),
        *(f"CAST({a} AS {to})" for a in ("dt", "ts", "nt", "date_text", "iso_text") for to in DATETIME_TYPES),
        *(
            f"CAST({a} AS STRING)"
            for a in ("b", "l", "m", "w", "z", "x", "dt", "ts", "nt", "fraction", "NULL")
        ),
        *forms("""
        CAST(IF(abs(d) = 9223372036854775808D, 0, d) AS STRING)
        CAST(IF(abs(f) BETWEEN 2e7 AND 4e38, 0F, f) AS STRING) ; CAST(fraction AS DECIMAL(20, 2))
        CAST(fraction AS FLOAT) ; CAST(s AS BINARY) ; i::long ; -m::int ; CAST(i AS DECIMAL)
        CAST(m AS NUMERIC(4)) ; CAST(i AS SHORT) ; CAST(NULL AS DATE) ; CAST(nt AS TIMESTAMP_LTZ)
        """),
    ],
    "functions": [
        *(f"substring(s, {start}, {size})" for start in (-9, -2, 0, 2) for size in (-1, 1, 2, 8)),
        *forms(r"""
        length(s) ; length(x) ; length(i) ; lower(s) ; upper(s) ; trim(s) ; ltrim(s) ; rtrim(s)
        substr(s, -2) ; substring(s, 3) ; concat(s, s2, 'x') ; s || i2 ; s || NULL ; x || x2
        concat(dt, m2) ; s || 2 * 3 ; startswith(s, s2) ; endswith(s, 'b') ; contains(s, s2)
        contains(s, '') ; startswith(s, NULL) ; s LIKE 'a%' ; s LIKE '%b' ; s LIKE 'a_b' ; s LIKE 'a\_b'
        s LIKE 'a\%%' ; s NOT LIKE '__' ; s LIKE '%' ; s LIKE 'a\\\\b' ; s LIKE 'a/%b' ESCAPE '/'
        s NOT LIKE 'a\\%' ESCAPE '#' ; s LIKE '' ; s LIKE '2.%' ; s LIKE NULL ; i LIKE '1%'
        s LIKE 'a' || '%' ; year(dt) ; month(dt) ; day(dt) ; day(ts) ; year(nt) ; month(date_text)
        size(arr) ; cardinality(mp) ; st.num ; ST.sub.`a b` ; (st).Num + 1 ; `odd ``name``.x` ; I
        date < end ; CASE WHEN date > 2 THEN end ELSE date END ; i /* note */ + 1 -- more
        """),
    ],
    "literals": forms(r"""
        1 ; -2147483648 ; 2147483648 ; -9223372036854775808 ; 9223372036854775808 ; 1L ; -128Y ; 1s ; 1.0D
        0.1f ; 1.50 ; .5 ; 1. ; 0.001 ; 0.0 ; 00.10 ; 1e3 ; 1.5E-2 ; 1BD ; 1.5e3BD ; 1e-3BD ; -0.0D ; -0.0
        - 1 ; TRUE ; 0BD ; 'a\nb\t\0\Z\q\\\'' ; '\u00e9\U0001F600\101\ud83d\ude00' ; '\%\_' ; "a'b"
        'a' "b" ; r'a\n' ; '--' ; '\u12' ; X'0aFF' ; x'1' ; X'' ; DATE '2024-2-29'
        TIMESTAMP '2024-03-10 02:30:00' ; TIMESTAMP '2024-01-01 00:00:00Z'
        TIMESTAMP_NTZ '2024-03-10 02:30:00.000001' ; timestamp_ltz'2024-01-01'
        """),
}
WRONG = forms(r"""
    b = 1 ; i AND b ; NOT i ; dt = 1 ; b + 1 ; d div 2 ; IF(i, 1, 2) ; coalesce(i, dt) ; size(s) ; abs(b)
    abs(1, 2) ; CAST(dt AS INT) ; CAST(i AS BINARY) ; CAST(nt AS BIGINT) ; CAST(i AS DECIMAL(39, 0)) ; nope
    st.nope ; i.x ; 128Y ; 1e999 ; 1.5L ; DATE '2023-02-29' ; X'g' ; i = 'abc' ; i = '1.5' ; i + 1 / 0
    2147483647 + 1 ; i IN () ; i IN (1,) ; i = ; (i ; 'open ; s LIKE 'a\\b' ; s LIKE 'a' ESCAPE 'ab'
    i IN (1, DATE '2020-01-01')
    """)


@pytest.fixture(scope="module")
def edges(spark, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("edges") / "edges.parquet")
    pq.write_table(TABLE, path)
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", ZONE)
    session.conf.set("spark.sql.ansi.enabled", "true")
    session.conf.set("spark.sql.subexpressionElimination.enabled", "false")  # it would hoist out of try_add
    return session.read.parquet(path)


def ask_spark(edges, texts):
    """Which rows succeed, and their values. try_add on a date turns any error in its operands into NULL."""
    oks = [f"try_add(DATE '2000-01-01', hash(CAST(({text}\n) AS STRING)) % 2) IS NOT NULL" for text in texts]
    flagged = edges.selectExpr("*", *(f"{ok} AS ok{n}" for n, ok in enumerate(oks)))
    answers = flagged.selectExpr(
        *(f"ok{n}" for n in range(len(texts))),
        *(f"IF(ok{n}, ({text}\n), NULL) AS v{n}" for n, text in enumerate(texts)),
    ).toArrow()
    return [
        (answers[f"ok{n}"].combine_chunks(), answers[f"v{n}"].combine_chunks()) for n in range(len(texts))
    ]


def inputs(expression, rows):
    columns = [map(repr, to_values(rows[name])) for name in sorted(expression.columns)]
    return list(zip(*columns, strict=True)) if columns else [()] * len(rows)


def disagreements(text, ok, expected):
    expression = parse_value(text, TABLE.schema, ZONE)
    if pa.types.is_timestamp(expected.type) and expected.type.tz:
        expected = expected.cast(pa.timestamp("us", "UTC"))
    if expression.type != expected.type:
        yield f"{text}: type {expression.type}, Spark has {expected.type}"
        return
    good, bad = BATCH.filter(ok), BATCH.filter(pc.invert(ok))
    try:
        actual = expression.evaluate(good)
    except InvalidInput as error:
        yield f"{text}: {error}, Spark has no error"
        return
    assert actual.type == expression.type, text
    for row, ours, theirs in zip(
        inputs(expression, good), to_values(actual), to_values(expected.filter(ok)), strict=True
    ):
        if repr(ours) != repr(theirs):
            yield f"{text} of {row}: {ours!r}, Spark has {theirs!r}"
    for row, index in {row: index for index, row in enumerate(inputs(expression, bad))}.items():
        try:
            ours = expression.evaluate(bad.slice(index, 1))
        except InvalidInput:
            continue
        yield f"{text} of {row}: {to_values(ours)}, Spark has an error"


@pytest.mark.parametrize("group", GROUPS)
def test_types_values_and_errors_are_sparks(edges, group):
    texts = GROUPS[group]
    found = []
    for text, (ok, values) in zip(texts, ask_spark(edges, texts), strict=True):
        assert ok.true_count, text
        found += list(dict.fromkeys(disagreements(text, ok, values)))[:4]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("text", WRONG)
def test_what_is_invalid_here_is_invalid_in_spark(edges, text):
    with pytest.raises(InvalidInput):
        parse_value(text, TABLE.schema, ZONE)
    with pytest.raises(PySparkException):
        edges.selectExpr(text).collect()
