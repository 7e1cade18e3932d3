import json
from unittest import mock

import pytest

import spark_de as de
from spark_de.commit.change import Replacement
from spark_de.commit.loop import commit
from spark_de.read.state import TableState
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from tests.support.tables import create, filled, filled_media, groups, reopen, stored


def commit_files(t, files, index_files=()):
    content = Replacement(
        context_of(t).state(), "TEST", files=files, index_files=index_files, next_row_id=0, moves=None
    )
    with mock.patch("spark_de.commit.loop._check_present"):
        commit(content, LocalRunner())


def force_files(t, files, index_files=()):
    """Commit as a writer without checks would."""
    with mock.patch.object(TableState, "group"):
        commit_files(t, files, index_files)


def test_a_whole_table_is_summarised(tmp_path):
    assert create(tmp_path / "empty").verify().snapshot_id == 0
    t = filled_media(tmp_path / "t", 2, 3)
    t.delete("id = 1")
    found = t.verify()
    assert (found.snapshot_id, found.live_rows, found.groups) == (3, 4, 2)
    assert (found.data_files, found.index_files, found.manifests) == (6, 1, 2)
    assert t.verify(version=1).live_rows == 2


def test_every_fault_is_named_though_the_table_was_read_before(tmp_path):
    t = filled_media(tmp_path, 2, 3, options={"data-evolution.row-sidecar.enabled": True})
    t.delete("id = 1")
    t.to_arrow()
    paths = [path for path in stored(t) if path.startswith(("bucket", "index"))]
    for path in paths:
        (tmp_path / path).unlink()
    with pytest.raises(de.CorruptTable, match="9 faults") as caught:
        t.verify()
    assert all(path in str(caught.value) for path in paths)
    manifests = [each.name for each in context_of(t).state().manifests]
    for name in manifests:
        (tmp_path / "manifest" / name).write_bytes(b"")
    with pytest.raises(de.CorruptTable) as caught:
        t.verify()
    assert all(name in str(caught.value) for name in manifests)


@pytest.mark.parametrize(("suffix", "needle"), [(".blob", b"image 1"), ("-0.parquet", b"\x34\x12\0\0")])
def test_a_deep_check_finds_a_flipped_bit(tmp_path, suffix, needle):
    t = filled_media(tmp_path, 0x1235, options={"file.compression": "none"})
    (path,) = (tmp_path / path for path in stored(t) if path.endswith(suffix))
    data = bytearray(path.read_bytes())
    data[data.index(needle) - 8] ^= 1
    path.write_bytes(data)
    t.verify()
    with pytest.raises(de.CorruptTable, match=path.name):
        t.verify(deep=True)


def test_an_illegal_range_is_refused_at_commit_at_read_and_by_verify(tmp_path):
    t = filled(tmp_path, 2, 2, 2, 2)
    a, b, c, d = (group.anchor for group in groups(t))
    illegal = [a, b.changed(first_row_id=1), c, d.changed(first_row_id=5)]
    with pytest.raises(de.CorruptTable, match=b.name):
        commit_files(t, illegal)
    assert t.count() == 8
    force_files(t, illegal)
    with pytest.raises(de.CorruptTable, match=b.name):
        reopen(t).to_arrow()
    with pytest.raises(de.CorruptTable, match=f"(?s){b.name}.*{d.name}"):
        t.verify()


def test_two_providers_with_one_sequence_number_are_a_fault(tmp_path):
    t = filled(tmp_path, 2)
    t.update({"v": "1"})
    force_files(t, [file.changed(max_sequence=2) for file in groups(t)[0].files])
    with pytest.raises(de.CorruptTable, match="`v` under the same sequence number"):
        t.verify()


def test_a_deletion_vector_without_its_anchor_is_a_fault(tmp_path):
    t = filled(tmp_path, 2, 2)
    t.delete("id = 0")
    force_files(t, groups(t)[1].files, context_of(t).state().index_files)
    with pytest.raises(de.CorruptTable, match="anchors no range group"):
        t.verify()


@pytest.mark.parametrize(
    ("key", "message"), [("totalRecordCount", "files hold 2"), ("nextRowId", "next row id")]
)
def test_wrong_counts_in_the_snapshot_are_faults(tmp_path, key, message):
    t, path = filled(tmp_path, 2), tmp_path / "snapshot" / "snapshot-1"
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: 1}))
    with pytest.raises(de.CorruptTable, match=f"snapshot-1.*{message}"):
        t.verify()
