import json
import multiprocessing
import operator

import numpy as np
import pyarrow as pa
import pytest

import spark_de as de
from spark_de.interop.training import shuffles
from tests.support.samples import make

ROWS = 200_000
LIVE = [n for n in range(ROWS) if n % 1000]
#: Three batches as version 0.1.0 gave them.
ORDER = [123496, 133026, 92768, 176129, 26569, 4179, 7040, 116067, 138025, 37895, 83925, 148001]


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


@pytest.mark.parametrize("shuffle", [True, "full"])
def test_drop_last_gives_every_row_its_turn(path, shuffle):
    table = make(path, "id long", [(n,) for n in range(100)], [(n,) for n in range(100, 200)])
    arguments = {"batch_size": 13, "shuffle": shuffle, "drop_last": True}
    seen = set()
    for seed in range(8):
        epoch = [
            id for rank in range(4) for id in ids(table.to_dataset(seed=seed, shard=(rank, 4), **arguments))
        ]
        assert len(epoch) == len(set(epoch)) == 4 * 39
        seen.update(epoch)
    assert seen == set(range(200))


def test_resume_knows_its_filter(path):
    table = make(path, "id long", [(n,) for n in range(40)])
    data = table.to_dataset(where="id % 2 = 0", batch_size=4, shuffle=True)
    position = json.loads(json.dumps(data.position(2)))
    for where in (None, "id % 2 != 1"):
        assert list(table.to_dataset(where=where, batch_size=4, resume=position)) == list(data)[2:]
    with pytest.raises(de.InvalidInput, match="other rows"):
        table.to_dataset(where="id % 2 = 1", resume=position)


def test_a_position_of_an_earlier_release_gives_the_rows_that_were_left(path):
    table = make(path, "id long", [(n,) for n in range(10)])
    position = {"version": 1, "shuffle": True, "seed": 1, "rows": 10, "window_rows": 65536}
    position["runs"] = [[1, 4, True, 1, 16384, 2]]
    assert sorted(ids(table.to_dataset(resume=position))) == [8, 9]


def test_a_run_resumes_on_its_snapshot_in_other_processes(path):
    table = make(path, "id int, image blob", [(n, b"%d" % n) for n in range(50)])
    first = table.to_dataset(batch_size=8, shuffle=True, seed=5)
    table.delete("id < 25")
    resumed = table.to_dataset(batch_size=8, shuffle=True, seed=5, version=first.version, start=3)
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        batches = pool.starmap(operator.getitem, [(resumed, index) for index in range(len(resumed))])
    assert batches == list(first)[3:]
    assert batches[0]["image"].to_pylist() == [b"%d" % n for n in ids(batches[:1])]


@pytest.fixture
def small_windows(monkeypatch):
    """Of 40 rows of one number."""
    monkeypatch.setattr(shuffles, "WINDOW_BYTES", 320)


def test_the_order_of_a_block_shuffle_is_that_of_earlier_releases(table):
    data = table.to_dataset(batch_size=4, shuffle=True, seed=7, shard=(0, 1), workers=2)
    assert ids([data[0], data[1], data[40_000]]) == ORDER


def test_a_full_shuffle_mixes_all_rows_whatever_the_workers(table):
    data = table.to_dataset(batch_size=256, shuffle="full")
    order = ids(data)
    assert sorted(order) == LIVE
    classes = [len({id // 2000 for id in order[start : start + 256]}) for start in range(0, 199_000, 256)]
    assert 91.5 < np.mean(classes) < 93.3  # 256 draws from 100 classes give 92.4
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.01
    assert ids(table.to_dataset(batch_size=256, shuffle="full", workers=3, start=700)) == order[700 * 256 :]
    assert ids([table.to_dataset(batch_size=256, shuffle="full", seed=1)[0]]) != order[:256]


def test_a_full_shuffle_larger_than_memory_gives_the_same_batches(path, request):
    table = make(path, "id long", *([(n,) for n in range(start, start + 100)] for start in (0, 100, 200)))
    arguments = {"where": "id % 7 > 0", "batch_size": 9, "shuffle": "full", "shard": (1, 2)}
    in_memory = list(table.to_dataset(**arguments))
    request.getfixturevalue("small_windows")
    spilt = table.to_dataset(**arguments, workers=2)
    assert [spilt[index] for index in reversed(range(len(spilt)))][::-1] == in_memory


@pytest.mark.parametrize("shuffle", [False, True, "full"])
@pytest.mark.parametrize("drop_last", [False, True])
def test_an_epoch_resumes_on_other_ranks_with_each_row_once(path, small_windows, shuffle, drop_last):
    table = make(path, "id long", [(n,) for n in range(1003)])
    seen = []
    resume = {"shuffle": shuffle, "seed": 4}
    for ranks, batch_size, workers, steps in ((4, 7, 2, 13), (3, 5, 3, 11), (3, 5, 3, 2)):
        arguments = {"batch_size": batch_size, "workers": workers, "drop_last": drop_last, **resume}
        shards = [table.to_dataset(shard=(rank, ranks), **arguments) for rank in range(ranks)]
        seen += ids(data[step] for data in shards for step in range(steps))
        resume = {"resume": json.loads(json.dumps(shards[0].position(steps)))}
        table.append({"id": [-1]})
    assert table.to_dataset(shard=(1, 3), **arguments | resume)[0] == shards[1][steps]
    last = [ids(table.to_dataset(shard=(rank, 5), **resume)) for rank in range(5)]
    assert sorted(seen + [id for rank in last for id in rank]) == list(range(1003))
    assert max(map(len, last)) - min(map(len, last)) <= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"where": "id > 5"}, "same `where`"),
        ({"seed": 9}, "`seed` was 2"),
        ({"start": 1}, "Leave `start` out"),
        ({"resume": {"step": 3}}, "position"),
        ({"shuffle": "all"}, '"full"'),
        ({"batch_format": "jax"}, "'torch'"),
    ],
)
def test_a_resumed_epoch_must_be_the_same_one(table, arguments, message):
    position = table.to_dataset(shuffle=True, seed=2).position(1)
    with pytest.raises(de.InvalidInput, match=message):
        table.to_dataset(**{"resume": position} | arguments)


@pytest.mark.parametrize("shuffle", [False, True, "full"])
def test_what_a_loader_holds_is_bounded_in_bytes(path, monkeypatch, shuffle):
    monkeypatch.setattr(shuffles, "WINDOW_BYTES", 2**20)
    table = make(path, "text string")
    table.append({"text": [f"{n:010000}" for n in range(2000)]})  # 20 MB, which compress to very little
    data = table.to_dataset(batch_size=4, shuffle=shuffle)
    before = pa.total_allocated_bytes()
    assert len(data[0]) == len(data[300]) == 4
    assert pa.total_allocated_bytes() - before < 3 * 2**20


def test_numbers_come_as_arrays_and_the_rest_as_lists(path):
    columns = "n int, e vector<float, 2>, tokens array<long>, s struct<ok: boolean>, text string, image blob"
    rows = [(1, [1, 2], [7], {"ok": True}, "a", b"x"), (2, [3, 4], [8, 9], {"ok": False}, None, None)]
    table = make(path, columns, rows, [(None, [5, 6], [], {"ok": True}, "c", b"")])
    data = table.to_dataset(batch_size=2, batch_format="numpy")
    batch = data[0]
    assert (batch["n"].dtype, batch["n"].tolist(), batch["n"].flags.writeable) == (np.int32, [1, 2], True)
    assert (batch["e"].dtype, batch["e"].tolist()) == (np.float32, [[1, 2], [3, 4]])
    assert [each.tolist() for each in batch["tokens"]] == [[7], [8, 9]]
    assert (batch["s"]["ok"].tolist(), batch["text"], batch["image"]) == (
        [True, False],
        ["a", None],
        [b"x", None],
    )
    with pytest.raises(de.InvalidInput, match="`n` has NULLs"):
        data[1]
