import os
import subprocess
import sys

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.read.parquet import ParquetSource
from spark_de.table.context import context_of
from tests.support.samples import make, rows


def remove(table, keep):
    """Delete files behind the table's back: a read that succeeds did not open them."""
    for file in table.files().to_pylist():
        if not keep(file):
            os.remove(file["file_path"])


@pytest.fixture
def misaligned(path):
    """`id` in row groups of about 700, and `w = -id` in row groups of about 1,100."""
    table = make(path, "id long", options={"parquet.block.size": 700 * 8})
    table.append({"id": range(10_000)})
    table.set_options({"parquet.block.size": 1100 * 8})
    table.backfill("w", lambda batch: -batch["id"].to_numpy(), inputs=["id"], dtype="long")
    sizes = [pq.read_metadata(file).row_group(0).num_rows for file in table.files()["file_path"].to_pylist()]
    assert 600 < sizes[0] < 800 < 1000 < sizes[1] < 1200
    return table


def test_files_with_different_row_groups_stay_aligned(misaligned):
    assert rows(misaligned, ["id", "w", "_ROW_ID"]) == [(n, -n, n) for n in range(10_000)]


def test_a_row_group_skip_in_one_file_applies_to_all(misaligned, monkeypatch):
    decoded, read = [], ParquetSource.read

    def counting(self, *arguments):
        for start, batch in read(self, *arguments):
            decoded.append(batch.num_rows)
            yield start, batch

    monkeypatch.setattr(ParquetSource, "read", counting)
    assert rows(misaligned, where="w IN (-5000, -9999)") == [(5000, -5000), (9999, -9999)]
    assert 0 < sum(decoded) < 5000
    decoded.clear()
    assert rows(misaligned, where="_ROW_ID = 4000") == rows(misaligned.take([4000])) == [(4000, -4000)]
    assert 0 < sum(decoded) < 4000


def test_a_filter_column_need_not_be_selected(path):
    table = make(path, "id int, value int", [(1, 2), (2, 1)])
    assert rows(table, ["id"], where="value = 1") == [(2,)]


def test_null_partitions_are_found_by_is_null(path):
    table = make(path, "id int, value string", [(1, None), (2, "eu")], [(3, "")], partition_by=["value"])
    assert rows(table, ["id"], where="value IS NULL") == [(1,)]
    assert rows(table, ["id"], where="value IS NOT NULL") == [(2,), (3,)]


def test_groups_are_skipped_by_the_providers_statistics(path):
    table = make(path, "id int, v int", [(1, 1)], [(2, 2)])
    table.update({"v": "v + 100"})
    remove(table, lambda file: file["write_cols"] and file["first_row_id"] == 1)
    assert rows(table, ["v"], where="v = 102") == [(102,)]
    assert rows(table, ["v"], where="v < 100") == []


def test_statistics_hide_neither_nan_nor_long_text(path):
    long = "\U0010ffff" * 20
    table = make(path, "x double, s string", [(1.0, "a" * 40), (float("nan"), "a" * 39 + "z")], [(2.0, long)])
    assert table.count("x > 5") == table.count(f"s = '{'a' * 39}z'") == table.count(f"s = '{long}'") == 1


def test_counting_and_unwritten_columns_open_no_file(path):
    table = make(path, "id int", [(1,), (2,), (3,)])
    table.delete("id = 2")
    table.add_column("later", "string")
    remove(table, lambda file: False)
    assert table.count() == 2
    assert rows(table, ["_ROW_ID", "later"]) == [(0, None), (2, None)]


def test_a_partition_filter_reads_only_its_manifests(path):
    table = make(path, "id int, p int", [(1, 1)], [(2, 2)], partition_by=["p"])
    os.remove(f"{path}/manifest/{table.system_table('manifests')['file_name'][0]}")
    assert rows(de.Table(path), where="p = 2") == [(2, 2)]


def test_take_keeps_order_and_repeats_and_refuses_rows_that_are_gone(path):
    table = make(path, "id int", [(10,), (11,)], [(12,), (13,)])
    table.delete("id = 11")
    assert rows(table.take([3, 0, 3, 2], ["id", "_ROW_ID"])) == [(13, 3), (10, 0), (13, 3), (12, 2)]
    assert rows(table.take(np.array([1]), version=2)) == [(11,)]
    assert table.take([]).num_rows == 0
    for gone in (1, 4, -1):
        with pytest.raises(de.InvalidInput, match=f"no row with `_ROW_ID` {gone}"):
            table.take([0, gone])


def test_a_sidecar_serves_only_sparse_reads(path):
    options = {"data-evolution.row-sidecar.enabled": True, "data-evolution.row-sidecar.max-selected-rows": 8}
    table = make(path, "id int, s string", [(n, str(n)) for n in range(100)], options=options)
    table.update({"s": "concat(s, '!')"})
    remove(table, lambda file: False)
    assert rows(table.take([99, 0, 1, 2, 3])) == [(n, f"{n}!") for n in (99, 0, 1, 2, 3)]
    with pytest.raises(de.CorruptTable, match="parquet is missing"):
        table.take(range(6))
    table.set_options({"data-evolution.row-sidecar.max-selection-ratio": 0.5})
    assert table.take(range(8)).num_rows == 8
    with pytest.raises(de.CorruptTable, match="parquet is missing"):
        table.take(range(9))


def test_pandas_keeps_large_integers_beside_nulls(path):
    table = make(path, "n long", [(2**62 + 1,), (None,)])
    assert table.to_pandas()["n"][0] == 2**62 + 1


def test_duckdb_and_polars_query_the_stream(path):
    table = make(path, "id int", [(1,), (2,)], [(3,)])
    assert duckdb.sql(
        "SELECT sum(id) FROM table_", connection=duckdb.connect().register("table_", table)
    ).fetchall() == [(6,)]
    assert polars.DataFrame(table.to_batches(where="id > 1"))["id"].to_list() == [2, 3]
    assert pa.table(table).num_rows == 3


def test_reading_and_writing_import_no_pyspark(path):
    make(path, "id int", [(1,)])
    script = (
        "import sys, spark_de as de; t = de.Table(sys.argv[1]); t.append({'id': [2]}); t.update({'id': 'id + 1'});"
        "print(t.count('id > 1'), t.take([0]).num_rows, len(t.to_pandas()), 'pyspark' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert output.stdout.split() == ["2", "1", "2", "False"]


def test_mistakes_are_named(path):
    with pytest.raises(de.NotFound, match="no Paimon table at"):
        de.Table(path).count()
    table = make(path, "score int", [(1,)])
    for read, message in (
        (lambda: table.to_arrow(["scor"]), "Did you mean `score`"),
        (lambda: table.count(""), "empty"),
        (lambda: table.count("hash(score) = 1"), "hash"),
        (lambda: table.to_arrow(version=5), "keeps snapshots 1 to 1"),
        (lambda: table.to_arrow(version="v1"), "no tag 'v1'"),
        (lambda: de.Table(path, branch="dev").count(), "no branch 'dev'"),
    ):
        with pytest.raises(de.Error, match=f"(?i){message}"):
            read()


def test_pandas_keeps_large_integers_inside_lists_and_structs(path):
    large = 2**53 + 1
    table = make(path, "l array<long>, s struct<a: long>", [([large, None], {"a": large}), ([], {"a": None})])
    first = table.to_pandas().iloc[0]
    assert (int(first["l"][0]), int(first["s"]["a"])) == (large, large)


def test_a_projection_that_skips_the_anchor_file_keeps_the_row_count_and_the_deletes(path):
    table = make(path, "id int", [(1,), (2,), (3,)])
    table.add_column("written", "int")
    table.add_column("unwritten", "int")
    table.update({"written": "id * 10"})
    table.delete("id = 2")
    assert rows(table, ["written"]) == [(10,), (30,)]
    assert rows(table, ["unwritten"]) == [(None,), (None,)]
    assert rows(table, ["_ROW_ID"]) == [(0,), (2,)]


def test_one_state_answers_each_choice_of_partitions_in_turn(path):
    table = de.Table.create(path, "p int, v int", partition_by=["p"], local=True)
    table.append({"p": [1, 2], "v": [10, 20]})
    table.append({"p": [3, 1], "v": [30, 11]})
    table.overwrite({"p": [2], "v": [21]}, where="p = 2")
    table = de.Table(path, local=True)
    right = {1: [10, 11], 2: [21], 3: [30], 4: []}
    for part in (1, 1, 2, 4, 3, 1):
        assert table.to_arrow(["v"], where=f"p = {part}")["v"].to_pylist() == right[part]
    state = context_of(table).state()
    places = {file.partition.values[0]: file.partition for file in state.files()}
    for parts in ([1], [1], [1, 2], [3], [2, 1]):
        groups = state.groups_in([places[part] for part in parts])
        assert {group.partition.values[0] for group in groups} == set(parts)
