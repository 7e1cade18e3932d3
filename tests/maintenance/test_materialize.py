import pyarrow as pa
import pytest

from spark_de.commit.change import IndexChange
from spark_de.commit.loop import commit
from spark_de.format.metadata.index_manifest import Coverage, IndexFile
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from tests.support.tables import (
    assert_sound,
    create,
    filled,
    filled_media,
    groups,
    numbers,
    spans,
    stored,
    tuples,
    vectors,
)


def pairs(result):
    return list(zip(*result.row_id_map.to_pydict().values(), strict=True))


def interleaved(path, partitions="abab"):
    t = create(path, "id BIGINT, v BIGINT, p STRING", partition_by=["p"])
    for index, p in enumerate(partitions):
        t.append(numbers([2 * index, 2 * index + 1], p=p))
    return t


def add_index_entries(t, *covered):
    state, files = context_of(t).state(), []
    for rows in covered:
        partition = next(group.partition for group in groups(t) if rows.start in group.rows)
        files.append(
            IndexFile(partition, "other", f"other-{rows.start}", 1, len(rows), covers=Coverage(rows, 0))
        )
        state.store.write(f"index/{files[-1].name}", b"x")
    commit(IndexChange(state, "INDEX", added=tuple(files)), LocalRunner())


def indexed(t):
    return {file.name: file.covers.rows for file in context_of(t).state().index_files if file.covers}


def test_deleted_rows_go_and_only_their_groups_get_new_row_ids(tmp_path):
    t = filled(tmp_path, 3, 2, 2)
    t.update({"v": "v * 10"})
    t.delete("id IN (1, 5, 6)")
    result = t.materialize_deletion_vectors(return_mapping=True)
    assert pairs(result) == [(0, 7), (2, 8)]
    assert (result.rows_renumbered, result.rows_inserted, result.rows_deleted) == (2, 0, 0)
    assert tuples(t, "v", "_ROW_ID") == [(30, 3), (40, 4), (0, 7), (20, 8)]
    assert context_of(t).state().index_files == []
    assert groups(t)[1].files[0].traits.column_sequences == (1, 4, 1)
    assert t.materialize_deletion_vectors().snapshot_id == result.snapshot_id
    assert_sound(t)


def test_blob_and_vector_files_are_materialized_too(tmp_path):
    t = filled_media(tmp_path, 4, options={"blob.target-file-size": "30 b"})
    t.update_by_row_id(pa.table({"_ROW_ID": [2, 3], "image": [None, b""], "emb": vectors([9, None])}))
    t.delete("id = 1")
    assert t.materialize_deletion_vectors().row_id_map is None
    assert tuples(t, "image", "emb", "_ROW_ID") == [
        (b"image 0", [0, 0], 4),
        (None, [9, -9], 5),
        (b"", None, 6),
    ]
    assert_sound(t)
    t.expire_snapshots(retain_max=1)
    assert not any(b"image 1" in (tmp_path / path).read_bytes() for path in stored(t))


def test_materializing_keeps_to_the_chosen_partitions_and_drops_only_their_indexes(tmp_path):
    t = interleaved(tmp_path, "ab")
    add_index_entries(t, range(2), range(2, 4))
    t.delete("id IN (0, 2)")
    t.materialize_deletion_vectors(where="p = 'a'")
    assert tuples(t, "id", "_ROW_ID") == [(3, 3), (1, 4)]
    assert indexed(t) == {"other-2": range(2, 4)}


def test_reassigning_writes_no_data_and_lets_compaction_join(tmp_path):
    t = interleaved(tmp_path, "abac")
    t.update({"v": "v + 100"})
    t.delete("id = 4")
    data = {path for path in stored(t) if "bucket" in path}
    result = t.reassign_row_id(return_mapping=True)
    assert pairs(result) == [(0, 8), (1, 9), (5, 11)]
    assert {path for path in stored(t) if "bucket" in path} == data
    assert t.take([11, 8])["v"].to_pylist() == [105, 100]
    assert t.reassign_row_id().snapshot_id == result.snapshot_id
    t.compact()
    t.append(numbers([8], p="c"))
    assert spans(t) == [(2, 4), (6, 8), (8, 12), (12, 13)]
    assert_sound(t)


def test_an_index_follows_rows_that_move_together_and_is_otherwise_dropped(tmp_path):
    t = interleaved(tmp_path, "abaca")
    add_index_entries(t, range(2), range(2, 4), range(4, 10))
    t.reassign_row_id()
    assert indexed(t) == {"other-0": range(10, 12), "other-2": range(2, 4)}


@pytest.mark.parametrize("operation", ["reassign_row_id", "materialize_deletion_vectors"])
def test_a_restore_brings_the_old_row_ids_back_and_new_ones_are_not_reused(tmp_path, operation):
    t = interleaved(tmp_path)
    version = t.delete("id = 1").snapshot_id
    before = tuples(t, "id", "_ROW_ID")
    highest = max(new for _, new in pairs(getattr(t, operation)(return_mapping=True)))
    t.restore(version)
    assert tuples(t, "id", "_ROW_ID") == before
    t.append(numbers([99], p="a"))
    assert tuples(t, "_ROW_ID", where="id = 99") == [(highest + 1,)]
    assert_sound(t)


def test_health_advises_reassigning_scattered_partitions(tmp_path):
    t = interleaved(tmp_path, "ab" * 5)
    assert [advice.partition(":")[0] for advice in t.health().advice] == ["reassign_row_id()"]
