"""Spark SQL text as tokens, with literals read by Spark's rules."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr import types
from spark_de.expr.sqltext.lexer import MAX_DEPTH, has_doubled_quote, is_too_deep, lex, string_value
from spark_de.expr.tree import Literal

_SUFFIXES = {"Y": types.BYTE, "S": types.SHORT, "L": types.LONG, "F": types.FLOAT, "D": types.DOUBLE}
_ALWAYS_KEYWORDS = frozenset({"AND", "OR", "NOT", "BETWEEN", "CASE", "WHEN", "NULL", "TRUE", "FALSE"})
OPERAND_ENDS = frozenset({"name", "string", "number", ")", "]", "NULL", "TRUE", "FALSE", "END", "UNKNOWN"})


class Token(NamedTuple):
    """`kind` is "name", "string", "number", or the symbol or upper-case keyword itself."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokenize(text: str) -> list[Token]:
    """Spark reserves hardly any word, so a word is a name wherever an operand may stand."""
    if re.search(r"\$\{[^\s$}]+\}", text):
        raise types.unsupported("a ${...} variable")
    tokens: list[Token] = []
    before = ""
    lexemes = lex(text)
    if is_too_deep(lexemes):
        raise too_deep()
    for kind, word, start in lexemes:
        if kind == "hint":
            raise types.unsupported("a hint")
        if kind == "symbol":
            kind = "NOT" if word == "!" else word
        elif kind == "quoted":
            kind = "name"
        elif kind == "word":
            after_operand = len(tokens) > 1 and (tokens[-2].kind in OPERAND_ENDS or tokens[-2].kind == "IS")
            infix = (
                before in OPERAND_ENDS or before in ("IS", "DISTINCT") or (before == "NOT" and after_operand)
            )
            kind = word.upper() if infix or (before != "." and word.upper() in _ALWAYS_KEYWORDS) else "name"
        tokens.append(Token(kind, word, start))
        before = kind
    return tokens


def too_deep() -> Unsupported:
    return types.unsupported(f"an expression that is nested more than {MAX_DEPTH} levels deep")


def split_conjuncts(tokens: list[Token]) -> Iterator[list[Token]]:
    """The operands of the outermost ANDs, found without understanding them. When in doubt, the whole."""
    cuts = [-1]
    opened = []
    betweens = 0
    first_close = 0
    for index, token in enumerate(tokens):
        if token.kind in ("(", "[", "CASE"):
            opened.append({"(": ")", "[": "]", "CASE": "END"}[token.kind])
        elif token.kind in (")", "]", "END"):
            if not opened or opened.pop() != token.kind:
                break
            first_close = first_close or (0 if opened else index)
        elif opened:
            continue
        elif token.kind in ("OR", ",", "->", ";") or token.text.upper() in ("SELECT", "FROM", "WHERE"):
            if token.kind != "FROM" or tokens[index - 1].kind != "DISTINCT":
                break
        elif token.kind == "BETWEEN":
            betweens += 1
        elif token.kind == "AND" and betweens:
            betweens -= 1
        elif token.kind == "AND":
            cuts.append(index)
    else:
        if not opened and len(cuts) > 1:
            for start, end in zip(cuts, [*cuts[1:], len(tokens)], strict=True):
                yield from split_conjuncts(tokens[start + 1 : end])
            return
        if tokens and tokens[0].kind == "(" and first_close == len(tokens) - 1:
            yield from split_conjuncts(tokens[1:-1])
            return
    yield tokens


def read_string(parts: list[Token]) -> str:
    """Adjacent string literals are one string."""
    for part in parts:
        if has_doubled_quote(part.text):
            quote = part.text[0]
            raise types.unsupported(
                f"a doubled quote, which Spark's releases read differently (write \\{quote} instead),"
            )
    try:
        return "".join(string_value(part.text) for part in parts)
    except ValueError:
        raise types.unsupported("a string that is not valid Unicode") from None


def read_number(text: str) -> Literal:
    """The text includes its minus sign: -2147483648 is an INT."""
    digits = text.upper().rstrip("BDLSYF")
    suffix = text.upper()[len(digits) :]
    whole = digits.lstrip("-").isdigit()
    value: Any
    if suffix in ("F", "D") or (not suffix and "E" in digits):
        type_ = _SUFFIXES[suffix or "D"]
        value = pa.array([digits]).cast(type_)[0].as_py()
        if abs(value) != float("inf"):
            return Literal(value, type_)
    elif whole and suffix != "BD" and len(digits) < 100:
        value = int(digits)
        for type_ in (_SUFFIXES[suffix],) if suffix else (types.INT, types.LONG):
            if -(1 << type_.bit_width - 1) <= value < 1 << type_.bit_width - 1:
                return Literal(value, type_)
    exponent = digits.partition("E")[2].lstrip("+-0")
    if (suffix == "BD" or not (suffix or "E" in digits)) and len(exponent) < 10:
        value = Decimal(digits)
        scale = max(0, -value.as_tuple().exponent)
        precision = max(value.adjusted() + 1, 0) + scale
        if precision <= types.MAX_PRECISION:
            return Literal(value, pa.decimal128(precision, scale))
    raise InvalidInput(f"The number {text} does not fit its type. Use a wider one, such as DOUBLE (1E40).")
