"""Every way to read a table gives the same rows, and an extended `spark.read` reads no more than it must."""

import json
import os

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import spark_de as de
from tests.support import routes
from tests.support.samples import make, rows
from tests.support.servers.s3 import s3  # noqa: F401


@pytest.fixture
def edges(path):
    table = make(path, routes.DDL)
    for each in routes.edge_files():
        table.append(each)
    return table


@pytest.fixture(scope="module")
def extended(spark):
    session = de.extend(spark.newSession())
    session.conf.set("spark.sql.session.timeZone", "UTC")
    return session


def load(session, path, **options):
    return session.read.format("paimon_de").options(**options).load(path)


def test_every_route_gives_sparks_answer_on_edge_values(spark, edges, monkeypatch):
    right = routes.assert_all_routes_agree(edges.path, spark, monkeypatch)
    assert (right["x > 100"], right["x = 0"], right["c = 'kg'"]) == ([0, 4, 6], [2, 5], [0, 1])


def test_the_routes_agree_without_ansi_and_after_edits(spark, edges, monkeypatch):
    edges.update({"x": "x", "c": "c"}, where="id < 4")
    edges.delete("id = 1")
    session = routes.in_new_york(spark, ansi=False)
    right = {text: [key for key in keys if key != 1] for text, keys in routes.right_answers(session).items()}
    for name in ("driver", "workers", "general"):
        routes.assert_same(routes.by_route(edges.path, session, name, monkeypatch), right, name)


def test_a_char_equals_its_unpadded_text_in_statements(spark, path):
    data = [(1, "kg", "a"), (2, "g", "a"), (3, "kg", "b")]
    table = make(path, "id int, unit char(4), p char(3)", data, spark=spark, partition_by=["p"])
    name = f"paimon_de.`{path}`"
    assert rows(de.sql(spark, f"SELECT id FROM {name} WHERE unit = 'kg' AND p = 'a'")) == [(1,)]
    assert rows(table.to_df().where("p = 'b'")) == [(3, "kg  ", "b  ")]
    table.update({"id": "-id"}, where="unit = 'g'")
    table.update({"id": F.col("id") * 10}, where=F.col("unit") == "kg")
    table.delete("p = 'b'")
    assert rows(table, ["id"]) == [(10,), (-2,)]


def test_an_extended_read_takes_the_options_and_keeps_the_order(spark, extended, path):
    table = make(path, "id int, at timestamp", [(3, None)], [(n, None) for n in range(4, 900)], [(1, None)])
    table.update({"at": "TIMESTAMP '2026-01-01 00:00:00Z'"}, where="id = 1")
    table.delete("id > 5")
    table.create_index("id")
    for options in (
        {},
        {"versionAsOf": 1},
        {"columns": "_ROW_ID, id", "WHERE": "id != 4"},
        {"where": "id IN (1, 5, 6)"},
        {"where": "at = '2026-01-01 05:45:00'", "timeZone": "+05:45"},
    ):
        found = load(extended, path, **options).collect()
        assert found and found == load(spark, path, **options).collect(), options
    assert extended.read.load(path + "$snapshots", format="paimon_de").count() == table.version
    with pytest.raises(de.InvalidInput, match="columns"):
        load(extended, path, colums="id")


def test_extending_touches_no_other_session_and_no_other_format(spark, extended, tmp_path):
    assert de.extend(extended) is extended
    assert type(extended.newSession().read) is type(spark.read) is not type(extended.read)
    (tmp_path / "rows.csv").write_text("a;b\n1;2\n")
    reader = extended.read.format("csv").option("sep", ";").schema("a int, b int")
    assert rows(reader.load(str(tmp_path / "rows.csv"), header=True)) == [(1, 2)]


def test_on_s3_a_query_fetches_only_its_columns_and_partitions(extended, s3):  # noqa: F811
    path = s3.new_location()
    names = [f"c{n}" for n in range(12)]
    schema = ", ".join(["p string", *(f"{name} binary" for name in names), "image blob", "clip blob"])
    table = make(path, schema, partition_by=["p"], storage_options=s3.storage_options)
    values = {name: [os.urandom(500) for _ in range(2000)] for name in (*names, "image", "clip")}
    table.append({"p": ["a/1"] * 1000 + ["b"] * 1000, **values})
    frame = load(extended, path, storageOptions=json.dumps(s3.storage_options))
    s3.reset()
    assert [row.c3 for row in frame.where("p = 'a/1'").select("c3").collect()] == values["c3"][:1000]
    assert frame.count() == 2000
    assert s3.bytes_read() < 1.5 * 500 * 1000
    assert s3.bytes_read(".blob") == 0
    assert frame.drop("p").toArrow().to_pydict() == values


def test_a_general_plan_keeps_rows_aligned_over_batches_tasks_and_deletes(spark, path, monkeypatch):
    routes.force("general", monkeypatch)
    session = spark.newSession()
    session.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 7)
    names = [f"c{n}" for n in range(9)]
    schema = ", ".join([*(f"{name} long" for name in names), "`a.{b}` array<string>", "image blob"])
    table = make(path, schema, options={"target-file-row-num": 2000})
    ids = range(5000)
    data = {name: [n * 9 + place for n in ids] for place, name in enumerate(names)}
    table.append(data | {"a.{b}": [[str(n)] * (n % 3) for n in ids], "image": [b"%d" % n for n in ids]})
    table.update({"c4": "-c4"})
    table.delete("c0 % 2 = 1 OR c0 > 36000")
    frame = de.Table(path, spark=session).to_df()
    assert rows(frame.toArrow()) == rows(table)
    assert frame.count() == table.count()
    assert frame.first().c4 == -4


def test_sparks_reader_leaves_groups_with_deletes_to_the_workers(spark, path, parquet_route):
    table = make(path, "id long", options={"target-file-row-num": 10_000})
    table.append(pa.table({"id": range(35_000)}))
    table.delete("id IN (0, 63, 64, 9999) OR id BETWEEN 20000 AND 29999")
    assert table.explain().route.startswith("parquet") and "2 that workers read" in table.explain().route
    assert rows(de.Table(path, spark=spark).to_df().toArrow().sort_by("id")) == rows(table)


def test_a_variant_column_is_pruned_like_any_other(spark, path, route):
    table = make(path, "id int, v variant", spark=spark)
    table.append(spark.sql("""SELECT 1 id, parse_json('{"a": 2}') v UNION ALL SELECT 2, NULL"""))
    assert rows(table.to_df().selectExpr("id", "to_json(v)")) == [(1, '{"a":2}'), (2, None)]


STARS = {
    "SELECT *, _ROW_ID FROM t WHERE id = 8": [(8, "b", 1)],
    "SELECT * FROM t WHERE _row_id = 1": [(8, "b")],
    "SELECT * FROM t ORDER BY _ROW_ID DESC LIMIT 1": [(8, "b")],
    "SELECT a.*, b._ROW_ID FROM t a JOIN t b ON a._ROW_ID + 1 = b._ROW_ID": [(7, "a", 1)],
    "SELECT * FROM t a JOIN t b USING (id) WHERE a._ROW_ID = 0 AND b._SEQUENCE_NUMBER = 1": [(7, "a", "a")],
    "SELECT * FROM (SELECT *, _ROW_ID FROM t) WHERE _ROW_ID = 0": [(7, "a", 0)],
    "SELECT * FROM t WHERE _ROW_ID IN (SELECT max(_ROW_ID) FROM t)": [(8, "b")],
    "SELECT * FROM t a LEFT ANTI JOIN t b ON a._ROW_ID < b._ROW_ID": [(8, "b")],
    "SELECT * EXCEPT (s), to_json(struct(*)), 2 * id FROM t WHERE _ROW_ID = 0": [(7, '{"id":7,"s":"a"}', 14)],
    "SELECT * FROM t WHERE _ROW_ID = 0 UNION ALL SELECT * FROM t WHERE id = 8": [(7, "a"), (8, "b")],
    "SELECT * FROM `t$row_tracking` WHERE _ROW_ID = 0": [(7, "a", 0, 1)],
}


def test_a_star_never_grows_by_a_system_column(spark, tmp_path):
    table = make(tmp_path / "default.db" / "t", "id int, s string", [(7, "a"), (8, "b")])
    assert {text: rows(de.sql(spark, text, warehouse=tmp_path)) for text in STARS} == STARS
    merge = "MERGE INTO t USING t s ON t._ROW_ID = s._ROW_ID + 1 WHEN MATCHED THEN UPDATE SET id = s.id"
    de.sql(spark, f"{merge}; INSERT INTO t SELECT * FROM t WHERE _ROW_ID = 0", warehouse=tmp_path)
    assert rows(table) == [(7, "a"), (7, "b"), (7, "a")]
    with pytest.raises(de.Unsupported, match="NATURAL"):
        de.sql(spark, "SELECT a._ROW_ID FROM t a NATURAL JOIN t b", warehouse=tmp_path)
