"""A job can be watched from outside, and says what it cost."""

import json
import logging
import threading

import pytest

import spark_de as de
from spark_de.backfill.control import status
from spark_de.cli.main import main
from tests.support.tables import filled, meanwhile, reopen

BY_ROW = {"inputs": ["id"], "dtype": "long", "batch_format": "row", "version": "1"}


@pytest.mark.filterwarnings("ignore:The function failed")
def test_jobs_shows_the_rows_of_an_unfinished_batch_to_another_table(path, monkeypatch, capsys):
    table = filled(path, 40)
    is_reported = threading.Event()
    update = status.StatusFile.update

    def noted(file, counts):
        update(file, counts)
        if counts.done == 11:
            is_reported.set()

    monkeypatch.setattr(status.StatusFile, "update", noted)
    monkeypatch.setattr(status, "_LEAST_SECONDS_BETWEEN", 0)
    seen = []

    def label(row):
        if row["id"] == 10 and is_reported.wait(60):
            seen.extend(reopen(table).jobs())
            main(["jobs", table.path, "--json"])
            main(["jobs", table.path])
        return 6 // row["id"]

    table.backfill("label", label, on_error="keep", **BY_ROW)
    (job,) = seen
    assert (job.columns, job.rows_done, job.rows_total, job.rows_failed, job.calls) == (
        ("label",),
        11,
        40,
        1,
        10,
    )
    assert job.seconds_left == pytest.approx(29 / job.rows_per_second)
    as_json, header, line = capsys.readouterr().out.splitlines()
    assert json.loads(as_json)["rows_done"] == 11
    assert dict(zip(header.split(), line.split(), strict=True))["rows_total"] == "40"
    assert table.jobs() == []


def test_a_stopped_job_is_a_checkpoint_and_no_job(path):
    table = filled(path, 4)
    with pytest.raises(de.InvalidInput):
        table.backfill("y", lambda row: 1 // (row["id"] - 3), **BY_ROW)
    assert (len(table.checkpoints()), table.jobs()) == (1, [])


def flaky():
    """It fails on its first call for each even row."""
    seen = set()

    def function(row):
        if row["id"] % 2 == 0 and row["id"] not in seen:
            seen.add(row["id"])
            raise OSError("busy, key=hunter2")
        return row["id"]

    return function


@pytest.mark.parametrize("way", ["backfill", "refresh", "shards", "transaction"])
def test_a_result_has_its_calls_retries_and_seconds(path, way):
    table = filled(path, 3, 3)
    table.add_column("y", "long")
    function = flaky()
    if way == "backfill":
        result = table.backfill("y", function, retries=1, **BY_ROW)
    elif way == "refresh":
        table.define_column("y", function, **BY_ROW)
        table.define_column("z", "y + 1")
        result = table.refresh_columns({"y": function}, retries=1)
    elif way == "shards":
        shards = [table.backfill_shard("y", function, shard=(n, 2), retries=1, **BY_ROW) for n in range(2)]
        result = table.commit_shards(shards)
    else:
        with table.transaction() as tx:
            result = tx.backfill("y", function, retries=1, **BY_ROW)
    assert (result.calls, result.retries, result.seconds > 0) == (9, 3, True)


def test_the_log_tells_plans_retries_conflicts_and_commits_and_no_secret(path, caplog):
    table = filled(path, 2)
    with caplog.at_level(logging.INFO, "spark_de"):
        table.backfill("y", flaky(), retries=1, **BY_ROW)
        with meanwhile(lambda: reopen(table).update({"v": "7"})):
            table.update({"v": "v * 2"})
    for words in (
        "Planned a backfill of y",
        "raised OSError",
        "BACKFILL of",
        "Planned UPDATE",
        "after a conflict",
    ):
        assert words in caplog.text
    assert "hunter2" not in caplog.text
