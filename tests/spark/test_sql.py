import datetime
import os
from functools import partial

import pytest

import spark_de as de
from tests.support.samples import make, rows, written


@pytest.fixture
def sql(spark, tmp_path):
    return partial(de.sql, spark, warehouse=tmp_path)


def test_a_table_lives_its_whole_life_in_sql(sql, tmp_path):
    sql("""
        CREATE DATABASE IF NOT EXISTS db;
        CREATE TABLE db.t (id INT NOT NULL, v DECIMAL(5, 2) COMMENT 'a;b', s STRUCT<a: INT, b: MAP<STRING, INT>>,
            image BLOB, e VECTOR<FLOAT, 2>) PARTITIONED BY (p STRING) TBLPROPERTIES ('owner.name' = 'x');
        INSERT INTO db.t VALUES (1, 1.5, struct(1, map('k', 2)), X'01', array(0.5, 1), 'a'),
            (2, 2, NULL, NULL, NULL, 'b');
        INSERT INTO db.t PARTITION (p = 'c') (v, id) SELECT v + 1, id + 2 FROM db.t;
        UPDATE db.t AS x SET x.v = x.v * 2, s.a = 9 WHERE x.id = 2;
        DELETE FROM db.t WHERE id IN (SELECT max(id) FROM db.t);
        ALTER TABLE db.t ADD COLUMNS (note STRING COMMENT 'n' FIRST, s.c ARRAY<INT>);
        ALTER TABLE db.t RENAME COLUMN v TO price;
        ALTER TABLE db.t ALTER COLUMN id TYPE BIGINT;
        ALTER TABLE db.t DROP COLUMN e;
        ALTER TABLE db.t UNSET TBLPROPERTIES ('owner.name');
        INSERT OVERWRITE db.t PARTITION (p = 'c') (id) VALUES (7)
    """)
    table = de.Table(tmp_path / "db.db" / "t")
    assert table.schema.names == ["note", "id", "price", "s", "image", "p"]
    assert rows(sql("SELECT id, int(price), s.a, image, p FROM db.t")) == [
        (1, 1, 1, b"\x01", "a"),
        (2, 4, 9, None, "b"),
        (7, None, None, None, "c"),
    ]
    assert rows(sql("SELECT count(*), sum(v) FROM paimon_de.db.t VERSION AS OF 2")) == [(4, 9)]
    sql(
        "ALTER TABLE db.t DROP PARTITION (p = 'a'); CREATE TABLE copy AS SELECT id FROM db.t; DROP TABLE db.t"
    )
    assert rows(sql("DROP TABLE IF EXISTS db.t; TABLE copy")) == [(2,), (7,)]
    assert not os.path.exists(table.path)


def test_merge_with_aliases_subqueries_and_every_clause(sql, spark, path):
    table = make(path, "id int, v int", [(1, 1), (2, 2), (3, 3)], spark=spark)
    result = sql(f"""
        MERGE INTO paimon_de.`{path}` AS old USING (VALUES (1, 5), (2, 0), (4, 4)) new(id, v) ON old.id = new.id
        WHEN MATCHED AND CASE WHEN new.v = 0 THEN true ELSE false END THEN DELETE
        WHEN MATCHED THEN UPDATE SET old.v = CASE WHEN new.v > 1 THEN old.v + new.v END
        WHEN NOT MATCHED THEN INSERT (id, v) VALUES (id, coalesce(v, 0))
        WHEN NOT MATCHED BY SOURCE THEN UPDATE SET v = -v
    """).first()
    assert (result.rows_inserted, result.rows_updated, result.rows_deleted) == (1, 2, 1)
    assert rows(table) == [(1, 6), (3, -3), (4, 4)]


def test_awkward_names_and_partition_values_work_in_every_statement(sql, spark, tmp_path):
    values = ["a/b", "k=v", "100%", "", None]
    sql(
        "CREATE TABLE t (`my id` INT, `a.b` INT, `q``t` STRING, `分数` INT, `P p` STRING) PARTITIONED BY (`p P`)"
    )
    sql("INSERT INTO t SELECT pos, pos, 'x', 0, col FROM posexplode(:all)", args={"all": values})
    sql("UPDATE t SET `A.B` = `MY ID` + 10, `分数` = length(`Q``T`) WHERE `p p` IS NOT NULL")
    sql("UPDATE t SET `q``t` = repeat(`q``t`, `a.b` - 9) WHERE `P p` = ?", args=["k=v"])
    sql("DELETE FROM t WHERE `P p` = '100%'; DELETE FROM t WHERE pmod(`my id`, 9) = 0")
    sql("""MERGE INTO t USING (SELECT 4 `My Id`, 7 `a.b`, string(NULL) `p p` UNION ALL SELECT 5, 8, '') s
           ON t.`my id` = s.`my id` WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""")
    expected = [(1, 11, "xx", 1, "k=v"), (3, 13, "x", 1, ""), (4, 7, "x", 0, None), (5, 8, None, None, "")]
    assert rows(sql("SELECT * FROM t")) == expected
    assert sorted(rows(de.Table(tmp_path / "default.db" / "t"))) == expected


def test_parameters_stay_text(sql):
    nasty = "x'); DROP TABLE t; -- \\' ${env:HOME} {t0} `\n"
    day = datetime.date(2026, 1, 2)
    sql(
        "CREATE TABLE t (s STRING, n INT, d DATE); INSERT INTO t VALUES (:s, 1-:n, :d)",
        args={"s": nasty, "n": -1, "d": day},
    )
    assert rows(sql("SELECT s, n, d, ':s {}' FROM t WHERE s = :s", args={"s": nasty})) == [
        (nasty, 2, day, ":s {}")
    ]


def test_a_select_reads_only_the_columns_and_groups_it_needs(sql, spark, tmp_path):
    table = make(tmp_path / "db.db" / "t", "id int, v int", [(1, 1)], [(100, 2)])
    table.update({"v": "0"})
    for file in table.files().to_pylist():
        if file["write_cols"] or file["first_row_id"] == 0:
            os.remove(file["file_path"])
    assert rows(sql("SELECT id, _ROW_ID FROM db.t WHERE id > 50 ORDER BY 1")) == [(100, 1)]
    assert rows(
        sql("SELECT count(*) FROM range(200) r JOIN db.t x ON r.id = x.id WHERE x.id > 50 AND r.id > 0")
    ) == [(1,)]


def test_a_filter_prunes_only_where_it_belongs(sql, tmp_path):
    make(tmp_path / "default.db" / "t", "id int", [(1,)], [(100,)])
    assert rows(sql("SELECT r.id FROM range(1, 3) r LEFT JOIN t ON r.id = t.id WHERE t.id IS NULL")) == [(2,)]
    assert rows(sql("SELECT a.id, b.id FROM t a, t b WHERE a.id = 1 AND b.id = 100")) == [(1, 100)]
    assert rows(sql("SELECT id FROM (SELECT id + 1 id FROM t) t WHERE id = 2")) == [(2,)]
    assert rows(sql("WITH t AS (SELECT 5 id) SELECT extract(YEAR FROM DATE '2026-01-01'), id FROM t")) == [
        (2026, 5)
    ]


def test_procedures_go_by_paimons_names(sql, tmp_path):
    table = make(tmp_path / "default.db" / "t", "id int, p int", [(1, 1)], [(2, 1)], partition_by=["p"])
    sql("""
        CALL sys.create_tag(table => 'default.t', tag => 'one', snapshot => 1);
        CALL sys.create_branch('t', 'side', 'one');
        INSERT INTO `t$branch_side` VALUES (9, 9);
        CALL sys.compact(table => 't', partitions => 'p=1')
    """)
    assert len(written(table, 2)) == table.files().num_rows == 1
    sql("CALL sys.create_global_index('t', 'id', 'btree')")
    assert rows(sql("SELECT index_field_name FROM `t$table_indexes`")) == [("id",)]
    sql("CALL sys.drop_global_index('t', 'id', 'btree')")
    sql(
        "CALL sys.rollback(table => :path, version => 'one'); CALL sys.expire_snapshots('t', 1, 1)",
        args={"path": table.path},
    )
    assert rows(sql("SELECT snapshot_id FROM `t$snapshots`")) == [(6,)]
    assert rows(sql("SELECT id FROM t UNION ALL SELECT id FROM `t$branch_side`")) == [(1,), (1,), (9,)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CALL sys.merge_branch('t', 'b')", "cannot be merged"),
        ("CALL sys.compakt('t')", "Did you mean `compact`"),
        ("CALL sys.compact(table => 't', order_by => 'id')", "`order_by` of sys.compact is not supported"),
        ("CREATE TABLE k (id INT) TBLPROPERTIES ('primary-key' = 'id')", "primary key"),
        (
            "ALTER TABLE t SET TBLPROPERTIES ('data-evolution.enabled' = 'false')",
            "fixed when a table is created",
        ),
        ("INSERT INTO t VALUES (1, 2)", "2 columns for the 1"),
        ("INSERT INTO t VALUES (3000000000)", "cannot hold '3000000000'"),
        ("DELETE FROM t WHERE", "expected an expression"),
        ("UPDATE t SET id = 1, id = 2", "assigned twice"),
        ("SELECT * FROM t VERSION AS OF 7", "no snapshot 7"),
        ("SELECT nothing FROM t", "`nothing`"),
    ],
)
def test_bad_statements_name_their_cause(sql, tmp_path, text, message):
    table = make(tmp_path / "default.db" / "t", "id int", [(1,)])
    with pytest.raises(de.Error, match=message):
        sql(text).collect()
    assert table.version == 1


def test_the_magic_binds_notebook_variables(spark, path):
    from IPython.core.interactiveshell import InteractiveShell

    make(path, "id int", [(1,), (2,)])
    shell = InteractiveShell()
    de.load_ipython_extension(shell)
    shell.user_ns["least"] = 2
    shown = shell.run_cell_magic("paimon", "", f"SELECT id FROM paimon_de.`{path}` WHERE id >= :least")
    assert shown["id"].tolist() == [2]


def test_names_mean_what_they_mean_to_spark(sql, tmp_path):
    make(tmp_path / "default.db" / "t", "id int, offset int", [(1, 2)])
    assert rows(sql("WITH t(id) AS (SELECT 9) SELECT id FROM t")) == [(9,)]
    assert rows(sql("WITH u AS (SELECT 1), t(id) AS (SELECT 9) SELECT id FROM t")) == [(9,)]
    assert rows(sql("SELECT id FROM t WHERE offset > 1")) == [(1,)]
    assert rows(sql("SELECT 3, 4 UNION ALL TABLE t")) == [(1, 2), (3, 4)]
    with pytest.raises(de.Unsupported, match="createOrReplaceTempView"):
        sql("CREATE OR REPLACE TEMP VIEW recent AS SELECT id FROM t")


def test_a_struct_may_be_named_like_its_table(sql, tmp_path):
    table = make(tmp_path / "default.db" / "t", "id int, t struct<a: int>", [(1, {"a": 5})])
    sql("UPDATE t SET t.a = hash(t.a) * 0 + t.a + -- then the key.\n t.id, t.id = t.a")
    assert rows(table) == [(5, {"a": 6})]


def test_a_self_merge_by_row_id_equals_the_one_by_key(sql, tmp_path):
    table = make(tmp_path / "default.db" / "t", "id int, v int", [(1, 1), (2, 2)])
    for key, expected in (("_ROW_ID", [(1, 2), (2, 4)]), ("id", [(1, 3), (2, 6)])):
        sql(f"MERGE INTO t USING t s ON t.{key} = s.{key} WHEN MATCHED THEN UPDATE SET v = s.v + t.id")
        assert rows(table) == expected
