import json
import os
import shutil
import struct
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.catalog.folder import FolderLog
from spark_de.cli.main import main
from tests.support.erasure import COLUMNS, MARKER, REQUIRED, decoded, holders, person, planted, required
from tests.support.faults import WRITES, intercepted
from tests.support.samples import make, rows
from tests.support.servers.s3 import s3  # noqa: F401
from tests.support.tables import VECTOR_FILES, assert_sound, files_written, meanwhile, reopen, stored

pytestmark = pytest.mark.filterwarnings("ignore:The function failed")

WHERE = f"email = '{MARKER}'"


def others(table):
    return sorted(rows(table, where=f"not {WHERE}"))


def blocked(table, where=WHERE):
    """The result of a purge that something keeps from being complete."""
    with pytest.raises(de.PurgeBlocked, match="not complete") as caught:
        table.purge(where)
    assert all(each in str(caught.value) for each in caught.value.blockers)
    return caught.value.result


def test_no_file_holds_a_purged_row(path):
    table = planted(path, {"data-evolution.row-sidecar.enabled": True})
    table.update({"label": "email"})
    table.restore(table.version - 1)
    table.restore(table.version - 1)
    before = others(table)
    places = holders(path)
    for kind in (".parquet", ".row", ".blob", "index/", "manifest/", "errors/", "checkpoints/"):
        assert any(kind in each for each in places), kind
    result = table.purge(WHERE)
    assert holders(path) == []
    assert (result.rows_deleted, result.blockers, result.checkpoints_dropped) == (1, (), 1)
    assert "Time travel before" in result.notice
    assert sorted(rows(table)) == before
    assert rows(table, ["id"], where="email = 'p2@keep.org'") == [(2,)]
    assert (("btree", 5)) in rows(table.system_table("table_indexes").select(["index_type", "row_count"]))
    assert rows(table.take(table.backfill_errors("score")["_ROW_ID"], ["id"])) == [(2,)]
    assert_sound(table)
    with pytest.raises(de.NotFound):
        table.to_arrow(version=2)


def test_what_ordinary_upkeep_leaves_is_erased_without_a_filter(path):
    table = planted(path)
    table.delete(WHERE)
    table.materialize_deletion_vectors()
    table.compact()
    table.remove_orphan_files(older_than="0 s")
    assert holders(path) and table.health().leftovers
    table.purge()
    assert holders(path) == []
    table.purge()
    version = table.version
    assert table.purge().paths == () and table.version == version
    assert table.health().leftovers == ("error reports of backfills: 1",)  # of a row that is still there


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.update({"email": "'new'", "about.note": "null", "photo": "null"}, where="id = 1"),
        lambda t: [t.drop_column(name) for name in ("email", "about.note", "photo")],
    ],
)
@pytest.mark.parametrize("options", [{}, {"data-evolution.nested-field.enabled": True}])
def test_replaced_and_dropped_values_are_erased_and_row_ids_stay(path, change, options):
    table = make(path, COLUMNS, [person(0), person(1, MARKER)], options=options)
    change(table)
    before = rows(table, [*table.schema.names, "_ROW_ID"])
    table.purge()
    assert holders(path) == []
    assert rows(table, [*table.schema.names, "_ROW_ID"]) == before
    assert_sound(table)


def test_a_filter_finds_earlier_values_and_spares_other_groups(path):
    options = {"global-index.column-update-action": "IGNORE"}
    groups = [person(0), person(1, MARKER)], [person(2), person(3, MARKER)], [person(4), person(5)]
    table = make(path, COLUMNS, *groups, options=options)
    table.create_index("email")
    table.backfill(
        "score", lambda row: int(row["email"]), inputs=["email"], batch_format="row", on_error="null"
    )
    table.update({"email": "'new'", "about": "null", "photo": "null"}, where="id = 1")
    table.delete("id in (3, 5)")
    result = table.purge(WHERE)
    assert holders(path) == []
    assert (result.rows_deleted, result.groups_rewritten, table.health().hidden_rows) == (0, 2, 2)
    assert rows(table, ["id", "_ROW_ID"]) == [(0, 0), (1, 1), (2, 2), (4, 4)]
    messages = table.backfill_errors("score")["message"].to_pylist()
    assert len(messages) == 4 and not any("keep.org" in each for each in messages)


def test_a_partitions_folder_and_external_files_go_too(tmp_path):
    options = {"data-file.external-paths": (tmp_path / "far").as_uri()}
    table = make(
        tmp_path / "t", COLUMNS, [person(0), person(1, MARKER)], partition_by="email", options=options
    )
    table.set_options({"data-file.external-paths.strategy": "round-robin"})
    table.append({"id": [2], "email": [MARKER]})
    assert any(each.startswith("far/") for each in holders(tmp_path))
    table.purge(WHERE)
    assert holders(tmp_path) == []
    assert rows(table) == [person(0)]


def test_a_file_in_a_former_external_path_is_a_blocker(tmp_path):
    key = "data-file.external-paths"
    options = {key: (tmp_path / "old").as_uri(), f"{key}.strategy": "round-robin"}
    table = make(tmp_path / "t", COLUMNS, [person(0), person(1, MARKER)], options=options)
    table.append({"id": [2], "email": ["p2@keep.org"]})
    table.set_options({key: (tmp_path / "new").as_uri()})
    planned = table.purge(WHERE, dry_run=True)
    done = blocked(table)
    assert planned.blockers == done.blockers
    assert len(done.blockers) == len(holders(tmp_path)) == 2  # the Parquet file and the BLOB file
    for blocker, holder in zip(done.blockers, holders(tmp_path), strict=True):
        assert holder in blocker


def test_a_dry_run_lists_what_then_goes(path):
    table = planted(path)
    table.create_tag("audit", version=1)
    before = stored(table)
    planned = table.purge(WHERE, dry_run=True)
    assert stored(table) == before and planned.rows_deleted == 1
    done = blocked(table)
    assert planned.blockers == done.blockers
    gone = {each for each in before - stored(table) if not each.startswith(("_spark_de", "consumer"))}
    assert {each for each in planned.paths if not each.startswith("_spark_de")} == gone


def test_tags_branches_and_consumers_stay_and_are_named(path):
    table = planted(path)
    table.create_tag("audit")
    table.create_branch("trial")
    consumer = Path(path, "consumer/consumer-flink")
    consumer.write_text(json.dumps({"nextSnapshot": 2}))
    assert [each.partition(":")[0] for each in blocked(table).blockers] == [
        "tag 'audit'",
        "branch 'trial'",
        "consumer 'flink'",
    ]
    assert table.count(WHERE, version="audit") == table.count(WHERE, version=2) == 1
    assert de.Table(path, branch="trial", local=True).count(WHERE) == 1
    table.delete_tag("audit")
    table.delete_branch("trial")
    consumer.unlink()
    assert table.purge(WHERE).blockers == ()
    table.create_tag("clean")
    assert table.purge(WHERE).blockers == ()
    assert holders(path) == []


def test_an_adopted_source_is_named_and_left_alone(tmp_path):

    (tmp_path / "source").mkdir()
    pq.write_table(pa.table({"email": [MARKER, "b"]}), tmp_path / "source/a.parquet")
    table = de.Table.adopt(tmp_path / "t", tmp_path / "source", key="email", local=True)
    (blocker,) = blocked(table).blockers
    assert blocker.startswith("adopted source")
    assert rows(table) == [("b",)]
    table.detach()
    assert table.purge(WHERE).blockers == ()
    assert holders(tmp_path) == ["source/a.parquet"]


def test_declared_columns_stay_as_fresh_as_they_were(path):
    table = make(path, "id int, email string", [(0, "a"), (1, MARKER), (2, "c")], [(3, "d")])
    table.define_column("loud", "upper(email)")
    table.refresh_columns()
    (old_sheet, _) = sorted(Path(path).glob("_spark_de/fingerprints/*/*"))
    table.update({"email": "'changed'"}, where="id = 2")
    table.purge(WHERE)
    assert not old_sheet.exists()
    assert table.stale_columns()["loud"].rows == 1
    assert table.refresh_columns().rows_updated == 1
    table.purge("id = 0")
    assert table.stale_columns() == {}


def test_a_purge_that_is_killed_at_any_write_can_run_again(tmp_path):
    class Killed(BaseException):
        pass

    original = planted(tmp_path / "original")
    before = others(original)
    calls = []

    def dying_at(number):
        def around(name, arguments, call):
            calls.append(name in WRITES)
            if sum(calls) > number:
                raise Killed
            return call()

        calls.clear()
        return intercepted(around)

    for number in range(0, 1000, 7):
        folder = shutil.copytree(original.path, tmp_path / str(number))
        table = de.Table(folder, local=True)
        try:
            with dying_at(number):
                table.purge(WHERE)
            break
        except Killed:
            pass
        table = reopen(table)
        assert others(table) == before
        try:
            table.purge(WHERE)
        except de.PurgeBlocked:  # by the files that the killed one had yet to commit
            table.remove_orphan_files(older_than="0 s")
            table.purge(WHERE)
        assert holders(folder) == [], number
        assert sorted(rows(table)) == before
    assert 40 < number < 990


def test_other_writers_keep_their_rows_and_cannot_bring_the_bytes_back(path):
    table = make(path, COLUMNS, [person(0), person(1, MARKER)])
    transaction = reopen(table).transaction()
    transaction.update({"email": "upper(email)"}, where="id = 0")
    with meanwhile(lambda: None, lambda: reopen(table).append({"id": [7]})):
        (blocker,) = blocked(table).blockers
    assert blocker.startswith("uncommitted files: 1")
    with pytest.raises(de.CommitConflict):
        transaction.commit()
    assert table.purge(WHERE).blockers == ()
    assert holders(path) == []
    assert sorted(rows(table, ["id"])) == [(0,), (7,)]


def test_a_write_that_is_about_to_commit_keeps_its_files(path):
    table = make(path, COLUMNS, [person(0), person(1, MARKER)])
    publish = FolderLog.publish_snapshot
    purges = []

    def after_a_purge(log, *arguments):
        if not purges:
            purges.append(None)
            purges.append(blocked(reopen(table), "id = 99"))
        return publish(log, *arguments)

    table.purge()
    with mock.patch.object(FolderLog, "publish_snapshot", after_a_purge):
        table.append({"id": [7], "photo": [b"new"]})
    assert purges[1].files_removed == 0
    assert rows(table, ["id", "photo"])[2:] == [(7, b"new")]
    assert_sound(table)


def test_an_old_file_that_no_snapshot_names_is_erased(path):
    table = make(path, COLUMNS, [person(0)])
    table.transaction().append({"id": [1], "email": [MARKER]})
    assert blocked(table) and holders(path)
    for file in Path(path).rglob("data-*"):
        os.utime(file, (0, 0))
    assert table.purge(WHERE).blockers == ()
    assert holders(path) == []


def test_the_command_says_that_time_travel_has_ended(path, capsys):
    make(path, COLUMNS, [person(0), person(1, MARKER)])
    assert main(["purge", path, "--where", WHERE, "--dry-run"]) == 0
    assert ".blob" in capsys.readouterr().out and holders(path)
    assert main(["purge", path, "--where", WHERE]) == 0
    assert "Time travel before snapshot 4 has ended" in capsys.readouterr().out
    assert holders(path) == []


def test_the_command_fails_while_a_blocker_holds_the_bytes(path, capsys):
    table = make(path, COLUMNS, [person(0), person(1, MARKER)])
    table.create_tag("before")
    assert main(["purge", path, "--where", WHERE, "--dry-run"]) == 0
    capsys.readouterr()
    assert main(["purge", path, "--where", WHERE, "--json"]) == 1
    (blocker,) = json.loads(capsys.readouterr().out)["blockers"]
    assert blocker.startswith("tag 'before'") and holders(path)
    table.delete_tag("before")
    assert main(["purge", path, "--where", WHERE]) == 0
    assert holders(path) == []


def test_a_replaced_value_is_erased_though_compaction_would_wait_for_more_files(path):
    table = make(path, "id int, email string", [(0, "p0@keep.org"), (1, MARKER)])
    table.set_options({"compaction.min.file-num": "5"})
    table.update({"email": "'gone'"}, where=WHERE)
    assert table.purge().blockers == ()
    assert holders(path) == []
    assert rows(table) == [(0, "p0@keep.org"), (1, "gone")]


def test_dropped_vectors_in_a_file_that_cannot_be_rewritten_are_a_blocker(path, monkeypatch):
    schema = "id int, v vector<float, 1>, w vector<float, 1>"
    table = make(path, schema, [(0, [1.0], [2.0])], options={"vector.file.format": "parquet"})
    table.drop_column("w")
    with monkeypatch.context() as patch:
        patch.setattr("spark_de.maintenance.plan.writes_vector_files", lambda schema: False)
        for result in (table.purge(dry_run=True), blocked(table, None)):
            (blocker,) = result.blockers
            assert "cannot write anew" in blocker
    assert table.purge().blockers == ()


def test_blobs_on_an_object_store_are_copied_in_few_requests(s3):  # noqa: F811
    values = [(n, b"image %d" % n, [b"a", None, b"%d" % n]) for n in range(300)]
    table = make(
        s3.new_location(), "id int, image blob, shots array<blob>", values, storage_options=s3.storage_options
    )
    s3.reset()
    table.purge("id = 0")
    assert s3.counts()["GET"] < 150
    assert rows(table) == values[1:]
    assert_sound(table)


@pytest.mark.parametrize("options", [{}, VECTOR_FILES])
def test_a_purge_moves_no_row_and_blanks_columns_that_cannot_be_null(path, options):
    table = make(path, REQUIRED, [required(0), required(1, MARKER), required(2)], options=options)
    table.create_index("email")
    before = rows(table, [*table.schema.names, "_ROW_ID"], where="id != 1")
    assert table.purge(WHERE).groups_rewritten == 1
    assert holders(path) == []
    assert rows(table, [*table.schema.names, "_ROW_ID"]) == before
    assert (table.count("email = ''"), table.count("id = 0")) == (0, 1)
    assert not any("range groups" in each for each in table.health().leftovers)
    assert not any(struct.pack("<f", 1001.5) in decoded(file) for file in Path(path).rglob("data-*"))
    table.compact()
    assert_sound(table)


def test_a_later_purge_writes_only_the_files_that_have_a_deleted_value(path):
    table = make(path, COLUMNS, map(person, range(6)), options={"blob.target-file-size": "1 b"})
    blobs = {each for each in stored(table) if each.endswith(".blob")}
    table.purge("id = 1")
    assert len(blobs - stored(table)) == 1
    table.backfill("new", lambda batch: batch["id"], inputs=["id"], dtype="int")
    with files_written() as names:
        assert table.purge().groups_rewritten == 0
    assert names == []


def test_a_statement_that_read_a_row_before_its_purge_cannot_store_it_again(path):
    table = make(path, COLUMNS, [person(0), person(1, MARKER)])

    def purge_beside_it():
        with pytest.raises(de.PurgeBlocked, match="uncommitted"):
            reopen(table).purge(WHERE)

    with meanwhile(purge_beside_it):
        table.update({"label": "email"})
    assert holders(path) == []
    assert rows(table, ["label"]) == [("p0@keep.org",)]


def test_a_row_that_a_restore_brings_back_meanwhile_is_not_blanked(path):
    table = make(path, COLUMNS, [person(0), person(1)])
    table.delete("id = 1")
    with meanwhile(lambda: reopen(table).restore(1)):
        table.purge()
    assert rows(table) == [person(0), person(1)]
