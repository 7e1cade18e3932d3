"""Parse a statement. One that cannot be parsed is refused if it may concern a Paimon table, and never guessed at."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spark_de.errors import Error, InvalidInput, Unsupported
from spark_de.expr.sqltext.cursor import Unreadable
from spark_de.expr.sqltext.lexer import string_value
from spark_de.expr.sqltext.statements import Opaque, parse_statement
from spark_de.expr.sqltext.tree import Tree
from spark_de.sessions.sql.names import Tables
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark import versions
from spark_de.spark.errors import missing_table, on_driver
from spark_de.spark.unextended import unextended

_DOUBLE_QUOTED_NAMES = {"spark.sql.ansi.doubleQuotedIdentifiers": False, "spark.sql.ansi.enabled": True}
_ADVICE = "Write a plain statement of its own, or make a temporary view of spark.table(name) and name that."


def parsed(tables: Tables, text: str) -> Tree | None:
    """None leaves the statement to Spark."""
    is_ansi = '"' in text and all(
        versions.is_on(tables.spark, *each) for each in _DOUBLE_QUOTED_NAMES.items()
    )
    try:
        return parse_statement(text, double_quoted_names=is_ansi)
    except (Unreadable, Unsupported) as error:
        if not may_name_ours(tables, text):
            return None
        if isinstance(error, Opaque):
            raise Unsupported(
                f"{error} is not supported with a Paimon table or database. {_ADVICE}"
            ) from None
        with judged_by_spark(tables, text, quoting=True):
            raise


@contextmanager
def judged_by_spark(tables: Tables, text: str, *, quoting: bool = False) -> Iterator[None]:
    """What we cannot read is a syntax error only if Spark's own parser says so. `quoting` gives its words too."""
    try:
        yield
    except Unreadable as error:
        is_explained = text.lstrip()[:7].upper() == "EXPLAIN"
        try:
            with on_driver():
                unextended(tables.spark).sql(text if is_explained else f"EXPLAIN {text}")
        except Error as theirs:
            if "[PARSE_" in str(theirs):
                raise InvalidInput(
                    f"{error} Spark says: {theirs}" if quoting else str(error)
                ) from theirs.__cause__
        raise Unsupported(f"This form of SQL is not supported with a Paimon table. {error}") from None


def may_name_ours(tables: Tables, text: str) -> bool:
    """Whether any of its names, in whatever role, is that of a Paimon table."""
    if tables.has_left_spark:
        return True
    tables_here = set(tables.names_here())
    databases = set(tables.catalog.databases() if tables.catalog else ())

    def is_candidate(parts: tuple[str, ...]) -> bool:
        if len(parts) == 1:
            return parts[0].partition("$")[0] in tables_here
        return parts[0] in databases or tables.is_prefix(parts[0])

    return any(map(tables.find, filter(is_candidate, set(dotted_names(text)))))


def dotted_names(text: str) -> Iterator[tuple[str, ...]]:
    """Also those in its strings, which may be run as SQL."""
    with suppress(Unreadable):
        cursor = Cursor(text)
        while not cursor.done:
            token = cursor.tokens[cursor.at]
            cursor.at += 1
            if token.is_string:
                with suppress(ValueError):
                    yield from dotted_names(string_value(text[token.start : token.stop]))
            elif token.name is not None:
                parts = [token.name]
                while cursor.accept(".") and cursor.at_name:
                    parts.append(cursor.name())
                yield tuple(parts)


@contextmanager
def not_missing(tables: Tables) -> Iterator[None]:
    """Spark knows no table of ours. Where it comes upon one, as in a view of its own, that table is not missing."""
    try:
        yield
    except Exception as error:
        refuse_if_ours(tables, error)
        raise


def refuse_if_ours(tables: Tables, error: Exception) -> None:
    """Raises if Spark's `error` calls a Paimon table missing."""
    parts = next(dotted_names(missing_table(error) or ""), None)
    if parts and (place := tables.find(parts)) and tables.exists(place):
        raise Unsupported(
            f"{'.'.join(parts)} is a Paimon table, which Spark cannot find here. {_ADVICE}"
        ) from None
