"""The contract that every kind of store keeps."""

import multiprocessing
import pickle
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

from spark_de.errors import InvalidInput
from spark_de.storage import Store
from tests.support.servers.s3 import s3  # noqa: F401


class MockHdfs:
    """Arrow's HDFS client on a local folder, with HDFS's rename and Arrow's overwriting move."""

    lock = threading.Lock()

    def __init__(self, **_):
        self._local = pyarrow.fs.LocalFileSystem()

    def __getattr__(self, name):
        return getattr(self._local, name)

    def move(self, source, target):
        with self.lock:
            if self.get_file_info(target).type == pyarrow.fs.FileType.Directory:
                target += "/" + source.rpartition("/")[2]
                if self.get_file_info(target).is_file:
                    raise OSError("HDFS Rename failed")
            self._local.move(source, target)


@pytest.fixture(params=["local", "s3", "hdfs", "memory"])
def store(request, tmp_path, monkeypatch):
    if request.param == "s3":
        server = request.getfixturevalue("s3")
        return Store(server.new_location(), server.storage_options)
    if request.param == "hdfs":
        monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", MockHdfs)
        return Store(f"hdfs://127.0.0.1:8020{tmp_path}/t")
    return Store(f"memory://{uuid.uuid4().hex}/t" if request.param == "memory" else tmp_path / "t")


def test_names_are_literal(store):
    names = ["a%2Fb/x", "a/b/x", "a b/x", "a*/x", "a?/x", "a[ab]/x", "aa/x", "城市=北京/x", "a#b/x+y.gz"]
    for name in names:
        store.write(name, name.encode())
    assert [store.read(name).decode() for name in names] == names
    assert [store.read(store.url(name)).decode() for name in names] == names
    assert store.list("") == sorted(name.split("/")[0] for name in names)
    assert store.list("a*") == ["x"]
    store.delete("a?/x")
    store.delete_tree("a*")
    store.delete_tree("a")
    assert {file.path for file in store.walk()} == set(names) - {"a?/x", "a*/x", "a/b/x"}
    assert not store.exists("a*")


def test_missing_file_is_file_not_found(store):
    for call in (store.read, store.size, store.open_input, lambda path: store.read_range(path, 0, 1)):
        with pytest.raises(FileNotFoundError, match="no/file"):
            call("no/file")
    assert (store.exists("no/file"), store.list("no"), list(store.walk("no"))) == (False, [], [])
    store.delete("no/file")
    store.delete_tree("no")


def test_ranges_come_back_in_order_and_short_at_the_end(store):
    data = Random(1).randbytes(900_000)
    store.write("f", data)
    ranges = [(800_000, 10), (0, 5), (3, 9), (0, 5), (7, 0), (899_990, 50), (900_000, 4), (5_000_000, 1)]
    assert [bytes(part) for part in store.read_ranges("f", ranges)] == [data[a : a + n] for a, n in ranges]
    assert store.read_range("f", 899_999, 2**40) == data[-1:]
    assert store.read_ranges("f", []) == []


def test_empty_file_is_readable(store):
    store.write("f", b"")
    assert (store.read("f"), store.read_range("f", 0, 9), store.open_input("f").size()) == (b"", b"", 0)


def test_parquet_streams_out_and_back(store):
    table = pa.table({"a": range(50_000), "b": [str(i) for i in range(50_000)]})
    with store.open_output("d/f.parquet") as sink:
        pq.write_table(table, sink, row_group_size=20_000)
        size = sink.tell()
    with store.open_input("d/f.parquet") as file:
        assert file.size() == size == store.size("d/f.parquet")
        assert pq.ParquetFile(file, pre_buffer=True).read() == table


def test_failed_output_leaves_no_file(store):
    with pytest.raises(KeyError), store.open_output("f") as sink:
        sink.write(b"half")
        raise KeyError
    assert not store.exists("f")


def test_listing_sees_another_writer_at_once(store):
    store.write("d/1", b"1")
    assert store.list("d") == ["1"]
    other = pickle.loads(pickle.dumps(store))
    other.replace("d/hint", b"old")
    other.replace("d/hint", b"newer")
    assert (store.list("d"), store.read("d/hint")) == (["1", "hint"], b"newer")
    files = sorted(store.walk("d"), key=lambda file: file.path)
    assert [(file.path, file.size) for file in files] == [("d/1", 1), ("d/hint", 5)]
    assert abs(files[0].modified - time.time()) < 600


@pytest.mark.parametrize("seed", range(2))
def test_a_level_and_its_prefixes_hold_each_file_once(store, seed, monkeypatch):
    monkeypatch.setattr("spark_de.storage.s3_listing._PAGE_KEYS", 3)
    monkeypatch.setattr("spark_de.storage.s3_listing._MOST_PAGES", 1)
    random = Random(seed)

    def name():
        return "a" + "".join(random.choices("-.0a é北", k=random.randrange(3))) + random.choice("bc")

    folders = ["", "", "", "a/", "ab0/", "a/a/"] if seed % 2 else ["", "", "", "a-x/", "ab0/", "a-x/a./"]
    paths = {random.choice(folders) + name() for _ in range(40)} | {"ab", "abb", "a.b"}
    for path in paths:
        store.write(f"top/{path}", b"x")
    store.write("top2/other", b"x")

    def files_under(prefix):
        files, prefixes = store.level("top", prefix)
        files += (file for each in prefixes for file in files_under(each))
        whole = store.below("top", prefix)
        assert sorted(files, key=str) == sorted(whole, key=str)
        return files

    found = files_under("")
    assert sorted(file.path for file in found) == sorted(paths)
    assert found[0].stamp == store.info(f"top/{found[0].path}").stamp


def test_publish_never_overwrites_and_leaves_no_litter(store):
    store.check_writable()
    assert [store.publish("s/1", data) for data in (b"mine", b"yours", b"mine")] == [True, False, True]
    assert store.read("s/1") == b"mine"
    assert (store.list(""), store.list("s")) == (["s"], ["1"])


def test_a_folder_moves_whole_and_never_onto_another(store):
    for name in ("old/schema/0", "old/data/a b", "taken/file"):
        store.write(name, name.encode())
    with pytest.raises(InvalidInput, match="taken/file is in the way"):
        store.move_tree("old", "taken", last="schema")
    store.move_tree("old", "db/new", last="schema")
    assert {file.path for file in store.walk()} == {"db/new/schema/0", "db/new/data/a b", "taken/file"}
    assert store.read("db/new/data/a b") == b"old/data/a b"


def race(store, barrier, name):
    won = []
    for turn in range(4):
        barrier.wait(60)
        won.append(store.publish(f"snapshot/{turn}", name * 1000))
    return won


def assert_one_winner(store, results):
    for turn in range(4):
        winners = [name * 1000 for name, won in results.items() if won[turn]]
        assert winners == [store.read(f"snapshot/{turn}")]


def test_one_of_many_threads_wins(store):
    barrier, names = threading.Barrier(8), [b"%d" % i for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda name: race(store, barrier, name), names)
    assert_one_winner(store, dict(zip(names, results, strict=True)))


def race_and_report(store, barrier, name, queue):
    queue.put((name, race(store, barrier, name)))


@pytest.mark.parametrize("store", ["local", "s3"], indirect=True)
def test_one_of_many_processes_wins(store):
    context = multiprocessing.get_context("spawn")
    barrier, queue = context.Barrier(3), context.Queue()
    racers = [
        context.Process(target=race_and_report, args=(store, barrier, b"%d" % i, queue), daemon=True)
        for i in range(3)
    ]
    for racer in racers:
        racer.start()
    results = dict(queue.get(timeout=90) for _ in racers)
    for racer in racers:
        racer.join(30)
    assert_one_winner(store, results)
