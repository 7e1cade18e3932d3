"""Publish all columns of the wide table to Delta: at first, and after a score has changed in one of its 20 groups."""

from __future__ import annotations

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.dataset as ds

from benchmarks.data import Data, prepare
from benchmarks.measure import QUOTED_RUNS, Recorder, folder_bytes
from benchmarks.targets import OURS

_CHANGE = "a change to 5% of the groups"


def without_spark(out: str, scratch: Path, data: Data) -> None:
    """`write_deltalake` streams the Parquet files that our table was made of, into the table that Delta merges into."""
    from deltalake import DeltaTable, write_deltalake

    import spark_de as de

    source = ds.dataset(data.files)
    table = de.Table.create(scratch / "table", source.schema, partition_by=[str(data.partition)], local=True)
    table.append(source.scanner(batch_readahead=2, fragment_readahead=1).to_reader())
    mirror = scratch / "mirror"
    record = Recorder(out, OURS, "publishing")

    def total(folder: Path, column: str) -> Any:
        return pc.sum(DeltaTable(folder).to_pyarrow_table(columns=[column])[column]).as_py()

    def first(recorder: Recorder, folder: Path, write: Any) -> None:
        recorder.time(
            "first publication",
            write,
            folder=folder,
            check=lambda number, result: (total(folder, data.a), data.sum_a),
            before=partial(shutil.rmtree, folder, True),
            at_least=QUOTED_RUNS,
        )

    def theirs(number: int) -> None:
        write_deltalake(scratch / "wide", source.scanner().to_reader(), partition_by=data.partition)

    first(Recorder(out, "deltalake", "publishing"), scratch / "wide", theirs)
    first(record, mirror, lambda number: table.publish(mirror))
    record.note("mirror's bytes", value=folder_bytes(mirror))
    rows = table.count(f"{data.partition} = 0")
    record.time(
        _CHANGE,
        lambda number: table.publish(mirror),
        folder=mirror,
        check=lambda number, result: (total(mirror, data.a), data.sum_a + (number + 1) * rows),
        before=partial(table.update, {data.a: f"{data.a} + 1"}, where=f"{data.partition} = 0"),
    )
    record.time("no change", lambda number: table.publish(mirror))


def delta(out: str, scratch: Path, data: Data, jars: str) -> None:
    """Its MERGE names the partition, and its source is cached."""
    from pyspark.sql import functions as F

    from benchmarks.on_spark import Delta, start

    spark = start(Delta.settings(scratch) | {"spark.driver.extraClassPath": jars})
    name = f"delta.`{scratch / 'wide'}`"
    changed = spark.read.parquet(data.files).where(f"{data.partition} = 0").select("id", data.a).cache()
    rows = changed.count()

    def merge(number: int) -> None:
        changed.withColumn(data.a, F.col(data.a) + number + 1).createOrReplaceTempView("source")
        spark.sql(
            f"MERGE INTO {name} t USING source s ON t.{data.partition} = 0 AND t.id = s.id "
            f"WHEN MATCHED THEN UPDATE SET t.{data.a} = s.{data.a}"
        )

    def check(number: int, result: object) -> tuple[Any, Any]:
        return spark.table(name).agg(F.sum(data.a)).collect()[0][0], data.sum_a + (number + 1) * rows

    record = Recorder(out, "Delta", "publishing")
    record.time(_CHANGE, merge, folder=scratch / "wide", check=check, at_least=QUOTED_RUNS, warm_ups=1)


def main(out: str, scratch: str) -> None:
    from benchmarks.launch import launch
    from tests.support import environments

    data = prepare("wide", Path(out).parent)
    without_spark(out, Path(scratch), data)
    jars = os.pathsep.join(str(environments.maven_jar(each)) for each in environments.DELTA)
    launch("Delta", "publishing", out, scratch, data.folder, jars)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(*sys.argv[1:])
    else:
        out, scratch, folder, jars = sys.argv[1:]
        delta(out, Path(scratch), Data.load(folder), jars)
