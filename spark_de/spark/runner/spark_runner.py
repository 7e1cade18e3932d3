"""Run tasks as one Spark job."""

from __future__ import annotations

import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from spark_de.exchange import Stage
from spark_de.spark import versions
from spark_de.spark.errors import on_driver, on_worker
from spark_de.spark.runner import device_process, devices, exchange, scheduler
from spark_de.spark.runner.batch_limit import without_batch_byte_limit
from spark_de.spark.runner.parts import map_parts
from spark_de.spark.runner.scheduler import described
from spark_de.tasks import Cancelled, LocalRunner, Runner, Task, current_job

if TYPE_CHECKING:
    from pyspark.resource import ResourceProfile
    from pyspark.sql import DataFrame, SparkSession

T = TypeVar("T")


class SparkRunner:
    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark

    @property
    def slots(self) -> int:
        return scheduler.slots(self.spark)

    @cached_property
    def is_cluster(self) -> bool:
        return not versions.is_local(self.spark)

    @cached_property
    def time_zone(self) -> str:
        return versions.time_zone(self.spark)

    @property
    def local(self) -> LocalRunner:
        return LocalRunner(time_zone=self.time_zone)

    def run(self, tasks: Sequence[Task[T]]) -> list[T]:
        return self._run(tasks, None)

    def exchange(self, stages: Sequence[Stage]) -> list[Any]:
        with on_driver():
            results = exchange.results_frame(self.spark, stages)
        with described(results, stages[-1].steps[0]):
            return _collected(results)

    def for_calls(self, gpus: float | None, processes: bool) -> AbstractContextManager[Runner]:
        """Spark's workers are processes in any case."""
        return nullcontext(_OnGpus(self.spark, gpus) if gpus else self)

    def _run(self, tasks: Sequence[Task[T]], profile: ResourceProfile | None) -> list[T]:
        if not tasks:
            return []
        with on_driver():
            results = map_parts(self.spark, tasks, _result_of, "result binary", profile=profile)
        with described(results, tasks[0]):
            return _collected(results)


class _OnGpus(SparkRunner):
    def __init__(self, spark: SparkSession, gpus: float) -> None:
        super().__init__(spark)
        self._devices = devices.Request(spark, gpus)
        self._id = uuid.uuid4().hex

    @property
    def slots(self) -> int:
        return self._devices.slots(super().slots)

    def run(self, tasks: Sequence[Task[T]]) -> list[T]:
        job = device_process.Job(self._id, current_job().is_running)
        return self._run([partial(device_process.run, job, task) for task in tasks], self._devices.profile())


def _collected(results: DataFrame) -> list[Any]:
    """Ctrl-C only ends the wait for a job, so the job is cancelled here."""
    job = current_job()
    handled_before = sys.exc_info()[1]
    with scheduler.tagged(results.sparkSession) as cancel:
        job.on_cancel = cancel
        try:
            with on_driver():
                rows = results.collect()
        except BaseException as error:
            if _follows_interrupt(error, handled_before):
                cancel()
                raise KeyboardInterrupt from None
            if job.is_cancelled:
                raise Cancelled from None
            raise
        finally:
            job.on_cancel = None
    return [pickle.loads(row[0]) for row in rows]


def _follows_interrupt(error: BaseException | None, handled_before: BaseException | None) -> bool:
    """Py4J closes its connection on Ctrl-C, and PySpark's next call may then fail in the interrupt's place."""
    while error is not None and error is not handled_before:
        if isinstance(error, KeyboardInterrupt):
            return True
        error = error.__context__
    return False


def _result_of(task: Task[Any]) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch({"result": pa.array([pickle.dumps(task())], pa.binary())})


def for_each_partition(frame: DataFrame, work: Callable[[Iterable[pa.RecordBatch]], T]) -> list[T]:
    """Call `work` on each partition's batches in its Python worker, and collect the small results.

    Spark keeps the result of one attempt at each task, so a retried task counts once.
    """

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return _result_of(lambda: work(batches))

    with on_driver():
        results = map_batches(frame, run, "result binary")
        with without_batch_byte_limit(frame, results), described(results, work):
            return _collected(results)


def map_batches(
    frame: DataFrame, function: Callable[[Iterable[pa.RecordBatch]], Iterable[pa.RecordBatch]], schema: Any
) -> DataFrame:
    """`mapInArrow`, which itself fails on names with dots or back-ticks, with our errors tagged."""
    names = frame.columns

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with on_worker():
            yield from function(batch.rename_columns(names) for batch in batches)

    return frame.toDF(*(f"c{number}" for number in range(len(names)))).mapInArrow(run, schema)
