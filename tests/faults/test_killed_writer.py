"""A writer dies by SIGKILL after each of its changes to the store."""

import multiprocessing
import os
import shutil
import signal
from itertools import count

import spark_de as de
from spark_de.table.context import context_of
from tests.support.faults import WRITES, intercepted
from tests.support.tables import filled, numbers, tuples


def write(path):
    with de.Table(path, local=True).transaction(idempotency_key="job") as tx:
        tx.update({"v": "v + 10"})
        tx.delete("id = 0")
        tx.append(numbers([2]))


def write_and_die(path, after):
    changes = count()

    def around(name, arguments, call):
        result = call()
        if name in WRITES and name != "write" and next(changes) == after:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    context_of(de.Table(path, local=True)).log.store.check_writable()
    with intercepted(around):
        write(path)


def test_the_table_is_old_or_new_and_a_retry_commits_once(tmp_path):
    original = filled(tmp_path / "original", 2)
    old, new, outcomes = [(0, 0), (1, 1)], [(1, 11), (2, 2)], []
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "spark_de.table.table", "pandas", "fastavro"])
    for after in count():
        path = shutil.copytree(original.path, tmp_path / str(after))
        process = context.Process(target=write_and_die, args=(path, after), daemon=True)
        process.start()
        process.join(120)
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        t = de.Table(path, local=True)
        outcomes.append(tuples(t, "id", "v"))
        t.remove_orphan_files(older_than="0 s")
        t.verify(deep=True)
        write(path)
        assert (t.version, tuples(t, "id", "v")) == (2, new)
    # It is new after the snapshot, after its hint and after the key's receipt.
    assert outcomes == [old] * (len(outcomes) - 3) + [new] * 3
    assert len(outcomes) > 10
