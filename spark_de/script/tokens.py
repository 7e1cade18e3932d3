"""A cursor over the tokens of a statement.

Expressions are cut from the original text. Printing them from a syntax tree could change their
meaning, and sqlglot's grammar lacks Paimon's CALL, VECTOR and most of ALTER.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from spark_de import expr
from spark_de.errors import InvalidInput
from spark_de.sqltext.lexer import lex

T = TypeVar("T")


class Token(NamedTuple):
    """`word` is a keyword, bare name or symbol in upper case; empty for quoted text."""

    word: str
    name: str | None
    start: int
    stop: int


def tokenize(text: str) -> list[Token]:
    tokens = []
    for lexeme in lex(text):
        if lexeme.kind == "unclosed":
            rest = text[lexeme.start :][:40]
            raise InvalidInput(
                f"Cannot read the SQL: {rest!r} is never closed. Check its quotes and comments."
            )
        if lexeme.kind != "hint":
            word = "" if lexeme.kind in ("quoted", "string") else lexeme.text.upper()
            tokens.append(Token(word, lexeme.name, lexeme.start, lexeme.stop))
            _join_suffix(tokens)
    return tokens


def _join_suffix(tokens: list[Token]) -> None:
    """Paimon's manual writes `t$files` without back-ticks."""
    if len(tokens) >= 3 and tokens[-2].word == "$":
        table, sign, suffix = tokens[-3:]
        if table.name and suffix.name and table.stop == sign.start and sign.stop == suffix.start:
            tokens[-3:] = [Token("", f"{table.name}${suffix.name}", table.start, suffix.stop)]


class Cursor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = tokenize(text)
        self.at = 0

    @property
    def done(self) -> bool:
        return self.at >= len(self.tokens)

    def error(self, expected: str) -> InvalidInput:
        found = "the end" if self.done else repr(self.text[self.tokens[self.at].start :][:40])
        return InvalidInput(f"Cannot read the SQL: expected {expected} but found {found}.")

    def sees(self, *phrases: str) -> bool:
        return any(
            [token.word for token in self.tokens[self.at : self.at + len(words)]] == words
            for words in map(str.split, phrases)
        )

    def accept(self, *phrases: str) -> str | None:
        """The first of the phrases that comes next, which is then passed."""
        phrase = next(filter(self.sees, phrases), None)
        self.at += len(phrase.split()) if phrase else 0
        return phrase

    def expect(self, *phrases: str) -> str:
        if phrase := self.accept(*phrases):
            return phrase
        raise self.error(" or ".join(phrases))

    def end(self) -> None:
        if not self.done:
            raise self.error("the end of the statement")

    @property
    def at_name(self) -> bool:
        return not self.done and self.tokens[self.at].name is not None

    def name(self) -> str:
        if not self.at_name:
            raise self.error("a name")
        self.at += 1
        return str(self.tokens[self.at - 1].name)

    def dotted(self) -> list[str]:
        return self.several(self.name, ".")

    def several(self, rule: Callable[[], T], separator: str = ",") -> list[T]:
        results = [rule()]
        while self.accept(separator):
            results.append(rule())
        return results

    def listed(self, rule: Callable[[], T]) -> list[T]:
        """A list in parentheses."""
        self.expect("(")
        results = [] if self.sees(")") else self.several(rule)
        self.expect(")")
        return results

    def until(self, *ends: str, angles: bool = False) -> str:
        """The text up to one of `ends`, or to a closing parenthesis, that lies outside all brackets."""
        first = self.at
        depth = 0
        while not self.done:
            word = self.tokens[self.at].word
            member = self.at > first and self.tokens[self.at - 1].word == "."
            if not depth and not member and (word == ")" or self.sees(*ends)):
                break
            if word in ("(", "["):
                depth += 1
            elif word in (")", "]"):
                depth -= 1
            elif angles:
                depth += word.count("<") - word.count(">")
            self.at += 1
        if self.at == first:
            raise self.error("an expression")
        return self.text[self.tokens[first].start : self.tokens[self.at - 1].stop]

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
    if tokens and tokens[0].word == "BEGIN":
        yield script
        return
    start = None
    for token in (*tokens, Token(";", None, len(script), len(script))):
        if token.word != ";":
            start = token.start if start is None else start
        elif start is not None:
            yield script[start : token.start]
            start = None
