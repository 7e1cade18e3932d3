"""`Table.to_df`."""

import datetime
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import spark_de as de
from spark_de.layout import splits
from spark_de.write.target import Target
from tests.support.integers import integer_table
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


def test_unnamed_columns_give_the_same_rows_as_arrow(table, route):
    expected = sorted(rows(table))
    assert len(expected) == 11_988
    assert rows(table.to_df()) == expected
    assert rows(table.to_df().where("key % 997 = 0").repartition(2).select("key", "v")) == [
        (key, v) for key, _, v, _ in expected if key % 997 == 0
    ]


def test_hidden_rows_never_reach_an_expression(table, route):
    assert table.to_df().where("10 / (key - 1) > 1").count() == 9
    assert table.to_df(["v"], where=F.expr("10 / (key - 1) > 1")).count() == 9


def test_where_takes_any_spark_sql_and_columns_that_are_not_selected(table):
    assert rows(table.to_df(["v"], where="p IS NULL AND md5(string(key)) = md5('9000')")) == [(-9000,)]
    with pytest.raises(de.InvalidInput, match="`kee`"):
        table.to_df(where="kee = 1").collect()


def test_a_file_that_gives_no_used_column_is_not_opened(spark, table, route):
    for file in table.files().to_pylist():
        if file["write_cols"] == ["v"]:
            os.remove(file["file_path"])
    assert len(table.to_df().select("key").collect()) == 11_988
    with pytest.raises(de.CorruptTable, match="is missing"):
        table.update({"gone": F.expr("string(v)")})


def test_blobs_come_as_bytes_and_descriptors_open_lazily(spark, path):
    table = make(path, "id int, image blob", [(1, b"x" * 200_000)], spark=spark)
    assert rows(table.to_df().selectExpr("length(image)")) == [(200_000,)]
    copy = make(path + "2", "id int, image blob", spark=spark)
    copy.append(table.to_df(blobs="descriptor"))
    with copy.open_blob(copy.to_df(blobs="descriptor").first().image) as file:
        assert file.read() == b"x" * 200_000


def test_a_large_table_is_not_broadcast_in_a_join(spark, path, capsys, route):
    names = ["id", *"abcde"]
    table = make(path, ", ".join(f"{name} long" for name in names), spark=spark)
    table.append(pa.table(dict.fromkeys(names, pa.array(range(3_000_000)))))
    for frame in (table.to_df(["id"]), table.to_df().select("id"), table.to_df()):
        frame.join(spark.range(10**8), "id").explain()
        assert "Broadcast" not in capsys.readouterr().out


def test_a_later_filter_skips_partitions_whose_folders_spark_can_read(spark, path, route):
    days = [datetime.date(1969, 12, 31), datetime.date(2026, 1, 2)]
    data = [(1, "007", days[0], -1), (2, "7", days[1], 2)]
    table = make(path, "id int, code string, day date, n long", data, partition_by=["code", "day", "n"])
    table.update({"id": "id * 10"})
    frame = de.Table(path, spark=spark).to_df()
    assert rows(frame) == rows(table)
    shutil.rmtree(f"{path}/code=7")
    assert rows(frame.where("day < '2000-01-01'")) == [(10, "007", days[0], -1)]


def test_sparks_own_reader_reads_packed_deltas(spark, path, parquet_route):
    _, data = integer_table(path)
    assert rows(de.Table(path, spark=spark).to_df().toArrow().sort_by("id")) == rows(data)


def test_a_flipped_bit_in_a_page_is_an_error_for_either_reader(spark, path, parquet_route):
    table = make(path, "id long", spark=spark, options={"file.compression": "none"})
    table.append({"id": [pow(n, 9, 2**61 - 1) for n in range(1000, 3000)]})
    file = Path(table.files()["file_path"][0].as_py())
    damaged = bytearray(file.read_bytes())
    damaged[8000] ^= 1
    file.write_bytes(damaged)
    for frame in (table.to_df(), table.to_df(["id"])):
        with pytest.raises(Exception, match="CRC checksum"):
            frame.collect()


def test_tasks_share_a_large_group_to_read_it_but_not_to_write_it(spark, path, monkeypatch):
    monkeypatch.setattr(splits, "_WORTH_A_CUT", 1)
    monkeypatch.setattr(splits, "_WORTH_A_TASK", 1)
    table = make(path, "id long, v int", [(n, 0) for n in range(5000)], spark=spark)
    found = table.to_df(["id"]).select("id", F.spark_partition_id()).collect()
    assert ([row[0] for row in found], {row[1] for row in found}) == (list(range(5000)), {0, 1})
    assert table.update({"v": F.col("id") % 3}).files_written == 1
    assert (
        table.merge(spark.range(2400, 2600), on=["id"]).when_matched_update({"v": 7}).execute().files_written
        == 1
    )
    assert rows(table) == [(n, 7 if 2400 <= n < 2600 else n % 3) for n in range(5000)]


def test_sql_needs_no_python_worker_for_columns_that_lie_in_one_file(spark, path, capsys, monkeypatch):
    table = make(path, "id long, p int, v long", [(1, 7, 0), (2, 8, 0)], partition_by=["p"])
    table.update({"v": "id * 10"})

    def total(value):
        frame = de.sql(spark, f"SELECT sum({value}) FROM paimon_de.`{path}`")
        frame.explain()
        plan = capsys.readouterr().out
        return frame.first()[0], [step for step in ("FileScan", "MapInArrow") if step in plan]

    assert total("id") == (3, [])  # so few rows are read on the driver
    monkeypatch.setattr("spark_de.spark.frames.routes._MOST_ROWS_HERE", 0)
    assert total("id + p") == (18, ["FileScan"])
    assert total("v") == (30, ["FileScan"])
    assert total("id + v") == (33, ["MapInArrow"])
    table.update({"id": "-id", "v": "v"}, where="p = 7")
    assert total("id + v") == (31, ["FileScan", "MapInArrow"])


def test_a_local_table_is_found_where_the_default_file_system_is_another(spark, path, parquet_route):
    table = make(path, "id long, p int", [(1, 7), (2, 8)], spark=spark, partition_by=["p"])
    spark.conf.set("fs.defaultFS", "unknown:///")
    try:
        assert rows(table.to_df()) == [(1, 7), (2, 8)]
    finally:
        spark.conf.unset("fs.defaultFS")


def test_files_whose_names_spark_takes_for_hidden_are_read(spark, path, monkeypatch, parquet_route):
    """Paimon's own writers name them by `data-file.prefix`."""
    real = Target.new_file
    monkeypatch.setattr(Target, "new_file", lambda *given: real(*given).changed(name="_part-0.parquet"))
    table = make(path, "id long", [(1,)], spark=spark)
    assert Path(table.files()["file_path"][0].as_py()).name.startswith("_")
    assert rows(table.to_df()) == [(1,)]
