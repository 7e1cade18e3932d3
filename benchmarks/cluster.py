"""Backfills on a standalone Spark cluster that grows, loses workers and meets slow rows.

The function sleeps, so that two real cores can stand for sixteen. It notes each call in a file.
"""

from __future__ import annotations

import json
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

import spark_de as de
from benchmarks.measure import Recorder
from tests.deployment.servers import LOOPBACK, SMALL_JVM, Server, environment, free_port

WORKERS = 4
CORES = 16
GROUPS = 64
GROUP_ROWS = 2**14
ROWS = GROUPS * GROUP_ROWS
TIME_LIMIT = 1800
#: What the function takes in all, divided by the cores. Starting sixteen JVMs on two cores takes over a minute.
GROWING_SECONDS = 300
SECONDS = 90
SLOWER = 30


class Cluster:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        self._started = 0
        port = free_port()
        self.url = f"spark://{LOOPBACK}:{port}"
        (folder / "spark-defaults.conf").write_text("spark.master.rest.enabled false\n")
        self._daemon("master.Master", "--port", port).wait_for(port)
        self._workers = [self._worker() for _ in range(WORKERS)]

    def replace_a_worker(self, draw: random.Random) -> None:
        """It is killed with its executors."""
        self._workers.pop(draw.randrange(WORKERS)).kill()
        self._workers.append(self._worker())

    def _worker(self) -> Server:
        work = self._folder / f"work-{self._started}"
        return self._daemon("worker.Worker", "-c", CORES // WORKERS, "-m", "4g", "-d", work, self.url)

    def _daemon(self, kind: str, *arguments: object) -> Server:
        self._started += 1
        command = ("spark-class", f"org.apache.spark.deploy.{kind}", "--host", LOOPBACK, "--webui-port", 0)
        env = {"SPARK_CONF_DIR": str(self._folder), "SPARK_DAEMON_JAVA_OPTS": SMALL_JVM}
        log = self._folder / f"daemon-{self._started}.log"
        return self._stack.enter_context(
            Server(*command, *arguments, log=log, time_limit=TIME_LIMIT, env=env)
        )

    @contextmanager
    def session(self, settings: Mapping[str, Any]) -> Iterator[SparkSession]:
        common = {
            "spark.executor.memory": "512m",
            "spark.executor.extraJavaOptions": SMALL_JVM,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "OFF",
        }
        spark = SparkSession.builder.master(self.url).config(map={**common, **settings}).getOrCreate()
        try:
            yield spark
        finally:
            spark.stop()


def sleeping(log: Path, group_seconds: list[float]) -> Callable[[pa.RecordBatch], pa.Array]:
    def function(batch: pa.RecordBatch) -> pa.Array:
        seconds = group_seconds[batch["id"][0].as_py() // GROUP_ROWS] * len(batch) / GROUP_ROWS
        with log.open("a") as file:
            print(len(batch), seconds, file=file)
        time.sleep(seconds)
        return batch["id"]

    return function


def backfill(
    spark: SparkSession, folder: Path, name: str, group_seconds: list[float]
) -> tuple[float, int, float]:
    """With default arguments. Gives the seconds of the call, and the rows and seconds of the function."""
    log = folder / f"{name}.calls"
    table = de.Table(folder / "table", spark=spark)
    began = time.perf_counter()
    table.backfill(name, sleeping(log, group_seconds), inputs=["id"], dtype="long")
    seconds = time.perf_counter() - began
    if (right := de.Table(folder / "table", local=True).count(f"{name} = id")) != ROWS:
        raise AssertionError(f"{name}: {right} of {ROWS} rows are right")
    rows, inside = np.loadtxt(log, ndmin=2).sum(axis=0)
    return seconds, int(rows), float(inside)


def evenly(seconds: float) -> list[float]:
    return [seconds * CORES / GROUPS] * GROUPS


def growing(cluster: Cluster, folder: Path, record: Recorder) -> None:
    """A core is on offer from when its executor has registered. All sixteen must have, and it is noted how soon."""
    events = folder / "events"
    events.mkdir()
    settings = {
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": events.as_uri(),
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.initialExecutors": 1,
        "spark.executor.cores": 1,
    }
    with cluster.session(settings) as spark:
        began = time.time()
        seconds, _, inside = backfill(spark, folder, "growing", evenly(GROWING_SECONDS))
    lines = (json.loads(line) for file in events.glob("*/events*") for line in file.read_text().splitlines())
    added = [
        each["Timestamp"] / 1000 - began for each in lines if each["Event"] == "SparkListenerExecutorAdded"
    ]
    if len(added) != CORES:
        raise AssertionError(f"The cluster grew to {len(added)} cores")
    record.note("growing, seconds until all cores", value=max(added))
    record.note("growing, core-seconds in the function", value=inside)
    record.note("growing, core-seconds on offer", value=sum(seconds - max(at, 0) for at in added))
    record.note("growing, core-seconds of all cores", value=seconds * CORES)


def skewed(spark: SparkSession, folder: Path, record: Recorder) -> None:
    slow = random.Random(0).sample(range(GROUPS), GROUPS // 8)
    weights = [SLOWER if group in slow else 1 for group in range(GROUPS)]
    seconds, _, inside = backfill(
        spark, folder, "skewed", [each * SECONDS * CORES / sum(weights) for each in weights]
    )
    record.note("skewed", seconds=[seconds])
    record.note("skewed, an even split", seconds=[inside / CORES])


def losing(cluster: Cluster, spark: SparkSession, folder: Path, record: Recorder) -> None:
    draw = random.Random(0)
    kills = [
        threading.Timer(SECONDS * draw.uniform(at, at + 0.2), cluster.replace_a_worker, [draw])
        for at in (0.2, 0.6)
    ]
    for kill in kills:
        kill.start()
    _, rows, _ = backfill(spark, folder, "losing", evenly(SECONDS))
    record.note("losing, rows computed again", value=rows - ROWS)
    record.note("losing, rows", value=ROWS)


def main(out: str, scratch: str) -> None:
    os.environ.update(environment())
    folder = Path(scratch)
    record = Recorder(out, "spark-de", "cluster")
    table = de.Table.create(
        folder / "table", "id long", options={"target-file-row-num": GROUP_ROWS}, local=True
    )
    table.append({"id": np.arange(ROWS)})
    with ExitStack() as stack:
        cluster = Cluster(folder, stack)
        growing(cluster, folder, record)
        fixed = {"spark.cores.max": CORES, "spark.scheduler.minRegisteredResourcesRatio": 1}
        with cluster.session(fixed) as spark:
            backfill(spark, folder, "warming", evenly(5))
            seconds, _, _ = backfill(spark, folder, "instant", evenly(0))
            record.note("a function that takes no time", seconds=[seconds])
            skewed(spark, folder, record)
            losing(cluster, spark, folder, record)


if __name__ == "__main__":
    main(*sys.argv[1:3])
