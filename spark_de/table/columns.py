"""Statements on whole columns: declare, refresh, compute from SQL, promote and restore."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from spark_de import expr
from spark_de.backfill.calls.credentials import holds_secret
from spark_de.backfill.job import Evaluate, with_columns
from spark_de.columns import definitions, function_changes, readiness, transfer
from spark_de.columns.definitions import Analysed, Declared, Definition
from spark_de.columns.freshness import mark_edits
from spark_de.columns.promote import Promotion, whole_columns
from spark_de.columns.refresh import Engines
from spark_de.columns.staleness import carry_corrections
from spark_de.columns.transfer import Side
from spark_de.commit.change import Change, WriteResult
from spark_de.commit.rerun import ATTEMPTS
from spark_de.errors import CorruptTable, InvalidInput, Unsupported
from spark_de.format.arrow_types import field_from_arrow
from spark_de.format.ddl import to_ddl
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import INTEGERS, DataType, Field, quote
from spark_de.format.widening import widens
from spark_de.ops import alter, create
from spark_de.ops.edit import clauses
from spark_de.read.scan import query
from spark_de.read.state import TableState, find_version
from spark_de.table import backfills, edits
from spark_de.table.context import Context
from spark_de.table.indexes import drop_index_files, indexes_of, refresh_indexes, reindexing
from spark_de.table.merge import as_expressions

_PROMOTE_ATTEMPTS = 3  # a true conflict between the branches is found anew by each
_FRACTIONS = ("FLOAT", "DOUBLE", "DECIMAL")


def _in_subset(context: Context, schema: Schema, expression: Any) -> expr.Expression | None:
    """None if it is for Spark to judge."""
    if not isinstance(expression, str):
        return None
    try:
        return expr.parse_value(expression, query.expression_schema(schema), context.runner().time_zone)
    except Unsupported:
        return None
    except InvalidInput:
        if context.session() is None:
            raise
        return None


def define(
    context: Context,
    name: str | Sequence[str],
    how: Any,
    inputs: query.Columns,
    dtype: Any,
    settings: Definition,
    *,
    has_version: bool,
) -> None:
    columns = backfills.typed_columns(name, dtype, how, context)

    def defined(state: TableState) -> Schema:
        schema = state.schema
        if not isinstance(how, str):
            schema = definitions.define_function(
                schema, columns, how, inputs, settings, has_version=has_version
            )
            return function_changes.redefined(state, schema, list(columns), context.runner())
        if len(columns) != 1:
            raise InvalidInput("SQL gives one column. Declare each on its own.")
        ((column, of),) = columns.items()
        if holds_secret(how):
            raise InvalidInput(
                f"The SQL of `{column}` holds a key or a password, and every reader of the table could see its "
                "definition. Declare a function that gets the secret when it runs, or use with_column()."
            )
        own = replace(settings, sql=how, time_zone=context.runner().time_zone)
        if value := _in_subset(context, schema, how):
            fields = query.select(schema, sorted(value.columns)) if value.columns else ()
            found = Analysed(fields, _stored_type(column, value))
            return definitions.define_sql(schema, column, of, found, inputs, own)
        from spark_de.spark import versions
        from spark_de.spark.edits import sql_columns

        spark = context.spark()
        own = replace(own, needs_spark=True, time_zone=versions.time_zone(spark))
        return definitions.define_sql(
            schema, column, of, sql_columns.analyse(spark, schema, column, how), inputs, own
        )

    def with_corrections(state: TableState) -> Schema:
        schema = defined(state)
        carry_corrections(state, schema, context.runner())
        return schema

    create.alter(context.log, with_corrections)


def _stored_type(name: str, value: expr.Expression) -> DataType | None:
    return None if pa.types.is_null(value.type) else field_from_arrow(pa.field(name, value.type)).type


def engines(context: Context) -> Engines:
    def on_spark(state: TableState, column: Declared) -> Evaluate:
        from spark_de.spark.edits import sql_columns

        return sql_columns.evaluator(context.spark(), state, column)

    return Engines(context.runner(), on_spark, partial(reindexing, context))


def with_column(context: Context, name: str, expression: Any) -> WriteResult:
    if not isinstance(name, str):
        raise InvalidInput(f"A column is named by text, not by {name!r}.")
    values = as_expressions({quote(name): expression})
    (value,) = values.values()

    def fitted(state: TableState) -> Schema:
        if parsed := _in_subset(context, state.schema, value):
            return _fitted(state, name, _stored_type(name, parsed))
        from spark_de.spark.edits import sql_columns

        return _fitted(state, name, sql_columns.type_of(context.spark(), state.schema, name, value))

    return edits.run(context, clauses.update(values, None), alteration=fitted)


def _fitted(state: TableState, name: str, of: DataType | None) -> Schema:
    """With a column that can hold values of the type `of`."""
    schema = state.schema
    if not any(each.name.lower() == name.lower() for each in schema.fields + schema.system_fields):
        if of is None:
            raise InvalidInput(f"NULL has no type for the new column `{name}`. Cast it, or use add_column().")
        return with_columns(schema, {name: of})
    old = schema.column(name, system=True).type
    if of is None or of.kind not in (*INTEGERS, *_FRACTIONS) or widens(of, old):
        return schema
    if widens(old, of):
        return alter.alter_column(state, quote(name), to=of)
    if old.kind in (*INTEGERS, "DECIMAL") and of.kind in _FRACTIONS:
        raise InvalidInput(
            f"`{name}` has the type {to_ddl(old)}, which cannot hold every {to_ddl(of)} nor be widened to it. "
            "Cast the expression, or give it a new column."
        )
    return schema


def promote(context: Context, columns: Sequence[str] | str, branch: str, *, allow_stale: bool) -> WriteResult:
    start = context.writable_state()
    promotion = Promotion(context.log, branch, _named(columns))
    if not allow_stale:
        readiness.check(promotion.source, promotion.origin.schema, promotion.fields, context.runner())
    mark_edits(promotion.source, context.runner())
    replaced = promotion.replaced(start)
    if replaced:
        promotion.check(start)
    for own in replaced:
        drop_index_files(context, own)
    start = context.writable_state() if replaced else start
    staying = [each for each in promotion.existing(start.schema) if each not in replaced]
    schemas = []
    with reindexing(context, start, staying) as reindexed:

        def stage(state: TableState, kept: Change | None) -> Change:
            change = promotion.stage(state, reindexed, context.runner())
            schemas.append(change.base.schema)
            return change

        result = context.execute(stage, attempts=_PROMOTE_ATTEMPTS, state=start)
        promotion.follow_up(result.snapshot_id, schemas[-1], context.runner())
    if replaced:
        refresh_indexes(context, indexes_of(context.state(), promotion.existing(schemas[-1])), rebuild=False)
    return result


def restore(context: Context, version: int | str, columns: Sequence[str] | str) -> WriteResult:
    start = context.writable_state()
    snapshot = find_version(context.log, version)
    with suppress(CorruptTable):  # the source has removed the inputs of that time
        mark_edits(TableState(context.log, snapshot, start.schema), context.runner())
    with reindexing(context, start, whole_columns(start.schema, _named(columns))) as reindexed:

        def stage(state: TableState, kept: Change | None) -> Change:
            fields = whole_columns(state.schema, columns)
            _check_same_columns(fields, state.schema_of(snapshot.schema_id), snapshot.id)
            old = TableState(state.log, snapshot, state.schema)
            shared = transfer.later_ids(old, state).inverse()
            return transfer.stage_copy(
                "RESTORE COLUMNS", Side(state, fields), Side(old, fields), shared, reindexed, context.runner()
            )

        return context.execute(stage, attempts=ATTEMPTS, state=start)


def _check_same_columns(fields: Sequence[Field], then: Schema, snapshot_id: int) -> None:
    """A column that took the name of a dropped one had no values in that snapshot, though it seems to."""
    later = tuple(each for each in fields if each.id not in then.by_id)
    pairs = [(DataType("ROW", fields=later), DataType("ROW", fields=then.fields))]
    pairs += [(each.type, then.by_id[each.id].type) for each in fields if each.id in then.by_id]
    for own, old in pairs:
        if name := transfer.replaced_member(own, old, then.highest_field_id):
            raise InvalidInput(
                f"Snapshot {snapshot_id} has another `{name}`, which was dropped or renamed since. Nothing was "
                "committed. Restore the whole version, or read its values and merge() them."
            )


def _named(columns: Sequence[str] | str) -> Sequence[str] | str:
    if not columns:
        raise InvalidInput('Name the columns, as in ["label"].')
    return columns
