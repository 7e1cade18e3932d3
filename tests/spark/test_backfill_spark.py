import os
import signal
import time
import uuid
from collections.abc import Iterator

import pandas as pd
import pyarrow.compute as pc
import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import spark_de as de
from tests.support.tables import filled, numbers, tuples, with_slots


def test_workers_share_one_large_group_and_load_the_model_once(spark, path, tmp_path):
    filled(path, 10_000)
    table, loads = de.Table(path, spark=spark), tmp_path / "loads"
    loads.mkdir()

    class Model:
        def __init__(self):
            (loads / f"{os.getpid()} {uuid.uuid4()}").touch()

        def __call__(self, batch):
            return pc.multiply(batch["v"], 10)

    table.backfill("x", Model, inputs=["v"], dtype="bigint", batch_size=500)
    workers = [each.name.split()[0] for each in loads.iterdir()]
    assert 0 < len(workers) == len(set(workers)) and str(os.getpid()) not in workers
    assert table.count("x = v * 10") == 10_000


def test_a_worker_names_the_bad_row_and_a_refresh_resumes(spark, path):
    filled(path, 3, 3)
    table = de.Table(path, spark=spark)

    def refresh(function, version):
        table.define_column("w", function, inputs=["v"], version=version)
        return table.refresh_columns({"w": function})

    with pytest.raises(de.InvalidInput, match="`_ROW_ID` 4 with ZeroDivisionError"):
        refresh(lambda b: [v + 0 // (v - 4) for v in b["v"].to_pylist()], None)
    refresh(lambda b: pc.if_else(pc.less(b["v"], 3), -1, b["v"]), None)
    table.update_by_row_id({"_ROW_ID": [1], "v": [50]})
    table.append(numbers([6]))
    assert refresh(lambda batch: batch["v"], "1").rows_updated == 2
    assert tuples(table, "w") == [(-1,), (50,), (-1,), (3,), (4,), (5,), (6,)]


@pytest.mark.parametrize("cause", [KeyboardInterrupt, de.InvalidInput])
def test_an_interrupt_or_an_error_ends_the_calls_on_all_workers(spark, path, tmp_path, cause):
    filled(path, 500, 500)
    table = de.Table(path, spark=spark)
    calls = tmp_path / "calls"
    calls.mkdir()
    armed = tmp_path / "armed"
    armed.touch()
    driver = os.getpid()

    def model(batch):
        first = batch["v"][0].as_py()
        if armed.exists() and first == 15 and cause is not KeyboardInterrupt:
            raise OSError("out of memory")
        if armed.exists() and first == 15:
            os.kill(driver, signal.SIGUSR1)
        time.sleep(0.2 * armed.exists())
        (calls / f"{first} {uuid.uuid4()}").touch()
        return batch["v"]

    def interrupt(number, frame):
        raise KeyboardInterrupt

    call = {"inputs": ["v"], "batch_size": 5, "checkpoint": True, "version": "1"}
    handler = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(cause) as raised:
            table.backfill("w", model, **call)
    finally:
        signal.signal(signal.SIGUSR1, handler)
    assert cause is KeyboardInterrupt or 'raise OSError("out of memory")' in str(raised.value)
    assert spark.range(0, 2, 1, 2).count() == 2  # it has to wait for the slots
    assert len(list(calls.iterdir())) < 60
    armed.unlink()
    table.backfill("w", model, **call | {"batch_size": 500})
    assert table.count("w = v") == 1000
    assert [len(list(calls.glob(f"{first} *"))) for first in (0, 5, 10)] == [1, 1, 1]


def test_a_pandas_udf_is_a_function_and_brings_its_type(spark, path):
    table = filled(path, 3, 3)
    loads = []

    @F.pandas_udf("string")
    def joined(left: pd.Series, right: pd.Series) -> pd.Series:
        return (left + right).astype(str)

    @F.pandas_udf("a bigint, b bigint")
    def streamed(batches: Iterator[pd.Series]) -> Iterator[pd.DataFrame]:
        loads.append(1)
        for values in batches:
            yield pd.DataFrame({"a": values, "b": -values})

    @F.pandas_udf("bigint")
    def greedy(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        yield pd.concat(list(batches))

    with_slots(table, 1)
    table.define_column("text", joined, inputs=["id", "v"])
    table.refresh_columns({"text": joined})
    table.backfill(["a", "b"], streamed, inputs=["v"], batch_size=2)
    table.backfill("w", greedy, inputs=["v"], batch_size=2)
    assert tuples(table, "text", "a", "b", "w") == [(str(2 * n), n, -n, n) for n in range(6)]
    assert loads == [1]
    with pytest.raises(de.Unsupported, match="with_column"):
        table.backfill("w", F.udf(lambda v: v, "bigint"), inputs=["v"])


def test_with_column_takes_windows_and_udfs(spark, path):
    filled(path, 2, 2)
    table = de.Table(path, spark=spark)
    table.with_column("mean", F.avg("v").over(Window.partitionBy(F.col("id") % 2)))
    table.with_column("word", F.udf(lambda v: f"<{v}>", "string")("mean"))
    assert tuples(table, "mean", "word") == [(1.0, "<1.0>"), (2.0, "<2.0>")] * 2
    with pytest.raises(de.Unsupported, match="`gpus` needs a cluster"):
        table.backfill("w", lambda batch: batch["v"], inputs=["v"], gpus=1)


def test_a_declared_column_may_be_any_row_wise_sql(spark, path):
    filled(path, 2, 2)
    table = de.Table(path, spark=spark)
    table.define_column("list", "transform(sequence(0, v), id -> id * 2)")
    table.rename_column("v", "value")
    table.refresh_columns(where="id > 0")
    table.update({"value": "1", "id": "9"}, where="id = 3")
    assert table.refresh_columns().rows_updated == 2
    assert (tuples(table, "list"), table.stale_columns()) == (
        [([0],), ([0, 2],), ([0, 2, 4],), ([0, 2],)],
        {},
    )
    for sql in ("id + rand()", "max(id)", "explode(array(id))", "id + unix_timestamp()"):
        with pytest.raises(de.InvalidInput):
            table.define_column("x", sql)


def test_sparks_ui_names_a_backfill_after_the_users_own_description(spark, path):
    table = de.Table.create(path, "id int", spark=spark)
    table.append({"id": [1]})

    def description(row):
        from pyspark import TaskContext

        return TaskContext.get().getLocalProperty("spark.job.description")

    spark.sparkContext.setJobDescription("nightly")
    try:
        table.backfill("job", description, inputs=["id"], dtype="string", batch_format="row")
        assert spark.sparkContext.getLocalProperty("spark.job.description") == "nightly"
    finally:
        spark.sparkContext.setJobDescription(None)
    assert table.to_arrow()["job"].to_pylist() == [f"nightly (spark-de: backfill of job in {path})"]
