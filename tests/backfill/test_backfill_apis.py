import asyncio
import itertools
import threading
import traceback
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import spark_de as de
from spark_de.backfill import distinct, task
from spark_de.backfill.calls import caller, faults, pacer
from spark_de.columns.staleness import Staleness
from spark_de.values.sameness import same_rows
from tests.support.api import Api, ask
from tests.support.tables import (
    assert_sound,
    create,
    filled,
    filled_media,
    numbers,
    stored,
    tuples,
    with_slots,
)

ROWS = {"inputs": ["v"], "batch_format": "row", "version": "1"}


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(caller, "_FIRST_PAUSE", 0)


def test_refused_calls_are_retried_and_no_answered_row_is(path):
    table = with_slots(filled(path, 2000), 2)
    with Api(latency=0.05, refusals=0.1) as api:
        table.backfill("w", partial(ask, api.url), concurrency=32, retries=8, **ROWS)
    assert table.count("w = 2 * v") == 2000
    assert 2000 < api.calls <= 2400 and set(api.answered.values()) == {1}
    assert_sound(table)


@pytest.mark.parametrize("max_failures", [10, 0.05])
def test_an_outage_changes_no_value_and_stops_early(path, max_failures, monkeypatch):
    monkeypatch.setattr(caller, "_PAUSE_GROWTH", 1)
    table = with_slots(filled(path, 2000), 2)
    version = table.update({"w": "-v"}).snapshot_id
    call = {"concurrency": 16, "retries": 5, "on_error": "keep", "max_failures": max_failures}
    with Api(latency=0.05, refusals=1) as api, pytest.raises(de.InvalidInput, match="max_failures.*429"):
        table.backfill("w", partial(ask, api.url), **call, **ROWS)
    assert api.calls < 400
    assert (table.version, table.count("w = -v"), table.checkpoints()) == (version, 2000, [])


def test_a_share_of_failures_is_judged_exactly_before_the_commit(path):
    table = filled(path, 10)
    with pytest.raises(de.InvalidInput, match="1 of 10 rows"):
        table.backfill("w", lambda row: 1 // row["v"], on_error="null", max_failures=0.05, **ROWS)
    with pytest.warns(UserWarning, match="1 of 10 rows"):
        table.backfill("w", lambda row: 1 // row["v"], on_error="null", max_failures=0.1, **ROWS)


@pytest.mark.parametrize("sizes", [[200], [100, 100]])
@pytest.mark.parametrize("bad", [[3, 150], list(range(100)), list(range(200))])
def test_failed_rows_keep_their_values_and_are_retried_alone(path, sizes, bad):
    table = with_slots(filled(path, *sizes), 2)
    table.update({"w": "-1"})
    with pytest.warns(UserWarning, match=f"{len(bad)} of 200 rows, which keep"):
        table.backfill("w", lambda row: "no number" if row["v"] in bad else 7, on_error="keep", **ROWS)
    assert table.to_arrow()["w"].to_pylist() == [-1 if n in bad else 7 for n in range(200)]
    assert table.backfill_errors("w")["_ROW_ID"].to_pylist() == bad
    table.update({"w": "0"}, where="id = 3")
    assert table.backfill("w", lambda row: 8, only_failed=True, **ROWS).rows_updated == len(bad) - 1
    assert table.backfill_errors("w").num_rows == 0
    assert_sound(table)


@pytest.mark.parametrize(("bad", "most_calls"), [({77}, 30), (set(range(500)), 12)])
def test_halving_does_not_multiply_retries_or_an_outage(path, bad, most_calls, no_pauses):
    table = filled(path, 500)
    tried = []
    done = Counter()

    def function(batch):
        tried.append(len(batch))
        if bad & set(batch["v"].to_pylist()):
            raise OSError("down")
        done.update(batch["v"].to_pylist())
        return batch["v"]

    with pytest.warns(UserWarning, match=f"{len(bad)} of 500"):
        table.backfill("w", function, inputs=["v"], retries=3, on_error="keep", version="1")
    assert len(tried) <= most_calls
    assert done == Counter(set(range(500)) - bad)


def test_a_retry_waits_as_long_as_the_service_asks():
    error = OSError()
    assert faults.retry_after(error) == 0
    error.response = SimpleNamespace(headers={"Retry-After": "7"})
    assert faults.retry_after(error) == 7


@pytest.mark.parametrize("batch_format", ["row", "arrow", "pandas"])
def test_async_calls_are_in_flight_together_and_on_one_loop(path, batch_format):
    table = with_slots(filled(path, 6, 6), 1)
    loops = set()

    class Client:
        def __init__(self):
            loops.add(asyncio.get_running_loop())
            self.flying = 0
            self.is_full = asyncio.Event()

        async def __call__(self, given):
            loops.add(asyncio.get_running_loop())
            self.flying += 1
            assert self.flying <= 4
            if self.flying == 4:
                self.is_full.set()
            await asyncio.wait_for(self.is_full.wait(), 30)
            self.flying -= 1
            return given["v"]

    for column in ("w", "x"):
        call = {"batch_format": batch_format, "batch_size": 2, "concurrency": 4, "version": "1"}
        table.backfill(column, Client, inputs=["v"], dtype="bigint", **call)
    assert (table.count("w = v AND x = v"), len(loops)) == (12, 1)


def test_tasks_share_the_rate_limit(monkeypatch):
    monkeypatch.setattr(pacer, "time", SimpleNamespace(monotonic=lambda: 0))
    waits = []
    for index in range(2):
        own = pacer.Pacer(10)
        own.set_share(2, first_wait=index / 2)
        for _ in range(3):
            own.wait(SimpleNamespace(wait=waits.append))
    assert sorted(waits) == pytest.approx([n / 10 for n in range(6)])


def test_every_call_is_paced_retries_included(path, monkeypatch, no_pauses):
    booked = []
    turns = itertools.count()
    monkeypatch.setattr(pacer.Pacer, "wait", lambda self, stop: booked.append(self._interval))
    filled(path, 3).backfill("w", lambda row: 1 // next(turns), rate_limit=4, retries=1, **ROWS)
    assert booked == [0.25] * 4


@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_error_keeps_every_answered_row_and_shows_its_traceback(path, concurrency):
    table = with_slots(filled(path, 300), 2)
    answered = []
    bad = [40]

    def label(row):
        if row["v"] in bad:
            raise KeyError("quota")
        answered.append(row["v"])
        return row["v"]

    with pytest.raises(de.InvalidInput, match="`_ROW_ID` 40 with KeyError") as raised:
        table.backfill("w", label, concurrency=concurrency, **ROWS)
    assert 'raise KeyError("quota")' in "".join(traceback.format_exception(raised.value))
    bad.clear()
    table.backfill("w", label, concurrency=concurrency, **ROWS)
    assert sorted(answered) == list(range(300)) and table.count("w = v") == 300


def test_a_row_function_fills_several_columns(path):
    table = filled(path, 3)
    results = [{"W": 1, "name": "a"}, (2, "b"), None]
    table.backfill(["w", "name"], lambda row: results[row["v"]], dtype={"name": "string"}, **ROWS)
    assert tuples(table, "w", "name") == [(1, "a"), (2, "b"), (None, None)]


@pytest.mark.filterwarnings("ignore:The function failed")
@pytest.mark.parametrize("is_declared", [False, True])
def test_rows_that_always_fail_do_not_use_up_every_runs_limit(path, is_declared):
    table = filled(path, 3, 2)
    seen = []

    def inverse(row):
        seen.append(row["id"])
        return 12 // (row["id"] // 2)

    call = {"inputs": ["id"], "dtype": "long", "batch_format": "row", "version": "1"}
    if is_declared:
        table.define_column("y", inverse, **call)
    for _ in range(3):
        if is_declared:
            table.refresh_columns({"y": inverse}, limit=2, on_error="null")
        else:
            table.backfill("y", inverse, only_missing=True, limit=2, on_error="null", **call)
    assert (seen[:4], sorted(seen[4:])) == ([0, 1, 2, 3], [0, 4])
    assert table.to_arrow()["y"].to_pylist() == [None, None, 12, 12, 6]


def test_a_limit_counts_the_rows_that_reach_the_function(path):
    table = filled(path, 4, 4, 4)
    table.delete("id = 1")
    call = {"where": "id % 2 = 1", "only_missing": True, "limit": 2}
    counts = [table.backfill("w", lambda row: 1, **call, **ROWS).rows_updated for _ in range(4)]
    assert counts == [2, 2, 1, 0] and table.count("w = 1") == 5


@pytest.mark.parametrize("collide", [False, True])
@pytest.mark.usefixtures("either_size")
def test_equal_inputs_are_computed_once_whatever_their_hashes(path, collide, monkeypatch):
    for module in (distinct, task) if collide else ():
        monkeypatch.setattr(module, "hash_rows", lambda columns, count: np.zeros(count, np.uint64))
    table = with_slots(filled(path, 300, 50, 50), 2)
    table.update({"v": "CASE WHEN id % 9 = 0 THEN NULL WHEN id > 390 THEN id ELSE id % 7 END"})
    seen = []

    def label(row):
        seen.append(row["v"])
        return -1 if row["v"] is None else 10 * row["v"] + 0 // (row["v"] - 3)

    table.define_column("w", label, inputs=["v"], batch_format="row")
    with pytest.warns(UserWarning, match=f"on {table.count('v = 3')} of 400"):
        table.refresh_columns({"w": label}, distinct=True, on_error="null", commit_every=50)
    assert collide or len(seen) == len(set(seen)) == 16
    table.delete("v = 3")
    table.append({"id": [0, 0, 0, 0], "v": [2, 399, 1000, 1000]})
    table.update({"v": "5"}, where="id = 1")
    seen.clear()
    table.refresh_columns({"w": label}, distinct=True)
    assert collide or seen == [1000]
    assert table.count("w = coalesce(10 * v, -1)") == table.count()
    assert table.stale_columns() == {}
    assert_sound(table)


@pytest.mark.usefixtures("either_size")
def test_a_stale_row_lends_its_value_to_no_other(path):
    table = filled_media(path, 2, 2)
    table.add_column("copy", "blob")
    table.define_column("copy", copy := lambda batch: batch["image"], inputs=["image"])
    table.refresh_columns({"copy": copy})
    table.update_by_row_id({"_ROW_ID": [0, 2, 3], "image": [b"new", b"new", b"image 1"]})
    table.refresh_columns({"copy": copy}, distinct=True, where="id > 0")
    assert table.to_arrow()["copy"].to_pylist() == [b"image 0", b"image 1", b"new", b"image 1"]
    assert table.stale_columns() == {"copy": Staleness(changed_rows=1)}


@pytest.mark.parametrize(
    "array",
    [
        pa.array([0.0, -0.0, float("nan"), None]),
        pa.array(["", None, "a"]),
        pa.array([[], None, [None], [0], [0, 0], [1, 2], [2, 1]]),
        pa.array([[1, 2], None, [2, 1]], pa.list_(pa.float32(), 2)),
        pa.array([{"a": 1, "b": [2]}, {"a": 1, "b": []}, {"a": None, "b": None}, None]),
        pa.array([[("a", 1)], [("a", None)], [], None], pa.map_(pa.string(), pa.int32())),
    ],
    ids=lambda array: str(array.type),
)
def test_values_equal_only_themselves(array):
    left, right = np.divmod(np.arange(len(array) ** 2), len(array))
    assert same_rows([array.take(left)], [array.take(right)]).tolist() == (left == right).tolist()


def test_a_preview_shows_old_new_and_failed_values_and_writes_nothing(path):
    table = with_slots(filled(path, *[100] * 4), 2)
    table.update({"w": "-v"})
    before = stored(table)
    call = {"inputs": ["v"], "batch_format": "row", "rows": 20, "where": "id >= 100"}
    preview = table.preview("w", lambda row: row["v"] // (row["v"] % 2), **call)
    rows = preview.rows.to_pylist()
    assert len(rows) == 20 and len({row["v"] // 100 for row in rows}) == 3
    for row in rows:
        assert (row["_ROW_ID"], row["old_w"]) == (row["v"], -row["v"])
        assert (row["new_w"], row["error"] is None) == ((row["v"], True) if row["v"] % 2 else (None, False))
    assert preview.rows_failed == sum(row["v"] % 2 == 0 for row in rows) > 0
    assert (preview.total_rows, preview.estimated_calls) == (300, 300)
    assert "20 of 300 rows" in str(preview) and stored(table) == before


def test_a_preview_infers_a_type_and_estimates_from_the_settings(path, monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(caller, "time", SimpleNamespace(perf_counter=lambda: next(clock), monotonic=float))
    table = with_slots(filled(path, 4000), 2)
    preview = table.preview("name", lambda batch: pc.cast(batch["v"], "string"), inputs=["v"], batch_size=50)
    assert preview.rows.schema.types[2:4] == [pa.string()] * 2 and "name" not in table.schema.names
    assert preview.estimated_calls == 80 and preview.estimated_seconds == pytest.approx(40, abs=1)
    assert table.preview("w", lambda batch: 1 / 0, inputs=["v"], where="id < 0").estimated_calls == 0
    table.update({"v": "id % 5"})
    call = {"inputs": ["v"], "batch_format": "row", "distinct": True}
    assert table.preview("w", lambda row: 1, **call).estimated_calls == 5
    table.add_column("error", "string")
    shown = table.preview("w", lambda batch: batch["_ROW_ID"], inputs=["error", "_ROW_ID"]).rows
    assert shown.column_names == ["_ROW_ID", "error", "old_w", "new_w", "_error"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"concurrency": 0}, "`concurrency`"),
        ({"retries": -1}, "`retries`"),
        ({"rate_limit": "50/s"}, "`rate_limit`"),
        ({"max_failures": 5}, 'needs "keep"'),
        ({"max_failures": 1.0, "on_error": "keep"}, "share below 1"),
        ({"limit": 0}, "`limit`"),
        ({"gpus": 0.7}, "share up to"),
        ({"gpus": 1}, "`gpus` asks a Spark cluster"),
        ({"processes": 4}, "True or False"),
        ({"processes": True}, "cannot be sent"),
    ],
)
def test_wrong_settings_are_refused(path, keywords, message):
    table = create(path)
    table.append(numbers([1]))
    lock = threading.Lock()
    with pytest.raises(de.Error, match=message):
        table.backfill("w", lambda batch: lock, inputs=["v"], **keywords)
    assert table.checkpoints() == []
