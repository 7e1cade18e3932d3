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
    Permanent,
    PurgeBlocked,
    StorageError,
    Unsupported,
)

if TYPE_CHECKING:
    from spark_de.backfill.control.status import JobStatus
    from spark_de.backfill.driver import BackfillResult
    from spark_de.backfill.preview import Preview
    from spark_de.backfill.run_options import RunOptions
    from spark_de.backfill.shards import Shard
    from spark_de.columns.inventory import Declaration
    from spark_de.columns.staleness import Staleness
    from spark_de.commit.change import WriteResult
    from spark_de.interop.adopt.sync import SyncResult
    from spark_de.interop.publish.run import PublishResult
    from spark_de.interop.training.batches import Dataset
    from spark_de.maintenance.compact import CompactionResult
    from spark_de.maintenance.health import Health
    from spark_de.maintenance.purge.erase import PurgeResult
    from spark_de.maintenance.reach import CleanupResult
    from spark_de.maintenance.renumber import RenumberResult
    from spark_de.maintenance.verify import Verified
    from spark_de.search.explain import Plan
    from spark_de.sessions.extend import extend, session
    from spark_de.sessions.sql.run import sql
    from spark_de.spark.source.registration import register
    from spark_de.table.catalog import Catalog
    from spark_de.table.doctor import Check, Report, doctor
    from spark_de.table.imports import ImportResult, import_files
    from spark_de.table.merge import MergeBuilder
    from spark_de.table.refresh.results import RefreshResult, RefreshStep
    from spark_de.table.table import Table
    from spark_de.table.transaction import Transaction
    from spark_de.table.upkeep import MaintenanceResult

__version__ = "0.3.0"

__all__ = [
    "BackfillResult",
    "Catalog",
    "Check",
    "CleanupResult",
    "CommitConflict",
    "CompactionResult",
    "CorruptTable",
    "Dataset",
    "Declaration",
    "Error",
    "Health",
    "ImportResult",
    "InvalidInput",
    "JobStatus",
    "MaintenanceResult",
    "MergeBuilder",
    "NotFound",
    "Permanent",
    "Plan",
    "Preview",
    "PublishResult",
    "PurgeBlocked",
    "PurgeResult",
    "RefreshResult",
    "RefreshStep",
    "RenumberResult",
    "Report",
    "RunOptions",
    "Shard",
    "Staleness",
    "StorageError",
    "SyncResult",
    "Table",
    "Transaction",
    "Unsupported",
    "Verified",
    "WriteResult",
    "doctor",
    "extend",
    "import_files",
    "register",
    "session",
    "sql",
]

_HOMES = {
    "BackfillResult": "backfill.driver",
    "Catalog": "table.catalog",
    "Check": "table.doctor",
    "CleanupResult": "maintenance.reach",
    "CompactionResult": "maintenance.compact",
    "Dataset": "interop.training.batches",
    "Declaration": "columns.inventory",
    "Health": "maintenance.health",
    "ImportResult": "table.imports",
    "JobStatus": "backfill.control.status",
    "MaintenanceResult": "table.upkeep",
    "MergeBuilder": "table.merge",
    "Plan": "search.explain",
    "Preview": "backfill.preview",
    "PublishResult": "interop.publish.run",
    "PurgeResult": "maintenance.purge.erase",
    "RefreshResult": "table.refresh.results",
    "RefreshStep": "table.refresh.results",
    "RenumberResult": "maintenance.renumber",
    "Report": "table.doctor",
    "RunOptions": "backfill.run_options",
    "Shard": "backfill.shards",
    "Staleness": "columns.staleness",
    "SyncResult": "interop.adopt.sync",
    "Table": "table.table",
    "Transaction": "table.transaction",
    "Verified": "maintenance.verify",
    "WriteResult": "commit.change",
    "doctor": "table.doctor",
    "extend": "sessions.extend",
    "import_files": "table.imports",
    "register": "spark.source.registration",
    "session": "sessions.extend",
    "sql": "sessions.sql.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spark_de' has no attribute {name!r}")
    return getattr(import_module(f"spark_de.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: Any) -> None:
    """Add the `%%paimon` cell magic. Importing this package in a notebook does it too."""

    def paimon(line: str, cell: str) -> Any:
        """Run SQL with spark_de.sql. `:name` is a notebook variable; a name after %%paimon gets the result."""
        return import_module("spark_de.sessions.sql.magic").run_cell(shell, line, cell)

    shell.register_magic_function(paimon, "cell")


if _shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
