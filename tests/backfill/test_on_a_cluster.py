"""Tasks are sized by the work, and a job's limits hold however many of them run. Threads stand for the executors."""

import itertools
import os
import random
import threading
import time
from collections import Counter
from functools import partial

import pytest

import spark_de as de
from spark_de.backfill import executor
from spark_de.backfill.calls.policy import Counts, Policy
from spark_de.backfill.control import monitor
from spark_de.backfill.control.heartbeat import Channel, Report
from spark_de.backfill.control.rationing import Rationing
from spark_de.spark.runner import device_process
from spark_de.storage import Store
from spark_de.tasks import JobHandle, LocalRunner
from tests.support.clusters import Cluster, on
from tests.support.tables import assert_sound, filled, with_slots

BY_ROW = {"inputs": ["id"], "dtype": "long", "batch_format": "row", "version": "1"}


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(monitor, "FAR_SECONDS", 0.05)


def ids(batch):
    return batch["id"]


@pytest.mark.parametrize("slots", [1, 16])
def test_each_group_gets_a_task_whatever_the_slots(path, slots):
    table, cluster = on(filled(path, *[10] * 40), Cluster(slots))
    table.backfill("y", ids, inputs=["id"], dtype="long")
    assert (cluster.jobs, table.count("y = id")) == ([40], 400)


def test_one_large_group_gives_a_cold_cluster_tasks_to_grow_for(path):
    table, cluster = on(filled(path, 3200), Cluster(2))
    loads = []

    class Model:
        def __init__(self):
            loads.append(self)

        def __call__(self, row):
            return row["id"]

    assert table.backfill("y", Model, **BY_ROW).files_written == 1
    assert (cluster.jobs, table.count("y = id")) == ([100, 1], 3200)
    assert len(loads) <= 2
    assert_sound(table)


@pytest.mark.filterwarnings("ignore:The function failed")
@pytest.mark.parametrize("has_changed", [False, True])
def test_a_stopped_job_keeps_the_finished_parts_of_a_group_while_their_inputs_stay(path, has_changed):
    table, _ = on(filled(path, 100), Cluster(1))
    seen = []

    def tenfold(batch):
        values = batch["v"].to_pylist()
        if is_first_run and 70 in values:
            raise KeyboardInterrupt
        if is_first_run and 3 in values:
            raise ValueError("a bad row")
        seen.extend(values)
        return [10 * value for value in values]

    call = {"inputs": ["v"], "dtype": "long", "batch_size": 10, "on_error": "null", "version": "1"}
    is_first_run = True
    with pytest.raises(KeyboardInterrupt):
        table.backfill("y", tenfold, **call)
    is_first_run = False
    done, seen[:] = set(seen), []
    if has_changed:
        table.update({"v": "v + 100"})
    table.backfill("y", tenfold, **call)
    assert len(done) >= 69
    assert sorted(seen) == (list(range(100, 200)) if has_changed else sorted(set(range(100)) - done))
    assert (table.count("y = 10 * v"), table.checkpoints()) == (100, [])


def test_a_function_that_proves_quick_gets_few_tasks_in_the_next_commit(path):
    table, cluster = on(filled(path, *[1] * 100), Cluster(2))
    table.backfill("y", ids, inputs=["id"], dtype="long", commit_every=50)
    assert (cluster.jobs, table.count("y = id")) == ([50, 16], 100)


def test_on_one_machine_a_task_that_runs_late_hands_its_groups_back(path, monkeypatch):
    monkeypatch.setattr(executor, "_FIRST_ROUND_SECONDS", 0)
    table = with_slots(filled(path, *[40] * 8), 2)
    jobs = []
    run = LocalRunner.run
    monkeypatch.setattr(
        LocalRunner, "run", lambda runner, tasks: jobs.append(len(tasks)) or run(runner, tasks)
    )
    seen = []
    result = table.backfill("y", lambda row: seen.append(row["id"]) or row["id"], concurrency=2, **BY_ROW)
    assert (jobs, sorted(seen), result.calls) == ([2, 2], list(range(320)), 320)
    assert (table.count("y = id"), result.files_written) == (320, 8)


def test_no_more_tasks_call_than_the_rate_limit_has_shares():
    """Tasks come, go, and hear the driver late."""
    draw = random.Random(0)
    rationing = Rationing(patience=0)
    names = map(str, itertools.count())
    shares, confirmed, epochs = {}, {}, {}
    most_callers = 0
    for _ in range(5000):
        step = draw.choice(["start", "end", "update", *["listen", "report"] * 8])
        task = draw.choice(list(shares)) if shares else None
        if step == "start" or task is None:
            name = next(names)
            shares[name], confirmed[name], epochs[name] = None, 0, 0
        elif step == "end":
            del shares[task], confirmed[task]
        elif step == "listen":
            shares[task] = rationing.shares if task in rationing.admitted else None
            epochs[task] = rationing.epoch
        elif step == "report":
            confirmed[task] = epochs[task]
        else:
            rationing.update(confirmed)
        callers = [each for each in shares.values() if each]
        assert sum(1 / each for each in callers) <= 1 + 1e-9
        most_callers = max(most_callers, len(callers))
    assert most_callers >= 8


def test_the_rate_limit_holds_when_more_tasks_run_than_the_cluster_had_slots(path):
    table, _ = on(filled(path, *[10] * 12), Cluster(1, grows_to=6))
    times = []
    table.backfill("y", lambda row: times.append(time.monotonic()) or row["id"], rate_limit=100, **BY_ROW)
    assert table.count("y = id") == len(times) == 120
    assert max(times) - min(times) >= 1.1


@pytest.mark.parametrize("saves", [{}, {"checkpoint": True}], ids=["killed", "told to stop"])
def test_an_error_ends_the_job_before_its_waiting_tasks_run(path, saves, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2hunter2")
    table, cluster = on(filled(path, *[1] * 6), Cluster(1, waits_for_cancel_after=2))

    def fails(batch):
        if batch["id"][0].as_py() == 1:
            raise KeyError(os.environ["API_KEY"])
        return batch["id"]

    with pytest.raises(de.InvalidInput, match=r"(?s)`_ROW_ID` 1 .*Traceback.*in fails") as raised:
        table.backfill("y", fails, inputs=["id"], dtype="long", version="1", **saves)
    assert ("hunter2" in str(raised.value), cluster.started) == (False, 2)
    _, cluster = on(table, Cluster(1))
    table.backfill("y", ids, inputs=["id"], dtype="long", version="1")
    assert (cluster.jobs, table.count("y = id")) == ([5], 6)


def test_max_failures_counts_over_tasks_that_each_stay_below_it(path):
    table, cluster = on(filled(path, *[2] * 10), Cluster(1, waits_for_cancel_after=4))
    with pytest.raises(de.InvalidInput, match=r"failed on 4 of 8 rows.*ZeroDivisionError"):
        table.backfill("y", lambda row: 1 // (row["id"] % 2), on_error="keep", max_failures=3, **BY_ROW)
    assert (cluster.started, table.version) == (4, 10)


def test_a_large_job_beats_less_often_and_a_poll_reads_only_what_is_new(monkeypatch):
    channel = Channel(Store("memory://beats"), "scratch")
    channel.store.delete_tree("")
    watcher = monitor.Monitor(channel, Policy(), Counts(), least_seconds=5, expected=2)
    channel.post(monitor.Notice(5))
    for task in range(1500):
        channel.send(f"{task}-a", Report(Counts(done=10), 1, 0, task >= 1000, "", ""))
    totals = []
    watcher.poll(JobHandle(), totals.append)
    assert channel.notice().seconds == 20
    channel.send("0-a", Report(Counts(done=100), 2, 0, False, "", ""))
    reads = []
    read = Store.read
    monkeypatch.setattr(Store, "read", lambda store, path: reads.append(path) or read(store, path))
    watcher.poll(JobHandle(), totals.append)
    assert ([each.done for each in totals], reads) == ([15_000, 15_090], ["scratch/reports/0-a.json"])
    assert len(channel.store.list(channel.reports)) == 1000


def test_a_device_keeps_one_process_for_each_task_that_shares_it(tmp_path):
    flag = tmp_path / "running"
    flag.touch()
    job = device_process.Job(os.urandom(8).hex(), flag.exists)

    def where(meeting=None):
        if meeting:
            (tmp_path / meeting).touch()
            deadline = time.monotonic() + 60
            while not all((tmp_path / name).exists() for name in "ab") and time.monotonic() < deadline:
                time.sleep(0.01)
        return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

    def refuses():
        raise de.Unsupported("not here")

    try:
        seen = [device_process.run_on(device, job, where) for device in "0101"]
        together = [partial(device_process.run_on, "0", job, partial(where, name)) for name in "ab"]
        seen += LocalRunner(2).run(together)
        assert sorted(Counter(device for device, _ in set(seen)).items()) == [("0", 2), ("1", 1)]
        with pytest.raises(de.Unsupported, match="not here"):
            device_process.run_on("1", job, refuses)
        with pytest.raises(de.Error, match="GPU 1 ended early"):
            device_process.run_on("1", job, partial(os._exit, 1))
        assert device_process.run_on("1", job, where) not in seen
    finally:
        flag.unlink()
    deadline = time.monotonic() + 60
    while any(each.name == "spark-de-device" for each in threading.enumerate()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
