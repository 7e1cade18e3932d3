"""A task that runs again, as after a lost executor or beside a slow one, repeats only what was in flight."""

import contextlib
import signal
import subprocess
import sys

import pytest

import spark_de as de
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from tests.support.samples import rows


class Lost(BaseException):
    """The executor is gone."""


class Retrying(LocalRunner):
    """Runs each task until it ends, as Spark does, and with `copies` again after that."""

    def __init__(self, slots, copies=0):
        super().__init__(slots)
        self._copies = copies

    def run(self, tasks):
        return [[self._attempted(task) for _ in range(1 + self._copies)][-1] for task in tasks]

    def _attempted(self, task):
        while True:
            with contextlib.suppress(Lost):
                return task()


def numbered(path, groups, size, runner):
    table = de.Table.create(path, "id long", local=True)
    for start in range(0, groups * size, size):
        table.append({"id": range(start, start + size)})
    context_of(table).runner = lambda: runner
    return table


@pytest.mark.filterwarnings("ignore:The function failed")
@pytest.mark.parametrize(("groups", "size"), [(20, 200), (1, 4000)], ids=["groups", "parts of one group"])
def test_a_retried_task_takes_over_the_finished_work_and_its_failures(path, groups, size):
    table = numbered(path, groups, size, Retrying(2))
    seen = []

    class Model:
        def __call__(self, batch):
            ids = batch["id"].to_pylist()
            is_first_visit = 1800 not in seen
            seen.extend(ids)
            if 1800 in ids and is_first_visit:
                raise Lost
            if 7 in ids:
                raise ValueError("a bad row")
            return [2 * each for each in ids]

    call = {"inputs": ["id"], "dtype": "long", "batch_size": 50, "on_error": "null", "version": "1"}
    result = table.backfill("twice", Model, **call)
    assert rows(table) == [(n, None if n == 7 else 2 * n) for n in range(4000)]
    assert (result.rows_updated, result.rows_failed) == (4000, 1)
    assert table.backfill_errors("twice")["_ROW_ID"].to_pylist() == [7]
    assert 0 < sum(each >= 200 for each in seen) - 3800 <= 450


@pytest.mark.filterwarnings("ignore:The function failed")
def test_a_speculative_copy_calls_nothing_and_counts_no_failure_twice(path):
    table = numbered(path, 4, 300, Retrying(2, copies=1))
    seen = []

    def inverse(row):
        seen.append(row["id"])
        return 1 / (row["id"] % 300)

    table.define_column("inverse", inverse, inputs=["id"], dtype="double", batch_format="row", version="1")
    result = table.refresh_columns({"inverse": inverse}, on_error="keep", max_failures=4)
    assert sorted(seen) == list(range(1200))
    assert (result.rows_updated, result.rows_failed, result.calls) == (1196, 4, 1200)
    assert table.count("inverse = 1 / nullif(id % 300, 0)") == 1196
    assert table.stale_columns()["inverse"].rows == 4


TERMINATED = """
import os, signal, sys
import spark_de as de

def paid(row):
    if row["id"] == 100 and sys.argv[2] == "stop":
        os.kill(os.getpid(), signal.SIGTERM)
    os.write(1, b"%d " % row["id"])
    return row["id"]

de.Table(sys.argv[1], local=True).backfill("y", paid, inputs=["id"], dtype="long", batch_format="row", version="1")
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
"""


def test_sigterm_keeps_the_answers_and_ends_the_process(path):
    table = numbered(path, 1, 200, LocalRunner())
    first, second = (
        subprocess.run(
            [sys.executable, "-c", TERMINATED, path, mode], capture_output=True, text=True, timeout=60
        )
        for mode in ("stop", "go on")
    )
    assert (first.returncode, first.stderr, second.returncode) == (128 + signal.SIGTERM, "", 0)
    assert sorted(map(int, (first.stdout + second.stdout).split())) == list(range(200))
    assert rows(table) == [(n, n) for n in range(200)]
