"""Today's package and the last release take turns at the same work, on Spark and without it."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import local, on_spark
from benchmarks.data import Data, prepare
from benchmarks.launch import command_of
from benchmarks.measure import QUICK_RUNS, Recorder
from benchmarks.targets import ON_SPARK_IN_TURNS, WITHOUT_SPARK_IN_TURNS
from benchmarks.turns import take_turns
from run import cache_directory


class OnSpark(on_spark.SparkDe):
    def time_floors(self, record: Recorder) -> None:
        """They do not depend on the package."""

    def time_merge_by_spark(self, record: Recorder) -> None:
        """Spark joins all the release's merges."""


class WithoutSpark(local.SparkDe):
    merges = False  # the release needs Spark for them

    def more(self, data: Data, record: Recorder) -> None:
        if data.partition:
            self.update_embeddings(record)
        total = pc.sum(self.scan(["score"])["score"])

        def kept(number: int, result: object) -> tuple[Any, Any]:
            return pc.sum(self.scan(["score"])["score"]), total

        def unfold() -> None:
            self.table.update({"score": "score + 0"})

        record.time(
            "fold",
            lambda n: self.table.compact(),
            folder=self.folder,
            check=kept,
            before=unfold,
            runs=3,
            at_least=3,
        )

    def update_embeddings(self, record: Recorder) -> None:
        """Each run meets another group, at another place."""

        def row_ids(number: int) -> list[int]:
            return list(range(1000 + 54_321 * number, 1100 + 54_321 * number))

        def vectors(number: int) -> list[list[float]]:
            return [[float(number)] * 384] * 100

        def update(number: int) -> None:
            self.table.update_by_row_id(pa.table({"_ROW_ID": row_ids(number), "embedding": vectors(number)}))

        def updated(number: int, result: object) -> tuple[Any, Any]:
            return self.table.take(row_ids(number), ["embedding"])["embedding"].to_pylist(), vectors(number)

        record.time("update 100 embeddings", update, folder=self.folder, check=updated)


def take_part(system: str, setting: str, out: str, scratch: str, *folders: str) -> None:
    """The first table only warms up the JVM."""
    root = Path(scratch, system)
    small, *tables = map(Data.load, folders)

    def recorder(data: Data) -> Recorder:
        return Recorder(out, system, f"{data.name}, {setting}", QUICK_RUNS)

    if setting == WITHOUT_SPARK_IN_TURNS:
        for data in tables:
            local.run(WithoutSpark(root / data.name), data, recorder(data))
        return
    half_the_memory = {"spark.driver.memory": "4g"}  # two JVMs are up at once
    spark = on_spark.start(OnSpark.settings(root) | half_the_memory)
    OnSpark(spark, root, small).run(Recorder(os.devnull, system, small.name, runs=1))
    for data in tables:
        OnSpark(spark, root, data).run(recorder(data))


def main(out: Path, scratch: Path) -> None:
    home = cache_directory() / "benchmarks"
    folders = [prepare(name, home).folder for name in ("wide-tenth", "wide", "lineitem")]
    for setting in (WITHOUT_SPARK_IN_TURNS, ON_SPARK_IN_TURNS):
        arguments = (setting, out, scratch, *folders)
        take_turns(*(command_of(each, "release", each, *arguments) for each in ("spark-de", "release")))


if __name__ == "__main__":
    take_part(*sys.argv[1:])
