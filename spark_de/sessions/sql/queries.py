"""Run a query, with DataFrames in the place of its Paimon tables."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr.sqltext.names import spliced
from spark_de.expr.sqltext.tree import AsOf, Relation, Tree
from spark_de.ops.refs import parse_time
from spark_de.read.state import version_at_time, version_in_text
from spark_de.sessions.sql import relations
from spark_de.sessions.sql.binding import Binding, Change
from spark_de.sessions.sql.names import Place, Tables
from spark_de.sessions.sql.parsing import dotted_names, not_missing, parsed
from spark_de.sessions.sql.relations import Readable
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark import versions
from spark_de.spark.errors import on_driver
from spark_de.spark.frames import sealed, views
from spark_de.spark.frames.columns import braced
from spark_de.spark.unextended import unextended
from spark_de.table.context import context_of
from spark_de.table.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_CURRENT_DATABASE = ("current_database", "current_schema")


def names_ours(tables: Tables, tree: Tree) -> bool:
    is_read = any(_place(tables, tree, relation) for relation in tree.relations)
    return is_read or any(map(tables.find, tree.written)) or _asks_for_database(tables, tree)


def refresh_views(tables: Tables, text: str, tree: Tree | None) -> None:
    """Those that follow a Paimon table, and that the statement may read."""
    if tree is None:
        names = set(dotted_names(text))
    else:
        names = {each.parts for each in tree.relations} | {each.parts for each in tree.calls}
    if tree is not None:
        _check_followed_views(tables, tree)
    if defined := _defined(text):
        views.note(tables.spark, defined, names)
    views.refresh(tables.spark, names)


def _check_followed_views(tables: Tables, tree: Tree) -> None:
    """To Spark they are DataFrames, so it would not see these faults, or would name them in its own inner terms."""
    read = [each.parts for each in tree.relations if each.kind == "table"]
    view = tree.view
    if view and views.is_followed(tables.spark, view) and _defined(tree.text):
        if views.would_read_itself(tables.spark, view, read):
            raise InvalidInput(
                f"[RECURSIVE_VIEW] The view {view[-1]} would read itself. Give it another name."
            )
    elif Cursor(tree.text).sees("INSERT", "UPDATE", "DELETE", "MERGE", "WITH", "FROM"):
        for parts in tree.written:
            if views.is_followed(tables.spark, parts):
                raise Unsupported(
                    f"{parts[-1]} is a view of a Paimon table. Name the table itself to change it."
                )


def _defined(text: str) -> list[str] | None:
    """The name of the temporary view or function that the statement gives a meaning."""
    with suppress(InvalidInput):
        cursor = Cursor(text)
        if cursor.accept("CREATE OR REPLACE", "CREATE", "ALTER"):
            scope = ["global_temp"] if cursor.accept("GLOBAL") else []
            cursor.accept("TEMPORARY", "TEMP")
            if cursor.accept("VIEW IF NOT EXISTS", "VIEW", "FUNCTION IF NOT EXISTS", "FUNCTION"):
                return scope + cursor.dotted()
    return None


def run_query(tables: Tables, text: str, named: Sequence[str] = ()) -> DataFrame:
    """`named` are system columns that a statement around this query takes from its `*`."""
    tree = parsed(tables, text)
    refresh_views(tables, text, tree)
    if tree is None:
        with not_missing(tables):
            return unextended(tables.spark).sql(text)
    _check_sparks_to_run(tables, tree)
    binding = Binding(tables, tree, readables(tables, tree, tree.relations), named)
    frames = {relation: binding.frame(relation) for relation in binding.ours}
    result = _on_spark(tables, tree, binding, frames)
    if tree.result is None or not frames:
        return result
    outermost = [each for each in tree.result.relations if each in frames and binding.left_out(each)]

    @cache
    def with_all_columns() -> DataFrame:
        if not _on_spark(tables, tree, binding, frames).sameSemantics(result):
            raise Unsupported(
                "This DataFrame's query would now give other rows, so a column that it left out cannot be added. "
                "Select the column in the query."
            )
        whole = {each: binding.frame(each, whole=True) for each in outermost}
        return _on_spark(tables, tree, binding, frames | whole)

    left_out = {name for each in outermost for name in binding.left_out(each)}
    return sealed.seal(result, sealed.Wider(left_out, with_all_columns) if left_out else None)


def _on_spark(tables: Tables, tree: Tree, binding: Binding, frames: dict[Relation, DataFrame]) -> DataFrame:
    mark = uuid.uuid4().hex
    names = {relation: f"t{number}_{mark}_" for number, relation in enumerate(frames)}
    text = spliced(tree.text, binding.changes(names.__getitem__))
    if frames:
        text = braced(text)
        for name in names.values():
            text = text.replace(name, f"{{{name}}}")
    with not_missing(tables):
        return unextended(tables.spark).sql(text, None, **{names[key]: each for key, each in frames.items()})


def _check_sparks_to_run(tables: Tables, tree: Tree) -> None:
    for parts in tree.written:
        place = tables.find(parts)
        if place and not tables.exists(place):
            raise tables.not_sparks(parts)
        if place:
            raise Unsupported(
                f"{'.'.join(parts)} is a Paimon table, on which this statement is not supported. Change the table "
                "in a plain INSERT, UPDATE, DELETE or MERGE of its own."
            )
    if _asks_for_database(tables, tree):
        raise Unsupported("current_database() knows only Spark's own databases. Write SHOW CURRENT DATABASE.")
    if tree.view and any(_place(tables, tree, relation) for relation in tree.relations):
        raise Unsupported(
            "Spark could not keep this view or cache of a Paimon table up to date. Write CREATE OR REPLACE TEMP VIEW, "
            "or run the SELECT and call createOrReplaceTempView or cache on the result."
        )


def _asks_for_database(tables: Tables, tree: Tree) -> bool:
    """Whether Spark would answer with the database that USE has left."""
    is_asked = any(".".join(call.parts).lower() in _CURRENT_DATABASE for call in tree.calls)
    return is_asked and tables.has_left_spark


@contextmanager
def with_views(tables: Tables, binding: Binding) -> Iterator[list[Change]]:
    """What gives the statement temporary views for its Paimon tables."""
    names: dict[Relation, str] = {}
    try:
        for relation in binding.ours:
            names[relation] = f"spark_de_{uuid.uuid4().hex}"
            binding.frame(relation).createTempView(names[relation])
        yield binding.changes(names.__getitem__)
    finally:
        for name in names.values():
            unextended(tables.spark).catalog.dropTempView(name)


def _place(tables: Tables, tree: Tree, relation: Relation) -> Place | None:
    """Other catalogs have table functions of the same names, so the first argument decides."""
    if relation.kind == "table":
        return None if relation.parts[0] in tables.frames else tables.find(relation.parts)
    function = ".".join(relation.parts).lower()
    if relation.kind != "function" or function not in relations.FUNCTIONS or not relation.arguments:
        return None
    try:
        name = Cursor(relation.arguments[0].of(tree.text)).constant(",")
    except (InvalidInput, Unsupported):
        return None
    if tables.is_only_catalog and function != "table_changes":
        return tables.needed_in_text(name)
    return tables.find_in_text(name) if isinstance(name, str) else None


def readables(tables: Tables, tree: Tree, among: Iterable[Relation]) -> dict[Relation, Readable]:
    """Those that are ours. A table that is named twice is read at one snapshot."""

    @cache
    def latest(place: Place) -> Readable:
        return relations.of_table(tables, place, tables.open(place), None)

    found = {}
    for relation in among:
        if relation.kind == "table" and relation.parts[0] in tables.frames:
            found[relation] = relations.of_frame(tables.frames[relation.parts[0]])
        elif (place := _place(tables, tree, relation)) is None:
            continue
        elif relation.has_options:
            raise Unsupported("A Paimon table takes no WITH (options) in a query. Give them to spark.read.")
        elif relation.kind == "function":
            arguments = _arguments(tables, tree, relation)
            found[relation] = relations.of_call(tables, place, relation.parts[0].lower(), arguments)
        elif relation.as_of:
            table = tables.open(place)
            version = version_of(relation.as_of, tree.text, table, tables)
            found[relation] = relations.of_table(tables, place, table, version)
        else:
            found[relation] = latest(place)
    return found


def _arguments(tables: Tables, tree: Tree, call: Relation) -> list[Any]:
    """The values of those after the table."""
    try:
        return values(tables, [each.of(tree.text) for each in call.arguments[1:]])
    except InvalidInput as error:
        raise InvalidInput(
            f"The arguments of {call.parts[0]} must be constants or subqueries. To search for each row of another "
            f"table, pass all the queries to Table.search. {error}"
        ) from None


def values(tables: Tables, texts: Sequence[str]) -> list[Any]:
    if not texts:
        return []
    with on_driver():
        return list(run_query(tables, f"SELECT {', '.join(texts)}").collect()[0])


def version_of(as_of: AsOf, text: str, table: Table, tables: Tables) -> int | str:
    written = as_of.value.of(text)
    if not as_of.is_time:
        version = Cursor(written).version()
        return version_in_text(context_of(table).log, version) if isinstance(version, str) else version
    moment = _moment(written, tables)
    millis = (
        moment * 1000
        if isinstance(moment, int)
        else parse_time(str(moment), versions.time_zone(tables.spark))
    )
    return version_at_time(context_of(table).log, millis)


def _moment(text: str, tables: Tables) -> Any:
    """A literal, or an expression such as `current_timestamp() - INTERVAL 1 HOUR`."""
    cursor = Cursor(text)
    cursor.accept("TIMESTAMP")
    if not cursor.at_name and cursor.at + 1 == len(cursor.tokens):
        return cursor.constant()
    return values(tables, [f"CAST(CAST({text} AS TIMESTAMP) AS STRING)"])[0]
