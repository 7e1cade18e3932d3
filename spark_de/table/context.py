"""Where a table is, where its tasks run, and what becomes of a statement's change."""

from __future__ import annotations

import sys
from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any, TypeVar

from spark_de.catalog.log import Log
from spark_de.commit.change import WriteResult
from spark_de.commit.rerun import Stage, run_statement
from spark_de.commit.writers import keyed_writer
from spark_de.format.features import check_writable
from spark_de.read.state import TableState, Version, find_version, load_state
from spark_de.tasks import LocalRunner, Runner
from spark_de.values.columns import is_from

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T", bound="HasContext")

#: They mostly wait, so there may be more of them than cores.
_REMOTE_READS = 8


class Context:
    """That of a table: every statement starts from the latest snapshot, and commits at once."""

    #: Whether a statement's change waits for a later commit.
    holds_back = False

    def __init__(self, log: Log, spark: SparkSession | None, is_local: bool) -> None:
        self.log = log
        self.given_session = spark
        self.is_local = is_local

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"given_session": None}

    def state(self, version: Version = None) -> TableState:
        return load_state(self.log, version)

    def writable_state(self, read_version: Version = None) -> TableState:
        """With `read_version`, that snapshot under the latest schema."""
        state = self.state()
        check_writable(state.schema)
        self.log.check_keeper()
        state.store.check_writable()
        if read_version is None:
            return state
        return TableState(self.log, find_version(self.log, read_version), state.schema)

    def session(self) -> SparkSession | None:
        """The given or the active session. Never starts one, nor imports pyspark."""
        if self.given_session is not None or "pyspark.sql" not in sys.modules:
            return self.given_session
        from spark_de.spark.startup import active_session

        return active_session()

    def spark(self) -> SparkSession:
        """A session for an expression outside the subset."""
        from spark_de.spark.startup import session_for_expressions

        return self.given_session or session_for_expressions()

    def spark_for_frames(self) -> SparkSession:
        """A session that the user gets to see."""
        from spark_de.spark.startup import session

        return self.given_session or session()

    def runner(self) -> Runner:
        spark = self.session()
        if spark is None:
            return LocalRunner()
        from spark_de.spark.runner.spark_runner import SparkRunner
        from spark_de.spark.startup import unasked

        is_local = self.is_local or (self.given_session is None and spark in unasked)
        return SparkRunner(spark).local if is_local else SparkRunner(spark)

    def threads(self) -> Runner:
        """For reads whose rows end up in this process. It asks Spark nothing."""
        return LocalRunner(None if self.log.store.is_local else _REMOTE_READS)

    def check_may_alter(self) -> None:
        """Raises if a statement may not change the schema."""

    def execute(
        self,
        stage: Stage,
        *,
        attempts: int = 1,
        wait: float = 0,
        key: str | None = None,
        state: TableState | None = None,
    ) -> WriteResult:
        """Plan, run and commit a statement."""
        start = state or self.writable_state()
        return run_statement(
            start, stage, self.runner(), attempts=attempts, wait=wait, writer=keyed_writer(key)
        ).result

    def after_commit(self, action: Callable[[], None]) -> None:
        """Run `action` once the statements so far are committed."""
        action()


class HasContext:
    """The base of `Table`."""

    _context: Context


def context_of(table: HasContext) -> Context:
    """The internal interface of a `Table`: its log, its states and its runner."""
    return table._context


def with_context(table: T, context: Context) -> T:
    """A copy of a `Table` whose statements go through `context`."""
    other = copy(table)
    other._context = context
    return other


def is_spark_frame(data: object) -> bool:
    return is_from("pyspark.sql", data, "DataFrame")
