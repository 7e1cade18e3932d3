"""CREATE TEMP VIEW over a Paimon table, and the statements that would leave such a view behind its table."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr.sqltext.cursor import Unreadable
from spark_de.expr.sqltext.names import spliced
from spark_de.expr.sqltext.tree import Span, Tree
from spark_de.format.types import quote
from spark_de.sessions.sql import queries
from spark_de.sessions.sql.names import FORMAT, Tables, extended
from spark_de.sessions.sql.parsing import parsed
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark import versions
from spark_de.spark.frames import views
from spark_de.spark.source import catalog
from spark_de.spark.unextended import unextended

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_VERBS = tuple(
    f"CREATE {replace}{temp} VIEW" for replace in ("OR REPLACE ", "") for temp in ("TEMPORARY", "TEMP")
)


def recognise(tables: Tables, cursor: Cursor) -> Callable[[], Any] | None:
    with suppress(Unreadable):
        if verb := cursor.accept(*_VERBS):
            tree = parsed(tables, cursor.text)
            is_ours = tree is not None and queries.names_ours(tables, tree)
            return partial(_create, tables, cursor, replace="REPLACE" in verb) if is_ours else None
        if cursor.accept("DROP VIEW IF EXISTS"):
            place = tables.find(cursor.dotted())
            return (lambda: None) if place and not tables.exists(place) else None
        if verb := cursor.accept("ALTER VIEW", "CACHE TABLE", "CACHE LAZY TABLE"):
            name = cursor.dotted()
            if cursor.sees("RENAME") and views.is_followed(tables.spark, name):
                raise Unsupported("A view that follows a Paimon table cannot be renamed. Create it again.")
            if verb != "ALTER VIEW":
                views.prepare_cache(tables.spark, name)
    return None


def _create(tables: Tables, cursor: Cursor, *, replace: bool) -> None:
    if tables.spark not in extended:
        raise Unsupported(
            "A view follows a Paimon table only in an extended session. Call de.extend(spark) first. To name the "
            "rows that the table has now, run the SELECT and call createOrReplaceTempView on the result."
        )
    name = cursor.name()
    listed = cursor.listed(partial(_column, cursor)) if cursor.sees("(") else None
    if cursor.accept("COMMENT"):
        cursor.string()
    cursor.expect("AS")
    tree = parsed(tables, cursor.rest())
    assert tree is not None
    if views.would_read_itself(
        tables.spark, [name], [each.parts for each in tree.relations if each.kind == "table"]
    ):
        raise InvalidInput(f"[RECURSIVE_VIEW] The view {name} would read itself. Give it another name.")
    query = _with_full_names(tables, tree)
    fixed = tables.fixed()
    settings = _settings(tables)
    first = queries.run_query(tables, query)
    names = listed or [(each, None) for each in first.columns]
    if len(names) != len(first.columns):
        raise InvalidInput(f"The view lists {len(names)} columns, but its query gives {len(first.columns)}.")
    if len({each.lower() for each, _ in names}) < len(names):
        raise InvalidInput("[COLUMN_ALREADY_EXISTS] The view has two columns of one name. Rename one.")

    def shaped(rows: DataFrame) -> DataFrame:
        """As in Spark, a `*` keeps the columns that it had."""
        rows = rows if rows.columns == first.columns else rows.select(*map(quote, first.columns))
        rows = rows.toDF(*(each for each, _ in names)) if listed else rows
        for column, comment in names:
            rows = rows if comment is None else rows.withMetadata(column, {"comment": comment})
        return rows

    def latest() -> DataFrame:
        _check_settings(tables, name, settings)
        fixed.forget()
        return shaped(queries.run_query(fixed, query))

    views.create(shaped(first), [name], lambda: latest, replace=replace, can_be_cached=False)
    views.note(tables.spark, [name], [each.parts for each in tree.relations if each.kind == "table"])


def _settings(tables: Tables) -> dict[str, str]:
    found = {key: versions.setting(tables.spark, key) for key in versions.DEFAULT_SEMANTICS}
    known = {key: (value or versions.DEFAULT_SEMANTICS[key]).lower() for key, value in found.items()}
    return {**known, "spark.sql.session.timeZone": versions.time_zone(tables.spark)}


def _check_settings(tables: Tables, name: str, then: dict[str, str]) -> None:
    """Spark's own view keeps the settings that it was made under. Ours is analysed anew, under the present ones."""
    for key, value in _settings(tables).items():
        if value != then[key]:
            raise Unsupported(
                f"The view {name} of a Paimon table was created while {key} was {then[key]}, and might give other "
                "values now. Set that back, or create the view again."
            )


def _column(cursor: Cursor) -> tuple[str, str | None]:
    return cursor.name(), cursor.string() if cursor.accept("COMMENT") else None


def _with_full_names(tables: Tables, tree: Tree) -> str:
    """So that no later USE, and no later view, changes which tables the view reads."""
    changes = []
    for relation in tree.relations:
        parts = relation.parts
        if relation.kind != "table" or len(parts) > 1 or parts[0] in tables.frames:
            continue
        if catalog.is_temporary(tables.spark, parts):
            continue
        if tables.has_left_spark or not catalog.knows(tables.spark, parts):
            prefix = (FORMAT, tables.database)
        else:
            prefix = (unextended(tables.spark).catalog.currentCatalog(), tables.sparks_database)
        changes.append(
            (Span(relation.span.start, relation.span.start), " {}.{}.".format(*map(quote, prefix)))
        )
    return spliced(tree.text, changes)
