"""The `paimon_de` format, through Spark's reader and writer."""

import datetime
import json
from contextlib import contextmanager

import pytest
from chispa import assert_df_equality
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

import spark_de as de
from spark_de.spark.source.data_source import PaimonDataSource
from tests.support.samples import make, rows

EVERY_TYPE = """
    SELECT true b, 1Y t, 2S s, 3 i, 4L l, 1.5F f, double('NaN') d, 12.34 dec_small,
        CAST('-1234567890123456789012345.6789' AS DECIMAL(38, 4)) dec_wide, '中文' text, X'00ff' bin,
        DATE '1500-03-01' day, TIMESTAMP '1969-12-31 23:59:59.999999' instant,
        TIMESTAMP_NTZ '9999-12-31 23:59:59.000001' wall, array(1, NULL) list, map('k', array(1.5D)) dict,
        named_struct('a', 1, 'b', array(named_struct('c', 'x'))) record
"""


def load(spark, path, **options):
    return spark.read.format("paimon_de").options(**options).load(path)


def save(frame, path, mode="append", **options):
    frame.write.format("paimon_de").mode(mode).options(**options).save(path)


def numbers(spark, path):
    table = make(path, "id long, v long", spark=spark, options={"target-file-row-num": 25})
    table.append({"id": range(100), "v": range(100)})
    return table


def test_every_spark_type_comes_back_through_each_reader(spark, path):
    one = spark.sql(EVERY_TYPE)
    frame = one.unionByName(spark.sql("SELECT 0 i"), allowMissingColumns=True)
    expected = frame.selectExpr("to_json(struct(*)) row")
    save(frame, path)
    table = de.Table(path, spark=spark)
    table.update({"record": "record", "dict": F.col("dict"), "instant": "instant"})
    for result in (load(spark, path), table.to_df(), table.to_df(one.columns)):
        assert result.dtypes == frame.dtypes
        assert_df_equality(result.selectExpr("to_json(struct(*)) row"), expected, ignore_row_order=True)


def test_variant_values_survive(spark, path):
    table = make(path, "id int, v variant", spark=spark)
    table.append(spark.sql("""SELECT 1 id, parse_json('{"a": [1, 2]}') v UNION ALL SELECT 2, NULL"""))
    assert rows(table.to_df().selectExpr("id", "to_json(v)")) == [(1, '{"a":[1,2]}'), (2, None)]


@pytest.mark.parametrize("pushdown", ["true", "false"])
def test_a_loaded_frame_keeps_its_rows_after_a_filtered_query(spark, path, pushdown):
    numbers(spark, path)
    spark.conf.set("spark.sql.python.filterPushdown.enabled", pushdown)
    try:
        frame = load(spark, path)
        assert frame.where("id < 10").count() == 10
        assert frame.count() == 100
        assert frame.where("id < 10").union(frame.where("id >= 95")).count() == 15
    finally:
        spark.conf.unset("spark.sql.python.filterPushdown.enabled")


def test_a_frame_is_pinned_and_options_choose_version_columns_and_rows(spark, path):
    table = numbers(spark, path)
    table.create_tag("first")
    pinned = load(spark, path, columns="v, `_ROW_ID`", where="id = 3")
    ours = table.to_df(["v", "_ROW_ID"], where="id = 3")
    table.update({"v": "-1"})
    assert rows(ours) == [(3, 3)]
    # Spark Connect resolves a `load` anew for every action.
    assert rows(pinned) == [(-1 if "connect" in type(spark).__module__ else 3, 3)]
    assert rows(load(spark, path, versionAsOf="first", where="id = 4")) == [(4, 4)]
    assert rows(load(spark, path, timestampAsOf="2999-01-01 00:00:00Z", where="id = 4")) == [(4, -1)]
    assert rows(load(spark, path + "$row_tracking", where="id = 30")) == [(30, -1, 30, 2)]
    assert rows(load(spark, path + "$snapshots").select("snapshot_id", "next_row_id")) == [(1, 100), (2, 100)]
    assert rows(load(spark, path, where="id < 0")) == []


def test_overwrite_replaces_the_table_or_only_the_written_partitions(spark, path):
    def frame(*tuples):
        return spark.createDataFrame(tuples, "v int, p string")

    save(frame((1, "a"), (2, "b"), (3, "a"), (4, None)), path, partition="p")
    table = de.Table(path)
    # Row ids are grouped by partition, though two tasks wrote to `a`.
    assert [p for (p,) in rows(table, ["p"])] == ["a", "a", "b", None]
    save(frame((5, "a")).select("p", "v"), path, "overwrite", partitionOverwriteMode="dynamic")
    assert sorted(rows(table)) == [(2, "b"), (4, None), (5, "a")]
    save(frame((6, "c")), path, "overwrite")
    assert rows(table, ["_ROW_ID", "v"]) == [(5, 6)]


@contextmanager
def setting(spark, key, value):
    spark.conf.set(key, value)
    try:
        yield
    finally:
        spark.conf.unset(key)


def test_a_write_obeys_the_sessions_overwrite_mode_and_branch(spark, path):
    table = make(path, "v int, p string", [(1, "a"), (2, "b")], partition_by="p")
    table.create_branch("trial")
    frame = spark.sql("SELECT 3 v, 'a' p")
    with setting(spark, "spark.sql.sources.partitionOverwriteMode", "DYNAMIC"):
        save(frame.limit(0), path, "overwrite")
        save(frame, path, "overwrite")
    assert sorted(rows(table)) == [(2, "b"), (3, "a")]
    with setting(spark, "spark.paimon.branch", "trial"):
        save(frame, path, "overwrite")
        with pytest.raises(Exception, match="spark_de.extend"):
            load(spark, path).collect()
    assert rows(de.Table(path, branch="trial")) == [(3, "a")]
    assert sorted(rows(table)) == [(2, "b"), (3, "a")]


def test_an_overwrite_conflicts_with_the_rows_that_its_frame_has_not_seen(spark, path):
    table = make(path, "id int", [(1,), (2,)], spark=spark)
    cleaned = table.to_df().where("id > 1").distinct()
    earlier = table.to_df(version=1)
    table.append({"id": [3]})
    with pytest.raises(de.CommitConflict, match="saw snapshot 1"):
        table.overwrite(cleaned)
    table.overwrite(table.to_df().where("id > 1").distinct())
    assert sorted(rows(table)) == [(2,), (3,)]
    table.overwrite(earlier)
    assert sorted(rows(table)) == [(1,), (2,)]


def test_a_failed_write_leaves_no_row_and_a_repeated_key_adds_none(spark, path):
    table = make(path, "id long", spark=spark)
    with pytest.raises(Exception, match="no good"):
        save(spark.range(4, numPartitions=2).selectExpr("IF(id = 3, raise_error('no good'), id) id"), path)
    assert table.version == 0
    for _ in range(2):
        save(spark.range(2).withColumn("extra", F.lit("x")), path, idempotencyKey="load-1", mergeSchema=True)
    assert rows(table) == [(0, "x"), (1, "x")]


def test_mistakes_in_options_are_named(spark, path):
    make(path, "id int, at timestamp", [(1, datetime.datetime(2026, 1, 1, 3))])
    for options, message in (
        ({"colums": "id"}, "Did you mean `columns`"),
        ({"pushdown": "true"}, "pushdown"),
        ({"where": "at < '2026-01-01 06:00'"}, "depends on the time zone"),
        ({"storageOptions": json.dumps(["secret"])}, "must be a JSON object"),
    ):
        with pytest.raises(PySparkException, match=message):
            load(spark, path, **options).collect()
    assert load(spark, path, where="at < '2026-01-01 06:00'", timeZone="Asia/Tokyo").count() == 0


def test_a_catalog_table_follows_the_table_and_is_never_written_by_mistake(spark, path):
    table = numbers(spark, path)
    spark.sql(f"CREATE TABLE numbers USING paimon_de LOCATION '{path}'")
    try:
        assert rows(spark.sql("SELECT count(*) FROM numbers WHERE id < 10")) == [(10,)]
        de.sql(spark, "DELETE FROM numbers WHERE id = 0")
        assert rows(spark.sql("SELECT count(*) FROM numbers")) == [(99,)]
        spark.table("numbers").createTempView("numbers")
        with pytest.raises(de.Error):
            de.sql(spark, "DELETE FROM numbers WHERE id = 1")  # it names the view
        spark.catalog.dropTempView("numbers")
        with pytest.raises(PySparkException, match="spark_de.sql"):
            spark.sql("CREATE TABLE copied USING paimon_de AS SELECT * FROM numbers")
    finally:
        de.sql(spark, "DROP TABLE numbers")
    assert table.count() == 99


@pytest.mark.parametrize(
    ("option", "value", "refused_by", "used_by"),
    [
        ("maxRowsPerTrigger", "5", "reader", "streamReader"),
        ("skipChangeCommits", "true", "reader", "streamReader"),
        ("commitUser", "nightly", "writer", "streamWriter"),
        ("idempotencyKey", "once", "streamWriter", "writer"),
    ],
)
def test_an_option_for_the_other_kind_of_job_is_refused(path, option, value, refused_by, used_by):
    make(path, "id long")
    schema = PaimonDataSource({"path": path}).schema()

    def plan(job):
        overwrite = [False] if job.lower().endswith("writer") else []
        getattr(PaimonDataSource({"path": path, option: value}), job)(schema, *overwrite)

    plan(used_by)
    with pytest.raises(Exception, match=f"The option `{option}`"):
        plan(refused_by)
