"""`de.doctor`: try a location and a session, as a job would use them, in a scratch table."""

from __future__ import annotations

import os
import platform
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from spark_de import __version__
from spark_de.catalog.names import Name, check_database
from spark_de.errors import Error
from spark_de.ops import create
from spark_de.storage import Store
from spark_de.table.catalog import Catalog
from spark_de.table.context import context_of
from spark_de.table.table import Table
from spark_de.table.types import as_fields

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

#: For all checks together, and for removing the scratch table.
_SECONDS = 52
_CLEAN_UP_SECONDS = 7
_WRITERS = 4
_ROWS_EACH = 25
_MOST_TASKS = 8


@dataclass(frozen=True)
class Check:
    """The result of one of the checks of `doctor`.

    Attributes:
        name: What was checked, such as "storage" or "racing commits".
        ok: Whether the check passed, or None if it was skipped.
        detail: What the check found.
        seconds: How long the check took.
    """

    name: str
    ok: bool | None
    detail: str
    seconds: float = 0.0


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `doctor`.

    Attributes:
        checks: The individual checks, in the order in which they ran.
    """

    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        """Whether every check that ran has passed."""
        return all(check.ok is not False for check in self.checks)

    def __repr__(self) -> str:
        failed = [check.name for check in self.checks if check.ok is False]
        return f"Failed: {', '.join(failed)}." if failed else "Every check that ran has passed."


def doctor(
    path: str | os.PathLike[str],
    spark: SparkSession | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    catalog: Catalog | None = None,
) -> Report:
    """Test whether tables work on a storage location and a Spark session, in under a minute.

    It works in a temporary directory, which it removes, and prints one line per check.

    Args:
        path: The location to test. With `catalog`, a database name.
        spark: The session to test. The default is the active session. Without one, the Spark checks are
            skipped.
        storage_options: Credentials and settings for the fsspec file system.
        catalog: The catalog to test.

    Returns:
        The result of each check.

    Examples:
        >>> report = de.doctor("scratch")
        ok...
        >>> report.ok
        True
    """
    report = examine(path, spark, storage_options, catalog, print_check)
    print(repr(report))
    return report


def print_check(check: Check) -> None:
    verdict = {True: "ok", False: "FAILED", None: "not tried"}[check.ok]
    print(f"{verdict:<10}{check.name:<16}{check.seconds:5.1f} s  {check.detail}", flush=True)


def examine(
    path: str | os.PathLike[str],
    spark: SparkSession | None,
    storage_options: Mapping[str, Any] | None,
    catalog: Catalog | None,
    tell: Callable[[Check], None],
) -> Report:
    """`tell` gets each check as it ends."""
    trial = _Trial(path, spark, storage_options, catalog)
    deadline = time.monotonic() + _SECONDS
    checks: dict[str, Check] = {}

    def run(
        name: str, action: Callable[[], str], *, after: str | None = None, on_spark: bool = False
    ) -> None:
        if on_spark and trial.spark is None:
            checks[name] = Check(name, None, "There is no Spark session.")
        elif after and not checks[after].ok:
            checks[name] = Check(name, None, f"It needs the check `{after}` to pass.")
        else:
            checks[name] = _timed(name, action, deadline - time.monotonic())
        tell(checks[name])

    run("storage", trial.storage)
    run("racing commits", trial.racing_commits, after="storage")
    run("workers", trial.workers, after="racing commits", on_spark=True)
    run("read route", trial.read_route, after="workers", on_spark=True)
    run("backfill", trial.backfill, after="workers" if trial.spark else "racing commits")
    run("data source", trial.data_source, after="workers", on_spark=True)
    deadline = time.monotonic() + _CLEAN_UP_SECONDS
    run("clean-up", trial.clean_up)
    return Report(tuple(checks.values()))


def _timed(name: str, action: Callable[[], str], seconds: float) -> Check:
    """In a thread that may be left behind, since a store or a cluster may never answer."""
    outcome: Future[Check] = Future()
    start = time.monotonic()

    def attempt() -> None:
        try:
            outcome.set_result(Check(name, True, action(), time.monotonic() - start))
        except Exception as error:
            reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            outcome.set_result(
                Check(name, False, reason.strip().partition("\n")[0], time.monotonic() - start)
            )

    if seconds > 0:
        thread = threading.Thread(target=attempt, name="spark-de-doctor", daemon=True)
        thread.start()
        thread.join(seconds)
    if outcome.done():
        return outcome.result()
    advice = "The minute ran out. Check the endpoint and the network; if the cluster was starting, try again."
    return Check(name, False, advice, time.monotonic() - start)


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Error(f"Expected {what} to be {str(wanted)[:200]}, but got {str(found)[:200]}.")


def _versions() -> dict[str, str]:
    return {"Python": platform.python_version(), "spark-de": __version__, "pyarrow": pa.__version__}


def _visit(store: Store, number: int) -> tuple[bytes, dict[str, str]]:
    """On a worker."""
    store.write(f"_spark_de/doctor/worker-{number}", b"from a worker")
    return store.read("_spark_de/doctor/driver"), _versions()


def _doubled(batch: pa.RecordBatch) -> pa.Array:
    return pc.multiply(batch["id"], 2)


class _Trial:
    """Each check gives what it found, or raises."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        spark: SparkSession | None,
        storage_options: Mapping[str, Any] | None,
        catalog: Catalog | None,
    ) -> None:
        scratch = f"spark_de_doctor_{uuid.uuid4().hex[:12]}"
        if catalog is None:
            parent = Store(path, storage_options)
            self._place = parent.url(f"_{scratch}")
            storage_options = parent.options  # with any credentials that the path held
        else:
            self._place = str(Name(check_database(os.fspath(path)), scratch))
        self._where: dict[str, Any] = {"storage_options": storage_options, "catalog": catalog}
        self._table = Table(self._place, **self._where)
        self.spark = (
            spark or context_of(self._table).session()
        )  # now, as the active one belongs to this thread
        self._ids = list(range(_WRITERS * _ROWS_EACH))

    def storage(self) -> str:
        log = context_of(self._table).log
        # Unlike a user's table, this one may lie inside another.
        log.create(create.define(as_fields("id bigint"), (), create.new_options(log, None)))
        store = log.store
        store.write("_spark_de/doctor/driver", b"0123456789")
        _expect("bytes 3 to 5 of a file", store.read_range("_spark_de/doctor/driver", 3, 3), b"345")
        _expect("a folder's listing", store.list("_spark_de/doctor"), ["driver"])
        return f"Wrote, read and listed {store.root}."

    def racing_commits(self) -> str:
        store = context_of(self._table).log.store
        is_alone = store.options.get("single_writer", False)
        at_once = 1 if is_alone else _WRITERS
        # One commit comes first, so that the writers start together and not as their imports end.
        Table(self._place, local=True, **self._where).append({"id": self._ids[:1]})
        barrier = threading.Barrier(at_once, timeout=_SECONDS)

        def claim(writer: int) -> bool:
            barrier.wait()
            return store.publish("_spark_de/doctor/claim", bytes([writer]))

        def append(writer: int) -> None:
            table = Table(self._place, local=True, **self._where)
            barrier.wait()
            table.append({"id": self._ids[1 + writer :: _WRITERS]})

        with ThreadPoolExecutor(at_once) as pool:
            _expect("the number of writers that created one file", sum(pool.map(claim, range(_WRITERS))), 1)
            list(pool.map(append, range(_WRITERS)))
        _expect("the rows", sorted(self._table.to_arrow()["id"].to_pylist()), self._ids)
        if is_alone:
            return (
                f"{_WRITERS} commits in turn. With `single_writer`, nothing guards against a second writer."
            )
        return f"{_WRITERS} writers committed at once, and no commit was lost."

    def workers(self) -> str:
        store = context_of(self._table).log.store
        runner = context_of(self._on_spark()).runner()
        count = min(runner.slots, _MOST_TASKS)
        own = _versions()
        visits = runner.run([partial(_visit, store, number) for number in range(count)])
        for number, (seen, theirs) in enumerate(visits):
            _expect("the driver's file, as a worker reads it,", seen, b"0123456789")
            _expect("the workers' spark-de", theirs["spark-de"], own["spark-de"])
            if not store.exists(f"_spark_de/doctor/worker-{number}"):
                raise Error(
                    "The driver cannot see a file that a worker wrote. Use storage that all nodes share."
                )
        found = sorted({f"{name} {number}" for _, theirs in visits for name, number in theirs.items()})
        return f"{count} tasks read and wrote the folder, with {', '.join(found)}."

    def read_route(self) -> str:
        from spark_de.spark import errors

        assert self.spark is not None
        table = self._on_spark()
        with errors.on_driver():
            _expect("the rows", sorted(row.id for row in table.to_df().select("id").collect()), self._ids)
        return f"Spark {self.spark.version} read the rows."

    def backfill(self) -> str:
        table = self._on_spark()
        table.backfill("twice", _doubled, inputs=["id"], dtype="bigint", progress=False)
        rows = table.to_arrow().sort_by("id")
        _expect("the new column", rows["twice"].to_pylist(), [2 * each for each in self._ids])
        return f"Added a column to {len(rows)} rows, {'on the workers' if self.spark else 'in this process'}."

    def data_source(self) -> str:
        from spark_de.spark.errors import on_driver
        from spark_de.spark.source.options import reopening

        assert self.spark is not None
        options = reopening(context_of(self._on_spark()).log)
        with on_driver():
            # createDataFrame makes the session this thread's active one, where Spark looks for the format.
            row = self.spark.createDataFrame(pa.table({"id": [-1]})).coalesce(1)
            row.write.format("paimon_de").options(**options).mode("append").save()
            rows = self.spark.read.format("paimon_de").options(**options).load().select("id").collect()
        _expect("the rows", sorted(row.id for row in rows), [-1, *self._ids])
        return "The format paimon_de committed a row, and read it back."

    def clean_up(self) -> str:
        log = context_of(self._table).log
        try:
            if log.exists():
                log.drop()
            elif self._where["catalog"] is None:
                log.store.delete_tree("")
        except Error as error:
            raise Error(f"Remove {self._place} if it is there. {error}") from None
        return f"Nothing is left of {self._place}."

    def _on_spark(self) -> Table:
        return Table(self._place, spark=self.spark, local=self.spark is None, **self._where)
