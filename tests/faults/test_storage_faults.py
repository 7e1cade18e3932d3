"""A fault at every storage call of every operation leaves the old table or the new one."""

import os
import shutil
import threading
import time
from unittest import mock

import pyarrow as pa
import pytest

import spark_de as de
from spark_de import tasks
from spark_de.table.context import context_of
from tests.support.faults import WRITES, Fault, intercepted
from tests.support.tables import MEDIA, VECTOR_FILES, create, filled, media, numbers, tuples, vectors


def rows(ids, p):
    return media(ids).append_column("p", [[p] * len(ids)])


def rebased(t):
    """Staged at snapshot 4, so the compaction in snapshot 6 has moved its range."""
    with mock.patch.object(context_of(t), "writable_state", lambda: context_of(t).state(4)):
        tx = t.transaction()
    tx.update({"v": "50"}, where="id = 2")
    tx.delete("id = 3")
    tx.commit()


OPERATIONS = {
    "append": lambda t: t.append(rows([9], "b"), idempotency_key="k"),
    "overwrite": lambda t: t.overwrite(numbers([9], p="a"), dynamic=True),
    "update": lambda t: t.update_by_row_id(
        pa.table({"_ROW_ID": [1], "v": [7], "image": [b"x"], "emb": vectors([7])})
    ),
    "delete": lambda t: t.delete("id = 1"),
    "rebase": rebased,
    "compact": lambda t: t.compact(),
    "materialize": lambda t: t.materialize_deletion_vectors(),
    "reassign": lambda t: t.reassign_row_id(),
    "restore": lambda t: t.restore(2),
    "alter": lambda t: t.rename_column("v", "x"),
    "tag": lambda t: t.create_tag("new"),
    "branch": lambda t: t.create_branch("new"),
    "expire": lambda t: t.expire_snapshots(retain_max=1),
    "orphans": lambda t: t.remove_orphan_files(older_than="0 s"),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    options = VECTOR_FILES | {"manifest.merge-min-count": 3}
    t = create(tmp_path_factory.mktemp("original"), MEDIA + ", p STRING", options, partition_by=["p"])
    t.append(rows([0, 1], "a"))
    t.append(rows([2, 3], "a"))
    t.append(numbers([4], p="b"))
    t.delete("id = 0")
    t.append(numbers([5], p="a"))
    t.compact()
    t.update({"v": "-1"}, where="id = 5")
    t.transaction().append(numbers([8], p="b"))
    return t.path


@pytest.fixture(autouse=True)
def quick_and_repeatable(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    # Only in this thread: others, such as those of a Spark session, would spin.
    me, sleep = threading.get_ident(), time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: threading.get_ident() == me or sleep(seconds))
    monkeypatch.setattr(tasks, "cpu_count", lambda: 1)


def seen(path):
    t = de.Table(path, local=True)
    return t.version, t.to_arrow([*t.schema.names, "_ROW_ID"]).to_pydict()


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_table_is_old_or_new_and_whole(original, tmp_path, name):
    path = tmp_path / "t"

    def run(fault):
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(original, path, copy_function=os.link)  # no file is ever changed in place
        with intercepted(fault):
            OPERATIONS[name](de.Table(path, local=True))

    run(Fault())  # the first write probes the file system
    run(counted := Fault())
    old, new = seen(original), seen(path)
    assert set(counted.calls) & set(WRITES)
    for at, call in enumerate(counted.calls):
        for mode in ("before", "after", "outage") if call in WRITES else ("before",):
            try:
                run(Fault(at, mode))
                allowed = [new]
            except de.StorageError as error:
                allowed = [old, new] if "Cannot tell" in str(error) else [old]
            assert seen(path) in allowed, (at, call, mode)
            de.Table(path, local=True).verify()
            for branch in context_of(de.Table(path, local=True)).log.branch_names():
                assert de.Table(path, local=True, branch=branch).verify().live_rows == 5


@pytest.mark.parametrize("mode", ["after", "outage"])
def test_rows_are_there_once_if_the_store_saves_the_snapshot_and_then_raises(tmp_path, mode):
    t, fault = filled(tmp_path), Fault(0, mode)

    def around(name, arguments, call):
        return fault(name, arguments, call) if fault.calls or name == "create" else call()

    tx = t.transaction(idempotency_key="load")
    tx.append(numbers([1, 2, 3]))
    with intercepted(around):
        if mode == "after":
            assert tx.commit().snapshot_id == 1
        else:
            with pytest.raises(de.StorageError, match="Cannot tell whether snapshot 1 was saved"):
                tx.commit()
    tx.abort()
    t.append(numbers([1, 2, 3]), idempotency_key="load")
    assert tuples(t, "id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("hint", [None, b"1", b"", b"nonsense"])
def test_stale_or_missing_hints_change_nothing(tmp_path, hint):
    t = filled(tmp_path, *[1] * 7)
    for name in ("LATEST", "EARLIEST"):
        (tmp_path / "snapshot" / name).unlink()
        if hint is not None:
            (tmp_path / "snapshot" / name).write_bytes(hint)
    assert t.append(numbers([7])).snapshot_id == 8
    assert t.expire_snapshots(retain_max=1).snapshots_expired == 7
    assert t.count() == 8
