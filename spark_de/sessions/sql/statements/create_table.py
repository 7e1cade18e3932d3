"""CREATE, REPLACE and DROP TABLE."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from spark_de.commit.change import WriteResult
from spark_de.commit.draft import drafted
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.ops import alter, append, create
from spark_de.read.state import TableState
from spark_de.sessions.sql.names import FORMAT, PAIMON, Place, Tables
from spark_de.sessions.sql.queries import run_query
from spark_de.sessions.sql.statements import dml
from spark_de.sessions.sql.statements.definition import CLONES, Definition, definition
from spark_de.sessions.sql.statements.target import Target
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark.edits.by_position import by_position
from spark_de.spark.source import catalog
from spark_de.spark.source.replacing import with_columns_of
from spark_de.spark.types import fields_from_spark
from spark_de.table import writes
from spark_de.table.context import context_of
from spark_de.table.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

VERBS = ("CREATE OR REPLACE TABLE", "REPLACE TABLE", "CREATE TABLE IF NOT EXISTS", "CREATE TABLE")


def recognise(tables: Tables, cursor: Cursor) -> Callable[[], Any] | None:
    verb = cursor.expect(*VERBS)
    try:
        parts = cursor.dotted()
        provider, model = _peek(cursor)
    except InvalidInput:
        return None
    if provider is None:
        is_ours = tables.claims(parts) or bool(tables.find(parts) or (model and tables.find(model)))
    else:
        is_ours = provider == FORMAT or (
            provider == PAIMON and (tables.claims(parts) or tables.stands_in_for_paimon)
        )
    if is_ours:
        return partial(_run, tables, parts, verb, cursor)
    place = tables.find(parts)
    return partial(_refuse_shadow, parts) if place and tables.exists(place) else None


def _peek(cursor: Cursor) -> tuple[str | None, list[str] | None]:
    """The format after USING, and the name after LIKE or CLONE."""
    start = cursor.at
    model = cursor.dotted() if cursor.accept("LIKE", *CLONES) else None
    if not cursor.done and not cursor.sees("USING", "AS"):
        cursor.until("USING", "AS")
    provider = cursor.name().lower() if cursor.accept("USING") else None
    cursor.at = start
    return provider, model


def _refuse_shadow(parts: Sequence[str]) -> None:
    raise InvalidInput(f"{'.'.join(parts)} is a Paimon table. Drop it first, or choose another name.")


def _run(tables: Tables, parts: list[str], verb: str, cursor: Cursor) -> WriteResult | None:
    wanted = definition(cursor)
    if wanted.like:
        wanted = _as_model(tables, wanted, wanted.like)
    if wanted.location is None:
        known = tables.find(parts)
        return _create(tables, known.writable() if known else tables.new_place(parts), wanted, verb)
    place = Place(wanted.location)
    if len(parts) == 1 and tables.has_left_spark:
        raise tables.not_sparks(parts)
    if catalog.knows(tables.spark, parts):
        if verb.endswith("EXISTS"):
            return None
        known = tables.find(parts)
        if "REPLACE" in verb and known and tables.log(known).store.root == tables.log(place).store.root:
            return _create(tables, place, wanted, verb)
        tables.check_free(parts)
    only_names = not (wanted.columns or wanted.query)
    result = _create(tables, place, wanted, "CREATE TABLE IF NOT EXISTS" if only_names else verb)
    catalog.register_name(tables.spark, parts, tables.log(place).store.root)
    return result


def _as_model(tables: Tables, wanted: Definition, name: list[str]) -> Definition:
    place = tables.find(name)
    if place is None:
        return replace(wanted, columns=fields_from_spark(dml.rows_of(tables, name).schema))
    model = tables.log(place).latest_schema()
    # Ours name the model's field ids and its source.
    copied = {key: value for key, value in model.options.items() if not key.startswith(("spark-de.", "path"))}
    return replace(
        wanted,
        columns=list(model.fields),
        partition_by=list(model.partition_keys),
        options=copied | wanted.options,
        comment=wanted.comment or model.comment,
    )


def _create(tables: Tables, place: Place, wanted: Definition, verb: str) -> WriteResult | None:
    table = tables.open(place)
    log = context_of(table).log
    exists = tables.exists(place)
    if exists and verb.endswith("EXISTS"):
        return None
    if not exists and verb == "REPLACE TABLE":
        raise log.no_table()
    rows = run_query(tables, wanted.query) if wanted.query else None
    columns = wanted.columns or (fields_from_spark(rows.schema) if rows else [])
    if not columns:
        raise InvalidInput("CREATE TABLE needs a list of columns, or AS SELECT.")
    if rows and wanted.columns:
        rows = by_position(rows, columns)
    schema = create.define(
        columns, wanted.partition_by, create.new_options(log, wanted.options), wanted.comment
    )
    if exists and "REPLACE" in verb:
        return _replace(table, schema, wanted, rows)
    if not create.create(log, schema):
        if verb.endswith("EXISTS"):
            return None
        raise InvalidInput(f"There is already a table at {log.label}. Drop it, or write IF NOT EXISTS.")
    with create.undone_on_failure(log):
        return table.append(rows) if rows else None


def _replace(table: Table, new: Schema, wanted: Definition, rows: DataFrame | None) -> WriteResult:
    """As in Paimon, the history stays."""
    if [key.lower() for key in new.partition_keys] != [key.lower() for key in table.partition_by]:
        raise Unsupported(
            f"The table is partitioned by {', '.join(table.partition_by) or 'nothing'}, which its history depends "
            "on. Repeat that in PARTITIONED BY, or drop the table and create it again."
        )

    def replaced(state: TableState) -> Schema:
        schema = alter.set_options(state, wanted.options)
        if rows is not None and not wanted.columns:
            return replace(with_columns_of(schema, rows.schema), comment=new.comment)
        return replace(_with_fields(schema, new), comment=new.comment)

    if rows is not None:
        return writes.write_rows(context_of(table), rows, "overwrite", None, alteration=replaced)
    return context_of(table).execute(
        lambda state, kept: append.new_rows(drafted(state, replaced), (), "overwrite")
    )


def _with_fields(old: Schema, new: Schema) -> Schema:
    """Columns that are declared again with their type keep their ids, so their history can be restored."""
    types = {field.name.lower(): str(field.type) for field in new.fields}
    kept = {field.name.lower() for field in old.fields if types.get(field.name.lower()) == str(field.type)}
    for field in new.fields:
        if field.name.lower() not in kept and not field.type.nullable:
            raise Unsupported(
                f"REPLACE TABLE cannot make `{field.name}` NOT NULL. Drop the table and create it."
            )
    schema = alter.replace_columns(old, new.fields, kept)

    def declared(own: Field, given: Field) -> Field:
        return replace(own, description=given.description, default_value=given.default_value)

    lists = (options.BLOB_FIELDS, options.DESCRIPTOR_FIELDS, options.VIEW_FIELDS, options.VECTOR_FIELDS)
    listed = {each.key: new.options[each.key] for each in lists if each.key in new.options}
    return replace(
        schema, fields=tuple(map(declared, schema.fields, new.fields)), options={**schema.options, **listed}
    )


def drop(target: Target, cursor: Cursor) -> None:
    cursor.accept("PURGE")
    cursor.end()
    if target.place.branch:
        raise InvalidInput("DROP TABLE drops a whole table. For a branch, CALL sys.delete_branch.")
    log = target.tables.log(target.place)
    if log.schema_ids():
        log.drop()
    elif not target.verb.endswith("IF EXISTS"):
        raise log.no_table()
