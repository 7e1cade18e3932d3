"""Tables stored by earlier releases keep opening. The archives in `tables` are never rewritten."""

import zipfile
from pathlib import Path

import spark_de as de
from spark_de.storage import Store
from tests.support.samples import rows

COLUMNS = ["_ROW_ID", "id", "p", "words", "s", "image", "e", "length"]


def test_a_table_of_release_0_1_opens_whole_and_takes_writes(tmp_path):
    """It has partitions, a rename, deletes, member, BLOB and vector updates, sidecars, a tag, a branch,
    an idempotency key, a declared column and a B-tree."""
    zipfile.ZipFile(Path(__file__).with_name("tables") / "0.1.zip").extractall(tmp_path)
    table = de.Table(tmp_path, local=True)
    assert rows(table, COLUMNS) == [
        (0, 1, "a/b", "one", {"a": 7, "b": "x"}, b"first", [9, 9], 3),
        (2, 3, None, "three!", None, b"new", [3, 3], 5),
    ]
    table.verify(deep=True)
    assert table.count(version="loaded") == de.Table(tmp_path, branch="side", local=True).count() == 3
    assert table.append({"id": [1]}, idempotency_key="load") == de.WriteResult(snapshot_id=1)
    assert table.explain(where="id = 3").indexes
    assert table.stale_columns()["length"].rows == 1
    assert table.refresh_columns().rows_updated == 1
    table.compact()
    assert rows(table, ["length"], where="id = 3") == [(6,)]


def test_an_adopted_table_opens_and_follows_its_source():
    """It lists its source's files by their whole paths, so both lie in memory. It has a key, a column and a delete."""
    store = Store("memory://kept-adopted")
    archive = zipfile.ZipFile(Path(__file__).with_name("tables") / "adopted.zip")
    for name in archive.namelist():
        store.write(name, archive.read(name))
    table = de.Table(store.url("table"), local=True)
    expected = [(1, "a", 1, 1), (3, "ccc", 2, 3)]
    assert rows(table) == expected
    store.write("source/day=1/rewritten.parquet", store.read("source/day=1/0.parquet"))
    store.delete("source/day=1/0.parquet")
    assert table.sync().rows_carried == 2
    assert sorted(rows(table)) == expected
    table.verify(deep=True)


def test_a_catalog_with_defaults_lists_of_blobs_and_a_purge_opens(tmp_path):
    zipfile.ZipFile(Path(__file__).with_name("tables") / "catalog.zip").extractall(tmp_path)
    catalog = de.Catalog(tmp_path)
    assert (catalog.databases(), catalog.tables()) == (["empty", "ml"], ["ml.albums"])
    table = catalog.table("ml.albums", local=True)
    table.append({"id": [3]})
    assert rows(table) == [(1, 12, [b"a", None], 2), (3, 12, None, None)]
    assert table.refresh_columns().rows_updated == 1
    table.verify(deep=True)
