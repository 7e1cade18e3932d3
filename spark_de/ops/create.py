"""Create a table, and publish later versions of its schema."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

from spark_de.catalog import ownership
from spark_de.catalog.log import Log, OutcomeUnknown, Overtaken
from spark_de.catalog.registry import NamedLog
from spark_de.commit.draft import Alteration, Draft, drafted
from spark_de.commit.loop import races
from spark_de.errors import CommitConflict, NotFound, Unsupported
from spark_de.format import declarations, options
from spark_de.format.features import checked
from spark_de.format.metadata.schema import Schema, find
from spark_de.format.options import retention
from spark_de.format.types import Field, assign_ids
from spark_de.read.state import load_state

_ATTEMPTS = 50


def define(
    fields: Sequence[Field],
    partition_by: Iterable[str] = (),
    table_options: Mapping[str, object] | None = None,
    comment: str | None = None,
) -> Schema:
    """The first schema of a new table."""
    chosen = options.NEW_TABLE_DEFAULTS | options.as_text(table_options or {})
    refuse_deltas_guards(chosen)
    chosen = retention.stated_for_paimon(chosen)
    listed, chosen = declarations.by_options(fields, chosen)
    ids = count()
    numbered = []
    for field in listed:
        column, chosen = declarations.new_column(field, chosen)
        numbered.append(assign_ids(column, ids.__next__))
    if all(f.type.kind == "VECTOR" for f in numbered) and options.VECTOR_FORMAT(chosen) == "parquet":
        del chosen[options.VECTOR_FORMAT.key]
        warnings.warn(
            f"`{options.VECTOR_FORMAT.key}` is left unset, since Paimon opens no table that has vector files "
            "alone. The vectors go into ordinary Parquet files.",
            stacklevel=3,
        )
    keys = tuple(find(numbered, name).name for name in partition_by)
    schema = Schema(0, tuple(numbered), next(ids) - 1, keys, (), chosen, comment)
    return checked(schema)


def refuse_deltas_guards(given: Mapping[str, str]) -> None:
    """Stored like any unknown option, these would seem to protect the rows."""
    for key, value in given.items():
        is_append_only = (key.lower(), value.lower()) == ("delta.appendonly", "true")
        if is_append_only or key.lower().startswith("delta.constraints."):
            raise Unsupported(f"A Paimon table would not enforce `{key}`. Leave it out.")


def new_options(log: Log, given: Mapping[str, object] | None) -> dict[str, object]:
    """The options of a table that `log` is to create: those given, over its catalog's defaults."""
    return {**log.table_defaults, **options.as_text(given or {})}


def create(log: Log, schema: Schema) -> bool:
    """False if there is a table already."""
    if log.branch:
        raise NotFound(
            f"The table {log.label} has no branch {log.branch!r}. Create the table, then the branch."
        )
    check_vacant(log)
    return log.create(schema)


def check_vacant(log: Log) -> None:
    """Raise if the table is new, and its folder is someone else's. Call it before any file is written there."""
    if not log.chooses_folder and not log.exists():
        ownership.check_vacant(log.store)


def alter(log: Log, alteration: Alteration) -> Schema:
    """Apply `alteration` to the latest schema. Writes one schema and no snapshot."""
    for _ in races(_ATTEMPTS):
        state = drafted(load_state(log), alteration)
        log.store.check_writable()
        try:
            if not isinstance(state, Draft) or log.publish_schema(state.schema):
                return state.schema
        except Overtaken as overtaken:
            if overtaken.is_complete:
                return log.latest_schema()
    raise CommitConflict("Other writers keep changing the schema. Nothing was changed; try again.")


@contextmanager
def undone_on_failure(log: Log) -> Iterator[None]:
    """For the first write to a table that was created for it. Other files in a table's own path stay."""
    try:
        yield
    except OutcomeUnknown:
        raise
    except Exception:
        if log.snapshot_ids():
            raise
        if isinstance(log, NamedLog):
            log.drop()
        else:
            log.store.delete_tree("schema")
        raise
