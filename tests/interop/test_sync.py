"""An adopted table follows a source that another team rewrites."""

import os
import shutil
from pathlib import Path

import deltalake
import numpy as np
import pyarrow as pa
import pytest

import spark_de as de
from spark_de.cli.main import main
from spark_de.storage import Store
from tests.support.erasure import MARKER, holders
from tests.support.samples import rows
from tests.support.servers.s3 import s3  # noqa: F401
from tests.support.sources import DeltaLog, column, write_file
from tests.support.streams import Follower
from tests.support.tables import assert_sound, meanwhile, reopen


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def adopt(path, source, **keywords):
    return de.Table.adopt(path, source, local=True, **keywords)


def write_delta(source, mode="overwrite", **columns):
    replacing = {"schema_mode": "overwrite"} if mode == "overwrite" else {}
    deltalake.write_deltalake(source, pa.table(columns), mode=mode, **replacing)


def vacuum(source):
    deltalake.DeltaTable(source).vacuum(0, dry_run=False, enforce_retention_duration=False)


def counts(result):
    return result.rows_inserted, result.rows_updated, result.rows_deleted


def feed(table, columns=None):
    """That of the last commit."""
    found = pa.table(table.changes(table.version - 1, columns=columns))
    return sorted(rows(found.select(["id", "_change_type", "_changed_columns"])))


def test_an_optimize_changes_no_row_and_reads_no_value_even_after_a_vacuum(path, source):
    for number in (1, 2):
        write_delta(source, "append", id=[number], text=["a"])
    table = adopt(path, source, key="id")
    follower = Follower(table)
    follower.drain()
    write_delta(source, "append", id=[3], text=["b"])
    deltalake.DeltaTable(source).optimize.compact()
    vacuum(source)
    assert counts(table.sync()) == (1, 0, 0)
    assert feed(table) == [(3, "insert", None)]
    assert sorted(follower.drain()) == [(1, "a"), (2, "a"), (3, "b")]
    assert table.history()["live_rows"].to_pylist() == [3, 2]


@pytest.mark.usefixtures("either_size")
def test_a_folders_true_changes_are_known_though_its_old_file_is_gone(path, source):
    write_file(source / "a.parquet", {"id": [1, 2, 3, 4], "a": [1, 2, 3, 4], "b": list("wxyz"), "c": [0] * 4})
    table = adopt(path, source, key="id")
    write_file(
        source / "a.parquet", {"id": [5, 3, 2, 1], "a": [5, 30, 2, 1], "b": list("v??w"), "c": [0] * 4}
    )
    assert counts(table.sync()) == (1, 2, 1)
    assert feed(table, ["id"]) == [(4, "delete", None), (5, "insert", None)]
    with pytest.raises(de.CorruptTable, match="removed or replaced"):
        feed(table)  # nothing has the deleted row's other values
    write_file(
        source / "a.parquet", {"id": [1, 2, 3, 5], "a": [1, 20, 3, 5], "b": list("w?!v"), "c": [0] * 4}
    )
    table.sync()
    assert feed(table) == [(2, "update", ["a"]), (3, "update", ["a", "b", "c"])]


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.usefixtures("either_size")
def test_each_cell_keeps_the_value_of_the_side_that_changed_it(path, source, is_nested):
    def write(texts, titles):
        about = [title and {"title": title, "n": 1} for title in titles]
        write_delta(source, id=[1, 2, 3], text=texts, about=about)
        vacuum(source)

    write(["a", "b", None], ["x", "y", "z"])
    table = adopt(path, source, key="id", options={"data-evolution.nested-field.enabled": is_nested})
    table.add_column("about.score", "int")
    table.update({"text": None, "about.score": 5}, where="id = 1")
    table.update({"about.n": None}, where="id = 2")
    table.update({"about": None}, where="id = 3")
    for suffix in ("!", "?"):
        write([f"a{suffix}", f"b{suffix}", "c"], [f"x{suffix}", f"y{suffix}", f"z{suffix}"])
        table.sync()
        assert sorted(rows(table)) == [
            (1, None, {"title": f"x{suffix}", "n": 1, "score": 5}),
            (2, f"b{suffix}", {"title": f"y{suffix}", "n": None, "score": None}),
            (3, "c", None),
        ]
        table.compact()
    write(["a", "b", "c"], [None, "y", "z"])
    table.sync()
    assert rows(table, ["about"], where="id = 1") == [({"title": None, "n": None, "score": 5},)]
    table.expire_snapshots(retain_max=1)
    assert_sound(table)


def test_without_a_key_an_update_to_null_is_not_undone_and_an_unchanged_cell_holds_up_nothing(path, source):
    write_delta(source, id=[1, 2], text=["a", "b"])
    table = adopt(path, source)
    table.update({"text": None}, where="id = 1")
    write_delta(source, id=[1, 2], text=["a", "b"])
    vacuum(source)
    with pytest.raises(de.InvalidInput, match="1 of which have values"):
        table.sync()
    table.update({"text": "'a'"}, where="text IS NULL")
    assert counts(table.sync()) == (2, 0, 2)


@pytest.mark.parametrize("is_removed_first", [False, True])
def test_a_folder_in_the_middle_of_a_rewrite_loses_nothing(path, source, is_removed_first):
    write_file(source / "old.parquet", {"id": [1, 2, 3]})
    write_file(source / "other.parquet", {"id": [9]})
    table = adopt(path, source, key="id")
    table.with_column("y", "id * 10")
    table.delete("id = 2")
    if is_removed_first:
        (source / "old.parquet").unlink()
        assert counts(table.sync()) == (0, 0, 2)
    write_file(source / "new-1.parquet", {"id": [3]})
    if is_removed_first:
        assert counts(table.sync()) == (1, 0, 0)
    else:
        with pytest.raises(de.InvalidInput, match="the key id = 3, and an older one still has it"):
            table.sync()
        (source / "old.parquet").unlink()
    write_file(source / "new-2.parquet", {"id": [2, 1]})
    table.sync()
    assert sorted(rows(table)) == [(1, 10), (3, 30), (9, 90)]
    assert_sound(table)


def sortable():
    """Rows whose file has the same size and footer in either order."""
    return [pa.table({"id": ids, "n": ids}) for ids in (np.array([2, 0, 3, 1]), np.arange(4))]


PLAIN = {"compression": "none", "use_dictionary": False}


@pytest.mark.parametrize("key", ["id", None])
def test_a_file_that_was_sorted_in_place_never_gives_a_row_anothers_value(path, source, key):
    before, after = sortable()
    write_file(source / "a.parquet", before, **PLAIN)
    os.utime(source / "a.parquet", (1e9, 1e9))
    table = adopt(path, source, key=key)
    table.with_column("y", "id * 10")
    write_file(source / "a.parquet", after, **PLAIN)
    with pytest.raises(de.CorruptTable, match="written anew"):
        table.to_arrow()
    if key:
        assert counts(table.sync()) == (0, 0, 0)
        assert rows(table) == [(n, n, n * 10) for n in range(4)]
    else:
        with pytest.raises(de.InvalidInput, match="Without a key"):
            table.sync()


def test_on_an_object_store_a_file_is_known_by_its_etag(s3, path):  # noqa: F811
    store = Store(s3.new_location(), s3.storage_options)

    def upload(data):
        write_file(f"{path}.parquet", data, **PLAIN)
        with open(f"{path}.parquet", "rb") as file:
            store.write("a.parquet", file.read())

    before, after = sortable()
    upload(before)
    table = adopt(path, store.root, storage_options=s3.storage_options)
    table.with_column("y", "id * 10")
    upload(before)
    assert (table.sync().snapshot_id, table.count("y = id * 10")) == (2, 4)
    upload(after)
    with pytest.raises(de.InvalidInput, match="Without a key"):
        table.sync()


@pytest.mark.parametrize("key", ["id", None])
def test_a_file_that_was_only_touched_keeps_its_row_ids(path, source, key):
    write_file(source / "a.parquet", {"id": [1, 2]})
    table = adopt(path, source, key=key)
    table.with_column("y", "id * 10")
    os.utime(source / "a.parquet", (1e9, 1e9))
    if not key:
        with pytest.raises(de.InvalidInput, match="spark-de.sync.trust-footers"):
            table.sync()
        table.set_options({"spark-de.sync.trust-footers": True})
    assert table.sync().files_adopted == 0
    assert rows(table, ["_ROW_ID", "id", "y"]) == [(0, 1, 10), (1, 2, 20)]
    table.verify(deep=True)
    assert table.sync().snapshot_id == 3


def test_sync_follows_a_conversion_to_delta(path, source):
    write_file(source / "a.parquet", {"id": [1, 2], "s": [{"a": 1}] * 2})
    table = adopt(path, source, key="id")
    table.with_column("y", "id * 10")
    deltalake.convert_to_deltalake(source)
    write_delta(source, "append", id=[3], s=[{"a": 3}])
    assert (table.sync().files_adopted, rows(table, ["id", "y"])) == (1, [(1, 10), (2, 20), (3, None)])
    deltalake.DeltaTable(source).optimize.compact()
    assert counts(table.sync()) == (0, 0, 0)


def test_sync_follows_a_replaced_schema_and_a_restore_of_it(path, source):
    write_delta(source, id=[1], text=["a"], n=[1])
    table = adopt(path, source, key="id")
    table.with_column("y", "id * 10")
    write_delta(source, id=[1, 2], n=["one", "two"])
    table.sync()
    assert table.to_arrow().to_pydict() == {"id": [1, 2], "y": [10, None], "n": ["one", "two"]}
    deltalake.DeltaTable(source).restore(0)
    table.sync()
    assert table.to_arrow().to_pydict() == {"id": [1], "y": [10], "text": ["a"], "n": [1]}


def test_a_column_that_comes_back_has_its_values_though_the_first_sync_got_no_further_than_the_schema(
    path, source
):
    log = DeltaLog(source, [column("id", "long")])
    log.commit(log.add("a.parquet", {"id": [1, 2], "text": ["a", "b"]}))
    table = adopt(path, source)
    table.with_column("y", "id * 10")
    log.commit(log.metadata([column("id", "long"), column("text", "string")]))
    with meanwhile(lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        table.sync()
    assert counts(table.sync()) == (0, 0, 0)
    assert rows(table) == [(1, 10, "a"), (2, 20, "b")]
    assert table.sync().snapshot_id == 3


def test_source_version_chooses_a_delta_version_and_the_history_has_it(path, source, tmp_path, capsys):
    write_delta(source, id=[0])
    table = adopt(path, source, key="id")
    for number in (1, 2):
        write_delta(source, "append", id=[number])
    table.sync(source_version=1)
    table.with_column("y", "id")
    assert rows(table) == [(0, 0), (1, 1)]
    assert main(["sync", path, "--source-version", "0"]) == 0
    assert table.history()["source_version"].to_pylist() == [0, None, 1, 0]
    with pytest.raises(de.NotFound, match="no version 3"):
        table.sync(source_version=3)
    with pytest.raises(de.InvalidInput, match="number of a Delta version"):
        table.sync(source_version="1")
    write_file(tmp_path / "folder/a.parquet", {"id": [1]})
    with pytest.raises(de.InvalidInput, match="has no versions"):
        adopt(f"{path}-2", tmp_path / "folder").sync(source_version=0)


def test_a_detach_also_copies_what_a_sync_brings_meanwhile(path, source):
    write_file(source / "a.parquet", {"id": [1]})
    table = adopt(path, source, key="id")
    write_file(source / "b.parquet", {"id": [2]})
    with meanwhile(lambda: reopen(table).sync()):
        table.detach()
    shutil.rmtree(source)
    assert rows(table) == [(1,), (2,)]


def test_a_sync_that_a_detach_overtakes_adopts_nothing(path, source):
    write_file(source / "a.parquet", {"id": [1]})
    table = adopt(path, source, key="id")
    write_file(source / "b.parquet", {"id": [2]})
    with meanwhile(lambda: reopen(table).detach()), pytest.raises(de.InvalidInput, match="has no source"):
        table.sync()


def test_a_detached_table_never_reads_its_source_again_and_can_be_purged(path, source):
    write_file(source / "a.parquet", {"id": [1, 2], "name": ["kept", MARKER]})
    table = adopt(path, source, key="id")
    adopted = table.with_column("copy", "name").snapshot_id
    detached = table.detach().snapshot_id
    table.update({"copy": "'new'"})
    with pytest.raises(de.InvalidInput, match="has been detached"):
        table.restore(adopted)
    table.restore(detached)
    with pytest.raises(de.InvalidInput, match="has no source"):
        table.sync()
    table.purge("id = 2")
    assert (holders(path), rows(table)) == ([], [(1, "kept", "kept")])


def test_a_row_that_the_source_has_erased_leaves_no_key_and_no_column_of_ours(path, source):
    write_file(source / "a.parquet", {"email": ["kept", MARKER], "n": [1, 2]})
    table = adopt(path, source, key="email")
    table.with_column("copy", "email")
    table.update({"n": 0})
    write_file(source / "a.parquet", {"email": ["kept"], "n": [1]})
    table.sync()
    table.purge(f"email = '{MARKER}'")
    assert holders(path) == []
    assert rows(table) == [("kept", 0, "kept")]


@pytest.mark.usefixtures("either_size")
def test_a_cell_stays_ours_though_the_source_agrees_for_a_while(path, source):
    write_delta(source, id=[1], text=["a"])
    table = adopt(path, source, key="id")
    table.update({"text": None})
    for text in (None, "b"):
        write_delta(source, id=[1], text=pa.array([text], pa.string()))
        assert counts(table.sync()) == (0, 0, 0)
    assert rows(table) == [(1, None)]


@pytest.mark.parametrize(
    ("before", "ours", "after"),
    [
        (pa.array([1, 2], pa.int32()), "9", [7.5, 8.5]),
        (pa.array([1, 2], pa.decimal128(5, 0)), "9", pa.array([7, 8], pa.decimal128(9, 2))),
        ([[{"a": 1}], [{"a": 2}]], None, [[{"a": 7, "b": 1}], [{"a": 8, "b": 1}]]),
    ],
)
@pytest.mark.usefixtures("either_size")
def test_our_cells_are_known_after_the_source_widens_their_column_and_removes_its_files(
    path, source, before, ours, after
):
    write_delta(source, id=[1, 2], x=before)
    table = adopt(path, source, key="id")
    table.update({"x": ours}, where="id = 1")
    write_delta(source, id=[1, 2], x=after)
    vacuum(source)
    table.sync()
    assert rows(table) == [(1, ours and 9), (2, pa.array(after)[1].as_py())]


def test_a_column_that_we_updated_or_a_key_is_never_replaced_unasked(path, source):
    write_delta(source, id=[1], email=[5])
    table = adopt(path, source, key="id")
    table.with_column("y", "id * 10")
    table.update({"email": None})
    write_delta(source, id=[1], email=["a"])
    with pytest.raises(de.InvalidInput, match="the table has updated that column"):
        table.sync()
    table.drop_column("email")
    table.sync()
    write_delta(source, id=["one"], email=["a"])
    vacuum(source)
    with pytest.raises(de.Unsupported, match="the key `id`"):
        table.sync()
    with pytest.raises(de.InvalidInput, match="is the key"):
        table.drop_column("id")
    assert rows(table, ["id", "y"]) == [(1, 10)]


def test_rows_that_delta_deletes_and_loads_again_keep_our_columns_deletes_and_freshness(path, source):
    write_delta(source, id=[1, 2])
    table = adopt(path, source, key="id")
    table.define_column("y", "id * 10")
    table.refresh_columns()
    table.delete("id = 2")
    write_delta(source, id=[9])
    table.sync()
    table.refresh_columns()
    write_delta(source, "append", id=[2, 1])
    assert counts(table.sync()) == (1, 0, 0)
    assert (rows(table), table.stale_columns()) == ([(9, 90), (1, 10)], {})


def test_rows_that_we_overwrote_stay_gone_when_the_source_rewrites_them(path, source):
    deltalake.write_deltalake(source, pa.table({"id": [1, 2], "p": ["a", "b"]}), partition_by=["p"])
    table = adopt(path, source, key="id")
    table.overwrite({"id": [7], "p": ["a"]}, dynamic=True)
    deltalake.write_deltalake(source, pa.table({"id": [1, 2], "p": ["a", "b"]}), mode="overwrite")
    vacuum(source)
    table.sync()
    assert sorted(rows(table)) == [(2, "b"), (7, "a")]


def test_promote_and_restore_bring_only_our_cells_of_a_sources_column(path, source):
    def load(text):
        write_delta(source, id=[1, 2], text=[text, text])
        vacuum(source)

    load("first")
    table = adopt(path, source, key="id")
    table.create_branch("try")
    branch = de.Table(path, branch="try", local=True)
    branch.update({"text": "'ours'"}, where="id = 1")
    load("second")
    branch.sync()
    load("third")
    table.sync()
    table.promote("text", branch="try")
    assert rows(table) == [(1, "ours"), (2, "third")]
    table.restore(1, columns="text")
    load("fourth")
    table.sync()
    assert rows(table) == [(1, "fourth"), (2, "fourth")]


def test_a_column_can_be_promoted_again_after_a_sync_and_an_expiry(path, source):
    write_delta(source, id=[1])
    table = adopt(path, source, key="id")
    table.create_branch("try")
    branch = de.Table(path, branch="try", local=True)
    for value in (1, 2):
        branch.with_column("y", f"id * {value}")
        table.promote("y", branch="try")
        write_delta(source, id=[1])
        table.sync()
        table.expire_snapshots(retain_max=1)
    assert rows(table) == [(1, 2)]


def test_the_feed_has_the_key_and_our_columns_though_the_source_has_removed_its_files(path, source):
    write_delta(source, id=[1], text=["a"])
    table = adopt(path, source, key="id")
    table.with_column("y", "id * 10")
    write_delta(source, id=[1], text=["b"])
    vacuum(source)
    table.sync()
    found = pa.table(table.changes(0, columns=["id", "y"])).select(["_change_type", "id", "y"])
    assert rows(found) == [("insert", 1, None), ("update", 1, 10)]


@pytest.mark.parametrize("declared", ["long", "string"])
def test_a_conversion_leaves_a_partition_column_its_type(path, source, declared):
    write_file(source / "p=1/a.parquet", {"id": [1]})
    table = adopt(path, source)
    log = DeltaLog(source, [column("id", "long"), column("p", declared)], partition_by=["p"])
    size = (source / "p=1/a.parquet").stat().st_size
    log.commit({"add": {"path": "p=1/a.parquet", "size": size, "partitionValues": {"p": "1"}}})
    for number in (2, 3):
        log.commit(log.add(f"{number}.parquet", {"id": [number]}, {"p": str(number)}))
        table.sync()
    assert rows(table) == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize("hashes_rows", [True, False])
def test_a_value_that_changed_under_the_same_footer_and_keys_is_never_read_unseen(path, source, hashes_rows):
    write_file(source / "a.parquet", {"id": [1, 2, 3], "label": [0, 0, 1]}, **PLAIN)
    os.utime(source / "a.parquet", (1e9, 1e9))
    table = adopt(path, source, key="id", options={"spark-de.sync.hash-rows": hashes_rows})
    table.create_index("label")
    write_file(source / "a.parquet", {"id": [1, 2, 3], "label": [1, 0, 1]}, **PLAIN)
    with pytest.raises(de.CorruptTable, match="written anew"):
        table.to_arrow()
    table.sync()
    assert rows(table, ["id"], where="label = 1") == [(1,), (3,)]


def test_rows_that_deletion_vectors_hid_come_back_with_our_columns_and_deletes(path, source):
    log = DeltaLog(source, [column("id", "long")], features=["deletionVectors"])
    add = log.add("a.parquet", {"id": [1, 2, 3, 4]})["add"]
    log.commit({"add": add})
    table = adopt(path, source, key="id")
    table.with_column("y", "id * 10")
    table.delete("id = 2")
    for hidden in ([0, 1], [0, 1, 2]):
        old, add = add, add | {"deletionVector": log.vector("i", hidden)}
        log.commit({"remove": old}, {"add": add})
        table.sync()
    assert counts(table.sync(source_version=1)) == (2, 0, 0)
    assert rows(table) == [(1, 10), (3, 30), (4, 40)]
    assert feed(table) == [(1, "insert", None), (3, "insert", None)]


def test_a_column_that_we_updated_is_not_dropped_unasked(path, source):
    write_delta(source, id=[1], text=["a"])
    table = adopt(path, source, key="id")
    table.update({"text": "'ours'"})
    write_delta(source, id=[1])
    with pytest.raises(de.InvalidInput, match="has dropped `text`"):
        table.sync()
    assert rows(table) == [(1, "ours")]


@pytest.mark.usefixtures("either_size")
def test_a_repeated_key_is_settled_by_deleting_all_but_one_of_its_rows(path, source):
    write_file(source / "a.parquet", {"id": [1, 1], "n": [1, 2]})
    table = adopt(path, source, key="id")
    table.with_column("y", "n * 10")
    write_file(source / "a.parquet", {"id": [1], "n": [2]})
    with pytest.raises(de.InvalidInput, match="delete all but one"):
        table.sync()
    table.delete("_ROW_ID = 0")
    table.sync()
    assert rows(table) == [(1, 2, 20)]


def test_a_file_that_was_adopted_twice_keeps_the_records_of_each_time_until_they_are_spent(path, tmp_path):
    source = tmp_path / "delta"
    deltalake.write_deltalake(source, pa.table({"id": [1, 2], "v": [1, 2]}))
    table = de.Table.adopt(path, source, key="id", local=True)
    version = table.update({"v": 9}, where="id = 1").snapshot_id
    deltalake.write_deltalake(source, pa.table({"id": [2, 1], "v": [5, 1]}), mode="overwrite")
    table.sync()
    table.restore(version)
    table.sync()
    table.expire_snapshots(retain_min=1, retain_max=1)
    assert sum("/keys-" in str(each) for each in Path(path).rglob("*")) == 1


def test_a_version_whose_source_file_was_replaced_is_not_restored(path, tmp_path):
    write_file(tmp_path / "folder/a.parquet", {"id": [1, 2]})
    table = de.Table.adopt(path, tmp_path / "folder", key="id", local=True)
    write_file(tmp_path / "folder/a.parquet", {"id": [2, 1, 3]})
    table.sync()
    with pytest.raises(de.InvalidInput, match=r"rewritten or removed .*a\.parquet"):
        table.restore(1)
    assert rows(table) == [(2,), (1,), (3,)]
