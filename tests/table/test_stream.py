import pytest

import spark_de as de
from tests.support.streams import Follower
from tests.support.tables import filled, numbers


@pytest.mark.parametrize("limit", [None, 1, 2])
def test_each_appended_row_comes_once_whatever_the_upkeep(path, limit):
    table = filled(path, 2, 1)
    table.delete("id = 2")
    follower = Follower(table, ["id"], limit=limit)
    follower.drain()
    table.append(numbers([4, 5, 6]))
    table.materialize_deletion_vectors()
    table.compact()
    table.create_index("id")
    table.append(numbers([7]))
    assert follower.drain() == [(0,), (1,), (4,), (5,), (6,), (7,)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.update({"v": "9"}, where="id = 0"), "updated `v`"),
        (lambda t: t.delete("id = 0"), "deleted or replaced"),
        (lambda t: t.overwrite(numbers([8])), "deleted or replaced"),
        (lambda t: t.overwrite(numbers([0]), where="id = 0"), "deleted or replaced"),
        (lambda t: t.restore(1), "deleted or replaced"),
    ],
)
def test_a_change_to_delivered_rows_stops_the_stream_unless_it_is_to_be_skipped(path, change, words):
    table = filled(path, 2, 1)
    stopping = Follower(table, ["id", "v"])
    skipping = Follower(table, ["id", "v"], skip_changes=True)
    first = list(stopping.drain())
    skipping.drain()
    change(table)
    table.append(numbers([5]))
    with pytest.raises(de.InvalidInput, match=f"Snapshot 3 {words}.*skipChangeCommits"):
        stopping.drain()
    assert skipping.drain() == [*first, (5, 5)]


def test_a_change_passes_if_the_stream_does_not_read_its_column_or_its_rows(path):
    table = filled(path, 3)
    follower = Follower(table, ["id", "v"], where="id > 0")
    follower.drain()
    table.update({"w": "7"})
    table.backfill("new", lambda batch: batch["id"], inputs=["id"], dtype="long")
    table.update({"v": "v"})
    table.update({"v": "9"}, where="id = 0")
    table.delete("id = 0")
    table.append(numbers([5]))
    assert follower.drain() == [(1, 1), (2, 2), (5, 5)]
