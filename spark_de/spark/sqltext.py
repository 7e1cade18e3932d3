"""Find the columns that an expression names, and rewrite names, leaving the rest of its text alone."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from spark_de.format.types import Field

if TYPE_CHECKING:
    from pyspark.sql import Column

_NAME = r"(?:`(?:[^`]|``)*`|[^\W\d]\w*|\d+[^\W\d]\w*)"
_LEXEME = re.compile(
    rf"""(?P<skip>(?<!\w)[rR]'[^']*'|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|--[^\n]*|/\*.*?\*/)"""
    rf"|(?P<chain>{_NAME}(?:\s*\.\s*{_NAME})*)|\d+|(?P<star>(?<=[(,.])\s*\*(?=\s*[),]))",
    re.DOTALL,
)


class Reference(NamedTuple):
    """A dotted name in the text. `parts` are unquoted and in lower case."""

    parts: tuple[str, ...]
    start: int
    stop: int
    is_call: bool


def double_literal(value: float) -> str:
    return f"{value!r}D" if math.isfinite(value) else f"CAST('{value}' AS DOUBLE)"


def references(text: str) -> Iterator[Reference]:
    """Keywords are among them, so they may be more than the columns, but never fewer."""
    after = 0
    for match in _LEXEME.finditer(text):
        is_member, after = text[after : match.start()].rstrip().endswith("."), match.end()
        if match["chain"] and not is_member:
            names = re.findall(_NAME, match["chain"])
            parts = tuple((n[1:-1].replace("``", "`") if n[0] == "`" else n).lower() for n in names)
            yield Reference(parts, *match.span(), text[match.end() :].lstrip().startswith("("))


def own_columns(text: str) -> set[int]:
    """Where the names start that are surely columns: no keyword, type, lambda variable or part of a subquery."""
    import sqlglot
    from sqlglot import exp

    try:
        tree = sqlglot.parse_one(text, read="spark")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return set()
    columns = (each for each in tree.find_all(exp.Column) if not each.find_ancestor(exp.Query))
    return {each.parts[0].meta.get("start", -1) for each in columns}


def rewrite(text: str, change: Callable[[Reference, str], str]) -> str:
    """Replace each name that is not a call by what `change` gives for it and its text."""
    for each in reversed(list(references(text))):
        if not each.is_call:
            text = text[: each.start] + change(each, text[each.start : each.stop]) + text[each.stop :]
    return text


def mentioned(
    fields: Iterable[Field],
    expressions: Iterable[Any],
    own_alias: str | None = None,
    other_alias: str | None = None,
) -> tuple[Field, ...]:
    """The fields that some SQL texts or Columns may refer to. A name under `other_alias` is not one."""
    fields = tuple(fields)
    names: set[str] = set()
    members = {(f.name.lower(), member.name.lower()) for f in fields for member in f.type.fields}
    for expression in filter(lambda each: each is not None, expressions):
        text = expression if isinstance(expression, str) else str(expression).removeprefix("Column<'")[:-2]
        if any(match["star"] for match in _LEXEME.finditer(text)):
            return fields
        if isinstance(expression, str) and '"' not in text:
            for parts, *_ in references(text):
                aliased = len(parts) > 1 and parts[0] in (
                    own_alias and own_alias.lower(),
                    other_alias and other_alias.lower(),
                )
                if not aliased or parts[:2] in members:  # a struct column may be named like an alias
                    names.add(parts[0])
                if aliased and parts[0] == str(own_alias).lower():
                    names.add(parts[1])
        else:  # a Column prints names without quotes, and a session may take "x" for a name
            foreign = rf"(?<!\b{re.escape(other_alias)}\.)" if other_alias else ""
            for name in (field.name.lower() for field in fields):
                spellings = f"{re.escape(name)}|{re.escape(name.replace('`', '``'))}"
                names.update(
                    [name] if re.search(rf"(?<!\w){foreign}(?:{spellings})(?!\w)", text.lower()) else []
                )
    return tuple(field for field in fields if field.name.lower() in names)


def uses(expressions: Iterable[Any], pattern: str) -> bool:
    """Whether a word that matches `pattern` occurs in some SQL texts or Columns."""
    return any(re.search(rf"(?<!\w)(?:{pattern})(?!\w)", str(each), re.IGNORECASE) for each in expressions)


def as_column(expression: str | Column) -> Column:
    from pyspark.sql import functions as F

    return F.expr(expression) if isinstance(expression, str) else expression
