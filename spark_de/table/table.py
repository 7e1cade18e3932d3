"""`Table`, put together from its parts."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from spark_de.errors import InvalidInput
from spark_de.format.ddl import parse_names
from spark_de.ops import create
from spark_de.table.alterations import Alterations, as_fields
from spark_de.table.derived import Derived
from spark_de.table.display import Display
from spark_de.table.indexes import Indexes
from spark_de.table.reads import Reads
from spark_de.table.transaction import Transaction
from spark_de.table.upkeep import Upkeep
from spark_de.table.versions import Versions
from spark_de.table.writes import Writes

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Table(Indexes, Reads, Writes, Alterations, Versions, Derived, Upkeep, Display):
    """A Paimon table at a path. Every call sees its latest snapshot.

    Tasks run on `spark`, else on the active session, else in this process, which `local` forces.
    `storage_options` go to the fsspec file system.
    """

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        schema: Any,
        *,
        partition_by: Sequence[str] | str = (),
        options: Mapping[str, object] | None = None,
        comment: str | None = None,
        exist_ok: bool = False,
        spark: SparkSession | None = None,
        storage_options: Mapping[str, Any] | None = None,
        branch: str | None = None,
        local: bool = False,
    ) -> Table:
        """Create an empty table from DDL text, a StructType or a pyarrow Schema.

        With `exist_ok`, a table that is already there is opened as it is.
        """
        table = cls(path, spark=spark, storage_options=storage_options, branch=branch, local=local)
        keys = parse_names(partition_by) if isinstance(partition_by, str) else partition_by or ()
        if (
            not create.create(table._log, create.define(as_fields(schema), keys, options, comment))
            and not exist_ok
        ):
            raise InvalidInput(f"There is already a table at {table.path}. Open it with Table(path).")
        return table

    def transaction(self, *, idempotency_key: str | None = None) -> Transaction:
        """Pin the latest snapshot, to stage several statements and commit them as one."""
        return Transaction(self, idempotency_key)

    def __repr__(self) -> str:
        branch = f", branch={self._log.branch!r}" if self._log.branch else ""
        return f"Table({self.path!r}{branch})"
