"""Tables stored by earlier releases keep opening. The archives in `tables` are never rewritten."""

import io
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.storage import Store
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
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


@pytest.mark.parametrize("version", [None, "1"])
def test_the_functions_of_release_0_1_repeat_no_call(tmp_path, version):
    """A refresh of `a` and backfills of `b`, with a version, and of `c`, with checkpoint=True, each stopped at
    the third row. The column `d` is declared and fresh."""
    zipfile.ZipFile(Path(__file__).with_name("tables") / "functions.zip").extractall(tmp_path)
    table = de.Table(tmp_path, local=True)
    context_of(table).runner = lambda: LocalRunner(time_zone="Etc/UTC")  # the zone is part of a call
    seen = []

    def tenfold(row):
        seen.append(row["id"])
        return row["id"] * 10

    call = {"inputs": ["id"], "batch_format": "row"}
    if version:
        table.define_column("a", tenfold, version=version, **call)
    table.refresh_columns({"a": tenfold, "d": tenfold})
    table.backfill("b", tenfold, version="7", **call)
    table.backfill("c", tenfold, checkpoint=True, **call)
    assert (seen, table.checkpoints()) == ([2, 2, 2], [])
    assert rows(table) == [(n, *[n * 10] * 4) for n in range(3)]
    tenfold.__code__ = (lambda row: seen).__code__
    with pytest.raises(de.InvalidInput, match="not the same function"):
        table.refresh_columns({"d": tenfold})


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
    assert all(b"tag.callbacks" in store.read(file.path) for file in store.walk("table/schema"))
    table.verify(deep=True)


@pytest.mark.parametrize("syncs_first", [True, False])
def test_an_adopted_table_with_updates_follows_a_rewrite_and_repeats_no_call(syncs_first):
    """It has a key, a delete and a declared column, and has updated the source's `text` in two rows."""
    store = Store("memory://kept-updated")
    store.delete_tree("")
    archive = zipfile.ZipFile(Path(__file__).with_name("tables") / "adopted-updated.zip")
    for name in archive.namelist():
        store.write(name, archive.read(name))
    table = de.Table(store.url("table"), local=True)
    if syncs_first:
        table.sync()
    rewritten = io.BytesIO()
    pq.write_table(
        pa.table({"id": [6, 5, 4, 3, 2, 1], "text": ["f", "eeeee", "dddd", "ccc", "bb", "a"]}), rewritten
    )
    store.delete_tree("source")
    store.write("source/all.parquet", rewritten.getvalue())
    if not syncs_first:  # the old files are gone before any cell of theirs was noted
        with pytest.raises(de.InvalidInput, match="keep-own-values"):
            table.sync()
        table.set_options({"spark-de.sync.keep-own-values": True})
    table.sync()
    calls = []

    def length(row):
        calls.append(row["text"])
        return len(row["text"])

    table.refresh_columns({"n": length})
    assert calls == ["f"]
    assert sorted(rows(table)) == [(1, "A", 1), (3, "ccc", 3), (4, "DDDD", 4), (5, "eeeee", 5), (6, "f", 1)]


def test_a_catalog_with_defaults_lists_of_blobs_and_a_purge_opens(tmp_path):
    zipfile.ZipFile(Path(__file__).with_name("tables") / "catalog.zip").extractall(tmp_path)
    catalog = de.Catalog(tmp_path)
    assert (catalog.databases(), catalog.tables()) == (["empty", "ml"], ["ml.albums"])
    table = catalog.table("ml.albums", local=True)
    table.append({"id": [3]})
    assert rows(table) == [(1, 12, [b"a", None], 2), (3, 12, None, None)]
    assert table.refresh_columns().rows_updated == 1
    table.verify(deep=True)


def test_a_table_of_release_0_2_keeps_its_moves_its_own_cells_and_its_lists_of_files():
    """Its source has rewritten rows 1 and 2, then added row 9. Before that, the table updated row 1's `text`,
    deleted row 3, refreshed `n`, failed to compute row 2's `q`, and was tagged."""
    store = Store("memory://kept-0.2")
    archive = zipfile.ZipFile(Path(__file__).with_name("tables") / "0.2.zip")
    for name in archive.namelist():
        store.write(name, archive.read(name))
    table = de.Table(store.url("table"), local=True)
    table.set_options({"spark-de.sync.trust-footers": True})  # the files have new times
    assert rows(table, ["_ROW_ID", "id", "text", "n"], where="id < 4") == [(8, 2, "xx", 2), (9, 1, "ours", 4)]
    assert table.backfill_errors("q")["_ROW_ID"].to_pylist() == [8]
    assert table.changes("before", columns=["id"])["id"].to_pylist() == [9]
    assert table.stale_columns() == {"n": de.Staleness(new_rows=1)}
    rewritten = io.BytesIO()
    pq.write_table(pa.table({"id": [1, 2], "text": ["theirs", "new"]}), rewritten)
    store.delete("source/b.parquet")
    store.write("source/d.parquet", rewritten.getvalue())
    assert (table.sync().files_adopted, table.refresh_columns().rows_updated) == (1, 2)
    assert rows(table, ["id", "text", "n"], where="id < 4") == [(1, "ours", 4), (2, "new", 3)]
    assert table.count() == 8


def test_tables_of_release_0_3_keep_their_links_corrections_children_and_mirror():
    """`photos` has adopted a media folder, of which `b.txt` is gone. Its declared `n` was corrected for `a.txt` and
    refused for `c.txt`. It has the child `words` and a Delta mirror. `samples` has adopted a shard."""
    store = Store("memory://kept-0.3")
    archive = zipfile.ZipFile(Path(__file__).with_name("tables") / "0.3.zip")
    for name in archive.namelist():
        store.write(name, archive.read(name))
    photos, words, samples = (
        de.Table(store.url(name), local=True) for name in ("photos", "words", "samples")
    )
    assert rows(photos, ["path", "content", "n"]) == [("a.txt", b"one two", 70), ("c.txt", b"bad", None)]
    assert sorted(rows(words)) == [("a.txt", "one"), ("a.txt", "two"), ("c.txt", "bad")]

    def n(row):
        return 0

    assert photos.refresh_columns({"n": n}).calls == 0
    assert not photos.publish(store.url("mirror")).committed
    assert (photos.sync().rows_updated, samples.sync().rows_updated) == (2, 1)  # the files have new times
    assert photos.refresh_columns({"n": n}).calls == 0
    assert rows(samples, ["key", "jpg", "mine"]) == [("a", b"picture", 7)]
    with pytest.raises(de.PurgeBlocked, match="mirror"):
        photos.purge("path = 'c.txt'")
