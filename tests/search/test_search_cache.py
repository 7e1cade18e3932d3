"""What one search keeps for the next saves reads, and never changes an answer."""

from pathlib import Path

import numpy as np
import pytest
from cachetools import LRUCache

import spark_de as de
from spark_de.search import cache
from tests.support.samples import make
from tests.support.traffic import bytes_read

VECTORS = np.random.default_rng(0).standard_normal((2000, 64)).astype("f4")


def nearest(table, query, k=2, **keywords):
    return table.search("e", query, k, **keywords)["id"].to_pylist()


def reads_of_a_search(table, query=VECTORS[5]):
    with bytes_read() as counts:
        assert table.search("e", query, 1, columns=["_ROW_ID"])["_ROW_ID"].to_pylist() == [5]
    return sum(counts.values())


def filled(path):
    table = make(path, "id int, e vector<float, 64>")
    table.append({"id": range(2000), "e": VECTORS})
    return table


@pytest.mark.parametrize("indexed", [False, True])
def test_a_second_search_reads_no_vector_again(path, indexed):
    table = filled(path)
    if indexed:
        table.create_index("e", "vector")
    assert reads_of_a_search(table) > VECTORS.nbytes / 4
    assert reads_of_a_search(de.Table(path, local=True)) < VECTORS.nbytes / 50


def test_an_append_costs_only_its_own_vectors(path):
    table = filled(path)
    reads_of_a_search(table)
    table.append({"id": range(100), "e": VECTORS[:100] + 9})
    assert VECTORS[:50].nbytes < reads_of_a_search(table) < VECTORS[:200].nbytes


@pytest.mark.parametrize("options", [{}, {"vector.file.format": "parquet"}])
def test_each_search_sees_its_own_snapshot(path, options):
    table = de.Table.create(path, "id int, e vector<float, 2>", options=options, local=True)
    table.append({"id": range(5), "e": [[n, 0] for n in range(5)]})
    other = de.Table(path, local=True)
    assert nearest(table, [0, 0]) == [0, 1]
    other.delete("id = 0")
    assert nearest(table, [0, 0]) == [1, 2]
    other.delete("id = 2")
    assert nearest(table, [0, 0]) == [1, 3]
    other.backfill("e", lambda rows: [[9 - n, 0] for n in rows["id"].to_pylist()], inputs=["id"])
    assert nearest(table, [0, 0]) == [4, 3]
    assert nearest(table, [0, 0], where="id % 3 > 0") == [4, 1]
    other.append({"id": [5], "e": [[1, 0]]})
    assert nearest(table, [0, 0]) == [5, 4]
    assert nearest(table, [0, 0], version=1) == [0, 1]
    other.drop_column("e")
    other.add_column("e", "vector<float, 2>")
    assert nearest(table, [0, 0]) == []


def test_a_query_of_another_length_is_refused_each_time(path):
    table = make(path, "id int, e array<float>", [(1, [1.0, 2.0])])
    assert nearest(table, [1, 2]) == [1]
    with pytest.raises(de.InvalidInput, match="has 2 elements"):
        nearest(table, [1, 2, 3])


@pytest.mark.parametrize("indexed", [False, True])
def test_no_more_is_kept_than_there_is_room_for(path, monkeypatch, indexed):
    room = LRUCache(VECTORS.nbytes // 10, getsizeof=cache._kept.getsizeof)
    monkeypatch.setattr(cache, "KEPT_BYTES", room.maxsize)
    monkeypatch.setattr(cache, "_kept", room)
    table = filled(path)
    if indexed:
        table.create_index("e", "vector")
    reads_of_a_search(table)
    assert reads_of_a_search(table) > VECTORS.nbytes / 4


@pytest.mark.parametrize("algorithm", ["ivf-flat", "ivf-sq"])
@pytest.mark.parametrize("intact", [0, 0.5])
def test_an_index_file_that_is_put_back_is_read_again(path, algorithm, intact):
    table = filled(path)
    table.create_index("e", "vector", algorithm=algorithm)
    (file,) = Path(path).glob("index/*")
    good = file.read_bytes()
    file.write_bytes(good[: int(len(good) * intact)].ljust(len(good), b"\0"))
    with pytest.raises(de.CorruptTable, match=file.name):
        nearest(table, VECTORS[5])
    file.write_bytes(good)
    assert nearest(table, VECTORS[5], 1) == [5]


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("scale", [1e-22, 1e-9, 1, 1e9, 1e16])
def test_the_best_few_are_the_start_of_the_whole_ranking(path, metric, scale):
    random = np.random.default_rng(1)
    vectors = (1000 + random.integers(-2, 3, (300, 8))) * scale  # ties, and lost digits
    vectors[7] = 0
    table = make(path, "id int, e vector<float, 8>")
    table.append({"id": range(300), "e": vectors})
    for query in vectors[5:9]:
        with np.errstate(all="ignore"):
            assert nearest(table, query, 5, metric=metric) == nearest(table, query, 300, metric=metric)[:5]
