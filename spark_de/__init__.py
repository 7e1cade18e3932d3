"""A pure-Python Spark 4 data source for Apache Paimon Data Evolution tables.

The names in `__all__` are the public API. Each is imported when first used, so that Spark workers and
the command line load only what they need.
"""

from __future__ import annotations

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
    from spark_de.spark.startup import register, session
    from spark_de.table.table import Table

__all__ = [
    "CommitConflict",
    "CorruptTable",
    "Error",
    "InvalidInput",
    "NotFound",
    "StorageError",
    "Table",
    "Unsupported",
    "WriteResult",
    "register",
    "session",
]

_HOMES = {
    "Table": "table.table",
    "WriteResult": "commit.change",
    "register": "spark.startup",
    "session": "spark.startup",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spark_de' has no attribute {name!r}")
    return getattr(import_module(f"spark_de.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
