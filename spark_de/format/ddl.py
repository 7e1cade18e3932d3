"""Column lists and types in Spark's DDL spelling, plus BLOB and VECTOR<type, n>. Needs no JVM."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from spark_de.errors import InvalidInput, unknown_name
from spark_de.expr.sqltext.lexer import lex, string_value, unquote
from spark_de.format.types import FLOATS, INTEGERS, MAX_NESTING, DataType, Field, quote

T = TypeVar("T")

_NAMES = {
    **{kind: kind for kind in ("BOOLEAN", "STRING", "DATE", "BLOB", "VARIANT", *INTEGERS, *FLOATS)},
    **{kind: kind for kind in ("CHAR", "VARCHAR", "TIME", "TIMESTAMP_LTZ", "ARRAY", "MAP", "VECTOR")},
    **dict.fromkeys(("DECIMAL", "DEC", "NUMERIC"), "DECIMAL"),
    **dict.fromkeys(("BINARY", "BYTES"), "BYTES"),
    "BYTE": "TINYINT",
    "SHORT": "SMALLINT",
    "INTEGER": "INT",
    "LONG": "BIGINT",
    "REAL": "FLOAT",
    "STRUCT": "ROW",
    # Spark's TIMESTAMP is an instant; Paimon's is Spark's TIMESTAMP_NTZ.
    "TIMESTAMP": "TIMESTAMP_LTZ",
    "TIMESTAMP_NTZ": "TIMESTAMP",
}
_SIZES = {  # default, least, most
    "DECIMAL": (10, 1, 38),
    "CHAR": (0, 1, 2**31 - 2),
    "VARCHAR": (0, 1, 2**31 - 2),
    "TIME": (0, 0, 3),
    "TIMESTAMP": (6, 0, 9),
    "TIMESTAMP_LTZ": (6, 0, 9),
}


def parse_type(text: str) -> DataType:
    """`array<float>`"""
    parser = _Parser(text)
    return parser.whole(lambda: parser.type(0))


def parse_columns(text: str) -> list[Field]:
    """`id bigint not null, name string default 'none' comment 'x'`"""
    parser = _Parser(text)
    return parser.whole(lambda: parser.several(lambda: parser.field(0)))


def parse_names(text: str) -> list[str]:
    """A comma-separated list of names, back-ticked where they hold a comma or a back-tick."""
    return _split(text, ",")


def parse_path(text: str) -> list[str]:
    """The parts of a dotted name such as payload.caption, each optionally back-ticked."""
    return _split(text, ".")


def to_ddl(of: DataType) -> str:
    """The spelling that `parse_type` reads."""
    if of.kind == "ROW":
        return f"STRUCT<{', '.join(f'{quote(f.name)}: {to_ddl(f.type)}' for f in of.fields)}>"
    if of.kind in ("MAP", "MULTISET"):
        return f"MAP<{', '.join(map(to_ddl, of.entry))}>"
    if of.element is not None:
        return f"{of.kind}<{to_ddl(of.element)}{f', {of.size}' if of.kind == 'VECTOR' else ''}>"
    if of.kind in ("TIMESTAMP", "TIMESTAMP_LTZ"):
        name = "TIMESTAMP_NTZ" if of.kind == "TIMESTAMP" else "TIMESTAMP"
        return name if of.size == 6 else f"{name}({of.size})"
    return "BINARY" if of.kind in ("BYTES", "BINARY", "VARBINARY") else str(replace(of, nullable=True))


def _split(text: str, separator: str) -> list[str]:
    part = rf"\s*(`(?:[^`]|``)+`|[^`{separator}\s](?:[^`{separator}]*[^`{separator}\s])?)\s*"
    if not re.fullmatch(rf"{part}(?:[{separator}]{part})*", text):
        raise InvalidInput(f"Cannot read the names in {text!r}. Put unusual names in back-ticks.")
    return [unquote(name) for name in re.findall(part, text)]


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = []  # the next one is last
        for lexeme in reversed(lex(text)):
            if lexeme.kind == "symbol":  # `>>` closes two types
                self.tokens.extend(reversed(lexeme.text))
            else:
                self.tokens.append(lexeme.text)

    def error(self, expected: str) -> InvalidInput:
        found = repr(self.tokens[-1]) if self.tokens else "the end"
        return InvalidInput(f"Cannot read {self.text!r}: expected {expected} but found {found}.")

    def accept(self, word: str) -> bool:
        if self.tokens and self.tokens[-1].upper() == word:
            self.tokens.pop()
            return True
        return False

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise self.error(repr(word))

    def take(self, pattern: str, expected: str) -> str:
        if not self.tokens or not re.fullmatch(pattern, self.tokens[-1], re.DOTALL):
            raise self.error(expected)
        return str(self.tokens.pop())

    def number(self) -> int:
        return int(self.take(r"[0-9]{1,18}", "a number of at most 18 digits"))

    def whole(self, rule: Callable[[], T]) -> T:
        result = rule()
        if self.tokens:
            raise self.error("the end")
        return result

    def several(self, rule: Callable[[], T]) -> list[T]:
        results = [rule()]
        while self.accept(","):
            results.append(rule())
        return results

    def field(self, depth: int) -> Field:
        name = unquote(self.take(r"\w+|`.+`", "a column name"))
        self.accept(":")
        of = self.type(depth)
        comment = None
        default = None
        while True:
            if comment is None and self.accept("COMMENT"):
                comment = self.comment()
            elif default is None and depth == 0 and self.accept("DEFAULT"):
                default = self.default()
            elif self.accept("NOT"):
                self.expect("NULL")
                of = replace(of, nullable=False)
            else:
                return Field(-1, name, of, comment, default)

    def default(self) -> str:
        """Its text, which `defaults` judges."""
        taken: list[str] = []
        open_brackets = 0
        while self.tokens and (open_brackets or self.tokens[-1].upper() not in (",", "COMMENT", "NOT")):
            taken.append(self.tokens.pop())
            open_brackets += (taken[-1] == "(") - (taken[-1] == ")")
        if not taken:
            raise self.error("a default value")
        return " ".join(taken)

    def comment(self) -> str:
        quoted = self.take(r"""[rR]?('.*'|".*")""", "a quoted comment")
        try:
            return string_value(quoted)
        except ValueError:
            raise InvalidInput(f"The comment {quoted} is not valid Unicode. Check its escapes.") from None

    def type(self, depth: int) -> DataType:
        if depth > MAX_NESTING:
            raise InvalidInput(f"The type nests deeper than {MAX_NESTING} levels. Flatten it.")
        word = self.take(r"\w+", "a type")
        kind = _NAMES.get(word.upper())
        if kind is None:
            raise unknown_name("type", word, _NAMES)
        of = DataType(kind)
        if kind in ("ROW", "ARRAY", "MAP", "VECTOR"):
            self.expect("<")
            of = self.composite(kind, depth + 1)
            self.expect(">")
        elif kind in _SIZES:
            of = self.sized(kind)
        if self.accept("NOT"):
            self.expect("NULL")
            return replace(of, nullable=False)
        return of

    def composite(self, kind: str, depth: int) -> DataType:
        if kind == "ROW":
            return DataType(kind, fields=tuple(self.several(lambda: self.field(depth))))
        first = self.type(depth)
        if kind == "ARRAY":
            return DataType(kind, element=first)
        self.expect(",")
        if kind == "MAP":
            return DataType(kind, key=replace(first, nullable=False), element=self.type(depth))
        size = self.number()
        if first.kind not in ("BOOLEAN", *INTEGERS, *FLOATS) or size < 1:
            raise InvalidInput(f"{self.text!r}: a VECTOR holds one or more booleans, integers or floats.")
        return DataType(kind, size=size, element=first)

    def sized(self, kind: str) -> DataType:
        size, least, most = _SIZES[kind]
        scale = 0
        if self.accept("("):
            size = self.number()
            if kind == "DECIMAL" and self.accept(","):
                scale = self.number()
            self.expect(")")
        if not least <= size <= most or scale > size:
            raise InvalidInput(
                f"{self.text!r}: {kind} needs a size from {least} to {most}, and no larger scale."
            )
        return DataType(kind, size=size, scale=scale)
