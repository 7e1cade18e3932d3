"""Ask Spark for GPUs for one stage, and show each task only its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from spark_de.errors import InvalidInput, Unsupported
from spark_de.spark.versions import setting
from spark_de.tasks import Task, process_pool, run_in

if TYPE_CHECKING:
    from pyspark.resource import ResourceProfile
    from pyspark.sql import SparkSession

T = TypeVar("T")

_AMOUNT = "spark.executor.resource.gpu.amount"


class Request:
    """`gpus` for each task. Refused where Spark would wait for them for ever."""

    def __init__(self, spark: SparkSession, gpus: float) -> None:
        self._gpus = gpus
        self._per_executor = int(setting(spark, _AMOUNT) or 0)
        self._cores = int(setting(spark, "spark.executor.cores") or 0)
        if not self._per_executor or (setting(spark, "spark.master") or "").partition("[")[0] == "local":
            raise Unsupported(
                f"`gpus` needs a cluster whose executors declare devices in `{_AMOUNT}`, and this session shows "
                "none. Leave it out, and choose the device in the function."
            )
        if gpus > self._per_executor:
            raise InvalidInput(f"`gpus` is {gpus!r}, but an executor has only {self._per_executor}.")

    def slots(self, cores: int) -> int:
        """How many such tasks run at once. More would only load the model more often."""
        if not self._cores:
            return cores
        return min(cores, max(cores // self._cores, 1) * int(self._per_executor / self._gpus))

    def profile(self) -> ResourceProfile:
        from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests

        wanted = TaskResourceRequests().cpus(1).resource("gpu", float(self._gpus))
        return ResourceProfileBuilder().require(wanted).build


def run_on_own(task: Task[T]) -> T:
    """CUDA picks its devices once in a process, and Spark reuses its workers. So the task gets a new one."""
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    addresses = ",".join(context.resources()["gpu"].addresses)
    with process_pool(1, {"CUDA_VISIBLE_DEVICES": addresses}) as pool:
        return run_in(pool, [task])[0]
