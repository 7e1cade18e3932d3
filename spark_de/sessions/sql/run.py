"""Run a script, statement by statement."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr.sqltext.literals import literal
from spark_de.sessions.sql import functions, queries
from spark_de.sessions.sql.credentials import refuse_credentials
from spark_de.sessions.sql.names import Tables
from spark_de.sessions.sql.parameters import Arguments, bind, with_identifiers, with_variables
from spark_de.sessions.sql.parsing import judged_by_spark, parsed
from spark_de.sessions.sql.statements.dispatch import recognise
from spark_de.sessions.sql.tokens import Cursor, statements
from spark_de.spark import versions
from spark_de.spark.errors import as_sparks, on_driver
from spark_de.spark.frames.frame import arrow_frame
from spark_de.spark.source.registration import register
from spark_de.spark.unextended import unextended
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
    """Run SQL statements on Paimon tables, in any Spark session.

    Refer to a table by path, as ``paimon_de.`/data/t` ``, or as `db.table` in the catalog or warehouse.

    Args:
        spark: The session that evaluates the SQL.
        text: One or more statements, separated by semicolons.
        args: Values for the parameter markers: a dict for `:name`, or a list for `?`.
        warehouse: A warehouse directory in which to resolve table names.
        storage_options: Credentials and settings for the fsspec file system.
        catalog: A catalog in which to resolve table names, instead of `warehouse`.

    Returns:
        The result of the last statement. A write returns one row with the fields of `WriteResult`.

    Examples:
        >>> de.sql(spark, f"SELECT text FROM paimon_de.`{t.path}` WHERE id = :id", args={"id": 1}).collect()
        [Row(text='great boots')]
    """
    register(spark)
    check_bindable(spark, args)
    if catalog is not None and registry_of(catalog) and warehouse:
        raise InvalidInput("Give either `catalog` or `warehouse`, not both.")
    if warehouse:
        catalog = Catalog(warehouse, storage_options=storage_options)
    with as_sparks():
        return run_script(Tables(spark, catalog, storage_options, takes_all=True), bind(text, args))


def check_bindable(spark: SparkSession, args: Arguments) -> None:
    if args and (versions.setting(spark, "spark.sql.parser.escapedStringLiterals") or "").lower() == "true":
        raise Unsupported("`args` cannot be used while spark.sql.parser.escapedStringLiterals is on.")


def concerns(tables: Tables, text: str) -> bool:
    """Whether Spark alone could not run it. If Spark can, the views that it reads are brought up to date."""
    try:
        script = [_filled(tables, each) for each in statements(text)]
    except InvalidInput:  # as for an apostrophe in the value of SET
        return False
    trees = []
    for statement in script:
        if recognise(tables, Cursor(statement)) or functions.are_called(tables, statement):
            return True
        tree = parsed(tables, statement)
        if tree and queries.names_ours(tables, tree):
            return True
        trees.append(tree)
    for statement, tree in zip(script, trees, strict=True):
        queries.refresh_views(tables, statement, tree)
    return False


def _filled(tables: Tables, statement: str) -> str:
    return with_identifiers(tables.spark, with_variables(tables.spark, statement))


def run_script(tables: Tables, text: str) -> DataFrame:
    refuse_credentials(text)
    script = list(statements(text))
    if not script:
        raise InvalidInput("The SQL is empty.")
    with on_driver():
        for written in script:
            statement = functions.resolved(tables, _filled(tables, written))
            run = recognise(tables, Cursor(statement))
            with judged_by_spark(tables, statement):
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
