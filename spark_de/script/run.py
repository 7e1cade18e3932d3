"""Recognise each statement of a script, and leave to Spark those that name no Paimon table."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.types import quote
from spark_de.script import ddl, dml, procedures
from spark_de.script.names import FORMAT, Place, Tables
from spark_de.script.parameters import Arguments, bind
from spark_de.script.queries import run_query
from spark_de.script.tokens import Cursor, statements
from spark_de.spark import catalog, versions
from spark_de.spark.errors import on_driver
from spark_de.spark.frame import arrow_frame
from spark_de.spark.registration import register
from spark_de.sqltext.literals import literal

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_TARGETED = (
    *(
        "INSERT INTO TABLE",
        "INSERT INTO",
        "INSERT OVERWRITE TABLE",
        "INSERT OVERWRITE",
        "UPDATE",
        "DELETE FROM",
    ),
    *("MERGE WITH SCHEMA EVOLUTION INTO", "MERGE INTO", "TRUNCATE TABLE", "ALTER TABLE"),
    *("DROP TABLE IF EXISTS", "DROP TABLE"),
)
_CREATING = ("CREATE OR REPLACE TABLE", "REPLACE TABLE", "CREATE TABLE IF NOT EXISTS", "CREATE TABLE")
_FOR_SPARK = object()


def sql(
    spark: SparkSession,
    text: str,
    *,
    args: Arguments = None,
    warehouse: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> DataFrame:
    """Run SQL statements, separated by semicolons, and give the last one's result.

    A table is paimon_de.`/its/path`, or `db.table` in the Paimon `warehouse`. `args` fill `:name` or `?`
    markers. A write gives one row with the fields of `WriteResult`.
    """
    register(spark)
    if args and (versions.setting(spark, "spark.sql.parser.escapedStringLiterals") or "").lower() == "true":
        raise Unsupported("`args` cannot be used while spark.sql.parser.escapedStringLiterals is on.")
    tables = Tables(spark, os.fspath(warehouse) if warehouse else None, storage_options)
    script = list(statements(bind(text, args)))
    if not script:
        raise InvalidInput("The SQL is empty.")
    with on_driver():
        for statement in script:
            outcome = _run(tables, Cursor(statement))
            result = run_query(tables, statement) if outcome is _FOR_SPARK else _as_frame(spark, outcome)
    return result


def _run(tables: Tables, cursor: Cursor) -> Any:
    if cursor.accept("CALL SYS .", f"CALL {FORMAT.upper()} . SYS ."):
        return procedures.call(tables, cursor)
    if tables.warehouse and cursor.sees("CREATE DATABASE", "CREATE SCHEMA", "CREATE NAMESPACE"):
        return None  # a database is a folder, which its first table creates
    if verb := cursor.accept(*_CREATING):
        return _create(tables, cursor, verb)
    verb = cursor.accept(*_TARGETED)
    if not verb or not cursor.at_name:
        return _FOR_SPARK
    parts = cursor.dotted()
    place = tables.find(parts)
    # Dropping a name from Spark's catalog leaves the files, as for any table with a location.
    if place is None or (verb.startswith("DROP") and place != tables.place(parts)):
        return (
            None if place is None and verb.endswith("IF EXISTS") and _only_ours(tables, parts) else _FOR_SPARK
        )
    if place.system:
        raise InvalidInput(f"${place.system} is a system table, which can only be read.")
    table = tables.open(place)
    word = verb.split()[0]
    if word == "INSERT":
        return dml.insert(tables, table, cursor, "OVERWRITE" in verb)
    if word in ("UPDATE", "DELETE"):
        return dml.edit(tables, table, parts[-1], cursor, word == "UPDATE")
    if word == "MERGE":
        return dml.merge(tables, table, parts[-1], cursor, "EVOLUTION" in verb)
    if word != "DROP":
        return dml.truncate(table, cursor) if word == "TRUNCATE" else ddl.alter_table(table, cursor)
    cursor.accept("PURGE")
    cursor.end()
    if place.branch:
        raise InvalidInput("DROP TABLE drops a whole table. For a branch, CALL sys.delete_branch.")
    return ddl.drop_table(table) if tables.exists(place) or not verb.endswith("IF EXISTS") else None


def _only_ours(tables: Tables, parts: list[str]) -> bool:
    return tables.place(parts) is not None and not catalog.knows(tables.spark, parts)


def _create(tables: Tables, cursor: Cursor, verb: str) -> Any:
    parts = cursor.dotted()
    after_name = cursor.at
    if not cursor.done and not cursor.sees("USING", "AS"):
        cursor.until("USING", "AS")
    provider = cursor.name().lower() if cursor.accept("USING") else None
    place = tables.place(parts)
    cursor.at = after_name
    if provider != FORMAT and (place is None or provider not in (None, "paimon")):
        return _FOR_SPARK
    if "REPLACE" in verb:
        raise Unsupported(
            "REPLACE TABLE is not supported. Use INSERT OVERWRITE, or DROP TABLE and then CREATE TABLE."
        )
    wanted = ddl.definition(cursor)
    if_absent = verb.endswith("EXISTS")
    if wanted.location is None:
        if place is None:
            raise InvalidInput(
                f"Say where the table goes: name it {FORMAT}.`/path`, add LOCATION, or pass `warehouse`."
            )
        return ddl.create_table(tables, place, wanted, if_absent)
    if catalog.knows(tables.spark, parts):
        if if_absent:
            return None
        raise InvalidInput(
            f"Spark already has a table or view {'.'.join(parts)}. Drop it, or choose another name."
        )
    place = Place(wanted.location)
    result = ddl.create_table(tables, place, wanted, if_absent or not (wanted.columns or wanted.query))
    name = ".".join(map(quote, parts))
    tables.spark.sql(f"CREATE TABLE {name} USING {FORMAT} LOCATION {literal(tables.open(place).path)}")
    return result


def _as_frame(spark: SparkSession, outcome: Any) -> DataFrame:
    if outcome is None:
        return spark.range(0).select()
    if isinstance(outcome, pa.Table):
        return arrow_frame(spark, outcome)
    figures = vars(outcome) if is_dataclass(outcome) else outcome
    # As text, which Spark takes in several times faster than a row of Arrow.
    items = [
        f"{value}L AS {key}" if type(value) is int else f"{literal(value)} AS {key}"
        for key, value in figures.items()
        if isinstance(value, int | float | str)
    ]
    return spark.sql(f"SELECT {', '.join(items)}")
