"""Backfills that wait for their function: a paid API, a model on S3, and many small commits."""

from __future__ import annotations

import multiprocessing
import sys
import time
from collections.abc import Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import pyarrow as pa

import spark_de as de
from benchmarks.measure import Recorder
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner, Task
from tests.support.api import Api, ask
from tests.support.servers.s3 import S3Server

TASKS = 2
TIME_LIMIT = 300
API_ROWS = 2000
LATENCY = 0.05
CONCURRENCY = 16
MODEL_GROUPS = 16
MODEL_BATCH_ROWS = 1024
MODEL_SECONDS = 0.25


class TimedRunner(LocalRunner):
    def __init__(self) -> None:
        super().__init__(TASKS)
        #: When each task began and ended.
        self.moments: list[float] = []

    def run(self, tasks: Sequence[Task[Any]]) -> list[Any]:
        return super().run([partial(self._timed, task) for task in tasks])

    def _timed(self, task: Task[Any]) -> Any:
        self.moments.append(time.perf_counter())
        result = task()
        self.moments.append(time.perf_counter())
        return result


def numbers(path: str, groups: int, rows: int, **keywords: Any) -> de.Table:
    table = de.Table.create(path, "v bigint", options={"target-file-row-num": rows}, local=True, **keywords)
    table.append({"v": np.arange(groups * rows)})
    return table


def serve(pipe: Connection) -> None:
    """In a process of its own, since a real service does not share its client's interpreter lock."""
    with Api(LATENCY, refusals=0.1) as service:
        pipe.send(service.url)
        pipe.poll(TIME_LIMIT)
        pipe.send(service.calls / max(service.answered.values()))


def answer(pipe: Connection) -> Any:
    if not pipe.poll(TIME_LIMIT):
        raise TimeoutError("The mock API did not answer.")
    return pipe.recv()


def api(record: Recorder, scratch: str) -> None:
    table = numbers(f"{scratch}/api", 1, API_ROWS)
    context_of(table).runner = TimedRunner
    call = {"inputs": ["v"], "batch_format": "row", "concurrency": CONCURRENCY, "retries": 8, "version": "1"}
    pipe, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,), daemon=True).start()
    function = partial(ask, answer(pipe))
    record.time(
        "API",
        lambda run: table.backfill(f"w{run}", function, dtype="bigint", **call),
        check=lambda run, result: (table.count(f"w{run} = 2 * v"), API_ROWS),
        runs=3,
    )
    pipe.send("stop")
    calls = answer(pipe)
    record.note("API, calls", value=calls)
    record.note("API, rows", value=API_ROWS)
    record.note("API, seconds that concurrency allows", value=calls * LATENCY / (TASKS * CONCURRENCY))


def model(record: Recorder, checkpoint: bool, s3: S3Server) -> None:
    """The model stands for one on a GPU: it takes a fixed time for a batch, and no CPU."""
    s3.reset()
    table = numbers(s3.new_location(), MODEL_GROUPS, 4 * MODEL_BATCH_ROWS, storage_options=s3.storage_options)
    runner = TimedRunner()
    context_of(table).runner = lambda: runner
    embeddings = np.random.default_rng(0).random((MODEL_BATCH_ROWS, 128), np.float32)
    inside = []

    def embed(batch: pa.RecordBatch) -> np.ndarray:
        began = time.perf_counter()
        time.sleep(MODEL_SECONDS)
        inside.append(time.perf_counter() - began)
        return embeddings[: len(batch)]

    s3.configure(latency=0.02)
    call = {"dtype": "array<float>", "batch_size": MODEL_BATCH_ROWS, "checkpoint": checkpoint, "version": "1"}
    table.backfill("embedding", embed, inputs=["v"], **call)
    work = "model on S3 with checkpoint" if checkpoint else "model on S3"
    record.note(f"{work}, seconds in the function", value=sum(inside) / TASKS)
    record.note(f"{work}, seconds of the tasks", value=max(runner.moments) - min(runner.moments))


def commits(record: Recorder, scratch: str, count: int) -> None:
    table = numbers(f"{scratch}/commits-{count}", count, 100)
    record.time(
        f"{count} commits",
        lambda run: table.backfill(
            "w", lambda batch: batch["v"], inputs=["v"], dtype="bigint", commit_every=100
        ),
        check=lambda run, result: ((table.count("w = v"), table.version), (100 * count, count + 1)),
        runs=1,
    )


def main(out: str, scratch: str) -> None:
    record = Recorder(out, "spark-de", "slow functions")
    api(record, scratch)
    with S3Server() as s3:
        for checkpoint in (False, True):
            model(record, checkpoint, s3)
    for count in (40, 400):
        commits(record, scratch, count)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
