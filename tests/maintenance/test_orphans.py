import os
import shutil
import uuid
from datetime import datetime, timedelta

import pytest

import spark_de as de
from spark_de.table.context import context_of
from tests.support.tables import create, filled, filled_media, media, numbers, stored, tuples


def age(table):
    for path in stored(table):
        os.utime(os.path.join(table.path, path), (0, 0))


def abandoned(table, stage):
    """The files of a writer that died before its commit."""
    before = stored(table)
    stage(table.transaction())
    return stored(table) - before


def test_only_old_unnamed_files_go(tmp_path):
    t = filled_media(tmp_path, 2, options={"data-evolution.row-sidecar.enabled": True})
    old = abandoned(t, lambda tx: (tx.append(media([5])), tx.delete("id = 0")))
    age(t)
    abandoned(t, lambda tx: tx.append(media([6])))
    before = stored(t)
    assert len(old) == 5
    assert set(t.remove_orphan_files(dry_run=True).paths) == old
    assert stored(t) == before
    size = sum((tmp_path / path).stat().st_size for path in old)
    result = t.remove_orphan_files()
    assert (before - stored(t), result.files_removed, result.bytes_removed) == (old, 5, size)
    t.verify(deep=True)


def test_files_that_are_not_the_tables_stay(tmp_path, tmp_path_factory):
    options = {"data-file.path-directory": "data"}
    t = create(tmp_path, "id INT, v INT, p STRING", options, partition_by=["p"])
    t.append(numbers([1], p="a/b 中"))
    orphans = abandoned(t, lambda tx: tx.append(numbers([2], p=None)))
    shutil.move(filled(tmp_path_factory.mktemp("other"), 1).path, tmp_path / "inner table")
    name = f"data-{uuid.uuid4()}-0.parquet"
    strangers = ["notes.txt", name, f"backup/p=a/bucket-0/{name}", "data/p=a/bucket-0/mine.parquet"]
    strangers += [f"data/p=a/bucket-0/{name}.bak", "manifest/README", f"_spark_de/job/{name}"]
    litter = {f"snapshot/.{uuid.uuid4().hex}.tmp", f"manifest/manifest-list-{uuid.uuid4()}-1"}
    for path in (*strangers, *litter):
        context_of(t).log.store.write(path, b"x")
    age(t)
    assert set(t.remove_orphan_files().paths) == orphans | litter


def test_files_on_a_keep_list_stay_whatever_their_age(tmp_path):
    t = filled(tmp_path, 1)
    listed = abandoned(t, lambda tx: tx.update({"v": "1"}))
    context_of(t).log.store.write(
        "_spark_de/jobs/1/part.keep", "".join(f"{path}\n" for path in listed).encode()
    )
    age(t)
    assert t.remove_orphan_files().paths == ()
    context_of(t).log.store.delete("_spark_de/jobs/1/part.keep")
    assert set(t.remove_orphan_files().paths) == listed


def test_files_of_tags_and_branches_are_orphans_only_once_those_are_deleted(tmp_path):
    t = filled(tmp_path, 1)
    t.create_tag("first")
    t.create_branch("side")
    de.Table(tmp_path, branch="side", local=True).append(numbers([7]))
    t.overwrite(numbers([2]))
    t.expire_snapshots(retain_max=1)
    age(t)
    assert t.remove_orphan_files().paths == ()
    for drop in (lambda: t.delete_branch("side"), lambda: t.delete_tag("first")):
        drop()
        assert sum("bucket" in path for path in t.remove_orphan_files().paths) == 1
    assert tuples(t, "id") == [(2,)]


def test_lost_metadata_does_not_make_the_data_orphans(tmp_path):
    t = filled(tmp_path, 1, 1)
    age(t)
    data = {path for path in stored(t) if not path.startswith("snapshot")}
    (tmp_path / "snapshot" / "snapshot-2").unlink()
    with pytest.raises(de.CorruptTable, match="snapshot-2"):
        t.remove_orphan_files()
    shutil.rmtree(tmp_path / "snapshot")
    t.remove_orphan_files()
    assert stored(t) == data


def test_a_cutoff_in_the_future_is_refused(tmp_path):
    with pytest.raises(de.InvalidInput, match="future"):
        filled(tmp_path, 1).remove_orphan_files(older_than=datetime.now() + timedelta(hours=1))
