import socket

import pytest

import spark_de as de
from spark_de.read.scan import query
from tests.support.samples import make, rows

FEED = ["_snapshot_id", "_change_type", "id", "v", "_changed_columns"]


@pytest.fixture
def table(path):
    table = make(
        path, "id int, v double, tags array<string>", [(1, float("nan"), ["a"]), (2, 2, None)], [(3, 3, [])]
    )
    table.update({"v": "IF(id = 2, 20, v)", "tags": "tags"})
    table.delete("id = 3")
    return table


def test_history_shows_operation_columns_and_live_rows(table):
    assert rows(table.history().select(["snapshot_id", "operation", "columns", "live_rows"])) == [
        (4, "DELETE", [], 2),
        (3, "UPDATE", ["v", "tags"], 3),
        (2, "APPEND", [], 3),
        (1, "APPEND", [], 2),
    ]


def test_the_feed_holds_only_real_changes(table):
    assert rows(table.changes(1).select(FEED)) == [
        (2, "insert", 3, 3, None),
        (3, "update", 2, 20, ["v"]),
        (4, "delete", 3, 3, None),
    ]
    assert table.changes(0, 1).num_rows == 2


def test_maintenance_yields_no_changes(table):
    assert table.compact().snapshot_id == 5
    assert table.materialize_deletion_vectors().snapshot_id == 6
    table.append({"id": [4]})
    assert rows(table.changes(4).select(FEED)) == [(7, "insert", 4, None, None)]


def test_restore_brings_rows_back_as_a_new_snapshot_and_reuses_no_row_id(table):
    table.overwrite({"id": [9]})
    assert table.restore(2).snapshot_id == 6
    table.append({"id": [4]})
    assert rows(table, ["_ROW_ID", "id"]) == [(0, 1), (1, 2), (2, 3), (4, 4)]
    assert rows(table, ["id"], version=5) == [(9,)]
    assert table.restore(7).snapshot_id == 7


def test_tags_name_snapshots(table):
    table.create_tag("1", version=3)
    assert (table.count(version="1"), table.count(version=1)) == (3, 2)
    for name, message in (("1", "already a tag"), ("../x", "cannot name a tag")):
        with pytest.raises(de.InvalidInput, match=message):
            table.create_tag(name)
    table.delete_tag("1")
    assert table.system_table("tags").num_rows == 0


def test_a_branch_goes_its_own_way(table, path):
    table.create_branch("try", version=2)
    branch = de.Table(path, branch="try", local=True)
    branch.add_column("w", "int")
    branch.update({"w": "id"})
    table.add_column("other", "string")
    assert rows(branch, ["id", "w"]) == [(1, 1), (2, 2), (3, 3)]
    assert rows(table, ["id", "other"]) == [(1, None), (2, None)]
    table.delete_branch("try")
    with pytest.raises(de.NotFound, match="no branch 'try'"):
        branch.count()


def test_history_counts_live_rows_without_planning_each_snapshot(path, monkeypatch):
    table = make(path, "id int, p int", [(1, 1), (2, 1), (3, 2)], [(4, 1)], partition_by="p")
    table.delete("id = 1")
    table.update({"id": "id + 10"})
    table.delete("p = 2")
    table.merge(
        {"id": [12, 5], "p": [1, 3]}, "id"
    ).when_matched_delete().when_not_matched_insert_all().execute()
    table.materialize_deletion_vectors()
    table.overwrite({"id": [6, 7], "p": [3, 3]}, dynamic=True)
    table.restore(2)
    table.reassign_row_id()
    counts = [table.count(version=version) for version in range(table.version, 0, -1)]
    planned = []
    monkeypatch.setattr(
        query, "live_rows", lambda state, real=query.live_rows: planned.append(state) or real(state)
    )
    assert table.history()["live_rows"].to_pylist() == counts
    assert [state.snapshot_id for state in planned] == [1, 9]


def test_history_names_the_writer_and_the_function(path, monkeypatch):
    def double(batch):
        return [2 * each for each in batch["id"].to_pylist()]

    monkeypatch.setenv("LOGNAME", "ada")
    table = make(path, "id int, v int", [(1, None)])
    table.backfill("v", double, inputs=["id"], version="b7")
    table.commit_shards([table.backfill_shard("v", double, inputs=["id"], shard=(0, 1), version="b8")])
    table.define_column("w", double, inputs=["id"], dtype="int", version="3")
    table.refresh_columns({"w": double})
    history = table.history()
    assert history["function_version"].to_pylist() == ["3", "b8", "b7", None]
    assert [each and each.rpartition(".")[2] for each in history["function"].to_pylist()] == [
        *["double"] * 3,
        None,
    ]
    assert set(history["writer"].to_pylist()) == {f"ada@{socket.gethostname()}"}


def test_history_names_the_function_of_a_backfill_in_a_transaction(path):
    table = make(path, "id int, v int", [(1, None)])
    with table.transaction() as transaction:
        transaction.backfill("v", lambda batch: batch["id"], inputs=["id"], version="b7")
    assert table.history()["function_version"].to_pylist() == ["b7", None]


def test_changes_tell_the_two_zeros_apart(path):
    table = make(path, "id int, x double", [(1, 0.0), (2, float("nan"))])
    table.update_by_row_id({"_ROW_ID": [0, 1], "x": [-0.0, float("nan")]})
    assert set(table.changes(1)["id"].to_pylist()) == {1}


def test_the_feed_never_hides_a_column_of_the_same_name_as_its_own(path):
    table = make(path, "id int, _change_type string", [(1, "mine")])
    with pytest.raises(de.InvalidInput, match="own column `_change_type`"):
        table.changes(0)
    assert table.changes(0, columns=["id"])["_change_type"].to_pylist() == ["insert"]
