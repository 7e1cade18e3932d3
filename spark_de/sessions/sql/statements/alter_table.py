"""ALTER TABLE and COMMENT ON TABLE."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from spark_de.catalog.names import Name
from spark_de.commit.change import WriteResult
from spark_de.commit.draft import Alteration
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.ddl import parse_columns, parse_type
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import quote
from spark_de.ops import alter as changes
from spark_de.ops import create
from spark_de.read.state import TableState
from spark_de.sessions.sql.statements import dml, tags
from spark_de.sessions.sql.statements.definition import properties, property_key
from spark_de.sessions.sql.statements.target import Target
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark.unextended import unextended

_REFUSED = {
    **dict.fromkeys(
        ("ADD PARTITION", "ADD IF NOT EXISTS PARTITION"), "A partition comes with its first rows"
    ),
    "RECOVER PARTITIONS": "The table's own files list its partitions",
    **dict.fromkeys(("ADD CONSTRAINT", "DROP CONSTRAINT"), "The only constraint is NOT NULL"),
    "CLUSTER BY": "Sort the rows as you write them",
    "SET LOCATION": "Use RENAME TO, or copy the rows to a new table",
    "REPLACE COLUMNS": "Use ADD COLUMNS and DROP COLUMNS, or REPLACE TABLE",
}


def alter(target: Target, cursor: Cursor) -> WriteResult | None:
    """All the changes of one statement become one new schema."""
    if phrase := cursor.accept(*_REFUSED):
        raise Unsupported(f"ALTER TABLE ... {phrase} is not supported on a Paimon table. {_REFUSED[phrase]}.")
    if cursor.sees("DROP PARTITION", "DROP IF EXISTS PARTITION"):
        cursor.expect("DROP IF EXISTS", "DROP")
        return dml.truncate(target, cursor)
    if cursor.accept("RENAME TO"):
        _rename(target, cursor)
    elif cursor.sees(*tags.PHRASES):
        tags.alter(target.table, cursor)
    else:
        _publish(target, _steps(cursor), cursor)
    return None


def comment(target: Target, cursor: Cursor) -> None:
    cursor.expect("IS")
    text = None if cursor.accept("NULL") else cursor.string()
    _publish(target, [partial(_set, {"comment": text})], cursor)


def _publish(target: Target, steps: list[Alteration], cursor: Cursor) -> None:
    cursor.end()

    def change(state: TableState) -> Schema:
        for step in steps:
            state = TableState(state.log, state.snapshot, step(state))
        return state.schema

    log = target.context.log
    log.overrides = {}
    create.alter(log, change)


def _rename(target: Target, cursor: Cursor) -> None:
    new = cursor.dotted()
    cursor.end()
    old = target.place.table
    if target.place.branch:
        raise InvalidInput("RENAME TO renames a whole table. Name it without the branch.")
    if not isinstance(old, str):
        target.tables.needed_catalog().rename_table(str(Name(*old)), ".".join(map(quote, new)))
    elif "/" in target.name or not target.name:
        raise Unsupported("A table at a path has no name to change. Move its folder while nobody uses it.")
    else:  # a name in Spark's catalog
        unextended(target.tables.spark).sql(cursor.text)


def _steps(cursor: Cursor) -> list[Alteration]:
    def each(rule: Callable[[Cursor], Alteration]) -> list[Alteration]:
        return (cursor.listed if cursor.sees("(") else cursor.several)(lambda: rule(cursor))

    if cursor.accept("ADD COLUMNS", "ADD COLUMN", "ADD"):
        return each(_added)
    if cursor.accept("DROP COLUMNS IF EXISTS", "DROP COLUMN IF EXISTS"):
        return each(lambda _: partial(_drop_if_present, name=_path(cursor)))
    if cursor.accept("DROP COLUMNS", "DROP COLUMN"):
        return each(lambda _: partial(changes.drop_column, name=_path(cursor)))
    if cursor.accept("RENAME COLUMN"):
        old = _path(cursor)
        cursor.expect("TO")
        return [partial(changes.rename_column, name=old, new_name=cursor.name())]
    if cursor.accept("ALTER COLUMN", "CHANGE COLUMN", "ALTER", "CHANGE"):
        return cursor.several(lambda: _altered(cursor))
    if cursor.accept("SET TBLPROPERTIES", "SET"):
        return [partial(_set, properties(cursor))]
    if cursor.accept("UNSET TBLPROPERTIES IF EXISTS", "UNSET TBLPROPERTIES", "RESET"):
        return [partial(_set, dict.fromkeys(cursor.listed(lambda: property_key(cursor))))]
    raise cursor.error(
        "ADD, DROP, RENAME or ALTER COLUMN, DROP PARTITION, RENAME TO, a tag, or SET or UNSET TBLPROPERTIES"
    )


def _set(given: Mapping[str, str | None], state: TableState) -> Schema:
    schema = changes.set_options(state, {key: value for key, value in given.items() if key != "comment"})
    return replace(schema, comment=given.get("comment", schema.comment))


def _drop_if_present(state: TableState, name: str) -> Schema:
    return changes.drop_column(state, name) if changes.has_column(state.schema, name) else state.schema


def _path(cursor: Cursor) -> str:
    return ".".join(map(quote, cursor.dotted()))


def _position(cursor: Cursor) -> dict[str, Any]:
    if cursor.accept("FIRST"):
        return {"first": True}
    return {"after": cursor.name()} if cursor.accept("AFTER") else {}


def _added(cursor: Cursor) -> Alteration:
    name = _path(cursor)
    (declared,) = parse_columns(f"added {cursor.until(',', 'FIRST', 'AFTER', angles=True)}")
    position = _position(cursor)
    return lambda state: changes.add_column(state.schema, replace(declared, name=name), **position)


def _altered(cursor: Cursor) -> Alteration:
    name = _path(cursor)
    if cursor.accept("TYPE"):
        given: dict[str, Any] = {"to": parse_type(cursor.until(",", angles=True))}
    elif cursor.accept("COMMENT"):
        given = {"comment": cursor.string()}
    elif phrase := cursor.accept("DROP NOT NULL", "SET NOT NULL"):
        given = {"nullable": phrase.startswith("DROP")}
    elif cursor.accept("SET DEFAULT"):
        given = {"default": cursor.until(",")}
    elif cursor.accept("DROP DEFAULT"):
        given = {"default": "NULL"}
    elif not (given := _position(cursor)):
        raise cursor.error("TYPE, COMMENT, SET or DROP DEFAULT, DROP NOT NULL, FIRST or AFTER")
    return partial(changes.alter_column, name=name, **given)
