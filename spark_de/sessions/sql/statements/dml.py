"""INSERT and TRUNCATE. Each starts just after its table's name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from spark_de.commit.change import WriteResult
from spark_de.errors import InvalidInput
from spark_de.expr.sqltext.tree import Scope
from spark_de.format.ddl import to_ddl
from spark_de.format.defaults import default_sql
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import DataType, Field, quote
from spark_de.ops.alter import add_missing
from spark_de.ops.append import Mode
from spark_de.sessions.sql.names import Tables
from spark_de.sessions.sql.queries import run_query
from spark_de.sessions.sql.statements.target import Target
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark.edits.by_position import by_position
from spark_de.spark.types import fields_from_spark
from spark_de.table import writes
from spark_de.table.context import context_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def insert(target: Target, cursor: Cursor) -> WriteResult:
    tables = target.tables
    table = target.table
    schema = context_of(table).state().schema
    spec = _partition_items(cursor, schema)
    fixed = {field: value for field, value in spec.items() if value}
    by_name = cursor.accept("BY NAME")
    where = cursor.expression(Scope()).of(cursor.text) if cursor.accept("REPLACE WHERE") else None
    if where is not None and "OVERWRITE" in target.verb:
        raise InvalidInput("Write either INSERT OVERWRITE or INSERT INTO ... REPLACE WHERE, not both.")
    columns = [field.name for field in schema.fields if field not in fixed]
    is_by_position = not by_name
    if cursor.sees("(") and not cursor.sees_query(1):
        if by_name:
            raise InvalidInput("Write either BY NAME or a list of columns, not both.")
        columns = cursor.listed(cursor.name)
        is_by_position = False
    if is_by_position:
        _check_last([field.name for field in spec if field not in fixed], columns, schema)
    rows = run_query(
        tables, _after(target.prelude, _with_defaults(cursor, schema, () if by_name else columns))
    )
    if not by_name:
        rows = by_position(rows, [_field(schema, name) for name in columns])
    if fixed:
        rows = rows.selectExpr("*", *(f"{value} AS {quote(field.name)}" for field, value in fixed.items()))
    mode: Mode = "append" if where is None else "overwrite"
    if "OVERWRITE" in target.verb:
        mode = writes.overwrite_mode(rows, None)
        if fixed and (mode != "dynamic" or len(fixed) == len(schema.partition_keys)):
            where = equal(fixed)
    new_columns = fields_from_spark(rows.schema) if tables.merges_schema(table) else []
    return writes.write_rows(
        context_of(table),
        rows,
        mode,
        None,
        where=where,
        alteration=lambda now: add_missing(now.schema, new_columns),
    )


def _field(schema: Schema, name: str) -> Field:
    """A list of columns may name one that the table lacks. The write refuses it, or adds it."""
    found = (each for each in schema.fields if each.name.lower() == name.lower())
    return replace(next(found, Field(-1, name, DataType("STRING"))), name=name)


def _check_last(dynamic: Sequence[str], columns: Sequence[str], schema: Schema) -> None:
    """Spark's file tables take the partition columns last, and Paimon takes all in the table's order."""
    keys = [name for name in schema.partition_keys if name in columns]
    if dynamic and list(columns[len(columns) - len(keys) :]) != keys:
        raise InvalidInput(
            f"PARTITION ({', '.join(dynamic)}) suggests that the query gives those columns last, but the table's "
            f"order is {', '.join(columns)}. List the query's columns after PARTITION (...), or write BY NAME."
        )


def _after(prelude: str, query: str) -> str:
    """The query may have a WITH of its own."""
    return f"{prelude}({query}\n)" if prelude else query


def _with_defaults(cursor: Cursor, schema: Schema, columns: Sequence[str]) -> str:
    """The rest of an INSERT, with its column's default for each DEFAULT in a list of VALUES."""
    first = cursor.at
    text = cursor.last_query()
    tokens = cursor.tokens[first:]
    if tokens[0].word != "VALUES":
        return text
    parts = []
    done = depth = position = 0
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        depth += (token.word == "(") - (token.word == ")")
        position = 0 if depth == 0 else position + (depth == 1 and token.word == ",")
        is_whole_value = depth == 1 and before.word in ("(", ",") and after.word in (",", ")")
        if token.word == "DEFAULT" and is_whole_value:
            if position >= len(columns):
                raise InvalidInput(
                    "A DEFAULT has no column in its place. List the columns after the table's name."
                )
            start = token.start - tokens[0].start
            parts += [text[done:start], default_sql(schema.column(columns[position]))]
            done = start + len(token.word)
    return "".join(parts) + text[done:]


def rows_of(tables: Tables, name: Sequence[str]) -> DataFrame:
    return run_query(tables, f"SELECT * FROM {'.'.join(map(quote, name))}")


def partition_spec(cursor: Cursor, schema: Schema) -> dict[Field, str]:
    """The columns that PARTITION (...) fixes, with their values as SQL."""
    return {field: value for field, value in _partition_items(cursor, schema).items() if value}


def _partition_items(cursor: Cursor, schema: Schema) -> dict[Field, str | None]:
    """A dynamic partition column has no value."""

    def item() -> tuple[Field, str | None]:
        field = schema.column(cursor.name())
        if field.name not in schema.partition_keys:
            raise InvalidInput(f"`{field.name}` is not a partition column.")
        return field, f"CAST({cursor.until(',')} AS {to_ddl(field.type)})" if cursor.accept("=") else None

    if not cursor.accept("PARTITION"):
        return {}
    items = cursor.listed(item)
    check_once([field.name for field, _ in items])
    return dict(items)


def equal(fixed: dict[Field, str]) -> str:
    return " AND ".join(f"{quote(field.name)} <=> {value}" for field, value in fixed.items()) or "true"


def truncate(target: Target, cursor: Cursor) -> WriteResult:
    """Also ALTER TABLE ... DROP PARTITION, which may list several."""
    if not cursor.sees("PARTITION"):
        cursor.end()
        return target.table.delete("true")
    schema = target.context.state().schema
    chosen = cursor.several(lambda: partition_spec(cursor, schema))
    cursor.accept("PURGE")
    cursor.end()
    if not all(chosen):
        raise InvalidInput("PARTITION needs a value, as in PARTITION (dt = '2026-01-01').")
    return target.table.delete(" OR ".join(map(equal, chosen)))


def check_once(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidInput(f"{name} is assigned twice.")
