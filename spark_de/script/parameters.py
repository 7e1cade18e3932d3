"""Bind `:name` and `?` markers. A value becomes one literal, whatever characters it holds."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

from spark_de.errors import InvalidInput
from spark_de.script.tokens import tokenize
from spark_de.spark.sqltext import double_literal

Arguments = Mapping[str, Any] | Sequence[Any] | None


def literal(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(value).upper()
    if isinstance(value, str):
        # `$` too, as Spark substitutes ${...} even inside quotes.
        return "'" + re.sub(r"""['"`\\$\x00-\x1f]""", lambda match: f"\\u{ord(match[0]):04x}", value) + "'"
    if isinstance(value, bytes | bytearray):
        return f"X'{value.hex()}'"
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value.isoformat(' ')}'"
    if isinstance(value, date):
        return f"DATE '{value.isoformat()}'"
    if isinstance(value, Decimal) and value.is_finite():
        return _number(f"{value:f}BD")
    if isinstance(value, Integral):
        return _number(str(int(value)))
    if isinstance(value, Real):
        return _number(double_literal(float(value)))
    if isinstance(value, list | tuple):
        return f"array({', '.join(map(literal, value))})"
    raise InvalidInput(
        f"{value!r} cannot be an SQL parameter. Pass text, a number, bytes, a date or time, or a list."
    )


def _number(text: str) -> str:
    return f"({text})" if text.startswith("-") else text  # two minus signs would start a comment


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
    for start, stop, value in reversed(markers):
        text = f"{text[:start]} {literal(value)} {text[stop:]}"
    return text
