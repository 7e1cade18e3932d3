"""CALL sys.<procedure>, under Paimon's names and with its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from datetime import date, datetime, timezone
from typing import Any

from spark_de.errors import InvalidInput, Unsupported, unknown_name
from spark_de.expr.sqltext.literals import literal
from spark_de.format.ddl import to_ddl
from spark_de.format.options import BTREE_FILE_ROWS, EXPIRE_LIMIT, overrides
from spark_de.format.types import quote
from spark_de.ops import refs
from spark_de.read.scan.coverage import TYPES, VECTOR
from spark_de.read.state import first_version_since, version_at_time, version_in_text
from spark_de.sessions.sql.names import Tables
from spark_de.sessions.sql.statements import tags
from spark_de.sessions.sql.tokens import Cursor
from spark_de.table import indexes
from spark_de.table.context import context_of
from spark_de.table.table import Table

Procedure = Callable[..., Any]

#: Name: Paimon's parameters after `table`, in its order, and the function, which takes those that we honour.
#: It gets `partitions` as `where`. Unless it takes `options` itself, they are the table's for this call.
_PROCEDURES: dict[str, tuple[list[str], Procedure]] = {}
_REFUSED = {
    **dict.fromkeys(("merge_branch", "fast_forward"), "branches of a Data Evolution table cannot be merged"),
    "data_evolution_merge_into": "write MERGE INTO with only a WHEN MATCHED THEN UPDATE clause",
    "vector_search": "write SELECT * FROM vector_search(table, column, query_vector, limit)",
    "compact_database": "call sys.compact for each table",
    "compact_manifest": "commits merge manifests by themselves",
    "expire_partitions": "write DELETE FROM with a condition on the partition columns",
    "expire_tags": "call sys.delete_tag",
    "purge_files": "write TRUNCATE TABLE, and then VACUUM",
    "rename_branch": "create a branch of the new name from a tag of the old one",
    **dict.fromkeys(("migrate_table", "migrate_database"), "use Table.adopt or de.import_files"),
    "copy": "write CREATE TABLE ... AS SELECT",
    **dict.fromkeys(
        (
            *("compact_chain_table", "trigger_tag_automatic_creation", "rollback_to_watermark", "rescale"),
            *("remove_unexisting_files", "repair", "repair_earliest_snapshot", "rewrite_file_index"),
            *("reset_consumer", "clear_consumers", "mark_partition_done", "alter_view_dialect"),
            *("create_function", "alter_function", "drop_function"),
        ),
        "call it through Apache Paimon's own connector",
    ),
}
#: What a parameter takes, unless it takes text alone.
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(
        ("snapshot", "timestamp", "retain_max", "retain_min", "max_deletes", "parallelism"), (int,)
    ),
    "version": (int, str),
    "older_than": (str, datetime, date),
    "dry_run": (bool,),
}
_TYPE_NAMES = {str: "text in quotes", int: "a whole number", bool: "true or false"}
_SYNONYMS = {"sorted-index.records-per-range": BTREE_FILE_ROWS.key}


def _procedure(parameters: str = "") -> Callable[[Procedure], Procedure]:
    def register(function: Procedure) -> Procedure:
        _PROCEDURES[function.__name__] = parameters.split(), function
        return function

    return register


def call(tables: Tables, cursor: Cursor) -> Any:
    name = cursor.name().lower()
    if name in _REFUSED:
        raise Unsupported(f"sys.{name} is not supported: {_REFUSED[name]}.")
    if name not in _PROCEDURES:
        raise unknown_name("procedure", name, _PROCEDURES)
    parameters, function = _PROCEDURES[name]
    given = _arguments(cursor, ["table", *parameters])
    if "table" not in given:
        raise InvalidInput(f"sys.{name} needs `table`: a path, or db.table in a catalog.")
    table = tables.open(tables.needed_in_text(given.pop("table")).writable())
    _, *honoured = inspect.signature(function).parameters.values()
    names = {each.name for each in honoured}
    if "options" in given and "options" not in names:
        _override(table, _pairs(given.pop("options")))
    if "partitions" in given:
        given["where"] = _filter(table, given.pop("partitions"), given.get("where"))
    if refused := given.keys() - names:
        raise Unsupported(f"The parameter `{min(refused)}` of sys.{name} is not supported. Leave it out.")
    for each in honoured:
        if each.default is each.empty and each.name not in given:
            raise InvalidInput(f"sys.{name} needs `{each.name}`.")
    return function(table, **given)


def _override(table: Table, given: Mapping[str, str]) -> None:
    log = context_of(table).log
    log.overrides = {**log.overrides, **overrides.checked(given)}
    log.last_state = None


def _arguments(cursor: Cursor, parameters: list[str]) -> dict[str, Any]:
    def item() -> tuple[str | None, Any]:
        named = cursor.at + 1 < len(cursor.tokens) and cursor.tokens[cursor.at + 1].word == "=>"
        key = cursor.name().lower() if named else None
        cursor.accept("=>")
        return key, cursor.constant(",")

    items = cursor.listed(item)
    cursor.end()
    if len(items) > len(parameters):
        raise InvalidInput(f"The procedure takes only {', '.join(parameters)}.")
    given = {}
    for position, (key, value) in enumerate(items):
        key = key or parameters[position]
        if key not in parameters:
            raise unknown_name("parameter", key, parameters)
        if key in given:
            raise InvalidInput(f"The parameter `{key}` is given twice.")
        given[key] = value
    return {key: _typed(key, value) for key, value in given.items() if value not in (None, "")}


def _typed(key: str, value: Any) -> Any:
    types = _TYPES.get(key, (str,))
    if type(value) not in types:
        raise InvalidInput(f"The parameter `{key}` is {value!r}, but it must be {_TYPE_NAMES[types[0]]}.")
    return value


def _pairs(text: str) -> dict[str, str]:
    """Paimon's `a=1,b=2`."""
    pairs = [each.partition("=") for each in text.split(",")]
    if not all(sign for _, sign, _ in pairs):
        raise InvalidInput(f"Cannot read {text!r}. Write it as key=value, with commas between several.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _filter(table: Table, partitions: str, where: str | None) -> str:
    """Paimon's `p=1,q=2;p=3` as a filter."""
    if where is not None:
        raise InvalidInput("Give either `partitions` or `where`, not both.")
    schema = context_of(table).log.latest_schema()

    def equal(name: str, value: str) -> str:
        bare = value[1:-1] if len(value) > 1 and value[0] == value[-1] in "'\"" else value
        return f"{quote(name)} = CAST({literal(bare)} AS {to_ddl(schema.column(name).type)})"

    return " OR ".join(
        " AND ".join(equal(*pair) for pair in _pairs(each).items()) for each in partitions.split(";")
    )


def _moment(table: Table, value: object) -> datetime:
    return datetime.fromtimestamp(
        refs.parse_time(str(value), context_of(table).runner().time_zone) / 1000, timezone.utc
    )


@_procedure("partitions compact_strategy order_strategy order_by where options partition_idle_time")
def compact(
    table: Table, where: str | None = None, compact_strategy: str = "full", order_strategy: str = "none"
) -> Any:
    """Both of Paimon's strategies are the same for a table without a primary key."""
    if compact_strategy.lower() not in ("full", "minor"):
        raise unknown_name("compaction strategy", compact_strategy, ("full", "minor"))
    if order_strategy.lower() != "none":
        raise Unsupported(
            "Compaction cannot sort rows, whose ids depend on their order. Sort them as you write."
        )
    return table.compact(where=where)


@_procedure("partitions options where")
def materialize_deletion_vectors(table: Table, where: str | None = None) -> Any:
    return table.materialize_deletion_vectors(where=where)


@_procedure("partitions")
def reassign_row_id(table: Table, where: str | None = None) -> Any:
    return table.reassign_row_id(where=where)


@_procedure("retain_max retain_min older_than max_deletes options")
def expire_snapshots(
    table: Table,
    retain_max: int | None = None,
    retain_min: int | None = None,
    older_than: object = None,
    max_deletes: int | None = None,
) -> Any:
    if max_deletes is not None:
        _override(table, {EXPIRE_LIMIT.key: str(max_deletes)})
    moment = None if older_than is None else _moment(table, older_than)
    return table.expire_snapshots(retain_max=retain_max, retain_min=retain_min, older_than=moment)


@_procedure("older_than dry_run parallelism mode")
def remove_orphan_files(table: Table, older_than: object = None, dry_run: bool = False) -> Any:
    if older_than is None:
        return table.remove_orphan_files(dry_run=dry_run)
    return table.remove_orphan_files(older_than=_moment(table, older_than), dry_run=dry_run)


@_procedure("tag snapshot time_retained")
def create_tag(table: Table, tag: str, snapshot: int | None = None) -> None:
    table.create_tag(tag, version=snapshot)


@_procedure("tag")
def delete_tag(table: Table, tag: str) -> None:
    tags.delete(table, tag)


@_procedure("tag target_tag")
def rename_tag(table: Table, tag: str, target_tag: str) -> None:
    tags.rename(table, tag, target_tag)


@_procedure("tag snapshot time_retained")
def replace_tag(table: Table, tag: str, snapshot: int | None = None) -> None:
    tags.replace(table, tag, snapshot)


@_procedure("tag timestamp time_retained")
def create_tag_from_timestamp(table: Table, tag: str, timestamp: int) -> None:
    """The first snapshot after that time."""
    table.create_tag(tag, version=first_version_since(context_of(table).log, timestamp + 1))


@_procedure("branch tag")
def create_branch(table: Table, branch: str, tag: str | None = None) -> None:
    """As in Paimon, a branch without a tag starts empty."""
    refs.create_branch(context_of(table).log, branch, tag, empty=tag is None)


@_procedure("branch")
def delete_branch(table: Table, branch: str) -> None:
    for name in branch.split(","):
        table.delete_branch(name.strip())


def _index_kind(index_type: str) -> tuple[Any, str | None]:
    """Paimon names a vector index by its algorithm."""
    name = index_type.lower()
    return (VECTOR, name) if name in TYPES[VECTOR] else (name, None)


@_procedure("index_column index_type partitions options")
def create_global_index(
    table: Table, index_column: str, index_type: str, options: str | None = None, where: str | None = None
) -> Any:
    """`options` may mix the table's options with the index library's."""
    kind, algorithm = _index_kind(index_type)
    if "," in index_column and index_column not in table.schema.names:
        raise Unsupported("An index covers one column. Build one for each.")
    given = {_SYNONYMS.get(key, key): value for key, value in (_pairs(options) if options else {}).items()}
    _override(table, {key: value for key, value in given.items() if overrides.is_overridable(key)})
    settings = {key: value for key, value in given.items() if not overrides.is_overridable(key)}
    return table.create_index(index_column, kind, algorithm=algorithm, options=settings, where=where)


@_procedure("index_column index_type partitions dry_run")
def drop_global_index(
    table: Table, index_column: str, index_type: str, where: str | None = None, dry_run: bool = False
) -> Any:
    kind, _ = _index_kind(index_type)
    if dry_run:
        return {
            "files": len(
                indexes.files_of(context_of(table), context_of(table).state(), index_column, kind, where)
            )
        }
    return table.drop_index(index_column, kind, where=where)


@_procedure("version snapshot tag")
def rollback(
    table: Table, version: str | None = None, snapshot: int | None = None, tag: str | None = None
) -> Any:
    """Paimon deletes the later snapshots; this keeps them, and commits the old rows anew."""
    chosen = [
        each
        for each in (version and version_in_text(context_of(table).log, str(version)), snapshot, tag)
        if each
    ]
    if len(chosen) != 1:
        raise InvalidInput("sys.rollback needs one of `version`, `snapshot` and `tag`.")
    return table.restore(chosen[0])


@_procedure("timestamp")
def rollback_to_timestamp(table: Table, timestamp: int) -> Any:
    return table.restore(version_at_time(context_of(table).log, timestamp))
