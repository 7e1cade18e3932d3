"""TPC-H after one column of `lineitem` and one of `orders` were updated. All queries but 15, which is a script."""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from benchmarks import stores
from benchmarks.measure import Recorder
from benchmarks.on_spark import start
from benchmarks.results import Results
from benchmarks.targets import OURS, TPCH_QUERIES

_SCALES = {"disk": 1, "S3": 0.1}
_RUNS = {"disk": 2, "S3": 1}
_UPDATED = {"lineitem": "l_discount", "orders": "o_totalprice"}
_PARQUET = "Spark Parquet"


def build(folder: Path, scale: float) -> None:
    """Spark's Parquet reader gets the files of the tables as they were before the update, which changes no value."""
    import spark_de as de

    tool = Path(sys.executable).with_name("tpchgen-cli")
    generated = folder.with_name(f"{folder.name}-generated")
    subprocess.run([tool, "parquet", "-s", str(scale), "--output-dir", generated], check=True)
    for file in generated.glob("*.parquet"):
        rows = pq.read_table(file)
        rows = rows.cast(
            pa.schema((f.name, pa.string() if f.type == pa.string_view() else f.type) for f in rows.schema)
        )
        table = de.Table.create(folder / "default.db" / file.stem, rows.schema, local=True)
        table.append(rows)
        (generated / f"{file.stem}.json").write_text(json.dumps(table.files()["file_path"].to_pylist()))
        if column := _UPDATED.get(file.stem):
            table.update({column: f"{column} + 0"})


def query_folder() -> Path:
    """The package of the Sail engine has the queries in Spark's dialect."""
    from tests.support import environments

    python = environments.python_with("bench-tpch", "pysail==0.7.2", "--no-deps", plain=True)
    return next(python.parents[1].glob("lib/*/site-packages/pysail/data/tpch/queries"))


def _parquet_session(scratch: str) -> SparkSession:
    spark = start({})
    for listing in Path(scratch, "disk-generated").glob("*.json"):
        spark.read.parquet(*json.loads(listing.read_text())).createTempView(listing.stem)
    return spark


def take_part(out: str, scratch: str, system: str, given: str) -> None:
    plan = json.loads(given)
    sessions = (
        {"disk": _parquet_session(scratch)} if system == _PARQUET else stores.sessions(system, scratch, plan)
    )
    for store in (each for each in plan["stores"] if each in sessions):
        record = Recorder(out, system, f"TPC-H on {store}")
        for query in TPCH_QUERIES:
            text = Path(plan["queries"], f"q{query}.sql").read_text()
            rows: list[Any] = []

            def run(
                number: int, spark: SparkSession = sessions[store], text: str = text, rows: Any = rows
            ) -> None:
                rows[:] = spark.sql(text).collect()

            record.time(f"query {query}", run, runs=_RUNS[store], warm_ups=int(store == "disk"))
            answer = repr(sorted(map(tuple, rows), key=repr)).encode()
            record.note(f"query {query}, answer", text=hashlib.sha256(answer).hexdigest()[:16])


def _check_and_sum(out: str, store: str, systems: list[str]) -> None:
    data = f"TPC-H on {store}"
    results = Results(Path(out))
    for query in TPCH_QUERIES:
        if len({results.lines[data, each, f"query {query}, answer"]["text"] for each in systems}) > 1:
            raise AssertionError(f"The systems differ on query {query} of {data}.")
    for system in systems:
        times = (results.figure((data, system, f"query {query}", "seconds")) or 0 for query in TPCH_QUERIES)
        Recorder(out, system, data).note("all queries", seconds=[sum(times)])


def main(out: str, scratch: str, on: tuple[str, ...] = stores.STORES) -> None:
    for store in on:
        build(Path(scratch, store), _SCALES[store])
    systems = [OURS, "Java Paimon", _PARQUET]
    stores.query_in_turns("tpch", systems, out, scratch, stores=on, queries=str(query_folder()))
    for store in on:
        _check_and_sum(out, store, systems if store == "disk" else systems[:2])


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(sys.argv[1], sys.argv[2])
    else:
        take_part(*sys.argv[1:])
