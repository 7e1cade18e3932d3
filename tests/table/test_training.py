import multiprocessing
import operator

import pyarrow as pa
import pytest

from tests.support.samples import make

ROWS = 200_000
LIVE = [n for n in range(ROWS) if n % 1000]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    table = make(tmp_path_factory.mktemp("training"), "id long", options={"target-file-row-num": 70_000})
    table.append({"id": range(ROWS)})
    table.delete("id % 1000 = 0")
    return table


def ids(batches):
    return [id for batch in batches for id in batch["id"].to_pylist()]


@pytest.mark.parametrize("workers", [1, 2])
def test_shuffled_shards_cover_each_live_row_once(table, workers):
    shards = [ids(table.to_dataset(shuffle=True, shard=(i, 3), workers=workers)) for i in range(3)]
    assert sorted(id for shard in shards for id in shard) == LIVE
    assert sorted(ids(table.to_dataset(shuffle=True, workers=workers))) == LIVE
    assert shards[0] != sorted(shards[0])
    assert shards[0] != ids(table.to_dataset(shuffle=True, seed=1, shard=(0, 3), workers=workers))


def test_unshuffled_batches_are_in_row_order_and_filtered(table):
    assert pa.table(table.to_dataset(where="id % 7 = 0"))["id"].to_pylist() == [n for n in LIVE if n % 7 == 0]


def test_drop_last_gives_every_shard_as_many_full_batches(table):
    shards = [table.to_dataset(batch_size=4757, shard=(i, 7), drop_last=True) for i in range(7)]
    assert {tuple(map(len, shard)) for shard in shards} == {(4757,) * 6}


def test_a_run_resumes_on_its_snapshot_in_other_processes(path):
    table = make(path, "id int, image blob", [(n, b"%d" % n) for n in range(50)])
    first = table.to_dataset(batch_size=8, shuffle=True, seed=5)
    table.delete("id < 25")
    resumed = table.to_dataset(batch_size=8, shuffle=True, seed=5, version=first.version, start=3)
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        batches = pool.starmap(operator.getitem, [(resumed, index) for index in range(len(resumed))])
    assert batches == list(first)[3:]
    assert batches[0]["image"].to_pylist() == [b"%d" % n for n in ids(batches[:1])]
