"""Java Paimon and pypaimon read what our maintenance leaves, and we read what theirs leaves."""

import json
import random

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.table.context import context_of
from tests.support import erasure, spliced
from tests.support.samples import make
from tests.support.tables import (
    VECTOR_FILES,
    assert_sound,
    create,
    filled,
    filled_media,
    groups,
    media,
    numbers,
    reopen,
    spans,
    tuples,
    vectors,
    with_row_ids,
)


@pytest.fixture
def everyone_reads(java, pypaimon, location):
    def check(expected):
        """`expected` has every column and then the row id."""
        t = de.Table(location.path, local=True)
        assert with_row_ids(t) == expected
        for peer in (java, pypaimon):
            found = peer.read(location.name).to_pydict()
            assert list(zip(*found.values(), strict=True)) == expected, type(peer).__name__

    return check


def row(n, row_id=None, **changed):
    values = {"id": n, "v": n, "image": b"image %d" % n, "emb": [n, -n]} | changed
    return *values.values(), n if row_id is None else row_id


@pytest.mark.parametrize("blob_compaction", [False, True])
def test_peers_read_compacted_rebased_and_materialized_media(location, everyone_reads, blob_compaction):
    t = filled_media(location.path, 2, 2, 2, options={"blob-compaction.enabled": blob_compaction})
    t.update_by_row_id(pa.table({"_ROW_ID": [0], "v": [50], "image": [None], "emb": vectors([50])}))
    t.delete("id = 4")
    tx = t.transaction()
    tx.update_by_row_id(pa.table({"_ROW_ID": [3], "v": [60], "image": [b"new"], "emb": vectors([60])}))
    tx.delete("id = 2")
    t.set_options({"comment": "a later schema id"})
    t.compact()
    first, third = {"v": 50, "image": None, "emb": [50, -50]}, {"v": 60, "image": b"new", "emb": [60, -60]}
    everyone_reads([row(0, **first), row(1), row(2), row(3), row(5)])
    tx.commit()
    everyone_reads([row(0, **first), row(1), row(3, **third), row(5)])
    t.materialize_deletion_vectors()
    t.expire_snapshots(retain_max=1)
    everyone_reads([row(0, 6, **first), row(1, 7), row(3, 8, **third), row(5, 9)])


def test_peers_read_joins_across_added_and_dropped_columns(location, everyone_reads):
    t = create(location.path, "id BIGINT, v BIGINT, old BLOB", VECTOR_FILES)
    t.append(numbers([0], old=b"dropped"))
    t.drop_column("old")
    t.add_column("image", "BLOB")
    t.add_column("emb", "VECTOR<FLOAT, 2>")
    t.append(media([1]))
    t.add_column("second", "VECTOR<FLOAT, 2>")
    t.add_column("never", "int")
    t.update_by_row_id(pa.table({"_ROW_ID": [1], "second": vectors([7])}))
    t.compact()
    everyone_reads([(0, 0, None, None, None, None, 0), (1, 1, b"image 1", [1, -1], [7, -7], None, 1)])


def test_peers_read_a_split_table(location, everyone_reads):
    t = create(location.path, "id BIGINT, v BIGINT, image BLOB", {"blob.target-file-size": "14 kb"})
    noise = [random.Random(n).getrandbits(62) for n in range(2000)]
    t.append(pa.table({"id": range(2000), "v": noise, "image": [b"%04d" % n for n in range(2000)]}))
    t.delete("id % 300 = 1")
    t.set_options({"target-file-size": "4 kb", "data-evolution.compaction.split-large-files": True})
    t.compact()
    assert len(spans(t)) > 1
    everyone_reads([(n, noise[n], b"%04d" % n, n) for n in range(2000) if n % 300 != 1])


def test_peers_read_and_write_after_reassignment_and_merged_manifests(
    java, pypaimon, location, everyone_reads
):
    t = create(
        location.path, "id BIGINT, v BIGINT, p STRING", {"manifest.merge-min-count": 3}, partition_by="p"
    )
    for index, p in enumerate("aba"):
        t.append(numbers([2 * index, 2 * index + 1], p=p))
    t.delete("id = 4")
    t.reassign_row_id()
    t.compact()
    t.update({"v": "-1"}, where="id = 0")
    java.update_by_row_id(location.name, pa.table({"_ROW_ID": [9], "v": [50]}))
    pypaimon.append(location.name, numbers([6], p="b"))
    t.compact()
    b, a = [(2, 2, "b", 2), (3, 3, "b", 3)], [(0, -1, "a", 6), (1, 1, "a", 7), (5, 50, "a", 9)]
    everyone_reads([*b, *a, (6, 6, "b", 10)])
    assert_sound(t)


def test_we_maintain_what_a_peer_wrote(peer, location, everyone_reads):
    peer.create(location.name, numbers([0]).schema)
    for start in (0, 2):
        peer.append(location.name, numbers([start, start + 1]))
    peer.update_by_row_id(location.name, pa.table({"_ROW_ID": [3], "v": [30]}))
    peer.delete(location.name, [0])
    t = de.Table(location.path, local=True)
    t.compact()
    t.expire_snapshots(retain_max=1)
    t.remove_orphan_files(older_than="0 s")
    everyone_reads([(1, 1, 1), (2, 2, 2), (3, 30, 3)])
    assert_sound(t)


def test_we_read_what_java_compacted_reassigned_and_materialized(java, location):
    options = {"compaction.min.file-num": 2, "blob-compaction.enabled": True}
    t = create(location.path, "id BIGINT, v BIGINT, image BLOB, p STRING", options, partition_by="p")
    for index, p in enumerate("aba"):
        t.append(numbers([2 * index, 2 * index + 1], image=b"%d" % index, p=p))
    t.update_by_row_id(pa.table({"_ROW_ID": [5], "v": [50], "image": [b"new"]}))
    t.delete("id = 4")
    expected = [
        (0, 0, b"0", "a"),
        (1, 1, b"0", "a"),
        (2, 2, b"1", "b"),
        (3, 3, b"1", "b"),
        (5, 50, b"new", "a"),
    ]
    for procedure in ("reassign_row_id", "compact", "materialize_deletion_vectors"):
        version = t.version
        java.sql(f"CALL sys.{procedure}(table => '{location.name}')")
        assert t.version > version
        assert sorted(tuples(t)) == expected
        assert java.read(location.name)["_ROW_ID"] == t.to_arrow(["_ROW_ID"])["_ROW_ID"]
        t.verify(deep=True)
    assert [group.deletion for group in groups(t)] == [None, None]


def test_javas_expiry_after_our_restore_loses_nothing(java, location, everyone_reads):
    t = filled(location.path, 2, 2, schema="id BIGINT, v BIGINT")
    t.delete("id = 1")
    t.overwrite(numbers([9]))
    t.restore(3)
    t.append(numbers([5]))
    java.sql(f"CALL sys.expire_snapshots(table => '{location.name}', retain_max => 1, retain_min => 1)")
    assert context_of(t).log.snapshot_ids() == [6]
    everyone_reads([(0, 0, 0), (2, 2, 2), (3, 3, 3), (5, 5, 5)])
    t.verify(deep=True)


@pytest.mark.parametrize("was_guarded", [True, False])
def test_javas_expiry_on_one_branch_leaves_the_other_whole(java, location, was_guarded):
    t = filled(location.path, 2, schema="id BIGINT, v BIGINT")
    t.create_branch("kept")
    t.create_branch("busy")
    if not was_guarded:
        for tag in location.path.glob("**/tag/tag-*"):
            tag.unlink()
    for branch, name in ((None, location.name), ("busy", f"{location.name}$branch_busy")):
        line = de.Table(location.path, branch=branch, local=True)
        line.overwrite(numbers([7]))
        line.append(numbers([8]))
        quoted = ".".join(f"`{part}`" for part in name.split("."))
        java.sql(f"CALL sys.expire_snapshots(table => '{quoted}', retain_max => 1, retain_min => 1)")
        assert context_of(line).log.snapshot_ids() == [3]
        assert de.Table(location.path, branch="kept", local=True).to_arrow()["id"].to_pylist() == [0, 1]
    assert java.sql("SELECT id FROM " + quoted.replace("busy", "kept"))["id"].to_pylist() == [0, 1]


def java_expires_all(java, location):
    """Every tag that it will, and then every snapshot but the last."""
    java.sql(f"CALL sys.expire_tags(table => '{location.name}', older_than => '2999-01-01 00:00:00')")
    java.sql(f"CALL sys.expire_snapshots(table => '{location.name}', retain_max => 1, retain_min => 1)")


def test_javas_expiry_of_tags_breaks_no_branch_and_no_restored_table(java, location, everyone_reads):
    t = filled(location.path, 2, schema="id BIGINT, v BIGINT")
    t.create_tag("gold")
    t.create_branch("of_tag", version="gold")
    t.overwrite(numbers([7]))
    t.create_branch("plain")
    t.overwrite(numbers([8]))
    t.overwrite(numbers([9]))
    t.restore(3)
    java_expires_all(java, location)
    assert context_of(t).log.snapshot_ids() == [5] and "gold" not in context_of(t).log.tag_names()
    everyone_reads([(8, 8, 3)])
    for branch, ids in (("of_tag", [(0,), (1,)]), ("plain", [(7,)])):
        assert tuples(de.Table(location.path, branch=branch, local=True), "id") == ids
    assert len(java.sql(f"SELECT * FROM default.`{location.path.name}$tags`")) == 3


def test_javas_expiry_makes_us_forget_no_key_and_keeps_a_week_by_itself(java, location):
    t = create(location.path, "id BIGINT, v BIGINT", {"snapshot.num-retained.min": 1})
    t.append(numbers([1]), idempotency_key="night")
    first = location.path / "snapshot/snapshot-1"
    t.append(numbers([2]))
    for snapshot in (first, first.with_name("snapshot-2")):
        content = json.loads(snapshot.read_text())
        snapshot.write_text(json.dumps(content | {"timeMillis": content["timeMillis"] - 6 * 86_400_000}))
    java.append(location.name, numbers([3]))
    assert first.exists()
    java_expires_all(java, location)
    assert context_of(t).log.snapshot_ids() == [3]
    reopen(t).append(numbers([1]), idempotency_key="night")
    assert tuples(t, "id") == [(1,), (2,), (3,)]


def test_a_purge_spares_the_files_of_a_write_that_a_peer_has_yet_to_commit(
    pypaimon, location, everyone_reads
):
    t = filled(location.path, 2, schema="id BIGINT, v BIGINT")
    code = """
        builder = catalog.get_table(name).new_batch_write_builder()
        writer = builder.new_write()
        writer.write_arrow(data)
        catalog.unfinished = builder, writer.prepare_commit()
    """
    pypaimon.run(code, name=location.name, data=numbers([5]))
    with pytest.raises(de.PurgeBlocked, match="uncommitted files: 1"):
        t.purge("id = 9")
    pypaimon.run("commit(*catalog.unfinished)")
    everyone_reads([(0, 0, 0), (1, 1, 1), (5, 5, 2)])


def test_java_reads_and_writes_a_purged_table(java, location):
    table = erasure.planted(location.path)
    java.sql(f"UPDATE {location.name} SET label = email")
    java.sql(f"ANALYZE TABLE {location.name} COMPUTE STATISTICS FOR COLUMNS id, email")
    before = [row for row in java.read(location.name).drop_columns("_ROW_ID").to_pylist() if row["id"] != 1]
    table.purge("id = 1")
    assert erasure.holders(location.path) == []
    java.sql(f"INSERT INTO {location.name} (id) VALUES (9)")
    *after, added = java.read(location.name).drop_columns("_ROW_ID").sort_by("id").to_pylist()
    assert (after, added["id"]) == (before, 9)


@pytest.mark.parametrize("options", [{}, VECTOR_FILES])
def test_peers_take_the_groups_that_a_purge_has_blanked(java, pypaimon, location, options):
    people = [erasure.required(0), erasure.required(1, erasure.MARKER), erasure.required(2)]
    table = make(location.path, erasure.REQUIRED, people, [erasure.required(3)], options=options)
    table.alter_column("about.note", nullable=True)  # pypaimon reads no such member of ours, purged or not
    table.purge("id = 1")
    expected = with_row_ids(table)
    assert [row[-1] for row in expected] == [0, 2, 3]
    for peer in (java, pypaimon):
        assert list(zip(*peer.read(location.name).to_pydict().values(), strict=True)) == expected
    java.sql(f"UPDATE {location.name} SET active = false WHERE id = 2")
    java.sql(f"CALL sys.compact(table => '{location.name}', options => 'compaction.min.file-num=2')")
    assert tuples(table, "id", "active", "_ROW_ID") == [(0, True, 0), (2, False, 2), (3, True, 3)]


def test_a_restore_of_a_column_is_refused_once_java_has_renumbered_its_rows(java, location):
    table = filled(location.path, 3, schema="id BIGINT, v BIGINT")
    table.update({"v": 0})
    table.delete("id = 1")
    java.sql(f"CALL sys.materialize_deletion_vectors(table => '{location.name}')")
    table.append(numbers([3]))
    with pytest.raises(de.InvalidInput, match="nothing records which"):
        table.restore(1, columns="v")


def test_peers_read_files_that_were_put_together_from_copied_chunks(location, java, pypaimon, monkeypatch):
    t = spliced.table(location.path, monkeypatch)
    encoded = spliced.count_encoded(monkeypatch)
    for step in (lambda: spliced.set_embedding(t, [1500]), t.compact):
        step()
        expected = t.to_arrow().to_pylist()
        for peer in (java, pypaimon):
            assert peer.read(location.name).select(t.schema.names).to_pylist() == expected
    assert sum(encoded.values()) < (len(t.schema) - 1) * spliced.ROWS


def test_peers_read_a_chunk_of_copied_and_encoded_pages(location, java, pypaimon, monkeypatch):
    t, values = spliced.paged_table(location.path, monkeypatch)
    encoded = spliced.count_encoded(monkeypatch)
    spliced.set_embedding(t, [1500])
    values[1500] = [-1.0]
    assert encoded["e"] < spliced.ROWS / 8
    for peer in (java, pypaimon):
        assert peer.read(location.name)["e"].to_pylist() == values
