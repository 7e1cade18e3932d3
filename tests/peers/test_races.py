"""A commit by Java Paimon or pypaimon lands between our plan and our commit."""

import pyarrow as pa
import pytest

import spark_de as de
from tests.support.tables import assert_sound, create, filled, meanwhile, numbers, spans, tuples


def change(row_id, **values):
    return pa.table({"_ROW_ID": [row_id], **{name: [value] for name, value in values.items()}})


def java_compacts(java, location):
    java.sql(f"CALL sys.compact(table => '{location.name}', options => 'compaction.min.file-num=2')")


def test_another_column_a_delete_and_an_append_do_not_conflict(peer, location):
    t = filled(location.path, 4)
    tx = t.transaction()
    tx.update({"v": "v + 10"})
    tx.delete("id = 0")
    peer.update_by_row_id(location.name, change(1, w=5))
    peer.delete(location.name, [2])
    peer.append(location.name, numbers([4], w=4))
    tx.commit()
    assert tuples(t) == [(1, 11, 5), (3, 13, None), (4, 4, 4)]
    assert peer.read(location.name).drop_columns("_ROW_ID").to_pylist() == t.to_arrow().to_pylist()
    assert_sound(t)


def test_a_column_that_we_read_conflicts_and_a_statement_reruns(peer, location):
    t = filled(location.path, 2)
    tx = t.transaction()
    tx.update({"w": "v"})
    with meanwhile(lambda: peer.update_by_row_id(location.name, change(1, v=100))):
        t.update({"v": "v * 2"})
    with pytest.raises(de.CommitConflict, match=r"Snapshot 2 changed `v` in row ids \[0, 2\)"):
        tx.commit()
    assert tuples(t) == [(0, 0, None), (1, 200, None)]


def test_our_compaction_keeps_their_update_and_delete(peer, location):
    t = filled(location.path, 2, 2)
    update, delete = change(2, v=9), [3]
    with meanwhile(
        lambda: peer.update_by_row_id(location.name, update), lambda: peer.delete(location.name, delete)
    ):
        t.compact()
    assert (tuples(t, "v"), spans(t)) == ([(0,), (1,), (9,)], [(0, 4)])
    assert peer.read(location.name)["v"].to_pylist() == [0, 1, 9]


def test_javas_compaction_is_rebased_over_unless_it_hides_a_write(java, location):
    t = filled(location.path, 2, 2)
    t.delete("id = 0")
    rebased, beaten = t.transaction(), t.transaction()
    rebased.update({"v": "v + 10"}, where="_ROW_ID >= 2")
    rebased.delete("id = 2")
    beaten.update({"w": "1"})
    java.update_by_row_id(location.name, change(3, w=7))
    java_compacts(java, location)
    assert spans(t) == [(0, 4)]
    with pytest.raises(de.CommitConflict, match="Snapshot 4 changed `w`"):
        beaten.commit()
    rebased.commit()
    assert tuples(t) == [(1, 1, None), (3, 13, 7)]
    assert java.read(location.name)["v"].to_pylist() == [1, 13]
    assert_sound(t)


def test_a_rollback_that_reuses_the_snapshot_number_and_row_id_conflicts(peer, java, location):
    t = create(location.path, "id BIGINT, v BIGINT")
    for n in (1, 2):
        t.append(numbers([n]))
    tx = t.transaction()
    tx.update({"v": "9"}, where="id = 2")
    if peer is java:
        java.sql(f"CALL sys.rollback(table => '{location.name}', snapshot => 1)")
    else:
        peer.run("catalog.get_table(name).rollback_to(1)", name=location.name)
    peer.append(location.name, pa.table({"id": [8], "v": [80]}))
    assert t.version == 2
    with pytest.raises(de.CommitConflict):
        tx.commit()
    assert tuples(t, "id", "v", "_ROW_ID") == [(1, 1, 0), (8, 80, 1)]


@pytest.mark.parametrize("procedure", ["reassign_row_id", "materialize_deletion_vectors"])
def test_a_statement_reruns_on_the_row_ids_that_java_handed_out(java, location, procedure):
    t = create(location.path, "id BIGINT, v BIGINT, p STRING", partition_by="p")
    for index, p in enumerate("aba"):
        t.append(numbers([2 * index, 2 * index + 1], p=p))
    t.delete("id = 0")
    with meanwhile(lambda: java.sql(f"CALL sys.{procedure}(table => '{location.name}')")):
        t.update({"v": "v * 10"})
    assert spans(t)[0] == (2, 4)
    assert sorted(tuples(t, "id", "v")) == [(n, n * 10) for n in range(1, 6)]
    assert_sound(t)
