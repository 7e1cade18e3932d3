"""What takes another way where settings and caching are refused, as they are in the run over Spark Connect."""

from pyspark.sql import functions as F

import spark_de as de
from spark_de.table.context import context_of
from tests.support.servers.catalogs import ids


def test_a_stored_source_is_evaluated_once_and_leaves_nothing(spark, path):
    options = {"data-evolution.merge-into.source-persist": "true"}
    table = de.Table.create(path, "id long, a double, tags array<string>", options=options, spark=spark)
    table.append({"id": [0, 1, 2, 3]})
    draw = F.udf(lambda: __import__("random").random(), "double").asNondeterministic()
    # Its keys choose the groups. If it ran again, it would have other keys.
    source = (
        spark.range(0, 4, 1, 2)
        .withColumn("a", draw())
        .selectExpr("IF(a < 0.5, id, id + 4) id", "a", "array('x') tags")
    )
    result = table.merge(source, on="id").when_matched_update_all().when_not_matched_insert_all().execute()
    assert result.rows_updated + result.rows_inserted == 4 == table.count("a IS NOT NULL")
    assert table.count("(id >= 4 AND a < 0.5) OR (id < 4 AND a >= 0.5)") == 0
    assert table.to_arrow(where="a IS NOT NULL")["tags"].to_pylist() == [["x"]] * 4
    assert list(context_of(table).log.store.walk("_spark_de/scratch")) == []


def test_an_overwrite_needs_no_setting(spark, path):
    table = de.Table.create(path, "id long", spark=spark)
    table.append({"id": [7]})
    table.overwrite(spark.range(0, 2, 1, 1))
    assert ids(table) == [0, 1]


def test_the_doctor_passes_a_sound_session(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("spark_de.table.doctor._SECONDS", 600)  # other tests share the cores
    report = de.doctor(tmp_path, spark)
    assert [check.ok for check in report.checks] == [True] * 7
    assert report.ok
    assert f"Spark {spark.version} read the rows." in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []
