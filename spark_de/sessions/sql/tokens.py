"""A cursor that also reads constants, for the statements that spark-de runs itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from spark_de import expr
from spark_de.expr.sqltext.cursor import Token, tokenize
from spark_de.expr.sqltext.queries import QueryParser


class Cursor(QueryParser):
    def constant(self, *ends: str) -> Any:
        """The value of a literal, read by Spark's rules."""
        text = self.until(*ends) if ends else self._one()
        return expr.parse_value(text, pa.schema([]), "UTC").evaluate(pa.record_batch({"": [0]}))[0].as_py()

    def string(self) -> str:
        """The value of a literal that must be text."""
        start = self.at
        value = self.constant()
        if not isinstance(value, str):
            self.at = start
            raise self.error("text in quotes")
        return value

    def version(self) -> int | str:
        """A snapshot id, or text."""
        start = self.at
        value = self.constant()
        if isinstance(value, bool) or not isinstance(value, int | str):
            self.at = start
            raise self.error("a snapshot id or a tag in quotes")
        return value

    def last_query(self) -> str:
        """The text of a query that ends the statement."""
        if not self.sees_query() or self.sees("WITH ("):
            raise self.error("a query")
        text = self.until()
        self.end()
        return text

    def rest(self) -> str:
        return "" if self.done else self.text[self.tokens[self.at].start :]

    def _one(self) -> str:
        if self.done:
            raise self.error("a value")
        self.at += 1
        return self.text[self.tokens[self.at - 1].start : self.tokens[self.at - 1].stop]


def statements(script: str) -> Iterator[str]:
    """Spark's BEGIN ... END is one statement."""
    tokens = tokenize(script)
    words = [token.word for token in tokens[:3]]
    if words[:1] == ["BEGIN"] or words[1:] == [":", "BEGIN"]:
        yield script
        return
    start = None
    for token in (*tokens, Token(";", None, len(script), len(script))):
        if token.word != ";":
            start = token.start if start is None else start
        elif start is not None:
            yield script[start : token.start]
            start = None
