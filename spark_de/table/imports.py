"""`de.import_files`: copy a source's rows into a new or an existing table, in one commit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import pyarrow as pa

from spark_de.catalog.names import warn_if_name
from spark_de.commit.change import WriteResult
from spark_de.commit.loop import commit
from spark_de.errors import CommitConflict, InvalidInput
from spark_de.format.arrow_types import field_from_arrow, is_list
from spark_de.format.ddl import parse_names
from spark_de.format.metadata.schema import Schema
from spark_de.format.options import as_text
from spark_de.format.types import DataType
from spark_de.interop.importing.import_csv import CsvOptions
from spark_de.interop.importing.sources import Source, open_source
from spark_de.ops import append as appends
from spark_de.ops import create
from spark_de.read.state import TableState
from spark_de.table.catalog import Catalog
from spark_de.table.context import context_of
from spark_de.table.table import Table
from spark_de.values.tables import as_arrow
from spark_de.write.target import Target


@dataclass(frozen=True, kw_only=True)
class ImportResult(WriteResult):
    """The result of `import_files`. It also has the fields of `WriteResult`.

    Attributes:
        path: The table's directory.
        notes: Decisions about the source that are worth checking, such as a skipped title line.
    """

    path: str
    notes: tuple[str, ...] = ()


def import_files(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    append: bool = False,
    overwrite: bool = False,
    partition_by: Sequence[str] | str = (),
    keep_partitions: bool = False,
    options: Mapping[str, object] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    empty_rows: str | None = None,
    no_header: bool = False,
    text: Sequence[str] | str = (),
    null: Sequence[str] | str = (),
    branch: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | None = None,
) -> ImportResult:
    """Copy Parquet, Delta, CSV, JSON or media files into a table in one commit, without a JVM.

    The keyword arguments correspond to the flags of `spark-de import`.

    Args:
        source: The file or directory to import.
        path: The table's directory. With `catalog`, its name.
        format: "parquet", "delta", "csv", "tsv", "json" or "media". By default, it is detected.
        append: Add the rows to the table if it exists.
        overwrite: Replace the table's rows if it exists.
        partition_by: The partition columns of a new table.
        keep_partitions: Partition a new table in the same way as the source.
        options: Paimon table options for a new table.
        separator: The CSV separator, if it is not a comma, a semicolon, a tab or a pipe.
        encoding: The text encoding, if it is not UTF-8 or UTF-16.
        date_format: The format of ambiguous dates, such as "%d/%m/%Y".
        decimal: The decimal mark of ambiguous numbers: "." or ",".
        skip_rows: The number of lines above the CSV header.
        skip_footer: The number of rows below the CSV data.
        empty_rows: Whether to "keep" an empty CSV row as a row of NULLs, or to "skip" it.
        no_header: The first CSV row is data.
        text: CSV columns to keep exactly as written.
        null: Additional CSV values to read as NULL.
        branch: The branch of an existing table to import into.
        storage_options: Credentials and settings for the file systems of both the source and the table.
        catalog: The catalog in which `path` is a table name.

    Returns:
        The row count, the table's path, and notes about how the source was read.

    Examples:
        >>> pd.DataFrame({"id": [1, 2], "price": [9.5, 20.0]}).to_csv("sales.csv", index=False)
        >>> de.import_files("sales.csv", "sales").rows_inserted
        2
    """
    if append and overwrite:
        raise InvalidInput("Give either `append` or `overwrite`, not both.")
    if partition_by and keep_partitions:
        raise InvalidInput("Give either --partition-by or --keep-partitions, not both.")
    if catalog is None:
        warn_if_name(path, stacklevel=2)
    table = Table(path, storage_options=storage_options, branch=branch, local=True, catalog=catalog)
    exists = bool(branch or context_of(table).log.exists())
    if exists and not append and not overwrite:
        raise InvalidInput(f"There is already a table at {table.path}. Pass --append or --overwrite.")
    csv = CsvOptions(
        separator=separator,
        encoding=encoding,
        date_format=date_format,
        decimal=decimal,
        skip_rows=skip_rows,
        skip_footer=skip_footer,
        empty_rows=empty_rows,
        no_header=no_header,
        text=[text] if isinstance(text, str) else text,
        null=[null] if isinstance(null, str) else null,
    )
    schema = context_of(table).state().schema if exists else None
    runner = context_of(table).runner()
    opened = open_source(source, runner, csv, format=format, storage_options=storage_options, table=schema)
    keys = parse_names(partition_by) if isinstance(partition_by, str) else partition_by
    if keep_partitions:
        if not opened.partition_columns:
            raise InvalidInput(f"{source} has no partitions to keep. Leave out --keep-partitions.")
        keys = opened.partition_columns
    if schema:
        _check_no_descriptors(opened, schema)
        _check_existing(table, keys, as_text(options or {}))
        result = table.overwrite(opened.reader) if overwrite else table.append(opened.reader)
    else:
        result = _into_new_table(table, opened, keys, options)
    return ImportResult(**asdict(result), path=table.path, notes=opened.notes)


def _check_no_descriptors(source: Source, schema: Schema) -> None:
    """A struct in an imported file is data, even if it looks like a descriptor."""
    blobs = {field.name.lower() for field in schema.fields if field.type.has_blobs}
    for field in source.reader.schema:
        if field.name.lower() in blobs and field.name not in source.blob_columns and _has_struct(field.type):
            raise InvalidInput(
                f"`{field.name}` takes bytes, but the source has structs. An import opens no file that its rows name. "
                "If you trust them as descriptors, read the rows yourself and append them."
            )


def _has_struct(of: pa.DataType) -> bool:
    if pa.types.is_map(of):
        return _has_struct(of.item_type)
    return _has_struct(of.value_type) if is_list(of) else bool(pa.types.is_struct(of))


def _check_existing(table: Table, keys: Sequence[str], options: Mapping[str, str]) -> None:
    own_keys = table.partition_by
    own_options = table.options
    if keys and [key.lower() for key in keys] != [key.lower() for key in own_keys]:
        raise InvalidInput(
            f"The table is partitioned by {', '.join(own_keys) or 'nothing'}. Leave out --partition-by and "
            "--keep-partitions."
        )
    for key, value in options.items():
        if own_options.get(key, "").lower() != value.lower():
            raise InvalidInput(f"The table exists, and its `{key}` is not {value!r}. Leave out --option.")


def _into_new_table(
    table: Table, source: Source, keys: Sequence[str], options: Mapping[str, object] | None
) -> WriteResult:
    """The data is written before the schema, so there is no table until every row has been read."""
    log = context_of(table).log
    runner = context_of(table).runner()
    fields = [field_from_arrow(_storable(field)) for field in source.reader.schema]
    fields = [replace(f, type=DataType("BLOB")) if f.name in source.blob_columns else f for f in fields]
    schema = create.define(fields, keys, create.new_options(log, options))
    if log.chooses_folder:
        return _into_chosen_folder(table, schema, source)
    create.check_vacant(log)
    log.store.check_writable()
    target = Target(log.store, schema, runner.time_zone)
    groups = appends.write_local(target, as_arrow(source.reader, schema), runner)
    if not create.create(log, schema):
        target.discard(file for group in groups for file in group)
        raise _created_meanwhile(table)
    state = TableState(log, None, log.schema(0))
    return commit(appends.new_rows(state, groups, "append"), runner).result


def _into_chosen_folder(table: Table, schema: Schema, source: Source) -> WriteResult:
    """There is nowhere to write until the table exists, so a failure drops it again."""
    if not create.create(context_of(table).log, schema):
        raise _created_meanwhile(table)
    with create.undone_on_failure(context_of(table).log):
        return table.append(source.reader)


def _created_meanwhile(table: Table) -> CommitConflict:
    return CommitConflict(
        f"Another writer created {context_of(table).log.label} meanwhile. Run this again with --append."
    )


def _storable(field: pa.Field) -> pa.Field:
    """A UUID is stored as its text, and so is a column or an element that has no value to give it a type."""
    of = field.type
    if pa.types.is_null(of) or of == pa.uuid():
        return field.with_type(pa.string())
    if pa.types.is_struct(of):
        return field.with_type(pa.struct(map(_storable, of)))
    if pa.types.is_map(of):
        return field.with_type(pa.map_(_storable(of.key_field), _storable(of.item_field)))
    if is_list(of) and _storable(of.value_field) != of.value_field:
        return field.with_type(pa.list_(_storable(of.value_field)))
    return field
