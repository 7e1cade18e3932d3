"""A mirror equals its table, and costs what has changed."""

import datetime
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.transforms import IdentityTransform

import spark_de as de
from spark_de.cli.main import main
from spark_de.interop.publish import record, tally
from spark_de.read.stitch import GroupReader
from spark_de.storage import Store
from tests.support import mirrors
from tests.support.mirrors import in_order
from tests.support.samples import make
from tests.support.servers.s3 import s3  # noqa: F401
from tests.support.tables import create, filled, filled_media, numbers, reopen

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


@pytest.fixture(params=mirrors.KINDS)
def mirror(request, tmp_path):
    return mirrors.KINDS[request.param](tmp_path)


@pytest.fixture
def table(path):
    return filled(path, 3, 3, 3)


def written(mirror, table, columns=None, where=None):
    """The rows that a call writes, or None if it commits nothing. The mirror must then equal the table."""
    before = mirror.commits() if mirror.exists() else 0
    result = mirror.publish(table, columns=columns, where=where)
    assert in_order(mirror.read()) == in_order(table.to_arrow(columns, where=where))
    assert mirror.commits() == before + result.committed
    assert result.snapshot_id == table.version and (not result.committed or mirror.shown() == table.version)
    return result.rows_written if result.committed else None


def test_only_the_groups_that_have_changed_are_written(mirror, table):
    columns = ["id", "v"]
    assert written(mirror, table, columns) == 9
    table.update({"v": "-1"}, where="id = 4")
    assert written(mirror, table, columns) == 3
    table.delete("id IN (0, 8)")
    assert written(mirror, table, columns) == 4
    table.delete("id = 1")
    assert written(mirror, table, columns) == 1
    table.append(numbers([9]))
    assert written(mirror, table, columns) == 1
    table.delete("true")
    assert written(mirror, table, columns) == 0


FREE = {
    "another column": lambda table: table.update({"w": "1"}),
    "the same values": lambda table: table.update({"v": "v + 0"}),
    "compaction": lambda table: table.compact(),
    "expiry": lambda table: table.expire_snapshots(retain_max=1),
    "new row ids": lambda table: table.materialize_deletion_vectors(),
    "an undone update": lambda table: table.restore(table.update({"v": "0"}).snapshot_id - 1),
}


@pytest.mark.parametrize("change", FREE.values(), ids=FREE)
def test_what_changes_no_published_row_commits_nothing(mirror, table, change, monkeypatch):
    table.delete("id = 4")
    written(mirror, table, ["id", "v"])
    files = mirror.files()
    change(table)
    assert (written(mirror, table, ["id", "v"]), mirror.files()) == (None, files)
    monkeypatch.setattr(GroupReader, "__init__", None)
    assert not mirror.publish(reopen(table), columns=["id", "v"]).committed


def test_a_compaction_beside_a_change_costs_only_the_change(mirror, path):
    table = create(path, "id int, p string, v int", partition_by="p")
    for start in range(0, 12, 2):
        table.append({"id": [start, start + 1], "p": ["ab"[start // 6]] * 2})
    written(mirror, table)
    table.compact()
    table.append({"id": [12], "p": ["a"]})
    assert (written(mirror, table), mirror.partition_by()) == (1, ["p"])
    table.update({"v": "1"}, where="id = 7")
    assert written(mirror, table) == 6


def test_no_two_rows_of_small_numbers_have_the_same_tally():
    rows = list(itertools.product([None, 0, 1, 2, 3], repeat=4))
    none = np.empty(0, np.uint64)
    columns = ({key: pa.array([value], pa.int32()) for key, value in enumerate(row)} for row in rows)
    assert len({tally.count(each, (), none).tally.checksum for each in columns}) == len(rows)


def test_a_filter_follows_its_own_columns_and_may_change(mirror, table):
    assert written(mirror, table, ["id"], "v % 2 = 0") == 5
    table.update({"v": "11"}, where="id = 1")
    assert written(mirror, table, ["id"], "v % 2 = 0") is None
    table.update({"v": "12"}, where="id = 1")
    assert written(mirror, table, ["id"], "v % 2 = 0") == 3
    assert written(mirror, table, ["id"], "id < 4") == 1
    assert written(mirror, table, ["id"], "false") == 0


def test_row_ids_follow_a_renumbering(mirror, table):
    table.delete("id = 0")
    written(mirror, table, ["id", "_ROW_ID"])
    table.materialize_deletion_vectors()
    assert written(mirror, table, ["id", "_ROW_ID"]) == 2


def test_the_schema_follows_in_the_same_commit(mirror, path):
    table = make(
        path, "id int, a string, s struct<x: int, y: int>", [(1, "a", {"x": 1, "y": 2})], [(2, "b", None)]
    )
    written(mirror, table)
    table.add_column("at", "timestamp_ntz")
    assert written(mirror, table) == 0
    table.update({"at": "TIMESTAMP_NTZ '2026-01-01 00:00:00'"}, where="id = 1")
    assert written(mirror, table) == 1
    table.rename_column("a", "b")
    table.add_column("a", "bigint")
    assert written(mirror, table) == (2 if isinstance(mirror, mirrors.Delta) else 0)
    table.alter_column("id", dtype="bigint")
    assert (written(mirror, table), mirror.read().schema.field("id").type) == (2, pa.int64())
    table.drop_column("s.x")
    table.add_column("s.x", "int")
    assert written(mirror, table) == 2
    table.drop_column("b")
    table.add_column("b", "string")
    assert written(mirror, table) == 2
    written(mirror, table, ["at", "id"])
    assert mirror.read().schema.names == ["at", "id"]


def test_vectors_become_arrays_and_blobs_wait_to_be_named(mirror, path):
    table = filled_media(path, 2)
    mirror.publish(table)
    assert in_order(mirror.read()) == [{"id": n, "v": n, "emb": [n, -n]} for n in range(2)]
    assert written(mirror, table, ["id", "image"]) == 2


def test_a_type_or_a_value_without_a_twin_is_refused_by_name(mirror, path):
    table = create(path, pa.schema({"id": pa.int32(), "at": pa.timestamp("ns")}))
    table.add_column("doc", "variant")
    table.append({"id": [1], "at": pa.array([1000], pa.timestamp("ns"))})
    with pytest.raises(de.Unsupported, match="`doc` holds a VARIANT"):
        mirror.publish(table)
    assert not mirror.exists()
    mirror.publish(table, columns=["at"])
    table.append({"id": [2], "at": pa.array([1], pa.timestamp("ns"))})
    with pytest.raises(de.InvalidInput, match="`at` has a time with nanoseconds"):
        mirror.publish(table, columns=["at"])
    assert mirror.read().to_pylist() == [{"at": datetime.datetime(1970, 1, 1, microsecond=1)}]


def test_partition_values_stay_what_they_are(mirror, path):
    values = [(1, "a b/%20=é", datetime.date(2026, 1, 2), True, 0.5), (2, None, None, None, None)]
    ddl = "id int, p string, day date, flag boolean, share double"
    table = make(path, ddl, values, values, partition_by=["p", "day", "flag", "share"])
    assert (written(mirror, table), mirror.partition_by()) == (4, ["p", "day", "flag"])
    mirror.optimize()
    table.update({"id": "id + 1"})
    assert written(mirror, table) == 4
    with pytest.raises(de.InvalidInput, match="partitioned by `p`"):
        mirror.publish(table, columns=["id"])


def test_an_empty_partition_value_never_becomes_null_in_delta(tmp_path):
    table = make(tmp_path / "table", "id int, p string", [(1, "a")], partition_by="p")
    first, second = mirrors.Delta(tmp_path / "first"), mirrors.Delta(tmp_path / "second")
    written(first, table)
    table.append({"id": [2], "p": [""]})
    with pytest.raises(de.InvalidInput, match="`p` is empty"):
        first.publish(table)
    assert (written(second, table), second.partition_by()) == (2, [])


def test_an_empty_table_gives_an_empty_mirror(mirror, path):
    table = create(path)
    assert (written(mirror, table), written(mirror, table)) == (0, None)
    table.append(numbers([1]))
    assert written(mirror, table) == 1


def test_the_owner_may_compact_and_vacuum_the_mirror(mirror, path):
    table = create(path, "id int, p int, v int", partition_by="p")
    for start in (0, 2):
        table.append({"id": [start, start + 1], "p": [0, 1]})
    written(mirror, table)
    mirror.optimize()
    mirror.vacuum()
    assert written(mirror, table) is None
    table.update({"v": "1"}, where="id = 0")
    assert written(mirror, table) == 2


CHANGES = {
    "an append": lambda mirror: mirror.append(numbers([1], w=1)),
    "a delete": lambda mirror: mirror.delete("id = 1"),
    "a whole file": lambda mirror: mirror.delete("id < 3"),
    "an update": lambda mirror: (
        mirror.delete("id = 1"),
        mirror.append(numbers([1], w=1)),
        mirror.optimize(),
    ),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_mirror_whose_rows_someone_else_has_changed_is_refused(mirror, table, change):
    written(mirror, table)
    change(mirror)
    theirs = in_order(mirror.read())
    with pytest.raises(de.InvalidInput, match="Someone else has changed .* its rows"):
        mirror.publish(table)
    assert in_order(mirror.read()) == theirs


def test_a_column_that_someone_else_has_added_is_not_lost(mirror, table):
    written(mirror, table)
    if isinstance(mirror, mirrors.Delta):
        write_deltalake(mirror.folder, numbers([], theirs=1).cast(THEIRS), mode="append", schema_mode="merge")
    else:
        mirror.table.update_schema().union_by_name(THEIRS).commit()
    with pytest.raises(de.InvalidInput, match="its columns"):
        mirror.publish(table)


THEIRS = pa.schema(dict.fromkeys(["id", "v", "theirs"], pa.int64()))


def test_a_table_that_another_has_made_is_refused(mirror, table, tmp_path):
    written(mirror, filled(tmp_path / "other", 1))
    with pytest.raises(de.InvalidInput, match="was not published from"):
        mirror.publish(table)


def test_a_target_must_be_vacant(table, tmp_path):
    write_deltalake(tmp_path / "theirs", numbers([1]))
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("mine")
    for target, message in [
        (tmp_path / "theirs", "was not published from"),
        (tmp_path / "theirs" / "inner", "lies in the Delta table"),
        (tmp_path / "notes", "holds other files"),
        (table.path, "holds other files"),
        (f"{table.path}/mirror", "lies in the Paimon table"),
    ]:
        with pytest.raises(de.InvalidInput, match=message):
            table.publish(target)


def test_wrong_arguments_are_named(table, tmp_path):
    catalog = mirrors.iceberg_catalog(tmp_path / "catalog")
    for target, options, message in [
        ("ml.x", {"format": "hudi"}, "must be 'delta' or 'iceberg'"),
        ("ml.x", {"format": "iceberg"}, "needs `catalog`"),
        ("ml.x", {"format": "delta", "catalog": catalog}, "is for Iceberg"),
        ("x", {"catalog": catalog}, "goes by its name"),
        ("ml.x", {"catalog": catalog, "storage_options": {"key": "k"}}, "its catalog's settings"),
        (tmp_path / "x", {"columns": ["nothing"]}, "nothing"),
        (tmp_path / "x", {"where": "_SEQUENCE_NUMBER > 1"}, "cannot use it"),
    ]:
        with pytest.raises(de.InvalidInput, match=message):
            table.publish(target, **options)
    assert not (tmp_path / "x").exists() and not catalog.list_namespaces()


def before_the_commit(monkeypatch, action):
    real = record.stage

    def stage(*arguments):
        monkeypatch.setattr(record, "stage", real)
        real(*arguments)
        action()

    monkeypatch.setattr(record, "stage", stage)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("is_newer", [True, False])
def test_of_two_publishers_at_once_one_commits(mirror, table, monkeypatch, is_first, is_newer):
    if not is_first:
        written(mirror, table)
    table.append(numbers([9]))

    def rival():
        if is_newer:
            table.append(numbers([10]))
        assert mirror.publish(reopen(table)).committed

    before_the_commit(monkeypatch, rival)
    assert not mirror.publish(table).committed
    assert written(mirror, table) is None
    assert len(mirror.files()) == 4 + is_newer


@pytest.mark.parametrize("upkeep", ["optimize", "vacuum"])
def test_upkeep_just_before_the_commit_leaves_the_mirror_right(mirror, table, monkeypatch, upkeep):
    written(mirror, table)
    table.update({"v": "-1"}, where="id = 0")
    before_the_commit(monkeypatch, getattr(mirror, upkeep))
    assert mirror.publish(table).committed
    assert written(mirror, table) is None


def test_an_adopted_table_gives_a_side_table_that_outlasts_the_sources_compaction(mirror, tmp_path):
    for ids in ([0, 1], [2, 3]):
        write_deltalake(tmp_path / "source", numbers(ids), mode="append")
    table = de.Table.adopt(tmp_path / "table", tmp_path / "source", key="id", local=True)
    table.with_column("twice", "v * 2")
    mirror.publish(table)
    assert in_order(mirror.read()) == [{"id": n, "twice": 2 * n} for n in range(4)]
    DeltaTable(tmp_path / "source").optimize.compact()
    DeltaTable(tmp_path / "source").update({"v": "7"}, predicate="id = 1")
    table.sync()
    assert not mirror.publish(table).committed
    table.detach()
    with pytest.raises(de.InvalidInput, match=r"is a side table.*columns=\['id', 'twice'\]"):
        mirror.publish(table)
    assert written(mirror, table, ["id", "twice"]) is None
    with pytest.raises(de.InvalidInput, match="without a key"):
        de.Table.adopt(tmp_path / "keyless", tmp_path / "source", local=True).publish(tmp_path / "other")


def test_a_purge_names_a_mirror_until_it_is_published_and_vacuumed(mirror, table):
    written(mirror, table, ["id", "v"])
    table.append(numbers([9]))
    table.update({"w": "1"})
    assert table.purge().blockers == ()
    assert "mirror" in table.purge("id = 4", dry_run=True).blockers[0]
    with pytest.raises(
        de.PurgeBlocked, match=r"mirror .* Publish again, as before with columns=\['id', 'v'\]"
    ):
        table.purge("id = 4")
    written(mirror, table, ["id", "v"])
    with pytest.raises(de.PurgeBlocked, match="1 of its files"):
        table.purge("id = 4")
    mirror.vacuum()
    assert table.purge("id = 4").blockers == ()
    assert not any(4 in pq.read_table(file)["id"].to_pylist() for file in mirror.files())
    shutil.rmtree(mirror.folder)
    assert table.purge("id = 5").blockers == ()


def test_a_purge_finds_the_files_of_a_first_publication_that_was_killed(mirror, table, monkeypatch):
    monkeypatch.setattr(record, "stage", None)
    with pytest.raises(TypeError):
        mirror.publish(table)
    with pytest.raises(de.PurgeBlocked, match="3 of its files"):
        table.purge("id = 4")


def test_a_delta_log_gets_checkpoints_and_may_lose_its_early_commits(table, tmp_path):
    mirror = mirrors.Delta(tmp_path)
    for number in range(12):
        table.update({"v": str(number)}, where="id = 4")
        written(mirror, table)
        for early in range(10) if number == 10 else ():
            (mirror.folder / "_delta_log" / f"{early:020}.json").unlink()
    assert len(list(Path(table.path, record.FOLDER).iterdir())) == 1
    assert DeltaTable(mirror.folder).protocol().min_reader_version == 1


def test_a_mirror_that_was_dropped_is_made_anew_and_one_that_was_moved_goes_on(table, tmp_path):
    mirror, moved = mirrors.Delta(tmp_path), mirrors.Delta(tmp_path / "moved")
    written(mirror, table)
    shutil.move(mirror.folder, moved.folder)
    assert written(mirror, table) == 9
    table.delete("id = 0")
    assert written(moved, table) == 2


def test_both_kinds_work_on_s3(s3, tmp_path):  # noqa: F811
    table = de.Table.create(s3.new_location(), "id int", storage_options=s3.storage_options, local=True)
    login = {
        "s3.endpoint": s3.endpoint,
        "s3.access-key-id": "a",
        "s3.secret-access-key": "b",
        "s3.region": "us-east-1",
    }
    catalog = mirrors.iceberg_catalog(tmp_path, warehouse=s3.new_location(), **login)
    target = s3.new_location()
    for ids in ([1], [2]):
        table.append({"id": ids})
        table.publish(target)
        table.publish("ml.ids", catalog=catalog)
    theirs = DeltaTable(target, storage_options=Store(target, s3.storage_options).native_s3_options(""))
    assert in_order(theirs.to_pyarrow_table()) == [{"id": 1}, {"id": 2}]
    assert in_order(catalog.load_table("ml.ids").scan().to_arrow()) == [{"id": 1}, {"id": 2}]
    with pytest.raises(de.PurgeBlocked) as blocked:
        table.purge("id = 1")
    assert len(blocked.value.blockers) == 2


def test_the_command_reports_to_a_scheduler(table, tmp_path, capsys):
    assert (
        main(
            ["publish", table.path, str(tmp_path / "delta"), "--columns", "id", "--where", "id < 2", "--json"]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["rows_written"] == 2
    mirror = mirrors.Iceberg(tmp_path)
    settings = [f"--iceberg-option={key}={value}" for key, value in mirror.catalog.properties.items()]
    assert main(["publish", table.path, mirror.name, "--iceberg-catalog", "ice", *settings]) == 0
    assert written(mirror, table) is None
    assert main(["publish", table.path, mirror.name, "--format", "iceberg"]) == 2


def test_neither_a_copy_nor_a_branch_takes_a_mirror_over(mirror, table, tmp_path):
    mirror.publish(table)
    copy = de.Table(shutil.copytree(table.path, tmp_path / "copy"), local=True)
    table.create_branch("try")
    for other, cause in (
        (copy, "is a copy"),
        (de.Table(table.path, branch="try", local=True), "branch 'main'"),
    ):
        other.update({"v": -1})
        with pytest.raises(de.InvalidInput, match=cause):
            mirror.publish(other)
    assert written(mirror, table) is None
    moved = de.Table(shutil.move(table.path, tmp_path / "moved"), local=True)
    moved.update({"v": -2}, where="id = 0")
    assert written(mirror, moved) == 3


def test_an_iceberg_column_that_was_dropped_and_added_again_is_another(table, tmp_path):
    mirror = mirrors.Iceberg(tmp_path)
    mirror.publish(table)
    kind = mirror.table.schema().find_type("w")
    mirror.table.update_schema().delete_column("w").commit()
    mirror.table.update_schema().add_column("w", kind).commit()
    with pytest.raises(de.InvalidInput, match="field ids"):
        mirror.publish(table)


def test_icebergs_latest_snapshot_keeps_no_bound_of_a_removed_file(path, tmp_path):
    table = make(path, "id INT, mail STRING")
    table.append({"id": [1, 2], "mail": ["ann@example.org", "bob@example.org"]})
    mirror = mirrors.Iceberg(tmp_path)
    mirror.publish(table)
    table.delete("id = 1")
    mirror.publish(table)
    entries = mirror.table.inspect.entries().to_pylist()
    assert [each["readable_metrics"]["mail"]["lower_bound"] for each in entries] == ["bob@example.org"]


def test_what_the_owner_has_set_is_kept_or_named(path, tmp_path):
    table = make(path, "id INT, s STRUCT<x: INT>, p STRING", partition_by="p")
    table.append({"id": [1], "p": ["a"]})
    delta, iceberg = mirrors.Delta(tmp_path), mirrors.Iceberg(tmp_path)
    delta.publish(table)
    iceberg.publish(table)
    DeltaTable(delta.folder).alter.set_column_metadata("id", {"comment": "theirs"})
    iceberg.table.update_schema().update_column("s", doc="theirs").commit()
    table.add_column("s.y", "int")
    assert written(delta, table) == written(iceberg, table) == 1
    assert DeltaTable(delta.folder).schema().fields[0].metadata == {"comment": "theirs"}
    assert iceberg.table.schema().find_field("s").doc == "theirs"
    with pytest.raises(de.InvalidInput, match="beside its partition columns"):
        delta.publish(table, columns=["p"])
    DeltaTable(delta.folder).alter.add_constraint({"small": "id < 5"})
    with pytest.raises(de.Unsupported, match=r"constraints\.small"):
        delta.publish(table)
    iceberg.table.update_sort_order().asc("id", IdentityTransform()).commit()
    with pytest.raises(de.InvalidInput, match="sorted by `id`"):
        iceberg.publish(table, columns=["s", "p"])


def test_a_list_of_floats_has_its_own_hash_in_any_batch():
    nan = np.array([0xFFC00123], np.uint32).view(np.float32)[0]
    lists = [None, [], [None], [np.nan], [0.0], [-0.0], [0.0, 0.0], [1.0, 2.0], [2.0, 1.0], [-1.0, -2.0]]
    values = pa.array(lists, pa.list_(pa.float32()))

    def checksum(column):
        return tally.count({0: column}, (), np.empty(0, np.uint64)).tally.checksum

    alone = [checksum(values[at : at + 1]) for at in range(len(values))]
    assert len(set(alone)) == len(lists)
    assert checksum(values) == sum(alone) % 2**64
    assert checksum(pa.ListArray.from_arrays([0, 1], np.array([nan]))) == alone[3]
