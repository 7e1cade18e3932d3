"""What a Spark task is sent."""

import os
import pickle
import threading
from functools import partial

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import spark_de as de
from spark_de.spark.runner import parts
from spark_de.spark.runner.spark_runner import SparkRunner, for_each_partition


def test_what_tasks_share_is_sent_once():
    model = {"weights": os.urandom(2**20)}

    def score(number):
        return model["weights"][number]

    shared, own = parts.pack([partial(score, number) for number in range(64)])
    assert len(shared) + sum(map(len, own)) < 1.05 * 2**20
    assert bytes(parts.unpack(pickle.loads(shared), each)() for each in own) == model["weights"][:64]


@pytest.mark.parametrize("size", [10, 2**18])
def test_each_task_runs_alone_and_results_keep_their_order(spark, size):
    def task(data):
        from pyspark import TaskContext

        return TaskContext.get().partitionId(), data[0]

    tasks = [partial(task, bytes([number]) * size) for number in range(5)]
    assert SparkRunner(spark).run(tasks) == [(number, number) for number in range(5)]


def test_large_parts_stay_out_of_the_function_that_every_task_gets(spark, monkeypatch):
    from pyspark import cloudpickle

    sizes = []
    monkeypatch.setattr(
        type(spark.range(1)),
        "mapInArrow",
        lambda frame, run, schema, **more: sizes.append(len(cloudpickle.dumps(run))),
    )
    parts.map_parts(spark, [os.urandom(2**18) for _ in range(8)], print, "n int")
    assert sizes[0] < 2**14


def test_work_that_cannot_be_sent_is_refused_with_the_fix():
    with pytest.raises(de.InvalidInput, match="local=True"):
        parts.pack([threading.Lock()])


def test_the_batch_byte_limit_is_lifted_only_where_no_value_can_be_long(spark):
    key = "spark.sql.execution.arrow.maxBytesPerBatch"

    def limit(frame):
        def seen(batches):
            from pyspark import TaskContext

            return TaskContext.get().getLocalProperty(key)

        (found,) = for_each_partition(frame, seen)
        return found

    numbers = spark.range(3, numPartitions=1)
    ours = parts.map_parts(spark, [0], lambda part: [pa.record_batch({"id": [1]})], "id long")
    assert limit(numbers) == limit(ours) == str(2**31 - 1)
    assert limit(numbers.selectExpr("string(id)")) is None
    assert limit(numbers.mapInArrow(lambda batches: batches, "id long")) is None
    assert limit(numbers.select(F.udf(lambda n: n, "long")("id"))) is None
    own = spark.newSession()
    own.conf.set(key, "1000")
    assert limit(own.range(3, numPartitions=1)) == "1000"
