"""The commands and their flags. It imports nothing heavy, so that `--help` is quick."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from spark_de import __version__


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="spark-de",
        description="Work with Apache Paimon Data Evolution tables. Most commands start no Spark.",
    )
    top.add_argument("--version", action="version", version=f"spark-de {__version__}")
    top.set_defaults(json=False)
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: str, summary: str, **positional: str) -> ArgumentParser:
        """`run` is module:function."""
        new: ArgumentParser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        new.set_defaults(run=run)
        for key, text in positional.items():
            new.add_argument(key, metavar=key.upper(), help=text)
        if positional:
            new.add_argument("--json", action="store_true", help="print JSON; rows come one to a line")
            _pairs(new, "--storage-option", "a setting of the file system, such as region=eu-west-1")
            _pairs(new, "--catalog-option", "an option of the catalog, such as warehouse=sales")
        if positional and "catalog" not in positional:
            new.add_argument(
                "--catalog", metavar="LOCATION", help="a warehouse folder, http(s)://... or jdbc:..."
            )
        if "table" in positional:
            new.add_argument("--branch", help="use this branch of the table")
        return new

    table = "the table's folder or URL; with --catalog, its name"
    summary = "copy in Parquet, a Delta table, CSV, JSON or a folder of media files"
    _import_flags(command("import", "load:run", summary, source="a file or folder", table=table))

    summary = "make a table over Parquet, Delta, Iceberg, media files or shards, and copy no data"
    source = "the folder or URL of the data, or a table's name in the Iceberg catalog"
    adopt = command("adopt", "load:adopt", summary, source=source, table=table)
    adopt.add_argument("--format", help="media or webdataset; parquet, delta and iceberg are detected")
    _iceberg_flags(adopt)
    adopt.add_argument(
        "--key", metavar="COLUMNS", help="lets sync follow rewritten rows; separated by commas"
    )
    _pairs(adopt, "--option", "an option of the new table")
    sync = command("sync", "load:sync", "follow the changes of an adopted source", table=table)
    sync.add_argument(
        "--source-version",
        metavar="VERSION",
        help="a version, snapshot or revision of the source; default: the latest",
    )
    command("detach", "load:detach", "copy an adopted source's data in, and let go of it", table=table)

    summary = "bring a table up to date: source, parents, rows, declared columns and indexes"
    refresh = command("refresh", "refresh:run", summary, table=table)
    _refresh_flags(refresh)
    maintain = command("maintain", "commands:maintain", "do what health advises", table=table)

    summary = "keep a plain Delta or Iceberg table equal to some columns and rows"
    target = "the Delta table's folder or URL, or the Iceberg table's name"
    _publish_flags(command("publish", "commands:publish", summary, table=table, target=target))

    summary = "write the rows to a Parquet, CSV or JSON lines file"
    export = command(
        "export", "export:run", summary, table=table, file="a path or URL, or - for standard output"
    )
    _row_flags(export)
    export.add_argument("--format", choices=("parquet", "csv", "jsonl"), help="default: by the file's name")
    formulas = export.add_mutually_exclusive_group()
    formulas.add_argument(
        "--keep-formulas",
        action="store_true",
        help="write CSV text as it is, even if a spreadsheet would compute it",
    )
    formulas.add_argument(
        "--escape-formulas",
        action="store_true",
        help="put ' before CSV text that a spreadsheet would compute",
    )
    _target_options(export)
    export.add_argument("--overwrite", action="store_true", help="replace the file if it exists")

    tables = command("tables", "commands:tables", "list a catalog's tables", catalog="as for --catalog")
    tables.add_argument("--database", help="only those of this database")

    show = command("show", "commands:show", "print the first rows", table=table)
    _row_flags(show)
    _limit(show, 20)
    command("describe", "commands:describe", "print the schema, the options and the size", table=table)
    _version(command("files", "commands:files", "list the live data files", table=table))
    _limit(command("history", "commands:history", "list the snapshots, newest first", table=table), None)

    layout = command("layout", "commands:layout", "draw which files provide which columns", table=table)
    _version(layout)
    layout.add_argument("--svg", metavar="FILE", help="also write the picture to this local file")
    layout.add_argument("--no-stale", action="store_true", help="do not read data to find stale rows")

    sql = command("sql", "commands:sql", "run SQL on Spark", text="statements, or - to read standard input")
    sql.add_argument("--warehouse", metavar="PATH", help="where names such as db.table are found")
    _pairs(sql, "--arg", "the text for a :KEY marker")
    _limit(sql, 1000)

    compact = command("compact", "commands:compact", "fold column files and join small groups", table=table)
    compact.add_argument("--where", metavar="FILTER", help="only these partitions")
    expire = command("expire", "commands:expire", "remove old snapshots and their files", table=table)
    expire.add_argument("--retain-min", type=_count, metavar="N", help="keep at least this many")
    expire.add_argument("--retain-max", type=_count, metavar="N", help="keep at most this many")
    expire.add_argument("--older-than", metavar="AGE", help="such as '7 d'")
    summary = "erase rows, and all that was deleted or replaced, for good; ends time travel"
    purge = command("purge", "commands:purge", summary, table=table)
    purge.add_argument("--where", metavar="FILTER", help="delete and erase these rows; default: delete none")
    for each in (refresh, maintain, compact, expire, purge):
        each.add_argument("--dry-run", action="store_true", help="only say what would be done")

    verify = command("verify", "commands:verify", "check that the table is whole", table=table)
    _version(verify)
    verify.add_argument("--deep", action="store_true", help="read every value and checksum")
    command("jobs", "commands:jobs", "show the progress of running backfills and refreshes", table=table)
    command("health", "commands:health", "measure the layout, and say what to run", table=table)

    summary = "try whether tables work in a location, and on Spark"
    doctor = command("doctor", "commands:doctor", summary, path="a folder or URL; with --catalog, a database")
    doctor.add_argument("--no-spark", action="store_true", help="try only the storage, and start no Spark")

    demo = command("demo", "commands:demo", "add columns to a table of real flights")
    demo.add_argument(
        "path", nargs="?", metavar="PATH", help="keep the table here; default: a temporary folder"
    )
    top.set_defaults(dry_run=False)
    return top


def _refresh_flags(command: ArgumentParser) -> None:
    command.add_argument(
        "--functions", metavar="MODULE", help="a module or a .py file; may lie in this folder"
    )
    command.add_argument(
        "--retry-failed", action="store_true", help="also try the rows that have failed for good"
    )
    command.add_argument("--spark", action="store_true", help="run the tasks on Spark")
    options = command.add_argument_group("Run-time options", "As for a backfill.")
    options.add_argument("--where", metavar="FILTER", help="compute only these rows")
    options.add_argument("--on-error", choices=("fail", "keep", "null"), help="default: fail")
    for flag, text in {
        "--limit": "the most rows in each step",
        "--max-calls": "the most calls in all",
        "--batch-size": "the most rows in one call",
        "--retries": "how often a failed call is repeated",
        "--concurrency": "the calls in flight in each task",
        "--commit-every": "commit after about this many rows",
    }.items():
        options.add_argument(flag, type=_count, metavar="N", help=text)
    for flag, text in {
        "--max-failures": "stop beyond so many failed rows, or this share",
        "--rate-limit": "the most calls a second",
        "--gpus": "the GPUs for each task",
    }.items():
        options.add_argument(flag, type=_number, metavar="X", help=text)
    for flag, text in {
        "--distinct": "compute equal inputs once",
        "--processes": "call the functions in processes, not on threads",
        "--checkpoint": "resume also a function without a version",
    }.items():
        options.add_argument(flag, action="store_true", default=None, help=text)


def _publish_flags(command: ArgumentParser) -> None:
    command.add_argument(
        "--format",
        choices=("delta", "iceberg"),
        type=str.lower,
        help="default: delta, unless an Iceberg catalog is given",
    )
    command.add_argument("--columns", help="names separated by commas; default: all but BLOBs")
    command.add_argument("--where", metavar="FILTER", help="publish only these rows")
    command.add_argument("--spark", action="store_true", help="run the tasks on Spark")
    _target_options(command)
    _iceberg_flags(command)


def _target_options(command: ArgumentParser) -> None:
    _pairs(command, "--target-option", "a setting of the target's file system; default: those of the table")


def _iceberg_flags(command: ArgumentParser) -> None:
    command.add_argument("--iceberg-catalog", metavar="NAME", help="a catalog in pyiceberg's configuration")
    _pairs(command, "--iceberg-option", "a setting of that catalog, such as uri=https://...")


def _import_flags(command: ArgumentParser) -> None:
    command.add_argument(
        "--format", help="parquet, delta, csv, tsv, json or media; default: by name or content"
    )
    existing = command.add_mutually_exclusive_group()
    existing.add_argument("--append", action="store_true", help="add to the table if it exists")
    existing.add_argument("--overwrite", action="store_true", help="replace the table's rows if it exists")
    command.add_argument("--partition-by", metavar="COLUMNS", help="partition columns, separated by commas")
    command.add_argument("--keep-partitions", action="store_true", help="partition the table like the source")
    _pairs(command, "--option", "an option of the new table")
    csv = command.add_argument_group("CSV", "Needed only where the file can be read in more than one way.")
    csv.add_argument("--separator", metavar="CHARACTER", help="between the values of a row")
    csv.add_argument("--encoding", help="such as cp1252")
    csv.add_argument("--date-format", metavar="PATTERN", help="such as %%d/%%m/%%Y")
    csv.add_argument("--decimal", metavar="MARK", help="a point or a comma")
    csv.add_argument("--skip-rows", type=_count, metavar="LINES", help="lines above the header")
    csv.add_argument("--skip-footer", type=_count, metavar="ROWS", help="rows below the data")
    csv.add_argument(
        "--empty-rows", choices=("keep", "skip"), help="whether a row of empty cells is a row of NULLs"
    )
    csv.add_argument("--no-header", action="store_true", help="the first row is data")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    csv.add_argument("--text", metavar="COLUMN", help="keep as written; may be repeated", **repeated)
    csv.add_argument("--null", metavar="VALUE", help="read as NULL; may be repeated", **repeated)


def _row_flags(command: ArgumentParser) -> None:
    command.add_argument("--columns", help="names separated by commas; _ROW_ID is allowed")
    command.add_argument("--where", metavar="FILTER", help="such as \"origin = 'JFK' AND month < 3\"")
    _version(command)


def _version(command: ArgumentParser) -> None:
    command.add_argument("--version", help="a snapshot id or a tag; default: the latest")


def _limit(command: ArgumentParser, default: int | None) -> None:
    text = f"at most this many rows; default: {default or 'all'}"
    command.add_argument("-n", "--limit", type=_count, default=default, metavar="N", help=text)


def _pairs(command: ArgumentParser, flag: str, text: str) -> None:
    command.add_argument(
        flag, type=_pair, action="append", default=[], metavar="KEY=VALUE", help=f"{text}; may be repeated"
    )


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ArgumentTypeError("write it as KEY=VALUE")  # the text may be a secret
    return key, value


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _number(text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number") from None
