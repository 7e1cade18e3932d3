"""Find where a query names a table, and what it says of it there."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

from spark_de.errors import InvalidInput
from spark_de.format.types import quote
from spark_de.script.tokens import Cursor
from spark_de.sqltext.names import Reference, rewrite

CLAUSES = (
    *("SELECT", "WHERE", "GROUP BY", "HAVING", "ORDER BY", "SORT BY", "CLUSTER BY", "DISTRIBUTE BY", "LIMIT"),
    *("OFFSET", "WINDOW", "QUALIFY", "UNION", "EXCEPT", "INTERSECT", "MINUS", "LATERAL VIEW", "|>"),
)
# After these, filtering a table first is not the same as filtering the result.
RESHAPING = (
    "LEFT",
    "RIGHT",
    "FULL",
    "ANTI",
    "SEMI",
    "LATERAL",
    "PIVOT",
    "UNPIVOT",
    "TABLESAMPLE",
    "NATURAL",
    "ASOF",
)
NOT_ALIASES = (*CLAUSES, *RESHAPING, "JOIN", "INNER", "CROSS", "ON", "USING", "WITH")


class Mention(NamedTuple):
    """A name that starts at the token `at`. `clause` is the FROM of its SELECT, if it is right in one."""

    parts: list[str]
    at: int
    clause: int | None
    #: Whether it is a table function, whose arguments come next.
    is_call: bool


def mentions(cursor: Cursor) -> Iterator[Mention]:
    """The cursor stands just after each name, and the caller may move it on."""
    tokens = cursor.tokens
    defined = _defined(cursor)
    # For each open parenthesis: where its FROM clause began, if we are in one.
    froms: list[int | None] = [None]
    selecting = [False]
    while not cursor.done:
        before = tokens[cursor.at - 1].word if cursor.at else ""
        opens_item = froms[-1] is not None and before in ("FROM", "JOIN", ",", "(", "TABLE", "LATERAL")
        is_keyword = cursor.sees("SELECT", "WITH", "VALUES", "LATERAL", "FROM", "TABLE", "VIEW")
        if opens_item and cursor.at_name and not is_keyword:
            at = cursor.at
            try:
                parts = cursor.dotted()
            except InvalidInput:  # Spark will say so
                continue
            clause = froms[-1] if before not in ("(", "TABLE") and selecting[-1] else None
            if cursor.sees("(") or len(parts) > 1 or parts[0].lower() not in defined:
                yield Mention(parts, at, clause, cursor.sees("("))
            continue
        if cursor.sees("("):
            froms.append(cursor.at if opens_item else None)
            selecting.append(False)
        elif cursor.sees(")") and len(froms) > 1:
            froms.pop()
            selecting.pop()
        elif cursor.sees("FROM", "TABLE") and before != "DISTINCT" and (selecting[-1] or before in ("", "(")):
            froms[-1] = cursor.at
        elif cursor.sees(*CLAUSES) and before != ".":
            froms[-1] = None
            selecting[-1] = selecting[-1] or cursor.sees("SELECT")
        cursor.at += 1


def _defined(cursor: Cursor) -> set[str]:
    """The names that WITH gives, as in `name AS (` or `name (columns) AS (`."""
    names = set()
    ahead = copy(cursor)
    for at, token in enumerate(cursor.tokens):
        ahead.at = at + 1
        if token.name and at and cursor.tokens[at - 1].word in ("WITH", "RECURSIVE", ","):
            if ahead.accept("("):
                while ahead.at_name or ahead.sees(","):
                    ahead.at += 1
                ahead.accept(")")
            if ahead.sees("AS (", "( SELECT", "MAX RECURSION") or cursor.tokens[at - 1].word != ",":
                names.add(token.name.lower())
    return names


def accept_alias(cursor: Cursor) -> str | None:
    is_given = cursor.accept("AS") or (cursor.at_name and not cursor.sees(*NOT_ALIASES))
    return cursor.name() if is_given else None


def own_filter(cursor: Cursor, clause: int, alias: str) -> str | None:
    """The WHERE of this table's SELECT, over its own columns. Other names become a call that nobody knows."""
    ahead = copy(cursor)
    ahead.at = clause
    ahead.until(*CLAUSES)
    if any(token.word in RESHAPING for token in cursor.tokens[clause : ahead.at]) or not ahead.accept(
        "WHERE"
    ):
        return None

    if ahead.sees(*CLAUSES):  # a column called `offset` or the like
        return None

    def change(name: Reference, text: str) -> str:
        if len(name.parts) == 1:
            return text
        return ".".join(map(quote, name.parts[1:])) if name.parts[0] == alias.lower() else "from_elsewhere()"

    return rewrite(ahead.until(*CLAUSES), change)
