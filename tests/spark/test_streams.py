import shutil
from pathlib import Path

import pytest

import spark_de as de
from tests.support.samples import make, rows


def start(spark, source, sink, **options):
    stream = spark.readStream.format("paimon_de").options(**options).load(source)
    return (
        stream.writeStream.format("paimon_de").option("checkpointLocation", sink + "-checkpoint").start(sink)
    )


def drain(query, times=1):
    try:
        for _ in range(times):
            query.processAllAvailable()
    finally:
        query.stop()


def test_each_appended_row_arrives_once_across_restarts_and_replays(spark, path):
    source, sink = make(path, "id int, v int", [(1, 0), (2, 0)]), path + "-sink"
    drain(start(spark, path, sink), times=3)
    copy = de.Table(sink)
    assert (rows(copy), copy.version) == ([(1, 0), (2, 0)], 1)

    # Spark replays a batch whose end it did not record.
    shutil.rmtree(Path(sink + "-checkpoint") / "commits")
    source.append({"id": [3], "v": [0]})
    source.compact()
    drain(start(spark, path, sink))
    assert (rows(copy), copy.version) == ([(1, 0), (2, 0), (3, 0)], 2)


def test_a_change_stops_the_stream_until_it_is_told_to_skip_such_commits(spark, path):
    source, sink = make(path, "id int, v int", [(1, 0)]), path + "-sink"
    drain(start(spark, path, sink))
    source.update({"v": "9"})
    source.append({"id": [2], "v": [0]})
    with pytest.raises(Exception, match="updated `v`"):
        drain(start(spark, path, sink))
    drain(start(spark, path, sink, skipChangeCommits=True))
    assert rows(de.Table(sink)) == [(1, 0), (2, 0)]


def test_a_named_stream_with_a_new_checkpoint_drops_no_batch(spark, path):
    sink = path + "-sink"
    for number in (1, 2):
        make(f"{path}-{number}", "id int", [(number,)])
        stream = spark.readStream.format("paimon_de").load(f"{path}-{number}")
        options = {"commitUser": "loader", "checkpointLocation": f"{path}-checkpoint-{number}"}
        drain(stream.writeStream.format("paimon_de").options(**options).start(sink))
    assert rows(de.Table(sink)) == [(1,), (2,)]


def test_a_rate_limit_cuts_batches_where_spark_allows_one(spark, path):
    make(path, "id int", [(n,) for n in range(5)])
    if spark.version >= "4.2":
        drain(start(spark, path, path + "-sink", maxRowsPerTrigger=3))
        assert de.Table(path + "-sink").history()["rows_inserted"].to_pylist() == [2, 3]
    else:
        with pytest.raises(Exception, match="needs Spark 4.2"):
            drain(start(spark, path, path + "-sink", maxRowsPerTrigger=3))
