"""A column's default value, which Paimon stores as SQL text.

Java reads that text twice. Spark evaluates it for a column that an INSERT leaves out, and Paimon's writer casts
it, as a string, for a NULL. The writer fails on any text that it cannot cast, so only spellings that both
understand are stored.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de import expr
from spark_de.errors import Error, InvalidInput, Unsupported
from spark_de.expr.sqltext.lexer import lex, string_value
from spark_de.expr.sqltext.literals import literal
from spark_de.format.arrow_types import to_arrow
from spark_de.format.ddl import to_ddl
from spark_de.format.nested import join_list, join_struct
from spark_de.format.types import BINARIES, FLOATS, INTEGERS, TEXTS, TIMESTAMPS, DataType, Field

_NUMBERS = ("DECIMAL", *INTEGERS, *FLOATS)
_CONSTRUCTORS = {"ARRAY": "ARRAY", "VECTOR": "ARRAY", "MAP": "MAP", "ROW": "STRUCT"}
_NOW = ("CURRENT_DATE", "CURRENT_TIMESTAMP", "CURRENT_USER", "LOCALTIMESTAMP", "SESSION_USER")
_JAVA_SPELLING = {
    "DATE": r"\d{4}-\d\d?-\d\d?",
    "TIME": r"\d\d:\d\d:\d\d(\.\d{1,3})?",
    **dict.fromkeys(TIMESTAMPS, r"\d{4}-\d\d?-\d\d?([ T]\d\d?:\d\d?:\d\d?(\.\d{1,6})?)?"),
}


class _Constant(NamedTuple):
    """The text of an atomic value, or the parts of a nested one. NULL has neither."""

    of: DataType
    text: str | bytes | None = None
    parts: tuple[_Constant, ...] | None = None


def stored_default(field: Field, text: str | None) -> str | None:
    """The SQL constant `text` as it is to be stored for a column. NULL means that there is no default."""
    if text is None:
        return None
    try:
        constant = _parse(text, field.type)
        if _as_array(constant, "UTC").null_count:
            return None
        return _spelt(constant, is_inside=False)
    except (ValueError, Error) as error:
        raise InvalidInput(
            f"`{field.name}` has the type {to_ddl(field.type)} and cannot have the default {text}: {error}"
        ) from None


@lru_cache(maxsize=1024)
def default_of(field: Field, time_zone: str) -> pa.Array:
    """A stored default as an array of one value."""
    assert field.default_value is not None
    with _refusing(field):
        return _as_array(_parse_stored(field.default_value, field.type), time_zone)


def default_sql(field: Field) -> str:
    """What SQL's keyword DEFAULT stands for."""
    if field.default_value is None:
        return "NULL"
    with _refusing(field):
        return _as_sql(_parse_stored(field.default_value, field.type))


@contextmanager
def _refusing(field: Field) -> Iterator[None]:
    try:
        yield
    except (ValueError, Error) as error:
        raise Unsupported(
            f"spark-de cannot fill in the default {field.default_value} of `{field.name}`: {error} "
            "Give every new row a value for that column."
        ) from None


def _parse_stored(text: str, of: DataType) -> _Constant:
    """Flink stores a default as bare text."""
    try:
        return _parse(text, of)
    except ValueError:
        if of.kind in _CONSTRUCTORS or "(" in text or text.strip().upper() in _NOW:
            raise
        return _Constant(of, text)


def _parse(text: str, of: DataType) -> _Constant:
    tokens = [lexeme.text for lexeme in reversed(lex(text))]
    constant = _constant(tokens, of)
    if tokens:
        raise ValueError("it must be one constant, not an expression.")
    return constant


def _accept(tokens: list[str], *words: str) -> str | None:
    if tokens and tokens[-1].upper() in words:
        return tokens.pop().upper()
    return None


def _constant(tokens: list[str], of: DataType) -> _Constant:
    if _accept(tokens, "NULL"):
        return _Constant(of)
    if of.kind in ("BLOB", "VARIANT", "MULTISET"):
        raise ValueError(f"Paimon has no defaults for {of.kind} values.")
    if _accept(tokens, "("):
        constant = _constant(tokens, of)
        if not _accept(tokens, ")"):
            raise ValueError("it must be one constant, not an expression.")
        return constant
    if of.kind in _CONSTRUCTORS:
        return _Constant(of, parts=_parts(tokens, of))
    if word := _accept(tokens, "TRUE", "FALSE"):
        return _Constant(of, word.lower())
    sign = "-" if _accept(tokens, "-", "+") == "-" else ""
    if tokens and (number := re.fullmatch(r"([0-9.]+(?:E[+-]?[0-9]+)?)(?:BD|[LSYDF])?", tokens[-1], re.I)):
        tokens.pop()
        return _Constant(of, sign + number[1])
    prefix = _accept(tokens, "X", "DATE", "TIME", "TIMESTAMP", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ")
    if sign or not tokens or not re.fullmatch(r"""(?s)[rR]?('.*'|".*")""", tokens[-1]):
        raise ValueError("it must be a constant, such as 12, true or 'text'.")
    text = string_value(tokens.pop())
    return _Constant(of, bytes.fromhex(text) if prefix == "X" else text)


def _parts(tokens: list[str], of: DataType) -> tuple[_Constant, ...]:
    constructor = _CONSTRUCTORS[of.kind]
    wrong = ValueError(f"it must be {constructor}(...), with a constant for each part.")
    types = [member.type for member in of.fields] or [part for part in (of.key, of.element) if part]
    if not (_accept(tokens, constructor) and _accept(tokens, "(")):
        raise wrong
    parts: list[_Constant] = []
    while not _accept(tokens, ")"):
        if parts and not _accept(tokens, ","):
            raise wrong
        parts.append(_constant(tokens, types[len(parts) % len(types)]))
    expected = len(of.fields) or of.size or len(parts)
    if len(parts) != expected or len(parts) % len(types):
        raise wrong
    return tuple(parts)


def _as_array(constant: _Constant, time_zone: str) -> pa.Array:
    of, text, parts = constant
    target = to_arrow(of)
    if parts is not None:
        values = [_as_array(part, time_zone) for part in parts]
        if of.kind == "ROW":
            return join_struct(target, values, None)
        sides = [to_arrow(part) for part in (of.key, of.element) if part]
        items = [
            pa.concat_arrays([pa.array([], side), *values[index :: len(sides)]])
            for index, side in enumerate(sides)
        ]
        if of.key and items[0].null_count:
            raise ValueError("no key of a map may be NULL.")
        return join_list(target, np.array([len(items[0])]), items, None)
    if text is None:
        return pa.nulls(1, target)
    if of.kind in (*TEXTS, *BINARIES) and of.size and len(text) > of.size:
        raise ValueError("it is too long.")
    if of.kind == "TIME":
        return pa.array([f"1970-01-01 {text!s}"]).cast(pa.timestamp("ms")).cast(target)
    return expr.cast(pa.array([text]), target, time_zone)


def _as_sql(constant: _Constant) -> str:
    of, text, parts = constant
    if parts is not None and of.kind == "ROW":
        pairs = (
            f"{literal(member.name)}, {_as_sql(part)}" for member, part in zip(of.fields, parts, strict=True)
        )
        return f"named_struct({', '.join(pairs)})"
    if parts is not None:
        return f"{_CONSTRUCTORS[of.kind]}({', '.join(map(_as_sql, parts))})"
    if text is None:
        return "NULL"
    if of.kind == "TIME":  # Spark has it as milliseconds of the day
        return str(_as_array(constant, "UTC")[0].value)
    if of.kind in (*TEXTS, *BINARIES):
        return literal(_as_array(constant, "UTC")[0].as_py())
    name = {"TIMESTAMP": "TIMESTAMP_NTZ", "TIMESTAMP_LTZ": "TIMESTAMP"}.get(of.kind)
    return f"CAST({literal(text)} AS {name or to_ddl(replace(of, nullable=True))})"


def _spelt(constant: _Constant, *, is_inside: bool) -> str:
    of, text, parts = constant
    if of.kind == "VECTOR":
        raise ValueError("Paimon has no defaults for VECTOR values.")
    if parts is not None:
        return f"{_CONSTRUCTORS[of.kind]}({', '.join(_spelt(part, is_inside=True) for part in parts)})"
    if text is None:
        return "null"
    if isinstance(text, bytes):
        return f"X'{text.hex().upper()}'"
    if of.kind == "BOOLEAN":
        return str(_as_array(constant, "UTC")[0].as_py()).lower()
    if of.kind in _NUMBERS:
        if not re.fullmatch(r"[+-]?[0-9.]+([eE][+-]?[0-9]+)?", text):
            raise ValueError("it must be a finite number.")
        return text
    if is_inside and (of.kind in _JAVA_SPELLING or re.search(r'[,"\\()\[\]{}<>]', text)):
        raise ValueError("inside an array, map or struct, Java Paimon takes no dates, commas or brackets.")
    if of.kind in _JAVA_SPELLING and not re.fullmatch(_JAVA_SPELLING[of.kind], text):
        raise ValueError("Java Paimon takes dates and times only as in '2026-01-31 08:30:00', with no zone.")
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
