"""The commands that bring data in."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from typing import Any

from spark_de.catalog import iceberg
from spark_de.cli.commands import open_catalog, open_table, print_result
from spark_de.cli.output import as_json
from spark_de.errors import InvalidInput
from spark_de.format.metadata import adopted
from spark_de.table.context import context_of
from spark_de.table.imports import import_files
from spark_de.table.mirrors import load_catalog
from spark_de.table.table import Table

_KEYWORDS = (
    *("format", "append", "overwrite", "keep_partitions", "separator", "encoding", "date_format", "decimal"),
    *("skip_rows", "skip_footer", "empty_rows", "no_header", "text", "null", "branch"),
)


def run(arguments: Namespace) -> None:
    result = import_files(
        arguments.source,
        arguments.table,
        partition_by=arguments.partition_by or (),
        options=dict(arguments.option),
        storage_options=dict(arguments.storage_option),
        catalog=open_catalog(arguments),
        **{name: getattr(arguments, name) for name in _KEYWORDS},
    )
    for note in result.notes:
        print(f"spark-de: {note}", file=sys.stderr)
    if arguments.json:
        print(as_json(vars(result)))
    else:
        rows = "1 row" if result.rows_inserted == 1 else f"{result.rows_inserted:,} rows"
        print(f"Imported {rows} into {result.path} (snapshot {result.snapshot_id}).")


def adopt(arguments: Namespace) -> None:
    if arguments.branch:
        raise InvalidInput("adopt makes a new table, which has no branch yet. Leave out --branch.")
    table = Table.adopt(
        arguments.table,
        _source(arguments),
        format=arguments.format,
        key=arguments.key,
        options=dict(arguments.option),
        storage_options=dict(arguments.storage_option),
        local=True,
        catalog=open_catalog(arguments),
    )
    rows = table.count()
    state = context_of(table).state()
    files = len(state.files())
    if arguments.json:
        print(as_json({"path": table.path, "snapshot_id": table.version, "rows": rows, "files": files}))
    else:
        where = "" if adopted.source_format(state.schema) == adopted.MEDIA else f" in {files:,} files"
        print(f"Adopted {rows:,} rows{where} as {table.path}. No data was copied.")


def _source(arguments: Namespace) -> Any:
    if not arguments.iceberg_catalog and not arguments.iceberg_option:
        return arguments.source
    catalog = load_catalog(arguments.iceberg_catalog, dict(arguments.iceberg_option))
    address = iceberg.Address(catalog=catalog.name, name=arguments.source.split("."))
    return iceberg.load_table(address, iceberg.settings_of(catalog))


def sync(arguments: Namespace) -> None:
    text = arguments.source_version
    version = int(text) if text and re.fullmatch(r"-?[1-9][0-9]{0,18}|0", text) else text
    print_result(open_table(arguments).sync(source_version=version), arguments)


def detach(arguments: Namespace) -> None:
    print_result(open_table(arguments).detach(), arguments)
