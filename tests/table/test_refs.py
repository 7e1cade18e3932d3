"""Tags, branches and restores against each other, against expiry and against interruptions."""

import errno
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.catalog.folder import FolderLog
from spark_de.commit.apply import manifests
from spark_de.commit.draft import drafted
from spark_de.commit.loop import commit
from spark_de.format.types import DataType, Field
from spark_de.ops import alter, append
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from spark_de.write.target import Target
from tests.support.faults import Fault, intercepted
from tests.support.tables import assert_sound, create, filled, meanwhile, numbers, reopen, tuples


def branch(table, name):
    return de.Table(table.path, branch=name, local=True)


def tags(table):
    return table.system_table("tags")["tag_name"].to_pylist()


def before(method, action):
    """Run `action` just before the first call of a method of the catalog."""
    real = getattr(FolderLog, method)
    pending = [action]

    def call(*arguments):
        if pending:
            pending.pop()()
        return real(*arguments)

    return mock.patch.object(FolderLog, method, call)


def test_a_commit_whose_files_were_removed_fails_and_leaves_the_table_whole(path):
    t = filled(path, 3)
    for statement in (
        lambda tx: tx.update({"v": 9}),
        lambda tx: tx.append(numbers([7])),
        lambda tx: tx.delete("id = 1"),
    ):
        tx = t.transaction()
        statement(tx)
        t.remove_orphan_files(older_than="0 s")
        with pytest.raises(de.CommitConflict, match="as an orphan"):
            tx.commit()
    assert t.version == 1
    assert_sound(t)


def test_an_update_whose_files_were_removed_runs_again(path):
    t = filled(path, 2)
    with meanwhile(lambda: reopen(t).remove_orphan_files(older_than="0 s")):
        t.update({"v": 9})
    assert tuples(t, "v") == [(9,), (9,)]


@pytest.mark.parametrize("options", [{}, {"row-tracking.enabled": False, "data-evolution.enabled": False}])
@pytest.mark.parametrize("where", ["w = 1", "true"])
def test_a_partition_delete_leaves_the_rows_that_it_did_not_see(path, options, where):
    t = create(path, options=options, partition_by=["w"])
    t.append(numbers([1], w=1))
    with meanwhile(lambda: reopen(t).append(numbers([2], w=1))):
        assert t.delete(where).rows_deleted == 1
    assert tuples(t, "id") == [(2,)]
    assert_sound(t)


@pytest.mark.parametrize("upkeep", ["compact", "materialize_deletion_vectors"])
def test_a_partition_delete_conflicts_once_its_rows_are_mixed_or_renumbered(path, upkeep):
    t = create(path, partition_by=["w"])
    t.append(numbers([0, 1], w=1))
    t.delete("id = 0")
    tx = t.transaction()
    tx.delete("w = 1")
    t.append(numbers([2], w=1))
    getattr(t, upkeep)()
    with pytest.raises(de.CommitConflict):
        tx.commit()
    assert sorted(tuples(t, "id")) == [(1,), (2,)]


def test_a_tag_that_loses_a_race_leaves_the_winners(path):
    t = filled(path, 1)
    t.overwrite(numbers([5]))

    def other():
        reopen(t).create_tag("gold", version=1)
        reopen(t).expire_snapshots(retain_max=1)

    with before("publish_tag", other):
        t.create_tag("gold", version=1)
    assert tuples(t, "id", version="gold") == [(0,)]


def test_of_two_creators_of_a_branch_one_wins_and_keeps_its_commits(path):
    t = filled(path, 1)

    def other():
        reopen(t).create_branch("b")
        branch(t, "b").append(numbers([9]))

    with before("publish_branch", other), pytest.raises(de.InvalidInput, match="already a branch"):
        t.create_branch("b")
    assert tuples(branch(t, "b"), "id") == [(0,), (9,)]
    assert len(tags(t)) == 1


@pytest.mark.parametrize("action", ["create_branch", "delete_branch"])
def test_an_interruption_at_any_call_leaves_no_branch_or_a_whole_one(tmp_path, action, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    for call in range(200):
        t = filled(tmp_path / str(call), 1)
        t.add_column("later", "int")
        t.append(numbers([1]))
        if action == "delete_branch":
            t.create_branch("b")
            branch(t, "b").append(numbers([9]))
        whole = [(0,), (1,), (9,)] if action == "delete_branch" else [(0,), (1,)]
        fault = Fault(call, "outage")
        with intercepted(fault), suppress(de.Error):
            getattr(t, action)("b")
        if "b" in context_of(t).log.branch_names():
            assert tuples(branch(t, "b"), "id") == whole
        else:
            with pytest.raises(de.NotFound):
                branch(t, "b").count()
            with suppress(de.InvalidInput):  # it finishes the first call's work, and finds the name taken
                t.create_branch("b")
            assert tuples(branch(t, "b"), "id") == [(0,), (1,)]
        if len(fault.calls) <= call:
            break
    assert 5 < call < 199


def test_a_branch_is_guarded_in_both_lines_for_as_long_as_it_lives(path):
    t = filled(path, 1)
    t.create_branch("b")
    (guard,) = tags(t)
    assert tags(branch(t, "b")) == [guard]
    with pytest.raises(de.InvalidInput, match=r"delete_branch\('b'\)"):
        t.delete_tag(guard)
    branch(t, "b").create_branch("child")
    t.delete_branch("b")
    assert tags(t) == [guard]
    t.delete_branch("child")
    assert tags(t) == []


def test_deleting_the_tag_that_a_branch_came_from_leaves_a_guard(path):
    t = filled(path, 1)
    t.create_tag("gold")
    t.create_branch("b", version="gold")
    t.delete_tag("gold")
    (guard,) = tags(t)
    assert guard in tags(branch(t, "b"))
    t.delete_branch("b")
    assert tags(t) == []


def test_the_next_commit_guards_a_branch_that_has_no_tag(path):
    t = filled(path, 1, 1)
    t.create_branch("b")
    t.overwrite(numbers([5]))
    branch(t, "b").append(numbers([7]))
    for tag in Path(path).glob("**/tag/tag-*"):
        tag.unlink()
    Path(path, "branch/branch-b/snapshot/snapshot-2").unlink()
    reopen(t).append(numbers([6]))
    assert tuples(t, "id", version=tags(t)[0]) == [(0,), (1,)]
    assert tags(branch(t, "b")) == tags(t)


def test_a_restore_that_races_compaction_and_expiry_loses_nothing(path):
    t = filled(path, 3)
    t.update({"v": 0})

    def other():
        reopen(t).compact()
        reopen(t).expire_snapshots(retain_max=1)

    with meanwhile(other), pytest.raises(de.NotFound):
        t.restore(1)
    assert tuples(t, "v") == [(0,)] * 3
    assert_sound(t)


def test_a_restore_brings_back_an_index_with_its_columns_type(path):
    t = create(path, "id int, x decimal(10, 2)")
    t.append({"id": [1, 2], "x": [Decimal("1.5"), Decimal("2.5")]})
    t.create_index("id")
    indexed = t.create_index("x").snapshot_id
    t.drop_index("x")
    t.drop_index("id")
    t.alter_column("x", dtype="decimal(12, 4)")
    t.restore(indexed)
    assert t.system_table("table_indexes")["index_field_name"].to_pylist() == ["id", "x"]
    assert t.schema.field("x").type == pa.decimal128(10, 2)
    assert t.count("x = 2.5") == 1


def test_a_restore_brings_the_schema_back(path):
    t = create(path, "id int, label string, s struct<a: int, b: int>")
    t.append({"id": [1], "label": ["paid for"], "s": [{"a": 1, "b": 2}]})
    schema = t.schema
    t.drop_column("label")
    t.drop_column("s.b")
    t.rename_column("id", "key")
    t.alter_column("key", dtype="long")
    t.add_column("label", "int")
    t.set_options({"target-file-row-num": "5"})
    later = t.append({"key": [2**40], "label": [7]}).snapshot_id
    t.restore(1)
    assert t.schema == schema and t.options["target-file-row-num"] == "5"
    assert tuples(t) == [(1, "paid for", {"a": 1, "b": 2})]
    t.add_column("new", "int")
    assert tuples(t, "new") == [(None,)]
    t.restore(later)
    assert tuples(t, "key", "label") == [(1, None), (2**40, 7)]
    assert_sound(t)


def test_an_append_of_wide_values_cannot_follow_a_restore_that_narrows_them(path):
    t = create(path, "id int")
    t.append({"id": [1]})
    t.alter_column("id", dtype="long")
    t.append({"id": [2]})
    with meanwhile(lambda: reopen(t).restore(1)), pytest.raises(de.CommitConflict, match="id"):
        t.append({"id": [2**40]})
    assert tuples(t) == [(1,)]


def test_a_restore_refuses_deletes_that_the_table_would_ignore(path):
    t = filled(path, 2)
    hidden = t.delete("id = 0").snapshot_id
    t.materialize_deletion_vectors()
    t.set_options({"deletion-vectors.enabled": False})
    with pytest.raises(de.InvalidInput, match="Turn them on"):
        t.restore(hidden)


@pytest.mark.parametrize("is_external", [True, False])
def test_expiry_deletes_no_file_that_is_not_the_tables(tmp_path, is_external):
    notes = tmp_path / "mine" / "bucket-0" / "notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("my notes")
    t = create(tmp_path / "t", options={} if is_external else {"data-file.path-directory": "../mine"})
    foreign = {"name": notes.name, "external_path": str(notes) if is_external else None}
    encode = manifests.encode_manifest

    def misdirected(entries):
        return encode([each._replace(file=each.file.changed(**foreign)) for each in entries])

    with mock.patch.object(manifests, "encode_manifest", misdirected):
        t.append(numbers([1]))
    reopen(t).overwrite(numbers([2]))
    assert reopen(t).expire_snapshots(retain_max=1).snapshots_expired == 1
    assert notes.exists()


def test_expiry_frees_a_full_disk_and_keeps_its_idempotency_keys(path):
    t = create(path)
    for n in range(3):
        t.overwrite(numbers([n]), idempotency_key=f"key {n}")

    def full(name, arguments, call):
        if name in ("open_output", "replace", "create"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return call()

    with intercepted(full), mock.patch("spark_de.storage.publish._obstacles", {}):
        assert reopen(t).expire_snapshots(retain_max=1).snapshots_expired == 2
    assert len(list(Path(path).rglob("data-*"))) == 1
    assert t.overwrite(numbers([0]), idempotency_key="key 0").snapshot_id == 1
    assert t.append(numbers([3])).snapshot_id == 4


def test_new_rows_with_a_new_column_follow_another_writers_schema(path):
    t = filled(path, 1)
    field = Field(-1, "mine", DataType("INT"))
    draft = drafted(context_of(t).state(), lambda state: alter.add_missing(state.schema, [field]))
    groups = append.write_local(Target(draft.store, draft.schema), numbers([1], mine=5), LocalRunner())
    t.add_column("theirs", "int")
    commit(append.new_rows(draft, groups, "append"), LocalRunner())
    assert tuples(t, "id", "theirs", "mine") == [(0, None, None), (1, None, 5)]
    assert t.count("mine = 5") == 1
