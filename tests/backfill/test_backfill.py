import itertools
import pickle
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import spark_de as de
from spark_de.read.blobs import BATCH_BYTES
from tests.support.tables import (
    assert_sound,
    create,
    filled,
    filled_media,
    numbers,
    reopen,
    tuples,
    with_slots,
)


def times_ten(batch):
    return pc.multiply(batch["v"], 10)


def watched(seen, function=times_ten):
    def call(batch):
        seen.append(batch["v"].to_pylist())
        return function(batch)

    return call


def fails_on(*bad):
    def call(batch):
        if hit := set(bad) & set(batch["v"].to_pylist()):
            raise ValueError(f"cannot take {min(hit)}")
        return times_ten(batch)

    return call


def test_values_stay_with_their_rows_after_deletes(path):
    table, seen = create(path), []
    table.append(numbers(range(1, 7)))
    table.delete("id IN (1, 2, 5)")
    result = table.backfill("w", watched(seen), inputs=["v"], batch_size=2)
    assert tuples(table, "id", "w") == [(3, 30), (4, 40), (6, 60)]
    assert sorted(itertools.chain(*seen)) == [3, 4, 6] and max(map(len, seen)) <= 2
    assert (result.rows_updated, result.files_written) == (3, 1)
    assert table.history()["operation"][0].as_py() == "BACKFILL"
    assert table.checkpoints() == []
    assert_sound(table)


def test_row_groups_need_not_line_up(path):
    table = filled(path, 10_000, options={"parquet.block.size": "11200 b"})
    table.set_options({"parquet.block.size": "8800 b"})
    table.backfill("x", lambda b: pc.negate(b["id"]), inputs=["id"], dtype="bigint", batch_size=999)
    assert table.count("id + x = 0") == 10_000


def test_filtered_rows_keep_their_values_and_never_reach_the_function(path):
    table, seen = filled(path, 4, 4), []
    table.update({"w": "-1"}, where="id % 2 = 0")
    table.backfill("w", watched(seen), inputs=["v"], where="id < 3")
    table.backfill("w", watched(seen), inputs=["v"], where="id < 7", only_missing=True)
    assert sorted(seen) == [[0, 1, 2], [3], [5]]
    assert table.to_arrow()["w"].to_pylist() == [0, 10, 20, 30, -1, 50, -1, None]


@pytest.mark.parametrize(
    ("dtype", "function", "expected"),
    [
        ("int", lambda b: b["v"].to_numpy() + 1, [1, 2]),
        ("string", lambda b: [None, "b"], [None, "b"]),
        ("double", lambda b: pd.Series([0.5, None]), [0.5, None]),
        ("array<float>", lambda b: np.array([[1, 2], [3, 4]], np.float32).T, [[1, 3], [2, 4]]),
        ("vector<float, 2>", lambda b: [np.ones(2), None], [[1, 1], None]),
        ("array<array<int>>", lambda b: np.arange(4).reshape(2, 2, 1), [[[0], [1]], [[2], [3]]]),
        ("map<string, int>", lambda b: [{"a": 1}, {}], [[("a", 1)], []]),
        ("struct<a: int>", lambda b: {"a": [1, 2]}, [{"a": 1}, {"a": 2}]),
        ("bigint", lambda b: pa.chunked_array([[1], [2]]), [1, 2]),
        ("blob", lambda b: [b"x", None], [b"x", None]),
    ],
)
def test_results_may_be_of_any_array_kind(path, dtype, function, expected):
    table = filled(path, 2)
    table.backfill("x", function, inputs=["v"], dtype=dtype)
    assert table.to_arrow()["x"].to_pylist() == expected


@pytest.mark.parametrize("wrap", [dict, pa.table, pd.DataFrame, lambda columns: tuple(columns.values())])
def test_several_columns_are_filled_by_one_call(path, wrap):
    table = filled(path, 2)

    def both(frame):
        return wrap({"w": frame["v"] + 1, "name": frame["v"].astype(str)})

    result = table.backfill(
        ["w", "name"], both, inputs=["v"], dtype={"name": "string"}, batch_format="pandas"
    )
    assert tuples(table, "w", "name") == [(1, "0"), (2, "1")]
    assert result.files_written == 1


@pytest.mark.parametrize(
    ("function", "keywords", "message"),
    [
        (lambda b: [1], {}, "1 values of `x` for a batch of 3"),
        (lambda b: [1], {"on_error": "null"}, "1 values of `x` for a batch of 3"),
        (lambda b: None, {}, "returned None"),
        (lambda b: [1.5, 2, 3], {}, "cannot hold"),
        (lambda b: {"y": [1, 2, 3]}, {}, "exactly"),
        (fails_on(1), {}, "`_ROW_ID` 1 with ValueError: cannot take 1"),
        ("v + 1", {}, "use update"),
        (times_ten, {"dtype": None}, "pass `dtype`"),
        (times_ten, {"inputs": ["x"]}, "no column `x`"),
        (times_ten, {"batch_size": 0}, "1 or more"),
        (times_ten, {"on_error": "skip"}, "'fail' or 'null'"),
        (times_ten, {"where": "xxhash64(v) > 0"}, "(?i)xxhash64"),
    ],
)
def test_a_failed_backfill_leaves_nothing_behind(path, function, keywords, message):
    table = filled(path, 3)
    with pytest.raises(de.Error, match=message):
        table.backfill("x", function, **{"inputs": ["v"], "dtype": "int"} | keywords)
    assert (table.schema.names, table.version, table.checkpoints()) == (["id", "v", "w"], 1, [])
    assert_sound(table)


def test_an_existing_column_keeps_its_type(path):
    with pytest.raises(de.InvalidInput, match="(?i)has the type bigint, not string"):
        filled(path, 1).backfill("w", times_ten, inputs=["v"], dtype="string")


def test_an_empty_table_gets_the_column(path):
    table = create(path)
    assert table.backfill("x", times_ten, inputs=["v"], dtype="int").snapshot_id == 0
    assert "x" in table.schema.names


def test_one_large_group_spreads_over_workers_that_each_load_the_model_once(path):
    table, loads, together = filled(path, 1000), [], threading.Barrier(3, timeout=60)
    with_slots(table, 3)
    table.delete("id % 7 = 0")

    class Model:
        def __init__(self):
            loads.append(together.wait())

        def __call__(self, batch):
            return times_ten(batch)

    assert table.backfill("w", Model, inputs=["v"], batch_size=10).files_written == 1
    assert len(loads) == 3
    assert tuples(table, "id", "w") == [(n, n * 10) for n in range(1000) if n % 7]
    assert_sound(table)


def test_a_plain_function_shares_a_large_group_among_the_slots(path):
    table, seen = filled(path, 10_000), []
    with_slots(table, 2)
    table.delete("id = 9")
    assert table.backfill("w", watched(seen), inputs=["v"]).files_written == 1
    assert sorted(map(len, seen)) == [4999, 5000]
    assert table.count("w = v * 10") == 9999
    assert_sound(table)


def test_blobs_arrive_as_bytes_in_bounded_batches_or_as_descriptors(path):
    table, sizes = create(path, "id INT, image BLOB"), []
    table.append({"id": range(5), "image": [bytes(BATCH_BYTES // 2 - n) for n in range(5)]})

    def length(batch):
        sizes.append(len(batch))
        return pc.binary_length(batch["image"])

    table.backfill("a", length, inputs=["image"], dtype="int")
    table.backfill(
        "b", lambda b: b["image"].field("length"), inputs=["image"], dtype="int", blobs="descriptor"
    )
    assert sizes == [2, 2, 1]
    assert tuples(table, "a", "b") == [(BATCH_BYTES // 2 - n,) * 2 for n in range(5)]


def test_blob_and_vector_outputs_keep_the_rows_left_out(path):
    table = filled_media(path, 3)
    table.backfill(["image", "emb"], lambda b: ([b"new"], np.ones((1, 2))), inputs=["v"], where="id = 1")
    assert tuples(table, "image", "emb") == [(b"image 0", [0, 0]), (b"new", [1, 1]), (b"image 2", [2, -2])]
    assert_sound(table)


def test_bad_rows_are_reported_and_retried_alone(path):
    table, seen = filled(path, 5, 5), []
    with pytest.warns(UserWarning, match="failed on 2 of 10 rows"):
        assert table.backfill("w", fails_on(3, 8), inputs=["v"], on_error="null").rows_failed == 2
    assert table.backfill_errors("w").to_pydict() == {
        "_ROW_ID": [3, 8],
        "message": ["ValueError: cannot take 3", "ValueError: cannot take 8"],
    }
    assert table.count("w = v * 10") == 8
    table.append(numbers([10]))
    table.backfill("w", watched(seen, lambda b: [None]), inputs=["v"], only_failed=True)
    assert sorted(seen) == [[3], [8]]
    assert table.backfill_errors("w").num_rows == 0


def test_a_report_loses_only_the_rows_that_were_computed_again(path):
    table = filled(path, 5, 5, 5)
    with pytest.warns(UserWarning, match="failed on 5 of 15 rows"):
        table.backfill("w", fails_on(0, 4, 5, 9, 14), inputs=["v"], on_error="null")
    with pytest.warns(UserWarning, match="failed on 2 of 6 rows"):
        table.backfill("w", fails_on(5, 6), inputs=["v"], where="v BETWEEN 4 AND 9", on_error="null")
    assert table.backfill_errors("w")["_ROW_ID"].to_pylist() == [0, 5, 6, 14]


def test_a_transaction_commits_a_backfill_with_its_other_statements(path):
    table = filled(path, 3)
    with table.transaction() as tx:
        tx.backfill("w", times_ten, inputs=["v"])
        tx.delete("id = 0")
        with pytest.raises(de.InvalidInput, match="before the transaction"):
            tx.backfill("x", times_ten, inputs=["v"], dtype="int")
        assert table.version == 1
    assert (table.version, tuples(table, "w"), table.checkpoints()) == (2, [(10,), (20,)], [])
    assert_sound(table)


def test_a_transaction_conflicts_with_a_change_to_the_inputs(path):
    table = filled(path, 3)
    tx = table.transaction()
    tx.backfill("w", times_ten, inputs=["v"])
    table.update({"v": "7"}, where="id = 1")
    with pytest.raises(de.CommitConflict, match="`v`"):
        tx.commit()


def interrupted_by(action, seen):
    """Another writer acts during the first call."""
    turns = itertools.count()

    def call(batch):
        if next(turns) == 0:
            action()
        return times_ten(batch)

    return watched(seen, call)


@pytest.mark.parametrize(("checkpoint", "again"), [(False, [[3, 77, 5]]), (True, [[77]])])
def test_an_input_changed_during_the_run_is_computed_again(path, checkpoint, again):
    table, seen = filled(path, 3, 3), []
    function = interrupted_by(lambda: reopen(table).update({"v": "77"}, where="id = 4"), seen)
    table.backfill("w", function, inputs=["v"], checkpoint=checkpoint, version="1")
    assert table.count("w = v * 10") == 6
    assert seen[2:] == again


@pytest.mark.parametrize(
    "action",
    [
        lambda table: table.add_column("other", "string"),
        lambda table: table.set_options({"owner": "me"}),
        lambda table: (table.compact(), table.expire_snapshots(retain_min=1, retain_max=1)),
        lambda table: table.update({"w": "1"}),
    ],
)
def test_other_writers_cost_no_second_call(path, action):
    table, seen = filled(path, *[2] * 6), []
    function = interrupted_by(lambda: action(reopen(table)), seen)
    table.backfill("x", function, inputs=["v"], dtype="int")
    assert table.count("x = v * 10") == 12
    assert len(seen) == 6
    table.verify(deep=True)


def test_shards_commit_once(path):
    table, seen = filled(path, 2, 2, 2), []
    table.delete("id = 2")
    shards = []
    for index in range(4):
        call = {"inputs": ["v"], "dtype": "int", "shard": (index, 4), "read_version": 4}
        shards.append(pickle.loads(pickle.dumps(reopen(table).backfill_shard("x", watched(seen), **call))))
        table.append(numbers([100]))
    assert sorted(seen) == [[0, 1], [3], [4, 5]]
    for wrong in (shards[:3], [*shards, shards[0]]):
        with pytest.raises(de.InvalidInput, match="needed once"):
            table.commit_shards(wrong)
    assert table.remove_orphan_files(older_than="0 s").paths == ()
    assert table.commit_shards(reversed(shards)).snapshot_id == 9
    assert table.to_arrow()["x"].to_pylist() == [0, 10, 30, 40, 50, *[None] * 4]
    assert table.checkpoints() == []
    with pytest.raises(de.NotFound, match="committed or dropped already"):
        table.commit_shards(shards)


def test_shards_of_different_snapshots_are_refused(path):
    table, shards = filled(path, 2, 2), []
    for index in range(2):
        shards.append(table.backfill_shard("w", times_ten, inputs=["v"], shard=(index, 2)))
        table.append(numbers([9]))
    with pytest.raises(de.InvalidInput, match="read_version"):
        table.commit_shards(shards)


def test_progress_is_drawn_only_for_someone_watching(path, capsys, monkeypatch):
    table = filled(path, 500)
    table.backfill("w", times_ten, inputs=["v"])
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    table.backfill("w", times_ten, inputs=["v"])
    drawn = capsys.readouterr().err
    assert "500/500" in drawn and "rows/s" in drawn
