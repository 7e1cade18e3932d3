"""MERGE, UPDATE and DELETE with no JVM. tests/spark/test_merge.py runs cases on both routes."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import spark_de as de
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from tests.support.samples import make, rows
from tests.support.tables import with_slots


class Counting(LocalRunner):
    """Notes how many tasks each round has."""

    def __init__(self, slots):
        super().__init__(slots)
        self.rounds = []

    def run(self, tasks):
        self.rounds.append(len(tasks))
        return super().run(tasks)


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr("spark_de.ops.edit.planner._WORTH_SHARING_BYTES", 0)
    monkeypatch.setattr("spark_de.layout.splits._WORTH_A_TASK", 1)
    monkeypatch.setattr("spark_de.layout.splits._WORTH_A_CUT", 1)


def test_a_merge_from_pandas_needs_no_java(path):
    script = f"""
import sys, pandas as pd, spark_de as de
t = de.Table.create({path!r}, "id long, label string")
t.append({{"id": [1, 2]}})
labels = pd.DataFrame({{"id": [2, 3], "label": ["cat", "dog"]}})
t.merge(labels, on="id").when_matched_update_all().when_not_matched_insert_all().execute()
assert "pyspark" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PATH": "", "JAVA_HOME": "/none"},
        check=True,
        timeout=120,
    )
    assert rows(de.Table(path, local=True)) == [(1, None), (2, "cat"), (3, "dog")]


def test_a_name_alone_is_a_key_unless_it_is_a_condition(path):
    table = make(path, "id int, `my key` string, v int", [(1, "a", 0), (2, "b", 0)])
    table.merge({"ID": [1], "v": [5]}, on="Id").when_matched_update_all().execute()
    table.merge({"my key": ["b"], "v": [6]}, on="`my key`").when_matched_update_all().execute()
    assert rows(table, ["v"]) == [(5,), (6,)]
    with pytest.raises(de.InvalidInput, match="no source column `id`"):
        table.merge({"key": [1]}, on="id").when_matched_delete().execute()


def test_a_name_that_both_sides_have_needs_its_alias(path):
    table = make(path, "id int, v int", [(1, 1)])
    with pytest.raises(de.InvalidInput, match=r"no column `v`.* t\.v.* s\.v"):
        table.merge({"id": [1], "v": [2]}, on="id").when_matched_update({"v": "v + 1"}).execute()


def test_two_source_rows_for_one_row_name_the_key(path):
    table = make(path, "id int, v int", [(1, 0), (2, 0)])
    merge = table.merge(pd.DataFrame({"id": [2, 1, 2], "v": [1, 2, 3]}), on="id")
    with pytest.raises(de.InvalidInput, match="match the row with id = 2"):
        merge.when_matched_update_all().execute()
    assert merge.when_matched_update_all(condition="s.v > 1").execute().rows_updated == 2
    assert merge.when_matched_delete().execute().rows_deleted == 2


def test_an_empty_source_matches_nothing(path):
    table = make(path, "id int, v int", [(1, 0), (2, 0)])
    merge = table.merge(pa.table({"id": pa.array([], pa.int32())}), on="id").when_not_matched_insert_all()
    assert merge.when_not_matched_by_source_delete(condition="id = 1").execute().rows_deleted == 1
    assert rows(table) == [(2, 0)]


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("seed", range(12))
def test_a_merge_equals_nested_loops_whatever_the_batches(path, seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr("spark_de.ops.edit.decide.BATCH_ROWS", draw.choice([1, 3, 1000]))
    data = [(draw.choice([None, *range(9)]), draw.choice("ab"), n, "x" * 50) for n in range(40)]
    table = make(
        path, "k int, p string, v int, note string", data[:35], data[35:], options={"parquet.block.size": 300}
    )
    with_slots(table, 3)
    source = [(draw.choice([None, *range(12)]), draw.choice("ab"), draw.randrange(4)) for _ in range(14)]
    source = list({(*row[:2], row[2] == 0): row for row in source}.values())
    has_orphans = seed % 2
    merge = table.merge(dict(zip("kpw", map(list, zip(*source, strict=True)), strict=True)), ["k", "p"])
    merge = merge.when_matched_update({"v": "t.v + 100 div s.w"}, condition="s.w > 1 AND length(note) > 0")
    merge = merge.when_matched_delete(condition="s.w = 1").when_not_matched_insert({"k": "k", "v": "w"})
    if has_orphans:
        merge = merge.when_not_matched_by_source_update({"v": "-v"}, condition="p = 'a'")
    merge.execute()
    expected = []
    for k, p, v, _ in data:
        weights = [w for key, place, w in source if k is not None and (key, place) == (k, p)]
        if max(weights, default=0) > 1:
            expected.append((k, v + 100 // max(weights)))
        elif 1 not in weights:
            expected.append((k, -v if has_orphans and not weights and p == "a" else v))
    known = {row[:2] for row in data if row[0] is not None}
    expected += [(k, w) for k, p, w in source if (k, p) not in known]
    assert rows(table, ["k", "v"]) == expected


@pytest.mark.usefixtures("small_tasks")
def test_tasks_share_a_large_group_whose_condition_is_most_of_the_work(path):
    table = make(path, "id int, text string, v int", [(n, f"text {n}", 0) for n in range(3000)])
    runner = Counting(3)
    context_of(table).runner = lambda: runner
    assert table.update({"v": "id"}, where="text LIKE '%7'").files_written == 1
    assert table.delete("text LIKE '%8'").rows_deleted == 300
    assert runner.rounds == [3, 1, 3, 1]
    assert table.count("v > 0") == 300
    assert runner.rounds[-1] == 3
    assert rows(table, ["id", "v"]) == [(n, n if n % 10 == 7 else 0) for n in range(3000) if n % 10 != 8]
    assert not list(Path(path).glob("_spark_de/scratch/*"))


def test_schema_evolution_adds_members_at_any_depth(path):
    table = make(
        path, "id int, at struct<x: int>, all array<struct<x: int>>", [(1, {"x": 5}, []), (2, {"x": 0}, [])]
    )
    source = pa.table({"id": [1], "AT": [{"x": 6, "y": 7}], "all": [[{"z": "new", "x": 1}]]})
    table.merge(source, "id").with_schema_evolution().when_matched_update_all().execute()
    assert rows(table) == [(1, {"x": 6, "y": 7}, [{"x": 1, "z": "new"}]), (2, {"x": 0, "y": None}, [])]


_KEY_POOLS = {
    "close": list(range(-3, 9)),
    "far apart": [n * 10**12 for n in range(-4, 4)],
    "at the ends": [-(2**63), -(2**63) + 1, 0, 2**63 - 2, 2**63 - 1],
    "at the top": [2**63 - 3, 2**63 - 2, 2**63 - 1],
    "with NULL": [None, 0, 1, 2, 500],
    "a few outside": [*range(6), 10**9],
}


@pytest.mark.parametrize("sign", ["=", "<=>"])
@pytest.mark.parametrize("theirs", _KEY_POOLS)
def test_whole_number_keys_match_however_they_are_spread(tmp_path, theirs, sign):
    draw = random.Random(theirs)
    schema = pa.schema([("a", pa.int64()), ("b", pa.int64()), ("c", pa.int8())])

    def keys(pool, count):
        return [(draw.choice(pool), draw.choice(pool), draw.choice([-128, 127])) for _ in range(count)]

    for ours in _KEY_POOLS:
        stored = keys(_KEY_POOLS[ours], 60)
        given = keys(_KEY_POOLS[theirs], 40)
        table = make(tmp_path / ours, "a long, b long, c tinyint", stored)
        source = pa.table(list(map(list, zip(*given, strict=True))), schema)
        on = " AND ".join(f"t.{name} {sign} s.{name}" for name in "abc")
        table.merge(source, on=on).when_matched_delete().execute()
        assert rows(table) == [key for key in stored if key not in given or (sign == "=" and None in key)]


@pytest.mark.parametrize("spreads", [(1, 1, 1), (1000, 1, 1000), (1, 10**15, 1)])
@pytest.mark.parametrize("count", [1, 40, 900])
def test_each_column_of_a_key_rules_out_just_the_rows_that_differ(path, spreads, count):
    def key(number):
        digits = (number // 100, number // 10 % 10, number % 10)
        return tuple((digit - 5) * spread for digit, spread in zip(digits, spreads, strict=True))

    table = make(path, "a long, b long, c long, v int", [(*key(n), -1) for n in range(1000)])
    chosen = random.Random(count).sample(range(-100, 1100), count)
    source = dict(zip("abc", map(list, zip(*map(key, chosen), strict=True)), strict=True)) | {"v": chosen}
    table.merge(source, on=["a", "b", "c"]).when_matched_update({"v": "s.v"}).execute()
    assert rows(table, ["v"]) == [(n if n in chosen else -1,) for n in range(1000)]
