import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import spark_de as de
from spark_de.ops.edit.in_tasks import InTasks
from spark_de.spark.edits.edit import OnSpark
from spark_de.table import edits
from tests.support.samples import make, rows, written


@pytest.fixture(params=["on threads", "in Spark's tasks", "on Spark"])
def every_route(request, monkeypatch):
    if request.param == "in Spark's tasks":
        monkeypatch.setattr(InTasks, "is_small_merge", False)
    if request.param == "on Spark":
        monkeypatch.setattr(edits, "_in_tasks", lambda *arguments: None)
        monkeypatch.setattr(edits, "_with_fetched_source", lambda *arguments: None)


def upsert(table, source, on=("id",)):
    return table.merge(source, on=list(on)).when_matched_update_all().when_not_matched_insert_all().execute()


@pytest.mark.usefixtures("every_route")
def test_upsert_right_after_adding_a_column(spark, path):
    table = make(path, "id int", [(1,), (2,)], spark=spark)
    table.add_column("label", "string")
    result = upsert(table, pd.DataFrame({"id": [2, 3], "label": ["cat", "dog"]}))
    assert (result.snapshot_id, result.rows_updated, result.rows_inserted) == (2, 1, 1)
    assert rows(table) == [(1, None), (2, "cat"), (3, "dog")]
    assert written(table, 2) == [["label"], None]


def test_nulls_are_values_and_a_null_key_matches_nothing(spark, path):
    table = make(path, "id int, v int", [(1, None), (2, 4)], spark=spark)
    upsert(table, spark.createDataFrame([(1, 3), (2, None), (None, 7)], "id int, v int"))
    assert rows(table) == [(1, 3), (2, None), (None, 7)]


@pytest.mark.usefixtures("every_route")
def test_two_source_rows_for_one_row_name_the_key(spark, path):
    table = make(path, "id long, v long", [(1, 0)], spark=spark)
    source = spark.range(5, 7, numPartitions=2).selectExpr("1L id", "id v")
    with pytest.raises(de.InvalidInput, match="match the row with id = 1"):
        upsert(table, source)
    assert table.version == 1
    assert table.merge(source, on=["id"]).when_matched_delete().execute().rows_deleted == 1


@pytest.mark.usefixtures("every_route")
def test_upsert_keeps_rows_in_their_partition(spark, path):
    data = [(1, "d1", 10), (2, "d1", 20), (3, "d2", 30)]
    table = make(path, "id int, day string, v int", data, spark=spark, partition_by=["day"])
    upsert(table, {"id": [1], "day": ["d1"], "v": [11]})
    assert rows(table, ["v"]) == [(11,), (20,), (30,)]
    assert written(table, 2) == [["v"]]
    with pytest.raises(de.InvalidInput, match="`day` is a partition column"):
        upsert(table, {"id": [1], "day": ["d2"], "v": [12]})


def test_the_first_clause_that_applies_wins_in_one_snapshot(spark, path):
    table = make(path, "id int, v int, note string", [(n, n, "old") for n in range(6)], spark=spark)
    source = spark.createDataFrame([(0, 0), (1, 10), (2, 99), (7, 0), (8, 80)], "id int, v int")
    result = (
        table.merge(source, on="t.id = s.id")
        .when_matched_delete(condition="s.v = 0")
        .when_matched_update({"v": "100 div s.v"}, condition=F.col("s.v") < 50)
        .when_matched_update({"t.note": "concat(note, t.v)"})
        .when_not_matched_insert({"id": "id", "v": "v + 1"}, condition="v > 0")
        .when_not_matched_by_source_update({"note": "'alone'"}, condition="id = 3")
        .when_not_matched_by_source_delete(condition="v = 4")
        .execute()
    )
    assert rows(table) == [(1, 10, "old"), (2, 2, "old2"), (3, 3, "alone"), (5, 5, "old"), (8, 81, None)]
    assert (result.snapshot_id, result.rows_inserted, result.rows_updated, result.rows_deleted) == (
        2,
        1,
        3,
        2,
    )


@pytest.mark.parametrize("on", ["t._ROW_ID = s._ROW_ID", "t._ROW_ID + 0 = s._ROW_ID"])
def test_row_ids_that_are_gone_match_nothing_with_or_without_the_shortcut(spark, path, on, monkeypatch):
    data = [("a", 0), ("a", 1), ("b", 2), ("b", 3), ("b", 4)]
    table = make(path, "p string, v int", data, spark=spark, partition_by=["p"])
    de.Table(path, local=True).delete("p = 'a'")
    de.Table(path, local=True).delete("v = 4")
    source = spark.createDataFrame([(0, 90), (3, 93), (4, 94), (50, 95), (None, 96)], "_ROW_ID long, v int")
    if "+" not in on:
        monkeypatch.setattr(type(source), "join", None)
    merge = table.merge(source, on=on).when_matched_update({"v": "s.v"})
    assert merge.when_not_matched_insert({"p": "'new'", "v": "s.v"}).execute().rows_inserted == 4
    assert rows(table, ["_ROW_ID", "v"], where="p = 'b'") == [(2, 2), (3, 93)]
    assert sorted(rows(table, ["v"], where="p = 'new'")) == [(90,), (94,), (95,), (96,)]


@pytest.mark.usefixtures("every_route")
def test_a_random_source_is_evaluated_once(spark, path):
    table = make(path, "id long, a double, b double", [(n, 0, 0) for n in range(50)], spark=spark)
    draw = F.udf(lambda: __import__("random").random(), "double").asNondeterministic()
    source = spark.range(100).withColumn("r", draw()).selectExpr("IF(r < 0.5, id, id + 100) id", "r a", "r b")
    result = upsert(table, source)
    assert result.rows_updated + result.rows_inserted == 100 == table.count("a > 0")
    assert table.count("a != b OR (id >= 100 AND a < 0.5) OR (id < 100 AND a >= 0.5)") == 0


@pytest.mark.usefixtures("every_route")
def test_schema_evolution_adds_columns_only_if_the_merge_succeeds(spark, path):
    table = make(path, "id int", [(1,), (2,)], spark=spark)

    def evolve(ids):
        merge = table.merge({"id": ids, "score": [0.5, 1.5]}, on=["id"]).with_schema_evolution()
        return merge.when_matched_update_all().when_not_matched_insert_all().execute()

    with pytest.raises(de.InvalidInput, match="Several source rows"):
        evolve([1, 1])
    assert table.schema.names == ["id"]
    evolve([1, 3])
    assert rows(table) == [(1, 0.5), (2, None), (3, 1.5)]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.usefixtures("every_route")
def test_known_keys_skip_the_groups_that_cannot_match(spark, path, stored):
    options = {"data-evolution.merge-into.source-persist": stored}
    table = make(path, "id int, v int", [(1, 0)], [(100, 0)], spark=spark, options=options)
    os.remove(table.files()["file_path"][0].as_py())
    source = pa.table({"id": [100], "v": [5]})
    upsert(table, spark.createDataFrame(source) if stored else source)
    assert rows(table, where="id > 1") == [(100, 5)]


@pytest.mark.usefixtures("every_route")
def test_an_inserting_merge_conflicts_with_rows_added_where_it_looked(spark, path):
    table = make(path, "id int, p string", [(1, "a")], spark=spark, partition_by=["p"])
    for other, conflicts in (("b", False), ("a", True)):
        tx = table.transaction()
        tx.merge(
            {"id": [table.version + 1], "p": ["a"]}, on=["id", "p"]
        ).when_not_matched_insert_all().execute()
        table.append({"id": [table.version + 1], "p": [other]})
        if conflicts:
            with pytest.raises(de.CommitConflict, match="added rows"):
                tx.commit()
        else:
            tx.commit()
    assert sorted(rows(table)) == [(1, "a"), (2, "a"), (2, "b"), (4, "a")]


@pytest.mark.usefixtures("every_route")
def test_mistakes_are_named_before_any_work(spark, path):
    table = make(path, "id int not null, label string, p int", spark=spark, partition_by=["p"])
    merge = table.merge({"id": [1], "lable": ["x"]}, on=["id"])
    for build, message in (
        (lambda: merge.when_matched_update_all(), "Did you mean `label`"),
        (lambda: merge.when_matched_update({"p": "1"}), "partition column"),
        (lambda: merge.when_not_matched_insert({"label": "s.lable"}), "`id`, which is NOT NULL"),
        (lambda: merge.when_not_matched_insert({"id": "t.id"}), "has no `t` row"),
        (lambda: merge.when_matched_delete().when_matched_delete(), "could never apply"),
        (lambda: merge.when_matched_delete(condition=" "), "is empty"),
        (lambda: merge, "no clause"),
    ):
        with pytest.raises(de.InvalidInput, match=message):
            build().execute()


def test_a_one_sided_clause_leaves_subqueries_types_and_lambdas_alone(spark, path):
    table = make(path, "id int, date string", [(1, None), (2, None), (3, None)], spark=spark)
    merge = table.merge({"id": [2**40, 4], "date": ["x", "2026-01-02 03:04"]}, on=["id"])
    merge.when_not_matched_by_source_delete(
        condition="id IN (SELECT id FROM range(1, 2))"
    ).when_not_matched_insert(
        {"id": "transform(array(1), id -> id + 8)[0] + id", "date": "CAST(date AS date)"}, condition="id < 9"
    ).execute()
    assert rows(table) == [(2, None), (3, None), (13, "2026-01-02")]


@pytest.mark.usefixtures("every_route")
def test_a_one_sided_clause_cannot_read_the_absent_row_as_null(spark, path):
    table = make(path, "id int, v int", [(1, 1)], spark=spark)
    merge = table.merge({"id": [2], "w": [2]}, on=["id"])
    for wrong in (
        merge.when_not_matched_insert({"id": "id", "v": "v"}),
        merge.when_not_matched_insert({"v": F.col("t.v")}),
        merge.when_not_matched_by_source_update({"v": "w"}),
    ):
        with pytest.raises(de.InvalidInput, match="sees only the"):
            wrong.execute()
    assert table.version == 1


def test_a_merge_that_is_run_again_sees_its_reader_again(spark, path):
    table = make(path, "id int", [(1,)], spark=spark)
    merge = table.merge(pa.table({"id": [1]}).to_reader(), on=["id"]).when_not_matched_by_source_delete()
    assert [merge.execute().rows_deleted for _ in range(2)] == [0, 0]


@pytest.mark.usefixtures("every_route")
def test_a_source_may_hold_untyped_parts_and_keys_beyond_the_columns_range(spark, path):
    table = make(path, "id int, l array<int>, s struct<a: int, b: string>", [(1, [1], None)], spark=spark)
    source = pd.DataFrame({"id": [1, 2**40], "l": [[], []], "s": [{"a": 1, "b": None}, None], "day": [5, 6]})
    on = "t.id = s.id AND DATE '2026-01-01' + INTERVAL 1 day > DATE '2026-01-01'"
    values = {"l": "s.l", "s": "s.s", "t.w": "s.w"}
    table.merge(source.assign(w=7), on).when_matched_update(values).with_schema_evolution().execute()
    assert rows(table) == [(1, [], {"a": 1, "b": None}, 7)]


@pytest.mark.usefixtures("every_route")
def test_a_star_keeps_the_struct_members_that_the_source_lacks(spark, path):
    def at(x, a, b):
        return {"x": x, "inner": {"a": a, "b": b}}

    schema = "id int, at struct<x: int, inner: struct<a: int, b: int>>"
    table = make(path, schema, [(1, at(1, 2, 3)), (2, at(4, 5, 6)), (3, None), (4, None)], spark=spark)
    given = {"inner": {"a": 9}}
    upsert(table, {"id": [1, 2, 3, 4, 5], "at": [given, None, given, None, given]})
    new = at(None, 9, None)
    assert rows(table) == [(1, at(1, 9, 3)), (2, at(4, None, 6)), (3, new), (4, None), (5, new)]


@pytest.mark.usefixtures("every_route")
def test_keys_are_equal_where_spark_finds_them_so(spark, path):
    nan = float("nan")
    table = make(
        path, "k double, n int, v int", [(nan, 1, 0), (-0.0, 1, 0), (None, 1, 0), (2.0, None, 0)], spark=spark
    )
    source = pa.table(
        {"k": pa.array([nan, 0.0, None, 2.0], pa.float32()), "n": [1, 1, 1, None], "v": [1, 2, 3, 4]}
    )
    for on, values in (
        (["k", "n"], [1, 2, 0, 0]),
        ("t.k <=> s.k AND s.n <=> t.n", [1, 2, 3, 4]),
        ("(t.k = s.k) AND s.v > t.n", [0, 2, 0, 0]),
    ):
        table.update({"v": 0})
        table.merge(source, on).when_matched_update({"v": "s.v"}).execute()
        assert table.to_arrow(["v"])["v"].to_pylist() == values, on


def test_a_source_column_that_only_a_column_uses_is_not_taken_for_a_misspelt_one(spark, path):
    table = make(path, "id int, v int, label string", [(1, 0, "a"), (2, 0, "b")], spark=spark)
    source = spark.createDataFrame([(1, 5, True), (2, 6, False)], "id int, v int, wanted boolean")
    merge = table.merge(source, F.col("t.id") == source["id"])
    merge.when_matched_update_all(condition=source["wanted"]).execute()
    assert rows(table, ["v"]) == [(5,), (0,)]
    with pytest.raises(de.InvalidInput, match="no column `wanted`"):
        merge.when_matched_update_all().execute()


def test_tasks_share_a_large_group(spark, path, monkeypatch):
    monkeypatch.setattr(edits, "_with_fetched_source", lambda *arguments: None)
    monkeypatch.setattr("spark_de.ops.edit.planner._WORTH_SHARING_ROWS", 1)
    monkeypatch.setattr("spark_de.layout.splits._WORTH_A_TASK", 1)
    table = make(path, "id long, v long, task int", [(n, 0, None) for n in range(100)], spark=spark)
    table.update({"task": F.spark_partition_id()}, where="id % 2 = 0")
    assert set(rows(table, ["task"])) == {(0,), (1,), (None,)}
    result = upsert(table, spark.range(40, 110).selectExpr("id", "id v"))
    assert (result.rows_updated, result.rows_inserted) == (60, 10)
    assert sorted(rows(table, ["id", "v"])) == [(n, n if n >= 40 else 0) for n in range(110)]
    assert not list(Path(path).glob("_spark_de/scratch/*"))


@pytest.mark.usefixtures("every_route")
def test_a_char_key_matches_as_padded_and_meets_a_literal_of_any_length(spark, path):
    table = make(path, "code char(3), v int", [("a", 0), ("b", 0), ("c", 0)], spark=spark)
    merge = table.merge({"code": ["a  ", "b", "c  "], "v": [1, 2, 3]}, on="code")
    merge.when_matched_update({"v": "s.v"}, condition="t.code != 'c'").execute()
    assert rows(table) == [("a  ", 1), ("b  ", 0), ("c  ", 0)]


@pytest.fixture
def joins(monkeypatch):
    """The sources that Spark joined."""
    seen = []
    joined = OnSpark._joined

    def watched(self, source, pieces):
        seen.append(source)
        return joined(self, source, pieces)

    monkeypatch.setattr(OnSpark, "_joined", watched)
    return seen


def test_a_small_data_frame_is_merged_without_a_join_and_leaves_no_file(spark, path, joins):
    table = make(path, "id long, v string", [(n, "old") for n in range(4)], spark=spark)
    source = spark.range(2, 6).selectExpr("id", "string(id) v", "array(id) unused")
    merge = table.merge(source, on="id").when_matched_update({"v": "s.v"})
    merge.when_not_matched_insert({"id": "id", "v": "v"}).execute()
    assert rows(table) == [(0, "old"), (1, "old"), (2, "2"), (3, "3"), (4, "4"), (5, "5")]
    upsert(table, source.drop("unused").where("id < 0"))
    assert not joins
    assert not list(Path(path).rglob("*.arrows"))


def test_a_source_that_is_larger_than_its_estimate_is_joined_and_evaluated_once(
    spark, path, tmp_path, joins, monkeypatch
):
    monkeypatch.setattr(edits, "_MOST_KEPT_BYTES", 1000)
    calls = tmp_path / "calls"

    @F.udf("string")
    def answer(number):
        with open(calls, "a") as file:
            print(number, file=file)
        return str(number) * 1000

    table = make(path, "id long, v string", [(1, "old"), (7, "old")], spark=spark)
    upsert(table, spark.range(1, 3, numPartitions=1).withColumn("v", answer("id")))
    assert rows(table) == [(1, "1" * 1000), (7, "old"), (2, "2" * 1000)]
    assert len(joins) == 1
    assert calls.read_text().split() == ["1", "2"]


@pytest.mark.parametrize("answer", ["'YES' COLLATE UTF8_LCASE", "'yes'"])
def test_a_collation_and_a_session_without_broadcasts_leave_the_join_to_spark(spark, path, joins, answer):
    table = make(path, "k string, v int", [("a", 0)], spark=spark)
    if answer == "'yes'":
        spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    try:
        merge = table.merge(spark.sql(f"SELECT 'a' k, {answer} answer"), on="k")
        merge.when_matched_update({"v": 1}, condition="answer = 'yes'").execute()
    finally:
        spark.conf.unset("spark.sql.autoBroadcastJoinThreshold")
    assert rows(table) == [("a", 1)]
    assert len(joins) == 1
