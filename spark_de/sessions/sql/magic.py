"""The `%%paimon` notebook magic."""

from __future__ import annotations

from typing import Any

from spark_de.errors import InvalidInput
from spark_de.sessions.sql.run import sql
from spark_de.spark.startup import session

_SHOWN_ROWS = 100


def run_cell(shell: Any, line: str, cell: str) -> Any:
    """Shows the first rows of the result, or stores the DataFrame in the variable that `line` names."""
    name = line.strip()
    if name and not name.isidentifier():
        raise InvalidInput(f"{name!r} cannot name a variable. Write %%paimon alone, or followed by one name.")
    result = sql(session(), cell, args=shell.user_ns)
    if name:
        shell.user_ns[name] = result
    return result.limit(_SHOWN_ROWS).toArrow().to_pandas() if result.columns and not name else None
