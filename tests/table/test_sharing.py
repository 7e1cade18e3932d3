"""How reads are shared among tasks and threads, and what is kept between them."""

import gc
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.catalog.log import Log
from spark_de.layout import splits
from spark_de.read import footers
from spark_de.read.files import OpenFile
from spark_de.read.prefetch import read_ahead
from spark_de.read.scan import planner
from spark_de.table.context import context_of
from spark_de.table.reads import planned_scan
from tests.support.samples import make, rows
from tests.support.servers.s3 import s3  # noqa: F401
from tests.support.tables import filled, filled_media, reopen

REMOTE = SimpleNamespace(is_local=False)


@pytest.mark.parametrize("where", [None, "v % 7 = 0 AND _ROW_ID BETWEEN 900 AND 9500"])
@pytest.mark.parametrize("slots", [2, 3, 7])
def test_tasks_that_share_a_group_give_each_live_row_once(path, monkeypatch, slots, where):
    monkeypatch.setattr(splits, "_WORTH_A_CUT", 1)
    monkeypatch.setattr(splits, "_WORTH_A_TASK", 1)
    table = filled_media(path, 9000, 1000, options={"parquet.block.size": "8 kb"})
    table.update({"v": "-id"}, where="id >= 4000")
    table.delete("id % 11 = 0")
    scan, pieces = planned_scan(
        context_of(table), context_of(table).state(), ["_ROW_ID", "v", "image"], where, None, 500
    )
    shares = splits.split(pieces, scan.needed, scan.schema, slots, cut=True)
    assert len(shares) == slots
    assert rows(pa.Table.from_batches(batch for share in shares for batch in scan.batches(share))) == [
        (n, -n if n >= 4000 else n, b"image %d" % n)
        for n in range(10_000)
        if n % 11 and (not where or (n % 7 == 0 and 900 <= n <= 9500))
    ]
    assert [
        piece for share in splits.split(pieces, scan.needed, scan.schema, slots) for piece in share
    ] == pieces


def test_only_a_large_group_is_cut_and_into_even_parts(path):
    state = context_of(filled(path, 3000)).state()
    (piece,) = planner.plan_scan(state, None)
    (held,) = piece.group.normal

    def parts(size, groups=1):
        sized = splits.Piece(replace(piece.group, normal=(replace(held, file=held.file.changed(size=size)),)))
        shares = splits.split([sized] * groups, state.schema.fields, state.schema, 3, cut=True)
        return [round(len(each.rows), -2) for share in shares for each in share]

    assert parts(2**20) == [3000]
    assert parts(100 * 2**20) == [1000] * 3
    assert parts(600 * 2**20) == [1000] * 3
    assert parts(6 * 2**30) == [500] * 6
    assert parts(256 * 2**20, groups=20) == [3000] * 20


def test_files_open_side_by_side_with_two_requests_each(s3, monkeypatch):  # noqa: F811
    table = make(s3.new_location(), "id long", storage_options=s3.storage_options)
    for number in range(2):
        table.append({"id": [pow(n, 5, 2**61 - 1) + number for n in range(20_000)]})
    assert table.count() == 40_000
    before = sum(s3.counts().values())
    table.count()
    planning = sum(s3.counts().values()) - before
    both, opened = threading.Barrier(2, timeout=30), OpenFile._open
    monkeypatch.setattr(OpenFile, "_open", lambda self: (both.wait(), opened(self))[1])
    assert table.to_arrow().num_rows == 40_000
    assert sum(s3.counts().values()) - before == 2 * planning + 2 * 2


@pytest.mark.parametrize("change", [lambda data: data + b"PAR1", lambda data: data[:-1], lambda data: b""])
def test_an_object_of_another_size_is_refused(s3, change):  # noqa: F811
    table = make(s3.new_location(), "id long", [(1,)], storage_options=s3.storage_options)
    store, file = context_of(table).state().store, table.files()["file_path"][0].as_py()
    store.replace(file, change(store.read(file)))
    with pytest.raises(de.CorruptTable, match="its size is"):
        table.to_arrow()


def test_reading_ahead_keeps_the_order_and_holds_an_error_until_its_turn():
    started = threading.Event()

    def second():
        started.set()
        yield from "cd"

    streams = read_ahead(REMOTE, ["ab", second(), "", map(int, "x")], iter)
    first = next(streams)
    assert started.wait(30)
    assert [list(first), list(next(streams)), list(next(streams))] == [["a", "b"], ["c", "d"], []]
    with pytest.raises(ValueError, match="'x'"):
        list(next(streams))


@pytest.mark.parametrize(
    ("sizes", "begun"),
    [("LLLL", [2, 3, 4, 4]), ("sssssss", [5, 6, 7, 7, 7, 7, 7]), ("ssLLs", [3, 3, 4, 5, 5])],
)
def test_several_small_parts_are_read_ahead_but_only_one_large_part(sizes, begun):
    read = []

    def stream(number):
        read.append(number)
        return iter([number])

    streams = read_ahead(REMOTE, range(len(sizes)), stream, lambda number: sizes[number] == "s")
    assert [(len(read), *each) for each in streams] == [(count, n) for n, count in enumerate(begun)]


def test_one_task_fetches_small_remote_groups_side_by_side(s3, monkeypatch):  # noqa: F811
    table = make(s3.new_location(), "id long", storage_options=s3.storage_options)
    for number in range(5):
        table.append({"id": [2 * number, 2 * number + 1]})
    table.delete("id % 4 = 0")
    all_five, opened = threading.Barrier(5, timeout=30), OpenFile._open
    monkeypatch.setattr(OpenFile, "_open", lambda self: (all_five.wait(), opened(self))[1])
    assert table.to_batches().read_all()["id"].to_pylist() == [1, 2, 3, 5, 6, 7, 9]


@pytest.mark.parametrize("where", [None, "p = 1"])
def test_remote_deletes_are_listed_beside_the_files(s3, monkeypatch, where):  # noqa: F811
    login = s3.storage_options
    table = make(
        s3.new_location(), "id long, p int", [(1, 1), (2, 1)], partition_by=["p"], storage_options=login
    )
    table.delete("id = 1")
    both, decode = threading.Barrier(2, timeout=30), Log._decode

    def in_step(log, name, *others):
        if not name.startswith("manifest-list"):
            both.wait()
        return decode(log, name, *others)

    monkeypatch.setattr(Log, "_decode", in_step)
    assert rows(de.Table(table.path, storage_options=login, local=True).to_arrow(where=where)) == [(2, 1)]


def test_a_kept_footer_does_not_hide_a_later_change_to_its_file(path):
    table = filled(path, 10)
    assert table.to_arrow().num_rows == 10
    file = Path(table.files()["file_path"][0].as_py())
    file.write_bytes(file.read_bytes()[:-108] + b"\xff" * 100 + file.read_bytes()[-8:])
    with pytest.raises(de.CorruptTable, match="is damaged"):
        table.to_arrow()


def test_cached_footers_stay_within_their_limit():
    for number in range(520):
        file = pa.BufferOutputStream()
        pq.write_table(pa.table({"id": [number]}), file)
        footers.read_footer(pa.BufferReader(file.getvalue()))
    assert len(footers._cache) == 512


def test_planning_leaves_the_collector_as_it_found_it(path):
    table = filled(path, 1)
    gc.disable()
    try:
        assert (reopen(table).count(), gc.isenabled()) == (1, False)
    finally:
        gc.enable()
    Path(path, "manifest", context_of(table).state().manifests[0].name).unlink()
    with pytest.raises(de.CorruptTable):
        reopen(table).count()
    assert gc.isenabled()
