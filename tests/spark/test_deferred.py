"""A table's DataFrame learns its query before it is built, and still behaves as any other DataFrame."""

import datetime
import os
import shutil

import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import spark_de as de
from spark_de.spark.frames import deferred
from tests.support.samples import make, rows
from tests.support.servers.s3 import s3  # noqa: F401

DDL = "id int, p string, v long, `a.b` char(3), image blob"
ROWS = [(n, "xy"[n // 4], 10 * n, "ab ", b"%d" % n) for n in range(8) if n != 5]


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    before = [(n, "xy"[n // 4], 0, "ab", b"%d" % n) for n in range(8)]
    path = str(tmp_path_factory.mktemp("pending") / "table")
    table = make(path, DDL, before[:4], before[4:], partition_by=["p"])
    table.update({"v": "id * 10"})
    table.delete("id = 5")
    return de.Table(path, spark=spark)


QUERIES = {
    "all": lambda frame: frame,
    "filter on a column that is left out": lambda frame: frame.where("v > 20 AND p = 'y'").select(
        "image", "id"
    ),
    "two of each": lambda frame: (
        frame.select(["v", "id", "`a.b`"]).filter("id > 1").drop("id").where("v < 70")
    ),
    "padded": lambda frame: frame.drop("p", "image").where("`a.b` = 'ab'"),
    "partitions alone": lambda frame: frame.where("upper(p) = 'Y'").select("v"),
    "no row": lambda frame: frame.where("p = 'z'").select("v"),
    "BLOB in the filter": lambda frame: frame.where("length(image) = 1 AND id != 2").select("id"),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_the_narrow_frame_and_the_whole_one_agree(table, query):
    frame = query(table.to_df())
    narrow = deferred.for_all_columns(frame)
    assert not deferred.is_deferred(narrow)
    found = sorted(rows(narrow))
    assert frame.count() == len(found)
    assert found == sorted(rows(frame.alias("whole")))
    assert narrow.schema == frame.schema


def test_it_is_a_dataframe_for_every_other_use(spark, table):
    frame = table.to_df()
    ids = frame.select("id")
    assert isinstance(ids, DataFrame) and ids.sparkSession is spark
    assert rows(frame) == ROWS
    assert ids.first() == (0,)
    assert rows(ids.where("v = 70")) == [(7,)]  # Spark looks behind the select
    assert rows(ids.where(frame.v == 60)) == [(6,)]
    assert rows(ids.orderBy(F.desc("v")).limit(1)) == [(7,)]
    assert rows(frame.select("ID", "id").where("v = 10")) == [(1, 1)]
    assert frame.drop("nothing", "image").columns == ["id", "p", "v", "a.b"]
    other = table.to_df().select("v")
    assert spark.range(15).join(other, F.col("id") == other.v).count() == 2
    assert rows(ids.where("id < 2").mapInArrow(lambda batches: batches, "id int")) == [(0,), (1,)]
    assert hasattr(table.to_df(), "nothing") == hasattr(spark.range(1), "nothing")
    for wrong in (
        lambda: frame.select("nothing"),
        lambda: frame.where("nothing = 1"),
        lambda: frame.where("id"),
    ):
        with pytest.raises(AnalysisException):
            _ = wrong().schema


def test_a_filter_that_could_change_its_mind_is_left_to_spark(table):
    frame = table.to_df()
    assert deferred.is_deferred(frame.where("id = 1"))
    for condition in ("rand(1) < 0.5", "current_date() > '2020-01-01'", "timestamp('2026-01-01') IS NULL"):
        assert not deferred.is_deferred(frame.where(condition))


def test_a_filter_means_what_it_meant_in_the_zone_in_which_it_was_given(spark, path):
    moment = datetime.datetime(2026, 1, 1, tzinfo=datetime.timezone.utc)
    frame = make(path, "id int, at timestamp", [(1, moment)], spark=spark).to_df()
    assert not deferred.is_deferred(frame.where("at = '2026-01-01'"))
    assert frame.where("at = '2026-01-01 00:00:00Z'").count() == 1


def test_a_filter_sees_nanoseconds_as_spark_does(spark, path):
    table = make(path, "id int, at timestamp_ntz(9)", spark=spark)
    table.append(pa.table({"id": [1, 2], "at": pa.array([1500, 5000], pa.timestamp("ns"))}))
    for test in ("=", "<=", ">"):
        frame = table.to_df().where(f"at {test} '1970-01-01 00:00:00.000001'").select("id")
        assert rows(frame) == rows(frame.alias("whole")) == [(2 if test == ">" else 1,)]


def test_a_filter_on_partitions_treats_null_padding_and_errors_as_spark_does(spark, path):
    data = [(1, "kg", 0), (2, None, 1), (3, "g", None)]
    frame = make(path, "id int, unit char(4), n int", data, spark=spark, partition_by=["unit", "n"]).to_df()
    right = {"unit = 'kg'": [1], "NOT unit = 'kg'": [3], "length(unit) = 4": [1, 3], "n + 1 IS NULL": [3]}
    for text, keys in right.items():
        assert sorted(row.id for row in frame.where(text).select("id").collect()) == keys
        assert frame.where(text).count() == len(keys)
    with pytest.raises(PySparkException, match="DIVIDE_BY_ZERO"):
        frame.where("1 / n > 0").count()


def test_it_stays_on_its_snapshot_even_when_that_has_expired(spark, path):
    table = make(path, "id int", [(1,)], spark=spark)
    frame = table.to_df()
    table.append({"id": [2]})
    table.expire_snapshots(retain_min=1, retain_max=1)
    assert len(table.history()) == 1
    assert rows(frame.where("id > 0")) == [(1,)]
    assert frame.count() == 1


def test_a_count_fills_the_cache_and_later_queries_use_it(spark, path):
    frame = make(path, "id int, v int", [(1, 10), (2, 20)], spark=spark).to_df()
    assert frame.cache().count() == 2
    shutil.rmtree(path)
    assert rows(frame.where("id = 2").select("v")) == [(20,)]
    frame.unpersist()


def test_an_action_fetches_only_the_groups_and_columns_of_its_query(spark, s3):  # noqa: F811
    options = {"target-file-row-num": 1000}
    path = s3.new_location()
    schema = "id int, a binary, b binary, image blob"
    table = make(path, schema, options=options, storage_options=s3.storage_options)
    values = {name: [os.urandom(500) for _ in range(4000)] for name in ("a", "b", "image")}
    table.append({"id": range(4000), **values})
    frame = de.Table(path, spark=spark, storage_options=s3.storage_options).to_df()
    s3.reset()
    assert frame.count() == 4000
    assert s3.bytes_read() == 0
    assert rows(frame.where("id = 2500").select("a", "image")) == [(values["a"][2500], values["image"][2500])]
    assert s3.bytes_read(".parquet") < 1.5 * 500 * 1000
    assert s3.bytes_read(".blob") < 0.2 * 500 * 1000
