from pathlib import Path

import pytest

import spark_de as de
from spark_de.read.scan import coverage
from spark_de.read.scan.planner import has_scalar_index
from spark_de.table.context import context_of
from tests.support.index_keys import KEYS, key_filters, key_table
from tests.support.tables import assert_sound, create, numbers, reopen, tuples

ACTION = "global-index.column-update-action"


def ids(table, where, **keywords):
    return table.to_arrow(["id"], where=where, **keywords)["id"].to_pylist()


def touched(table, where):
    return [(group.rows.start, group.candidates) for group in table.explain(["id"], where=where).groups]


def index_names(table):
    return {file.name for file in context_of(table).state().index_files if file.covers}


def indexed(path, action="IGNORE", groups=3):
    """`v` is spread over the groups, so that statistics rule none out."""
    table = create(path, options={ACTION: action, "btree-index.records-per-range": 4})
    for start in range(groups):
        table.append({"id": range(4 * start, 4 * start + 4), "v": [start, 10 + start, 20 + start, 30]})
    table.create_index("v")
    return table


def test_every_key_type_is_found_through_its_index(path):
    table = key_table(create, path)
    for n, kind in enumerate(KEYS):
        table.create_index(f"c{n}")
        for where, expected in key_filters(n, kind):
            assert (ids(table, where), touched(table, where)) == (expected, [(0, len(expected))]), where
    assert_sound(table)


def test_floats_keep_sparks_meaning(path):
    table = create(path, "id INT, x DOUBLE")
    table.append({"id": range(6), "x": [-0.0, 0.0, -float("nan"), float("inf"), None, -1.0]})
    table.create_index("x")
    assert ids(table, "x = 0") == [0, 1]
    assert ids(table, "x > 5") == [2, 3]
    assert ids(table, "x = CAST('NaN' AS DOUBLE)") == [2]
    assert ids(table, "x < 0 OR x IS NULL") == [4, 5]


def test_a_filter_touches_only_the_rows_that_the_index_names(path):
    table = indexed(path)
    assert table.options["scalar-index.search-mode"] == "full"
    assert has_scalar_index(context_of(table).state(), context_of(table).state().schema.column("v"))
    assert touched(table, "v = 11") == [(4, 1)]
    assert touched(table, "v IN (10, 22) AND id > 1") == [(0, 1), (8, 1)]
    assert touched(table, "v = 15") == []
    assert touched(table, "v = 11 OR id = 0") == [(0, None), (4, None), (8, None)]
    plan = table.explain(where="v = 11")
    assert "1 of 3 range groups, 1 of 3 data files, 3 index files" in str(plan)
    for file in Path(path).glob("bucket-0/*"):
        if file.name not in plan.files:
            file.unlink()
    assert table.count("v = 11") == 1
    assert table.update({"w": "1"}, where="v = 11").rows_updated == 1
    assert table.delete("v = 11").rows_deleted == 1
    assert table.count("v = 11") == 0


@pytest.mark.parametrize("action", ["THROW_ERROR", "DROP_PARTITION_INDEX", "IGNORE"])
def test_an_update_is_refused_or_found_by_its_new_value(path, action):
    table = create(path, "id INT, tag STRING", {ACTION: action})
    table.append({"id": [1], "tag": ["a"]})
    table.create_index("tag")
    if action == "THROW_ERROR":
        with pytest.raises(de.Unsupported, match="has a btree index"):
            table.update({"tag": "'b'"})
        assert ids(table, "tag = 'a'") == [1]
        return
    table.update({"tag": "'b'"})
    assert bool(index_names(table)) == (action == "IGNORE")
    for _ in range(2):
        assert (ids(table, "tag = 'b'"), ids(table, "tag = 'a'")) == ([1], [])
        table.refresh_index()
    assert touched(table, "tag = 'b'") == [(0, 1)]


def test_a_refresh_rebuilds_only_what_is_new_or_changed(path):
    table = indexed(path)
    before = index_names(table)
    table.update({"v": "12"}, where="id = 0")
    table.update({"w": "1"})
    table.append({"id": [12, 13], "v": [12, 0]})
    assert touched(table, "v = 12") == [(0, None), (8, 1), (12, None)]
    assert table.refresh_index("v").files_written == 2
    assert len(before & index_names(table)) == 2
    assert touched(table, "v = 12") == [(0, 1), (8, 1), (12, 1)]
    assert table.refresh_index().files_written == 0
    assert table.create_index("v").files_written == 0
    assert ids(table, "v = 12", version=4) == [9]


def test_compaction_keeps_an_index_and_materializing_drops_the_affected_files(path):
    table = indexed(path, groups=6)
    table.update({"w": "1"})
    before = index_names(table)
    table.delete("id = 0")
    table.materialize_deletion_vectors()
    assert len(before & index_names(table)) == 5
    table.refresh_index()
    table.refresh_index(rebuild=True)
    before = index_names(table)
    assert table.compact().files_written
    assert index_names(table) == before
    assert [count for _, count in touched(table, "v IN (10, 13)")] in ([2], [1, 1])
    assert sorted(ids(table, "v IN (10, 13)")) == [1, 13]


def test_fast_mode_omits_unindexed_rows_from_reads_alone(path):
    table = indexed(path)
    table.append({"id": [12], "v": [11]})
    table.update({"v": "11"}, where="id = 0")
    table.set_options({"scalar-index.search-mode": None})
    assert ids(table, "v = 11") == [0, 5, 12]
    table.set_options({"scalar-index.search-mode": "fast"})
    assert (ids(table, "v = 11"), table.count("v = 11"), ids(table, "id = 12")) == ([0, 5], 2, [12])
    assert table.update({"w": "1"}, where="v = 11").rows_updated == 3
    assert table.backfill("w", lambda b: b["id"], inputs=["id"], where="v = 11").rows_updated == 3
    assert table.delete("v = 11").rows_deleted == 3


def test_an_index_that_does_not_say_when_it_was_built_vouches_only_for_original_values(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(coverage, "source_meta", lambda snapshot_id: None)
        table = indexed(path)
    table.update({"v": "11"}, where="id = 0")
    assert (ids(table, "v = 11"), touched(table, "v = 11")) == ([0, 5], [(0, None), (4, 1)])


def test_a_change_while_the_index_is_built_is_in_it(path, monkeypatch):
    table, changes = create(path), ["v + 100"]
    table.append(numbers(range(4)))
    original = coverage.source_meta

    def racing(snapshot_id):
        if changes:
            reopen(table).update({"v": changes.pop()})
        return original(snapshot_id)

    monkeypatch.setattr(coverage, "source_meta", racing)
    table.create_index("v")
    assert (ids(table, "v = 101"), touched(table, "v = 101")) == ([1], [(0, 1)])
    assert_sound(table)


def test_an_index_can_be_declared_before_the_rows_and_dropped(path):
    table = create(path)
    table.create_index("v")
    table.append(numbers(range(3)))
    table.refresh_index()
    table.rename_column("v", "value")
    assert touched(table, "value = 1") == [(0, 1)]
    assert table.system_table("table_indexes")["index_type"].to_pylist() == ["btree"]
    table.drop_index("value")
    table.update({"value": "5"})
    assert (table.refresh_index().files_written, tuples(table, "value")) == (0, [(5,)] * 3)
    for call in (table.drop_index, table.refresh_index):
        with pytest.raises(de.NotFound, match="no index"):
            call("value")


def test_a_damaged_index_is_named_and_can_be_switched_off(path):
    table = indexed(path)
    for file in Path(path).glob("index/btree*"):
        file.write_bytes(b"\1" + file.read_bytes()[1:])
    with pytest.raises(de.CorruptTable, match="btree-global-index"):
        table.count("v = 11")
    table.set_options({"global-index.enabled": False})
    assert table.count("v = 11") == 1


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (("v", "b-tree"), {}, "Did you mean `btree`"),
        (("v", "vector"), {}, "needs VECTOR"),
        (("v", "full-text"), {}, "needs text"),
        (("e",), {}, "needs a number"),
        (("v",), {"metric": "l2"}, "are for kind"),
        (("e", "vector"), {"metric": "hamming"}, "'cosine'"),
        (("e", "vector"), {"algorithm": "hnsw"}, "ivf-flat"),
        (("e", "vector"), {"options": {"nlist": "many"}}, "nlist"),
        (("s", "full-text"), {"options": {"tokenizer": "nope"}}, "nope"),
    ],
)
def test_a_wrong_index_is_refused(path, arguments, keywords, message):
    table = create(path, "v INT, s STRING, e ARRAY<FLOAT>")
    table.append({"e": [[1.0, 2.0]]})
    with pytest.raises(de.InvalidInput, match=message):
        table.create_index(*arguments, **keywords)
    assert (table.refresh_index().snapshot_id, index_names(table)) == (1, set())
