"""Queries as PySpark users write them, on three shapes of table. spark-de and Java Paimon read the same files."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks import stores
from benchmarks.data import scalars
from benchmarks.measure import Recorder, Works, consume, in_turns
from benchmarks.targets import OURS, SHAPES
from benchmarks.turns import next_work


class Shape(NamedTuple):
    rows: int
    columns: int
    groups: int
    #: With a partition for each group, and a BLOB column.
    has_partitions: bool = False


_SIZES = (Shape(3_000_000, 25, 12), Shape(2_000_000, 42, 10), Shape(400_000, 102, 20, has_partitions=True))
#: The S3 server shares the two cores, so its tables have a fraction of the rows.
_S3_FRACTION = 10
_RUNS = {"disk": 5, "S3": 3}
_WARM_UPS = {"disk": 2, "S3": 1}
_KEY = 31_337


class Query(NamedTuple):
    """`run` gives an answer to check, or None if it keeps no rows."""

    name: str
    state: str
    run: Callable[[DataFrame], Any]


def _one_row(rows: DataFrame) -> list[int]:
    (row,) = rows.drop("image").where(F.col("id") == _KEY).collect()
    return [row.c0, row.c4]


def _aggregate(rows: DataFrame) -> int:
    sums = rows.where(F.col("c1") < 100).groupBy("c3").agg(F.sum("c4")).collect()
    return sum(each[1] for each in sums)


def _self_join(rows: DataFrame) -> int:
    few = rows.where(F.col("c1") < 10).select(F.col("c0").alias("id"))
    return int(rows.join(few, "id").agg(F.sum("c4")).collect()[0][0] or 0)


def _first_rows(rows: DataFrame) -> int:
    return len(rows.drop("image").take(20))


def _two_columns(rows: DataFrame) -> None:
    consume(rows.select("c0", "c4"))


def _all_columns(rows: DataFrame) -> None:
    consume(rows.drop("image"))


QUERIES = (
    Query("one row", "edited", _one_row),
    Query("filtered aggregate", "edited", _aggregate),
    Query("self-join", "edited", _self_join),
    Query("first 20 rows", "edited", _first_rows),
    *(Query("2 columns", state, _two_columns) for state in ("fresh", "updated", "deleted")),
    *(Query("all columns", state, _all_columns) for state in ("fresh", "updated")),
)


def build(warehouse: Path, name: str, shape: Shape, *, adopts: bool) -> dict[str, Any]:
    """A table for each state. `updated` has a new `c4`, `deleted` lacks 1% of the rows, and `edited` is both.

    Gives the right answers for `edited`.
    """
    import spark_de as de

    def copied(state: str, of: str) -> de.Table:
        return de.Table(
            shutil.copytree(warehouse / f"{name}_{of}", warehouse / f"{name}_{state}"), local=True
        )

    random = np.random.default_rng(0)
    ids = np.arange(shape.rows)
    group_rows = shape.rows // shape.groups
    keys = {"part": (ids // group_rows).astype(np.int32)} if shape.has_partitions else {}
    data = pa.table({"id": ids, **keys, **scalars(random, shape.rows, shape.columns - 1 - len(keys))})
    options = {"target-file-row-num": group_rows}
    fresh = de.Table.create(
        warehouse / f"{name}_fresh", data.schema, partition_by=list(keys), options=options, local=True
    )
    if shape.has_partitions:
        fresh.add_column("image", "blob")
        images = pa.array([random.bytes(10_000) if n % 200 == 0 else None for n in ids])
        fresh.append(data.append_column("image", images))
    else:
        fresh.append(data)
    copied("updated", "fresh").update({"c4": "c4 + 1"})
    copied("deleted", "fresh").delete("id % 100 = 0")
    copied("edited", "updated").delete("id % 100 = 0")
    if adopts:
        source = warehouse.parent / f"{name}_files"
        source.mkdir()
        for group in range(shape.groups):
            pq.write_table(data.slice(group * group_rows, group_rows), source / f"{group:02}.parquet")
        de.Table.adopt(warehouse / f"{name}_adopted", source, local=True)
    else:
        copied("indexed", "edited").create_index("id")
    return _answers(data)


def _answers(data: pa.Table) -> dict[str, Any]:
    ids, c0, c1, c4 = (data[name].to_numpy() for name in ("id", "c0", "c1", "c4"))
    c4 = c4 + 1
    is_live = ids % 100 != 0
    wanted = c0[is_live & (c1 < 10)]
    joined = wanted[(wanted < len(ids)) & (wanted % 100 != 0)]
    return {
        "one row": [int(c0[_KEY]), int(c4[_KEY])],
        "filtered aggregate": int(c4[is_live & (c1 < 100)].sum()),
        "self-join": int(c4[joined].sum()),
        "first 20 rows": 20,
    }


def measure(out: str, system: str, store: str, spark: SparkSession, answers: dict[str, Any]) -> None:
    adopted = [Query("2 columns", "adopted", _two_columns)] if (system, store) == (OURS, "disk") else []
    for shape in SHAPES:
        record = Recorder(out, system, f"{shape} on {store}")
        for query in (*QUERIES, *adopted):
            _time(record, store, spark, f"{shape}_{query.state}", query, answers[shape].get(query.name))
        if not adopted and store == "disk":
            next_work()  # keeps the turns in step


def _time(record: Recorder, store: str, spark: SparkSession, table: str, query: Query, right: Any) -> None:
    record.time(
        f"{query.name}, {query.state}",
        lambda number: query.run(spark.table(table)),
        check=lambda number, found: (found, right),
        runs=_RUNS[store],
        warm_ups=_WARM_UPS[store],
    )


def bytes_of_one_row(out: str, spark: SparkSession, plan: dict[str, Any]) -> None:
    import spark_de as de
    from tests.support.servers.s3 import S3Server

    s3 = S3Server.at(plan["login"]["endpoint_url"])

    def fetched(work: Callable[[], Any]) -> int:
        before = s3.bytes_read()
        work()
        return int(s3.bytes_read() - before)

    def by_column(name: str) -> None:
        _one_row(spark.table(name))

    def by_text(name: str) -> None:
        path = f"{plan['warehouses']['S3']}/default.db/{name}"
        table = de.Table(path, spark=spark, storage_options=plan["login"])
        table.to_df(where=f"id = {_KEY}").drop("image").collect()

    for shape in SHAPES:
        record = Recorder(out, OURS, f"{shape} on S3")
        for state in ("edited", "indexed"):
            for how, work in (("a Column", by_column), ("text", by_text)):
                record.note(
                    f"one row by {how}, {state}, bytes", value=fetched(partial(work, f"{shape}_{state}"))
                )


def many_columns(out: str, spark: SparkSession, folder: Path) -> None:
    import spark_de as de

    data = pa.table({f"c{n}": np.arange(100_000) for n in range(2000)})
    table = de.Table.create(folder, data.schema, local=True)
    table.append(data)
    files = table.files()["file_path"].to_pylist()

    def parquet() -> DataFrame:
        return spark.read.parquet(*files)

    def ours() -> DataFrame:
        return spark.read.format("paimon_de").load(table.path)

    works: Works = {
        ("2,000 columns", system, "2 columns"): lambda load=load: _two_columns(load())  # type: ignore[misc]
        for system, load in (("Spark Parquet", parquet), (OURS, ours))
    }
    in_turns(out, works, runs=3, warm_ups=1)


def take_part(out: str, scratch: str, system: str, given: str) -> None:
    plan = json.loads(given)
    sessions = stores.sessions(system, scratch, plan)
    for store, answers in plan["answers"].items():
        measure(out, system, store, sessions[store], answers)
    if system == OURS:
        if "S3" in plan["answers"]:
            bytes_of_one_row(out, sessions["S3"], plan)
        many_columns(out, sessions["disk"], Path(scratch, "many"))


def main(out: str, scratch: str, on: tuple[str, ...] = stores.STORES) -> None:
    answers: dict[str, Any] = {store: {} for store in on}
    for store in on:
        for name, shape in zip(SHAPES, _SIZES, strict=True):
            shape = shape._replace(rows=shape.rows // _S3_FRACTION) if store == "S3" else shape
            answers[store][name] = build(
                Path(scratch, store, "default.db"), name, shape, adopts=store == "disk"
            )
    stores.query_in_turns("scans", ("Java Paimon", OURS), out, scratch, answers=answers)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(sys.argv[1], sys.argv[2])
    else:
        take_part(*sys.argv[1:])
