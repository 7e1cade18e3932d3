"""USE, and the statements that make, drop and list databases and list tables."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.sessions.sql.names import Current, Tables
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark.source import catalog as sparks
from spark_de.spark.unextended import unextended
from spark_de.table.catalog import registry_of

Statement = Callable[[], Any]

_NOUNS = ("DATABASE", "SCHEMA", "NAMESPACE")


def recognise(tables: Tables, cursor: Cursor) -> Statement | None:
    """A statement that cannot be read is Spark's to refuse."""
    verb = cursor.accept(*_RECOGNISERS)
    if verb and tables.catalog is not None:
        with suppress(InvalidInput):
            return _RECOGNISERS[verb](tables, cursor)
    return None


def _database(tables: Tables, cursor: Cursor) -> tuple[str | None, bool]:
    """Its name, and whether that has our catalog's in front. None for a database of another catalog."""
    parts = cursor.dotted()
    if len(parts) == 2 and tables.is_prefix(parts[0]):
        return parts[1], True
    return parts[0] if len(parts) == 1 else None, False


def _on_spark(tables: Tables, cursor: Cursor) -> Any:
    return unextended(tables.spark).sql(cursor.text)


def _has(tables: Tables, name: str) -> bool:
    """The default database is there before it has a folder."""
    return name == tables.needed_catalog().default_database or tables.has_database(name)


def _needed(tables: Tables, name: str) -> None:
    if not _has(tables, name):
        raise registry_of(tables.needed_catalog()).no_database(name)


def _use(tables: Tables, cursor: Cursor) -> Statement | None:
    def choose(chosen: Current, *, on_spark: bool) -> None:
        if on_spark:
            _on_spark(tables, cursor)
        if chosen.database:
            _needed(tables, chosen.database)
        tables.current = chosen

    name, is_prefixed = _database(tables, cursor)
    cursor.end()
    if is_prefixed:
        return partial(choose, Current(name, True), on_spark=False)
    if name and tables.is_prefix(name) and not tables.has_database(name):
        return partial(choose, Current(None, True), on_spark=False)
    in_spark = name is not None and sparks.has_database(tables.spark, name)
    if name and _has(tables, name) and (tables.is_only_catalog or not in_spark):
        return partial(choose, tables.current._replace(database=name), on_spark=in_spark)
    return None if tables.current == Current() else partial(choose, Current(), on_spark=True)


def _create(tables: Tables, cursor: Cursor) -> Statement | None:
    def create(name: str) -> None:
        if any(token.word == "LOCATION" for token in cursor.tokens[cursor.at :]):
            raise Unsupported("A Paimon database lies in its catalog's warehouse. Leave LOCATION out.")
        if not cursor.done:
            raise Unsupported(
                "spark-de keeps no comment or properties for a database. Set them on its tables."
            )
        tables.needed_catalog().create_database(name, exist_ok=True)

    cursor.accept("IF NOT EXISTS")
    name, is_prefixed = _database(tables, cursor)
    return partial(create, name) if name and (is_prefixed or tables.is_only_catalog) else None


def _drop(tables: Tables, cursor: Cursor) -> Statement | None:
    """A database that both catalogs have shows as one, so it goes as one."""

    def drop_both(name: str) -> None:
        if not cascade and catalog.tables(name):
            catalog.drop_database(name)  # which says why not
        _on_spark(tables, cursor)  # first, as the two may share a folder
        catalog.drop_database(name, missing_ok=True, cascade=cascade)

    if_exists = bool(cursor.accept("IF EXISTS"))
    name, is_prefixed = _database(tables, cursor)
    cascade = cursor.accept("CASCADE", "RESTRICT") == "CASCADE"
    cursor.end()
    if name is None or not (is_prefixed or tables.has_database(name)):
        return None
    catalog = tables.needed_catalog()
    if is_prefixed or tables.is_only_catalog or not sparks.has_database(tables.spark, name):
        return partial(catalog.drop_database, name, missing_ok=if_exists, cascade=cascade)
    return partial(drop_both, name)


def _pattern(cursor: Cursor) -> Callable[[str], object]:
    """Spark's: `*` is any text, and `|` stands between choices."""
    cursor.accept("LIKE")
    text = "*" if cursor.done else str(cursor.constant())
    cursor.end()
    choices = (re.escape(each.strip()).replace(r"\*", ".*") for each in text.split("|"))
    return re.compile("|".join(choices), re.IGNORECASE).fullmatch


def _show_databases(tables: Tables, cursor: Cursor) -> Statement | None:
    is_prefixed = bool(cursor.accept("FROM", "IN"))
    if is_prefixed and not tables.is_prefix(cursor.name()):
        return None
    catalog = tables.needed_catalog()
    matches = _pattern(cursor)
    ours = set(filter(matches, catalog.databases()))
    if not (ours or is_prefixed or tables.is_only_catalog):
        return None

    def show() -> pa.Table:
        theirs = [] if is_prefixed else [row[0] for row in _on_spark(tables, cursor).collect()]
        names = ours.union(theirs, filter(matches, [catalog.default_database]))
        return pa.table({"namespace": pa.array(sorted(names), pa.string())})

    return show


def _show_tables(tables: Tables, cursor: Cursor) -> Statement | None:
    name, is_prefixed = _database(tables, cursor) if cursor.accept("FROM", "IN") else (tables.database, False)
    if name is None:
        return None
    matches = _pattern(cursor)
    in_spark = not is_prefixed and sparks.has_database(tables.spark, name)
    ours = sorted(filter(matches, registry_of(tables.needed_catalog()).tables(name)))
    if not (ours or is_prefixed) and (in_spark or not tables.has_database(name)):
        return None

    def show() -> pa.Table:
        _needed(tables, name)
        theirs = map(tuple, _on_spark(tables, cursor).collect()) if in_spark else ()
        return _listing([*((name, each, False) for each in ours), *theirs])

    return show


def _listing(rows: Iterable[tuple[Any, ...]]) -> pa.Table:
    layout = pa.schema({"namespace": pa.string(), "tableName": pa.string(), "isTemporary": pa.bool_()})
    return pa.Table.from_pylist([dict(zip(layout.names, row, strict=True)) for row in rows], layout)


def _show_current(tables: Tables, cursor: Cursor) -> Statement | None:
    if tables.current == Current():
        return None
    return lambda: pa.table({"catalog": ["paimon"], "namespace": [tables.database]})


def _only_ours(tables: Tables, cursor: Cursor) -> str | None:
    name, is_prefixed = _database(tables, cursor)
    if name and (is_prefixed or (tables.has_database(name) and not sparks.has_database(tables.spark, name))):
        return name
    return None


def _describe(tables: Tables, cursor: Cursor) -> Statement | None:
    def describe(name: str) -> pa.Table:
        _needed(tables, name)
        return pa.table({"info_name": ["Catalog Name", "Namespace Name"], "info_value": ["paimon", name]})

    cursor.accept("EXTENDED")
    name = _only_ours(tables, cursor)
    return partial(describe, name) if name else None


def _refusing(message: str, tables: Tables, cursor: Cursor) -> Statement | None:
    def refuse() -> None:
        raise Unsupported(message)

    return refuse if _only_ours(tables, cursor) else None


_RECOGNISERS: dict[str, Callable[[Tables, Cursor], Statement | None]] = {
    **{f"USE {noun}": _use for noun in (*_NOUNS, "CATALOG")},
    **dict.fromkeys(("USE", "SET CATALOG"), _use),
    **{f"CREATE {noun}": _create for noun in _NOUNS},
    **{f"DROP {noun}": _drop for noun in _NOUNS},
    **{f"SHOW {noun}S": _show_databases for noun in _NOUNS},
    **{f"SHOW CURRENT {noun}": _show_current for noun in _NOUNS},
    **{f"{verb} {noun}": _describe for verb in ("DESCRIBE", "DESC") for noun in _NOUNS},
    "SHOW TABLES": _show_tables,
    **{
        f"ALTER {noun}": partial(
            _refusing, "spark-de keeps no properties for a database. Set them on its tables."
        )
        for noun in _NOUNS
    },
    **{
        f"SHOW TABLE EXTENDED {word}": partial(
            _refusing, "For Paimon tables, use SHOW TABLES and DESCRIBE EXTENDED."
        )
        for word in ("IN", "FROM")
    },
}
