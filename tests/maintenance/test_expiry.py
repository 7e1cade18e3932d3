import json
import os
from datetime import datetime, timedelta
from unittest import mock

import pytest

import spark_de as de
from spark_de.catalog.folder import FolderLog
from spark_de.cli.main import main
from spark_de.format.options import SNAPSHOT_TIME
from spark_de.storage import Store
from spark_de.table.context import context_of
from tests.support.tables import assert_sound, create, filled, numbers, reopen, stored, tuples


def rewritten(path, times, **keywords):
    """Snapshot n holds the one row with id n."""
    t = create(path, **keywords)
    for n in range(1, times + 1):
        t.overwrite(numbers([n]))
    return t


def kept(t):
    return context_of(t).log.snapshot_ids()


def edit_snapshot(t, snapshot_id, **changes):
    path = context_of(t).log.snapshot_path(snapshot_id)
    context_of(t).log.store.replace(
        path, json.dumps(json.loads(context_of(t).log.store.read(path)) | changes).encode()
    )


@pytest.mark.parametrize(
    ("options", "arguments", "first"),
    [
        ({}, {}, 1),
        ({}, {"older_than": timedelta(0)}, 3),
        ({}, {"retain_max": 2}, 11),
        ({}, {"retain_min": 1}, 1),
        ({}, {"retain_min": 1, "older_than": "0 s"}, 12),
        ({"snapshot.num-retained.min": 3, "snapshot.time-retained": "0 s"}, {}, 10),
        ({"snapshot.num-retained.min": 3, "snapshot.num-retained.max": 5}, {}, 8),
        ({"snapshot.num-retained.min": 3, "snapshot.num-retained.max": 5}, {"retain_min": 7}, 6),
        ({"snapshot.expire.limit": 4}, {"retain_max": 1}, 5),
    ],
)
def test_retention_follows_paimons_options(tmp_path, options, arguments, first):
    t = rewritten(tmp_path, 12, options=options)
    assert t.expire_snapshots(**arguments).snapshots_expired == first - 1
    assert kept(t) == list(range(first, 13))
    assert tuples(reopen(t), "id", version=first) == [(first,)]
    assert sum("bucket" in path for path in stored(t)) == 13 - first
    assert (tmp_path / "snapshot" / "EARLIEST").read_text() == str(first)
    assert_sound(t)


def test_a_snapshots_age_counts_from_when_it_was_replaced(tmp_path):
    t = rewritten(tmp_path, 4)
    for day in (1, 2, 3):
        edit_snapshot(t, day, timeMillis=int(datetime(2020, 1, day).timestamp() * 1000))
    t.expire_snapshots(retain_min=1, older_than=datetime(2020, 1, 2, 12))
    assert kept(t) == [2, 3, 4]


@pytest.mark.parametrize(
    "arguments",
    [
        {"retain_min": 0},
        {"retain_max": True},
        {"retain_min": 3, "retain_max": 2},
        {"older_than": 7},
        {"older_than": "7"},
        {"older_than": timedelta(days=-1)},
    ],
)
def test_bad_retention_is_refused(tmp_path, arguments):
    with pytest.raises(de.InvalidInput, match=next(iter(arguments))):
        rewritten(tmp_path, 2).expire_snapshots(**arguments)


def test_a_dry_run_names_exactly_what_the_run_removes(tmp_path):
    t = filled(tmp_path, 2, 2, options={"data-evolution.row-sidecar.enabled": True})
    t.delete("id = 0")
    t.compact()
    before = stored(t)
    plan = t.expire_snapshots(retain_max=1, dry_run=True)
    assert stored(t) == before
    assert t.expire_snapshots(retain_max=1) == plan
    assert before - stored(t) == set(plan.paths)
    assert sum(path.endswith(".row") for path in plan.paths) == 2
    assert_sound(t)


def test_tags_branches_and_restored_files_outlive_their_snapshots(tmp_path):
    t = rewritten(tmp_path, 5)
    t.create_tag("one", version=1)
    t.create_branch("two", version=2)
    branch = de.Table(tmp_path, branch="two", local=True)
    branch.append(numbers([20]))
    t.restore(3)
    (guard,) = (name for name in context_of(t).log.tag_names() if name.startswith("restored-3"))
    with pytest.raises(de.InvalidInput, match="a restore brought back"):
        t.delete_tag(guard)
    t.expire_snapshots(retain_max=1)
    assert guard not in context_of(t).log.tag_names()
    assert (tuples(t, "id"), tuples(t, "id", version="one")) == ([(3,)], [(1,)])
    assert tuples(branch, "id") == [(2,), (20,)]
    assert sum("bucket" in path for path in stored(t)) == 4
    assert_sound(t)


def test_expiry_on_a_branch_spares_what_the_main_line_needs(tmp_path):
    t = filled(tmp_path, 2)
    t.create_branch("side")
    branch = de.Table(tmp_path, branch="side", local=True)
    branch.overwrite(numbers([9]))
    assert branch.expire_snapshots(retain_max=1).paths == ("branch/branch-side/snapshot/snapshot-1",)
    assert_sound(t)


def test_a_consumer_holds_snapshots_back_until_it_is_abandoned(tmp_path):
    t = rewritten(tmp_path, 5, options={"consumer.expiration-time": "1 d"})
    context_of(t).log.store.write("consumer/consumer-job", b'{"nextSnapshot": 3}')
    t.expire_snapshots(retain_max=1)
    assert kept(t) == [3, 4, 5]
    os.utime(tmp_path / "consumer" / "consumer-job", (0, 0))
    t.expire_snapshots(retain_max=1)
    assert kept(t) == [5]


@pytest.mark.parametrize("path", ["consumer/consumer-job", "tag/tag-x"])
def test_nothing_expires_while_something_that_may_need_it_is_unreadable(tmp_path, path):
    t = rewritten(tmp_path, 3)
    context_of(t).log.store.write(path, b"{")
    before = stored(t)
    with pytest.raises(de.CorruptTable, match=path):
        t.expire_snapshots(retain_max=1)
    assert stored(t) == before


def test_a_tag_made_while_expiry_runs_keeps_its_files(tmp_path):
    t, real = rewritten(tmp_path, 3), Store.delete

    def delete(store, path):
        if path == "snapshot/snapshot-1":
            reopen(t).create_tag("late", version=2)
        real(store, path)

    with mock.patch.object(Store, "delete", delete):
        t.expire_snapshots(retain_max=1)
    assert tuples(reopen(t), "id", version="late") == [(2,)]


def test_statistics_and_changelogs_go_with_their_last_snapshot(tmp_path):
    t, other = rewritten(tmp_path / "t", 3), rewritten(tmp_path / "other", 1)
    for path in stored(other):
        if path.startswith(("manifest", "bucket")):
            context_of(t).log.store.write(path, context_of(other).log.store.read(path))
    (changelog,) = (path for path in stored(other) if path.startswith("bucket"))
    edit_snapshot(
        t, 1, statistics="old", changelogManifestList=context_of(other).state().snapshot.delta_manifest_list
    )
    edit_snapshot(t, 2, statistics="shared")
    edit_snapshot(t, 3, statistics="shared")
    for name in ("old", "shared"):
        context_of(t).log.store.write(f"statistics/{name}", b"{}")
    assert changelog not in t.remove_orphan_files(older_than="0 s").paths
    t.expire_snapshots(retain_max=1)
    assert {"statistics/old", "statistics/shared", changelog} & stored(t) == {"statistics/shared"}


def test_idempotency_keys_outlive_expiry_when_another_engine_committed_last(tmp_path):
    t = create(tmp_path)
    t.append(numbers([1]), idempotency_key="once")
    t.append(numbers([2]))
    edit_snapshot(t, 2, properties=None)
    t.expire_snapshots(retain_max=1)
    assert kept(t) == [2, 3]
    assert t.append(numbers([1]), idempotency_key="once").rows_inserted == 0
    assert tuples(t, "id") == [(1,), (2,)]
    assert_sound(t)


def test_a_slow_commit_into_an_expired_number_is_withdrawn_and_made_again(tmp_path, monkeypatch):
    t, publish, create_file = filled(tmp_path, 1), FolderLog.publish_snapshot, Store.publish

    def expire_again(store, path, data):
        landed = create_file(store, path, data)
        reopen(t).expire_snapshots(retain_max=1)  # sees the stray snapshot
        return landed

    def slow(*arguments):
        monkeypatch.undo()
        for n in (1, 2):
            reopen(t).append(numbers([n]))
        reopen(t).expire_snapshots(retain_max=1)
        with mock.patch.object(Store, "publish", expire_again):
            return publish(*arguments)

    monkeypatch.setattr(FolderLog, "publish_snapshot", slow)
    assert t.append(numbers([3])).snapshot_id == 4
    assert tuples(t, "id") == [(0,), (1,), (2,), (3,)]
    assert_sound(t)


def test_a_stale_hint_does_not_lead_a_commit_onto_a_stray_snapshot(tmp_path):
    t = filled(tmp_path, 1)
    first = context_of(t).log.store.read("snapshot/snapshot-1")
    t.create_tag("holds its files")
    for n in (1, 2, 3):
        t.append(numbers([n]))
    t.expire_snapshots(retain_max=1)
    context_of(t).log.store.write("snapshot/snapshot-1", first)
    context_of(t).log.store.replace("snapshot/LATEST", b"1")
    assert t.append(numbers([4])).snapshot_id == 5
    assert t.count() == 5


def aged(t, days):
    """As if every commit had been made so many days ago."""
    then = datetime.now() - timedelta(days=days)
    for snapshot_id in kept(t):
        edit_snapshot(t, snapshot_id, timeMillis=int(then.timestamp() * 1000))
    return reopen(t)


@pytest.mark.parametrize(
    ("options", "days"),
    [
        ({}, 7),
        ({"snapshot.time-retained": "30 d"}, 30),
        ({"delta.deletedFileRetentionDuration": "interval 2 weeks 1 day"}, 15),
        ({"delta.logRetentionDuration": "30 days", "snapshot.time-retained": "10 d"}, 30),
    ],
)
def test_history_stays_for_seven_days_or_as_long_as_any_option_says(tmp_path, options, days):
    t = rewritten(tmp_path, 12, options=options)
    assert SNAPSHOT_TIME(t.options) == days * 86400  # the one option that Java reads
    assert aged(t, days - 0.1).expire_snapshots().snapshots_expired == 0
    assert aged(t, days + 0.1).expire_snapshots().snapshots_expired == 2


def test_a_table_that_states_no_retention_keeps_seven_days(tmp_path):
    t = rewritten(tmp_path, 12)
    t.set_options({"snapshot.time-retained": None})
    assert aged(t, 6.9).expire_snapshots().snapshots_expired == 0
    assert main(["expire", str(tmp_path)]) == 0 and len(kept(t)) == 12
    assert aged(t, 7.1).expire_snapshots().snapshots_expired == 2


def test_a_retention_that_cannot_be_read_is_refused(tmp_path):
    with pytest.raises(de.InvalidInput, match="interval 30 days"):
        create(tmp_path, options={"delta.logRetentionDuration": "a month"})
