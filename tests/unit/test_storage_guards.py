"""Locations, credentials, request counts, and stores that misbehave."""

import errno
import os
import subprocess
import sys
import traceback
from urllib.parse import quote

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from spark_de.errors import InvalidInput, StorageError, Unsupported
from spark_de.storage import Store, publish
from tests.support.servers.s3 import KEY, SECRET, s3  # noqa: F401


@pytest.fixture
def server(s3, monkeypatch):  # noqa: F811
    monkeypatch.setattr(publish, "_obstacles", {})
    s3.reset()
    yield s3
    s3.reset()


@pytest.fixture
def mock_driver(monkeypatch):
    """Stands in for every fsspec driver, and records the arguments of each connection."""

    class Driver(MemoryFileSystem):
        cachable = False
        logins = []  # noqa: RUF012

        def __init__(self, use_listings_cache, **options):
            super().__init__()
            self.store, self.pseudo_dirs = {}, [""]
            self.logins.append(options)

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.rpartition("://")[2])

    monkeypatch.setattr(publish, "_obstacles", {})
    monkeypatch.setattr(fsspec, "get_filesystem_class", lambda _: Driver)
    return Driver


@pytest.mark.parametrize(
    ("location", "root"),
    [
        ("/a/b/../c/", "/a/c"),
        ("~/t", os.path.expanduser("~/t")),
        ("file:/a/b%20c", "/a/b%20c"),
        ("file:///a/b", "/a/b"),
        ("dbfs:/Volumes/c/s/v/t", "/Volumes/c/s/v/t"),
        ("S3A://b/t/", "s3a://b/t"),
        ("s3://id:se/cret@b/t", "s3://b/t"),
        ("hdfs://nn:8020/a@b", "hdfs://nn:8020/a@b"),
        ("hdfs:///t", "hdfs:///t"),
        ("abfss://c@a.dfs.core.windows.net/t?sv=1&sig=secret", "abfss://c@a.dfs.core.windows.net/t"),
    ],
)
def test_root_is_normalised_and_holds_no_secret(location, root):
    store = Store(location)
    assert (store.root, store.is_local, repr(store)) == (root, root[0] == "/", f"Store({root!r})")
    assert {store, Store(root)} == {store}


@pytest.mark.parametrize(
    "location",
    [
        "",
        None,
        "s3://",
        "file://host/t",
        "https://u:hunter2@127.0.0.1/t?x=hunter2",
        "ftp://127.0.0.1/t",
        "simplecache::s3://k:hunter2@b/t",
        "s3://b/t?secret=hunter2",
    ],
)
def test_bad_location_is_refused_without_its_password(location):
    with pytest.raises((InvalidInput, Unsupported)) as caught:
        Store(location)
    assert "hunter2" not in str(caught.value)


def test_local_store_does_not_load_fsspec(tmp_path):
    code = (
        "import sys; from spark_de.storage import Store; s = Store(sys.argv[1]); s.check_writable();"
        "s.publish('a', b'1'); s.read('a'); print('fsspec' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], timeout=60).strip() == b"False"


def test_missing_driver_names_the_extra(monkeypatch):
    def missing(_):
        raise ImportError

    monkeypatch.setattr(fsspec, "get_filesystem_class", missing)
    with pytest.raises(Unsupported, match=r"spark-de\[gcs\]"):
        Store("gs://b/t").read("f")


@pytest.mark.parametrize("location", ["gs://b/t", "abfss://c@a.dfs.core.windows.net/t"])
def test_gcs_and_azure_publish_with_a_conditional_put(mock_driver, location):
    store = Store(location)
    assert [store.publish("f", data) for data in (b"1", b"2")] == [True, False]


def test_text_options_get_their_types_but_secrets_stay_text(mock_driver):
    options = {"anon": "False", "port": "22", "password": "true", "user": "7", "extra": '{"a": 1}'}
    Store("mock://h/t", {**options, "single_writer": "true"}).exists("f")
    assert mock_driver.logins == [{**options, "anon": False, "port": 22, "extra": {"a": 1}}]


def test_credentials_are_not_sent_to_another_protocol_or_host(mock_driver):
    store = Store("mock://h/t", {"password": "hunter2"})
    for path in ("mock://h/other", "mock://elsewhere/f", "gs://b/f"):
        store.exists(path)
    assert mock_driver.logins == [{"password": "hunter2"}, {}, {}]


def test_unknown_driver_is_writable_only_by_a_single_writer(mock_driver):
    with pytest.raises(Unsupported, match="single_writer"):
        Store("mock://h/t").check_writable()
    store = Store("mock://h/t", {"single_writer": True})
    assert [store.publish("f", data) for data in (b"1", b"2")] == [True, False]


def test_unknown_outcome_is_an_error_not_a_lost_race(mock_driver, monkeypatch):
    def time_out(*_, **__):
        raise TimeoutError

    store = Store("gs://b/t")
    store.check_writable()
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setattr(mock_driver, "pipe_file", time_out)
    with pytest.raises(StorageError, match="Cannot tell whether gs://b/t/f"):
        store.publish("f", b"1")


def test_mount_without_links_is_writable_only_by_a_single_writer(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(publish, "_obstacles", {})
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(Unsupported, match="hard links.*single_writer"):
        Store(tmp_path / "t").check_writable()
    assert os.listdir(tmp_path) == []
    store = Store(tmp_path / "t", {"single_writer": "true"})
    store.check_writable()
    assert [store.publish("f", data) for data in (b"1", b"2")] == [True, False]


def test_local_failure_names_the_path(tmp_path):
    store = Store(tmp_path)
    store.write("file", b"")
    with pytest.raises(StorageError, match="file/below"):
        store.write("file/below", b"")


def test_server_that_ignores_if_none_match_is_refused(server):
    server.configure(ignore_if_none_match=True)
    store = Store(server.new_location(), server.storage_options)
    with pytest.raises(Unsupported, match="If-None-Match"):
        store.check_writable()
    server.reset()
    with pytest.raises(Unsupported, match="If-None-Match"):
        store.publish("f", b"1")
    assert not server.counts()
    assert store.list("") == []


def test_put_that_landed_before_its_retry_counts_as_won(server):
    store = Store(server.new_location(), server.storage_options)
    store.check_writable()
    server.reset()
    server.configure(lose_answers=1)
    assert store.publish("f", b"1") is True
    assert server.counts() == {"PUT": 2, "GET": 1}


def test_errors_and_their_chains_hold_no_credentials(server):
    in_url = f"s3://{KEY}:{quote(SECRET, safe='')}@{server.bucket}/t"
    server.configure(deny=True)
    for store in (
        Store("s3://tables/t", server.storage_options),
        Store(in_url, {"endpoint": server.endpoint}),
    ):
        for method, *rest in (["read"], ["list"], ["exists"], ["delete"], ["write", b""], ["publish", b""]):
            with pytest.raises(StorageError, match="s3://tables/t") as caught:
                getattr(store, method)("f", *rest)
            shown = repr(store) + "".join(traceback.format_exception(caught.value))
            assert KEY not in shown
            assert SECRET not in shown
            assert caught.value.__context__ is None


def test_missing_bucket_is_a_storage_error_on_write(server):
    with pytest.raises(StorageError, match="s3://absent/t.*bucket"):
        Store("s3://absent/t", server.storage_options).check_writable()


def test_object_store_reads_take_few_requests_and_no_extra_bytes(server):
    store = Store(server.new_location(), server.storage_options)
    store.write("small", b"x" * 100)
    store.write("large", bytes(3_000_000))
    server.reset()
    assert store.read("small") == store.open_input("small").read()
    assert server.counts() == {"GET": 2}
    server.reset()
    store.read_ranges("large", [(at, 10) for at in (*range(0, 5000, 50), 2_000_000)])
    assert (server.counts(), server.bytes_read()) == ({"GET": 2}, 4970)
    server.reset()
    file = store.open_input("large")
    assert file.read_at(8, 2_999_992) + file.read_at(10, 5) == bytes(18)
    assert (server.counts(), server.bytes_read()) == ({"GET": 2, "HEAD": 1}, 65_546)


def test_large_output_is_uploaded_in_parts(server):
    store = Store(server.new_location(), server.storage_options)
    chunk = bytes(range(256)) * 4096
    with store.open_output("f") as sink:
        for _ in range(17):
            sink.write(chunk)
        assert server.counts()["PUT"] == 1
    assert store.open_input("f").read() == chunk * 17


def test_many_files_are_deleted_in_one_request(server):
    store = Store(server.new_location(), server.storage_options)
    names = ["a/1", "a/<&>", "a/*", "b/ 2"]
    for name in (*names, "a/kept"):
        store.write(name, b"")
    server.reset()
    store.delete_files([*names, "a/absent"])
    assert server.counts() == {"POST": 1}
    assert [file.path for file in store.walk()] == ["a/kept"]
    server.configure(deny=True)
    with pytest.raises(StorageError, match="Cannot delete"):
        store.delete_files(["a/kept", "a/1"])


@pytest.mark.parametrize(
    ("location", "given", "login"),
    [
        ("s3://b/t", {"s3.endpoint": "127.0.0.1:9"}, {"endpoint_url": "https://127.0.0.1:9"}),
        (
            "s3a://b/t",
            {
                "fs.s3a.endpoint": "127.0.0.1:9",
                "fs.s3a.connection.ssl.enabled": "false",
                "fs.s3a.endpoint.region": "r",
            },
            {"endpoint_url": "http://127.0.0.1:9", "client_kwargs": {"region_name": "r"}},
        ),
        (
            "s3://b/t",
            {
                "fs.s3a.bucket.b.access.key": "own",
                "fs.s3a.access.key": "all",
                "fs.s3a.bucket.c.access.key": "other",
            },
            {"key": "own"},
        ),
        (
            "s3://b/t",
            {"fs.oss.endpoint": "e", "fs.s3a.impl": "S3AFileSystem", "AWS_SESSION_TOKEN": "t"},
            {"token": "t"},
        ),
        (
            "s3://b/t",
            {"fs.s3a.aws.credentials.provider": "x.AnonymousAWSCredentialsProvider"},
            {"anon": True},
        ),
        ("gs://b/t", {"fs.gs.auth.service.account.json.keyfile": "/key.json"}, {"token": "/key.json"}),
        (
            "abfss://c@a.dfs.core.windows.net/t",
            {f"fs.azure.account.key.{name}.dfs.core.windows.net": f"of {name}" for name in "ab"},
            {"account_key": "of a"},
        ),
    ],
)
def test_hadoops_spellings_reach_the_driver(mock_driver, location, given, login):
    Store(location, given).exists("f")
    mock_driver.logins[0].pop("config_kwargs", None)
    assert mock_driver.logins == [login]


@pytest.mark.parametrize(
    "given",
    [{"fs.s3a.encryption.algorithm": "SSE-C"}, {"fs.s3a.aws.credentials.provider": "com.example.Vault"}],
)
def test_a_hadoop_setting_that_would_be_ignored_is_refused(mock_driver, given):
    with pytest.raises(Unsupported, match=next(iter(given))):
        Store("s3://b/t", given).exists("f")


@pytest.mark.parametrize(("options", "replication"), [({}, 0), ({"replication": "2"}, 2)])
def test_hdfs_leaves_replication_to_the_cluster(monkeypatch, options, replication):
    """To libhdfs, 0 is the configured dfs.replication."""
    given = {}
    monkeypatch.setattr("pyarrow.fs.HadoopFileSystem", lambda **arguments: given.update(arguments))
    with pytest.raises(StorageError):
        Store("hdfs://127.0.0.1:8020/t", options | {"dfs.client.read.shortcircuit": "false"}).exists("f")
    assert given["extra_conf"] == {"dfs.client.read.shortcircuit": "false"}
    assert given["replication"] == replication
