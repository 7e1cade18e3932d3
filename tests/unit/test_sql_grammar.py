"""The parser finds a statement's tables, columns and clauses where Spark's grammar has them."""

import pyarrow as pa
import pytest

import spark_de as de
from spark_de import expr
from spark_de.expr.sqltext.lexer import MAX_DEPTH, lex
from spark_de.expr.sqltext.statements import Opaque, parse_expression, parse_statement
from spark_de.expr.tree import walk

SCHEMA = pa.schema([("id", pa.int32()), ("text", pa.string())])

TABLES = {
    "WITH t AS (SELECT id FROM t), u AS (TABLE t) SELECT * FROM u, (SELECT * FROM w) v": "t w",
    "WITH RECURSIVE t(n) AS (VALUES 1 UNION ALL SELECT n FROM t, a) TABLE t": "a",
    "SELECT (WITH a AS (SELECT 1) TABLE a) FROM a": "a",
    "SELECT extract(YEAR FROM d), trim(BOTH 'x' FROM s), a IS DISTINCT FROM b FROM t": "t",
    "SELECT substring(s FROM 1 FOR 2), overlay(s PLACING 'x' FROM 2), position('a' IN s) FROM t": "t",
    "SELECT ((SELECT 1 FROM a) + 1), ((SELECT 1 FROM b) UNION TABLE c) FROM ((d JOIN (TABLE e) x))": "a b c d e",
    "SELECT * FROM a offset, b window LEFT JOIN c limit ON true LIMIT 1 OFFSET 1": "a b c",
    "SELECT * FROM a PIVOT (sum(x) s FOR k IN (1 AS one, 2)) p JOIN b UNPIVOT (v FOR k IN (x, y))": "a b",
    "SELECT * FROM a LATERAL VIEW OUTER explode(x) e AS k, v WHERE k IN (FROM b SELECT y)": "a b",
    "FROM a |> WHERE x |> AGGREGATE sum(x) s GROUP BY y AS z |> AS r |> UNION ALL TABLE b |> LIMIT 1": "a b",
    "SELECT * FROM f(TABLE(a) PARTITION BY x, n => TABLE db.b), VALUES (1), (2) AS v(n)": "a db.b",
    "SELECT sum(x) FILTER (WHERE y) OVER (ORDER BY z ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM a": "a",
    "SELECT CAST(x AS MAP<INT, ARRAY<INT>>), v:a.b[0]::int, d - INTERVAL '1-2' YEAR TO MONTH FROM a": "a",
    "SELECT x FROM a TIMESTAMP AS OF now() - INTERVAL 1 HOUR b GROUP BY GROUPING SETS ((x), ())": "a",
    "INSERT OVERWRITE TABLE s PARTITION (p = 1) (x) TABLE a": "a",
    "EXPLAIN COST CREATE TABLE s USING csv OPTIONS (sep ';') AS SELECT * FROM a": "a",
    "SET VAR x = (SELECT 1 FROM a), y = 2": "a",
    "SET x = FROM a": "",
}


@pytest.mark.parametrize("text", TABLES)
def test_tables_are_found_and_ctes_are_not(text):
    found = [".".join(each.parts) for each in parse_statement(text).relations if each.kind == "table"]
    assert found == TABLES[text].split()


@pytest.mark.parametrize("word", ["offset", "limit", "window", "order", "values", "interval", "end", "union"])
def test_a_where_ends_where_its_expression_does(word):
    condition = f"id < 3 AND {word} > 1 OR ({word}) = {word}"
    text = f"SELECT id FROM t WHERE {condition} LIMIT 1"
    assert parse_statement(text).result.where.of(text) == condition


def test_only_a_side_whose_rows_a_join_keeps_takes_a_filter():
    sides = {
        "a JOIN b LEFT JOIN c": "ab",
        "a, b RIGHT JOIN c": "c",
        "a FULL JOIN b JOIN c": "c",
        "a ANTI JOIN (b JOIN c)": "a",
        "a TABLESAMPLE (1 ROWS), b x(n), c": "c",
        "a PIVOT (sum(x) FOR k IN (1))": "",
    }
    for text, names in sides.items():
        relations = parse_statement(f"SELECT 1 FROM {text} WHERE true").relations
        assert "".join(each.parts[0] for each in relations if each.takes_filter) == names, text


def test_keywords_types_units_and_lambda_variables_are_no_columns():
    text = "exists(a, x -> x.f > b) AND CAST(c AS date) < timestampadd(day, d, DATE '2026-01-01') + INTERVAL 1 day"
    assert [each.parts for each in parse_expression(text).columns] == [("a",), ("b",), ("c",), ("d",)]


@pytest.mark.parametrize("text", ["a: BEGIN SELECT 1; END", "CREATE FUNCTION f() RETURN 1"])
def test_no_tree_is_given_for_names_that_are_looked_up_later(text):
    with pytest.raises(Opaque):
        parse_statement(text)


@pytest.mark.parametrize("form", ["({})", "(SELECT {})", "f({})", "CASE WHEN true THEN {} END"])
def test_nesting_is_refused_past_the_stated_depth(form):
    text = "1"
    for depth in range(1, 2000):
        text = form.format(text)
        if depth == MAX_DEPTH // 2 - 1:
            parse_expression(text)
    for read in (parse_expression, lambda each: expr.parse_value(each, SCHEMA, "UTC")):
        with pytest.raises(de.Unsupported, match=f"{MAX_DEPTH} levels"):
            read(text)


@pytest.mark.parametrize("form", ["({} IN (true, id = 2))", "({}::string LIKE 't%e')"])
def test_a_bound_filter_grows_only_as_its_text_does(form):
    text = "(id = 1)"
    for _ in range(14):
        text = form.format(text)
    assert len(list(walk(expr.parse_filter(text, SCHEMA, "UTC").root))) < len(text)


def test_nothing_is_read_after_an_unclosed_comment():
    assert [each.kind for each in lex("id /* /* /* 1")] == ["word", "unclosed"]


@pytest.mark.parametrize(
    "text", ["row_number() OVER (PARTITION BY text ORDER BY id) > 1", "id IN (SELECT 1)", "array() IS NULL"]
)
def test_valid_sql_outside_the_subset_is_no_syntax_error(text):
    with pytest.raises(de.Unsupported):
        expr.parse_filter(text, SCHEMA, "UTC")
