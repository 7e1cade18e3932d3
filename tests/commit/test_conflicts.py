"""Races staged by hand: one statement plans, another commits, the first commits."""

import pyarrow as pa
import pytest

import spark_de as de
from tests.support.tables import (
    assert_sound,
    create,
    files_written,
    filled,
    filled_media,
    meanwhile,
    numbers,
    reopen,
    spans,
    tuples,
    vectors,
)


def planned(table, values, where=None):
    tx = reopen(table).transaction()
    tx.update(values, where=where)
    return tx


def test_independent_columns_of_one_range_both_commit(tmp_path):
    t = filled(tmp_path, 2)
    tx = planned(t, {"w": "id + 5"})
    t.update({"v": "9"})
    tx.commit()
    assert tuples(t) == [(0, 9, 5), (1, 9, 6)]


@pytest.mark.parametrize(
    ("values", "where"), [({"v": "1"}, "id = 3"), ({"w": "v"}, None), ({"w": "1"}, "v < 50")]
)
@pytest.mark.parametrize("compacted", [False, True])
def test_a_column_written_or_read_conflicts_and_the_error_says_where(tmp_path, values, where, compacted):
    t = filled(tmp_path, 2, 2)
    tx = planned(t, values, where)
    t.append(numbers([4]))
    t.update({"v": "100"}, where="id = 2")
    t.append(numbers([5]))
    if compacted:
        t.compact()
    with pytest.raises(de.CommitConflict, match=r"Snapshot 4 changed `v` in row ids \[2, 4\)") as caught:
        tx.commit()
    assert (caught.value.snapshot_id, caught.value.columns, caught.value.ranges) == (4, ("v",), ((2, 4),))
    assert tuples(t, "v", "w") == [(v, None) for v in (0, 1, 100, 3, 4, 5)]
    assert_sound(t)


def test_a_status_that_changed_meanwhile_is_not_overwritten(tmp_path):
    t = create(tmp_path, "id INT, state STRING")
    t.append(pa.table({"id": [7], "state": ["raw"]}))
    with meanwhile(lambda: reopen(t).update({"state": "'banned'"})):
        result = t.update({"state": "'scored'"}, where="state = 'raw'")
    assert (tuples(t), result.rows_updated) == ([(7, "banned")], 0)
    assert_sound(t)


def test_a_rerun_computes_only_the_affected_group_again(tmp_path):
    t = filled(tmp_path, 2, 2, 2)
    with files_written() as names, meanwhile(lambda: reopen(t).update({"v": "100"}, where="id = 2")):
        result = t.update({"v": "v * 2"})
    assert len(names) == 3 + 1 + 1
    assert (t.to_arrow()["v"].to_pylist(), result.rows_updated) == ([0, 2, 200, 6, 8, 10], 6)
    assert_sound(t)


def test_paimons_options_set_the_attempts_and_the_wait_between(tmp_path, monkeypatch):
    t = filled(tmp_path, 2)
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    retry = "write.data-evolution.update-conflict-retry."
    t.set_options({retry + "max-attempts": "1", retry + "wait-ms": "5000"})
    with meanwhile(lambda: reopen(t).update({"v": "100"})), pytest.raises(de.CommitConflict):
        t.update({"v": "v * 2"})
    t.set_options({retry + "max-attempts": "2"})
    with meanwhile(lambda: reopen(t).update({"v": "7"})):
        t.update({"v": "v * 2"})
    assert t.to_arrow()["v"].to_pylist() == [14, 14]
    assert 5 <= max(waits) < 6


def test_a_delete_reruns_when_its_condition_changed(tmp_path):
    t = filled(tmp_path, 2, 2)
    with meanwhile(lambda: reopen(t).update({"v": "5 - v"}, where="id > 1")):
        t.delete("v IN (0, 2)")
    assert tuples(t, "id") == [(1,), (2,)]
    assert_sound(t)


def test_concurrent_deletes_of_one_group_are_united(tmp_path):
    t = filled(tmp_path, 4, 2)
    tx = t.transaction()
    tx.delete("id IN (0, 1, 4)")
    t.delete("id IN (1, 2)")
    assert tx.commit().rows_deleted == 2
    assert tuples(t, "id") == [(3,), (5,)]
    assert_sound(t)


def test_an_update_does_not_bring_back_a_row_deleted_meanwhile(tmp_path):
    t = filled(tmp_path, 2)
    tx = planned(t, {"v": "9"})
    t.delete("id = 0")
    tx.commit()
    assert tuples(t, "id", "v") == [(1, 9)]


UPHEAVALS = {
    "overwrite": lambda t: t.overwrite(numbers([8], p="a")),
    "partition drop": lambda t: t.delete("p = 'a'"),
    "restore": lambda t: t.restore(3),
    "dropped column": lambda t: t.drop_column("v"),
    "changed type": lambda t: t.alter_column("v", dtype="bigint"),
    "reassignment": lambda t: t.reassign_row_id(),
    "materialization": lambda t: t.materialize_deletion_vectors(),
}


def interleaved(path):
    t = create(path, "id INT, v INT, p STRING", partition_by=["p"])
    for index, p in enumerate("aba"):
        t.append(numbers([2 * index, 2 * index + 1], p=p))
    t.update({"v": "v + 10"})
    t.delete("id = 0")
    return t


@pytest.mark.parametrize("name", UPHEAVALS)
def test_a_stale_update_never_undoes(tmp_path, name):
    t = interleaved(tmp_path)
    tx = planned(t, {"v": "v + 1"})
    UPHEAVALS[name](t)
    expected = t.to_arrow()
    with pytest.raises(de.CommitConflict):
        tx.commit()
    assert t.to_arrow() == expected
    assert_sound(t)


@pytest.mark.parametrize("name", UPHEAVALS)
@pytest.mark.parametrize("operation", ["compact", "materialize_deletion_vectors", "reassign_row_id"])
def test_stale_maintenance_never_undoes(tmp_path, name, operation):
    t, alone = interleaved(tmp_path / "t"), interleaved(tmp_path / "alone")
    UPHEAVALS[name](alone)
    with meanwhile(lambda: UPHEAVALS[name](reopen(t))):
        getattr(t, operation)()
    assert t.to_arrow().sort_by("id") == alone.to_arrow().sort_by("id")
    assert_sound(t)


def test_an_update_also_reaches_a_partition_that_a_restore_brought_back(tmp_path):
    t = interleaved(tmp_path)
    t.delete("p = 'b'")
    with meanwhile(lambda: reopen(t).restore(5)):
        t.update({"v": "0"})
    assert tuples(t, "v") == [(0,)] * 5


def test_a_restore_hidden_by_a_compaction_still_conflicts(tmp_path):
    t = filled(tmp_path, 2)
    t.update({"v": "50"})
    t.restore(1)
    tx = planned(t, {"v": "v + 1"})
    t.restore(2)
    t.compact()
    with pytest.raises(de.CommitConflict, match="`v`"):
        tx.commit()


def test_a_stale_append_does_not_enter_another_table_at_the_same_path(tmp_path):
    t = filled(tmp_path / "t", 1)
    tx = t.transaction()
    tx.append(numbers([1]))
    (tmp_path / "t").rename(tmp_path / "old")
    create(tmp_path / "t", "name STRING")
    with pytest.raises(de.CommitConflict, match="another table"):
        tx.commit()


@pytest.mark.parametrize(
    ("other", "expected", "written"),
    [
        (lambda t: t.delete("id = 2"), [(0, 0), (1, 1), (3, 3)], 1),
        (lambda t: t.update({"v": "9"}, where="id = 2"), [(0, 0), (1, 1), (2, 9), (3, 3)], 3),
        (lambda t: t.compact(), [(0, 0), (1, 1), (2, 2), (3, 3)], 2),
    ],
)
def test_a_join_keeps_what_was_committed_meanwhile(tmp_path, other, expected, written):
    t = filled(tmp_path, 2, 2)
    with files_written() as names, meanwhile(lambda: other(reopen(t))):
        t.compact()
    assert (tuples(t, "id", "v"), spans(t), len(names)) == (expected, [(0, 4)], written)
    assert_sound(t)


def test_a_fold_that_loses_a_race_commits_beneath_the_newer_values(tmp_path):
    t = filled_media(tmp_path, 3, options={"blob-compaction.enabled": True})
    t.update_by_row_id(pa.table({"_ROW_ID": [0], "v": [5], "image": [b"old"]}))
    t.delete("id = 2")
    newer = pa.table({"_ROW_ID": [0], "v": [6], "image": [b"new"]})
    with files_written() as names, meanwhile(lambda: reopen(t).update_by_row_id(newer)):
        t.compact()
    assert len(names) == 2 + 2
    assert tuples(t, "v", "image") == [(6, b"new"), (1, b"image 1")]
    assert_sound(t)


def test_vector_compaction_gives_way_to_a_vector_update(tmp_path):
    t = filled_media(tmp_path, 1, 1)
    with meanwhile(lambda: reopen(t).update_by_row_id(pa.table({"_ROW_ID": [1], "emb": vectors([7])}))):
        t.compact()
    assert tuples(t, "emb") == [([0, 0],), ([7, -7],)]
    assert_sound(t)


def test_lost_maintenance_redoes_only_the_affected_groups(tmp_path):
    t = create(tmp_path, "id INT, v INT, p STRING", partition_by=["p"])
    for index, p in enumerate("aabb"):
        t.append(numbers([2 * index, 2 * index + 1], p=p))
    with files_written() as names, meanwhile(lambda: reopen(t).update({"v": "9"}, where="id = 0")):
        t.compact()
    assert len(names) == 2 + 1 + 1
    t.delete("id IN (1, 5)")
    with files_written() as names, meanwhile(lambda: reopen(t).delete("id = 2")):
        result = t.materialize_deletion_vectors(return_mapping=True)
    assert len(names) == 2 + 1
    assert tuples(t, "id", "v", "_ROW_ID") == [(0, 9, 8), (3, 3, 9), (4, 4, 10), (6, 6, 11), (7, 7, 12)]
    assert result.row_id_map.to_pydict() == {"old_row_id": [0, 3, 4, 6, 7], "new_row_id": [8, 9, 10, 11, 12]}
    assert_sound(t)


def test_a_compaction_leaves_out_a_range_that_keeps_changing(tmp_path):
    t = create(tmp_path, "id INT, v INT, p STRING", partition_by=["p"])
    for index, p in enumerate("aabb"):
        t.append(numbers([index], p=p))
    with meanwhile(*[lambda: reopen(t).update({"v": "v + 1"}, where="id = 0")] * 6):
        assert t.compact().ranges == ((2, 4),)
    assert tuples(t, "v") == [(6,), (1,), (2,), (3,)]
    assert_sound(t)


@pytest.mark.parametrize("statement", [lambda t: t.update({"v": "v + 1"}), lambda t: t.compact()])
def test_a_statement_whose_snapshot_expired_runs_again(tmp_path, statement):
    t, alone = filled(tmp_path / "t", 2, 2), filled(tmp_path / "alone", 2, 2)

    def other(table):
        table.update({"v": "v * 10"})
        table.compact()
        table.expire_snapshots(retain_max=1)

    with meanwhile(lambda: other(reopen(t))):
        statement(t)
    other(alone)
    statement(alone)
    assert t.to_arrow() == alone.to_arrow()
    assert_sound(t)
