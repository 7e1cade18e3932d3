"""The table that a statement is about."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from spark_de.sessions.sql.names import Place, Tables
from spark_de.sessions.sql.tokens import Cursor
from spark_de.table.context import Context, context_of
from spark_de.table.table import Table


class Target(NamedTuple):
    """`verb` is what stands before the name, and `name` its last part, which is the table's alias."""

    tables: Tables
    place: Place
    table: Table
    name: str
    verb: str
    #: A WITH clause in front of the statement, for its query.
    prelude: str = ""

    @property
    def context(self) -> Context:
        return context_of(self.table)


#: Runs a statement. The cursor stands just after the table's name.
Handler = Callable[[Target, Cursor], Any]
