"""Java Paimon's Spark jar has the B-tree alone. pypaimon has all three kinds."""

import numpy as np
import pyarrow as pa
import pytest

import spark_de as de
from tests.support.index_keys import KEYS, key_filters, key_table
from tests.support.tables import create

VECTORS = np.random.default_rng(0).normal(size=(300, 4)).astype("f4")
DATA = pa.table(
    {
        "id": pa.array(range(300), pa.int64()),
        "tag": [None if n == 7 else f"tag{n % 100}" for n in range(300)],
        "text": [f"row word{n % 150}" for n in range(300)],
        "e": pa.array(list(VECTORS), pa.list_(pa.float32())),
    }
)


def ids(table, where):
    return table.to_arrow(["id"], where=where)["id"].to_pylist()


def by_index(table, where):
    return [group.candidates for group in table.explain(where=where).groups]


def java_ids(java, location, where):
    return sorted(java.sql(f"SELECT id FROM {location.name} WHERE {where}")["id"].to_pylist())


def test_java_answers_from_our_btrees(java, location):
    table = key_table(create, location.path)
    for n in range(len(KEYS)):
        table.create_index(f"c{n}")
    checks = [each for n, kind in enumerate(KEYS) for each in list(key_filters(n, kind))[-3:]]
    # A copy of every row that Java leaves out, as it does only when it answers from an index.
    copies = table.to_arrow()
    table.append(copies.set_column(0, "id", pa.array(range(10, 16))))
    assert java_ids(java, location, "c3 = 256") == [2, 12]
    table.set_options({"scalar-index.search-mode": "fast"})
    for where, expected in checks:
        assert java_ids(java, location, where) == expected, where


def test_we_answer_from_javas_btrees(java, location):
    table = key_table(create, location.path)
    for n, kind in enumerate(KEYS):
        codec = ("none", "zstd", "lz4")[n % 3]
        java.sql(
            f"CALL sys.create_global_index(table => '{location.name}', index_column => 'c{n}', "
            f"index_type => 'btree', options => 'btree-index.compression={codec}')"
        )
        for where, expected in key_filters(n, kind):
            assert (ids(table, where), by_index(table, where)) == (expected, [len(expected)]), where


@pytest.mark.parametrize(
    ("option", "used"),
    [
        ("compression=zstd", True),
        ("compression=lz4", True),
        ("compression=lzo", False),
        ("file-version=2", False),
    ],
)
def test_javas_other_encodings_are_read_or_scanned_around(java, location, option, used):
    table = create(location.path, "id BIGINT, tag STRING")
    table.append({"id": range(3000), "tag": [f"{'a long prefix ' * 4}{n % 1000}" for n in range(3000)]})
    java.sql(
        f"CALL sys.create_global_index(table => '{location.name}', index_column => 'tag', index_type => 'btree', "
        f"options => 'btree-index.{option},btree-index.records-per-range=1000')"
    )
    where = f"tag = '{'a long prefix ' * 4}5'"
    assert (ids(table, where), by_index(table, where)) == ([5, 1005, 2005], [3 if used else None])


def test_javas_updates_and_compaction_never_give_a_stale_answer(java, location):
    options = {"global-index.column-update-action": "IGNORE", "compaction.min.file-num": "2"}
    table = create(location.path, "id BIGINT, tag STRING", options)
    table.append(DATA.select(["id", "tag"]))
    table.create_index("tag")
    java.update_by_row_id(location.name, pa.table({"_ROW_ID": [5], "tag": ["tag6"]}))
    for statement in ("SELECT 1", f"CALL sys.compact(table => '{location.name}')"):
        java.sql(statement)
        assert (ids(table, "tag = 'tag5'"), ids(table, "tag = 'tag6'")) == ([105, 205], [5, 6, 106, 206])
    table.refresh_index()
    assert java_ids(java, location, "tag = 'tag6'") == [5, 6, 106, 206]


def nearest(query, metric):
    scores = VECTORS @ query if metric == "dot" else -((VECTORS - query) ** 2).sum(1)
    return np.argsort(-scores)[:3].tolist()


def test_pypaimon_answers_from_our_indexes(pypaimon, location):
    table = create(location.path, DATA.schema, {"global-index.search-mode": "fast"})
    table.append(DATA[:200])
    table.append(DATA[200:])
    table.set_options({"global-index.row-count-per-shard": 200, "btree-index.records-per-range": 200})
    for name, kind in (("tag", "btree"), ("text", "full-text"), ("e", "vector")):
        table.create_index(name, kind)
    table.append(DATA)  # in the mode `fast`, only an answer from the index leaves these out
    code = """
        table = catalog.get_table(name)
        reads = table.new_read_builder()
        tests = reads.new_predicate_builder()

        def filtered(predicate):
            builder = table.new_read_builder().with_filter(predicate)
            return sorted(builder.new_read().to_arrow(builder.new_scan().plan().splits())["id"].to_pylist())

        texts = table.new_full_text_search_builder().with_query("text", '{"match": {"query": "word70"}}')
        vectors = table.new_vector_search_builder().with_vector_column("e").with_query_vector(query)
        result = [
            filtered(tests.equal("tag", "tag5")),
            filtered(tests.is_null("tag")),
            sorted(texts.with_limit(9).execute_local().results()),
            sorted(vectors.with_option("ivf.nprobe", "99").with_limit(3).execute_local().results()),
        ]
    """
    answers = pypaimon.run(code, name=location.name, query=VECTORS[250].tolist())
    assert answers == [[5, 105, 205], [7], [70, 220], sorted(nearest(VECTORS[250], "l2"))]


def test_we_answer_from_pypaimons_indexes_and_lose_no_unindexed_row(pypaimon, location):
    # pypaimon builds no full-text index on a table with deletion vectors.
    options = {"global-index.column-update-action": "IGNORE", "deletion-vectors.enabled": None}
    pypaimon.create(location.name, DATA.schema, options=options)
    pypaimon.append(location.name, DATA[:200])
    code = """
        for column, kind in (("tag", "btree"), ("text", "full-text"), ("e", "ivf-flat")):
            catalog.get_table(name).create_global_index(column, kind, options={"ivf-flat.dimension": "4"})
    """
    pypaimon.run(code, name=location.name)
    pypaimon.append(location.name, DATA[200:])
    table = de.Table(location.path, local=True)
    assert (ids(table, "tag = 'tag5'"), by_index(table, "tag = 'tag5'")) == ([5, 105, 205], [2, None])
    assert ids(table, "tag IS NULL") == [7]
    assert sorted(table.search("text", "word70")["id"].to_pylist()) == [70, 220]
    assert table.search("e", VECTORS[20], 3)["id"].to_pylist() == nearest(VECTORS[20], "dot")
    assert [len(table.explain(search=name).indexes) for name in ("text", "e")] == [1, 1]
    pypaimon.update_by_row_id(location.name, pa.table({"_ROW_ID": [6], "tag": ["tag5"]}))
    assert ids(table, "tag = 'tag5'") == [5, 6, 105, 205]
    assert table.refresh_index().files_written == 3
    assert by_index(table, "tag = 'tag5'") == [3, 1]
