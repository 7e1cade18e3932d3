"""Bind `:name` and `?` markers. A value becomes one literal, whatever characters it holds."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from spark_de.errors import InvalidInput
from spark_de.format.types import quote
from spark_de.script.tokens import Cursor, tokenize
from spark_de.sqltext.literals import literal

Arguments = Mapping[str, Any] | Sequence[Any] | None

_BEFORE_A_TABLE = ("FROM", "JOIN", "INTO", "OVERWRITE", "TABLE", "UPDATE", "USING", "EXISTS", "HISTORY")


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


def with_identifiers(text: str) -> str:
    """`IDENTIFIER('db.t')`, by which a marker names a table, as the name itself in back-ticks."""
    cursor = Cursor(text)
    for at in reversed(range(1, len(cursor.tokens) - 3)):
        before, word, opening, value, closing = cursor.tokens[at - 1 : at + 4]
        is_call = (word.word, opening.word, closing.word) == ("IDENTIFIER", "(", ")")
        if is_call and before.word in _BEFORE_A_TABLE and not value.word and value.name is None:
            cursor.at = at + 2
            with suppress(InvalidInput):  # Spark says what is wrong with it
                name = Cursor(cursor.constant())
                parts = name.dotted()
                name.end()
                text = f"{text[: word.start]}{'.'.join(map(quote, parts))}{text[closing.stop :]}"
    return text
