import random

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.format.metadata.manifest import FROM_COMPACTION
from tests.support.tables import (
    VECTOR_FILES,
    assert_sound,
    create,
    filled,
    filled_media,
    groups,
    media,
    numbers,
    spans,
    stored,
    tuples,
    vectors,
    with_row_ids,
)

SPLIT = {"target-file-size": "4 kb", "data-evolution.compaction.split-large-files": "true"}


def compacted(table, **keywords):
    """Compact, and check what every compaction promises."""
    before, version = with_row_ids(table), table.version
    result = table.compact(**keywords)
    assert with_row_ids(table) == before
    assert result.snapshot_id == table.version == version + 1
    assert table.compact(**keywords).files_removed == 0
    assert table.version == version + 1
    assert_sound(table)
    return result


def kinds(table, kind):
    return sorted((f.rows.start, f.rows.stop) for g in groups(table) for f in g.files if f.kind == kind)


def noise(count):
    draw = random.Random(1)
    return numbers(range(count)).set_column(1, "v", [[draw.getrandbits(62) for _ in range(count)]])


def test_versions_fold_and_neighbours_join_with_row_ids_and_deletes_kept(tmp_path):
    t = filled(tmp_path, 3, 3, 2)
    t.update({"v": "v + 10"}, where="id = 4")
    t.delete("id IN (1, 6)")
    result = compacted(t)
    assert (result.groups_rewritten, result.files_removed, result.ranges) == (3, 4, ((0, 8),))
    assert tuples(t, "v", "_ROW_ID") == [(0, 0), (2, 2), (3, 3), (14, 4), (5, 5), (7, 7)]
    assert t.health().hidden_rows == 2


def test_output_keeps_its_inputs_sequence_numbers_and_each_fields_version(tmp_path):
    t = filled(tmp_path, 2, 2)
    t.update({"w": "1"}, where="id = 0")
    t.delete("id = 3")
    t.add_column("never", "int")
    compacted(t)
    (file,) = groups(t)[0].files
    assert (file.traits.source, file.min_sequence, file.max_sequence) == (FROM_COMPACTION, 1, 3)
    assert file.traits.column_sequences == (2, 2, 3, 0)
    t.update({"v": "0"})
    compacted(t)
    assert groups(t)[0].files[0].traits.column_sequences == (2, 6, 3, 0)


def test_a_dry_run_writes_nothing_and_foretells_the_run(tmp_path):
    t = filled(tmp_path, 2, 2)
    before = stored(t)
    plan = t.compact(dry_run=True)
    assert stored(t) == before
    done = t.compact()
    assert (plan.snapshot_id, plan.files_written, plan.files_removed) == (2, 0, 2)
    assert (plan.ranges, plan.bytes_removed) == (done.ranges, done.bytes_removed)


def test_only_adjacent_groups_of_one_chosen_partition_join(tmp_path):
    t = create(tmp_path, "id BIGINT, v BIGINT, p STRING", partition_by=["p"])
    for index, p in enumerate("aabba"):
        t.append(numbers([index], p=p))
    compacted(t, where="upper(p) = 'B'")
    assert spans(t) == [(0, 1), (1, 2), (2, 4), (4, 5)]
    compacted(t)
    assert spans(t) == [(0, 2), (2, 4), (4, 5)]
    with pytest.raises(de.InvalidInput, match="`v` is not a partition column"):
        t.compact(where="v = 1")


def test_joins_stop_at_the_target_size_and_settle_in_one_call(tmp_path):
    t = create(tmp_path, options={"target-file-row-num": 50})
    t.append(noise(2000))
    t.set_options({"target-file-size": "8 kb"})
    compacted(t)
    assert 2 < len(spans(t)) < 8
    assert all(file.size <= 8192 for group in groups(t) for file in group.files)


def test_large_files_are_split_only_when_asked_and_deletes_follow(tmp_path):
    t = create(tmp_path)
    t.append(noise(2000))
    t.delete("id % 500 = 7")
    t.set_options({"target-file-size": "4 kb"})
    assert t.compact().files_written == 0
    t.set_options(SPLIT | {"data-evolution.compaction.large-file-ratio": "50"})
    assert t.compact().files_written == 0
    t.set_options({"data-evolution.compaction.large-file-ratio": "2"})
    compacted(t)
    assert len(spans(t)) > 3
    with pytest.raises(de.InvalidInput, match="1.0 or more"):
        t.set_options({"data-evolution.compaction.large-file-ratio": "0.5"})


@pytest.mark.parametrize(("blob_size", "cuts"), [("14 kb", True), ("1 gb", False)])
def test_a_split_never_cuts_through_a_blob_file(tmp_path, blob_size, cuts):
    t = create(tmp_path, "id BIGINT, v BIGINT, image BLOB", {"blob.target-file-size": blob_size})
    t.append(noise(2000).append_column("image", [[b"%04d" % n for n in range(2000)]]))
    blobs = kinds(t, "blob")
    t.set_options(SPLIT)
    if cuts:
        compacted(t)
    assert t.compact().files_written == 0
    assert kinds(t, "blob") == blobs
    assert spans(t) == blobs


def test_blobs_are_left_alone_and_vectors_become_one_file(tmp_path):
    t = filled_media(tmp_path, 2, 3)
    t.update_by_row_id(pa.table({"_ROW_ID": [3], "image": [b"new"], "emb": vectors([9])}))
    blobs = {path for path in stored(t) if path.endswith(".blob")}
    compacted(t)
    assert {path for path in stored(t) if path.endswith(".blob")} == blobs
    assert kinds(t, "blob") == [(0, 2), (2, 5), (2, 5)]
    assert kinds(t, "vector") == [(0, 5)]


def test_blob_compaction_keeps_null_empty_and_overwritten_values_apart(tmp_path):
    t = filled_media(tmp_path, 2, 3, options={"blob-compaction.enabled": True})
    t.update_by_row_id(pa.table({"_ROW_ID": [0, 2, 3], "image": [None, b"", b"new"]}))
    compacted(t)
    assert kinds(t, "blob") == [(0, 5)]
    assert t.to_arrow()["image"].to_pylist() == [None, b"image 1", b"", b"new", b"image 4"]


def test_full_blob_files_are_not_rewritten(tmp_path):
    t = filled_media(
        tmp_path, 4, 4, options={"blob-compaction.enabled": True, "blob.target-file-size": "40 b"}
    )
    blobs = {path for path in stored(t) if path.endswith(".blob")}
    compacted(t)
    assert {path for path in stored(t) if path.endswith(".blob")} == blobs


def test_columns_that_only_some_joined_groups_hold_are_filled_with_nulls(tmp_path):
    t = filled(tmp_path, 2, options=VECTOR_FILES)
    t.add_column("image", "BLOB")
    t.add_column("emb", "VECTOR<FLOAT, 2>")
    t.append(media([2]))
    compacted(t)
    assert kinds(t, "blob") == [(0, 2), (2, 3)]
    assert tuples(t, "image", "emb") == [(None, None), (None, None), (b"image 2", [2, -2])]


def test_files_of_dropped_columns_go(tmp_path):
    t = filled_media(tmp_path, 2)
    for name in ("image", "emb", "v"):
        t.drop_column(name)
    compacted(t)
    assert [file.kind for file in groups(t)[0].files] == ["normal"]
    t.add_column("v", "bigint")
    assert tuples(t) == [(0, None), (1, None)]


def test_renamed_widened_and_nested_columns_fold(tmp_path):
    t = create(tmp_path, "id INT, s STRUCT<a: INT, b: INT>", {"data-evolution.nested-field.enabled": True})
    t.append(pa.table({"id": [0, 1], "s": [{"a": 1, "b": 2}, None]}))
    t.update({"s.a": "7"}, where="id = 0")
    t.rename_column("s", "r")
    t.alter_column("id", dtype="bigint")
    compacted(t)
    assert tuples(t) == [(0, {"a": 7, "b": 2}), (1, None)]


def test_health_says_what_to_run_until_it_has_been_run(tmp_path):
    t = create(tmp_path, options={"snapshot.num-retained.min": 1, "snapshot.num-retained.max": 2})
    assert t.health().advice == ()
    t.append(numbers(range(4)))
    t.append(numbers(range(4, 6)))
    t.update({"v": "0"}, where="id < 2")
    t.update({"v": "1"}, where="id < 2")
    t.update({"w": "1"}, where="id < 2")
    t.delete("id IN (0, 1)")
    health = t.health()
    assert (health.live_rows, health.hidden_rows, health.groups, health.small_groups) == (4, 2, 2, 2)
    assert (health.data_files, health.read_amplification, health.worst_read_amplification) == (5, 2, 3)
    calls = [advice.partition("(")[0] for advice in health.advice]
    assert calls == ["materialize_deletion_vectors", "compact", "expire_snapshots"]
    for call in calls:
        getattr(t, call)()
    assert (t.health().advice, t.health().snapshots) == ((), 2)


def test_nightly_upkeep_joins_small_groups_without_copying_their_large_neighbour(path, monkeypatch):
    monkeypatch.setattr("spark_de.maintenance.plan._BYTES_WORTH_A_FILE", 3000)
    table = create(path, "text STRING")
    table.append({"text": [hex(7**n % 10**60) for n in range(3000)]})
    for _ in range(6):
        table.append({"text": ["new"]})
    assert table.maintain(dry_run=True).done == table.maintain().done != ()
    assert (spans(table), table.health().advice) == ([(0, 3000), (3000, 3006)], ())
