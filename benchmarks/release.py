"""Today's package and the last release take turns at the same work on Spark."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from benchmarks import on_spark
from benchmarks.data import Data, prepare
from benchmarks.launch import command_of
from benchmarks.measure import QUICK_RUNS, Recorder
from benchmarks.turns import take_turns
from run import cache_directory


class OnSpark(on_spark.SparkDe):
    def time_floors(self, record: Recorder) -> None:
        """They do not depend on the package."""

    def time_merge_by_spark(self, record: Recorder) -> None:
        """Spark joins all the release's merges."""


def take_part(system: str, out: str, scratch: str, *folders: str) -> None:
    """The first table only warms up the JVM."""
    root = Path(scratch, system)
    small, *tables = map(Data.load, folders)
    half_the_memory = {"spark.driver.memory": "4g"}  # two JVMs are up at once
    spark = on_spark.start(OnSpark.settings(root) | half_the_memory)
    OnSpark(spark, root, small).run(Recorder(os.devnull, system, small.name, runs=1))
    for data in tables:
        OnSpark(spark, root, data).run(Recorder(out, system, f"{data.name}, on Spark", QUICK_RUNS))


def main(out: Path, scratch: Path) -> None:
    home = cache_directory() / "benchmarks"
    folders = [prepare(name, home).folder for name in ("wide-tenth", "wide", "lineitem")]
    take_turns(
        *(command_of(each, "release", each, out, scratch, *folders) for each in ("spark-de", "release"))
    )


if __name__ == "__main__":
    take_part(*sys.argv[1:])
