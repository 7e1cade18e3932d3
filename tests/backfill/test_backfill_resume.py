import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import spark_de as de
from spark_de.backfill.executor import Executor
from tests.support.tables import assert_sound, filled, filled_media, numbers, tuples, with_slots


class Killed(BaseException):
    pass


class Model:
    """Dies when it meets a value."""

    def __init__(self, dies_at=None, result=lambda batch: pc.multiply(batch["v"], 10)):
        self.seen, self.dies_at, self.result = [], dies_at, result

    def __call__(self, batch):
        if self.dies_at in batch["v"].to_pylist():
            raise Killed
        self.seen += batch["v"].to_pylist()
        return self.result(batch)


CALL = {"inputs": ["v"], "dtype": "bigint", "version": "1", "batch_size": 2}


def killed(table, at, **keywords):
    with_slots(table, 1)
    with pytest.raises(Killed):
        table.backfill("x", Model(at), **CALL | keywords)
    return table


def resumed(table, **keywords):
    model = Model()
    table.backfill("x", model, **CALL | keywords)
    assert table.count("x = v * 10") == table.count()
    assert table.checkpoints() == []
    table.verify(deep=True)
    return model.seen


SCRIPT = """
import os, signal, sys
import pyarrow.compute as pc
import spark_de as de
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner

def slow(batch):
    with open(sys.argv[2], "a") as log:
        log.write("x")
    if os.path.getsize(sys.argv[2]) >= int(os.getenv("DIE_AT")):
        os.kill(os.getpid(), signal.SIGKILL)
    return pc.multiply(batch["v"], 10)

table = de.Table(sys.argv[1])
context_of(table).runner = lambda: LocalRunner(2)
table.backfill("x", slow, inputs=["v"], dtype="bigint", batch_size=10, checkpoint=True)
"""


@pytest.mark.parametrize("sizes", [[400], [100] * 4])
def test_a_killed_process_repeats_at_most_one_batch_a_worker(path, tmp_path, sizes, monkeypatch):
    table, log = filled(path, *sizes), tmp_path / "calls"
    for die_at, code in ((20, -9), (1000, 0)):
        monkeypatch.setenv("DIE_AT", str(die_at))
        assert subprocess.run([sys.executable, "-c", SCRIPT, path, log], timeout=120).returncode == code
    assert 40 < len(log.read_text()) <= 42
    assert tuples(table, "id", "x") == [(n, n * 10) for n in range(400)]
    assert table.checkpoints() == []


@pytest.mark.parametrize(("checkpoint", "left"), [(False, 4), (True, 6)])
def test_finished_work_is_kept(path, checkpoint, left):
    table = killed(filled(path, 4, 4, 4), 6, checkpoint=checkpoint)
    assert "x" not in table.schema.names
    assert resumed(table, checkpoint=checkpoint) == list(range(left, 12))
    assert_sound(table)


@pytest.mark.parametrize("overlaps", [False, True])
def test_the_same_work_is_kept_whether_or_not_a_task_reads_and_writes_on_other_threads(
    path, monkeypatch, overlaps
):
    monkeypatch.setattr(Executor, "_gains_by_overlap", lambda *given: overlaps)
    table = killed(filled(path, 4, 4, 4), 6)
    assert resumed(table) == list(range(4, 12))
    assert_sound(table)


def test_a_checkpoint_outlives_maintenance_and_schema_changes(path):
    table = killed(filled(path, *[2] * 6), 8)
    table.add_column("other", "string")
    table.append(numbers([12]))
    table.delete("id = 1")
    assert table.compact().snapshot_id == 9
    with pytest.warns(UserWarning, match="checkpoint of an unfinished backfill of `x` keeps snapshot 6"):
        table.expire_snapshots(retain_min=1, retain_max=1)
    assert any(table.checkpoints()[0]["id"] in each for each in table.health().advice)
    assert table.remove_orphan_files(older_than="0 s").paths == ()
    assert table.count(version=6) == 12
    assert resumed(table) == [8, 9, 10, 11, 12]
    table.expire_snapshots(retain_min=1, retain_max=1)
    assert table.history().num_rows == 1


@pytest.mark.parametrize("checkpoint", [False, True])
def test_blob_and_vector_outputs_resume_too(path, checkpoint):
    def media(batch):
        values = batch["v"].to_numpy()
        return [b"%d" % v for v in values], np.stack([values, values], 1)

    table, call = filled_media(path, 3, 3), {"inputs": ["v"], "version": "1", "batch_size": 1}
    with_slots(table, 1)
    with pytest.raises(Killed):
        table.backfill(["image", "emb"], Model(4, media), checkpoint=checkpoint, **call)
    table.set_options({"owner": "me"})
    model = Model(None, media)
    table.backfill(["image", "emb"], model, checkpoint=checkpoint, **call | {"batch_size": 3})
    assert model.seen == ([4, 5] if checkpoint else [3, 4, 5])
    assert tuples(table, "image", "emb") == [(b"%d" % n, [n, n]) for n in range(6)]


@pytest.mark.parametrize(("checkpoint", "again"), [(False, [0, 99, 2, 3]), (True, [99])])
def test_work_on_older_inputs_is_not_reused(path, checkpoint, again):
    table = killed(filled(path, 4, 4, 2), 8, checkpoint=checkpoint)
    table.update({"v": "99"}, where="id = 1")
    assert resumed(table, checkpoint=checkpoint) == [*again, 8, 9]


def test_rows_that_a_restore_brings_back_are_computed(path):
    table = filled(path, 4, 2)
    table.delete("id = 1")
    killed(table, 4).restore(2)
    assert resumed(table) == [1, 4, 5]


def test_another_version_starts_afresh_and_clears_the_old_checkpoint(path):
    table = killed(filled(path, 2, 2), 2, checkpoint=True)
    assert resumed(table, version="2", checkpoint=True) == [0, 1, 2, 3]


def test_a_changed_captured_value_starts_afresh(path):
    def scaled(factor):
        def call(batch):
            if factor == 3 and batch["v"][0].as_py() == 2:
                raise Killed
            return pc.multiply(batch["v"], factor)

        return call

    table = filled(path, 2, 2)
    with pytest.raises(Killed):
        table.backfill("w", scaled(3), inputs=["v"], checkpoint=True)
    assert len(table.checkpoints()) == 1
    table.backfill("w", scaled(5), inputs=["v"], checkpoint=True)
    assert table.count("w = v * 5") == 4


def test_steps_are_visible_at_once_and_not_committed_twice(path):
    table = killed(filled(path, *[2] * 5), 8, commit_every=4)
    assert (table.version, table.count("x = v * 10")) == (7, 8)
    assert resumed(table, commit_every=4) == [8, 9]
    assert table.version == 8
    assert_sound(table)


def test_steps_are_refused_where_resuming_could_apply_the_function_twice(path):
    with pytest.raises(de.InvalidInput, match="twice"):
        filled(path, 1).backfill("v", Model(), inputs=["v"], commit_every=1)


def test_damaged_checkpoint_files_are_computed_again(path):
    table = killed(filled(path, 2, 2), 2, checkpoint=True)
    for file in [*Path(path).glob("_spark_de/**/*.arrows"), *Path(path).glob("_spark_de/**/groups/*.json")]:
        file.write_bytes(file.read_bytes().replace(b"\x0a", b"\x0b")[:-1])
    assert resumed(table, checkpoint=True) == [0, 1, 2, 3]


def test_dropping_a_checkpoint_frees_its_snapshot_and_files(path):
    table = killed(filled(path, 2, 2), 2)
    (found,) = table.checkpoints()
    assert (found["columns"], found["function"], found["snapshot_id"]) == (["x"], "Model", 2)
    with pytest.raises(de.NotFound):
        table.drop_checkpoints(id="../..")
    assert table.drop_checkpoints(id=found["id"]) == 1
    assert len(table.remove_orphan_files(older_than="0 s").paths) == 1
    assert not list(Path(path).glob("consumer/*"))
    assert resumed(table) == [0, 1, 2, 3]


def with_model_of_the_day(given):
    if given["v"] == 2 or given["v"] == pa.array([2, 3]):
        assert os.environ["MODEL"] != "1", "this model cannot do that row"
    return int(os.environ["MODEL"]) if isinstance(given, dict) else [int(os.environ["MODEL"])] * len(given)


def run_with_model(table, monkeypatch, model, is_declared, **keywords):
    monkeypatch.setenv("MODEL", model)
    form = {"inputs": ["v"], "batch_format": keywords.pop("batch_format", "arrow")}
    if not is_declared:
        return table.backfill("w", with_model_of_the_day, **form, **keywords)
    table.define_column("w", with_model_of_the_day, **form)
    return table.refresh_columns({"w": with_model_of_the_day}, **keywords)


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize(("checkpoint", "expected"), [(False, [2, 2, 2, 2]), (True, [1, 1, 2, 2])])
def test_finished_work_is_reused_only_on_the_users_word(path, monkeypatch, is_declared, checkpoint, expected):
    table = with_slots(filled(path, 2, 2), 1)
    with pytest.raises(de.InvalidInput, match="cannot do that row"):
        run_with_model(table, monkeypatch, "1", is_declared)
    run_with_model(table, monkeypatch, "2", is_declared, checkpoint=checkpoint)
    assert (table.to_arrow()["w"].to_pylist(), table.checkpoints()) == (expected, [])


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize(("keeps", "expected"), [(False, [2, 2, 2, 2]), (True, [1, 1, 2, 2])])
def test_paid_answers_are_neither_reused_nor_bought_again_unasked(
    path, monkeypatch, is_declared, keeps, expected
):
    table = with_slots(filled(path, 4), 1)
    with pytest.raises(de.InvalidInput, match="cannot do that row"):
        run_with_model(table, monkeypatch, "1", is_declared, batch_format="row")
    with pytest.raises(de.InvalidInput, match="checkpoint=True to keep them.*drop_checkpoints"):
        run_with_model(table, monkeypatch, "2", is_declared, batch_format="row")
    if not keeps:
        table.drop_checkpoints()
    run_with_model(table, monkeypatch, "2", is_declared, batch_format="row", checkpoint=keeps)
    assert table.to_arrow()["w"].to_pylist() == expected


def test_deleting_a_branch_drops_its_checkpoints(path):
    table = filled(path, 2, 2)
    table.create_branch("try")
    killed(de.Table(path, branch="try", local=True), 2)
    assert (table.checkpoints(), table.remove_orphan_files(older_than="0 s").paths) == ([], ())
    table.delete_branch("try")
    assert sum("bucket" in each for each in table.remove_orphan_files(older_than="0 s").paths) == 1
