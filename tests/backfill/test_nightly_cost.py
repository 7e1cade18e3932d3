"""A night's work costs what has changed, however long the table has lived and however its source was rewritten."""

import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.storage import Store
from tests.support.tables import filled, reopen


@pytest.fixture
def requests(monkeypatch):
    """The path of each."""
    paths = []
    guard = Store._guard
    monkeypatch.setattr(Store, "_guard", lambda *given: paths.append(given[2]) or guard(*given))
    return paths


def write(folder, name, ids, files):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number, part in enumerate(np.array_split(ids, files)):
        pq.write_table(pa.table({"id": part}), folder / f"{name}{number}.parquet")


def test_a_refresh_with_nothing_to_do_lists_one_folder_for_each_column(path, requests):
    table = filled(path, 2, 2)
    costs = []
    for first in (0, 5):
        for number in range(first, first + 5):
            table.define_column(f"c{number}", f"id + {number}")
        table.refresh_columns()
        table = reopen(table)
        requests.clear()
        assert table.refresh_columns().rows_updated == 0
        costs.append(Counter(each.split("/")[1] for each in requests if each.startswith("_spark_de/")))
    assert costs == [{"catalog": 1, "checkpoints": 1, "fingerprints": count} for count in (5, 10)]


def test_a_refresh_of_one_partition_reads_no_other(path, requests):
    table = de.Table.create(path, "id int, day int", partition_by=["day"], local=True)
    table.append({"id": [1, 2, 3, 4], "day": [1, 1, 2, 2]})
    table.define_column("twice", "id * 2")
    table.refresh_columns()
    table.update({"id": "id + 10"}, where="id % 2 = 0")
    requests.clear()
    assert table.refresh_columns(where="day = 2").rows_updated == 1
    assert {each.partition("/")[0] for each in requests if each.startswith("day=")} == {"day=2"}
    assert table.stale_columns() == {"twice": de.Staleness(changed_rows=1)}


def test_after_a_shuffle_of_the_source_each_file_is_read_a_few_times(tmp_path, path, requests):
    source = tmp_path / "source"
    write(source, "a", np.arange(4000), 40)
    table = de.Table.adopt(path, source, key="id", local=True)
    table.define_column("twice", "id * 2")
    table.refresh_columns()
    old = {
        each.relative_to(path).as_posix()
        for each in (tmp_path / "table").rglob("*")
        if "manifest" not in str(each)
    }
    write(source, "b", np.random.default_rng(0).permutation(4000), 40)
    requests.clear()
    assert table.sync().rows_carried == 4000
    assert table.refresh_columns().rows_updated == 0
    per_file = Counter(each for each in requests if each in old and each.endswith((".parquet", ".arrows")))
    assert len(per_file) >= 160 and max(per_file.values()) <= 10
    assert table.count("twice = id * 2") == 4000


def test_many_syncs_make_no_later_commit_dearer(tmp_path, path, requests):
    source = tmp_path / "source"
    write(source, "first", np.arange(1), 1)
    table = de.Table.adopt(path, source, local=True)
    table.add_column("y", "int")
    costs = []
    for number in range(1, 41):
        pq.write_table(pa.table({"id": [number]}), source / f"{number}.parquet")
        table.sync()
        if number in (10, 40):
            requests.clear()
            reopen(table).update({"y": number}, where="id = 0")
            costs.append(sum(each.startswith("tag/") for each in requests))
    assert costs[0] == costs[1]
    lists = tmp_path / "table" / "_spark_de" / "source"
    assert sum(each.read_bytes().count(b"first0.parquet") for each in lists.iterdir()) < 10
    (source / "first0.parquet").unlink()
    table.sync()
    table.expire_snapshots(retain_min=1, retain_max=1)
    assert not any(b"first0.parquet" in each.read_bytes() for each in lists.iterdir())
    assert (table.sync().files_adopted, table.count()) == (0, 40)
