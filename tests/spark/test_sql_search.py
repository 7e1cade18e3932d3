"""vector_search, full_text_search and hybrid_search. Java's Spark jar has no such indexes to compare with."""

from functools import partial

import pytest

import spark_de as de
from tests.support.samples import make

NEAR = "named_struct('field', 'e', 'query_vector', array(0f, 1f), 'limit', 2, 'weight', 2f)"
WORDS = """named_struct('column', 'text', 'query', '{"match":{"query":"red"}}', 'options', map())"""


@pytest.fixture
def table(tmp_path):
    data = [(0, [0.0, 1.0], "blue sky", 0), (1, [1.0, 1.0], "red sky", 0), (2, [5.0, 1.0], "red red", 1)]
    columns = "id int, e array<float>, text string, p int"
    return make(tmp_path / "default.db" / "t", columns, data, partition_by=["p"])


@pytest.fixture
def sql(spark, tmp_path, table):
    return partial(de.sql, spark, warehouse=tmp_path)


def test_a_search_gives_the_best_rows_that_pass_its_filter(sql):
    found = sql(
        "SELECT *, __paimon_search_score s FROM vector_search('t', 'e', array(1f, 1f), 2) ORDER BY s DESC"
    )
    assert [(row.id, row.e, row.s) for row in found.collect()] == [(1, [1, 1], 1), (0, [0, 1], 0.5)]
    assert found.columns == ["id", "e", "text", "p", "s"]
    query = "(SELECT e FROM t WHERE id = 0)"
    assert (
        sql(f"SELECT id FROM vector_search('t', 'e', {query}, 1, map('ivf.nprobe', '2')) WHERE p = 1")
        .first()
        .id
        == 2
    )
    both = """'{"match":{"query":"red sky","operator":"And"}}'"""
    assert [row.id for row in sql(f"SELECT id FROM full_text_search('t', 'text', {both}, 5)").collect()] == [
        1
    ]


@pytest.mark.parametrize(
    ("ranker", "scores"),
    [
        ("rrf", {0: 2 / 61, 1: 2 / 62 + 1 / 62, 2: 1 / 61}),
        ("mrr", {0: 2, 1: 2 / 2 + 1 / 2, 2: 1}),
        ("weighted_score", {0: 2, 1: 0, 2: 1}),
    ],
)
def test_hybrid_search_ranks_as_paimon_does(sql, ranker, scores):
    text = f"SELECT id, __paimon_search_score FROM hybrid_search('t', array({NEAR}), array({WORDS}), 3, '{ranker}')"
    assert dict(sql(text).collect()) == pytest.approx(scores)


def test_an_index_takes_paimons_names_for_its_settings(sql, table):
    table.set_options({"ivf-flat.distance.metric": "l2", "fields.e.nlist": 1})
    sql("""CALL sys.create_global_index(table => 't', index_column => 'e', index_type => 'ivf-flat',
           options => 'ivf-flat.distance.metric=cosine,ivf-flat.dimension=2,ivf-flat.train.sample-ratio=0.5')""")
    assert table.search("e", [500.0, 500.0], 1)["id"].to_pylist() == [1]
    dry = sql(
        "CALL sys.drop_global_index(table => 't', index_column => 'e', index_type => 'ivf-flat', dry_run => true)"
    )
    assert dry.first().files == table.system_table("table_indexes").num_rows == 2


def test_a_search_for_each_row_of_another_table_points_to_the_python_method(sql):
    with pytest.raises(de.InvalidInput, match=r"Table\.search"):
        sql("SELECT * FROM t q, LATERAL (SELECT id FROM vector_search('t', 'e', q.e, 1))")
