"""A folder of media files as a source."""

import os
import shutil
from pathlib import Path

import boto3
import pytest
from deltalake import DeltaTable

import spark_de as de
from spark_de.storage import Store
from spark_de.storage.s3_listing import S3Directory
from tests.support.linked import write
from tests.support.servers.s3 import KEY, SECRET, s3  # noqa: F401
from tests.support.sources import is_in_step
from tests.support.tables import assert_sound


@pytest.fixture
def photos(tmp_path):
    for name in ("a.jpg", "cats/b.PNG", "cats/old/c", "dogs/d e%20.webp"):
        write(tmp_path / "photos" / name, name.encode())
    return tmp_path / "photos"


def adopt(path, photos, **arguments):
    return de.Table.adopt(path, photos, format="media", local=True, **arguments)


def length(row):
    return len(row["content"])


def with_length(path, photos):
    table = adopt(path, photos)
    table.define_column("length", length, inputs=["content"], dtype="int", batch_format="row")
    return table


def by_path(table, name):
    return dict(zip(*table.to_arrow(["path", name]).to_pydict().values(), strict=True))


def test_the_rows_are_those_of_an_import_and_no_bytes_are_copied(path, photos, either_size):
    for clutter in (".DS_Store", "cats/Thumbs.db", ".git/config", "cats/old/.hidden/x.jpg"):
        write(photos / clutter, b"clutter")
    write(photos / "empty.jpg", b"")
    write(photos / "large.bin", os.urandom(2**20))
    table = adopt(path, photos)
    de.import_files(photos, f"{path}-copy", format="media")
    assert table.to_arrow().sort_by("path") == de.Table(f"{path}-copy", local=True).to_arrow().sort_by("path")
    assert table.count() == 6
    assert sum(file.stat().st_size for file in Path(path).rglob("*")) < 2**18
    assert_sound(table)


def test_a_sync_writes_and_reports_only_what_has_changed(path, photos):
    table = with_length(path, photos)
    table.refresh([length])
    row_ids, version = by_path(table, "_ROW_ID"), table.version
    write(photos / "a.jpg", b"A.JPG")
    write(photos / "new.jpg", b"new")
    (photos / "cats/old/c").unlink()
    result = table.sync()
    assert (result.rows_inserted, result.rows_updated, result.rows_deleted) == (1, 1, 1)
    assert by_path(table, "_ROW_ID")["cats/b.PNG"] == row_ids["cats/b.PNG"]
    changes = table.changes(version, columns=["path", "content"], blobs="descriptor").to_pylist()
    assert {row["path"]: (row["_change_type"], row["_changed_columns"]) for row in changes}["a.jpg"] == (
        "update",
        ["content"],
    )
    assert table.refresh([length]).calls == 2


def test_a_file_that_is_replaced_while_its_value_is_computed_is_computed_again(path, photos):
    def replacing(row):
        if row["content"] == b"a.jpg":
            write(photos / "a.jpg", b"A.JPG")
        return row["content"].decode()

    table = adopt(path, photos)
    table.define_column("text", replacing, inputs=["content"], dtype="string", batch_format="row")
    table.refresh([replacing])
    assert by_path(table, "text")["a.jpg"] == "a.jpg"
    assert table.refresh([replacing]).calls == 1
    assert by_path(table, "text")["a.jpg"] == "A.JPG"


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("batch_format", ["row", "arrow"])
def test_an_unreadable_file_is_its_rows_failure(path, photos, batch_format, distinct):
    table = adopt(path, photos)
    (photos / "cats/b.PNG").unlink()
    function = (
        length if batch_format == "row" else lambda batch: [len(b) for b in batch["content"].to_pylist()]
    )
    arguments = {"inputs": ["content"], "dtype": "int", "batch_format": batch_format, "distinct": distinct}
    with pytest.raises(de.InvalidInput, match=r"b\.PNG is missing.*on_error"):
        table.backfill("length", function, **arguments)
    table.drop_checkpoints()
    result = table.backfill("length", function, on_error="keep", **arguments)
    assert result.rows_failed == 1
    assert by_path(table, "length") == {
        "a.jpg": 5,
        "cats/b.PNG": None,
        "cats/old/c": 10,
        "dogs/d e%20.webp": 16,
    }


def test_a_declared_column_takes_up_a_file_once_it_can_be_read(path, photos):
    table = with_length(path, photos)
    (photos / "a.jpg").rename(photos.parent / "away")
    assert table.refresh_columns({"length": length}, on_error="keep").rows_failed == 1
    (photos.parent / "away").rename(photos / "a.jpg")
    assert table.refresh([length]).calls == 1
    assert by_path(table, "length")["a.jpg"] == 5


def test_a_copy_of_the_same_bytes_keeps_values_and_corrections(path, photos):
    table = with_length(path, photos)
    table.refresh([length])
    table.update({"length": -1}, where="path = 'a.jpg'")
    for file in filter(Path.is_file, list(photos.rglob("*"))):
        write(file, file.read_bytes())
    assert table.refresh([length]).calls == 0
    assert by_path(table, "length")["a.jpg"] == -1


def test_no_value_is_computed_from_a_file_that_the_table_has_not_synced(path, photos):
    table = with_length(path, photos)
    (photos / "a.jpg").rename(photos.parent / "away")
    write(photos / "a.jpg", b"another size")
    assert table.refresh_columns({"length": length}, on_error="keep").rows_failed == 1
    (photos.parent / "away").rename(photos / "a.jpg")
    table.refresh([length])
    assert by_path(table, "length")["a.jpg"] == 5


def test_odd_names_on_s3_are_rows(path, s3, either_size):  # noqa: F811
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=s3.endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
    source = s3.new_location()
    for name in ("a.jpg", "e//y.jpg", "/z.jpg", "v.jpg?versionId=1"):
        client.put_object(Bucket=s3.bucket, Key=f"{source.rpartition('/')[2]}/{name}", Body=b"abc")
    table = adopt(path, source, storage_options=s3.storage_options)
    table.backfill("length", length, inputs=["content"], dtype="int", batch_format="row", on_error="keep")
    assert by_path(table, "length") == {"a.jpg": 3, "e//y.jpg": 3, "/z.jpg": 3, "v.jpg?versionId=1": None}


def test_tasks_share_one_flat_directory_on_s3(path, s3, as_if_large, monkeypatch):  # noqa: F811
    as_if_large()
    source = Store(s3.new_location(), s3.storage_options)
    names = {f"train/img_{number:02}.jpg" for number in range(30)} | {"train/img_", "train/Thumbs.db2"}
    for name in (*names, "train/Thumbs.db", "train/.hidden"):
        source.write(name, b"old")
    listed_by_tasks = []
    below = Store.below

    def noting(store, directory, prefix):
        listed_by_tasks.append(below(store, directory, prefix))
        return listed_by_tasks[-1]

    monkeypatch.setattr(Store, "below", noting)
    monkeypatch.setattr("spark_de.interop.adopt.kinds.media._ENOUGH_PREFIXES", 3)
    table = adopt(path, source.root, storage_options=s3.storage_options)
    assert by_path(table, "content") == dict.fromkeys(names, b"old")
    assert len(listed_by_tasks) == 3
    source.delete("train/img_10.jpg")
    source.write("train/img_29.jpg", b"new")
    source.write("train/img_3", b"new")
    result = table.sync()
    assert (result.rows_inserted, result.rows_updated, result.rows_deleted) == (1, 1, 1)
    new = dict.fromkeys(["train/img_29.jpg", "train/img_3"], b"new")
    assert by_path(table, "content") == dict.fromkeys(names - {"train/img_10.jpg"}, b"old") | new


@pytest.mark.parametrize("quirk", ["no order", "no skipping", "empty pages"])
def test_a_server_that_lists_otherwise_than_s3_loses_no_file(path, s3, as_if_large, monkeypatch, quirk):  # noqa: F811
    as_if_large()
    source = Store(s3.new_location(), s3.storage_options)
    names = ["a", "a1", "a2", "a3", "b1", "b2", "c"]
    for name in names:
        source.write(name, b"x")
    answers = S3Directory._answers

    def odd_answers(directory, request):
        if quirk == "no skipping":
            request.pop("StartAfter", None)
        assert quirk != "no order" or "StartAfter" not in request
        for page in answers(directory, request):
            if quirk == "empty pages":
                yield page._replace(objects=[], folders=[], is_last=False)
            yield page._replace(objects=page.objects[::-1]) if quirk == "no order" else page

    monkeypatch.setattr(S3Directory, "_answers", odd_answers)
    assert sorted(by_path(adopt(path, source.root, storage_options=s3.storage_options), "size")) == names


def test_a_purge_erases_all_that_is_left_of_a_removed_file(path, photos):
    write(photos / "secret-name.jpg", b"x")
    table = adopt(path, photos, options={"file.compression": "none"})
    table.backfill(
        "note", lambda row: f"of {row['name']}", inputs=["name"], dtype="string", batch_format="row"
    )
    kept = {key: note for key, note in by_path(table, "note").items() if "secret" not in key}
    (photos / "secret-name.jpg").unlink()
    table.sync()
    old_files = {file for file in Path(path).rglob("*") if file.suffix == ".parquet"}
    table.purge()
    assert by_path(table, "note") == kept
    assert not any(file.exists() for file in old_files)
    assert not any(b"secret" in file.read_bytes() for file in Path(path).rglob("*") if file.is_file())
    assert is_in_step(table)


def test_the_table_may_move_and_a_dry_run_leaves_nothing(path, photos):
    with_length(path, photos).refresh([length])
    table = de.Table(shutil.move(path, f"{path}-moved"), local=True)
    write(photos / "new.jpg", b"new")
    files = set(Path(table.path).rglob("*.*"))
    table.refresh([length], dry_run=True)
    assert set(Path(table.path).rglob("*.*")) == files
    assert table.refresh([length]).calls == 1


def test_what_would_lose_rows_or_bytes_is_refused(path, photos):
    with pytest.raises(de.NotFound, match='format="media"'):
        de.Table.adopt(path, photos / "dogs", local=True)
    with pytest.raises(de.InvalidInput, match=r"\['path'\]"):
        adopt(path, photos, key="name")
    with pytest.raises(de.InvalidInput, match="media"):
        de.Table.adopt(path, photos, format="medai", local=True)
    table = adopt(path, photos)
    with pytest.raises(de.Unsupported, match="links"):
        table.detach()
    (photos / "cats/more").symlink_to(photos / "dogs")
    with pytest.raises(de.InvalidInput, match="link to a folder"):
        table.sync()
    shutil.rmtree(photos)
    with pytest.raises(de.NotFound, match="no files"):
        table.sync()
    assert table.count() == 4


def test_a_purge_reads_no_file_and_keeps_every_value(path, photos):
    table = with_length(path, photos)
    table.update({"length": "-1"}, where="path = 'a.jpg'")
    table.refresh([length])
    write(photos / "cats/b.PNG", b"other")
    table.refresh([length])
    photos.rename(f"{photos}-away")
    table.purge()
    Path(f"{photos}-away").rename(photos)
    assert table.refresh([length]).calls == 0
    assert by_path(table, "length")["a.jpg"] == -1


def test_neither_a_mirror_nor_a_child_copies_a_file_that_the_table_has_not_synced(path, photos, tmp_path):
    table = adopt(path, photos)
    child = table.define_child(
        tmp_path / "child",
        lambda row: [{"n": 1}],
        inputs=["size"],
        keep=["content"],
        schema="n int",
        version="1",
    )
    write(photos / "a.jpg", b"other")
    with pytest.raises(de.CorruptTable, match=r"a\.jpg .*call sync"):
        table.publish(tmp_path / "mirror", columns=["path", "content"])
    with pytest.raises(de.CorruptTable, match=r"a\.jpg .*call sync"):
        child.refresh([lambda row: [{"n": 1}]], dry_run=True)
    table.sync()
    table.publish(tmp_path / "mirror", columns=["content"], where="path = 'a.jpg'")
    assert DeltaTable(tmp_path / "mirror").to_pyarrow_table().to_pylist() == [{"content": b"other"}]
