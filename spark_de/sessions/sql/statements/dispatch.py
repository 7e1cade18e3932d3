"""Recognise the statements that are about a Paimon table or database. All others are queries for Spark."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from spark_de.errors import InvalidInput, Unsupported
from spark_de.sessions.sql.names import FORMAT, Place, Tables
from spark_de.sessions.sql.statements import (
    alter_table,
    create_table,
    databases,
    describe,
    dml,
    editing,
    maintenance,
    procedures,
    views,
)
from spark_de.sessions.sql.statements.target import Handler, Target
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark.source import catalog, settings

Statement = Callable[[], Any]

_INSERTS = ("INSERT INTO TABLE", "INSERT INTO", "INSERT OVERWRITE TABLE", "INSERT OVERWRITE")
_MERGES = ("MERGE WITH SCHEMA EVOLUTION INTO", "MERGE INTO")
_EDITS = ("UPDATE", "DELETE FROM", *_MERGES)
_DROPS = ("DROP TABLE IF EXISTS", "DROP TABLE")
_DESCRIBES = [
    f"{verb}{noun}{detail}"
    for verb in ("DESCRIBE", "DESC")
    for noun in (" TABLE", "")
    for detail in (" EXTENDED", " FORMATTED", "")
]
#: Paimon's manual writes these keys without the back-ticks that Spark asks for.
_KEY = r"spark\.paimon\.[\w.]*[*-][\w.*-]*"
_SETTING = re.compile(rf"(?i)(?:SET\s+(?P<key>{_KEY})\s*=\s*(?P<value>.*?)|RESET\s+(?P<unset>{_KEY}))\s*")
_NOT_OFFERED = {
    "ANALYZE TABLE": "spark-de keeps statistics with every write, so there is nothing to compute",
    **dict.fromkeys(
        ("MSCK REPAIR TABLE", "REPAIR TABLE", "FSCK REPAIR TABLE"), "use Table.verify() to check it"
    ),
    **dict.fromkeys(
        ("CACHE TABLE", "CACHE LAZY TABLE", "UNCACHE TABLE IF EXISTS", "UNCACHE TABLE"),
        "call cache() and unpersist() on a DataFrame of it",
    ),
    **dict.fromkeys(
        ("COPY INTO", "CONVERT TO DELTA"), "use de.import_files or Table.adopt to bring files in"
    ),
}


def _refuse(target: Target, cursor: Cursor) -> None:
    raise Unsupported(f"{target.verb} is not supported on a Paimon table: {_NOT_OFFERED[target.verb]}.")


#: By the words before the table's name, of which the first that fits counts.
_CHANGING: dict[str, Handler] = {
    **dict.fromkeys(_INSERTS, dml.insert),
    **dict.fromkeys(_EDITS, editing.edit),
    "TRUNCATE TABLE": dml.truncate,
    "ALTER TABLE": alter_table.alter,
    "COMMENT ON TABLE": alter_table.comment,
    **dict.fromkeys(_DROPS, create_table.drop),
    "OPTIMIZE": maintenance.optimize,
    "VACUUM": maintenance.vacuum,
    **dict.fromkeys(("RESTORE TABLE", "RESTORE"), maintenance.restore),
    "REORG TABLE": maintenance.reorg,
}
_LOOKING: dict[str, Handler] = {
    **dict.fromkeys(("DESCRIBE HISTORY", "DESC HISTORY"), describe.history),
    **dict.fromkeys(("DESCRIBE DETAIL", "DESC DETAIL"), describe.detail),
    **dict.fromkeys(_DESCRIBES, describe.table),
    **dict.fromkeys(("SHOW COLUMNS FROM", "SHOW COLUMNS IN"), describe.columns),
    "SHOW PARTITIONS": describe.partitions,
    "SHOW CREATE TABLE": describe.definition,
    "SHOW TBLPROPERTIES": describe.properties,
    "SHOW TAGS": describe.tags,
    **dict.fromkeys(("REFRESH TABLE", "REFRESH"), describe.refresh),
    **dict.fromkeys(_NOT_OFFERED, _refuse),
}
#: Delta lets these name a table by its path in quotes.
_TAKING_PATHS = (maintenance.optimize, maintenance.vacuum, describe.history, describe.detail)


def recognise(tables: Tables, cursor: Cursor) -> Statement | None:
    """What runs the statement. Nothing is changed until that is called."""
    if _accept_procedure(tables, cursor):
        return partial(procedures.call, tables, cursor)
    if setting := _SETTING.fullmatch(cursor.text):
        return partial(_set, tables, setting) if tables.stands_in_for_paimon else None
    if cursor.sees(*create_table.VERBS):
        return create_table.recognise(tables, cursor)
    if statement := databases.recognise(tables, cursor):
        return statement
    cursor.at = 0
    if statement := views.recognise(tables, cursor):
        return statement
    cursor.at = 0
    prelude = _prelude(cursor)
    verb = cursor.accept(*_INSERTS, *_EDITS) if prelude else cursor.accept(*_CHANGING, *_LOOKING)
    if verb is None or cursor.done:
        return None
    handler = _CHANGING.get(verb) or _LOOKING[verb]
    if not cursor.at_name:
        place = _at_path(tables, cursor) if handler in _TAKING_PATHS else None
        return place and partial(_run, tables, place, "", verb, prelude, cursor)
    parts = _name(cursor, verb)
    if not parts:
        return None
    place = tables.find(parts)
    if verb in _DROPS and place != tables.place(parts):
        # Dropping a name from Spark's catalog leaves the files, as for any table with a location.
        is_absent = place is None and tables.claims(parts) and not catalog.knows(tables.spark, parts)
        return (lambda: None) if is_absent and verb.endswith("IF EXISTS") else None
    return place and partial(_run, tables, place, parts[-1], verb, prelude, cursor)


def _set(tables: Tables, setting: re.Match[str]) -> dict[str, str] | None:
    if setting["value"] is None:
        tables.spark.conf.unset(setting["unset"])
        return None
    tables.spark.conf.set(setting["key"], setting["value"])
    return {"key": setting["key"], "value": setting["value"]}


def _accept_procedure(tables: Tables, cursor: Cursor) -> bool:
    if cursor.accept(f"CALL {FORMAT.upper()} . SYS ."):
        return True
    if cursor.sees("CALL PAIMON . SYS ."):
        return tables.stands_in_for_paimon and bool(cursor.accept("CALL PAIMON . SYS ."))
    return cursor.sees("CALL SYS .") and tables.takes_sys and bool(cursor.accept("CALL SYS ."))


def _prelude(cursor: Cursor) -> str:
    """Passes a WITH clause."""
    try:
        with cursor.with_clause(None):
            return cursor.since(0).of(cursor.text) + "\n" if cursor.at else ""
    except (InvalidInput, Unsupported):
        cursor.at = 0
        return ""


def _name(cursor: Cursor, verb: str) -> list[str]:
    """Empty if it is none."""
    with suppress(InvalidInput):
        parts = cursor.dotted()
        if verb.startswith("SHOW COLUMNS") and cursor.accept("FROM", "IN"):
            return [*cursor.dotted(), parts[-1]]
        return parts
    return []


def _at_path(tables: Tables, cursor: Cursor) -> Place | None:
    with suppress(InvalidInput):
        path = cursor.constant()
        return tables.find_in_text(path) if isinstance(path, str) else None
    return None


def _run(tables: Tables, place: Place, name: str, verb: str, prelude: str, cursor: Cursor) -> Any:
    table = tables.open(place)
    if verb in _CHANGING:
        place.writable()
        if verb not in _DROPS:
            settings.check_unpinned(tables.settings(table))
    handler = _CHANGING.get(verb) or _LOOKING[verb]
    return handler(Target(tables, place, table, name, verb, prelude), cursor)
