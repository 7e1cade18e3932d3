"""List what a table has declared, and which versions have given its rows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from spark_de.columns import definitions, staleness
from spark_de.columns.children.lineage import Family
from spark_de.columns.children.matching import Matching
from spark_de.read.state import TableState
from spark_de.tasks import Runner


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """One entry of `Table.definitions`.

    Attributes:
        name: The declared column. For a child table's rows, the parent's path or name.
        kind: "column", or "rows" for a child table's rows. Those count the rows of the parent.
        inputs: The columns that it reads.
        function: The function's name, or None for SQL.
        sql: The SQL, or None for a function.
        version: The present version.
        rows_by_version: The rows whose inputs are unchanged, by the version that computed or accepted them.
        manual_rows: The rows whose value was written by hand.
        stale_rows: The rows that are not up to date, also those of earlier versions and those that have failed.
    """

    name: str
    kind: Literal["column", "rows"]
    inputs: tuple[str, ...]
    function: str | None
    sql: str | None = None
    version: str
    rows_by_version: dict[str, int] = field(default_factory=dict)
    manual_rows: int = 0
    stale_rows: int = 0


def of_rows(family: Family, runner: Runner) -> Declaration:
    survey = Matching(family, runner, remembers=False).survey()
    return Declaration(
        name=family.parent.log.label,
        kind="rows",
        inputs=tuple(each.name for each in family.inputs),
        function=family.lineage.function,
        version=family.lineage.version,
        rows_by_version=dict(survey.by_version),
        stale_rows=len(survey.due) + len(survey.failed) + len(survey.refused),
    )


def of_columns(state: TableState, runner: Runner) -> list[Declaration]:
    @cache
    def versions() -> dict[str, str]:
        """By recipe."""
        schemas = map(state.schema_of, state.log.schema_ids())
        return {
            each.recipe: each.definition.version
            for schema in schemas
            for each in definitions.declared(schema)
        }

    found = []
    for column in definitions.declared(state.schema):
        own = column.definition
        census = staleness.census(state, column, runner)
        by_version = Counter({own.version: census.fresh_rows})
        for recipe, rows in census.by_recipe.items():
            by_version[versions().get(recipe, "unknown")] += rows
        declaration = Declaration(
            name=column.field.name,
            kind="column",
            inputs=tuple(each.name for each in column.inputs),
            function=own.function,
            sql=own.sql,
            version=own.version,
            rows_by_version=dict(+by_version),
            manual_rows=census.staleness.manual_rows,
            stale_rows=census.staleness.rows,
        )
        found.append(declaration)
    return found
