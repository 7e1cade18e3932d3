"""A key, or a stream's batch, commits once, however long ago that was."""

from unittest import mock

import pytest

import spark_de as de
from spark_de.catalog.folder import FolderLog
from spark_de.commit import history, writers
from spark_de.commit.change import Writer
from spark_de.commit.rerun import run_statement
from spark_de.ops import append
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from spark_de.write.target import Target
from tests.support.tables import create, filled, numbers, reopen, tuples


@pytest.fixture(autouse=True)
def short_memory(monkeypatch):
    monkeypatch.setattr(history, "_KEYS", 2)
    monkeypatch.setattr(history, "_LINEAGE", 2)


def forget(table):
    """Push every key so far out of the snapshots' notes, and expire the snapshots."""
    for _ in range(4):
        table.delete("id = -1", idempotency_key=f"later than {table.version}")
    table.expire_snapshots(retain_max=1)
    table.remove_orphan_files(older_than="0 s")


def append_as(table, writer, ids):
    def stage(state, kept):
        groups = append.write_local(Target(state.store, state.schema), numbers(ids), LocalRunner())
        return append.new_rows(state, groups, "append")

    return run_statement(context_of(table).state(), stage, LocalRunner(), writer=writer).result


def test_a_key_outlives_the_notes_and_the_snapshots(path):
    t = create(path)
    t.append(numbers([1]), idempotency_key="first")
    forget(t)
    t.purge()
    again = t.append(numbers([1]), idempotency_key="first")
    assert (again.snapshot_id, again.rows_inserted) == (1, 0)
    t.append(numbers([2]), idempotency_key="second")
    assert tuples(t, "id") == [(1,), (2,)]


def test_a_keyed_statement_that_changed_nothing_changes_nothing_when_it_is_replayed(path):
    t = filled(path, 1)
    t.delete("id = 5", idempotency_key="clean-up")
    t.append(numbers([5]))
    t.delete("id = 5", idempotency_key="clean-up")
    assert tuples(t, "id") == [(0,), (5,)]


def test_a_branch_knows_the_keys_from_before_it_began_and_no_others(path):
    t = create(path)
    t.append(numbers([1]), idempotency_key="shared")
    t.create_branch("b")
    t.append(numbers([2]), idempotency_key="main's")
    branch = de.Table(path, branch="b", local=True)
    forget(branch)
    branch.append(numbers([1]), idempotency_key="shared")
    branch.append(numbers([2]), idempotency_key="main's")
    assert tuples(branch, "id") == [(1,), (2,)]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("step", [(FolderLog, "publish_snapshot"), (writers, "confirm")])
def test_a_commit_that_was_killed_halfway_is_neither_lost_nor_repeated(path, step):
    t = filled(path, 1)
    with mock.patch.object(*step, side_effect=Killed), pytest.raises(Killed):
        t.append(numbers([1]), idempotency_key="night")
    for number in range(3):
        reopen(t).delete("id = -1", idempotency_key=f"other {number}")
    reopen(t).append(numbers([1]), idempotency_key="night")
    assert tuples(t, "id") == [(0,), (1,)]


def test_a_commit_whose_outcome_nothing_tells_any_more_is_refused(path):
    t = filled(path, 1)
    with mock.patch.object(writers, "confirm", side_effect=Killed), pytest.raises(Killed):
        t.append(numbers([1]), idempotency_key="night")
    forget(t)
    with pytest.raises(de.Error, match="nothing tells whether it landed"):
        t.append(numbers([1]), idempotency_key="night")
    assert tuples(t, "id") == [(0,), (1,)]


def test_a_named_stream_with_a_new_checkpoint_drops_no_batch(path):
    t = create(path)
    for query, batch, row in [("old", 0, 1), ("old", 1, 2), ("old", 1, 2), ("new", 0, 3), ("new", 1, 4)]:
        append_as(t, writers.stream_writer(context_of(t).log, "loader", query, batch), [row])
    assert tuples(t, "id") == [(1,), (2,), (3,), (4,)]


def test_a_stream_that_is_stored_under_its_bare_name_replays_its_last_batch_once(path):
    t = create(path)
    append_as(t, Writer("loader", 5), [1])
    for batch, row in [(5, 1), (6, 2), (6, 2)]:
        append_as(t, writers.stream_writer(context_of(t).log, "loader", "query", batch), [row])
    assert tuples(t, "id") == [(1,), (2,)]
