"""Names, views, errors and a table's DataFrame mean what they mean for Spark's own tables."""

import os
import pickle

import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import spark_de as de
from tests.support.samples import make, rows


@pytest.fixture
def session(spark, tmp_path):
    remote = os.environ.get("SPARK_DE_TEST_REMOTE")
    session = SparkSession.builder.remote(remote).create() if remote else spark.newSession()
    session.conf.set("spark.sql.shuffle.partitions", "2")
    return de.extend(session, de.Catalog(tmp_path))


@pytest.fixture
def table(tmp_path):
    return make(tmp_path / "db.db" / "t", "id int comment 'the key', score int", [(1, 9)], [(2, 1)])


def ids(frame):
    return sorted(row[0] for row in frame.collect())


def test_a_qualifier_reaches_the_table_of_its_own_database(session, tmp_path):
    users = make(tmp_path / "prod.db" / "users", "id int, v int", [(1, 0), (2, 0), (3, 0)])
    make(tmp_path / "stage.db" / "users", "id int, v int", [(2, 7)])
    test = "EXISTS (SELECT 1 FROM stage.users WHERE stage.users.id = prod.users.id)"
    found = session.sql(f"SELECT prod.users.*, users._ROW_ID FROM prod.users WHERE {test}")
    assert rows(found) == [(2, 0, 1)]
    session.sql("""MERGE INTO prod.users USING stage.users ON prod.users.id = stage.users.id + 1
                   WHEN MATCHED THEN UPDATE SET prod.users.v = stage.users.v""")
    session.sql(f"DELETE FROM prod.users WHERE {test}")
    session.sql("WITH users AS (SELECT 1 id) DELETE FROM prod.users WHERE id IN (SELECT id FROM users)")
    assert rows(users) == [(3, 7)]
    with pytest.raises(AnalysisException, match="AMBIGUOUS"):
        session.sql("SELECT users.id FROM prod.users JOIN stage.users ON prod.users.v = stage.users.v")


def test_after_use_a_bare_name_is_never_of_the_database_before(session, table, tmp_path):
    session.sql(f"CREATE TABLE only_sparks USING parquet LOCATION '{tmp_path}/p' AS SELECT 100 id")
    try:
        session.range(1).createTempView("near")
        session.sql("USE db")
        assert session.catalog.currentDatabase() == "db"
        assert ids(session.sql("SELECT id FROM t UNION ALL TABLE near")) == [0, 1, 2]
        for text in (
            "SELECT * FROM only_sparks",
            "DROP TABLE only_sparks",
            "INSERT INTO only_sparks VALUES (1)",
        ):
            with pytest.raises(de.NotFound):
                session.sql(text)
        for text in (
            "CREATE TABLE k (id INT) USING parquet",
            "CREATE VIEW k AS SELECT 1",
            "CREATE DATABASE paimon.k COMMENT 'would be lost'",
            "SELECT current_schema()",
        ):
            with pytest.raises(de.Unsupported):
                session.sql(text)
        with pytest.raises(de.Unsupported):
            session.range(1).write.format("parquet").saveAsTable("k")
        session.sql("DROP TABLE IF EXISTS only_sparks")
        session.catalog.setCurrentDatabase("default")
        assert ids(session.table("only_sparks")) == [100]
    finally:
        session.sql("DROP TABLE default.only_sparks")


def test_tables_are_found_in_every_form_of_query(session, table):
    session.sql("DECLARE name = 'db.t'")
    session.sql("DECLARE top INT")
    session.sql("SET VAR top = (SELECT max(id) FROM db.t)")
    for text in (
        "FROM range(3) |> JOIN db.t USING (id)",
        "TABLE db.t |> UNION TABLE db.t",
        "WITH c AS (SELECT 1) FROM db.t SELECT id",
        "SELECT id FROM IDENTIFIER('db' || '.t') WHERE id <= top",
        "SELECT IDENTIFIER('id') FROM IDENTIFIER(name)",
        "SELECT t.id FROM db.t TABLESAMPLE (100 PERCENT)",
    ):
        assert ids(session.sql(text)) == [1, 2], text
    assert "MapInArrow" in session.sql("EXPLAIN SELECT id FROM db.t").first()[0]


def test_a_variable_may_name_a_table(session, table):
    session.sql("SET short = t")
    assert ids(session.sql("SELECT id FROM db.${short}")) == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "BEGIN DROP TABLE IF EXISTS db.t; END",
        "EXECUTE IMMEDIATE 'DELETE FROM db.t'",
        "CREATE TEMPORARY FUNCTION most() RETURNS INT RETURN (SELECT max(id) FROM db.t)",
        "CREATE TABLE twin LIKE db.t USING parquet",
        "FROM range(3) INSERT INTO db.t SELECT id, id",
        "CREATE VIEW lasting AS SELECT * FROM db.t",
        "SELECT input_file_name() FROM db.t",
        "DELETE FROM db.t WHERE",
        "SELECT t.id, db.t.score FROM (SELECT 1 id, named_struct('id', 7) t) JOIN db.t USING (id)",
        "INSERT OVERWRITE db.t WITH (a = 'b') SELECT 1, 2",
        "ALTER TABLE db.t RECOVER PARTITIONS",
    ],
)
def test_what_cannot_be_resolved_is_refused_and_not_called_missing(session, table, text):
    with pytest.raises(de.Unsupported):
        session.sql(text)
    assert table.count() == 2


def test_a_view_follows_its_table_until_it_is_replaced(session, table):
    session.table("db.t").createOrReplaceTempView("named")
    session.read.format("paimon_de").load(table.path).createTempView("loaded")
    session.sql("USE db")
    session.sql("CREATE TEMP VIEW t(key, n) AS SELECT * FROM t WHERE id > 1")
    session.sql("CREATE TEMP VIEW above AS SELECT id FROM named")
    session.sql("USE default")
    session.sql("INSERT INTO db.t VALUES (3, 0)")
    table.add_column("later", "int")
    assert ids(session.sql("SELECT id FROM above")) == ids(session.table("loaded")) == [1, 2, 3]
    assert rows(session.sql("SELECT t.key, n FROM t")) == [(2, 1), (3, 0)]
    assert session.table("named").columns == ["id", "score"]
    session.table("named").where("id = 1").createOrReplaceTempView("named")
    table.delete("id = 2")
    assert ids(session.sql("TABLE named")) == [1]
    with pytest.raises(AnalysisException, match="RECURSIVE_VIEW"):
        session.sql("CREATE OR REPLACE TEMP VIEW t AS SELECT id FROM db.t x JOIN t ON id = key")
    session.sql("DROP TABLE db.t")
    session.sql("DROP VIEW t")
    assert not session.catalog.tableExists("t")


def test_a_frame_has_its_qualifier_and_comments_and_no_other_column(session, table, route):
    for frame in (session.table("db.t"), session.read.option("versionAsOf", 2).table("db.t")):
        assert frame.schema["id"].metadata == {"comment": "the key"}
        assert ids(frame.where(F.expr("t.score > 5")).select("t.id")) == [1]
        for name in ("length", "size", "start", "row", "_metadata.row_index"):
            with pytest.raises(AnalysisException):
                frame.where(f"{name} < 15").count()
    with pytest.raises(de.Unsupported, match="input_file_name"):
        session.table("db.t").where(F.col("id") > 0).withColumn("file", F.input_file_name())


def test_a_later_step_may_use_a_column_that_the_select_left_out(session, table):
    frame = session.sql("SELECT id FROM db.t")
    table.append({"id": [3], "score": [0]})
    assert frame.orderBy("score").first() == (2,)
    assert ids(frame.withColumn("n", F.lit(1)).where(F.col("score") > 5)) == [1]
    with pytest.raises(AnalysisException):
        frame.where("score > nothing").count()


def test_the_order_of_rows_does_not_depend_on_the_columns(spark, path, monkeypatch):
    monkeypatch.setattr("spark_de.spark.frames.routes._MOST_BYTES_HERE", 10_000)
    table = make(path, "id int, text string, n int", spark=spark)
    for part in (range(100), range(100, 400), range(400, 600)):
        table.append(pa.table({"id": part, "text": [f"{n} {hex(7**n % 10**90)}" for n in part]}))
    frame = table.to_df().where("id >= 50")
    by_id = [row.id for row in frame.select("id").collect()]
    assert by_id == list(range(50, 600))
    assert by_id == [int(row.text.split()[0]) for row in frame.select("text").collect()]
    assert by_id == [row[0] for row in frame.select(F.col("id") + 0).collect()]


def test_a_correlated_subquery_works_after_a_delete(spark, path, parquet_route):
    table = make(path, "id int, k int", [(1, 3), (2, 3)], [(3, 4)], spark=spark)
    table.delete("id = 1")
    query = "SELECT id, (SELECT max(r.id) FROM range(9) r WHERE r.id = t.k) FROM {t} t"
    assert rows(spark.sql(query, t=table.to_df())) == [(2, 3), (3, 4)]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("spark.sql.execution.arrow.maxRecordsPerBatch", "-1"),
        ("spark.sql.execution.arrow.maxRecordsPerBatch", "0"),
        ("spark.sql.execution.arrow.useLargeVarTypes", "true"),
        ("spark.sql.ansi.enforceReservedKeywords", "true"),
        ("spark.sql.ansi.doubleQuotedIdentifiers", "true"),
        ("spark.sql.parser.quotedRegexColumnNames", "true"),
        ("spark.sql.caseSensitive", "true"),
    ],
)
def test_no_setting_breaks_a_read(session, tmp_path, route, key, value):
    table = make(tmp_path / "db.db" / "t", "id int comment 'key', s string", [(1, "a"), (2, "b")], [(3, "c")])
    table.delete("id = 1")
    session.conf.set(key, value)
    assert rows(session.table("db.t").distinct()) == [(2, "b"), (3, "c")]
    assert rows(session.sql("SELECT s FROM db.t WHERE id = 2")) == [("b",)]


def test_a_session_may_put_names_in_double_quotes(session, table):
    session.conf.set("spark.sql.ansi.doubleQuotedIdentifiers", "true")
    assert rows(session.sql('SELECT "score" AS "a b" FROM "db"."t" WHERE "t"."id" = 2')) == [(1,)]


def test_what_is_missing_is_an_analysis_exception_too(session, table, tmp_path):
    calls = {
        "UNRESOLVED_COLUMN.WITH_SUGGESTION": lambda: session.sql("SELECT nope FROM db.t"),
        "PATH_NOT_FOUND": lambda: session.read.format("paimon_de").load(f"{tmp_path}/no"),
        "TABLE_OR_VIEW_NOT_FOUND": lambda: session.table("paimon.db.no"),
    }
    for condition, call in calls.items():
        with pytest.raises(AnalysisException) as caught:
            call()
        again = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(again, de.Error) and (again.getCondition(), str(again)) == (
            condition,
            str(caught.value),
        )
    with pytest.raises(AnalysisException, match="nope"):
        session.sql("UPDATE db.t SET nope = 1")
    with pytest.raises(AnalysisException):
        session.range(1).writeTo("paimon.db.no").append()
    with pytest.raises(ParseException):
        session.sql("SELECT id FROM db.t WHERE id = = 1")


def test_the_merge_builder_takes_the_users_aliases(spark, path):
    table = make(path, "id int, v int", [(1, 0)], spark=spark)
    source = spark.sql("SELECT 1 id, 5 v")
    merges = [
        (table.alias("old").merge(source.alias("new"), "old.id = new.id"), "old.v + new.v"),
        (table.alias("s").merge(source.alias("t"), F.col("s.id") == F.col("t.id")), F.expr("s.v * 2 + t.v")),
        (table.merge(source.alias("unused"), "t.id = s.id"), "t.v + s.v"),
        (table.merge({"id": [1], "v": [1]}, "id", source_alias="given"), "t.v + given.v"),
    ]
    for merge, value in merges:
        merge.when_matched_update({"v": value}).execute()
    assert rows(table) == [(1, 21)]


def test_under_merge_schema_an_unnamed_struct_goes_by_position(session, tmp_path):
    table = make(tmp_path / "db.db" / "t", "id int, info struct<f1: string, f2: string>")
    table.set_options({"write.merge-schema": "true"})
    session.sql("INSERT INTO db.t VALUES (1, struct('a', 'b'))")
    session.sql("INSERT INTO db.t BY NAME SELECT 2 id, struct('c', 'd') info")
    session.sql("""MERGE INTO db.t USING (SELECT col1 id, struct('e', 'f') info FROM VALUES 2, 3) s ON t.id = s.id
                   WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""")
    assert [(key, *info.values()) for key, info in rows(table)] == [
        (1, "a", "b"),
        (2, "e", "f"),
        (3, "e", "f"),
    ]


@pytest.mark.parametrize("source", ["db.source", "(SELECT *, rand() r FROM db.source) source"])
def test_a_merge_with_a_by_source_clause_adds_its_new_column(session, tmp_path, source):
    table = make(tmp_path / "db.db" / "target", "a int, b string", [(1, "v1"), (2, "v2"), (3, "v3")])
    make(tmp_path / "db.db" / "source", "a int, b string, c int", [(1, "u1", 10), (4, "u4", 40)])
    table.set_options({"write.merge-schema": "true"})
    session.sql(f"""MERGE INTO db.target USING {source} ON target.a = source.a
                    WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
                    WHEN NOT MATCHED BY SOURCE AND a = 2 THEN UPDATE SET b = 'updated'
                    WHEN NOT MATCHED BY SOURCE THEN DELETE""")
    assert rows(table, ["a", "b", "c"]) == [(1, "u1", 10), (2, "updated", None), (4, "u4", 40)]


def test_a_subquery_in_a_dataframes_step_reads_a_view_as_it_is_now(session, table, tmp_path):
    other = make(tmp_path / "db.db" / "other", "id int", [(each,) for each in range(1, 9)])
    session.sql("CREATE TEMP VIEW by_sql AS SELECT id FROM db.t")
    session.table("db.t").createTempView("by_frame")
    session.table("by_frame").createTempView("of_a_view")
    numbers = session.range(9)
    table.append({"id": [3]})
    assert ids(numbers.where("id IN (SELECT id FROM by_sql)")) == [1, 2, 3]
    table.append({"id": [4]})
    assert ids(numbers.limit(1).select(F.expr("(SELECT max(id) FROM by_frame)"))) == [4]
    table.append({"id": [5]})
    assert ids(numbers.groupBy().agg(F.expr("min(id) + (SELECT max(id) FROM of_a_view)"))) == [5]
    table.append({"id": [6]})
    de.Table(other.path, spark=session).delete(F.expr("id NOT IN (SELECT id FROM by_frame)"))
    assert rows(other) == [(each,) for each in range(1, 7)]
    with pytest.raises(de.Unsupported, match="db.t is a Paimon table"):
        numbers.where("id IN (SELECT id FROM db.t)")


def test_a_view_is_refused_where_it_would_differ_from_sparks(session, table):
    session.conf.set("spark.sql.session.timeZone", "UTC")
    session.sql("CREATE TEMP VIEW v AS SELECT id, hour(timestamp_seconds(id)) h FROM db.t")
    with pytest.raises(de.InvalidInput, match="RECURSIVE_VIEW"):
        session.sql("CREATE OR REPLACE TEMP VIEW v AS SELECT * FROM v")
    for text in ("INSERT INTO v VALUES (1, 1)", "DELETE FROM v", "UPDATE v SET id = 0"):
        with pytest.raises(de.Unsupported, match="is a view of a Paimon table"):
            session.sql(text)
    session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    with pytest.raises(de.Unsupported, match="timeZone was UTC"):
        session.sql("SELECT h FROM v")
    session.conf.set("spark.sql.session.timeZone", "UTC")
    assert ids(session.sql("SELECT h FROM v")) == [0, 0]


def test_a_column_that_a_merge_clause_cannot_see_hides_no_variable(session, table):
    session.sql("DECLARE score = 7")
    session.sql("DECLARE flag = 8")
    merge = """MERGE INTO db.t USING (SELECT explode(array(1, 3)) id, 0 flag) s ON t.id = s.id
               WHEN MATCHED THEN UPDATE SET score = t.score + 1
               WHEN NOT MATCHED THEN INSERT (id, score) VALUES (s.id, {})
               WHEN NOT MATCHED BY SOURCE THEN UPDATE SET score = {}"""
    for values in (("score", "0"), ("0", "flag")):
        with pytest.raises(de.InvalidInput, match="Write a variable as session"):
            session.sql(merge.format(*values))
    session.sql(merge.format("session.score", "session.flag"))
    assert sorted(rows(table)) == [(1, 10), (2, 8), (3, 7)]


def test_an_insert_by_position_names_struct_members_by_position(session):
    session.sql(
        "CREATE TABLE s (one STRUCT<a: INT, b: INT>, many ARRAY<STRUCT<a: INT, b: INT>>) USING paimon_de"
    )
    query = "SELECT struct(x, y), array(struct(y, x)) FROM VALUES (1, 2) v(x, y)"
    session.sql(f"INSERT INTO s {query}")
    session.sql(query).write.insertInto("s")
    swapped = "SELECT named_struct('b', 1, 'a', 2) one, NULL many"
    with pytest.raises(de.InvalidInput, match="the table's order is a, b"):
        session.sql(f"INSERT INTO s {swapped}")
    session.sql(f"INSERT INTO s BY NAME {swapped}")
    assert rows(session.sql("SELECT one.a, many[0].a FROM s ORDER BY 1")) == [(1, 2), (1, 2), (2, None)]


def test_dynamic_partition_columns_that_are_not_last_need_a_list_of_columns(session):
    session.sql("CREATE TABLE p (a STRING, dt STRING, b STRING) USING paimon_de PARTITIONED BY (dt)")
    with pytest.raises(de.InvalidInput, match="order is a, dt, b"):
        session.sql("INSERT INTO p PARTITION (dt) SELECT 'A', 'B', '2026'")
    session.sql("INSERT INTO p PARTITION (dt) (a, b, dt) SELECT 'A', 'B', '2026'")
    assert rows(session.table("p")) == [("A", "2026", "B")]


def test_what_a_dataframe_of_ours_cannot_do_is_refused(session, table):
    with pytest.raises(de.Unsupported, match="input_file_name"):
        session.table("db.t").groupBy("id").agg(F.first(F.input_file_name()))
    with pytest.raises(de.Unsupported, match="not a Column"):
        session.sql("SELECT * FROM IDENTIFIER(:t) WHERE id = :n", args={"t": "db.t", "n": F.lit(2)})
