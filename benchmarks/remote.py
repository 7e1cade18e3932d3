"""Requests and time on a loopback S3 server that adds 20 ms to each request."""

from __future__ import annotations

import sys

import numpy as np
import pyarrow as pa

import spark_de as de
from benchmarks.local import score_of
from benchmarks.measure import Recorder
from tests.support.servers.s3 import S3Server

GROUPS = 8
ROWS = 100_000


def main(out: str) -> None:
    record = Recorder(out, "spark-de", "S3")
    random = np.random.default_rng(0)
    rows = pa.table({f"c{n}": random.integers(0, 10**6, GROUPS * ROWS) for n in range(20)})
    with S3Server() as s3:
        path = s3.new_location()
        login = s3.storage_options
        options = {"target-file-row-num": ROWS}
        de.Table.create(path, rows.schema, options=options, storage_options=login, local=True).append(rows)
        s3.configure(latency=0.02)
        works = {
            "count": lambda table: table.count(),
            "scan 2": lambda table: table.to_arrow(["c0", "c1"]),
            "scan all": lambda table: table.to_arrow(),
            "backfill": lambda table: table.backfill(
                "s", lambda b: score_of(b, 0), inputs=["c0", "c1"], dtype="double"
            ),
            "append one row": lambda table: table.append(rows.slice(0, 1)),
        }
        for name, work in works.items():
            before = sum(s3.counts().values())
            record.time(
                name, lambda n, work=work: work(de.Table(path, storage_options=login, local=True)), runs=1
            )
            record.note(f"{name}, requests", value=sum(s3.counts().values()) - before)


if __name__ == "__main__":
    main(sys.argv[1])
