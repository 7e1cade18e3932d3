"""The commands that are one call of the library each."""

from __future__ import annotations

import logging
import signal
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from spark_de.cli import layout_text
from spark_de.cli.output import as_json, print_facts, print_rows
from spark_de.errors import Error, InvalidInput, PurgeBlocked
from spark_de.interop.display import picture
from spark_de.interop.display.page import layout_grid
from spark_de.ops import system_tables
from spark_de.read.state import Version, version_in_text
from spark_de.table.catalog import Catalog
from spark_de.table.context import context_of
from spark_de.table.table import Table

_FILE_COLUMNS = (
    *("partition", "first_row_id", "record_count", "file_size_in_bytes"),
    *("max_sequence_number", "write_cols"),
)


def open_catalog(arguments: Namespace) -> Catalog | None:
    if arguments.catalog is not None:
        return Catalog(arguments.catalog, dict(arguments.catalog_option), dict(arguments.storage_option))
    if arguments.catalog_option:
        raise InvalidInput("--catalog-option needs --catalog, the catalog's location.")
    return None


def open_table(arguments: Namespace, spark: Any = None) -> Table:
    return Table(
        arguments.table,
        storage_options=dict(arguments.storage_option),
        branch=arguments.branch,
        spark=spark,
        local=spark is None,
        catalog=open_catalog(arguments),
    )


def tables(arguments: Namespace) -> None:
    catalog = open_catalog(arguments)
    assert catalog is not None
    print_rows(["table"], [(name,) for name in catalog.tables(arguments.database)], arguments.json)


def chosen_version(table: Table, arguments: Namespace) -> Version:
    return None if arguments.version is None else version_in_text(context_of(table).log, arguments.version)


def show(arguments: Namespace) -> None:
    table = open_table(arguments)
    reader = table.to_batches(
        arguments.columns,
        where=arguments.where,
        version=chosen_version(table, arguments),
        blobs="descriptor",
        batch_size=1024,
    )
    print_rows(reader.schema.names, islice(_rows(reader), arguments.limit), arguments.json)


def describe(arguments: Namespace) -> None:
    table = open_table(arguments)
    schema = context_of(table).log.latest_schema()
    facts = {
        "path": table.path,
        "snapshot_id": table.version,
        "rows": table.count(),
        "partition_by": table.partition_by,
        **({"comment": schema.comment} if schema.comment else {}),
    }
    names = ("name", "type", "comment")
    columns = [(field.name, str(field.type), field.description or "") for field in schema.fields]
    if arguments.json:
        described = [dict(zip(names, column, strict=True)) for column in columns]
        print(as_json(facts | {"columns": described, "options": table.options}))
    else:
        print_facts(facts | {"options": [f"{key} = {value}" for key, value in table.options.items()]}, False)
        print()
        print_rows(names, columns, False)


def files(arguments: Namespace) -> None:
    table = open_table(arguments)
    found = table.files(version=chosen_version(table, arguments))
    if not arguments.json:
        names = pa.array([path.rpartition("/")[2] for path in found["file_path"].to_pylist()], pa.string())
        found = found.select(_FILE_COLUMNS).append_column("file", names)
    _print_table(found, arguments)


def history(arguments: Namespace) -> None:
    _print_table(system_tables.history(context_of(open_table(arguments)).log, arguments.limit), arguments)


def layout(arguments: Namespace) -> None:
    table = open_table(arguments)
    state = context_of(table).state(chosen_version(table, arguments))
    runner = None if arguments.no_stale else context_of(table).runner()
    if arguments.svg:
        drawn = picture.draw(layout_grid(state, runner, picture.MOST_BANDS))
        Path(arguments.svg).write_text(drawn, encoding="utf-8")
    grid = layout_grid(state, runner, layout_text.MOST_BANDS)
    if arguments.json:
        bands = [band._asdict() | {"rows": [band.rows.start, band.rows.stop]} for band in grid.bands]
        lines = [
            {"columns": names, "cells": [cell._asdict() for cell in cells]} for names, cells in grid.lines
        ]
        print(as_json(vars(grid) | {"bands": bands, "lines": lines}))
    else:
        print("\n".join(layout_text.draw(grid)))


def sql(arguments: Namespace) -> None:
    from spark_de.sessions.sql.run import sql as run
    from spark_de.spark.errors import on_driver

    text = sys.stdin.read() if arguments.text == "-" else arguments.text
    catalog = open_catalog(arguments)
    frame = run(
        start_spark(),
        text,
        args=dict(arguments.arg),
        warehouse=arguments.warehouse,
        storage_options=dict(arguments.storage_option),
        catalog=catalog,
    )
    if frame.columns:
        with on_driver():
            rows = frame.limit(min(arguments.limit + 1, 2**31 - 1)).toArrow()
        _print_table(rows.slice(0, arguments.limit), arguments)
        if rows.num_rows > arguments.limit:
            print(f"spark-de: there are more rows than --limit {arguments.limit}", file=sys.stderr)


def maintain(arguments: Namespace) -> None:
    result = open_table(arguments).maintain(dry_run=arguments.dry_run)
    print_facts(vars(result) | ({"dry_run": True} if arguments.dry_run else {}), arguments.json)


def publish(arguments: Namespace) -> None:
    table = open_table(arguments, start_spark() if arguments.spark else None)
    result = table.publish(
        arguments.target,
        format=arguments.format,
        columns=arguments.columns,
        where=arguments.where,
        catalog=iceberg_catalog(arguments),
        storage_options=dict(arguments.target_option) or None,
    )
    print_facts(vars(result), arguments.json)


def iceberg_catalog(arguments: Namespace) -> Any:
    if arguments.format != "iceberg" and not arguments.iceberg_catalog and not arguments.iceberg_option:
        return None
    from spark_de.table.mirrors import load_catalog

    return load_catalog(arguments.iceberg_catalog, dict(arguments.iceberg_option))


def compact(arguments: Namespace) -> None:
    print_result(open_table(arguments).compact(where=arguments.where, dry_run=arguments.dry_run), arguments)


def expire(arguments: Namespace) -> None:
    result = open_table(arguments).expire_snapshots(
        retain_min=arguments.retain_min,
        retain_max=arguments.retain_max,
        older_than=arguments.older_than,
        dry_run=arguments.dry_run,
    )
    print_result(result, arguments)


def purge(arguments: Namespace) -> None:
    try:
        result = open_table(arguments).purge(arguments.where, dry_run=arguments.dry_run)
    except PurgeBlocked as blocked:
        _print_purge(blocked.result, arguments)
        raise
    _print_purge(result, arguments)


def _print_purge(result: object, arguments: Namespace) -> None:
    facts = {
        name: value for name, value in vars(result).items() if name not in ("row_id_map", "rows_renumbered")
    }
    if not arguments.dry_run and not arguments.json:
        del facts["paths"]
    print_facts(facts | ({"dry_run": True} if arguments.dry_run else {}), arguments.json)


def verify(arguments: Namespace) -> None:
    table = open_table(arguments)
    result = table.verify(version=chosen_version(table, arguments), deep=arguments.deep)
    print_facts({"whole": True} | vars(result), arguments.json)


def jobs(arguments: Namespace) -> None:
    found = open_table(arguments).jobs()
    if arguments.json:
        for job in found:
            print(as_json(vars(job)))
        return
    if not found:
        print("No backfill or refresh is running.")
        return
    names = ["columns", "function", "rows_done", "rows_total", "rows_failed", "rows_per_second", "time_left"]
    rows = [
        (
            *(", ".join(job.columns), job.function, job.rows_done, job.rows_total, job.rows_failed),
            None if job.rows_per_second is None else round(job.rows_per_second, 1),
            None if job.seconds_left is None else timedelta(seconds=round(job.seconds_left)),
        )
        for job in found
    ]
    print_rows(names, rows, in_json=False)


def health(arguments: Namespace) -> None:
    print_facts(vars(open_table(arguments).health()), arguments.json)


def doctor(arguments: Namespace) -> None:
    from spark_de.table.doctor import examine, print_check

    report = examine(
        arguments.path,
        None if arguments.no_spark else start_spark(),
        dict(arguments.storage_option),
        open_catalog(arguments),
        (lambda check: print(as_json(vars(check)))) if arguments.json else print_check,
    )
    if not report.ok:
        raise Error(repr(report))


def demo(arguments: Namespace) -> None:
    from spark_de.cli.demo import run

    run(arguments.path, start_spark)


def start_spark() -> Any:
    from spark_de.cli.quiet import quiet_session

    spark = quiet_session()
    # PySpark's own handler calls into the JVM in the middle of another call, and prints stack traces.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    logging.disable(logging.ERROR)  # py4j logs an interrupt with its stack trace
    return spark


def print_result(result: Any, arguments: Namespace) -> None:
    """A person gets the counts that are not zero, and JSON everything."""
    facts = vars(result)
    if not arguments.json:
        facts = {name: value for name, value in facts.items() if isinstance(value, int) and value}
        if not facts.keys() - {"snapshot_id"}:
            print("There is nothing to do.")
            return
    print_facts(facts | ({"dry_run": True} if arguments.dry_run else {}), arguments.json)


def _print_table(table: pa.Table, arguments: Namespace) -> None:
    print_rows(table.column_names, _rows(table.to_batches()), arguments.json)


def _rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
