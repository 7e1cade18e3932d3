"""The PySpark that Delta's users write, in an extended session."""

import os

import pytest
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import functions as F

import spark_de as de
from spark_de.sessions.sql import names
from tests.support.samples import make, rows


@pytest.fixture
def catalog(tmp_path):
    return de.Catalog(tmp_path / "warehouse")


@pytest.fixture
def extended(spark, catalog):
    yield de.extend(spark, catalog)
    del names.extended[spark]  # other tests share the session


@pytest.fixture
def table(catalog, tmp_path):
    folder = tmp_path / "warehouse" / "ml.db" / "t"
    return make(folder, "id int, day string", [(1, "mon"), (2, "tue")], partition_by=["day"])


def writer(spark, *given, columns="id, day"):
    values = ", ".join(map(repr, given))
    return spark.sql(f"SELECT * FROM VALUES {values} v({columns})").coalesce(1).write.format("paimon_de")


def test_the_default_mode_creates_a_table_and_never_touches_one(extended, catalog):
    writer(extended, (1, "mon")).format("paimon").partitionBy("day").saveAsTable("ml.new")
    writer(extended, (2, "tue")).mode("ignore").saveAsTable("ml.new")
    with pytest.raises(de.InvalidInput, match=r"already a table at ml\.new"):
        writer(extended, (3, "wed")).saveAsTable("ml.new")
    assert catalog.table("ml.new").partition_by == ["day"]
    assert rows(extended.table("ml.new")) == [(1, "mon")]
    assert extended.catalog.tableExists("ml.new") and not extended.catalog.tableExists("ml.other")


def test_a_first_write_that_fails_leaves_no_table(extended, path):
    with pytest.raises(Exception, match="boom"):
        extended.range(1).select(F.raise_error("boom").cast("int").alias("id")).write.save(
            path, format="paimon_de"
        )
    with pytest.raises(de.NotFound):
        _ = de.Table(path).schema


def test_overwrites_replace_what_they_say(extended, table):
    extended.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic")
    try:
        writer(extended, (3, "mon"), columns="a, b").insertInto("ml.t", overwrite=True)
        assert rows(table) == [(2, "tue"), (3, "mon")]
        writer(extended, (4, "tue")).mode("overwrite").option("replaceWhere", "id > 2").save(table.path)
        assert rows(table) == [(2, "tue"), (4, "tue")]
        replacing = writer(extended, ("x", "wed", 1.5), columns="id, day, score").option(
            "overwriteSchema", True
        )
        replacing.saveAsTable("ml.t", mode="overwrite")
    finally:
        extended.conf.unset("spark.sql.sources.partitionOverwriteMode")
    assert rows(table) == [("x", "wed", 1.5)]
    assert rows(extended.read.option("versionAsOf", 1).table("ml.t")) == [(1, "mon"), (2, "tue")]


def test_an_apps_version_is_written_once(extended, table):
    for version, extra in ((5, "first"), (4, "late")):
        batch = writer(extended, (version, "mon", 0), columns=f"id, day, {extra}").option("mergeSchema", True)
        batch.option("txnAppId", "loader").option("txnVersion", version).mode("append").saveAsTable("ml.t")
    assert rows(table) == [(1, "mon", None), (2, "tue", None), (5, "mon", 0)]


def test_write_to_creates_a_partitioned_table(extended, catalog):
    new = extended.sql("SELECT 1 id, 'mon' day").writeTo("ml.v2").using("paimon")
    new.partitionedBy(F.col("day")).tableProperty("comment", "by day").create()
    assert extended.sql("DESCRIBE DETAIL ml.v2").first().description == "by day"
    assert (rows(catalog.table("ml.v2")), catalog.table("ml.v2").partition_by) == ([(1, "mon")], ["day"])


def test_sql_takes_markers_and_dataframes_and_sees_new_columns_at_once(extended, table):
    table.rename_column("id", "n")
    table.add_column("score", "int")
    extended.sql(
        "MERGE INTO ml.t USING {new} s ON t.n = s.id WHEN MATCHED THEN UPDATE SET score = :score",
        args={"score": 7},
        new=extended.range(2),
    )
    assert rows(extended.sql("SELECT ml.t.n, score FROM ml.t WHERE day = {day}", day="mon")) == [(1, 7)]
    assert rows(extended.table("ml.t$snapshots").select("snapshot_id")) == [(1,), (2,)]


def test_everything_else_reaches_spark_untouched(extended, table, catalog):
    assert extended.sql("SELECT :all[1], '{}'", args={"all": F.array(F.lit(1), F.lit(2))}).first()[0] == 2
    assert extended.sql("SET spark.note=it's fine").first().value == "it's fine"
    with pytest.raises(AnalysisException, match="TABLE_OR_VIEW_NOT_FOUND"):
        extended.sql("SELECT * FROM ml.absent")
    extended.range(1).write.saveAsTable("sparks_own")
    try:
        extended.sql("INSERT INTO sparks_own SELECT id + 5 FROM ml.t")
        assert rows(extended.table("sparks_own")) == [(0,), (6,), (7,)]
        with pytest.raises(de.InvalidInput, match="Spark already has"):
            writer(extended, (1, "mon")).saveAsTable("sparks_own")
    finally:
        extended.sql("DROP TABLE sparks_own")
    assert catalog.tables() == ["ml.t"]


def test_a_table_with_a_path_gets_its_name_in_sparks_catalog(extended, path):
    writer(extended, (1, "mon")).option("path", path).saveAsTable("outside")
    try:
        de.Table(path).add_column("note", "string")
        assert rows(extended.table("outside")) == [(1, "mon", None)]
    finally:
        extended.sql("DROP TABLE outside")
    assert os.path.exists(path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda out: out.bucketBy(2, "id").mode("append"), "no `bucketBy`"),
        (lambda out: out.format("parquet").mode("append"), "is a Paimon table"),
        (lambda out: out.mode("overwrite").option("where", "id = 1"), "use `replaceWhere`"),
        (lambda out: out.mode("append").option("versionAsOf", 1), "`versionAsOf` is for reads"),
        (lambda out: out.mode("append").option("catalog", "elsewhere"), "`catalog` differs"),
    ],
)
def test_what_a_table_cannot_honour_is_refused(extended, table, write, message):
    with pytest.raises(de.Error, match=message):
        write(writer(extended, (1, "mon"))).saveAsTable("ml.t")
    assert table.version == 1


def test_an_option_of_writes_is_refused_in_a_read(extended, table):
    with pytest.raises(de.InvalidInput, match="`partition` is for writes"):
        extended.read.option("partition", "day=mon").table("ml.t")
    with pytest.raises(de.InvalidInput, match="`replaceWhere` is for writes"):
        extended.read.option("replaceWhere", "day = 'mon'").table("ml.t")
    assert extended.read.option("partition", "day").table("ml.t").columns == ["id", "day"]


def test_merge_into_names_its_alternatives_and_leaves_other_tables_to_spark(extended, table):
    source = extended.range(1)
    with pytest.raises(de.Unsupported, match="Use MERGE INTO"):
        source.mergeInto("ml.t", F.lit(True))
    assert type(source.mergeInto("elsewhere", F.lit(True))).__name__ == "MergeIntoWriter"


def test_a_clone_of_our_table_is_refused_by_name(extended, table):
    with pytest.raises(de.Unsupported, match="a clone"):
        extended.sql("CREATE TABLE copied SHALLOW CLONE ml.t VERSION AS OF 1")


def test_sparks_catalog_calls_know_our_names(extended, table):
    extended.catalog.refreshTable("ml.t")
    found = [extended.catalog.databaseExists(name) for name in ("ml", "default", "other")]
    assert found == [True, True, False]


def test_the_change_feed_agrees_with_changes_as_a_frame_and_as_a_stream(extended, table, catalog, tmp_path):
    table.update({"id": "id * 10"}, where="day = 'mon'")
    table.delete("id = 2")
    table.compact()
    columns = ["id", "_change_type", "_commit_version", "_ROW_ID", "_changed_columns"]
    feed = extended.sql("SELECT * FROM table_changes('ml.t', 2)").select(columns)
    expected = [
        (1, "update_preimage", 2, 0, ["id"]),
        (2, "delete", 3, 1, None),
        (10, "update_postimage", 2, 0, ["id"]),
    ]
    assert sorted(map(tuple, feed.collect())) == expected
    assert table.changes(1)["id"].to_pylist() == [10, 2]
    stream = extended.readStream.option("readChangeFeed", True).option("startingVersion", 2).table("ml.t")
    out = stream.select(columns).withColumnRenamed("_ROW_ID", "row").writeStream.format("paimon_de")
    query = out.trigger(availableNow=True).toTable("ml.feed", checkpointLocation=str(tmp_path / "checkpoint"))
    assert query.awaitTermination(120)
    assert sorted(rows(catalog.table("ml.feed"))) == expected


def test_without_the_extension_a_table_that_could_not_be_read_back_is_refused(spark, table):
    de.register(spark)
    with pytest.raises(PySparkException, match=r"spark_de\.extend"):
        writer(spark, (3, "wed")).option("path", table.path).saveAsTable("unreadable")
    assert not spark.catalog.tableExists("unreadable")
    assert table.count() == 2


def test_the_default_mode_leaves_a_folder_of_other_data_alone(extended, tmp_path):
    (tmp_path / "old" / "_delta_log").mkdir(parents=True)
    (tmp_path / "old" / "_delta_log" / "0.json").touch()
    with pytest.raises(de.InvalidInput, match="lies in the Delta table"):
        writer(extended, (1, "mon")).save(str(tmp_path / "old"))
    assert os.listdir(tmp_path / "old") == ["_delta_log"]


def test_a_database_that_both_catalogs_have_is_dropped_as_one(extended, table, catalog):
    extended.sql("CREATE DATABASE ml")
    with pytest.raises(de.InvalidInput, match="still has tables"):
        extended.sql("DROP DATABASE ml")
    extended.sql("DROP DATABASE ml CASCADE")
    assert catalog.databases() == [] and not extended.catalog.databaseExists("ml")


def test_each_batch_of_a_stream_gets_an_extended_session(extended, table, tmp_path):
    def upsert(batch, batch_id):
        batch.createOrReplaceTempView("batch")
        batch.sparkSession.sql("MERGE INTO ml.t USING batch b ON t.id = b.id WHEN MATCHED THEN DELETE")

    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "one.csv").write_text("1\n")
    stream = extended.readStream.schema("id int").csv(str(tmp_path / "in")).writeStream.foreachBatch(upsert)
    assert (
        stream.trigger(availableNow=True)
        .start(checkpointLocation=str(tmp_path / "mark"))
        .awaitTermination(120)
    )
    assert rows(table) == [(2, "tue")]


def test_a_login_reaches_neither_spark_as_sql_nor_the_schema_as_an_option(extended, path):
    with pytest.raises(de.InvalidInput, match="event log"):
        extended.sql(f"CREATE TEMP VIEW v USING paimon_de OPTIONS (path '{path}', storageOptions '{{}}')")
    with pytest.raises(Exception, match="every reader of the table"):
        writer(extended, (1, "mon")).format("paimon_de").option("fs.s3a.secret.key", "dummy").save(path)
    assert not os.path.exists(f"{path}/schema")
