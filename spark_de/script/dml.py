"""INSERT, UPDATE, DELETE, TRUNCATE and MERGE. Each starts just after its table's name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from spark_de.commit.change import WriteResult
from spark_de.errors import InvalidInput
from spark_de.format.ddl import to_ddl
from spark_de.format.schema import Schema
from spark_de.format.types import SYSTEM_FIELDS, Field, quote
from spark_de.ops import clauses
from spark_de.ops.alter import add_missing
from spark_de.ops.append import Mode
from spark_de.ops.clauses import Clause, Merge, When
from spark_de.script.names import Tables
from spark_de.script.queries import run_query, with_views
from spark_de.script.target import Target
from spark_de.script.tokens import Cursor
from spark_de.spark.types import fields_from_spark
from spark_de.sqltext.names import references
from spark_de.table import edits, writes

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_QUERY_STARTS = ("SELECT", "WITH", "VALUES", "FROM", "TABLE")
_NEXT_CLAUSE = ("WHEN MATCHED", "WHEN NOT MATCHED")
_WHENS: dict[str, When] = {
    "WHEN NOT MATCHED BY SOURCE": "not matched by source",
    "WHEN NOT MATCHED BY TARGET": "not matched",
    "WHEN NOT MATCHED": "not matched",
    "WHEN MATCHED": "matched",
}


def insert(target: Target, cursor: Cursor) -> WriteResult:
    tables = target.tables
    table = target.table
    schema = table._state().schema
    fixed = partition_spec(cursor, schema)
    by_name = cursor.accept("BY NAME")
    where = cursor.until(*_QUERY_STARTS) if cursor.accept("REPLACE WHERE") else None
    if where is not None and "OVERWRITE" in target.verb:
        raise InvalidInput("Write either INSERT OVERWRITE or INSERT INTO ... REPLACE WHERE, not both.")
    columns = [field.name for field in schema.fields if field not in fixed]
    if cursor.sees("(") and not cursor.sees("( (", *(f"( {word}" for word in _QUERY_STARTS)):
        if by_name:
            raise InvalidInput("Write either BY NAME or a list of columns, not both.")
        columns = cursor.listed(cursor.name)
    rows = run_query(tables, target.prelude + _without_default_keywords(cursor))
    rows = rows if by_name else named(rows, columns)
    if fixed:
        rows = rows.selectExpr("*", *(f"{value} AS {quote(field.name)}" for field, value in fixed.items()))
    mode: Mode = "append" if where is None else "overwrite"
    if "OVERWRITE" in target.verb:
        mode = writes.overwrite_mode(rows, None)
        if fixed and (mode != "dynamic" or len(fixed) == len(schema.partition_keys)):
            where = equal(fixed)
    new_columns = fields_from_spark(rows.schema) if tables.merges_schema(table) else []
    return writes.write_rows(
        table._context,
        rows,
        mode,
        None,
        where=where,
        alteration=lambda now: add_missing(now.schema, new_columns),
    )


def _without_default_keywords(cursor: Cursor) -> str:
    """The rest of an INSERT. A new row gets a column's default in the place of NULL."""
    first = cursor.at
    text = cursor.until()
    cursor.end()
    tokens = cursor.tokens[first:]
    if tokens[0].word != "VALUES":
        return text
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token.word == "DEFAULT" and before.word in ("(", ",") and after.word in (",", ")"):
            start = token.start - tokens[0].start
            text = text[:start] + "NULL".ljust(len(token.word)) + text[start + len(token.word) :]
    return text


def rows_of(tables: Tables, name: Sequence[str]) -> DataFrame:
    return run_query(tables, f"SELECT * FROM {'.'.join(map(quote, name))}")


def named(rows: DataFrame, columns: list[str]) -> DataFrame:
    """SQL matches columns by position."""
    if len(rows.columns) != len(columns):
        raise InvalidInput(
            f"The query gives {len(rows.columns)} columns for the {len(columns)} columns {', '.join(columns)}."
        )
    return rows.toDF(*columns)


def partition_spec(cursor: Cursor, schema: Schema) -> dict[Field, str]:
    """The columns that PARTITION (...) fixes, with their values as SQL."""

    def item() -> tuple[Field, str | None]:
        field = schema.column(cursor.name())
        if field.name not in schema.partition_keys:
            raise InvalidInput(f"`{field.name}` is not a partition column.")
        return field, f"CAST({cursor.until(',')} AS {to_ddl(field.type)})" if cursor.accept("=") else None

    if not cursor.accept("PARTITION"):
        return {}
    items = cursor.listed(item)
    _check_once([field.name for field, _ in items])
    return {field: value for field, value in items if value}


def equal(fixed: dict[Field, str]) -> str:
    return " AND ".join(f"{quote(field.name)} <=> {value}" for field, value in fixed.items()) or "true"


def truncate(target: Target, cursor: Cursor) -> WriteResult:
    """Also ALTER TABLE ... DROP PARTITION, which may list several."""
    if not cursor.sees("PARTITION"):
        cursor.end()
        return target.table.delete("true")
    schema = target.table._state().schema
    chosen = cursor.several(lambda: partition_spec(cursor, schema))
    cursor.accept("PURGE")
    cursor.end()
    if not all(chosen):
        raise InvalidInput("PARTITION needs a value, as in PARTITION (dt = '2026-01-01').")
    return target.table.delete(" OR ".join(map(equal, chosen)))


def _alias(cursor: Cursor, default: str, *followers: str) -> str:
    is_given = cursor.accept("AS") or (cursor.at_name and not cursor.sees(*followers))
    return cursor.name() if is_given else default


def _without_alias(parts: Sequence[str], alias: str, schema: Schema) -> Sequence[str]:
    """As in Spark, `a.b` is the column `b` of the table `a` if there is one, else a member of the struct `a`."""
    if len(parts) == 1 or parts[0].lower() != alias.lower():
        return parts
    columns = {field.name.lower() for field in schema.fields + schema.system_fields}
    return parts if alias.lower() in columns and parts[1].lower() not in columns else parts[1:]


def _assigned_name(cursor: Cursor, alias: str, schema: Schema) -> str:
    return ".".join(map(quote, _without_alias(cursor.dotted(), alias, schema)))


def _assignments(cursor: Cursor, alias: str, schema: Schema, *ends: str) -> dict[str, str]:
    def item() -> tuple[str, str]:
        name = _assigned_name(cursor, alias, schema)
        cursor.expect("=")
        value = cursor.until(",", *ends)
        if _is_default_keyword(value, schema):
            value = schema.path(name)[-1].default_value or "NULL"
        return name, value

    pairs = cursor.several(item)
    _check_once([name for name, _ in pairs])
    return dict(pairs)


def _is_default_keyword(value: str, schema: Schema) -> bool:
    return value.upper() == "DEFAULT" and all(field.name.upper() != "DEFAULT" for field in schema.fields)


def _check_once(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidInput(f"{name} is assigned twice.")


def edit(target: Target, cursor: Cursor) -> WriteResult:
    table = target.table
    with with_views(target.tables, cursor.rest()) as rest:
        cursor = Cursor(rest)
        alias = _alias(cursor, target.name, "SET", "WHERE")
        values = None
        if target.verb == "UPDATE":
            cursor.expect("SET")
            values = _assignments(cursor, alias, table._state().schema, "WHERE")
        where = cursor.until() if cursor.accept("WHERE") else None
        cursor.end()

        statement = clauses.update(values, where, alias) if values else clauses.delete(where, alias)
        return edits.run(table._context, statement)


def merge(target: Target, cursor: Cursor) -> WriteResult:
    tables = target.tables
    table = target.table
    evolve = "EVOLUTION" in target.verb or tables.merges_schema(table)
    alias = _alias(cursor, target.name, "USING")
    cursor.expect("USING")
    first = cursor.at
    text = cursor.until("ON")
    source_alias = next(
        (token.name for token in reversed(cursor.tokens[first : cursor.at]) if token.name), "s"
    )
    if cursor.tokens[cursor.at - 1].word == ")":
        source_alias = _alias_before_list(cursor, first)
    cursor.expect("ON")
    # The source's `*` includes the system columns that the rest of the statement takes from it.
    taken = {each.parts[:2] for each in references(cursor.text)}
    system = [f.name for f in SYSTEM_FIELDS if (source_alias.lower(), f.name.lower()) in taken]
    source = run_query(tables, f"{target.prelude}SELECT * FROM {text}", system)
    with with_views(tables, cursor.rest()) as rest:
        cursor = Cursor(rest)
        spec = Merge(cursor.until(*_NEXT_CLAUSE), (), evolve, alias, source_alias)
        schema = table._state().schema
        while not cursor.done or not spec.clauses:
            spec = spec.then(_clause(cursor, schema, alias))
        return edits.run(table._context, spec, source)


def _alias_before_list(cursor: Cursor, first: int) -> str:
    """The alias in `... AS s(a, b)`. A subquery without one gets a name that nothing uses."""
    opening = max(index for index in range(first, cursor.at) if cursor.tokens[index].word == "(")
    listed = all(token.name or token.word == "," for token in cursor.tokens[opening + 1 : cursor.at - 1])
    return (opening > first and listed and cursor.tokens[opening - 1].name) or "__source"


def _clause(cursor: Cursor, schema: Schema, alias: str) -> Clause:
    when = _WHENS[cursor.expect(*_WHENS)]
    condition = None
    if cursor.accept("AND"):
        condition = cursor.until("THEN UPDATE SET", "THEN DELETE", "THEN INSERT")
    cursor.expect("THEN")
    if when == "not matched":
        cursor.expect("INSERT")
        values = None if cursor.accept("*") else _inserted(cursor, schema, alias)
        return Clause(when, "insert", values, condition)
    if cursor.expect("DELETE", "UPDATE SET") == "DELETE":
        return Clause(when, "delete", {}, condition)
    if when == "matched" and cursor.accept("*"):
        return Clause(when, "update", None, condition)
    return Clause(when, "update", _assignments(cursor, alias, schema, *_NEXT_CLAUSE), condition)


def _inserted(cursor: Cursor, schema: Schema, alias: str) -> dict[str, str]:
    """`[(columns)] VALUES (values)`."""
    names = [quote(field.name) for field in schema.fields]
    if cursor.sees("("):
        names = cursor.listed(lambda: _assigned_name(cursor, alias, schema))
    _check_once(names)
    cursor.expect("VALUES")
    given = cursor.listed(lambda: cursor.until(","))
    if len(given) != len(names):
        raise InvalidInput(
            f"INSERT gives {len(given)} values for the {len(names)} columns {', '.join(names)}."
        )
    values = ["NULL" if _is_default_keyword(each, schema) else each for each in given]
    return dict(zip(names, values, strict=True))
