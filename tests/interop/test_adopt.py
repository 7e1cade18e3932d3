"""Adopting a Parquet folder. tests/spark/test_adopt.py compares the values with Spark's."""

import shutil
from datetime import datetime, timezone
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import spark_de as de
from spark_de.cli.main import main
from spark_de.storage import Store
from tests.support.samples import rows
from tests.support.servers.s3 import s3  # noqa: F401
from tests.support.sources import contents, write_file
from tests.support.tables import assert_sound, meanwhile, reopen


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    write_file(folder / "day=1/part-0.parquet", {"id": [1, 2], "text": ["a", "bb"]})
    write_file(folder / "day=2/part-0.parquet", {"id": [3, 4], "text": ["ccc", "dddd"]})
    (folder / "_SUCCESS").touch()
    return folder


def adopt(path, source, **keywords):
    return de.Table.adopt(path, source, local=True, **keywords)


def lengths(batch):
    return pc.utf8_length(batch["text"])


def with_lengths(table):
    table.backfill("n", lengths, inputs=["text"], dtype="int")
    return table


def rewrite(source, ids, texts):
    """The first partition anew, with its old file gone."""
    shutil.rmtree(source / "day=1")
    write_file(source / "day=1/part-1.parquet", {"id": ids, "text": texts})


def tags(table):
    return table.system_table("tags")["tag_name"].to_pylist()


def test_adopting_copies_nothing_and_keeps_partitions_and_statistics(path, source):
    table = adopt(path, source)
    assert rows(table) == [(1, "a", 1), (2, "bb", 1), (3, "ccc", 2), (4, "dddd", 2)]
    assert table.partition_by == ["day"]
    assert not list(Path(path).rglob("*.parquet"))
    (source / "day=1/part-0.parquet").unlink()
    assert rows(table, ["id"], where="day = 2") == rows(table, ["id"], where="id > 2") == [(3,), (4,)]


def test_no_statement_or_upkeep_writes_or_deletes_the_source(path, source):
    before = contents(source)
    table = with_lengths(adopt(path, source, key="id"))
    table.update({"n": "n + 10", "text": "upper(text)"}, where="id = 1")
    table.create_index("id")
    table.delete("day = 2 AND id = 3")
    table.append({"id": [5], "day": [2]})
    table.compact()
    assert [
        len(each or ()) for each in table.files()["write_cols"].to_pylist() if each and "id" not in each
    ] == [2, 1]
    assert rows(table, ["text", "n"], where="id < 5") == [("A", 11), ("bb", 2), ("dddd", 4)]
    assert_sound(table)
    table.overwrite({"id": [9], "day": [9]})
    table.expire_snapshots(retain_max=1)
    table.remove_orphan_files(older_than="0 s")
    assert contents(source) == before


def test_a_failed_commit_leaves_the_source_whole(path, source, monkeypatch):
    before = contents(source)
    monkeypatch.setattr("spark_de.commit.loop.write_snapshot", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        adopt(path, source, key="id")
    assert contents(source) == before
    monkeypatch.undo()
    assert de.Table(path, local=True).sync().rows_inserted == 4


@pytest.mark.parametrize("how", ["gone", "same size"])
def test_a_file_that_is_gone_or_replaced_is_named_with_the_fix(path, source, how):
    table = adopt(path, source)
    file = source / "day=1/part-0.parquet"
    size = file.stat().st_size
    file.unlink()
    if how == "same size":
        write_file(file, {"id": [7, 8], "text": ["x", "yy"]})
        assert file.stat().st_size == size
    for call in (table.to_arrow, table.verify):
        with pytest.raises(de.CorruptTable, match=r"day=1/part-0.parquet.*sync\(\)"):
            call()
    table.sync()
    assert rows(table, ["id"]) == [(3,), (4,)] + [(7,), (8,)] * (how == "same size")


def test_files_may_differ_in_columns_letter_case_and_width(path, tmp_path):
    folder = tmp_path / "source"
    write_file(folder / "0.parquet", {"id": pa.array([1], pa.int32()), "s": [{"a": 1}], "blank": [None]})
    write_file(folder / "1.parquet", {"S": [{"B": "x", "A": 2}], "ID": [2**40], "more": [[1.5]]})
    table = adopt(path, folder)
    assert table.schema.names == ["id", "s", "blank", "more"]
    expected = [(1, {"a": 1, "B": None}, None, None), (2**40, {"a": 2, "B": "x"}, None, [1.5])]
    assert rows(table) == expected
    table.rename_column("id", "key")
    write_file(folder / "2.parquet", {"Id": [3], "new": [True], "s": [{"c": 5}]})
    table.sync()
    assert rows(table, ["key", "new", "s"], where="key = 3") == [(3, True, {"a": None, "B": None, "c": 5})]
    assert_sound(table)


def test_arrows_own_types_read_as_what_the_file_stores(path, tmp_path):
    far = datetime(9999, 12, 31, tzinfo=timezone.utc)
    columns = {
        "kind": pa.array(["x"]).dictionary_encode(),
        "long": pa.array(["y"], pa.large_string()),
        "vector": pa.array([[1, 2]], pa.list_(pa.float32(), 2)),
        "count": pa.array([7], pa.uint32()),
        "span": pa.array([5], pa.duration("us")),
        "far": [far],
    }
    write_file(tmp_path / "source/0.parquet", columns, use_deprecated_int96_timestamps=True)
    assert rows(adopt(path, tmp_path / "source")) == [("x", "y", [1, 2], 7, 5, far)]


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("day=3/0.parquet", {"id": ["text"]}, "`id` is STRING in .*day=3"),
        ("day=3/0.parquet", {"a": [1], "A": [2]}, "letter case"),
        ("day=3/0.parquet", {"_ROW_ID": [1]}, "reserves"),
        ("day=3/0.parquet", {"id": [None]}, "key `id` is NULL"),
        ("month=3/0.parquet", {"id": [1]}, "folders of different kinds"),
        ("day=1e3/0.parquet", {"id": [1]}, "for numbers"),
        (".hoodie/0.parquet", {"id": [1]}, "Hudi"),
    ],
)
def test_what_would_not_read_as_in_spark_is_refused_before_there_is_a_table(
    path, source, name, columns, message
):
    write_file(source / name, columns)
    with pytest.raises(de.Error, match=message):
        adopt(path, source, key="id")
    assert not [file for file in Path(path).rglob("*") if file.is_file()]


def test_a_table_may_not_lie_in_its_source_nor_hold_it(source, tmp_path):
    (tmp_path / "link").symlink_to(source)
    for path in (source / "table", tmp_path / "link" / "table", tmp_path):
        with pytest.raises(de.InvalidInput, match="overlap"):
            adopt(path, source)


def test_new_files_become_new_rows_and_only_those_are_computed(path, source):
    table = adopt(path, source)
    table.define_column("n", lengths, inputs=["text"], dtype="int")
    table.refresh_columns({"n": lengths})
    table.delete("day = 1")
    write_file(source / "day=1/part-1.parquet", {"id": [5], "text": ["eeeee"]})
    result = table.sync()
    assert (result.rows_inserted, result.files_adopted, result.bytes_written) == (1, 1, 0)
    assert table.refresh_columns({"n": lengths}).rows_updated == 1
    assert rows(table, ["id", "n"]) == [(3, 3), (4, 4), (5, 5)]
    assert table.sync().snapshot_id == table.version == result.snapshot_id + 1


def test_a_key_carries_values_deletes_and_freshness_to_rewritten_rows(path, source):
    table = adopt(path, source, key="id")
    table.define_column("n", lengths, inputs=["text"], dtype="int")
    table.refresh_columns({"n": lengths})
    table.backfill(
        "image", lambda batch: [b"%d" % n for n in batch["id"].to_pylist()], inputs=["id"], dtype="blob"
    )
    table.delete("id = 2")
    rewrite(source, [9, 2, 1], ["new", "bb", "a"])
    assert table.sync().rows_carried == 2
    assert rows(table, ["id", "n", "image"], where="day = 1") == [(9, None, None), (1, 1, b"1")]
    assert table.stale_columns()["n"].rows == 1
    table.expire_snapshots(retain_max=1)
    assert_sound(table)
    assert len(tags(table)) == 1
    assert len(list(Path(path, "_spark_de/source").iterdir())) == 5  # a ledger, and two records for each file


def test_without_a_key_sync_says_how_many_values_it_would_lose(path, source):
    table = with_lengths(adopt(path, source))
    rewrite(source, [2, 1], ["bb", "a"])
    with pytest.raises(de.InvalidInput, match="2 of which have values"):
        table.sync()
    table.drop_column("n")
    assert table.sync().files_released == 1


@pytest.mark.parametrize("ids", [[1, 1], [1]])
def test_a_key_that_is_not_unique_is_named(path, source, ids):
    if len(ids) == 1:
        write_file(source / "day=1/part-2.parquet", {"id": [1], "text": ["twin"]})
    table = with_lengths(adopt(path, source, key="id"))
    rewrite(source, ids, ["x"] * len(ids))
    with pytest.raises(de.InvalidInput, match="the key id = 1"):
        table.sync()
    assert table.remove_orphan_files(older_than="0 s", dry_run=True).paths == ()


def test_racing_syncs_adopt_a_file_once(path, source):
    table = adopt(path, source)
    write_file(source / "day=3/0.parquet", {"id": [5]})
    with meanwhile(lambda: reopen(table).sync()):
        assert table.sync().rows_inserted == 0
    assert table.count("id = 5") == 1
    assert_sound(table)


def test_a_restore_also_returns_to_what_had_been_seen(path, source):
    table = adopt(path, source)
    write_file(source / "day=3/0.parquet", {"id": [5]})
    table.sync()
    table.restore(1)
    assert table.sync().rows_inserted == 1
    with pytest.raises(de.InvalidInput, match="deleting the source's files"):
        table.delete_tag("adopted-1")


def test_detaching_copies_the_data_in_and_keeps_row_ids_and_deletes(path, source):
    table = with_lengths(adopt(path, source, key="id"))
    table.delete("id = 2")
    before = rows(table, ["_ROW_ID", "id", "text", "day", "n"])
    table.detach()
    shutil.rmtree(source)
    table.expire_snapshots(retain_max=1)
    assert rows(table, ["_ROW_ID", "id", "text", "day", "n"]) == before
    assert tags(table) == []
    assert_sound(table)
    with pytest.raises(de.InvalidInput, match="has no source"):
        table.sync()


def test_the_command_line_adopts_syncs_and_detaches(path, source, capsys):
    assert main(["adopt", str(source), path, "--key", "id"]) == 0
    assert "4 rows in 2 files" in capsys.readouterr().out
    rewrite(source, [1], ["a"])
    assert main(["sync", path]) == main(["detach", path]) == 0
    shutil.rmtree(source)
    assert de.Table(path, local=True).count() == 3


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_a_source_on_s3(s3, path, kind):  # noqa: F811
    store = Store(s3.new_location(), s3.storage_options)
    data = pa.table({"id": [1, 2], "text": ["a", "bb"], "day": ["x y", "z"]})
    login = store.native_s3_options("") | {"conditional_put": "etag"}
    deltalake.write_deltalake(store.root, data, partition_by=["day"], storage_options=login)
    if kind == "parquet":
        store.delete_tree("_delta_log")
    for place in (path, s3.new_location()):
        table = with_lengths(adopt(place, store.root, key="id", storage_options=s3.storage_options))
        assert sorted(rows(table, ["id", "day", "n"])) == [(1, "x y", 1), (2, "z", 2)]
