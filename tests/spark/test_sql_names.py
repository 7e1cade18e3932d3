"""Databases, names and what SHOW and DESCRIBE say of them."""

import json
import time
from functools import partial
from pathlib import Path

import pytest

import spark_de as de
from spark_de.table.context import context_of
from tests.support.erasure import COLUMNS, MARKER, holders, person
from tests.support.samples import make, rows


@pytest.fixture
def catalog(tmp_path):
    return de.Catalog(tmp_path)


@pytest.fixture
def sql(spark, catalog):
    return partial(de.sql, spark, catalog=catalog)


@pytest.fixture
def table(tmp_path):
    return make(tmp_path / "default.db" / "t", "id int, p int", [(1, 1)], [(2, 2)], partition_by=["p"])


def test_use_chooses_the_database_until_the_next_use(sql, catalog):
    sql("CREATE DATABASE zoo; USE zoo; CREATE TABLE pens (n INT); CREATE TABLE paimon.default.pens (m INT)")
    assert sql("SELECT * FROM pens").columns == ["n"]
    assert ("zoo", "pens", False) in rows(sql("SHOW TABLES LIKE 'p*|x'"))
    assert rows(sql("SHOW DATABASES IN paimon")) == [("default",), ("zoo",)]
    assert sql("USE paimon.default; SELECT * FROM pens").columns == ["m"]
    with pytest.raises(de.NotFound, match="Did you mean zoo"):
        sql("USE paimon.zooo")
    with pytest.raises(de.InvalidInput, match="still has tables"):
        sql("DROP DATABASE zoo")
    sql("DROP DATABASE zoo CASCADE; DROP DATABASE IF EXISTS zoo")
    assert catalog.tables() == ["default.pens"]


def test_the_statement_that_show_create_table_gives_makes_the_same_table(sql, catalog):
    sql("""CREATE TABLE t (`a b` INT NOT NULL COMMENT 'it\\'s', tag STRING DEFAULT 'x', e VECTOR<FLOAT, 2>, image BLOB,
           s STRUCT<a: ARRAY<DATE>>, p DATE) PARTITIONED BY (p) COMMENT 'about' TBLPROPERTIES ('k' = 'v;$x')""")
    first = context_of(catalog.table("t")).log.latest_schema()
    sql("ALTER TABLE t RENAME TO old.t;" + sql("SHOW CREATE TABLE t").first()[0])
    again = context_of(catalog.table("t")).log.latest_schema()
    assert catalog.tables() == ["default.t", "old.t"]
    assert (again.fields, again.options, again.comment) == (first.fields, first.options, "about")
    assert rows(sql("SHOW TBLPROPERTIES t ('k')")) == [("k", first.options["k"])]


def test_replace_table_keeps_the_history(sql, table):
    sql(
        "CREATE OR REPLACE TABLE t PARTITIONED BY (p) AS SELECT string(id) id, p, id * 2 twice FROM t WHERE id = 2"
    )
    assert rows(table) == [("2", 2, 4)]
    sql("REPLACE TABLE t (p INT, image BINARY COMMENT '__BLOB_FIELD') PARTITIONED BY (p)")
    assert (table.schema.names, table.count()) == (["p", "image"], 0)
    assert table.to_arrow(version=2)["id"].to_pylist() == [1, 2]


def test_a_write_takes_a_with_clause_a_marker_for_its_table_and_replace_where(sql, table):
    sql(
        "WITH new AS (SELECT 3, 1) INSERT INTO IDENTIFIER(:name) SELECT * FROM new",
        args={"name": "default.t"},
    )
    sql(
        "INSERT INTO t REPLACE WHERE id < 2 VALUES (0, 2); ALTER TABLE t DROP PARTITION (p = 1), PARTITION (p = 5)"
    )
    assert rows(table) == [(2, 2), (0, 2)]


def test_merge_schema_adds_only_the_columns_that_a_merge_assigns(sql, table):
    """Java Paimon 2.1.0 fails on this for a Data Evolution table, so it is no control."""
    table.set_options({"write.merge-schema": "true"})
    sql(
        "MERGE INTO t USING (SELECT 1 id, 2 age, 3 unused) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET age = s.age"
    )
    assert rows(table) == [(1, 1, 2), (2, 2, None)]


def test_deltas_statements_for_upkeep_run(sql, table):
    table.update({"id": "id + 10"})
    sql("OPTIMIZE t WHERE p = 1; RESTORE TABLE t TO VERSION AS OF 2")
    history = sql(f"DESCRIBE HISTORY '{table.path}' LIMIT 2")
    assert rows(history.select("version", "operation")) == [(4, "COMPACT"), (5, "RESTORE")]
    assert rows(table) == [(1, 1), (2, 2)]
    assert sql("VACUUM t").first().snapshots_expired == 0
    time.sleep(0.002)
    assert sql("VACUUM t RETAIN 0 HOURS DRY RUN").count() > 0
    assert sql("VACUUM t RETAIN 0 HOURS").first().snapshots_expired == 4
    assert rows(sql("DESCRIBE DETAIL t").select("numFiles", "partitionColumns")) == [(2, ["p"])]


def test_an_option_of_one_statement_is_not_stored(spark, sql, table):
    table.update({"id": "id + 10"})
    assert (
        sql("CALL paimon.sys.compact(table => 't', options => 'compaction.min.file-num=3')")
        .first()
        .snapshot_id
        == 3
    )
    spark.conf.set("spark.paimon.target-file-row-num", "1")
    try:
        sql("ALTER TABLE t ADD note STRING; INSERT INTO t SELECT id, 3, 'x' FROM range(0, 2, 1, 1)")
    finally:
        spark.conf.unset("spark.paimon.target-file-row-num")
    assert table.files()["partition"].to_pylist().count("{3}") == 2
    assert "target-file-row-num" not in table.options


@pytest.mark.parametrize(
    ("key", "message"),
    [("sink.parallelism", "cannot honour"), ("*.*.t.scan.snapshot-id", "cannot be changed")],
)
def test_a_setting_is_never_ignored(sql, table, key, message):
    try:
        with pytest.raises(de.Error, match=message):
            sql(f"SET spark.paimon.{key} = 1; DELETE FROM t")
    finally:
        sql(f"RESET spark.paimon.{key}")
    assert sql("DELETE FROM t").first().snapshot_id == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CALL sys.create_global_index('t', 'id', 'bitmap')", "no bitmap index. A btree"),
        ("CALL sys.compact(table => 't', options => 'bucket=2')", "cannot apply `bucket`"),
        ("ANALYZE TABLE t COMPUTE STATISTICS", "nothing to compute"),
        ("OPTIMIZE t ZORDER BY (id)", "keep their order"),
        ("ALTER TABLE t ADD CONSTRAINT c CHECK (id > 0)", "only constraint"),
        ("ALTER TABLE t CREATE TAG x RETAIN 7 DAYS", "Leave RETAIN out"),
        ("CREATE TABLE k (id INT) CLUSTER BY (id)", "clustering"),
        ("CREATE OR REPLACE TABLE t AS SELECT 1 id", "partitioned by p"),
        ("CREATE TABLE default.t (id INT) USING parquet", "is a Paimon table"),
        ("SELECT __paimon_file_path FROM t", r"\$files"),
        ("SELECT * FROM t$audit_log", "system table"),
        ("SELECT * FROM paimon_incremental_query('t', 1, 2)", "table_changes"),
        ("SELECT sys.descriptor_to_presigned_url('t', NULL, 1)", "open_blob"),
        ("INSERT OVERWRITE t PARTITION (p = 1) REPLACE WHERE id = 9 SELECT 9", "not both"),
        ("INSERT INTO t BY NAME (id) SELECT 3 AS p", "not both"),
        ("TRUNCATE TABLE t PARTITION (p = 1, p = 2)", "twice"),
        ("CREATE TABLE k LIKE t PARTITIONED BY (id)", "LIKE gives"),
        ("CALL sys.compact(table => 'k', table => 't')", "given twice"),
        ("CALL sys.compact(table => 't', partitions => 1)", "must be text"),
        ("CALL sys.remove_orphan_files(table => 't', dry_run => 'false')", "true or false"),
        ("CALL sys.rollback_to_timestamp('t', '2026-01-01')", "whole number"),
        ("COMMENT ON TABLE t IS 5", "expected text"),
        ("ALTER TABLE t SET TBLPROPERTIES ('a.b' = NULL)", "UNSET"),
        ("ALTER TABLE t DELETE TAG x AS OF VERSION 1", "expected the end"),
        ("SELECT * FROM t VERSION AS OF NULL", "expected a snapshot id"),
        ("VACUUM t RETAIN 1e30 HOURS", "up to"),
        ("ALTER TABLE t SET TBLPROPERTIES (delta.appendOnly = true)", "would not enforce"),
        ("CREATE TABLE k (a INT) TBLPROPERTIES ('delta.constraints.c' = 'a > 0')", "would not enforce"),
    ],
)
def test_what_is_not_supported_says_what_to_write(sql, table, text, message):
    with pytest.raises(de.Error, match=message):
        sql(text)
    assert table.version == 2


def test_a_merge_does_not_take_a_member_for_the_column_of_its_name(sql, catalog):
    catalog.create_table("s", "id int, box struct<size: int>, size int")
    merge = "MERGE INTO s t USING (SELECT 1 id) n ON t.id = n.id WHEN NOT MATCHED THEN INSERT"
    with pytest.raises(de.InvalidInput, match="whole columns"):
        sql(f"{merge} (t.id, box.size) VALUES (1, 2)")


@pytest.mark.parametrize(
    ("option", "expired"),
    [
        ("comment 'none'", 1),
        ("'snapshot.time-retained' '30 d'", 0),
        ("delta.deletedFileRetentionDuration 'interval 30 days'", 0),
        ("'snapshot.num-retained.min' '5'", 0),
    ],
)
def test_vacuum_keeps_what_the_tables_options_ask_for(sql, table, option, expired):
    for file in Path(table.path).glob("snapshot/snapshot-*"):
        snapshot = json.loads(file.read_text())
        file.write_text(json.dumps(snapshot | {"timeMillis": snapshot["timeMillis"] - 10 * 86_400_000}))
    assert sql(f"ALTER TABLE t SET TBLPROPERTIES ({option}); VACUUM t").first().snapshots_expired == expired


def test_deltas_recipe_for_erasing_leaves_the_value_nowhere(sql, tmp_path):
    table = make(tmp_path / "default.db/t", COLUMNS, [person(0), person(1, MARKER), person(2)])
    with pytest.warns(UserWarning, match="failed on 3"):
        table.backfill(
            "score", lambda row: int(row["email"]), inputs=["email"], batch_format="row", on_error="null"
        )
    table.create_index("email")
    sql(f"DELETE FROM t WHERE email = '{MARKER}'; REORG TABLE t APPLY (PURGE); VACUUM t RETAIN 0 HOURS")
    assert holders(table.path) == []
    assert rows(table, ["id"]) == [(0,), (2,)]
