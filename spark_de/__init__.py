"""A pure-Python Spark 4 data source for Apache Paimon Data Evolution tables.

The names in `__all__` are the public API. Each is imported when first used, so that Spark workers and
the command line load only what they need.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from spark_de.errors import (
    CommitConflict,
    CorruptTable,
    Error,
    InvalidInput,
    NotFound,
    StorageError,
    Unsupported,
)

if TYPE_CHECKING:
    from spark_de.commit.change import WriteResult
    from spark_de.extension.session import extend, session
    from spark_de.ingest.load import import_files
    from spark_de.script.run import sql
    from spark_de.spark.registration import register
    from spark_de.table.catalog import Catalog
    from spark_de.table.doctor import doctor
    from spark_de.table.table import Table

__all__ = [
    "Catalog",
    "CommitConflict",
    "CorruptTable",
    "Error",
    "InvalidInput",
    "NotFound",
    "StorageError",
    "Table",
    "Unsupported",
    "WriteResult",
    "doctor",
    "extend",
    "import_files",
    "register",
    "session",
    "sql",
]

_HOMES = {
    "Catalog": "table.catalog",
    "Table": "table.table",
    "WriteResult": "commit.change",
    "doctor": "table.doctor",
    "extend": "extension.session",
    "import_files": "ingest.load",
    "register": "spark.registration",
    "session": "extension.session",
    "sql": "script.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spark_de' has no attribute {name!r}")
    return getattr(import_module(f"spark_de.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    """Add the `%%paimon` cell magic. Importing this package in a notebook does it too."""

    def paimon(line: str, cell: str) -> Any:
        """Run SQL with spark_de.sql. `:name` is a notebook variable; a name after %%paimon gets the result."""
        return import_module("spark_de.script.magic").run_cell(shell, line, cell)

    shell.register_magic_function(paimon, "cell")


if _shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
