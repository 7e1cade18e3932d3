"""Whatever holds row ids follows the rows that upkeep or a sync has moved."""

import shutil

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.columns.staleness import Staleness
from spark_de.table.context import context_of
from tests.support.clusters import Cluster, on
from tests.support.samples import make, rows
from tests.support.sources import write_file
from tests.support.tables import assert_sound, groups, meanwhile, reopen, stored, with_slots

IDS = [1, 2, 3, 4, 5, 6]


class Moving:
    """A table of the columns `id`, `v` and `p`, and a way to give its rows new ids."""

    def __init__(self, kind, folder):
        self._kind = kind
        self._source = folder / "source"
        self._order = IDS
        if kind == "sync":
            self._write_source()
            self.table = de.Table.adopt(folder / "table", self._source, key="id", local=True)
        else:
            groups = [(0, 0, 0), (1, 1, 0), (2, 2, 0)], [(3, 3, 1), (4, 4, 1)], [(5, 5, 0), (6, 6, 0)]
            self.table = make(folder / "table", "id long, v long, p int", *groups, partition_by="p")
            self.table.delete("id = 0")

    def _write_source(self):
        shutil.rmtree(self._source, ignore_errors=True)
        for number, ids in enumerate((self._order[:3], self._order[3:])):
            write_file(self._source / f"p=0/{number}.parquet", {"id": ids, "v": ids})

    def move(self, table=None):
        table = table or reopen(self.table)
        before = context_of(table).state().next_row_id
        if self._kind == "sync":
            self._order = [self._order[place] for place in (5, 2, 4, 1, 3, 0)]
            self._write_source()
            table.sync()
        elif self._kind == "reassign":
            table.append({"id": [0], "p": [1]})
            table.append({"id": [0], "p": [0]})
            table.delete("id = 0")
            table.reassign_row_id()
        else:
            table.append({"id": [0], "p": [0]})
            table.compact()  # which joins it with the rows that were moved last
            table.delete("id = 0")
            table.materialize_deletion_vectors()
        assert table.count(f"id = 1 AND _ROW_ID >= {before}") == 1


@pytest.fixture(params=["materialize", "reassign", "sync"])
def moving(request, tmp_path):
    return Moving(request.param, tmp_path)


def by_id(table, column):
    return [value for _, value in sorted(rows(table, ["id", column]))]


def test_a_restore_of_a_column_finds_every_row_after_the_snapshots_between_have_expired(moving):
    table = moving.table
    table.with_column("x", "id * 10")
    table.create_tag("good")
    table.update({"x": 0})
    moving.move()
    moving.move()
    table.expire_snapshots(retain_max=1)
    assert table.restore("good", columns="x").rows_updated == 6
    assert by_id(table, "x") == [10 * n for n in IDS]
    table.delete_tag("good")
    table.expire_snapshots(retain_max=1)
    assert not [path for path in stored(table) if "moves" in path]


def test_a_promotion_finds_the_rows_that_either_side_has_moved_and_keeps_them_fresh(moving):
    table = moving.table
    table.create_branch("try")
    branch = de.Table(table.path, branch="try", local=True)
    branch.define_column("x", "id * 10")
    branch.refresh_columns()
    moving.move(branch)
    moving.move()
    table.expire_snapshots(retain_max=1)
    table.promote("x", branch="try")
    assert (by_id(table, "x"), table.stale_columns()) == ([10 * n for n in IDS], {})


def test_an_error_report_follows_its_rows_and_outlives_the_record_of_their_moves(moving):
    table = moving.table
    with pytest.warns(UserWarning, match="failed on 2"):
        table.backfill(
            "x",
            lambda row: 1 // (row["id"] % 4 - 1),
            inputs=["id"],
            dtype="int",
            batch_format="row",
            on_error="null",
        )
    for _ in range(2):
        moving.move()
        assert sorted(rows(table.take(table.backfill_errors("x")["_ROW_ID"], ["id"]))) == [(1,), (5,)]
        table.expire_snapshots(retain_max=1)
    assert not [path for path in stored(table) if "moves" in path]
    table.backfill("x", lambda batch: batch["id"], inputs=["id"], only_failed=True)
    assert (by_id(table, "x")[::4], len(table.backfill_errors("x"))) == ([1, 5], 0)


@pytest.mark.parametrize("keeps_batches", [False, True])
def test_a_stopped_backfill_repeats_no_call_for_rows_that_have_moved(moving, keeps_batches):
    table = with_slots(moving.table, 1)
    calls = []

    def tenfold(batch):
        if 6 in batch["id"].to_pylist() and not has_credit:
            raise RuntimeError("out of credit")
        calls.extend(batch["id"].to_pylist())
        return batch["v"].to_numpy() * 10

    has_credit = False
    call = {"inputs": ["id", "v"], "dtype": "long", "batch_size": 1, "version": "1"}
    with pytest.raises(de.InvalidInput, match="out of credit"):
        table.backfill("x", tenfold, checkpoint=keeps_batches, **call)
    last_group = table.take(groups(table)[-1].rows, ["id"])["id"].to_pylist()
    calls.clear()
    has_credit = True
    moving.move()
    table.backfill("x", tenfold, checkpoint=keeps_batches, **call)
    assert sorted(calls) == ([6] if keeps_batches else last_group)
    assert by_id(table, "x") == [10 * n for n in IDS]


def test_the_finished_parts_of_a_group_serve_the_next_run_though_their_rows_have_moved(moving):
    table, _ = on(moving.table, Cluster(1))
    calls = []

    def tenfold(batch):
        if 6 in batch["id"].to_pylist() and not has_credit:
            raise RuntimeError("out of credit")
        calls.extend(batch["id"].to_pylist())
        return batch["v"].to_numpy() * 10

    has_credit = False
    call = {"inputs": ["id", "v"], "dtype": "long", "batch_size": 1, "version": "1"}
    with pytest.raises(de.InvalidInput, match="out of credit"):
        table.backfill("x", tenfold, **call)
    has_credit = True
    moving.move()
    table.backfill("x", tenfold, **call)
    assert (sorted(calls), by_id(table, "x")) == (list(IDS), [10 * n for n in IDS])


def test_a_running_backfill_computes_only_the_moved_rows_whose_inputs_changed(tmp_path):
    write_file(tmp_path / "source/a.parquet", {"id": IDS, "v": IDS, "note": ["a"] * 6})
    table = de.Table.adopt(tmp_path / "table", tmp_path / "source", key="id", local=True)
    calls = []

    def tenfold(row):
        calls.append(row["v"])
        return row["v"] * 10

    def rewrite():
        columns = {"id": IDS[::-1], "v": [6, 5, 40, 3, 2, 1], "note": ["b", *["a"] * 5]}
        write_file(tmp_path / "source/a.parquet", columns)
        reopen(table).sync()

    table.add_column("x", "long")
    with meanwhile(rewrite):
        table.backfill("x", tenfold, inputs=["v"], batch_format="row")
    assert (calls, by_id(table, "x")) == ([*IDS, 40], [10, 20, 30, 400, 50, 60])


def test_staleness_tells_a_moved_row_that_changed_from_a_new_one(tmp_path):
    write_file(tmp_path / "source/a.parquet", {"id": [1, 2, 3], "v": [1, None, 3]})
    table = de.Table.adopt(tmp_path / "table", tmp_path / "source", key="id", local=True)
    table.define_column("x", "v * 10")
    table.refresh_columns()
    write_file(tmp_path / "source/a.parquet", {"id": [4, 3, 2, 1], "v": [4, 3, 2, 1]})
    table.sync()
    table.expire_snapshots(retain_max=1)
    assert table.stale_columns() == {"x": Staleness(new_rows=1, changed_rows=1)}


def test_the_feed_of_a_restore_across_a_move_has_only_the_rows_that_differ(path):
    table = make(path, "id int, v int", [(1, 1), (2, 2), (3, 3)])
    table.delete("id = 1")
    table.materialize_deletion_vectors()
    table.create_tag("moved")
    table.update({"v": 9}, where="id = 2")
    restored = table.restore(1).snapshot_id
    feed = pa.table(table.changes(restored - 1)).select(["_change_type", "id", "v"])
    assert rows(feed) == [("insert", 1, 1), ("update", 2, 2)]
    table.update({"v": 0})
    table.restore("moved", columns="v")
    assert rows(table) == [(1, 0), (2, 2), (3, 3)]
    assert_sound(table)


def test_rows_that_moved_without_a_record_are_refused_and_nothing_is_committed(tmp_path):
    write_file(tmp_path / "source/a.parquet", {"id": [1, 2]})
    table = de.Table.adopt(tmp_path / "table", tmp_path / "source", local=True)
    table.create_branch("try")
    de.Table(table.path, branch="try", local=True).with_column("x", "id")
    (tmp_path / "source/a.parquet").rename(tmp_path / "source/b.parquet")
    table.sync()
    with pytest.raises(de.InvalidInput, match="nothing records which"):
        table.promote("x", branch="try")
    assert table.schema.names == ["id"]
