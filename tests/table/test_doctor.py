"""`de.doctor` finds what is wrong with a location. The sound case on Spark is in `tests/spark`."""

import json
import threading

import pytest

import spark_de as de
from spark_de.cli.main import main
from spark_de.storage import Store, publish
from spark_de.storage.local import LocalBackend
from spark_de.table import doctor
from spark_de.table.context import Context
from spark_de.tasks import LocalRunner
from tests.support.servers.s3 import SECRET, s3  # noqa: F401


@pytest.fixture(autouse=True)
def no_session(monkeypatch):
    monkeypatch.setattr(Context, "session", lambda _: None)
    monkeypatch.setattr(publish, "_obstacles", {})


def failures(report):
    return {check.name: check.detail for check in report.checks if check.ok is False}


def test_the_command_tries_a_table_folder_or_a_catalog_and_leaves_it_as_it_was(tmp_path, capsys):
    table = de.Catalog(tmp_path).create_table("ml.t", "id int")
    before = set(Store(tmp_path).walk())
    for place in ([table.path], ["ml", "--catalog", str(tmp_path)]):
        assert main(["doctor", *place, "--no-spark", "--json"]) == 0
        checks = map(json.loads, capsys.readouterr().out.splitlines())
        assert [each["name"] for each in checks if each["ok"]] == [
            "storage",
            "racing commits",
            "backfill",
            "clean-up",
        ]
        assert set(Store(tmp_path).walk()) == before


@pytest.mark.parametrize(
    ("fault", "cause"), [("ignore_if_none_match", "If-None-Match"), ("deny", "PermissionError")]
)
def test_an_unsafe_or_closed_store_fails_with_its_cause(s3, capsys, fault, cause):  # noqa: F811
    s3.configure(**{fault: True})
    try:
        report = de.doctor(s3.new_location(), storage_options=s3.storage_options)
    finally:
        s3.reset()
    assert not report.ok
    assert cause in failures(report)["storage"]
    assert SECRET not in capsys.readouterr().out


def test_a_store_that_checks_and_then_writes_loses_the_race(tmp_path, monkeypatch):
    """It passes the probe that every writer makes, as that is no race."""
    create = LocalBackend.create
    barrier = threading.Barrier(4, timeout=60)

    def racy(backend, path, data):
        if not path.endswith("claim"):
            return create(backend, path, data)
        barrier.wait()
        return backend.replace(path, data)

    monkeypatch.setattr(LocalBackend, "create", racy)
    assert "to be 1, but got 4" in failures(de.doctor(tmp_path))["racing commits"]


def test_workers_with_another_release_fail(tmp_path, monkeypatch):
    releases = iter(["1.0", *["0.9"] * 8])
    real = doctor._versions
    monkeypatch.setattr(doctor, "_versions", lambda: real() | {"spark-de": next(releases)})
    monkeypatch.setattr(Context, "session", lambda _: "a session")
    monkeypatch.setattr(Context, "runner", lambda _: LocalRunner())
    monkeypatch.setattr(doctor._Trial, "_on_spark", lambda trial: trial._table)
    assert failures(de.doctor(tmp_path)) == {
        "workers": "Expected the workers' spark-de to be 1.0, but got 0.9."
    }


def test_a_store_that_never_answers_does_not_hold_up_the_report(tmp_path, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(doctor, "_SECONDS", 0.01)
    monkeypatch.setattr(doctor._Trial, "storage", lambda _: ended.wait(60))
    report = de.doctor(tmp_path)
    ended.set()
    assert "The minute ran out" in failures(report)["storage"]
