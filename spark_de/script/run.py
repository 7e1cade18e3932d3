"""Run a script, statement by statement."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.script import functions, queries
from spark_de.script.names import Tables
from spark_de.script.parameters import Arguments, bind, with_identifiers
from spark_de.script.statements import recognise
from spark_de.script.tokens import Cursor, statements
from spark_de.spark import versions
from spark_de.spark.errors import on_driver
from spark_de.spark.frame import arrow_frame
from spark_de.spark.registration import register
from spark_de.spark.unextended import unextended
from spark_de.sqltext.literals import literal
from spark_de.table.catalog import Catalog, registry_of
from spark_de.table.context import is_spark_frame

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def sql(
    spark: SparkSession,
    text: str,
    *,
    args: Arguments = None,
    warehouse: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | None = None,
) -> DataFrame:
    """Run SQL statements, separated by semicolons, and give the last one's result.

    A table is paimon_de.`/its/path`, or `db.table` in `catalog` or in the Paimon `warehouse`. `args` fill `:name`
    or `?` markers. A write gives one row with the fields of `WriteResult`.
    """
    register(spark)
    check_bindable(spark, args)
    if registry_of(catalog) and warehouse:
        raise InvalidInput("Give either `catalog` or `warehouse`, not both.")
    if warehouse:
        catalog = Catalog(warehouse, storage_options=storage_options)
    return run_script(Tables(spark, catalog, storage_options, takes_all=True), bind(text, args))


def check_bindable(spark: SparkSession, args: Arguments) -> None:
    if args and (versions.setting(spark, "spark.sql.parser.escapedStringLiterals") or "").lower() == "true":
        raise Unsupported("`args` cannot be used while spark.sql.parser.escapedStringLiterals is on.")


def concerns(tables: Tables, text: str) -> bool:
    """Whether Spark alone could not run it. Nothing is run here."""
    try:
        script = [with_identifiers(each) for each in statements(text)]
    except InvalidInput:  # as for an apostrophe in the value of SET
        return False
    return any(
        recognise(tables, Cursor(each))
        or queries.names_ours(tables, each)
        or functions.are_called(tables, each)
        for each in script
    )


def run_script(tables: Tables, text: str) -> DataFrame:
    script = list(statements(text))
    if not script:
        raise InvalidInput("The SQL is empty.")
    with on_driver():
        for written in script:
            statement = functions.resolved(
                tables, queries.with_short_qualifiers(tables, with_identifiers(written))
            )
            run = recognise(tables, Cursor(statement))
            outcome = run() if run else queries.run_query(tables, statement)
            tables.forget()
        return _as_frame(tables.spark, outcome)


def _as_frame(spark: SparkSession, outcome: Any) -> DataFrame:
    if outcome is None:
        return spark.range(0).select()
    if is_spark_frame(outcome):
        return outcome
    if isinstance(outcome, pa.Table):
        return arrow_frame(spark, outcome)
    figures = vars(outcome) if is_dataclass(outcome) else outcome
    # As text, which Spark takes in several times faster than a row of Arrow.
    items = [
        f"{value}L AS {key}" if type(value) is int else f"{literal(value)} AS {key}"
        for key, value in figures.items()
        if isinstance(value, int | float | str)
    ]
    return unextended(spark).sql(f"SELECT {', '.join(items)}")
