import itertools
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.compute as pc
import pytest

import spark_de as de
from spark_de.backfill import driver
from spark_de.backfill.checkpoint import claims
from spark_de.backfill.checkpoint.folder import Checkpoint
from spark_de.read.state import TableState
from spark_de.table.context import context_of
from spark_de.tasks import stop_signal
from tests.support.tables import (
    assert_sound,
    filled,
    filled_media,
    numbers,
    reopen,
    stored,
    tuples,
    with_slots,
)


@pytest.mark.parametrize("cause", [KeyboardInterrupt, de.InvalidInput])
def test_an_interrupt_or_an_error_ends_all_calls_and_keeps_their_work(path, cause):
    table = with_slots(filled(path, 50, 50), 2)
    seen = []
    both = threading.Barrier(2, timeout=30)
    is_first_run = True

    def model(batch):
        value = batch["v"][0].as_py()
        if is_first_run and value in (2, 52):
            both.wait()
            if value == 2 and cause is KeyboardInterrupt:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            elif value == 2:
                raise ValueError("bad")
            assert stop_signal().wait(30)
        seen.append(value)
        return batch["v"]

    call = {"inputs": ["v"], "batch_size": 1, "checkpoint": True, "version": "1"}
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(cause):
            table.backfill("w", model, **call)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert {0, 1, 50, 51, 52} <= set(seen) <= {0, 1, 2, 50, 51, 52}
    is_first_run = False
    table.backfill("w", model, **call)
    assert sorted(seen) == list(range(100)) and table.count("w = v") == 100


def test_any_number_of_appends_and_compactions_costs_no_call(path):
    table = filled(path, 50)
    other = reopen(table)
    sizes = []

    def model(batch):
        sizes.append(len(batch))
        for _ in range(25):
            other.append(numbers([-1]))
            other.compact()
        return batch["v"]

    table.backfill("w", model, inputs=["v"], version="1")
    assert (sizes, table.count("w = v")) == ([50], 50)


@pytest.mark.parametrize("commit_every", [None, 3])
@pytest.mark.filterwarnings("ignore:The function failed")
def test_a_group_that_keeps_changing_holds_up_no_other(path, commit_every):
    table = with_slots(filled(path, 3, 3, 3), 1)
    other = reopen(table)
    seen = []
    is_busy = True

    def model(row):
        seen.append(row["id"])
        if is_busy and row["id"] == 1:
            other.update({"v": "v + 1"}, where="id = 1")
            other.append(numbers([100]))
        return row["v"] + 0 // (row["id"] - 8)

    call = {"inputs": ["id", "v"], "batch_format": "row", "batch_size": 1, "version": "1", "on_error": "null"}

    with pytest.raises(de.CommitConflict, match="4 rows of `w` are left.*other rows were committed"):
        table.backfill("w", model, commit_every=commit_every, **call)
    assert (len(table.backfill_errors("w")), table.count("w = v AND id < 9")) == (1, 5)
    assert [seen.count(number) for number in range(3, 9)] == [1] * 6
    is_busy = False
    seen.clear()
    table.backfill("w", model, commit_every=commit_every, **call)
    assert (sorted(seen), table.count("w = v"), table.checkpoints()) == ([1, 8, 100], table.count() - 1, [])


def test_a_refresh_that_leaves_rows_raises_after_its_other_columns_and_resumes(path):
    table = with_slots(filled(path, 1, 1), 1)
    other = reopen(table)
    seen = []
    is_busy = True

    def model(batch):
        seen.append(batch["id"][0].as_py())
        if is_busy and seen[-1] == 1:
            other.update({"v": "v + 1"}, where="_ROW_ID = 1")
        return batch["v"]

    table.define_column("w", model, inputs=["id", "v"], version="1")
    table.define_column("next", "w + 1")
    with pytest.raises(de.CommitConflict, match="1 rows of `w` are left"):
        table.refresh_columns({"w": model})
    assert (tuples(table, "w", "next"), len(table.checkpoints())) == ([(0, 1), (None, None)], 1)
    is_busy = False
    table.refresh_columns({"w": model})
    assert (seen.count(0), table.stale_columns(), table.checkpoints()) == (1, {}, [])


def test_many_commits_do_not_each_plan_the_whole_table(path, monkeypatch):
    table = filled(path, 60, options={"target-file-row-num": "2"})
    resolved = []
    real = TableState.resolve
    monkeypatch.setattr(TableState, "resolve", lambda self, file: resolved.append(file) or real(self, file))
    table.backfill("x", increment, inputs=["v"], dtype="bigint", commit_every=2)
    assert len(resolved) < 10 * 30
    assert (table.version, table.count("x = v + 1")) == (31, 60)


@pytest.mark.parametrize("meanwhile", [None, "id = 5"])
def test_each_commit_starts_from_the_true_state(path, meanwhile):
    table = with_slots(filled_media(path, 2, 2, 2), 1)
    table.delete("id = 0")

    def model(batch):
        assert context_of(table).state().groups() == context_of(reopen(table)).state().groups()
        if meanwhile and batch["v"][0].as_py() == 2:
            reopen(table).update({"v": "50"}, where=meanwhile)
        return [[value, value] for value in batch["v"].to_pylist()]

    table.backfill("emb", model, inputs=["v"], commit_every=1, version="1")
    assert [emb for v, emb in tuples(table, "v", "emb") if emb != [v, v]] == []
    table.verify(deep=True)


def test_a_backfill_that_can_commit_nothing_raises(path):
    table = filled(path, 2)

    def model(batch):
        reopen(table).update({"v": "v + 1"})
        return batch["v"]

    with pytest.raises(de.CommitConflict, match="5 times"):
        table.backfill("w", model, inputs=["v"], version="1")
    assert table.count("w IS NULL") == 2


def test_a_running_job_renews_its_pin_and_is_not_called_forgotten(path, monkeypatch):
    table = filled(path, 2, options={"consumer.expiration-time": "1 s"})
    renewed = threading.Event()
    real = Checkpoint.renew_pin
    monkeypatch.setattr(Checkpoint, "renew_pin", lambda self: (real(self), renewed.set()))

    def model(batch):
        (pin,) = Path(path).glob("consumer/consumer-*")
        os.utime(pin, (0, 0))
        for _ in range(2):
            renewed.clear()
            assert renewed.wait(30)
        assert pin.stat().st_mtime > 0 and reopen(table).health().advice == ()
        return batch["v"]

    table.backfill("w", model, inputs=["v"], version="1")
    assert not [each for each in stored(table) if each.startswith(("consumer", "_spark_de"))]


def increment(batch):
    return pc.add(batch["v"], 1)


def test_a_copy_of_a_running_job_does_it_no_harm(path):
    table = with_slots(filled(path, 2, 2), 1)
    turns = itertools.count()
    call = {"inputs": ["v"], "version": "1", "batch_size": 1, "checkpoint": True}

    def model(batch):
        if next(turns) == 3:
            reopen(table).backfill("w", increment, **call)
            assert len(table.checkpoints()) == 1
            table.remove_orphan_files(older_than="1 h")
        return increment(batch)

    table.backfill("w", model, **call)
    assert (next(turns), table.count("w = v + 1"), table.checkpoints()) == (4, 4, [])


def test_jobs_side_by_side_load_each_model_once(path):
    filled(path, 2, 2, 2)
    loads = []
    both = threading.Barrier(2, timeout=30)

    class Model:
        def __init__(self):
            loads.append(1)

        def __call__(self, batch):
            both.wait()
            return batch["v"]

    def fill(column):
        with_slots(de.Table(path), 1).backfill(column, Model, inputs=["v"], version="1", commit_every=2)

    de.Table(path).add_column("x", "bigint")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, "wx"))
    assert len(loads) == 2


@pytest.fixture
def crashed_after_commit(path, monkeypatch):
    def crash(checkpoint):
        raise KeyboardInterrupt

    table = filled(path, *[1] * 6)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver, "finish", crash)
        table.backfill("v", increment, inputs=["v"])
    table.compact()
    return table


def test_a_rerun_after_a_crash_does_not_apply_the_function_twice(crashed_after_commit):
    table = crashed_after_commit
    with pytest.raises(de.InvalidInput, match="already overwrote these inputs, in snapshot 7"):
        table.backfill("v", increment, inputs=["v"], version="other")
    assert table.backfill("v", increment, inputs=["v"]).snapshot_id == 7
    assert table.count("v = id + 1") == 6
    table.backfill("v", increment, inputs=["v"])
    assert table.count("v = id + 2") == 6


def shards_of(table, function, count=2):
    return [table.backfill_shard("v", function, inputs=["v"], shard=(n, count)) for n in range(count)]


@pytest.mark.parametrize("dropped", [0, 1])
@pytest.mark.parametrize("again", ["commit", "shards", "more shards", "backfill"])
def test_shards_that_crashed_after_their_commit_apply_the_function_once(path, monkeypatch, dropped, again):
    table = filled(path, 1, 1, 1)
    shards = shards_of(table, increment)
    turns = itertools.count()
    real = Checkpoint.drop

    def drop(checkpoint):
        if next(turns) == dropped:
            raise KeyboardInterrupt
        real(checkpoint)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "drop", drop)
        table.commit_shards(shards)
    with pytest.raises(de.InvalidInput, match="already overwrote these inputs, in snapshot 4"):
        shards_of(table, lambda batch: batch["v"])
    if again == "backfill":
        result = table.backfill("v", increment, inputs=["v"])
    else:
        count = 2 if again == "shards" else 3
        result = table.commit_shards(shards if again == "commit" else shards_of(table, increment, count))
    assert (result.snapshot_id, table.count("v = id + 1"), table.checkpoints()) == (4, 3, [])
    table.commit_shards(shards_of(table, increment))
    assert table.count("v = id + 2") == 3


def test_a_run_on_another_host_is_dead_once_it_falls_silent(crashed_after_commit, path, monkeypatch):
    table = crashed_after_commit
    key = table.checkpoints()[0]["id"]
    Path(path, "_spark_de/running", f"{key}.1").write_text(json.dumps(["elsewhere", 1, time.time()]))
    assert claims.is_claimed(context_of(table).log, key)
    monkeypatch.setattr(claims, "_SILENT_SECONDS", 0.5)
    table.backfill("v", increment, inputs=["v"])
    assert table.count("v = id + 1") == 6 and not list(Path(path).glob("_spark_de/running/*"))


def test_processes_run_a_function_apart_and_report_its_traceback(path):
    table = with_slots(filled(path, 2, 2), 2)

    def process(batch):
        return [os.getpid() + 0 // (value - 9) for value in batch["v"].to_pylist()]

    table.backfill("w", process, inputs=["v"], processes=True, batch_size=2)
    assert not {os.getpid(), None} & {each for (each,) in tuples(table, "w")}
    assert_sound(table)
    table.append(numbers([9]))
    with pytest.raises(de.InvalidInput, match=r"(?s)`_ROW_ID` 4 with ZeroDiv.*line \d+, in process"):
        table.backfill("w", process, inputs=["v"], processes=True)
