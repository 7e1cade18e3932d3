"""`Table.to_df`."""

import datetime
import os
import shutil

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import spark_de as de
from tests.support.samples import make, rows


@pytest.fixture
def table(spark, path):
    options = {"target-file-row-num": 4000, "parquet.block.size": "8 kb"}
    table = make(
        path, "id long, p string, v long, gone int", spark=spark, partition_by=["p"], options=options
    )
    ids = range(12_000)
    table.append({"id": ids, "p": ["a b/%2F" if i % 3 else None for i in ids], "v": ids})
    local = de.Table(path, local=True)
    local.rename_column("id", "key")
    local.drop_column("gone")
    local.add_column("gone", "string")
    local.update({"v": "-key"}, where="key >= 7000")
    local.delete("key % 1000 = 1")
    return table


def test_unnamed_columns_give_the_same_rows_as_arrow(table):
    expected = sorted(rows(table))
    assert len(expected) == 11_988
    assert rows(table.to_df()) == expected
    assert rows(table.to_df().where("key % 997 = 0").repartition(2).select("key", "v")) == [
        (key, v) for key, _, v, _ in expected if key % 997 == 0
    ]


def test_hidden_rows_never_reach_an_expression(table):
    assert table.to_df().where("10 / (key - 1) > 1").count() == 9
    assert table.to_df(["v"], where=F.expr("10 / (key - 1) > 1")).count() == 9


def test_where_takes_any_spark_sql_and_columns_that_are_not_selected(table):
    assert rows(table.to_df(["v"], where="p IS NULL AND md5(string(key)) = md5('9000')")) == [(-9000,)]
    with pytest.raises(de.InvalidInput, match="`kee`"):
        table.to_df(where="kee = 1").collect()


def test_a_file_that_gives_no_used_column_is_not_opened(spark, table):
    for file in table.files().to_pylist():
        if file["write_cols"] == ["v"]:
            os.remove(file["file_path"])
    pruned = table.to_df(["key"]) if spark.version.startswith("4.0") else table.to_df().select("key")
    assert pruned.count() == 11_988
    with pytest.raises(de.CorruptTable, match="is missing"):
        table.update({"gone": F.expr("string(v)")})


def test_blobs_warn_when_all_would_be_read_and_descriptors_open_lazily(spark, path):
    table = make(path, "id int, image blob", [(1, b"x" * 200_000)], spark=spark)
    with pytest.warns(UserWarning, match="every BLOB in `image`"):
        assert rows(table.to_df().selectExpr("length(image)")) == [(200_000,)]
    copy = make(path + "2", "id int, image blob", spark=spark)
    copy.append(table.to_df(blobs="descriptor"))
    with copy.open_blob(copy.to_df(blobs="descriptor").first().image) as file:
        assert file.read() == b"x" * 200_000


def test_a_large_table_is_not_broadcast_in_a_join(spark, path, capsys):
    table = make(path, "id long", spark=spark)
    table.append(pa.table({"id": pa.array(range(3_000_000))}))
    table.to_df(["id"]).join(spark.range(10**8), "id").explain()
    assert "Broadcast" not in capsys.readouterr().out


def test_a_later_filter_skips_partitions_whose_folders_spark_can_read(spark, path):
    days = [datetime.date(1969, 12, 31), datetime.date(2026, 1, 2)]
    data = [(1, "007", days[0], -1), (2, "7", days[1], 2)]
    table = make(path, "id int, code string, day date, n long", data, partition_by=["code", "day", "n"])
    table.update({"id": "id * 10"})
    frame = de.Table(path, spark=spark).to_df()
    assert rows(frame) == rows(table)
    if not spark.version.startswith("4.0"):
        shutil.rmtree(f"{path}/code=7")
    assert rows(frame.where("day < '2000-01-01'")) == [(10, "007", days[0], -1)]
