"""A compaction moves the boundaries under a staged statement, which then commits without running again."""

import random

import pyarrow as pa
import pytest

import spark_de as de
from tests.support.faults import intercepted
from tests.support.tables import (
    VECTOR_FILES,
    assert_sound,
    create,
    filled,
    filled_media,
    groups,
    numbers,
    spans,
    tuples,
    vectors,
)

NESTED = {"data-evolution.nested-field.enabled": True}
SPLIT = {"target-file-size": "4 kb", "data-evolution.compaction.split-large-files": True}


def test_after_a_join_hidden_rows_keep_their_slots_and_deletes_shift(tmp_path):
    t = filled(tmp_path, 3, 3, 3)
    t.delete("id IN (1, 3)")
    tx = t.transaction()
    tx.update({"v": "id * 10"}, where="_ROW_ID BETWEEN 3 AND 5")
    tx.delete("id = 7")
    t.delete("id = 8")
    t.compact()
    result = tx.commit()
    assert (result.rows_updated, result.rows_deleted, spans(t)) == (2, 1, [(0, 9)])
    assert tuples(t, "v", "_ROW_ID") == [(0, 0), (2, 2), (40, 4), (50, 5), (6, 6)]
    assert_sound(t)


def test_the_rest_of_a_widened_range_comes_from_the_latest_snapshot(tmp_path):
    t = filled(tmp_path, 2, 2)
    tx = t.transaction()
    tx.update({"v": "v + 10"}, where="_ROW_ID < 2")
    t.update({"v": "7"}, where="id = 3")
    t.append(numbers([4]))
    t.compact()
    t.update({"w": "1"})
    tx.commit()
    assert tuples(t, "v", "w") == [(10, 1), (11, 1), (2, 1), (7, 1), (4, 1)]
    assert_sound(t)


def test_a_joined_groups_deletion_vector_is_not_read_again_for_each_planned_group(tmp_path):
    t = filled(tmp_path, 60, options={"target-file-row-num": 2})
    t.delete("id = 0")
    tx = t.transaction()
    tx.update({"v": "1"})
    t.compact()
    name, reads = groups(t)[0].deletion.file.name, []
    with intercepted(lambda call, arguments, run: reads.append(name in str(arguments[-2:])) or run()):
        tx.commit()
    assert 1 <= sum(reads) <= 2


def test_a_column_renamed_meanwhile_is_rebased(tmp_path):
    t = filled(tmp_path, 1, 1)
    tx = t.transaction()
    tx.update({"v": "5"}, where="id = 0")
    t.rename_column("v", "x")
    t.rename_column("w", "v")
    t.compact()
    tx.commit()
    assert tuples(t, "x", "v") == [(5, None), (1, None)]


def test_after_a_split_columns_blobs_and_deletes_are_cut_to_fit(tmp_path):
    t = create(tmp_path, "id BIGINT, v BIGINT, w BIGINT, image BLOB", {"blob.target-file-size": "14 kb"})
    noise = [random.Random(n).getrandbits(62) for n in range(2000)]
    t.append(pa.table({"id": range(2000), "v": noise, "image": [b"%04d" % n for n in range(2000)]}))
    t.delete("id = 1500")
    tx = t.transaction()
    tx.update({"w": "-id"})
    tx.update_by_row_id(pa.table({"_ROW_ID": [0, 1999], "image": [None, b"last"]}))
    tx.delete("id IN (1, 1998)")
    t.set_options(SPLIT)
    t.compact()
    tx.commit()
    assert len(spans(t)) > 1
    images = {0: None, 1999: b"last"}
    live = (n for n in range(2000) if n not in (1, 1500, 1998))
    assert tuples(t) == [(n, noise[n], -n, images.get(n, b"%04d" % n)) for n in live]
    assert_sound(t)


@pytest.mark.parametrize("blob_compaction", [False, True])
def test_blobs_and_vectors_are_rebased_after_a_join(tmp_path, blob_compaction):
    t = filled_media(tmp_path, 2, 2, options={"blob-compaction.enabled": blob_compaction})
    tx = t.transaction()
    tx.update_by_row_id(pa.table({"_ROW_ID": [2], "image": [b"new"], "emb": vectors([9])}))
    t.delete("id = 0")
    t.compact()
    tx.commit()
    assert tuples(t, "image", "emb") == [(b"image 1", [1, -1]), (b"new", [9, -9]), (b"image 3", [3, -3])]
    assert_sound(t)


def test_the_first_blobs_of_a_column_are_padded_to_the_widened_range(tmp_path):
    t = filled(tmp_path, 1, 1, 1)
    t.add_column("image", "BLOB")
    tx = t.transaction()
    tx.update_by_row_id(pa.table({"_ROW_ID": [1], "image": [b"x"]}))
    t.compact()
    tx.commit()
    assert tuples(t, "image") == [(None,), (b"x",), (None,)]
    assert_sound(t)


def test_a_vector_update_takes_along_the_column_that_was_compacted_into_its_file(tmp_path):
    t = filled(tmp_path, 2, options=VECTOR_FILES)
    for name, values in (("a", [1, 2]), ("b", [3, 4])):
        t.add_column(name, "VECTOR<FLOAT, 2>")
        t.update_by_row_id(pa.table({"_ROW_ID": [0, 1], name: vectors(values)}))
    tx = t.transaction()
    tx.update_by_row_id(pa.table({"_ROW_ID": [0], "b": vectors([9])}))
    t.rename_column("a", "c")
    t.compact()
    tx.commit()
    assert tuples(t, "c", "b") == [([1, -1], [9, -9]), ([2, -2], [4, -4])]
    assert len(groups(t)[0].dedicated) == 1
    assert_sound(t)


def structs(path):
    t = create(path, "id INT, s STRUCT<a: INT, b: INT, c: INT>", NESTED)
    t.append(pa.table({"id": [0, 1], "s": [{"a": 1, "b": 2, "c": 3}, None]}))
    t.append(pa.table({"id": [2], "s": [{"a": 4, "b": 5, "c": 6}]}))
    return t


def test_struct_members_are_rebased_beside_a_member_changed_meanwhile(tmp_path):
    t = structs(tmp_path)
    tx = t.transaction()
    tx.update({"s.a": "10"}, where="id = 0")
    tx.update({"s.c": "30"}, where="id = 0")
    t.update({"s.b": "20"}, where="id <> 1")
    t.compact()
    tx.commit()
    assert tuples(t, "s") == [({"a": 10, "b": 20, "c": 30},), (None,), ({"a": 4, "b": 20, "c": 6},)]
    assert_sound(t)


def test_members_written_in_separate_steps_each_create_their_struct(tmp_path):
    t = structs(tmp_path)
    tx = t.transaction()
    tx.update({"s.a": "10"}, where="id = 0")
    tx.update({"s.c": "30"}, where="id = 1")
    t.compact()
    tx.commit()
    assert tuples(t, "s")[:2] == [({"a": 10, "b": 2, "c": 3},), ({"a": None, "b": None, "c": 30},)]


@pytest.mark.parametrize("values", [{"s.a": "0"}, {"s": "NULL"}])
def test_the_same_member_or_the_whole_struct_conflicts_through_a_compaction(tmp_path, values):
    t = structs(tmp_path)
    tx = t.transaction()
    tx.update({"s.a": "10"}, where="id = 0")
    t.update(values, where="id = 0")
    t.compact()
    with pytest.raises(de.CommitConflict, match="`s.a`"):
        tx.commit()
