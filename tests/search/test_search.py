import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import spark_de as de
from spark_de.search import vector
from spark_de.table.context import context_of
from tests.support.tables import assert_sound, create

OPTIONS = {"global-index.column-update-action": "IGNORE", "global-index.row-count-per-shard": 1000}
RNG = np.random.default_rng(0)
POINTS = (RNG.normal(size=(30, 16))[RNG.integers(30, size=2000)] + RNG.normal(size=(2000, 16)) * 0.4).astype(
    "f4"
)


def column(matrix):
    return pa.FixedSizeListArray.from_arrays(np.ravel(matrix), matrix.shape[1])


def points(path, kind="VECTOR<FLOAT, 16>", **options):
    table = create(path, f"id INT, e {kind}", OPTIONS | options)
    for start in (0, 1000):
        table.append({"id": range(start, start + 1000), "e": column(POINTS[start : start + 1000])})
    return table


def scores(query, metric):
    matrix, query = POINTS.astype(float), query.astype(float)
    if metric == "l2":
        return 1 / (1 + ((matrix - query) ** 2).sum(1))
    return (
        matrix @ query / (np.linalg.norm(matrix, axis=1) * np.linalg.norm(query) if metric == "cosine" else 1)
    )


def found(table, name, query, *arguments, **keywords):
    return table.search(name, query, *arguments, **keywords)["id"].to_pylist()


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_scores_mean_the_same_with_and_without_an_index(path, metric):
    table, query = points(path, "ARRAY<FLOAT>"), POINTS[7] + 0.1
    expected = scores(query, metric)
    order = np.argsort(-expected)[:10]
    results = [table.search("e", query, metric=metric)]
    table.create_index("e", "vector", metric=metric)
    assert len(table.explain(search="e").indexes) == 2
    for result in (*results, table.search("e", list(query))):
        assert result.column_names == ["id", "_ROW_ID", "_SCORE"]
        assert result["id"].to_pylist() == result["_ROW_ID"].to_pylist() == order.tolist()
        assert result["_SCORE"].to_pylist() == pytest.approx(expected[order], rel=1e-4)
    assert found(table, "e", query, metric="l2") == np.argsort(-scores(query, "l2"))[:10].tolist()
    assert_sound(table)


@pytest.mark.parametrize("algorithm", ["ivf-flat", "ivf-sq", "ivf-pq", "ivf-rq", "diskann"])
def test_every_algorithm_finds_the_neighbours_and_filters_first(path, algorithm):
    table = points(path)
    table.append({"id": [-1], "e": [[99.0] * 16]})
    table.create_index("e", "vector", algorithm=algorithm)
    hits = [set(found(table, "e", q)) & set(np.argsort(-scores(q, "l2"))[:10]) for q in POINTS[:10] + 0.1]
    assert sum(map(len, hits)) >= 95
    rare = [n for n in np.argsort(-scores(POINTS[0], "l2")) if n % 200 == 3]
    assert found(table, "e", POINTS[0], 5, where="id % 200 = 3") == rare[:5]
    assert found(table, "e", [99] * 16, 1) == [-1]


def test_an_indexed_search_does_not_read_the_vectors(path):
    table = points(path, **{"vector.file.format": "parquet"})
    table.create_index("e", "vector")
    assert table.search("e", POINTS[5], 1, columns=["e"])["e"].to_pylist() == [POINTS[5].tolist()]
    for file in Path(path).glob("bucket-0/*.vector.*"):
        file.unlink()
    assert found(table, "e", POINTS[5], 1) == [5]


def test_a_changed_vector_is_found_by_its_new_value_alone(path):
    table, far = points(path), np.full(16, 50, "f4")
    table.create_index("e", "vector")
    table.update_by_row_id({"_ROW_ID": [3], "e": [far]})
    table.delete("id = 1500")
    table.append({"id": [2000, 2001], "e": [far + 1, None]})
    for _ in range(2):
        assert found(table, "e", far, 2) == [3, 2000]
        assert 3 not in found(table, "e", POINTS[3])
        assert 1500 not in found(table, "e", POINTS[1500])
        assert len(found(table, "e", far, 10**9)) == 2000
        assert found(table, "e", POINTS[3], 1, version=3) == [3]
        table.refresh_index()


def test_fast_mode_leaves_out_new_rows_but_not_changed_ones(path):
    table, far = points(path, **{"vector-index.search-mode": "fast"}), np.full(16, 50, "f4")
    table.create_index("e", "vector")
    table.update_by_row_id({"_ROW_ID": [3], "e": [far + 1]})
    table.append({"id": [2000], "e": [far]})
    assert (found(table, "e", far, 1), found(table, "e", far, 1, exact=True)) == ([3], [2000])


def test_another_metric_replaces_the_index(path):
    table = points(path)
    table.create_index("e", "vector")
    assert table.create_index("e", "vector", metric="dot").files_written == 2
    assert found(table, "e", POINTS[0], 3) == np.argsort(-scores(POINTS[0], "dot"))[:3].tolist()


@pytest.mark.parametrize("indexed", [False, True])
def test_vectors_without_a_distance_are_never_found(path, indexed):
    table = create(path, "id INT, e ARRAY<FLOAT>")
    table.append({"id": range(5), "e": [None, [float("nan"), 0], [None, 1.0], [0.0, 0.0], [1.0, 1.0]]})
    if indexed:
        table.create_index("e", "vector", metric="cosine")
    result = table.search("e", [1, 1], metric="cosine")
    assert (result["id"].to_pylist(), result["_SCORE"].to_pylist()) == (
        [4, 3],
        pytest.approx([1, 0], abs=1e-6),
    )
    assert table.search("e", [1, 1], where="id > 9").schema == result.schema
    with pytest.raises(de.InvalidInput, match="elements"):
        table.search("e", [1, 1, 1])


TEXTS = ["the quick brown fox", "a lazy dog", "foxes and dogs and foxes", None, "brown quick\0bread"]


@pytest.mark.parametrize("indexed", [False, True])
def test_text_is_ranked_by_bm25(path, indexed):
    table = create(path, "id INT, text STRING")
    table.append({"id": range(5), "text": TEXTS})
    if indexed:
        table.create_index("text", "full-text")
    assert found(table, "text", "fox") == [2, 0]
    assert found(table, "text", "fox", 1, where="id < 2") == [0]
    assert found(table, "text", 'bread"}}') == [4]
    assert found(table, "text", {"match_phrase": {"query": "quick brown"}}) == [0]
    assert found(table, "text", "cat") == found(table, "text", "the") == []
    with pytest.raises(de.InvalidInput, match="query is not valid"):
        table.search("text", {"nearly": {}})


def test_a_changed_text_is_found_by_its_new_value_alone(path):
    table = create(path, "id INT, text STRING", OPTIONS | {"global-index.row-count-per-shard": 2})
    table.append({"id": [0, 1], "text": ["red apple", "green pear"]})
    table.append({"id": [2, 3], "text": ["red cherry", "blue plum"]})
    table.create_index("text", "full-text", options={"stem": False})
    table.update({"text": "'yellow apples'"}, where="id = 0")
    table.delete("id = 3")
    for _ in range(2):
        assert [found(table, "text", each) for each in ("red", "yellow", "plum", "apple")] == [
            [2],
            [0],
            [],
            [],
        ]
        table.refresh_index()


def test_a_new_text_competes_on_equal_terms_with_indexed_ones(path):
    table = create(path, "id INT, text STRING")
    table.append({"id": range(300), "text": ["zebra seen far away today"] * 3 + ["nothing here"] * 297})
    table.create_index("text", "full-text")
    table.append({"id": [300], "text": ["zebra zebra"]})
    assert found(table, "text", "zebra") == [300, 0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (("id", 1), {}, "use `where`"),
        (("e", "text"), {}, "one vector"),
        (("e", [float("nan")] * 2), {}, "finite"),
        (("e", [1, 2, 3]), {}, "3 elements"),
        (("e", [1, 2], 0), {}, "1 or more"),
        (("text", [1, 2]), {}, "is text"),
        (("text", "a"), {"metric": "l2"}, "BM25"),
    ],
)
def test_a_wrong_search_is_refused(path, arguments, keywords, message):
    with pytest.raises(de.InvalidInput, match=message):
        create(path, "id INT, text STRING, e VECTOR<FLOAT, 2>").search(*arguments, **keywords)


def test_a_missing_extra_is_named_and_exact_search_needs_none(path, monkeypatch):
    table = points(path)
    monkeypatch.setitem(sys.modules, "paimon_vindex", None)
    with pytest.raises(de.Unsupported, match=r"spark-de\[vector\]"):
        table.create_index("e", "vector")
    assert found(table, "e", POINTS[9], 1) == [9]


@pytest.mark.parametrize(("name", "kind", "query"), [("e", "vector", [1, 1]), ("text", "full-text", "fox")])
def test_a_lost_or_cut_index_file_is_named(path, name, kind, query):
    table = create(path, "text STRING, e ARRAY<FLOAT>")
    table.append({"text": ["fox"], "e": [[1.0, 1.0]]})
    table.create_index(name, kind)
    (file,) = Path(path).glob("index/*")
    for damage in (lambda: file.write_bytes(file.read_bytes()[:20]), file.unlink):
        damage()
        with pytest.raises(de.CorruptTable, match=file.name):
            table.search(name, query)


@pytest.mark.parametrize("gap", [" ", "，", ", ", "\n"])
def test_what_lies_between_words_is_no_word_to_jieba(path, gap):
    table = create(path, "s string")
    table.append({"s": [f"保暖{gap}靴子", "非常轻便的跑鞋", "C++ 3.14"]})
    table.create_index("s", "full-text", options={"tokenizer": "jieba"})

    def found(query):
        return sorted(table.search("s", query)["_ROW_ID"].to_pylist())

    both = {"match": {"query": f"跑鞋{gap}轻便", "operator": "And"}}
    assert found(f"钢琴{gap}乐谱") == found(gap) == []
    assert found(both) == found({"boolean": {"must": [both]}}) == [1]
    assert found(f"靴子{gap}3.14") == [0, 2]
    assert found("C++") == [2]


@pytest.mark.parametrize("algorithm", ["ivf-flat", "ivf-sq", "ivf-pq", "ivf-rq", "diskann"])
def test_a_filter_that_leaves_fewer_vectors_than_rows_is_no_damage(path, algorithm):
    vectors = np.random.default_rng(1).normal(size=(300, 8)).tolist()
    table = create(path, "id int, v vector<float, 8>")
    table.append({"id": range(300), "v": [None, *vectors[1:]]})
    table.create_index("v", "vector", algorithm=algorithm)
    assert sorted(table.search("v", vectors[1], 5, where="id < 4")["id"].to_pylist()) == [1, 2, 3]


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("probes", [1, 3, 64])
def test_we_search_an_ivf_flat_file_as_its_library_does(path, metric, probes):
    table = create(path, "id INT, e VECTOR<FLOAT, 16>")
    table.append({"id": range(2000), "e": column(POINTS)})
    table.create_index("e", "vector", metric=metric, options={"nlist": 16})
    (file,) = Path(path).glob("index/*")
    queries = RNG.normal(size=(20, 16)).astype("f4")
    for where, allowed in [(None, None), ("id % 3 = 1", np.arange(1, 2000, 3))]:
        theirs = vector.probe(context_of(table).state().store, str(file), queries, 5, allowed, probes)
        ours = table.search("e", queries, 5, where=where, probes=probes)
        assert ours["id"].to_pylist() == [n for hits in theirs for n in hits.row_ids]
        assert ours["_SCORE"].to_pylist() == pytest.approx(
            [score for hits in theirs for score in hits.scores], abs=1e-4
        )


def test_empty_lists_and_too_few_probes_still_give_k_rows(path):
    table = create(path, "id INT, e VECTOR<FLOAT, 2>")
    table.append({"id": range(40), "e": [[n // 20, 0] for n in range(40)]})
    table.create_index("e", "vector", options={"nlist": 8})
    assert found(table, "e", [1, 0], 22, probes=1) == [*range(20, 40), 0, 1]
    assert found(table, "e", [1, 0], 2, probes=1, where="id < 5") == [0, 1]
