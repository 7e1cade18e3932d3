"""The steps of a nightly job at two sizes: the driver's memory by the rows, and the store's load by the files."""

from __future__ import annotations

import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import spark_de as de
from benchmarks.launch import launch
from benchmarks.measure import Memory, Recorder
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from tests.support.servers.loopback import LOOPBACK
from tests.support.servers.s3 import S3Server

ROWS = 10**6
FILES_FOR_ROWS = 16
FILES = 8
FILE_ROWS = 2**15


def write_sources(folder: Path, rows: int, files: int) -> None:
    """The same rows in order, and shuffled. Each `kind` comes four times."""
    for name, ids in (("sorted", np.arange(rows)), ("shuffled", np.random.default_rng(0).permutation(rows))):
        (folder / name).mkdir(parents=True)
        for number, part in enumerate(np.array_split(ids, files)):
            table = pa.table({"id": part, "kind": part % (rows // 4)})
            pq.write_table(table, folder / name / f"{name}-{number:04}.parquet")


def steps(
    folder: Path, path: str, rows: int, **keywords: Any
) -> Iterator[tuple[str, de.Table, Callable[[], Any]]]:
    """Each step is to be run before the next is asked for."""

    def plus_one(batch: pa.RecordBatch) -> pa.Array:
        return pc.add(batch.column(0), 1)

    source = (folder / "sorted").rename(folder / "source")
    table = de.Table.adopt(path, source, key="id", **keywords)
    call: dict[str, Any] = {"dtype": "long", "version": "1"}
    yield "backfill", table, lambda: table.backfill("a", plus_one, inputs=["id"], **call)
    yield "distinct", table, lambda: table.backfill("b", plus_one, inputs=["kind"], distinct=True, **call)
    table.define_column("c", plus_one, inputs=["a"], **call)
    table.refresh_columns({"c": plus_one})
    table.update({"a": "-a"}, where="id % 2 = 0")
    yield "refresh", table, lambda: table.refresh_columns({"c": plus_one})
    shutil.rmtree(source)
    (folder / "shuffled").rename(source)
    yield "sync after a shuffle", table, table.sync
    yield "refresh after that", table, lambda: table.refresh_columns({"c": plus_one})
    table.detach()
    yield "purge", table, lambda: table.purge("id % 100 = 0")
    right = table.count("abs(a) = id + 1 AND b = kind + 1 AND c = a + 1")
    if right != rows - len(range(0, rows, 100)):
        raise AssertionError(f"{right} of {rows} rows are right")


def peak_of(work: Callable[[], Any]) -> int:
    """This process's greatest resident size during the work, as Linux keeps it."""
    Path("/proc/self/clear_refs").write_text("5")
    work()
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024


def memory(out: str, folder: Path, size: str, rows: int) -> None:
    record = Recorder(out, "spark-de", "scale")
    settings = {
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.ui.enabled": "false",
    }
    settings |= {"spark.driver.memory": "4g", "spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    for name, _, work in steps(folder, str(folder / "table"), rows, spark=spark):
        began = time.perf_counter()
        with Memory() as tree:
            peak = peak_of(work)
        seconds = [time.perf_counter() - began]
        record.note(f"{name}, {size} rows", seconds=seconds, memory=peak, worker_memory=tree.worker)
    spark.stop()


def requests(out: str, folder: Path, size: str, files: int) -> None:
    """The table is on S3, and there are as many slots as files."""
    record = Recorder(out, "spark-de", "scale")
    write_sources(folder, files * FILE_ROWS, files)
    with S3Server() as s3:
        login = {"storage_options": s3.storage_options | {"allowed_locations": [str(folder)]}, "local": True}
        for name, table, work in steps(folder, s3.new_location(), files * FILE_ROWS, **login):
            context_of(table).runner = lambda: LocalRunner(files)  # type: ignore[method-assign]
            stored = sum(file.size for file in context_of(table).state().files())
            record.note(f"{name}, {size} files, bytes stored", value=stored)
            s3.reset()
            work()
            record.note(f"{name}, {size} files, requests", value=sum(s3.counts().values()))
            record.note(f"{name}, {size} files, bytes read", value=s3.bytes_read())


def main(out: str, scratch: str, *one_size: str) -> None:
    """Each size's memory is measured in a process of its own."""
    if one_size:
        memory(out, Path(scratch), one_size[0], int(one_size[1]))
        return
    for size, factor in (("few", 1), ("many", 10)):
        folder = Path(scratch, f"{size}-rows")
        write_sources(folder, factor * ROWS, FILES_FOR_ROWS)
        launch("spark-de", "scale", out, folder, size, factor * ROWS)
        requests(out, Path(scratch, f"{size}-files"), size, factor * FILES)


if __name__ == "__main__":
    main(*sys.argv[1:])
