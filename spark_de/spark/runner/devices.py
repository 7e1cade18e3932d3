"""Ask Spark for GPUs for one stage."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from spark_de.errors import InvalidInput, Unsupported
from spark_de.spark.versions import is_local, is_on, setting

if TYPE_CHECKING:
    from pyspark.resource import ExecutorResourceRequests, ResourceProfile
    from pyspark.sql import SparkSession

_GPU = "spark.executor.resource.gpu"

#: With dynamic allocation an executor serves one profile, so a new profile would wait for new executors.
_profiles: WeakKeyDictionary[SparkSession, dict[float, ResourceProfile]] = WeakKeyDictionary()


class Request:
    """`gpus` for each task. Refused where Spark would wait for them for ever."""

    def __init__(self, spark: SparkSession, gpus: float) -> None:
        self._spark = spark
        self._gpus = gpus
        self._per_executor = int(setting(spark, f"{_GPU}.amount") or 0)
        self._cores = int(setting(spark, "spark.executor.cores") or 0)
        if not self._per_executor or is_local(spark):
            raise Unsupported(
                f"`gpus` needs a cluster whose executors declare devices in `{_GPU}.amount`, and this session shows "
                "none. Leave it out, and choose the device in the function."
            )
        if gpus > self._per_executor:
            raise InvalidInput(f"`gpus` is {gpus!r}, but an executor has only {self._per_executor}.")

    def slots(self, cores: int) -> int:
        """How many such tasks run at once."""
        if not self._cores:
            return cores
        return min(cores, max(cores // self._cores, 1) * int(self._per_executor / self._gpus))

    def profile(self) -> ResourceProfile:
        built = _profiles.setdefault(self._spark, {})
        if self._gpus not in built:
            built[self._gpus] = self._new_profile()
        return built[self._gpus]

    def _new_profile(self) -> ResourceProfile:
        from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests

        builder = ResourceProfileBuilder()
        builder.require(TaskResourceRequests().cpus(1).resource("gpu", float(self._gpus)))
        if is_on(self._spark, "spark.dynamicAllocation.enabled"):
            builder.require(self._executors())
        return builder.build

    def _executors(self) -> ExecutorResourceRequests:
        """Like the session's own. A profile inherits their memory, but not their devices."""
        from pyspark.resource import ExecutorResourceRequests

        script = setting(self._spark, f"{_GPU}.discoveryScript") or ""
        vendor = setting(self._spark, f"{_GPU}.vendor") or ""
        executors = ExecutorResourceRequests().resource("gpu", self._per_executor, script, vendor)
        return executors.cores(self._cores) if self._cores else executors
