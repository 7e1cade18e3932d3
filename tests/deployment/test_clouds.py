"""Each cloud's real client library, against a server on loopback.

The contract of `tests/unit/test_storage.py` runs again here, and so does a table's whole life.
"""

import builtins
import errno
import json
import os
import threading
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from types import SimpleNamespace

import pyarrow.compute as pc
import pytest

import spark_de as de
from spark_de.cli.main import main
from spark_de.storage import Store, publish, remote, volumes
from tests.support.servers import services
from tests.support.servers.clouds import FilesApi, Gcs, Oss
from tests.support.servers.loopback import serving
from tests.support.sources import DeltaLog, column, contents
from tests.unit.test_storage import (  # noqa: F401
    test_a_level_and_its_prefixes_hold_each_file_once,
    test_empty_file_is_readable,
    test_failed_output_leaves_no_file,
    test_listing_sees_another_writer_at_once,
    test_missing_file_is_file_not_found,
    test_names_are_literal,
    test_publish_never_overwrites_and_leaves_no_litter,
    test_ranges_come_back_in_order_and_short_at_the_end,
)


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    with services.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as options:
        yield "s3a://tables", options


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with services.azurite(tmp_path_factory.mktemp("azurite")) as options:
        yield "abfs://tables", options


@pytest.fixture
def gcs(tmp_path):
    with serving(Gcs(tmp_path)) as endpoint:
        yield "gs://tables", Gcs.storage_options(endpoint)


@pytest.fixture
def oss_service(tmp_path):
    return Oss(tmp_path)


@pytest.fixture
def oss(oss_service):
    with serving(oss_service) as endpoint:
        login = {"fs.oss.accessKeyId": Oss.KEY, "fs.oss.accessKeySecret": Oss.SECRET}
        yield "oss://tables", login | {"fs.oss.endpoint": endpoint}


def workspace(endpoint):
    return {"host": endpoint, "token": FilesApi.TOKEN, "auth_type": "pat"}


@pytest.fixture
def unmounted_volume(tmp_path):
    """As under Databricks Connect."""
    with serving(FilesApi(tmp_path)) as endpoint:
        yield "/Volumes/no-such-catalog/schema/volume", workspace(endpoint)


@pytest.fixture
def mounted_volume(tmp_path, monkeypatch):
    """As on a cluster: the mount has no link and no rename, and no file can be changed in place."""

    def refuse(*_, **__):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    def open_once(file, mode="r", *rest, plain=builtins.open, **keywords):
        if str(file).startswith(volumes.ROOT) and ("a" in mode or "+" in mode):
            refuse()
        return plain(file, mode, *rest, **keywords)

    volume = tmp_path / "Volumes" / "catalog" / "schema" / "volume"
    volume.mkdir(parents=True)
    monkeypatch.setattr(volumes, "ROOT", f"{tmp_path}/Volumes/")
    for name in ("link", "rename", "replace"):
        monkeypatch.setattr(os, name, refuse)
    monkeypatch.setattr(builtins, "open", open_once)
    with serving(FilesApi(tmp_path)) as endpoint:
        yield str(volume), workspace(endpoint)


@pytest.fixture(params=["seaweedfs", "azurite", "gcs", "oss", "unmounted_volume", "mounted_volume"])
def place(request):
    """A location with nothing in it, and its storage options."""
    base, options = request.getfixturevalue(request.param)
    return f"{base}/{uuid.uuid4().hex}", options


@pytest.fixture
def store(place):
    return Store(*place)


def test_a_table_lives_its_whole_life(place):
    catalog = de.Catalog(place[0], storage_options=place[1])
    table = catalog.create_table(
        "ml.reviews", "id int, day string, image blob", partition_by="day", local=True
    )
    table.append({"id": [1, 2, 3], "day": ["a b", "a b", "1/2"], "image": [b"x", None, b"yz"]})
    table.backfill("twice", lambda batch: pc.multiply(batch["id"], 2), inputs=["id"], dtype="int")
    table.delete("id = 2")
    table.compact()
    assert table.expire_snapshots(retain_min=1, retain_max=1).files_removed > 3
    catalog.rename_table("ml.reviews", "kept")
    assert catalog.table("ml.kept").to_arrow(["twice", "image"]).sort_by("twice").to_pydict() == {
        "twice": [2, 6],
        "image": [b"x", b"yz"],
    }
    catalog.drop_database("ml", cascade=True)
    assert list(Store(*place).walk()) == []


def test_a_mirror_is_published(place):
    table = de.Table.create(f"memory://{uuid.uuid4().hex}", "id int", local=True)
    for ids in ([1], [2]):
        table.append({"id": ids})
        table.publish(f"{place[0]}/mirror", storage_options=place[1])
    read = de.Table.adopt(f"{place[0]}/adopted", f"{place[0]}/mirror", storage_options=place[1], local=True)
    assert sorted(read.to_arrow()["id"].to_pylist()) == [1, 2]


@pytest.mark.parametrize("place", ["seaweedfs", "azurite", "oss", "unmounted_volume"], indirect=True)
def test_a_file_is_exported(place, store, path):
    """The stand-in for GCS takes its login as an object, which a command line cannot give."""
    table = de.Table.create(path, "id int", local=True)
    table.append({"id": [1, 2]})
    options = (
        f"--target-option={k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in place[1].items()
    )
    export = ["export", table.path, f"{place[0]}/out.csv", *options]
    assert [main([*export, *more]) for more in ([], [], ["--overwrite", "--where", "id = 2"])] == [0, 2, 0]
    assert (store.read("out.csv"), store.list("")) == (b'"id"\n2\n', ["out.csv"])


def test_a_delta_table_and_a_single_file_are_adopted(place, store, tmp_path):
    log = DeltaLog(tmp_path / "delta", [column("id", "long")])
    log.commit(log.add("0.parquet", {"id": [1, 2]}, deletionVector=log.vector("u", [0])))
    for file in contents(log.folder):
        store.write(f"delta/{file.relative_to(log.folder)}", file.read_bytes())
    for name, source, expected in (("a", "delta", [2]), ("b", "delta/0.parquet", [1, 2])):
        table = de.Table.adopt(store.url(name), store.url(source), storage_options=place[1], local=True)
        assert table.to_arrow()["id"].to_pylist() == expected


def test_one_of_three_writers_wins(store):
    """SeaweedFS makes each further one wait for seconds."""
    store.check_writable()
    barrier = threading.Barrier(3, timeout=60)

    def claim(name):
        barrier.wait()
        return store.publish("snapshot/1", name)

    names = [b"a", b"b", b"c"]
    with ThreadPoolExecutor(3) as pool:
        winners = list(compress(names, pool.map(claim, names)))
    assert winners == [store.read("snapshot/1")]


def test_a_large_file_goes_up_in_parts_and_comes_back_whole(store):
    chunk = bytes(range(251)) * 4200
    with store.open_output("f") as sink:
        for _ in range(17):
            sink.write(chunk)
    assert store.open_input("f").read() == chunk * 17


def test_an_oss_bucket_with_versioning_is_refused(oss, oss_service, monkeypatch):
    monkeypatch.setattr(publish, "_obstacles", {})
    oss_service.is_versioned = True
    with pytest.raises(de.Unsupported, match="versioning"):
        de.Table.create(f"{oss[0]}/t", "id int", storage_options=oss[1])


def test_oss_says_what_it_lacks_and_hides_its_token(oss, oss_service, monkeypatch):
    monkeypatch.delenv("OSS_ACCESS_KEY_ID", raising=False)
    location, options = oss
    with pytest.raises(de.InvalidInput, match="fs.oss.accessKeyId"):
        Store(location, {"fs.oss.endpoint": options["fs.oss.endpoint"]}).read("f")
    oss_service.tokens = set()
    token = uuid.uuid4().hex
    with pytest.raises(de.StorageError, match="SecurityTokenExpired") as caught:
        Store(location, options | {"fs.oss.securityToken": token}).read("f")
    assert token not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("endpoint", "region"),
    [
        ("oss-cn-hangzhou.localhost", "cn-hangzhou"),
        ("https://oss-ap-southeast-1-internal.localhost", "ap-southeast-1"),
        ("eu-central-1.oss.localhost", "eu-central-1"),
    ],
)
def test_oss_signs_with_v4_for_the_region_of_its_endpoint(monkeypatch, endpoint, region):
    def send(session, request, **_):
        raise de.NotFound(request.headers["authorization"])

    monkeypatch.setattr("requests.Session.send", send)
    with pytest.raises(de.NotFound, match=f"OSS4-HMAC-SHA256 .*/{region}/oss/"):
        Store("oss://tables", {"key": Oss.KEY, "secret": Oss.SECRET, "endpoint": endpoint}).read("f")


def test_the_id_of_an_oss_key_asks_for_kms(oss_service):
    asked = []

    def noting(request):
        asked.append(request.headers.get("x-oss-server-side-encryption"))
        return oss_service(request)

    with serving(noting) as endpoint:
        options = {"key": Oss.KEY, "secret": Oss.SECRET, "endpoint": endpoint}
        options["fs.oss.server-side-encryption-key-id"] = "my-key"
        Store("oss://tables", options).write("f", b"1")
        with pytest.raises(de.InvalidInput, match="needs KMS"):
            Store("oss://tables", options | {"fs.oss.server-side-encryption": "AES256"}).write("f", b"1")
    assert asked == ["KMS"]


def test_every_request_for_a_volumes_file_names_the_workspace(tmp_path, monkeypatch):
    service = FilesApi(tmp_path)
    named = set()

    def noting(request):
        if "/Volumes/" in request.path:
            named.add(request.headers.get("X-Databricks-Workspace-Id"))
        return service(request)

    monkeypatch.setenv("DATABRICKS_WORKSPACE_ID", "123")
    with serving(noting) as endpoint:
        store = Store("/Volumes/no-such-catalog/schema/volume", workspace(endpoint))
        store.write("f", b"abc")
        assert store.read_range("f", 1, 1) == b"b"
    assert named == {"123"}


def test_a_volume_is_read_and_given_data_files_without_the_api(mounted_volume, monkeypatch):
    """As by a worker, which has no credentials."""
    path, options = mounted_volume
    de.Table.create(path, "id int", storage_options=options, local=True).append({"id": [1]})
    monkeypatch.setattr(volumes, "_clients", {})
    monkeypatch.setattr(volumes, "_connect", None)
    store = Store(path, options)
    store.write("bucket-0/new", b"data")
    store.replace("_spark_de/pulse", b"1")
    assert de.Table(path, storage_options=options).to_arrow()["id"].to_pylist() == [1]


def test_a_file_of_a_volume_is_not_read_while_it_is_replaced(mounted_volume, monkeypatch):
    store = Store(*mounted_volume)
    with store.open_output("_spark_de/counts") as replacement:
        replacement.write(b"new")
        monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda _: replacement.close()))
        assert store.read("_spark_de/counts") == b"new"


def test_a_refused_volume_names_the_cause(unmounted_volume):
    path, options = unmounted_volume
    with pytest.raises(de.StorageError, match="PermissionError.*permission_denied"):
        de.Table.create(path, "id int", storage_options=options | {"token": "a-wrong-dummy"})


def test_an_old_adlfs_is_refused(azurite, monkeypatch):
    monkeypatch.setattr(remote, "version", lambda _: "2026.5.0")
    with pytest.raises(de.Unsupported, match="adlfs>=2026.8"):
        Store(*azurite).list("")
