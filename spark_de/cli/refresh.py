"""The command `refresh`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from spark_de.backfill.calls.function import describe
from spark_de.backfill.run_options import RunOptions
from spark_de.cli.commands import open_table, start_spark
from spark_de.cli.output import as_json, print_rows
from spark_de.errors import InvalidInput
from spark_de.table.refresh.results import RefreshResult

#: The refresh has ended, but some rows have failed or are left for the next one.
_INCOMPLETE = 8
_SHOWN = (
    "table",
    "kind",
    "name",
    "rows",
    "calls",
    "rows_inserted",
    "rows_deleted",
    "rows_failed",
    "rows_left",
)


def run(arguments: Namespace) -> int:
    given = {name: vars(arguments).get(name) for name in RunOptions.__annotations__}
    options: Any = {name: value for name, value in given.items() if value is not None}
    with redirect_stdout(sys.stderr):  # what the functions print must not mix with the result
        functions = None if arguments.functions is None else _imported(arguments.functions)
        table = open_table(arguments, start_spark() if arguments.spark else None)
        result = table.refresh(
            functions, dry_run=arguments.dry_run, retry_failed=arguments.retry_failed, **options
        )
    if arguments.json:
        print(as_json(asdict(result) | {"dry_run": arguments.dry_run}))
    else:
        _print_steps(result)
    return _INCOMPLETE if not arguments.dry_run and (result.rows_failed or result.rows_left) else 0


def _imported(name: str) -> ModuleType:
    """Worker processes find it on the same path."""
    folder = Path.cwd()
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise InvalidInput(f"There is no file {name}.")
        folder, name = Path(name).resolve().parent, Path(name).stem
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    try:
        return import_module(name)
    except Exception as error:
        raise InvalidInput(f"The module {name} cannot be imported: {describe(error)}") from error


def _print_steps(result: RefreshResult) -> None:
    if not result.steps:
        print("The table has no source, parent, declared column or index.")
        return
    rows = [
        (*(getattr(step, name) for name in _SHOWN), "estimate" if step.is_estimate else "")
        for step in result.steps
    ]
    print_rows([*_SHOWN, ""], rows, in_json=False)
