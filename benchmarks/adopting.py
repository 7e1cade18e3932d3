"""Add a column to the wide table where it lies, as a Parquet folder and as a Delta table."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.data import Data, prepare
from benchmarks.measure import QUOTED_RUNS, Recorder, consume, folder_bytes
from benchmarks.on_spark import Delta, SparkDe, System, start


def warm_up(spark: Any) -> None:
    """A session's first job starts the Python workers, which neither system is charged for."""
    consume(spark.range(0, 2, 1, 2).mapInArrow(lambda batches: batches, "id long"))


#: For each piece of work, the source and the key.
Sources = Mapping[str, tuple[str | Path, list[str] | None]]


def time_adopting(record: Recorder, scratch: Path, data: Data, sources: Sources) -> None:
    import pyarrow.compute as pc

    import spark_de as de
    from benchmarks.local import score_of

    spark = start(SparkDe.settings(scratch))
    folder = scratch / "table"

    def adopt(source: str | Path, key: list[str] | None, number: int) -> de.Table:
        table = de.Table.adopt(folder, source, key=key, spark=spark)
        table.backfill("score", lambda batch: score_of(batch, 0), inputs=[data.a, data.b], dtype="double")
        return table

    def check(number: int, table: de.Table) -> tuple[float, int]:
        return pc.sum(table.to_arrow(["score"])["score"]).as_py(), 2 * data.sum_a + data.sum_b

    warm_up(spark)
    for work, source in sources.items():
        run = partial(adopt, *source)
        record.time(work, run, folder=folder, check=check, before=partial(shutil.rmtree, folder, True))


def time_rewriting(record: Recorder, table: System) -> None:
    data = table.data
    warm_up(table.spark)
    table.add_score()

    def check(number: int, result: object) -> tuple[Any, Any]:
        return table.total("score"), (data.rows, 2 * data.sum_a + data.sum_b + number * data.rows)

    work = f"add a column to {record.system}"
    record.time(work, table.backfill, folder=table.folder, check=check, at_least=QUOTED_RUNS)


def ours(out: str, scratch: Path, data: Data) -> None:
    record = Recorder(out, "spark-de", "adopting")
    record.note("source's bytes", value=folder_bytes(data.files))
    sources: Sources = {
        "add a column to Parquet": (data.files, None),
        "add a column to Delta": (scratch / "wide", None),
        "add a column to Delta, with a key": (scratch / "wide", data.keys),
    }
    time_adopting(record, scratch, data, sources)


def delta(out: str, scratch: Path, data: Data, jars: str) -> None:
    """Rewrites the table, so it comes last."""
    spark = start(Delta.settings(scratch) | {"spark.driver.extraClassPath": jars})
    table = Delta(spark, scratch, data)
    table.name = f"delta.`{table.folder}`"
    time_rewriting(Recorder(out, "Delta", "adopting"), table)


def main(out: str, scratch: str) -> None:
    import deltalake

    from benchmarks.launch import launch
    from tests.support import environments

    data = prepare("wide", Path(out).parent)
    shutil.copytree(data.files, Path(scratch, "wide"), copy_function=os.link)
    deltalake.convert_to_deltalake(Path(scratch, "wide"))
    jars = os.pathsep.join(str(environments.maven_jar(each)) for each in environments.DELTA)
    launch("spark-de", "adopting", out, scratch, "ours", data.folder)
    launch("Delta", "adopting", out, scratch, "delta", data.folder, jars)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(*sys.argv[1:])
    else:
        out, scratch, system, folder, *jars = sys.argv[1:]
        {"ours": ours, "delta": delta}[system](out, Path(scratch), Data.load(folder), *jars)
