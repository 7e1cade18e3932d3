"""A cursor over the tokens of a statement."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from spark_de.errors import InvalidInput
from spark_de.expr.sqltext.lexer import lex

T = TypeVar("T")


class Token(NamedTuple):
    """`word` is a keyword, bare name or symbol in upper case; empty for quoted text."""

    word: str
    name: str | None
    start: int
    stop: int

    @property
    def is_string(self) -> bool:
        return not self.word and self.name is None


class Unreadable(InvalidInput):
    """Our grammar does not take the text. Only Spark can tell whether it is SQL."""


def tokenize(text: str, *, double_quoted_names: bool = False) -> list[Token]:
    tokens = []
    for lexeme in lex(text):
        if lexeme.kind == "unclosed":
            rest = text[lexeme.start :][:40]
            raise Unreadable(f"Cannot read the SQL: {rest!r} is never closed. Check its quotes and comments.")
        if lexeme.kind != "hint":
            word = "" if lexeme.kind in ("quoted", "string") else lexeme.text.upper()
            is_name = double_quoted_names and lexeme.text.startswith('"')
            name = lexeme.text[1:-1].replace('""', '"') if is_name else lexeme.name
            tokens.append(Token(word, name, lexeme.start, lexeme.stop))
            _join_suffix(tokens)
    return tokens


def _join_suffix(tokens: list[Token]) -> None:
    """Paimon's manual writes `t$files` without back-ticks."""
    if len(tokens) >= 3 and tokens[-2].word == "$":
        table, sign, suffix = tokens[-3:]
        if table.name and suffix.name and table.stop == sign.start and sign.stop == suffix.start:
            tokens[-3:] = [Token("", f"{table.name}${suffix.name}", table.start, suffix.stop)]


class TokenCursor:
    def __init__(self, text: str, *, double_quoted_names: bool = False) -> None:
        self.text = text
        self.tokens = tokenize(text, double_quoted_names=double_quoted_names)
        self.at = 0
        self._words = [token.word for token in self.tokens]

    def word(self, ahead: int = 0) -> str:
        """The end of the text reads as a semicolon."""
        at = self.at + ahead
        return self._words[at] if at < len(self._words) else ";"

    @property
    def done(self) -> bool:
        return self.at >= len(self.tokens)

    def error(self, expected: str) -> Unreadable:
        found = "the end" if self.done else repr(self.text[self.tokens[self.at].start :][:40])
        return Unreadable(f"Cannot read the SQL: expected {expected} but found {found}.")

    def sees(self, *phrases: str) -> bool:
        return any(self._words[self.at : self.at + len(words)] == words for words in map(str.split, phrases))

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

    @property
    def at_string(self) -> bool:
        return not self.done and self.tokens[self.at].is_string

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
