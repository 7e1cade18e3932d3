"""Whoever can write a table on an object store does not choose what its readers open."""

import pickle
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.storage import Store
from tests.support.samples import make, rows
from tests.support.servers.loopback import serving

LINKS = {"blob-descriptor-field": "link"}
FORBIDDEN = "may not open with your permissions"


@pytest.fixture
def remote():
    location = f"memory://lake/{uuid.uuid4().hex}"
    yield location
    Store(location).delete_tree("")


@pytest.fixture(params=["local", "file URI", "bucket"])
def private(request, tmp_path):
    """A folder outside the table's bucket, which holds the file `secret`."""
    folder = {
        "local": str(tmp_path),
        "file URI": tmp_path.as_uri(),
        "bucket": f"memory://payroll/{tmp_path.name}",
    }
    Store(folder[request.param]).write("secret", b"private")
    return folder[request.param]


def linking(location, uri, options=LINKS):
    table = make(location, "id int, link blob, copy blob", options=options)
    table.append({"id": [1], "link": [{"uri": uri, "offset": 0, "length": -1}]})
    return table


def test_a_descriptor_leads_outside_the_bucket_only_for_a_reader_who_allows_it(remote, private):
    linking(remote, f"{private}/secret")
    table = pickle.loads(pickle.dumps(de.Table(remote, local=True)))
    for read in (
        table.to_arrow,
        lambda: table.to_arrow(blobs="descriptor"),
        lambda: table.take([0]),
        lambda: table.count("length(link) = 7"),
        lambda: table.to_arrow_dataset().to_table(),
        lambda: table.to_dataset()[0],
        lambda: table.update({"copy": "link"}),
        lambda: table.backfill("copy", lambda batch: batch["link"], inputs=["link"], blobs="descriptor"),
    ):
        with pytest.raises(de.Error, match=FORBIDDEN):
            read()
    trusting = de.Table(remote, storage_options={"allowed_locations": f"s3://other, {private}"})
    assert rows(trusting) == [(1, b"private", None)]
    with pytest.raises(de.Unsupported, match=FORBIDDEN):
        de.Table(remote, storage_options={"allowed_locations": [f"{private}/sec"]}).to_arrow()
    table.delete("id = 1")
    assert rows(table) == []


def test_the_owner_may_name_a_bucket_but_no_local_folder(remote, private):
    table = linking(remote, f"{private}/secret")
    table.set_options({"spark-de.allowed-locations": private})
    if private.startswith("memory"):
        assert rows(table) == [(1, b"private", None)]
    else:
        with pytest.raises(de.Unsupported, match=FORBIDDEN):
            table.to_arrow()


@pytest.mark.parametrize("uri", ["../../payroll/secret", "memory://lake/../payroll/secret"])
def test_no_spelling_of_a_descriptor_leaves_the_bucket(remote, uri):
    with pytest.raises(de.Unsupported, match=FORBIDDEN):
        linking(remote, uri).to_arrow()


def test_a_descriptor_sends_no_web_request(remote):
    asked = []
    with serving(asked.append) as address, pytest.raises(de.Unsupported, match="http is not supported"):
        linking(
            remote, f"{address}/secret", LINKS | {"spark-de.allowed-locations": "memory://other"}
        ).to_arrow()
    assert asked == []


def test_a_callers_own_descriptor_is_copied_in_from_anywhere(remote, private):
    table = linking(remote, f"{private}/secret", {})
    assert rows(table) == [(1, b"private", None)]


def test_a_manifest_leads_to_no_local_file(remote, path, tmp_path):
    outside = {"data-file.external-paths": (tmp_path / "data").as_uri()}
    outside["data-file.external-paths.strategy"] = "round-robin"
    make(path, "id int", [(1,)], options=outside)
    for file in filter(Path.is_file, Path(path).rglob("*")):
        Store(remote).write(str(file.relative_to(path)), file.read_bytes())
    table = de.Table(remote, local=True)
    for call in (table.to_arrow, table.verify, lambda: table.append({"id": [2]})):
        with pytest.raises(de.Unsupported, match=FORBIDDEN):
            call()


def test_a_source_is_adopted_from_another_bucket_but_not_from_a_disk(remote, private):
    with Store(private).open_output("source/part.parquet") as file:
        data = pa.BufferOutputStream()
        pq.write_table(pa.table({"id": [1]}), data)
        file.write(data.getvalue())
    if private.startswith("memory"):
        de.Table.adopt(remote, f"{private}/source", local=True)
        assert rows(de.Table(remote)) == [(1,)]
    else:
        with pytest.raises(de.Unsupported, match=FORBIDDEN):
            de.Table.adopt(remote, f"{private}/source", local=True)
        assert Store(remote).list("schema") == []
