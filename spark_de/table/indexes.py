"""The statements that build and drop global indexes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from spark_de.commit.change import Change, IndexChange, WriteResult
from spark_de.commit.draft import drafted
from spark_de.format import options
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.maintenance.scope import partition_filter
from spark_de.ops import create
from spark_de.read.scan.coverage import KINDS, TYPES
from spark_de.read.scan.partitions import PartitionFilter
from spark_de.read.state import TableState
from spark_de.search import build, definition
from spark_de.search.definition import Index
from spark_de.table.context import Context

_ATTEMPTS = 3


def create_index(context: Context, index: Index, where: str | None) -> WriteResult:
    def described(state: TableState) -> Schema:
        return definition.with_index(definition.with_full_search(state.schema, index.kind), index)

    state = context.writable_state()
    differs = definition.find(state, index.column, index.kind) not in (None, index)

    def stage(state: TableState, kept: Change | None) -> Change:
        runner = context.runner()
        chosen = partition_filter(state, where, runner.time_zone)
        return build.stage(drafted(state, described), [index], runner, rebuild=differs, where=chosen)

    return context.execute(stage, attempts=_ATTEMPTS, state=state)


def refresh_indexes(context: Context, indexes: Sequence[Index], rebuild: bool) -> WriteResult:
    def stage(state: TableState, kept: Change | None) -> Change:
        return build.stage(state, indexes, context.runner(), rebuild=rebuild)

    return context.execute(stage, attempts=_ATTEMPTS)


@contextmanager
def reindexing(
    context: Context, state: TableState, columns: Sequence[Field]
) -> Iterator[frozenset[tuple[int, str]]]:
    """For a statement that would be refused for the indexes of `columns`: it names them, and they follow it."""
    found = []
    if options.INDEX_UPDATE_ACTION(state.schema.options) == "THROW_ERROR":
        found = indexes_of(state, columns)
    yield frozenset((index.column.id, each) for index in found for each in TYPES[index.kind])
    if found:
        refresh_indexes(context, found, rebuild=False)


@contextmanager
def keeping_all(context: Context, state: TableState) -> Iterator[None]:
    """For upkeep that drops index files: they are built again afterwards."""
    # Another engine's index is known only by its files, which are about to go.
    known = definition.existing(state, None, None)
    if known:
        create.alter(context.log, lambda now: reduce(definition.with_index, known, now.schema))
    yield
    if known:
        refresh_indexes(context, known, rebuild=False)


def indexes_of(state: TableState, columns: Sequence[Field]) -> list[Index]:
    return [index for each in columns for kind in KINDS if (index := definition.find(state, each, kind))]


def drop_index_files(context: Context, column: Field) -> None:
    """Its indexes stay defined, also those that only their files have told of."""

    def stage(state: TableState, kept: Change | None) -> Change:
        base = drafted(
            state, lambda now: reduce(definition.with_index, indexes_of(now, [column]), now.schema)
        )
        return IndexChange(
            base, "DROP INDEX", dropped=tuple(files_of(context, state, column.name, None, None))
        )

    context.execute(stage, attempts=_ATTEMPTS)


def drop_index(context: Context, column: str, kind: str | None, where: str | None) -> WriteResult:
    """With `where`, the index stays defined, and the next refresh builds those partitions again."""

    def stage(state: TableState, kept: Change | None) -> Change:
        files = tuple(files_of(context, state, column, kind, where))
        if where is not None:
            return IndexChange(state, "DROP INDEX", dropped=files)
        field = state.schema.column(column)
        base = drafted(state, lambda now: definition.without_index(now.schema, field, kind))
        if not files and base is state:
            raise definition.missing(column, kind)
        return IndexChange(base, "DROP INDEX", dropped=files)

    return context.execute(stage, attempts=_ATTEMPTS)


def files_of(
    context: Context, state: TableState, column: str, kind: str | None, where: str | None
) -> list[IndexFile]:
    """A column's index files in the partitions that `where` chooses. `kind` may also be a type that Paimon wrote."""
    field = state.schema.column(column)
    is_chosen = PartitionFilter(state.schema, partition_filter(state, where, context.runner().time_zone))
    files = [file for file in state.index_files if file.covers and field.id in file.covers.field_ids]
    if kind:
        is_foreign = kind not in KINDS and any(file.kind == kind for file in files)
        types = (kind,) if is_foreign else TYPES[definition.check_kind(kind)]
        files = [file for file in files if file.kind in types]
    return [file for file in files if is_chosen(file.partition)]
