"""An action reads only what its query needs, and the DataFrame still behaves as any other."""

import datetime
import os
import shutil

import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import spark_de as de
from spark_de.internals.spark import is_remote
from tests.support import routes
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
def test_an_actions_plan_and_the_general_one_agree(table, query, monkeypatch):
    frame = query(table.to_df())
    found = frame.toArrow()
    assert frame.count() == len(found)
    routes.force("general", monkeypatch)
    assert query(table.to_df()).toArrow().to_pylist() == found.to_pylist()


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


def test_a_filter_on_the_clock_sees_one_time(spark, path):
    now = datetime.datetime.now(datetime.timezone.utc)
    moments = [(n, now + datetime.timedelta(days=n)) for n in (-2, 2)]
    frame = make(path, "id int, at timestamp", moments[:1], moments[1:], spark=spark).to_df()
    assert rows(frame.where(F.col("at") < F.current_timestamp()).select("id")) == [(-2,)]
    assert rows(frame.where("at > current_date()").select("id")) == [(2,)]


def test_a_filter_means_what_it_means_in_the_sessions_zone(spark, path):
    moment = datetime.datetime(2026, 1, 1, 5, tzinfo=datetime.timezone.utc)
    session = routes.in_new_york(spark)
    frame = make(path, "id int, at timestamp", [(1, moment)], spark=session).to_df()
    assert frame.where("at = '2026-01-01'").count() == 1
    assert frame.where("at = '2026-01-01 00:00:00Z'").count() == 0


TEXTS = [
    "a,b",
    "a",
    "b",
    "a)",
    "",
    "null",
    "x\ny",
    "],ReadSchema: (",
    "it's",
    "\\",
    "é #1",
    " a",
    "EqualTo(a,b)",
]


def test_text_that_looks_like_a_plan_stays_text(spark, path):
    frame = make(path, "id int, s string", *([row] for row in enumerate(TEXTS)), spark=spark).to_df()
    s = F.col("s")
    for place, text in enumerate(TEXTS):
        assert [row.id for row in frame.where(s == text).collect()] == [place]
        assert frame.where(~s.isin(text, "b") & ((s != "a") | s.isNull())).count() == len(
            set(TEXTS) - {text, "a", "b"}
        )
    assert [row.s for row in frame.where(s.isin(TEXTS[::2])).collect()] == TEXTS[::2]
    assert [row.s for row in frame.where(s.startswith("a,") | s.endswith(")")).collect()] == TEXTS[
        0:4:3
    ] + TEXTS[-1:]


def test_a_sample_and_random_values_do_not_depend_on_the_rest_of_the_query(spark, path, monkeypatch):
    groups = [[(n, n % 7) for n in range(start, start + 50)] for start in range(0, 200, 50)]
    frame = make(path, "id int, v int", *groups, spark=spark).to_df()
    train, test = frame.randomSplit([0.5, 0.5], seed=1)
    assert sorted(rows(train.select("id")) + rows(test.select("id"))) == [(n,) for n in range(200)]
    for drawn in (frame.sample(0.5, seed=1), frame.withColumn("v", F.rand(1))):
        whole = rows(drawn)
        assert rows(drawn.where("id >= 120")) == [row for row in whole if row[0] >= 120]
        with monkeypatch.context() as patch:
            routes.force("general", patch)
            assert rows(drawn.select("*")) == whole


def test_a_limit_keeps_the_first_rows_that_pass(table, route):
    frame = table.to_df().select("id")
    assert frame.take(6) == [(0,), (1,), (2,), (3,), (4,), (6,)]
    assert frame.offset(4).take(2) == [(4,), (6,)]
    assert frame.where("id % 2 = 1").take(3) == [(1,), (3,), (7,)]
    assert rows(frame.limit(5).where("id > 3")) == [(4,)]
    assert rows(frame.limit(2).union(frame.where("id = 7"))) == [(0,), (1,), (7,)]
    assert frame.limit(3).count() == 3


def test_each_use_of_a_table_gets_its_own_filter_and_columns(table):
    frame = table.to_df()
    few = frame.where("id < 2").select((F.col("id") + 6).alias("id"))
    assert rows(frame.join(few, "id").select("v")) == [(60,), (70,)]
    pivoted = frame.groupBy().pivot("p").sum("v")
    assert [row.asDict() for row in pivoted.collect()] == [{"x": 60, "y": 170}]
    ranked = frame.selectExpr("id", "row_number() OVER (ORDER BY id) AS place")
    assert rows(ranked.where("id = 7")) == [(7, 7)]


def test_a_filter_sees_nanoseconds_as_spark_does(spark, path):
    table = make(path, "id int, at timestamp_ntz(9)", spark=spark)
    table.append(pa.table({"id": [1, 2], "at": pa.array([1500, 5000], pa.timestamp("ns"))}))
    for test in ("=", "<=", ">"):
        frame = table.to_df().where(f"at {test} '1970-01-01 00:00:00.000001'").select("id")
        assert rows(frame) == [(2 if test == ">" else 1,)]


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


def test_a_cache_is_filled_with_its_own_rows_and_serves_no_wider_query(spark, path):
    frame = make(path, "id int, v int", [(1, 10)], [(2, 20)], spark=spark).to_df()
    some = frame.where("id = 2").select("v").cache()
    assert some.cache() is some and some.is_cached
    assert rows(some) == [(20,)]
    assert rows(frame) == [(1, 10), (2, 20)]
    shutil.rmtree(path)
    assert rows(some.selectExpr("v + 1")) == [(21,)]
    assert not some.unpersist().is_cached


@pytest.fixture
def remote(spark, s3):  # noqa: F811
    """Four groups of 0.5 MB a column."""
    login = s3.storage_options
    path = s3.new_location()
    schema = "id int, a binary, b binary, image blob"
    table = make(path, schema, options={"target-file-row-num": 1000}, storage_options=login)
    values = {name: [os.urandom(500) for _ in range(4000)] for name in ("a", "b", "image")}
    table.append({"id": range(4000), **values})
    return de.Table(path, spark=spark, storage_options=login).to_df(), values


NEEDING_ONE_GROUP = {
    "text": lambda frame: frame.where("id = 2500"),
    "Column": lambda frame: frame.where(F.col("id") == 2500),
    "renamed": lambda frame: frame.withColumn("key", F.col("id")).where(F.col("key").isin(2500, -1)),
    "above a join": lambda frame: frame.join(frame.select("id"), "id").where(F.col("id") == 2500),
    "above an aggregate": lambda frame: (
        frame.groupBy("id").agg(F.max("a").alias("a"), F.lit(None).alias("image")).where("id = 2500")
    ),
}


@pytest.mark.parametrize("query", NEEDING_ONE_GROUP.values(), ids=NEEDING_ONE_GROUP)
def test_an_action_fetches_only_the_groups_and_columns_of_its_query(remote, s3, query):  # noqa: F811
    frame, values = remote
    s3.reset()
    (row,) = query(frame).select("a", "image").collect()
    assert row.a == values["a"][2500] and row.image in (None, values["image"][2500])
    assert s3.bytes_read(".parquet") < 1.5 * 500 * 1000
    assert s3.bytes_read(".blob") < 0.2 * 500 * 1000


def test_a_count_fetches_nothing_and_a_limit_one_group(remote, s3):  # noqa: F811
    frame, values = remote
    s3.reset()
    assert frame.count() == frame.select("a").count() == 4000
    assert s3.bytes_read(".parquet") == 0
    assert [row.a for row in frame.select("a").take(3)] == values["a"][:3]
    assert s3.bytes_read(".parquet") < 1.5 * 500 * 1000


def test_what_is_left_after_pruning_decides_the_join(spark, path, capsys):
    table = make(path, "id long", spark=spark, options={"target-file-row-num": 500_000})
    table.append(pa.table({"id": pa.array(range(4_000_000))}))
    table.delete("id % 100000 = 0")
    for condition, is_broadcast in ((F.col("id") % 2 == 0, False), (F.col("id") < 400_000, True)):
        table.to_df().where(condition).join(spark.range(10**9), "id").explain()
        assert ("BroadcastHashJoin" in capsys.readouterr().out) == is_broadcast


@pytest.mark.parametrize(
    "condition",
    [
        "year(day) = 2026",
        "date_format(day, 'yyyy-MM') = '2026-01' AND id >= 0",
        "concat(p, month(day)) = 'it\\'s1'",
        "coalesce(p, '') RLIKE '^i|^$'",
        "upper(p) = 'NONE'",
    ],
)
def test_a_function_of_partition_columns_skips_partitions(spark, path, condition):
    values = [(0, "it's", datetime.date(2026, 1, 2)), (1, None, None), (2, "b", datetime.date(2025, 2, 3))]
    table = make(path, "id int, p string, day date", values, partition_by=["p", "day"], spark=spark)
    right = rows(spark.createDataFrame(values, "id int, p string, day date").where(condition))
    if not is_remote(spark):
        shutil.rmtree(os.path.join(table.path, "p=b"))
    assert rows(table.to_df().where(condition)) == right


def test_a_term_of_the_subset_on_a_partition_column_skips_partitions_without_spark(path):
    table = make(path, "id int, p string", [(0, "a"), (1, "b")], partition_by=["p"])
    shutil.rmtree(os.path.join(table.path, "p=b"))
    assert table.to_arrow(["id"], where="upper(p) = 'A'").to_pylist() == [{"id": 0}]


def test_two_actions_on_one_dataframe_agree_as_they_do_for_parquet(spark, table):
    frames = [rows.select("id", F.current_timestamp()) for rows in (spark.range(1), table.to_df())]
    theirs, ours = (frame.collect() == frame.collect() for frame in frames)
    assert ours == theirs
