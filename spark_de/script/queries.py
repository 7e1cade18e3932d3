"""Replace the Paimon tables in a query by DataFrames that read only what the query needs."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.types import quote
from spark_de.ops.versions import parse_time
from spark_de.read.state import Version, version_at_time, version_in_text
from spark_de.script import relations
from spark_de.script.mentions import NOT_ALIASES, Mention, accept_alias, mentions, own_filter
from spark_de.script.names import Place, Tables
from spark_de.script.relations import Relation
from spark_de.script.stars import IMPLICIT, Edit, Hidden, Scopes
from spark_de.script.tokens import Cursor, tokenize
from spark_de.spark import versions
from spark_de.spark.errors import on_driver
from spark_de.spark.scan import braced
from spark_de.spark.unextended import unextended
from spark_de.table.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FILE_COLUMNS = {"__paimon_file_path", "__paimon_row_index", "__paimon_partition", "__paimon_bucket"}


class _Use(NamedTuple):
    start: int
    stop: int
    frame: DataFrame
    alias: str  # to add, where the query gives none
    hidden: Hidden | None = None


def names_ours(tables: Tables, text: str) -> bool:
    cursor = Cursor(text)
    return any(_place(tables, cursor, mention) for mention in mentions(cursor))


def with_short_qualifiers(tables: Tables, text: str) -> str:
    """`db.t.id` as `t.id`, where the statement names our table `db.t`. Its DataFrame has only that alias."""
    cursor = Cursor(text)
    names = []
    while not cursor.done:
        first = cursor.at
        seen: list[str] = []
        while cursor.at_name or (seen and cursor.sees("*")):
            seen.append(cursor.tokens[cursor.at].name or "*")
            cursor.at += 1
            if not cursor.accept("."):
                break
        names.append((first, tuple(seen)))
        cursor.at = max(cursor.at, first + 1)
    whole = {parts for _, parts in names if len(parts) > 1}
    for first, parts in reversed(names):
        table = next((parts[:size] for size in (3, 2) if size < len(parts) and parts[:size] in whole), None)
        if table and tables.find(table):
            last = cursor.tokens[first + 2 * (len(table) - 1)]
            text = text[: cursor.tokens[first].start] + text[last.start :]
    return text


def run_query(tables: Tables, text: str, named: Sequence[str] = ()) -> DataFrame:
    """`named` are system columns that a statement around this query takes from its `*`."""
    spark = unextended(tables.spark)
    if _defines_view(Cursor(text)) and names_ours(tables, text):
        raise Unsupported(
            "A view over a Paimon table would not follow its changes. To name the rows that it has now, "
            "run the SELECT and call createOrReplaceTempView on the result."
        )
    uses = list(_uses(tables, text, named))
    if not uses:
        return spark.sql(text)
    frames = {f"t{number}": use.frame for number, use in enumerate(uses)}
    template = _edited(text, uses, [f"{{{name}}}" for name in frames], braced)
    return spark.sql(template, None, **frames)


def _edited(text: str, uses: Sequence[_Use], names: Sequence[str], escape: Callable[[str], str]) -> str:
    """The text with `names` for its tables. All else goes through `escape`."""
    hidden = [use.hidden for use in uses if use.hidden]
    edits = [each._replace(text=escape(each.text)) for each in Scopes(tokenize(text)).exceptions(hidden)]
    edits += [
        Edit(use.start, use.stop, name + escape(use.alias)) for use, name in zip(uses, names, strict=True)
    ]
    pieces = []
    done = 0
    for edit in sorted(edits):
        pieces += [escape(text[done : edit.start]), edit.text]
        done = edit.stop
    return "".join(pieces) + escape(text[done:])


def _defines_view(cursor: Cursor) -> bool:
    verb = cursor.accept("CREATE OR REPLACE", "CREATE", "ALTER", "CACHE")
    return verb == "CACHE" or bool(verb and cursor.sees("VIEW", "GLOBAL", "TEMP VIEW", "TEMPORARY VIEW"))


@contextmanager
def with_views(tables: Tables, text: str) -> Iterator[str]:
    """The text with temporary views for the Paimon tables in its subqueries."""
    names = []
    try:
        uses = list(_uses(tables, text))
        for use in uses:
            names.append(f"spark_de_{uuid.uuid4().hex}")
            use.frame.createTempView(names[-1])
        yield _edited(text, uses, names, str)
    finally:
        for name in names:
            unextended(tables.spark).catalog.dropTempView(name)


def _place(tables: Tables, cursor: Cursor, mention: Mention) -> Place | None:
    """Other catalogs have table functions of the same names, so the first argument decides."""
    if not mention.is_call:
        return None if mention.parts[0] in tables.frames else tables.find(mention.parts)
    if len(mention.parts) > 1 or mention.parts[0].lower() not in relations.FUNCTIONS:
        return None
    ahead = copy(cursor)
    ahead.expect("(")
    try:
        name = ahead.constant(",")
    except (InvalidInput, Unsupported):
        return None
    if tables.is_only_catalog and mention.parts[0].lower() != "table_changes":
        return tables.needed_in_text(name)
    return tables.find_in_text(name) if isinstance(name, str) else None


def _uses(tables: Tables, text: str, named: Sequence[str] = ()) -> Iterator[_Use]:
    cursor = Cursor(text)
    scopes = Scopes(cursor.tokens)
    for mention in mentions(cursor):
        if mention.parts[0] in tables.frames:
            relation = relations.of_frame(tables.frames[mention.parts[0]])
        elif (place := _place(tables, cursor, mention)) is None:
            continue
        elif mention.is_call:
            arguments = _arguments(tables, cursor, mention.parts[0])
            relation = relations.of_call(tables, place, mention.parts[0].lower(), arguments)
        else:
            table = tables.open(place)
            version = version_clause(cursor, table, tables)
            relation = relations.of_table(tables, place, table, version)
        use = _use(relation, cursor, mention, scopes, named)
        yield use._replace(alias="") if cursor.tokens[mention.at - 1].word == "TABLE" else use


def _arguments(tables: Tables, cursor: Cursor, function: str) -> list[Any]:
    """The values of those after the table."""
    texts = cursor.listed(partial(cursor.until, ","))[1:]
    try:
        return _values(tables, texts)
    except InvalidInput as error:
        raise InvalidInput(
            f"The arguments of {function} must be constants or subqueries. To search for each row of another "
            f"table, pass all the queries to Table.search. {error}"
        ) from None


def _values(tables: Tables, texts: Sequence[str]) -> list[Any]:
    if not texts:
        return []
    with on_driver():
        return list(run_query(tables, f"SELECT {', '.join(texts)}").collect()[0])


def _use(relation: Relation, cursor: Cursor, mention: Mention, scopes: Scopes, named: Sequence[str]) -> _Use:
    at = mention.at
    start = cursor.tokens[at].start
    stop = cursor.tokens[cursor.at - 1].stop
    given_alias = accept_alias(cursor)
    alias = given_alias or mention.parts[-1]
    # A sample clause stands between a table and its alias.
    added = "" if given_alias or cursor.sees("TABLESAMPLE", "PIVOT", "UNPIVOT") else f" AS {quote(alias)}"
    if not relation.columns:
        return _Use(start, stop, relation.read(None, None), added)
    if cursor.sees("TABLESAMPLE"):
        alias = _alias_after_sample(copy(cursor))
    renamed = cursor.sees("(")
    spelt = {token.name.lower() for token in cursor.tokens if token.name}
    if refused := spelt & _FILE_COLUMNS - {each.lower() for each in relation.columns}:
        raise Unsupported(
            f"`{min(refused)}` is not supported, as a row lies in several files. See the table's `$files`."
        )
    in_star = [
        each
        for each in relation.system
        if relation.shows_system or (each in named and each.lower() not in spelt)
    ]
    hidden = [each for each in relation.system if each not in in_star and scopes.may_name(at, alias, each)]
    if renamed or cursor.tokens[at - 1].word == "TABLE":
        hidden = []
    if hidden and (implicit := IMPLICIT & scopes.own_words(at)):
        raise Unsupported(
            f"`{hidden[0]}` cannot be named beside {min(implicit)}, which would use it too. "
            "Select it in a subquery, under another name."
        )
    words = {token.word for token in cursor.tokens}
    columns: list[str] | None
    if renamed or mention.clause is None or any(scopes.stars()) or words & {*IMPLICIT, "IDENTIFIER"}:
        columns = [*relation.columns, *in_star, *hidden] if in_star or hidden else None
    else:
        columns = [name for name in relation.columns if name.lower() in spelt] + in_star + hidden
    hint = None if renamed or mention.clause is None else own_filter(cursor, mention.clause, alias)
    return _Use(start, stop, relation.read(columns, hint), added, Hidden(at, alias, hidden))


def _alias_after_sample(cursor: Cursor) -> str:
    """Empty if there is none."""
    while cursor.accept("TABLESAMPLE (", "REPEATABLE ("):
        cursor.until()
        cursor.expect(")")
    return accept_alias(cursor) or ""


def version_clause(cursor: Cursor, table: Table, tables: Tables) -> Version:
    if cursor.accept(
        "FOR VERSION AS OF", "FOR SYSTEM_VERSION AS OF", "VERSION AS OF", "SYSTEM_VERSION AS OF"
    ):
        version = cursor.version()
        return version_in_text(table._log, version) if isinstance(version, str) else version
    if cursor.accept("FOR TIMESTAMP AS OF", "FOR SYSTEM_TIME AS OF", "TIMESTAMP AS OF", "SYSTEM_TIME AS OF"):
        moment = _moment(cursor, tables)
        millis = (
            moment * 1000
            if isinstance(moment, int)
            else parse_time(str(moment), versions.time_zone(tables.spark))
        )
        return version_at_time(table._log, millis)
    return None


def _moment(cursor: Cursor, tables: Tables) -> Any:
    """A literal, or an expression such as `current_timestamp() - INTERVAL 1 HOUR`."""
    cursor.accept("TIMESTAMP")
    ahead = copy(cursor)
    ahead.at += 1
    if not cursor.at_name and not cursor.sees("(") and not ahead.sees("+", "-", "::"):
        return cursor.constant()
    text = cursor.until(",", "AS", *NOT_ALIASES)
    return _values(tables, [f"CAST(CAST({text} AS TIMESTAMP) AS STRING)"])[0]
