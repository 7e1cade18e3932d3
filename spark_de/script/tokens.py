"""A cursor over sqlglot's tokens.

Expressions are cut from the original text. Printing them from a syntax tree could change their
meaning, and sqlglot's grammar lacks Paimon's CALL, VECTOR and most of ALTER.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar

import pyarrow as pa
from sqlglot.dialects.spark import Spark
from sqlglot.errors import TokenError

from spark_de import expr
from spark_de.errors import InvalidInput

T = TypeVar("T")


class _Tokenizer(Spark.Tokenizer):
    COMMANDS: ClassVar[Any] = frozenset()  # would swallow the rest of a CALL


class Token(NamedTuple):
    """`word` is a keyword, bare name or symbol in upper case; empty for quoted text."""

    word: str
    name: str | None
    start: int
    stop: int


def tokenize(text: str) -> list[Token]:
    try:
        raw = _Tokenizer(dialect="spark").tokenize(text)
    except TokenError as error:
        raise InvalidInput(f"Cannot read the SQL: {error.__cause__ or error}. Check its quotes.") from None
    tokens: list[Token] = []
    for each in raw:
        start, stop, kind = each.start, each.end + 1, each.token_type.name
        if (tokens and start < tokens[-1].stop) or kind == "HINT":  # sqlglot spells 1L as three tokens
            continue
        if kind == "IDENTIFIER" or (kind.endswith("STRING") and text[stop - 1] in "'\""):
            tokens.append(Token("", each.text if kind == "IDENTIFIER" else None, start, stop))
            continue
        for part in text[start:stop].split():  # and PARTITIONED BY as one
            start = text.index(part, start)
            is_name = kind != "NUMBER" and (part[0].isalnum() or part[0] == "_")
            tokens.append(Token(part.upper(), part if is_name else None, start, start + len(part)))
            start += len(part)
    return tokens


class Cursor:
    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.at = text, tokenize(text), 0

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
        first, depth = self.at, 0
        while not self.done:
            word = self.tokens[self.at].word
            member = self.at > first and self.tokens[self.at - 1].word == "."
            if not depth and not member and (word == ")" or self.sees(*ends)):
                break
            depth += (
                (word in ("(", "[")) - (word in (")", "]")) + (word.count("<") - word.count(">")) * angles
            )
            self.at += 1
        if self.at == first:
            raise self.error("an expression")
        return self.text[self.tokens[first].start : self.tokens[self.at - 1].stop]

    def constant(self, *ends: str) -> Any:
        """The value of a literal, read by Spark's rules."""
        text = self.until(*ends) if ends else self._one()
        return expr.parse_value(text, pa.schema([]), "UTC").evaluate(pa.record_batch({"": [0]}))[0].as_py()

    def _one(self) -> str:
        if self.done:
            raise self.error("a value")
        self.at += 1
        return self.text[self.tokens[self.at - 1].start : self.tokens[self.at - 1].stop]


def statements(script: str) -> Iterator[str]:
    start = None
    for token in (*tokenize(script), Token(";", None, len(script), len(script))):
        if token.word != ";":
            start = token.start if start is None else start
        elif start is not None:
            yield script[start : token.start]
            start = None
