"""A Hugging Face data set as a source: the hub's own client, and a server on loopback."""

import os
from pathlib import Path

import pytest

import spark_de as de
from tests.support.servers.hub import REPOSITORY, TOKEN, serving_hub
from tests.support.sources import is_in_step, write_file

URL = f"hf://datasets/{REPOSITORY}"


@pytest.fixture
def folder(tmp_path):
    write_file(tmp_path / "set/data/train-0.parquet", {"id": [1, 2], "image": [os.urandom(2**19), b""]})
    write_file(tmp_path / "set/data/test-0.parquet", {"id": [3], "image": [b""]})
    (tmp_path / "set/README.md").write_text("# Posts")
    return tmp_path / "set"


@pytest.fixture
def hub(folder):
    with serving_hub() as server:
        server.push(folder)
        yield server


def adopt(path, url, hub, **arguments):
    return de.Table.adopt(path, url, storage_options=hub.storage_options, local=True, **arguments)


def ids(table):
    return sorted(table.to_arrow(["id"])[0].to_pylist())


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("", [1, 2, 3]),
        ("/data/", [1, 2, 3]),
        ("/data/train-*", [1, 2]),
        ("@main/data/test-0.parquet", [3]),
        ("@refs/convert/parquet/data/test*", [3]),
        ("@refs%2Fconvert%2Fparquet/data", [1, 2, 3]),
    ],
)
def test_a_url_chooses_files_of_which_only_the_needed_bytes_are_read(path, hub, folder, ending, expected):
    hub.push(folder, "refs/convert/parquet")
    assert ids(adopt(path, URL + ending, hub)) == expected
    assert hub.bytes_sent < 2**18


def test_reads_stay_at_their_commit_until_a_sync(path, hub, folder):
    first = hub.refs["main"]
    table = adopt(path, URL, hub, key="id")
    pinned = adopt(f"{path}-pinned", f"{URL}@{first}", hub)
    table.add_column("mine", "long")
    table.update({"mine": "id * 10"})
    write_file(folder / "data/test-0.parquet", {"id": [4, 3], "image": [b"", b""]})
    hub.push(folder)
    assert ids(table) == [1, 2, 3]
    result = table.sync()
    assert (result.files_adopted, result.rows_inserted, result.rows_updated) == (1, 1, 0)
    assert is_in_step(pinned)
    hub.push(folder)
    assert is_in_step(table)
    assert table.sync(source_version=first).rows_deleted == 1
    hub.squash()
    table.sync()
    assert table.to_arrow(["id", "mine"]).sort_by("id")["mine"].to_pylist() == [10, 20, 30, None]
    assert not any(TOKEN.encode() in file.read_bytes() for file in Path(path).rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("hf://datasets/team/other", "HF_TOKEN"),
        (f"{URL}@nothing", "no revision"),
        (f"{URL}/nothing", "no Parquet files"),
        ("hf://team/model", "names no data set"),
    ],
)
def test_a_wrong_url_is_named(path, hub, url, cause):
    with pytest.raises(de.Error, match=cause):
        adopt(path, url, hub)
