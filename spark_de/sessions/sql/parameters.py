"""Fill in markers, variables and IDENTIFIER. A marker's value becomes one literal, whatever characters it holds."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from spark_de.errors import Error, InvalidInput, Unsupported
from spark_de.expr.sqltext.cursor import tokenize
from spark_de.expr.sqltext.literals import literal
from spark_de.expr.sqltext.names import spliced
from spark_de.expr.sqltext.statements import parse_expression
from spark_de.expr.sqltext.tree import Span
from spark_de.format.types import quote
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark import versions
from spark_de.spark.errors import on_driver
from spark_de.spark.unextended import unextended
from spark_de.values.columns import is_from

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Arguments = Mapping[str, Any] | Sequence[Any] | None

_VARIABLE = re.compile(r"\$\{(?:(?:spark|sparkconf|hivevar|hiveconf):)?([^\s:${}]+)\}")
_MOST_ROUNDS = 4  # of variables that name others


def bind(text: str, arguments: Arguments) -> str:
    if not arguments:
        return text
    if isinstance(arguments, str | bytes):
        raise InvalidInput("`args` is a dict for :name markers or a list for ? markers, not text.")
    tokens = tokenize(text)
    if isinstance(arguments, Mapping):
        # In struct<a:int> and in variant:path, the colon touches what stands before it.
        markers = [
            (colon.start, name.stop, arguments[str(name.name)])
            for colon, name in pairwise(tokens)
            if colon.word == ":" and colon.stop == name.start and name.name in arguments
            if not re.match(r"[\w`)\]]", text[colon.start - 1 : colon.start])
        ]
    else:
        places = [token for token in tokens if token.word == "?"]
        if len(places) != len(arguments):
            raise InvalidInput(
                f"The SQL has {len(places)} ? markers, but `args` has {len(arguments)} values."
            )
        markers = [(token.start, token.stop, value) for token, value in zip(places, arguments, strict=True)]
    if any(is_from("pyspark.sql", value, "Column") for _, _, value in markers):
        raise Unsupported("In a statement on a Paimon table, a parameter is a Python value, not a Column.")
    return spliced(text, [(Span(start, stop), f" {literal(value)} ") for start, stop, value in markers])


def with_variables(spark: SparkSession, text: str) -> str:
    """Spark fills in `${name}` before it parses, even inside quotes. Those of the JVM's environment stay."""
    if "${" not in text or not versions.is_on(spark, "spark.sql.variable.substitute", True):
        return text

    def value(match: re.Match[str]) -> str:
        found = versions.setting(spark, match[1])
        return match[0] if found is None else found

    for _ in range(_MOST_ROUNDS):
        text = _VARIABLE.sub(value, text)
    return text


def with_identifiers(spark: SparkSession, text: str) -> str:
    """Each `IDENTIFIER(constant)` as the name itself. Where it stands for no name, Spark is to say so."""
    if "identifier" not in text.lower():
        return text
    cursor = Cursor(text)
    changes = []
    while not cursor.done:
        first = cursor.at
        if not cursor.sees("IDENTIFIER ("):
            cursor.at += 1
            continue
        cursor.at += cursor.after_parentheses(1)
        with suppress(Error, IndexError):
            name = Cursor(
                _text_of(spark, text[cursor.tokens[first + 1].stop : cursor.tokens[cursor.at - 1].start])
            )
            parts = name.dotted()
            name.end()
            changes.append((cursor.since(first), f" {'.'.join(map(quote, parts))}"))
    return spliced(text, changes)


def _text_of(spark: SparkSession, constant: str) -> str:
    """Empty if it is no text. Only Spark knows the session's variables."""
    try:
        value = Cursor(constant).constant(",")
    except Error:
        if parse_expression(constant).subqueries:
            raise
        with on_driver():
            value = unextended(spark).sql(f"SELECT {constant}\n").collect()[0][0]
    return value if isinstance(value, str) else ""
