"""Declared columns and child tables on Spark."""

import hashlib
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import spark_de as de
from tests.support.samples import make, rows

FIRST = "row_number() OVER (PARTITION BY text ORDER BY id) = 1"


def test_a_window_is_stale_when_any_input_changes(spark, path):
    table = make(path, "id int, text string, n int", [(1, "a", 0), (2, "b", 0)], [(3, "a", 0)], spark=spark)
    table.define_column("first", FIRST)
    table.refresh()
    assert rows(table, ["first"]) == [(True,), (True,), (False,)]
    table.update({"n": "1"})
    table.compact()
    assert table.stale_columns() == {}
    table.update({"first": "false"}, where="id = 2")
    table.delete("id = 1")
    assert table.stale_columns() == {"first": de.Staleness(changed_rows=1, manual_rows=1)}
    table.append({"id": [4], "text": ["a"]})
    table.refresh(where="id = 4")
    assert rows(table, ["first"]) == [(False,), (False,), (False,)]
    assert table.refresh().rows_updated == 1
    assert (rows(table, ["first"]), table.stale_columns()) == ([(False,), (True,), (False,)], {})
    with pytest.raises(de.InvalidInput, match="rows alone"):
        table.define_column("drawn", "row_number() OVER (ORDER BY rand(), id)")


def test_a_purge_waits_for_the_columns_that_hold_values_of_other_rows(spark, path):
    table = make(path, "id int, text string", [(1, "a")], [(2, "secret")], spark=spark)
    table.define_column("next", "lead(text) OVER (ORDER BY id)")
    table.define_column("loud", "upper(next)")
    table.refresh()
    with pytest.raises(de.PurgeBlocked, match="column 'next'"):
        table.purge("id = 2")
    table.refresh()
    table.purge("id = 2")
    held = [str(pq.read_table(file).to_pylist()).lower() for file in Path(path).rglob("data-*.parquet")]
    assert held and not any("secret" in each for each in held)


def test_hashes_need_no_jvm_and_equal_sparks(spark, path):
    table = make(path, "s string, b binary", [("é", b"\xff"), ("", b""), (None, None)])
    calls = [call for value in "sb" for call in (f"md5({value})", f"sha({value})", f"crc32({value})")]
    calls += [f"sha2(s, {bits})" for bits in (0, 224, 256, 384, 512)]
    right = spark.createDataFrame(table.to_arrow()).selectExpr(*calls).toArrow()
    for place, call in enumerate(calls):
        table.define_column(f"h{place}", call)
    table.refresh()
    assert not [text for text in table.options.values() if "needs_spark" in text]
    assert rows(table.to_arrow().drop_columns(["s", "b"])) == rows(right)
    assert table.count(f"md5(s) = '{hashlib.md5(b'').hexdigest()}'") == 1


def test_a_chain_is_refreshed_in_sparks_tasks(spark, tmp_path, monkeypatch):
    def split(row):
        return [{"text": part} for part in row["body"].split()]

    monkeypatch.setattr("spark_de.columns.children.matching._ROWS_WORTH_A_BUCKET", 1)
    docs = make(tmp_path / "docs", "id int, body string", [(1, "a bb")], [(2, "c")], spark=spark)
    chunks = docs.define_child(tmp_path / "chunks", split, inputs="body", schema="text string", keep="id")
    chunks.define_column("n", "length(text)")
    chunks.refresh([split])
    chunks.update({"n": "9"}, where="text = 'a'")
    docs.update({"body": "'a ddd'"}, where="id = 1")
    assert chunks.refresh([split]).calls == 1
    assert rows(chunks.to_df()) == [(1, "a", 9), (1, "ddd", 3), (2, "c", 1)]


ONE_EXPRESSION = """
import os, sys
import spark_de as de

table = de.Table.create(sys.argv[1], "id int")
table.append({"id": [1]})

def process():
    table.backfill("process", lambda row: os.getpid(), inputs="id", dtype="int", batch_format="row")
    return table.to_arrow()["process"][0].as_py()

table.with_column("hashed", "hash(id)")
assert process() == os.getpid()
de.session()
assert process() != os.getpid()
"""


def test_starting_spark_for_one_expression_moves_no_later_call_onto_it(path):
    subprocess.run([sys.executable, "-c", ONE_EXPRESSION, path], check=True, timeout=300)
