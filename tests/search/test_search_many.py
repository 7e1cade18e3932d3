import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import spark_de as de
from tests.support.samples import make, rows
from tests.support.traffic import bytes_read


def each_alone(table, column, queries, **keywords):
    return [
        (*row, number)
        for number, query in enumerate(queries)
        for row in rows(table.search(column, query, **keywords))
    ]


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("indexed", [False, True])
def test_many_vectors_find_what_each_finds_alone(path, metric, indexed):
    random = np.random.default_rng(0)
    vectors = (
        random.integers(-2, 3, (600, 8)) + 1000.0 * (np.arange(600) % 2)[:, None]
    )  # ties, and lost digits
    table = make(path, "id int, e vector<float, 8>")
    table.append({"id": range(400), "e": vectors[:400]})
    if indexed:
        table.create_index("e", "vector", metric=metric)
    table.append({"id": range(400, 600), "e": vectors[400:]})
    table.delete("id % 11 = 0")
    queries = np.vstack([vectors[:6] + 0.25, np.zeros(8)])
    settings = {"k": 5, "where": "id % 7 > 0", "metric": metric}
    assert rows(table.search("e", queries, **settings)) == each_alone(table, "e", queries, **settings)


def test_many_texts_find_what_each_finds_alone(path):
    table = make(path, "text string", [("red fox",), ("red wine",)])
    table.create_index("text", "full-text")
    table.append({"text": ["a fox in the wine"]})
    queries = ["fox", "nothing", {"match_phrase": {"query": "red wine"}}]
    found = table.search("text", queries)
    assert found["_QUERY"].to_pylist() == [0, 0, 2]
    assert rows(found) == each_alone(table, "text", queries)
    assert table.search("text", []).schema == table.search("text", pa.array(["fox"])).schema == found.schema


def test_the_vectors_are_read_once_for_all_queries(path):
    vectors = np.random.default_rng(0).standard_normal((2000, 64))
    table = make(path, "id int, e vector<float, 64>")
    table.append({"id": range(2000), "e": vectors})
    with bytes_read() as one:
        assert "_QUERY" not in table.search("e", vectors[:1], 1).column_names
    with bytes_read() as many:
        found = table.search("e", vectors[:50].tolist(), 1)
    assert pc.all(pc.equal(found["id"], found["_QUERY"])).as_py() and len(found) == 50
    assert sum(many.values()) < 1.5 * sum(one.values())
    with pytest.raises(de.InvalidInput, match="has 3 elements"):
        table.search("e", [vectors[0], [1, 2, 3]])
