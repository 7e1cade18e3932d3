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
from spark_de.table.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_QUERY_STARTS = ("SELECT", "WITH", "VALUES", "FROM", "TABLE")
_NEXT_CLAUSE = ("WHEN MATCHED", "WHEN NOT MATCHED")


def insert(target: Target, cursor: Cursor) -> WriteResult:
    tables, _, table, *_ = target
    schema = table._state().schema
    fixed = partition_spec(cursor, schema)
    by_name = cursor.accept("BY NAME")
    where = cursor.until(*_QUERY_STARTS) if cursor.accept("REPLACE WHERE") else None
    columns = [field.name for field in schema.fields if field not in fixed]
    if cursor.sees("(") and not cursor.sees("( (", *(f"( {word}" for word in _QUERY_STARTS)):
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

    return {
        field: value for field, value in (cursor.listed(item) if cursor.accept("PARTITION") else ()) if value
    }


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
    return (
        cursor.name() if cursor.accept("AS") or (cursor.at_name and not cursor.sees(*followers)) else default
    )


def _without_alias(parts: Sequence[str], alias: str, schema: Schema) -> Sequence[str]:
    """As in Spark, `a.b` is the column `b` of the table `a` if there is one, else a member of the struct `a`."""
    if len(parts) == 1 or parts[0].lower() != alias.lower():
        return parts
    columns = {field.name.lower() for field in schema.fields + schema.system_fields}
    return parts if alias.lower() in columns and parts[1].lower() not in columns else parts[1:]


def _assignments(cursor: Cursor, alias: str, schema: Schema, *ends: str) -> dict[str, str]:
    def item() -> tuple[str, str]:
        parts = cursor.dotted()
        cursor.expect("=")
        name = ".".join(map(quote, _without_alias(parts, alias, schema)))
        value = cursor.until(",", *ends)
        if _is_default_keyword(value, schema):
            value = schema.path(name)[-1].default_value or "NULL"
        return name, value

    return _distinct(cursor.several(item))


def _is_default_keyword(value: str, schema: Schema) -> bool:
    return value.upper() == "DEFAULT" and all(field.name.upper() != "DEFAULT" for field in schema.fields)


def _distinct(pairs: list[tuple[str, str]]) -> dict[str, str]:
    names = [name for name, _ in pairs]
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise InvalidInput(f"{name} is assigned twice.")
    return dict(pairs)


def edit(target: Target, cursor: Cursor) -> WriteResult:
    tables, _, table, name, *_ = target
    updating = target.verb == "UPDATE"
    with with_views(tables, cursor.rest()) as rest:
        cursor = Cursor(rest)
        alias = _alias(cursor, name, "SET", "WHERE")
        schema = table._state().schema
        values = _assignments(cursor, alias, schema, "WHERE") if updating and cursor.expect("SET") else None
        where = cursor.until() if cursor.accept("WHERE") else None
        cursor.end()

        statement = clauses.update(values, where, alias) if values else clauses.delete(where, alias)
        return edits.run(table._context, statement)


def merge(target: Target, cursor: Cursor) -> WriteResult:
    tables, _, table, name, *_ = target
    evolve = "EVOLUTION" in target.verb or tables.merges_schema(table)
    alias = _alias(cursor, name, "USING")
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
        while not cursor.done or not spec.clauses:
            spec = spec.then(_clause(cursor, table, alias))
        return edits.run(table._context, spec, source)


def _alias_before_list(cursor: Cursor, first: int) -> str:
    """The alias in `... AS s(a, b)`. A subquery without one gets a name that nothing uses."""
    opening = max(index for index in range(first, cursor.at) if cursor.tokens[index].word == "(")
    listed = all(token.name or token.word == "," for token in cursor.tokens[opening + 1 : cursor.at - 1])
    return (opening > first and listed and cursor.tokens[opening - 1].name) or "__source"


def _clause(cursor: Cursor, table: Table, alias: str) -> Clause:
    phrase = cursor.expect("WHEN NOT MATCHED BY SOURCE", "WHEN NOT MATCHED BY TARGET", *_NEXT_CLAUSE)
    when: When = (
        "not matched by source" if "SOURCE" in phrase else "not matched" if "NOT" in phrase else "matched"
    )
    condition = (
        cursor.until("THEN UPDATE SET", "THEN DELETE", "THEN INSERT") if cursor.accept("AND") else None
    )
    cursor.expect("THEN")
    if when != "not matched":
        if cursor.expect("DELETE", "UPDATE SET") == "DELETE":
            return Clause(when, "delete", {}, condition)
        everything = when == "matched" and cursor.accept("*")
        return Clause(
            when,
            "update",
            None if everything else _assignments(cursor, alias, table._state().schema, *_NEXT_CLAUSE),
            condition,
        )
    cursor.expect("INSERT")
    if cursor.accept("*"):
        return Clause(when, "insert", None, condition)
    names = cursor.listed(lambda: cursor.dotted()[-1]) if cursor.sees("(") else table.schema.names
    cursor.expect("VALUES")
    schema = table._state().schema
    given = cursor.listed(lambda: cursor.until(","))
    values = ["NULL" if _is_default_keyword(each, schema) else each for each in given]
    if len(values) != len(names):
        raise InvalidInput(
            f"INSERT gives {len(values)} values for the {len(names)} columns {', '.join(names)}."
        )
    return Clause(when, "insert", _distinct(list(zip(map(quote, names), values, strict=True))), condition)
