"""Tags in SQL: ALTER TABLE ... TAG, and what the procedures share with it."""

from __future__ import annotations

from spark_de.errors import InvalidInput, Unsupported
from spark_de.read.state import Version, find_version
from spark_de.sessions.sql.tokens import Cursor
from spark_de.table.context import context_of
from spark_de.table.table import Table

PHRASES = (
    *("CREATE OR REPLACE TAG", "CREATE TAG IF NOT EXISTS", "CREATE TAG", "REPLACE TAG"),
    *("DELETE TAG IF EXISTS", "DELETE TAG", "RENAME TAG"),
)


def alter(table: Table, cursor: Cursor) -> None:
    phrase = cursor.expect(*PHRASES)
    name = cursor.name()
    new_name = None
    version = None
    if phrase == "RENAME TAG":
        cursor.expect("TO")
        new_name = cursor.name()
    elif not phrase.startswith("DELETE") and cursor.accept("AS OF VERSION"):
        version = cursor.version()
    if cursor.sees("RETAIN"):
        raise Unsupported("A tag of spark-de's stays until it is deleted. Leave RETAIN out.")
    cursor.end()
    exists = name in context_of(table).log.tag_names()
    if new_name:
        rename(table, name, new_name)
    elif phrase.startswith("DELETE"):
        delete(table, name, if_exists=phrase.endswith("EXISTS"))
    elif phrase == "REPLACE TAG" or (exists and "REPLACE" in phrase):
        replace(table, name, version)
    elif not (exists and phrase.endswith("EXISTS")):
        table.create_tag(name, version=version)


def delete(table: Table, names: str, *, if_exists: bool = False) -> None:
    """`names` are separated by commas."""
    for name in map(str.strip, names.split(",")):
        if not if_exists or name in context_of(table).log.tag_names():
            table.delete_tag(name)


def rename(table: Table, name: str, new_name: str) -> None:
    table.create_tag(new_name, version=name)
    try:
        table.delete_tag(name)
    except InvalidInput:  # the old one guards files, and must stay
        table.delete_tag(new_name)
        raise


def replace(table: Table, name: str, version: Version) -> None:
    if version is not None:
        find_version(context_of(table).log, version)  # before the old tag goes
    table.delete_tag(name)
    table.create_tag(name, version=version)
