"""Queries through an extended `spark.read`, on a disk and on S3 with 20 ms added to each request.

Each table is read fresh, after an update and after a delete. Java Paimon then reads the same files.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from benchmarks.data import PARTITIONS, scalars
from benchmarks.measure import Recorder, Works, consume, in_turns
from benchmarks.on_spark import JavaPaimon, start

ROWS = {"disk": 400_000, "S3": 100_000}
STATES = ("fresh", "updated", "deleted")
TWO = ["c0", "c4"]
ALL = ["id", "part", *(f"c{n}" for n in range(100))]  # but for the BLOB
#: How Java Paimon reaches S3: the client of Spark 4.0's Hadoop.
S3A = ("org.apache.hadoop:hadoop-aws:3.4.1", "software.amazon.awssdk:bundle:2.24.6")
ONE_PARTITION = "part = 7"


def build(folder: Path, rows: int) -> dict[str, list[int]]:
    """A table for each state. Gives the row count and the sum of `c4` that each must have."""
    import spark_de as de

    random = np.random.default_rng(0)
    ids = np.arange(rows)
    data = pa.table({"id": ids, "part": (ids * PARTITIONS // rows).astype(np.int32), **scalars(random, rows)})
    fresh = de.Table.create(folder / "fresh", data.schema, partition_by=["part"], local=True)
    fresh.add_column("image", "blob")
    images = pa.array([random.bytes(10_000) if n % 200 == 0 else None for n in range(rows)])
    fresh.append(data.append_column("image", images))
    for state in STATES[1:]:
        shutil.copytree(folder / "fresh", folder / state)
    de.Table(folder / "updated", local=True).update({"c4": "c4 + 1"})
    de.Table(folder / "deleted", local=True).delete("id % 1000 = 0")
    values = data["c4"].to_numpy()
    kept = values[ids % 1000 != 0]
    return {
        "fresh": [rows, int(values.sum())],
        "updated": [rows, int(values.sum()) + rows],
        "deleted": [len(kept), int(kept.sum())],
    }


def measure(
    out: str, system: str, store: str, load: Callable[..., DataFrame], totals: dict[str, Any]
) -> Works:
    """`load` takes a state, and for spark-de also options. Gives the works on two columns."""

    def later(state: str, columns: list[str], where: str | None = None) -> None:
        frame = load(state)
        consume((frame.where(where) if where else frame).select(columns))

    def named(state: str, where: str | None = None) -> None:
        consume(load(state, columns=",".join(TWO), where=where))

    def summed(state: str, **options: str) -> None:
        load(state, **options).selectExpr(*(f"sum({name})" for name in TWO)).collect()

    narrow: Works = {}
    wide: Works = {}
    for state in STATES:
        data = f"{store}, {state}"
        found = list(load(state).selectExpr("count(*)", "sum(c4)").first())
        if found != totals[state]:
            raise AssertionError(f"{system} on {data}: {found} where {totals[state]} is right")
        for work, where in (("2 columns", None), ("2 columns of a partition", ONE_PARTITION)):
            narrow[data, system, work] = partial(later, state, TWO, where)
            if system == "spark-de":
                narrow[data, system, f"{work}, named"] = partial(named, state, where)
        narrow[data, system, "sum of 2 columns"] = partial(summed, state)
        if system == "spark-de":
            narrow[data, system, "sum of 2 columns, named"] = partial(summed, state, columns=",".join(TWO))
        narrow[data, system, "count"] = lambda state=state: load(state).count()
        wide[data, system, "all columns"] = partial(later, state, ALL)
    if store == "disk":
        in_turns(out, narrow, runs=15, warm_ups=3)  # these are short, and they also warm up the JVM
    else:
        in_turns(out, narrow, runs=3, warm_ups=1)
    next(iter(wide.values()))()  # one warm-up for all three
    in_turns(out, wide, runs=5, warm_ups=0)
    return {key: work for key, work in narrow.items() if key[2].startswith("2 columns")}


def first_rows(out: str, system: str, store: str, load: Callable[..., DataFrame]) -> None:
    """Comes last: a Python worker whose rows Spark did not read to the end reads on for a while, and is ended."""
    works: Works = {
        (f"{store}, {state}", system, "first 20 rows"): lambda state=state: load(state).take(20)
        for state in STATES
    }
    in_turns(out, works, runs=1, warm_ups=0)


def many_columns(out: str, spark: SparkSession, folder: Path) -> None:
    import spark_de as de

    data = pa.table({f"c{n}": np.arange(100_000) for n in range(2000)})
    table = de.Table.create(folder, data.schema, local=True)
    table.append(data)
    files = table.files()["file_path"].to_pylist()
    table.update({"c0": "c0 + 1"})

    def ours(version: int) -> object:
        return spark.read.format("paimon_de").option("versionAsOf", version).load(table.path).schema

    works: Works = {
        ("2,000 columns", "Spark Parquet", "build the DataFrame"): lambda: spark.read.parquet(*files).schema,
        ("2,000 columns", "spark-de", "build the DataFrame, fresh"): partial(ours, 1),
        ("2,000 columns", "spark-de", "build the DataFrame, updated"): partial(ours, 2),
    }
    in_turns(out, works, runs=3, warm_ups=1)


def ours(out: str, scratch: str, given: str) -> None:
    import spark_de as de
    from benchmarks.on_spark import SparkDe
    from tests.support.servers.s3 import S3Server

    s3 = S3Server.at(json.loads(given)["login"]["endpoint_url"])
    spark = de.extend(start(SparkDe.settings(Path(scratch))))

    def load(folder: str, state: str, **options: Any) -> DataFrame:
        reader = spark.read.format("paimon_de").options(**options)
        if folder.startswith("s3:"):
            reader = reader.option("storageOptions", json.dumps(s3.storage_options))
        return reader.load(f"{folder}/default.db/{state}")

    for store, (folder, totals) in json.loads(given)["stores"].items():
        works = measure(out, "spark-de", store, partial(load, folder), totals)
        for (data, system, name), work in works.items() if store == "S3" else ():
            before = s3.bytes_read()
            blobs_before = s3.bytes_read(".blob")
            work()
            record = Recorder(out, system, data)
            record.note(f"{name}, bytes", value=s3.bytes_read() - before)
            record.note(f"{name}, BLOB bytes", value=s3.bytes_read(".blob") - blobs_before)
        first_rows(out, "spark-de", store, partial(load, folder))
    many_columns(out, spark, Path(scratch, "many"))


def java(out: str, scratch: str, given: str) -> None:
    plan = json.loads(given)
    login = plan["login"]
    settings = JavaPaimon.settings(Path(scratch)) | {"spark.driver.extraClassPath": plan["jars"]}
    for store, (folder, _) in plan["stores"].items():
        catalog = f"spark.sql.catalog.{store}"
        settings[catalog] = "org.apache.paimon.spark.SparkCatalog"
        settings[f"{catalog}.warehouse"] = (
            folder.replace("s3:", "s3a:") if store == "S3" else Path(folder).as_uri()
        )
        settings[f"{catalog}.cache-enabled"] = "false"  # spark.read too loads the table for each query
    s3 = {
        "endpoint": login["endpoint_url"],
        "endpoint.region": login["region"],
        "access.key": login["key"],
        "secret.key": login["secret"],
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }
    spark = start(settings | {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3.items()})

    def load(store: str, state: str) -> DataFrame:
        return spark.table(f"{store}.default.{state}")

    for store, (_, totals) in plan["stores"].items():
        measure(out, "Java Paimon", store, partial(load, store), totals)
        first_rows(out, "Java Paimon", store, partial(load, store))


def main(out: str, scratch: str) -> None:
    from benchmarks.launch import launch
    from spark_de.storage import Store
    from tests.support import environments
    from tests.support.servers.s3 import S3Server

    totals = {store: build(Path(scratch, store, "default.db"), rows) for store, rows in ROWS.items()}
    jars = map(environments.maven_jar, (environments.PAIMON_SPARK, *S3A))
    with S3Server() as s3:
        bucket = Store(s3.new_location(), s3.storage_options)
        local = Store(Path(scratch, "S3"))
        for file in local.walk():
            bucket.write(file.path, local.read(file.path))
        s3.configure(latency=0.02)
        stores = {"disk": (str(Path(scratch, "disk")), totals["disk"]), "S3": (bucket.root, totals["S3"])}
        given = {"stores": stores, "login": s3.storage_options, "jars": os.pathsep.join(map(str, jars))}
        launch("spark-de", "scans", out, scratch, "ours", json.dumps(given))
        launch("Java Paimon", "scans", out, scratch, "java", json.dumps(given))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(*sys.argv[1:])
    else:
        out, scratch, system, given = sys.argv[1:]
        {"ours": ours, "java": java}[system](out, scratch, given)
