import pyarrow as pa
import pytest

import spark_de as de
from spark_de import expr
from spark_de.expr.sqltext.lexer import lex, string_value
from spark_de.expr.sqltext.literals import literal
from spark_de.expr.sqltext.names import own_columns, references
from spark_de.format.ddl import parse_columns
from spark_de.sessions.sql.tokens import statements

COMMENTS = ["/* x /* y; */ z' */", "/* /*+ x; */", "-- x; ' \\\n y\n", "/***/", "/* `x */"]


@pytest.mark.parametrize("comment", COMMENTS)
def test_every_reader_of_sql_skips_the_same_comments(comment):
    text = f"a {comment} + b"
    assert [each.parts for each in references(text)] == [("a",), ("b",)]
    assert own_columns(text) == {0, len(text) - 1}
    assert list(statements(f"{text}; c")) == [text, "c"]
    assert [field.name for field in parse_columns(f"a int {comment}, b map<int,array<int>>")] == ["a", "b"]
    rows = pa.record_batch({"a": [1], "b": [2]})
    assert expr.parse_value(text, rows.schema, "UTC").evaluate(rows).to_pylist() == [3]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r"r'a\'", "a\\"),
        (r'R"a\"', "a\\"),
        (r"'a\'; b'", "a'; b"),
        ("'it''s'", "it's"),
        (r"'\u00e9\n'", "é\n"),
    ],
)
def test_a_string_ends_where_spark_ends_it(text, value):
    assert [each.parts for each in references(f"{text} || x")] == [("x",)]
    assert list(statements(f"{text}; x")) == [text, "x"]
    assert parse_columns(f"a int comment {text}, b int")[0].description == value


def test_names_are_found_with_their_parts_and_numbers_are_none():
    found = references("t . `a``.b`.C + 1L * f(x).y - 2e3 + 1st")
    assert [(each.parts, each.is_call) for each in found] == [
        (("t", "a`.b", "c"), False),
        (("f",), True),
        (("x",), False),
        (("1st",), False),
    ]


@pytest.mark.parametrize("text", ["a 'b", "a `b", "a /* /* b */"])
def test_what_is_never_closed_is_refused(text):
    with pytest.raises(de.InvalidInput, match="never closed"):
        list(statements(text))


@pytest.mark.parametrize("value", ["'; DROP --", "\\", "${x}", "*/ `\n\0", "😀"])
def test_printed_text_is_one_literal_of_the_same_value(value):
    (lexeme,) = lex(literal(value))
    assert string_value(lexeme.text) == value
